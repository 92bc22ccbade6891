"""Forecasts with model guidance. The records and the guides are simulated."""

import numpy as np
import pytest

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from tests.cubes import assert_same_forecast, make_grid_cube, simulate_advected_aot, simulate_guide

START = "2001-02-05"
END = "2001-02-09"


@pytest.fixture(scope="module")
def cube():
    values = simulate_advected_aot(50, (24, 32), (0, 2))
    return make_grid_cube(values, Cadence.DAILY).assign_attrs(simulated="true")


@pytest.fixture(scope="module")
def guide(cube):
    """Three leads, with skill and a bias."""
    return simulate_guide(cube)


@pytest.fixture(scope="module")
def unguided_scores(cube):
    return cube.aot.evaluate(start=START, steps=5)


@pytest.fixture(scope="module")
def unguided_forecast(cube):
    return cube.aot.predict(end=END, steps=2)


def compute_mean_interval_width(forecast):
    return (forecast[QUANTILE_VARIABLES[-1]] - forecast[QUANTILE_VARIABLES[0]]).mean()


def test_guided_forecast_beats_the_raw_guide_and_the_unguided_one(cube, guide, unguided_scores):
    scores = cube.aot.evaluate(start=START, steps=5, guide=guide)
    assert (scores["rmse"][:3] < 0.8 * unguided_scores["rmse"][:3]).all()
    assert (scores["rmse"][:3] < scores["baseline_rmse"].sel(baseline="guide")[:3]).all()
    assert (scores["rmse"][3:] < 1.01 * unguided_scores["rmse"][3:]).all()
    np.testing.assert_allclose(scores["coverage_90"], 0.9, atol=0.04)


def test_guide_without_skill_does_not_raise_the_error(cube, unguided_scores):
    noise = simulate_guide(cube, has_skill=False)
    scores = cube.aot.evaluate(start=START, steps=5, guide=noise)
    np.testing.assert_allclose(scores["rmse"], unguided_scores["rmse"], rtol=0.01)
    assert abs(cube.aot.predict(guide=noise, end=END).attrs["guide_weight"]) < 0.1


def test_runs_that_began_after_the_issue_time_change_nothing(cube, guide):
    forecast = cube.aot.predict(guide=guide, end=END, steps=4)
    assert forecast.attrs["guide_weight"] > 0.6
    is_earlier_run = guide["forecast_reference_time"] <= forecast["forecast_reference_time"].values
    corrupted_guide = guide.where(is_earlier_run, 3.0)

    assert_same_forecast(cube.aot.predict(guide=corrupted_guide, end=END, steps=4), forecast)
    hindcast = cube.aot.evaluate(start=START, steps=2, guide=corrupted_guide)
    assert_same_forecast(hindcast.sel(time="2001-02-11", lead=2), forecast.isel(time=1))


def test_guide_changes_only_the_cells_that_it_covers(cube, guide, unguided_forecast):
    west, east = {"lon": slice(16)}, {"lon": slice(16, None)}
    forecast = cube.aot.predict(end=END, steps=2, guide=guide.isel(west))
    assert_same_forecast(forecast.isel(east), unguided_forecast.isel(east))
    unguided_width = compute_mean_interval_width(unguided_forecast.isel(west))
    assert compute_mean_interval_width(forecast.isel(west)) < 0.8 * unguided_width


def test_outdated_guide_gives_the_unguided_forecast_and_a_note(cube, guide, unguided_forecast):
    outdated_guide = guide.isel(forecast_reference_time=slice(20))
    forecast = cube.aot.predict(end=END, steps=2, guide=outdated_guide)
    assert_same_forecast(forecast, unguided_forecast)
    assert forecast.attrs["guide_weight"] == 0
    assert "no run for these dates" in forecast.attrs["notes"]


def test_single_run_gets_the_prior_weight_and_decays_beyond_its_end(cube, guide):
    run = guide.sel(forecast_reference_time=["2001-02-10"]) + 1
    forecast = cube.aot.predict(end=END, steps=8, guide=run)
    assert forecast.attrs["guide_weight"] == pytest.approx(0.3)
    assert "prior of 0.3" in forecast.attrs["notes"]
    increments = forecast[AOT] - cube.aot.predict(end=END, steps=8)[AOT]
    mean_increments = increments.mean(["lat", "lon"]).values
    np.testing.assert_allclose(mean_increments[3:] / mean_increments[2:-1], 0.6, atol=0.01)
