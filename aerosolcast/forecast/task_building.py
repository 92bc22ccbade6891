"""Split the forecasts that are due in a block of frames into tasks of bounded size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.features.tiles import split_range
from aerosolcast.forecast.diagnostics import ForecastDiagnostics
from aerosolcast.forecast.task import ForecastTask
from aerosolcast.forecast.tile_state import TileBlock
from aerosolcast.postprocessing.calibrator import OnlineCalibrator
from aerosolcast.postprocessing.partial_period import PartialPeriodUpdate

MAX_TASK_VALUES = 1_000_000  # Leads × cells. It bounds a task's memory.


def iter_block_tasks(
    block: TileBlock, issue_periods: PeriodArray, calibrator: OnlineCalibrator
) -> Iterator[ForecastTask]:
    """Yield the tasks for consecutive `issue_periods`, by batch of dates and by band of rows."""
    state = block.state
    row_slice, *other_slices = state.tiles.window
    row_count = row_slice.stop - row_slice.start
    cells_by_row = state.tiles.interior_indices.reshape(row_count, -1)
    rows_per_task = MAX_TASK_VALUES // (cells_by_row.shape[1] * len(state.leads))

    for date_indices in split_range(range(len(issue_periods)), state.dates_per_task):
        batch_periods = issue_periods[date_indices]
        parameters = [calibrator.get_parameters(period) for period in batch_periods]
        context = block.take_context(batch_periods)
        for rows in split_range(range(row_count), rows_per_task):
            band = slice(row_slice.start + rows.start, row_slice.start + rows.stop)
            yield ForecastTask(
                window=(band, *other_slices),
                inputs=block.compute_inputs(context, cells_by_row[rows].ravel()),
                index=calibrator.index,
                parameters=parameters,
                span=calibrator.span,
                saturation=calibrator.reader.saturation,
            )


def iter_latest_tasks(
    block: TileBlock,
    calibrator: OnlineCalibrator,
    partial_period: PartialPeriodUpdate | None,
    diagnostics: ForecastDiagnostics | None,
) -> Iterator[ForecastTask]:
    """Yield the tasks of the forecast from the end of the record, which `block` reaches."""
    space_indices = block.state.tiles.cell_indices.ravel()
    for task in iter_block_tasks(block, np.array([calibrator.reader.end]), calibrator):
        task_partial_period = None
        if partial_period is not None:
            task_cells = space_indices[task.inputs.features.cells]
            task_partial_period = partial_period.select_cells(task_cells)
        yield replace(
            task, is_latest=True, partial_period=task_partial_period, diagnostics=diagnostics
        )
