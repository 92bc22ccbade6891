"""Stream a cube's complete periods in time order, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, pairwise
from math import ceil, prod
from typing import Any, NamedTuple, Self

import dask
import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence, parse_date_range
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import (
    AOT,
    COVERAGE,
    DAYS_USED,
    Space,
    get_cadence,
    get_space,
    is_simulated,
)
from aerosolcast.core.parallel import get_job_count, run_ordered
from aerosolcast.core.sites import Sites
from aerosolcast.cube.chunks import FRAMES_PER_READ
from aerosolcast.cube.description import describe_source, get_input_name
from aerosolcast.cube.schema import count_complete_periods
from aerosolcast.cube.store import select_frames
from aerosolcast.features.array_ops import Array

_VALUES_PER_BATCH = 2**21  # About this many values are loaded by each dask computation.


class _Frame(NamedTuple):
    aot: Array
    coverage: Array | None  # None if it was not requested.


@dataclass(frozen=True)
class FrameReader:
    """A range of a cube's periods, with the metadata that forecasting needs.

    Attributes:
        cube: The whole cube, whose first period is `start`.
        space: Its grid or sites.
        cadence: Its cadence.
        start: The first period.
        end: The period after the last one that is read.
        partial_period_count: The number of incomplete periods that follow from `end`.
    """

    cube: xr.Dataset
    space: Space
    cadence: Cadence
    start: int
    end: int
    partial_period_count: int

    @classmethod
    def from_cube(cls, cube: xr.Dataset) -> Self:
        """Return a reader of all the complete periods of `cube`."""
        cadence = get_cadence(cube)
        start = int(cadence.get_period(cube["time"].values[0]))
        complete_count = count_complete_periods(cube)
        partial_count = cube.sizes["time"] - complete_count
        return cls(cube, get_space(cube), cadence, start, start + complete_count, partial_count)

    def __len__(self) -> int:
        return self.end - self.start

    @property
    def name(self) -> str:
        """The input's name in error messages."""
        return get_input_name(self.cube)

    @property
    def description(self) -> str:
        """The source, the cadence and the size, for attributes."""
        parts = [describe_source(self.cube, self.product or "the input")]
        if self.cadence not in parts[0]:
            parts.append(str(self.cadence))
        if isinstance(self.space, Sites):
            parts.append(str(self.space))
        else:
            parts.append(f"{self.space.rows}x{self.space.cols}")
        return ", ".join(parts)

    @property
    def is_simulated(self) -> bool:
        """Whether the cube holds simulated data."""
        return is_simulated(self.cube.attrs)

    @property
    def product(self) -> str | None:
        """The product's name in the catalog, if it is known."""
        return self.cube.attrs.get("product")

    @property
    def saturation(self) -> float:
        """The largest AOT that the source can represent, or infinity."""
        return float(self.cube.attrs.get("saturation", np.inf))

    def format_period(self, period: int) -> str:
        """Return the period's date, at the precision of the cadence."""
        return self.cadence.format_date(self.cadence.get_start_date(period))

    def format_period_range(self, start: int, end: int) -> str:
        """Return "FIRST to LAST" for the periods from `start` up to, but not including, `end`."""
        return f"{self.format_period(start)} to {self.format_period(end - 1)}"

    def truncate_to_date(self, date: Any) -> Self:
        """Return a reader of the periods that are over by the end of `date`.

        A partial period is kept if it holds no day after `date`.

        Args:
            date: A whole or partial date, such as "2021" or "2021-03-15". None keeps everything.
        """
        if date is None:
            return self
        cutoff = parse_date_range(date)[1] + ONE_DAY
        if self.partial_period_count == 1:
            # DAYS_USED is a bit mask, whose highest set bit is the last day that has data.
            elapsed_days = int(self.cube[DAYS_USED].values[len(self)]).bit_length()
            data_end = self.cadence.get_start_date(self.end) + elapsed_days * ONE_DAY
            if elapsed_days and data_end <= cutoff:
                return self
        return self.truncate_before(int(self.cadence.get_period(cutoff)))

    def truncate_before(self, period: int) -> Self:
        """Return a reader of the complete periods before `period`."""
        end = int(np.clip(period, self.start, self.end))
        return replace(self, end=end, partial_period_count=0)

    def require_periods(self, min_count: int, purpose: str) -> None:
        """Raise an InputError unless there are `min_count` complete periods.

        `purpose` is the subject of a sentence in the message, such as "Training".
        """
        if len(self) < min_count:
            raise InputError(
                f"the history is too short. {purpose} needs {min_count} complete "
                f"{self.cadence} periods, and there are {len(self)}.",
                path=self.name,
                remedy="Add more dates.",
            )

    def count_initial_observations(self, period_count: int) -> np.ndarray:
        """Return how often each cell was observed in the first `period_count` periods.

        A sample of cells that is based on this is the same at every issue period.
        """
        frames = self.truncate_before(self.start + period_count).iter_frames()
        return np.sum([np.isfinite(frame) for frame in frames], axis=0)

    def iter_frames(self) -> Iterator[Array]:
        """Return an iterator over the AOT of each period."""
        return (frame.aot for frame in self._stream_frames(coverage_periods=(), skip_count=0))

    def iter_blocks(
        self, block_size: int, coverage_periods: npt.ArrayLike = (), skip_count: int = 0
    ) -> Iterator[tuple[Array, Array]]:
        """Yield AOT and coverage, each on (frame, *space).

        Args:
            block_size: The number of frames in each block but the last.
            coverage_periods: The periods whose coverage is needed. It is slower to read than AOT,
                so it is 0 in all others.
            skip_count: The number of frames to skip at the start.
        """
        frames = self._stream_frames(coverage_periods, skip_count)
        for block in batched(frames, block_size, strict=False):
            coverage = np.zeros((len(block), *self.space.shape), np.float32)
            for index, frame in enumerate(block):
                if frame.coverage is not None:
                    coverage[index] = frame.coverage
            yield np.array([frame.aot for frame in block]), coverage

    def _stream_frames(self, coverage_periods: npt.ArrayLike, skip_count: int) -> Iterator[_Frame]:
        """Return the frames one by one. A thread loads them in batches, one batch ahead."""
        aot = self.cube[AOT].chunk(dict.fromkeys(self.space.dims, -1)).data
        needs_coverage = np.isin(np.arange(self.start, self.end), coverage_periods)

        def load_batch(start: int, stop: int) -> Iterator[_Frame]:
            indices = start + np.flatnonzero(needs_coverage[start:stop])
            lazy_coverage = select_frames(self.cube, COVERAGE, indices) if len(indices) else ()
            lazy_chunks = aot[start:stop].to_delayed().ravel()
            coverage, *chunks = dask.compute(
                lazy_coverage, *lazy_chunks, num_workers=get_job_count()
            )
            coverage_by_index = dict(zip(indices.tolist(), coverage, strict=True))
            return (
                _Frame(frame, coverage_by_index.get(index))
                for index, frame in enumerate(chain.from_iterable(chunks), start)
            )

        batch_size = self._choose_batch_size(chunk_length=max(aot.chunks[0]))
        edges = np.arange(0, len(self) + batch_size, batch_size).clip(skip_count, len(self))
        calls = (
            partial(load_batch, start, stop) for start, stop in pairwise(np.unique(edges).tolist())
        )
        return chain.from_iterable(run_ordered(calls, thread_count=1, prefetch_count=1))

    def _choose_batch_size(self, chunk_length: int) -> int:
        """Return the number of frames to load at once: whole chunks, unless those are long."""
        batch_size = max(_VALUES_PER_BATCH // prod(self.space.shape), get_job_count())
        if chunk_length > FRAMES_PER_READ:
            return batch_size
        return ceil(batch_size / chunk_length) * chunk_length
