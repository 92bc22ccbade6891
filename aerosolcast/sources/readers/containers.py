"""One lightweight view of attributes and variables over NetCDF, HDF4, Zarr and xarray objects.

NetCDF is read without xarray, whose decoding costs many times as much as reading a small file.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr
from xarray.backends import ZarrBackendEntrypoint

from aerosolcast.core.errors import AerosolcastError
from aerosolcast.core.hdf_lock import HDF_LOCK
from aerosolcast.core.zarr_metadata import has_current_consolidated_metadata

type Source = Path | xr.Dataset

_SIGNATURE_BYTES = 4
_HDF4_SIGNATURE = b"\x0e\x03\x13\x01"
ARRAY_SIGNATURES = (_HDF4_SIGNATURE, b"\x89HDF", b"CDF\x01", b"CDF\x02", b"CDF\x05")

# Attributes that the view of an xarray object adds, for decoding that xarray has already done:
# the fill value that it masked, and the (scale, offset) that it applied.
APPLIED_FILL_ATTR = "masked_value"
APPLIED_PACKING_ATTR = "unpacked_by"

_PACKING_ATTRS = frozenset({"scale_factor", "add_offset"})
# HDF-EOS's and other producers' names for CF's attributes.
_CF_NAME_BY_SYNONYM = {
    "ScaleFactor": "scale_factor",
    "Slope": "scale_factor",
    "Offset": "add_offset",
    "Intercept": "add_offset",
    "MissingValue": "missing_value",
    "FillValue": "missing_value",
    "ValidRange": "valid_range",
    "Units": "units",
    "Title": "long_name",
}
_MAX_HDF4_DIMS_WITH_ATTRS = 3


class MissingLibraryError(AerosolcastError):
    """A format's library is not installed.

    This is not an `InputError`: the file is not at fault, so `skip_bad` must not make it a gap.
    """


class Variable(NamedTuple):
    """A variable's metadata, and lazy access to its stored values.

    Attributes:
        fetch: A function from a NumPy index to the values at that index.
        chunks: The length of one storage chunk along each dimension. Empty if it is not chunked.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: dict[str, Any]
    fetch: Callable[[Any], Any]
    chunks: Mapping[str, int] = {}

    def read(self, key: Any = None) -> npt.NDArray[Any]:
        """Return the stored values at the index `key`, or all of them."""
        if key is None:
            key = (slice(None),) * len(self.dims)
        return np.asarray(self.fetch(key))

    def read_decoded(self) -> npt.NDArray[Any]:
        """Return all values of a coordinate, unpacked by xarray's CF decoding if need be."""
        values = self.read()
        packing_keys = self.attrs.keys() & _PACKING_ATTRS
        if values.dtype.kind not in "fiu" or not packing_keys:
            return values
        # Unpack in float64, because float32 cannot resolve seconds since 1970. The conversion
        # through text makes float32's 0.1 into float64's 0.1.
        attrs = {key: np.float64(str(np.ravel(self.attrs[key])[0])) for key in packing_keys}
        for key in self.attrs.keys() & {"_Unsigned", "_FillValue"}:
            attrs[key] = self.attrs[key]
        return xr.decode_cf(xr.Dataset({"axis": (self.dims, values, attrs)}))["axis"].values


class Container(NamedTuple):
    """The global attributes and the variables of a file or a dataset."""

    attrs: dict[str, Any]
    variables: dict[str, Variable]


def read_signature(path: Path) -> bytes:
    """Return the first four bytes of a file, which identify its format."""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


@contextmanager
def open_container(source: Source | Container) -> Iterator[Container]:
    """Open a file, a Zarr store or a dataset as a `Container`.

    Do not load a lazy xarray object inside the block, which may hold the HDF lock.
    """
    if isinstance(source, Container):
        yield source
    elif isinstance(source, xr.Dataset):
        yield _wrap_dataset(source)
    elif source.is_dir():
        yield _wrap_dataset(open_zarr(source))
    else:
        open_file = _open_hdf4 if read_signature(source) == _HDF4_SIGNATURE else _open_netcdf
        with HDF_LOCK, open_file(source) as container:
            yield container


def open_zarr(path: Path) -> xr.Dataset:
    """Open a Zarr store lazily and without decoding. The dataset holds no file open."""
    return xr.open_dataset(
        path,
        engine=ZarrBackendEntrypoint,  # Given a name instead, xarray imports every backend.
        mask_and_scale=False,
        decode_times=False,
        decode_timedelta=False,
        cache=False,
        consolidated=has_current_consolidated_metadata(path),
    )


def require_hdf4() -> Any:
    """Return pyhdf's file class, or raise `MissingLibraryError` with how to install it."""
    try:
        from pyhdf.SD import SD
    except ImportError:
        raise MissingLibraryError(
            "HDF4 needs pyhdf, which is installed with aerosolcast only where it has wheels.",
            remedy="Install it with `conda install -c conda-forge pyhdf`, or install HDF4's "
            "headers and then run `pip install pyhdf`.",
        ) from None
    return SD


def _wrap_dataset(dataset: xr.Dataset) -> Container:
    coordinate_names = " ".join(map(str, dataset.coords))
    variables = {
        str(name): _wrap_xarray_variable(variable, coordinate_names)
        for name, variable in dataset.variables.items()
    }
    return Container(dict(dataset.attrs), variables)


