"""Merge cubes along time, so that each day is counted once."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, SITE, get_cadence, get_quantity, get_space, is_simulated
from aerosolcast.core.messages import MessageLike, Option
from aerosolcast.cube import schema
from aerosolcast.cube.aeronet_levels import inherit_levels
from aerosolcast.cube.alignment import align_day_masks, align_fields
from aerosolcast.cube.chunks import get_frames_per_chunk
from aerosolcast.cube.compositing import composite_days
from aerosolcast.cube.conflicts import FrameSelection, MergeContext, select_merged_frames
from aerosolcast.cube.day_masks import count_period_days, get_full_day_masks
from aerosolcast.cube.description import get_input_name
from aerosolcast.cube.lineage import inherit_lineage, merge_credits
from aerosolcast.cube.refreshing import limit_refresh
from aerosolcast.cube.station_cubes import merge_sites, reindex_to_sites

_REMEDIES: dict[str, MessageLike] = {
    "product": "name the same product, or write another cube and `aerosolcast join` the two",
    "cadence": t"give the same {Option('cadence')}, or write another cube",
    "grid": t"give the same {Option('grid')} and {Option('bbox')}, or write another cube",
}
_DEFAULT_REMEDY = "write another cube"
_COVERED_DAYS_TOLERANCE = 0.01


class OnConflict(Enum):
    """What a merge does where both cubes have values for the same days, and they differ."""

    REFUSE = auto()
    REPLACE = auto()
    REFRESH = auto()  # Replace, except where `refreshing.py` finds that the new value is worse.


class MergeResult(NamedTuple):
    """The merged cube, and the periods that are new or whose days or values changed."""

    cube: xr.Dataset
    changed_periods: PeriodArray


def get_traits(cube: xr.Dataset) -> dict[str, str]:
    """Return the properties, other than the grid, that cubes must share to be merged."""
    return {
        "layout": "sites" if SITE in cube.dims else "a grid",
        "quantity": get_quantity(cube.attrs),
        "product": cube.attrs.get("product", "an unknown product"),
        "cadence": cube.attrs["cadence"],
        "data": "simulated" if is_simulated(cube.attrs) else "real",
    }


def check_compatible(old: xr.Dataset, new: xr.Dataset, name: object) -> None:
    """Raise `InputError` if `new` differs in a trait or its grid from `old`, the cube at `name`."""
    old_traits, new_traits = get_traits(old), get_traits(new)
    old_space, new_space = get_space(old), get_space(new)
    if (
        isinstance(old_space, Grid)
        and isinstance(new_space, Grid)
        and not old_space.matches(new_space)
    ):
        old_traits["grid"] = _describe_grid(old_space)
        new_traits["grid"] = _describe_grid(new_space)
    for trait, old_value in old_traits.items():
        if old_value != new_traits[trait]:
            raise InputError(
                f"the cube's {trait} is {old_value}, but the input's is {new_traits[trait]}.",
                path=name,
                remedy=t"Nothing was added; {_REMEDIES.get(trait, _DEFAULT_REMEDY)}.",
            )


def merge_all_cubes(cubes: Sequence[xr.Dataset]) -> xr.Dataset:
    """Merge one or more cubes. Daily cubes are added to the composites, if there are any."""
    if len(cubes) == 1:
        return cubes[0]
    first_group: Sequence[xr.Dataset]
    second_group: Sequence[xr.Dataset]
    first_group = [cube for cube in cubes if get_cadence(cube) is not Cadence.DAILY]
    second_group = [cube for cube in cubes if get_cadence(cube) is Cadence.DAILY]
    if not first_group or not second_group:  # Merging by halves keeps the dask graph shallow.
        middle = len(cubes) // 2
        first_group, second_group = cubes[:middle], cubes[middle:]
    return merge_cubes(merge_all_cubes(first_group), merge_all_cubes(second_group)).cube


def merge_cubes(
    old: xr.Dataset, new: xr.Dataset, on_conflict: OnConflict = OnConflict.REFUSE
) -> MergeResult:
    """Add the periods, days and sites of `new` to `old`.

    `new` has the cadence of `old`, or is daily, in which case its days go into the composites.
    """
    cadence = get_cadence(old)
    context = MergeContext(
        may_replace=on_conflict is not OnConflict.REFUSE,
        old_name=get_input_name(old),
        new_name=get_input_name(new),
        new_dates=new["time"].values,
    )
    needs_compositing = get_cadence(new) is Cadence.DAILY and cadence is not Cadence.DAILY
    comparable = new.assign_attrs(cadence=cadence.value) if needs_compositing else new
    check_compatible(old, comparable, context.old_name)

    cube, addition = old, new
    if SITE in old.dims:
        sites = merge_sites({"the cube": get_space(old), context.new_name: get_space(new)})
        cube, addition = reindex_to_sites(old, sites), reindex_to_sites(new, sites)
    parts = _composite_for_merge(addition, cube) if needs_compositing else [addition]
    if on_conflict is OnConflict.REFRESH:
        parts = [limit_refresh(old, part) for part in parts]

    changed_periods = np.arange(0)
    for part in parts:
        cube, part_periods = _merge_periods(cube, part, context)
        changed_periods = np.union1d(changed_periods, part_periods)

    cube = inherit_lineage(schema.copy_extra_variables(cube, old), old, new)
    cube = cube.assign_attrs(_merge_attributes(old, new))
    return MergeResult(inherit_levels(cube, old, new), changed_periods)


def _describe_grid(grid: Grid) -> str:
    return f"{grid} from {grid.west:g}°, {grid.north:g}°"


def _composite_for_merge(daily: xr.Dataset, target: xr.Dataset) -> list[xr.Dataset]:
    """Composite `daily` to the cadence of `target`, separating the days that it already has.

    The repeated days can then be compared with `target`, and the other days added to it.
    """
    cadence = get_cadence(target)
    dates = daily["time"].values.astype("datetime64[D]")
    day_periods = cadence.get_period(dates)
    day_offsets = (dates - cadence.get_start_date(day_periods)).astype(np.int64)
    is_repeated = ((align_day_masks(target, day_periods).T >> day_offsets).T & 1) > 0
    if not is_repeated.any():
        return [composite_days(daily, cadence)]
    return [composite_days(daily, cadence, mask) for mask in (is_repeated, ~is_repeated)]


def _merge_attributes(old: xr.Dataset, new: xr.Dataset) -> dict[str, Any]:
    """Return the attributes of `old`, with the credits of both and the `fetch_*` ones of `new`."""
    fetch_attrs = {key: value for key, value in new.attrs.items() if key.startswith("fetch_")}
    credit_attrs = merge_credits(get_space(old), old.attrs, new.attrs)
    return new.attrs | old.attrs | fetch_attrs | credit_attrs


def _merge_periods(old: xr.Dataset, new: xr.Dataset, context: MergeContext) -> MergeResult:
    """Merge two cubes of the same cadence and space."""
    cadence = get_cadence(old)
    old_periods, new_periods = schema.get_periods(old), schema.get_periods(new)
    last_period = max(old_periods[-1], new_periods[-1])
    periods = np.arange(min(old_periods[0], new_periods[0]), last_period + 1)
    selection = select_merged_frames(old, new, periods, context)
    has_new_frame = selection.uses_new.reshape(periods.size, -1).any(axis=1)
    changed_periods = periods[has_new_frame | ~np.isin(periods, old_periods)]
    if not changed_periods.size:
        return MergeResult(old, changed_periods)

    window = slice(changed_periods[0] - periods[0], changed_periods[-1] - periods[0] + 1)
    fields = _merge_fields(old, new, periods, selection, window)
    old_days = align_day_masks(old, periods) * selection.uses_old
    new_days = align_day_masks(new, periods) * selection.uses_new
    day_masks = old_days | new_days

    has_final_day = day_masks[-1].max() > get_full_day_masks(cadence, last_period) >> 1
    is_last_complete = (
        has_final_day
        or (old_periods[-1] == last_period and schema.is_last_complete(old))
        or (new_periods[-1] == last_period and schema.is_last_complete(new))
    )
    cube = schema.build_cube(
        get_space(old), cadence, periods, fields, day_masks, is_last_complete, old.attrs
    )
    for name in fields.keys() & old.keys():
        cube[name].attrs |= old[name].attrs
    return MergeResult(cube, changed_periods)


def _merge_fields(
    old: xr.Dataset, new: xr.Dataset, periods: PeriodArray, selection: FrameSelection, window: slice
) -> dict[str, da.Array]:
    """Return the lazy merged fields. Outside `window` they are those of `old`, unchanged."""
    uses_old, uses_new = selection.uses_old[window], selection.uses_new[window]
    if uses_new.all() and not uses_old.any():
        inside = align_fields(new, periods[window])
    else:
        inside = _pool_fields(old, new, periods[window], FrameSelection(uses_old, uses_new))
    before = align_fields(old, periods[: window.start])
    after = align_fields(old, periods[window.stop :])
    chunk_size = get_frames_per_chunk(old[AOT].shape[1:])
    return {
        name: da.concatenate(pieces).rechunk({0: chunk_size})
        for name, *pieces in zip(schema.FIELDS, before, inside, after, strict=True)
        if name in old or name in new
    }


def _pool_fields(
    old: xr.Dataset, new: xr.Dataset, periods: PeriodArray, selection: FrameSelection
) -> schema.FieldValues:
    """Return the means over the days of the selected frames of both cubes."""
    uses_old, uses_new = selection
    old_fields, new_fields = align_fields(old, periods), align_fields(new, periods)
    if np.any(uses_old & uses_new) and SITE not in old.dims:
        old_fields = _convert_legacy_coverage(old, old_fields, periods, uses_new)
    old_sums = schema.convert_to_sums(
        old_fields.aot, old_fields.coverage * uses_old, old_fields.day_count * uses_old
    )
    new_sums = schema.convert_to_sums(
        new_fields.aot, new_fields.coverage * uses_new, new_fields.day_count * uses_new
    )
    totals = (old_sum + new_sum for old_sum, new_sum in zip(old_sums, new_sums, strict=True))
    return schema.convert_from_sums(*totals)


def _convert_legacy_coverage(
    cube: xr.Dataset, fields: schema.FieldValues, periods: PeriodArray, gains_days: Any
) -> schema.FieldValues:
    """Rescale the coverage of the composites that release 0.1 stored, where they gain days.

    That release averaged coverage over the days used, and not over the whole period. Such a frame
    is recognised by a cell whose coverage implies more days than its `day_count`.
    """
    period_lengths = count_period_days(get_cadence(cube), periods)
    covered_days = (fields.coverage.T * period_lengths).T
    cell_axes = tuple(range(1, covered_days.ndim))
    exceeds_day_count = fields.day_count + _COVERED_DAYS_TOLERANCE < covered_days
    is_legacy = exceeds_day_count.any(cell_axes, keepdims=True)
    used_fraction = (np.bitwise_count(align_day_masks(cube, periods)).T / period_lengths).T
    factor = np.where(is_legacy & gains_days, used_fraction, 1)
    return fields._replace(coverage=fields.coverage * factor)
