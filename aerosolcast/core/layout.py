"""The variable names, coordinates and attributes that cubes, forecasts and hindcasts share."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.sites import Sites

type Space = Grid | Sites

# Dimensions and coordinates.
SITE = "site"
CRS = "spatial_ref"
TIME_BOUNDS = "time_bnds"
ISSUE_TIME = "forecast_reference_time"
GRID_DIMS = ("time", "lat", "lon")

# The observations of a cube, or the mean of a forecast.
AOT = "optical_thickness"

# The other variables of a cube, which docs/cubes.md defines.
COVERAGE = "coverage"
COMPLETE = "complete"
DAYS_USED = "days_used"
SITE_DAYS_USED = "site_days_used"
DAY_COUNT = "day_count"

# The other variables of a forecast or hindcast, which docs/outputs.md defines.
QUANTILE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
QUANTILE_VARIABLES = tuple(f"{AOT}_p{round(level * 100):02d}" for level in QUANTILE_LEVELS)
ANOMALY = "anomaly"
EXCEEDANCE = "exceedance_probability"
NORMAL = "normal"
NORMAL_BOUNDS = ("normal_lower", "normal_upper")
NORMAL_EXCEEDANCE = "normal_exceedance_probability"
TERCILE_PROBABILITIES = tuple(
    f"probability_{tercile}_normal" for tercile in ("below", "near", "above")
)
OBSERVED = "observed"

# The attribute by which the overwrite rule recognises an earlier output.
OUTPUT_SIGNATURE = "aerosolcast_output"

AOT_ATTRS = {
    "standard_name": "atmosphere_optical_thickness_due_to_ambient_aerosol_particles",
    "long_name": "aerosol optical thickness",
    "units": "1",
}
_TIME_ATTRS = {"standard_name": "time", "axis": "T", "bounds": TIME_BOUNDS}
_TIME_ENCODING = {"units": "days since 1970-01-01"}
_LAT_ATTRS = {"standard_name": "latitude", "units": "degrees_north"}
_LON_ATTRS = {"standard_name": "longitude", "units": "degrees_east"}
_SITE_ATTRS = {"long_name": "name of the site", "cf_role": "timeseries_id"}

_WGS84_WKT = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],'
    'AXIS["Latitude",NORTH],AXIS["Longitude",EAST],AUTHORITY["EPSG","4326"]]'
)
# The CF grid mapping. It is spelled out, since pyproj would add its import to every command.
WGS84_ATTRS = {
    "grid_mapping_name": "latitude_longitude",
    "semi_major_axis": 6378137.0,
    "semi_minor_axis": 6356752.314245179,
    "inverse_flattening": 298.257223563,
    "longitude_of_prime_meridian": 0.0,
    "reference_ellipsoid_name": "WGS 84",
    "prime_meridian_name": "Greenwich",
    "geographic_crs_name": "WGS 84",
    "horizontal_datum_name": "World Geodetic System 1984",
    "crs_wkt": _WGS84_WKT,
    "spatial_ref": _WGS84_WKT,
}
# These describe how a variable was once stored, and would corrupt it if they were written again.
_STORAGE_ATTRS = frozenset(
    {
        "_FillValue",
        "missing_value",
        "scale_factor",
        "add_offset",
        "coordinates",
        "grid_mapping",
        OUTPUT_SIGNATURE,
    }
)
# The positions of the cell size among the six numbers of a GDAL GeoTransform.
_GEOTRANSFORM_LON_STEP = 1
_GEOTRANSFORM_LAT_STEP = 5


def create_empty_dataset(
    space: Space, cadence: Cadence, periods: npt.ArrayLike, span: int = 1
) -> xr.Dataset:
    """Return a dataset with CF coordinates and attributes, and no data variables.

    Args:
        space: The grid or the sites.
        cadence: The calendar of `periods`.
        periods: The number of each time step's first period.
        span: The number of periods in each time step.
    """
    start_periods = np.asarray(periods)
    period_bounds = np.stack([start_periods, start_periods + span], axis=-1)
    time_bounds = cadence.get_start_date(period_bounds).astype("datetime64[ns]")
    coords: dict[str, Any] = {
        "time": ("time", time_bounds[:, 0], _TIME_ATTRS, _TIME_ENCODING),
        TIME_BOUNDS: (("time", "bnds"), time_bounds),
    }
    attrs = {"Conventions": "CF-1.8", "cadence": cadence.value}
    if isinstance(space, Sites):
        coords |= _create_site_coords(space)
        attrs["featureType"] = "timeSeries"
    else:
        coords |= _create_grid_coords(space)
    return xr.Dataset(coords=coords, attrs=attrs)


def _create_site_coords(sites: Sites) -> dict[str, Any]:
    return {
        SITE: (SITE, np.array(sites.names), _SITE_ATTRS),
        "lat": (SITE, sites.lat, _LAT_ATTRS),
        "lon": (SITE, sites.lon, _LON_ATTRS),
        CRS: ((), np.int32(0), WGS84_ATTRS),
    }


def _create_grid_coords(grid: Grid) -> dict[str, Any]:
    geotransform = " ".join(map(repr, grid.transform.to_gdal()))
    return {
        "lat": ("lat", grid.lat, {**_LAT_ATTRS, "axis": "Y"}),
        "lon": ("lon", grid.lon, {**_LON_ATTRS, "axis": "X"}),
        CRS: ((), np.int32(0), {**WGS84_ATTRS, "GeoTransform": geotransform}),
    }


def create_variable(
    values: Any, attrs: dict[str, Any], dims: tuple[str, ...] = GRID_DIMS
) -> xr.Variable:
    """Return a data variable whose `grid_mapping` refers to the dataset's CRS."""
    return xr.Variable(dims, values, attrs, encoding={"grid_mapping": CRS})


