"""Every write of a cube: an append, a refresh from a service, or a replacement."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option
from aerosolcast.cube import replacement
from aerosolcast.cube.aeronet_levels import LEVEL, inherit_levels
from aerosolcast.cube.chunks import FRAMES_PER_TASK
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.merging import OnConflict, merge_cubes
from aerosolcast.cube.normalisation import restore_cube
from aerosolcast.cube.opening import read_cube
from aerosolcast.cube.schema import get_periods
from aerosolcast.cube.store import open_stored_cube, write_cube
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.destinations.locking import acquire_write_lock

STORE_SUFFIXES = (".nc", ".nc4", ".zarr")


class WriteResult(NamedTuple):
    """The stored cube, and how many of its periods are new or have gained days."""

    cube: xr.Dataset
    changed_count: int


def ingest(
    inputs: Any, path: PathLike, *, append: bool = False, overwrite: bool = False, **options: Any
) -> WriteResult:
    """Read `inputs` and store them as a cube.

    Args:
        inputs: Anything that `open_cube` reads.
        path: A NetCDF file or a Zarr store.
        append: Whether to add to the cube at `path`, if there is one.
        overwrite: With `append`, whether new values replace different stored ones. Otherwise,
            whether to replace anything at `path`.
        options: The keywords of `open_cube`.
    """
    destination = Destination(path, OutputKind.CUBE, overwrite=overwrite)
    destination.check_suffix(STORE_SUFFIXES)
    with acquire_write_lock(destination):
        old = None
        if append and not destination.is_empty():
            old = open_existing_cube(destination.path)
        # An earlier cube is not read as an input if it lies in an input directory.
        is_excluded = destination.is_empty() or destination.has_earlier_output()
        excluded_path = destination.path if is_excluded else None
        new = read_cube(inputs, excluded_path=excluded_path, existing_cube=old, **options)
        if old is not None:
            on_conflict = OnConflict.REPLACE if overwrite else OnConflict.REFUSE
            return _append_to_cube(old, new, destination, on_conflict)
        return replace_cube(new, destination.with_inputs(get_source_paths(new)))


def open_existing_cube(path: Path) -> xr.Dataset:
    """Return the stored cube that a write will add to."""
    cube = open_stored_cube(path, FRAMES_PER_TASK)
    if cube is None:
        raise OutputError(
            "this is damaged or is not an aerosolcast cube, so nothing can be added to it.",
            path=path,
            remedy="Ingest it together with the new files to another path.",
        )
    return cube


def open_refreshed_cube(destination: Destination) -> xr.Dataset | None:
    """Return the cube that `refresh_cube` will add to, or None if `destination` holds no cube."""
    return open_existing_cube(destination.path) if destination.has_earlier_output() else None


def refresh_cube(old: xr.Dataset | None, new: xr.Dataset, destination: Destination) -> WriteResult:
    """Store what a service sent, in a new cube or in `old`. The caller holds the write lock."""
    if old is None:
        return replace_cube(new, destination)
    return _append_to_cube(old, new, destination, OnConflict.REFRESH)


def _append_to_cube(
    old: xr.Dataset, new: xr.Dataset, destination: Destination, on_conflict: OnConflict
) -> WriteResult:
    """Merge `new` into `old`, the cube at `destination`. The caller holds the write lock."""
    cube, changed_periods = merge_cubes(old, new, on_conflict)
    has_same_levels = LEVEL not in cube or (LEVEL in old and cube[LEVEL].equals(old[LEVEL]))
    if not changed_periods.size and cube.attrs == old.attrs and has_same_levels:
        return WriteResult(old, 0)
    is_unchanged = ~np.isin(get_periods(cube), changed_periods)
    with destination.write_atomically() as temporary_path:
        write_cube(cube, temporary_path, stored_path=destination.path, is_unchanged=is_unchanged)
    return WriteResult(open_existing_cube(destination.path), changed_periods.size)


def replace_cube(
    new: xr.Dataset, destination: Destination, *, deflate: bool = False
) -> WriteResult:
    """Store `new` in place of what is at `destination`. The caller holds the write lock.

    Without `destination.overwrite`, a stored cube is replaced only if `new` holds all its values,
    and its attributes are kept.
    """
    with destination.write_atomically() as temporary_path:
        if destination.overwrite or destination.is_empty():
            write_cube(new, temporary_path, deflate=deflate)
        else:
            _write_lossless_replacement(new, destination.path, temporary_path, deflate)
    cube = open_existing_cube(destination.path)
    return WriteResult(cube, cube.sizes["time"])


def _write_lossless_replacement(
    new: xr.Dataset, stored_path: Path, temporary_path: Path, deflate: bool
) -> None:
    """Write `new`, and raise `OutputError` if it lacks anything of the cube at `stored_path`."""
    old = _open_replaced_cube(stored_path)
    _raise_on_loss(stored_path, replacement.describe_lost_structure(old, restore_cube(new)))
    new = inherit_levels(replacement.inherit_attributes(new, old), old, new)
    write_cube(new, temporary_path, deflate=deflate)
    # Comparing the written copy avoids decoding the inputs twice.
    written = open_existing_cube(temporary_path)
    _raise_on_loss(stored_path, replacement.describe_lost_values(old, written))


def _open_replaced_cube(path: Path) -> xr.Dataset:
    try:
        return open_existing_cube(path)
    except (InputError, OutputError) as error:
        raise OutputError(
            "this holds a cube that is damaged or of a newer format, so its values cannot be "
            "compared.",
            path=path,
            remedy=t"Choose another output path, or replace it with {Option('overwrite', True)}.",
        ) from error


def _raise_on_loss(path: Path, loss: str | None) -> None:
    if loss:
        raise OutputError(
            f"this holds a cube that would lose {loss}.",
            path=path,
            remedy=t"Choose another output path, add to it with `aerosolcast ingest --append`, "
            t"or replace it with {Option('overwrite', True)}.",
        )
