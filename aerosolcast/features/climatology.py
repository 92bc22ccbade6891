"""The seasonal sums of a record, from which its normal, spread and mean motion are derived."""

from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Self

import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.state import State
from aerosolcast.features import motion
from aerosolcast.features.array_ops import COARSE_STRIDE, get_coarse_shape
from aerosolcast.features.running_sums import SeasonalSums
from aerosolcast.features.seasons import SeasonalKernel

BASE_KERNEL = SeasonalKernel(std_days=14.0)
BROAD_KERNEL = SeasonalKernel(std_days=30.0, floor=0.005)

_RECENT_HALF_LIFE_YEARS = 1.4


class SeasonalTerm(IntEnum):
    """The terms of `Climatology.seasonal_sums`. Stored models depend on their order.

    LAG_PRODUCTS / LAG_SQUARES is the regression slope of each log anomaly on the previous one.
    """

    COUNT = 0
    VALUES = 1
    CAPPED_VALUES = 2  # The values with outliers capped.
    LOGS = 3
    LOG_SQUARES = 4
    LAG_PRODUCTS = 5
    LAG_SQUARES = 6


class RecentTerm(IntEnum):
    """The terms of `Climatology.recent_sums`. Stored models depend on their order."""

    COUNT = 0
    LOG_ANOMALIES = 1


@dataclass
class Climatology:
    """Sums by season and cell, over the periods before `end`.

    Attributes:
        seasonal_sums: Each `SeasonalTerm`, over all years.
        recent_sums: Each `RecentTerm`, weighted toward recent years.
        motion_sums: The terms of `motion.compute_lagged_products`, on the coarse grid. There are
            none if the record shows no motion.
        frame_counts: One term of one cell: the number of frames that had any observation.
        end: The first period that the sums do not include.
    """

    seasonal_sums: SeasonalSums
    recent_sums: SeasonalSums
    motion_sums: SeasonalSums
    frame_counts: SeasonalSums
    end: int

    @classmethod
    def create_empty(cls, cadence: Cadence, shape: tuple[int, ...], start: int) -> Self:
        """Return a climatology of (tile, row, col) `shape` with no frames, and `end` at `start`."""
        cell_count = prod(shape)
        coarse_cell_count = prod(get_coarse_shape(shape))
        half_life = _RECENT_HALF_LIFE_YEARS * cadence.periods_per_year
        product_count = motion.PRODUCT_COUNT if motion.has_motion(cadence, shape) else 0
        return cls(
            seasonal_sums=SeasonalSums.create_empty(cadence, len(SeasonalTerm), cell_count),
            recent_sums=SeasonalSums.create_empty(cadence, len(RecentTerm), cell_count, half_life),
            motion_sums=SeasonalSums.create_empty(cadence, product_count, coarse_cell_count),
            frame_counts=SeasonalSums.create_empty(cadence, term_count=1, cell_count=1),
            end=start,
        )

    @classmethod
    def from_arrays(cls, cadence: Cadence, arrays: list[np.ndarray]) -> Self:
        """Return the climatology whose `to_arrays` gave `arrays`."""
        climatology = cls.create_empty(cadence, (1, 1, 1), int(arrays[0]))
        components = climatology._components.values()
        for component, sums, periods in zip(components, arrays[1::2], arrays[2::2], strict=True):
            component.sums = sums
            component.reference_periods = periods
        return climatology

    def to_arrays(self) -> list[np.ndarray]:
        """Return the arrays in the order in which a stored model holds them."""
        arrays = [np.array(self.end)]
        for component in self._components.values():
            arrays += [component.sums, component.reference_periods]
        return arrays

    def get_state(self) -> State:
        states = {name: component.get_state() for name, component in self._components.items()}
        return {"end": np.array(self.end), **states}

    def set_state(self, state: State) -> None:
        self.end = int(state["end"])
        for name, component in self._components.items():
            component.set_state(state[name])

    def select_cells(self, cell_indices: np.ndarray, grid_shape: tuple[int, ...]) -> Self:
        """Return a copy for some tiles.

        Args:
            cell_indices: On (tile, row, col): flat indices into a grid of `grid_shape`.
            grid_shape: The (row, col) shape of this climatology's grid.
        """
        corner_indices = cell_indices[:, ::COARSE_STRIDE, ::COARSE_STRIDE]
        rows, columns = np.divmod(corner_indices, grid_shape[1])
        coarse_column_count = get_coarse_shape(grid_shape)[1]
        coarse_indices = rows // COARSE_STRIDE * coarse_column_count + columns // COARSE_STRIDE
        return type(self)(
            seasonal_sums=self.seasonal_sums.select_cells(cell_indices.ravel()),
            recent_sums=self.recent_sums.select_cells(cell_indices.ravel()),
            motion_sums=self.motion_sums.select_cells(coarse_indices.ravel()),
            frame_counts=self.frame_counts.select_cells(np.array([0])),
            end=self.end,
        )

    @property
    def _components(self) -> dict[str, SeasonalSums]:
        return {
            "seasonal_sums": self.seasonal_sums,
            "recent_sums": self.recent_sums,
            "motion_sums": self.motion_sums,
            "frame_counts": self.frame_counts,
        }
