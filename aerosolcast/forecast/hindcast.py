"""Forecasts from every date of a record, in batches to score or as arrays to keep."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT, OBSERVED
from aerosolcast.core.messages import Option
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.forecast.plan import ForecastPlan
from aerosolcast.forecast.task import ForecastTask
from aerosolcast.models.baselines import BASELINES
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.postprocessing.external_predictors import ExternalPredictor
from aerosolcast.verification.statistics import get_mean_and_quantiles

# The arrays of each forecaster, by its name and then by variable.
type VariablesByForecaster = dict[str, dict[str, np.ndarray]]


@dataclass(frozen=True)
class HindcastOptions:
    """What a hindcast forecasts. It is pickled for dask workers.

    Attributes:
        models: The models to score, by name.
        valid_periods: The first period of each step that is scored.
        steps: The number of steps, or leads, of each forecast.
        span: The number of periods that each step averages.
        thresholds: The AOT thresholds whose exceedance probabilities the models give.
    """

    models: Mapping[str, Forecaster]
    valid_periods: range
    steps: int
    span: int
    thresholds: tuple[float, ...]

    @property
    def forecasters(self) -> dict[str, Forecaster]:
        """The models, and then the baselines that are not among them."""
        baselines = {name: model for name, model in BASELINES.items() if name not in self.models}
        return {**self.models, **baselines}


class HindcastBatch(NamedTuple):
    """One step of a task's forecasts, for the dates that are scored.

    A model has every forecast variable, a baseline its mean and quantiles, and an external
    forecast its mean. The arrays are on (time, *window), after any thresholds.
    """

    step: int  # Counted from 0.
    valid_periods: PeriodArray  # Consecutive.
    window: tuple[slice, ...]
    variables: VariablesByForecaster


def plan_hindcast(
    reader: FrameReader,
    options: HindcastOptions,
    predictors: Sequence[ExternalPredictor] = (),
    includes_latest: bool = False,
) -> ForecastPlan:
    """Return the plan that forecasts each valid period at every lead.

    The external `predictors` correct the models, and not the baselines.

    Raises:
        InputError: If one of several models would use its stored climatology.
    """
    longest_lead = (options.steps - 1) * options.span
    first_issue_period = max(
        options.valid_periods.start - longest_lead, reader.start + WINDOW_LENGTH
    )
    plan = ForecastPlan(
        reader,
        list(options.forecasters.values()),
        options.steps,
        options.span,
        hindcast_periods=range(first_issue_period, options.valid_periods.stop),
        includes_latest=includes_latest,
        predictors=predictors,
        corrected_count=len(options.models),
    )
    if len(options.models) > 1:
        for name, model in options.models.items():
            if replace(plan, forecasters=[model], includes_latest=False).stored_climatology_periods:
                raise InputError(
                    f"the input is so short that {name} would use the climatology of its own "
                    "training record, which the other models cannot share.",
                    path=reader.name,
                    remedy=t"Give a longer input, or one {Option('model')} at a time.",
                )
    return plan


def get_valid_periods(task: ForecastTask, options: HindcastOptions) -> PeriodArray:
    """Return the valid periods of all the batches of `task`, in ascending order."""
    periods = np.unique(np.add.outer(task.issue_periods, options.span * np.arange(options.steps)))
    return periods[
        (periods >= options.valid_periods.start) & (periods < options.valid_periods.stop)
    ]


def iter_hindcast_batches(task: ForecastTask, options: HindcastOptions) -> Iterator[HindcastBatch]:
    """Run a hindcast task, and yield each step that has a date to score."""
    scored_limits = [options.valid_periods.start, options.valid_periods.stop]
    for step, periods, forecasts in task.iter_steps():
        dates = slice(*np.searchsorted(periods, scored_limits))
        if dates.start == dates.stop:
            continue
        variables: dict[str, Mapping[str, np.ndarray]] = {}
        for name, forecast in zip(options.forecasters, forecasts, strict=True):
            if name in options.models:
                variables[name] = forecast.compute_variables(options.thresholds)
            else:
                variables[name] = get_mean_and_quantiles(forecast)
        for name, mean in task.compute_external_forecasts(step).items():
            variables[name] = {AOT: mean}

        date_index: Any = (..., dates, *[slice(None)] * len(task.window))
        scored_variables = {
            forecaster_name: {name: values[date_index] for name, values in arrays.items()}
            for forecaster_name, arrays in variables.items()
        }
        yield HindcastBatch(step, periods[dates], task.window, scored_variables)


class HindcastArrays:
    """One forecaster's whole hindcast, filled batch by batch.

    Its arrays are on (lead, time, *space), after any thresholds. `OBSERVED` has no lead axis. A
    long hindcast outgrows memory, so each array is mapped to a temporary file.

    Attributes:
        variables: The arrays by name. An entry that no batch has filled is 0.
    """

    def __init__(self, options: HindcastOptions, space_shape: tuple[int, ...]) -> None:
        self.variables: dict[str, np.ndarray] = {}
        self._options = options
        self._space_shape = space_shape

    def store(
        self,
        step: int,
        valid_periods: PeriodArray,
        window: tuple[slice, ...],
        variables: Mapping[str, np.ndarray],
    ) -> None:
        """Set the entries of one batch."""
        for name, values in variables.items():
            self._get_view(name, values, step, valid_periods, window)[...] = values

    def accumulate(
        self, step: int, valid_periods: PeriodArray, variables: Mapping[str, np.ndarray]
    ) -> None:
        """Add values that cover the whole space to the entries of one batch."""
        whole_space = (slice(None),) * len(self._space_shape)
        for name, values in variables.items():
            view = self._get_view(name, values, step, valid_periods, whole_space)
            view += values

    def mask_unissued(self, reader: FrameReader) -> None:
        """Set to NaN the entries whose forecast would have had less than a window of history."""
        options = self._options
        whole_space = (slice(None),) * len(self._space_shape)
        for step in range(options.steps):
            first_valid_period = reader.start + WINDOW_LENGTH + step * options.span
            unissued_count = max(first_valid_period - options.valid_periods.start, 0)
            index: Any = (..., step, slice(unissued_count), *whole_space)
            for name in self.variables.keys() - {OBSERVED}:
                self.variables[name][index] = np.nan

    def _get_view(
        self,
        name: str,
        values: np.ndarray,
        step: int,
        valid_periods: PeriodArray,
        window: tuple[slice, ...],
    ) -> np.ndarray:
        """Return the part of a variable that `values` belong in, allocating it on first use."""
        if name not in self.variables:
            self.variables[name] = self._allocate(name, values)
        first_index = valid_periods[0] - self._options.valid_periods.start
        index: Any = (slice(first_index, first_index + len(valid_periods)), *window)
        if name != OBSERVED:
            index = (..., step, *index)
        return self.variables[name][index]

    def _allocate(self, name: str, batch_values: np.ndarray) -> np.ndarray:
        threshold_shape = batch_values.shape[: -1 - len(self._space_shape)]
        lead_shape = () if name == OBSERVED else (self._options.steps,)
        date_count = len(self._options.valid_periods)
        shape = (*threshold_shape, *lead_shape, date_count, *self._space_shape)
        with tempfile.TemporaryFile() as file:
            return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))
