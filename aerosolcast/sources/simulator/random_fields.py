"""The simulator's primitives: smooth random fields, Gaussian patches, seasons and periods."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence, parse_date_range
from aerosolcast.core.grid import Grid
from aerosolcast.core.longitude import wrap_longitude

DAYS_PER_YEAR = 365.2425

# A Gaussian is set to zero from six standard deviations on, since denormal floats are very slow.
_GAUSSIAN_CUTOFF_SQUARED = 36


class RandomStream(IntEnum):
    """Follows the user's seed, so that each part of the simulator has independent random draws."""

    AEROSOL = 0
    EVENTS = 1
    CLOUD = 2
    RETRIEVAL_NOISE = 3


class RandomField:
    """A spatially smooth field of unit variance that evolves as an AR(1) process.

    The random state is on a global lattice, so a seed gives the same field on every grid.

    Args:
        grid: The cells at which the field is evaluated.
        rng: Draws the initial state, and the innovations of each `advance`.
        scale_degrees: The lattice's spacing, and the standard deviation of the smoothing kernel.
        timescale_days: The e-folding time of the autocorrelation. It is infinite for a constant
            field.
    """

    def __init__(
        self, grid: Grid, rng: np.random.Generator, scale_degrees: float, timescale_days: float
    ) -> None:
        lattice = Grid.from_global_shape(round(180 / scale_degrees), round(360 / scale_degrees))
        lat_distances = (grid.lat[:, None] - lattice.lat) / scale_degrees
        lon_distances = wrap_longitude(grid.lon[:, None] - lattice.lon) / scale_degrees
        self._row_kernel = _compute_unit_norm_kernel(lat_distances)
        self._column_kernel = _compute_unit_norm_kernel(lon_distances).T
        self._rng = rng
        self._timescale_days = timescale_days
        self._state = rng.standard_normal(lattice.shape, dtype=np.float32)

    def advance(self, days: float) -> Float32Array:
        """Step the state forward by `days`, and return the field with shape (lat, lon)."""
        correlation = float(np.exp(-days / self._timescale_days))
        innovation = self._rng.standard_normal(self._state.shape, dtype=np.float32)
        self._state = correlation * self._state + (1 - correlation**2) ** 0.5 * innovation
        return self._row_kernel @ self._state @ self._column_kernel


def generate_static_field(
    grid: Grid, rng: np.random.Generator, scale_degrees: float
) -> Float32Array:
    """Return one spatially smooth field of unit variance, with shape (lat, lon)."""
    return RandomField(grid, rng, scale_degrees, timescale_days=np.inf).advance(0)


def list_periods(cadence: Cadence, start: Any, count: int) -> npt.NDArray[np.int64]:
    """Return `count` consecutive periods, from the one that contains the date `start`."""
    first_day = parse_date_range(start)[0]
    return cadence.get_period(first_day) + np.arange(count)


def iter_period_midpoints(
    cadence: Cadence, start: Any, count: int
) -> Iterator[tuple[float, float]]:
    """Return an iterator of each period's midpoint in days since 1970, and its length in days."""
    edges = cadence.get_start_date(list_periods(cadence, start, count + 1)).astype(np.float64)
    midpoints = (edges[:-1] + edges[1:]) / 2
    return zip(midpoints.tolist(), np.diff(edges).tolist(), strict=True)


def compute_gaussian(distance: npt.ArrayLike) -> Float32Array:
    """Return exp(-distance² / 2), for a `distance` in standard deviations."""
    squared = np.square(distance)
    gaussian = np.exp(-0.5 * np.minimum(squared, _GAUSSIAN_CUTOFF_SQUARED))
    return np.where(squared < _GAUSSIAN_CUTOFF_SQUARED, gaussian, 0).astype(np.float32)


def compute_gaussian_patch(
    grid: Grid, lat: float, lon: float, lat_std: float, lon_std: float
) -> Float32Array:
    """Return a Gaussian with a peak of 1 at (`lat`, `lon`). All arguments are in degrees."""
    lat_profile = compute_gaussian((grid.lat - lat) / lat_std)
    lon_profile = compute_gaussian(wrap_longitude(grid.lon - lon) / lon_std)
    return np.outer(lat_profile, lon_profile)


def compute_seasonal_factor(day: float, peak_month: float, concentration: float) -> float:
    """Return a von Mises curve over the year, which is 1 in the middle of `peak_month`.

    `day` counts from 1970, and a higher `concentration` gives a shorter season.
    """
    phase = 2 * np.pi * (day / DAYS_PER_YEAR - (peak_month - 0.5) / 12)
    return float(np.exp(concentration * (np.cos(phase) - 1)))


def _compute_unit_norm_kernel(distances: npt.ArrayLike) -> Float32Array:
    """Return Gaussian weights whose rows have unit norm, so that smoothing preserves variance."""
    weights = compute_gaussian(distances)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)
