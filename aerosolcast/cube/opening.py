"""`open_cube`, which reads any input as a lazy cube.

The file readers are imported on demand, so that opening a stored cube does not load them.
"""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core.calendar import parse_cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.layout import AOT
from aerosolcast.core.messages import Option
from aerosolcast.cube.chunks import FRAMES_PER_READ, FRAMES_PER_TASK
from aerosolcast.cube.lineage import get_source_paths, set_source_paths
from aerosolcast.cube.normalisation import is_cube, restore_cube
from aerosolcast.cube.store import open_stored_cube

if TYPE_CHECKING:
    from aerosolcast.sources.stack import ReadOptions, Stack

type Inputs = PathLike | Iterable[PathLike] | xr.Dataset | xr.DataArray | pd.Series | pd.DataFrame

_XARRAY_TYPES = (xr.Dataset, xr.DataArray)
_PANDAS_TYPES = (pd.Series, pd.DataFrame)


class _ScannedInputs(NamedTuple):
    """The frames of other programs' files, aerosolcast's cubes, and the dates of skipped files."""

    stacks: Sequence[Stack] = ()
    cubes: Sequence[xr.Dataset] = ()
    skipped_dates: Sequence[np.datetime64] = ()


def open_cube(
    inputs: Inputs,
    *,
    variable: str | None = None,
    product: PathLike | None = None,
    grid: str | Sequence[int] | None = None,
    bbox: str | Sequence[float] | None = None,
    cadence: str | None = None,
    scale: float | None = None,
    dates: str | Sequence[Any] | None = None,
    date_order: str | None = None,
    skip_bad: bool = False,
) -> xr.Dataset:
    """Open files, directories, globs, stored cubes or an xarray or pandas object as a lazy cube.

    Args:
        inputs: One or several paths, or one xarray or pandas object.
        variable: The variable that holds AOT, if several could.
        product: A product's name in the catalog, or its YAML file.
        grid: The rows and columns to average to, as "144x288" or (144, 288), or "native".
        bbox: West, south, east and north in degrees. If west > east, it crosses the date line.
        cadence: "daily", "8-day" or "monthly".
        scale: The factor that converts stored numbers to AOT.
        dates: For undated bands, the first date or all dates.
        date_order: "dmy", "mdy" or "ymd", if a table's dates are ambiguous.
        skip_bad: Whether a damaged file becomes a gap instead of an error.

    >>> sahel = aerosolcast.open_cube("daily/", bbox=(-20, 5, 40, 25), cadence="8-day")
    """
    return read_cube(
        inputs,
        variable=variable,
        product=product,
        grid=grid,
        bbox=bbox,
        cadence=cadence,
        scale=scale,
        dates=dates,
        date_order=date_order,
        skip_bad=skip_bad,
    )


def read_cube(
    inputs: Any,
    *,
    excluded_path: Path | None = None,
    existing_cube: xr.Dataset | None = None,
    skip_bad: bool = False,
    max_chunk_frames: int = FRAMES_PER_READ,
    **open_options: Any,
) -> xr.Dataset:
    """Do the work of `open_cube`, with the additional options that writers need.

    Args:
        inputs: As for `open_cube`.
        excluded_path: An output that is not read even if it lies in an input directory.
        existing_cube: The stored cube that the result will be appended to. See `assemble_cube`.
        skip_bad: As for `open_cube`.
        max_chunk_frames: The largest chunk in which a single stored cube is read.
        open_options: The other keywords of `open_cube`.
    """
    options = {name: value for name, value in open_options.items() if value is not None}
    is_in_memory = isinstance(inputs, _XARRAY_TYPES + _PANDAS_TYPES)
    if not is_in_memory:
        inputs = expand_paths(inputs)

    cube = None
    if options.get("variable", AOT) == AOT:
        cube = _open_single_cube(inputs, max_chunk_frames)
    if cube is not None and existing_cube is None and not _has_effective_options(options):
        return cube

    from aerosolcast.cube.assembly import assemble_cube

    grid = options.pop("grid", None)
    bbox = options.pop("bbox", None)
    if isinstance(inputs, xr.DataArray):  # Passing one array selects it as the variable.
        options["variable"] = str(inputs.name or AOT)
    read_options = _parse_read_options(**options)
    if cube is not None:
        scanned = _ScannedInputs(cubes=[cube])
    elif is_in_memory:
        scanned = _scan_object(inputs, read_options)
    else:
        scanned = _scan_paths(inputs, read_options, skip_bad, excluded_path)
    if scanned.stacks and not skip_bad and not dask.is_dask_collection(inputs):
        # Decode one frame, so that a wrong palette or scale fails now and not during a long job.
        list(scanned.stacks[0].read([0]))

    has_stacks = bool(scanned.stacks)
    cube = assemble_cube(
        scanned.stacks,
        [_apply_read_options(part, read_options, has_stacks) for part in scanned.cubes],
        grid=grid,
        bbox=bbox,
        cadence=read_options.cadence,
        skip_bad=skip_bad,
        skipped_dates=scanned.skipped_dates,
        existing_cube=existing_cube,
    )
    return set_source_paths(cube, _get_object_paths(inputs)) if is_in_memory else cube


