"""Seasons, the bins of the year in which a climatology is kept, and kernels that smooth them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import Cadence
from aerosolcast.features.array_ops import Array

DAYS_PER_YEAR = 365.25

# A kernel is truncated at this many standard deviations, so distant seasons need not be read.
_TRUNCATION_IN_STDS = 2.7
_LAST_SEASON_CENTRE_DAY = 362  # The year's last 8-day season has only five or six days.


@dataclass(frozen=True)
class SeasonalKernel:
    """A Gaussian kernel over the time of year.

    Attributes:
        std_days: The standard deviation, in days.
        floor: A weight that is added to every season, so that a season without observations
            falls back on the annual mean.
    """

    std_days: float
    floor: float = 2e-4


def get_season_cadence(cadence: Cadence) -> Cadence:
    """Return the cadence whose periods are the seasons. Days are too many, so 8 days share one."""
    return Cadence.EIGHT_DAY if cadence is Cadence.DAILY else cadence


def get_season_index(cadence: Cadence, periods: npt.ArrayLike) -> npt.NDArray[np.int64]:
    """Return the season of each period, from 0."""
    season_cadence = get_season_cadence(cadence)
    start_dates = cadence.get_start_date(periods)
    return season_cadence.get_period(start_dates) % season_cadence.periods_per_year


def get_period_of_year(cadence: Cadence, periods: npt.ArrayLike) -> npt.NDArray[np.int64]:
    """Return the index of each period within its year, from 0."""
    if cadence is not Cadence.DAILY:
        return np.asarray(periods) % cadence.periods_per_year
    days = cadence.get_start_date(periods)
    return (days - days.astype("datetime64[Y]")).astype(np.int64)


@cache
def compute_gaussian_weights(cadence: Cadence, kernel: SeasonalKernel) -> Array:
    """Return the kernel's weights, on (period of year, season + 1).

    The last column is `kernel.floor`, the weight of the total over all seasons.
    """
    gaussian = np.exp(-0.5 * (_compute_season_distances(cadence) / kernel.std_days) ** 2)
    cutoff = np.exp(-0.5 * _TRUNCATION_IN_STDS**2)
    weights = ((gaussian - cutoff) / (1 - cutoff)).clip(0)
    return np.pad(weights, [(0, 0), (0, 1)], constant_values=kernel.floor).astype(np.float32)


def _compute_season_distances(cadence: Cadence) -> Array:
    """Return the days from each period of the year to each season's centre, the shorter way."""
    season_count = get_season_cadence(cadence).periods_per_year
    if cadence is Cadence.DAILY:
        days = np.arange(366.0)
        centres = np.minimum(8 * np.arange(season_count) + 3.5, _LAST_SEASON_CENTRE_DAY)
    else:
        days = centres = np.arange(season_count) * DAYS_PER_YEAR / season_count
    half_year = DAYS_PER_YEAR / 2
    offsets = (days[:, None] - centres + half_year) % DAYS_PER_YEAR - half_year
    return np.abs(offsets).astype(np.float32)
