"""The extent of a map, and the geometry of places on it. Figures and the report share it.

A view is a `Grid` of one cell, so its `lon_step` and `lat_step` are the map's width and height.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.outputs.figures.coastlines import LINE_BREAK, clip_lines
from aerosolcast.sources.place_types import Point

# The margin around sites.
_MARGIN_FRACTION = 0.12
_MIN_MARGIN_DEGREES = 3
_MAX_PARTIAL_WIDTH_DEGREES = 270  # A wider map of sites shows all longitudes.

# These limits keep polar maps and thin strips legible.
_MIN_LATITUDE_COSINE = 0.3
_MIN_ASPECT_RATIO = 0.08
_MAX_ASPECT_RATIO = 3

_OUTLINE_RESOLUTION = 3000  # An outline is simplified to this many steps across the map.


def compute_view(space: Space) -> Grid:
    """Return the view that shows a whole grid, or all sites with a margin.

    Raises:
        InputError: If no site has a position.
    """
    if isinstance(space, Grid):
        return _build_view(west=space.west, south=space.south, east=space.east, north=space.north)
    return _compute_site_view(space)


def has_position(sites: Sites) -> np.ndarray:
    """Return whether each site has both a latitude and a longitude."""
    return np.isfinite(sites.lat + sites.lon)


def compute_aspect_ratio(view: Grid) -> float:
    """Return the height / width that keeps distances true along the view's middle latitude."""
    lon_scale = 1.0
    if not view.is_periodic:
        lon_scale = max(np.cos(np.deg2rad(view.lat[0])), _MIN_LATITUDE_COSINE)
    aspect_ratio = view.lat_step / view.lon_step / lon_scale
    return float(np.clip(aspect_ratio, _MIN_ASPECT_RATIO, _MAX_ASPECT_RATIO))


def to_map_fractions(view: Grid, lon: Any, lat: Any) -> tuple[Any, Any]:
    """Return (x, y) as fractions of the map's width and height, from its south-west corner.

    `lon` must be in the view's range of longitude: see `wrap_longitude`.
    """
    return (lon - view.west) / view.lon_step, (lat - view.south) / view.lat_step


def get_point_coordinates(view: Grid, places: Sequence[Any]) -> np.ndarray:
    """Return a (longitude, latitude) row for each of `places` that is a point."""
    points = [place for place in places if isinstance(place, Point)]
    coordinates = [(wrap_longitude(point.lon, view.west), point.lat) for point in points]
    return np.reshape(coordinates, (-1, 2))


def build_outlines(view: Grid, places: Sequence[Any]) -> np.ndarray:
    """Return the outlines of the regions in `places`, as lines in the form of `coastlines`."""
    shapes = [place.shape for place in places if not isinstance(place, Point)]
    if not shapes:
        return LINE_BREAK
    import shapely

    tolerance = view.lon_step / _OUTLINE_RESOLUTION
    simplified_shapes = shapely.simplify(shapes, tolerance, preserve_topology=False)
    rings = shapely.get_rings(shapely.get_parts(simplified_shapes))
    vertices, ring_indices = shapely.get_coordinates(rings, return_index=True)
    ring_stops = np.flatnonzero(np.diff(ring_indices, append=-1)) + 1
    return clip_lines(view, np.insert(vertices, ring_stops, np.nan, axis=0))


def _compute_site_view(sites: Sites) -> Grid:
    is_located = has_position(sites)
    if not is_located.any():
        raise InputError(
            "These sites have no positions, so they cannot be mapped.",
            remedy=t"Plot them with {Option('kind', 'fan')}, "
            t"or give the table lat and lon columns.",
        )
    lat, lon = sites.lat[is_located], sites.lon[is_located]
    # Sites on both sides of the date line are closer together between 0 and 360.
    lon = min(lon, wrap_longitude(lon, west=0), key=np.ptp)

    lat_margin = max(_MARGIN_FRACTION * max(np.ptp(lon), np.ptp(lat)), _MIN_MARGIN_DEGREES)
    height = np.ptp(lat) + 2 * lat_margin
    lon_margin = max(lat_margin, (height - np.ptp(lon)) / 2)  # The map is at least square.
    west, east = lon.min() - lon_margin, lon.max() + lon_margin
    if east - west > _MAX_PARTIAL_WIDTH_DEGREES:
        west, east = -180, 180
    return _build_view(
        west=west, south=lat.min() - lat_margin, east=east, north=lat.max() + lat_margin
    )


def _build_view(*, west: float, south: float, east: float, north: float) -> Grid:
    south, north = max(south, -90), min(north, 90)
    return Grid(1, 1, north=north, west=west, lat_step=north - south, lon_step=east - west)