def _wrap_xarray_variable(variable: xr.Variable, coordinate_names: str) -> Variable:
    def fetch(key: Any) -> Any:
        return variable.to_base_variable()[key].compute(scheduler="synchronous").values

    dask_chunks = {str(dim): sizes[0] for dim, sizes in variable.chunksizes.items()}
    return Variable(
        dims=tuple(map(str, variable.dims)),
        shape=variable.shape,
        attrs=_restore_attrs(variable) | {"coordinates": coordinate_names},
        fetch=fetch,
        chunks=dask_chunks or variable.encoding.get("preferred_chunks", {}),
    )


def _restore_attrs(variable: xr.Variable) -> dict[str, Any]:
    """Return a variable's attributes, with what xarray's decoding has moved to its encoding."""
    attrs = dict(variable.attrs)
    encoding = variable.encoding
    for key in {"grid_mapping", "bounds"} & encoding.keys():
        attrs[key] = encoding[key]
    if variable.dtype.kind != "f":
        return attrs

    fill_value = encoding.get("missing_value", encoding.get("_FillValue"))
    if fill_value is not None:
        # xarray has masked the fill value, but it shows that the source declared its gaps.
        fill_value = float(np.ravel(fill_value)[0])
        if not np.isnan(fill_value):
            attrs.setdefault(APPLIED_FILL_ATTR, fill_value)
    if not attrs.keys() & _PACKING_ATTRS:
        attrs[APPLIED_PACKING_ATTR] = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
        if "dtype" not in encoding or "_Unsigned" in encoding:
            # The units of the valid range, packed or physical, can no longer be determined.
            attrs = {key: value for key, value in attrs.items() if not key.startswith("valid_")}
    return attrs


@contextmanager
def _open_netcdf(path: Path) -> Iterator[Container]:
    """Open NetCDF or HDF5, with the variables of all groups in one namespace."""
    import netCDF4

    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        stored_variables = _index_netcdf_variables(file)
        if file.data_model.startswith("NETCDF3"):
            _check_netcdf3_size(path, stored_variables)
        variables = {
            name: _wrap_netcdf_variable(variable) for name, variable in stored_variables.items()
        }
        yield Container(file.__dict__, variables)


def _index_netcdf_variables(file: Any) -> dict[str, Any]:
    """Return variables by name, or by path where fields in several groups share the name."""
    all_variables = list(_iter_netcdf_variables(file))
    field_counts = Counter(variable.name for variable in all_variables if variable.ndim > 1)
    variables: dict[str, Any] = {}
    for variable in all_variables:
        name = variable.name
        if field_counts[name] > 1:
            name = f"{variable.group().path}/{name}".lstrip("/")
        variables.setdefault(name, variable)
    return variables


def _iter_netcdf_variables(group: Any) -> Iterator[Any]:
    yield from group.variables.values()
    for subgroup in group.groups.values():
        yield from _iter_netcdf_variables(subgroup)


def _check_netcdf3_size(path: Path, variables: Mapping[str, Any]) -> None:
    """Raise `EOFError` for a truncated file, past whose end the library would read zeros."""
    data_bytes = sum(
        math.prod(variable.shape) * variable.dtype.itemsize for variable in variables.values()
    )
    if path.stat().st_size < data_bytes:
        raise EOFError("the file is cut short")


def _wrap_netcdf_variable(variable: Any) -> Variable:
    attrs = variable.__dict__  # netCDF4's documented way to read all attributes.
    group = variable.group()
    while group.parent is not None:  # HDF-EOS 5 describes a grid in the enclosing groups.
        grid_attrs = {key: value for key, value in group.__dict__.items() if key.startswith("Grid")}
        attrs = grid_attrs | attrs
        group = group.parent
    dims = variable.dimensions
    chunk_sizes = variable.chunking()
    chunks = dict(zip(dims, chunk_sizes, strict=True)) if isinstance(chunk_sizes, list) else {}
    return Variable(dims, variable.shape, _add_cf_names(attrs), variable.__getitem__, chunks)


@contextmanager
def _open_hdf4(path: Path) -> Iterator[Container]:
    file = require_hdf4()(str(path))
    try:
        variables = {}
        for name, (dims, shape, *_) in file.datasets().items():
            has_attrs = len(shape) <= _MAX_HDF4_DIMS_WITH_ATTRS
            variables[name] = Variable(
                dims=tuple(dim.partition(":")[0] for dim in dims),  # "YDim:mod08" is "YDim".
                shape=tuple(shape),
                attrs=_read_hdf4_attrs(file, name) if has_attrs else {},
                fetch=partial(_read_hdf4_values, file, name),
            )
        yield Container(file.attributes(), variables)
    finally:
        file.end()


def _read_hdf4_values(file: Any, name: str, key: Any) -> Any:
    return file.select(name)[key]


def _read_hdf4_attrs(file: Any, name: str) -> dict[str, Any]:
    attrs = file.select(name).attributes()
    if "add_offset" in attrs:  # HDF4 subtracts its offset before scaling; CF adds it afterwards.
        attrs["add_offset"] *= -attrs.get("scale_factor", 1)
    return _add_cf_names(attrs)


def _add_cf_names(attrs: dict[str, Any]) -> dict[str, Any]:
    """Return `attrs`, with each synonym's value also under its CF name unless that is present."""
    cf_attrs = {
        cf_name: attrs[synonym]
        for synonym, cf_name in _CF_NAME_BY_SYNONYM.items()
        if synonym in attrs
    }
    return cf_attrs | attrs
