"""Read named polygons and points from a GIS file or geopandas, in longitude and latitude."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.column_titles import find_name_column, has_labelled_index
from aerosolcast.sources.delimited_text import add_location
from aerosolcast.sources.place_types import (
    MAX_PLACES,
    Point,
    Region,
    check_place_count,
    make_point,
)

_WGS84_EPSG = 4326
# Edges are straight in the file's own CRS, so each ring is subdivided before reprojection.
_SEGMENTS_PER_RING = 720
# Degrees, with a margin for rounding in the reprojection.
_MAX_ABS_LATITUDE = 90.001
_MAX_ABS_LONGITUDE = 360.001


class _Layer(NamedTuple):
    """The features of a GIS layer. `fields` has one row for each of `shapes`."""

    shapes: np.ndarray
    fields: pd.DataFrame
    crs: str | None


def read_regions(
    path: Path, name_field: str | None = None, layer: str | None = None
) -> list[Region | Point]:
    """Read the polygons and points of a GeoJSON, GeoPackage or shapefile.

    Args:
        path: The file.
        name_field: The field that names each feature. By default it is inferred.
        layer: The layer to read. It is required if the file has several.
    """
    features = _read_layer(path, layer)
    names = _iter_feature_names(path, features.fields, name_field)
    return _convert_features(str(path), features.shapes, names, features.crs)


def convert_geometries(geometries: Any, name_field: str | None = None) -> list[Region | Point]:
    """Return the places in a GeoDataFrame or GeoSeries, or in one geometry in degrees."""
    source = f"The {type(geometries).__name__}"
    if not isinstance(geometries, pd.DataFrame | pd.Series):
        shape = geometries
        if not isinstance(shape, shapely.Geometry):
            shape = shapely.geometry.shape(shape)
        name = "" if "Point" in shape.geom_type else "region"
        return _convert_features(source, [shape], [name], _WGS84_EPSG)

    if len(geometries) == 0:
        raise InputError("it is empty.", path=source, remedy="Check the selection that made it.")
    check_place_count(len(geometries), source)
    fields = pd.DataFrame(geometries).select_dtypes(exclude=type(geometries.geometry.dtype))
    if has_labelled_index(fields):
        fields = fields.rename_axis([level or "name" for level in fields.index.names])
        fields = fields.reset_index(allow_duplicates=True)
    names = _iter_feature_names(source, fields, name_field)
    # With no CRS, coordinates that are not degrees are rejected as out of range.
    return _convert_features(source, geometries.geometry, names, geometries.crs or _WGS84_EPSG)


def wrap_geometry(shape: Any, west: float) -> Any:
    """Return the same area, shifted by multiples of 360° to lie from `west` to `west + 360`."""
    if shape.is_empty:
        return shape
    min_lon, _, max_lon, _ = shape.bounds
    if west <= min_lon <= max_lon <= west + 360:
        return shape
    window = shapely.box(west, -90, west + 360, 90)
    parts = []
    for lon_offset in (-360, 0, 360):
        shifted = shapely.transform(shape, partial(np.add, [lon_offset, 0]))
        parts.append(_extract_valid_polygons(window.intersection(shifted)))
    return shapely.union_all(parts)


def project_to_equal_area(shape: Any) -> Any:
    """Return `shape` in longitude and the sine of latitude, a projection that preserves area."""
    return shapely.transform(
        shape, lambda points: np.column_stack([points[:, 0], np.sin(np.deg2rad(points[:, 1]))])
    )


def _read_layer(path: Path, layer: str | None) -> _Layer:
    try:
        with warnings.catch_warnings(action="ignore"):
            metadata, _, wkb_shapes, columns = pyogrio.raw.read(
                path, _select_layer(path, layer), force_2d=True, max_features=MAX_PLACES + 1
            )
            check_place_count(len(wkb_shapes), path)
            shapes = shapely.from_wkb(wkb_shapes, on_invalid="fix")
    except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
        raise InputError(
            f"not readable as GeoJSON, GeoPackage or shapefile ({error}).",
            path=path,
            remedy="Export it again, and keep a shapefile's companion files beside it.",
        ) from error
    if len(shapes) == 0:
        raise InputError(
            "it holds no features.", path=path, remedy="Export it again with your regions in it."
        )
    fields = pd.DataFrame(dict(zip(metadata["fields"], columns, strict=True)), range(len(shapes)))
    return _Layer(shapes, fields, metadata["crs"])


def _select_layer(path: Path, layer: str | None) -> str:
    """Return `layer` if the file has it, or without `layer` the only one that has geometries."""
    layers = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    if layer is None and len(layers) == 1:
        return layers[0]
    if layer is not None and layer in layers:
        return layer
    if layer is None:
        cause = f"it has {len(layers)} layers with geometries."
    else:
        cause = f"it has no layer {layer!r}."
    raise InputError(
        cause,
        path=path,
        remedy=t"Select a layer with {Option('layer')}. It has: {', '.join(layers) or 'none'}.",
    )


def _iter_feature_names(
    source: object, fields: pd.DataFrame, name_field: str | None
) -> Iterator[str]:
    """Yield each feature's name, or "feature N" where it has none."""
    non_text_columns = [index for index, dtype in enumerate(fields.dtypes) if dtype.kind != "O"]
    titles = [str(title) for title in fields.columns]
    name_column = find_name_column(titles, name_field, excluded=non_text_columns, path=source)
    labels = [None] * len(fields) if name_column is None else fields.iloc[:, name_column]
    for feature_number, label in enumerate(labels, 1):
        name = "" if pd.isna(label) else str(label).strip()
        yield name or f"feature {feature_number}"


