"""Examples from simulated records, which cover what the real ones lack."""

import numpy as np
from scipy.signal import lfilter

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.features.array_ops import Array
from aerosolcast.models.anomaly.batching import CROP_SHAPE
from aerosolcast.sources.simulator.retrievals import simulate_frames
from aerosolcast.sources.simulator.sensor import add_retrieval_noise, generate_correlated_noise
from aerosolcast.sources.simulator.uniform_wind import simulate_advected_frames
from tools.pretraining.dataset import MIN_HISTORY_LENGTH, PretrainingDataset

_GRID = Grid(32, 48, 45.0, -30.0, 1.25, 1.25)
_ISSUE_PERIODS_PER_SIMULATED_RECORD = 100
_ISSUE_PERIODS_PER_AUTOREGRESSIVE_RECORD = 30
_SITE_SPACING = 8  # In cells.
_CLOUD_CORRELATION_LENGTH = 2  # In cells.
# Cells are cloudy where unit noise exceeds the threshold, so 9 gives a clear sky.
_WIND_CLOUD_THRESHOLDS = np.array([0, 0.7, 9, 9])
_WIND_NOISE_LEVELS = np.array([0, 0, 0.1, 0.3])


def add_simulated_records(dataset: PretrainingDataset) -> None:
    """Add 8-day grids, daily records of several years, and anomalies of any autocorrelation."""
    for cadence, frame_count in dataset.size.simulated_records:
        seed = dataset.draw_seed()
        frames = np.stack(list(simulate_frames(_GRID, cadence, "2001", frame_count, seed=seed)))
        _add_sampled_periods(dataset, frames, cadence, _ISSUE_PERIODS_PER_SIMULATED_RECORD)

    for cadence in list(Cadence) * dataset.size.autoregressive_record_count:
        frames = _simulate_autoregressive_frames(cadence, dataset.rng)
        _add_sampled_periods(dataset, frames, cadence, _ISSUE_PERIODS_PER_AUTOREGRESSIVE_RECORD)
        series = frames[:, ::_SITE_SPACING, ::_SITE_SPACING].reshape(len(frames), -1)
        issue_periods = range(MIN_HISTORY_LENGTH, len(frames))
        dataset.add_record("simulated sites", series, cadence, issue_periods)


def add_uniform_winds(dataset: PretrainingDataset) -> None:
    """Add advection in every direction, since little of it in the real record is meridional."""
    rng = dataset.rng
    for _ in range(dataset.size.wind_record_count):
        truth = simulate_advected_frames(CROP_SHAPE, rng)
        cloud_field = generate_correlated_noise(truth.shape, _CLOUD_CORRELATION_LENGTH, rng)
        is_cloudy = cloud_field > rng.choice(_WIND_CLOUD_THRESHOLDS)
        observed = add_retrieval_noise(truth, rng.choice(_WIND_NOISE_LEVELS), 1, rng)
        dataset.add_record(
            "winds",
            truth,
            Cadence.DAILY,
            issue_periods=range(MIN_HISTORY_LENGTH, len(truth), 2),
            inputs=np.where(is_cloudy, np.nan, observed),
            observed=observed,
        )


def _add_sampled_periods(
    dataset: PretrainingDataset, frames: Array, cadence: Cadence, max_count: int
) -> None:
    issue_periods = dataset.rng.permutation(range(MIN_HISTORY_LENGTH, len(frames)))[:max_count]
    dataset.add_record("simulated", frames, cadence, issue_periods.tolist())


def _simulate_autoregressive_frames(cadence: Cadence, rng: np.random.Generator) -> Array:
    """Return frames with gaps, whose log is an annual cycle plus AR(1) noise plus white noise."""
    frame_count = int(rng.integers(30, 240))
    correlation_length = rng.uniform(0.5, 4)
    noise = generate_correlated_noise((2 * frame_count, *_GRID.shape), correlation_length, rng)
    innovations, white_noise = noise.reshape(2, frame_count, -1)
    autocorrelation = rng.uniform(0, 0.97) ** 0.7
    innovation_scale = (1 - autocorrelation**2) ** 0.5  # Gives the process unit variance.
    ar1_noise = lfilter([innovation_scale], [1, -autocorrelation], innovations, axis=0)

    phase = np.arange(frame_count) * 2 * np.pi / cadence.periods_per_year
    annual_cycle = rng.uniform(0, 0.6) * np.cos(phase)
    anomaly_scale = rng.uniform(0.1, 0.45)
    anomalies = anomaly_scale * (ar1_noise + rng.uniform(0, 1.2) * white_noise)
    ratios = np.exp(annual_cycle[:, None] + anomalies).reshape(frame_count, *_GRID.shape)
    frames = rng.uniform(0.05, 0.6) * ratios

    cloud_field = generate_correlated_noise(frames.shape, _CLOUD_CORRELATION_LENGTH, rng)
    frames[cloud_field > rng.uniform(0, 4)] = np.nan
    return frames
