"""A forecast for points and regions, from the forecast on the cube's own cells or sites."""

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import ONE_DAY
from aerosolcast.core.errors import InputError
from aerosolcast.core.progress import logger
from aerosolcast.cube.footprints import Footprints, compute_place_means
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.prediction import issue_forecast
from aerosolcast.forecast.predictor_registry import open_predictors
from aerosolcast.postprocessing.regions import (
    aggregate_to_places,
    get_thresholds,
    set_regional_intervals,
)


def forecast_places(
    forecast: xr.Dataset, footprints: Footprints, cube: xr.Dataset | None, options: ForecastOptions
) -> xr.Dataset:
    """Return `forecast` on (time, site), with each place as a site.

    Args:
        cube: The observations that `forecast` was made from. Without them, regions have no
            quantiles or probabilities.
        options: The options that `forecast` was made with.
    """
    regions = footprints.select(~footprints.is_single_cell)
    observed_means = None
    if cube is not None and regions.places:
        observed_means = compute_place_means(cube, regions)
    return forecast_places_from_means(forecast, footprints, observed_means, options)


def forecast_places_from_means(
    forecast: xr.Dataset,
    footprints: Footprints,
    observed_means: xr.Dataset | None,
    options: ForecastOptions,
) -> xr.Dataset:
    """As `forecast_places`, given a station cube that holds each region's observed mean."""
    result = aggregate_to_places(forecast, footprints)
    is_region = ~footprints.is_single_cell
    if observed_means is not None and is_region.any():
        regions = footprints.select(is_region)
        region_means = observed_means.sel({layout.SITE: regions.names})
        series_forecast = _forecast_region_means(region_means, regions, forecast, options)
        if series_forecast is not None:
            set_regional_intervals(
                _get_arrays(result),
                _get_arrays(series_forecast),
                is_region,
                get_thresholds(result),
                saturation=float(series_forecast.attrs.get("saturation", np.inf)),
            )

    mean = result[layout.AOT]
    lowest_quantile = result.get(layout.QUANTILE_VARIABLES[0], mean)
    if np.any(mean.notnull() & lowest_quantile.isnull()):
        logger.info(
            "Some regions have no prediction intervals or probabilities. Those are forecast from "
            "the series of the region's mean, so they need the observations as input, up to the "
            "issue date."
        )
    result.encoding["places"] = footprints.places  # GIS formats write their outlines.
    return result


def _forecast_region_means(
    region_means: xr.Dataset, regions: Footprints, forecast: xr.Dataset, options: ForecastOptions
) -> xr.Dataset | None:
    """Forecast the regions' series for the steps of `forecast`, or return None if it cannot be."""
    issue_time = forecast["time"].values[0]
    is_after_issue = region_means["time"].values >= issue_time
    end = options.end
    if end is None and region_means[layout.COMPLETE].values[is_after_issue].any():
        end = (issue_time - ONE_DAY).astype("datetime64[D]")  # The record has grown since.

    cell_predictors = open_predictors(options, regions.space, layout.get_cadence(region_means))
    predictors = [predictor.average_over(regions) for predictor in cell_predictors]
    try:
        series_options = ForecastOptions(
            model=options.model,
            steps=forecast.sizes["time"],
            exceed=get_thresholds(forecast) or None,
            span=layout.get_span(forecast),
            end=end,
        )
        series_forecast = issue_forecast(region_means, series_options, predictors)
    except InputError as error:
        logger.info(error.message)
        return None
    if not np.array_equal(series_forecast["time"], forecast["time"]):
        return None
    return series_forecast


def _get_arrays(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the in-memory arrays of `dataset`, without copying them."""
    return {str(name): variable.values for name, variable in dataset.items()}
