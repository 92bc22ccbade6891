"""The engine: one route from a record to the tasks of its forecasts and hindcasts.

A pass streams the record once, a block of frames at a time, for as many tiles as fit in memory.
For each block, `_RecordPass._process_block` runs three stages, and then commits the block to the
statistics:

    1. running statistics   `TileState.prepare_block`
    2. calibration          `ReforecastRunner.submit`, `OnlineCalibrator.add_observations`
    3. features             `task_building`, which yields a `ForecastTask` for the dates due

A worker runs stages 4 and 5, the model and post-processing, in `ForecastTask.iter_steps`. The
statistics are the only thing that reaches a forecaster, so none can see past its issue date, and
memory does not grow with the record.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.grid import Grid
from aerosolcast.core.parallel import BoundedExecutor, get_job_count, run_as_dask_task, run_ordered
from aerosolcast.core.progress import track_progress
from aerosolcast.core.state import Stateful
from aerosolcast.features.array_ops import Array
from aerosolcast.features.running_statistics import WINDOW_LENGTH, choose_block_size
from aerosolcast.features.tiles import Tiles, get_halo_width, split_range
from aerosolcast.forecast.checkpoint import Checkpoint
from aerosolcast.forecast.diagnostics import BlankPeriods, compute_diagnostics
from aerosolcast.forecast.plan import ForecastPlan, Segment
from aerosolcast.forecast.reforecasting import ReforecastRunner
from aerosolcast.forecast.task import ForecastTask
from aerosolcast.forecast.task_building import iter_block_tasks, iter_latest_tasks
from aerosolcast.forecast.tile_state import TileBlock, TileState
from aerosolcast.postprocessing.calibrator import OnlineCalibrator
from aerosolcast.postprocessing.partial_period import PartialPeriodUpdate
from aerosolcast.postprocessing.schedule import ReforecastSchedule

PASS_CELLS = 650_000  # One pass holds the statistics of this many cells, at up to 2 kB each.

_MAX_REFORECAST_THREADS = 4
_MAX_UNFINISHED_UPDATES = 2  # Blocks that the thread which updates the statistics may lag by.

# A grid of several tiles is calibrated on square patches. The sizes are in cells.
_PATCH_COUNT = 12
_PATCH_SIDE = 32
_PATCH_HALO = 16


def run_tasks[Result](
    plan: ForecastPlan,
    function: Callable[..., Result],
    get_arguments: Callable[[ForecastTask], tuple[Any, ...]] = lambda task: (),
) -> Iterator[Result]:
    """Yield `function(task, *get_arguments(task))` for each task of `plan`, in order.

    `function` runs on local threads, or on the workers of the active dask cluster, so it must
    pickle. `get_arguments` runs on the caller's thread, and may return lazy dask arrays.
    """
    calls = (
        partial(run_as_dask_task, partial(function, task), *get_arguments(task))
        for task in iter_tasks(plan)
    )
    # The tasks of a single date are too large to build more of them than can run.
    prefetch_count = 1 if len(plan.hindcast_periods) > 1 else 0
    return run_ordered(calls, get_job_count(), prefetch_count=prefetch_count)


def iter_tasks(plan: ForecastPlan) -> Generator[ForecastTask]:
    """Stream the record, and yield the tasks of `plan` as their dates are reached."""
    partition = Tiles.partition_space(plan.reader.space, get_halo_width(plan.reader.cadence))
    for segment in plan.split_segments():
        yield from _iter_segment_tasks(plan, segment, partition)


def _iter_segment_tasks(
    plan: ForecastPlan, segment: Segment, partition: Sequence[Tiles]
) -> Iterator[ForecastTask]:
    """Make one pass for each group of tiles. The first feeds the calibrator, which all share."""
    max_tile_cells = max(tiles.cell_indices.size for tiles in partition)
    block_size = choose_block_size(max_tile_cells)
    first_group, *later_groups = split_range(range(len(partition)), PASS_CELLS // max_tile_cells)

    def create_state(tiles: Tiles) -> TileState:
        return TileState(plan, tiles, segment.uses_stored_climatology)

    states = [create_state(partition[tile_index]) for tile_index in first_group]
    calibration_state = states[0] if len(partition) == 1 else create_state(_sample_patches(plan))
    calibrator = _create_calibrator(plan, calibration_state.tiles)
    with ThreadPoolExecutor(min(get_job_count(), _MAX_REFORECAST_THREADS)) as executor:
        runner = ReforecastRunner(calibrator, calibration_state, segment.issue_periods, executor)
        yield from _RecordPass(plan, segment, block_size, states, calibrator, runner).iter_tasks()

    for group in later_groups:
        states.clear()  # Free one group's statistics before allocating the next.
        states += [create_state(partition[tile_index]) for tile_index in group]
        yield from _RecordPass(plan, segment, block_size, states, calibrator).iter_tasks()


def _sample_patches(plan: ForecastPlan) -> Tiles:
    """Return patches where the record's first frames have observations."""
    grid = plan.reader.space
    assert isinstance(grid, Grid), "Sites are never split into several tiles."
    observation_counts = plan.reader.count_initial_observations(WINDOW_LENGTH)
    return Tiles.sample_patches(grid, observation_counts, _PATCH_SIDE, _PATCH_COUNT, _PATCH_HALO)


