"""Bit masks that record which days went into each period of a cube.

Bit n of a mask is set if day n + 1 of the period was used. A mask of 0 marks a gap.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray, PeriodArray
from aerosolcast.core.layout import AOT, DAYS_USED, SITE, SITE_DAYS_USED

type DayMasks = npt.NDArray[np.int64]

MAX_DAYS_PER_PERIOD = 31


def get_full_day_masks(cadence: Cadence, periods: npt.ArrayLike) -> DayMasks:
    """Return the mask that each period has when no day is missing."""
    periods = np.asarray(periods)
    lengths = cadence.get_start_date(periods + 1) - cadence.get_start_date(periods)
    return (1 << lengths.astype(np.int64)) - 1


def count_period_days(cadence: Cadence, periods: npt.ArrayLike) -> npt.NDArray[np.uint8]:
    """Return the length of each period in days."""
    return np.bitwise_count(get_full_day_masks(cadence, periods))


def get_day_masks(cube: xr.Dataset) -> DayMasks:
    """Return the masks of a cube: shape (time, 1, 1) for a grid, and (time, site) for sites."""
    masks = cube[DAYS_USED].values.astype(np.int64)
    if SITE not in cube.dims:
        return masks[:, None, None]
    if SITE_DAYS_USED in cube.coords:
        return cube[SITE_DAYS_USED].values.astype(np.int64)
    values = cube.variables[AOT].compute(scheduler="synchronous").values
    return masks[:, None] * ~np.isnan(values)


def get_masks_before(date: Any, cadence: Cadence, periods: PeriodArray) -> DayMasks:
    """Return, for each period, the mask of its days that are earlier than `date`."""
    day_counts = (np.array(date, "M8[D]") - cadence.get_start_date(periods)).astype(np.int64)
    return (1 << day_counts.clip(0, MAX_DAYS_PER_PERIOD)) - 1


def get_used_dates(cube: xr.Dataset) -> DateArray:
    """Return the date of every day that went into the cube, in ascending order."""
    bits = (cube[DAYS_USED].values[:, None] >> np.arange(MAX_DAYS_PER_PERIOD)) & 1
    time_indices, day_offsets = np.nonzero(bits)
    return cube["time"].values[time_indices].astype("datetime64[D]") + day_offsets * ONE_DAY
