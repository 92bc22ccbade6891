"""Cropping of a grid to the part that the user's places cover."""

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.grid import Grid
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.schema import list_spatial_variables
from aerosolcast.outputs.preparation import normalise_dataset

# A map's margin on each side is the largest that these three limits ask for.
_MARGIN_FRACTION = 0.15  # Of the places' extent.
_MIN_MARGIN_CELLS = 2
_MIN_WINDOW_CELLS = 24

# A window that spans more than this fraction of a global grid's columns takes them all.
_MAX_PARTIAL_WIDTH_FRACTION = 0.75


def clip_to_places(data: xr.Dataset, footprints: Footprints) -> xr.Dataset:
    """Return the smallest box that holds the places, with NaN in the cells that none overlaps."""
    is_covered = xr.Variable(Grid.dims, _build_place_mask(footprints))
    masked_variables = {name: data[name].where(is_covered) for name in list_spatial_variables(data)}
    window = _find_window(footprints, with_margin=False)
    return normalise_dataset(data.assign(masked_variables).isel(window))


def crop_around_places(data: xr.Dataset, footprints: Footprints | None) -> xr.Dataset:
    """Return the places and a margin around them, so that a small region shows on a map.

    Data at sites are reduced to the sites of the places. Without places, `data` is unchanged.
    """
    if footprints is None:
        return data
    if layout.SITE in data.dims:
        return data.isel({layout.SITE: _build_place_mask(footprints)})
    return normalise_dataset(data.isel(_find_window(footprints, with_margin=True)))


def _build_place_mask(footprints: Footprints) -> np.ndarray:
    """Return whether any place overlaps each cell or site."""
    mask = np.zeros(footprints.space.shape, bool)
    mask.flat[footprints.weights.indices] = True
    return mask


def _find_window(footprints: Footprints, *, with_margin: bool) -> dict[str, np.ndarray]:
    """Return the row and column indices of the places' bounding box, as indexers for `isel`."""
    grid = footprints.space
    assert isinstance(grid, Grid)
    mask = _build_place_mask(footprints)
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    if grid.is_periodic:
        columns = _unwrap_columns(columns, grid.cols)

    rows = _expand_to_range(rows, with_margin=with_margin)
    columns = _expand_to_range(columns, with_margin=with_margin)
    if grid.is_periodic:
        if columns.size > _MAX_PARTIAL_WIDTH_FRACTION * grid.cols:
            columns = np.arange(grid.cols)
        else:
            columns = columns % grid.cols
    return {
        "lat": rows[(rows >= 0) & (rows < grid.rows)],
        "lon": columns[(columns >= 0) & (columns < grid.cols)],
    }


def _unwrap_columns(columns: np.ndarray, column_count: int) -> np.ndarray:
    """Return ascending indices that start after the widest gap, and may pass `column_count`.

    The narrowest box on a global grid excludes the widest gap, which need not be at the date line.
    """
    gaps = np.diff(columns, prepend=columns[-1] - column_count)
    first_index = gaps.argmax()
    return np.append(columns[first_index:], columns[:first_index] + column_count)


def _expand_to_range(indices: np.ndarray, *, with_margin: bool) -> np.ndarray:
    """Return every index from the first of `indices` to the last, plus any margin."""
    start, stop = indices[0], indices[-1] + 1
    margin = 0
    if with_margin:
        size = stop - start
        padding = (_MIN_WINDOW_CELLS - size) / 2
        margin = round(max(_MARGIN_FRACTION * size, _MIN_MARGIN_CELLS, padding))
    return np.arange(start - margin, stop + margin)
