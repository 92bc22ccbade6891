"""Recognise aerosolcast's own datasets, and restore their layout after a user has changed it.

A user may select, sort, transpose, or save and reopen a cube or a forecast with xarray.
`normalise_layout` undoes that for any of them, and `restore_cube` also rebuilds a cube's flags.
"""

from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import (
    AOT,
    COMPLETE,
    COVERAGE,
    CRS,
    DAY_COUNT,
    DAYS_USED,
    SITE,
    SITE_DAYS_USED,
    TIME_BOUNDS,
)
from aerosolcast.core.longitude import FULL_CIRCLE, measure_eastward, wrap_longitude
from aerosolcast.core.sites import format_position
from aerosolcast.cube import schema
from aerosolcast.cube.chunks import chunk_by_frames
from aerosolcast.cube.day_masks import count_period_days, get_full_day_masks
from aerosolcast.cube.lineage import (
    get_recorded_attributes,
    get_source_paths,
    set_source_paths,
)
from aerosolcast.cube.schema import get_periods, list_spatial_variables

type XarrayObject = xr.Dataset | xr.DataArray

_FULL_DAILY_MASK = 0b1
_FULL_EIGHT_DAY_MASK = 0b1111_1111
# Longitudes circle the globe if no gap between neighbours is this many times the smallest.
_MAX_GLOBAL_GAP_RATIO = 1.5
_SPACING_TOLERANCE_IN_CELLS = 0.01
# The coordinates that have a dimension besides its index, and lose it when one label is selected.
_AUXILIARY_COORDS = {
    "time": (TIME_BOUNDS, "forecast_period", *schema.FLAG_ATTRS),
    SITE: ("lat", "lon", SITE_DAYS_USED),
}


def has_aerosolcast_layout(data: XarrayObject) -> bool:
    """Return whether `data` is a cube, a forecast or a hindcast, or a selection from one."""
    if not {"lat", "lon"} <= set(data.coords):
        return False
    variables = data.data_vars if isinstance(data, xr.Dataset) else {data.name: data}
    if {CRS, AOT, layout.ISSUE_TIME} & {*data.coords, *variables}:
        return True
    return any(variable.attrs.get("grid_mapping") == CRS for variable in variables.values())


def is_cube(data: XarrayObject) -> bool:
    """Return whether `data` is a cube of observations whose flags still describe its frames.

    They do not once a time is repeated, or is no longer the start of a period.
    """
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or AOT)
    if not {AOT, COMPLETE, "time", "lat", "lon"} <= set(data.variables):
        return False
    if {layout.ISSUE_TIME, "lead"} & set(data.variables):
        return False
    if not set(data[AOT].dims) <= {"time", *data["lat"].dims, *data["lon"].dims}:
        return False
    if data["time"].dtype.kind != "M" or data[COMPLETE].dtype.kind != "i":
        return False
    times = np.ravel(data["time"].values)
    cadence = Cadence(_recover_attributes(data)["cadence"])
    period_starts = cadence.get_start_date(np.unique(cadence.get_period(times)))
    return np.array_equal(period_starts, np.sort(times))


def normalise_layout(data: XarrayObject) -> xr.Dataset:
    """Return the same values on (..., time, lat, lon), north-up, or on (..., time, site).

    The spatial coordinates and the CRS are rebuilt to match the cells that remain.

    Raises:
        InputError: If no value remains, or the remaining cells are not evenly spaced.
    """
    source_paths = get_source_paths(data)
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=str(data.name or (AOT if is_cube(data) else "value")))
    data = data.assign_attrs(_recover_attributes(data))
    data = _convert_points_to_sites(data)
    data = _restore_selected_dimensions(data)
    data = _move_scalar_threshold_to_attrs(data)
    _check_has_values(data)

    space: layout.Space
    if SITE in data.dims:
        space = layout.get_space(data)
    else:
        data = _orient_north_up(data)
        space = _get_regular_grid(data)
    template = layout.create_empty_dataset(space, Cadence.DAILY, np.arange(0)).drop_dims("time")
    data = data.transpose(..., "time", *space.dims, "bnds", missing_dims="ignore")
    data = data.drop_vars(CRS, errors="ignore").assign_coords(template.variables)
    if SITE in data.dims:
        data.attrs["featureType"] = template.attrs["featureType"]
    if TIME_BOUNDS in data.variables:
        is_intact = data[TIME_BOUNDS].dims == ("time", "bnds")
        data = data.set_coords(TIME_BOUNDS) if is_intact else data.drop_vars(TIME_BOUNDS)
    return set_source_paths(data, source_paths)


