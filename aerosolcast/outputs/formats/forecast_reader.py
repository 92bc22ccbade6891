"""Reader of the forecasts and hindcasts that aerosolcast wrote, in any of its formats."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore, StoreBackendEntrypoint

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.files import PathLike
from aerosolcast.core.grid import Grid
from aerosolcast.core.hdf_lock import HDF_LOCK
from aerosolcast.core.layout import ISSUE_TIME
from aerosolcast.outputs.formats.suffixes import EXPORT_SUFFIXES, GEOTIFF_SUFFIXES, NETCDF_SUFFIXES
from aerosolcast.outputs.preparation import normalise_dataset


def read_forecast(path: PathLike) -> xr.Dataset | None:
    """Return the forecast or hindcast in a file, or None if it holds neither.

    A damaged file also gives None, so that the cube's readers explain what is wrong with it.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in EXPORT_SUFFIXES or not path.is_file():
        return None
    try:
        forecast = _read_by_suffix(path)
    except OSError, RuntimeError:
        return None
    if forecast is None:
        return None
    forecast.encoding["source"] = str(path)
    return normalise_dataset(forecast)


def _read_by_suffix(path: Path) -> xr.Dataset | None:
    suffix = path.suffix.lower()
    if suffix in NETCDF_SUFFIXES:
        return _read_netcdf(path)
    if suffix in GEOTIFF_SUFFIXES:
        return _read_geotiff(path)

    from aerosolcast.outputs.formats.forecast_table_reader import read_forecast_table

    return read_forecast_table(path)


def _read_netcdf(path: Path) -> xr.Dataset | None:
    # The store gives the variables' names without decoding a file that may be anyone's.
    with HDF_LOCK, closing(NetCDF4DataStore.open(path, lock=False)) as store:
        names = store.ds.variables
        is_forecast_or_hindcast = ISSUE_TIME in names or "lead" in names
        if layout.CRS not in names or not is_forecast_or_hindcast:
            return None
        return xr.open_dataset(store, engine=StoreBackendEntrypoint, decode_coords="all").load()


def _read_geotiff(path: Path) -> xr.Dataset | None:
    """Rebuild a forecast from the tags that `write_geotiff` puts on the file and its bands."""
    from aerosolcast.sources.readers.raster_bands import open_raster

    with open_raster(path, "GTiff") as raster:
        attrs = raster.tags()
        if ISSUE_TIME not in attrs:
            return None
        band_tags = [raster.tags(band_number) for band_number in raster.indexes]
        if not all("variable" in tags and "time" in tags for tags in band_tags):
            return None
        bands = raster.read()
        transform = raster.transform

    _, rows, columns = bands.shape
    grid = Grid(rows, columns, transform.f, transform.c, -transform.e, transform.a)
    cadence = Cadence(attrs.get("cadence", Cadence.DAILY))
    dates = np.array(_list_distinct_tags(band_tags, "time"), "datetime64[D]")
    if "span" in attrs:
        attrs["span"] = int(attrs["span"])
    issue_time = np.datetime64(attrs.pop(ISSUE_TIME), "ns")

    periods = cadence.get_period(dates)
    forecast = layout.create_empty_dataset(grid, cadence, periods, attrs.get("span", 1))
    forecast.coords[ISSUE_TIME] = issue_time
    forecast.coords["forecast_period"] = "time", forecast["time"].values - issue_time
    for name in _list_distinct_tags(band_tags, "variable"):
        indices = [index for index, tags in enumerate(band_tags) if tags["variable"] == name]
        _add_variable(forecast, name, bands[indices], [band_tags[index] for index in indices])
    return forecast.drop_attrs(deep=False).assign_attrs(attrs)


def _list_distinct_tags(band_tags: list[dict[str, str]], name: str) -> list[str]:
    """Return the distinct values of the tag `name`, in the order of the bands."""
    return list(dict.fromkeys(tags[name] for tags in band_tags))


def _add_variable(
    forecast: xr.Dataset, name: str, bands: np.ndarray, band_tags: list[dict[str, str]]
) -> None:
    """Add one variable's `bands`, which run through all steps for each threshold in turn."""
    step_count = forecast.sizes["time"]
    first_step_tags = band_tags[::step_count]
    thresholds = [float(tags["threshold"]) for tags in first_step_tags if tags.get("threshold")]
    if len(thresholds) > 1:
        forecast.coords["threshold"] = thresholds
        values = bands.reshape(-1, step_count, *bands.shape[1:])
        forecast[name] = layout.create_variable(values, {}, ("threshold", *layout.GRID_DIMS))
    else:
        attrs: dict[str, Any] = {"threshold": thresholds[0]} if thresholds else {}
        forecast[name] = layout.create_variable(bands, attrs)
