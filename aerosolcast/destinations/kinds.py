"""The kinds of output, and the marks by which a later run recognises each as aerosolcast's."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from typing import Any, Final, NamedTuple

from aerosolcast.core.layout import AOT, COMPLETE, ISSUE_TIME, OUTPUT_SIGNATURE

FIGURE_MARK = "Figure written by aerosolcast"
STYLE_MARK = "<!-- Written by aerosolcast, which replaces this file while this line is in it. -->"
TABLE_SHEET = "aerosolcast"
ABOUT_SHEET = "about"
FEATURE_LAYER = "aerosol_outlook"
QGIS_STYLES_TABLE = "layer_styles"  # Where QGIS saves a style inside a GeoPackage.
GUIDE_VALUES = "aod550"
GUIDE_FLAGS = "fetched"
MODEL_DESCRIPTION = "model.json"
MODEL_FORMAT: Final = "aerosolcast-model"

type Shapes = Mapping[str, Sequence[int]]  # The shape of each stored array, by name.


class OutputKind(Enum):
    """Each value is the kind's description in an error message."""

    CUBE = "a cube of observations"
    GUIDE = "a guide store"
    FORECAST = "a forecast"
    SCORES = "a hindcast or verification result"
    SERIES = "a series table"
    EXPORT = "an export of observations"
    FIGURE = "a figure"
    REPORT = "a report"
    STYLE = "a QGIS style"
    MODEL = "a model"
    STUDY = "a file of a study"
    SIMULATED_IMAGE = "a simulated image"
    CHECKPOINT = "a checkpoint"


class ExistingOutput(NamedTuple):
    """What an existing path holds.

    Attributes:
        kind: None unless aerosolcast wrote it.
        additions: What a user has added and a rewrite would drop, such as "sheet notes".
        is_readable: False for NetCDF or Zarr that could not be opened, and so may be of any kind.
    """

    kind: OutputKind | None
    additions: Sequence[str] = ()
    is_readable: bool = True


FOREIGN = ExistingOutput(None)  # Content that aerosolcast did not write.


def has_cube_variables(variable_names: Collection[Any]) -> bool:
    """Return whether the variables are a cube's, which any program may have saved."""
    is_observed = classify_result(variable_names) is OutputKind.EXPORT
    return is_observed and AOT in variable_names and COMPLETE in variable_names


def classify_result(variable_names: Collection[Any]) -> OutputKind:
    """Return the kind of a NetCDF, Zarr or GeoTIFF output that is neither a cube nor a guide."""
    if "lead" in variable_names:
        return OutputKind.SCORES
    if ISSUE_TIME in variable_names:
        return OutputKind.FORECAST
    return OutputKind.EXPORT


def get_raster_shapes(band_count: int, row_count: int, column_count: int) -> Shapes:
    """Return the `shapes` of a GeoTIFF, for its signature."""
    return {"bands": (band_count, row_count, column_count)}


def build_signature(kind: OutputKind, shapes: Shapes) -> dict[str, str]:
    """Return the attribute that marks a NetCDF, Zarr or GeoTIFF output.

    Other programs copy attributes into the files that they derive from an output. So the
    signature includes a checksum of `shapes`, the shape of each stored array by name, which no
    longer matches once a variable is added or the data are cropped or concatenated.
    """
    layout = sorted((name, [int(size) for size in shape]) for name, shape in shapes.items())
    checksum = zlib.crc32(repr(layout).encode())
    return {OUTPUT_SIGNATURE: f"{kind.name.lower()} {checksum:08x}"}


def verify_signature(attributes: Mapping[str, Any], shapes: Shapes) -> OutputKind | None:
    """Return the kind in the signature among `attributes`, or None if it does not fit `shapes`."""
    signature = str(attributes.get(OUTPUT_SIGNATURE))
    for kind in OutputKind:
        if signature == build_signature(kind, shapes)[OUTPUT_SIGNATURE]:
            return kind
    return None
