"""Assemble stacks of frames and existing cubes into one lazy cube."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import (
    AOT,
    COVERAGE,
    DAY_COUNT,
    DAYS_USED,
    Space,
    get_cadence,
    get_space,
    is_simulated,
)
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.cube import aeronet_levels, schema, timeline
from aerosolcast.cube.cadence_detection import detect_source_cadence
from aerosolcast.cube.chunks import build_lazy_array, get_frames_per_chunk, split_into_slices
from aerosolcast.cube.compositing import composite_days
from aerosolcast.cube.day_masks import DayMasks, get_full_day_masks, get_masks_before
from aerosolcast.cube.description import format_period_ranges, get_input_name
from aerosolcast.cube.frame_screening import drop_duplicate_frames, drop_unreadable_frames
from aerosolcast.cube.grid_selection import BboxOption, GridOption, choose_target_space
from aerosolcast.cube.lineage import set_source_paths
from aerosolcast.cube.merging import merge_all_cubes
from aerosolcast.cube.regridding import regrid_cube, regrid_frame
from aerosolcast.cube.stack_attributes import combine_stack_attributes
from aerosolcast.cube.station_cubes import chunk_site_values, read_site_values, reindex_to_sites
from aerosolcast.cube.timeline import FrameReference
from aerosolcast.sources.stack import Stack

# The positions of the fields on the second axis of a task's result.
_AOT_INDEX = 0
_COVERAGE_INDEX = 1


class _StackFields(NamedTuple):
    """The lazy fields made from stacks, and the flags that go with them."""

    fields: dict[str, Any]
    day_masks: DayMasks
    is_last_complete: bool


def assemble_cube(
    stacks: Sequence[Stack],
    cubes: Sequence[xr.Dataset] = (),
    *,
    grid: GridOption = None,
    bbox: BboxOption = None,
    cadence: Cadence | None = None,
    skip_bad: bool = False,
    skipped_dates: Sequence[np.datetime64] = (),
    existing_cube: xr.Dataset | None = None,
) -> xr.Dataset:
    """Return one lazy cube of all frames in `stacks` and `cubes`.

    Args:
        stacks: The frames of other programs' files.
        cubes: Cubes to include.
        grid: As for `open_cube`, or a `Grid`.
        bbox: As for `open_cube`.
        cadence: The cadence to composite to. The default is that of the inputs.
        skip_bad: Whether an unreadable frame becomes a gap instead of an error.
        skipped_dates: The dates of files that were already skipped, which become gaps.
        existing_cube: The stored cube that the result will be appended to. Its grid is the
            default, and days are not composited, since `merge_cubes` adds them to its composites.
    """
    spaces = {stack.name: stack.grid for stack in stacks}
    spaces |= {get_input_name(cube): get_space(cube) for cube in cubes}
    is_imagery = any(stack.product.imagery for stack in stacks)
    existing_space = None if existing_cube is None else get_space(existing_cube)
    target = choose_target_space(spaces, grid, bbox, is_imagery, existing_space)

    parts = [
        regrid_cube(cube, target) if isinstance(target, Grid) else reindex_to_sites(cube, target)
        for cube in cubes
    ]
    if stacks:
        reference_cube = next(iter(cubes), None) if existing_cube is None else existing_cube
        parts.append(
            _build_cube_from_stacks(
                stacks, target, cadence, reference_cube, skip_bad, skipped_dates
            )
        )
    if cadence is None and existing_cube is None:
        _check_single_cadence(parts)

    cube = merge_all_cubes(parts)
    if existing_cube is not None and cadence in (None, get_cadence(existing_cube)):
        return cube
    cube = composite_days(cube, cadence or get_cadence(cube))
    if stacks and isinstance(target, Grid):
        _warn_of_gaps(cube)
    if not schema.is_last_complete(cube):
        last_period = format_period_ranges(schema.get_periods(cube)[-1:], get_cadence(cube))
        logger.info("The last period, %s, is incomplete.", last_period)
    return cube


def average_frames(frames: Iterable[Sequence[Float32Array]]) -> tuple[Float32Array, Float32Array]:
    """Return the AOT and coverage of a day from the (AOT, coverage) pairs of its hours."""
    aot_sum, coverage_sum, observed_count, frame_count = np.zeros((4, 1), np.float32)
    for aot, coverage in frames:
        is_observed = ~np.isnan(aot)
        aot_sum = aot_sum + (aot if is_observed.all() else np.where(is_observed, aot, 0))
        coverage_sum = coverage_sum + coverage
        observed_count = observed_count + is_observed
        frame_count = frame_count + 1
    mean = np.full_like(aot_sum, np.nan)
    np.divide(aot_sum, observed_count, out=mean, where=observed_count > 0)
    return mean, np.divide(coverage_sum, frame_count, dtype=np.float32)


def _check_single_cadence(cubes: Sequence[xr.Dataset]) -> None:
    names_by_cadence = {get_cadence(cube): get_input_name(cube) for cube in cubes}
    if len(names_by_cadence) > 1:
        files = " and ".join(f"{name} ({cadence})" for cadence, name in names_by_cadence.items())
        raise InputError(
            f"{files} mix cadences.",
            remedy=t"Read one at a time, or give the longer {Option('cadence')}.",
        )


def _warn_of_gaps(cube: xr.Dataset) -> None:
    """Log the periods between the first and the last that have no input."""
    missing_periods = schema.get_periods(cube)[1:-1][cube[DAYS_USED].values[1:-1] == 0]
    if missing_periods.size:
        ranges = format_period_ranges(missing_periods, get_cadence(cube))
        logger.warning("%d missing period(s) are left as gaps: %s.", missing_periods.size, ranges)


def _build_cube_from_stacks(
    stacks: Sequence[Stack],
    target: Space,
    requested_cadence: Cadence | None,
    reference_cube: xr.Dataset | None,
    skip_bad: bool,
    skipped_dates: Sequence[np.datetime64],
) -> xr.Dataset:
    """Return a cube in the cadence of the frames, or of daily means if they are sub-daily.

    `reference_cube` is a cube that the result will be merged with, if there is one.
    """
    attrs = combine_stack_attributes(stacks)
    expected_cadence = None if reference_cube is None else _get_input_cadence(reference_cube)
    source_cadence = detect_source_cadence(stacks, requested_cadence, expected_cadence)
    if source_cadence is None:
        logger.info("Averaging the hours of each day.")
    cadence = source_cadence or Cadence.DAILY
    periods = timeline.get_period_range(stacks, skipped_dates, cadence)

    if isinstance(target, Grid):
        final_cadence = cadence if reference_cube is None else get_cadence(reference_cube)
        will_be_composited = (requested_cadence or final_cadence) is not cadence
        frames = timeline.list_frames(stacks)
        if skip_bad:
            frames = drop_unreadable_frames(frames)
        frames = drop_duplicate_frames(frames, source_cadence)
        grouped = timeline.group_by_period(frames, source_cadence, periods, will_be_composited)
        fields, day_masks, is_last_complete = _build_grid_fields(grouped, target)
    else:
        fields, day_masks, is_last_complete = _build_site_fields(stacks, target, cadence, periods)

    if not is_simulated(attrs):  # Real observations cannot cover today or a later day.
        past_days = get_masks_before("today", cadence, periods)
        day_masks = day_masks & past_days
        has_unfinished_days = (get_full_day_masks(cadence, periods) & ~past_days)[-1]
        is_last_complete = is_last_complete and not has_unfinished_days

    cube = schema.build_cube(target, cadence, periods, fields, day_masks, is_last_complete, attrs)
    if isinstance(target, Sites):
        cube = _assign_stack_levels(cube, stacks, target)
    paths = [path.absolute() for stack in stacks for path in stack.paths or [Path(stack.name)]]
    return set_source_paths(cube, paths)


def _get_input_cadence(cube: xr.Dataset) -> Cadence:
    """Return the cadence of the frames that `cube` was made from."""
    return Cadence.DAILY if DAY_COUNT in cube else get_cadence(cube)


def _build_grid_fields(grouped: timeline.GroupedFrames, grid: Grid) -> _StackFields:
    time_slices = split_into_slices(len(grouped.groups), get_frames_per_chunk(grid.shape))
    tasks = [(_ReadTask(grouped.groups[time_slice], grid),) for time_slice in time_slices]
    data = build_lazy_array(tasks, time_slices, (2, *grid.shape))
    fields = {AOT: data[:, _AOT_INDEX], COVERAGE: data[:, _COVERAGE_INDEX]}
    return _StackFields(fields, grouped.day_masks, grouped.is_last_complete)


def _build_site_fields(
    stacks: Sequence[Stack], sites: Sites, cadence: Cadence, periods: PeriodArray
) -> _StackFields:
    values = read_site_values(stacks, sites, cadence, periods)
    is_observed = ~np.isnan(values)
    day_masks = get_full_day_masks(cadence, periods) * is_observed.any(axis=1)
    fields = {AOT: chunk_site_values(values), COVERAGE: chunk_site_values(is_observed)}
    return _StackFields(fields, day_masks, is_last_complete=True)


def _assign_stack_levels(cube: xr.Dataset, stacks: Sequence[Stack], sites: Sites) -> xr.Dataset:
    """Record the AERONET level of each value, if the stacks have different levels."""
    stack_levels = np.array([aeronet_levels.parse_level(stack.attrs) for stack in stacks])
    if not aeronet_levels.needs_level_variable(cube, stack_levels):
        return cube
    origins = []
    for level in np.unique(stack_levels):
        level_stacks = list(compress(stacks, np.isclose(stack_levels, level, equal_nan=True)))
        values = read_site_values(level_stacks, sites, get_cadence(cube), schema.get_periods(cube))
        origins.append((cube[AOT].copy(data=values), level))
    return aeronet_levels.assign_levels(cube, origins)


@dataclass(frozen=True, eq=False, repr=False)
class _ReadTask:
    """A dask task that reads, regrids and averages the frames of consecutive periods.

    Attributes:
        groups: The frames of each period. An empty group is a gap.
        grid: The target grid.
    """

    groups: list[list[FrameReference]]
    grid: Grid

    def __call__(self) -> Float32Array:
        """Return AOT and coverage, as an array of shape (time, 2, lat, lon)."""
        block = np.zeros((len(self.groups), 2, *self.grid.shape), np.float32)
        block[:, _AOT_INDEX] = np.nan
        references = [reference for group in self.groups for reference in group]
        regridded = (
            regrid_frame(frame, reference.grid, self.grid)
            for reference, frame in zip(references, timeline.read_frames(references), strict=True)
        )
        for period_fields, group in zip(block, self.groups, strict=True):
            if not group:
                continue
            if len(group) == 1:
                aot, coverage = next(regridded)
            else:
                aot, coverage = average_frames(islice(regridded, len(group)))
            period_fields[_AOT_INDEX] = aot
            period_fields[_COVERAGE_INDEX] = coverage
        return block
