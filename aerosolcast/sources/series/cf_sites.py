"""Read the sites of a time series dataset: their names, their positions, and their values' axis."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.errors import InputError
from aerosolcast.core.sites import Sites
from aerosolcast.sources.cell_parsing import normalise_text
from aerosolcast.sources.column_titles import rank_name_columns
from aerosolcast.sources.readers.containers import Container, Variable
from aerosolcast.sources.series import giovanni
from aerosolcast.sources.series.cf_variables import (
    NON_SITE_DIMENSION,
    is_position_variable,
    is_time_variable,
)
from aerosolcast.sources.series.measurements import IndexArray, build_sites, group_rows_by_site

# Global attributes that may name a dataset's only site, in order of preference.
_SITE_NAME_ATTRS = ("station_name", "site_name", "site")


class SiteAxis(NamedTuple):
    """How the values of a variable are assigned to sites.

    Attributes:
        dims: The dimension along which the site varies. It is empty if there is only one site.
        site_indices: The index in `sites` of each element along `dims`.
        sites: The names and positions.
    """

    dims: list[str]
    site_indices: IndexArray
    sites: Sites


def find_site_axis(
    container: Container,
    value_dims: list[str],
    time_dims: tuple[str, ...],
    lat: Variable | None,
    lon: Variable | None,
) -> SiteAxis:
    """Return the sites of a variable in any of CF's timeSeries layouts, or in a flat table.

    Args:
        container: The dataset.
        value_dims: The variable's dimensions, without those from which one index was selected.
        time_dims: Those of `value_dims` along which time varies.
        lat: The dataset's latitudes, if it has any.
        lon: Its longitudes.
    """
    ragged_axis = _find_ragged_axis(container, value_dims, lat, lon)
    if ragged_axis is not None:
        return ragged_axis

    site_dims = [dim for dim in value_dims if dim not in time_dims]
    has_times_per_site = len(time_dims) > 1 and not any(
        map(NON_SITE_DIMENSION.fullmatch, time_dims)
    )
    if has_times_per_site:
        site_dims += lat.dims if lat and lat.dims else time_dims
    if site_dims:
        sites = _read_sites(container, (site_dims[0],), lat, lon)
        return SiteAxis(site_dims[:1], np.arange(len(sites.names)), sites)

    names = _read_site_names(container, time_dims)
    if names is not None and np.unique(names).size == names.size:
        names = None  # Labels that never repeat name the time steps, such as granules.
    is_flat_table = names is not None or (lat and lat.dims == time_dims)
    if is_flat_table:
        row_count = _get_dimension_size(container, time_dims)
        site_indices, sites = group_rows_by_site(
            names, _read_degrees(lat, row_count), _read_degrees(lon, row_count)
        )
        return SiteAxis(value_dims, site_indices, sites)

    # There is one site, whose coordinates are scalars or have a dimension of size 1.
    singleton_dims = next(
        (coordinate.dims for coordinate in (lat, lon) if coordinate and coordinate.shape == (1,)),
        (),
    )
    return SiteAxis([], np.zeros((), np.intp), _read_sites(container, singleton_dims, lat, lon))


def _find_ragged_axis(
    container: Container, value_dims: list[str], lat: Variable | None, lon: Variable | None
) -> SiteAxis | None:
    """Return the sites of CF's contiguous or indexed ragged array, or None for another layout."""
    for variable in container.variables.values():
        sample_dim = variable.attrs.get("sample_dimension")
        if sample_dim in value_dims:
            # A contiguous ragged array: the variable has the number of samples at each site.
            sample_counts = variable.read().clip(0)
            site_indices = np.arange(variable.shape[0]).repeat(sample_counts)
            sites = _read_sites(container, variable.dims, lat, lon)
            return SiteAxis([variable.attrs["sample_dimension"]], site_indices, sites)

        if "instance_dimension" in variable.attrs and variable.dims[0] in value_dims:
            # An indexed ragged array: the variable has the site index of each sample.
            sites = _read_sites(container, (variable.attrs["instance_dimension"],), lat, lon)
            site_indices = variable.read().astype(np.intp)
            if site_indices.min() < 0 or site_indices.max() >= len(sites.names):
                raise InputError(
                    f"its station index runs from {site_indices.min()} to {site_indices.max()}, "
                    f"but there are {len(sites.names)} stations.",
                    remedy="Export it again.",
                )
            return SiteAxis(list(variable.dims), site_indices, sites)
    return None


