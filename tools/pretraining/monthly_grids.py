"""Examples from a monthly gridded record, as it is and augmented."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, get_grid
from aerosolcast.features.array_ops import Array
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.sources.simulator.events import simulate_long_lived_events
from tools.pretraining.dataset import MIN_HISTORY_LENGTH, PretrainingDataset

_MONTHS_PER_YEAR = Cadence.MONTHLY.periods_per_year
_SHORT_RECORD_LENGTH = 4 * _MONTHS_PER_YEAR
_OUTLIER_SIDE = 4  # In cells.
_MIN_EVENT_AOT = 0.02  # An event counts from this mean over the grid.
_SERIES_COUNT = 100


def add_monthly_grid(dataset: PretrainingDataset, cube: xr.Dataset) -> None:
    """Add a record of more than four years to the pools "months" and "composites"."""
    frames, grid = cube[AOT].values, get_grid(cube)
    _add_augmented_copies(dataset, frames, grid)
    # Within one region a long-lived event looks like a dust storm, and would teach that those last.
    if grid.is_periodic:
        _add_long_lived_events(dataset, frames, grid)
    _add_cell_series(dataset, frames)


def _add_augmented_copies(dataset: PretrainingDataset, frames: Array, grid: Grid) -> None:
    """Add the record unchanged, with its years rotated, shortened, clouded, and with outliers."""
    rng, frame_count = dataset.rng, len(frames)

    def add_copy(truth: Array, history_length: int, inputs: Array | None = None) -> None:
        issue_periods = range(history_length, len(truth))
        dataset.add_record(
            "months",
            truth,
            Cadence.MONTHLY,
            issue_periods,
            inputs=inputs,
            weights=grid.area_weights,
        )

    # Each pass samples other cells and leads.
    for start in (0, 0, 0, _MONTHS_PER_YEAR + 5):
        add_copy(frames[start:], history_length=3 * _MONTHS_PER_YEAR)
    for shift in range(_MONTHS_PER_YEAR, frame_count, 3 * _MONTHS_PER_YEAR):
        add_copy(np.roll(frames, shift, axis=0), history_length=5 * _MONTHS_PER_YEAR)

    start = int(rng.integers(frame_count - _SHORT_RECORD_LENGTH))
    add_copy(frames[start : start + _SHORT_RECORD_LENGTH], MIN_HISTORY_LENGTH)

    clouded_frames = np.where(dataset.draw_cloud_masks(grid, frame_count), np.nan, frames)
    add_copy(frames, MIN_HISTORY_LENGTH, inputs=clouded_frames)

    frames_with_outliers = frames.copy()
    for index, row, column in rng.integers(frames.shape, size=(frame_count // 2, 3)):
        rows, columns = slice(row, row + _OUTLIER_SIDE), slice(column, column + _OUTLIER_SIDE)
        frames_with_outliers[index, rows, columns] += rng.uniform(2, 20)
    add_copy(frames, history_length=2 * _MONTHS_PER_YEAR, inputs=frames_with_outliers)


def _add_long_lived_events(dataset: PretrainingDataset, frames: Array, grid: Grid) -> None:
    """Add the record under simulated events such as eruptions, for the year after each."""
    rng, frame_count = dataset.rng, len(frames)
    for seed in rng.integers(2**31, size=dataset.size.event_variant_count).tolist():
        events = np.stack(
            list(simulate_long_lived_events(grid, Cadence.MONTHLY, "2001", frame_count, seed=seed))
        )
        truth = frames + np.float32(rng.uniform(0.7, 2)) * events
        event_means = events.mean(axis=(1, 2))
        issue_periods = [
            period
            for period in range(2 * _MONTHS_PER_YEAR, frame_count)
            if event_means[period - _MONTHS_PER_YEAR : period].max() > _MIN_EVENT_AOT
        ]
        dataset.add_record(
            "months", truth, Cadence.MONTHLY, issue_periods, weights=grid.area_weights
        )


def _add_cell_series(dataset: PretrainingDataset, frames: Array) -> None:
    """Add local means, and single cells, as if they were stations."""
    frame_count = len(frames)
    smoothed_frames = gaussian_filter(np.nan_to_num(frames), (0, 1, 1))
    for field in smoothed_frames, frames:
        series = field.reshape(frame_count, -1)
        series = series[:, dataset.rng.choice(series.shape[1], _SERIES_COUNT)]
        dataset.add_record("composites", series, Cadence.MONTHLY, range(WINDOW_LENGTH, frame_count))
