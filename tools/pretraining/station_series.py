"""Examples from daily series at stations."""

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import AOT
from aerosolcast.cube.opening import open_cube
from aerosolcast.features.array_ops import Array
from tools.pretraining.dataset import MIN_HISTORY_LENGTH, PretrainingDataset, get_first_period

_LONG_RECORD_YEARS = 5
_DEFAULT_MEDIAN = 0.1  # For a site without observations.
_MEDIAN_OFFSET = 0.02
_MAX_AMPLIFIED_RATIO = 8


def add_station_series(dataset: PretrainingDataset, cube: xr.Dataset) -> None:
    """Add the daily series to the pool "sites", and their longer means to "composites".

    Long records are few, so each is also added from two later starts.
    """
    for cadence in Cadence:
        values = open_cube(cube, cadence=cadence)[AOT].values
        is_long = len(values) > _LONG_RECORD_YEARS * cadence.periods_per_year
        if cadence is Cadence.MONTHLY and not is_long:
            continue
        pool = "sites" if cadence is Cadence.DAILY else "composites"
        start = get_first_period(cube, cadence)
        skip_counts = (0, len(values) // 3, len(values) // 2) if is_long else (0,)
        for skip_count in skip_counts:
            _add_series(dataset, pool, values[skip_count:], cadence, start + skip_count)


def add_amplified_events(dataset: PretrainingDataset, cube: xr.Dataset) -> None:
    """Add the daily series with amplified peaks, since real extreme events are too few."""
    values = cube[AOT].values
    medians = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(_DEFAULT_MEDIAN)
    ratios = (values / (np.nan_to_num(medians) + _MEDIAN_OFFSET)).clip(1, _MAX_AMPLIFIED_RATIO)
    exponents = dataset.rng.uniform(1.3, 1.9, medians.shape)
    amplified = values * ratios ** (exponents - 1)
    _add_series(
        dataset, "outbreaks", amplified, Cadence.DAILY, get_first_period(cube, Cadence.DAILY)
    )


def _add_series(
    dataset: PretrainingDataset, pool: str, values: Array, cadence: Cadence, start: int
) -> None:
    issue_periods = range(start + MIN_HISTORY_LENGTH, start + len(values))
    dataset.add_record(pool, values, cadence, issue_periods, start=start)
