"""The online calibrator: it verifies reforecasts as frames arrive, and fits post-processing.

A fit uses only the outcomes that were known at its date, so a hindcast sees no later data than
the forecast of the same date would.
"""

import math
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Self

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.state import State
from aerosolcast.features.array_ops import Array, fill_nan
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.postprocessing.calibrated_forecast import PostprocessingParameters
from aerosolcast.postprocessing.calibration_samples import CalibrationSamples
from aerosolcast.postprocessing.parameter_fitting import ParameterFitter
from aerosolcast.postprocessing.predictor_index import PredictorIndex
from aerosolcast.postprocessing.schedule import ReforecastSchedule
from aerosolcast.postprocessing.uncalibrated_forecast import UncalibratedForecast

# The parameters of one fit, by step and then by forecaster.
type ParametersByStep = list[list[PostprocessingParameters]]

# About how many (issue, cell) pairs the quantiles are calibrated on.
_CALIBRATION_PAIR_COUNT = 10_000


@dataclass
class PendingReforecast:
    """Reforecasts on a sample of cells, whose outcomes are not all known yet.

    Attributes:
        issue_periods: The issue periods, in ascending order.
        cell_indices: The sampled cells of the flattened space.
        area_weights: Each cell's weight. It is 0 for a repeat that only pads the sample.
        forecast: The reforecasts, which another thread may still be computing.
        observation_sums: (3, step, issue, cell): the sums of the observed values, their count and
            their coverage.
        verified_until: The outcomes that were known at the start of this period are among the
            calibrator's samples.
    """

    issue_periods: PeriodArray
    cell_indices: np.ndarray
    area_weights: Array
    forecast: Future[UncalibratedForecast]
    observation_sums: Array
    verified_until: int

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Return the reforecasts that `get_state` was called on."""
        forecast: Future[UncalibratedForecast] = Future()
        forecast.set_result(UncalibratedForecast(**state["forecast"]))
        fields: State = {**state, "forecast": forecast}
        fields["verified_until"] = int(state["verified_until"])
        return cls(**fields)

    def get_state(self) -> State:
        """Wait for the reforecasts, and return the arrays by name."""
        return vars(self) | {"forecast": vars(self.forecast.result())}


class OnlineCalibrator:
    """Fits post-processing at any date up to the frames that it has been given.

    Give it each reforecast before the frames that verify it, and every frame in order.

    Attributes:
        next_period: The period of the next frame that `add_observations` expects.
        pending_reforecasts: The reforecasts that have a step still to be verified.
    """

    def __init__(
        self,
        reader: FrameReader,
        index: PredictorIndex,
        schedule: ReforecastSchedule,
        steps: int,
        span: int,
    ) -> None:
        self.reader = reader
        self.index = index
        self.schedule = schedule
        self.steps = steps
        self.span = span
        self.next_period = reader.start
        self.pending_reforecasts: list[PendingReforecast] = []
        self._batches_by_step: list[list[CalibrationSamples]] = [[] for _ in range(steps)]
        self._parameters_by_fit_period: dict[int, ParametersByStep] = {}
        self._fitter = ParameterFitter(reader, index, span)
        self._calibration_cell_count = math.ceil(_CALIBRATION_PAIR_COUNT / schedule.date_count)

    def add_reforecast(
        self,
        issue_periods: PeriodArray,
        cell_indices: np.ndarray,
        area_weights: Array,
        forecast: Future[UncalibratedForecast],
    ) -> None:
        """Hold reforecasts until they can be verified. `PendingReforecast` explains the values."""
        sums = np.zeros((3, self.steps, len(issue_periods), len(cell_indices)), np.float32)
        self.pending_reforecasts.append(
            PendingReforecast(
                issue_periods, cell_indices, area_weights, forecast, sums, self.next_period
            )
        )

    def add_observations(self, frames: Array, coverage: Array) -> None:
        """Add the next frames and their coverage, each on (frame, *space)."""
        periods = self.next_period + np.arange(len(frames))
        self.next_period += len(frames)
        for reforecast in self.pending_reforecasts:
            self._accumulate_observations(reforecast, periods, frames, coverage)
        self._verify_pending(wait=False)

    def get_parameters(self, issue_period: int) -> ParametersByStep:
        """Return the parameters for a forecast issued at the start of `issue_period`.

        A fit discards the samples that later fits do not need. So the first call for each fit
        period must come in ascending order. The results are cached.
        """
        fit_period = int(self.schedule.get_fit_periods(issue_period))
        if fit_period not in self._parameters_by_fit_period:
            self._parameters_by_fit_period[fit_period] = [
                self.fit_step(self.collect_samples(step, fit_period), step, fit_period)
                for step in range(self.steps)
            ]
        return self._parameters_by_fit_period[fit_period]

    def collect_samples(self, step: int, fit_period: int) -> CalibrationSamples | None:
        """Return a step's samples, including any whose outcome came after `fit_period`.

        This waits for the running reforecasts, and may discard dates that the schedule no longer
        selects at `fit_period`.
        """
        self._verify_pending(wait=True)
        batches = self._batches_by_step[step]
        if len(batches) > 1:
            samples = CalibrationSamples.concatenate(batches)
            is_selected = self.schedule.is_selected(samples.issue_periods, fit_period)
            batches[:] = [samples if is_selected.all() else samples.select(is_selected)]
        return batches[0] if batches else None

    def fit_step(
        self,
        samples: CalibrationSamples | None,
        step: int,
        fit_period: int,
        selection_period: int | None = None,
    ) -> list[PostprocessingParameters]:
        """Return each forecaster's parameters, from the outcomes known at `fit_period`.

        Only the dates that the schedule selects at `selection_period`, by default `fit_period`,
        are used.
        """
        if samples is None:
            return self._fitter.get_prior_parameters()
        if selection_period is None:
            selection_period = fit_period
        is_usable = self._get_outcome_periods(samples.issue_periods, step) <= fit_period
        is_usable &= self.schedule.is_selected(samples.issue_periods, selection_period)
        if not is_usable.any():
            return self._fitter.get_prior_parameters()
        return self._fitter.fit(samples.select(is_usable, self._calibration_cell_count), fit_period)

    def get_state(self) -> State:
        """Return what a forecast from the end of the record, or of a longer one, needs."""
        final_fit_period = int(self.schedule.get_fit_periods(self.reader.end))
        samples_state = {}
        for step in range(self.steps):
            samples = self.collect_samples(step, final_fit_period)
            if samples is not None:
                samples_state[str(step)] = samples.get_state()
        pending_state = {
            str(position): reforecast.get_state()
            for position, reforecast in enumerate(self.pending_reforecasts)
        }
        return {"next_period": self.next_period, "samples": samples_state, "pending": pending_state}

    def set_state(self, state: State) -> None:
        """Restore the result of `get_state`."""
        self.next_period = int(state["next_period"])
        for step, samples_state in state.get("samples", {}).items():
            self._batches_by_step[int(step)] = [CalibrationSamples.from_state(samples_state)]
        self.pending_reforecasts = [
            PendingReforecast.from_state(pending_state)
            for pending_state in state.get("pending", {}).values()
        ]

    def _accumulate_observations(
        self, reforecast: PendingReforecast, periods: PeriodArray, frames: Array, coverage: Array
    ) -> None:
        """Add each frame to the sums of the steps that it belongs to."""
        frame_steps = (periods - reforecast.issue_periods[:, None]) // self.span
        is_in_step = frame_steps == np.arange(self.steps)[:, None, None]  # (step, issue, frame)
        if not is_in_step.any():
            return
        values = frames.reshape(len(frames), -1).take(reforecast.cell_indices, axis=1)
        cell_coverage = coverage.reshape(len(frames), -1).take(reforecast.cell_indices, axis=1)
        is_observed = np.isfinite(values)
        terms = np.stack([fill_nan(values), is_observed, fill_nan(cell_coverage) * is_observed])
        reforecast.observation_sums += is_in_step.astype(np.float32) @ terms[:, None]

    def _verify_pending(self, wait: bool) -> None:
        """Turn the known outcomes into samples, and drop the reforecasts that are fully verified.

        Without `wait`, only reforecasts that are computed and have all their outcomes are taken,
        so that the caller is not held up.
        """
        still_pending = []
        for reforecast in self.pending_reforecasts:
            last_outcome_period = reforecast.issue_periods[-1] + self.steps * self.span
            is_ready = reforecast.forecast.done() and last_outcome_period <= self.next_period
            if wait or is_ready:
                for step in range(self.steps):
                    self._verify_step(reforecast, step)
                reforecast.verified_until = self.next_period
            if last_outcome_period > reforecast.verified_until:
                still_pending.append(reforecast)
        self.pending_reforecasts = still_pending

    def _verify_step(self, reforecast: PendingReforecast, step: int) -> None:
        """Add samples for the issue dates whose outcome of `step` has become known."""
        outcome_periods = self._get_outcome_periods(reforecast.issue_periods, step)
        is_new = (reforecast.verified_until < outcome_periods) & (
            outcome_periods <= self.next_period
        )
        if not is_new.any():
            return
        total, count, coverage = reforecast.observation_sums[:, step, is_new]
        # The first step keeps every cell, since a forecast's own metrics are computed from it.
        max_cell_count = self._calibration_cell_count if step else len(reforecast.cell_indices)
        samples = CalibrationSamples.from_pairs(
            reforecast.issue_periods[is_new],
            reforecast.forecast.result().select_step(step, is_new),
            observed=total / np.where(count > 0, count, np.float32(np.nan)),
            weights=reforecast.area_weights * coverage / self.span,
            max_cell_count=max_cell_count,
        )
        self._batches_by_step[step].append(samples)

    def _get_outcome_periods(self, issue_periods: PeriodArray, step: int) -> PeriodArray:
        """Return the period at whose start the outcome of `step` is known, for each issue."""
        return issue_periods + self.span * (step + 1)
