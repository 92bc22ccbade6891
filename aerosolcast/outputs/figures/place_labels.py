"""Placement of places' names on a map, without overlaps. Figures and the report share it."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core.grid import Grid
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.cube.footprints import get_representative_point
from aerosolcast.outputs.captions import truncate_text
from aerosolcast.outputs.figures.map_view import compute_aspect_ratio, to_map_fractions
from aerosolcast.sources.place_types import Point

_MAX_LABEL_COUNT = 60  # With more places, none is labelled.
_MAX_LABEL_LENGTH = 28

# As multiples of the font size.
_LINE_HEIGHT = 1.15
_NARROW_CHARACTER_WIDTH = 0.6

# Candidate (x, y) offsets from a place, in the label's own widths and heights, the best first.
_POINT_OFFSETS = ((0, 0.9), (0, -0.9), (0.6, 0), (-0.6, 0), (0.5, 0.9), (-0.5, -0.9))
_REGION_OFFSETS = (
    (0, 0),
    (0, 0.6),
    (0, -0.6),
    (0, 1.1),
    (0, -1.1),
    (0.4, 0),
    (-0.4, 0),
    (0, -1.7),
    (0, 1.7),
)


class PlaceLabel(NamedTuple):
    """A name's centre and size, as fractions of the map from its south-west corner."""

    text: str
    x: float
    y: float
    width: float
    height: float


def arrange_labels(view: Grid, places: Sequence[Any], font_size: float) -> list[PlaceLabel]:
    """Return a label for each place on the map that has room for one.

    Points and small regions are labelled first, since a large region has room to spare.

    Args:
        view: The map's extent.
        places: Points and regions.
        font_size: The font size as a fraction of the map's width.
    """
    if len(places) > _MAX_LABEL_COUNT:
        return []
    labels: list[PlaceLabel] = []
    for place in sorted(places, key=_get_area):
        for candidate in _iter_candidates(view, place, font_size):
            if not any(_is_overlapping(candidate, label) for label in labels):
                labels.append(candidate)
                break
    return labels


def _get_area(place: Any) -> float:
    return 0 if isinstance(place, Point) else place.shape.area


def _iter_candidates(view: Grid, place: Any, font_size: float) -> Iterator[PlaceLabel]:
    """Yield the possible labels of `place`, the best first, or none if it is off the map."""
    lat, lon = _find_anchor(view, place)
    anchor_x, anchor_y = to_map_fractions(view, wrap_longitude(lon, view.west), lat)
    if not (0 <= anchor_x <= 1 and 0 <= anchor_y <= 1):
        return
    text = truncate_text(" ".join(place.name.split()), _MAX_LABEL_LENGTH)
    width = font_size * sum(map(_estimate_character_width, text))
    height = _LINE_HEIGHT * font_size / compute_aspect_ratio(view)
    offsets = _POINT_OFFSETS if isinstance(place, Point) else _REGION_OFFSETS
    for x_offset, y_offset in offsets:
        x = float(np.clip(anchor_x + x_offset * width, width / 2, 1 - width / 2))
        y = float(np.clip(anchor_y + y_offset * height, height / 2, 1 - height / 2))
        yield PlaceLabel(text, x, y, width, height)


def _estimate_character_width(character: str) -> float:
    is_wide = unicodedata.east_asian_width(character) == "W"
    return 1 if is_wide else _NARROW_CHARACTER_WIDTH


def _is_overlapping(first: PlaceLabel, second: PlaceLabel) -> bool:
    overlaps_in_x = abs(first.x - second.x) <= (first.width + second.width) / 2
    overlaps_in_y = abs(first.y - second.y) <= (first.height + second.height) / 2
    return overlaps_in_x and overlaps_in_y


def _find_anchor(view: Grid, place: Any) -> tuple[float, float]:
    """Return the (lat, lon) of a point, or of a region's visible part; NaN if none is visible."""
    if isinstance(place, Point):
        return place.lat, place.lon
    import shapely

    from aerosolcast.sources.geometries import wrap_geometry

    map_box = shapely.box(view.west, view.south, view.east, view.north)
    visible_shape = wrap_geometry(place.shape, view.west).intersection(map_box)
    if not visible_shape.area:
        return np.nan, np.nan
    return get_representative_point(place._replace(shape=visible_shape))
