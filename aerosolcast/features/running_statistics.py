"""The running statistics of a record, updated a block of frames at a time.

A forecast is made from this state alone. Each frame's anomaly is computed once, from the frames
before it, so nothing that is derived from a frame can depend on a later one.
"""

from math import prod
from typing import Any, Protocol

import numpy as np

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.state import State
from aerosolcast.features import motion
from aerosolcast.features.array_ops import LOG_OFFSET, Array, fill_nan, get_coarse_shape, to_log_aot
from aerosolcast.features.climatology import BASE_KERNEL, Climatology, SeasonalTerm
from aerosolcast.features.frame_block import FrameBlock, MovingTerm, SpanTerm, WindowField
from aerosolcast.features.running_sums import (
    ALL_CELLS,
    CellIndex,
    ExponentialMovingSums,
    SeasonalQuery,
    SeasonalSums,
    take_cells,
)

WINDOW_LENGTH = 10  # The number of latest frames that a forecaster can see whole.
HALF_LIVES = (0.5, 2.0, 8.0, 32.0, 200.0)  # Of the exponential moving sums, in periods.

_RECENT_OBSERVATION_HALF_LIFE = 32.0
_VALUES_PER_BLOCK = 2**19  # Few enough that a block's terms stay in the CPU cache.
_MAX_BLOCK_SIZE = 128
_OUTLIER_RATIO = np.float32(2.5)  # Relative to the season's geometric mean.
_MIN_COUNT_TO_CAP = 0.9  # About one earlier observation in the season.
_ANOMALY_DECAY_IN_GAP = np.float32(0.6)  # The factor for each unobserved period.
_EPSILON = np.float32(1e-12)


class ForecasterState(Protocol):
    """Further running statistics that one forecaster needs: see `Forecaster.attach_state`."""

    def add(self, frames: Array) -> None:
        """Add the next frames, on (frame, tile, row, col)."""

    def compute_at(self, frames: Array, frame_counts: PeriodArray, lead_count: int) -> Any:
        """Return what the forecaster needs after each of `frame_counts` of the next `frames`."""


