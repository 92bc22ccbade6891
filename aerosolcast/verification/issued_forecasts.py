"""Score issued forecasts against later observations: the core of `verify`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT, OBSERVED
from aerosolcast.core.messages import Message, Option
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.core.version import format_history
from aerosolcast.cube.description import get_input_name
from aerosolcast.cube.lineage import INHERITED_ATTRIBUTES, get_source_paths, set_source_paths
from aerosolcast.postprocessing import regions
from aerosolcast.verification import matching
from aerosolcast.verification.forecast_series import ForecastSeries
from aerosolcast.verification.forecast_steps import ForecastStep, StepExtractor
from aerosolcast.verification.observations import Observations
from aerosolcast.verification.scoring import (
    ForecastBatch,
    ScoredBatch,
    Scorer,
    assign_observations,
    score_batches,
)
from aerosolcast.verification.statistics import SATELLITE

_POOLED_MODEL = "forecast"  # All forecasts are scored as one model, under this name.


def verify_forecasts(
    forecasts: Iterable[xr.Dataset],
    observed: Any,
    *,
    places: Sequence[Any] | None = None,
    satellite: Any = None,
    min_days: int | None = None,
    **read_options: Any,
) -> xr.Dataset:
    """Return the pooled scores of `forecasts`. At sites or places, it also holds the pairs.

    Args:
        forecasts: One or more normalised forecasts or hindcasts. Grids are read one at a time.
        observed: Anything that `open_cube` reads.
        places: The points and regions to score, instead of every cell.
        satellite: The forecasts' own source, in any form that `open_cube` reads.
        min_days: The number of a step's days that must have an observation.
        read_options: The keywords of `open_cube` for `observed`.
    """
    remaining_forecasts = iter(forecasts)
    first_forecast = next(remaining_forecasts)
    space = layout.get_space(first_forecast)
    if isinstance(space, Sites):
        # A network gains sites over time, and site forecasts are small enough to read at once.
        other_forecasts = list(remaining_forecasts)
        space = _merge_sites([first_forecast, *other_forecasts])
        remaining_forecasts = iter(other_forecasts)
    # This comes before the observations are opened, as their errors would mislead.
    _require_region_outlines(first_forecast, places)

    cube = matching.open_observed(observed, space, **read_options)
    matching.warn_if_quantities_differ(first_forecast, cube)
    footprints = matching.match_locations(space, cube, places)
    series = ForecastSeries(first_forecast, layout.get_space(cube) if footprints is None else None)
    observations = Observations(cube, series.cadence, series.span, footprints, min_days)
    satellite_observations = _open_satellite(satellite, space, observations)

    scorer = Scorer(observations, [_POOLED_MODEL], satellite_observations)
    extractor = StepExtractor(observations, get_input_name(first_forecast))
    scored_steps = []
    for forecast in chain([first_forecast], remaining_forecasts):
        _require_region_outlines(forecast, places)
        series.check_compatible(forecast)
        new_steps = series.register(forecast, extractor.extract_steps(forecast))
        scored_steps += _score_steps(new_steps, regions.get_thresholds(forecast), scorer)
        del new_steps  # This frees the arrays before the next forecast is read.
    if not scored_steps:
        raise _build_no_pairs_error(series, observations)

    scores = _build_scores(scored_steps, series, scorer)
    source_paths = [*series.source_paths, *get_source_paths(cube)]
    if satellite_observations is not None:
        source_paths += get_source_paths(satellite_observations.cube)
    return set_source_paths(scores, source_paths)


def _merge_sites(forecasts: list[xr.Dataset]) -> Sites:
    """Return every site of `forecasts` once, at its latest position."""
    positions: dict[str, tuple[float, float]] = {}
    for space in map(layout.get_space, forecasts):
        if isinstance(space, Sites):
            for name, lat, lon in zip(space.names, space.lat, space.lon, strict=True):
                positions[name] = (lat, lon)
    lats, lons = np.transpose(list(positions.values()))
    return Sites.from_arrays(np.array(list(positions), object), lats, lons)


def _require_region_outlines(forecast: xr.Dataset, places: Sequence[Any] | None) -> None:
    """Raise an InputError for a forecast for regions without `places`: it stores only points."""
    if not places and regions.has_regions(forecast):
        raise InputError(
            "this is a forecast for regions, and does not hold their outlines.",
            path=get_input_name(forecast),
            remedy=t"Give the {Option('places')} that it was made for.",
        )


def _open_satellite(
    satellite: Any, forecast_space: layout.Space, observations: Observations
) -> Observations | None:
    """Open the forecasts' own source, if it is given, at the locations of `observations`."""
    if satellite is None:
        return None
    cube = matching.open_observed(satellite, forecast_space)
    footprints = None
    if observations.footprints is not None:
        places = observations.footprints.places
        footprints = matching.locate_in_forecast(layout.get_space(cube), places)
        if footprints.names != observations.footprints.names:
            raise InputError(
                "this does not cover all of the forecast's places.",
                path=get_input_name(cube),
                remedy=t"Give as {Option('satellite')} the record that the forecast was made from.",
            )
    return Observations(cube, observations.cadence, observations.span, footprints, min_days=1)


