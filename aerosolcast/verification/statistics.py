"""Additive statistics of forecast–observation pairs, from which every metric is computed.

A statistic is the sum of a term, such as the squared error, over pairs. Sums add up over tiles,
dates and files, so a hindcast is scored in batches and never held in memory.

Every term is zero where it is undefined, and each group of terms has its own weight. A missing
quantile, reference forecast or probability therefore affects only the metrics that need it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core import layout
from aerosolcast.core.layout import AOT, QUANTILE_LEVELS, QUANTILE_VARIABLES
from aerosolcast.features.array_ops import fill_nan

# A forecast's arrays by variable name, on (date, *space). Only the mean, `AOT`, is required.
type ForecastVariables = Mapping[str, np.ndarray]
type Sums = dict[Key, np.ndarray]
type _Terms = Iterator[tuple[Key, np.ndarray]]

SATELLITE = "satellite"  # The variable that holds what the forecast's own source later observed.
SCORED_VARIABLES = (
    AOT,
    *QUANTILE_VARIABLES,
    layout.ANOMALY,
    layout.NORMAL,
    *layout.NORMAL_BOUNDS,
    *layout.TERCILE_PROBABILITIES,
    layout.EXCEEDANCE,
    layout.NORMAL_EXCEEDANCE,
    SATELLITE,
)
TERCILE_EVENTS = ("below normal", "near normal", "above normal")
RELIABILITY_BIN_COUNT = 10
ERROR_ENVELOPE = (0.05, 0.15)  # MODIS's expected error over land: ±(0.05 + 0.15 × observed).

# A block of this many values stays in the CPU cache, and float32 sums it accurately.
_BLOCK_SIZE = 2**15
_ZERO = np.float32(0)  # `_ZERO * values` is 0, or NaN where a value is missing.
_OUTER_TERCILE_EVENTS = (TERCILE_EVENTS[0], TERCILE_EVENTS[-1])


class Term(StrEnum):
    """A quantity that is summed over pairs.

    f is the mean forecast, o the observation, c the normal, q a quantile, r a reference forecast
    and s the satellite's value. For an event, p is the forecast probability, p₀ the climatological
    probability, and y is 1 if it occurred and 0 otherwise.

    A weight term is 1 on the pairs where its group is defined, so it sums to their total area
    weight. A count term is the same without the area weights.
    """

    WEIGHT = auto()
    COUNT = auto()
    ERROR = auto()  # f − o
    ABSOLUTE_ERROR = auto()  # |f − o|
    SQUARED_ERROR = auto()  # (f − o)²
    WITHIN_ENVELOPE = auto()  # |f − o| ≤ 0.05 + 0.15 o

    ANOMALY_PRODUCT = auto()  # (f − c)(o − c)
    SQUARED_FORECAST_ANOMALY = auto()  # (f − c)²
    SQUARED_OBSERVED_ANOMALY = auto()  # (o − c)²

    QUANTILE_WEIGHT = auto()
    QUANTILE_COUNT = auto()
    PINBALL_LOSS = auto()
    WITHIN_50 = auto()  # q(0.25) ≤ o ≤ q(0.75)
    WITHIN_90 = auto()  # q(0.05) ≤ o ≤ q(0.95)
    BELOW_QUANTILE = auto()  # o < q, labelled by quantile level

    SATELLITE_WEIGHT = auto()
    SATELLITE_COUNT = auto()
    SATELLITE_ERROR = auto()  # s − o
    SATELLITE_SQUARED_ERROR = auto()  # (s − o)²
    ERROR_VS_SATELLITE = auto()  # f − s
    SQUARED_ERROR_VS_SATELLITE = auto()  # (f − s)²

    # These are labelled by reference forecast.
    REFERENCE_WEIGHT = auto()
    REFERENCE_COUNT = auto()
    REFERENCE_SQUARED_ERROR = auto()  # (r − o)²
    MATCHED_SQUARED_ERROR = auto()  # (f − o)², where r is defined
    REFERENCE_QUANTILE_WEIGHT = auto()
    REFERENCE_PINBALL_LOSS = auto()

    # These are labelled by event.
    EVENT_WEIGHT = auto()
    EVENT_COUNT = auto()
    BRIER_LOSS = auto()  # (p − y)²
    CLIMATOLOGICAL_BRIER_LOSS = auto()  # (p₀ − y)²
    MATCHED_BRIER_LOSS = auto()  # (p − y)², where p₀ is defined
    PROBABILITY = auto()  # p, by reliability bin only
    OCCURRENCE = auto()  # y, by reliability bin only

    RANKED_PROBABILITY_LOSS = auto()  # (p − y)², summed over the two outer terciles
    CLIMATOLOGICAL_RANKED_PROBABILITY_LOSS = auto()  # The same with p₀ = 1/3.

    # These are unweighted, and summed by date only.
    FRAME_PRODUCT = auto()  # f o
    FRAME_SQUARED_FORECAST = auto()  # f²
    FRAME_SQUARED_OBSERVED = auto()  # o²
    FRAME_SQUARED_ERROR = auto()  # (f − o)²


FRAME_TERMS = (
    Term.FRAME_PRODUCT,
    Term.FRAME_SQUARED_FORECAST,
    Term.FRAME_SQUARED_OBSERVED,
    Term.FRAME_SQUARED_ERROR,
)
_COUNT_BY_WEIGHT: dict[str, Term] = {
    Term.WEIGHT: Term.COUNT,
    Term.QUANTILE_WEIGHT: Term.QUANTILE_COUNT,
    Term.SATELLITE_WEIGHT: Term.SATELLITE_COUNT,
    Term.REFERENCE_WEIGHT: Term.REFERENCE_COUNT,
    Term.EVENT_WEIGHT: Term.EVENT_COUNT,
}
# Each of these costs one array of the grid's size per lead, so only the maps' terms are listed.
_TERMS_BY_LOCATION = frozenset(
    {
        Term.WEIGHT,
        Term.ERROR,
        Term.ABSOLUTE_ERROR,
        Term.SQUARED_ERROR,
        Term.WITHIN_ENVELOPE,
        Term.QUANTILE_WEIGHT,
        Term.WITHIN_90,
        Term.SATELLITE_WEIGHT,
        Term.SATELLITE_ERROR,
        Term.REFERENCE_SQUARED_ERROR,
        Term.MATCHED_SQUARED_ERROR,
        Term.RANKED_PROBABILITY_LOSS,
        Term.CLIMATOLOGICAL_RANKED_PROBABILITY_LOSS,
    }
)


class Key(NamedTuple):
    """Identifies a sum or a score.

    Attributes:
        name: A `Term`, or a metric's name.
        label: The reference forecast, event or quantile level that it applies to, or "".
    """

    name: str
    label: str = ""


@dataclass
class Statistics:
    """The sums of each term, grouped in three ways.

    Attributes:
        by_date: Area-weighted sums over locations, on (date,).
        by_location: Sums over dates, on (*space). They need no weights, which would cancel.
        by_bin: Area-weighted sums for each bin of forecast probability, on (bin,).
    """

    by_date: Sums
    by_location: Sums
    by_bin: Sums

    @property
    def pair_count(self) -> int:
        """The number of forecast values that have an observation."""
        return round(self.by_date[Key(Term.COUNT)].sum())


def get_mean_and_quantiles(forecast: Any) -> dict[str, np.ndarray]:
    """Return the `mean` and `quantiles` attributes of `forecast` by variable name."""
    quantiles = dict(zip(QUANTILE_VARIABLES, forecast.quantiles, strict=True))
    return {AOT: forecast.mean, **quantiles}


def format_exceedance_event(threshold: float) -> str:
    """Return the label of the event that AOT exceeds `threshold`."""
    return f"above {threshold:g}"


def parse_exceedance_threshold(event_label: str) -> float:
    """Return the threshold of a label from `format_exceedance_event`."""
    return float(event_label.removeprefix("above "))


def compute_statistics(
    forecast: ForecastVariables,
    observed: np.ndarray,
    weights: np.ndarray,
    reference_forecasts: Mapping[str, ForecastVariables] | None = None,
    thresholds: Sequence[float] = (),
) -> Statistics:
    """Sum every term that `forecast` has the variables for, at one lead.

    Args:
        forecast: Arrays that broadcast to `observed`. With several `thresholds`, the exceedance
            probabilities are on (threshold, date, *space).
        observed: AOT on (date, *space), NaN where there is no observation.
        weights: Area weights that broadcast to `observed`.
        reference_forecasts: The forecasts to compare with, by name.
        thresholds: The AOT thresholds of the exceedance probabilities.
    """
    date_count, *space_shape = observed.shape
    location_count = math.prod(space_shape)
    flat_forecast = _flatten_variables(forecast, observed.shape)
    flat_references = {
        name: _flatten_variables(variables, observed.shape)
        for name, variables in (reference_forecasts or {}).items()
    }
    flat_observed = _flatten_space(observed, observed.shape)
    flat_weights = _flatten_space(weights, observed.shape)

    by_date: Sums = defaultdict(lambda: np.zeros(date_count))
    by_location: Sums = defaultdict(lambda: np.zeros(location_count, np.float32))
    by_bin: Sums = defaultdict(lambda: np.zeros(RELIABILITY_BIN_COUNT))
    for block in _iter_blocks(date_count, location_count):
        dates, locations = block
        block_weights = flat_weights[block]
        pairs = _PairBlock(
            _select_block(flat_forecast, block),
            flat_observed[block],
            {name: _select_block(variables, block) for name, variables in flat_references.items()},
            thresholds,
        )
        for key, values in pairs.iter_terms():
            values = values.astype(np.float32, copy=False)
            by_date[key][dates] += np.vecdot(values, block_weights)
            if key.name in _COUNT_BY_WEIGHT:
                count_key = Key(_COUNT_BY_WEIGHT[key.name], key.label)
                by_date[count_key][dates] += values.sum(axis=1)
            if key.name in _TERMS_BY_LOCATION:
                # A large grid's block has one date, and summing over it would only copy it.
                by_location[key][locations] += values.sum(axis=0) if len(values) > 1 else values[0]
        for key, sums in pairs.iter_frame_sums():
            by_date[key][dates] += sums
        for key, sums in pairs.iter_bin_sums(block_weights):
            by_bin[key] += sums

    maps = {key: sums.reshape(space_shape) for key, sums in by_location.items()}
    return Statistics(dict(by_date), maps, dict(by_bin))


def _flatten_space(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Broadcast `values` to (..., *shape), and return it as float32 on (..., date, location)."""
    values = np.asarray(values, np.float32)
    leading_shape = values.shape[: max(values.ndim - len(shape), 0)]
    broadcast = np.broadcast_to(values, leading_shape + shape)
    return broadcast.reshape(*leading_shape, shape[0], math.prod(shape[1:]))


