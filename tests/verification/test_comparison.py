"""`evaluate` with several models, stations, places, spans and model guidance."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import aerosolcast
from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, EXCEEDANCE, OBSERVED, QUANTILE_VARIABLES
from aerosolcast.forecast import task_building
from tests.cubes import FORECAST_VARIABLES, assert_same_forecast, make_grid_cube, simulate_cube

GRID = Grid(6, 8, 30.0, -20.0, 5.0, 5.0)
SCORE_NAMES = ["pairs", "rmse", "bias", "coverage_90", "pinball_loss", "brier_score", "rmse_map"]
START = "2004-03"


@pytest.fixture(scope="module")
def cube():
    return simulate_cube(44, grid=GRID, events=False).compute()


@pytest.fixture
def use_small_tasks(monkeypatch):
    """Split the grid among several tasks, so that their partial results must be combined."""
    monkeypatch.setattr(task_building, "MAX_TASK_VALUES", 20)


def make_guide(values, issue_dates):
    """Return model guidance with one lead, from `values` on (issue date, lat, lon)."""
    coords = {
        "forecast_reference_time": issue_dates,
        "forecast_period": pd.to_timedelta([0], "h"),
        "lat": GRID.lat,
        "lon": GRID.lon,
    }
    return xr.DataArray(values[:, None], coords, list(coords), name="aod550")


def assert_same_scores(actual, expected, names=SCORE_NAMES):
    for name in names:
        assert np.isfinite(actual[name]).any()
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("span", [1, 3])
def test_evaluate_scores_equal_verify_scores_of_its_hindcast(cube, span):
    hindcast = cube.aot.evaluate("damped", start=START, steps=2, span=span, exceed=[0.2, 0.4])

    assert hindcast[EXCEEDANCE].dims == ("threshold", "lead", "time", "lat", "lon")
    assert hindcast["event"].values.tolist()[2:] == ["above normal", "above 0.2", "above 0.4"]
    assert_same_scores(hindcast, hindcast.aot.verify(cube))
    first_step_frames = cube[AOT].sel(time=slice(START, None))[:span]
    np.testing.assert_allclose(
        hindcast[OBSERVED][0].where(first_step_frames.notnull().all("time")),
        first_step_frames.mean("time", skipna=False),
        rtol=1e-5,
    )
    forecast = cube.aot.predict("damped", steps=2, span=span, end="2004-02")
    assert_same_forecast(hindcast.sel(lead=2, time=forecast.time[1]), forecast.isel(time=1))


def test_model_scores_in_comparison_equal_its_scores_alone(cube):
    comparison = cube.aot.evaluate(["regression", "shipped"], start=START)
    shipped = cube.aot.evaluate(start=START)

    for name in ("rmse", "rmse_low", "coverage_90", "ranked_probability_skill_score"):
        actual = comparison[f"model_{name}"].sel(model="shipped")
        np.testing.assert_allclose(actual, shipped[name], rtol=1e-4)
    against_shipped = comparison.sel(lead=1, baseline="shipped")
    expected_skill = 1 - (against_shipped["rmse"] / shipped["rmse"]) ** 2
    np.testing.assert_allclose(against_shipped["skill"], expected_skill, atol=1e-4)
    assert against_shipped["skill_low"] < against_shipped["skill"] < against_shipped["skill_high"]


def test_duplicate_model_is_rejected(cube):
    with pytest.raises(InputError, match="given twice"):
        cube.aot.evaluate(["damped", "Damped"], start=START)


@pytest.mark.usefixtures("use_small_tasks")
def test_offset_of_stations_is_reported_as_satellite_bias(cube, cli, tmp_path):
    offset = 0.1
    positions = {"lat": xr.Variable("site", [27.0, 3.0]), "lon": xr.Variable("site", [-19.0, 16.0])}
    cells = cube[AOT].sel(positions, method="nearest").reset_coords(drop=True)
    daily_aot = cells.reindex(time=pd.date_range(START, "2004-08-31"), method="ffill") + offset
    stations = daily_aot.assign_coords(**positions, site=["Ifni", "Bangui"]).rename("aod")
    stations_path = tmp_path / "stations.csv"
    stations.to_dataframe().to_csv(stations_path)
    cube_path = cube.aot.to_netcdf(tmp_path / "cube.nc")
    options = ("--start", START, "--model", "damped", "--exceed", 0.3, "--json")
    outputs = ("-o", tmp_path / "hindcast.nc", "-o", tmp_path / "scores.png")

    result = cli("evaluate", cube_path, "--against", stations_path, *options, *outputs)

    printed = json.loads(result.out)
    grid_hindcast = cube.aot.evaluate("damped", start=START, exceed=0.3)
    errors = (grid_hindcast[AOT] - grid_hindcast[OBSERVED]).sel(positions, method="nearest")
    expected_rmse = float(((errors - offset) ** 2).mean()) ** 0.5
    assert errors.count() > 6
    assert printed["pairs"] == errors.count()
    assert printed["satellite_pairs"] == errors.count()
    assert printed["satellite_bias"] == pytest.approx(-offset, abs=1e-6)
    assert printed["bias_vs_satellite"] == pytest.approx(float(errors.mean()), abs=1e-6)
    assert printed["rmse"] == pytest.approx(expected_rmse, abs=1e-6)
    assert printed["leads"][0]["places"]["Ifni"]["pairs"] == errors[..., 0].count()
    assert_same_scores(
        xr.load_dataset(tmp_path / "hindcast.nc"),
        grid_hindcast.aot.verify(stations_path),
        [*SCORE_NAMES, "satellite_bias", OBSERVED, AOT],
    )


@pytest.mark.usefixtures("use_small_tasks")
def test_hindcast_for_places_equals_forecast_for_places(cube):
    places = [(14.7, -17.4), shapely.box(-10, 5, 10, 20)]

    hindcast = cube.aot.evaluate("damped", start=START, places=places, exceed=0.3)

    forecast = cube.aot.predict("damped", end="2004-05", places=places, exceed=0.3)
    names = [*FORECAST_VARIABLES, *layout.TERCILE_PROBABILITIES, EXCEEDANCE]
    assert_same_forecast(hindcast.sel(time=forecast.time), forecast, names)
    assert hindcast.attrs["range_pairs"] == hindcast.attrs["pairs"]
    errors = (hindcast[AOT] - hindcast[OBSERVED]).sel(time="2004-06").squeeze("time")
    verified = forecast.aot.verify(cube, places=places)
    np.testing.assert_allclose(verified["bias_map"], errors, atol=1e-5)
    with pytest.raises(InputError, match="forecast for regions"):
        forecast.aot.verify(cube)


def test_raw_guide_is_scored_as_baseline_on_dates_with_runs():
    values = np.random.default_rng(0).uniform(0.2, 0.6, (40, *GRID.shape))
    cube = make_grid_cube(values, Cadence.DAILY, grid=GRID)
    guide = make_guide(values[20:35] + 0.25, cube.time.values[20:35])

    guided = cube.aot.evaluate(start="2001-01-31", guide=guide).sel(lead=1)

    raw_guide = guided.sel(baseline="guide")
    assert raw_guide["baseline_rmse"] == pytest.approx(0.25, abs=1e-5)
    assert raw_guide["baseline_pairs"] == 5 * 48
    assert guided["pairs"] == 10 * 48
    unguided = cube.aot.evaluate(start="2001-01-31").sel(lead=1)
    np.testing.assert_allclose(guided["baseline_rmse"][:4], unguided["baseline_rmse"], rtol=1e-4)
    assert guided["rmse"] < unguided["rmse"]


def test_guide_narrows_regional_interval_in_forecast_and_hindcast():
    def compute_interval_width(forecast):
        return (forecast[QUANTILE_VARIABLES[-1]] - forecast[QUANTILE_VARIABLES[0]]).item()

    rng = np.random.default_rng(0)
    values = rng.uniform(0.2, 0.6, (61, 1, 1)) + rng.normal(0, 0.01, (61, *GRID.shape))
    cube = make_grid_cube(values, Cadence.DAILY, grid=GRID)
    guide = make_guide(1.3 * values, cube.time.values)
    options = {"places": {"Box": shapely.box(-20, 10, 0, 30)}, "exceed": [0.3, 0.5]}

    unguided = cube.aot.predict("damped", end="2001-03-01", **options)
    guided = cube.aot.predict("damped", end="2001-03-01", guide=guide, **options)
    hindcast = cube.aot.evaluate("damped", start="2001-03-02", guide=guide, **options)

    assert compute_interval_width(guided) < 0.5 * compute_interval_width(unguided)
    assert_same_forecast(hindcast, guided, [*FORECAST_VARIABLES, EXCEEDANCE])
    with pytest.raises(InputError, match="forecast for regions"):
        hindcast.aot.verify(cube)


def test_station_cube_is_evaluated_at_its_sites(cube):
    series = cube[AOT].isel(lat=2, lon=[1, 5]).rename(lon="site").reset_coords(drop=True)
    stations = aerosolcast.open_cube(series.assign_coords(site=["a", "b"]))

    hindcast = stations.aot.evaluate("persistence", start=START)

    assert hindcast[AOT].dims == ("lead", "time", "site")
    errors = hindcast[AOT] - hindcast[OBSERVED]
    is_within_envelope = abs(errors) <= 0.05 + 0.15 * hindcast[OBSERVED]
    expected = float(is_within_envelope.sum() / errors.count())
    assert hindcast.attrs["within_envelope"] == pytest.approx(expected)
