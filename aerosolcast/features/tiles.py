"""Parts of a grid or of a set of sites: tiles that partition it, and patches that sample it."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil
from typing import Self

import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.sites import Sites
from aerosolcast.features.array_ops import COARSE_STRIDE

MAX_UNTILED_CELLS = 150_000  # A larger grid is split into tiles of about TILE_SIDE cells a side.
TILE_SIDE = 320

# A patch is sampled only if the best patch has at most this many times its observed area.
_MAX_OBSERVED_AREA_RATIO = 10
_EPSILON = 1e-9  # Keeps every patch eligible if nothing was observed.


def get_halo_width(cadence: Cadence) -> int:
    """Return how many cells around a cell its forecast reads. Only daily frames are advected."""
    return 24 if cadence is Cadence.DAILY else 16


@dataclass(frozen=True)
class Tiles:
    """Rectangles of cells, all of one shape. A site is a tile of one cell, with no neighbours.

    Attributes:
        cell_indices: On (tile, row, col): flat indices into the space.
        interior_indices: The cells to forecast, as indices into the flattened tiles. The other
            cells are the halo.
        window: The slices of the space that the interior covers, if it is one rectangle.
        wrap_columns: The number of columns on each side that repeat the other side of the globe.
    """

    cell_indices: np.ndarray
    interior_indices: np.ndarray
    window: tuple[slice, ...] = ()
    wrap_columns: int = 0

    @classmethod
    def from_space(cls, space: Space) -> Self:
        """Return the whole space, with no halo."""
        indices = np.arange(np.prod(space.shape))
        shape = (-1, 1, 1) if isinstance(space, Sites) else (1, *space.shape)
        window = tuple(slice(0, length) for length in space.shape)
        return cls(indices.reshape(shape), indices, window)

    @classmethod
    def partition_space(cls, space: Space, halo: int) -> list[Self]:
        """Return parts whose interiors cover the space once. Each part of a grid is one tile.

        A halo ends at the grid's edge, unless longitude is periodic there.
        """
        if isinstance(space, Sites):
            return [cls.from_space(space)]
        is_large = space.rows * space.cols > MAX_UNTILED_CELLS
        side = TILE_SIDE if is_large else max(space.shape)
        row_ranges = split_range(range(space.rows), side, COARSE_STRIDE)
        column_ranges = split_range(range(space.cols), side, COARSE_STRIDE)
        return [
            cls._from_interior(space, rows, columns, halo)
            for rows, columns in product(row_ranges, column_ranges)
        ]

    @classmethod
    def _from_interior(cls, grid: Grid, rows: range, columns: range, halo: int) -> Self:
        tile_rows = np.arange(max(rows.start - halo, 0), min(rows.stop + halo, grid.rows))
        tile_columns = np.arange(columns.start - halo, columns.stop + halo)
        if not grid.is_periodic:
            tile_columns = tile_columns[(tile_columns >= 0) & (tile_columns < grid.cols)]
        is_interior = np.isin(tile_rows, rows)[:, None] & np.isin(tile_columns, columns)
        circles_globe = grid.is_periodic and len(columns) == grid.cols
        return cls(
            cell_indices=(tile_rows[:, None] * grid.cols + tile_columns % grid.cols)[None],
            interior_indices=np.flatnonzero(is_interior),
            window=(slice(rows.start, rows.stop), slice(columns.start, columns.stop)),
            wrap_columns=halo if circles_globe else 0,
        )

    @classmethod
    def sample_patches(
        cls, grid: Grid, observation_counts: np.ndarray, side: int, count: int, halo: int
    ) -> Self:
        """Return up to `count` well-observed squares, spread as far apart as possible.

        Args:
            grid: The grid to sample.
            observation_counts: On (row, col): how often each cell was observed.
            side: The side of each square's interior, in cells.
            count: The maximum number of squares.
            halo: The width of the halo, in cells.
        """
        corners = _choose_patch_positions(grid, observation_counts, side, count) * side
        rows, is_interior_row = _get_patch_axis(corners[:, 0], side, halo, grid.rows)
        columns, is_interior_column = _get_patch_axis(corners[:, 1], side, halo, grid.cols)
        cell_indices = rows[:, :, None] * grid.cols + columns[:, None, :]
        is_interior = is_interior_row[:, :, None] & is_interior_column[:, None, :]
        return cls(cell_indices, np.flatnonzero(is_interior))

    @property
    def shape(self) -> tuple[int, ...]:
        """(tile, row, col)."""
        return self.cell_indices.shape

    def extract(self, frames: np.ndarray) -> np.ndarray:
        """Return the tiles' cells of (frame, *space) `frames`, on (frame, tile, row, col)."""
        width = self.wrap_columns
        if width and self.shape[1] == frames.shape[1] and width <= frames.shape[2]:
            # The tile is the whole globe, so concatenation can replace the slower indexing.
            wrapped = np.concatenate([frames[..., -width:], frames, frames[..., :width]], axis=-1)
            return wrapped[:, None]
        return frames.reshape(len(frames), -1).take(self.cell_indices, axis=1)


def split_range(indices: range, max_length: int, multiple: int = 1) -> list[range]:
    """Split `indices` into nearly equal parts that start at multiples of `multiple`.

    Rounding to `multiple` can make a part slightly longer than `max_length`.
    """
    part_count = ceil(len(indices) / max(max_length, 1))
    even_starts = np.linspace(0, len(indices), part_count + 1)[:-1]
    starts = (even_starts / multiple).round().astype(int) * multiple
    edges = [*starts.tolist(), len(indices)]
    return [indices[start:stop] for start, stop in pairwise(edges) if stop > start]


def _choose_patch_positions(
    grid: Grid, observation_counts: np.ndarray, side: int, count: int
) -> np.ndarray:
    """Return (patch, 2) rows and columns in units of `side`, by farthest-point sampling."""
    cell_area = (observation_counts + _EPSILON) * (grid.area_weights + _EPSILON)
    band_area = np.add.reduceat(cell_area, np.arange(0, grid.rows, side), axis=0)
    patch_area = np.add.reduceat(band_area, np.arange(0, grid.cols, side), axis=1)
    is_eligible = patch_area >= patch_area.max() / _MAX_OBSERVED_AREA_RATIO
    candidates, candidate_area = np.argwhere(is_eligible), patch_area[is_eligible]

    positions = []
    distances = np.full(len(candidates), 1e9)  # To the nearest chosen patch.
    for _ in range(min(count, len(candidates))):
        position = candidates[np.argmax(distances * np.sqrt(candidate_area))]
        positions.append(position)
        distances = np.minimum(distances, np.hypot(*(candidates - position).T))
    return np.array(positions)


def _get_patch_axis(
    starts: np.ndarray, side: int, halo: int, axis_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each patch's indices along one axis, and which of them are interior.

    A patch at the grid's edge is shifted inward, so that all have the same width.
    """
    starts = starts[:, None]
    width = min(side + 2 * halo, axis_length)
    indices = (starts - halo).clip(0, axis_length - width) + np.arange(width)
    return indices, (indices >= starts) & (indices < starts + side)
