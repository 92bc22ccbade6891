"""Write cubes, forecasts, hindcasts and guide stores as CF NetCDF or Zarr.

xarray's `to_netcdf` or `to_zarr` creates every file and writes all variables that are in memory,
so it writes the whole of a forecast. Lazy frames are then computed in batches and stored by this
process, because xarray's own write of dask arrays:

- runs on a cluster's workers, which need not see the output path and may die while writing;
- computes every chunk, whereas an append to a Zarr cube reuses the unchanged chunk files, so that
  its duration does not grow with the cube;
- reports no progress.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.files import check_free_space
from aerosolcast.core.hdf_lock import HDF_LOCK
from aerosolcast.core.layout import ISSUE_TIME, SITE
from aerosolcast.core.parallel import get_thread_count, run_ordered
from aerosolcast.core.progress import track_progress
from aerosolcast.cube.cf_encoding import add_netcdf_encoding, add_zarr_encoding, prepare_dataset
from aerosolcast.cube.chunks import get_frames_per_chunk
from aerosolcast.destinations.kinds import OutputKind

_CONCURRENT_BATCHES = 2  # So that no core is idle during the last task of a batch.
# Each batch is culled from the whole dask graph, so a long record gets fewer and larger batches.
_TARGET_BATCH_COUNT = 64
_MAX_BYTES_PER_THREAD = 40_000_000
_MAX_CHUNKS_PER_THREAD = 4
# xarray records one of these on a variable that it reads from a file on demand.
_FILE_ENCODING_KEYS = frozenset({"source", "preferred_chunks"})

# Takes the new store and its lazy arrays' names, adds chunk files, and marks the frames they hold.
type ChunkReuser = Callable[[Path, list[str]], npt.NDArray[np.bool_]]
# Takes a variable's name, an index into it, and the values to store there.
type _BlockWriter = Callable[[str, tuple[slice, ...], np.ndarray], None]


def write_dataset(
    data: xr.Dataset,
    temporary_path: Path,
    deflate_aot: bool = True,
    reuse_chunks: ChunkReuser | None = None,
    signature_kind: OutputKind | None = None,
) -> None:
    """Write `data` as Zarr if the path ends in `.zarr`, and otherwise as NetCDF.

    Args:
        data: A normalised dataset.
        temporary_path: A new file or directory, from `Destination.write_atomically`.
        deflate_aot: Whether NetCDF compresses AOT. It always compresses the other fields.
        reuse_chunks: Called once the Zarr arrays exist. The frames that it marks are not written.
        signature_kind: The kind of output whose signature is added to the attributes, if any.

    Raises:
        OSError: If the file cannot be written. For a full disk it has the system's error number.
    """
    frame_dim = ISSUE_TIME if ISSUE_TIME in data.dims else "time"
    lazy_names = [str(name) for name in data if _has_lazy_frames(data.variables[name], frame_dim)]
    dataset = prepare_dataset(data, signature_kind)
    if temporary_path.suffix.lower() == ".zarr":
        output = _create_zarr(add_zarr_encoding(dataset), temporary_path, lazy_names)
    else:
        encoded = add_netcdf_encoding(dataset, deflate_aot)
        output = _create_netcdf(encoded, temporary_path, lazy_names)

    with output as write_block:
        if not lazy_names:
            return
        is_written = np.zeros(dataset.sizes[frame_dim], bool)
        if reuse_chunks:
            is_written = reuse_chunks(temporary_path, lazy_names)
        variables = {name: dataset.variables[name] for name in lazy_names}
        _write_batches(variables, frame_dim, is_written, write_block)


def _has_lazy_frames(variable: xr.Variable, frame_dim: str) -> bool:
    """Return whether `variable` holds numeric frames that may not be in memory."""
    if variable.ndim < 2 or frame_dim not in variable.dims or variable.dtype.kind not in "biuf":
        return False
    return variable.chunks is not None or bool(_FILE_ENCODING_KEYS & variable.encoding.keys())


def _write_batches(
    variables: dict[str, xr.Variable],
    frame_dim: str,
    is_written: npt.NDArray[np.bool_],
    write_block: _BlockWriter,
) -> None:
    """Write the frames that `is_written` does not mark, while later batches are computed."""
    batch_size = _choose_batch_size(list(variables.values()), frame_dim)
    time_slices = _split_unwritten_frames(is_written, batch_size)
    calls = (partial(_compute_batch, variables, {frame_dim: frames}) for frames in time_slices)
    with closing(run_ordered(calls, _CONCURRENT_BATCHES, prefetch_count=1)) as batches:  # type: ignore[type-var]
        tracked_batches = track_progress(batches, "Writing", len(time_slices))
        for batch, time_slice in zip(tracked_batches, time_slices, strict=True):
            for name, values in batch.items():
                leading_index = (slice(None),) * variables[name].dims.index(frame_dim)
                write_block(name, (*leading_index, time_slice), values)


def _compute_batch(variables: dict[str, xr.Variable], indexer: dict[str, slice]) -> dict[str, Any]:
    """Compute all variables in one call, since fields share the tasks that read their inputs."""
    arrays = {name: variable.isel(indexer).data for name, variable in variables.items()}
    lazy_arrays = {name: array for name, array in arrays.items() if dask.is_dask_collection(array)}
    if lazy_arrays:
        arrays |= dask.compute(lazy_arrays)[0]
    return arrays


def _choose_batch_size(variables: list[xr.Variable], frame_dim: str) -> int:
    """Return a number of frames that spans whole stored chunks and occupies every thread."""
    frame_count = variables[0].sizes[frame_dim]
    stored_chunk_size = get_frames_per_chunk(variables[0].shape[1:])
    dask_chunk_size = max(variables[0].chunksizes.get(frame_dim, [1]))
    chunk_size = stored_chunk_size * math.ceil(dask_chunk_size / stored_chunk_size)

    chunk_bytes = chunk_size * sum(variable.nbytes for variable in variables) // frame_count
    chunks_per_thread = min(
        _MAX_BYTES_PER_THREAD // chunk_bytes,
        frame_count // chunk_size // _TARGET_BATCH_COUNT,
        _MAX_CHUNKS_PER_THREAD,
    )
    thread_count = math.ceil(get_thread_count() / _CONCURRENT_BATCHES)
    return chunk_size * thread_count * max(chunks_per_thread, 1)


def _split_unwritten_frames(is_written: npt.NDArray[np.bool_], batch_size: int) -> list[slice]:
    """Return slices of up to `batch_size` frames that cover each run of unwritten frames."""
    is_run_edge = np.diff(is_written, prepend=True, append=True)
    runs = np.flatnonzero(is_run_edge).reshape(-1, 2).tolist()
    return [
        slice(start, min(start + batch_size, run_stop))
        for run_start, run_stop in runs
        for start in range(run_start, run_stop, batch_size)
    ]


@contextmanager
def _create_netcdf(
    dataset: xr.Dataset, path: Path, lazy_names: list[str]
) -> Iterator[_BlockWriter]:
    """Write all but the variables `lazy_names`, and yield a function that fills those.

    xarray cannot write a region of a NetCDF variable, so they are added with netCDF4.
    """
    import netCDF4

    def write_block(name: str, index: tuple[slice, ...], values: np.ndarray) -> None:
        with _lock_and_translate_errors(path):
            file[name][index] = values

    # CF allows time to precede the site dimension only if time is unlimited.
    unlimited_dims = ["time"] if {"time", SITE} <= set(dataset.dims) else []
    in_memory = dataset.drop_vars(lazy_names).compute()
    with _lock_and_translate_errors(path):
        in_memory.to_netcdf(path, engine="netcdf4", unlimited_dims=unlimited_dims)
        file = netCDF4.Dataset(path, "a")
    try:
        with _lock_and_translate_errors(path):
            for name in lazy_names:
                _define_netcdf_variable(file, name, dataset.variables[name])
        yield write_block
    finally:
        with _lock_and_translate_errors(path):
            file.close()


def _define_netcdf_variable(file: Any, name: str, variable: xr.Variable) -> None:
    """Add an empty variable to an open `netCDF4.Dataset`, with the encoding of `variable`."""
    for dim, size in variable.sizes.items():
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    options = dict(variable.encoding)
    options["fill_value"] = options.pop("_FillValue")
    # Each chunk is written once and whole, so HDF5's chunk cache would only take memory.
    stored = file.createVariable(name, variable.dtype, variable.dims, chunk_cache=1, **options)
    stored.setncatts(variable.attrs)
    stored.set_auto_maskandscale(False)


@contextmanager
def _lock_and_translate_errors(path: Path) -> Iterator[None]:
    """Hold the HDF5 lock, and raise any failure as `OSError`. HDF5 does not name a full disk."""
    with HDF_LOCK:
        try:
            yield
        except (RuntimeError, OSError) as error:
            check_free_space(path)
            raise OSError(str(error)) from error


@contextmanager
def _create_zarr(dataset: xr.Dataset, path: Path, lazy_names: list[str]) -> Iterator[_BlockWriter]:
    """Write all but the values of `lazy_names`, and yield a function that fills those arrays."""
    import zarr

    from aerosolcast.cube.revocable_store import RevocableStore

    def write_block(name: str, index: tuple[slice, ...], values: np.ndarray) -> None:
        arrays[name][index] = values

    # With `compute=False`, xarray creates the arrays of dask variables and leaves them empty.
    placeholders = {
        name: variable.copy(data=da.empty(variable.shape, dtype=variable.dtype, chunks=-1))
        for name, variable in dataset.variables.items()
        if name in lazy_names
    }
    template = dataset.assign(placeholders)
    for name in template.variables.keys() - lazy_names:
        template.variables[name].load()

    # Chunks without values are written too, so that a missing chunk file always means damage.
    store = RevocableStore(path)
    try:
        template.to_zarr(
            store, zarr_format=2, consolidated=True, write_empty_chunks=True, compute=False
        )
        arrays = {
            name: zarr.open_array(store, path=name, zarr_format=2).with_config(
                {"write_empty_chunks": True}
            )
            for name in lazy_names
        }
        yield write_block
    finally:
        store.revoke()
