"""The loop that pairs forecasts with observations and scores them, for `evaluate` and `verify`.

    scorer = Scorer(observations, model_names)
    for scored_batch in score_batches(batches, scorer.read_observations):
        scorer.add(scored_batch)
    scores = scorer.build_scorecard(dataset, leads)

`score_batches` holds no state, so a hindcast runs it on the worker that made the forecasts, with
observations that were read beforehand.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.layout import OBSERVED
from aerosolcast.verification.accumulator import MetricAccumulator
from aerosolcast.verification.observations import Observations
from aerosolcast.verification.scorecard import build_scorecard
from aerosolcast.verification.statistics import (
    SATELLITE,
    ForecastVariables,
    Statistics,
    compute_statistics,
)

_OBSERVATION_ATTRS = {
    OBSERVED: {"long_name": "observed AOT", "units": "1"},
    SATELLITE: {"long_name": "AOT that the forecast's own source observed", "units": "1"},
}


class ForecastBatch(NamedTuple):
    """Forecasts at one lead, for some dates and a part of the space.

    Attributes:
        lead: The index of the step, from 0.
        periods: The first period of each date's step.
        models: The forecasts to score, by name, on (date, *window).
        references: The forecasts that each model is compared with, by name.
        thresholds: The AOT thresholds of the models' exceedance probabilities.
        window: The part of the space. By default it is the whole.
    """

    lead: int
    periods: np.ndarray
    models: Mapping[str, ForecastVariables]
    references: Mapping[str, ForecastVariables]
    thresholds: Sequence[float]
    window: tuple[slice, ...] = ()


class StepObservations(NamedTuple):
    """The observations of some forecast steps, in memory.

    Attributes:
        periods: The first period of each step.
        variables: `OBSERVED`, and `SATELLITE` if there is one, on (date, *window).
        weights: The area weights, on (*window).
    """

    periods: np.ndarray
    variables: dict[str, np.ndarray]
    weights: np.ndarray

    def select_periods(self, periods: np.ndarray) -> Self:
        """Return the observations of `periods`, a subset of these. These must be ascending."""
        indices = np.searchsorted(self.periods, periods)
        variables = {name: values[indices] for name, values in self.variables.items()}
        return self._replace(periods=periods, variables=variables)


class ScoredBatch(NamedTuple):
    """The result of scoring a `ForecastBatch`, whose `lead`, `periods` and `window` it repeats.

    Attributes:
        statistics: The sums of each model, by name.
        variables: The first model's variables, and the observations that they were paired with.
    """

    lead: int
    periods: np.ndarray
    window: tuple[slice, ...]
    statistics: dict[str, Statistics]
    variables: ForecastVariables


def score_batches(
    batches: Iterable[ForecastBatch], get_observations: Callable[[np.ndarray], StepObservations]
) -> Iterator[ScoredBatch]:
    """Pair each batch with the observations of its periods, and compute each model's statistics.

    Args:
        batches: The forecasts.
        get_observations: Maps a batch's periods to the observations in its window.
    """
    for batch in batches:
        observations = get_observations(batch.periods)
        pairs_by_model = {
            name: {**variables, **observations.variables}
            for name, variables in batch.models.items()
        }
        statistics = {
            name: compute_statistics(
                pairs, pairs[OBSERVED], observations.weights, batch.references, batch.thresholds
            )
            for name, pairs in pairs_by_model.items()
        }
        first_model_pairs = next(iter(pairs_by_model.values()))
        yield ScoredBatch(batch.lead, batch.periods, batch.window, statistics, first_model_pairs)


class Scorer:
    """Supplies the observations for `score_batches`, and accumulates its results.

    Args:
        observations: What the forecasts are scored against.
        model_names: The models of every batch. The first one gets the full set of scores.
        satellite: The forecasts' own source at the same locations. With it, each error is split
            into the source's error and the forecast's error against the source.
    """

    def __init__(
        self,
        observations: Observations,
        model_names: Iterable[str],
        satellite: Observations | None = None,
    ) -> None:
        space = observations.space
        self.observations = observations
        self._satellite = satellite
        self._weights = np.broadcast_to(space.area_weights, space.shape)
        self._accumulators = {name: MetricAccumulator(space.shape) for name in model_names}

    @property
    def pair_count(self) -> int:
        """The number of the first model's values so far that have an observation."""
        return next(iter(self._accumulators.values())).pair_count

    def read_observations(
        self, periods: np.ndarray, window: tuple[slice, ...] = ()
    ) -> StepObservations:
        """Read the means of the steps that start at `periods`, in a part of the space."""
        variables = {OBSERVED: self.observations.compute_step_means(periods, window)}
        if self._satellite is not None:
            variables[SATELLITE] = self._satellite.compute_step_means(periods, window)
        return StepObservations(periods, variables, self._weights[window])

    def add(self, batch: ScoredBatch) -> None:
        """Add the statistics of `batch` to each model's totals."""
        for name, statistics in batch.statistics.items():
            self._accumulators[name].add(statistics, batch.lead, batch.periods, batch.window)

    def build_scorecard(self, dataset: xr.Dataset, leads: Sequence[int]) -> xr.Dataset:
        """Return `dataset`, which has the scored dates and locations, with the scores added.

        This consumes the totals, so it can be called only once.
        """
        return build_scorecard(
            self._accumulators,
            dataset,
            leads,
            self.observations.span,
            is_against_stations=self.observations.is_from_stations,
        )


def assign_observations(dataset: xr.Dataset, variables: ForecastVariables) -> xr.Dataset:
    """Return `dataset` with those of `OBSERVED` and `SATELLITE` that are in `variables`."""
    dims = ("time", *layout.get_space(dataset).dims)
    return dataset.assign(
        {
            name: layout.create_variable(variables[name], attrs, dims)
            for name, attrs in _OBSERVATION_ATTRS.items()
            if name in variables
        }
    )
