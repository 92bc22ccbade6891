"""The most likely tercile of a forecast, and the tercile that was observed.

A tercile index is 0 for below normal, 1 for near normal and 2 for above normal. Arrays of indices
are floats, so that NaN can mark a missing value.
"""

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.verification.statistics import TERCILE_EVENTS

ABOVE_NORMAL = 2

# Displayed as 40%. Below it, the most likely tercile is hardly more likely than the other two.
MIN_SIGNAL_PROBABILITY = 0.395


def find_most_likely_tercile(forecast: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the most likely tercile's index and its probability, both NaN without a forecast."""
    probabilities = np.stack([forecast[name].values for name in layout.TERCILE_PROBABILITIES])
    max_probability = probabilities.max(axis=0)
    indices = np.where(np.isnan(max_probability), np.nan, probabilities.argmax(axis=0))
    return indices, max_probability


def find_observed_tercile(hindcast: xr.Dataset) -> np.ndarray:
    """Return the index of the tercile that holds each observation."""
    observed = hindcast[layout.OBSERVED].values
    lower_bound, upper_bound = (hindcast[name].values for name in layout.NORMAL_BOUNDS)
    indices = 1.0 - (observed < lower_bound) + (observed > upper_bound)
    return np.where(np.isnan(observed + lower_bound), np.nan, indices)


def get_tercile_names(indices: np.ndarray) -> np.ndarray:
    """Return each tercile's name, such as "above normal", or an empty string for NaN."""
    names = np.array([*TERCILE_EVENTS, ""], object)
    return names[np.nan_to_num(indices, nan=len(TERCILE_EVENTS)).astype(int)]
