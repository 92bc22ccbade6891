"""Parse the metadata of NASA Giovanni's exports: a CSV's preamble, or NetCDF attributes."""

import csv
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from aerosolcast.sources.cell_parsing import parse_number
from aerosolcast.sources.delimited_text import Sheet

# West, south, east and north in a title, as in "Region 18W, 14N, 17W, 15N".
_REGION = re.compile(r"Region " + r", ?".join([r"([\d.]+)([EWNS])"] * 4))
# In order of preference.
_BOUNDING_BOX_KEYS = ("data bounding box", "user bounding box", "bounding box")
_POSITION_KEYS = (("lat", "lon"), ("latitude", "longitude"))


def parse_preamble(sheet: Sheet) -> dict[str, str]:
    """Return the key and value of each row above the header, with keys in lower case."""
    metadata = {}
    for line in sheet.preamble.decode("utf-8-sig", errors="replace").splitlines():
        row = next(csv.reader([line], delimiter=sheet.separator), [])
        if len(row) > 1:
            metadata[row[0].strip(": ").lower()] = row[1].strip()
    return metadata


def get_column_attrs(metadata: Mapping[str, str], is_only_column: bool) -> dict[str, Any]:
    """Return the CF attributes that a preamble gives the value columns.

    These are `missing_value` and, if the table has only one value column, `long_name`.
    """
    fill_values = [
        parse_number(text) for key, text in metadata.items() if key.startswith(("fill", "undef"))
    ]
    attrs: dict[str, Any] = {"missing_value": [value for value in fill_values if value]}
    title = metadata.get("param_name") or metadata.get("title", "")
    if is_only_column and ("param_name" in metadata or title.startswith("Time Series")):
        # The resolution and product follow the quantity, and their numbers are not wavelengths.
        attrs["long_name"] = re.split(r" (?:8-)?(?:dai|month|hour)ly| \[", title)[0]
    return attrs


def find_position(metadata: Mapping[str, Any]) -> tuple[float, float]:
    """Return (lat, lon) of the centre of the averaged area or of the requested point, or NaN."""
    for key in _BOUNDING_BOX_KEYS:
        bounds = [parse_number(text) for text in str(metadata.get(key, "")).split(",")]
        if len(bounds) == 4 and None not in bounds:
            return _compute_centre(*bounds)  # type: ignore[arg-type]

    region = _REGION.search(f"{metadata.get('title')} {metadata.get('plot_hint_subtitle')}")
    if region:
        magnitudes = np.array(region.groups()[::2], float)
        signs = [-1 if hemisphere in "WS" else 1 for hemisphere in region.groups()[1::2]]
        return _compute_centre(*(magnitudes * signs))

    for lat_key, lon_key in _POSITION_KEYS:
        if lat_key not in metadata or lon_key not in metadata:
            continue
        lat = parse_number(str(metadata[lat_key]))
        lon = parse_number(str(metadata[lon_key]))
        if lat is not None and lon is not None:
            return lat, lon
    return np.nan, np.nan


def _compute_centre(west: float, south: float, east: float, north: float) -> tuple[float, float]:
    """Return (lat, lon) of the centre of a box, which may cross the antimeridian."""
    lon_sum = west + east
    if east < west:
        lon_sum += 360
    return (south + north) / 2, lon_sum / 2
