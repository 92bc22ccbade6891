"""Whether a new cube holds everything that a stored one does, and so may replace it."""

from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.layout import DAY_COUNT, SITE, get_cadence, get_grid, get_space
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.core.sites import MAX_SITE_DRIFT_DEGREES, Sites
from aerosolcast.cube import schema
from aerosolcast.cube.aeronet_levels import LEVEL
from aerosolcast.cube.alignment import align_day_masks, align_fields
from aerosolcast.cube.cf_encoding import DEFAULT_ATTRIBUTES
from aerosolcast.cube.compositing import composite_days
from aerosolcast.cube.conflicts import compare_cells
from aerosolcast.cube.day_masks import get_day_masks, get_full_day_masks
from aerosolcast.cube.description import format_period_ranges
from aerosolcast.cube.grid_selection import contains_grid
from aerosolcast.cube.lineage import join_credits
from aerosolcast.cube.merging import get_traits
from aerosolcast.cube.refreshing import PROVISIONAL_FROM_ATTRIBUTE
from aerosolcast.cube.regridding import has_averaged_day_count, regrid_cube
from aerosolcast.cube.station_cubes import reindex_to_sites

_MAX_STEP_RATIO = 1.001  # Cell sizes within this ratio differ only by rounding.
_COVERAGE_TOLERANCE = 1e-3
_TIME_TOLERANCE = np.timedelta64(1, "ms")  # Times are stored as floating-point days.


def describe_lost_structure(old: xr.Dataset, new: xr.Dataset) -> str | None:
    """Return the first trait, variable, location or day of `old` that `new` lacks, if any.

    It reads no frame of a grid, so it can refuse before `new` is computed.
    """
    return (
        _describe_lost_trait(old, new)
        or _describe_lost_variable(old, new)
        or (_describe_lost_sites(old, new) if SITE in old.dims else _describe_lost_cells(old, new))
        or _describe_lost_days(old, new)
    )


def describe_lost_values(old: xr.Dataset, new: xr.Dataset) -> str | None:
    """Return the first variable, or else the periods, whose values `new` lacks or changes.

    Both cubes are stored ones, so that their variables are decoded alike.
    """
    for name in _get_user_variables(old):
        if not _has_all_values(new[name], old[name]):
            return f"values of the variable {name}"
    periods = _find_changed_periods(old, _resample_like(new, old))
    if not periods.size:
        return None
    return f"its values of {format_period_ranges(periods, get_cadence(old))}"


def inherit_attributes(new: xr.Dataset, old: xr.Dataset) -> xr.Dataset:
    """Return `new` with the attributes of `old` and of its variables, where `new` sets no other."""
    result = new.copy()
    result.attrs = _merge_attributes(old.attrs, new.attrs, DEFAULT_ATTRIBUTES)
    result.attrs |= join_credits(["references", "source"], old.attrs, new.attrs)
    for name in old.data_vars.keys() & new.data_vars.keys():
        defaults = schema.FIELDS[name].attrs if name in schema.FIELDS else {}
        result.variables[name].attrs = _merge_attributes(old[name].attrs, new[name].attrs, defaults)
    return result


def _merge_attributes(
    old: dict[Any, Any], new: dict[Any, Any], defaults: dict[str, Any]
) -> dict[Any, Any]:
    """Merge two sets of attributes. `new` takes precedence, unless its value is the default."""
    non_default = {
        key: value
        for key, value in new.items()
        if key not in defaults or str(value) != defaults[key]
    }
    return new | old | non_default


def _describe_lost_trait(old: xr.Dataset, new: xr.Dataset) -> str | None:
    old_traits, new_traits = get_traits(old), get_traits(new)
    if get_cadence(new) is Cadence.DAILY:  # Days can be composited again.
        new_traits["cadence"] = old_traits["cadence"]
    for trait, old_value in old_traits.items():
        if old_value != new_traits[trait]:
            return f"its {trait} ({old_value}; the input's is {new_traits[trait]})"
    return None


def _get_user_variables(cube: xr.Dataset) -> list[str]:
    return sorted(set(schema.list_extra_variables(cube)) - {LEVEL})


def _describe_lost_variable(old: xr.Dataset, new: xr.Dataset) -> str | None:
    required_names = _get_user_variables(old)
    # A precomputed mean has no day counts, so nothing shows that it includes a composite's days.
    if DAY_COUNT in old and get_cadence(new) is not Cadence.DAILY:
        required_names.append(DAY_COUNT)
    lost_names = [name for name in required_names if name not in new.variables]
    return f"the variable {lost_names[0]}" if lost_names else None


