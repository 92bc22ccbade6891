"""Read time series from NetCDF, Zarr or xarray: CF's timeSeries layouts, and less strict ones."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.sources.readers.containers import Container, Variable
from aerosolcast.sources.readers.extra_dimensions import (
    describe_coordinate_selection,
    find_550_nm_index,
)
from aerosolcast.sources.readers.packing import Packing
from aerosolcast.sources.readers.product_identification import identify_product_and_variable
from aerosolcast.sources.readers.quantities import SELECTION_ATTR
from aerosolcast.sources.readers.time_axes import TimeAxis, find_time_axis
from aerosolcast.sources.series.cf_sites import find_site_axis
from aerosolcast.sources.series.cf_variables import (
    NON_SITE_DIMENSION,
    find_latitude,
    find_longitude,
    is_auxiliary_variable,
    is_time_variable,
)
from aerosolcast.sources.series.measurements import (
    InMemoryFrameReader,
    Measurements,
    check_value_count,
)
from aerosolcast.sources.stack import ReadOptions, Stack, reject_forecast

# By the global attribute `temporal_resolution`, which Giovanni writes.
_CADENCES_BY_RESOLUTION = {cadence.value: cadence for cadence in Cadence} | {
    "8-daily": Cadence.EIGHT_DAY
}


def scan_cf_timeseries(
    container: Container, name: str, file_name: str, options: ReadOptions
) -> Stack | None:
    """Return the series in a dataset, or None if it is gridded or holds no time series.

    Args:
        container: The dataset.
        name: The input's path or label.
        file_name: The last part of `name`, which may identify the product.
        options: What the user has stated about the input.
    """
    lat = find_latitude(container)
    lon = find_longitude(container)
    is_gridded = lat and lon and len({*lat.dims, *lon.dims}) > 1
    if is_gridded:
        return None
    all_time_dims = _find_time_dims(container)
    candidates = _find_series_variables(container, all_time_dims, has_latitude=lat is not None)
    if not candidates:
        return None
    reject_forecast({*container.attrs, *container.variables})

    attrs_by_variable = {
        key: _get_descriptive_attrs(container, candidate) for key, candidate in candidates.items()
    }
    product, variable_name, attrs = identify_product_and_variable(
        container, attrs_by_variable, [file_name], options
    )
    variable = candidates[variable_name]
    check_value_count(math.prod(variable.shape), 1)
    time_axis = _read_time_axis(container, variable, file_name, options)

    value_dims = _select_value_dims(variable, all_time_dims, time_axis.dims, lat)
    indexer = tuple(
        slice(None) if dim in value_dims else find_550_nm_index(container, dim, size)
        for dim, size in zip(variable.dims, variable.shape, strict=True)
    )
    packing = Packing.from_attrs(variable.attrs, product, options, name=name)
    values = packing.unpack(variable.read(indexer))
    site_axis = find_site_axis(container, value_dims, time_axis.dims, lat, lon)

    cadence = time_axis.cadence
    if cadence is None and time_axis.timestamps.size == 1:
        resolution = str(container.attrs.get("temporal_resolution"))
        cadence = _CADENCES_BY_RESOLUTION.get(resolution, product.cadence)

    if time_axis.reference_times is not None and set(site_axis.dims).isdisjoint(time_axis.dims):
        # A model's runs are not averaged, since the leads that serve as observations are
        # selected later.
        axis_order = [value_dims.index(dim) for dim in (*time_axis.dims, *site_axis.dims)]
        frames = values.transpose(axis_order).reshape(time_axis.timestamps.size, -1)
        return Stack(
            name,
            product,
            site_axis.sites,
            time_axis.timestamps.ravel(),
            cadence,
            InMemoryFrameReader(frames),
            attrs=attrs,
            reference_times=time_axis.reference_times.ravel(),
        )
    measurements = Measurements(
        timestamps=_align_dims(time_axis.timestamps, time_axis.dims, value_dims),
        location_indices=_align_dims(site_axis.site_indices, site_axis.dims, value_dims),
        values=values,
        space=site_axis.sites,
    )
    return measurements.to_stack(name, product, cadence, attrs)


def _find_time_dims(container: Container) -> set[str]:
    """Return the dimensions of all time variables, apart from leads and bounds."""
    return {
        dim
        for name, variable in container.variables.items()
        if variable.dims and is_time_variable(name, variable)
        for dim in variable.dims
        if not NON_SITE_DIMENSION.fullmatch(dim)
    }


def _find_series_variables(
    container: Container, time_dims: set[str], has_latitude: bool
) -> dict[str, Variable]:
    """Return the data variables that vary in time, or none if the dataset seems to be gridded."""
    variables = {
        name: variable
        for name, variable in container.variables.items()
        if time_dims.intersection(variable.dims) and not is_auxiliary_variable(name, variable)
    }
    has_two_spatial_dims = any(
        len(_find_site_dims(variable, time_dims)) > 1 for variable in variables.values()
    )
    if has_two_spatial_dims and not has_latitude and "featureType" not in container.attrs:
        return {}
    return variables


def _find_site_dims(variable: Variable, time_dims: set[str]) -> list[str]:
    """Return the dimensions of `variable` that may enumerate sites."""
    return [
        dim
        for dim in variable.dims
        if dim not in time_dims and not NON_SITE_DIMENSION.fullmatch(dim.lower())
    ]


def _get_descriptive_attrs(container: Container, variable: Variable) -> dict[str, Any]:
    """Return a variable's attributes, and any selection, such as a wavelength, that made it."""
    attrs = dict(variable.attrs)
    if selection := describe_coordinate_selection(container, variable):
        attrs[SELECTION_ATTR] = selection
    return attrs


def _read_time_axis(
    container: Container, variable: Variable, file_name: str, options: ReadOptions
) -> TimeAxis:
    if 0 in variable.shape:
        raise InputError("it holds no values.", remedy="Check the selection that made it.")
    # Site names or numbers may look like dates, so the site coordinate is left out.
    searchable_variables = {
        name: candidate
        for name, candidate in container.variables.items()
        if name not in variable.dims
        or is_time_variable(name, candidate)
        or NON_SITE_DIMENSION.fullmatch(name)
    }
    searchable = Container(container.attrs, searchable_variables)
    time_axis = find_time_axis(searchable, variable, list(variable.dims), file_name, options)
    if not time_axis or not time_axis.dims:
        raise InputError(
            "its time axis holds no dates.",
            remedy="Give it dates, or units such as 'days since 2020-01-01'.",
        )
    return time_axis


def _select_value_dims(
    variable: Variable, all_time_dims: set[str], time_dims: tuple[str, ...], lat: Variable | None
) -> list[str]:
    """Return the dimensions to read in full, in the variable's order: those of time and sites.

    The site dimension is that of `lat`, or else the first that may enumerate sites.
    """
    candidates = [dim for dim in _find_site_dims(variable, all_time_dims) if dim not in time_dims]
    site_dims = [dim for dim in candidates if lat and dim in lat.dims] or candidates[:1]
    return [dim for dim in variable.dims if dim in time_dims or dim in site_dims]


def _align_dims(
    array: npt.NDArray[Any], array_dims: Iterable[str], target_dims: list[str]
) -> npt.NDArray[Any]:
    """Transpose and expand `array`, so that it broadcasts against an array with `target_dims`."""
    target_axes = [target_dims.index(dim) for dim in array_dims]
    new_axes = tuple(axis for axis in range(len(target_dims)) if axis not in target_axes)
    return np.expand_dims(array.transpose(np.argsort(target_axes)), new_axes)
