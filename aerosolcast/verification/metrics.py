"""The formula of each metric, from the sums that `statistics` computes.

In the formulas, f is the mean forecast, o the observation, c the normal and w the area weight. Σ
runs over the pairs where the metric is defined. Errors are pooled before any root is taken. Every
function works on numbers and, elementwise, on arrays, and returns NaN where there are no pairs.

To add a metric, yield its terms in `statistics`, list it in `METRICS`, and give it a long name in
`scorecard`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core.layout import NORMAL
from aerosolcast.verification.statistics import (
    FRAME_TERMS,
    TERCILE_EVENTS,
    Key,
    Sums,
    Term,
    compute_statistics,
    get_mean_and_quantiles,
)

type Scores = dict[Key, np.ndarray]
type Values = np.ndarray | float


def compute_rmse(squared_error_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the root mean squared error, √(Σ w (f − o)² / Σ w)."""
    return np.sqrt(_divide(squared_error_sum, weight_sum))


def compute_mae(absolute_error_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the mean absolute error, Σ w |f − o| / Σ w."""
    return _divide(absolute_error_sum, weight_sum)


def compute_bias(error_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the mean error, Σ w (f − o) / Σ w. It is positive if the forecast is too high."""
    return _divide(error_sum, weight_sum)


def compute_pinball_loss(loss_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the mean quantile loss, Σ w L / Σ w.

    L is the mean over the quantiles q, of level τ, of max(τ (o − q), (τ − 1)(o − q)).
    """
    return _divide(loss_sum, weight_sum)


def compute_frequency(indicator_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the relative frequency of a condition, Σ w [condition] / Σ w.

    With the condition that o lies in a prediction interval, this is the interval's coverage.
    """
    return _divide(indicator_sum, weight_sum)


def compute_mean_probability(probability_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the mean of the forecast probabilities p, Σ w p / Σ w."""
    return _divide(probability_sum, weight_sum)


def compute_brier_score(loss_sum: Values, weight_sum: Values) -> np.ndarray:
    """Return the Brier (1950) score, Σ w (p − y)² / Σ w.

    p is the event's forecast probability, and y is 1 if it occurred and 0 otherwise.
    """
    return _divide(loss_sum, weight_sum)


def compute_skill_score(loss: Values, reference_loss: Values) -> np.ndarray:
    """Return 1 − loss / reference_loss, where both are over the same pairs.

    1 is perfect, and 0 is no better than the reference. It is NaN if the reference is exact. The
    loss is the squared error, the Brier score or the ranked probability score (Epstein, 1969).
    """
    return 1 - _divide(loss, reference_loss)


def compute_anomaly_correlation(
    product_sum: Values, squared_forecast_sum: Values, squared_observed_sum: Values
) -> np.ndarray:
    """Return the uncentred anomaly correlation.

    It is Σ w (f − c)(o − c) / √(Σ w (f − c)² · Σ w (o − c)²).
    """
    return compute_cosine_similarity(product_sum, squared_forecast_sum, squared_observed_sum)


def compute_cosine_similarity(
    product_sum: Values, squared_forecast_sum: Values, squared_observed_sum: Values
) -> np.ndarray:
    """Return the cosine of the angle between two frames, Σ f o / √(Σ f² · Σ o²)."""
    return _divide(product_sum, np.sqrt(squared_forecast_sum * squared_observed_sum))


def compute_euclidean_distance(squared_error_sum: Values) -> np.ndarray:
    """Return the distance between two frames, √Σ (f − o)²."""
    return np.sqrt(squared_error_sum)


def round_count(count_sum: Values) -> np.ndarray:
    """Return a number of pairs, Σ 1, as integers. It is summed in floating point."""
    return np.round(count_sum).astype(np.int64)


def _divide(numerator: Values, denominator: Values) -> np.ndarray:
    """Return the quotient, or NaN without a warning where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


class Metric(NamedTuple):
    """A formula, and the terms whose sums are its arguments."""

    formula: Callable[..., np.ndarray]
    terms: tuple[str, ...]


# `add_frame_metrics` derives these terms from each date's sums.
_COSINE = "frame_cosine"
_HAS_COSINE = "frame_has_cosine"
_DISTANCE = "frame_distance"
_HAS_PAIRS = "frame_has_pairs"

METRICS = {
    "rmse": Metric(compute_rmse, (Term.SQUARED_ERROR, Term.WEIGHT)),
    "mae": Metric(compute_mae, (Term.ABSOLUTE_ERROR, Term.WEIGHT)),
    "bias": Metric(compute_bias, (Term.ERROR, Term.WEIGHT)),
    "pinball_loss": Metric(compute_pinball_loss, (Term.PINBALL_LOSS, Term.QUANTILE_WEIGHT)),
    "coverage_50": Metric(compute_frequency, (Term.WITHIN_50, Term.QUANTILE_WEIGHT)),
    "coverage_90": Metric(compute_frequency, (Term.WITHIN_90, Term.QUANTILE_WEIGHT)),
    "share_below": Metric(compute_frequency, (Term.BELOW_QUANTILE, Term.QUANTILE_WEIGHT)),
    "within_envelope": Metric(compute_frequency, (Term.WITHIN_ENVELOPE, Term.WEIGHT)),
    "cosine_similarity": Metric(_divide, (_COSINE, _HAS_COSINE)),
    "euclidean_distance": Metric(_divide, (_DISTANCE, _HAS_PAIRS)),
    "satellite_bias": Metric(compute_bias, (Term.SATELLITE_ERROR, Term.SATELLITE_WEIGHT)),
    "satellite_rmse": Metric(compute_rmse, (Term.SATELLITE_SQUARED_ERROR, Term.SATELLITE_WEIGHT)),
    "bias_vs_satellite": Metric(compute_bias, (Term.ERROR_VS_SATELLITE, Term.SATELLITE_WEIGHT)),
    "rmse_vs_satellite": Metric(
        compute_rmse, (Term.SQUARED_ERROR_VS_SATELLITE, Term.SATELLITE_WEIGHT)
    ),
    "baseline_rmse": Metric(compute_rmse, (Term.REFERENCE_SQUARED_ERROR, Term.REFERENCE_WEIGHT)),
    "baseline_pinball_loss": Metric(
        compute_pinball_loss, (Term.REFERENCE_PINBALL_LOSS, Term.REFERENCE_QUANTILE_WEIGHT)
    ),
    "brier_score": Metric(compute_brier_score, (Term.BRIER_LOSS, Term.EVENT_WEIGHT)),
    "skill": Metric(
        compute_skill_score, (Term.MATCHED_SQUARED_ERROR, Term.REFERENCE_SQUARED_ERROR)
    ),
    "brier_skill_score": Metric(
        compute_skill_score, (Term.MATCHED_BRIER_LOSS, Term.CLIMATOLOGICAL_BRIER_LOSS)
    ),
    "ranked_probability_skill_score": Metric(
        compute_skill_score,
        (Term.RANKED_PROBABILITY_LOSS, Term.CLIMATOLOGICAL_RANKED_PROBABILITY_LOSS),
    ),
    "anomaly_correlation": Metric(
        compute_anomaly_correlation,
        (Term.ANOMALY_PRODUCT, Term.SQUARED_FORECAST_ANOMALY, Term.SQUARED_OBSERVED_ANOMALY),
    ),
    "pairs": Metric(round_count, (Term.COUNT,)),
    "range_pairs": Metric(round_count, (Term.QUANTILE_COUNT,)),
    "event_pairs": Metric(round_count, (Term.EVENT_COUNT,)),
    "satellite_pairs": Metric(round_count, (Term.SATELLITE_COUNT,)),
    "baseline_pairs": Metric(round_count, (Term.REFERENCE_COUNT,)),
}
# These are computed from `Statistics.by_bin`.
RELIABILITY_METRICS = {
    "reliability_pairs": Metric(round_count, (Term.EVENT_COUNT,)),
    "reliability_chance": Metric(compute_mean_probability, (Term.PROBABILITY, Term.EVENT_WEIGHT)),
    "reliability_frequency": Metric(compute_frequency, (Term.OCCURRENCE, Term.EVENT_WEIGHT)),
}


def compute_scores(sums: Sums, metrics: Mapping[str, Metric] = METRICS) -> Scores:
    """Compute each of `metrics` whose terms are in `sums`, in the shape of the sums.

    A metric gets one score for each label of its first term. Its other terms are taken with the
    same label, or else with none: all quantile levels share one weight.
    """
    scores = {}
    for name, metric in metrics.items():
        for label in get_labels(sums, metric.terms[0]):
            arguments = [sums.get(Key(term, label), sums.get(Key(term))) for term in metric.terms]
            if all(argument is not None for argument in arguments):
                scores[Key(name, label)] = metric.formula(*arguments)
    return scores


def get_labels(sums: Sums, term: str) -> list[str]:
    """Return the labels that `term` has in `sums`, in order. An unlabelled term has only ""."""
    return [key.label for key in sums if key.name == term]


def add_frame_metrics(by_date: Sums) -> Sums:
    """Return `by_date` with each date's cosine similarity and Euclidean distance as terms.

    These two metrics of the paper are unweighted. They are computed per frame, and then averaged
    over the dates where they are defined.
    """
    if Key(Term.FRAME_PRODUCT) not in by_date:
        return by_date
    cosine = compute_cosine_similarity(
        by_date[Key(Term.FRAME_PRODUCT)],
        by_date[Key(Term.FRAME_SQUARED_FORECAST)],
        by_date[Key(Term.FRAME_SQUARED_OBSERVED)],
    )
    return by_date | {
        Key(_COSINE): np.nan_to_num(cosine),
        Key(_HAS_COSINE): np.isfinite(cosine).astype(float),
        Key(_DISTANCE): compute_euclidean_distance(by_date[Key(Term.FRAME_SQUARED_ERROR)]),
        Key(_HAS_PAIRS): (by_date[Key(Term.COUNT)] > 0).astype(float),
    }


def drop_frame_terms(by_date: Sums) -> None:
    """Remove the frame terms in place. Their metrics compare images, and are void at sites."""
    for term in FRAME_TERMS:
        by_date.pop(Key(term), None)


def summarise_scores(by_date: Sums) -> dict[str, float]:
    """Return the scores of one lead as dataset attributes.

    Undefined scores, such as a constant's correlation, are left out. The Brier scores are those of
    the first threshold.

    Args:
        by_date: Sums on (date,).
    """
    totals = {key: sums.sum() for key, sums in add_frame_metrics(by_date).items()}
    attributes: dict[str, np.ndarray] = {}
    for key, score in compute_scores(totals).items():
        if name := _get_attribute_name(key):
            attributes.setdefault(name, score)
    return {name: score.item() for name, score in attributes.items() if np.isfinite(score)}


def _get_attribute_name(key: Key) -> str | None:
    """Return the attribute that holds a score, or None if the score is only a variable."""
    if not key.label:
        return key.name
    if key.name == "baseline_rmse":
        return f"rmse_{key.label}"
    if key.name == "skill":
        return f"skill_vs_{key.label}"
    if key.name in ("brier_score", "brier_skill_score") and key.label not in TERCILE_EVENTS:
        return key.name
    return None


def compute_metric_attributes(
    forecasts: Mapping[str, Any],
    observed: np.ndarray,
    weights: np.ndarray,
    cell_count: int | None = None,
) -> dict[str, float]:
    """Score the first of `forecasts` against the others, as the attributes of a forecast.

    Args:
        forecasts: Objects by name, with a `mean` and a `normal` in the shape of `observed`, and
            `quantiles` on (level, ...).
        observed: AOT on (date, *space), NaN where there is no observation.
        weights: Area weights that broadcast to `observed`.
        cell_count: The size of the whole space, if `observed` is a sample of it. The Euclidean
            distance is scaled to that size.
    """
    model_name, *reference_names = forecasts
    model = forecasts[model_name]
    variables = get_mean_and_quantiles(model) | {NORMAL: model.normal}
    references = {name: get_mean_and_quantiles(forecasts[name]) for name in reference_names}
    by_date = compute_statistics(variables, observed, weights, references).by_date
    del by_date[Key(Term.WITHIN_ENVELOPE)]
    del by_date[Key(Term.QUANTILE_COUNT)]

    sample_size = observed[0].size
    cell_count = cell_count or sample_size
    if cell_count == 1:
        drop_frame_terms(by_date)
    else:
        by_date[Key(Term.FRAME_SQUARED_ERROR)] *= cell_count / sample_size
    return summarise_scores(by_date)
