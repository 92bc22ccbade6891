"""Read gridded variables from NetCDF, HDF, Zarr and xarray objects."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT
from aerosolcast.sources.catalog import Product, load_products
from aerosolcast.sources.readers.containers import (
    APPLIED_PACKING_ATTR,
    Container,
    Source,
    Variable,
    open_container,
    open_zarr,
)
from aerosolcast.sources.readers.dates import assign_timestamps, find_file_date
from aerosolcast.sources.readers.extra_dimensions import (
    describe_coordinate_selection,
    find_550_nm_index,
    is_component_dimension,
)
from aerosolcast.sources.readers.georeferencing import Georeference
from aerosolcast.sources.readers.hdfeos import find_eos_axes
from aerosolcast.sources.readers.packing import NumericArray, Packing, ZeroPolicy
from aerosolcast.sources.readers.product_identification import identify_product_and_variable
from aerosolcast.sources.readers.quantities import SELECTION_ATTR
from aerosolcast.sources.readers.spatial_axes import find_horizontal_axes
from aerosolcast.sources.readers.time_axes import TimeAxis, find_orbit_times, find_time_axis
from aerosolcast.sources.stack import (
    Frame,
    NotAotError,
    ReadOptions,
    Stack,
    check_size,
    reject_forecast,
)

_COORDINATE_NAME_PATTERN = re.compile(
    r"(?i).*_(bnds|bounds|vertices)|(nav_)?l(at|on)(itude|gitude)?|valid_time"
)
# One read takes about the first number of pixels, or a whole storage chunk up to the second.
_TARGET_PIXELS_PER_READ = 4_000_000
_MAX_PIXELS_PER_READ = 64_000_000
# Keeping this many values in memory costs less than opening their file a second time.
_MAX_PRELOADED_VALUES = 8192
# Under these policies, one frame alone may not show whether its zeros are gaps.
_AMBIGUOUS_ZERO_POLICIES = (
    ZeroPolicy.MISSING_IF_ISOLATED,
    ZeroPolicy.MISSING_IF_ISOLATED_AND_MEASURED,
)
_ZERO_SAMPLE_FRAME_COUNT = 8


@dataclass(frozen=True, eq=False)
class _GridReader:
    """Reads the frames of one variable.

    Attributes:
        source: The file or dataset, or a container of preloaded values.
        variable: The variable's name.
        horizontal_axes: The variable's axis numbers of rows and of columns.
        frame_keys: Shaped (frames, other dimensions): each frame's index along every dimension
            but the horizontal ones.
        frames_per_chunk: The number of frames that one storage chunk spans.
    """

    source: Source | Container
    variable: str
    horizontal_axes: tuple[int, int]
    frame_keys: npt.NDArray[np.intp]
    packing: Packing
    georeference: Georeference
    frames_per_chunk: int

    def __call__(self, indices: Sequence[int]) -> Iterator[Frame]:
        pixel_count = math.prod(self.georeference.grid.shape)
        chunk_batch_size = min(self.frames_per_chunk, _MAX_PIXELS_PER_READ // pixel_count)
        batch_size = max(_TARGET_PIXELS_PER_READ // pixel_count, chunk_batch_size, 1)
        for start in range(0, len(indices), batch_size):
            keys = self.frame_keys[list(indices[start : start + batch_size])]
            for stored in self._read_stored_frames(keys):
                packing = self.packing
                if packing.zero_policy in _AMBIGUOUS_ZERO_POLICIES and not stored.all():
                    packing = self._sampled_packing
                yield self.georeference.build_frame(packing.unpack(stored))

    @cached_property
    def _sampled_packing(self) -> Packing:
        """The packing, with zeros as gaps if they are gaps in a sample of the whole record."""
        stride = math.ceil(len(self.frame_keys) / _ZERO_SAMPLE_FRAME_COUNT)
        sample = np.array(self._read_stored_frames(self.frame_keys[::stride]))
        is_zero = sample == 0
        packing = self.packing
        if (is_zero == is_zero[0]).all():  # The zeros that a clipping tool writes never move.
            packing = replace(packing, zero_policy=ZeroPolicy.MISSING_IF_ISOLATED)
        if any(np.isnan(packing.unpack(stored)[stored == 0]).any() for stored in sample):
            return replace(packing, zero_policy=ZeroPolicy.MISSING)
        return self.packing

    @cached_property
    def _reusable_source(self) -> Source | Container:
        """The source, with a Zarr store opened once: that costs far more than reading frames."""
        if isinstance(self.source, Path) and self.source.is_dir():
            return open_zarr(self.source)
        return self.source

    def _read_stored_frames(self, keys: npt.NDArray[np.intp]) -> list[NumericArray]:
        with open_container(self._reusable_source) as container:
            return self._read_hyperslab(container.variables[self.variable], keys)

    def _read_hyperslab(self, data: Variable, keys: npt.NDArray[np.intp]) -> list[NumericArray]:
        """Return the frames at `keys`, each shaped (rows, columns).

        Frames that are close together are read at once, so that a chunk is decompressed once.
        """
        starts, stops = keys.min(axis=0), keys.max(axis=0) + 1
        is_sparse = (stops - starts).prod() > 2 * len(keys)
        if is_sparse:
            return [self._read_hyperslab(data, key[np.newaxis])[0] for key in keys]
        slices = [slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)]
        for axis in sorted(self.horizontal_axes):
            slices.insert(axis, slice(None))
        hyperslab = np.moveaxis(data.read(tuple(slices)), self.horizontal_axes, (-2, -1))
        return [hyperslab[tuple(key - starts)] for key in keys]


def scan_grid(container: Container, source: Source, name: str, options: ReadOptions) -> Stack:
    """Return the stack of a gridded AOT variable.

    Args:
        container: `source`, opened.
        source: The absolute path or the dataset, which the stack opens again to read frames.
        name: The input's name in messages. For a member of a zip, it is a path inside the zip.
        options: What the user specifies about the input.
    """
    is_file = isinstance(source, Path)
    reject_forecast({*container.attrs, *container.variables})
    product, variable, attrs = identify_product_and_variable(
        container, _list_fields(container), _list_file_names(source, name), options
    )
    data = container.variables[variable]
    _check_not_empty(data)

    axes = find_horizontal_axes(container, data) or find_eos_axes(container, data)
    if axes is None:
        raise _make_not_a_grid_error()
    grid = axes.georeference.grid
    other_sizes = {
        dim: size
        for dim, size in zip(data.dims, data.shape, strict=True)
        if dim not in (axes.row_dim, axes.col_dim)
    }
    check_size(*grid.shape, math.prod(other_sizes.values()))

    file_name = Path(name).name
    time_axis = _determine_times(container, data, other_sizes, file_name, is_file, product, options)
    frame_keys = _build_frame_keys(container, other_sizes, time_axis)
    chunk_shape = [data.chunks.get(dim, 1) for dim in other_sizes]
    is_preloaded = is_file and math.prod(data.shape) <= _MAX_PRELOADED_VALUES
    reader = _GridReader(
        source=_preload_variable(variable, data) if is_preloaded else source,
        variable=variable,
        horizontal_axes=(data.dims.index(axes.row_dim), data.dims.index(axes.col_dim)),
        frame_keys=frame_keys,
        packing=Packing.from_attrs(
            data.attrs,
            product,
            options,
            name=name,
            zero_policy=_choose_zero_policy(container, data, is_file),
            cell_size=grid.lon_step if _is_xee_candidate(data, grid.lon_step) else None,
        ),
        georeference=axes.georeference,
        frames_per_chunk=math.prod(chunk_shape),
    )

    block_ids = None
    if other_sizes:
        block_ids = np.ravel_multi_index((frame_keys // chunk_shape).T, list(other_sizes.values()))
    reference_times = time_axis.reference_times
    stack = Stack(
        name=name,
        product=product,
        grid=grid,
        timestamps=time_axis.timestamps.ravel(),
        cadence=time_axis.cadence,
        reader=reader,
        variable=None if variable == AOT else variable,
        attrs=attrs,
        reference_times=None if reference_times is None else reference_times.ravel(),
        block_ids=block_ids,
    )
    return _drop_undated_frames(stack, options)


def _list_fields(container: Container) -> dict[str, dict[str, Any]]:
    """Return the attributes of each variable that may be a map, by name."""
    variables = container.variables
    if any("swath" in dim.lower() for variable in variables.values() for dim in variable.dims):
        raise _make_not_a_grid_error()
    bounds_names = {
        variable.attrs.get(key)
        for variable in variables.values()
        for key in ("bounds", "climatology")
    }
    fields = {}
    for name, variable in variables.items():
        is_coordinate = name in bounds_names or _COORDINATE_NAME_PATTERN.fullmatch(name)
        if len(variable.dims) < 2 or is_coordinate:
            continue
        fields[name] = dict(variable.attrs)
        if selection := describe_coordinate_selection(container, variable):
            fields[name][SELECTION_ATTR] = selection
    if not fields:
        raise NotAotError(
            "it holds no maps and no dated series.", remedy="Give AOT on latitude and longitude."
        )
    return fields


def _list_file_names(source: Source, name: str) -> list[str]:
    """Return the names that may identify the product: the file's, and that of any zip around it."""
    if not isinstance(source, Path):
        return []
    path = Path(name)
    is_archive_member = path.absolute() != source
    return [path.name, path.parent.name] if is_archive_member else [path.name]


