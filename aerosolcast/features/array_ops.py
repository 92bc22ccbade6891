"""Arithmetic on fields whose last two axes are rows and columns. A site is a field of one cell."""

from typing import Any

import numpy as np
import numpy.typing as npt

type Array = npt.NDArray[Any]  # The values are float32.

LOG_OFFSET = np.float32(0.02)  # Added to AOT before a logarithm or a ratio, as AOT can be 0.
COARSE_STRIDE = 4  # Motion is estimated on a coarse grid, whose cells are this many cells wide.

_ROW_AXIS = -2
_COLUMN_AXIS = -1


def fill_nan(values: Array) -> Array:
    """Return `values` with NaN replaced by 0.

    The bit pattern is multiplied by a mask. Unlike `np.where` that has no branch, so scattered
    gaps do not slow it down.
    """
    bits = values.view(f"i{values.itemsize}")
    is_number = values == values
    return (bits * is_number).view(values.dtype)


def clip_below(values: Array, minimum: float) -> Array:
    """Return `np.maximum(values, minimum)`, which with a scalar takes three times as long."""
    return np.clip(values, minimum, np.inf)


def to_log_aot(values: Array) -> Array:
    """Return log(max(values, 0) + LOG_OFFSET).

    AOT varies by factors, and one extreme event has little effect on a mean of logarithms.
    """
    return np.log(clip_below(values, 0) + LOG_OFFSET)


def sum_neighbours(values: Array, dilation: int) -> Array:
    """Sum a 3×3 stencil whose points are `dilation` cells apart, with zero padding."""
    row_sums = _sum_neighbours_along(values, dilation, _COLUMN_AXIS)
    return _sum_neighbours_along(row_sums, dilation, _ROW_AXIS)


def _sum_neighbours_along(values: Array, dilation: int, axis: int) -> Array:
    """Add to each cell the two cells at a distance of `dilation` along `axis`."""
    sums = np.empty(values.shape, values.dtype)
    length = values.shape[axis]

    # Summing along the flattened array is faster, and is correct everywhere but at the edges.
    if length > 2 * dilation:
        offset = dilation * (values.shape[-1] if axis == _ROW_AXIS else 1)
        flat_values = values.reshape(-1)
        interior_sums = sums.reshape(-1)[offset:-offset]
        np.add(flat_values[: -2 * offset], flat_values[2 * offset :], out=interior_sums)
        interior_sums += flat_values[offset:-offset]

    # Recompute the edges, where a cell has at most one neighbour.
    output, source = sums.swapaxes(0, axis), values.swapaxes(0, axis)
    edge_width = min(dilation, length)
    output[:edge_width] = source[:edge_width]
    output[-edge_width:] = source[-edge_width:]
    paired_count = min(dilation, length - edge_width)
    output[:paired_count] += source[dilation : dilation + paired_count]
    stop = length - edge_width
    output[length - paired_count :] += source[stop - paired_count : stop]
    return sums


def downsample_2x(values: Array) -> Array:
    """Return the means of 2×2 cells. An odd last row or column is repeated."""
    row_count, column_count = values.shape[-2:]
    if (row_count, column_count) == (1, 1):
        return values
    if row_count % 2 or column_count % 2:
        padding = [(0, 0)] * (values.ndim - 2) + [(0, row_count % 2), (0, column_count % 2)]
        values = np.pad(values, padding, mode="edge")
    row_pairs = values[..., ::2, :] + values[..., 1::2, :]
    return (row_pairs[..., ::2] + row_pairs[..., 1::2]) * np.float32(0.25)


def get_coarse_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape` with its last two axes divided by COARSE_STRIDE, rounded up."""
    return (*shape[:-2], *(-(-length // COARSE_STRIDE) for length in shape[-2:]))
