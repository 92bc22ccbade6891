"""Running sums that can be evaluated at any issue period within a block of frames.

A term is one summed quantity, such as the observation count. A block's terms are first *staged*:
passed beside the sums of all earlier blocks, without being added to them. Evaluating is then one
matrix product of weights with the stored and the staged rows. Frames from the issue period on have
a weight of 0, so the result is causal.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.state import State
from aerosolcast.features.array_ops import Array
from aerosolcast.features.seasons import (
    SeasonalKernel,
    compute_gaussian_weights,
    get_period_of_year,
    get_season_cadence,
    get_season_index,
)

type CellIndex = npt.NDArray[np.intp] | slice
# One (frame, cell) array for each term: in the order of the terms, or by their indices.
type Terms = Sequence[Array] | Array | dict[Any, Array]

ALL_CELLS = slice(None)

# Added at each update, so that a long gap does not decay into subnormal numbers, which are slow.
_SUBNORMAL_GUARD = np.float32(1e-15)
_MAX_HALF_LIVES = 50  # Anything older has a weight of exactly 0, for the same reason.
_NEVER_UPDATED = -(2**31)  # The reference period of an empty row.
# With fewer cells, one product of all rows is faster than skipping the rows without weight.
_MIN_CELLS_TO_SKIP_ROWS = 1000
_TOTAL_ROW = slice(-1, None)


class SeasonalQuery:
    """The periods at which `SeasonalSums` are evaluated.

    Args:
        cadence: The cadence of all the periods.
        staged_periods: The period of each staged frame.
        issue_periods: Only the frames before each of these count.
        target_periods: On (..., issue). The kernel is centred on their times of year.
    """

    def __init__(
        self,
        cadence: Cadence,
        staged_periods: PeriodArray,
        issue_periods: PeriodArray,
        target_periods: PeriodArray,
    ) -> None:
        self.staged_periods = staged_periods
        self.issue_periods = issue_periods
        self.target_periods_of_year = get_period_of_year(cadence, target_periods)
        self.staged_seasons = get_season_index(cadence, staged_periods)
        self.causal_mask = (staged_periods < issue_periods[:, None]).astype(np.float32)


@dataclass
class SeasonalSums:
    """Sums by season, optionally with exponential decay.

    Attributes:
        cadence: The cadence of the frames.
        sums: On (term, row, cell). There is a row for each season, and a last one for their total.
        reference_periods: The period as of which each row has been decayed.
        half_life: The number of periods in which a frame's weight halves.
    """

    cadence: Cadence
    sums: Array
    reference_periods: PeriodArray
    half_life: float = np.inf

    @classmethod
    def create_empty(
        cls, cadence: Cadence, term_count: int, cell_count: int, half_life: float = np.inf
    ) -> Self:
        """Return sums that hold no frames."""
        row_count = get_season_cadence(cadence).periods_per_year + 1
        sums = np.zeros((term_count, row_count, cell_count), np.float32)
        return cls(cadence, sums, np.full(row_count, _NEVER_UPDATED, np.int64), half_life)

    def get_state(self) -> State:
        return {"sums": self.sums, "reference_periods": self.reference_periods}

    def set_state(self, state: State) -> None:
        self.sums = state["sums"]
        self.reference_periods = state["reference_periods"]

    def select_cells(self, cells: npt.NDArray[np.intp]) -> Self:
        """Return a copy that holds only `cells`."""
        sums = self.sums.take(cells, axis=-1)
        return replace(self, sums=sums, reference_periods=self.reference_periods.copy())

    def compute_at(
        self,
        query: SeasonalQuery,
        staged_terms: Terms,
        terms_by_kernel: Mapping[SeasonalKernel, Collection[int]],
        cells: CellIndex,
    ) -> dict[SeasonalKernel, dict[int, Array]]:
        """Return the smoothed sums by kernel and term, each on (*target periods' shape, cell).

        Each term's rows are read once, however many kernels in `terms_by_kernel` ask for it.
        """
        weights = {kernel: self.compute_weights(kernel, query) for kernel in terms_by_kernel}
        results: dict[SeasonalKernel, dict[int, Array]] = {kernel: {} for kernel in weights}
        for term in sorted(set().union(*terms_by_kernel.values())):
            kernels = [kernel for kernel, terms in terms_by_kernel.items() if term in terms]
            stacked_weights = np.concatenate([weights[kernel] for kernel in kernels])
            totals = self.apply_weights(stacked_weights, term, staged_terms[term], cells)
            totals = totals.reshape(len(kernels), *query.target_periods_of_year.shape, -1)
            for kernel, total in zip(kernels, totals, strict=True):
                results[kernel][term] = total
        return results

    def compute_weights(self, kernel: SeasonalKernel, query: SeasonalQuery) -> Array:
        """Return the weights on (flattened target, stored row + staged frame)."""
        row_weights = compute_gaussian_weights(self.cadence, kernel)[query.target_periods_of_year]
        # A staged frame counts both in its season and in the total.
        frame_weights = row_weights[..., query.staged_seasons] + row_weights[..., _TOTAL_ROW]
        weights = np.concatenate([row_weights, frame_weights * query.causal_mask], axis=-1)
        if np.isfinite(self.half_life):
            periods = np.append(self.reference_periods, query.staged_periods)
            weights *= self._get_decay(query.issue_periods[:, None] - periods)
        weights[..., : len(self.reference_periods)] *= self.reference_periods != _NEVER_UPDATED
        return weights.reshape(query.target_periods_of_year.size, -1)

    def apply_weights(
        self, weights: Array, term: int | slice, staged_values: Array, cells: CellIndex
    ) -> Array:
        """Return the weighted sums of one term on (target, cell), or of a slice of terms.

        Args:
            weights: The result of `compute_weights`.
            term: The term's index. A slice adds a leading axis to `staged_values` and the result.
            staged_values: The term's staged frames, on (frame, cell).
            cells: The cells to evaluate.
        """
        sums = self.sums[term]
        row_count, cell_count = sums.shape[-2:]
        if cell_count < _MIN_CELLS_TO_SKIP_ROWS:
            return _multiply_rows(weights, np.concatenate([sums, staged_values], axis=-2), cells)

        # Selecting cells copies the rows, which pays only if it drops most of the cells.
        if not isinstance(cells, slice) and 2 * len(cells) < cell_count:
            input_cells, output_cells = cells, ALL_CELLS
        else:
            input_cells, output_cells = ALL_CELLS, cells  # type: ignore[assignment]
        total = _multiply_rows(weights[:, row_count:], staged_values, input_cells)
        start = 0
        for has_weight, run in groupby(np.any(weights[:, :row_count], axis=0)):
            rows = slice(start, start + len(list(run)))
            if has_weight:
                total += _multiply_rows(weights[:, rows], sums[..., rows, :], input_cells)
            start = rows.stop
        return take_cells(total, output_cells)

    def add(self, periods: PeriodArray, terms: Terms) -> None:
        """Add the frames of consecutive `periods`. A dict of `terms` may hold only some."""
        if not len(periods) or not len(self.sums):
            return
        has_decay = np.isfinite(self.half_life)
        frame_decay = self._get_decay(periods[-1] - periods)
        row_decay = self._get_decay(periods[-1] - self.reference_periods)[:, None]
        seasons = get_season_index(self.cadence, periods)
        rows = np.array(list(dict.fromkeys(seasons.tolist())))
        # Runs of consecutive rows are updated as slices. A run ends at the turn of the year.
        run_edges = [0, *np.flatnonzero(np.diff(rows) != 1) + 1, len(rows)]

        for term, values in terms.items() if isinstance(terms, dict) else enumerate(terms):
            if len(rows) < len(periods):  # Sum the frames that share a season.
                values = ((seasons == rows[:, None]) * frame_decay) @ values
            elif has_decay:
                values = values * frame_decay[:, None]
            increments = [
                (slice(rows[start], rows[stop - 1] + 1), values[start:stop])
                for start, stop in pairwise(run_edges)
            ]
            increments.append((_TOTAL_ROW, values.sum(axis=0)))
            for row_slice, increment in increments:
                sums = self.sums[term, row_slice]
                if has_decay:
                    sums *= row_decay[row_slice]
                sums += increment
        self.reference_periods[[*rows, -1]] = periods[-1]

    def _get_decay(self, ages: npt.NDArray[np.int64]) -> Array:
        return _compute_decay(ages / self.half_life)


@dataclass
class ExponentialMovingSums:
    """Exponentially weighted sums for several half-lives. The latest frame has a weight of 1.

    Attributes:
        half_lives: In frames.
        sums: On (term, half-life, cell).
    """

    half_lives: tuple[float, ...]
    sums: Array

    def get_state(self) -> State:
        return {"sums": self.sums}

    def set_state(self, state: State) -> None:
        self.sums = state["sums"]

    def compute_at(self, frame_counts: PeriodArray, staged_terms: Any, cells: CellIndex) -> Array:
        """Return the sums after each of `frame_counts` staged frames.

        Args:
            frame_counts: For each issue period, the number of staged frames that precede it.
            staged_terms: A (frame, cell) array for each term.
            cells: The cells to evaluate.

        Returns:
            An array on (term, half-life, issue, cell).
        """
        staged_count = len(staged_terms[0])
        decay = _compute_decay(np.arange(staged_count + 1) / np.array(self.half_lives)[:, None])
        ages = frame_counts[:, None] - 1 - np.arange(staged_count)
        weights = (decay[:, ages] * (ages >= 0)).reshape(-1, staged_count)
        totals = take_cells(self.sums, cells)[:, :, None] * decay[:, frame_counts, None]
        for total, values in zip(totals, staged_terms, strict=True):
            total += _multiply_rows(weights, values, cells).reshape(total.shape)
        return totals

    def add(self, terms: Any) -> None:
        """Add the next frames, given as a (frame, cell) array for each term."""
        frame_count = len(terms[0])
        self.sums = self.compute_at(np.array([frame_count]), terms, ALL_CELLS)[:, :, 0]
        self.sums += _SUBNORMAL_GUARD


def take_cells(values: Array, cells: CellIndex) -> Array:
    """Return `values[..., cells]`. For an index array, `take` is faster than indexing."""
    if isinstance(cells, slice):
        return values[..., cells]
    return values.take(cells, axis=-1)


def _compute_decay(ages_in_half_lives: npt.NDArray[Any]) -> Array:
    decay = np.exp2(-ages_in_half_lives.clip(0, _MAX_HALF_LIVES))
    return (decay * (ages_in_half_lives < _MAX_HALF_LIVES)).astype(np.float32)


def _multiply_rows(weights: Array, rows: Array, cells: CellIndex) -> Array:
    """Return `weights @ rows[..., cells]`."""
    rows = take_cells(rows, cells)
    if rows.shape[-2] == 1:  # Matrix multiplication is slow for a single row.
        return weights * rows
    return weights @ rows
