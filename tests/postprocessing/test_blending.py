"""The blend's weights, on moments whose answer is known."""

import numpy as np
import pytest

from aerosolcast.postprocessing.blending import ShrinkagePrior, fit_ridge, shrink_weights

FOLD_COUNT = 12


def compute_moments(*columns):
    """Return (fold, column, column) for the given columns and a constant one."""
    rows = np.stack([*columns, np.ones_like(columns[0])]).reshape(len(columns) + 1, FOLD_COUNT, -1)
    return np.einsum("ifn,jfn->fij", rows, rows)


def test_ridge_regression_fits_the_residuals_of_the_initial_weights():
    fixed, fitted, noise = np.random.default_rng(0).standard_normal((3, 120))
    outcome = fixed + 0.5 * fitted + noise
    moments = compute_moments(fixed, fitted, outcome).sum(axis=0)
    penalty = (30 + 120 / 100) * np.mean(outcome**2)
    expected_slope = fitted @ (outcome - fixed) / (fitted @ fitted + penalty)

    weights = fit_ridge(np.array([1.0, 0, 0, 0]), np.eye(4)[[1]], moments, ridge_penalty=30)

    np.testing.assert_allclose(weights, [1, expected_slope, 0, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("sample_count", "noise_std", "true_share", "expected_share"),
    [(60_000, 1, 0.7, 0.7), (60_000, 1, -1, 0), (12, 20, 0.7, 0.1)],
)
def test_share_leaves_its_prior_only_with_enough_data(
    sample_count, noise_std, true_share, expected_share
):
    change, noise = np.random.default_rng(0).standard_normal((2, sample_count))
    moments = compute_moments(change, true_share * change + noise_std * noise)
    initial_weights = np.zeros((FOLD_COUNT + 1, 3))
    candidate = np.tile([1.0, 0, 0], (FOLD_COUNT + 1, 1))

    weights = shrink_weights(initial_weights, candidate, moments, ShrinkagePrior(0.1, 0.2))

    assert weights[-1, 0] == pytest.approx(expected_share, abs=0.03)