def _convert_features(
    source: str, shapes: Iterable[Any], names: Iterable[str], crs: Any
) -> list[Region | Point]:
    """Return the places of all `shapes`, whose coordinates are in `crs`."""
    transformer = _create_transformer(source, crs)
    places: list[Region | Point] = []
    for shape, name in zip(shapes, names, strict=True):
        try:
            places += _convert_feature(shape, name, transformer)
        except InputError as error:
            if name:
                raise add_location(error, name, source) from None
            raise error.with_path(source) from None
    return places


def _convert_feature(
    shape: Any, name: str, transformer: pyproj.Transformer
) -> list[Point | Region]:
    """Return each point of a feature that has only points, or else its polygons as one region."""
    # A geometry collection may contain multi-part geometries, hence the two levels.
    parts = [part for part in shapely.get_parts(shapely.get_parts(shape)) if not part.is_empty]
    if parts and all(part.geom_type == "Point" for part in parts):
        positions = (transformer.transform(part.x, part.y) for part in parts)
        return [make_point(lat, lon, name) for lon, lat in positions]

    polygons = [part for part in parts if part.geom_type == "Polygon"]
    region_shape = shapely.union_all(
        [_reproject_polygon(polygon, transformer) for polygon in polygons]
    )
    if not region_shape.area:
        raise InputError(
            "the geometry is neither an area nor a point.", remedy="Remove it or fix it."
        )
    return [Region(name, region_shape)]


def _create_transformer(source: str, crs: Any) -> pyproj.Transformer:
    """Return the transformer from `crs` to (longitude, latitude)."""
    try:
        return pyproj.Transformer.from_crs(crs, _WGS84_EPSG, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise InputError(
            "it has no usable CRS.",
            path=source,
            remedy="Assign one in your GIS, or put a shapefile's .prj file beside it.",
        ) from None


def _reproject_polygon(polygon: Any, transformer: pyproj.Transformer) -> Any:
    """Return a polygon with its holes, in degrees between longitudes -180 and 180."""
    exterior, *holes = (_reproject_ring(ring, transformer) for ring in shapely.get_rings(polygon))
    return exterior.difference(shapely.union_all(holes))


def _reproject_ring(ring: Any, transformer: pyproj.Transformer) -> Any:
    """Return the area that a ring encloses, in degrees between longitudes -180 and 180."""
    max_segment_length = ring.length / _SEGMENTS_PER_RING or 1  # A degenerate ring has length 0.
    vertices = shapely.get_coordinates(ring.segmentize(max_segment_length))
    lon, lat = transformer.transform(*vertices.T)
    # Written so that NaN, from a failed reprojection, counts as out of range.
    if not (np.all(np.abs(lat) <= _MAX_ABS_LATITUDE) and np.all(np.abs(lon) <= _MAX_ABS_LONGITUDE)):
        raise InputError(
            "its coordinates are outside the range of latitude and longitude, so its CRS is wrong.",
            remedy="Assign the correct one in your GIS.",
        )
    lon = np.unwrap(lon, period=360)
    lat = lat.clip(-90, 90)
    encloses_pole = abs(lon[-1] - lon[0]) > 180
    if encloses_pole:
        # Close the ring along the pole's edge of the map.
        pole_lat = np.copysign(90, lat.mean())
        lon = np.append(lon, lon[[-1, 0]])
        lat = np.append(lat, [pole_lat, pole_lat])
    polygon = shapely.polygons(np.column_stack([lon, lat]))
    return wrap_geometry(_extract_valid_polygons(polygon), -180)


def _extract_valid_polygons(shape: Any) -> Any:
    """Return a valid geometry with the area of `shape`, without its lines and points."""
    return shapely.make_valid(shape, method="structure", keep_collapsed=False).buffer(0)
