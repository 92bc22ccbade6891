"""Open, write and fingerprint stored cubes, in NetCDF or Zarr. docs/cubes.md gives the formats."""

import hashlib
import json
import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.files import PathLike, link_or_copy
from aerosolcast.core.layout import AOT, COVERAGE, DAYS_USED, SITE, get_space
from aerosolcast.cube.cf_writer import ChunkReuser, write_dataset
from aerosolcast.cube.chunks import FRAMES_PER_READ, get_frames_per_chunk, split_into_slices
from aerosolcast.cube.normalisation import complete_cube
from aerosolcast.cube.store_header import (
    FORMAT_ATTRIBUTE,
    GRID_FORMAT,
    STATION_FORMAT,
    FileVersion,
    find_header,
    format_chunk_file_name,
    list_lazy_variables,
    read_header,
    retry_if_replaced,
)
from aerosolcast.cube.stored_fields import StoredField, find_stored_field, open_stored_field

# Decompressing AOT would take longer than the rest of a forecast, so only large cubes compress it.
_MAX_UNCOMPRESSED_AOT_BYTES = 500_000_000
# The fields and the attributes that a forecast's running state is computed from.
_FINGERPRINT_FIELDS = (AOT, COVERAGE)
_FINGERPRINT_ATTRIBUTES = ("cadence", "product", "saturation")


class Fingerprint(NamedTuple):
    """The path of a stored cube, and a digest of the state of its first frames."""

    path: Path
    digest: str


def open_stored_cube(path: PathLike, max_chunk_frames: int = FRAMES_PER_READ) -> xr.Dataset | None:
    """Open a stored cube lazily, also one that another program saved again.

    Returns:
        The cube, in chunks of up to `max_chunk_frames`, or None if `path` holds anything else.
    """
    path = Path(path).absolute()
    header = find_header(path)
    if header is None:
        return None
    dataset = header.dataset
    space = get_space(dataset)
    frames_per_task = get_frames_per_chunk(space.shape, max_chunk_frames)
    lazy_variables = {}
    for name in list_lazy_variables(dataset):
        variable = dataset.variables[name]
        field = StoredField(path, name, space, dataset["time"].values, variable.dtype.name)
        lazy_variables[name] = variable.copy(data=open_stored_field(field, frames_per_task))
    return complete_cube(dataset.assign(lazy_variables))


def select_frames(cube: xr.Dataset, name: str, indices: npt.NDArray[np.intp]) -> Any:
    """Return a lazy array of the frames of `cube[name]` at the ascending `indices`.

    From an unmodified stored cube, it reads only those frames and not their whole chunks.
    """
    array = cube[name].chunk().data
    stored_field = find_stored_field(cube, name)
    if stored_field is None:
        return array[indices[0] : indices[-1] + 1][indices - indices[0]]
    return stored_field.select(indices).to_dask(frames_per_task=array.chunks[0][0])


def compute_fingerprint(cube: xr.Dataset, frame_count: int) -> Fingerprint | None:
    """Return a fingerprint that changes whenever the first `frame_count` frames do.

    It reads no frame. For Zarr it survives an append that leaves those frames' chunk files
    unchanged. For NetCDF it changes whenever the file is written.

    Returns:
        None unless `cube` is a stored grid with unmodified values, dates and cells.
    """
    aot, coverage = (find_stored_field(cube, name) for name in _FINGERPRINT_FIELDS)
    if aot is None or coverage is None or aot.path != coverage.path:
        return None
    if frame_count > cube.sizes["time"]:
        return None
    try:
        return retry_if_replaced(aot.path, partial(_hash_frames, cube, frame_count, aot.path))
    except OSError:
        return None


def _hash_frames(
    cube: xr.Dataset, frame_count: int, path: Path, version: FileVersion
) -> Fingerprint | None:
    """Hash the labels of the first frames, and the status of the files that hold them."""
    header = read_header(path, version)
    first_date = cube["time"].values[0]
    if header is None or header.dataset["time"].values[0] != first_date:
        return None
    if header.frames_per_chunk_file:
        chunk_count = math.ceil(frame_count / header.frames_per_chunk_file)
        file_status: Any = _list_chunk_file_statuses(path, chunk_count)
    elif header.netcdf_store:
        file_status = version
    else:  # A Zarr store in another program's layout, whose chunk files are unknown.
        return None

    parts = [
        frame_count,
        str(first_date),
        [str(cube.attrs.get(key)) for key in _FINGERPRINT_ATTRIBUTES],
        [data[dim].values.tolist() for data in (cube, header.dataset) for dim in ("lat", "lon")],
        cube[DAYS_USED].values[:frame_count].tolist(),
        file_status,
    ]
    return Fingerprint(path, hashlib.sha256(repr(parts).encode()).hexdigest())


