"""Alignment of a result with the coordinates of a user's xarray object, the template."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.longitude import measure_eastward

type XarrayObject = xr.Dataset | xr.DataArray

_LATITUDE_NAMES = ("latitude", "lat", "y")
_LONGITUDE_NAMES = ("longitude", "lon", "x")
_MAX_LATITUDE = 90.001  # With a tolerance for rounding. A larger value is a projected coordinate.
_LABEL_DTYPE_KINDS = "OSUTiu"  # Strings and integers can name a site.
_REPROJECT_COMMAND = "import rioxarray and use result.rio.reproject_match(yours)"


def align_like[Data: (xr.Dataset, xr.DataArray)](result: Data, template: XarrayObject) -> Data:
    """Return `result` with the names, order and values of the axes of `template`.

    A period that holds exactly one of the template's timestamps takes that timestamp.

    Raises:
        InputError: If `template` is projected, or shares no cell or site with `result`.
    """
    # The stored transform would not describe the template's axes.
    result = result.drop_vars(layout.CRS, errors="ignore")
    if layout.SITE in result.dims:
        result = _align_sites(result, template)
    else:
        result = _align_grid(result, template)

    time_dims = [dim for dim in template.dims if _is_time_dim(template, dim)]
    if "time" in result.dims and time_dims:
        result = _align_times(result, template[time_dims[0]])

    dim_order = [dim for dim in _get_dim_order(template) if dim in result.dims]
    result = result.transpose(..., *dim_order).copy(deep=False)
    for array in _list_arrays(result):
        array.encoding.pop("grid_mapping", None)
    return result


def _list_arrays(data: XarrayObject) -> list[xr.DataArray]:
    return list(data.data_vars.values()) if isinstance(data, xr.Dataset) else [data]


def _is_time_dim(template: XarrayObject, dim: Hashable) -> bool:
    return dim in template.coords and template[dim].dtype.kind == "M"


def _get_dim_order(template: XarrayObject) -> tuple[Hashable, ...]:
    """Return the dimensions of the template's variable that has the most."""
    variable_dims = [array.dims for array in _list_arrays(template)]
    return max(variable_dims, key=len, default=tuple(template.dims))


def _find_axis(template: XarrayObject, names: tuple[str, ...]) -> xr.DataArray:
    """Return the scalar or 1-D coordinate whose name or standard name is among `names`."""
    for name, coordinate in template.coords.items():
        has_name = str(name).lower() in names or coordinate.attrs.get("standard_name") in names
        if has_name and coordinate.ndim <= 1:
            return coordinate
    raise InputError(
        f"The given data have no {names[0]} axis to align the result with.",
        remedy=f"For a projected raster, {_REPROJECT_COMMAND}.",
    )


def _align_grid[Data: (xr.Dataset, xr.DataArray)](result: Data, template: XarrayObject) -> Data:
    """Give each of the template's cell centres the value of the result's cell that holds it."""
    grid = layout.get_grid(result)
    lat = _find_axis(template, _LATITUDE_NAMES)
    lon = _find_axis(template, _LONGITUDE_NAMES)
    if np.abs(lat.values).max() > _MAX_LATITUDE:
        raise InputError(
            "The given data are projected.", remedy=f"To align with them, {_REPROJECT_COMMAND}."
        )
    row_indices = (grid.north - np.atleast_1d(lat)) // grid.lat_step
    column_indices = measure_eastward(np.atleast_1d(lon), grid.west) // grid.lon_step
    result = _align_axis(result, "lat", row_indices, lat)
    return _align_axis(result, "lon", column_indices, lon)


def _align_axis[Data: (xr.Dataset, xr.DataArray)](
    result: Data, dim: str, indices: np.ndarray, template_axis: xr.DataArray
) -> Data:
    """Select `indices` along `dim`, and label them with `template_axis`.

    An index outside the result gives NaN.
    """
    size = result.sizes[dim]
    is_inside = (indices >= 0) & (indices < size)
    if not is_inside.any():
        raise InputError(
            "The given data lie outside the result.",
            remedy="Give the data that the result was computed from.",
        )
    numbered = result.assign_coords({dim: np.arange(size)})
    labels = np.where(is_inside, indices, -1).astype(int)  # No cell has the label -1.
    selected = numbered.reindex({dim: labels}).drop_vars(dim)
    if template_axis.ndim == 0:
        selected = selected.squeeze(dim)
    else:
        selected = _rename_dim(selected, dim, template_axis.dims[0])
    return selected.assign_coords({template_axis.name: template_axis.variable})


