"""Scan files and in-memory objects: read their headers, and return stacks of lazy frames.

A file's signature, its first four bytes, selects the reader. Readers that need rasterio or Pillow
are imported on first use, because those libraries are slow to import.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, COMPLETE, SITE
from aerosolcast.core.messages import Message
from aerosolcast.core.progress import logger, track_progress
from aerosolcast.sources.file_listing import (
    GRIB_SIGNATURE,
    group_tiles,
    iter_data_files,
    list_files,
)
from aerosolcast.sources.observation_filter import select_observations
from aerosolcast.sources.readers.archives import ZIP_SIGNATURE, extract_archive, is_archive
from aerosolcast.sources.readers.containers import (
    ARRAY_SIGNATURES,
    Source,
    open_container,
    read_signature,
)
from aerosolcast.sources.readers.csv_grids import GZIP_SIGNATURE, is_labelled_grid, scan_csv_grid
from aerosolcast.sources.readers.dates import find_date
from aerosolcast.sources.readers.gridded import scan_grid
from aerosolcast.sources.readers.spatial_axes import has_gridded_variable
from aerosolcast.sources.series.series_formats import PandasTable, scan_pandas, scan_series
from aerosolcast.sources.stack import (
    NotAotError,
    NotObservationsError,
    ReadOptions,
    Stack,
    attribute_errors_to,
    make_damaged_file_error,
    reject_forecast,
)

_CSV_GRID_SUFFIXES = (".csv", ".csv.gz", ".tsv")
# Files with these suffixes may hold a series, but are as often documentation.
_DOCUMENT_SUFFIXES = (".txt", ".dat", ".xlsx", ".xlsm")
_GDAL_DRIVER_BY_SIGNATURE = {
    b"\x89PNG": "PNG",
    b"\xff\xd8\xff": "JPEG",
    b"II*\0": "GTiff",
    b"MM\0*": "GTiff",
    b"II+\0": "GTiff",  # BigTIFF.
    b"MM\0+": "GTiff",
}
_MARKUP_PROBE_BYTES = 512
_BOM_AND_WHITESPACE = b"\xef\xbb\xbf \t\r\n"


class _NotDataError(NotAotError):
    """A README or a similar document. Among other files it is skipped without a warning."""


class _StoredCubeError(InputError):
    """One of aerosolcast's own cubes, which `cube.store` reads instead of a reader."""

    def __init__(self, *, is_gridded: bool) -> None:
        super().__init__("it is one of aerosolcast's own cubes.", remedy="Open it with open_cube.")
        self.is_gridded = is_gridded


@dataclass
class ScanResult:
    """What `scan_inputs` found.

    Attributes:
        stacks: The stack of each readable file.
        skipped_dates: The dates, from their names, of the bad files that were skipped.
        cube_paths: The files that are aerosolcast's own cubes. They have not been read.
    """

    stacks: list[Stack] = field(default_factory=list)
    skipped_dates: list[np.datetime64] = field(default_factory=list)
    cube_paths: list[Path] = field(default_factory=list)


