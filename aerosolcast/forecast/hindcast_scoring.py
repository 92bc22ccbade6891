"""Run a hindcast, and pass its batches through the scoring loop of `verification.scoring`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from aerosolcast.cube.footprints import Footprints
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast.engine import run_tasks
from aerosolcast.forecast.hindcast import (
    HindcastArrays,
    HindcastBatch,
    HindcastOptions,
    VariablesByForecaster,
    get_valid_periods,
    iter_hindcast_batches,
)
from aerosolcast.forecast.place_hindcasts import hindcast_places
from aerosolcast.forecast.plan import ForecastPlan
from aerosolcast.forecast.prediction import ForecastPart, compute_forecast_part
from aerosolcast.forecast.task import ForecastTask
from aerosolcast.models.baselines import BASELINES
from aerosolcast.postprocessing.external_predictors import ExternalPredictor
from aerosolcast.verification.observations import Observations
from aerosolcast.verification.scoring import (
    ForecastBatch,
    ScoredBatch,
    Scorer,
    StepObservations,
    score_batches,
)
from aerosolcast.verification.statistics import ForecastVariables


class ScoredHindcast(NamedTuple):
    """The result of running and scoring a hindcast.

    Attributes:
        scorer: Holds each model's statistics.
        variables: The first model's forecasts on (lead, time, *space), and the observations on
            (time, *space). It is empty if they were not kept.
        latest_parts: The forecast from the end of the record, if the plan includes it.
    """

    scorer: Scorer
    variables: ForecastVariables
    latest_parts: Sequence[ForecastPart] = ()


def score_cells(
    plan: ForecastPlan,
    options: HindcastOptions,
    observations: Observations,
    keep_forecasts: bool,
    latest_thresholds: Sequence[float] = (),
) -> ScoredHindcast:
    """Score a hindcast on the record's own grid or sites.

    Each task is scored where it runs, so that only its statistics need to be returned.

    Args:
        plan: The result of `plan_hindcast`.
        options: What the hindcast forecasts.
        observations: On the record's space.
        keep_forecasts: Whether to keep the first model's forecasts and the observations.
        latest_thresholds: The thresholds of the latest forecast, if `plan` includes it.
    """
    scorer = Scorer(observations, options.models)

    def read_task_observations(task: ForecastTask) -> tuple[StepObservations | None]:
        if task.is_latest:
            return (None,)
        return (scorer.read_observations(get_valid_periods(task, options), task.window),)

    score_task = partial(
        _score_task,
        options=options,
        keep_forecasts=keep_forecasts,
        latest_thresholds=latest_thresholds,
    )
    arrays = HindcastArrays(options, plan.reader.space.shape)
    latest_parts = []
    for result in run_tasks(plan, score_task, read_task_observations):
        if isinstance(result, ForecastPart):
            latest_parts.append(result)
            continue
        for batch in result:
            scorer.add(batch)
            arrays.store(batch.lead, batch.periods, batch.window, batch.variables)
    arrays.mask_unissued(plan.reader)
    return ScoredHindcast(scorer, arrays.variables, latest_parts)


def score_places(
    reader: FrameReader,
    options: HindcastOptions,
    predictors: Sequence[ExternalPredictor],
    footprints: Footprints,
    scorer: Scorer,
    keep_forecasts: bool,
) -> ScoredHindcast:
    """Score a hindcast at points and regions.

    A region may span several tasks, so it is scored once the whole hindcast has run.

    Args:
        reader: The record to forecast from.
        options: What the hindcast forecasts.
        predictors: The external predictors of the models.
        footprints: The places, located in the record's space.
        scorer: Has the observations of the same places.
        keep_forecasts: Whether to keep the first model's forecasts and the observations.
    """
    variables = hindcast_places(reader, options, predictors, footprints)
    observations = scorer.read_observations(np.array(options.valid_periods))
    for batch in score_batches(_iter_leads(variables, options), observations.select_periods):
        scorer.add(batch)
    if not keep_forecasts:
        return ScoredHindcast(scorer, {})
    first_model_name = next(iter(options.models))
    return ScoredHindcast(scorer, variables[first_model_name] | observations.variables)


def _score_task(
    task: ForecastTask,
    observations: StepObservations | None,
    options: HindcastOptions,
    keep_forecasts: bool,
    latest_thresholds: Sequence[float],
) -> list[ScoredBatch] | ForecastPart:
    """Forecast and score one task, on a worker. A latest task has nothing to be scored against."""
    if observations is None:
        return compute_forecast_part(task, latest_thresholds)
    batches = (_to_forecast_batch(batch, options) for batch in iter_hindcast_batches(task, options))
    return [
        batch if keep_forecasts else batch._replace(variables={})
        for batch in score_batches(batches, observations.select_periods)
    ]


def _iter_leads(
    variables: VariablesByForecaster, options: HindcastOptions
) -> Iterator[ForecastBatch]:
    """Yield one batch for each lead of arrays on (..., lead, time, place)."""
    periods = np.array(options.valid_periods)
    for lead in range(options.steps):
        lead_variables = {
            forecaster_name: {name: values[..., lead, :, :] for name, values in arrays.items()}
            for forecaster_name, arrays in variables.items()
        }
        yield _to_forecast_batch(HindcastBatch(lead, periods, (), lead_variables), options)


def _to_forecast_batch(batch: HindcastBatch, options: HindcastOptions) -> ForecastBatch:
    """Divide the forecasters of `batch` into the models and their references.

    The references are the baselines, any external forecast, and every model but the first.
    """
    _, *other_model_names = options.models
    external_names = [name for name in batch.variables if name not in options.forecasters]
    reference_names = [*BASELINES, *external_names, *other_model_names]
    return ForecastBatch(
        lead=batch.step,
        periods=batch.valid_periods,
        models={name: batch.variables[name] for name in options.models},
        references={name: batch.variables[name] for name in reference_names},
        thresholds=options.thresholds,
        window=batch.window,
    )