def restore_cube(data: XarrayObject) -> xr.Dataset:
    """Return a normalised, complete cube from `data`, for which `is_cube` is true."""
    is_single_cell = SITE not in data.coords and data["lat"].ndim == data["lon"].ndim == 0
    if is_single_cell:
        data = data.assign_coords({SITE: _format_site_names(data)[0]})
    return complete_cube(normalise_layout(data))


def complete_cube(data: xr.Dataset) -> xr.Dataset:
    """Return a normalised cube with consecutive periods, lazy fields and every flag."""
    cadence = layout.get_cadence(data)
    given_periods = get_periods(data)
    if DAYS_USED not in data.variables:
        data.coords[DAYS_USED] = "time", get_full_day_masks(cadence, given_periods)
    is_last_complete = data[COMPLETE].values[given_periods.argmax()]
    periods = np.arange(given_periods.min(), given_periods.max() + 1)
    if not np.array_equal(given_periods, periods):
        data = _reindex_to_periods(data, cadence, periods)

    day_masks = data[SITE_DAYS_USED if SITE_DAYS_USED in data else DAYS_USED].values
    fields = {name: chunk_by_frames(data.variables[name]) for name in schema.FIELDS if name in data}
    is_composite = data[DAYS_USED].attrs.get("comment") == schema.COMPOSITE_COMMENT
    if is_composite:
        fields = _infer_composite_fields(fields, day_masks, count_period_days(cadence, periods))
    elif COVERAGE not in fields:
        fields[COVERAGE] = _mark_observed(fields[AOT])

    space = layout.get_space(data)
    cube = schema.build_cube(
        space, cadence, periods, fields, day_masks, is_last_complete, data.attrs
    )
    for name in fields.keys() & data.keys():
        cube.variables[name].attrs |= layout.serialize_attrs(data.variables[name].attrs)
    return set_source_paths(schema.copy_extra_variables(cube, data), get_source_paths(data))


def _reindex_to_periods(data: xr.Dataset, cadence: Cadence, periods: PeriodArray) -> xr.Dataset:
    """Return `data` on `periods`, with a gap for each period that it lacks."""
    fill_values: dict[str, float] = dict.fromkeys(schema.FLAG_ATTRS, 0)
    fill_values |= {name: spec.unobserved_value for name, spec in schema.FIELDS.items()}
    times = cadence.get_start_date(periods).astype("M8[ns]")
    return data.reindex(time=times, fill_value=fill_values)


def _mark_observed(aot: Any) -> Any:
    return (~np.isnan(aot)).astype(np.float32)


def _infer_composite_fields(
    fields: dict[str, Any], day_masks: Any, period_lengths: Any
) -> dict[str, Any]:
    """Add `day_count` and `coverage` to a composite's fields, if they were dropped.

    A cell with a value is assumed to have been observed on every day of its mask.
    """
    fields = dict(fields)
    # Transposing puts time last, so that arrays of shape (time,) broadcast.
    if DAY_COUNT not in fields:
        fields[DAY_COUNT] = (_mark_observed(fields[AOT]).T * np.bitwise_count(day_masks).T).T
    if COVERAGE not in fields:
        fields[COVERAGE] = (fields[DAY_COUNT].T / period_lengths).T
    return fields


def _recover_attributes(data: xr.Dataset) -> dict[str, Any]:
    """Return the global attributes. Those that xarray dropped are read from the coordinates."""
    if data.attrs.get("cadence") in list(Cadence):
        return data.attrs
    recovered: dict[str, Any] = {}
    if COMPLETE in data.variables:
        recovered["cadence"] = _infer_cadence(data).value
    recovered |= get_recorded_attributes(data)
    return recovered | {key: value for key, value in data.attrs.items() if key != "cadence"}


def _infer_cadence(data: xr.Dataset) -> Cadence:
    """Return the shortest cadence whose periods can hold every day mask."""
    largest_mask = data[DAYS_USED].values.max(initial=0) if DAYS_USED in data.variables else 0
    if largest_mask <= _FULL_DAILY_MASK:
        return Cadence.DAILY
    if largest_mask <= _FULL_EIGHT_DAY_MASK:
        return Cadence.EIGHT_DAY
    return Cadence.MONTHLY


