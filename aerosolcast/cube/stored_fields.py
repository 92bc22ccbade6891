"""The lazy fields of a stored grid, and the test of whether a cube's field is still one of them.

`open_stored_field` registers the name and the graph of each dask array that it creates. Any
operation that changes values or order (arithmetic, selection, assignment in place) changes both,
and `persist` replaces the graph. A copy keeps both. So a field is unmodified if it has a registered
name and that very graph object, and the cube's coordinates are still the stored ones.
"""

import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import DateArray
from aerosolcast.core.errors import AerosolcastError, InputError
from aerosolcast.core.layout import Space, get_space
from aerosolcast.cube.chunks import build_lazy_array, split_into_slices
from aerosolcast.cube.store_header import FileVersion, hold_file, read_header, retry_if_replaced


@dataclass(frozen=True, eq=False)
class StoredField:
    """Frames of one variable of a stored grid.

    They are looked up by date at each read, since an append may have moved them in the file.
    """

    path: Path
    name: str
    space: Space
    dates: DateArray
    dtype: str

    def select(self, indices: slice | npt.NDArray[np.intp]) -> Self:
        """Return the same variable at `dates[indices]`."""
        return replace(self, dates=self.dates[indices])

    def to_dask(self, frames_per_task: int) -> da.Array:
        """Return the frames as a lazy array."""
        time_slices = split_into_slices(self.dates.size, frames_per_task)
        tasks = [(self.select(time_slice).read,) for time_slice in time_slices]
        return build_lazy_array(tasks, time_slices, self.space.shape, dtype=self.dtype)

    def read(self) -> np.ndarray:
        """Read the frames, as an array of shape (time, lat, lon)."""
        try:
            return retry_if_replaced(self.path, self._read_version)
        except MemoryError, AerosolcastError:
            raise
        except Exception as error:  # HDF5 and the codecs raise many types for damaged bytes.
            raise InputError(
                f"the cube is damaged or was replaced ({error}).",
                path=self.path,
                remedy="Ingest it again.",
            ) from error

    def _read_version(self, version: FileVersion) -> np.ndarray:
        header = read_header(self.path, version)
        if header is None or not self.space.matches(get_space(header.dataset)):
            raise LookupError("its grid has changed")
        indices = header.dataset.indexes["time"].get_indexer(self.dates)
        if (indices < 0).any():
            raise LookupError("its dates have changed")
        is_contiguous = (np.diff(indices) == 1).all()
        selection: Any = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        with hold_file(header.netcdf_store):
            values = header.dataset.variables[self.name][selection].values
        return np.asarray(values, values.dtype.name)  # In the native byte order.


class _Registration(NamedTuple):
    """The graph of an array that `open_stored_field` created, and the frames that it reads."""

    graph: weakref.ref[Any]
    field: StoredField


_registrations: dict[str, _Registration] = {}  # By array name, for as long as the graph exists.


def open_stored_field(field: StoredField, frames_per_task: int) -> da.Array:
    """Return a lazy array of `field` that `find_stored_field` recognises."""
    array = field.to_dask(frames_per_task)
    graph = array.__dask_graph__()
    _registrations[array.name] = _Registration(weakref.ref(graph), field)
    weakref.finalize(graph, _registrations.pop, array.name)
    return array


def find_stored_field(cube: xr.Dataset, name: str) -> StoredField | None:
    """Return the stored frames behind `cube[name]`, or None if it differs from them in any way."""
    if name not in cube or not cube.variables[name].chunks:
        return None
    array = cube.variables[name].data
    registration = _registrations.get(array.name)
    if registration is None or registration.graph() is not array.__dask_graph__():
        return None
    field = registration.field
    # `rename` and `assign_coords` change the labels of an array without touching the array.
    has_stored_labels = (
        field.name == name
        and np.array_equal(field.dates, cube["time"].values)
        and field.space.matches(get_space(cube))
    )
    return field if has_stored_labels else None