def _align_sites[Data: (xr.Dataset, xr.DataArray)](result: Data, template: XarrayObject) -> Data:
    """Match sites by name, or by position if the template has no names for them."""
    result = result.drop_vars(["lat", "lon"], errors="ignore")
    site_names = result[layout.SITE].values

    if match := _find_site_labels(template, site_names):
        dim, labels = match
        return _replace_site_dim(result.reindex({layout.SITE: labels}), template, dim)

    for dim in _get_dim_order(template):
        if template.sizes[dim] == len(site_names) and not _is_time_dim(template, dim):
            return _replace_site_dim(result, template, dim)

    if len(site_names) > 1:
        raise InputError(
            "The given data do not hold these sites.",
            remedy="Give the data that the result was computed from.",
        )
    scalar_coords = {
        name: coordinate.variable
        for name, coordinate in template.coords.items()
        if coordinate.ndim == 0
    }
    return result.squeeze(layout.SITE, drop=True).assign_coords(scalar_coords)


def _find_site_labels(
    template: XarrayObject, site_names: np.ndarray
) -> tuple[Hashable, np.ndarray] | None:
    """Return the dimension and the text of a 1-D variable that holds all of `site_names`."""
    names = template.variables if isinstance(template, xr.Dataset) else template.coords
    data_dims = _get_dim_order(template)
    for name in names:
        variable = template[name]
        if variable.ndim != 1 or variable.dims[0] not in data_dims:
            continue
        if variable.dtype.kind in _LABEL_DTYPE_KINDS:
            labels = np.char.strip(variable.values.astype(object).astype(str))
            if np.isin(site_names, labels).all():
                return variable.dims[0], labels
    return None


def _replace_site_dim[Data: (xr.Dataset, xr.DataArray)](
    result: Data, template: XarrayObject, dim: Hashable
) -> Data:
    """Replace the site dimension by the template's `dim`, with its coordinates."""
    result = _rename_dim(result.drop_vars(layout.SITE), layout.SITE, dim)
    site_coords = {
        name: coordinate.variable
        for name, coordinate in template.coords.items()
        if coordinate.dims == (dim,)
    }
    return result.assign_coords(site_coords)


def _align_times[Data: (xr.Dataset, xr.DataArray)](result: Data, timestamps: xr.DataArray) -> Data:
    """Relabel each period that holds exactly one of `timestamps`, such as a mid-month one."""
    period_starts = result["time"].values
    sorted_timestamps = np.sort(timestamps.values)
    first_indices = np.searchsorted(sorted_timestamps, period_starts)
    stop_indices = np.searchsorted(sorted_timestamps, _get_period_ends(result))
    has_one_timestamp = stop_indices - first_indices == 1
    first_timestamps = sorted_timestamps[first_indices.clip(max=sorted_timestamps.size - 1)]
    times = np.where(has_one_timestamp, first_timestamps, period_starts)
    result = result.assign_coords(time=result["time"].variable.copy(data=times))
    return _rename_dim(result, "time", timestamps.name)


def _get_period_ends(result: XarrayObject) -> np.ndarray:
    """Return the exclusive end of the period that starts at each time."""
    starts = result["time"].values
    if "cadence" in result.attrs:
        cadence = layout.get_cadence(result)  # type: ignore[arg-type]
        return cadence.get_start_date(cadence.get_period(starts) + 1)
    # A variable out of its Dataset has no cadence, so the last period's length is estimated.
    last_length = np.diff(starts).max() if starts.size > 1 else np.timedelta64(1, "D")
    return np.append(starts[1:], starts[-1] + last_length)


def _rename_dim[Data: (xr.Dataset, xr.DataArray)](
    data: Data, old_name: Hashable, new_name: Hashable
) -> Data:
    return data if old_name == new_name else data.rename({old_name: new_name})
