"""The input of post-processing: every column and raw quantile of some forecasts, by step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aerosolcast.features.array_ops import Array
from aerosolcast.features.cell_features import CellFeatures, shrink_moments
from aerosolcast.models.baselines import PREDICTORS
from aerosolcast.models.forecaster import RawForecast
from aerosolcast.postprocessing.external_predictors import PredictorInputs
from aerosolcast.postprocessing.predictor_index import PredictorIndex

# The prior correlation between the anomalies of the periods in one span.
_WITHIN_SPAN_CORRELATION = 0.3


@dataclass(frozen=True)
class UncalibratedForecast:
    """All that is known of some forecasts before the fitted parameters are applied.

    Every array ends in (step, issue, cell), or in (issue, cell) after `select_step`.

    Attributes:
        base: The seasonal base that the columns depart from. NaN where a cell cannot be forecast.
        columns: (column, ...): the predictors, in the order of `PredictorIndex`.
        quantile_offsets: (source, level, ...): the logarithm of each quantile over the mean.
            `PredictorIndex.get_quantile_source` gives a forecaster's source.
        log_climatology: (2, ...): the season's mean and standard deviation of log AOT.
        external_availability: (predictor, ...): 1 from the first period for which each external
            predictor has data, and otherwise 0.
    """

    base: Array
    columns: Array
    quantile_offsets: Array
    log_climatology: Array
    external_availability: Array

    @classmethod
    def from_raw_forecasts(
        cls,
        features: CellFeatures,
        raw_forecasts: Mapping[int, RawForecast],
        external_inputs: Sequence[PredictorInputs],
        index: PredictorIndex,
        span: int,
    ) -> Self:
        """Compute the columns, and average all values over the periods of each step.

        Args:
            raw_forecasts: The forecast of each of `index.model_indices`.
            external_inputs: The inputs of each of `index.external_columns`.
        """
        averager = _StepAverager(features.forecast_shape, span)
        base = averager.average(
            np.where(features.is_forecastable, features.base, np.float32(np.nan))
        )
        availability = np.zeros((len(external_inputs), *averager.step_shape), np.float32)
        for predictor_index, inputs in enumerate(external_inputs):
            cumulative_availability = np.cumsum(inputs.availability, axis=0)
            availability[predictor_index] = averager.average(cumulative_availability) > 0
        return cls(
            base,
            _compute_columns(features, raw_forecasts, external_inputs, index, averager),
            _compute_quantile_offsets(features, raw_forecasts, averager),
            _compute_log_climatology(features, averager) + (base - base),  # NaN where `base` is.
            availability,
        )

    @classmethod
    def concatenate_issues(cls, forecasts: Sequence[Self]) -> Self:
        """Join forecasts along the issue axis."""
        fields = zip(*(vars(forecast).values() for forecast in forecasts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-2) for arrays in fields))

    @property
    def normal(self) -> Array:
        """The mean of the target season."""
        return self.base + self.columns[list(PREDICTORS).index("normal")]

    @property
    def has_external_data(self) -> Array:
        """Whether any external predictor has data."""
        return self.external_availability.any(axis=0)

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """Return a forecast of `function` applied to each array."""
        return type(self)(*map(function, vars(self).values()))

    def select_step(self, step: int, issues: slice | np.ndarray = slice(None)) -> Self:
        """Return one step, of the issue dates that `issues` indexes."""
        return self.map_arrays(lambda values: values[..., step, :, :][..., issues, :])

    def compute_mean(self, weights: Array) -> Array:
        """Return one step's blended mean, from `weights` on (1 or issue, column)."""
        # A baseline uses few columns, so only the range that has any weight is multiplied.
        used = np.flatnonzero(weights[:, : len(self.columns)].any(axis=0))
        used_range = slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)
        columns = self.columns[used_range].swapaxes(0, 1)
        return self.base + (weights[:, None, used_range] @ columns)[:, 0]


@dataclass(frozen=True)
class _StepAverager:
    """Averages values on (..., lead, issue, cell) over the `span` leads of each step."""

    lead_shape: tuple[int, ...]
    span: int

    @property
    def step_shape(self) -> tuple[int, ...]:
        return (self.lead_shape[0] // self.span, *self.lead_shape[1:])

    @property
    def variance_ratio(self) -> float:
        """The prior variance of a step's mean, over that of one period."""
        return (1 + (self.span - 1) * _WITHIN_SPAN_CORRELATION) / self.span

    def average(self, values: Array) -> Array:
        if self.span == 1:
            return values
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, self.lead_shape))
        by_step = values.reshape(*values.shape[:-3], -1, self.span, *self.lead_shape[1:])
        return by_step.mean(axis=-3)


def _compute_columns(
    features: CellFeatures,
    raw_forecasts: Mapping[int, RawForecast],
    external_inputs: Sequence[PredictorInputs],
    index: PredictorIndex,
    averager: _StepAverager,
) -> Array:
    """Return (column, step, issue, cell), in the order of `index.names`."""
    columns = np.zeros((index.predictor_count, *averager.step_shape), np.float32)
    unfilled_columns = iter(columns)
    for compute_predictor in PREDICTORS.values():
        next(unfilled_columns)[...] = averager.average(compute_predictor(features))
    for raw_forecast in raw_forecasts.values():
        next(unfilled_columns)[...] = averager.average(raw_forecast.mean - features.base)
    for forecaster_index in range(index.corrected_count):
        model_mean = None
        if forecaster_index in raw_forecasts:
            model_mean = raw_forecasts[forecaster_index].mean
        for inputs in external_inputs:
            for column in inputs.compute_columns(features, model_mean):
                next(unfilled_columns)[...] = averager.average(column)
    return columns


def _compute_quantile_offsets(
    features: CellFeatures, raw_forecasts: Mapping[int, RawForecast], averager: _StepAverager
) -> Array:
    sources = [RawForecast.from_mean(features.base, features), *raw_forecasts.values()]
    offsets = np.stack([averager.average(source.quantile_offsets) for source in sources])
    if averager.span > 1:
        offsets *= np.float32(averager.variance_ratio**0.5)
    return offsets


def _compute_log_climatology(features: CellFeatures, averager: _StepAverager) -> Array:
    """Return the season's mean and standard deviation of the logarithm of a step's mean AOT."""
    log_mean, log_variance = (averager.average(moment) for moment in features.log_moments)
    if features.span_sums:
        # The sums hold a span once for each period that it ends in, so their entries overlap.
        overlap = min(averager.span, features.cadence.periods_per_year / 12)
        count, total, squares = (sums / overlap for sums in features.span_sums)
        # Averaging keeps the mean of a lognormal variable, and reduces its variance.
        prior_mean = log_mean + log_variance * (1 - averager.variance_ratio) / 2
        prior_variance = log_variance * averager.variance_ratio
        log_mean, log_variance = shrink_moments(count, total, squares, prior_mean, prior_variance)
    return np.stack([log_mean, np.sqrt(log_variance)])
