"""Average model guidance to a cube's cells or sites, and to its periods.

A guide is a set of forecast runs of a physical model. Each of its frames has a reference time, at
which the run was initialised, and a valid time, which it forecasts.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial, reduce
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import measure_eastward
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.opening import Inputs, expand_paths
from aerosolcast.cube.regridding import regrid_frame
from aerosolcast.sources.stack import Frame, Stack

type _Indices = npt.NDArray[np.intp]

_MIN_CELL_COVERAGE = 0.5
_MAX_CACHED_VALUES = 64_000_000


class _GuideFrame(NamedTuple):
    """The AOT that one run forecasts for `valid_time`, on `space`."""

    valid_time: np.datetime64
    values: Float32Array
    space: Space


def open_guide(inputs: Inputs | Guide, space: Space, cadence: Cadence) -> Guide:
    """Open model guidance for a cube with this `space` and `cadence`. Only headers are read.

    `inputs` is one or several paths, an xarray object, or a `Guide`, which is returned as it is.

    >>> guide = open_guide("cams/", get_space(cube), get_cadence(cube))  # doctest: +SKIP
    >>> means, coverage = guide.get_period_means(guide.issue_periods[0], 5)  # doctest: +SKIP
    """
    if isinstance(inputs, Guide):
        return inputs
    from aerosolcast.sources.guide_scanning import scan_guide_runs

    if isinstance(inputs, xr.Dataset | xr.DataArray):
        input_name = "the guide"
        stacks = scan_guide_runs(inputs)
        sources = get_source_paths(inputs)
    else:
        paths = expand_paths(inputs)
        stacks = scan_guide_runs(paths)
        input_name = paths[0]
        sources = [
            path.absolute() for stack in stacks for path in stack.paths or [Path(stack.name)]
        ]
    if not any(_has_overlap(grid, space) for grid in {stack.grid for stack in stacks}):
        logger.warning("%s covers no part of the input (%s), so it is not used.", input_name, space)
    name = stacks[0].product.name or Path(input_name).name
    return Guide(name, sources, stacks, space, cadence)


class Guide:
    """Forecast runs, which are read and resampled on demand.

    Attributes:
        name: The name of the product, or else of the first input.
        sources: The files that hold the runs.
        issue_periods: The periods from the first that starts at or after the earliest reference
            time, to the one that holds the latest valid time.
    """

    def __init__(
        self, name: str, sources: list[Path], stacks: list[Stack], space: Space, cadence: Cadence
    ) -> None:
        self.name = name
        self.sources = sources
        self._stacks = stacks
        self._space = space
        self._cadence = cadence

        # These four arrays have one element for each frame of all stacks.
        frame_counts = [stack.timestamps.size for stack in stacks]
        self._reference_times = np.concatenate(
            [np.asarray(stack.reference_times) for stack in stacks]
        )
        self._valid_times = np.concatenate([stack.timestamps for stack in stacks])
        self._stack_indices = np.repeat(np.arange(len(stacks)), frame_counts)
        self._indices_in_stack = np.concatenate([np.arange(count) for count in frame_counts])

        just_before_first_run = self._reference_times.min() - np.timedelta64(1, "s")
        first_period = int(cadence.get_period(just_before_first_run)) + 1
        last_period = int(cadence.get_period(self._valid_times.max()))
        self.issue_periods = range(first_period, last_period + 1)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the cache, which is too large to send to a worker."""
        return {key: value for key, value in vars(self).items() if key != "_cached_block_reader"}

    def get_period_means(
        self, issue_period: int, lead_count: int
    ) -> tuple[Float32Array, Float32Array]:
        """Return the guidance for `lead_count` periods, as known at the start of `issue_period`.

        Each valid time comes from the newest run that has it and was initialised by then. It
        represents the interval until the next valid time, and at most one day.

        Returns:
            The mean AOT, of shape (lead, *space.shape) and NaN without guidance, and the fraction
            of each period that the valid times represent, of shape (lead,).
        """
        edges = self._cadence.get_start_date(issue_period + np.arange(lead_count + 1))
        available = np.flatnonzero(self._reference_times <= edges[0])
        available_times = self._valid_times[available]
        distinct_times = np.unique(available_times)
        durations = _compute_durations(distinct_times)
        in_range = available[(edges[0] <= available_times) & (available_times < edges[-1])]

        def get_group_key(frame: _GuideFrame) -> tuple[int, Space]:
            return int(np.searchsorted(edges, frame.valid_time, "right")) - 1, frame.space

        sums, counts = np.zeros((2, lead_count, *self._space.shape), np.float32)
        covered_days = np.zeros(lead_count)
        # Averaging over time first leaves only one frame of each group to regrid.
        for (lead, space), group in groupby(self._iter_newest_frames(in_range), get_group_key):
            valid_times, arrays, _ = zip(*group, strict=True)
            covered_days[lead] += durations[np.searchsorted(distinct_times, valid_times)].sum()
            mean = _resample(_average_arrays(arrays), space, self._space)
            has_value = ~np.isnan(mean)
            np.add(sums[lead], len(arrays) * mean, out=sums[lead], where=has_value)
            counts[lead] += np.float32(len(arrays)) * has_value
        coverage = (covered_days / (np.diff(edges) / ONE_DAY)).clip(max=1)
        return _compute_mean(sums, counts), coverage.astype(np.float32)

    def _iter_newest_frames(self, candidates: _Indices) -> Iterator[_GuideFrame]:
        """Yield, for each valid time among `candidates`, the newest frame that is not all NaN."""
        from aerosolcast.sources.guide_scanning import translate_guide_errors

        while candidates.size:
            reference_times = self._reference_times[candidates]
            run = candidates[reference_times == reference_times.max()]
            stack_index = int(self._stack_indices[run[0]])
            run = run[self._stack_indices[run] == stack_index]
            valid_times, first_indices = np.unique(self._valid_times[run], return_index=True)
            arrays, space = self._read_run(stack_index, self._indices_in_stack[run[first_indices]])
            candidates = np.setdiff1d(candidates, run)
            with translate_guide_errors():
                for valid_time, values in zip(valid_times, arrays, strict=True):
                    # Testing the first value alone usually avoids a pass over the frame.
                    if not (np.isnan(values.flat[0]) and np.isnan(values).all()):
                        candidates = candidates[self._valid_times[candidates] != valid_time]
                        yield _GuideFrame(valid_time, values, space)

    def _read_run(
        self, stack_index: int, frame_indices: _Indices
    ) -> tuple[Iterable[Float32Array], Space]:
        """Return frames of one run, and the space that they are on.

        If the file compresses several runs in one block, as CAMS does, the whole block is read,
        resampled and cached.
        """
        stack = self._stacks[stack_index]
        if stack.block_ids is not None:
            block_ids = np.unique(stack.block_ids[frame_indices])
            block_frame_count = np.isin(stack.block_ids, block_ids).sum()
            if frame_indices.size < block_frame_count <= self._max_cached_frames:
                # The error may be in another run. If it is in this one, the read below raises it.
                with suppress(InputError):
                    frames: dict[int, Float32Array] = {}
                    for block_id in block_ids.tolist():
                        frames |= self._cached_block_reader(stack, block_id)
                    return [frames[index] for index in frame_indices.tolist()], self._space
        return (frame.values for frame in stack.read(frame_indices.tolist())), stack.grid

    @property
    def _max_cached_frames(self) -> int:
        return _MAX_CACHED_VALUES // math.prod(self._space.shape)

    @cached_property
    def _cached_block_reader(self) -> Callable[[Stack, int], dict[int, Float32Array]]:
        """`_read_block` behind an LRU cache of at most `_MAX_CACHED_VALUES` values."""
        largest_block_size = max(
            int(np.unique_counts(stack.block_ids).counts.max())
            for stack in self._stacks
            if stack.block_ids is not None
        )
        max_block_count = max(self._max_cached_frames // largest_block_size, 1)
        return lru_cache(max_block_count)(partial(_read_block, target=self._space))


def _read_block(stack: Stack, block_id: int, target: Space) -> dict[int, Float32Array]:
    """Return the frames of one compressed block on `target`, by their index in `stack`."""
    indices = np.flatnonzero(stack.block_ids == block_id).tolist()
    return {
        index: _resample(frame.values, stack.grid, target)
        for index, frame in zip(indices, stack.read(indices), strict=True)
    }


def _compute_durations(valid_times: DateArray) -> np.ndarray:
    """Return the days that each ascending valid time represents. The last repeats the interval."""
    intervals = np.diff(valid_times) / ONE_DAY
    last_interval = intervals[-1] if intervals.size else 1
    return np.append(intervals, last_interval).clip(max=1)


def _average_arrays(arrays: Sequence[Float32Array]) -> Float32Array:
    """Return the element-wise mean, ignoring NaN."""
    total = reduce(np.add, arrays)
    if not np.isnan(total).any():
        return total / np.float32(len(arrays))
    counts = (~np.isnan(arrays)).sum(axis=0, dtype=np.float32)
    return _compute_mean(np.nansum(arrays, axis=0), counts)


def _compute_mean(sums: Float32Array, counts: Float32Array) -> Float32Array:
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def _has_overlap(source: Space, target: Space) -> bool:
    resampled = _resample(np.ones(source.shape, np.float32), source, target)
    return not np.isnan(resampled).all()


def _resample(values: Float32Array, source: Space, target: Space) -> Float32Array:
    """Return the mean over each target cell, or the value of the cell that holds each site."""
    if source == target:
        return values
    assert isinstance(source, Grid)
    if isinstance(target, Sites):
        return _sample_at_sites(values, source, target)
    mean, coverage = regrid_frame(Frame(values), source, target)
    return np.where(coverage >= _MIN_CELL_COVERAGE, mean, np.float32("nan"))


def _sample_at_sites(values: Float32Array, grid: Grid, sites: Sites) -> Float32Array:
    """Return the value of the cell that holds each site, or NaN for a site outside `grid`."""
    rows = (grid.north - sites.lat) / grid.lat_step
    columns = measure_eastward(sites.lon, grid.west) / grid.lon_step
    # Rounding can leave a periodic grid slightly narrower than 360 degrees.
    max_column = grid.cols + 1 if grid.is_periodic else grid.cols
    is_inside = (rows >= 0) & (rows <= grid.rows) & (columns <= max_column)
    row_indices = np.where(is_inside, rows, 0).astype(np.intp).clip(max=grid.rows - 1)
    column_indices = np.where(is_inside, columns, 0).astype(np.intp).clip(max=grid.cols - 1)
    return np.where(is_inside, values[row_indices, column_indices], np.float32("nan"))