def _check_not_empty(data: Variable) -> None:
    if 0 in data.shape:
        empty_dim = data.dims[data.shape.index(0)]
        raise InputError(
            f"it is empty along {empty_dim!r}: the selection that made it matched nothing.",
            remedy="Select within its range, and in its order: where latitudes run from north to "
            "south, so must the slice.",
        )


def _determine_times(
    container: Container,
    data: Variable,
    other_sizes: dict[str, int],
    file_name: str,
    is_file: bool,
    product: Product,
    options: ReadOptions,
) -> TimeAxis:
    """Return the times from a time axis, else the file's name or attributes, else the options.

    `other_sizes` has the size of each dimension but the horizontal ones.
    """
    dims = list(other_sizes)
    time_axis = find_orbit_times(container, dims)
    if time_axis is None:
        time_axis = find_time_axis(container, data, dims, file_name, options)
    if time_axis and (time_axis.cadence or time_axis.timestamps.size > 1):
        return time_axis
    # A single timestamp has no spacing that could show its cadence.
    if time_axis and product.cadence:
        return time_axis._replace(cadence=product.cadence)
    file_date = find_file_date(file_name if is_file else "", container.attrs)
    if time_axis:
        return time_axis._replace(cadence=file_date.cadence if file_date else None)

    # The longest unexplained dimension, if there is one, is taken to be time.
    unexplained_dims = [
        dim for dim in dims if other_sizes[dim] > 1 and not is_component_dimension(container, dim)
    ]
    unexplained_dims.sort(key=lambda dim: other_sizes[dim])
    time_dims = tuple(unexplained_dims[-1:])
    frame_count = math.prod(other_sizes[dim] for dim in time_dims)
    timestamps, cadence = assign_timestamps(frame_count, file_date, product.cadence, options)
    return TimeAxis(time_dims, timestamps, cadence)


