"""Fit the weights of the blend from the moments of earlier reforecasts.

`moments` has the shape (fold, column, column). For each cross-validation fold of dates, it holds
the weighted sums of the products of the columns of `PredictorIndex`. A weight of 1 is one
independent observation.
"""

from typing import NamedTuple

import numpy as np

from aerosolcast.models.baselines import DAMPED_ANOMALY, REGRESSION, Baseline
from aerosolcast.postprocessing.predictor_index import (
    CONSTANT_COLUMN,
    OUTCOME_COLUMN,
    PredictorIndex,
)

# Ridge penalties, in independent observations.
_BASELINE_RIDGE_PENALTY = 6.0
_CORRECTION_RIDGE_PENALTY = 150.0
# The penalty also grows with the observations, since they are never quite independent.
_RIDGE_PENALTY_PER_OBSERVATION = 0.01

# These keep the ratios finite where there are no observations.
_SQUARES_EPSILON = 1e-9
_COUNT_EPSILON = 1e-6


class ShrinkagePrior(NamedTuple):
    """The normal prior of the share by which weights move toward a candidate."""

    mean: float
    std: float


_BASELINE_PRIORS = (
    (REGRESSION, ShrinkagePrior(mean=0.15, std=0.2)),
    (DAMPED_ANOMALY, ShrinkagePrior(mean=0.15, std=0.15)),
)
_CORRECTION_PRIOR = ShrinkagePrior(mean=0.2, std=0.3)


def fit_blend_weights(
    index: PredictorIndex, forecaster_index: int, moments: np.ndarray, reliability: float = 1.0
) -> np.ndarray:
    """Return one forecaster's weight for each column, without the external predictors.

    A network starts with all the weight on its own mean. The weights then move toward the
    regression baseline, toward damped persistence, and toward the network with its own errors
    regressed out, each as far as cross-validation supports.

    Args:
        reliability: Below 1 where the network was trained on the dates of `moments`, so that its
            errors there are too small. It narrows the priors of the first two moves.
    """
    forecaster = index.forecasters[forecaster_index]
    total_moments = moments.sum(axis=0)
    if isinstance(forecaster, Baseline):
        return _fit_baseline_weights(index, forecaster, total_moments)
    model_vector = index.get_model_vector(forecaster_index)
    if not forecaster.allows_blending:
        return model_vector

    # One row of weights is fitted without each fold, and the last row with all of them.
    training_moments = np.concatenate([total_moments - moments, [total_moments]])
    weights = np.broadcast_to(model_vector, training_moments.shape[:-1])
    for baseline, prior in _BASELINE_PRIORS:
        baseline_weights = _fit_baseline_weights(index, baseline, training_moments)
        narrowed_prior = ShrinkagePrior(prior.mean, prior.std * reliability)
        weights = shrink_weights(weights, baseline_weights, moments, narrowed_prior)
    regressors = index.get_unit_vectors(*REGRESSION.fitted_predictors)
    directions = np.concatenate([regressors, [model_vector]])
    corrected_weights = fit_ridge(weights, directions, training_moments, _CORRECTION_RIDGE_PENALTY)
    return shrink_weights(weights, corrected_weights, moments, _CORRECTION_PRIOR)[-1]


def add_external_weights(
    index: PredictorIndex, forecaster_index: int, weights: np.ndarray, moments: np.ndarray
) -> np.ndarray:
    """Return `weights` with each external predictor fitted, in turn, to the remaining errors."""
    total_moments = moments.sum(axis=0)
    for columns in index.external_columns:
        directions = index.get_external_vectors(columns, forecaster_index)
        prior_weights = weights + np.array(list(columns.prior_weights.values())) @ directions
        weights = fit_ridge(prior_weights, directions, total_moments, columns.ridge_penalty)
    return weights


def fit_ridge(
    initial_weights: np.ndarray, directions: np.ndarray, moments: np.ndarray, ridge_penalty: float
) -> np.ndarray:
    """Return the weights after a ridge regression of their residuals along `directions`.

    The result is w + Dᵀβ, with β = (D M Dᵀ + (λ + n/100) σ² I)⁻¹ D M (outcome − w), where w is
    `initial_weights`, D is `directions` on (direction, column), M is `moments` of n observations
    on (..., column, column), λ is `ridge_penalty`, and σ² is the outcome's mean square.
    """
    projected = directions @ moments
    residuals = projected[..., OUTCOME_COLUMN] - (projected @ initial_weights[..., None])[..., 0]
    outcome_squares = moments[..., OUTCOME_COLUMN, OUTCOME_COLUMN] + _SQUARES_EPSILON
    count = moments[..., CONSTANT_COLUMN, CONSTANT_COLUMN] + _COUNT_EPSILON
    penalty = (ridge_penalty / count + _RIDGE_PENALTY_PER_OBSERVATION) * outcome_squares
    gram_matrix = projected @ directions.T + penalty[..., None, None] * np.eye(len(directions))
    coefficients = np.linalg.solve(gram_matrix, residuals[..., None])[..., 0]
    return initial_weights + coefficients @ directions


def shrink_weights(
    weights: np.ndarray, candidate: np.ndarray, moments: np.ndarray, prior: ShrinkagePrior
) -> np.ndarray:
    """Return `weights + share * (candidate - weights)`, with a cross-validated share in [0, 1].

    `weights` and `candidate` have one row fitted without each fold of `moments`, and a last row
    fitted with all. On the held-out folds, least squares estimates the share as m, with a variance
    v from its scatter between folds. The share is the posterior mean,
    prior.mean + (m − prior.mean) prior.std² / (prior.std² + v).
    """
    change = (candidate - weights)[:-1]
    error = np.eye(moments.shape[-1])[OUTCOME_COLUMN] - weights[:-1]

    def sum_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return each fold's sum of the products of two linear combinations of the columns."""
        return ((moments @ left[..., None])[..., 0] * right).sum(axis=-1)

    fold_covariances = sum_products(change, error)
    fold_change_squares = sum_products(change, change)
    change_squares = max(fold_change_squares.sum(), 1e-12)
    estimate = fold_covariances.sum() / change_squares

    count = moments[:, CONSTANT_COLUMN, CONSTANT_COLUMN].sum() + _COUNT_EPSILON
    error_variance = (sum_products(error, error).sum() + _SQUARES_EPSILON) / count
    fold_scatter = np.sum((fold_covariances - estimate * fold_change_squares) ** 2)
    # A quarter of the least-squares variance is the floor, for folds that agree by coincidence.
    variance = fold_scatter / change_squares**2 + error_variance / change_squares / 4

    share = prior.mean + (estimate - prior.mean) * prior.std**2 / (prior.std**2 + variance)
    return weights + np.clip(share, 0, 1) * (candidate - weights)


def _fit_baseline_weights(
    index: PredictorIndex, baseline: Baseline, moments: np.ndarray
) -> np.ndarray:
    """Return a baseline's weights on (..., column), from `moments` on (..., column, column)."""
    weights = np.zeros(moments.shape[:-1])
    if baseline.fixed_predictor:
        weights += index.get_unit_vectors(baseline.fixed_predictor)[0]
    if not baseline.fitted_predictors:
        return weights
    directions = index.get_unit_vectors(*baseline.fitted_predictors)
    weights = fit_ridge(weights, directions, moments, _BASELINE_RIDGE_PENALTY)
    if len(baseline.fitted_predictors) == 1:  # A damping coefficient, which lies in [0, 1].
        return weights.clip(0, 1)
    return weights