def _list_chunk_file_statuses(path: Path, chunk_count: int) -> list[tuple[int, int]]:
    """Return the size and modification time of the first chunk files. A hard link keeps both."""
    statuses = (
        (path / name / format_chunk_file_name(index)).stat()
        for name in _FINGERPRINT_FIELDS
        for index in range(chunk_count)
    )
    return [(status.st_size, status.st_mtime_ns) for status in statuses]


def write_cube(
    cube: xr.Dataset,
    temporary_path: Path,
    *,
    deflate: bool = False,
    stored_path: Path | None = None,
    is_unchanged: npt.NDArray[np.bool_] | None = None,
) -> None:
    """Write a cube in the current format. `ingestion.py` decides what it may replace.

    Args:
        cube: The cube to write.
        temporary_path: A new file or directory, from `Destination.write_atomically`.
        deflate: Whether NetCDF compresses the AOT of a small grid too.
        stored_path: The earlier version of the cube, whose Zarr chunk files may be reused.
        is_unchanged: For each frame, whether it equals the one at `stored_path`.
    """
    has_sites = SITE in cube.dims
    cube = cube.assign_attrs({FORMAT_ATTRIBUTE: STATION_FORMAT if has_sites else GRID_FORMAT})
    deflate_aot = deflate or has_sites or cube[AOT].nbytes > _MAX_UNCOMPRESSED_AOT_BYTES
    reuse_chunks = None
    if stored_path is not None and is_unchanged is not None:
        reuse_chunks = _create_chunk_reuser(cube, stored_path, is_unchanged)
    write_dataset(cube, temporary_path, deflate_aot=deflate_aot, reuse_chunks=reuse_chunks)


def _create_chunk_reuser(
    cube: xr.Dataset, stored_path: Path, is_unchanged: npt.NDArray[np.bool_]
) -> ChunkReuser | None:
    """Return a function that links the unchanged chunk files, or None if none can be reused."""
    if not stored_path.is_dir() or not is_unchanged.any():
        return None
    header = find_header(stored_path.absolute(), use_cache=True)
    if header is None or header.frames_per_chunk_file is None:
        return None
    if header.dataset["time"].values[0] != cube["time"].values[0]:
        return None
    return partial(_link_unchanged_chunks, stored_path, header.frames_per_chunk_file, is_unchanged)


def _link_unchanged_chunks(
    old_path: Path,
    frames_per_chunk: int,
    is_unchanged: npt.NDArray[np.bool_],
    new_path: Path,
    names: list[str],
) -> npt.NDArray[np.bool_]:
    """Hard-link the unchanged chunk files of the arrays `names`, and mark their frames."""
    is_linked = np.zeros(len(is_unchanged), bool)
    if not all(_has_same_chunk_format(old_path / name, new_path / name) for name in names):
        return is_linked
    old_file_names = set.intersection(
        *({file.name for file in (old_path / name).iterdir()} for name in names)
    )
    for index, time_slice in enumerate(split_into_slices(len(is_unchanged), frames_per_chunk)):
        file_name = format_chunk_file_name(index)
        if file_name in old_file_names and is_unchanged[time_slice].all():
            for name in names:
                link_or_copy(f"{old_path}/{name}/{file_name}", f"{new_path}/{name}/{file_name}")
            is_linked[time_slice] = True
    return is_linked


def _has_same_chunk_format(old_array: Path, new_array: Path) -> bool:
    """Return whether two Zarr arrays have the same metadata, apart from their shapes."""
    if not old_array.is_dir():
        return False
    old_metadata, new_metadata = (
        json.loads((array / ".zarray").read_bytes()) | {"shape": None}
        for array in (old_array, new_array)
    )
    return old_metadata == new_metadata
