"""A forecast or hindcast for places: a point takes its cell's values, and a region their mean.

A region's mean varies less than its cells do, so their quantiles and probabilities are never
averaged. Those come from a second forecast, of the series of the region's observed mean.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.cube.footprints import Footprints
from aerosolcast.features.array_ops import LOG_OFFSET
from aerosolcast.postprocessing.quantiles import (
    compute_exceedance_probability,
    compute_tercile_probabilities,
)

AREA_EXCEEDING = "expected_share_exceeding"
RANGE_FROM = "range_from"  # The coordinate that says what each place's quantiles come from.
RANGE_FROM_REGION = "past errors"  # Its value for a region.
THRESHOLD = "threshold"

_AVERAGED_VARIABLES = (layout.AOT, layout.ANOMALY, layout.NORMAL, layout.OBSERVED)
_DISTRIBUTION_VARIABLES = (
    *layout.QUANTILE_VARIABLES,
    layout.EXCEEDANCE,
    *layout.TERCILE_PROBABILITIES,
    layout.NORMAL_EXCEEDANCE,
    *layout.NORMAL_BOUNDS,
)


def aggregate_to_places(forecast: xr.Dataset, footprints: Footprints) -> xr.Dataset:
    """Return the same variables with the places as sites, and the share of each that is forecast.

    The quantiles and probabilities of a place of several cells are NaN, until
    `set_regional_intervals` fills them.
    """
    result = footprints.build_site_template(forecast.drop_vars(RANGE_FROM, errors="ignore"))
    is_single_cell = footprints.is_single_cell

    def add_variable(name: str, source: xr.DataArray, values: np.ndarray, attrs: dict) -> None:
        other_dims = [str(dim) for dim in source.dims if dim not in footprints.space.dims]
        result[name] = layout.create_variable(values, attrs, (*other_dims, layout.SITE))

    for name, variable in forecast.items():
        if name in _AVERAGED_VARIABLES:
            add_variable(str(name), variable, footprints.compute_mean(variable), variable.attrs)
        elif name in _DISTRIBUTION_VARIABLES:
            values = np.where(is_single_cell, footprints.compute_mean(variable), np.nan)
            add_variable(str(name), variable, values, variable.attrs)

    _, coverage = footprints.compute_mean_and_coverage(forecast[layout.AOT])
    coverage_attrs = {"long_name": "share of the place that is forecast", "units": "1"}
    add_variable(layout.COVERAGE, forecast[layout.AOT], coverage, coverage_attrs)
    if layout.EXCEEDANCE in forecast and not is_single_cell.all():
        probability = forecast[layout.EXCEEDANCE]
        attrs = probability.attrs | {"long_name": "share of the place expected above the threshold"}
        add_variable(AREA_EXCEEDING, probability, footprints.compute_mean(probability), attrs)
    return result.assign_coords({RANGE_FROM: build_range_origins(forecast, footprints)})


def set_regional_intervals(
    place_variables: Mapping[str, np.ndarray],
    series_variables: Mapping[str, np.ndarray],
    is_region: np.ndarray,
    thresholds: Sequence[float],
    saturation: float,
) -> None:
    """Fill the regions' quantiles and probabilities, in place, for a forecast or a hindcast.

    The distributions that were forecast for the regions' mean series are rescaled to the mean and
    the normal of the gridded forecast, which knows more: what lies upwind, and the cells that
    cloud hid from the series.

    Args:
        place_variables: The gridded forecast averaged over each place, on (..., place). Only the
            variables that it already has are filled.
        series_variables: The forecast of the regions' mean series, on (..., region).
        is_region: Whether each place is one of those regions.
    """

    def rescale(names: Sequence[str], reference_name: str) -> np.ndarray:
        gridded_reference = place_variables[reference_name][..., is_region]
        ratio = (gridded_reference + LOG_OFFSET) / (series_variables[reference_name] + LOG_OFFSET)
        values = np.stack([series_variables[name] for name in names])
        return ((values + LOG_OFFSET) * ratio - LOG_OFFSET).clip(0, saturation)

    quantiles = rescale(layout.QUANTILE_VARIABLES, layout.AOT)
    regional = dict(zip(layout.QUANTILE_VARIABLES, quantiles, strict=True))
    if layout.NORMAL in place_variables:
        bounds = rescale(layout.NORMAL_BOUNDS, layout.NORMAL)
        tercile_probabilities = compute_tercile_probabilities(quantiles, *bounds)
        regional |= dict(zip(layout.NORMAL_BOUNDS, bounds, strict=True))
        regional |= dict(zip(layout.TERCILE_PROBABILITIES, tercile_probabilities, strict=True))
    if layout.EXCEEDANCE in place_variables:
        probabilities = [compute_exceedance_probability(quantiles, level) for level in thresholds]
        leading_shape = place_variables[layout.EXCEEDANCE].shape[:-1]
        regional[layout.EXCEEDANCE] = np.stack(probabilities).reshape(*leading_shape, -1)
        if layout.NORMAL_EXCEEDANCE in series_variables:
            regional[layout.NORMAL_EXCEEDANCE] = series_variables[layout.NORMAL_EXCEEDANCE]

    for name, values in regional.items():
        if name in place_variables:
            place_variables[name][..., is_region] = values


def build_range_origins(forecast: xr.Dataset, footprints: Footprints) -> xr.Variable:
    """Return `RANGE_FROM`: whether each place's quantiles are a cell's, a site's or a region's."""
    single_cell_origins: Any = "site" if layout.SITE in forecast.dims else "cell"
    if RANGE_FROM in forecast.coords:
        first_cells = footprints.weights.indices[footprints.weights.indptr[:-1]]
        single_cell_origins = forecast[RANGE_FROM].values[first_cells]
    origins = np.where(footprints.is_single_cell, single_cell_origins, RANGE_FROM_REGION)
    attrs = {"long_name": "source of the quantiles and probabilities"}
    return xr.Variable(layout.SITE, origins, attrs)


def has_regions(forecast: xr.Dataset) -> bool:
    """Return whether any site is a region, whose position only says where to draw its label."""
    return RANGE_FROM in forecast.coords and bool((forecast[RANGE_FROM] == RANGE_FROM_REGION).any())


def get_thresholds(forecast: xr.Dataset) -> list[float]:
    """Return the AOT thresholds whose exceedance probabilities `forecast` holds."""
    if THRESHOLD in forecast.coords:
        return np.ravel(forecast[THRESHOLD].values).tolist()
    if layout.EXCEEDANCE in forecast and THRESHOLD in forecast[layout.EXCEEDANCE].attrs:
        return [float(forecast[layout.EXCEEDANCE].attrs[THRESHOLD])]
    return []
