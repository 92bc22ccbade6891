"""Read named points and regions from any value that a user gives as `places`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Message, MessageLike, Option
from aerosolcast.core.progress import logger
from aerosolcast.sources.cell_parsing import SUMMARY_LABEL, deduplicate_names, normalise_text
from aerosolcast.sources.column_titles import (
    find_name_column,
    get_position_columns,
    has_coordinate_columns,
    has_labelled_index,
)
from aerosolcast.sources.delimited_text import (
    REPLACEMENT_CHARACTER,
    Sheet,
    add_location,
    make_encoding_error,
    open_delimited_texts,
)
from aerosolcast.sources.place_types import (
    MAX_PLACES,
    Point,
    Region,
    check_place_count,
    make_point,
    parse_angle,
)

_MAX_FILE_BYTES = 50_000_000
_VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".zip")
# The largest distance between a mean position and that mean rounded to one decimal, in degrees.
_ROUNDING_TOLERANCE = 0.075


def read_places(
    places: Any, name_field: str | None = None, layer: str | None = None
) -> list[Point | Region]:
    """Return points and regions with distinct names, in the order given.

    Args:
        places: (lat, lon) or "lat,lon"; a shapely geometry in degrees; a dict of those by name; a
            DataFrame with latitude and longitude columns; a GeoDataFrame or GeoSeries in any CRS;
            the path of a CSV, xlsx, GeoJSON, GeoPackage or shapefile; or a list of any of these.
        name_field: The column or field that names each place. By default it is inferred.
        layer: The layer to read from a GIS file that has several.

    >>> read_places({"Dakar": (14.7, -17.4)})
    [Point(name='Dakar', lat=14.7, lon=-17.4)]
    """
    parsed_places = list(islice(_iter_places(places, name_field, layer), MAX_PLACES + 1))
    check_place_count(len(parsed_places), "The places")
    names = deduplicate_names(place.name for place in parsed_places)
    return [place._replace(name=name) for place, name in zip(parsed_places, names, strict=True)]


def parse_point(text: str) -> Point:
    """Return the point in "lat,lon", or in "lat;lon" where the comma is a decimal mark."""
    option = Option("places", text, flag="--point")
    separator = ";" if ";" in text else ","
    coordinates = text.strip("() ").split(separator)
    if len(coordinates) != 2:
        raise InputError(
            t"{option} is not a pair of coordinates.",
            remedy="Write the latitude, then the longitude: 14.7,-17.4.",
        )
    return _make_point_at(Message(t"{option}"), coordinates[0], coordinates[1])


def read_points(path: Path, name_field: str | None = None) -> list[Point]:
    """Read the rows of a CSV, or those of a workbook's first sheet that has coordinates."""
    try:
        sheet = _find_coordinate_sheet(path)
        cells = sheet.read_cells()
    except InputError as error:
        raise error.with_path(path) from None
    except Exception as error:  # A damaged workbook raises exceptions of many types.
        raise InputError(
            f"cannot be read ({error}).", path=path, remedy="Save it again."
        ) from error
    titles = sheet.titles[: cells.shape[1]]
    return _parse_point_rows(cells, titles, name_field, source=str(path), row_noun="line")


def _iter_places(
    places: Any, name_field: str | None, layer: str | None
) -> Iterator[Point | Region]:
    """Yield the places in any value that `read_places` accepts. Their names may repeat."""
    if isinstance(places, Point | Region):
        yield places
    elif isinstance(places, Mapping):
        for name, value in places.items():
            yield _read_named_place(str(name), value, name_field, layer)
    elif _is_coordinate_string(places):
        yield parse_point(places)
    elif isinstance(places, str | os.PathLike):
        yield from _read_places_file(Path(places).expanduser(), name_field, layer)
    elif hasattr(type(places), "__geo_interface__"):
        # Imported here, since shapely, pyproj and pyogrio are slow to import.
        from aerosolcast.sources.geometries import convert_geometries

        yield from convert_geometries(places, name_field)
    elif isinstance(places, pd.DataFrame):
        yield from _read_dataframe_points(places, name_field)
    elif _is_pair_of(places, Real):
        yield _make_point_at("The point", places[0], places[1])
    elif isinstance(places, list | tuple | np.ndarray) and len(places):
        for item in places:
            yield from _iter_places(item, name_field, layer)
    else:
        raise InputError(
            f"This {type(places).__name__} holds no places.",
            remedy="Give places as (lat, lon), a dict of those by name, a DataFrame, a "
            "GeoDataFrame, a shapely geometry or a file's path.",
        )


def _is_coordinate_string(value: Any) -> bool:
    """Return whether `value` is "lat,lon", as opposed to a path that contains a comma."""
    return isinstance(value, str) and "," in value and not Path(value).suffix[1:].isalpha()


def _is_pair_of(value: Any, item_type: Any) -> bool:
    is_sequence = isinstance(value, list | tuple | np.ndarray)
    return is_sequence and len(value) == 2 and all(isinstance(item, item_type) for item in value)


def _make_point_at(location: MessageLike, lat: object, lon: object) -> Point:
    """Return an unnamed point. An error names `location`, the part of the input at fault."""
    try:
        return make_point(lat, lon)
    except InputError as error:
        raise add_location(error, location) from None


