"""Regrid by averaging the valid pixels, weighted by fractional overlap, as GDAL's `average` does.

The average is separable: one sparse matrix reduces the rows, and another the columns.
"""

import math
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.array_types import Float32Array, Float64Array, UInt8Array
from aerosolcast.core.colours import MISSING_INDEX
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import DAY_COUNT, get_grid
from aerosolcast.core.longitude import FULL_CIRCLE
from aerosolcast.cube import schema
from aerosolcast.cube.chunks import build_lazy_array, get_chunked_fields
from aerosolcast.cube.day_masks import get_day_masks
from aerosolcast.sources.stack import Frame

_SNAP_TOLERANCE_IN_PIXELS = 1e-3
_FULL_COVERAGE_TOLERANCE = 1e-5
_DAY_COUNT_TOLERANCE = 1e-3  # Keeps a whole mean from being rounded up by its rounding error.
_MAX_RUN_LENGTH = 255  # So that a run's count fits in uint8, and its sum in uint16.
_PIXELS_PER_BLOCK = 600_000
_MAX_CACHED_GRID_PAIRS = 32

_AVERAGED_DAY_COUNT_COMMENT = "The mean over the source cells with a value, rounded up."


class _AxisWeights(NamedTuple):
    """The weights that average source pixels to target cells along one axis.

    A run is a range of consecutive pixels that have equal weight within every cell.

    Attributes:
        pixel_weights: A sparse matrix of shape (cell, pixel).
        run_edges: The index of each run's first pixel, followed by the end of the last run.
        run_weights: A sparse matrix of shape (cell, run).
    """

    pixel_weights: Any
    run_edges: npt.NDArray[np.intp]
    run_weights: Any


def regrid_cube(cube: xr.Dataset, target: Grid) -> xr.Dataset:
    """Return the cube cropped or averaged to `target`, lazily."""
    source = get_grid(cube)
    if source.matches(target):
        return cube
    names = [name for name in schema.FIELDS if name in cube]
    chunked = get_chunked_fields(cube, names)
    tasks = [(partial(_regrid_chunk, source, target), *keys) for keys in chunked.keys]
    data = build_lazy_array(
        tasks, chunked.time_slices, (len(names), *target.shape), dependencies=chunked.arrays
    )
    fields = {name: data[:, index] for index, name in enumerate(names)}
    result = schema.rebuild_on_space(cube, target, fields, get_day_masks(cube))
    is_averaged = _find_crop_window(source, target) is None or has_averaged_day_count(cube)
    if DAY_COUNT in result and is_averaged:
        result.variables[DAY_COUNT].attrs["comment"] = _AVERAGED_DAY_COUNT_COMMENT
    return result


def has_averaged_day_count(cube: xr.Dataset) -> bool:
    """Return whether `day_count` was regridded, so that AOT × `day_count` is not a sum of days."""
    return DAY_COUNT in cube and cube[DAY_COUNT].attrs.get("comment") == _AVERAGED_DAY_COUNT_COMMENT


def regrid_frame(frame: Frame, source: Grid, target: Grid) -> tuple[Float32Array, Float32Array]:
    """Return the AOT and the coverage of a frame on `target`.

    AOT is the mean over the valid pixels of a cell, and coverage is the mean over all its pixels.
    """
    if window := _find_crop_window(source, target):
        aot = Frame(frame.pixels[window], frame.table).values
        pixel_coverage = np.float32(1) if frame.coverage is None else frame.coverage[window]
        return aot, ~np.isnan(aot) * pixel_coverage

    row_axis, column_axis = _build_weights(source, target)

    def average(array: Any, row_weights: Any = row_axis.pixel_weights) -> Float32Array:
        return np.asarray(column_axis.pixel_weights @ (row_weights @ array).T).T

    if frame.table:
        index_sums, valid_counts = _sum_row_runs(frame.pixels, row_axis.run_edges)
        coverage = average(valid_counts, row_axis.run_weights)
        if frame.table.step:  # AOT is proportional to the palette index.
            weighted_sum = average(index_sums, row_axis.run_weights) * np.float32(frame.table.step)
        else:
            weighted_sum = average(np.nan_to_num(frame.table.aot_by_index).take(frame.pixels))
    else:
        values = frame.values
        is_valid = ~np.isnan(values)
        weighted_sum = average(np.where(is_valid, values, np.float32(0)))
        coverage = average(is_valid)

    aot = np.full(target.shape, np.nan, np.float32)
    np.divide(weighted_sum, coverage, out=aot, where=coverage > 0)
    if frame.coverage is not None:
        coverage = average(np.nan_to_num(frame.coverage))
    return aot, np.where(coverage > 1 - _FULL_COVERAGE_TOLERANCE, np.float32(1), coverage)


def _regrid_chunk(
    source: Grid,
    target: Grid,
    aot: Float32Array,
    coverage: Float32Array,
    day_count: Float32Array | None = None,
) -> Float32Array:
    """Return the regridded fields, of shape (time, field, lat, lon).

    Like AOT, `day_count` is averaged over the cells with a value. It is then rounded up.
    """
    field_count = 2 if day_count is None else 3
    block = np.empty((len(aot), field_count, *target.shape), np.float32)
    for index, fields in enumerate(block):
        fields[:2] = regrid_frame(Frame(aot[index], coverage=coverage[index]), source, target)
        if day_count is not None:
            valid_counts = np.where(day_count[index], day_count[index], np.nan)
            mean_count, _ = regrid_frame(Frame(valid_counts), source, target)
            fields[2] = np.nan_to_num(np.ceil(mean_count - _DAY_COUNT_TOLERANCE))
    return block


