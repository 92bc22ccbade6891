"""The current UTC time, and the days that follow from it."""

import numpy as np

from aerosolcast.core.calendar import ONE_DAY

# A day's last swaths reach GIBS up to five hours after midnight, UTC.
_PROCESSING_LATENCY = np.timedelta64(6, "h")


def get_current_time() -> np.datetime64:
    return np.datetime64("now")


def get_current_day() -> np.datetime64:
    return get_current_time().astype("datetime64[D]")


def get_last_finished_day() -> np.datetime64:
    """Return the latest day whose observations have all had time to arrive."""
    return (get_current_time() - _PROCESSING_LATENCY).astype("datetime64[D]") - ONE_DAY
