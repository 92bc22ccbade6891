"""A linear correction, fitted for each cell, that maps one sensor's AOT to another's scale."""

from typing import Any, NamedTuple

import dask
import numpy as np

from aerosolcast.core.array_types import Float32Array, Float64Array
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid

_NEIGHBOURHOOD_SIDE = 5  # In cells.
# The number of pairs at which a local estimate weighs as much as the estimate from a wider area.
_OFFSET_PRIOR_PAIRS = 4
_GAIN_PRIOR_PAIRS = 50
_MIN_GAIN = 0.5
_MAX_GAIN = 2.0
_EPSILON = 1e-9  # Keeps variances and weights above 0.


class BiasCorrection(NamedTuple):
    """The model `later ≈ gain × earlier + offset`.

    Attributes:
        gain: An array of shape (lat, lon).
        offset: An array of shape (lat, lon).
        means: The mean "bias", "gain" and "offset", weighted by area and by the number of pairs.
    """

    gain: Float32Array
    offset: Float32Array
    means: dict[str, float]

    def apply(self, aot: Any) -> Any:
        """Return corrected AOT. A value is never made negative, or more negative than it was."""
        return np.maximum(aot * self.gain + self.offset, np.minimum(aot, np.float32(0)))


def fit_bias_correction(earlier: Any, later: Any, grid: Grid) -> BiasCorrection:
    """Match the mean and variance of two arrays of shape (time, lat, lon), where both have values.

    The gain is the ratio of the standard deviations. A regression slope would be attenuated by the
    earlier sensor's noise, which would also flatten plumes and the seasonal cycle.
    """
    is_pair = ~np.isnan(earlier + later)
    earlier = np.where(is_pair, earlier, 0).astype(np.float64)
    later = np.where(is_pair, later, 0).astype(np.float64)
    terms = (is_pair, earlier, later, earlier * earlier, later * later)
    pair_count, earlier_sum, later_sum, earlier_square_sum, later_square_sum = dask.compute(
        *(term.sum(axis=0) for term in terms)
    )
    if not pair_count.any():
        raise InputError("The two records never observe the same cell in the same period.")

    def estimate_local_mean(sums: Float64Array, prior_pairs: float) -> Float64Array:
        """Return the mean per pair in each neighbourhood, shrunk towards the global mean."""
        prior_sum = prior_pairs * sums.sum() / pair_count.sum()
        local_count = _sum_neighbourhoods(pair_count, grid)
        return (_sum_neighbourhoods(sums, grid) + prior_sum) / (local_count + prior_pairs)

    def estimate_local_variance(sums: Float64Array, square_sums: Float64Array) -> Float64Array:
        squared_deviations = (square_sums - sums**2 / pair_count.clip(1)).clip(0)
        return estimate_local_mean(squared_deviations, _GAIN_PRIOR_PAIRS) + _EPSILON

    earlier_variance = estimate_local_variance(earlier_sum, earlier_square_sum)
    later_variance = estimate_local_variance(later_sum, later_square_sum)
    gain = np.sqrt(later_variance / earlier_variance).clip(_MIN_GAIN, _MAX_GAIN)

    earlier_mean = estimate_local_mean(earlier_sum, _OFFSET_PRIOR_PAIRS)
    later_mean = estimate_local_mean(later_sum, _OFFSET_PRIOR_PAIRS)
    prior_offset = later_mean - gain * earlier_mean
    residual_sum = later_sum - gain * earlier_sum + _OFFSET_PRIOR_PAIRS * prior_offset
    offset = residual_sum / (pair_count + _OFFSET_PRIOR_PAIRS)

    bias = (later_sum - earlier_sum) / pair_count.clip(1)
    weights = pair_count * (grid.area_weights + _EPSILON)
    means = {
        name: round(float(np.average(values, weights=weights)), 4)
        for name, values in {"bias": bias, "gain": gain, "offset": offset}.items()
    }
    return BiasCorrection(gain.astype(np.float32), offset.astype(np.float32), means)


def _sum_neighbourhoods(values: Float64Array, grid: Grid) -> Float64Array:
    """Return the sum over the square of cells around each cell."""
    from scipy.ndimage import convolve1d

    kernel = np.ones(_NEIGHBOURHOOD_SIDE)
    row_sums = convolve1d(values.astype(np.float64), kernel, axis=0, mode="constant")
    return convolve1d(row_sums, kernel, axis=1, mode="wrap" if grid.is_periodic else "constant")
