"""Scores as labelled variables: by lead, season, location and forecast probability."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.verification.accumulator import MetricAccumulator
from aerosolcast.verification.bootstrap import INTERVAL_METRICS, compute_confidence_intervals
from aerosolcast.verification.metrics import (
    RELIABILITY_METRICS,
    Scores,
    add_frame_metrics,
    compute_scores,
    drop_frame_terms,
    get_labels,
    summarise_scores,
)
from aerosolcast.verification.statistics import (
    RELIABILITY_BIN_COUNT,
    TERCILE_EVENTS,
    Key,
    Statistics,
    Sums,
    Term,
    parse_exceedance_threshold,
)

type _Variables = dict[str, xr.Variable]

SEASONS = ("DJF", "MAM", "JJA", "SON")
SEASON_SUFFIX = "_by_season"
MAP_SUFFIX = "_map"
SKILL_MAP_PREFIX = "skill_map_vs_"
MODEL_PREFIX = "model_"

# The variables of a dataset follow this order.
LONG_NAMES = {
    "pairs": "number of forecast values that have an observation",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "bias": "mean of forecast minus observed",
    "anomaly_correlation": "correlation of forecast and observed anomalies",
    "within_envelope": "share of forecasts within 0.05 + 15% of the observation",
    "range_pairs": "number of pairs that have quantiles",
    "pinball_loss": "pinball loss, mean of the five quantiles",
    "coverage_50": "share of observations between the 25% and 75% quantiles",
    "coverage_90": "share of observations between the 5% and 95% quantiles",
    "cosine_similarity": "cosine similarity of forecast and observed frames",
    "euclidean_distance": "Euclidean distance between forecast and observed frames",
    "share_below": "share of observations below each quantile",
    "baseline_pairs": "number of pairs that the baseline forecast too",
    "baseline_rmse": "root mean squared error of the baseline",
    "baseline_pinball_loss": "pinball loss of the baseline",
    "skill": "mean squared error skill",
    "event_pairs": "number of pairs that have a probability of the event",
    "brier_score": "mean squared error of the probability",
    "brier_skill_score": "Brier skill score against the climatological probability",
    "ranked_probability_skill_score": "skill of the tercile probabilities against one third each",
    "satellite_pairs": "number of pairs that the satellite observed too",
    "satellite_bias": "mean of satellite minus observed",
    "satellite_rmse": "root mean squared error of the satellite",
    "bias_vs_satellite": "mean of forecast minus satellite",
    "rmse_vs_satellite": "root mean squared difference of forecast and satellite",
    "reliability_pairs": "number of pairs with a forecast probability in this bin",
    "reliability_chance": "mean forecast probability in this bin",
    "reliability_frequency": "observed frequency of the event in this bin",
}
LONG_NAMES |= {
    f"{name}_{suffix}": f"{side} bound of the 95% confidence interval of {LONG_NAMES[name]}"
    for name in INTERVAL_METRICS
    for suffix, side in (("low", "lower"), ("high", "upper"))
}

_COORDINATE_ATTRS = {
    "lead": {"long_name": "steps ahead", "units": "1"},
    "baseline": {"long_name": "baseline forecaster"},
    "model": {"long_name": "forecaster"},
    "level": {"long_name": "quantile level", "units": "1"},
    "event": {"long_name": "event whose probability is forecast"},
    "bin": {"long_name": "centre of the forecast probability bin", "units": "1"},
    "season": {"long_name": "months that hold the middle of the forecast's period"},
}
_METRICS_BY_SEASON = (
    "pairs",
    "rmse",
    "mae",
    "bias",
    "coverage_90",
    "within_envelope",
    "skill",
    "ranked_probability_skill_score",
    "satellite_bias",
)
_METRICS_BY_MODEL = (
    "pairs",
    "rmse",
    "rmse_low",
    "rmse_high",
    "mae",
    "bias",
    "pinball_loss",
    "coverage_90",
    "ranked_probability_skill_score",
    "skill",
    "skill_low",
    "skill_high",
)


def build_scorecard(
    accumulators: Mapping[str, MetricAccumulator],
    dataset: xr.Dataset,
    leads: Sequence[int],
    span: int = 1,
    *,
    is_against_stations: bool = False,
) -> xr.Dataset:
    """Return `dataset` with the first model's scores as variables, and lead 1's as attributes.

    Args:
        accumulators: Each model's statistics, which this consumes. With several models, the main
            scores of each are added along a `model` dimension.
        dataset: The dates and locations that were scored.
        leads: The indices of the steps, from 0.
        span: The number of periods in a step.
        is_against_stations: Whether to keep `within_envelope`, which the field uses only against
            ground stations.
    """
    cadence = layout.get_cadence(dataset)
    periods = cadence.get_period(dataset["time"].values)
    totals = [accumulator.pop_totals(leads, periods) for accumulator in accumulators.values()]
    for statistics in totals:
        if not is_against_stations:
            del statistics.by_date[Key(Term.WITHIN_ENVELOPE)]
            del statistics.by_location[Key(Term.WITHIN_ENVELOPE)]
        if layout.SITE in dataset.dims:
            drop_frame_terms(statistics.by_date)

    primary = totals[0]
    axes = _build_axes(primary, leads, list(accumulators))
    by_model = [_score_by_lead(statistics.by_date, cadence, span, axes) for statistics in totals]
    variables = dict(by_model[0])
    variables |= _score_by_bin(primary.by_bin, axes)
    variables |= _score_by_season(primary.by_date, dataset, axes)
    variables |= _score_by_location(primary.by_location, layout.get_space(dataset).dims)
    if len(by_model) > 1:
        variables |= _concatenate_models(by_model)

    used_dims = {dim for variable in variables.values() for dim in variable.dims}
    coords = {
        dim: (dim, labels, _COORDINATE_ATTRS[dim])
        for dim, labels in axes.items()
        if dim in used_dims
    }
    first_lead = {key: sums[0] for key, sums in primary.by_date.items()}
    scorecard = dataset.assign_coords(coords).assign(variables)
    return scorecard.assign_attrs(summarise_scores(first_lead))


def _build_axes(
    statistics: Statistics, leads: Sequence[int], model_names: list[str]
) -> dict[str, Any]:
    """Return the labels of every dimension that a score can have, apart from space."""
    events = get_labels(statistics.by_date, Term.BRIER_LOSS)
    tercile_events = [event for event in TERCILE_EVENTS if event in events]
    exceedance_events = sorted(set(events) - set(TERCILE_EVENTS), key=parse_exceedance_threshold)
    return {
        "lead": np.add(leads, 1).astype(np.int32),
        "baseline": get_labels(statistics.by_date, Term.REFERENCE_WEIGHT),
        "level": list(layout.QUANTILE_LEVELS),
        "event": tercile_events + exceedance_events,
        "bin": (np.arange(RELIABILITY_BIN_COUNT) + 0.5) / RELIABILITY_BIN_COUNT,
        "season": list(SEASONS),
        "model": model_names,
    }


def _score_by_lead(by_date: Sums, cadence: Cadence, span: int, axes: dict[str, Any]) -> _Variables:
    """Return every score, and the confidence intervals, on (lead, ...)."""
    totals = {key: sums.sum(axis=1) for key, sums in add_frame_metrics(by_date).items()}
    scores = compute_scores(totals) | compute_confidence_intervals(by_date, cadence, span)
    return _label_scores(scores, ("lead",), axes)


def _score_by_bin(by_bin: Sums, axes: dict[str, Any]) -> _Variables:
    """Return the reliability table, on (lead, event, bin)."""
    variables = _label_scores(compute_scores(by_bin, RELIABILITY_METRICS), ("lead", "bin"), axes)
    return {name: variable.transpose(..., "bin") for name, variable in variables.items()}


def _score_by_season(by_date: Sums, dataset: xr.Dataset, axes: dict[str, Any]) -> _Variables:
    """Return `_METRICS_BY_SEASON` on (lead, season, ...). A step's midpoint decides its season."""
    starts, stops = dataset[layout.TIME_BOUNDS].values.T
    midpoints = starts + (stops - starts) / 2
    months_since_1970 = midpoints.astype("datetime64[M]").astype(int)
    season_indices = (months_since_1970 + 1) % 12 // 3  # The first season starts in December.
    membership = np.eye(len(SEASONS))[season_indices]  # (date, season)
    scores = compute_scores({key: sums @ membership for key, sums in by_date.items()})
    variables = _label_scores(scores, ("lead", "season"), axes)
    return {
        name + SEASON_SUFFIX: variables[name] for name in _METRICS_BY_SEASON if name in variables
    }


