"""Find a gridded variable's horizontal axes, whatever their names, and georeference them."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from affine import Affine

from aerosolcast.core.errors import InputError
from aerosolcast.sources.readers.containers import Container, Variable
from aerosolcast.sources.readers.georeferencing import (
    Georeference,
    HorizontalAxes,
    compute_even_steps,
    georeference_from_centres,
    georeference_from_transform,
)
from aerosolcast.sources.stack import check_size

# Each is matched against a coordinate's name, standard name, units and `axis` attribute.
_Y_PATTERN = re.compile(
    r"(nav_|r)?lat(itude)?s?(_?\d?d?)|y(dim)?|degrees?_?n(orth)?|.*_y_\w*coordinate"
)
_X_PATTERN = re.compile(
    r"(nav_|r)?lon(g|gitude)?s?(_?\d?d?)|x(dim)?|degrees?_?e(ast)?|.*_x_\w*coordinate"
)
# The keys are the first three letters of the units, so that "metre" and "meters" both match.
_UNIT_PREFIX_LENGTH = 3
_METRES_BY_UNIT_PREFIX = {"m": 1.0, "met": 1.0, "km": 1e3, "kil": 1e3}
_RADIANS_BY_UNIT_PREFIX = {"rad": 1.0, "mic": 1e-6, "ura": 1e-6}
_MAX_SCAN_ANGLE = 0.16  # In radians, from a geostationary satellite's nadir to the limb.


def find_horizontal_axes(container: Container, data: Variable) -> HorizontalAxes | None:
    """Return the horizontal axes of `data` from its coordinates, or None if they form no grid."""
    y = _find_coordinate(container, data, _Y_PATTERN)
    x = _find_coordinate(container, data, _X_PATTERN)
    if y is None or x is None:
        return None
    if len(y.dims) == 2 or len(x.dims) == 2:
        return _reduce_2d_coordinates(y, x)
    if y.dims == x.dims:
        return None
    check_size(y.shape[0], x.shape[0])
    return HorizontalAxes(y.dims[0], x.dims[0], _georeference_coordinates(y, x, container, data))


def has_gridded_variable(container: Container) -> bool:
    """Return whether some variable has 1-D horizontal coordinates along two distinct dimensions."""
    variable_by_dims = {
        variable.dims: variable
        for variable in container.variables.values()
        if len(variable.dims) > 1
    }
    for variable in variable_by_dims.values():
        y = _find_coordinate(container, variable, _Y_PATTERN)
        x = _find_coordinate(container, variable, _X_PATTERN)
        if y and x and len(y.dims) == len(x.dims) == 1 and y.dims != x.dims:
            return True
    return False


def _find_coordinate(
    container: Container, data: Variable, pattern: re.Pattern[str]
) -> Variable | None:
    """Return the best 1-D or 2-D coordinate of `data` that matches `pattern`, or None."""
    candidates = {
        name: variable
        for name, variable in container.variables.items()
        if 1 <= len(variable.dims) <= 2
        and set(variable.dims) <= set(data.dims)
        and _is_coordinate_match(pattern, name, variable)
    }

    def get_rank(name: str) -> tuple[bool, int, bool, str]:
        """Rank pixel indices last, then prefer 1-D, then a name more specific than `x` or `y`."""
        variable = candidates[name]
        is_generic = len(name) == 1 and "degree" not in str(variable.attrs.get("units"))
        return is_generic and _is_pixel_index(variable), len(variable.dims), is_generic, name

    return candidates[min(candidates, key=get_rank)] if candidates else None


def _is_coordinate_match(pattern: re.Pattern[str], name: str, variable: Variable) -> bool:
    attrs = variable.attrs
    return _has_full_match(
        pattern,
        name,
        str(attrs.get("standard_name")),
        str(attrs.get("units")),
        str(attrs.get("axis")),
    )


@lru_cache(maxsize=1024)
def _has_full_match(pattern: re.Pattern[str], *texts: str) -> bool:
    return any(pattern.fullmatch(text.lower()) for text in texts)


def _is_pixel_index(axis: Variable) -> bool:
    """Return whether `axis` counts pixels: from 0 or 1, or from 0.5 as GDAL does by default."""
    if len(axis.dims) > 1 or axis.shape[0] < 2 or axis.attrs.keys() & {"units", "scale_factor"}:
        return False
    check_size(axis.shape[0], 1)
    values = axis.read()
    return values.dtype.kind in "fiu" and values[0] in (0, 0.5, 1) and (np.diff(values) == 1).all()


def _reduce_2d_coordinates(y: Variable, x: Variable) -> HorizontalAxes | None:
    """Return the axes of 2-D coordinates that only repeat one row and one column, else None."""
    if y.dims != x.dims:
        return None
    check_size(*y.shape)
    stored_lat, stored_lon = y.read_decoded(), x.read_decoded()
    for (row_dim, col_dim), lat, lon in (
        (y.dims, stored_lat, stored_lon),
        (y.dims[::-1], stored_lat.T, stored_lon.T),
    ):
        if (lat == lat[:, :1]).all() and (lon == lon[:1]).all():
            return HorizontalAxes(row_dim, col_dim, georeference_from_centres(lat[:, 0], lon[0]))
    return None


def _georeference_coordinates(
    y: Variable, x: Variable, container: Container, data: Variable
) -> Georeference:
    """Georeference 1-D coordinates, which are geographic or in the CRS that the file states."""
    units = str(y.attrs.get("units", "")).lower()
    standard_name = y.attrs.get("standard_name")
    is_degrees = "degree" in units and standard_name != "grid_latitude"
    crs = None if is_degrees else _read_crs(container, data)
    if crs is not None and not (crs.is_geographic and not crs.is_derived):
        return _georeference_projected(y, x, units, crs)

    lat, lon = y.read_decoded(), x.read_decoded()
    is_latitude = standard_name == "latitude" or "lat" in y.dims[0].lower()
    if is_latitude and units[:_UNIT_PREFIX_LENGTH] in _RADIANS_BY_UNIT_PREFIX:
        return georeference_from_centres(np.rad2deg(lat).round(5), np.rad2deg(lon).round(5))
    is_geographic = crs is not None or is_latitude
    if problem := _describe_non_degree_coordinates(y, x, units, is_geographic):
        raise InputError(
            f"its coordinates {problem}, and it names no projection.",
            remedy="Keep its grid mapping variable with it, assign its CRS, or give it latitudes "
            "and longitudes.",
        )
    return georeference_from_centres(lat, lon)


def _georeference_projected(y: Variable, x: Variable, units: str, crs: Any) -> Georeference:
    unit_factor = _compute_unit_factor(units, crs)
    y_centres = y.read_decoded().astype(float) * unit_factor
    x_centres = x.read_decoded().astype(float) * unit_factor
    if min(y_centres.size, x_centres.size) < 2:
        raise InputError(
            "a projected grid of one row or column has no cell size.",
            remedy="Select at least two rows and two columns.",
        )
    y_step = float(compute_even_steps(y_centres, "coordinates").mean())
    x_step = float(compute_even_steps(x_centres, "coordinates").mean())
    transform = Affine(x_step, 0, x_centres[0] - x_step / 2, 0, y_step, y_centres[0] - y_step / 2)
    return georeference_from_transform(y_centres.size, x_centres.size, transform, crs)


def _compute_unit_factor(units: str, crs: Any) -> float:
    """Return the factor from coordinates in `units` to the units of `crs`."""
    prefix = units[:_UNIT_PREFIX_LENGTH]
    if prefix in _RADIANS_BY_UNIT_PREFIX:  # A geostationary imager's scan angles.
        satellite_height = float(crs.to_cf().get("perspective_point_height", 1))
        return _RADIANS_BY_UNIT_PREFIX[prefix] * satellite_height
    if prefix in _METRES_BY_UNIT_PREFIX:
        return _METRES_BY_UNIT_PREFIX[prefix] / crs.axis_info[0].unit_conversion_factor
    return 1.0


def _describe_non_degree_coordinates(
    y: Variable, x: Variable, units: str, is_geographic: bool
) -> str:
    """Return why the coordinates are not latitudes and longitudes, or "" if they may be."""
    prefix = units[:_UNIT_PREFIX_LENGTH]
    if prefix in _RADIANS_BY_UNIT_PREFIX or prefix in _METRES_BY_UNIT_PREFIX:
        return f"are in {units}"
    if y.attrs.get("standard_name") == "grid_latitude" or y.dims == ("rlat",):
        return "have a rotated pole"
    if is_geographic or "degree" in units:
        return ""
    if _is_pixel_index(y) and _is_pixel_index(x):
        return "count pixels"
    if all(np.abs(axis.read_decoded()).max() < _MAX_SCAN_ANGLE for axis in (y, x)):
        return "look like scan angles"
    return ""


def _read_crs(container: Container, data: Variable) -> Any:
    """Return the pyproj CRS from the grid mapping or the `crs` attribute, or None."""
    grid_mapping = _find_grid_mapping(container, data)
    if not (grid_mapping or "crs" in data.attrs):
        return None
    from pyproj import CRS  # Slow to import, and most files need no CRS.

    return CRS.from_cf(grid_mapping) if grid_mapping else CRS(data.attrs["crs"])


def _find_grid_mapping(container: Container, data: Variable) -> dict[str, Any]:
    """Return the grid mapping variable's attributes, or an empty dict.

    xarray's arithmetic drops the `grid_mapping` attribute, so the usual names are tried too.
    """
    variables = container.variables
    referenced_name = str(data.attrs.get("grid_mapping")).partition(":")[0]
    for name in (referenced_name, "spatial_ref", "crs"):
        if name in variables:
            return variables[name].attrs
    for variable in variables.values():
        if "grid_mapping_name" in variable.attrs:
            return variable.attrs
    return {}
