"""Choose a cube's grid or sites from its inputs and the options `grid` and `bbox`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import FULL_CIRCLE, measure_eastward, wrap_longitude
from aerosolcast.core.messages import Message, Option
from aerosolcast.core.progress import logger
from aerosolcast.cube.station_cubes import merge_sites, select_sites_in_bbox
from aerosolcast.sources.stack import MAX_PIXELS, MAX_SIDE_PIXELS

type GridOption = str | Sequence[int] | Grid | None
type BboxOption = str | Sequence[float] | None

PAPER_GRID = Grid.from_global_shape(144, 288)

_SHAPE_PATTERN = re.compile(r"\s*(\d{1,9})\s*[xX×,]\s*(\d{1,9})\s*")
_AREA_TOLERANCE_IN_CELLS = 0.25
_LONGITUDE_DECIMALS = 9  # Longitudes that agree to this many decimals are equal.


class BoundingBox(NamedTuple):
    """Edges in degrees. `east` is greater than `west`, so it may exceed 180."""

    west: float
    south: float
    east: float
    north: float


def choose_target_space(
    spaces: Mapping[str, Any],
    grid: GridOption,
    bbox: BboxOption,
    is_imagery: bool,
    existing_space: Space | None,
) -> Space:
    """Return the grid or the sites of a new cube.

    Args:
        spaces: The grid or the sites of each input, by the input's name.
        grid: The user's option.
        bbox: The user's option.
        is_imagery: Whether the inputs are images, which are averaged to fewer cells by default.
        existing_space: The space of the cube that will be appended to. Its grid is the default.
    """
    grid_inputs = [name for name, space in spaces.items() if isinstance(space, Grid)]
    site_inputs = [name for name, space in spaces.items() if not isinstance(space, Grid)]
    if grid_inputs and site_inputs:
        raise InputError(
            f"{grid_inputs[-1]} is a grid and {site_inputs[-1]} has sites.", remedy="Give one kind."
        )
    if grid_inputs:
        source = _choose_source_grid(spaces)
        is_default = grid is None and bbox is None
        if (
            is_default
            and isinstance(existing_space, Grid)
            and contains_grid(source, existing_space)
        ):
            return existing_space
        return choose_target_grid(source, grid, bbox, is_imagery)

    if grid is not None and not _is_native(grid):
        raise InputError(
            f"{site_inputs[-1]} has sites, which lie on no grid.",
            remedy=t"Leave {Option('grid')} out.",
        )
    sites = merge_sites(spaces)
    return sites if bbox is None else select_sites_in_bbox(sites, parse_bbox(bbox))


def choose_target_grid(
    source: Grid, grid: GridOption, bbox: BboxOption, is_imagery: bool, quiet: bool = False
) -> Grid:
    """Return `source` cropped to `bbox`, with the shape that `grid` requests.

    By default, imagery is averaged to at most as many cells as `PAPER_GRID` has. That is logged
    unless `quiet` is true.
    """
    if isinstance(grid, Grid):
        return grid
    box = None if bbox is None else parse_bbox(bbox)
    cropped = source if box is None else _crop_grid(source, box)
    if grid is None:
        return _limit_cell_count(cropped, quiet) if is_imagery else cropped
    if _is_native(grid):
        return cropped
    shape = _parse_shape(grid)
    if shape == cropped.shape:
        return cropped
    if _is_global(cropped):
        return Grid.from_global_shape(*shape)

    # Where the source has no edge of its own, the new cells fill exactly the requested box.
    west, south, east, north = _get_bounds(cropped)
    if box and source.is_periodic:
        west, east = box.west, box.east
    if box and _is_global(source):
        south, north = box.south, box.north
    return _create_grid(BoundingBox(west, max(south, -90), east, min(north, 90)), *shape)


def parse_bbox(bbox: str | Sequence[float]) -> BoundingBox:
    """Parse west, south, east and north. The result's `west` is from -180 up to 180."""
    parts = re.split(r"[,;\s]+", bbox.strip("()[] ")) if isinstance(bbox, str) else bbox
    try:
        west, south, east, north = map(float, parts)
    except TypeError, ValueError:
        raise _create_bbox_error(bbox) from None
    has_valid_latitudes = -90 <= south < north <= 90
    has_valid_longitudes = max(abs(west), abs(east)) <= FULL_CIRCLE and west != east
    if not (has_valid_latitudes and has_valid_longitudes):
        raise _create_bbox_error(bbox)
    width = measure_eastward(east, west) or FULL_CIRCLE
    west = wrap_longitude(west)
    return BoundingBox(west, south, west + width, north)


def contains_grid(outer: Grid, inner: Grid) -> bool:
    """Return whether every cell centre of `inner` lies inside `outer`."""
    has_columns = (measure_eastward(inner.lon, outer.west) <= outer.east - outer.west).all()
    has_rows = outer.south <= inner.lat[-1] and inner.lat[0] <= outer.north
    return bool(has_columns and has_rows)


def _create_bbox_error(bbox: Any) -> InputError:
    value = tuple(bbox) if isinstance(bbox, list) else bbox
    return InputError(
        t"{Option('bbox', value)} is not a box.",
        remedy=t"Give west, south, east, north in degrees, with south below north: "
        t"{Option('bbox', (-20, 0, 20, 25))}.",
    )


