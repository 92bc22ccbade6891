"""Observations and forecast as one table of time series, for points, regions and sites."""

from dataclasses import replace
from typing import cast

import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.cube.footprints import Footprints, compute_place_means
from aerosolcast.cube.opening import open_cube
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.place_forecasts import forecast_places_from_means
from aerosolcast.outputs.site_table import build_site_table, check_table_size
from aerosolcast.workflows.forecast_inputs import (
    CubeAndForecast,
    is_forecast_or_hindcast,
    locate_places_in_dataset,
    normalise_complete_forecast,
)


def tabulate_dataset(
    data: xr.Dataset | xr.DataArray,
    options: ForecastOptions,
    place_options: PlaceOptions,
    *,
    forecast: xr.Dataset | None = None,
) -> pd.DataFrame:
    """Return the table of `tabulate_inputs` for an xarray object.

    Args:
        data: A forecast, or observations.
        options: How to forecast the observations, unless `forecast` is given.
        place_options: The points or regions. Data at sites need none.
        forecast: An existing forecast of the observations in `data`.
    """
    if is_forecast_or_hindcast(data):
        inputs = CubeAndForecast(forecast=cast(xr.Dataset, data))  # `tabulate_inputs` converts it.
    else:
        inputs = CubeAndForecast(open_cube(data), forecast)
    return tabulate_inputs(inputs, options, place_options)


def tabulate_inputs(
    inputs: CubeAndForecast, options: ForecastOptions, place_options: PlaceOptions
) -> pd.DataFrame:
    """Return a table with one row for each place and each observed or forecast period.

    The places and the size of the table are checked before any forecast is computed.
    """
    if inputs.forecast is not None:
        inputs = replace(inputs, forecast=normalise_complete_forecast(inputs.forecast))
    dataset = inputs.primary_dataset
    space = layout.get_space(dataset)
    footprints = locate_places_in_dataset(dataset, place_options)
    if inputs.cube is not None:
        place_count = len(footprints.places) if footprints else space.shape[0]
        check_table_size(place_count, options.truncate_cube(inputs.cube).sizes["time"])
    if footprints is None:
        _require_sites(space)
    forecast = inputs.resolve_forecast(options)
    return tabulate_at_places(inputs.cube, forecast, options, footprints)


def tabulate_at_places(
    cube: xr.Dataset | None,
    forecast: xr.Dataset,
    options: ForecastOptions,
    footprints: Footprints | None,
) -> pd.DataFrame:
    """Return the table of `cube` up to `options.end`, and of `forecast`.

    Args:
        cube: The observations, or None for a table of the forecast alone.
        forecast: A complete forecast on the same grid or sites.
        options: The options that `forecast` was made with.
        footprints: The places, or None for the data's own sites.
    """
    observations = cube
    if footprints is None:
        _require_sites(layout.get_space(forecast))
    else:
        if cube is not None:
            observations = compute_place_means(cube, footprints)
        forecast = forecast_places_from_means(forecast, footprints, observations, options)
    if observations is not None:
        observations = options.truncate_cube(observations)
    return build_site_table(observations, forecast)


def _require_sites(space: layout.Space) -> None:
    if layout.SITE not in space.dims:
        raise InputError(
            "No place was given.",
            remedy=t"Add {Option('places')} with a file of points or regions.",
        )
