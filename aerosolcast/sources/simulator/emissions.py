"""Simulated aerosol emissions: seasonal dust, haze and fire regions, and random fire outbreaks."""

from typing import NamedTuple

import numpy as np

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.grid import Grid
from aerosolcast.sources.simulator.random_fields import (
    compute_gaussian_patch,
    compute_seasonal_factor,
    generate_static_field,
)


class SourceRegion(NamedTuple):
    """A Gaussian region that emits aerosol with a seasonal cycle.

    Attributes:
        lat, lon: Its centre, in degrees.
        lat_std, lon_std: Its standard deviations, in degrees.
        peak_aot: The AOT that it would sustain at its centre in still air, in its peak month.
        peak_month: 1 is the middle of January.
        concentration: A higher value gives a shorter season.
    """

    lat: float
    lon: float
    lat_std: float
    lon_std: float
    peak_aot: float
    peak_month: float
    concentration: float

    def compute_footprint(self, grid: Grid) -> Float32Array:
        """Return the relative emission of each cell, which is 1 at the centre."""
        return compute_gaussian_patch(grid, self.lat, self.lon, self.lat_std, self.lon_std)

    def compute_activity(self, day: float) -> float:
        """Return the fraction of the peak emission on `day`, which counts from 1970."""
        return compute_seasonal_factor(day, self.peak_month, self.concentration)


_DUST_AND_HAZE_REGIONS = (
    SourceRegion(19, 2, 5, 10, 0.95, 7, 0.6),  # Western Sahara
    SourceRegion(15, 19, 3, 5, 0.9, 3, 0.4),  # Bodélé
    SourceRegion(22, 52, 6, 7, 0.8, 7, 0.6),  # Arabia
    SourceRegion(39, 81, 2.5, 5, 0.9, 4, 0.7),  # Taklamakan
    SourceRegion(26, 81, 3.5, 7, 0.65, 12, 0.2),  # Ganges plain
    SourceRegion(32, 110, 5, 5, 1.2, 4, 0.25),  # Eastern China
    SourceRegion(49, 12, 5, 11, 0.13, 6, 0.4),  # Europe
    SourceRegion(37, -88, 5, 8, 0.18, 7, 0.6),  # Eastern United States
    SourceRegion(-26, 135, 4, 7, 0.1, 12, 0.8),  # Australia
)
FIRE_REGIONS = (
    SourceRegion(7, 13, 3.5, 12, 0.75, 1.7, 1.6),  # Sahel and Guinea coast
    SourceRegion(-7, 23, 5, 6, 1.15, 8.3, 2.2),  # Congo basin
    SourceRegion(-10, -55, 5, 6, 0.95, 9, 4),  # Amazon
    SourceRegion(19, 103, 3.5, 4, 0.7, 3.3, 4),  # Indochina
    SourceRegion(-1, 112, 3, 6, 0.45, 9.6, 4),  # Indonesia
    SourceRegion(60, 108, 4, 13, 0.35, 7, 4),  # Siberia
    SourceRegion(57, -118, 4, 10, 0.25, 7.3, 4),  # Canada
    SourceRegion(-35, 147, 3, 4, 0.12, 1, 4),  # South-east Australia
)
_ALL_REGIONS = _DUST_AND_HAZE_REGIONS + FIRE_REGIONS

_OUTBREAKS_PER_DAY = 0.12  # In each fire region, at the peak of its season.


class EmissionModel:
    """Emission on a global grid, expressed as the AOT that it would sustain in still air."""

    def __init__(self, grid: Grid, rng: np.random.Generator) -> None:
        self._grid = grid
        self._rng = rng
        self._footprints = np.stack([region.compute_footprint(grid) for region in _ALL_REGIONS])
        # Fixed small-scale structure, so that the regions are not smooth Gaussians.
        self._surface_factor = np.exp(0.25 * generate_static_field(grid, rng, scale_degrees=2.5))

    def sample_period(self, day: float, length_days: float) -> Float32Array:
        """Return the mean emission of a period with its midpoint at `day`, as (lat, lon)."""
        strengths = [region.peak_aot * region.compute_activity(day) for region in _ALL_REGIONS]
        emission = np.tensordot(np.array(strengths, np.float32), self._footprints, 1)
        emission = emission * self._surface_factor
        for region in FIRE_REGIONS:
            expected_count = _OUTBREAKS_PER_DAY * length_days * region.compute_activity(day)
            for _ in range(self._rng.poisson(expected_count)):
                emission += self._sample_outbreak(region, length_days)
        return emission

    def _sample_outbreak(self, region: SourceRegion, length_days: float) -> Float32Array:
        """Return the emission of one fire in `region`, averaged over a period."""
        lat, lon = self._rng.normal((region.lat, region.lon), (region.lat_std, region.lon_std))
        total_emission = self._rng.lognormal(1.6, 0.8)
        footprint = compute_gaussian_patch(self._grid, lat, lon, lat_std=2, lon_std=2.5)
        return total_emission / length_days * footprint
