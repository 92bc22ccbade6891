"""Arithmetic on fields."""

import numpy as np
import pytest

from aerosolcast.features.array_ops import sum_neighbours


@pytest.mark.parametrize("dilation", [1, 2, 7])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (4, 8), (13, 14), (15, 20)])
def test_sum_neighbours_pads_the_edges_with_zeros(shape, dilation):
    values = np.random.default_rng(0).random((2, *shape), np.float32)
    padded = np.pad(values, [(0, 0), (dilation, dilation), (dilation, dilation)])
    expected = sum(
        padded[:, top : top + shape[0], left : left + shape[1]]
        for top, left in dilation * np.array(list(np.ndindex(3, 3)))
    )
    np.testing.assert_allclose(sum_neighbours(values, dilation), expected, rtol=1e-6)
