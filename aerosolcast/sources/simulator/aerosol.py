"""Simulated true AOT: emissions that are advected, mixed and removed, over a clean background."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.sources.simulator.emissions import EmissionModel
from aerosolcast.sources.simulator.random_fields import (
    DAYS_PER_YEAR,
    RandomField,
    RandomStream,
    compute_gaussian,
    generate_static_field,
    iter_period_midpoints,
)

# The simulation runs on this grid, and is interpolated to the caller's.
_MODEL_GRID = Grid.from_global_shape(120, 240)

_LIFETIME_DAYS = 5.5
_ZONAL_DIFFUSIVITY = 5.0  # Square degrees per day.
_MAX_DECAY_EXPONENT = 30  # The cap avoids denormal floats, which are very slow.
_AOT_PER_UNIT_LOAD = 1.45

# The standard deviation of log AOT, and the e-folding time of its autocorrelation.
_LOG_AOT_STD = {Cadence.DAILY: 0.42, Cadence.EIGHT_DAY: 0.3, Cadence.MONTHLY: 0.24}
_WEATHER_TIMESCALE_DAYS = {Cadence.DAILY: 1.3, Cadence.EIGHT_DAY: 5.0, Cadence.MONTHLY: 15.0}


def simulate_true_aot(
    grid: Grid, cadence: Cadence, start: Any, count: int, *, seed: int
) -> Iterator[Float32Array]:
    """Yield the true mean AOT of each of `count` periods, without long-lived events.

    AOT is (background + transported emissions) × a log-normal weather factor with a mean of 1.
    """
    lat_distances = (grid.lat[:, None] - _MODEL_GRID.lat) / _MODEL_GRID.lat_step
    lon_distances = wrap_longitude(grid.lon[:, None] - _MODEL_GRID.lon) / _MODEL_GRID.lon_step
    row_weights = _compute_linear_weights(lat_distances)
    column_weights = _compute_linear_weights(lon_distances).T

    rng = np.random.default_rng([seed, RandomStream.AEROSOL])
    timescale_days = _WEATHER_TIMESCALE_DAYS[cadence]
    log_std = _LOG_AOT_STD[cadence]
    weather_components = _create_weather_components(rng, timescale_days)
    zonal_grid = Grid.from_global_shape(_MODEL_GRID.rows, 1)
    wind_anomaly = RandomField(zonal_grid, rng, scale_degrees=15, timescale_days=timescale_days)
    emission_model = EmissionModel(_MODEL_GRID, rng)
    mean_background = _generate_mean_background(rng)
    transport = _TransportModel()

    for day, length_days in iter_period_midpoints(cadence, start, count):
        wind = _compute_prevailing_wind(day) + 4 * log_std * wind_anomaly.advance(length_days)
        emission = emission_model.sample_period(day, length_days)
        plumes = transport.advance(emission, wind, length_days)
        background = mean_background * _compute_summer_factor(day)
        weather = sum(weight * field.advance(length_days) for weight, field in weather_components)
        aot = (background + plumes) * np.exp(log_std * weather - log_std**2 / 2)
        yield row_weights @ aot.astype(np.float32) @ column_weights


class _TransportModel:
    """Zonal advection, mixing and decay on the model grid.

    Along each latitude the equation is linear, so in Fourier space a step of any length is exact.
    """

    def __init__(self) -> None:
        self._wavenumbers = 2 * np.pi * np.fft.rfftfreq(_MODEL_GRID.cols, _MODEL_GRID.lon_step)
        self._load_spectrum: np.ndarray | None = None
        lat_distances = _MODEL_GRID.lat[:, None] - _MODEL_GRID.lat
        narrow = compute_gaussian(lat_distances / 1.5)
        wide = compute_gaussian(lat_distances / 8)
        self._meridional_mixing = 0.7 * narrow / narrow.sum(axis=0) + 0.3 * wide / wide.sum(axis=0)

    def advance(self, emission: Float32Array, wind: np.ndarray, days: float) -> Float32Array:
        """Step the aerosol load forward by `days`, and return the mean AOT over that time.

        The load relaxes exponentially to the steady state of `emission`. `wind` is eastward, in
        degrees per day, with shape (lat, 1).
        """
        damping_rate = 1 / _LIFETIME_DAYS + _ZONAL_DIFFUSIVITY * self._wavenumbers**2
        rate = damping_rate + 1j * wind * self._wavenumbers
        steady_state = np.fft.rfft(emission) / (rate * _LIFETIME_DAYS)
        departure = 0 if self._load_spectrum is None else self._load_spectrum - steady_state
        decay_exponent = np.minimum(rate.real * days, _MAX_DECAY_EXPONENT)
        remaining_fraction = np.exp(-decay_exponent - 1j * rate.imag * days)
        self._load_spectrum = steady_state + departure * remaining_fraction

        mean_spectrum = steady_state + departure * (1 - remaining_fraction) / (rate * days)
        mean_load = np.fft.irfft(mean_spectrum, _MODEL_GRID.cols).astype(np.float32).clip(0)
        return _AOT_PER_UNIT_LOAD * self._meridional_mixing @ mean_load


def _create_weather_components(
    rng: np.random.Generator, timescale_days: float
) -> list[tuple[float, RandomField]]:
    """Return weights and fields whose sum has a variance of about 1.

    They are synoptic, mesoscale, intraseasonal and interannual variability.
    """
    return [
        (0.68, RandomField(_MODEL_GRID, rng, scale_degrees=9, timescale_days=timescale_days)),
        (0.55, RandomField(_MODEL_GRID, rng, scale_degrees=3, timescale_days=timescale_days * 0.7)),
        (0.38, RandomField(_MODEL_GRID, rng, scale_degrees=14, timescale_days=50)),
        (0.2, RandomField(_MODEL_GRID, rng, scale_degrees=20, timescale_days=900)),
    ]


def _generate_mean_background(rng: np.random.Generator) -> np.ndarray:
    """Return the annual mean AOT far from all sources, with shape (lat, lon)."""
    lat = _MODEL_GRID.lat
    southern_ocean_sea_salt = 0.04 * compute_gaussian((lat + 50) / 8)
    zonal_mean = 0.045 + 0.05 * np.cos(np.deg2rad(lat)) + southern_ocean_sea_salt
    regional_factor = np.exp(0.15 * generate_static_field(_MODEL_GRID, rng, scale_degrees=10))
    return zonal_mean[:, None] * regional_factor


def _compute_summer_factor(day: float) -> np.ndarray:
    """Return the background's seasonal factor as (lat, 1). It peaks in the local summer."""
    amplitude = 0.35 * np.sin(np.deg2rad(_MODEL_GRID.lat))[:, None]
    return 1 + amplitude * np.cos(2 * np.pi * (day / DAYS_PER_YEAR - 0.45))


def _compute_prevailing_wind(day: float) -> np.ndarray:
    """Return the eastward wind in degrees per day, as (lat, 1). Its belts move with the seasons."""
    seasonal_shift = 5 * np.cos(2 * np.pi * (day / DAYS_PER_YEAR - 0.55))
    lat = _MODEL_GRID.lat[:, None] - seasonal_shift
    westerlies = 6.5 * compute_gaussian((np.abs(lat) - 47) / 13)
    trade_winds = 4 * compute_gaussian(lat / 17)
    return westerlies - trade_winds


def _compute_linear_weights(distances: np.ndarray) -> Float32Array:
    """Return linear interpolation weights, from (target, source) distances in source cells."""
    weights = (1 - np.abs(distances)).clip(0).astype(np.float32)
    return weights / weights.sum(axis=1, keepdims=True)
