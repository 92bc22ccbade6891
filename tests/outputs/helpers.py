"""Synthetic forecasts, and a way to write them, for the tests of outputs."""

import numpy as np

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.outputs.export import export_dataset
from aerosolcast.outputs.output_paths import build_destination
from aerosolcast.outputs.preparation import normalise_dataset
from aerosolcast.postprocessing.regions import aggregate_to_places


def make_forecast(grid):
    """Return a forecast of three months whose values all differ, so that a flip or shift shows."""
    periods = Cadence.MONTHLY.get_period("2020-01-01") + np.arange(3)
    forecast = layout.create_empty_dataset(grid, Cadence.MONTHLY, periods)
    mean = np.linspace(0, 1, 3 * grid.rows * grid.cols, dtype="f4").reshape(3, *grid.shape)
    mean[:, 1, 2] = np.nan
    zeros = mean * 0  # With the same missing cell.

    def add_variable(name, values, **attrs):
        forecast[name] = layout.create_variable(values, {"units": "1", **attrs})

    add_variable(layout.AOT, mean, **layout.AOT_ATTRS)
    for name, level in zip(layout.QUANTILE_VARIABLES, layout.QUANTILE_LEVELS, strict=True):
        add_variable(name, mean * np.float32(0.5 + level))
    add_variable(layout.ANOMALY, mean - np.float32(0.5))
    add_variable(layout.EXCEEDANCE, mean**2, threshold=0.5)
    add_variable(layout.NORMAL, zeros + np.float32(0.5))
    probabilities = (1 - mean) * 0.75, zeros + 0.25, mean * 0.75
    for name, values in zip(layout.TERCILE_PROBABILITIES, probabilities, strict=True):
        add_variable(name, values)
    add_variable(layout.NORMAL_EXCEEDANCE, mean / 2, threshold=0.5)
    for name, bound in zip(layout.NORMAL_BOUNDS, (0.4, 0.6), strict=True):
        add_variable(name, zeros + np.float32(bound))

    issue_time = forecast.time.values[0]
    forecast.coords["forecast_reference_time"] = issue_time
    forecast.coords["forecast_period"] = ("time", forecast.time.values - issue_time)
    return forecast.assign_attrs(rmse=0.0412, model="damped", source="test pattern")


def select_places(forecast, places):
    """Return a gridded forecast on (time, site), with each of `places` as a site."""
    footprints = PlaceOptions(places).locate(layout.get_space(forecast))
    return aggregate_to_places(forecast, footprints)


def write_output(data, path, *, per_step=False, overwrite=False):
    """Write `data` in the format of the path's suffix, as the commands do. Return the paths."""
    destination = build_destination(normalise_dataset(data), path, overwrite)
    return export_dataset(data, destination, per_step=per_step)