def _format_site_names(data: XarrayObject) -> list[str]:
    return list(map(format_position, np.ravel(data["lat"]), np.ravel(data["lon"]), strict=True))


def _convert_points_to_sites(data: xr.Dataset) -> xr.Dataset:
    """Turn a pointwise selection, where `lat` and `lon` share a dimension, into named sites."""
    point_dims = data["lat"].dims
    if len(point_dims) == 1 and point_dims == data["lon"].dims and point_dims != (SITE,):
        data = data.rename({point_dims[0]: SITE})
    if SITE in data.dims and SITE not in data.coords:
        data = data.assign_coords({SITE: _format_site_names(data)})
    return data


def _restore_selected_dimensions(data: xr.Dataset) -> xr.Dataset:
    """Turn each scalar spatial, time or lead coordinate back into a dimension of length 1."""
    spatial_dims = [SITE] if SITE in data.coords else ["lon", "lat"]
    for dim in (*spatial_dims, "time", "lead"):
        if dim in data.coords and data[dim].ndim == 0:
            data = _restore_dimension(data, dim)
    return data


def _restore_dimension(data: xr.Dataset, dim: str) -> xr.Dataset:
    """Undo the selection of one label of `dim`, for the variables that had that dimension."""
    if dim == "time":
        names = list_spatial_variables(data)
    elif dim == "lead":
        names = [name for name in list_spatial_variables(data) if name != layout.OBSERVED]
    else:
        names = [str(name) for name in data if name not in (TIME_BOUNDS, CRS)]
    names += [name for name in _AUXILIARY_COORDS.get(dim, ()) if name in data]

    expanded = {name: data[name].variable.set_dims((dim, *data[name].dims)) for name in names}
    result = data.drop_vars([dim, *names]).assign_coords({dim: data[dim].variable.set_dims(dim)})
    return result.assign(expanded).set_coords([name for name in names if name in data.coords])


def _move_scalar_threshold_to_attrs(data: xr.Dataset) -> xr.Dataset:
    """Store one selected threshold as an attribute, as a forecast of one threshold does."""
    if "threshold" not in data.coords or data["threshold"].ndim > 0:
        return data
    for name in {layout.EXCEEDANCE, layout.NORMAL_EXCEEDANCE} & set(map(str, data)):
        data.variables[name].attrs["threshold"] = float(data["threshold"])
    return data.drop_vars("threshold")


def _check_has_values(data: xr.Dataset) -> None:
    names = list_spatial_variables(data)
    if not names or any(data[name].size == 0 for name in names):
        raise InputError(
            "The data hold no map or series.",
            remedy="If you took a subset, note that latitude runs north to south: "
            "sel(lat=slice(30, 0)).",
        )


def _orient_north_up(data: xr.Dataset) -> xr.Dataset:
    """Return `data` with latitude descending, and longitude ascending from within ±180."""
    lon = _unwrap_longitudes(data["lon"].values.astype(np.float64))
    data = data.assign_coords(lon=lon)
    if np.any(np.diff(lon) < 0):
        data = data.sortby("lon")
    if np.any(np.diff(data["lat"].values) > 0):
        data = data.sortby("lat", ascending=False)
    return data


def _unwrap_longitudes(lon: np.ndarray) -> np.ndarray:
    """Return equivalent longitudes that are contiguous once sorted.

    A global axis starts at -180. A regional one starts after its widest gap, and may exceed 180.
    """
    degrees_east = measure_eastward(lon, 0)
    ascending = np.sort(degrees_east)
    gaps = np.diff(ascending, append=ascending[0] + FULL_CIRCLE)
    if gaps.max() < _MAX_GLOBAL_GAP_RATIO * gaps.min():
        return wrap_longitude(lon)
    west = ascending[(gaps.argmax() + 1) % lon.size]
    return wrap_longitude(west) + measure_eastward(degrees_east, west)


def _get_regular_grid(data: xr.Dataset) -> Grid:
    """Return the grid of `data`, or raise `InputError` if its cells are not evenly spaced."""
    grid = layout.get_grid(data)
    for name, centres, step in (("lat", grid.lat, grid.lat_step), ("lon", grid.lon, grid.lon_step)):
        tolerance = step * _SPACING_TOLERANCE_IN_CELLS
        if not np.allclose(data[name].values, centres, rtol=0, atol=tolerance):
            raise InputError(
                f"The {name} values are not evenly spaced, so they are not a regular grid.",
                remedy="Take a subset with slices, or with where() and without drop=True.",
            )
    return grid
