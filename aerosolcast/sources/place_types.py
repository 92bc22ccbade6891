"""The two kinds of place, `Point` and `Region`, and the parsing of coordinates."""

import re
from typing import Any, NamedTuple

from aerosolcast.core.errors import InputError
from aerosolcast.core.sites import format_position
from aerosolcast.sources.cell_parsing import normalise_text

MAX_PLACES = 100_000

_MAX_ANGLE_LENGTH = 59  # Characters. It limits the backtracking of `_ANGLE`.
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
# Decimal degrees, or degrees, minutes and seconds, with a sign or a hemisphere.
_ANGLE = re.compile(
    rf"(?P<prefix>[-+NSEW])? ?(?P<degrees>(?:{_NUMBER})(?:E[-+]?\d\d?)?) ?[°º]? ?"
    rf"(?:(?<=[°º ])(?P<minutes>{_NUMBER}) ?['′’] ?(?:(?P<seconds>{_NUMBER}) ?(?:[\"″”]|'') ?)?)?"  # noqa: RUF001
    r"(?P<suffix>[NSEW])?"
)


class Point(NamedTuple):
    """A named position, in degrees."""

    name: str
    lat: float
    lon: float


class Region(NamedTuple):
    """A named area. `shape` is a shapely geometry between longitudes -180 and 180."""

    name: str
    shape: Any


def check_place_count(count: int, path: object) -> None:
    """Raise `InputError` if the input `path` has more than `MAX_PLACES` places."""
    if count > MAX_PLACES:
        raise InputError(
            f"there are more than {MAX_PLACES:,} places.",
            path=path,
            remedy="Split them, or write a GeoTIFF and sample that in your GIS.",
        )


def make_point(lat: object, lon: object, name: str = "") -> Point:
    """Return a validated point from numbers, or from text that `parse_angle` accepts.

    A point with no `name` is named after its position.
    """
    lat_degrees = parse_latitude(str(lat))
    lon_degrees = parse_longitude(str(lon))
    return Point(name or format_position(lat_degrees, lon_degrees), lat_degrees, lon_degrees)


def parse_latitude(text: str) -> float:
    """Return degrees north, or raise `InputError` unless they are from -90 to 90."""
    degrees = parse_angle(text, "NS")
    if degrees is None or abs(degrees) > 90:
        raise InputError(
            f"{text!r} is not a latitude.",
            remedy="Give degrees from -90 to 90, such as 14.7; check that latitude and longitude "
            "are not swapped.",
        )
    return degrees


def parse_longitude(text: str) -> float:
    """Return degrees east, or raise `InputError` unless they are from -180 to 360."""
    degrees = parse_angle(text, "EW")
    if degrees is None or not -180 <= degrees <= 360:
        raise InputError(
            f"{text!r} is not a longitude.", remedy="Give degrees from -180 to 360, such as -17.4."
        )
    return degrees


def parse_angle(text: str, hemispheres: str) -> float | None:
    """Return signed degrees from text such as 14.7, 14,7, 17.4 W or 14°41'N, or None.

    `hemispheres` has the letters that may replace the sign: "NS" or "EW".
    """
    normalised = re.sub("[−–]", "-", normalise_text(text).upper())
    normalised = normalised.replace(",", ".").lstrip("'")
    if len(normalised) > _MAX_ANGLE_LENGTH:
        return None
    match = _ANGLE.fullmatch(normalised)
    if match is None or (match["prefix"] and match["suffix"]):
        return None

    direction = match["prefix"] or match["suffix"] or "+"
    minutes = float(match["minutes"] or 0)
    seconds = float(match["seconds"] or 0)
    if direction not in hemispheres + "+-" or max(minutes, seconds) >= 60:
        return None
    magnitude = float(match["degrees"]) + minutes / 60 + seconds / 3600
    return -magnitude if direction in "-SW" else magnitude
