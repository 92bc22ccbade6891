"""`predict` and the `forecast` command, on simulated records."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError, ModelError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, EXCEEDANCE, QUANTILE_VARIABLES
from aerosolcast.features import tiles
from aerosolcast.forecast import engine, task_building
from aerosolcast.models.forecaster import RawForecast
from tests.cubes import (
    GLOBAL_GRID,
    assert_same_forecast,
    make_grid_cube,
    simulate_cube,
    with_values,
)

MODELS = [None, "persistence", "climatology", "damped", "regression"]


@pytest.fixture(scope="module")
def cube():
    return simulate_cube()


@pytest.mark.parametrize(
    ("cadence", "period_count", "times"),
    [
        (Cadence.MONTHLY, 23, ["2002-12-01", "2003-01-01"]),
        (Cadence.EIGHT_DAY, 45, ["2001-12-27", "2002-01-01"]),
        (Cadence.DAILY, 58, ["2001-02-28", "2001-03-01"]),
    ],
)
def test_forecast_follows_the_calendar(cadence, period_count, times):
    forecast = simulate_cube(period_count, cadence).aot.predict(steps=2)
    times = np.array(times, "datetime64[ns]")
    assert (forecast.time.values == times).all()
    assert forecast.forecast_reference_time == times[0]
    assert (forecast.forecast_period.values == times - times[0]).all()


@pytest.mark.parametrize("model", MODELS)
def test_quantiles_never_cross_or_go_below_zero(cube, model):
    near_zero = with_values(cube, cube[AOT].values - 0.1)
    forecast = near_zero.aot.predict(model, steps=3)
    quantiles = forecast[list(QUANTILE_VARIABLES)].to_dataarray().values
    assert np.nanmin(quantiles) == 0
    assert np.nanmin(forecast[AOT]) >= 0
    assert np.nanmin(np.diff(quantiles, axis=0)) >= 0
    assert (np.isnan(quantiles) == np.isnan(forecast[AOT].values)).all()


def test_climatology_and_persistence_equal_their_definitions():
    values = np.repeat([0.1, 0.3, 0.8], 12)[:, None, None] * np.ones((3, 3))
    values[-1, 0, 0], values[-2, 0, 0] = np.nan, 0.55
    cube = make_grid_cube(values)
    normal = cube.aot.predict("climatology")[AOT].values.ravel()
    np.testing.assert_allclose(normal[1:], 0.4, rtol=1e-5)
    assert 0.38 < normal[0] < 0.399, "The adjacent months have a small weight."
    persistence = cube.aot.predict("persistence", steps=2)[AOT].values
    np.testing.assert_allclose(persistence[:, 0, :2], [[0.55, 0.8]] * 2, rtol=1e-5)


def test_damped_persistence_finds_the_autocorrelation():
    rng, anomalies = np.random.default_rng(0), [np.zeros((30, 30))]
    for _ in range(359):
        anomalies.append(0.6 * anomalies[-1] + rng.normal(0, 0.05, (30, 30)))
    forecast = make_grid_cube(0.5 + np.array(anomalies), start="1981").aot.predict("damped")
    slope = np.polyfit(anomalies[-1].ravel(), forecast["anomaly"].values.ravel(), 1)[0]
    assert slope == pytest.approx(0.6, abs=0.05)


def test_only_unobserved_cells_and_seasons_stay_empty():
    values = np.random.default_rng(0).uniform(0.1, 0.3, (48, 4, 4))
    values[:, 0, 0] = np.nan
    values[::12, 1, 1] = np.nan
    values[-11:, 2, 2] = np.nan
    values[-1] = np.nan
    forecast = make_grid_cube(values).aot.predict(steps=2)
    january, february = (np.argwhere(np.isnan(frame)).tolist() for frame in forecast[AOT].values)
    assert (january, february) == ([[0, 0], [1, 1]], [[0, 0]])
    assert "1 of the last 10 periods" in forecast.attrs["notes"]


@pytest.mark.parametrize("cadence", list(Cadence))
def test_ten_frames_give_a_forecast_with_notes_and_no_metrics(cadence):
    values = np.random.default_rng(0).normal(0.3, 0.03, (10, 8, 8))
    forecast = make_grid_cube(values, cadence).aot.predict()
    np.testing.assert_allclose(forecast[AOT], 0.3, atol=0.07)
    assert "no seasonal climatology" in forecast.attrs["notes"]
    assert "rmse" not in forecast.attrs
    assert "the input has 0" in forecast.attrs["metrics_absent_reason"]


@pytest.mark.parametrize("level", [0.0, 0.2])
def test_constant_record_is_forecast_as_itself(level):
    forecast = make_grid_cube(np.full((60, 1, 1), level)).aot.predict(exceed=0.5)
    assert forecast[AOT].item() == pytest.approx(level, abs=0.002)
    assert forecast[EXCEEDANCE].item() < 0.001


def test_longitude_wraps_on_a_global_grid(cube):
    rotated = with_values(cube, np.roll(cube[AOT].values, 8, axis=-1)).aot.predict()
    np.testing.assert_allclose(rotated.roll(lon=-8)[AOT], cube.aot.predict()[AOT], atol=2e-3)


@pytest.mark.parametrize("cadence", [Cadence.MONTHLY, Cadence.DAILY])
def test_tiled_forecast_matches_the_untiled_one(monkeypatch, cadence):
    cube = simulate_cube(14, cadence, Grid.from_global_shape(60, 92))
    network = copy.copy(aerosolcast.load_model())
    network.allows_blending = False  # A tiled grid is calibrated on other cells.
    expected = cube.aot.predict(network, steps=2)
    monkeypatch.setattr(tiles, "MAX_UNTILED_CELLS", 1000)
    monkeypatch.setattr(tiles, "TILE_SIDE", 32)
    monkeypatch.setattr(engine, "PASS_CELLS", 15_000)
    monkeypatch.setattr(task_building, "MAX_TASK_VALUES", 1000)
    np.testing.assert_allclose(cube.aot.predict(network, steps=2)[AOT], expected[AOT], atol=6e-3)


def test_blend_removes_the_weight_of_a_biased_network(cube):
    network = aerosolcast.load_model()
    biased_network = copy.copy(network)
    biased_network.predict = lambda features: RawForecast.from_mean(features.base * 3, features)
    forecast = cube.aot.predict(biased_network)
    assert forecast.attrs["network_weight"] < 0.05
    assert forecast.attrs["skill_vs_climatology"] > 0
    assert cube.aot.predict(network).attrs["network_weight"] > 0.25


def test_network_follows_a_volcanic_veil_with_less_bias_than_damped_persistence():
    background = simulate_cube(144, gaps=False, events=False)
    months = np.arange(144)[:, None, None] - 130
    veil = np.where(months >= 0, 0.25 * np.exp(-months.clip(0) / 14), 0)
    veil = veil * np.exp(-0.5 * (GLOBAL_GRID.lat[:, None] / 40) ** 2)
    veiled = with_values(background, background[AOT].values + veil)
    network, damped = (
        veiled.aot.evaluate(model, start="2011-12").attrs for model in (None, "damped")
    )
    assert network["skill_vs_persistence"] > 0
    assert abs(network["bias"]) < abs(damped["bias"]) / 2


def test_forecast_is_capped_at_the_saturation_value(cube):
    clipped = with_values(cube, np.minimum(cube[AOT].values * 3, 1)).assign_attrs(saturation=1.0)
    forecast = clipped.aot.predict(exceed=0.9)
    assert forecast[QUANTILE_VARIABLES[-1]].max() == 1
    assert "saturates at 1" in forecast.attrs["notes"]
    with pytest.raises(InputError, match="saturates at 1"):
        clipped.aot.predict(exceed=1.0)


def test_invalid_input_or_options_raise_an_error_that_names_the_cause(cube):
    with pytest.raises(InputError, match="needs 10 complete monthly periods, and there are 9"):
        cube.isel(time=slice(9)).aot.predict()
    with pytest.raises(InputError, match="no cell is observed"):
        with_values(cube, cube[AOT].values * np.nan).aot.predict()
    with pytest.raises(InputError, match="steps=0"):
        cube.aot.predict(steps=0)
    with pytest.raises(InputError, match="nan is not an AOT"):
        cube.aot.predict(exceed=float("nan"))
    with pytest.raises(ModelError, match=r"no such model.*climatology"):
        cube.aot.predict("climatolgy")


def test_command_writes_the_forecast_that_the_accessor_returns(cube, cli, tmp_path):
    cube.aot.to_netcdf(tmp_path / "in.nc")
    result = cli("forecast", tmp_path / "in.nc", "-o", tmp_path / "f.nc", "--steps", 2)
    assert result.status == 0
    assert "simulated" in result.out
    assert "persistence" in result.out
    assert "climatology" in result.out
    with (
        xr.open_dataset(tmp_path / "f.nc") as written,
        xr.open_dataset(tmp_path / "in.nc") as opened,
    ):
        assert_same_forecast(written, opened.aot.predict(steps=2))
        assert_same_forecast(written, opened[AOT].aot.predict(steps=2))
        assert 0 < written.attrs["rmse"] < written.attrs["rmse_persistence"]


def test_failed_forecast_leaves_no_file(cube, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    cube.isel(time=slice(5)).aot.to_netcdf(tmp_path / "short.nc")
    content = cube.aot.to_netcdf(tmp_path / "whole.nc").read_bytes()
    (tmp_path / "cut.nc").write_bytes(content[: len(content) // 2])
    paths_before = set(tmp_path.iterdir())
    for name, output in (("empty", "f.nc"), ("short.nc", "f.nc"), ("cut.nc", "f.tif")):
        result = cli("forecast", tmp_path / name, "-o", tmp_path / output)
        assert result.status == 1
        assert name in result.err
        assert not result.out
    result = cli("forecast", tmp_path / "whole.nc", "-o", tmp_path / "whole.nc")
    assert "replace the input" in result.err
    assert set(tmp_path.iterdir()) == paths_before
    assert (tmp_path / "whole.nc").read_bytes() == content


def test_help_and_forecasts_import_no_more_than_they_need(cube, tmp_path):
    def list_imported_modules(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "aerosolcast", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}

    assert not list_imported_modules("--help") & {"numpy", "xarray", "tensorflow"}
    imported = list_imported_modules(
        "forecast", cube.aot.to_netcdf(tmp_path / "in.nc"), "-o", tmp_path / "f.nc"
    )
    assert "xarray" in imported
    assert not imported & {"tensorflow", "keras"}
