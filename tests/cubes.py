"""Small cubes and simulated data that tests in several packages share."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.sites import Sites
from aerosolcast.cube.opening import open_cube
from aerosolcast.sources.simulator.retrievals import simulate_dataset

GLOBAL_GRID = Grid.from_global_shape(18, 36)
FORECAST_VARIABLES = [layout.AOT, *layout.QUANTILE_VARIABLES]


def make_user_dataset(start="2020-01-01", count=6, freq="MS"):
    """Return a user's global dataset of 6×12 cells, with seeded values and 30% missing."""
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 1, (count, 6, 12)).astype("f4")
    values[rng.uniform(size=values.shape) < 0.3] = np.nan
    coords = {
        "time": pd.date_range(start, periods=count, freq=freq),
        "lat": np.arange(75.0, -90, -30),
        "lon": np.arange(-165.0, 180, 30),
    }
    return xr.Dataset({"aod": (tuple(coords), values)}, coords)


def simulate_cube(count=84, cadence=Cadence.MONTHLY, grid=GLOBAL_GRID, seed=1, **options):
    """Return a cube of `count` simulated periods from 2001 on."""
    return open_cube(simulate_dataset(grid, cadence, "2001", count, seed=seed, **options))


def make_grid_cube(values, cadence=Cadence.MONTHLY, start="2001-01-01", grid=None):
    """Return a cube of `values`, of shape (time, lat, lon). By default the cells are 2° wide."""
    values = np.asarray(values, np.float32)
    grid = grid or Grid(*values.shape[1:], north=20.0, west=0.0, lat_step=2.0, lon_step=2.0)
    periods = cadence.get_period(start) + np.arange(len(values))
    dataset = layout.create_empty_dataset(grid, cadence, periods)
    dataset[layout.AOT] = layout.create_variable(values, layout.AOT_ATTRS)
    return open_cube(dataset)


def make_station_cube(values, cadence=Cadence.DAILY, start="2001-01-01"):
    """Return a station cube of `values`, of shape (time,) or (time, site), marked as simulated."""
    values = np.asarray(values, np.float32).reshape(len(values), -1)
    sites = Sites.from_arrays([f"site {index}" for index in range(values.shape[1])])
    periods = cadence.get_period(start) + np.arange(len(values))
    dataset = layout.create_empty_dataset(sites, cadence, periods)
    dataset[layout.AOT] = layout.create_variable(values, layout.AOT_ATTRS, ("time", "site"))
    return open_cube(dataset.assign_attrs(simulated="true"))


def with_values(cube, values):
    """Return `cube` with its AOT replaced by `values`."""
    return cube.assign({layout.AOT: cube[layout.AOT].copy(data=np.float32(values))})


def assert_same_forecast(left, right, names=FORECAST_VARIABLES):
    """Assert that the variables `names` agree, and are not entirely missing."""
    for name in names:
        assert np.isfinite(left[name]).any()
        np.testing.assert_allclose(left[name].squeeze(), right[name].squeeze(), atol=2e-5)


def simulate_ar1_anomalies(shape, autocorrelation=0.7, seed=0):
    """Return anomalies of unit variance that follow an AR(1) process along the first axis."""
    anomalies = np.random.default_rng(seed).standard_normal(shape)
    innovation_std = (1 - autocorrelation**2) ** 0.5
    for index in range(1, shape[0]):
        anomalies[index] = (
            autocorrelation * anomalies[index - 1] + innovation_std * anomalies[index]
        )
    return anomalies


def simulate_advected_aot(days, shape, wind, seed=0):
    """Return slowly changing AOT that moves by `wind`, (south, east) cells a day, periodically."""
    anomalies = simulate_ar1_anomalies((days, *shape), 0.85, seed)
    smoothed = ndimage.gaussian_filter(anomalies, (0, 2, 2), mode="wrap")
    frames = [np.roll(frame, np.multiply(wind, day), (0, 1)) for day, frame in enumerate(smoothed)]
    return 0.2 * np.exp(0.5 * np.array(frames) / smoothed.std())


def simulate_guide(cube, lead_count=3, has_skill=True, seed=0):
    """Return daily runs of a simulated physical model that forecasts `cube`.

    With skill, a run is the truth shifted, blurred and biased, with noise that grows with the lead.
    Without skill it is only noise.
    """
    rng = np.random.default_rng(seed)
    truth = cube[layout.AOT].values
    is_spatial_axis = np.arange(truth.ndim) > 0
    forecasts = []
    for lead in range(lead_count):
        noise = ndimage.gaussian_filter(rng.standard_normal(truth.shape), 1.5 * is_spatial_axis)
        if has_skill:
            valid_indices = np.minimum(np.arange(len(truth)) + lead, len(truth) - 1)
            frames = np.nan_to_num(truth[valid_indices], nan=np.nanmean(truth))
            blurred = ndimage.gaussian_filter(frames, 0.7 * is_spatial_axis)
            shifted = ndimage.shift(blurred, 0.4 * is_spatial_axis, order=1, mode="nearest")
            signal, noise_std = 1.4 * shifted + 0.06, 0.12 + 0.04 * lead
        else:
            signal, noise_std = 0.2, 0.6
        forecasts.append(signal * np.exp(noise_std * noise / noise.std()))
    coords = {
        "forecast_reference_time": cube["time"].values,
        "forecast_period": (24 * np.arange(lead_count)).astype("m8[h]").astype("m8[ns]"),
        "lat": cube["lat"].values,
        "lon": cube["lon"].values,
    }
    return xr.Dataset({"aod550": (list(coords), np.float32(np.stack(forecasts, axis=1)))}, coords)
