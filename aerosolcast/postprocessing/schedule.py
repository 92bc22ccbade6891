"""The dates and cells of the calibration hindcast, whose cost is bounded on any record.

Every choice depends on the issue date alone, so a hindcast agrees with a forecast from the
truncated record. As the record grows, dates leave the selection and never return, so no
reforecast is computed twice.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.features.tiles import Tiles

MIN_HISTORY_PERIODS = 5  # Before the first reforecast.

# Multiples of this ratio, modulo 1, are a low-discrepancy sequence: any range of dates is sampled
# evenly at any rate.
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2

# Budgets, in dates × cells: a network's encoder runs on whole tiles, and the rest on a sample.
_MAX_ENCODED_CELL_DATES = 1_500_000
_MAX_SCORED_CELL_DATES = 150_000
_DATE_COUNT_LIMITS = (16, 3000)
_CELL_COUNT_LIMITS = (1024, 4096)

# On larger tiles a fit costs little beside a forecast, so it is repeated at every date.
_MAX_CELLS_FOR_SPARSE_FITS = 4096
_SPARSE_FITS_PER_YEAR = 11
# The interval between two fits is at most the length of the history over this.
_MIN_HISTORY_TO_INTERVAL_RATIO = 8
# With fewer dates than this, each reforecast is costly, so fewer recent ones are added.
_MIN_DATES_FOR_DENSE_RECENT = 100


@dataclass(frozen=True)
class ReforecastSchedule:
    """Which reforecasts the calibrator learns from, and when it is fitted.

    Attributes:
        start_period: The first period of the record.
        date_count: The number of dates spread over the whole record, besides the recent ones.
        cell_count: The number of cells that are scored on each date.
        max_fit_interval: The most periods between two fits.
    """

    start_period: int
    date_count: float
    cell_count: int
    max_fit_interval: int

    @classmethod
    def from_tiles(cls, tiles: Tiles, cadence: Cadence, start_period: int) -> Self:
        """Return the schedule that fits the budgets, for reforecasts on `tiles`."""
        tile_cell_count = tiles.cell_indices.size
        date_count = np.clip(_MAX_ENCODED_CELL_DATES / tile_cell_count, *_DATE_COUNT_LIMITS)
        cell_count = int(np.clip(_MAX_SCORED_CELL_DATES / date_count, *_CELL_COUNT_LIMITS))
        cell_count = min(cell_count, len(tiles.interior_indices))
        date_count = min(date_count, _MAX_SCORED_CELL_DATES / cell_count)
        max_fit_interval = 1
        if tile_cell_count <= _MAX_CELLS_FOR_SPARSE_FITS:
            max_fit_interval = max(cadence.periods_per_year // _SPARSE_FITS_PER_YEAR, 1)
        return cls(start_period, date_count, cell_count, max_fit_interval)

    def get_fit_periods(self, issue_periods: npt.ArrayLike) -> PeriodArray:
        """Return the period of the last fit at or before each issue period."""
        history_lengths = np.asarray(issue_periods) - self.start_period
        longest_intervals = (history_lengths // _MIN_HISTORY_TO_INTERVAL_RATIO).clip(1)
        power_of_two_intervals = 2 ** np.log2(longest_intervals).astype(int)
        intervals = np.minimum(power_of_two_intervals, self.max_fit_interval)
        return self.start_period + history_lengths - history_lengths % intervals

    def is_selected(
        self, issue_periods: PeriodArray, fit_period: PeriodArray | int
    ) -> npt.NDArray[np.bool_]:
        """Return whether a fit at `fit_period` uses the reforecast of each issue period.

        Dates are sampled at a uniform rate over the record, or where that is higher, at a rate
        inversely proportional to their age.
        """
        if self.date_count >= _MIN_DATES_FOR_DENSE_RECENT:
            recent_share, max_recent_rate = 0.25, 1.0
        else:
            recent_share, max_recent_rate = 0.125, 0.4
        ages = (fit_period - issue_periods).clip(1)
        recent_rate = np.minimum(self.date_count * recent_share / ages, max_recent_rate)
        history_length = np.maximum(np.subtract(fit_period, self.start_period), 1)
        rate = np.maximum(self.date_count / history_length, recent_rate)
        is_sampled = issue_periods * _INVERSE_GOLDEN_RATIO % 1 < rate
        return is_sampled & (issue_periods >= self.start_period + MIN_HISTORY_PERIODS)
