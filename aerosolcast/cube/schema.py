"""The variables of a cube, how its fields pool over time, and how a cube is built.

A field has a value for each period and each cell or site. A flag is a coordinate that describes a
period. docs/cubes.md specifies both.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence, PeriodArray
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
from aerosolcast.cube.day_masks import DayMasks
from aerosolcast.cube.lineage import inherit_lineage, label_quantity


class FieldSpec(NamedTuple):
    """A field's attributes, its value where nothing was observed, and its type on disk."""

    attrs: dict[str, Any]
    unobserved_value: float
    stored_dtype: str


class FieldValues(NamedTuple):
    """One NumPy or dask array for each field, in the order of `FIELDS`."""

    aot: Any
    coverage: Any
    day_count: Any


class FieldSums(NamedTuple):
    """The fields of some days of a period, in the form that can be added to that of other days."""

    aot_sum: Any
    coverage: Any
    day_count: Any


FIELDS = {
    AOT: FieldSpec(layout.AOT_ATTRS, np.nan, "f4"),
    COVERAGE: FieldSpec(
        {"long_name": "share of the cell that was observed", "units": "1"}, 0, "f4"
    ),
    DAY_COUNT: FieldSpec({"long_name": "number of days with a value", "units": "1"}, 0, "i1"),
}
FLAG_ATTRS = {
    COMPLETE: {"long_name": "1 unless the period is under way or cut short", "units": "1"},
    DAYS_USED: {"long_name": "days that went in: bit n is day n + 1 of the period", "units": "1"},
    SITE_DAYS_USED: {
        "long_name": "days that went in at each site, as in days_used",
        "units": "1",
    },
}
# It is set on the `days_used` coordinate, so that it survives the selection of AOT alone.
COMPOSITE_COMMENT = "Each frame is a mean of daily frames."

_FORMAT_VARIABLES = frozenset((*FIELDS, *FLAG_ATTRS, *layout.GRID_DIMS, SITE, TIME_BOUNDS, CRS))


def convert_to_sums(aot: Any, coverage: Any, day_count: Any) -> FieldSums:
    """Return the fields with AOT multiplied by `day_count`, and 0 where it is missing."""
    aot_sum = np.where(np.isnan(aot), 0, aot) * day_count.astype(np.float64)
    return FieldSums(aot_sum, coverage, day_count)


def convert_from_sums(aot_sum: Any, coverage: Any, day_count: Any) -> FieldValues:
    """Return the float32 fields of a period from the sums over its days.

    AOT is the mean over the days with a value. Coverage is the sum of each day's coverage divided
    by the length of the period, so it needs no conversion.
    """
    aot = aot_sum / np.where(day_count > 0, day_count, np.nan)
    return FieldValues(*(values.astype(np.float32) for values in (aot, coverage, day_count)))


def build_cube(
    space: layout.Space,
    cadence: Cadence,
    periods: PeriodArray,
    fields: Mapping[str, Any],
    day_masks: npt.ArrayLike,
    is_last_complete: npt.ArrayLike,
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    """Return a cube with all coordinates and flags.

    Args:
        space: The grid or the sites.
        cadence: The calendar of `periods`.
        periods: Consecutive period numbers.
        fields: Arrays of shape (time, *space.shape) by name. A composite has `day_count`.
        day_masks: The days used, of shape (time,) or of the shape that `get_day_masks` returns.
        is_last_complete: Whether the last period is complete. The others always are.
        attrs: The global attributes.
    """
    template = layout.create_empty_dataset(space, cadence, periods)
    dims = ("time", *space.dims)
    is_composite = DAY_COUNT in fields

    masks = np.asarray(day_masks, np.int32).reshape(periods.size, -1)
    flags: dict[str, Any] = {
        COMPLETE: np.int8((periods < periods[-1]) | np.bool_(is_last_complete)),
        DAYS_USED: np.bitwise_or.reduce(masks, axis=1),
    }
    if SITE in dims and is_composite and np.ndim(day_masks) > 1:
        flags[SITE_DAYS_USED] = masks

    data_vars = {
        name: layout.create_variable(values, FIELDS[name].attrs, dims)
        for name, values in fields.items()
    }
    flag_coords = {
        name: (dims[: values.ndim], values, FLAG_ATTRS[name]) for name, values in flags.items()
    }
    cube = xr.Dataset(data_vars, {**template.variables, **flag_coords}, {**attrs, **template.attrs})
    if is_composite:
        cube.variables[DAYS_USED].attrs["comment"] = COMPOSITE_COMMENT
    if "saturation" in attrs:
        saturation = attrs["saturation"]
        comment = f"The source saturates: {saturation:g} means {saturation:g} or more."
        cube.variables[AOT].attrs["comment"] = comment
    label_quantity(cube)
    return cube


def rebuild_on_space(
    cube: xr.Dataset, space: layout.Space, fields: Mapping[str, Any], day_masks: DayMasks
) -> xr.Dataset:
    """Return a cube of `fields` on `space`, with the periods, attributes and lineage of `cube`."""
    cadence = layout.get_cadence(cube)
    result = build_cube(
        space, cadence, get_periods(cube), fields, day_masks, is_last_complete(cube), cube.attrs
    )
    return inherit_lineage(result, cube)


def get_periods(cube: xr.Dataset) -> PeriodArray:
    """Return the period number of each frame."""
    return layout.get_cadence(cube).get_period(cube["time"].values)


def is_last_complete(cube: xr.Dataset) -> bool:
    """Return whether the last period is neither in progress nor truncated."""
    return bool(cube[COMPLETE].values[-1])


def count_complete_periods(cube: xr.Dataset) -> int:
    """Return the number of periods up to and including the last complete one."""
    return len(np.trim_zeros(cube[COMPLETE].values, "b"))


def list_spatial_variables(data: xr.Dataset) -> list[str]:
    """Return the names of the data variables on the grid or the sites, with AOT first."""
    spatial_dims = {SITE} if SITE in data.dims else {"lat", "lon"}
    names = [
        str(name)
        for name in data
        if name != TIME_BOUNDS and spatial_dims <= set(data.variables[name].dims)
    ]
    return sorted(names, key=lambda name: name != AOT)


def list_extra_variables(cube: xr.Dataset) -> list[str]:
    """Return the names of the variables that `build_cube` does not create, such as a user's."""
    return [str(name) for name in cube.variables if name not in _FORMAT_VARIABLES]


def copy_extra_variables(cube: xr.Dataset, origin: xr.Dataset) -> xr.Dataset:
    """Return `cube` with the extra variables of `origin`.

    They are NaN, or empty text, on the dates and sites that `origin` lacks.
    """
    names = list_extra_variables(origin)
    if not names:
        return cube
    extras = origin.drop_vars(set(origin.variables) - {*names, *origin.indexes})
    text_fill_values = {name: "" for name in names if origin[name].dtype.kind in "OUT"}
    extras = extras.reindex_like(cube, copy=False, fill_value=text_fill_values)
    coordinate_names = set(extras.coords) & set(names)
    cube = cube.assign({name: extras.variables[name] for name in names})
    return cube.set_coords(coordinate_names)
