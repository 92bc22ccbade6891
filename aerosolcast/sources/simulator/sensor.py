"""Simulated gaps and retrieval errors, to apply to a record that has none."""

import numpy as np
from scipy.ndimage import gaussian_filter

from aerosolcast.core.array_types import Float32Array

_REGIONAL_ERROR_SCALE_CELLS = 6


def generate_correlated_noise(
    shape: tuple[int, ...], scale_cells: float, rng: np.random.Generator
) -> Float32Array:
    """Return noise of unit variance that is smooth in space and independent between frames.

    Args:
        shape: (time, lat, lon).
        scale_cells: The standard deviation of the Gaussian smoothing kernel.
        rng: The source of randomness.
    """
    white_noise = rng.standard_normal(shape, np.float32)
    noise = gaussian_filter(white_noise, (0, scale_cells, scale_cells), mode="wrap")
    return noise / noise.std()


def add_retrieval_noise(
    frames: Float32Array, relative_std: float, scale_cells: float, rng: np.random.Generator
) -> Float32Array:
    """Return `frames` times a log-normal factor with a mean of 1, plus a small offset.

    Args:
        frames: AOT, with shape (time, lat, lon).
        relative_std: The standard deviation of the factor's logarithm. 0 returns `frames`.
        scale_cells: The distance over which the factor and the offset are correlated.
        rng: The source of randomness.
    """
    if not relative_std:
        return frames
    shape = frames.shape
    # Local, per-cell and regional errors, whose variances add up to about 1.
    error = 0.9 * generate_correlated_noise(shape, scale_cells, rng)
    error = error + 0.3 * rng.standard_normal(shape)
    error += 0.3 * generate_correlated_noise(shape, _REGIONAL_ERROR_SCALE_CELLS, rng)
    offset = 0.05 * relative_std * generate_correlated_noise(shape, scale_cells, rng)
    factor = np.exp(relative_std * error - relative_std**2 / 2)
    return (frames * factor + offset).astype(np.float32)


def sample_shifted_gap_masks(
    mask: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Return a real image's gap `mask`, subsampled and shifted at random for each frame.

    `shape` is that of the result: (time, lat, lon). The shifts wrap around the image's edges.
    """
    frame_count, row_count, column_count = shape
    mask_row_count, mask_column_count = mask.shape
    rows = np.arange(row_count) * mask_row_count // row_count
    columns = np.arange(column_count) * mask_column_count // column_count
    shifts = rng.integers(mask.shape, size=(frame_count, 2))
    return np.stack(
        [
            mask[np.ix_(rows - row_shift, columns - column_shift)]
            for row_shift, column_shift in shifts
        ]
    )
