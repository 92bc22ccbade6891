"""The file suffixes of each output format, and which data each format can hold."""

from collections.abc import Sequence
from pathlib import Path

from aerosolcast.core.errors import OutputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option

NETCDF_SUFFIXES = (".nc", ".nc4")
GEOTIFF_SUFFIXES = (".tif", ".tiff")
FIGURE_SUFFIXES = (".png", ".jpg", ".svg", ".pdf")
SPREADSHEET_SUFFIXES = (".csv", ".xlsx")
VECTOR_SUFFIXES = (".gpkg", ".geojson")
TABLE_SUFFIXES = SPREADSHEET_SUFFIXES + VECTOR_SUFFIXES
ZARR_SUFFIX = ".zarr"
EXPORT_SUFFIXES = NETCDF_SUFFIXES + GEOTIFF_SUFFIXES + TABLE_SUFFIXES

_KNOWN_SUFFIXES = frozenset((*EXPORT_SUFFIXES, *FIGURE_SUFFIXES, ZARR_SUFFIX))


def reject_other_format(path: Path, accepted_suffixes: Sequence[str]) -> None:
    """Raise `OutputError` if the suffix of `path` belongs to another known format.

    A method that writes a single format accepts unknown suffixes, so only these are rejected.
    """
    suffix = path.suffix.lower()
    if suffix in _KNOWN_SUFFIXES and suffix not in accepted_suffixes:
        raise OutputError(
            f"the suffix {path.suffix} names another format.",
            path=path,
            remedy=f"End the name in {accepted_suffixes[0]}.",
        )


def check_format(path: PathLike, *, has_sites: bool, per_step: bool = False) -> None:
    """Raise `OutputError` if the format that `path` names cannot hold the data.

    Args:
        path: The output path, whose suffix selects the format.
        has_sites: Whether the data are at sites, as opposed to on a grid.
        per_step: Whether one file per step was requested.
    """
    suffix = Path(path).suffix.lower()
    if per_step and suffix not in GEOTIFF_SUFFIXES:
        raise OutputError(
            "only GeoTIFF can be written as one file per step.",
            path=path,
            remedy="End the name in .tif.",
        )
    if has_sites and suffix in GEOTIFF_SUFFIXES:
        site_suffixes = (NETCDF_SUFFIXES[0], *TABLE_SUFFIXES)
        raise OutputError(
            "a GeoTIFF holds a grid, and these are sites.",
            path=path,
            remedy=f"End the name in {' or '.join(site_suffixes)}.",
        )
    if not has_sites and suffix in TABLE_SUFFIXES:
        raise OutputError(
            "a table has a row for each place, and these data are a grid.",
            path=path,
            remedy=t"Add {Option('places')} with a file of points or regions, "
            t"or end the name in .nc or .tif.",
        )
