"""Identifies what an existing file or directory holds, from its content and not its name."""

import json
import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aerosolcast.core.files import is_netcdf
from aerosolcast.core.hdf_lock import HDF_LOCK
from aerosolcast.core.layout import CRS, ISSUE_TIME, OUTPUT_SIGNATURE, SITE, TIME_BOUNDS
from aerosolcast.core.zarr_metadata import is_zarr, read_array_shapes, read_root_attributes
from aerosolcast.destinations import kinds, table_inspection
from aerosolcast.destinations.kinds import FOREIGN, ExistingOutput, OutputKind, Shapes

_HEADER_BYTES = 4096
# Releases 0.1.0 and 0.2.0 wrote no signature, so their NetCDF and Zarr are known by `history`.
_UNSIGNED_HISTORY = re.compile(r"(\S+ )?aerosolcast 0\.[12]\.0( \w+)?")
_FORECAST_COORDINATES = {"time", "forecast_period", TIME_BOUNDS, CRS, ISSUE_TIME, SITE}
_HEADER_MARKS = {
    kinds.FIGURE_MARK.encode(): OutputKind.FIGURE,
    kinds.STYLE_MARK.encode(): OutputKind.STYLE,
    b"tEXtsimulated\0true": OutputKind.SIMULATED_IMAGE,
}
# Little-endian and big-endian, for classic TIFF and for BigTIFF.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZIP_SIGNATURE = b"PK"  # An xlsx workbook is a ZIP archive.
_GEOTIFF_METADATA_BYTES = 2**20  # A cloud-optimised GeoTIFF starts with its metadata.
_GEOTIFF_BAND_MARK = b'<Item name="variable" sample="0">'
_PDF_MARK = re.escape(f"/Creator ({kinds.FIGURE_MARK})".encode())
_REPORT_MARK = rb"<dt>Made by</dt><dd>(\S+ )?aerosolcast "
_SCORES_JSON_MARK = rb'\n  "history": "\S+ aerosolcast \S+ (hindcast|verify)",\n'


def inspect_existing(path: Path) -> ExistingOutput:
    """Identify the non-empty file or directory at `path`. A damaged one is foreign."""
    try:
        return _inspect_directory(path) if path.is_dir() else _inspect_file(path)
    except MemoryError:
        raise
    except Exception:  # Each format's library raises its own types for a damaged file.
        is_array_store = is_zarr(path) if path.is_dir() else is_netcdf(path)
        return ExistingOutput(None, is_readable=not is_array_store)


def _inspect_directory(path: Path) -> ExistingOutput:
    """Identify a Zarr store, or a model that has only the files that its description lists."""
    if is_zarr(path):
        return _inspect_zarr(path)
    description = json.loads((path / kinds.MODEL_DESCRIPTION).read_bytes())
    expected_names = {kinds.MODEL_DESCRIPTION, *description["sha256"], ".DS_Store"}
    has_other_files = any(entry.name not in expected_names for entry in path.iterdir())
    if description["format"] != kinds.MODEL_FORMAT or has_other_files:
        return FOREIGN
    return ExistingOutput(OutputKind.MODEL)


def _inspect_file(path: Path) -> ExistingOutput:
    """Detect the format from the first bytes of the file, and look for that format's mark."""
    if is_netcdf(path):
        return _inspect_netcdf(path)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if header.startswith(_TIFF_SIGNATURES):
        return _inspect_geotiff(path)
    if header.startswith(_ZIP_SIGNATURE):
        return table_inspection.inspect_workbook(path)
    if header.startswith(b"SQLite format 3"):
        return table_inspection.inspect_geopackage(path)
    if header.startswith(b"{") and f'"name": "{kinds.FEATURE_LAYER}"'.encode() in header:
        return table_inspection.inspect_features(path)
    if header.startswith(b"{"):
        return _identify_by_pattern(path, _SCORES_JSON_MARK, OutputKind.SCORES)
    if header.startswith(b"%PDF"):
        return _identify_by_pattern(path, _PDF_MARK, OutputKind.FIGURE)
    if header.startswith(b"<!doctype html>"):
        return _identify_by_pattern(path, _REPORT_MARK, OutputKind.REPORT)
    for mark, kind in _HEADER_MARKS.items():
        if mark in header:
            return ExistingOutput(kind)
    return table_inspection.inspect_csv(path)


def _identify_by_pattern(path: Path, pattern: bytes, kind: OutputKind) -> ExistingOutput:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_marked = re.search(pattern, content) is not None
    return ExistingOutput(kind) if is_marked else FOREIGN


def _inspect_netcdf(path: Path) -> ExistingOutput:
    import netCDF4

    with HDF_LOCK, netCDF4.Dataset(path) as file:
        shapes = {name: variable.shape for name, variable in file.variables.items()}
        attributes = {name: file.getncattr(name) for name in file.ncattrs()}
        additions = [f"group {name}" for name in file.groups]
    return ExistingOutput(_identify_dataset(attributes, shapes), additions)


def _inspect_zarr(path: Path) -> ExistingOutput:
    attributes = read_root_attributes(path)
    if (path / "zarr.json").is_file():  # No release wrote format 3, so `history` is a copy.
        attributes.pop("history", None)
    return ExistingOutput(_identify_dataset(attributes, read_array_shapes(path)))


def _identify_dataset(attributes: Mapping[str, Any], shapes: Shapes) -> OutputKind | None:
    """Return the kind of a NetCDF or Zarr dataset, or None if it is foreign."""
    if kind := kinds.verify_signature(attributes, shapes):
        return kind
    # A cube or guide stays one when another program edits it: its writers keep what it holds.
    if kinds.has_cube_variables(shapes):
        return OutputKind.CUBE
    if {kinds.GUIDE_VALUES, kinds.GUIDE_FLAGS} <= shapes.keys() and "product" in attributes:
        return OutputKind.GUIDE
    history = str(attributes.get("history"))
    if OUTPUT_SIGNATURE in attributes or not _UNSIGNED_HISTORY.fullmatch(history):
        return None
    kind = kinds.classify_result(shapes)
    if kind is OutputKind.FORECAST and not _has_forecast_layout(shapes):
        return None
    return kind


def _has_forecast_layout(shapes: Shapes) -> bool:
    """Return whether an unsigned forecast has one issue date, and no variable of a user's."""
    has_scalar_issue_time = not shapes[ISSUE_TIME]
    field_names = shapes.keys() - _FORECAST_COORDINATES
    is_forecast_field = table_inspection.FORECAST_FIELD_PATTERN.fullmatch
    return has_scalar_issue_time and all(map(is_forecast_field, field_names))


def _inspect_geotiff(path: Path) -> ExistingOutput:
    # Checked first, because rasterio warns when it opens a TIFF with no georeferencing.
    with path.open("rb") as file:
        if _GEOTIFF_BAND_MARK not in file.read(_GEOTIFF_METADATA_BYTES):
            return FOREIGN
    import rasterio

    with rasterio.open(path) as raster:
        tags, band_tags = raster.tags(), raster.tags(1)
        shapes = kinds.get_raster_shapes(raster.count, raster.height, raster.width)
    if OUTPUT_SIGNATURE in tags:
        return ExistingOutput(kinds.verify_signature(tags, shapes))
    if "STATISTICS_VALID_PERCENT" in band_tags:  # Written by 0.1.0 or 0.2.0, with no signature.
        return ExistingOutput(kinds.classify_result(tags.keys() | band_tags.keys()))
    return FOREIGN
