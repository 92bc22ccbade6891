"""Dask arrays whose chunks each hold a few whole frames."""

import math
import uuid
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph

# Small, so that copying a long cube takes no more memory than copying a short one.
FRAMES_PER_TASK = 16
# Larger, for frames that are only read: opening a file costs as much as reading dozens of them.
FRAMES_PER_READ = 64

_MAX_VALUES_PER_CHUNK = 4_000_000  # 16 MB of float32.
_MAX_STATION_PERIODS_PER_CHUNK = 4096


class ChunkedFields(NamedTuple):
    """Fields of a cube in identical chunks, as the inputs of new dask tasks.

    Attributes:
        arrays: The dask array of each field.
        time_slices: The frames of each chunk.
        keys: For each chunk, its dask key in each array.
    """

    arrays: list[da.Array]
    time_slices: list[slice]
    keys: list[list[Any]]


def get_frames_per_chunk(frame_shape: Sequence[int], max_frames: int = FRAMES_PER_TASK) -> int:
    """Return how many frames fit in a chunk: at least one, and for a grid at most `max_frames`.

    A count above `FRAMES_PER_TASK` is a multiple of it, so that it spans whole stored chunks.
    """
    frame_count = max(_MAX_VALUES_PER_CHUNK // math.prod(frame_shape), 1)
    is_station_frame = len(frame_shape) == 1
    if is_station_frame:
        return min(frame_count, _MAX_STATION_PERIODS_PER_CHUNK)
    if frame_count > FRAMES_PER_TASK:
        frame_count -= frame_count % FRAMES_PER_TASK
    return min(frame_count, max_frames)


def split_into_slices(count: int, size: int) -> list[slice]:
    """Return consecutive slices of up to `size` items that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def build_lazy_array(
    tasks: Sequence[tuple[Any, ...]],
    time_slices: Sequence[slice],
    frame_shape: Sequence[int],
    *,
    dependencies: Sequence[da.Array] = (),
    intermediate_tasks: Mapping[Any, Any] | None = None,
    dtype: Any = np.float32,
) -> Any:
    """Return a dask array of shape (time, *frame_shape), with one chunk for each task.

    Args:
        tasks: Dask tasks of the form `(function, *arguments)`.
        time_slices: The frames that each task returns.
        frame_shape: The shape of one frame.
        dependencies: The arrays whose chunk keys the tasks take as arguments.
        intermediate_tasks: Further tasks, by the keys that `tasks` take as arguments.
        dtype: The type that the tasks return.
    """
    name = _create_array_name()
    frame_index = (0,) * len(frame_shape)
    layer = dict(intermediate_tasks or {})
    layer |= {(name, index, *frame_index): task for index, task in enumerate(tasks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies)
    time_chunks = tuple(time_slice.stop - time_slice.start for time_slice in time_slices)
    chunks = (time_chunks, *((size,) for size in frame_shape))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def chunk_by_frames(variable: xr.Variable) -> Any:
    """Return a variable on (time, ...) as a float32 dask array whose chunks hold whole frames."""
    chunks = dict.fromkeys(variable.dims[1:], -1)
    if variable.chunks:
        return variable.chunk(chunks).data.astype(np.float32)
    chunks["time"] = get_frames_per_chunk(variable.shape[1:], FRAMES_PER_READ)
    # With an explicit name, dask does not hash the whole array.
    return variable.chunk(chunks, name=_create_array_name()).data.astype(np.float32)


def get_chunked_fields(cube: xr.Dataset, names: list[str]) -> ChunkedFields:
    """Return the fields `names`, rechunked like the first of them."""
    chunks = cube[names[0]].data.chunks
    arrays = [cube[name].data.rechunk(chunks) for name in names]
    edges = np.cumsum([0, *chunks[0]]).tolist()
    time_slices = [slice(start, stop) for start, stop in pairwise(edges)]
    frame_index = (0,) * (len(chunks) - 1)
    keys = [
        [(array.name, index, *frame_index) for array in arrays] for index in range(len(time_slices))
    ]
    return ChunkedFields(arrays, time_slices, keys)


def _create_array_name() -> str:
    return f"frames-{uuid.uuid4().hex}"
