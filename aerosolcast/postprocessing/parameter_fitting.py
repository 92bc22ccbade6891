"""Fit the blend's weights and the quantiles' calibration to verified reforecasts."""

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.features.array_ops import Array, to_log_aot
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.seasons import DAYS_PER_YEAR
from aerosolcast.postprocessing.blending import add_external_weights, fit_blend_weights
from aerosolcast.postprocessing.calibrated_forecast import PostprocessingParameters
from aerosolcast.postprocessing.calibration_samples import (
    CalibrationSamples,
    scale_to_independent_count,
)
from aerosolcast.postprocessing.predictor_index import PredictorIndex
from aerosolcast.postprocessing.quantiles import compute_normal_score, fit_calibration_matrix

_FOLD_COUNT = 12
# A sample's weight is a Gaussian kernel of its distance in the year from the fit, plus a constant.
_SEASON_KERNEL_DAYS = 40.0
_ALL_YEAR_WEIGHT_IN_BLEND = 0.4
_ALL_YEAR_WEIGHT_IN_CALIBRATION = 0.04
# A model's errors are too small on the dates that it was trained on.
_IN_SAMPLE_WEIGHT = 0.3


class ParameterFitter:
    """Fits every forecaster's `PostprocessingParameters`. It holds no running state."""

    def __init__(self, reader: FrameReader, index: PredictorIndex, span: int) -> None:
        self._reader = reader
        self._index = index
        self._span = span
        periods = np.arange(reader.start, reader.end + 1)
        # By forecaster, for each issue period of the record.
        self._reliabilities = [
            np.where(forecaster.is_in_sample(reader, periods), _IN_SAMPLE_WEIGHT, 1)
            for forecaster in index.forecasters
        ]

    def get_prior_parameters(self) -> list[PostprocessingParameters]:
        """Return each forecaster's parameters before any reforecast has been verified."""
        column_count = len(self._index.names)
        no_moments = np.zeros((1, column_count, column_count))
        no_scores = np.zeros(0, np.float32)
        prior_matrix = fit_calibration_matrix(no_scores, weights=no_scores)
        parameters = []
        for forecaster_index in range(len(self._index.forecasters)):
            weights = self._fit_weights(forecaster_index, no_moments, reliability=1.0)
            matrices = np.stack([prior_matrix] * len(weights))
            parameters.append(PostprocessingParameters(weights, matrices))
        return parameters

    def fit(self, samples: CalibrationSamples, fit_period: int) -> list[PostprocessingParameters]:
        """Return each forecaster's parameters, favouring the season of `fit_period`."""
        season_weights = self._compute_season_weights(samples.issue_periods, fit_period)
        is_in_fold = self._assign_folds(samples.issue_periods, fit_period)
        flat_moments = samples.moments.reshape(len(samples.issue_periods), -1)
        pairs = _Pairs(samples, self._reader.saturation)

        parameters = []
        for forecaster_index, reliabilities in enumerate(self._reliabilities):
            reliabilities = reliabilities[samples.issue_periods - self._reader.start]
            fold_weights = is_in_fold * (season_weights + _ALL_YEAR_WEIGHT_IN_BLEND) * reliabilities
            fold_moments = fold_weights.astype(np.float32) @ flat_moments
            fold_moments = fold_moments.reshape(-1, *samples.moments.shape[1:]).astype(float)
            weights = self._fit_weights(forecaster_index, fold_moments, reliabilities.mean())

            date_weights = (season_weights + _ALL_YEAR_WEIGHT_IN_CALIBRATION) * reliabilities
            quantile_source = self._index.get_quantile_source(forecaster_index)
            matrices = pairs.fit_calibration(weights, quantile_source, date_weights)
            parameters.append(PostprocessingParameters(weights, matrices))
        return parameters

    def _fit_weights(self, forecaster_index: int, moments: np.ndarray, reliability: float) -> Array:
        """Return (variant, column): without the external predictors and, if they apply, with."""
        weights = fit_blend_weights(self._index, forecaster_index, moments, reliability)
        variants = [weights]
        if forecaster_index < self._index.corrected_count:
            variants.append(add_external_weights(self._index, forecaster_index, weights, moments))
        return np.array(variants, np.float32)

    def _compute_season_weights(self, issue_periods: PeriodArray, fit_period: int) -> Array:
        ages = fit_period - issue_periods
        age_days = ages * DAYS_PER_YEAR / self._reader.cadence.periods_per_year
        days_apart_in_year = (age_days + DAYS_PER_YEAR / 2) % DAYS_PER_YEAR - DAYS_PER_YEAR / 2
        kernel = np.exp(-0.5 * (days_apart_in_year / _SEASON_KERNEL_DAYS) ** 2)
        return kernel / self._span**0.5  # The spans of nearby dates overlap.

    def _assign_folds(self, issue_periods: PeriodArray, fit_period: int) -> np.ndarray:
        """Return a (fold, issue) mask. Consecutive dates are correlated, so they share a fold."""
        history_length = fit_period - self._reader.start
        quarter_length = self._reader.cadence.periods_per_year // 4
        run_length = np.clip(history_length // (2 * _FOLD_COUNT), 1, quarter_length)
        folds = issue_periods // max(run_length, self._span) % _FOLD_COUNT
        return folds == np.arange(_FOLD_COUNT)[:, None]


class _Pairs:
    """The (issue, cell) entries of some samples that have both a forecast and an observation."""

    def __init__(self, samples: CalibrationSamples, saturation: float) -> None:
        self._forecast = samples.forecast
        self._saturation = saturation
        self._indices = np.flatnonzero(samples.weights)
        self._independent_counts = scale_to_independent_count(samples.weights)
        self._log_observed = to_log_aot(self._select(samples.observed))
        self._quantile_offsets = self._select(samples.forecast.quantile_offsets)
        self._has_external_data = self._select(samples.forecast.has_external_data)

    def fit_calibration(self, weights: Array, quantile_source: int, date_weights: Array) -> Array:
        """Return a calibration matrix for each variant of the blend's `weights`."""
        pair_weights = self._select(self._independent_counts * date_weights[:, None])
        matrices = [self._fit_matrix(weights[0], quantile_source, pair_weights)]
        if len(weights) > 1:
            external_pair_weights = pair_weights * self._has_external_data
            matrices.append(self._fit_matrix(weights[1], quantile_source, external_pair_weights))
        return np.stack(matrices)

    def _fit_matrix(self, weights: Array, quantile_source: int, pair_weights: Array) -> Array:
        means = self._select(self._forecast.compute_mean(weights[None])).clip(0, self._saturation)
        log_errors = self._log_observed - to_log_aot(means)
        scores = compute_normal_score(self._quantile_offsets[quantile_source], log_errors)
        return fit_calibration_matrix(scores, pair_weights)

    def _select(self, values: Array) -> Array:
        """Return (..., pair) from (..., issue, cell)."""
        return values.reshape(*values.shape[:-2], -1).take(self._indices, axis=-1)
