"""Expand the user's paths, directories and glob patterns into a list of data files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from aerosolcast.core.errors import InputError
from aerosolcast.core.zarr_metadata import is_zarr
from aerosolcast.sources.readers.containers import ARRAY_SIGNATURES, read_signature
from aerosolcast.sources.series.series_formats import SUFFIXES as SERIES_SUFFIXES
from aerosolcast.sources.stack import attribute_errors_to

GRIB_SIGNATURE = b"GRIB"

_DATA_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".geotiff"),
    *(".nc", ".nc4", ".netcdf", ".cdf", ".hdf", ".hdf4", ".h5", ".hdf5", ".he5"),
    *(".grib", ".grib1", ".grib2", ".grb", ".grb2", ".zip", ".netcdf_zip", ".dat"),
    *SERIES_SUFFIXES,
)
# Hidden files, macOS's resource forks in zip files, and Excel's lock files.
_IGNORED_PREFIXES = (".", "__MACOSX", "~$")
# Earth Engine ends each tile's name with its first row and column.
_TILE_OFFSET_PATTERN = re.compile(r"-?\d{10}-\d{10}(?=\.tiff?$)", re.IGNORECASE)


def list_files(inputs: list[str], excluded_path: Path | None) -> dict[Path, bool]:
    """Return each data file once, in sorted order, with whether the user named it explicitly.

    Args:
        inputs: Paths of files or directories, or glob patterns.
        excluded_path: A path to omit, unless the user named it explicitly.
    """
    entry_by_real_path: dict[str, tuple[Path, bool]] = {}
    excluded_real_path = excluded_path and os.path.realpath(excluded_path)
    for text in inputs:
        input_path = Path(text).expanduser()
        exists = bool(text) and input_path.exists()  # `Path("")` is the working directory.
        if exists and (input_path.is_file() or is_zarr(input_path)):
            entry_by_real_path[os.path.realpath(input_path)] = input_path, True
            continue
        for root in [input_path] if exists else _expand_glob(text):
            for path in iter_data_files(root, set()):
                real_path = os.path.realpath(path)
                if real_path != excluded_real_path:
                    entry_by_real_path.setdefault(real_path, (path, False))

    is_explicit_by_path = dict(sorted(entry_by_real_path.values()))
    if len(is_explicit_by_path) == 1:
        return is_explicit_by_path
    # A shell's expansion of `directory/*` also names the READMEs and sidecar files.
    return {
        path: is_explicit
        for path, is_explicit in is_explicit_by_path.items()
        if _is_data_file(path)
    }


def iter_data_files(path: Path, visited_directories: set[str]) -> Iterator[Path]:
    """Yield the files with a known suffix, and the Zarr stores, at or below `path`.

    `visited_directories` collects real paths, so that a cycle of symbolic links ends.
    """
    if not path.is_dir():
        if path.name.lower().endswith(_DATA_SUFFIXES):
            yield path
        return
    if is_zarr(path):
        yield path
        return
    real_path = os.path.realpath(path)
    if real_path in visited_directories:
        return
    visited_directories.add(real_path)
    with attribute_errors_to(str(path)):
        children = sorted(path.iterdir(), key=str)
    for child in children:
        if not child.name.startswith(_IGNORED_PREFIXES):
            yield from iter_data_files(child, visited_directories)


def group_tiles(paths: Iterable[Path]) -> list[list[Path]]:
    """Group the tiles of each Earth Engine export. Any other file is a group of one."""
    groups: dict[tuple[Path, bool], list[Path]] = {}
    for path in paths:
        export_name = _TILE_OFFSET_PATTERN.sub("", path.name)
        is_tile = export_name != path.name
        groups.setdefault((path.parent / export_name, is_tile), []).append(path)
    return list(groups.values())


def _expand_glob(text: str) -> list[Path]:
    """Return the sorted matches of a pattern, or raise `InputError` if it has none."""
    pattern = str(Path(text).expanduser()) if text else ""
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207  `Path.glob` takes no absolute one.
    if not matches:
        raise InputError("no such file or directory.", path=text, remedy="Check the path.")
    return sorted(map(Path, matches))


def _is_data_file(path: Path) -> bool:
    if path.name.lower().endswith(_DATA_SUFFIXES) or path.is_dir():
        return True
    with attribute_errors_to(str(path)):
        return read_signature(path) in (GRIB_SIGNATURE, *ARRAY_SIGNATURES)
