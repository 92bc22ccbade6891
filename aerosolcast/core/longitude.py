"""Arithmetic on longitudes, which are periodic."""

from typing import Any

FULL_CIRCLE = 360


def wrap_longitude(lon: Any, west: float = -180) -> Any:
    """Return the equivalent longitude from `west` up to, but not including, `west + 360`.

    `lon` is a number or an array, in degrees. Wrapping the difference of two longitudes gives the
    shortest signed distance between them.
    """
    return measure_eastward(lon, west) + west


def measure_eastward(lon: Any, origin: Any) -> Any:
    """Return the degrees from `origin` eastward to `lon`: at least 0, and less than 360."""
    return (lon - origin) % FULL_CIRCLE
