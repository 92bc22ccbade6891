"""95% confidence intervals of the RMSE and the skill scores, by a circular block bootstrap."""

import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.verification.metrics import METRICS, Scores, compute_scores, get_labels
from aerosolcast.verification.statistics import Key, Sums, Term

INTERVAL_METRICS = {name: METRICS[name] for name in ("rmse", "skill")}

_INTERVAL_LEVELS = (0.025, 0.975)
_RESAMPLE_COUNT = 1000
_SEED = 0  # Fixed, so that the same forecasts always get the same intervals.
_BLOCKS_PER_YEAR = 2  # Errors are serially correlated, so a block spans up to half a year.
_MIN_BLOCK_COUNT = 4


def compute_confidence_intervals(by_date: Sums, cadence: Cadence, span: int) -> Scores:
    """Return the bounds NAME_low and NAME_high of each of `INTERVAL_METRICS`, on (lead,).

    They are NaN at a lead that has pairs on fewer than `_MIN_BLOCK_COUNT` dates.

    Args:
        by_date: Sums on (lead, date).
        cadence: The spacing of the dates.
        span: The number of periods in a step.
    """
    pair_counts = by_date[Key(Term.COUNT)]
    bounds = {}
    for name, metric in INTERVAL_METRICS.items():
        for label in get_labels(by_date, metric.terms[0]):
            bounds[Key(f"{name}_low", label)] = np.full(len(pair_counts), np.nan)
            bounds[Key(f"{name}_high", label)] = np.full(len(pair_counts), np.nan)

    terms = {term for metric in INTERVAL_METRICS.values() for term in metric.terms}
    keys = [key for key in by_date if key.name in terms]
    max_block_length = max(cadence.periods_per_year // _BLOCKS_PER_YEAR, span)
    for lead, has_pairs in enumerate(pair_counts > 0):
        if has_pairs.sum() < _MIN_BLOCK_COUNT:
            continue
        sums = np.stack([by_date[key][lead, has_pairs] for key in keys], axis=1)
        totals = dict(zip(keys, _resample_totals(sums, max_block_length).T, strict=True))
        for (name, label), scores in compute_scores(totals, INTERVAL_METRICS).items():
            finite_scores = scores[np.isfinite(scores)]
            if finite_scores.size:
                low, high = np.quantile(finite_scores, _INTERVAL_LEVELS)
                bounds[Key(f"{name}_low", label)][lead] = low
                bounds[Key(f"{name}_high", label)][lead] = high
    return bounds


def _resample_totals(sums: np.ndarray, max_block_length: int) -> np.ndarray:
    """Resample `sums` on (date, term) in blocks of dates, and return totals on (resample, term)."""
    date_count = len(sums)
    block_length = min(max_block_length, date_count // _MIN_BLOCK_COUNT)
    lengths = np.diff([*range(0, date_count, block_length), date_count])
    rng = np.random.default_rng(_SEED)
    starts = rng.integers(date_count, size=(_RESAMPLE_COUNT, len(lengths)))
    # The dates are repeated, so that a block wraps around from the last to the first.
    cumulative = np.cumulative_sum(np.concatenate([sums, sums]), axis=0, include_initial=True)
    return (cumulative[starts + lengths] - cumulative[starts]).sum(axis=1)
