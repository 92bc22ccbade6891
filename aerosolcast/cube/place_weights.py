"""The cells or sites that one point or region covers, and its weight in each."""

import math
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core.grid import KM_PER_DEGREE, Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import measure_eastward, wrap_longitude
from aerosolcast.core.sites import Sites
from aerosolcast.sources.place_types import Point

MAX_SITE_DISTANCE_KM = 25
_MAX_EDGE_DEGREES = 0.5  # Longer edges are subdivided, since the projection bends them.
_MIN_RELATIVE_WEIGHT = 1e-9  # Smaller overlaps are rounding errors along shared edges.


class PlaceWeights(NamedTuple):
    """Flat indices of cells or sites, and the fraction of the place that lies in each."""

    indices: np.ndarray
    weights: np.ndarray


NO_WEIGHTS = PlaceWeights(np.arange(0), np.ones(0))


def compute_place_weights(space: Space, place: Any) -> PlaceWeights:
    """Return the weights of a point or a region, which are empty if it is outside `space`."""
    if isinstance(space, Sites):
        if isinstance(place, Point):
            indices = _find_nearest_site(space, place)
        else:
            indices = _find_sites_in_region(space, place.shape)
        return PlaceWeights(indices, np.ones(indices.size) / max(indices.size, 1))
    if isinstance(place, Point):
        return _find_containing_cell(space, place)
    return _compute_area_fractions(space, place.shape)


def _find_nearest_site(sites: Sites, point: Point) -> np.ndarray:
    """Return the index of the site of the same name, or else of the nearest one within range."""
    if point.name in sites.names:
        return np.array([sites.names.index(point.name)])
    northward = sites.lat - point.lat
    eastward = wrap_longitude(sites.lon - point.lon) * math.cos(math.radians(point.lat))
    distances_km = np.nan_to_num(np.hypot(northward, eastward) * KM_PER_DEGREE, nan=np.inf)
    if distances_km.min() > MAX_SITE_DISTANCE_KM:
        return NO_WEIGHTS.indices
    return np.array([distances_km.argmin()])


def _find_sites_in_region(sites: Sites, geometry: Any) -> np.ndarray:
    import shapely

    return np.flatnonzero(shapely.intersects_xy(geometry, sites.lon, sites.lat))


def _find_containing_cell(grid: Grid, point: Point) -> PlaceWeights:
    eastward = measure_eastward(point.lon, grid.west)
    is_beyond_east = eastward > grid.east - grid.west and not grid.is_periodic
    if is_beyond_east or not grid.south <= point.lat <= grid.north:
        return NO_WEIGHTS
    row = min(int((grid.north - point.lat) / grid.lat_step), grid.rows - 1)
    column = min(int(eastward / grid.lon_step), grid.cols - 1)
    return PlaceWeights(np.array([row * grid.cols + column]), np.ones(1))


def _compute_area_fractions(grid: Grid, geometry: Any) -> PlaceWeights:
    """Return the fraction of a region's area in each cell.

    Areas are measured in the equal-area projection x = longitude, y = sin(latitude).
    """
    import shapely

    from aerosolcast.sources.geometries import project_to_equal_area, wrap_geometry

    wrapped = wrap_geometry(geometry, grid.west).segmentize(_MAX_EDGE_DEGREES)
    region = project_to_equal_area(wrapped).buffer(0)
    min_x, min_y, max_x, max_y = region.bounds
    x_edges = grid.west + grid.lon_step * np.arange(grid.cols + 1)
    lat_edges = (grid.north - grid.lat_step * np.arange(grid.rows + 1)).clip(-90, 90)
    y_edges = np.sin(np.deg2rad(lat_edges))
    columns = np.flatnonzero((x_edges[1:] > min_x) & (x_edges[:-1] < max_x))
    rows = np.flatnonzero((y_edges[:-1] > min_y) & (y_edges[1:] < max_y))
    if not rows.size or not columns.size:
        return NO_WEIGHTS

    areas = []
    for row in rows:
        top, bottom = y_edges[row], y_edges[row + 1]
        strip = region.intersection(shapely.box(min_x, bottom, max_x, top))
        cells = shapely.box(x_edges[columns], bottom, x_edges[columns + 1], top)
        areas.append(_measure_overlaps(strip, cells))
    indices = (rows[:, None] * grid.cols + columns).ravel()
    fractions = np.concatenate(areas) / region.area
    is_significant = fractions > _MIN_RELATIVE_WEIGHT * fractions.max(initial=0)
    return PlaceWeights(indices[is_significant], fractions[is_significant])


def _measure_overlaps(geometry: Any, cells: np.ndarray) -> np.ndarray:
    """Return the area of `geometry` in each cell. Only cells on its boundary are intersected."""
    import shapely

    shapely.prepare(geometry)
    is_covered = shapely.covers(geometry, cells)
    is_on_boundary = shapely.intersects(geometry, cells) & ~is_covered
    areas = shapely.area(cells) * is_covered
    areas[is_on_boundary] = shapely.area(shapely.intersection(geometry, cells[is_on_boundary]))
    return areas