@dataclass
class _Scanner:
    """Scans files one at a time, and decides which of them to use, skip or reject.

    Attributes:
        skipped_errors: The reason for each skipped file.
        deferred: The series, and the errors of documents, that were found in directories. They
            count only if no input is gridded, which is not known until `finish`.
    """

    options: ReadOptions
    skip_bad: bool
    result: ScanResult = field(default_factory=ScanResult)
    skipped_errors: list[InputError] = field(default_factory=list)
    deferred: list[Stack | InputError] = field(default_factory=list)
    has_gridded_input: bool = False

    def add(self, paths: list[Path], *, is_explicit: bool, archive: Path | None = None) -> None:
        """Scan one file, or the tiles of one export.

        Args:
            paths: The file, or the tiles.
            is_explicit: Whether the user named the file, and not only its directory.
            archive: The zip file that `paths` were extracted from.
        """
        path = paths[0]
        if archive is None:
            name = str(path)
        else:
            name = str(archive / path.relative_to(extract_archive(archive)))
        try:
            members = [] if archive else _list_archive_members(path)
            stack = None if members else _scan_by_signature(paths, name, self.options)
        except _StoredCubeError as error:
            self.result.cube_paths.append(path)
            self.has_gridded_input |= error.is_gridded
            return
        except InputError as error:
            self._handle_error(path, error, is_explicit)
            return

        if stack is None:
            for member_paths in group_tiles(members):
                self.add(member_paths, is_explicit=False, archive=path)
            return
        if archive:
            stack = replace(stack, name=name, paths=(archive,))
        is_gridded = isinstance(stack.grid, Grid)
        self.has_gridded_input |= is_gridded
        if is_gridded or is_explicit:
            self.result.stacks.append(stack)
        else:
            self.deferred.append(stack)

    def finish(self) -> ScanResult:
        """Resolve the deferred files, and return the result."""
        for outcome in self.deferred:
            if isinstance(outcome, InputError):
                if not (self.has_gridded_input or self.skip_bad):
                    raise outcome
                self.skipped_errors.append(outcome)
            elif self.has_gridded_input:
                reason = NotAotError("it is a series, among gridded files.", path=outcome.name)
                self.skipped_errors.append(reason)
            else:
                self.result.stacks.append(outcome)
        return self.result

    def _handle_error(self, path: Path, error: InputError, is_explicit: bool) -> None:
        """Skip the file that caused `error`, defer the decision, or raise `error`."""
        name_date = find_date(path.name)
        is_unrelated = isinstance(error, NotObservationsError) or (
            isinstance(error, NotAotError) and not name_date
        )
        is_document = path.suffix.lower() in _DOCUMENT_SUFFIXES
        if self.skip_bad or isinstance(error, _NotDataError) or (is_unrelated and not is_explicit):
            self.skipped_errors.append(error)
            is_bad_data = not isinstance(error, NotAotError | NotObservationsError)
            if name_date and is_bad_data and not is_document:
                self.result.skipped_dates.append(name_date.timestamp)
        elif is_document and not is_explicit:
            self.deferred.append(error)
        else:
            raise error


def scan_inputs(
    inputs: Iterable[PathLike],
    options: ReadOptions,
    skip_bad: bool = False,
    excluded_path: Path | None = None,
) -> ScanResult:
    """Read the header of every input file.

    Args:
        inputs: Paths of files or directories, or glob patterns.
        options: What the user specifies about the files.
        skip_bad: Whether to skip unreadable files with a warning, instead of raising.
        excluded_path: An output path, which is ignored if it lies in an input directory.
    """
    input_texts = [str(path) for path in inputs]
    is_explicit_by_path = list_files(input_texts, excluded_path)
    scanner = _Scanner(options, skip_bad)
    for paths in track_progress(group_tiles(is_explicit_by_path), "Scanning"):
        scanner.add(paths, is_explicit=is_explicit_by_path[paths[0]])
    result = scanner.finish()

    if not result.stacks and not result.cube_paths:
        raise _choose_no_data_error(input_texts, scanner.skipped_errors)
    for error in scanner.skipped_errors:
        if not isinstance(error, _NotDataError):
            logger.warning(Message(t"Skipped {error.path}: {error.cause}"))
    if not options.all_runs:
        result.stacks = select_observations(result.stacks, options)
    return result


def scan_dataset(dataset: xr.Dataset | PandasTable, name: str, options: ReadOptions) -> list[Stack]:
    """Scan an xarray or pandas object, which messages call `name`."""
    with attribute_errors_to(name):
        if isinstance(dataset, xr.Dataset):
            stack = _scan_arrays(dataset, name, options)
        else:
            stack = scan_pandas(dataset, name, options)
    if options.all_runs:
        return [stack]
    return select_observations([stack], options)


def scan_file(path: Path, options: ReadOptions) -> Stack:
    """Scan one file, and keep all of its frames, whatever their lead times and dates."""
    return _scan_by_signature([path], str(path), options)


