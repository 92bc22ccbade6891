"""`evaluate` of one model on its own grid: causality, scores and the command."""

import json

import numpy as np
import pytest
import scores
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, EXCEEDANCE, QUANTILE_LEVELS, QUANTILE_VARIABLES
from aerosolcast.features import tiles
from aerosolcast.forecast import engine, tile_state
from aerosolcast.forecast.evaluation import evaluate_and_forecast
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.models.anomaly.anomaly_network import AnomalyNetwork
from tests.cubes import (
    FORECAST_VARIABLES,
    assert_same_forecast,
    make_grid_cube,
    simulate_cube,
    with_values,
)

START = "2005-06"


@pytest.fixture(scope="module")
def cube():
    return simulate_cube(events=False)


@pytest.fixture(scope="module")
def hindcast(cube):
    return cube.aot.evaluate(start=START, steps=3, exceed=0.3)


@pytest.fixture(scope="module")
def observed(cube, hindcast):
    return cube[AOT].sel(time=hindcast.time).compute()


@pytest.fixture(scope="module")
def area_weights(cube):
    return np.cos(np.deg2rad(cube.lat))


@pytest.mark.parametrize(("lead", "index"), [(1, 53), (3, 53), (1, 59), (1, 60), (2, 73), (3, 83)])
def test_hindcast_equals_forecast_from_truncated_input(cube, hindcast, lead, index):
    forecast = cube.isel(time=slice(index - lead + 1)).aot.predict(steps=lead, exceed=0.3)

    entry = hindcast.sel(lead=lead, time=cube.time[index])
    assert_same_forecast(entry, forecast.isel(time=-1))
    np.testing.assert_allclose(entry[EXCEEDANCE], forecast[EXCEEDANCE][-1], atol=1e-3)


