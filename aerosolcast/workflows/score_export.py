"""Write the scores of `evaluate` or `verify` in the format that a file's suffix names."""

import json
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import OutputError
from aerosolcast.core.files import PathLike
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.outputs.export import export_dataset
from aerosolcast.outputs.formats.suffixes import (
    FIGURE_SUFFIXES,
    GEOTIFF_SUFFIXES,
    NETCDF_SUFFIXES,
    SPREADSHEET_SUFFIXES,
)
from aerosolcast.outputs.score_tables import build_scores_record, build_scores_table
from aerosolcast.verification.scorecard import MAP_SUFFIX, SKILL_MAP_PREFIX

SCORE_SUFFIXES = (
    *NETCDF_SUFFIXES,
    *GEOTIFF_SUFFIXES,
    *SPREADSHEET_SUFFIXES,
    ".json",
    *FIGURE_SUFFIXES,
)


def build_scores_destination(
    path: PathLike, inputs: Iterable[PathLike], overwrite: bool
) -> Destination:
    """Return the checked destination of an output of `evaluate` or `verify`."""
    is_figure = Path(path).suffix.lower() in FIGURE_SUFFIXES
    kind = OutputKind.FIGURE if is_figure else OutputKind.SCORES
    destination = Destination(path, kind, inputs=inputs, overwrite=overwrite)
    return destination.check_suffix(SCORE_SUFFIXES).check()


def write_scores(scores: xr.Dataset, destination: Destination) -> Path:
    """Write a figure, a table, JSON, the maps as GeoTIFF, or the whole dataset as NetCDF."""
    suffix = destination.suffix
    if suffix in FIGURE_SUFFIXES:
        from aerosolcast.outputs.figures.saving import save_figure
        from aerosolcast.outputs.figures.score_figure import plot_scores

        return save_figure(plot_scores(scores), destination)
    if suffix in SPREADSHEET_SUFFIXES:
        from aerosolcast.outputs.formats.spreadsheets import write_table

        return write_table(build_scores_table(scores), destination)
    if suffix == ".json":
        return destination.write_bytes(f"{format_scores_json(scores)}\n".encode())
    if suffix in GEOTIFF_SUFFIXES:
        scores = _select_maps(scores, destination.path)
    return export_dataset(scores, destination)[0]


def format_scores_json(scores: xr.Dataset) -> str:
    """Return the scores as indented JSON."""
    return json.dumps(build_scores_record(scores), indent=2)


def _select_maps(scores: xr.Dataset, geotiff_path: Path) -> xr.Dataset:
    """Return the variables that a GeoTIFF can hold."""
    if layout.SITE in scores.dims:
        raise OutputError(
            "a GeoTIFF holds a grid, and these scores are of sites or places.",
            path=geotiff_path,
            remedy="End the name in .csv, .nc or .png.",
        )
    map_names = [
        name
        for name in map(str, scores.data_vars)
        if name.endswith(MAP_SUFFIX) or name.startswith(SKILL_MAP_PREFIX)
    ]
    return scores[map_names]
