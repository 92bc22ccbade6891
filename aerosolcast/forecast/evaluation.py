"""`evaluate`: a rolling hindcast, scored against observations and compared with the baselines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.parallel import limit_blas_threads
from aerosolcast.core.progress import logger
from aerosolcast.cube.lineage import get_source_paths, inherit_lineage, set_source_paths
from aerosolcast.cube.place_options import NO_PLACES, PlaceOptions
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast import metadata
from aerosolcast.forecast.hindcast import HindcastOptions, plan_hindcast
from aerosolcast.forecast.hindcast_scoring import ScoredHindcast, score_cells, score_places
from aerosolcast.forecast.hindcast_setup import prepare_hindcast
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.prediction import assemble_forecast, log_notes
from aerosolcast.forecast.predictor_registry import open_predictors
from aerosolcast.postprocessing import regions
from aerosolcast.postprocessing.external_predictors import ExternalPredictor
from aerosolcast.verification import matching
from aerosolcast.verification.observations import Observations
from aerosolcast.verification.scoring import Scorer, assign_observations


@limit_blas_threads()
def evaluate(
    cube: xr.Dataset,
    options: ForecastOptions,
    *,
    start: Any,
    against: Any = None,
    min_days: int | None = None,
    place_options: PlaceOptions = NO_PLACES,
    keep_forecasts: bool = True,
) -> xr.Dataset:
    """Forecast each period from `start` to `options.end`, and return the scores.

    Args:
        cube: The record to forecast from.
        options: What to forecast. `model` may be a list of models to compare.
        start: The first date to forecast.
        against: The observations to score against, instead of `cube`.
        min_days: The number of a step's days that must have a value in `against`.
        place_options: The points and regions to score, instead of every cell.
        keep_forecasts: Whether the result also holds `observed`, and the first model's forecasts
            on (lead, time, *space). Each equals what `predict` returns for a cube that ends just
            before its issue date.
    """
    reader, hindcast_options = prepare_hindcast(cube, options, start)
    observations = _open_observations(reader, hindcast_options, against, min_days, place_options)
    predictors = open_predictors(options, reader.space, reader.cadence)
    template = _create_template(observations, hindcast_options)

    if observations.footprints is None:
        plan = plan_hindcast(reader, hindcast_options, predictors)
        hindcast = score_cells(plan, hindcast_options, observations, keep_forecasts)
    else:
        footprints = matching.locate_in_forecast(reader.space, observations.footprints.places)
        template.coords[regions.RANGE_FROM] = regions.build_range_origins(cube, footprints)
        satellite = None
        if against is not None:  # The record's own error against the observations is scored too.
            satellite = Observations(reader.cube, reader.cadence, options.span, footprints, 1)
        scorer = Scorer(observations, hindcast_options.models, satellite)
        hindcast = score_places(
            reader, hindcast_options, predictors, footprints, scorer, keep_forecasts
        )

    scores = _build_scores(template, hindcast, reader, hindcast_options, predictors)
    if against is not None:
        scores.attrs |= {"against": observations.description, "min_days": observations.min_days}
    return _set_lineage(scores, cube, observations, predictors)


@limit_blas_threads()
def evaluate_and_forecast(
    cube: xr.Dataset, options: ForecastOptions, start: Any
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the results of `evaluate` and of `predict`, from one pass over the record.

    Only the forecast gets the exceedance probabilities of `options.exceed`.
    """
    reader, hindcast_options = prepare_hindcast(cube, replace(options, exceed=None), start)
    observations = _open_observations(reader, hindcast_options)
    predictors = open_predictors(options, reader.space, reader.cadence)
    plan = plan_hindcast(reader, hindcast_options, predictors, includes_latest=True)
    hindcast = score_cells(
        plan,
        hindcast_options,
        observations,
        keep_forecasts=True,
        latest_thresholds=options.thresholds,
    )
    template = _create_template(observations, hindcast_options)
    scores = _build_scores(template, hindcast, reader, hindcast_options, predictors)
    forecast = assemble_forecast(plan, options, hindcast.latest_parts)
    return _set_lineage(scores, cube, observations, predictors), log_notes(forecast)


