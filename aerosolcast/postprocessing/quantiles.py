"""A cell's forecast distribution, from its five quantiles.

The CDF is piecewise linear in normal scores between the quantiles. In each function, `quantiles`
has the levels of `QUANTILE_LEVELS` on its first axis.
"""

import numpy as np

from aerosolcast.core.layout import QUANTILE_LEVELS
from aerosolcast.features.array_ops import Array, clip_below, to_log_aot
from aerosolcast.models.forecaster import NORMAL_SCORES

TERCILE_NORMAL_SCORE = 0.4307273  # The standard normal quantile at 2/3.

# Indices into `QUANTILE_LEVELS`.
_P25 = 1
_P75 = 3
_P95 = 4

_SEGMENT_SCORE_WIDTHS = np.diff(NORMAL_SCORES)
_MIN_QUANTILE_GAP = 1e-9

# The bin edges of the histogram of normal scores that calibration inverts.
_SCORE_BIN_EDGES = np.linspace(-12, 12, 481, dtype=np.float32)
_MAX_SCORE_FOR_WIDTH = 6  # An outlier counts as this when the scores' spread is estimated.
# The weights of the priors, in independent observations.
_SHAPE_PRIOR_WEIGHT = 25.0
_WIDTH_PRIOR_WEIGHT = 6.0

# A generalised Pareto tail through the 75% and 95% quantiles, whose exceedance probabilities
# differ fivefold. With this shape, the probability falls as the fourth power.
_TAIL_SHAPE = 0.25
_P75_TO_P95_IN_TAIL_SCALES = (1 - 5**-_TAIL_SHAPE) / _TAIL_SHAPE

_MAX_TERCILE_SHRINKAGE = 0.2


def compute_normal_score(quantiles: Array, values: Array | float) -> Array:
    """Return the normal score of each value. The outer segments are extrapolated as the tails."""
    last_segment = len(_SEGMENT_SCORE_WIDTHS) - 1
    score = NORMAL_SCORES[0]
    for segment, score_width in enumerate(_SEGMENT_SCORE_WIDTHS):
        gap = clip_below(quantiles[segment + 1] - quantiles[segment], _MIN_QUANTILE_GAP)
        fraction = (values - quantiles[segment]) / gap
        lower_limit = -np.inf if segment == 0 else 0
        upper_limit = np.inf if segment == last_segment else 1
        score = score + score_width * fraction.clip(lower_limit, upper_limit)
    return score


def compute_normal_cdf(scores: Array) -> Array:
    """Return the standard normal CDF within 0.00005 (Waissi and Rossin, 1996).

    Importing SciPy for its exact one would slow every forecast.
    """
    scores = np.clip(scores, -7, 7)
    squares = scores * scores
    half_log_odds = scores * (0.79760423 + squares * (0.03706183 - 0.00039047 * squares))
    return 0.5 + 0.5 * np.tanh(half_log_odds)


def fit_calibration_matrix(scores: Array, weights: Array) -> Array:
    """Return the (level, level) matrix that maps raw quantiles to calibrated ones.

    The quantile at level p moves to the normal score below which a share p of earlier
    observations fell. Each row interpolates linearly between two neighbouring raw quantiles.

    Args:
        scores: The normal score of each earlier observation in its raw forecast distribution.
        weights: The weight of each score, in independent observations.
    """
    target_scores = np.interp(QUANTILE_LEVELS, _estimate_cdf(scores, weights), _SCORE_BIN_EDGES)
    last_segment = len(_SEGMENT_SCORE_WIDTHS) - 1
    segments = (np.searchsorted(NORMAL_SCORES, target_scores) - 1).clip(0, last_segment)
    fractions = (target_scores - NORMAL_SCORES[segments]) / _SEGMENT_SCORE_WIDTHS[segments]
    fractions = fractions[:, None]
    identity = np.eye(len(QUANTILE_LEVELS))
    matrix = (1 - fractions) * identity[segments] + fractions * identity[segments + 1]
    return matrix.astype(np.float32)


def compute_exceedance_probability(quantiles: Array, threshold: Array | float) -> Array:
    """Return the probability of exceeding `threshold`.

    Above the 95% quantile it falls as a power law, since dust and smoke events make the upper
    tail far heavier than a normal one.
    """
    upper_gap = clip_below(quantiles[_P95] - quantiles[_P75], _MIN_QUANTILE_GAP)
    tail_scale = upper_gap / _P75_TO_P95_IN_TAIL_SCALES
    scaled_excess = clip_below(threshold - quantiles[_P95], 0) / tail_scale
    tail_survival = np.square(np.square(1 / (1 + _TAIL_SHAPE * scaled_excess)))
    tail_probability = (1 - QUANTILE_LEVELS[_P95]) * tail_survival
    body_probability = compute_normal_cdf(-compute_normal_score(quantiles, threshold))
    is_in_tail = threshold > quantiles[_P95]
    return np.where(is_in_tail, tail_probability, body_probability).astype(np.float32)


def compute_tercile_probabilities(
    quantiles: Array, lower_bound: Array, upper_bound: Array
) -> tuple[Array, Array, Array]:
    """Return the probabilities of below, near and above normal, given the tercile bounds.

    Where the forecast is as wide as the climatology, its departure from normal is partly noise.
    So the probabilities shrink toward 1/3 by up to 20%, times the fourth power of the ratio of
    the two widths.
    """
    below = 1 - compute_exceedance_probability(quantiles, lower_bound)
    above = np.minimum(compute_exceedance_probability(quantiles, upper_bound), 1 - below)

    log_interquartile_range = to_log_aot(quantiles[_P75]) - to_log_aot(quantiles[_P25])
    forecast_std = log_interquartile_range / (2 * NORMAL_SCORES[_P75])
    log_tercile_width = to_log_aot(upper_bound) - to_log_aot(lower_bound)
    climatology_std = log_tercile_width / (2 * TERCILE_NORMAL_SCORE)
    width_ratio = (forecast_std / clip_below(climatology_std, 1e-6)).clip(0, 1)
    shrinkage = _MAX_TERCILE_SHRINKAGE * np.square(np.square(width_ratio))

    below = below + shrinkage * (1 / 3 - below)
    above = above + shrinkage * (1 / 3 - above)
    return below, (1 - below - above).clip(0, 1), above


def _estimate_cdf(scores: Array, weights: Array) -> Array:
    """Return the CDF of `scores` at `_SCORE_BIN_EDGES`.

    It is mixed with a normal distribution of the scores' own spread, which dominates where they
    are few.
    """
    edges = _SCORE_BIN_EDGES
    positions = (scores.clip(edges[0], edges[-2]) - edges[0]) / (edges[1] - edges[0]) + 0.5
    bins = positions.astype(np.intp)
    # Each score is shared between two bins, so that the result is continuous in the scores.
    upper_weights = weights * (positions - bins)
    histogram = np.bincount(bins, weights - upper_weights, edges.size + 1)
    histogram += np.bincount(bins + 1, upper_weights, edges.size + 1)

    # For a normal distribution, the standard deviation is √(π/2) times the mean absolute value.
    std_sum = np.sqrt(np.pi / 2) * (np.abs(scores).clip(0, _MAX_SCORE_FOR_WIDTH) @ weights)
    prior_std = (std_sum + _WIDTH_PRIOR_WEIGHT) / (weights.sum() + _WIDTH_PRIOR_WEIGHT)
    prior_counts = _SHAPE_PRIOR_WEIGHT * compute_normal_cdf(edges / prior_std)
    return (np.cumsum(histogram[:-1]) + prior_counts) / (weights.sum() + _SHAPE_PRIOR_WEIGHT)
