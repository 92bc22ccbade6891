"""Simulated satellite retrievals: the true AOT, with retrieval noise and gaps.

Each function covers `count` periods of `cadence` on `grid`. The first period is the one that
contains `start`, which is a whole or partial date such as "2015" or "2015-03-21".
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.sources.simulator.aerosol import simulate_true_aot
from aerosolcast.sources.simulator.events import simulate_long_lived_events
from aerosolcast.sources.simulator.random_fields import (
    DAYS_PER_YEAR,
    RandomField,
    RandomStream,
    compute_gaussian,
    compute_gaussian_patch,
    generate_static_field,
    iter_period_midpoints,
    list_periods,
)


class _BrightSurface(NamedTuple):
    """A Gaussian region of ice or sand that is too bright for a retrieval, in degrees."""

    lat: float
    lon: float
    lat_std: float
    lon_std: float


_BRIGHT_SURFACES = (
    _BrightSurface(73, -41, 8, 13),  # Greenland
    _BrightSurface(34, 87, 2.5, 8),  # Tibetan Plateau
    _BrightSurface(24, 21, 3.5, 8),  # Libyan Desert
)
_BRIGHT_SURFACE_THRESHOLD = 0.6  # Of the Gaussian's peak, so about one standard deviation.
_ANTARCTIC_COAST_LAT = -68

# A cell has no retrieval where its cloudiness, in standard deviations, exceeds this.
_CLOUD_THRESHOLD = {Cadence.DAILY: -0.5, Cadence.EIGHT_DAY: 0.3, Cadence.MONTHLY: 1.5}
_MAX_SOLAR_ZENITH_DEGREES = 72
_AXIAL_TILT_DEGREES = 23.44
_MARCH_EQUINOX_YEAR_FRACTION = 0.218

# The noise's standard deviation is factor × (absolute error + relative error × AOT).
_NOISE_FACTOR = {Cadence.DAILY: 1.5, Cadence.EIGHT_DAY: 1.0, Cadence.MONTHLY: 0.55}
_ABSOLUTE_ERROR = 0.008
_RELATIVE_ERROR = 0.1
_BYTE_DIFFERENCE_STD = 104.5  # Of the difference of two uniform bytes.


def simulate_frames(
    grid: Grid,
    cadence: Cadence,
    start: Any,
    count: int,
    *,
    seed: int,
    gaps: bool = True,
    events: bool = True,
) -> Iterator[Float32Array]:
    """Yield frames of retrieved AOT, with shape (lat, lon) and no saturation.

    Args:
        seed: Determines every value. A longer record starts with the same frames.
        gaps: Whether cells with no retrieval are NaN.
        events: Whether eruptions and long fire seasons are added.
    """
    gap_masks = simulate_gap_masks(grid, cadence, start, count, seed=seed)
    event_frames = simulate_long_lived_events(grid, cadence, start, count, seed=seed)
    rng = np.random.default_rng([seed, RandomStream.RETRIEVAL_NOISE])
    for frame in simulate_true_aot(grid, cadence, start, count, seed=seed):
        if events:
            frame += next(event_frames)
        noise = _generate_white_noise(rng, grid)
        noise *= _NOISE_FACTOR[cadence] * (_ABSOLUTE_ERROR + _RELATIVE_ERROR * frame)
        frame += noise
        frame.clip(0, out=frame)
        if gaps:
            frame = np.where(next(gap_masks), np.float32(np.nan), frame)
        yield frame


def simulate_gap_masks(
    grid: Grid, cadence: Cadence, start: Any, count: int, *, seed: int
) -> Iterator[npt.NDArray[np.bool_]]:
    """Yield masks that are true where cloud, polar night or a bright surface prevents retrieval."""
    rng = np.random.default_rng([seed, RandomStream.CLOUD])
    fronts = RandomField(grid, rng, scale_degrees=7, timescale_days=4)
    showers = RandomField(grid, rng, scale_degrees=2, timescale_days=1)
    mean_cloudiness = _generate_mean_cloudiness(grid, rng)
    lat = grid.lat[:, None]
    for day, length_days in iter_period_midpoints(cadence, start, count):
        orbit_angle = 2 * np.pi * (day / DAYS_PER_YEAR - _MARCH_EQUINOX_YEAR_FRACTION)
        solar_declination = _AXIAL_TILT_DEGREES * np.sin(orbit_angle)
        tropical_rain_belt = 0.6 * compute_gaussian((lat - 3 - solar_declination / 3) / 6)

        cloudiness = 0.35 * _generate_white_noise(rng, grid) + mean_cloudiness
        cloudiness += 0.65 * fronts.advance(length_days) + 0.55 * showers.advance(length_days)
        cloudiness += tropical_rain_belt
        is_too_dark = np.abs(lat - solar_declination) > _MAX_SOLAR_ZENITH_DEGREES
        yield (cloudiness > _CLOUD_THRESHOLD[cadence]) | is_too_dark


def simulate_dataset(
    grid: Grid,
    cadence: Cadence,
    start: Any,
    count: int,
    *,
    seed: int,
    gaps: bool = True,
    events: bool = True,
) -> xr.Dataset:
    """Return the frames of `simulate_frames` as a cube in memory, marked as simulated."""
    frames = simulate_frames(grid, cadence, start, count, seed=seed, gaps=gaps, events=events)
    values = np.fromiter(frames, np.dtype((np.float32, grid.shape)), count)
    cube = layout.create_empty_dataset(grid, cadence, list_periods(cadence, start, count))
    cube[layout.AOT] = layout.create_variable(values, layout.AOT_ATTRS)
    cube[layout.COVERAGE] = layout.create_variable(
        np.isfinite(values).astype(np.float32),
        {"long_name": "share of the cell that was observed", "units": "1"},
    )
    cube.coords[layout.COMPLETE] = (
        "time",
        np.ones(count, np.int8),
        {"long_name": "whether the period is complete"},
    )
    return cube.assign_attrs(simulated="true", source=f"aerosolcast simulator, seed {seed}")


def _generate_mean_cloudiness(grid: Grid, rng: np.random.Generator) -> Float32Array:
    """Return each cell's mean cloudiness, which is infinite where there is never a retrieval."""
    abs_lat = np.abs(grid.lat[:, None])
    storm_tracks = 0.6 * compute_gaussian((abs_lat - 57) / 10)
    subtropical_highs = 0.55 * compute_gaussian((abs_lat - 23) / 9)
    cloudiness = 0.35 * generate_static_field(grid, rng, scale_degrees=12)
    cloudiness += storm_tracks - subtropical_highs
    cloudiness[grid.lat < _ANTARCTIC_COAST_LAT] = np.inf
    for surface in _BRIGHT_SURFACES:
        cloudiness[compute_gaussian_patch(grid, *surface) > _BRIGHT_SURFACE_THRESHOLD] = np.inf
    return cloudiness


def _generate_white_noise(rng: np.random.Generator, grid: Grid) -> Float32Array:
    """Return independent noise of unit variance in each cell, with a triangular distribution.

    The difference of two random bytes is much faster to draw than a normal variate.
    """
    random_bytes = np.frombuffer(rng.bytes(2 * grid.rows * grid.cols), np.uint8)
    first, second = random_bytes.reshape(2, *grid.shape)
    noise = np.subtract(first, second, dtype=np.float32)
    noise /= _BYTE_DIFFERENCE_STD
    return noise
