"""The running statistics that the default network of format 1 was trained on."""

from collections import deque
from copy import deepcopy
from enum import IntEnum
from typing import Self

import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.features.array_ops import Array, fill_nan, to_log_aot
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.features.seasons import get_season_cadence, get_season_index

_RECENT_DECAY_PER_YEAR = 0.6


class Format1Term(IntEnum):
    """The terms of the seasonal sums, in their stored order."""

    COUNT = 0
    VALUES = 1
    SQUARES = 2
    LOGS = 3
    LAG_PRODUCTS = 4
    LAG_SQUARES = 5
    RECENT_COUNT = 6
    RECENT_LOGS = 7


class Format1Statistics:
    """A `ForecasterState`: what is known at the start of `issue_period`.

    Args:
        cadence: The cadence of the frames.
        start: The period of the first frame.
        sums: On (Format1Term, season, tile, row, col). They are updated in place.
        sums_end: The first period that `sums` do not include yet.

    Attributes:
        last_value: Each cell's last observed AOT, or NaN.
        window: The latest frames, oldest first.
    """

    def __init__(self, cadence: Cadence, start: int, sums: Array, sums_end: int) -> None:
        self.cadence = cadence
        self.issue_period = start
        self.sums = sums
        self.last_value: Array = np.full(sums.shape[2:], np.nan, np.float32)
        self.window = deque([self.last_value] * WINDOW_LENGTH, maxlen=WINDOW_LENGTH)
        self._sums_end = sums_end
        self._previous_anomaly = np.zeros_like(self.last_value)

    def add(self, frames: Array) -> None:
        """Add the next frames, on (frame, tile, row, col)."""
        for frame in frames:
            if self.issue_period >= self._sums_end:
                self._add_to_sums(frame)
            self.window.append(frame)
            self.last_value = np.where(np.isnan(frame), self.last_value, frame)
            self.issue_period += 1

    def compute_at(self, frames: Array, frame_counts: np.ndarray, lead_count: int) -> list[Self]:
        """Return a copy of the state after each of the ascending `frame_counts` of `frames`."""
        snapshots = []
        snapshot, added_count = self, 0
        for frame_count in frame_counts:
            snapshot = deepcopy(snapshot)
            snapshot.add(frames[added_count:frame_count])
            snapshots.append(snapshot)
            added_count = frame_count
        return snapshots

    def _add_to_sums(self, frame: Array) -> None:
        sums = self.sums[:, get_season_index(self.cadence, self.issue_period)]
        observed_mask = (~np.isnan(frame)).astype(np.float32)
        values = fill_nan(frame)
        logs = to_log_aot(values) * observed_mask

        count = sums[Format1Term.COUNT]
        anomaly = np.tanh((logs * count - sums[Format1Term.LOGS]) * observed_mask / (count + 0.5))
        previous = self._previous_anomaly
        sums[Format1Term.LAG_PRODUCTS] += anomaly * previous
        sums[Format1Term.LAG_SQUARES] += previous * previous * observed_mask
        self._previous_anomaly = anomaly

        # A season's row is updated several times a year if it holds several periods.
        season_count = get_season_cadence(self.cadence).periods_per_year
        years_per_update = season_count / self.cadence.periods_per_year
        sums[Format1Term.RECENT_COUNT :] *= np.float32(_RECENT_DECAY_PER_YEAR**years_per_update)
        sums[Format1Term.RECENT_COUNT] += observed_mask
        sums[Format1Term.RECENT_LOGS] += logs

        sums[Format1Term.COUNT] += observed_mask
        sums[Format1Term.VALUES] += values
        sums[Format1Term.SQUARES] += values * values
        sums[Format1Term.LOGS] += logs
