"""The distribution between and beyond the five quantiles, and its calibration."""

from statistics import NormalDist

import numpy as np
import pytest

from aerosolcast.core.layout import QUANTILE_LEVELS
from aerosolcast.models.forecaster import NORMAL_SCORES
from aerosolcast.postprocessing.quantiles import (
    compute_exceedance_probability,
    compute_normal_cdf,
    fit_calibration_matrix,
)

QUANTILES = np.float32([0.1, 0.15, 0.2, 0.3, 0.6])[:, None]


@pytest.mark.parametrize(
    ("score_count", "mean", "std"), [(0, 0, 1), (50_000, 0.5, 2), (50_000, 0, 0.4)]
)
def test_calibration_moves_the_quantiles_to_those_of_the_scores(score_count, mean, std):
    scores = mean + std * np.random.default_rng(0).standard_normal(score_count, np.float32)
    matrix = fit_calibration_matrix(scores, np.ones(score_count, np.float32))
    np.testing.assert_allclose(matrix @ NORMAL_SCORES, mean + std * NORMAL_SCORES, atol=0.06)


def test_normal_cdf_is_within_its_stated_error():
    scores = np.linspace(-9, 9, 200)
    expected = [NormalDist().cdf(score) for score in scores]
    np.testing.assert_allclose(compute_normal_cdf(scores), expected, atol=5e-5)


def test_exceedance_probability_at_a_quantile_is_one_minus_its_level():
    probabilities = [
        compute_exceedance_probability(QUANTILES, threshold).item()
        for threshold in QUANTILES.ravel().tolist()
    ]
    np.testing.assert_allclose(probabilities, 1 - np.array(QUANTILE_LEVELS), atol=1e-4)


def test_exceedance_probability_falls_as_the_threshold_rises():
    probabilities = [
        compute_exceedance_probability(QUANTILES, threshold).item()
        for threshold in np.linspace(0.01, 3, 50)
    ]
    assert (np.diff(probabilities) < 0).all()
