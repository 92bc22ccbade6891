"""Writer of compressed CF NetCDF, and of Zarr for a path that ends in .zarr."""

from pathlib import Path

import xarray as xr

from aerosolcast.core.files import PathLike
from aerosolcast.cube.cf_writer import write_dataset
from aerosolcast.cube.normalisation import is_cube
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.outputs.formats.suffixes import NETCDF_SUFFIXES, ZARR_SUFFIX, reject_other_format
from aerosolcast.outputs.output_paths import build_destination
from aerosolcast.outputs.preparation import normalise_dataset


def to_netcdf(data: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> Path:
    """Write a forecast, a hindcast or a cube, and return its path."""
    data = normalise_dataset(data)
    kind = OutputKind.CUBE if is_cube(data) else None
    destination = build_destination(data, path, overwrite, kind)
    reject_other_format(destination.path, (*NETCDF_SUFFIXES, ZARR_SUFFIX))
    if destination.kind is OutputKind.CUBE:
        return _write_cube(data, destination)
    return write_netcdf(data, destination)


def write_netcdf(data: xr.Dataset, destination: Destination) -> Path:
    """Write normalised data other than a cube, and return its path."""
    with destination.write_atomically() as temporary_path:
        write_dataset(data, temporary_path, signature_kind=destination.kind)
    return destination.path


def _write_cube(cube: xr.Dataset, destination: Destination) -> Path:
    """Write a cube under its lock, since another process may be appending to it."""
    from aerosolcast.cube.ingestion import replace_cube
    from aerosolcast.destinations.locking import acquire_write_lock

    with acquire_write_lock(destination):
        replace_cube(cube, destination, deflate=True)
    return destination.path