def _create_calibrator(plan: ForecastPlan, tiles: Tiles) -> OnlineCalibrator:
    schedule = ReforecastSchedule.from_tiles(tiles, plan.reader.cadence, plan.reader.start)
    return OnlineCalibrator(plan.reader, plan.predictor_index, schedule, plan.steps, plan.span)


class _RecordPass:
    """One pass over the record, up to a segment's last issue date, for a group of tiles.

    Only the first pass of a segment has a `runner`. Later passes find the calibrator's fits cached.
    """

    def __init__(
        self,
        plan: ForecastPlan,
        segment: Segment,
        block_size: int,
        states: Sequence[TileState],
        calibrator: OnlineCalibrator,
        runner: ReforecastRunner | None = None,
    ) -> None:
        self._plan = plan
        self._segment = segment
        self._block_size = block_size
        self._task_states = states
        self._calibrator = calibrator
        self._runner = runner
        self._blank_periods = BlankPeriods()
        self._all_states = list(states)
        if runner is not None and runner.state not in states:
            self._all_states.append(runner.state)

    def iter_tasks(self) -> Iterator[ForecastTask]:
        """Resume from any checkpoint, and yield the tasks of each block."""
        checkpoint = self._open_checkpoint()
        restored_count = checkpoint.restore() if checkpoint else 0

        reader = self._plan.reader.truncate_before(self._segment.issue_periods[-1])
        coverage_periods = self._runner.verified_periods if self._runner else ()
        blocks = reader.iter_blocks(self._block_size, coverage_periods, restored_count)
        block_count = math.ceil((len(reader) - restored_count) / self._block_size)

        frame_count = restored_count
        with BoundedExecutor(_MAX_UNFINISHED_UPDATES) as update_executor:
            for frames, coverage in track_progress(blocks, "Forecasting", block_count):
                first_period = reader.start + frame_count
                yield from self._process_block(first_period, frames, coverage, update_executor)
                frame_count += len(frames)
                if checkpoint and frame_count == checkpoint.frame_count:
                    update_executor.drain()
                    checkpoint.save()

    def _process_block(
        self, first_period: int, frames: Array, coverage: Array, update_executor: BoundedExecutor
    ) -> Iterator[ForecastTask]:
        """Run the stages for one block of frames, on (frame, *space)."""
        # Each frame makes a forecast possible from the start of the period after it.
        issue_periods = first_period + 1 + np.arange(len(frames))
        task_periods = issue_periods[issue_periods >= self._segment.issue_periods.start]
        reforecast_periods = issue_periods[:0]
        if self._runner:
            reforecast_periods = np.intersect1d(issue_periods, self._runner.issue_periods)
        feature_periods = np.union1d(reforecast_periods, task_periods)

        is_blank = self._blank_periods.add_frames(frames)
        blocks = {
            state: state.prepare_block(frames, is_blank, feature_periods)
            for state in self._all_states
        }
        if len(feature_periods):
            update_executor.drain()

        if self._runner:
            shares_tiles = self._runner.state in self._task_states
            shared_periods = task_periods if shares_tiles else task_periods[:0]
            self._runner.submit(blocks[self._runner.state], reforecast_periods, shared_periods)
            self._calibrator.add_observations(frames, coverage)

        yield from self._iter_due_tasks(
            [blocks[state] for state in self._task_states], task_periods
        )

        is_last_block = issue_periods[-1] >= self._segment.issue_periods[-1]
        if not is_last_block:
            for state in self._all_states:
                state.commit_block(blocks.pop(state), update_executor)

    def _iter_due_tasks(
        self, blocks: Sequence[TileBlock], task_periods: PeriodArray
    ) -> Iterator[ForecastTask]:
        """Yield the hindcast's tasks before the latest, as the calibrator fits dates in order."""
        plan = self._plan
        if plan.hindcast_periods:
            hindcast_periods = task_periods[task_periods < plan.hindcast_periods.stop]
            for block in blocks:
                yield from iter_block_tasks(block, hindcast_periods, self._calibrator)

        if plan.includes_latest and plan.reader.end in task_periods:
            partial_period = PartialPeriodUpdate.from_reader(plan.reader)
            diagnostics = None
            if self._runner:
                diagnostics = compute_diagnostics(
                    self._calibrator, self._blank_periods, partial_period
                )
            for block in blocks:
                yield from iter_latest_tasks(block, self._calibrator, partial_period, diagnostics)

    def _open_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint, if this pass is the only one and its whole state can be saved."""
        state = self._task_states[0]
        is_only_pass = self._runner is not None and self._runner.state is state
        if not is_only_pass or state.statistics.forecaster_states:
            return None
        components: dict[str, Stateful] = {
            "tiles": state,
            "calibrator": self._calibrator,
            "blank_periods": self._blank_periods,
        }
        return Checkpoint.from_plan(self._plan, self._block_size, components)
