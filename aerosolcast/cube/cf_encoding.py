"""The CF 1.8 types, attributes and xarray encodings with which every dataset is stored.

Any encoding that a dataset already has is discarded, because it describes the file that the data
came from: its packing or chunks would corrupt or slow down the new file.
"""

from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY
from aerosolcast.core.layout import (
    AOT,
    AOT_ATTRS,
    CRS,
    ISSUE_TIME,
    SITE,
    TIME_BOUNDS,
    serialize_attrs,
)
from aerosolcast.core.version import VERSION
from aerosolcast.cube.chunks import get_frames_per_chunk
from aerosolcast.cube.schema import FIELDS, list_spatial_variables
from aerosolcast.destinations.kinds import OutputKind, build_signature

DEFAULT_ATTRIBUTES = {"title": "Aerosol optical thickness", "history": f"aerosolcast {VERSION}"}

_EPOCH = np.datetime64("1970-01-01")
_STANDARD_NAME_COORDS = ("time", ISSUE_TIME, "forecast_period")
_MAX_NETCDF_CHUNK_SIDE = 1024


def prepare_dataset(data: xr.Dataset, signature_kind: OutputKind | None) -> xr.Dataset:
    """Return `data` with the types, attributes and encodings that NetCDF and Zarr share.

    Auxiliary coordinates become data variables, and each variable lists its own in the attribute
    `coordinates`. Otherwise xarray would add a global attribute that CF does not define.

    Args:
        data: A normalised cube, forecast, hindcast or guide store.
        signature_kind: The kind of output whose signature is added to the attributes, if any.
    """
    names = map(str, (*data.coords, *data.data_vars))
    variables = {name: _prepare_variable(data, name) for name in names}
    attrs = {**DEFAULT_ATTRIBUTES, **serialize_attrs(data.attrs), "Conventions": "CF-1.8"}
    if signature_kind:
        shapes = {name: _get_stored_shape(variable) for name, variable in variables.items()}
        attrs |= build_signature(signature_kind, shapes)
    return xr.Dataset(variables, attrs=attrs)


def add_netcdf_encoding(dataset: xr.Dataset, deflate_aot: bool) -> xr.Dataset:
    """Return a prepared dataset with NetCDF chunks and compression for its maps and series."""
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        is_map = variable.dims[-2:] == ("lat", "lon")
        is_series = SITE in dataset.dims and "time" in variable.dims
        if not (is_map or is_series):
            continue
        is_aot = name == AOT or variable.attrs.get("standard_name") == AOT_ATTRS["standard_name"]
        shape = _get_stored_shape(variable)
        leading_sizes = [1] * (len(shape) - 2)
        frame_sizes = [min(size, _MAX_NETCDF_CHUNK_SIDE) for size in shape[-2:]]
        variable.encoding |= {
            "chunksizes": (*leading_sizes, *frame_sizes),
            "zlib": deflate_aot or not is_aot,
            "complevel": 1,
            "shuffle": is_aot or name not in FIELDS,
        }
    return dataset


def add_zarr_encoding(dataset: xr.Dataset) -> xr.Dataset:
    """Return a prepared dataset with Zarr chunks of whole frames, and Blosc LZ4 compression."""
    from numcodecs import Blosc

    variables = {}
    for name, variable in dataset.variables.items():
        variable = variable.to_base_variable().copy(deep=False)
        if _is_text(variable):
            variable = _split_into_characters(variable)
        chunks = variable.shape
        if variable.ndim > 1 and name != TIME_BOUNDS:
            frame_shape = variable.shape[1:]
            chunks = (get_frames_per_chunk(frame_shape), *frame_shape)
        variable.encoding |= {"chunks": chunks, "compressors": Blosc("lz4", shuffle=Blosc.SHUFFLE)}
        variables[name] = variable
    return xr.Dataset(variables, attrs=dataset.attrs)


