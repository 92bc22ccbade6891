"""The model and post-processing stages, for a part of a run that can be sent to a worker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.features.array_ops import Array
from aerosolcast.forecast.diagnostics import ForecastDiagnostics
from aerosolcast.forecast.tile_state import ModelInputs
from aerosolcast.models.baselines import REFERENCE_FORECASTERS
from aerosolcast.postprocessing.calibrated_forecast import CalibratedForecast, apply_parameters
from aerosolcast.postprocessing.calibrator import ParametersByStep
from aerosolcast.postprocessing.partial_period import PartialPeriodUpdate
from aerosolcast.postprocessing.predictor_index import PredictorIndex
from aerosolcast.postprocessing.uncalibrated_forecast import UncalibratedForecast

# An external forecast is scored as a reference only where it covers this much of a step.
_MIN_REFERENCE_COVERAGE = 0.5


class StepForecasts(NamedTuple):
    """One step of a task's forecasts."""

    step: int  # Counted from 0.
    valid_periods: PeriodArray  # The step's first period, for each issue date.
    forecasts: list[CalibratedForecast]  # By forecaster.


@dataclass(frozen=True)
class ForecastTask:
    """Forecasts from consecutive issue dates on a rectangle of cells, with all that they need.

    Attributes:
        window: The slices of the space that it covers.
        inputs: The features and the external predictors' values.
        index: The forecasters, and the columns of the blend.
        parameters: The fitted post-processing, for each issue date.
        span: The number of periods that each step averages.
        saturation: The highest AOT that the source can report.
        is_latest: Whether it is issued at the end of the record. The others are the hindcast's.
        partial_period: The observed part of a latest task's first period, if there is one.
        diagnostics: What the calibration hindcast showed. The first latest task always has it.
    """

    window: tuple[slice, ...]
    inputs: ModelInputs
    index: PredictorIndex
    parameters: Sequence[ParametersByStep]
    span: int
    saturation: float
    is_latest: bool = False
    partial_period: PartialPeriodUpdate | None = None
    diagnostics: ForecastDiagnostics | None = None

    @property
    def issue_periods(self) -> PeriodArray:
        """The issue periods, in ascending order."""
        return self.inputs.features.issue_periods

    @property
    def window_shape(self) -> tuple[int, ...]:
        """The size of `window` along each dimension of the space."""
        return tuple(axis.stop - axis.start for axis in self.window)

    def iter_steps(self, forecaster_count: int | None = None) -> Iterator[StepForecasts]:
        """Run the models, and yield each step's post-processed forecasts.

        Args:
            forecaster_count: Post-process only this many forecasters, from the first.
        """
        uncalibrated = run_models(self.inputs, self.index, self.span)
        forecasters = self.index.forecasters[:forecaster_count]
        first_step_means: dict[int, Array] = {}
        for step in range(len(uncalibrated.base)):
            step_forecast = uncalibrated.select_step(step)
            forecasts = []
            for forecaster_index, forecaster in enumerate(forecasters):
                distribution = apply_parameters(
                    step_forecast,
                    self.index.get_quantile_source(forecaster_index),
                    [fitted[step][forecaster_index] for fitted in self.parameters],
                )
                if self.partial_period and forecaster not in REFERENCE_FORECASTERS:
                    first_mean = first_step_means.setdefault(forecaster_index, distribution.mean)
                    distribution = self.partial_period.apply(
                        distribution, first_mean, self.inputs.features, step, self.span
                    )
                forecasts.append(
                    CalibratedForecast.from_distribution(
                        distribution, step_forecast, self.saturation, self.window_shape
                    )
                )
            yield StepForecasts(step, self.issue_periods + step * self.span, forecasts)

    def compute_external_forecasts(self, step: int) -> dict[str, Array]:
        """Return the raw mean of a step on (issue, *window), for each predictor that has one."""
        leads = slice(step * self.span, (step + 1) * self.span)
        means = {}
        for columns, inputs in zip(
            self.index.external_columns, self.inputs.external_inputs, strict=True
        ):
            if inputs.raw_forecast is None:
                continue
            availability = inputs.availability[leads]
            weighted_sum = np.nansum(inputs.raw_forecast[leads] * availability, axis=0)
            is_covered = availability.mean(axis=0) >= _MIN_REFERENCE_COVERAGE
            total_weight = np.where(is_covered, availability.sum(axis=0), np.float32(np.nan))
            means[columns.name] = (weighted_sum / total_weight).reshape(-1, *self.window_shape)
        return means


def run_models(inputs: ModelInputs, index: PredictorIndex, span: int) -> UncalibratedForecast:
    """Run the model stage, for a task or for a reforecast."""
    raw_forecasts = {
        forecaster_index: index.forecasters[forecaster_index].predict(inputs.features)
        for forecaster_index in index.model_indices
    }
    return UncalibratedForecast.from_raw_forecasts(
        inputs.features, raw_forecasts, inputs.external_inputs, index, span
    )
