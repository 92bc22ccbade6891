"""Simulated daily frames that are advected by a spatially uniform wind."""

import numpy as np
from scipy.ndimage import gaussian_filter, shift
from scipy.signal import lfilter

from aerosolcast.core.array_types import Float32Array
from aerosolcast.sources.simulator.sensor import generate_correlated_noise


def simulate_advected_frames(shape: tuple[int, int], rng: np.random.Generator) -> Float32Array:
    """Return 12 to 35 days of evolving haze and plumes, with shape (time, *shape).

    The domain is periodic, so what leaves at one edge enters at the opposite one.
    """
    frame_count = int(rng.integers(12, 36))
    displacements = _sample_displacements(frame_count, rng)
    frames = _simulate_haze((frame_count, *shape), rng)
    for _ in range(rng.integers(1, 12)):
        frames += _simulate_plume(frame_count, shape, rng)
    advected_frames = [
        shift(frame, displacement, order=1, mode="grid-wrap")
        for frame, displacement in zip(frames, displacements, strict=True)
    ]
    return np.array(advected_frames, np.float32)


def _sample_displacements(frame_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each frame's cumulative (row, column) shift, in a steady or a varying wind."""
    angle = rng.uniform(0, 2 * np.pi)
    speed = rng.uniform(0.5, 8)  # Cells per day.
    mean_velocity = speed * np.array([0.8 * np.sin(angle), np.cos(angle)])
    fluctuations = gaussian_filter(rng.standard_normal((frame_count, 2)), (3, 0))
    fluctuation_scale = rng.choice([0, 4])
    return np.cumsum(mean_velocity + fluctuations * fluctuation_scale, axis=0)


def _simulate_haze(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a log-normal background of `shape` (time, row, column) that is AR(1) in time."""
    autocorrelation = rng.uniform(0.6, 0.97)
    scale_cells = rng.uniform(1.5, 4)
    innovations = generate_correlated_noise(shape, scale_cells, rng)
    innovation_weight = (1 - autocorrelation**2) ** 0.5
    anomaly = lfilter([innovation_weight], [1, -autocorrelation], innovations, axis=0)
    median_aot = rng.uniform(0.05, 0.3)
    log_std = rng.choice([0, 0.1, 0.3, 0.5])
    return median_aot * np.exp(log_std * anomaly)


def _simulate_plume(
    frame_count: int, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Return a stationary Gaussian plume that grows and decays, as (time, row, column)."""
    sizes = np.array(shape)
    centre = rng.random(2) * sizes
    cell_positions = np.indices(shape).transpose(1, 2, 0)
    offsets = (cell_positions - centre + sizes / 2) % sizes - sizes / 2
    peak_aot = rng.uniform(0.2, 1.5)
    squared_radius = rng.uniform(5, 40)
    footprint = peak_aot * np.exp(-(offsets**2).sum(axis=-1) / squared_radius)

    peak_day = rng.integers(frame_count)
    duration_days = rng.choice([2, 5, 30])
    days = np.arange(frame_count)[:, None, None]
    return footprint * np.exp(-(((days - peak_day) / duration_days) ** 2))