def get_grid(data: xr.Dataset | xr.DataArray) -> Grid:
    """Return the grid of the `lat` and `lon` coordinates.

    The stored GeoTransform is stale after a subset. It gives only the cell size along an axis of
    one cell, which the coordinates cannot.
    """
    grid = Grid.from_centres(data["lat"].values, data["lon"].values)
    geotransform = _get_geotransform(data)
    if geotransform and grid.rows == 1:
        lat_step = abs(float(geotransform[_GEOTRANSFORM_LAT_STEP]))
        grid = replace(grid, lat_step=lat_step, north=grid.lat[0].item() + lat_step / 2)
    if geotransform and grid.cols == 1:
        lon_step = abs(float(geotransform[_GEOTRANSFORM_LON_STEP]))
        grid = replace(grid, lon_step=lon_step, west=grid.lon[0].item() - lon_step / 2)
    return grid


def _get_geotransform(data: xr.Dataset | xr.DataArray) -> list[str]:
    """Return the numbers of the stored GeoTransform as text, or an empty list without one."""
    variables = data.coords if isinstance(data, xr.DataArray) else data.variables
    if CRS not in variables:
        return []
    return str(variables[CRS].attrs.get("GeoTransform") or "").split()


def get_space(data: xr.Dataset | xr.DataArray) -> Space:
    """Return the sites if `data` has the dimension "site", and otherwise the grid."""
    if SITE in data.dims:
        return Sites.from_arrays(data[SITE].values, data["lat"].values, data["lon"].values)
    return get_grid(data)


def get_cadence(data: xr.Dataset) -> Cadence:
    return Cadence(data.attrs["cadence"])


def get_span(data: xr.Dataset) -> int:
    """Return the number of periods that each time step averages."""
    return int(data.attrs.get("span", 1))


def get_quantity(attrs: Mapping[Any, Any]) -> str:
    """Return the physical quantity that the attributes name, by default total AOT at 550 nm."""
    return attrs.get("quantity", "total AOT at 550 nm")


def is_simulated(attrs: Mapping[Any, Any]) -> bool:
    """Return whether the attributes mark the data as simulated, with a boolean or with text."""
    return str(attrs.get("simulated")).lower() == "true"


def serialize_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Convert attributes to text and numbers, which are all that NetCDF and GeoTIFF can hold.

    Attributes that are None, or that describe an earlier encoding, are dropped.
    """
    return {
        str(name): _serialize_value(value)
        for name, value in attrs.items()
        if value is not None and name not in _STORAGE_ATTRS
    }


def _serialize_value(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int):  # CF 1.8 has no 64-bit integers.
        return np.int32(value) if abs(value) < 2**31 else float(value)
    if isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        value = np.asarray(value)
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=str)
    is_numeric = np.asarray(value).dtype.kind in "iuf"
    return value if is_numeric else str(value)