def _prepare_variable(data: xr.Dataset, name: str) -> xr.Variable:
    """Return a copy of one variable, with its stored type, attributes and fill value."""
    variable = data.variables[name].to_base_variable()
    attrs = _build_attributes(data, name)
    encoding: dict[str, Any] = {}
    if variable.dtype.kind in "Mm":
        variable = _convert_to_days(variable)
        attrs |= variable.attrs
    elif variable.dtype.kind in "OUT":
        text = np.array(variable.values.tolist(), dtype=str)
        variable = xr.Variable(variable.dims, np.strings.encode(text, "utf-8"))
        attrs["_Encoding"] = "utf-8"
    elif (dtype := _choose_numeric_dtype(name, variable)) != variable.dtype:
        variable = variable.astype(dtype)
    if _is_text(variable):
        encoding["char_dim_name"] = f"{name}_length"

    is_float = variable.dtype.kind == "f"
    # A coordinate has no missing values, except for a site's unknown position.
    can_be_missing = name in data.data_vars or SITE in variable.dims
    encoding["_FillValue"] = np.nan if is_float and can_be_missing else None
    variable.attrs = {} if name == TIME_BOUNDS else attrs  # Bounds inherit those of the time.
    variable.encoding = encoding
    return variable


def _convert_to_days(variable: xr.Variable) -> xr.Variable:
    """Return dates or durations as numbers of days, with the attributes that decode them.

    Whole days are integers. xarray's own encoder is not used, because it fails for dates that are
    all missing.
    """
    if variable.dtype.kind == "M":
        days = (variable.values - _EPOCH) / ONE_DAY
        attrs = {"units": f"days since {_EPOCH}", "calendar": "standard"}
    else:
        days = variable.values / ONE_DAY
        attrs = {"units": "days", "dtype": "timedelta64[ns]"}  # xarray decodes only with `dtype`.
    return xr.Variable(variable.dims, days if (days % 1).any() else days.astype(np.int32), attrs)


def _choose_numeric_dtype(name: str, variable: xr.Variable) -> np.dtype:
    """Return a type that CF 1.8 allows. It has no booleans, unsigned or 64-bit integers."""
    if name in FIELDS and np.dtype(FIELDS[name].stored_dtype).kind == "i":
        return np.dtype(FIELDS[name].stored_dtype)
    if variable.dtype.kind == "b":
        return np.dtype(np.int8)
    if variable.dtype.kind == "u" or variable.dtype == np.int64:
        fits_int32 = abs(variable).max() < 2**31
        return np.dtype(np.int32 if fits_int32 else np.float64)
    return variable.dtype.newbyteorder("=")


def _build_attributes(data: xr.Dataset, name: str) -> dict[str, Any]:
    """Return a variable's attributes, with the CF names and links to other variables added."""
    attrs = serialize_attrs(data[name].attrs)
    attrs.pop("bounds", None)
    if name in _STANDARD_NAME_COORDS and name in data.coords:
        attrs.setdefault("standard_name", name)
    attrs.setdefault("long_name", name.replace("_", " "))
    if name == "time" and TIME_BOUNDS in data.coords:
        attrs["bounds"] = TIME_BOUNDS
    if name in list_spatial_variables(data) and CRS in data.variables:
        attrs["grid_mapping"] = CRS
    if name in data.data_vars:
        auxiliary_coords = set(map(str, data[name].coords)) - set(data.dims)
        if auxiliary_coords:
            attrs["coordinates"] = " ".join(sorted(auxiliary_coords))
    return attrs


def _is_text(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "S"


def _get_stored_shape(variable: xr.Variable) -> tuple[int, ...]:
    """Return the shape on disk, where text has a last dimension for its bytes."""
    if _is_text(variable):
        return (*variable.shape, variable.dtype.itemsize)
    return variable.shape


def _split_into_characters(variable: xr.Variable) -> xr.Variable:
    """Return text as a character array. xarray does this for NetCDF, but not for Zarr."""
    encoding = dict(variable.encoding)
    dims = (*variable.dims, encoding.pop("char_dim_name"))
    return xr.Variable(dims, variable.values[..., None].view("S1"), variable.attrs, encoding)