def _read_sites(
    container: Container, dims: tuple[str, ...], lat: Variable | None, lon: Variable | None
) -> Sites:
    """Return the sites along the one dimension in `dims`, or the only site if it is empty."""
    site_count = _get_dimension_size(container, dims)
    site_lat = _read_degrees(lat if lat and lat.dims in (dims, ()) else None, site_count)
    site_lon = _read_degrees(lon if lon and lon.dims in (dims, ()) else None, site_count)
    has_positions = not np.isnan(site_lat + site_lon).all()
    if site_count == 1 and not has_positions:
        stated_lat, stated_lon = giovanni.find_position(container.attrs)
        site_lat, site_lon = np.array([stated_lat]), np.array([stated_lon])

    names = _read_site_names(container, dims)
    if names is not None:
        return build_sites(names.tolist(), site_lat, site_lon)
    if site_count == 1:
        stated_names = (container.attrs.get(key) for key in _SITE_NAME_ATTRS)
        names = np.full(1, next(filter(None, stated_names), ""))
    elif has_positions:
        names = np.full(site_count, "")  # `build_sites` names them after their positions.
    else:
        names = np.array([f"{dims[0]} {index}" for index in range(site_count)])
    return build_sites(names.tolist(), site_lat, site_lon)


def _get_dimension_size(container: Container, dims: tuple[str, ...]) -> int:
    """Return the size of the first of `dims`, or 1 if there is none."""
    if not dims:
        return 1
    dim = dims[0]
    return next(
        variable.shape[variable.dims.index(dim)]
        for variable in container.variables.values()
        if dim in variable.dims
    )


def _read_degrees(coordinate: Variable | None, size: int) -> Float64Array:
    """Return a coordinate broadcast to `size`, with NaN where it is absent or a fill value."""
    if coordinate is None:
        return np.full(size, np.nan)
    degrees = np.ravel(coordinate.read_decoded())
    degrees = np.where(np.abs(degrees) > 360, np.nan, degrees)
    # float32 values are converted through text, so that 14.7 does not become 14.699999809.
    unique_degrees, inverse = np.unique(degrees, return_inverse=True)
    as_float32 = unique_degrees.astype(np.float32)
    shortest_decimals = as_float32.astype(str).astype(float)
    unique_degrees = np.where(unique_degrees == as_float32, shortest_decimals, unique_degrees)
    return np.broadcast_to(unique_degrees[inverse], size)


def _read_site_names(container: Container, dims: tuple[str, ...]) -> npt.NDArray[np.str_] | None:
    """Return the labels along `dims`: the best variable of text, or else of integers, or None."""
    numeric_names = None
    for variable_name in _rank_name_variables(container, dims):
        labels = container.variables[variable_name].read()
        is_character_array = labels.dtype == "S1" and labels.ndim > len(dims)
        if is_character_array:
            labels = np.ascontiguousarray(labels).view(f"S{labels.shape[-1]}")[..., 0]
        if labels.ndim > len(dims):
            continue
        names = np.array([_decode_label(label) for label in np.ravel(labels).tolist()])
        if labels.dtype.kind in "OSU":
            return names
        if numeric_names is None and (labels.dtype.kind in "iu" or variable_name in dims):
            numeric_names = names
    return numeric_names


def _rank_name_variables(container: Container, dims: tuple[str, ...]) -> list[str]:
    """Return CF's identifier, the dimension's coordinate, then variables named like "station"."""
    variables = container.variables
    candidates = [
        name
        for name, variable in variables.items()
        if variable.dims[: len(dims)] == dims
        and len(variable.dims) <= len(dims) + 1  # A character array has one more dimension.
        and not is_time_variable(name, variable)
        and not is_position_variable(name, variable)
    ]
    ranked = [
        name for name in candidates if variables[name].attrs.get("cf_role") == "timeseries_id"
    ]
    ranked += [name for name in candidates if (name,) == dims]
    ranked += [candidates[index] for index in rank_name_columns(candidates, range(len(candidates)))]
    return ranked


def _decode_label(label: object) -> str:
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return normalise_text(text)
