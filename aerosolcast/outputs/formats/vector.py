"""Reader and writer of a site table as GeoPackage or GeoJSON, with one feature per row."""

import io
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataSourceError

from aerosolcast.core.longitude import FULL_CIRCLE
from aerosolcast.core.progress import logger
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import FEATURE_LAYER, QGIS_STYLES_TABLE
from aerosolcast.sources.place_types import Region

_DECIMAL_PLACES = 5
# Reading a region adds vertices along its edges. This tolerance, in degrees, removes only those.
_COLLINEAR_TOLERANCE = 1e-9


def write_features(table: pd.DataFrame, destination: Destination, places: Iterable[Any]) -> Path:
    """Write a site table as .gpkg or .geojson, and return its path.

    A row's geometry is the outline of the region of its name in `places`, or else its point.
    """
    is_geopackage = destination.suffix == ".gpkg"
    layer_options = {"DESCRIPTION": table.attrs.get("credit", "")}
    if not is_geopackage:
        layer_options["RFC7946"] = "YES"
    geometries = _build_geometries(table, places)

    buffer = io.BytesIO()
    pyogrio.raw.write(
        buffer,
        shapely.to_wkb(geometries),
        [_convert_to_field(column) for _, column in table.items()],
        list(table.columns),
        layer=FEATURE_LAYER,
        driver="GPKG" if is_geopackage else "GeoJSON",
        geometry_type=_get_geometry_type(geometries),
        crs="EPSG:4326",
        layer_options=layer_options,
    )
    content = buffer.getvalue()
    if is_geopackage and destination.has_earlier_output():
        content = _copy_qgis_styles(destination.path, content)
    return destination.write_bytes(content)


def read_features(path: Path, max_rows: int | None = None) -> pd.DataFrame:
    """Read the attribute table of a vector file, without its geometries."""
    layer = FEATURE_LAYER if FEATURE_LAYER in _list_layer_names(path) else 0
    max_features = None if max_rows is None else max(max_rows, 1)  # To pyogrio, 0 means all.
    metadata, *_, fields = pyogrio.raw.read(
        path, layer=layer, read_geometry=False, max_features=max_features
    )
    table = pd.DataFrame(dict(zip(metadata["fields"], fields, strict=True)))
    return table.iloc[:max_rows]


def _build_geometries(table: pd.DataFrame, places: Iterable[Any]) -> np.ndarray:
    """Return each row's outline or point, or None for a site without a position."""
    outlines = {place.name: _build_outline(place) for place in places if isinstance(place, Region)}
    has_position = table[["lat", "lon"]].notna().all(axis=1).to_numpy()
    if not has_position.all():
        logger.warning(
            "%d of the sites have no position, so a GIS lists them but cannot draw them.",
            table["place"][~has_position].nunique(),
        )
    # Unlike `wrap_longitude`, this leaves a longitude up to and including 180 bit for bit as given.
    lon = table["lon"].where(table["lon"] <= 180, table["lon"] - FULL_CIRCLE)
    points = np.where(has_position, shapely.points(lon, table["lat"]), None)  # type: ignore[call-overload]
    geometries = np.empty(len(table), object)
    geometries[:] = [
        outlines.get(name, point) for name, point in zip(table["place"], points, strict=True)
    ]
    return geometries


def _build_outline(region: Region) -> Any:
    simplified = region.shape.simplify(_COLLINEAR_TOLERANCE)
    return shapely.multipolygons(shapely.get_parts(simplified))


def _get_geometry_type(geometries: np.ndarray) -> str:
    """Return the layer's geometry type, which is "Unknown" for a mixture."""
    types = {geometry.geom_type for geometry in geometries if geometry is not None}
    if not types:
        return "Point"
    return types.pop() if len(types) == 1 else "Unknown"


def _convert_to_field(column: pd.Series) -> np.ndarray:
    """Return `column` in a dtype that GDAL stores as a date, a number or text."""
    dtype_kind = column.dtype.kind
    if dtype_kind == "M":
        return column.to_numpy().astype("datetime64[D]")
    if dtype_kind == "f":
        return column.to_numpy().round(_DECIMAL_PLACES)
    if dtype_kind in "biu":
        return column.to_numpy()
    return column.to_numpy(object)


def _copy_qgis_styles(earlier_path: Path, content: bytes) -> bytes:
    """Return the GeoPackage `content` with the styles that a user saved in the earlier one."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(content)
        database.execute("ATTACH ? AS earlier", [str(earlier_path)])
        query = "SELECT sql FROM earlier.sqlite_master WHERE name = ?"
        definition = database.execute(query, [QGIS_STYLES_TABLE]).fetchone()
        if definition is None:
            return content
        database.execute(definition[0])
        database.executescript(f"""
            INSERT INTO main.{QGIS_STYLES_TABLE} SELECT * FROM earlier.{QGIS_STYLES_TABLE};
            INSERT INTO main.gpkg_contents
                SELECT * FROM earlier.gpkg_contents WHERE table_name = '{QGIS_STYLES_TABLE}';
        """)
        return database.serialize()


def _list_layer_names(path: Path) -> set[str]:
    """Return the names of a file's layers, or none if it cannot be opened."""
    if not path.is_file():
        return set()
    try:
        return {name for name, _ in pyogrio.list_layers(path)}
    except DataSourceError:
        return set()
