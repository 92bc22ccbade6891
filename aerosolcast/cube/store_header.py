"""The header of a stored cube: everything except the frames of a grid.

Another process may replace a cube atomically at any moment. Each read is therefore tied to a
`FileVersion`, and is repeated if the version changed while it ran.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore, StoreBackendEntrypoint, ZarrBackendEntrypoint

from aerosolcast.core.errors import AerosolcastError, InputError
from aerosolcast.core.files import is_netcdf
from aerosolcast.core.hdf_lock import HDF_LOCK
from aerosolcast.core.layout import AOT, COMPLETE, DAYS_USED, SITE
from aerosolcast.core.messages import Option
from aerosolcast.core.zarr_metadata import has_current_consolidated_metadata
from aerosolcast.cube.chunks import get_frames_per_chunk
from aerosolcast.cube.lineage import set_source_paths
from aerosolcast.cube.normalisation import is_cube, normalise_layout
from aerosolcast.cube.schema import get_periods, list_spatial_variables

FORMAT_ATTRIBUTE = "aerosolcast_cube_format"
GRID_FORMAT = 1
STATION_FORMAT = 2

_MAX_CACHED_HEADERS = 8

# The inode, size, modification time and change time of the cube and of its Zarr metadata.
type FileVersion = tuple[tuple[int, ...], ...]


class CubeHeader(NamedTuple):
    """A stored cube, opened without reading a grid's frames.

    Attributes:
        dataset: The normalised cube. Read its frames inside `hold_file(netcdf_store)`.
        netcdf_store: The file of a NetCDF cube, or None for Zarr.
        frames_per_chunk_file: For a Zarr grid in exactly the layout that `write_cube` produces,
            the number of frames in each chunk file. Otherwise None.
    """

    dataset: xr.Dataset
    netcdf_store: NetCDF4DataStore | None
    frames_per_chunk_file: int | None


def find_header(path: Path, *, use_cache: bool = False) -> CubeHeader | None:
    """Return the current header of the cube at the absolute `path`, or None if there is no cube.

    The cache is cleared by default, because another program may have edited the cube in place
    without changing its `FileVersion`.
    """
    if not use_cache:
        read_header.cache_clear()
    try:
        return retry_if_replaced(path, partial(read_header, path))
    except MemoryError, AerosolcastError:
        raise
    except Exception:  # The general readers then meet the same fault, and report it.
        return None


def retry_if_replaced[Result](path: Path, read: Callable[[FileVersion], Result]) -> Result:
    """Call `read` until it returns or fails without `path` having been replaced meanwhile."""
    while True:
        version = _get_file_version(path)
        try:
            result = read(version)
        except Exception:
            if _get_file_version(path) == version:
                raise
        else:
            if _get_file_version(path) == version:
                return result


@contextmanager
def hold_file(netcdf_store: NetCDF4DataStore | None) -> Iterator[None]:
    """Hold the HDF5 lock for a read from a NetCDF cube, and close the file afterwards.

    No file stays open between reads, so that it can be replaced on every operating system.
    """
    if netcdf_store is None:
        yield
        return
    with HDF_LOCK:
        try:
            yield
        finally:
            netcdf_store.close()


@lru_cache(maxsize=_MAX_CACHED_HEADERS)
def read_header(path: Path, version: FileVersion) -> CubeHeader | None:
    """Read the header, or return None if `path` is not a cube. `version` is only a cache key."""
    netcdf_store = None
    if not path.is_dir():
        if not is_netcdf(path):
            return None
        with HDF_LOCK:  # `hold_file` locks each whole read, so the store needs no lock of its own.
            netcdf_store = NetCDF4DataStore.open(path, lock=False)

    with hold_file(netcdf_store):
        stored = _open_if_cube(path, netcdf_store)
        if stored is None:
            return None
        dataset = set_source_paths(normalise_layout(stored), [path])
        for name in dataset.variables.keys() - list_lazy_variables(dataset):
            dataset.variables[name].load()
        return CubeHeader(dataset, netcdf_store, _find_frames_per_chunk_file(path, stored, dataset))


def list_lazy_variables(dataset: xr.Dataset) -> list[str]:
    """Return the variables that are read on demand. A station cube is small, and has none."""
    if SITE in dataset.dims:
        return []
    names = list_spatial_variables(dataset)
    return [name for name in names if dataset.variables[name].dims[0] == "time"]


def format_chunk_file_name(chunk_index: int, ndim: int = 3) -> str:
    """Return the name of the file that holds a chunk of whole frames, in Zarr format 2."""
    return ".".join([str(chunk_index), *["0"] * (ndim - 1)])


def _get_file_version(path: Path) -> FileVersion:
    statuses = [file.stat() for file in (path, path / ".zmetadata") if file.exists()]
    return tuple(
        (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for status in statuses
    )


def _open_if_cube(path: Path, netcdf_store: NetCDF4DataStore | None) -> xr.Dataset | None:
    """Open the cube as it is stored, and validate it. Return None if it is another dataset."""
    # With the engine given as a class, xarray does not import every installed backend.
    options: dict[str, Any]
    if netcdf_store is None:
        is_consolidated = has_current_consolidated_metadata(path)
        options = {"engine": ZarrBackendEntrypoint, "consolidated": is_consolidated}
        variable_names = {entry.name for entry in path.iterdir()}
    else:
        options = {"engine": StoreBackendEntrypoint}
        variable_names = set(netcdf_store.ds.variables)
    if not {AOT, COMPLETE} <= variable_names:
        return None

    stored = xr.open_dataset(
        netcdf_store or path, cache=False, decode_coords="all", decode_timedelta=False, **options
    )
    format_version = stored.attrs.pop(FORMAT_ATTRIBUTE, 0)
    if format_version > STATION_FORMAT:
        raise InputError(
            f"cube format {format_version} is newer than this release reads.",
            path=path,
            remedy="Upgrade aerosolcast.",
        )
    if not is_cube(stored):
        return None
    if format_version and _is_zarr_format_2(path):
        _check_chunk_files(path, stored)
    stored.attrs = {key: np.asarray(value).tolist() for key, value in stored.attrs.items()}
    return stored


def _is_zarr_format_2(path: Path) -> bool:
    return (path / AOT / ".zarray").exists()


def _check_chunk_files(path: Path, stored: xr.Dataset) -> None:
    """Raise `InputError` for a lost chunk file, which Zarr would read as unobserved frames."""
    used_frames = np.flatnonzero(stored[DAYS_USED].values)
    chunk_indices = np.unique(used_frames // stored[AOT].encoding["chunks"][0]).tolist()
    ndim = stored[AOT].ndim
    expected_names = {format_chunk_file_name(index, ndim) for index in chunk_indices}
    missing_names = expected_names - {file.name for file in (path / AOT).iterdir()}
    if missing_names:
        raise InputError(
            "this chunk file is missing from the cube.",
            path=path / AOT / min(missing_names),
            remedy=t"Copy the cube again, or ingest it again with {Option('overwrite', True)}.",
        )


def _find_frames_per_chunk_file(path: Path, stored: xr.Dataset, dataset: xr.Dataset) -> int | None:
    """Return the frames per chunk file, if the files map directly to the frames of `dataset`."""
    if SITE in dataset.dims or not _is_zarr_format_2(path):
        return None
    frame_count = get_frames_per_chunk(dataset[AOT].shape[1:])
    for name in list_lazy_variables(dataset):
        encoding = stored[name].encoding
        if stored[name].dims != dataset[name].dims:
            return None
        if encoding["chunks"] != (frame_count, *dataset[name].shape[1:]):
            return None
        if "scale_factor" in encoding or "add_offset" in encoding:
            return None
    if not all(np.allclose(stored[dim].values, dataset[dim].values) for dim in ("lat", "lon")):
        return None
    has_consecutive_periods = (np.diff(get_periods(dataset)) == 1).all()
    return frame_count if has_consecutive_periods else None
