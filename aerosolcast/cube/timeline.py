"""Arrange the frames of many files on one calendar of consecutive periods."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.cube.day_masks import DayMasks, get_full_day_masks
from aerosolcast.sources.stack import Frame, Stack

MAX_PERIODS = 100_000

# Dates in nanoseconds span 1678 to 2262.
_MIN_DATE = np.datetime64("1700")
_MAX_DATE = np.datetime64("2260")
_MIN_FRAMES_PER_SUBDAILY_DAY = 2


class FrameReference(NamedTuple):
    """One gridded frame of a stack, which has not been read yet."""

    stack: Stack
    frame_index: int

    @property
    def grid(self) -> Grid:
        assert isinstance(self.stack.grid, Grid)
        return self.stack.grid

    @property
    def timestamp(self) -> np.datetime64:
        return np.datetime64(self.stack.timestamps[self.frame_index])


class GroupedFrames(NamedTuple):
    """The frames and the day mask of each period, and whether the last period is complete."""

    groups: list[list[FrameReference]]
    day_masks: DayMasks
    is_last_complete: bool


def list_frames(stacks: Sequence[Stack]) -> list[FrameReference]:
    """Return a reference to every frame of `stacks`."""
    return [
        FrameReference(stack, index) for stack in stacks for index in range(stack.timestamps.size)
    ]


def read_frames(references: Sequence[FrameReference]) -> Iterator[Frame]:
    """Yield the frames in order, opening a file once for each consecutive run of its frames."""
    for stack, run in groupby(references, key=lambda reference: reference.stack):
        yield from stack.read([reference.frame_index for reference in run])


def get_period_range(
    stacks: Sequence[Stack], extra_dates: Sequence[np.datetime64], cadence: Cadence
) -> PeriodArray:
    """Return every period from the earliest to the latest of the frames and `extra_dates`."""
    timestamps = np.concatenate(
        [*(stack.timestamps for stack in stacks), np.array(extra_dates, "M8[s]")]
    )
    earliest, latest = timestamps.min(), timestamps.max()
    first_period, last_period = cadence.get_period([earliest, latest])
    is_representable = earliest > _MIN_DATE and latest < _MAX_DATE
    if last_period - first_period >= MAX_PERIODS or not is_representable:
        earliest_stack = min(stacks, key=lambda stack: stack.timestamps.min())
        latest_stack = max(stacks, key=lambda stack: stack.timestamps.max())
        raise InputError(
            f"The dates run from {earliest} ({earliest_stack.name}) to {latest} "
            f"({latest_stack.name}), but a cube holds up to {MAX_PERIODS:,} periods, in "
            f"{_MIN_DATE} to {_MAX_DATE}.",
            remedy="Correct the wrong date.",
        )
    return np.arange(first_period, last_period + 1)


def group_by_period(
    frames: list[FrameReference],
    source_cadence: Cadence | None,
    periods: PeriodArray,
    will_be_composited: bool,
) -> GroupedFrames:
    """Assign each frame to its period.

    Args:
        frames: The frames in order of time, without duplicates.
        source_cadence: The time that one frame spans, or None if that is less than a day.
        periods: Consecutive periods that include every frame.
        will_be_composited: Whether the days will be pooled into longer periods. A first day that
            lacks some hours then counts as used.
    """
    cadence = source_cadence or Cadence.DAILY
    timestamps = np.array([frame.timestamp for frame in frames])
    period_indices = cadence.get_period(timestamps) - periods[0]
    edges = np.searchsorted(period_indices, np.arange(periods.size + 1))
    frame_counts = np.diff(edges)
    full_masks = get_full_day_masks(cadence, periods)
    day_masks = full_masks * (frame_counts > 0)

    if source_cadence is None:
        # Only the days at the ends can still gain hours. The others count as used regardless.
        end_indices = period_indices[[-1] if will_be_composited else [0, -1]]
        day_masks[end_indices] = frame_counts[end_indices] >= _estimate_frames_per_day(timestamps)

    groups = [frames[start:stop] for start, stop in pairwise(edges.tolist())]
    is_last_complete = bool(day_masks[-1] == full_masks[-1] or frame_counts[-1] == 0)
    return GroupedFrames(groups, day_masks, is_last_complete)


def _estimate_frames_per_day(timestamps: DateArray) -> int:
    """Return how many frames a complete day has, for a sensor that may observe only by daylight."""
    if timestamps.size == 1:
        return _MIN_FRAMES_PER_SUBDAILY_DAY
    days = timestamps.astype("datetime64[D]")
    frames_per_24_hours = round(ONE_DAY / np.median(np.diff(timestamps)))
    if days[0] == days[-1]:
        return int(frames_per_24_hours)
    distinct_time_count = np.unique(timestamps - days).size
    return int(min(frames_per_24_hours, distinct_time_count))
