"""The fields of whole tiles at a batch of issue periods: the latest frames and their motion."""

import threading
from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.cube.windows import get_window_views
from aerosolcast.features.array_ops import Array, get_coarse_shape, sum_neighbours
from aerosolcast.features.climatology import BROAD_KERNEL, SeasonalTerm
from aerosolcast.features.frame_block import FrameBlock, WindowField
from aerosolcast.features.running_statistics import WINDOW_LENGTH, RunningStatistics
from aerosolcast.features.running_sums import ALL_CELLS, CellIndex, SeasonalQuery

SMOOTHED_FRAME_COUNT = 2

# Successive `sum_neighbours` calls, which give squares of 3, 7 and 21 cells a side.
_SMOOTHING_DILATIONS = (1, 2, 7)
# The weight of the next wider mean in each neighbourhood, as a fraction of its cell count.
_FALLBACK_WEIGHT = np.float32(0.02)
_ALL_TERMS = slice(None)


class Neighbourhood(IntEnum):
    """The first axis of `SpatialContext.smoothed_fields`. Radii are in cells."""

    CELL = 0
    RADIUS_1 = 1
    RADIUS_3 = 2
    RADIUS_10 = 3


class SmoothedField(IntEnum):
    """The second axis of `SpatialContext.smoothed_fields`."""

    OBSERVED_FRACTION = 0
    ANOMALY = 1  # AOT minus the base.
    LOG_ANOMALY = 2


class SpatialContext:
    """Fields on (issue, frame, tile, row, col), with the oldest frame first.

    Several `CellFeatures` of the same issue periods can share one context, from any thread. It
    stays valid after `statistics` is updated.

    Args:
        statistics: The state at the start of `block`.
        block: The next frames.
        issue_periods: In ascending order. Each lies in the block or directly after it.
        cells: The cells of the flattened tiles that any `CellFeatures` will select.

    Attributes:
        motion_sums: The season's motion products, on (product, issue, tile, row, col) of the
            coarse grid, or None if the record shows no motion.
    """

    def __init__(
        self,
        statistics: RunningStatistics,
        block: FrameBlock,
        issue_periods: PeriodArray,
        cells: CellIndex,
    ) -> None:
        self.tile_shape = statistics.shape
        self.wrap_columns = statistics.wrap_columns
        self.issue_periods = issue_periods
        self.cells = cells

        climatology = statistics.climatology
        issue_count = len(issue_periods)
        query = SeasonalQuery(
            statistics.cadence, block.staged_periods, issue_periods, issue_periods
        )
        lag_terms = (SeasonalTerm.LAG_PRODUCTS, SeasonalTerm.LAG_SQUARES)
        sums = climatology.seasonal_sums.compute_at(
            query, block.seasonal_terms, {BROAD_KERNEL: lag_terms}, ALL_CELLS
        )[BROAD_KERNEL]
        lag_sums = np.stack([sums[term] for term in lag_terms])
        self._cell_lag_sums = lag_sums.reshape(len(lag_terms), issue_count, *self.tile_shape)

        self.motion_sums: Array | None = None
        if len(block.motion_products):
            weights = climatology.motion_sums.compute_weights(BROAD_KERNEL, query)
            products = climatology.motion_sums.apply_weights(
                weights, _ALL_TERMS, block.motion_terms, ALL_CELLS
            )
            coarse_shape = get_coarse_shape(self.tile_shape)
            self.motion_sums = products.reshape(len(products), issue_count, *coarse_shape)

        # Views of every frame that is in some issue period's window. Nothing writes to them.
        frame_counts = issue_periods - statistics.issue_period
        used_frames = slice(frame_counts[0], frame_counts[-1] + WINDOW_LENGTH)
        self._frames = {
            field: [*frames[-WINDOW_LENGTH:], *block.get_field(field)][used_frames]
            for field, frames in statistics.window.items()
        }
        self._reset_cache()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cache and its lock out of copies and pickles."""
        return vars(self) | {"_cache": None, "_cache_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_cache()

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, which runs once for each `key` while other threads wait.

        The caches of `functools` would let concurrent threads each repeat the computation.
        """
        with self._cache_lock:
            if key not in self._cache:
                self._cache[key] = compute()
            return self._cache[key]

    def get_window_field(self, field: WindowField, frame_count: int = WINDOW_LENGTH) -> Array:
        """Return the last `frame_count` frames of `field` before each issue period.

        MOTION_PRODUCTS is on (issue, frame, product, tile, row, col) of the coarse grid.
        """
        frames = np.array(self._frames[field][WINDOW_LENGTH - frame_count :])
        windows = get_window_views(frames, frame_count)
        if len(windows) > len(self.issue_periods):  # The issue periods are not consecutive.
            windows = windows[self.issue_periods - self.issue_periods[0]]
        if field is WindowField.MOTION_PRODUCTS:
            return windows
        return windows.reshape(*windows.shape[:2], *self.tile_shape)

    @property
    def window(self) -> Array:
        """The last WINDOW_LENGTH frames of AOT, and NaN in a gap."""
        is_observed = self.get_window_field(WindowField.OBSERVED_MASK) > 0
        return np.where(is_observed, self.get_window_field(WindowField.VALUES), np.float32(np.nan))

    @property
    def lag_sums(self) -> Array:
        """The season's LAG_PRODUCTS and LAG_SQUARES over 3×3 cells: (2, issue, tile, row, col)."""
        return self.get_or_compute("lag_sums", lambda: sum_neighbours(self._cell_lag_sums, 1))

    @property
    def smoothed_fields(self) -> Array:
        """Means of the observed cells in the last SMOOTHED_FRAME_COUNT frames.

        They are on (Neighbourhood, SmoothedField, issue, frame, tile, row, col). A neighbourhood
        with few observations falls back on the next wider one, and the widest on 0.
        """
        return self.get_or_compute("smoothed_fields", self._compute_smoothed_fields)

    def _compute_smoothed_fields(self) -> Array:
        def get_field(field: WindowField) -> Array:
            return self.get_window_field(field, SMOOTHED_FRAME_COUNT)

        observed_mask = get_field(WindowField.OBSERVED_MASK)
        anomalies = (get_field(WindowField.VALUES) - get_field(WindowField.BASE)) * observed_mask
        sums = [np.stack([observed_mask, anomalies, get_field(WindowField.LOG_ANOMALIES)])]
        cell_counts = [np.ones(self.tile_shape[1:], np.float32)]
        for dilation in _SMOOTHING_DILATIONS:
            sums.append(sum_neighbours(sums[-1], dilation))
            cell_counts.append(sum_neighbours(cell_counts[-1], dilation))

        means = np.empty((len(sums), *sums[0].shape), np.float32)
        wider_means: Any = 0
        for index in reversed(Neighbourhood):
            observed_count, anomaly_sums = sums[index][0], sums[index][1:]
            np.divide(observed_count, cell_counts[index], out=means[index, 0])
            prior_weight = cell_counts[index] * _FALLBACK_WEIGHT
            wider_means = np.divide(
                anomaly_sums + prior_weight * wider_means,
                observed_count + prior_weight,
                out=means[index, 1:],
            )
        return means

    def _reset_cache(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._cache_lock = threading.RLock()
