"""Georeference HDF-EOS grids, which have no coordinate variables but give their corners as text."""

import re

import numpy as np
from affine import Affine

from aerosolcast.core.array_types import Float64Array
from aerosolcast.sources.readers.containers import Container, Variable
from aerosolcast.sources.readers.georeferencing import (
    Georeference,
    HorizontalAxes,
    georeference_from_centres,
    georeference_from_transform,
)
from aerosolcast.sources.stack import check_size

_STRUCT_METADATA = "StructMetadata.0"
# Indices into the GCTP library's projection parameters.
_SPHERE_RADIUS, _CENTRAL_MERIDIAN, _FALSE_EASTING, _FALSE_NORTHING = 0, 4, 6, 7


def find_eos_axes(container: Container, data: Variable) -> HorizontalAxes | None:
    """Return the horizontal axes of `data` from HDF-EOS metadata, or None if there are none."""
    row_dim, col_dim = data.dims[-2:]
    row_count, col_count = data.shape[-2:]
    check_size(row_count, col_count)
    if georeference := _georeference_grid_span(data):
        return HorizontalAxes(row_dim, col_dim, georeference)

    for metadata in _parse_grid_metadata(container):
        if (metadata.get("YDim"), metadata.get("XDim")) == (str(row_count), str(col_count)):
            georeference = _georeference_metadata(metadata, row_count, col_count)
            return HorizontalAxes(row_dim, col_dim, georeference) if georeference else None

    if (row_dim, col_dim, row_count, col_count) == ("YDim", "XDim", 180, 360):
        # A variable of MOD08 that was extracted without its metadata.
        lat = _compute_centres(90, -90, row_count)
        lon = _compute_centres(-180, 180, col_count)
        return HorizontalAxes(row_dim, col_dim, georeference_from_centres(lat, lon))
    return None


def _georeference_grid_span(data: Variable) -> Georeference | None:
    """Georeference by OMI's `GridSpan` attribute, unless its `GridSpacing` contradicts it."""
    span = _parse_numbers(str(data.attrs.get("GridSpan", "")))
    if len(span) != 4:
        return None
    west, east, south, north = span
    row_count, col_count = data.shape[-2:]
    spacing = _parse_numbers(str(data.attrs.get("GridSpacing", "")))
    if spacing and not np.isclose((east - west) / col_count, spacing).any():
        return None
    lat = _compute_centres(south, north, row_count)  # OMI's grids start in the south.
    return georeference_from_centres(lat, _compute_centres(west, east, col_count))


def _parse_grid_metadata(container: Container) -> list[dict[str, str]]:
    """Return the `key=value` pairs of each grid. Of a repeated key, the first value counts."""
    text = container.attrs.get(_STRUCT_METADATA, "")
    if _STRUCT_METADATA in container.variables:  # HDF-EOS 5 stores it as a variable.
        text = container.variables[_STRUCT_METADATA].read().item()
    if isinstance(text, bytes):
        text = text.decode()
    sections = text.split("GridName=")[1:]
    return [dict(reversed(re.findall(r"(\w+)=(\S+)", section))) for section in sections]


def _georeference_metadata(
    metadata: dict[str, str], row_count: int, col_count: int
) -> Georeference | None:
    """Georeference a geographic or sinusoidal grid. Return None for any other projection."""
    corner_text = metadata.get("UpperLeftPointMtrs", "") + metadata.get("LowerRightMtrs", "")
    corners = _parse_numbers(corner_text)
    projection = metadata.get("Projection", "")
    if projection.endswith("GCTP_GEO"):
        left, top, right, bottom = map(_unpack_degrees, corners or (-180, 90, 180, -90))
        lat = _compute_centres(top, bottom, row_count)
        lon = _compute_centres(left, right, col_count)
        origin_corner = metadata.get("GridOrigin", "UL")[-2:]
        if origin_corner in ("LL", "LR"):
            lat = np.sort(lat)
        if origin_corner in ("UR", "LR"):
            lon = lon[::-1]
        return georeference_from_centres(lat, lon)

    if projection.endswith("GCTP_SNSOID") and corners:
        from pyproj import CRS  # Slow to import.

        left, top, right, bottom = corners
        parameters = _parse_numbers(metadata["ProjParams"])
        crs = CRS(
            proj="sinu",
            R=parameters[_SPHERE_RADIUS],
            lon_0=_unpack_degrees(parameters[_CENTRAL_MERIDIAN]),
            x_0=parameters[_FALSE_EASTING],
            y_0=parameters[_FALSE_NORTHING],
        )
        transform = Affine((right - left) / col_count, 0, left, 0, (bottom - top) / row_count, top)
        return georeference_from_transform(row_count, col_count, transform, crs)
    return None


def _unpack_degrees(packed: float) -> float:
    """Return degrees from GCTP's DDDMMMSSS.SS format. Some producers write plain degrees."""
    if abs(packed) <= 360:
        return packed
    degrees, remainder = divmod(abs(packed), 1e6)
    minutes, seconds = divmod(remainder, 1e3)
    return float(np.sign(packed)) * (degrees + minutes / 60 + seconds / 3600)


def _compute_centres(first_edge: float, last_edge: float, count: int) -> Float64Array:
    return first_edge + (np.arange(count) + 0.5) * (last_edge - first_edge) / count


def _parse_numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", text)]
