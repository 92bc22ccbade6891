"""Decide which frames a merge takes from each cube where both have the same period.

The masks have the shape of day masks: (time, 1, 1) for a grid, and (time, site) for sites, so each
site is decided separately. docs/cubes.md tabulates the rules under "Appending".
"""

from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, DateArray, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import DAY_COUNT, SITE, get_cadence
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.cube import schema
from aerosolcast.cube.alignment import align_day_masks, align_fields
from aerosolcast.cube.day_masks import get_masks_before
from aerosolcast.cube.description import format_period_ranges

_MIN_AOT = -0.1  # Retrievals can be slightly negative, but no lower.
_SUM_TOLERANCE = 1e-3


class MergeContext(NamedTuple):
    """What the rules need to know besides the two cubes.

    Attributes:
        may_replace: Whether new values replace different stored ones, instead of being refused.
        old_name: The old cube's name in error messages.
        new_name: The new cube's name in error messages.
        new_dates: The dates of the new frames before any compositing.
    """

    may_replace: bool
    old_name: str
    new_name: str
    new_dates: DateArray


class FrameSelection(NamedTuple):
    """Masks of the frames that the result uses. Where both are true, the frames are pooled."""

    uses_old: Any
    uses_new: Any


class CellComparison(NamedTuple):
    """Lazy masks of shape (time, *frame).

    Attributes:
        differs: The cubes have different values.
        conflicts: The days that only one cube has cannot account for the difference.
        has_new_value: The new cube has a value.
    """

    differs: Any
    conflicts: Any
    has_new_value: Any


def select_merged_frames(
    old: xr.Dataset, new: xr.Dataset, periods: PeriodArray, context: MergeContext
) -> FrameSelection:
    """Return which cube supplies each of the consecutive `periods`.

    Raises:
        InputError: If the days of a composite overlap only partially, or the values conflict and
            `context.may_replace` is false.
    """
    cadence = get_cadence(old)

    def format_dates(mask: Any) -> str:
        return format_period_ranges(periods[np.unique(np.nonzero(mask)[0])], cadence)

    old_days = align_day_masks(old, periods)
    new_days = align_day_masks(new, periods)
    old_only_days = old_days & ~new_days
    if context.may_replace and SITE in old.dims:
        # A day that a site's new series skips was withdrawn, so only days outside its range count.
        days_before = get_masks_before(context.new_dates[0], cadence, periods)
        days_after = ~get_masks_before(context.new_dates[-1] + ONE_DAY, cadence, periods)
        old_only_days &= (days_before | days_after)[:, None]
    shares_days = (old_days & new_days) > 0
    gains_days = (new_days & ~old_days) > 0
    lacks_days = old_only_days > 0

    is_inseparable = shares_days & lacks_days & (gains_days | context.may_replace)
    if is_inseparable.any():
        raise InputError(
            f"Cannot merge {context.new_name} into {context.old_name}: their days overlap only "
            f"partially in {format_dates(is_inseparable)}, and a mean cannot be split into days.",
            remedy="Give all the days of that period, or only the new ones.",
        )

    needs_comparison = shares_days
    if not schema.is_last_complete(new):
        # A day in progress has values but an empty mask, so a later version simply replaces it.
        is_last_period = periods == schema.get_periods(new)[-1]
        is_in_progress = (((old_days | new_days) == 0).T & is_last_period).T
        needs_comparison = shares_days | is_in_progress
    differs, conflicts = _compare_frames(
        old, new, periods, needs_comparison, gains_days, lacks_days
    )

    conflicts &= shares_days
    if conflicts.any() and not context.may_replace:
        raise InputError(
            f"{context.old_name} and {context.new_name} hold different values for "
            f"{format_dates(conflicts)}.",
            remedy=t"Leave the wrong one out, or let the new values replace a stored cube's with "
            t"{Option('append', True)} and {Option('overwrite', True)}.",
        )
    is_subset = shares_days & lacks_days
    if DAY_COUNT in old and is_subset.any():
        logger.info(
            "The means of %s hold those days already. Only all of a period's days can be compared.",
            format_dates(is_subset),
        )

    uses_new = gains_days | (needs_comparison & differs & ~lacks_days)
    has_disjoint_days = ~shares_days & (old_days > 0)
    return FrameSelection(uses_old=~uses_new | has_disjoint_days, uses_new=uses_new)


def compare_cells(
    old: xr.Dataset, new: xr.Dataset, periods: PeriodArray, gains_days: Any, lacks_days: Any
) -> CellComparison:
    """Compare the AOT of two cubes cell by cell, lazily.

    Args:
        old: A cube.
        new: A cube with the same cadence and space.
        periods: The consecutive periods to compare.
        gains_days: A mask of the periods in which `new` has days that `old` does not.
        lacks_days: A mask of the periods in which `old` has days that `new` does not.
    """
    old_aot, _, old_count = align_fields(old, periods)
    new_aot, _, new_count = align_fields(new, periods)
    differs: Any = ~np.isclose(old_aot, new_aot, rtol=1e-5, atol=1e-6, equal_nan=True)
    conflicts = differs & ~np.isnan(old_aot) & ~lacks_days & (~gains_days | np.isnan(new_aot))
    if DAY_COUNT in old and DAY_COUNT in new:
        conflicts |= differs & (old_count == new_count)
        conflicts |= (new_count > old_count) & lacks_days
        conflicts |= (old_count > new_count) & gains_days
        # The days that only one cube has cannot sum to less than `_MIN_AOT` each.
        min_sum = _MIN_AOT * abs(old_count - new_count) - _SUM_TOLERANCE
        sum_difference = old_aot * old_count - new_aot * new_count
        conflicts |= (sum_difference < min_sum) & lacks_days
        conflicts |= (-sum_difference < min_sum) & gains_days
    return CellComparison(differs, conflicts, has_new_value=~np.isnan(new_aot))


def _compare_frames(
    old: xr.Dataset,
    new: xr.Dataset,
    periods: PeriodArray,
    needs_comparison: Any,
    gains_days: Any,
    lacks_days: Any,
) -> tuple[Any, Any]:
    """Return masks of the frames that differ, and of those that conflict.

    Only the range of periods that `needs_comparison` spans is read. An empty new frame neither
    differs nor conflicts, so it never replaces values.
    """
    differs, conflicts = np.zeros((2, *needs_comparison.shape), bool)
    if not needs_comparison.any():
        return differs, conflicts
    time_indices = np.nonzero(needs_comparison)[0]
    window = slice(time_indices[0], time_indices[-1] + 1)
    cell_masks = compare_cells(old, new, periods[window], gains_days[window], lacks_days[window])
    mask_shape = needs_comparison.shape
    cell_axes = tuple(axis for axis in range(1, len(mask_shape)) if mask_shape[axis] == 1)
    frames = CellComparison(
        *dask.compute(*(mask.any(cell_axes, keepdims=True) for mask in cell_masks))
    )
    differs[window] = frames.differs & frames.has_new_value
    conflicts[window] = frames.conflicts & frames.has_new_value
    return differs, conflicts