def _read_named_place(
    name: str, value: Any, name_field: str | None, layer: str | None
) -> Point | Region:
    """Return the place of one dict entry, under the entry's key."""
    if _is_pair_of(value, Real | str):
        return _make_point_at(name, value[0], value[1])._replace(name=name)
    place, *extra_places = _iter_places(value, name_field, layer)
    if extra_places:
        raise InputError(
            f"The name {name!r} has {1 + len(extra_places)} places.",
            remedy="Give one (lat, lon) or one geometry for each name.",
        )
    return place._replace(name=name)


def _read_places_file(
    path: Path, name_field: str | None, layer: str | None
) -> Sequence[Point | Region]:
    if not path.is_file():
        raise InputError("there is no such file of places.", path=path, remedy="Check the path.")
    if path.suffix.lower() not in _VECTOR_SUFFIXES:
        return read_points(path, name_field)
    # Imported here, since shapely, pyproj and pyogrio are slow to import.
    from aerosolcast.sources.geometries import read_regions

    return read_regions(path, name_field, layer)


def _find_coordinate_sheet(path: Path) -> Sheet:
    """Return the first table in a file whose header has a latitude and a longitude."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(
            f"a list of places may be {_MAX_FILE_BYTES // 10**6} MB at most.", remedy="Split it."
        )
    for text in open_delimited_texts(path):
        sheet = text.find_sheet(lambda row, _next_rows: has_coordinate_columns(row))
        if sheet is not None:
            return sheet
    raise InputError(
        "no row names a latitude and a longitude column.",
        remedy="Start the file with the header name,lat,lon.",
    )


def _read_dataframe_points(frame: pd.DataFrame, name_field: str | None) -> list[Point]:
    """Return a point for each row. A labelled index counts as a column."""
    source = "The DataFrame"
    if has_labelled_index(frame):
        frame = frame.rename_axis([level or "place" for level in frame.index.names])
        frame = frame.reset_index(allow_duplicates=True)
    titles = [str(title) for title in frame.columns]
    if not has_coordinate_columns(titles):
        raise InputError(
            f"its columns are {titles}.", path=source, remedy="It needs the columns lat and lon."
        )
    check_place_count(len(frame), source)
    cells = frame.astype(object).where(frame.notna(), "").map(str)
    return _parse_point_rows(cells, titles, name_field, source=source, row_noun="row")


def _parse_point_rows(
    cells: pd.DataFrame, titles: list[str], name_field: str | None, *, source: str, row_noun: str
) -> list[Point]:
    """Return a point for each row, skipping empty rows, units, repeated headers and summaries.

    Args:
        cells: The rows below the header, as text.
        titles: The header, which has a latitude and a longitude.
        name_field: The title of the column of names, or None to infer it.
        source: The input, for messages.
        row_noun: What messages call a label of `cells.index`: "line" or "row".
    """
    try:
        lat_column, lon_column = get_position_columns(titles)
    except InputError as error:
        raise error.with_path(source) from None
    name_column = find_name_column(
        titles, name_field, excluded=(lat_column, lon_column), path=source
    )
    check_place_count(int((cells.iloc[:, lat_column] != "").sum()), source)

    points: list[Point] = []
    position_sum = 0j  # Latitude is the real part, and longitude the imaginary part.
    for row_label, texts in zip(cells.index, cells.to_numpy().tolist(), strict=True):
        row = [normalise_text(text) for text in texts]
        lat, lon = row[lat_column], row[lon_column]
        if not any(row) or row == titles or (not points and _is_units_row(lat, lon)):
            continue
        name = "" if name_column is None else row[name_column]
        location = f"{row_noun} {row_label}"
        if REPLACEMENT_CHARACTER in name + lat + lon:
            raise add_location(make_encoding_error(), location, source)

        summary = SUMMARY_LABEL.fullmatch(name or row[0])
        if summary and _is_aggregate_position(lat, lon, position_sum, len(points)):
            logger.warning("%s: %s: skipped %r as a summary row.", source, location, summary[0])
            continue
        try:
            point = make_point(lat, lon, name)
        except InputError as error:
            raise add_location(error, location, source) from None
        points.append(point)
        position_sum += complex(point.lat, point.lon)

    if not points:
        raise InputError(
            "it lists no places.", path=source, remedy="Add a row for each below the header."
        )
    return points


def _is_units_row(lat: str, lon: str) -> bool:
    """Return whether a row's coordinates are units, such as "°N", and not missing values."""
    has_no_digits = all(re.fullmatch(r"\D+", text) for text in (lat, lon))
    return has_no_digits and lat.lower() not in ("nan", "n/a")


def _is_aggregate_position(lat: str, lon: str, position_sum: complex, point_count: int) -> bool:
    """Return whether a position is absent, out of range, or the sum or mean of those above it."""
    lat_degrees = parse_angle(lat, "NS")
    lon_degrees = parse_angle(lon, "EW")
    if lat_degrees is None or lon_degrees is None:
        return True
    if abs(lat_degrees) > 90 or abs(lon_degrees) > 360:
        return True
    if point_count == 0:
        return False
    position = complex(lat_degrees, lon_degrees)
    aggregates = (position_sum, position_sum / point_count)
    return any(abs(position - aggregate) < _ROUNDING_TOLERANCE for aggregate in aggregates)
