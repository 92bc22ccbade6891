"""Forecast the periods after a cube's last complete one."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.parallel import limit_blas_threads
from aerosolcast.core.progress import logger
from aerosolcast.cube.lineage import get_source_paths, inherit_lineage, set_source_paths
from aerosolcast.features.array_ops import Array
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.forecast import metadata
from aerosolcast.forecast.diagnostics import (
    IN_SAMPLE_REASON,
    METRICS_ABSENT_REASON,
    ForecastDiagnostics,
)
from aerosolcast.forecast.engine import iter_tasks, run_tasks
from aerosolcast.forecast.notes import build_notes
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.plan import ForecastPlan
from aerosolcast.forecast.predictor_registry import open_predictors
from aerosolcast.forecast.task import ForecastTask
from aerosolcast.models.baselines import REFERENCE_FORECASTERS
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.models.loading import load_model
from aerosolcast.postprocessing.external_predictors import ExternalPredictor


class ForecastPart(NamedTuple):
    """The result of one latest task."""

    window: tuple[slice, ...]
    variables: dict[str, Array]  # The main model's, on (step, *window), after any thresholds.
    uses_predictor: list[bool]  # Whether each external predictor has any data here.
    diagnostics: ForecastDiagnostics | None


def predict(cube: xr.Dataset, options: ForecastOptions) -> xr.Dataset:
    """Return the forecast of `issue_forecast`, and log its notes."""
    return log_notes(issue_forecast(cube, options))


def log_notes(forecast: xr.Dataset) -> xr.Dataset:
    """Log the `notes` attribute as a warning, one sentence a line, and return `forecast`."""
    if "notes" in forecast.attrs:
        logger.warning(forecast.attrs["notes"].replace(". ", ".\n"))
    return forecast


@limit_blas_threads()
def issue_forecast(
    cube: xr.Dataset,
    options: ForecastOptions,
    predictors: Sequence[ExternalPredictor] | None = None,
) -> xr.Dataset:
    """Return the mean, quantiles and probabilities of each step, with out-of-sample metrics.

    Args:
        predictors: The external predictors, in place of those that `options` would open.
    """
    model = load_model(options.model)
    reader = options.open_reader(cube)
    steps = options.steps
    if steps is None:  # Forecast through the first step that lies wholly ahead.
        steps = 2 if reader.partial_period_count else 1
        options = replace(options, steps=steps)  # This validates steps × span.
    reader.require_periods(WINDOW_LENGTH, "A forecast")
    if predictors is None:
        predictors = open_predictors(options, reader.space, reader.cadence)
    plan = ForecastPlan(
        reader,
        [model, *REFERENCE_FORECASTERS],
        steps,
        options.span,
        includes_latest=True,
        predictors=predictors,
    )
    parts = run_tasks(plan, partial(compute_forecast_part, thresholds=options.thresholds))
    return assemble_forecast(plan, options, parts)


def compute_model_metrics(reader: FrameReader, model: Forecaster) -> dict[str, float | str]:
    """Return the metrics that a one-step forecast from the end of the record would measure."""
    plan = ForecastPlan(reader, [model, *REFERENCE_FORECASTERS], steps=1, includes_latest=True)
    with closing(iter_tasks(plan)) as tasks:
        return next(task.diagnostics.metrics for task in tasks if task.diagnostics)


def compute_forecast_part(task: ForecastTask, thresholds: Sequence[float]) -> ForecastPart:
    """Run a latest task, for the main model alone."""
    variables_by_step = [
        step.forecasts[0].compute_variables(thresholds)
        for step in task.iter_steps(forecaster_count=1)
    ]
    issue_axis = -1 - len(task.window)  # It has one date, so the steps are joined along it.
    variables = {
        name: np.concatenate([step[name] for step in variables_by_step], issue_axis)
        for name in variables_by_step[0]
    }
    uses_predictor = [bool(inputs.availability.any()) for inputs in task.inputs.external_inputs]
    return ForecastPart(task.window, variables, uses_predictor, task.diagnostics)


def assemble_forecast(
    plan: ForecastPlan, options: ForecastOptions, parts: Iterable[ForecastPart]
) -> xr.Dataset:
    """Return the dataset of the latest forecast, from the results of all its tasks.

    Raises:
        InputError: If the record has no observation at all.
    """
    reader = plan.reader
    merged = _merge_parts(plan, parts)
    diagnostics = merged.diagnostics
    assert diagnostics is not None, "The first latest task has the diagnostics."
    if diagnostics.is_blank.all():
        raise InputError(
            "no cell is observed on any date.",
            path=reader.name,
            remedy=t"Check {Option('variable')} and {Option('bbox')}.",
        )

    forecast = _build_dataset(plan, merged.variables, options.thresholds)
    notes = build_notes(plan, forecast, diagnostics, is_current=options.end is None)
    forecast.attrs |= metadata.build_provenance_attributes(reader, plan.model, "forecast")
    if plan.span > 1:
        forecast.attrs["span"] = plan.span
    observed_periods = reader.start + np.flatnonzero(~diagnostics.is_blank)
    forecast.attrs["history_start"] = reader.format_period(observed_periods[0])
    forecast.attrs["history_end"] = reader.format_period(observed_periods[-1])
    forecast.attrs["network_weight"] = diagnostics.model_weight

    source_paths = [*get_source_paths(reader.cube)]
    for predictor, fit, is_used in zip(
        plan.predictors, diagnostics.predictor_fits, merged.uses_predictor, strict=True
    ):
        fit_attributes, fit_notes = predictor.describe_fit(fit, is_used)
        forecast.attrs |= predictor.get_attributes() | fit_attributes
        notes += fit_notes
        source_paths += predictor.paths

    forecast.attrs |= _choose_metrics(plan, diagnostics.metrics)
    if notes:
        forecast.attrs["notes"] = " ".join(notes)
    return set_source_paths(inherit_lineage(forecast, reader.cube), source_paths)


def _merge_parts(plan: ForecastPlan, parts: Iterable[ForecastPart]) -> ForecastPart:
    """Return one part that covers the whole space."""
    space_shape = plan.reader.space.shape
    variables: dict[str, Array] = {}
    uses_predictor = np.zeros(len(plan.predictors), bool)
    diagnostics = None
    for part in parts:
        for name, values in part.variables.items():
            if name not in variables:
                leading_shape = values.shape[: -len(space_shape)]
                variables[name] = np.empty((*leading_shape, *space_shape), np.float32)
            index: Any = (..., *part.window)
            variables[name][index] = values
        uses_predictor |= np.array(part.uses_predictor, bool)
        diagnostics = diagnostics or part.diagnostics
    whole_space = tuple(slice(size) for size in space_shape)
    return ForecastPart(whole_space, variables, uses_predictor.tolist(), diagnostics)


def _build_dataset(
    plan: ForecastPlan, variables: dict[str, Array], thresholds: Sequence[float]
) -> xr.Dataset:
    """Return `variables` with their coordinates, including the issue time and the lead times."""
    reader = plan.reader
    step_periods = reader.end + plan.span * np.arange(plan.steps)
    template = layout.create_empty_dataset(reader.space, reader.cadence, step_periods, plan.span)
    dims = ("time", *reader.space.dims)
    forecast = metadata.assign_forecast_variables(template, variables, dims, thresholds)
    valid_times = template["time"].values
    issue_time = valid_times[0]
    return forecast.assign_coords(
        forecast_reference_time=((), issue_time, {"standard_name": layout.ISSUE_TIME}),
        forecast_period=("time", valid_times - issue_time, {"standard_name": "forecast_period"}),
    )


def _choose_metrics(plan: ForecastPlan, measured: dict[str, float | str]) -> dict[str, Any]:
    """Return the reforecasts' metrics or, if there are none, the model's own for the same data."""
    provenance = plan.model.provenance
    if "rmse" in measured or not provenance:
        return measured
    is_comparable = plan.span == 1 and provenance.data[-1].is_same_dataset(plan.reader)
    if is_comparable and "rmse" in provenance.metrics:
        return provenance.metrics
    # The record is long enough to score, but the stored climatology has seen its dates.
    if plan.stored_climatology_periods and len(plan.reader) >= 2 * WINDOW_LENGTH:
        return {METRICS_ABSENT_REASON: IN_SAMPLE_REASON}
    return measured