def _has_all_values(new_variable: xr.DataArray, old_variable: xr.DataArray) -> bool:
    """Return whether `new_variable` equals `old_variable` wherever that has a value."""
    stored = old_variable.reset_coords(drop=True)
    try:
        aligned = new_variable.reset_coords(drop=True).reindex_like(stored)
    except ValueError:  # A dimension with no coordinate has changed its size.
        return False
    is_equal = stored == aligned
    if stored.dtype.kind == aligned.dtype.kind == "M":
        is_equal = abs(stored - aligned) <= _TIME_TOLERANCE
    return bool((is_equal | stored.isnull()).all())


def _describe_lost_sites(old: xr.Dataset, new: xr.Dataset) -> str | None:
    if (lost_sites := old.indexes[SITE].difference(new.indexes[SITE], sort=False)).size:
        return f"the site {lost_sites[0]}"
    matched = new.sel({SITE: old[SITE].values})
    lat_shift = np.abs(matched["lat"].values - old["lat"].values)
    lon_shift = np.abs(wrap_longitude(matched["lon"].values - old["lon"].values))
    is_position_kept = np.maximum(lat_shift, lon_shift) <= MAX_SITE_DRIFT_DEGREES
    moved_sites = old[SITE].values[~is_position_kept & old["lat"].notnull().values]
    return f"the position of {moved_sites[0]}" if moved_sites.size else None


def _describe_lost_cells(old: xr.Dataset, new: xr.Dataset) -> str | None:
    old_grid, new_grid = get_grid(old), get_grid(new)
    if not contains_grid(new_grid, old_grid):
        return f"part of its area ({old_grid.extent_description})"
    step_ratios = new_grid.lat_step / old_grid.lat_step, new_grid.lon_step / old_grid.lon_step
    if max(step_ratios) > _MAX_STEP_RATIO:
        return f"its resolution ({old_grid}; the input has {new_grid})"
    return None


def _describe_lost_days(old: xr.Dataset, new: xr.Dataset) -> str | None:
    periods = schema.get_periods(old)
    lost_days = get_day_masks(old) & ~align_day_masks(_resample_like(new, old), periods)
    lost_periods = periods[lost_days.reshape(periods.size, -1).any(axis=1)]
    if not lost_periods.size:
        return None
    return f"days of {format_period_ranges(lost_periods, get_cadence(old))}"


def _find_changed_periods(old: xr.Dataset, new: xr.Dataset) -> PeriodArray:
    """Return the periods whose fields `new` changes. It has the space and the days of `old`."""
    periods = schema.get_periods(old)
    old_days, new_days = align_day_masks(old, periods), align_day_masks(new, periods)
    # A day in progress has an empty mask, and its mean changes as its hours arrive.
    has_gained_days = ((new_days & ~old_days) > 0) | (old_days == 0)
    lacks_days = np.zeros_like(has_gained_days)
    is_changed = compare_cells(old, new, periods, has_gained_days, lacks_days).conflicts

    old_aot, old_coverage, old_count = align_fields(old, periods)
    new_aot, new_coverage, new_count = align_fields(new, periods)
    # A coverage of 1 may be only assumed, and release 0.1.0 defined a partial period's differently.
    has_all_days = (get_full_day_masks(get_cadence(old), periods) == old_days.T).T
    is_partly_observed = ~np.isnan(old_aot) & (old_coverage < 1 - _COVERAGE_TOLERANCE)
    has_measured_coverage = has_all_days & is_partly_observed
    is_changed |= has_measured_coverage & (abs(new_coverage - old_coverage) > _COVERAGE_TOLERANCE)

    location_axes = tuple(range(1, is_changed.ndim))
    is_revisable = np.isin(periods, _find_revisable_periods(old, new))
    is_lost = is_changed & ~np.expand_dims(is_revisable, location_axes)
    if has_averaged_day_count(new):  # Such counts cannot tell whether added days explain a change.
        is_lost &= ~has_gained_days
    elif DAY_COUNT in old:
        is_lost |= new_count < old_count
    is_lost |= np.isnan(new_aot) & ~np.isnan(old_aot)
    return periods[is_lost.any(location_axes).compute()]


def _find_revisable_periods(old: xr.Dataset, new: xr.Dataset) -> PeriodArray:
    """Return the periods that are provisional in `old`, if `new` comes from a later fetch."""
    periods = schema.get_periods(old)
    old_start, new_start = (cube.attrs.get(PROVISIONAL_FROM_ATTRIBUTE) for cube in (old, new))
    if not (old_start and new_start and old_start < new_start):  # ISO dates sort as text.
        return periods[:0]
    return periods[periods >= get_cadence(old).get_period(np.datetime64(old_start))]


def _resample_like(new: xr.Dataset, old: xr.Dataset) -> xr.Dataset:
    """Return `new` averaged to the cells or sites of `old`, and to its cadence."""
    space = get_space(old)
    resampled = (
        reindex_to_sites(new, space) if isinstance(space, Sites) else regrid_cube(new, space)
    )
    return composite_days(resampled, get_cadence(old), is_selected=True)