def _flatten_variables(variables: ForecastVariables, shape: tuple[int, ...]) -> ForecastVariables:
    return {name: _flatten_space(values, shape) for name, values in variables.items()}


def _iter_blocks(date_count: int, location_count: int) -> Iterator[tuple[slice, slice]]:
    """Yield the (dates, locations) of blocks of at most `_BLOCK_SIZE` values."""
    blocks_per_date = math.ceil(location_count / _BLOCK_SIZE)
    width = math.ceil(location_count / blocks_per_date)
    height = _BLOCK_SIZE // width
    for date, location in product(range(0, date_count, height), range(0, location_count, width)):
        yield slice(date, date + height), slice(location, location + width)


def _select_block(variables: ForecastVariables, block: tuple[slice, slice]) -> ForecastVariables:
    return {name: values[..., *block] for name, values in variables.items()}


def _is_present(values: np.ndarray) -> np.ndarray:
    """Return where `values` is not NaN, in one pass where `~np.isnan(values)` takes two."""
    return values == values


def _has_quantiles(variables: ForecastVariables) -> bool:
    return QUANTILE_VARIABLES[0] in variables


class _Event(NamedTuple):
    """A binary event on (date, location). `outcome` is 1, 0, or NaN where there is no pair."""

    label: str
    probability: np.ndarray
    climatological_probability: np.ndarray | np.float32
    outcome: np.ndarray


