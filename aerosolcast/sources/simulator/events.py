"""Simulated events that raise AOT for months or years: volcanic eruptions and long fire seasons."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.sources.simulator.emissions import FIRE_REGIONS
from aerosolcast.sources.simulator.random_fields import (
    DAYS_PER_YEAR,
    RandomStream,
    compute_gaussian,
    compute_gaussian_patch,
    iter_period_midpoints,
)

_ERUPTIONS_PER_YEAR = 0.15
_LONG_FIRE_SEASONS_PER_YEAR = 1.2
_MAX_EVENT_AGE_YEARS = 6
_EPOCH_YEAR = 1970


def simulate_long_lived_events(
    grid: Grid, cadence: Cadence, start: Any, count: int, *, seed: int
) -> Iterator[Float32Array]:
    """Yield the AOT that eruptions and long fire seasons add to each of `count` periods.

    Each calendar year has its own random generator, so its events do not depend on `start`.
    """
    for day, _ in iter_period_midpoints(cadence, start, count):
        event_aot = np.zeros(grid.shape, np.float32)
        current_year = int(day // DAYS_PER_YEAR)
        # The next year is included, since its fire season may begin in this one.
        for year in range(current_year - _MAX_EVENT_AGE_YEARS, current_year + 2):
            rng = np.random.default_rng([seed, RandomStream.EVENTS, _EPOCH_YEAR + year])
            days_since_year_start = day - year * DAYS_PER_YEAR
            for _ in range(rng.poisson(_ERUPTIONS_PER_YEAR)):
                _add_eruption(event_aot, grid, rng, days_since_year_start)
            for _ in range(rng.poisson(_LONG_FIRE_SEASONS_PER_YEAR)):
                _add_fire_season(event_aot, grid, rng, days_since_year_start)
        yield event_aot


def _add_eruption(aot: Float32Array, grid: Grid, rng: np.random.Generator, day: float) -> None:
    """Add a random eruption's aerosol to `aot` in place. `day` counts from the start of its year.

    The layer encircles the globe within weeks, and then spreads towards the poles as it decays.
    """
    lat = rng.normal(0, 22)
    lon = rng.uniform(-180, 180)
    eruption_day = rng.uniform(0, DAYS_PER_YEAR)
    peak_aot = rng.uniform(0.08, 0.35)
    lifetime_days = rng.uniform(250, 450)

    age_days = day - eruption_day
    if age_days <= 0:
        return
    lat_std = 8 + 2.2 * age_days**0.5
    lon_std = 15 + 6 * age_days
    centre_lon = lon - 15 * age_days
    growth = 1 - np.exp(-age_days / 20)
    decay = np.exp(-age_days / lifetime_days)
    dilution = (20 / lat_std) ** 0.5
    amplitude = peak_aot * growth * decay * dilution
    aot += amplitude * compute_gaussian_patch(grid, lat, centre_lon, lat_std, lon_std)


def _add_fire_season(aot: Float32Array, grid: Grid, rng: np.random.Generator, day: float) -> None:
    """Add a random fire season's smoke to `aot` in place. `day` counts from its year's start."""
    region = FIRE_REGIONS[rng.integers(len(FIRE_REGIONS))]
    peak_day = (region.peak_month - 0.5) / 12 * DAYS_PER_YEAR + rng.normal(0, 15)
    peak_aot = rng.uniform(0.2, 0.9)
    duration_std_days = rng.uniform(20, 45)
    lat = region.lat + rng.normal(0, 2)
    lon = region.lon + rng.normal(0, 4)

    amplitude = peak_aot * compute_gaussian((day - peak_day) / duration_std_days)
    if amplitude > 0:
        # Smoke drifts east in the mid-latitude westerlies, and west in the trade winds.
        downwind_lon = lon + (14 if abs(lat) > 30 else -8)
        local_smoke = compute_gaussian_patch(grid, lat, lon, region.lat_std, region.lon_std)
        downwind_smoke = compute_gaussian_patch(grid, lat, downwind_lon, region.lat_std * 1.6, 20)
        aot += amplitude * 0.7 * local_smoke
        aot += amplitude * 0.3 * downwind_smoke