def _build_frame_keys(
    container: Container, other_sizes: dict[str, int], time_axis: TimeAxis
) -> npt.NDArray[np.intp]:
    """Return each frame's index along each dimension of `other_sizes`, shaped (frames, dims)."""
    time_indices = np.indices([other_sizes[dim] for dim in time_axis.dims])
    indices_by_time_dim = dict(zip(time_axis.dims, time_indices, strict=True))
    keys = np.zeros((time_axis.timestamps.size, len(other_sizes)), np.intp)
    for column, (dim, size) in enumerate(other_sizes.items()):
        if dim in indices_by_time_dim:
            keys[:, column] = indices_by_time_dim[dim].ravel()
        else:
            keys[:, column] = find_550_nm_index(container, dim, size)
    return keys


def _preload_variable(name: str, data: Variable) -> Container:
    """Return an in-memory container of `data` alone."""
    return Container({}, {name: data._replace(attrs={}, fetch=data.read().__getitem__)})


def _choose_zero_policy(container: Container, data: Variable, is_file: bool) -> ZeroPolicy:
    # A CRS shows that the data have passed through a GIS, which may have clipped them.
    has_crs = {"crs", "spatial_ref", "grid_mapping"} & {*container.variables, *data.attrs}
    supports_nan = ("_FillValue" if is_file else APPLIED_PACKING_ATTR) in data.attrs
    if supports_nan and not has_crs:
        return ZeroPolicy.MISSING_IF_ISOLATED_AND_MEASURED
    return ZeroPolicy.MISSING_IF_ISOLATED_OR_ALL if is_file else ZeroPolicy.MISSING_IF_ISOLATED


def _is_xee_candidate(data: Variable, cell_size: float) -> bool:
    """Return whether `data` may be Xee's floats, whose `scale_factor` is the cell size.

    A value is read, for its type, only if the attributes suggest Xee.
    """
    if "scale_factor" not in data.attrs:
        return False
    if not ("crs" in data.attrs or np.isclose(np.ravel(data.attrs["scale_factor"])[0], cell_size)):
        return False
    first_value = data.read((slice(1),) * len(data.dims))
    return first_value.dtype.kind == "f"


def _drop_undated_frames(stack: Stack, options: ReadOptions) -> Stack:
    is_undated = np.isnat(stack.timestamps)
    if is_undated.any():
        options.warn_once(
            stack.name,
            "frames on days that the Gregorian calendar lacks, such as 30 February, are skipped.",
        )
    return stack.select_frames(~is_undated)


def _make_not_a_grid_error() -> InputError:
    gridded_products = [
        name
        for name, product in load_products().items()
        if product.fetch and product.fetch.service == "earthdata"
    ]
    return InputError(
        "not a grid: a Level-2 swath, or data with no latitude and longitude axes.",
        remedy="Use a gridded (Level-3) product such as MOD08_D3; the catalog has "
        f"{', '.join(gridded_products)}.",
    )