def _sum_row_runs(
    palette_indices: UInt8Array, run_edges: npt.NDArray[np.intp]
) -> tuple[npt.NDArray[np.uint16], UInt8Array]:
    """Return the sum and the count of the valid palette indices in each run of rows.

    Both have the shape (run, column), and are computed in integers for speed.
    """
    column_count = palette_indices.shape[1]
    run_lengths = np.diff(run_edges)
    sums = np.empty((run_lengths.size, column_count), np.uint16)
    missing_counts = np.empty(sums.shape, np.uint8)
    # Runs of equal length are summed together, since each NumPy call must reacquire the GIL.
    for length in np.unique(run_lengths):
        runs = np.flatnonzero(run_lengths == length)
        block_count = runs.size * length * column_count // _PIXELS_PER_BLOCK + 1
        for block_runs in np.array_split(runs, block_count):
            block = palette_indices[run_edges[block_runs, None] + np.arange(length)]
            sums[block_runs] = block.sum(axis=1, dtype=np.uint16)
            is_missing = (block == MISSING_INDEX).view(np.uint8)
            missing_counts[block_runs] = is_missing.sum(axis=1, dtype=np.uint8)
    sums -= missing_counts * np.uint16(MISSING_INDEX)
    return sums, run_lengths.astype(np.uint8)[:, None] - missing_counts


def _compute_cell_edges(source: Grid, target: Grid) -> tuple[Float64Array, Float64Array]:
    """Return the row edges and the column edges of `target`, in pixels of `source`."""
    centre_distance = (source.west + source.east - target.west - target.east) / 2
    lon_shift = FULL_CIRCLE * round(centre_distance / FULL_CIRCLE)
    southward = source.north - target.north + np.arange(target.rows + 1) * target.lat_step
    eastward = target.west + lon_shift - source.west + np.arange(target.cols + 1) * target.lon_step
    row_edges = _round_to_pixels(southward / source.lat_step)
    column_edges = _round_to_pixels(eastward / source.lon_step)
    return row_edges, column_edges


def _round_to_pixels(edges: Float64Array) -> Float64Array:
    """Round the edges that differ from a pixel boundary only by floating-point error."""
    rounded = edges.round()
    return np.where(np.abs(edges - rounded) < _SNAP_TOLERANCE_IN_PIXELS, rounded, edges)


@lru_cache(maxsize=_MAX_CACHED_GRID_PAIRS)
def _find_crop_window(source: Grid, target: Grid) -> tuple[Any, Any] | None:
    """Return the index of `target` in a frame on `source`, or None if averaging is needed."""
    if source.matches(target):
        return slice(None), slice(None)
    row_edges, column_edges = _compute_cell_edges(source, target)
    for edges in (row_edges, column_edges):
        if (edges != round(edges[0]) + np.arange(edges.size)).any():
            return None
    has_rows = row_edges[0] >= 0 and row_edges[-1] <= source.rows
    has_columns = source.is_periodic or (column_edges[0] >= 0 and column_edges[-1] <= source.cols)
    if not (has_rows and has_columns):
        return None
    rows = slice(int(row_edges[0]), int(row_edges[-1]))
    return rows, column_edges[:-1].astype(np.intp) % source.cols


@lru_cache(maxsize=_MAX_CACHED_GRID_PAIRS)
def _build_weights(source: Grid, target: Grid) -> tuple[_AxisWeights, _AxisWeights]:
    """Return the weights for the rows and for the columns."""
    row_edges, column_edges = _compute_cell_edges(source, target)
    revolution = source.cols if source.is_periodic else FULL_CIRCLE / source.lon_step
    return (
        _build_axis_weights(row_edges, source.rows, [0]),
        _build_axis_weights(column_edges, source.cols, [-revolution, 0, revolution]),
    )


def _build_axis_weights(edges: Float64Array, pixel_count: int, shifts: list[float]) -> _AxisWeights:
    """Weight each pixel by the fraction of a cell that it overlaps.

    Args:
        edges: The cell edges, in pixels.
        pixel_count: The length of the source axis.
        shifts: Offsets in pixels at which the cells also overlap the source, since longitude is
            periodic.
    """
    from scipy.sparse import csr_array

    cell_indices, pixel_indices, fractions = [], [], []
    for shift in shifts:
        for cell, (start, stop) in enumerate(pairwise(_round_to_pixels(edges + shift).tolist())):
            if stop <= 0 or start >= pixel_count:
                continue
            pixels = np.arange(max(math.floor(start), 0), min(math.ceil(stop), pixel_count))
            overlaps = np.minimum(pixels + 1, stop) - np.maximum(pixels, start)
            cell_indices += [cell] * pixels.size
            pixel_indices += pixels.tolist()
            fractions += (overlaps / (stop - start)).tolist()
    shape = (edges.size - 1, pixel_count)
    weights = csr_array((fractions, (cell_indices, pixel_indices)), shape=shape, dtype=np.float32)

    length_limits = np.arange(np.floor(edges[0]), edges[-1], _MAX_RUN_LENGTH)
    boundaries = np.concatenate([np.floor(edges), np.ceil(edges), length_limits])
    run_edges = np.unique(boundaries.clip(0, pixel_count)).astype(np.intp)
    return _AxisWeights(weights, run_edges, weights[:, run_edges[:-1]])