def expand_paths(inputs: Any) -> list[str]:
    """Return one path or several as a list of strings, with `~` expanded."""
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    try:
        # `Path` would collapse the slashes of a URL and drop a trailing one.
        return [os.path.expanduser(os.fspath(path)) for path in paths]  # noqa: PTH111
    except TypeError:
        raise InputError(
            f"Cannot read this {type(inputs).__name__}.",
            remedy="Give paths, or one xarray or pandas object.",
        ) from None


def _open_single_cube(inputs: Any, max_chunk_frames: int) -> xr.Dataset | None:
    """Return the cube if `inputs` is exactly one, in memory or stored, and otherwise None."""
    if isinstance(inputs, _XARRAY_TYPES):
        return restore_cube(inputs) if is_cube(inputs) else None
    if isinstance(inputs, list) and len(inputs) == 1:
        return open_stored_cube(inputs[0], max_chunk_frames)
    return None


def _has_effective_options(options: dict[str, Any]) -> bool:
    """Return whether `options` could change a cube. Its own grid is the native one."""
    return any(name != "grid" or str(value) != "native" for name, value in options.items())


def _parse_read_options(
    product: Any = None, dates: Any = (), cadence: str | None = None, **other_options: Any
) -> ReadOptions:
    """Validate the keywords of `open_cube` that the file readers use."""
    from aerosolcast.sources.catalog import find_product
    from aerosolcast.sources.stack import ReadOptions

    scale = other_options.get("scale", 1)
    if not (isinstance(scale, int | float | np.number) and 0 < scale < math.inf):
        raise InputError(
            t"{Option('scale', scale)} is not a positive factor.",
            remedy="Give a number above 0, such as 0.001.",
        )
    date_values = dates.split(",") if isinstance(dates, str) else np.ravel(dates)
    return ReadOptions(
        product=None if product is None else find_product(product),
        dates=[str(date) for date in date_values],
        cadence=parse_cadence(cadence),
        **other_options,
    )


def _scan_paths(
    paths: list[str], read_options: ReadOptions, skip_bad: bool, excluded_path: Path | None
) -> _ScannedInputs:
    from aerosolcast.sources.scanning import scan_inputs

    result = scan_inputs(paths, read_options, skip_bad, excluded_path)
    cubes = [_open_scanned_cube(path) for path in result.cube_paths]
    return _ScannedInputs(result.stacks, cubes, result.skipped_dates)


def _scan_object(data: Any, read_options: ReadOptions) -> _ScannedInputs:
    """Scan an xarray or pandas object that is not a cube."""
    from aerosolcast.sources.scanning import scan_dataset

    paths = _get_object_paths(data)
    name = str(paths[0]) if len(paths) == 1 else f"the {type(data).__name__}"
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=read_options.variable)
    return _ScannedInputs(stacks=scan_dataset(data, name, read_options))


def _get_object_paths(data: Any) -> list[Path]:
    return get_source_paths(data) if isinstance(data, _XARRAY_TYPES) else []


def _open_scanned_cube(path: Path) -> xr.Dataset:
    cube = open_stored_cube(path, FRAMES_PER_TASK)
    if cube is None:
        raise InputError(
            "a cube that is damaged, or whose dates were changed.",
            path=path,
            remedy="Ingest it again, or if you changed it, save it without the coordinate "
            "`complete`.",
        )
    return cube


def _apply_read_options(
    cube: xr.Dataset, read_options: ReadOptions, has_other_files: bool
) -> xr.Dataset:
    """Apply `scale` and `product` to a cube.

    If the inputs include other programs' files, the options describe those. A cube then only
    gets `product`, and only if it has none.
    """
    if read_options.scale and not has_other_files:
        scaled = cube[AOT].data * np.float32(read_options.scale)
        cube = cube.assign({AOT: cube[AOT].copy(data=scaled)})
    product = read_options.product
    if product is None or product.name == "generic":
        return cube
    if has_other_files and "product" in cube.attrs:
        return cube
    return cube.assign_attrs(product=product.name)
