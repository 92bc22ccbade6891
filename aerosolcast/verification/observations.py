"""Observations averaged over a forecast's steps, read from a cube block by block."""

import math
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import MessageLike, Option
from aerosolcast.core.sites import Sites
from aerosolcast.cube.description import describe_source, get_input_name
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.schema import count_complete_periods

_TYPICAL_DAYS = {Cadence.DAILY: 1, Cadence.EIGHT_DAY: 8, Cadence.MONTHLY: 30}
_MAX_DAYS = _TYPICAL_DAYS | {Cadence.MONTHLY: 31}
# By default, a station must observe one in six of a step's days: five of a month, two of a week.
_STATION_DAY_RATIO = 6
# A station's file ends on its last clear day, so this fraction of a step may be missing.
_MAX_MISSING_STATION_TAIL = 1 / 3
_VALUES_PER_BLOCK = 2**20  # For stations, and for cubes in memory. Others are read by chunk.
_SPARE_CACHED_BLOCKS = 3
_MAX_CACHED_VALUES = 2**27


class _Block(NamedTuple):
    """Consecutive frames on (frame, *space), and the number of days that each value averages."""

    values: np.ndarray
    day_counts: np.ndarray


class Observations:
    """The means of a cube over forecast steps.

    A mean needs `min_days` days with a value, and the cube must reach the end of the step.

    Args:
        cube: Observations with the forecast's cadence, or daily ones.
        cadence: The forecast's cadence.
        span: The number of periods in a forecast step.
        footprints: The places to average over, located in `cube`. None keeps its own space.
        min_days: By default a sixth of a step's days at stations, and 1 on a grid.

    Attributes:
        space: The locations of the means: the places as sites, or the cube's own space.
    """

    def __init__(
        self,
        cube: xr.Dataset,
        cadence: Cadence,
        span: int,
        footprints: Footprints | None = None,
        min_days: int | None = None,
    ) -> None:
        cube_space = layout.get_space(cube)
        self.cube = cube
        self.cadence = cadence
        self.span = span
        self.footprints = footprints
        self.name = get_input_name(cube)
        self.is_from_stations = isinstance(cube_space, Sites)
        self.space = footprints.sites if footprints else cube_space

        self._cube_cadence = layout.get_cadence(cube)
        self._validate_cadence()
        self.min_days = self._resolve_min_days(min_days)
        self._first_period = int(self._cube_cadence.get_period(cube["time"].values[0]))
        self._frame_count = count_complete_periods(cube)
        self._block_length = self._choose_block_length(cube_space)
        self._cached_blocks: OrderedDict[int, _Block] = OrderedDict()

    @property
    def description(self) -> str:
        """The source of the observations, and the file's name if there is only one."""
        source = describe_source(self.cube, "observations")
        paths = get_source_paths(self.cube)
        return f"{source} ({paths[0].name})" if len(paths) == 1 else source

    @property
    def date_range(self) -> str:
        """The first and the last complete period of the cube, as text."""
        last_period = self._first_period + max(self._frame_count - 1, 0)
        dates = self._cube_cadence.get_start_date([self._first_period, last_period])
        return " to ".join(map(self._cube_cadence.format_date, dates))

    def has_overlap(self, periods: np.ndarray) -> bool:
        """Return whether the cube's dates cover any of the steps that start at `periods`."""
        starts, stops = self._locate_frames(periods)
        return bool((stops > starts).any())

    def require_overlap(self, periods: np.ndarray, remedy: MessageLike) -> None:
        """Raise an InputError with `remedy` unless `has_overlap(periods)`."""
        if not self.has_overlap(periods):
            raise InputError(
                f"these observations cover {self.date_range}, and so no step that is forecast.",
                path=self.name,
                remedy=remedy,
            )

    def compute_step_means(self, periods: np.ndarray, window: tuple[slice, ...] = ()) -> np.ndarray:
        """Return the mean AOT of the steps that start at `periods`, on (date, *window).

        It is NaN where a step is not over, or has fewer than `min_days` days with a value.

        Args:
            periods: The first period of each step.
            window: A part of `space`. By default it is the whole.
        """
        starts, stops = self._locate_frames(periods)
        window_shape = np.broadcast_to(0, self.space.shape)[window].shape
        value_sums, frame_counts, day_counts = np.zeros((3, len(periods), *window_shape))
        block_indices = self._find_blocks(starts, stops)
        for block_index in block_indices:
            offset = block_index * self._block_length
            block_starts = np.clip(starts - offset, 0, self._block_length)
            block_stops = np.clip(stops - offset, 0, self._block_length)
            steps = np.flatnonzero(block_stops > block_starts)
            if not steps.size:
                continue
            frames = slice(block_starts[steps].min(), block_stops[steps].max())
            ranges = (block_starts[steps] - frames.start, block_stops[steps] - frames.start)
            block = self._get_block(block_index, len(block_indices))
            values = block.values[frames, *window]
            is_observed = np.isfinite(values)
            observed_days = is_observed * block.day_counts[frames, *window]
            value_sums[steps] += _sum_ranges(np.where(is_observed, values, 0), *ranges)
            frame_counts[steps] += _sum_ranges(is_observed, *ranges)
            day_counts[steps] += _sum_ranges(observed_days, *ranges)

        # A region's day count is a mean over its cells, so it is rounded to the nearest day.
        has_enough_days = day_counts > self.min_days - 0.5
        return (value_sums / np.where(has_enough_days, frame_counts, np.nan)).astype(np.float32)

    def _validate_cadence(self) -> None:
        if self._cube_cadence in (self.cadence, Cadence.DAILY):
            return
        accepted = "daily" if self.cadence is Cadence.DAILY else f"daily or {self.cadence}"
        raise InputError(
            f"{self._cube_cadence} means cannot be split into the forecast's {self.cadence} "
            "periods.",
            path=self.name,
            remedy=f"Give {accepted} data.",
        )

    def _resolve_min_days(self, min_days: int | None) -> int:
        if min_days is None:
            if not self.is_from_stations:
                return 1
            return math.ceil(_TYPICAL_DAYS[self.cadence] * self.span / _STATION_DAY_RATIO)
        max_days = _MAX_DAYS[self.cadence] * self.span
        if not 1 <= min_days <= max_days:
            raise InputError(
                t"{Option('min_days', min_days)} is out of range: a step of this forecast has at "
                t"most {max_days} days.",
                remedy=f"Give a number from 1 to {max_days}.",
            )
        return min_days

    def _choose_block_length(self, cube_space: layout.Space) -> int:
        """Return the number of frames to read at a time."""
        chunks = self.cube[layout.AOT].chunks
        if chunks and chunks[0][0] and not self.is_from_stations:
            return chunks[0][0]
        return max(_VALUES_PER_BLOCK // math.prod(cube_space.shape), 1)

    def _locate_frames(self, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's start and stop index in the cube. They are equal if it is not over."""
        bounds = self.cadence.get_start_date(np.stack([periods, periods + self.span]))
        starts, stops = self._cube_cadence.get_period(bounds) - self._first_period
        is_complete = stops <= self._frame_count
        if self.is_from_stations:
            missing_frame_counts = stops - self._frame_count
            is_nearly_covered = missing_frame_counts <= (stops - starts) * _MAX_MISSING_STATION_TAIL
            has_ended = bounds[1] <= np.datetime64("today")
            is_complete |= is_nearly_covered & has_ended
        else:
            is_complete &= starts >= 0
        stops = np.where(is_complete, stops, starts)
        return starts.clip(0, self._frame_count), stops.clip(0, self._frame_count)

    def _find_blocks(self, starts: np.ndarray, stops: np.ndarray) -> range:
        """Return the indices of the blocks from the first to the last frame of these steps."""
        has_frames = stops > starts
        if not has_frames.any():
            return range(0)
        first_block = starts[has_frames].min() // self._block_length
        last_block = (stops[has_frames].max() - 1) // self._block_length
        return range(first_block, last_block + 1)

    def _get_block(self, block_index: int, active_block_count: int) -> _Block:
        """Return a block through an LRU cache, as successive steps and tiles share frames.

        The cache's capacity follows `active_block_count`, the number of blocks that the current
        request spans, so a cache of fixed size would not do.
        """
        if block_index not in self._cached_blocks:
            self._cached_blocks[block_index] = self._read_block(block_index)
        self._cached_blocks.move_to_end(block_index)
        block = self._cached_blocks[block_index]
        capacity = min(
            active_block_count + _SPARE_CACHED_BLOCKS, _MAX_CACHED_VALUES // block.values.size + 1
        )
        while len(self._cached_blocks) > capacity:
            self._cached_blocks.popitem(last=False)
        return block

    def _read_block(self, block_index: int) -> _Block:
        start = block_index * self._block_length
        frames = slice(start, start + self._block_length)
        values = self._read_variable(layout.AOT, frames)
        if layout.DAY_COUNT in self.cube and self.min_days > 1:
            day_counts = np.nan_to_num(self._read_variable(layout.DAY_COUNT, frames)).clip(1)
            return _Block(values, day_counts)

        # Otherwise, a value counts for every day of its period.
        periods = self._first_period + start + np.arange(len(values) + 1)
        period_lengths = np.diff(self._cube_cadence.get_start_date(periods)) / ONE_DAY
        space_axes = tuple(range(1, values.ndim))
        day_counts = np.expand_dims(period_lengths.astype(np.float32), space_axes)
        return _Block(values, np.broadcast_to(day_counts, values.shape))

    def _read_variable(self, name: str, frames: slice) -> np.ndarray:
        variable = self.cube[name][frames]
        return self.footprints.compute_mean(variable) if self.footprints else variable.values


def _sum_ranges(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the sum of `values[start:stop]` for each range. The ranges may overlap."""
    if (stops - starts == 1).all():
        return values[starts]
    cumulative = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, dtype=float, out=cumulative[1:])
    return cumulative[stops] - cumulative[starts]