def _score_steps(
    steps: list[ForecastStep], thresholds: Sequence[float], scorer: Scorer
) -> list[ForecastStep]:
    """Add to `scorer` the `steps` that have pairs, and return them with the variables to keep."""
    observations = scorer.observations
    batches = _iter_batches(steps, thresholds, observations)
    scored_steps = []
    for batch in score_batches(batches, scorer.read_observations):
        if batch.statistics[_POOLED_MODEL].pair_count:
            scorer.add(batch)
            variables = _select_kept_variables(batch, observations)
            scored_steps.append(ForecastStep(batch.lead, batch.periods, variables))
    return scored_steps


def _iter_batches(
    steps: list[ForecastStep], thresholds: Sequence[float], observations: Observations
) -> Iterator[ForecastBatch]:
    """Yield each step that the observations reach, with its two reference forecasts.

    They are the forecast's own normal, and persistence: the observed mean of the last step before
    the issue date.
    """
    for lead, periods, variables in steps:
        if not observations.has_overlap(periods):
            continue
        if layout.NORMAL not in variables and layout.ANOMALY in variables:
            variables = variables | {layout.NORMAL: variables[AOT] - variables[layout.ANOMALY]}
        last_observed_periods = periods - (lead + 1) * observations.span
        references = {
            "normal": {AOT: variables.get(layout.NORMAL, np.array(np.nan))},
            "persistence": {AOT: observations.compute_step_means(last_observed_periods)},
        }
        yield ForecastBatch(lead, periods, {_POOLED_MODEL: variables}, references, thresholds)


def _select_kept_variables(batch: ScoredBatch, observations: Observations) -> dict[str, np.ndarray]:
    """Return the pairs at sites or places. A grid's would outgrow memory, so none are kept."""
    if observations.footprints is None:
        return {}
    kept_names = (AOT, OBSERVED, SATELLITE)
    return {name: batch.variables[name] for name in kept_names if name in batch.variables}


def _build_no_pairs_error(series: ForecastSeries, observations: Observations) -> InputError:
    remedy = Message("Give observations of those dates and places.")
    if observations.min_days > 1:
        remedy = Message(
            t"Give observations of those dates and places, or a lower {Option('min_days')}."
        )
    return InputError(
        "no forecast value has a matching observation. The forecasts are for "
        f"{series.format_date_range(series.valid_periods)}, and the observations cover "
        f"{observations.date_range}. A step is scored once it is over, where "
        f"{observations.min_days} or more of its days have a value.",
        path=observations.name,
        remedy=remedy,
    )


def _build_scores(
    scored_steps: list[ForecastStep], series: ForecastSeries, scorer: Scorer
) -> xr.Dataset:
    """Return the scores, any pairs that were kept, and the attributes."""
    observations = scorer.observations
    periods = np.unique(np.concatenate([step.periods for step in scored_steps]))
    dataset = layout.create_empty_dataset(observations.space, series.cadence, periods, series.span)
    if observations.footprints is not None:
        dataset = _assign_pairs(dataset, scored_steps, series.leads, periods)
    scores = scorer.build_scorecard(dataset, series.leads)
    if len(series.model_names) > 1:
        logger.warning(f"The scores pool the forecasts of {' and '.join(series.model_names)}.")
    scores.attrs |= _build_attributes(series, observations, periods)
    return scores


def _assign_pairs(
    dataset: xr.Dataset, steps: list[ForecastStep], leads: list[int], periods: np.ndarray
) -> xr.Dataset:
    """Return `dataset` with the observations on (time, site), and the means by lead too."""
    shape = (len(periods), dataset.sizes[layout.SITE])
    means = np.full((len(leads), *shape), np.nan, np.float32)
    observed: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan, np.float32))
    for step in steps:
        date_indices = np.searchsorted(periods, step.periods)
        means[leads.index(step.lead), date_indices] = step.variables[AOT]
        for name in step.variables.keys() - {AOT}:
            observed[name][date_indices] = step.variables[name]

    mean_attrs = layout.AOT_ATTRS | {"long_name": "mean forecast AOT"}
    mean_variable = layout.create_variable(means, mean_attrs, ("lead", "time", layout.SITE))
    return assign_observations(dataset, observed).assign({AOT: mean_variable})


def _build_attributes(
    series: ForecastSeries, observations: Observations, scored_periods: np.ndarray
) -> dict[str, Any]:
    """Return the attributes that say which forecasts were scored against what."""
    first_attrs = series.first_attrs
    attrs = {name: first_attrs[name] for name in INHERITED_ATTRIBUTES if name in first_attrs}
    if layout.is_simulated(observations.cube.attrs):
        attrs["simulated"] = "true"
    last_issue_date = series.cadence.get_start_date(max(series.issue_periods))
    attrs |= {
        "title": "Verification of aerosol optical thickness forecasts",
        "history": format_history("verify"),
        "model": ", ".join(series.model_names),
        "forecasts": len(series.issue_periods),
        "last_issued": str(last_issue_date.astype("datetime64[D]")),
        "metrics_period": series.format_date_range(scored_periods),
        "against": observations.description,
        "min_days": observations.min_days,
    }
    if series.span > 1:
        attrs["span"] = series.span
    if "sample" in first_attrs:
        attrs["sample"] = first_attrs["sample"]
    return attrs
