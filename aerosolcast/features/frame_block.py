"""A block of consecutive frames, and the terms that it adds to the running statistics."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from functools import cached_property
from math import prod

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.features import motion
from aerosolcast.features.array_ops import Array, clip_below, get_coarse_shape, to_log_aot
from aerosolcast.features.climatology import SeasonalTerm


class WindowField(StrEnum):
    """The fields of which the running statistics keep the latest frames."""

    OBSERVED_MASK = auto()  # 1 where observed, and 0 in a gap.
    VALUES = auto()  # AOT, and 0 in a gap.
    BASE = auto()  # The seasonal base, from the earlier frames.
    LOG_ANOMALIES = auto()  # Log AOT minus its seasonal mean, and 0 in a gap.
    MOTION_PRODUCTS = auto()  # On the coarse grid. Absent if the record shows no motion.


class MovingTerm(IntEnum):
    """The terms of the exponential moving sums."""

    COUNT = 0
    VALUES = 1
    LOG_ANOMALIES = 2
    ANOMALY_SQUARES = 3
    LAG_PRODUCTS = 4


class SpanTerm(IntEnum):
    """The terms of the seasonal sums of means over a span of several periods."""

    COUNT = 0
    LOGS = 1
    LOG_SQUARES = 2


@dataclass
class FrameBlock:
    """The result of `RunningStatistics.prepare_block`. Arrays are on (frame, cell) by default.

    The terms that the next block does not depend on are computed on first use, which may be on
    another thread.

    Attributes:
        frames: AOT on (frame, tile, row, col), and NaN in a gap.
        periods: The period of each frame.
        staged_slice: The frames that the climatology does not include yet. That is all of them,
            unless the climatology came from a stored model.
        fields: Each `WindowField` but MOTION_PRODUCTS.
        previous_window: The window of frames that precedes the block.
        logs: Log AOT, and 0 in a gap.
        capped_values: AOT with outliers capped, and 0 in a gap.
        running_max: On (cell,): the largest value up to the end of the block.
        frame_count_terms: On (1, staged frame, 1): 1 if the frame has any observation.
        span: The number of periods that a forecast step averages.
    """

    frames: Array
    periods: PeriodArray
    staged_slice: slice
    fields: dict[WindowField, Array]
    previous_window: dict[WindowField, list[Array]]
    logs: Array
    capped_values: Array
    running_max: Array
    frame_count_terms: Array
    span: int

    @property
    def staged_periods(self) -> PeriodArray:
        """The periods of the staged frames."""
        return self.periods[self.staged_slice]

    @property
    def base_terms(self) -> dict[SeasonalTerm, Array]:
        """The staged seasonal terms on which the next block's base and anomalies depend."""
        terms = {
            SeasonalTerm.COUNT: self.fields[WindowField.OBSERVED_MASK],
            SeasonalTerm.CAPPED_VALUES: self.capped_values,
            SeasonalTerm.LOGS: self.logs,
        }
        return {term: values[self.staged_slice] for term, values in terms.items()}

    @cached_property
    def deferred_terms(self) -> dict[SeasonalTerm, Array]:
        """The staged seasonal terms that only forecasts need."""
        previous = self._bounded_anomalies[:-1]
        terms = {
            SeasonalTerm.VALUES: self.fields[WindowField.VALUES],
            SeasonalTerm.LOG_SQUARES: self.logs * self.logs,
            SeasonalTerm.LAG_PRODUCTS: self.moving_terms[MovingTerm.LAG_PRODUCTS],
            SeasonalTerm.LAG_SQUARES: previous * previous * self.fields[WindowField.OBSERVED_MASK],
        }
        return {term: values[self.staged_slice] for term, values in terms.items()}

    @property
    def seasonal_terms(self) -> dict[SeasonalTerm, Array]:
        """Each `SeasonalTerm` of the staged frames."""
        return self.base_terms | self.deferred_terms

    @property
    def recent_terms(self) -> list[Array]:
        """Each `RecentTerm` of the staged frames."""
        terms = self.fields[WindowField.OBSERVED_MASK], self._bounded_anomalies[1:]
        return [values[self.staged_slice] for values in terms]

    @cached_property
    def moving_terms(self) -> list[Array]:
        """Each `MovingTerm` of all frames."""
        current, previous = self._bounded_anomalies[1:], self._bounded_anomalies[:-1]
        return [
            self.fields[WindowField.OBSERVED_MASK],
            self.fields[WindowField.VALUES],
            self.fields[WindowField.LOG_ANOMALIES],
            current * current,
            current * previous,
        ]

    @cached_property
    def span_terms(self) -> list[Array]:
        """Each `SpanTerm` of the mean of the span that ends with each frame. Empty for span 1."""
        if self.span == 1:
            return []
        observed_mask = self._prepend_window(WindowField.OBSERVED_MASK, self.span - 1)
        values = self._prepend_window(WindowField.VALUES, self.span - 1)
        offsets = np.arange(len(values)) - np.arange(len(self.frames))[:, None]
        in_span = ((offsets >= 0) & (offsets < self.span)).astype(np.float32)
        observation_count = in_span @ observed_mask
        logs = to_log_aot(in_span @ values / clip_below(observation_count, 1))
        weight = observation_count / self.span
        return [weight, logs * weight, logs * logs * weight]

    @cached_property
    def motion_products(self) -> Array:
        """On (product, frame, tile, row, col) of the coarse grid. Empty if there is no motion."""
        shape = self.frames.shape[1:]
        if WindowField.MOTION_PRODUCTS not in self.previous_window:
            return np.empty((0, len(self.frames), *get_coarse_shape(shape)), np.float32)
        anomalies = self._bounded_anomalies.reshape(-1, *shape)
        observed_mask = self._prepend_window(WindowField.OBSERVED_MASK, 1).reshape(-1, *shape)
        return motion.compute_lagged_products(motion.compute_texture(anomalies, observed_mask))

    @property
    def motion_terms(self) -> Array:
        """The motion products of the staged frames, on (product, frame, coarse cell)."""
        products = self.motion_products[:, self.staged_slice]
        return products.reshape(*products.shape[:2], prod(products.shape[2:]))

    def get_field(self, field: WindowField) -> Array:
        """Return the block's frames of a window field, with the frame axis first."""
        if field is WindowField.MOTION_PRODUCTS:
            return self.motion_products.swapaxes(0, 1)
        return self.fields[field]

    @cached_property
    def _bounded_anomalies(self) -> Array:
        """The tanh of the log anomalies, starting one frame before the block."""
        return np.tanh(self._prepend_window(WindowField.LOG_ANOMALIES, 1))

    def _prepend_window(self, field: WindowField, frame_count: int) -> Array:
        """Return the block's frames of `field`, preceded by the window's last `frame_count`."""
        return np.concatenate([self.previous_window[field][-frame_count:], self.fields[field]])
