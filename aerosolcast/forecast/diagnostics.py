"""What the calibration hindcast shows about the latest forecast: its metrics and its weights."""

from dataclasses import dataclass
from math import prod

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.state import State
from aerosolcast.features.array_ops import Array
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.postprocessing.calibrated_forecast import CalibratedForecast, apply_parameters
from aerosolcast.postprocessing.calibration_samples import CalibrationSamples
from aerosolcast.postprocessing.calibrator import OnlineCalibrator
from aerosolcast.postprocessing.external_predictors import PredictorFit
from aerosolcast.postprocessing.partial_period import PartialPeriodUpdate
from aerosolcast.verification.metrics import compute_metric_attributes

METRICS_ABSENT_REASON = "metrics_absent_reason"
IN_SAMPLE_REASON = "the model was trained on the input's dates"

_MIN_SCORED_DATES = 3
_MAX_SCORED_DATES = 48  # Or a year's periods, if that is more.
_MAX_REFIT_COUNT = 12


class BlankPeriods:
    """Records which periods have no observation anywhere.

    Attributes:
        is_blank: One flag for each frame added so far.
    """

    def __init__(self) -> None:
        self.is_blank = np.zeros(0, bool)

    def add_frames(self, frames: Array) -> np.ndarray:
        """Record the next (frame, *space) frames, and return their flags."""
        is_blank = np.isnan(np.fmax.reduce(frames.reshape(len(frames), -1), axis=1))
        self.is_blank = np.concatenate([self.is_blank, is_blank])
        return is_blank

    def get_state(self) -> State:
        return {"is_blank": self.is_blank}

    def set_state(self, state: State) -> None:
        self.is_blank = state["is_blank"]


@dataclass(frozen=True)
class ForecastDiagnostics:
    """The facts about a run that the latest forecast's attributes and notes report.

    Attributes:
        metrics: The scores of the reforecasts' first step, or `METRICS_ABSENT_REASON`.
        model_weight: The weight of the main model's own mean in the first step, from 0 to 1.
        predictor_fits: The fit of each external predictor, in the plan's order.
        is_blank: Whether each period of the record has no observation anywhere.
        partial_day_count: The elapsed days of the partial period that was used, or 0.
    """

    metrics: dict[str, float | str]
    model_weight: float
    predictor_fits: list[PredictorFit]
    is_blank: np.ndarray
    partial_day_count: int


def compute_diagnostics(
    calibrator: OnlineCalibrator,
    blank_periods: BlankPeriods,
    partial_period: PartialPeriodUpdate | None,
) -> ForecastDiagnostics:
    """Return the diagnostics, from a calibrator that has been given the whole record."""
    index = calibrator.index
    first_step_parameters = calibrator.get_parameters(calibrator.reader.end)[0]
    weights = first_step_parameters[0].weights  # The main model's.
    fit_period = int(calibrator.schedule.get_fit_periods(calibrator.reader.end))
    samples = calibrator.collect_samples(0, fit_period)

    model_weight = 0.0
    if 0 in index.model_indices:
        model_weight = float(np.clip(index.get_model_vector(0) @ weights[0], 0, 1))

    predictor_fits = []
    for predictor_index, columns in enumerate(index.external_columns):
        column_weights = (index.get_external_vectors(columns, 0) @ weights[-1]).tolist()
        verified_date_count = 0
        if samples is not None:
            availability = samples.forecast.external_availability[predictor_index]
            has_pair = (availability * samples.weights).any(axis=1)
            is_verified = samples.issue_periods + calibrator.span <= fit_period
            verified_date_count = int((has_pair & is_verified).sum())
        weights_by_name = dict(zip(columns.prior_weights, column_weights, strict=True))
        predictor_fits.append(PredictorFit(weights_by_name, verified_date_count))

    return ForecastDiagnostics(
        metrics=compute_reforecast_metrics(calibrator, samples, fit_period),
        model_weight=model_weight,
        predictor_fits=predictor_fits,
        is_blank=blank_periods.is_blank,
        partial_day_count=partial_period.elapsed_day_count if partial_period else 0,
    )


def compute_reforecast_metrics(
    calibrator: OnlineCalibrator, samples: CalibrationSamples | None, fit_period: int
) -> dict[str, float | str]:
    """Return the scores of recent reforecasts that training never saw, or why there are none.

    Args:
        samples: The first step's samples at `fit_period`, the period of the last fit.
    """
    reader = calibrator.reader
    periods = np.zeros(0, np.int64) if samples is None else np.sort(samples.issue_periods)
    has_full_window = periods >= reader.start + WINDOW_LENGTH
    periods = periods[has_full_window & calibrator.schedule.is_selected(periods, fit_period)]
    if samples is None or len(periods) < _MIN_SCORED_DATES:
        return {
            METRICS_ABSENT_REASON: f"a hindcast needs {_MIN_SCORED_DATES} observed periods after "
            f"the first {WINDOW_LENGTH}, and the input has {len(periods)}"
        }

    model = calibrator.index.forecasters[0]
    last_periods = periods + calibrator.span - 1
    is_in_sample = model.is_in_sample(reader, periods) | model.is_in_sample(reader, last_periods)
    max_date_count = max(_MAX_SCORED_DATES, reader.cadence.periods_per_year)
    periods = periods[~is_in_sample][-max_date_count:]
    if len(periods) < _MIN_SCORED_DATES:
        return {METRICS_ABSENT_REASON: IN_SAMPLE_REASON}

    scored = samples.select(np.isin(samples.issue_periods, periods))
    forecasts = _postprocess_reforecasts(calibrator, samples, scored, periods, fit_period)
    observed = np.where(scored.weights > 0, scored.observed, np.float32(np.nan))
    sampled_cell_count = observed.shape[1]
    total_cell_count = prod(reader.space.shape)
    description = f"{reader.description}; {len(periods)} one-step hindcasts"
    if sampled_cell_count < total_cell_count:
        description += f" on a sample of up to {sampled_cell_count} cells"
    return {
        **compute_metric_attributes(forecasts, observed, scored.weights, total_cell_count),
        "metrics_period": reader.format_period_range(periods[0], periods[-1] + calibrator.span),
        "metrics_data": description,
    }


def _postprocess_reforecasts(
    calibrator: OnlineCalibrator,
    samples: CalibrationSamples,
    scored: CalibrationSamples,
    periods: PeriodArray,
    fit_period: int,
) -> dict[str, CalibratedForecast]:
    """Return each forecaster's calibrated forecasts of `scored`, by name, the main model's first.

    `periods` are split into groups, and each group's parameters are fitted to those of `samples`
    whose outcomes were known at its first date.
    """
    groups = np.array_split(periods, min(_MAX_REFIT_COUNT, len(periods)))
    refit_periods = [group[0] for group in groups]
    refits = [
        calibrator.fit_step(samples, 0, refit_period, selection_period=fit_period)
        for refit_period in refit_periods
    ]
    refit_indices = np.searchsorted(refit_periods, scored.issue_periods, "right") - 1

    forecasts = {}
    for forecaster_index, forecaster in enumerate(calibrator.index.forecasters):
        distribution = apply_parameters(
            scored.forecast,
            calibrator.index.get_quantile_source(forecaster_index),
            [refits[refit_index][forecaster_index] for refit_index in refit_indices],
        )
        # The main model is unnamed, since it may itself be one of the reference forecasts.
        name = forecaster.name if forecaster_index else ""
        forecasts[name] = CalibratedForecast.from_distribution(
            distribution, scored.forecast, calibrator.reader.saturation, window_shape=(-1,)
        )
    return forecasts
