"""Motion features: correlations of each day's pattern with the previous day's, displaced."""

from itertools import product

import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.features.array_ops import Array, downsample_2x, sum_neighbours

# (south, east), in units of two cells. Zonal winds are faster than meridional ones.
_QUADRANT_SHIFTS = (
    *((0, 0), (0, 1), (0, 2), (0, 3), (0, 5)),
    *((1, 0), (2, 0), (4, 0)),
    *((1, 1), (1, 3), (2, 2)),
)
SHIFTS = sorted(
    {
        (south * row_sign, east * column_sign)
        for south, east in _QUADRANT_SHIFTS
        for row_sign, column_sign in product((-1, 1), repeat=2)
    }
)
PRODUCT_COUNT = len(SHIFTS) + 1  # One for each shift, and the energy.
CORRELATION_COUNT = len(SHIFTS) + 2  # One for each shift, their mean, and the log energy.

_MAX_SHIFT = int(np.max(SHIFTS))


def has_motion(cadence: Cadence, shape: tuple[int, ...]) -> bool:
    """Return whether frames of this cadence and (..., row, col) shape can show transport.

    Aerosol stays aloft for days, so means of eight days or more do not resolve its motion.
    """
    return cadence is Cadence.DAILY and max(shape[-2:]) > 2


def compute_texture(anomalies: Array, observed_mask: Array) -> Array:
    """High-pass filter the anomalies at half resolution, leaving the part that can be tracked."""
    fields = np.stack([downsample_2x(anomalies), downsample_2x(observed_mask)])
    local_sum, local_count = sum_neighbours(sum_neighbours(fields, 1), 2)
    coarse_anomalies, coarse_mask = fields
    return coarse_anomalies - coarse_mask * local_sum / (local_count + np.float32(1e-3))


def compute_lagged_products(textures: Array) -> Array:
    """Multiply each frame but the first by displaced copies of the previous frame.

    Args:
        textures: The result of `compute_texture`, on (frame, tile, row, col).

    Returns:
        An array on (product, frame, tile, row, col), on the coarse grid. Product n is
        current(x) × previous(x − SHIFTS[n]). The last is the energy, the mean square of the two.
    """
    row_count, column_count = textures.shape[-2:]
    current = textures[1:]
    margin = (_MAX_SHIFT, _MAX_SHIFT)
    previous = np.pad(textures[:-1], [(0, 0), (0, 0), margin, margin])
    products = []
    for south, east in SHIFTS:
        top, left = _MAX_SHIFT - south, _MAX_SHIFT - east
        displaced = previous[..., top : top + row_count, left : left + column_count]
        products.append(downsample_2x(current * displaced))
    energy = downsample_2x(textures * textures)
    return np.stack([*products, (energy[1:] + energy[:-1]) / 2])


def compute_correlations(products: Array, energy_floor: float) -> Array:
    """Normalise lagged products to CORRELATION_COUNT channels of order 1.

    The channels are each shift's correlation minus the mean over shifts, that mean, and the log
    energy. `energy_floor` damps the correlations of a nearly uniform field.
    """
    pooled = sum_neighbours(products, 1)
    correlations = pooled[:-1]
    energy = pooled[-1:] + np.float32(energy_floor)
    correlations *= 4 / energy
    mean_correlation = correlations.mean(axis=0, keepdims=True)
    correlations -= mean_correlation
    return np.concatenate([correlations, mean_correlation, np.log(energy / energy_floor) / 3])


def get_mirrored_shift_order(row_sign: int, column_sign: int) -> list[int]:
    """Return the permutation of SHIFTS that flipping each axis whose sign is -1 causes."""
    return [SHIFTS.index((south * row_sign, east * column_sign)) for south, east in SHIFTS]