def _score_by_location(by_location: Sums, space_dims: tuple[str, ...]) -> _Variables:
    """Return the maps on (lead, *space), with one skill map for each reference forecast."""
    # Sums by location are unweighted, so the weight is also the count.
    sums = by_location | {Key(Term.COUNT): by_location[Key(Term.WEIGHT)]}
    variables = {}
    for (name, reference_name), scores in compute_scores(sums).items():
        attrs = _build_attrs(name)
        variable_name = name + MAP_SUFFIX
        if reference_name:
            attrs["long_name"] += f" against {reference_name}"
            variable_name = SKILL_MAP_PREFIX + reference_name
        values = scores.astype(np.float32, copy=False)
        variables[variable_name] = layout.create_variable(values, attrs, ("lead", *space_dims))
    return variables


def _concatenate_models(by_model: list[_Variables]) -> _Variables:
    """Return `_METRICS_BY_MODEL` on (lead, model, ...)."""
    variables = {}
    for name in _METRICS_BY_MODEL:
        if name in by_model[0]:
            combined = xr.Variable.concat([scores[name] for scores in by_model], "model")
            variables[MODEL_PREFIX + name] = combined.transpose("lead", ...)
    return variables


def _label_scores(scores: Scores, dims: tuple[str, ...], axes: dict[str, Any]) -> _Variables:
    """Return one variable per metric, on `dims` and then the dimension of its labels, if any."""
    scores_by_metric: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for (name, label), values in scores.items():
        scores_by_metric[name][label] = values

    variables = {}
    for name in LONG_NAMES:
        by_label = scores_by_metric.get(name)
        if by_label is None:
            continue
        if "" in by_label:
            variables[name] = xr.Variable(dims, by_label[""], _build_attrs(name))
            continue
        label_dim = _get_label_dim(name)
        missing = np.full(next(iter(by_label.values())).shape, np.nan)
        columns = [by_label.get(str(label), missing) for label in axes[label_dim]]
        values = np.stack(columns, axis=-1)
        variables[name] = xr.Variable((*dims, label_dim), values, _build_attrs(name))
    return variables


def _get_label_dim(metric_name: str) -> str:
    """Return the dimension along which a labelled metric's scores are stacked."""
    if metric_name == "share_below":
        return "level"
    if metric_name.startswith(("baseline", "skill")):
        return "baseline"
    return "event"


def _build_attrs(metric_name: str) -> dict[str, str]:
    return {"long_name": LONG_NAMES[metric_name], "units": "1"}