def _is_native(grid: GridOption) -> bool:
    return str(grid).strip().lower() == "native"


def _choose_source_grid(grids: Mapping[str, Grid]) -> Grid:
    """Return the coarsest of the inputs' grids, which must all cover the same area."""
    coarsest_name = min(grids, key=lambda name: (math.prod(grids[name].shape), name))
    coarsest = grids[coarsest_name]
    names_by_grid = {grid: name for name, grid in grids.items()}
    for grid, name in names_by_grid.items():
        if not _has_same_area(grid, coarsest):
            raise InputError(
                f"{name} ({grid.extent_description}) and {coarsest_name} "
                f"({coarsest.extent_description}) cover different areas.",
                remedy="Read them separately, or mosaic them with gdal_merge.",
            )
    if any(grid.shape != coarsest.shape for grid in names_by_grid):
        logger.info("The files differ in resolution; the coarsest has %s.", coarsest)
    return coarsest


def _limit_cell_count(source: Grid, quiet: bool) -> Grid:
    """Return a grid over the same area with no more cells than `PAPER_GRID`."""
    reduction = math.sqrt(math.prod(source.shape) / math.prod(PAPER_GRID.shape))
    if reduction <= 1:
        return source
    if _is_global(source):
        target = PAPER_GRID
    else:  # The small addend keeps an exact quotient from being rounded down.
        row_count, column_count = (max(int(size / reduction + 1e-6), 1) for size in source.shape)
        target = _create_grid(_get_bounds(source), row_count, column_count)
    if not quiet:
        native = Option("grid", "native")
        logger.info(Message(t"Averaging {source} to {target}; {native} keeps every pixel."))
    return target


def _has_same_area(first: Grid, second: Grid) -> bool:
    if _is_global(first) and _is_global(second):
        return True
    smallest_step = min(first.lat_step, first.lon_step, second.lat_step, second.lon_step)
    tolerance = smallest_step * _AREA_TOLERANCE_IN_CELLS
    return np.allclose(_get_bounds(first), _get_bounds(second), rtol=0, atol=tolerance)


def _get_bounds(grid: Grid) -> BoundingBox:
    return BoundingBox(grid.west, grid.south, grid.east, grid.north)


def _is_global(grid: Grid) -> bool:
    return grid.is_periodic and min(grid.north, -grid.south) > 90 - grid.lat_step / 2


def _create_grid(box: BoundingBox, row_count: int, column_count: int) -> Grid:
    lat_step = (box.north - box.south) / row_count
    lon_step = (box.east - box.west) / column_count
    return _wrap_grid(Grid(row_count, column_count, box.north, box.west, lat_step, lon_step))


def _wrap_grid(grid: Grid) -> Grid:
    """Shift a grid by whole revolutions, so that its first centre is from -180 up to 180."""
    revolution_count = (grid.lon[0] + 180) // FULL_CIRCLE
    return replace(grid, west=grid.west - FULL_CIRCLE * revolution_count)


def _crop_grid(source: Grid, box: BoundingBox) -> Grid:
    """Return the cells of `source` whose centres lie in `box`."""
    rows = np.flatnonzero((source.lat >= box.south) & (source.lat <= box.north))
    # Rounding first keeps a centre on the western edge from wrapping to 360.
    offsets = measure_eastward(np.round(source.lon - box.west, _LONGITUDE_DECIMALS), 0)
    columns = np.flatnonzero(offsets <= box.east - box.west + 10.0**-_LONGITUDE_DECIMALS)
    if not rows.size or not columns.size:
        raise InputError(
            t"{Option('bbox')} holds no cell centre of the input, which has {source} over "
            t"{source.extent_description}.",
            remedy="Give a larger box inside it, as west, south, east, north.",
        )
    if source.is_periodic and columns.size < source.cols:  # The box may cross the source's seam.
        first_column, column_count = offsets.argmin(), columns.size
    else:
        first_column, column_count = columns[0], columns[-1] - columns[0] + 1
    cropped = replace(
        source,
        rows=rows.size,
        cols=int(column_count),
        north=float(source.north - rows[0] * source.lat_step),
        west=float(source.west + first_column * source.lon_step),
    )
    return _wrap_grid(cropped)


def _parse_shape(grid: str | Sequence[int]) -> tuple[int, int]:
    """Return the rows and columns of a `grid` option such as "144x288" or (144, 288)."""
    text = grid if isinstance(grid, str) else "x".join(map(str, np.ravel(grid)))
    if match := _SHAPE_PATTERN.fullmatch(text):
        row_count, column_count = map(int, match.groups())
        has_valid_size = 0 < row_count * column_count <= MAX_PIXELS
        if has_valid_size and max(row_count, column_count) <= MAX_SIDE_PIXELS:
            return row_count, column_count
    raise InputError(
        t"{Option('grid', text)} is not a grid.",
        remedy=f"Give `native`, or ROWSxCOLS such as 144x288, of up to {MAX_PIXELS:,} cells.",
    )
