"""The running statistics of some tiles, and the features that are computed from them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.parallel import BoundedExecutor
from aerosolcast.core.state import State
from aerosolcast.features.array_ops import Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.frame_block import FrameBlock
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.spatial_context import SpatialContext
from aerosolcast.features.tiles import Tiles
from aerosolcast.forecast.plan import ForecastPlan
from aerosolcast.postprocessing.external_predictors import PredictorInputs

# The leads × dates × cells of a batch: enough that the interpreter's overhead counts for little.
BATCH_VALUES = 80_000


class ModelInputs(NamedTuple):
    """The feature stage's result for some issue dates and cells. It stays valid after a commit."""

    features: CellFeatures
    external_inputs: Sequence[PredictorInputs]  # In the order of the plan's predictors.


class TileState:
    """The running state of some tiles during one pass over the record.

    Attributes:
        tiles: The tiles.
        statistics: Their running statistics.
        trackers: Each external predictor's running state, by its name.
        leads: The periods that a forecast covers, counted from its issue period.
        dates_per_task: The most issue dates in one task.
    """

    def __init__(self, plan: ForecastPlan, tiles: Tiles, uses_stored_climatology: bool) -> None:
        self.tiles = tiles
        self.statistics = _create_statistics(plan, tiles, uses_stored_climatology)
        self.trackers = {
            predictor.columns.name: predictor.create_tracker(tiles, plan.lead_count)
            for predictor in plan.predictors
        }
        self.leads = np.arange(plan.lead_count)
        values_per_date = len(tiles.interior_indices) * plan.lead_count
        self.dates_per_task = max(BATCH_VALUES // values_per_date, 1)

    def prepare_block(
        self, frames: Array, is_blank: np.ndarray, issue_periods: PeriodArray
    ) -> TileBlock:
        """Return the next block, from which features can be computed until it is committed.

        Args:
            frames: (frame, *space): the observations on the whole space.
            is_blank: Whether each frame has no observation anywhere.
            issue_periods: The periods that features may be asked for. Each lies in the block or
                just after it.
        """
        frame_block = self.statistics.prepare_block(self.tiles.extract(frames), is_blank)
        for tracker in self.trackers.values():
            tracker.prepare_block(frame_block.frames, self.statistics.issue_period, issue_periods)
        return TileBlock(self, frame_block)

    def commit_block(self, block: TileBlock, executor: BoundedExecutor) -> None:
        """Add a prepared block to the running state.

        The part that the next `prepare_block` does not need runs on `executor`, which must be
        drained before features are computed or the state is saved.
        """
        self.statistics.begin_update(block.frame_block)
        executor.enqueue(partial(self.statistics.finish_update, block.frame_block))
        for tracker in self.trackers.values():
            tracker.commit_block()

    def get_state(self) -> State:
        """Return the state of the statistics and of each tracker."""
        tracker_states = {name: tracker.get_state() for name, tracker in self.trackers.items()}
        return {"statistics": self.statistics.get_state(), "trackers": tracker_states}

    def set_state(self, state: State) -> None:
        """Restore the result of `get_state`."""
        self.statistics.set_state(state["statistics"])
        for name, tracker_state in state.get("trackers", {}).items():
            self.trackers[name].set_state(tracker_state)


class TileBlock:
    """A prepared block of frames on some tiles: the source of features for its issue dates."""

    def __init__(self, state: TileState, frame_block: FrameBlock) -> None:
        self.state = state
        self.frame_block = frame_block
        self._shared_contexts: dict[bytes, SpatialContext] = {}

    def build_context(self, issue_periods: PeriodArray, cells: np.ndarray) -> SpatialContext:
        """Return the spatial context of `issue_periods`, for features at any of `cells`."""
        return SpatialContext(self.state.statistics, self.frame_block, issue_periods, cells)

    def share_context(self, issue_periods: PeriodArray) -> SpatialContext:
        """Return the context of all interior cells, and keep it for `take_context`.

        A network caches its encoder's output in the context, so a reforecast and a task of the
        same date then run the encoder once.
        """
        context = self.build_context(issue_periods, self.state.tiles.interior_indices)
        self._shared_contexts[issue_periods.tobytes()] = context
        return context

    def take_context(self, issue_periods: PeriodArray) -> SpatialContext:
        """Return the context of all interior cells: the shared one of these dates, or a new one."""
        context = self._shared_contexts.pop(issue_periods.tobytes(), None)
        if context is None:
            return self.build_context(issue_periods, self.state.tiles.interior_indices)
        return context

    def compute_inputs(self, context: SpatialContext, cells: np.ndarray) -> ModelInputs:
        """Return the inputs for the dates of `context`, at `cells` of the flattened tiles."""
        state = self.state
        features = CellFeatures(state.statistics, self.frame_block, context, state.leads, cells)
        external_inputs = [
            tracker.get_inputs(context.issue_periods, cells) for tracker in state.trackers.values()
        ]
        return ModelInputs(features, external_inputs)


def _create_statistics(
    plan: ForecastPlan, tiles: Tiles, uses_stored_climatology: bool
) -> RunningStatistics:
    """Return the statistics at the start of the record, with each forecaster's state attached."""
    reader = plan.reader
    climatology = None
    if uses_stored_climatology and plan.model.climatology:
        grid_shape = (*reader.space.shape, 1)[:2]  # Sites are stored as a grid of one column.
        climatology = plan.model.climatology.select_cells(tiles.cell_indices, grid_shape)
    statistics = RunningStatistics(
        reader.cadence, tiles.shape, reader.start, plan.span, climatology
    )
    statistics.wrap_columns = tiles.wrap_columns
    # In reverse, so that the main model's state replaces another forecaster's of the same name.
    for forecaster in reversed(plan.forecasters):
        is_main_model = forecaster is plan.model
        forecaster.attach_state(statistics, tiles, uses_stored_climatology and is_main_model)
    return statistics