def _choose_no_data_error(inputs: list[str], skipped_errors: list[InputError]) -> InputError:
    """Return the most informative error for inputs that gave no data."""
    for error in skipped_errors:
        if not isinstance(error, _NotDataError):
            return error
    if skipped_errors:
        return skipped_errors[0]
    return InputError(
        "no AOT files found.",
        path=", ".join(inputs) or "INPUT",
        remedy="Give NetCDF, HDF, Zarr, GRIB, GeoTIFF, PNG, JPEG, AERONET, CSV or xlsx files, or "
        "a directory or zip of them.",
    )


def _list_archive_members(path: Path) -> list[Path]:
    """Extract a zip file and return its data files. Return an empty list for any other path."""
    with attribute_errors_to(str(path)):
        if not (path.is_file() and is_archive(path)):
            return []
        members = list(iter_data_files(extract_archive(path), set()))
        if not members:
            raise NotAotError("the zip holds no AOT files.", remedy="Give the data files.")
    return members


def _scan_by_signature(paths: Sequence[Path], name: str, options: ReadOptions) -> Stack:
    """Scan one file, or the tiles of one export, with the reader for its format."""
    path = paths[0].absolute()
    with attribute_errors_to(name):
        if path.is_dir():  # A Zarr store.
            return _scan_arrays(path, name, options)
        signature = read_signature(path)
        if signature in ARRAY_SIGNATURES:
            return _scan_arrays(path, name, options)
        if driver := _find_gdal_driver(signature):
            from aerosolcast.sources.readers.rasters import scan_raster

            return scan_raster([tile_path.absolute() for tile_path in paths], driver, options)
        if signature == GRIB_SIGNATURE:
            from aerosolcast.sources.readers.grib import scan_grib

            return scan_grib(path, options)
        if signature.startswith(ZIP_SIGNATURE) and is_archive(path):
            raise NotAotError(
                "it is a zip inside a zip.", remedy="Extract the outer one, and give its directory."
            )
        may_be_series = signature and not is_labelled_grid(path)
        if may_be_series and (series := scan_series(path, name, options)):
            return series
        return _scan_non_series(path, signature, options)


def _find_gdal_driver(signature: bytes) -> str | None:
    for prefix, driver in _GDAL_DRIVER_BY_SIGNATURE.items():
        if signature.startswith(prefix):
            return driver
    return None


def _scan_arrays(source: Source, name: str, options: ReadOptions) -> Stack:
    """Scan NetCDF, HDF, Zarr or an xarray dataset, as a series or as a grid."""
    with open_container(source) as container:
        variables = container.variables
        is_stored_cube = isinstance(source, Path) and {AOT, COMPLETE} <= variables.keys()
        selects_other_variable = options.variable != AOT and options.variable in variables
        if is_stored_cube and not selects_other_variable:
            reject_forecast({*container.attrs, *variables})
            raise _StoredCubeError(is_gridded=SITE not in variables)
        may_be_series = not has_gridded_variable(container)
        if may_be_series and (series := scan_series(container, name, options)):
            return series
        return scan_grid(container, source, name, options)


def _scan_non_series(path: Path, signature: bytes, options: ReadOptions) -> Stack:
    """Scan a file that no other reader accepts as a CSV grid, or report what it is instead."""
    lower_case_name = path.name.lower()
    if lower_case_name.endswith(_DOCUMENT_SUFFIXES):
        raise _NotDataError(
            "it holds no series.",
            remedy="Give a header, a column of dates and a column of AOT, separated by commas, "
            "semicolons or tabs.",
        )
    if not signature:
        raise make_damaged_file_error("the file is empty")
    with path.open("rb") as file:
        if file.read(_MARKUP_PROBE_BYTES).lstrip(_BOM_AND_WHITESPACE).startswith(b"<"):
            raise make_damaged_file_error("an HTML or XML page, not data")
    if lower_case_name.endswith(_CSV_GRID_SUFFIXES):
        return scan_csv_grid(path, options)
    if signature.startswith((ZIP_SIGNATURE, GZIP_SIGNATURE)):
        raise InputError(
            "it is a compressed file or a workbook of an unsupported format.",
            remedy="Extract it, or save it as CSV or xlsx.",
        )
    raise make_damaged_file_error("not NetCDF, HDF, GRIB, GeoTIFF, PNG, JPEG, or a table")
