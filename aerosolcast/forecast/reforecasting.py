"""The calibration hindcast: reforecasts of earlier dates, on a sample of cells."""

from collections.abc import Iterator
from concurrent.futures import Executor, wait

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.features.spatial_context import SpatialContext
from aerosolcast.features.tiles import split_range
from aerosolcast.forecast.task import run_models
from aerosolcast.forecast.tile_state import BATCH_VALUES, TileBlock, TileState
from aerosolcast.postprocessing.calibrator import OnlineCalibrator
from aerosolcast.postprocessing.schedule import MIN_HISTORY_PERIODS

_MAX_UNFINISHED_BATCHES = 4  # Each holds its features in memory.
_MIN_RECENT_OBSERVATION_WEIGHT = 0.01  # For a cell to count as recently observed.


class ReforecastRunner:
    """Submits the reforecasts that the schedule selects, and hands them to the calibrator.

    Attributes:
        state: The tiles on which the reforecasts are made.
        issue_periods: The dates to reforecast: all that any fit of the run learns from.
    """

    def __init__(
        self,
        calibrator: OnlineCalibrator,
        state: TileState,
        forecast_periods: range,
        executor: Executor,
    ) -> None:
        """Select the reforecasts that forecasts issued at `forecast_periods` need."""
        self.state = state
        self._calibrator = calibrator
        self._executor = executor
        # A stored climatology has seen the periods before its end, so those are not reforecast.
        first_period = max(state.statistics.climatology.end, state.statistics.issue_period + 1)
        candidates = np.arange(first_period, forecast_periods[-1])
        first_fit_period = calibrator.schedule.get_fit_periods(forecast_periods.start)
        earliest_fit_periods = np.maximum(candidates + 1, first_fit_period)
        is_selected = calibrator.schedule.is_selected(candidates, earliest_fit_periods)
        self.issue_periods = candidates[is_selected]

    @property
    def verified_periods(self) -> PeriodArray:
        """The periods that the reforecasts cover, including those restored from a checkpoint."""
        pending = [reforecast.issue_periods for reforecast in self._calibrator.pending_reforecasts]
        issue_periods = np.concatenate([self.issue_periods, *pending])
        return np.unique(issue_periods[:, None] + self.state.leads)

    def submit(
        self, block: TileBlock, issue_periods: PeriodArray, task_periods: PeriodArray
    ) -> None:
        """Start the reforecasts of `issue_periods`, which lie in `block` or just after it.

        Args:
            task_periods: The dates for which tasks will be built from the same block.
        """
        if not len(issue_periods):
            return
        calibrator = self._calibrator
        cells, is_distinct = self._sample_cells(block)
        space = calibrator.reader.space
        space_indices = self.state.tiles.cell_indices.ravel()[cells]
        cell_areas = np.broadcast_to(space.area_weights, space.shape).flat[space_indices]
        area_weights = (cell_areas * is_distinct).astype(np.float32)

        for context in self._iter_contexts(block, issue_periods, task_periods, cells):
            inputs = block.compute_inputs(context, cells)
            forecast = self._executor.submit(run_models, inputs, calibrator.index, calibrator.span)
            calibrator.add_reforecast(context.issue_periods, space_indices, area_weights, forecast)

    def _iter_contexts(
        self,
        block: TileBlock,
        issue_periods: PeriodArray,
        task_periods: PeriodArray,
        cells: np.ndarray,
    ) -> Iterator[SpatialContext]:
        """Yield the context of each batch of dates, once there is room for another batch."""
        shared_periods = issue_periods[:0]
        if self.state.dates_per_task == 1:  # Only then can a task use a reforecast's context.
            shared_periods = np.intersect1d(issue_periods, task_periods)
        other_periods = np.setdiff1d(issue_periods, shared_periods)

        values_per_date = max(
            len(self.state.leads) * len(cells), self.state.tiles.cell_indices.size
        )
        for date_indices in split_range(range(len(other_periods)), BATCH_VALUES // values_per_date):
            self._wait_for_capacity()
            yield block.build_context(other_periods[date_indices], cells)
        for single_period in shared_periods[:, None]:
            self._wait_for_capacity()
            yield block.share_context(single_period)

    def _wait_for_capacity(self) -> None:
        futures = [reforecast.forecast for reforecast in self._calibrator.pending_reforecasts]
        unfinished = [future for future in futures if not future.done()]
        wait(unfinished[:-_MAX_UNFINISHED_BATCHES])

    def _sample_cells(self, block: TileBlock) -> tuple[np.ndarray, np.ndarray]:
        """Draw a new sample of recently observed cells of the flattened tiles.

        Returns:
            The schedule's number of cells, padded with repeats if there are too few, and whether
            each entry is not such a repeat.
        """
        statistics = self.state.statistics
        cell_count = self._calibrator.schedule.cell_count
        elapsed_period_count = statistics.issue_period - self._calibrator.reader.start
        # Only the frames before the block's first possible reforecast may decide the sample.
        known_frame_count = max(MIN_HISTORY_PERIODS - elapsed_period_count, 1)
        known_frames = block.frame_block.frames[:known_frame_count]
        is_recently_observed = np.isfinite(known_frames).any(axis=0).ravel()
        is_recently_observed |= (
            statistics.recent_observation_weight > _MIN_RECENT_OBSERVATION_WEIGHT
        )

        candidates = self.state.tiles.interior_indices
        if len(candidates) > cell_count and is_recently_observed[candidates].any():
            candidates = candidates[is_recently_observed[candidates]]
        rng = np.random.default_rng(elapsed_period_count)
        sample = np.sort(rng.choice(candidates, min(cell_count, len(candidates)), replace=False))
        return np.resize(sample, cell_count), np.arange(cell_count) < len(sample)
