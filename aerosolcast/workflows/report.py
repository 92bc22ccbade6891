"""The `report` workflow: forecast a cube, hindcast its recent past, and write both as one page."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.sites import Sites
from aerosolcast.cube.footprints import Footprints, compute_place_means
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.place_options import NO_PLACES, PlaceOptions
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast import prediction
from aerosolcast.forecast.evaluation import evaluate, evaluate_and_forecast
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.place_forecasts import forecast_places_from_means
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.models.loading import load_model
from aerosolcast.outputs.output_paths import insert_issue_date
from aerosolcast.outputs.report.contents import PlaceResults, ReportContents
from aerosolcast.outputs.report.page import write_report
from aerosolcast.workflows.forecasting import get_file_paths

_REPORT_SUFFIXES = (".html", ".htm")

# The default hindcast covers the last third of the record, within these limits.
_HINDCAST_RECORD_DIVISOR = 3
_MAX_HINDCAST_DATES = 60
# A budget of cells × dates. A large grid gets few dates, but has many pairs on each.
_HINDCAST_CELL_BUDGET = 500_000
_MIN_BUDGETED_DATES = 8
# With fewer dates after the model's training data, the hindcast includes training dates.
_MIN_OUT_OF_SAMPLE_DATES = 6


class _ForecastAndHindcast(NamedTuple):
    """A forecast, with either the scored hindcast or the reason why there is none."""

    forecast: xr.Dataset
    hindcast: xr.Dataset | None
    no_hindcast_reason: str | None = None


def generate_report(
    cube: xr.Dataset,
    path: PathLike,
    options: ForecastOptions,
    *,
    start: Any = None,
    place_options: PlaceOptions = NO_PLACES,
    title: str | None = None,
    overwrite: bool = False,
) -> tuple[Path, xr.Dataset | None]:
    """Write the HTML report for `cube`.

    Args:
        cube: The observations.
        path: The page, whose name may hold {issued}.
        options: What to forecast.
        start: The first date to score. By default, the recent part of the record is scored.
        place_options: The places to tabulate. A station cube's default is all of its sites.
        title: The page's heading.
        overwrite: Whether to replace a file that the overwrite rule protects.

    Returns:
        The page's path, and the scores, which are None if no hindcast was possible.
    """
    inputs = [*get_source_paths(cube), *get_file_paths(place_options.places, options.guide)]
    destination = Destination(path, OutputKind.REPORT, inputs=inputs, overwrite=overwrite)
    destination.check_suffix(_REPORT_SUFFIXES).check()
    space = layout.get_space(cube)
    footprints = place_options.locate(space)
    if footprints is None and isinstance(space, Sites):
        footprints = Footprints.from_sites(space)
    options = replace(options, model=load_model(options.model))
    history = options.truncate_cube(cube)

    forecast, hindcast, no_hindcast_reason = _forecast_and_hindcast(cube, options)
    destination = insert_issue_date(destination, forecast).check()
    last_verified = None if hindcast is None else _select_last_verified_forecast(hindcast)
    scores = hindcast
    if start is not None:
        scores = evaluate(cube, replace(options, exceed=None), start=start, keep_forecasts=False)

    place_results = None
    if footprints is not None:
        place_results = _compute_place_results(cube, footprints, forecast, last_verified, options)
    contents = ReportContents(
        title=title,
        history=history,
        forecast=forecast,
        last_verified=last_verified,
        scores=scores,
        no_scores_reason=no_hindcast_reason,
        max_hindcast_dates=_count_budgeted_dates(space),
        places=place_results,
    )
    return write_report(contents, destination), scores


def _forecast_and_hindcast(cube: xr.Dataset, options: ForecastOptions) -> _ForecastAndHindcast:
    """Compute the forecast and the default hindcast in one pass over the record."""
    reader = options.open_reader(cube)
    try:
        start = _choose_hindcast_start(reader, options.model, options.span)
        hindcast, forecast = evaluate_and_forecast(cube, options, start)
    except InputError as error:
        # The remedy is omitted: it may name options, which the page's reader cannot set and which
        # Python and the command line spell differently.
        reason = str(error.with_remedy(""))
        return _ForecastAndHindcast(prediction.predict(cube, options), None, reason)
    return _ForecastAndHindcast(forecast, hindcast)


def _count_budgeted_dates(space: layout.Space) -> int:
    """Return how many dates the default hindcast can afford on `space`."""
    return max(_HINDCAST_CELL_BUDGET // math.prod(space.shape), _MIN_BUDGETED_DATES)


def _choose_hindcast_start(reader: FrameReader, model: Forecaster, span: int) -> str:
    """Return the default hindcast's first date, which follows the training data if it can."""
    periods = _select_recent_periods(reader, span)
    training_periods = periods[model.is_in_sample(reader, periods)]
    if training_periods.size:
        later_periods = periods[periods > training_periods.max()]
        if later_periods.size >= _MIN_OUT_OF_SAMPLE_DATES:
            periods = later_periods
    return reader.format_period(periods[0])


def _select_recent_periods(reader: FrameReader, span: int) -> np.ndarray:
    """Return the first period of each recent step that the default hindcast may cover."""
    stop = reader.end - span + 1
    count = np.clip(len(reader) // _HINDCAST_RECORD_DIVISOR, 1, _count_budgeted_dates(reader.space))
    periods = np.arange(stop - count, stop)
    if not isinstance(reader.space, Sites):
        return periods[-_MAX_HINDCAST_DATES:]

    # Stations have long gaps and few pairs per date, so they get up to a year of observed dates.
    is_observed = reader.cube[layout.AOT].notnull().any(layout.SITE).values
    observed_periods = periods[np.isin(periods, reader.start + np.flatnonzero(is_observed))]
    if observed_periods.size:
        periods = observed_periods
    max_count = max(_MAX_HINDCAST_DATES, reader.cadence.periods_per_year)
    return periods[-max_count:]


def _select_last_verified_forecast(hindcast: xr.Dataset) -> xr.Dataset | None:
    """Return the newest one-step forecast in `hindcast` that has any observation, or None."""
    names = [name for name, variable in hindcast.items() if "time" in variable.dims]
    first_lead = hindcast[names].isel(lead=0, drop=True)
    for index in reversed(range(first_lead.sizes["time"])):
        step = first_lead.isel(time=[index])
        is_paired = step[layout.AOT].notnull() & step[layout.OBSERVED].notnull()
        if is_paired.any():
            return step.assign_coords({layout.TIME_BOUNDS: hindcast[layout.TIME_BOUNDS][[index]]})
    return None


def _compute_place_results(
    cube: xr.Dataset,
    footprints: Footprints,
    forecast: xr.Dataset,
    last_verified: xr.Dataset | None,
    options: ForecastOptions,
) -> PlaceResults:
    """Reduce the history and both forecasts to the places."""
    means = compute_place_means(cube, footprints)
    place_forecast = forecast_places_from_means(forecast, footprints, means, options)
    place_last_verified = None
    if last_verified is not None:
        # Without `end`, the record is cut at this forecast's own issue date.
        hindcast_options = replace(options, end=None)
        place_last_verified = forecast_places_from_means(
            last_verified, footprints, means, hindcast_options
        )
    return PlaceResults(
        footprints=footprints,
        history=options.truncate_cube(means),
        forecast=place_forecast,
        last_verified=place_last_verified,
    )