def choose_block_size(cell_count: int) -> int:
    """Return the number of frames in a block, which is a power of two."""
    frame_count = max(_VALUES_PER_BLOCK // cell_count, 1)
    return min(2 ** int(np.log2(frame_count)), _MAX_BLOCK_SIZE)


class RunningStatistics:
    """Everything that is known of some tiles at the start of `issue_period`.

    For each block of frames, call `prepare_block`, make any forecasts from it, and call `update`.

    Args:
        cadence: The cadence of the frames.
        shape: (tile, row, col).
        start: The period of the first frame.
        span: The number of periods that a forecast step averages.
        climatology: Seasonal sums to start from. Frames before its `end` are not added again.

    Attributes:
        issue_period: The period of the next frame.
        span_sums: Each `SpanTerm`, or no terms if `span` is 1.
        moving_sums: Each `MovingTerm`, for each of HALF_LIVES.
        running_max: On (cell,): the largest value so far.
        last_observed: On (2, cell): the last observed value, and its anomaly from the base, which
            decays in a gap.
        window: The latest frames of each field, oldest first. The lists and their arrays are
            replaced and never modified, so blocks and contexts can share them.
        forecaster_states: Further state, by a name that its forecaster chooses. It is not part of
            `get_state`.
        wrap_columns: The number of columns on each side that repeat the other side of the globe.
    """

    def __init__(
        self,
        cadence: Cadence,
        shape: tuple[int, ...],
        start: int,
        span: int = 1,
        climatology: Climatology | None = None,
    ) -> None:
        cell_count = prod(shape)
        self.cadence = cadence
        self.shape = shape
        self.span = span
        self.issue_period = start
        self.climatology = climatology or Climatology.create_empty(cadence, shape, start)
        span_term_count = len(SpanTerm) if span > 1 else 0
        self.span_sums = SeasonalSums.create_empty(cadence, span_term_count, cell_count)
        self.moving_sums = ExponentialMovingSums(
            HALF_LIVES, np.zeros((len(MovingTerm), len(HALF_LIVES), cell_count), np.float32)
        )
        self.running_max = np.zeros(cell_count, np.float32)
        self.last_observed = np.zeros((2, cell_count), np.float32)
        self.window = _create_empty_window(cadence, shape, max(WINDOW_LENGTH, span))
        self.forecaster_states: dict[str, ForecasterState] = {}
        self.wrap_columns = 0

    @property
    def recent_observation_weight(self) -> Array:
        """On (cell,): the number of observations, decayed with a half-life of 32 periods."""
        half_life_index = HALF_LIVES.index(_RECENT_OBSERVATION_HALF_LIFE)
        return self.moving_sums.sums[MovingTerm.COUNT, half_life_index]

    def get_state(self) -> State:
        return {
            "issue_period": np.array(self.issue_period),
            "climatology": self.climatology.get_state(),
            "span_sums": self.span_sums.get_state(),
            "moving_sums": self.moving_sums.get_state(),
            "running_max": self.running_max,
            "last_observed": self.last_observed,
            "window": {field.value: np.stack(frames) for field, frames in self.window.items()},
        }

    def set_state(self, state: State) -> None:
        self.issue_period = int(state["issue_period"])
        self.climatology.set_state(state["climatology"])
        self.span_sums.set_state(state["span_sums"])
        self.moving_sums.set_state(state["moving_sums"])
        self.running_max = state["running_max"]
        self.last_observed = state["last_observed"]
        self.window = {field: list(state["window"][field.value]) for field in self.window}

    def prepare_block(self, frames: Array, is_blank: np.ndarray | None = None) -> FrameBlock:
        """Compute the base and the anomalies of the next frames, without changing the state.

        Args:
            frames: AOT on (frame, tile, row, col), and NaN in a gap.
            is_blank: For each frame, whether the whole grid was unobserved. Give it if the tiles
                are only a part of the grid.
        """
        periods = self.issue_period + np.arange(len(frames))
        staged = slice(max(self.climatology.end - self.issue_period, 0), None)
        flat_frames = frames.reshape(len(frames), prod(self.shape))
        observed_mask = (flat_frames == flat_frames).astype(np.float32)
        values = fill_nan(flat_frames)
        logs = to_log_aot(values) * observed_mask
        running_max = _compute_running_max(self.running_max, values)

        # The seasonal means at each frame, from the frames before it.
        sums = self.climatology.seasonal_sums
        query = SeasonalQuery(self.cadence, periods[staged], periods, periods)
        weights = sums.compute_weights(BASE_KERNEL, query)

        def sum_term(term: SeasonalTerm, block_values: Array) -> Array:
            return sums.apply_weights(weights, term, block_values[staged], ALL_CELLS)

        count = sum_term(SeasonalTerm.COUNT, observed_mask)
        inverse_count = 1 / (count + _EPSILON)
        log_mean = sum_term(SeasonalTerm.LOGS, logs) * inverse_count
        capped_values = _cap_outliers(values, running_max[:-1], log_mean, count)
        base = sum_term(SeasonalTerm.CAPPED_VALUES, capped_values) * inverse_count

        # A cell's first observation is its own base, and has no anomaly.
        anomaly_mask = observed_mask * (count > 0)
        base += (observed_mask - anomaly_mask) * values
        log_anomalies = (logs - log_mean) * anomaly_mask

        has_observations = observed_mask.any(axis=1) if is_blank is None else ~is_blank
        return FrameBlock(
            frames=frames,
            periods=periods,
            staged_slice=staged,
            fields={
                WindowField.OBSERVED_MASK: observed_mask,
                WindowField.VALUES: values,
                WindowField.BASE: base,
                WindowField.LOG_ANOMALIES: log_anomalies,
            },
            previous_window=dict(self.window),
            logs=logs,
            capped_values=capped_values,
            running_max=running_max[-1],
            frame_count_terms=has_observations.astype(np.float32)[None, staged, None],
            span=self.span,
        )

    def update(self, block: FrameBlock) -> None:
        """Add a prepared block, and advance `issue_period` past it."""
        self.begin_update(block)
        self.finish_update(block)

    def begin_update(self, block: FrameBlock) -> None:
        """Add what the next `prepare_block` needs.

        That call may then run while another thread runs `finish_update`.
        """
        self.climatology.seasonal_sums.add(block.staged_periods, block.base_terms)
        for field in block.fields:
            self._advance_window(field, block)
        self.running_max = block.running_max
        self.issue_period += len(block.frames)
        self.climatology.end = max(self.climatology.end, self.issue_period)

    def finish_update(self, block: FrameBlock) -> None:
        """Add the rest of the block, which only forecasts need."""
        climatology, staged_periods = self.climatology, block.staged_periods
        climatology.seasonal_sums.add(staged_periods, block.deferred_terms)
        climatology.recent_sums.add(staged_periods, block.recent_terms)
        climatology.motion_sums.add(staged_periods, block.motion_terms)
        climatology.frame_counts.add(staged_periods, block.frame_count_terms)
        self.span_sums.add(block.periods, block.span_terms)
        self.moving_sums.add(block.moving_terms)
        frame_counts = np.array([len(block.frames)])
        self.last_observed = self.compute_last_observed(block, frame_counts, ALL_CELLS)[:, 0]
        if WindowField.MOTION_PRODUCTS in self.window:
            self._advance_window(WindowField.MOTION_PRODUCTS, block)
        for state in self.forecaster_states.values():
            state.add(block.frames)

    def compute_last_observed(
        self, block: FrameBlock, frame_counts: PeriodArray, cells: CellIndex
    ) -> Array:
        """Return `last_observed` on (2, issue, cell), after each of `frame_counts` new frames."""
        observed_mask, values, base = (
            take_cells(block.fields[field][: frame_counts.max()], cells)
            for field in (WindowField.OBSERVED_MASK, WindowField.VALUES, WindowField.BASE)
        )
        initial = take_cells(self.last_observed, cells)
        frame_count, cell_count = values.shape
        if len(frame_counts) == 1 and frame_count < cell_count:
            return _fill_forward_by_loop(initial, observed_mask, values, base)[:, None]
        return _fill_forward_by_scan(initial, observed_mask, values, base)[:, frame_counts]

    def _advance_window(self, field: WindowField, block: FrameBlock) -> None:
        length = len(self.window[field])
        frames = [*self.window[field], *block.get_field(field)[-length:]]
        self.window[field] = frames[-length:]


def _create_empty_window(
    cadence: Cadence, shape: tuple[int, ...], length: int
) -> dict[WindowField, list[Array]]:
    frame_shapes: dict[WindowField, tuple[int, ...]] = dict.fromkeys(WindowField, (prod(shape),))
    if motion.has_motion(cadence, shape):
        frame_shapes[WindowField.MOTION_PRODUCTS] = (motion.PRODUCT_COUNT, *get_coarse_shape(shape))
    else:
        del frame_shapes[WindowField.MOTION_PRODUCTS]
    return {
        field: [np.zeros(frame_shape, np.float32)] * length
        for field, frame_shape in frame_shapes.items()
    }


def _fill_forward_by_loop(
    initial: Array, observed_mask: Array, values: Array, base: Array
) -> Array:
    """Return the last value and anomaly after all the (frame, cell) inputs, on (2, cell)."""
    result = initial.copy()
    last_value, last_anomaly = result
    for frame_mask, frame_values, frame_base in zip(observed_mask, values, base, strict=True):
        gap_mask = 1 - frame_mask
        last_value *= gap_mask
        last_value += frame_values
        last_anomaly *= gap_mask * _ANOMALY_DECAY_IN_GAP
        last_anomaly += frame_values - frame_base * frame_mask
    return result


def _fill_forward_by_scan(
    initial: Array, observed_mask: Array, values: Array, base: Array
) -> Array:
    """Return the same recurrence after every number of frames, on (2, frame + 1, cell).

    A parallel prefix scan takes log2(frame count) steps.
    """
    anomalies = values - base * observed_mask
    result = np.concatenate([initial[:, None], [values, anomalies]], axis=1)
    gap_mask = 1 - observed_mask
    decay = np.stack([gap_mask, gap_mask * _ANOMALY_DECAY_IN_GAP])
    for shift in 2 ** np.arange(len(values).bit_length()):
        result[:, shift:] += result[:, :-shift] * decay[:, shift - 1 :]
        decay[:, shift:] *= decay[:, :-shift].copy()
    return result


def _cap_outliers(values: Array, previous_max: Array, log_mean: Array, count: Array) -> Array:
    """Cap values far above both the cell's previous maximum and its season's geometric mean.

    One such value would otherwise bias the base for years.
    """
    indices = np.flatnonzero((values > previous_max) & (count >= _MIN_COUNT_TO_CAP))
    seasonal_limit = _OUTLIER_RATIO * np.exp(log_mean.take(indices))
    limit = np.maximum(previous_max.take(indices), seasonal_limit)
    capped_values = values.copy()
    capped_values.put(indices, np.minimum(values.take(indices), limit + LOG_OFFSET))
    return capped_values


def _compute_running_max(initial: Array, values: Array) -> Array:
    """Return the maximum after every number of frames, on (frame + 1, cell)."""
    maxima = np.concatenate([initial[None], values])
    if len(maxima) > maxima.shape[1]:
        return np.maximum.accumulate(maxima, axis=0)
    for index in range(len(values)):  # `accumulate` is slow across long rows.
        np.maximum(maxima[index], maxima[index + 1], out=maxima[index + 1])
    return maxima