@pytest.mark.parametrize("model", [None, "regression"])
def test_hindcast_equals_forecast_on_sampled_and_tiled_grid(model, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_UNTILED_CELLS", 1000)
    monkeypatch.setattr(tiles, "TILE_SIDE", 40)
    cube = simulate_cube(56, Cadence.EIGHT_DAY, Grid.from_global_shape(36, 72))
    forecast = cube.isel(time=slice(54)).aot.predict(model)
    monkeypatch.setattr(engine, "PASS_CELLS", 1)

    hindcast = cube.aot.evaluate(model, start="2002-02-20")

    assert_same_forecast(hindcast.sel(time=forecast.time), forecast)
    assert "sample of" in forecast.attrs["metrics_data"]


def test_reforecast_and_hindcast_of_one_date_share_encoder_output(monkeypatch):
    cube = simulate_cube(40, Cadence.DAILY, Grid.from_global_shape(48, 96))
    forecast = cube.isel(time=slice(37)).aot.predict(steps=2)
    run_encoder = AnomalyNetwork._run_encoder
    encoded_periods = []

    def record_periods(network, context):
        encoded_periods.extend(context.issue_periods.tolist())
        return run_encoder(network, context)

    monkeypatch.setattr(AnomalyNetwork, "_run_encoder", record_periods)
    monkeypatch.setattr(tile_state, "BATCH_VALUES", 1)

    hindcast = cube.aot.evaluate(start="2001-01-25", steps=2)

    assert len(encoded_periods) > 30
    assert len(set(encoded_periods)) == len(encoded_periods)
    assert_same_forecast(hindcast.sel(lead=2, time=forecast.time[1]), forecast.isel(time=1))


def test_one_pass_gives_results_of_both_evaluate_and_predict(cube, hindcast):
    options = ForecastOptions(steps=3, exceed=0.3)

    actual_hindcast, actual_forecast = evaluate_and_forecast(cube, options, START)

    assert_same_forecast(actual_hindcast, hindcast)
    assert actual_hindcast.attrs["rmse"] == pytest.approx(hindcast.attrs["rmse"])
    assert EXCEEDANCE not in actual_hindcast
    expected_forecast = cube.aot.predict(steps=3, exceed=0.3)
    assert_same_forecast(actual_forecast, expected_forecast)
    np.testing.assert_allclose(
        actual_forecast[EXCEEDANCE], expected_forecast[EXCEEDANCE], atol=1e-3
    )


def test_frames_after_issue_date_do_not_affect_forecast(cube, hindcast):
    first_altered_index = 70
    values = cube[AOT].values.copy()
    altered_frames = values[first_altered_index:]
    altered_frames[:] = np.random.default_rng(0).uniform(0, 3, altered_frames.shape)

    altered = with_values(cube, values).aot.evaluate(start=START, steps=3)

    for lead in (1, 2, 3):
        first_affected_index = first_altered_index + lead
        unaffected = {"lead": lead, "time": slice(None, cube.time.values[first_affected_index - 1])}
        xr.testing.assert_equal(
            altered[FORECAST_VARIABLES].sel(unaffected),
            hindcast[FORECAST_VARIABLES].sel(unaffected),
        )
        affected = {"lead": lead, "time": cube.time.values[first_affected_index]}
        assert not altered[AOT].sel(affected).equals(hindcast[AOT].sel(affected))


def test_scores_equal_hand_computed_values():
    values = np.full((12, 2, 1), 0.2)
    values[10, :, 0] = (0.5, 0.1)
    values[11, :, 0] = (0.5, np.nan)
    cube = make_grid_cube(values, grid=Grid(2, 1, 90.0, 0.0, 60.0, 60.0))

    attrs = cube.aot.evaluate("persistence", start="2001-11").attrs

    # The errors are -0.3 and 0 at 60°N, with weight 0.5, and 0.1 on the equator.
    assert attrs["rmse"] == pytest.approx((0.055 / 2) ** 0.5)
    assert attrs["mae"] == pytest.approx(0.25 / 2)
    assert attrs["bias"] == pytest.approx(-0.05 / 2)
    assert attrs["euclidean_distance"] == pytest.approx(0.1**0.5 / 2)
    assert attrs["cosine_similarity"] == pytest.approx((0.12 / (0.08 * 0.26) ** 0.5 + 1) / 2)


@pytest.mark.parametrize(
    ("name", "compute_metric"),
    [
        ("rmse", scores.continuous.rmse),
        ("mae", scores.continuous.mae),
        ("bias", scores.continuous.additive_bias),
    ],
)
def test_streamed_errors_equal_scores_package(
    hindcast, observed, area_weights, name, compute_metric
):
    by_lead = compute_metric(hindcast[AOT], observed, preserve_dims=["lead"], weights=area_weights)
    by_cell = compute_metric(hindcast[AOT], observed, reduce_dims=["time"])

    np.testing.assert_allclose(hindcast[name], by_lead, rtol=1e-4)
    np.testing.assert_allclose(hindcast[f"{name}_map"], by_cell, atol=1e-5)


def test_streamed_pinball_loss_equals_scores_package(hindcast, observed, area_weights):
    losses = [
        scores.continuous.quantile_score(
            hindcast[name], observed, level, preserve_dims=["lead"], weights=area_weights
        )
        for name, level in zip(QUANTILE_VARIABLES, QUANTILE_LEVELS, strict=True)
    ]

    np.testing.assert_allclose(hindcast["pinball_loss"], np.mean(losses, axis=0), rtol=1e-4)


def test_streamed_anomaly_correlation_equals_direct_computation(hindcast, observed, area_weights):
    def compute_mean(values):
        return values.weighted(area_weights).mean(["time", "lat", "lon"])

    normal = hindcast[AOT] - hindcast["anomaly"]
    observed_anomaly = observed - normal
    forecast_anomaly = hindcast["anomaly"].where(observed_anomaly.notnull())
    norm = np.sqrt(compute_mean(forecast_anomaly**2) * compute_mean(observed_anomaly**2))
    expected = compute_mean(forecast_anomaly * observed_anomaly) / norm

    np.testing.assert_allclose(hindcast["anomaly_correlation"], expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["persistence", "climatology", "damped", "regression"])
def test_baseline_scores_equal_its_scores_as_model(cube, hindcast, name):
    as_model = cube.aot.evaluate(name, start=START, steps=3)

    as_baseline = hindcast.sel(baseline=name)
    expected_skill = 1 - (hindcast["rmse"] / as_model["rmse"]) ** 2
    np.testing.assert_allclose(as_baseline["baseline_rmse"], as_model["rmse"], rtol=1e-4)
    np.testing.assert_allclose(as_baseline["skill"], expected_skill, atol=1e-4)
    assert (as_baseline["skill_low"] < as_baseline["skill"]).all()
    assert (as_baseline["skill"] < as_baseline["skill_high"]).all()


def test_quantiles_and_probabilities_are_calibrated(hindcast, observed):
    np.testing.assert_allclose(hindcast["share_below"], [QUANTILE_LEVELS] * 3, atol=0.06)
    probabilities = hindcast[EXCEEDANCE].sel(lead=1).where(observed.notnull())
    outcomes = (observed > 0.3).where(probabilities.notnull())
    assert float(probabilities.mean()) == pytest.approx(float(outcomes.mean()), rel=0.2)


def test_intervals_widen_with_lead_for_autocorrelated_anomalies():
    rng = np.random.default_rng(0)
    innovation_std = 0.04
    anomalies = [np.zeros((12, 12))]
    for _ in range(239):
        anomalies.append(0.8 * anomalies[-1] + rng.normal(0, innovation_std, (12, 12)))

    forecast = make_grid_cube(0.5 + np.array(anomalies)).aot.predict(steps=6)

    interval_widths = forecast[QUANTILE_VARIABLES[-1]] - forecast[QUANTILE_VARIABLES[0]]
    mean_widths = interval_widths.mean(["lat", "lon"]).values
    assert mean_widths[0] < mean_widths[1] < mean_widths[5]
    assert mean_widths[0] == pytest.approx(2 * 1.645 * innovation_std, rel=0.2)


def test_early_start_is_clipped_to_first_full_window(cube):
    hindcast = cube.aot.evaluate("damped", start="1990", end="2002", steps=2)

    assert hindcast.attrs["metrics_period"] == "2001-11 to 2002-12"
    second_lead = hindcast[AOT].sel(lead=2)
    assert second_lead[0].isnull().all()
    assert second_lead[1].notnull().any()


def test_start_after_last_period_is_rejected(cube):
    with pytest.raises(InputError, match="last to be used is 2007-12"):
        cube.aot.evaluate(start="2008")


def test_command_prints_scores_and_writes_hindcast(cube, hindcast, cli, tmp_path):
    command = ("evaluate", cube.aot.to_netcdf(tmp_path / "cube.nc"), "--start", START)
    output_path = tmp_path / "hindcast.nc"

    printed = json.loads(cli(*command, "--steps", 3, "--json", "-o", output_path).out)

    assert printed["rmse"] == pytest.approx(hindcast.attrs["rmse"])
    assert printed["leads"][0]["rmse"] == printed["rmse"]
    expected_skill = hindcast["skill"].sel(lead=3, baseline="damped").item()
    assert printed["leads"][2]["skill"]["damped"] == pytest.approx(expected_skill)
    assert printed["in_sample"] is False
    with xr.open_dataset(output_path) as written:
        assert written[AOT].dims == ("lead", "time", "lat", "lon")
        assert_same_forecast(written, hindcast)
    assert f"{hindcast.attrs['rmse']:.5f}" in cli(*command).out