def _open_observations(
    reader: FrameReader,
    options: HindcastOptions,
    against: Any = None,
    min_days: int | None = None,
    place_options: PlaceOptions = NO_PLACES,
) -> Observations:
    """Return `against`, or else the record itself, at the locations to be scored.

    Raises:
        InputError: If they cover no step of the hindcast. This is checked before it runs.
    """
    if min_days is not None and against is None:
        raise InputError(
            t"{Option('min_days')} applies only to the observations of {Option('against')}.",
            remedy="Leave it out.",
        )
    places = place_options.read()
    if against is None:
        cube = reader.cube
        min_days = 1
    else:
        cube = matching.open_observed(against, reader.space)
        matching.warn_if_quantities_differ(reader.cube, cube)

    footprints = None
    if places or against is not None:
        footprints = matching.match_locations(reader.space, cube, places)
    observations = Observations(cube, reader.cadence, options.span, footprints, min_days)
    observations.require_overlap(
        np.array(options.valid_periods),
        remedy=t"Choose another {Option('start')}, or other observations.",
    )
    return observations


def _create_template(observations: Observations, options: HindcastOptions) -> xr.Dataset:
    """Return the coordinates of the scored dates and locations."""
    return layout.create_empty_dataset(
        observations.space, observations.cadence, options.valid_periods, options.span
    )


def _build_scores(
    template: xr.Dataset,
    hindcast: ScoredHindcast,
    reader: FrameReader,
    options: HindcastOptions,
    predictors: Sequence[ExternalPredictor],
) -> xr.Dataset:
    """Return `template` with the scores, any forecasts that were kept, and the attributes.

    Raises:
        InputError: If no forecast value has an observation.
    """
    scored_dates = reader.format_period_range(options.valid_periods.start, reader.end)
    if not hindcast.scorer.pair_count:
        raise InputError(
            f"nothing is both forecast and observed from {scored_dates}, so there is nothing to "
            "score.",
            path=reader.name,
            remedy=t"Choose another {Option('start')}.",
        )

    dataset = template
    if hindcast.variables:
        dims = ("lead", "time", *layout.get_space(template).dims)
        dataset = metadata.assign_forecast_variables(
            dataset, hindcast.variables, dims, options.thresholds
        )
        dataset = assign_observations(dataset, hindcast.variables)
    scores = hindcast.scorer.build_scorecard(dataset, range(options.steps))

    first_model = next(iter(options.models.values()))
    last_issue_date = reader.cadence.get_start_date(options.valid_periods[-1])
    scores.attrs = {
        **template.attrs,
        **metadata.build_provenance_attributes(reader, first_model, "hindcast"),
        **scores.attrs,
        "metrics_period": scored_dates,
        "metrics_data": reader.description,
        "last_issued": str(last_issue_date.astype("datetime64[D]")),
        "sample": _classify_sample(reader, options),
    }
    if options.span > 1:
        scores.attrs["span"] = options.span
    for predictor in predictors:
        scores.attrs |= predictor.get_attributes()
    return scores


def _classify_sample(reader: FrameReader, options: HindcastOptions) -> str:
    """Return "in sample", with a warning, if any model was trained on the scored dates."""
    periods = np.arange(options.valid_periods.start, reader.end)
    sample = "out of sample"
    for name, model in options.models.items():
        training_periods = periods[model.is_in_sample(reader, periods)]
        if not training_periods.size:
            continue
        sample = "in sample"
        subject = "The model" if len(options.models) == 1 else name
        dates = reader.format_period_range(training_periods[0], training_periods[-1] + 1)
        logger.warning(
            f"{subject} was trained on {dates}, so these scores are in sample, and may overstate "
            "its skill."
        )
    return sample


def _set_lineage(
    scores: xr.Dataset,
    cube: xr.Dataset,
    observations: Observations,
    predictors: Sequence[ExternalPredictor],
) -> xr.Dataset:
    """Return `scores` with the attributes that it inherits from `cube`, and every input's path."""
    source_paths = [*get_source_paths(cube, observations.cube)]
    for predictor in predictors:
        source_paths += predictor.paths
    return set_source_paths(inherit_lineage(scores, cube), source_paths)
