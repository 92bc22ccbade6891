"""Verified reforecasts of one step: the data that post-processing is fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.state import State
from aerosolcast.features.array_ops import LOG_OFFSET, Array, fill_nan
from aerosolcast.postprocessing.uncalibrated_forecast import UncalibratedForecast

# Neighbouring cells are correlated, so a date counts as the square root of its cells, up to this.
_MAX_INDEPENDENT_CELLS_PER_DATE = 8.0
# An outcome beyond this many of its season's standard deviations is down-weighted.
_OUTLIER_STD_COUNT = 8
_MIN_LOG_STD = 0.2


@dataclass
class CalibrationSamples:
    """Reforecasts of one step, paired with what was then observed.

    Attributes:
        issue_periods: The period at whose start each reforecast was issued.
        moments: (issue, column, column): the weighted sums of the products of the columns, over
            all the sampled cells.
        forecast: The reforecasts on (issue, cell), for a subsample of those cells.
        observed: (issue, cell): the observed mean of the step.
        weights: (issue, cell): area times coverage, and 0 where there is no pair.
    """

    issue_periods: PeriodArray
    moments: Array
    forecast: UncalibratedForecast
    observed: Array
    weights: Array

    @classmethod
    def from_pairs(
        cls,
        issue_periods: PeriodArray,
        forecast: UncalibratedForecast,
        observed: Array,
        weights: Array,
        max_cell_count: int,
    ) -> Self:
        """Compute the moments, and keep the pairs of at most `max_cell_count` cells.

        Dates without any pair are dropped.
        """
        outcome = observed - forecast.base
        weights = weights * np.isfinite(outcome)
        outcome = fill_nan(outcome)
        # Weights as in Huber's loss, so that one extreme event cannot decide the fit for years.
        _, log_std = forecast.log_climatology
        outlier_limit = (
            _OUTLIER_STD_COUNT * (forecast.base + LOG_OFFSET) * log_std.clip(_MIN_LOG_STD)
        )
        outlier_ratio = np.fmax(np.abs(outcome) / outlier_limit, 1)
        robust_weights = scale_to_independent_count(weights) / outlier_ratio

        columns = np.concatenate([forecast.columns, [outcome, np.ones_like(outcome)]])
        columns = columns.swapaxes(0, 1)  # (issue, column, cell)
        moments = (columns * robust_weights[:, None]) @ columns.swapaxes(1, 2)
        samples = cls(issue_periods, moments, forecast, observed, weights)
        return samples.select(weights.any(axis=1), max_cell_count)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join batches along the issue axis."""
        return cls(
            np.concatenate([batch.issue_periods for batch in batches]),
            np.concatenate([batch.moments for batch in batches]),
            UncalibratedForecast.concatenate_issues([batch.forecast for batch in batches]),
            np.concatenate([batch.observed for batch in batches]),
            np.concatenate([batch.weights for batch in batches]),
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Return the samples that `get_state` was called on."""
        fields: State = state | {"forecast": UncalibratedForecast(**state["forecast"])}
        return cls(**fields)

    def get_state(self) -> State:
        """Return the arrays by name."""
        return vars(self) | {"forecast": vars(self.forecast)}

    def select(self, is_selected: np.ndarray, max_cell_count: int | None = None) -> Self:
        """Return the selected issue dates, on at most `max_cell_count` evenly spaced cells.

        The dates are sorted, so that no sum depends on which thread finished its reforecast first.
        """
        rows = np.flatnonzero(is_selected)
        rows = rows[self.issue_periods[rows].argsort()]
        cell_stride = 1
        if max_cell_count:
            cell_stride = math.ceil(self.weights.shape[1] / max_cell_count)

        def select_pairs(values: Array) -> Array:
            return values[..., ::cell_stride].take(rows, axis=-2)

        return type(self)(
            self.issue_periods[rows],
            self.moments[rows],
            self.forecast.map_arrays(select_pairs),
            select_pairs(self.observed),
            select_pairs(self.weights),
        )


def scale_to_independent_count(weights: Array) -> Array:
    """Rescale (issue, cell) weights, so that each date's sum is its effective sample size."""
    total = weights.sum(axis=1, keepdims=True)
    effective_count = np.minimum(np.minimum(total, np.sqrt(total)), _MAX_INDEPENDENT_CELLS_PER_DATE)
    return weights * (effective_count / (total + np.float32(1e-12)))
