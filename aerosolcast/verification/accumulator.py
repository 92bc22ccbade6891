"""Running totals of the statistics of many batches of forecasts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aerosolcast.verification.statistics import RELIABILITY_BIN_COUNT, Key, Statistics, Sums

type _SumsByLead = dict[tuple[Key, int], np.ndarray]


class _DatedSums(NamedTuple):
    lead: int
    periods: np.ndarray
    sums: Sums


class MetricAccumulator:
    """Adds up one model's statistics over leads, periods and parts of a space, in any order.

    Args:
        space_shape: The shape of the whole grid, or the number of sites as a tuple.

    Attributes:
        pair_count: The number of forecast values so far that have an observation.
    """

    def __init__(self, space_shape: tuple[int, ...]) -> None:
        self.pair_count = 0
        self._space_shape = space_shape
        self._by_date: list[_DatedSums] = []
        self._by_location: _SumsByLead = defaultdict(lambda: np.zeros(space_shape, np.float32))
        self._by_bin: _SumsByLead = defaultdict(lambda: np.zeros(RELIABILITY_BIN_COUNT))

    def add(
        self, statistics: Statistics, lead: int, periods: np.ndarray, window: tuple[slice, ...] = ()
    ) -> None:
        """Add the statistics of one batch.

        Args:
            statistics: The result of `compute_statistics`.
            lead: The index of the step, from 0.
            periods: The first period of each of the batch's dates.
            window: The batch's part of the space. By default it is the whole.
        """
        self.pair_count += statistics.pair_count
        self._by_date.append(_DatedSums(lead, periods, statistics.by_date))
        for key, sums in statistics.by_location.items():
            self._by_location[key, lead][window] += sums
        for key, sums in statistics.by_bin.items():
            self._by_bin[key, lead] += sums

    def pop_totals(self, leads: Sequence[int], periods: np.ndarray) -> Statistics:
        """Return the totals, with the lead as their first axis.

        They are moved out of the accumulator, as a fine grid's maps are too large to hold twice.

        Args:
            leads: The labels of the first axis. They include every lead that was added.
            periods: The labels of the date axis, ascending. They include every period added.
        """
        by_date: Sums = defaultdict(lambda: np.zeros((len(leads), len(periods))))
        for batch in self._by_date:
            index = (leads.index(batch.lead), np.searchsorted(periods, batch.periods))
            for key, sums in batch.sums.items():
                by_date[key][index] += sums
        self._by_date.clear()
        return Statistics(
            dict(by_date),
            _pop_stacked(self._by_location, leads, self._space_shape),
            _pop_stacked(self._by_bin, leads, (RELIABILITY_BIN_COUNT,)),
        )


def _pop_stacked(sums_by_lead: _SumsByLead, leads: Sequence[int], shape: tuple[int, ...]) -> Sums:
    """Move the arrays of `sums_by_lead` into one array on (lead, *shape) for each key."""
    stacked: Sums = {}
    for key, lead in list(sums_by_lead):
        sums = sums_by_lead.pop((key, lead))
        if key not in stacked:
            stacked[key] = np.zeros((len(leads), *shape), sums.dtype)
        stacked[key][leads.index(lead)] = sums
    return stacked