class _PairBlock:
    """The terms of a block of pairs on (date, location).

    Terms are yielded one at a time, so that each is summed while it is in the CPU cache.
    """

    def __init__(
        self,
        forecast: ForecastVariables,
        observed: np.ndarray,
        reference_forecasts: Mapping[str, ForecastVariables],
        thresholds: Sequence[float],
    ) -> None:
        self._forecast = forecast
        self._reference_forecasts = reference_forecasts
        self._thresholds = thresholds
        self._observed = observed + _ZERO * forecast[AOT]  # NaN unless both are present.
        self._error = fill_nan(forecast[AOT] - observed)

    def iter_terms(self) -> _Terms:
        """Yield each term that is weighted by area, on (date, location)."""
        yield from self._iter_error_terms()
        if layout.NORMAL in self._forecast:
            yield from self._iter_anomaly_terms()
        if _has_quantiles(self._forecast):
            yield from self._iter_quantile_terms()
        if SATELLITE in self._forecast:
            yield from self._iter_satellite_terms()
        for name, variables in self._reference_forecasts.items():
            yield from self._iter_reference_terms(name, variables)
        for event in self._iter_events():
            yield from self._iter_event_terms(event)

    def iter_frame_sums(self) -> _Terms:
        """Yield the unweighted sum over locations of each of `FRAME_TERMS`, on (date,)."""
        observed = fill_nan(self._observed)
        mean = observed + self._error
        yield Key(Term.FRAME_PRODUCT), np.vecdot(mean, observed)
        yield Key(Term.FRAME_SQUARED_FORECAST), np.vecdot(mean, mean)
        yield Key(Term.FRAME_SQUARED_OBSERVED), np.vecdot(observed, observed)
        yield Key(Term.FRAME_SQUARED_ERROR), np.vecdot(self._error, self._error)

    def iter_bin_sums(self, weights: np.ndarray) -> _Terms:
        """Yield the sums of each event's reliability table, on (bin,)."""
        weights = weights.astype(float).ravel()
        for event in self._iter_events():
            categories = _classify_pairs(event)
            counts = _sum_by_category(categories)
            weight_sums = _sum_by_category(categories, weights)
            probability_sums = _sum_by_category(categories, weights * event.probability.ravel())
            yield Key(Term.EVENT_COUNT, event.label), counts.sum(axis=1)
            yield Key(Term.EVENT_WEIGHT, event.label), weight_sums.sum(axis=1)
            yield Key(Term.PROBABILITY, event.label), probability_sums.sum(axis=1)
            yield Key(Term.OCCURRENCE, event.label), weight_sums[:, 1]

    def _iter_error_terms(self) -> _Terms:
        absolute_error = np.abs(self._error)
        offset, slope = ERROR_ENVELOPE
        yield Key(Term.WEIGHT), _is_present(self._observed)
        yield Key(Term.ERROR), self._error
        yield Key(Term.ABSOLUTE_ERROR), absolute_error
        yield Key(Term.SQUARED_ERROR), self._error**2
        yield Key(Term.WITHIN_ENVELOPE), absolute_error <= offset + slope * self._observed

    def _iter_anomaly_terms(self) -> _Terms:
        observed_anomaly = self._observed - self._forecast[layout.NORMAL]
        is_defined = _is_present(observed_anomaly)
        observed_anomaly = fill_nan(observed_anomaly)
        forecast_anomaly = observed_anomaly + self._error * is_defined
        yield Key(Term.ANOMALY_PRODUCT), forecast_anomaly * observed_anomaly
        yield Key(Term.SQUARED_FORECAST_ANOMALY), forecast_anomaly**2
        yield Key(Term.SQUARED_OBSERVED_ANOMALY), observed_anomaly**2

    def _iter_quantile_terms(self) -> _Terms:
        observed = self._observed
        quantiles = [self._forecast[name] for name in QUANTILE_VARIABLES]
        p05, p25, _, p75, p95 = quantiles
        loss = self._compute_pinball_terms(self._forecast)
        yield Key(Term.QUANTILE_WEIGHT), _is_present(loss)
        yield Key(Term.PINBALL_LOSS), fill_nan(loss)
        yield Key(Term.WITHIN_50), (p25 <= observed) & (observed <= p75)
        yield Key(Term.WITHIN_90), (p05 <= observed) & (observed <= p95)
        for level, quantile in zip(QUANTILE_LEVELS, quantiles, strict=True):
            yield Key(Term.BELOW_QUANTILE, str(level)), observed < quantile

    def _iter_satellite_terms(self) -> _Terms:
        """Yield the terms of the decomposition f − o = (s − o) + (f − s)."""
        satellite_error = self._forecast[SATELLITE] - self._observed
        is_defined = _is_present(satellite_error)
        satellite_error = fill_nan(satellite_error)
        error_vs_satellite = self._error * is_defined - satellite_error
        yield Key(Term.SATELLITE_WEIGHT), is_defined
        yield Key(Term.SATELLITE_ERROR), satellite_error
        yield Key(Term.SATELLITE_SQUARED_ERROR), satellite_error**2
        yield Key(Term.ERROR_VS_SATELLITE), error_vs_satellite
        yield Key(Term.SQUARED_ERROR_VS_SATELLITE), error_vs_satellite**2

    def _iter_reference_terms(self, name: str, reference: ForecastVariables) -> _Terms:
        """Yield both forecasts' errors on the pairs that they share, for a fair comparison."""
        squared_error = (reference[AOT] - self._observed) ** 2
        is_defined = _is_present(squared_error).astype(np.float32)
        yield Key(Term.REFERENCE_WEIGHT, name), is_defined
        yield Key(Term.REFERENCE_SQUARED_ERROR, name), fill_nan(squared_error)
        yield Key(Term.MATCHED_SQUARED_ERROR, name), self._error**2 * is_defined
        if _has_quantiles(reference):
            loss = self._compute_pinball_terms(reference)
            yield Key(Term.REFERENCE_QUANTILE_WEIGHT, name), _is_present(loss)
            yield Key(Term.REFERENCE_PINBALL_LOSS, name), fill_nan(loss)

    def _iter_event_terms(self, event: _Event) -> _Terms:
        loss = (event.probability - event.outcome) ** 2
        climatological_loss = (event.climatological_probability - event.outcome) ** 2
        is_defined = _is_present(loss)
        has_climatology = _is_present(climatological_loss)
        loss = fill_nan(loss)
        climatological_loss = fill_nan(climatological_loss)
        yield Key(Term.EVENT_WEIGHT, event.label), is_defined
        yield Key(Term.BRIER_LOSS, event.label), loss
        yield Key(Term.CLIMATOLOGICAL_BRIER_LOSS, event.label), climatological_loss
        yield Key(Term.MATCHED_BRIER_LOSS, event.label), loss * has_climatology
        # With three categories, the ranked probability score is the sum of the outer two's losses.
        if event.label in _OUTER_TERCILE_EVENTS:
            yield Key(Term.RANKED_PROBABILITY_LOSS), loss
            yield Key(Term.CLIMATOLOGICAL_RANKED_PROBABILITY_LOSS), climatological_loss

    def _compute_pinball_terms(self, variables: ForecastVariables) -> np.ndarray:
        """Return the mean over levels τ of max(τ(o − q), (τ − 1)(o − q)).

        It is computed as max(q, o) − τq − (1 − τ)o, whose last term is summed once for all levels.
        """
        level_count = len(QUANTILE_LEVELS)
        total = self._observed * np.float32(sum(QUANTILE_LEVELS) - level_count)
        for name, level in zip(QUANTILE_VARIABLES, QUANTILE_LEVELS, strict=True):
            total += np.maximum(variables[name], self._observed)
            total -= variables[name] * np.float32(level)
        return total * np.float32(1 / level_count)

    def _iter_events(self) -> Iterator[_Event]:
        tercile_variables = (*layout.NORMAL_BOUNDS, *layout.TERCILE_PROBABILITIES)
        if all(name in self._forecast for name in tercile_variables):
            yield from self._iter_tercile_events()
        if layout.EXCEEDANCE in self._forecast:
            yield from self._iter_exceedance_events()

    def _iter_tercile_events(self) -> Iterator[_Event]:
        lower_bound, upper_bound = (self._forecast[name] for name in layout.NORMAL_BOUNDS)
        probabilities = [self._forecast[name] for name in layout.TERCILE_PROBABILITIES]
        nan_if_missing = _ZERO * (self._observed + lower_bound + upper_bound + probabilities[0])
        is_below = self._observed < lower_bound
        is_above = self._observed > upper_bound
        outcomes = (is_below, ~(is_below | is_above), is_above)
        for label, probability, has_occurred in zip(
            TERCILE_EVENTS, probabilities, outcomes, strict=True
        ):
            yield _Event(label, probability, np.float32(1 / 3), nan_if_missing + has_occurred)

    def _iter_exceedance_events(self) -> Iterator[_Event]:
        shape = (len(self._thresholds), *self._observed.shape)
        probabilities = self._forecast[layout.EXCEEDANCE].reshape(shape)
        climatological_probabilities = np.broadcast_to(
            self._forecast.get(layout.NORMAL_EXCEEDANCE, np.float32("nan")), shape
        )
        for index, threshold in enumerate(self._thresholds):
            nan_if_missing = _ZERO * (self._observed + probabilities[index])
            has_occurred = self._observed > np.float32(threshold)
            yield _Event(
                format_exceedance_event(threshold),
                probabilities[index],
                climatological_probabilities[index],
                nan_if_missing + has_occurred,
            )


def _classify_pairs(event: _Event) -> np.ndarray:
    """Return each pair's flat index in a (bin, outcome) table, or the table's size for NaN."""
    scaled = event.probability * np.float32(RELIABILITY_BIN_COUNT)
    bins = np.floor(scaled).clip(0, RELIABILITY_BIN_COUNT - 1)
    categories = np.fmin(bins * 2 + event.outcome, 2 * RELIABILITY_BIN_COUNT)
    return categories.astype(np.intp).ravel()


def _sum_by_category(categories: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the sums of `weights`, or the counts, on (bin, outcome). Missing pairs are dropped."""
    sums = np.bincount(categories, weights, minlength=2 * RELIABILITY_BIN_COUNT + 1)
    return sums[:-1].reshape(RELIABILITY_BIN_COUNT, 2)
