"""Records that are short, patchy, spiked or unfinished. All but West Africa are simulated."""

import numpy as np
import pytest

from aerosolcast import open_cube
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, NORMAL, QUANTILE_VARIABLES
from aerosolcast.features import tiles
from tests.cubes import (
    assert_same_forecast,
    make_grid_cube,
    make_station_cube,
    simulate_advected_aot,
    simulate_ar1_anomalies,
    simulate_cube,
    with_values,
)

P05 = QUANTILE_VARIABLES[0]
P95 = QUANTILE_VARIABLES[-1]


def simulate_seasonal_values(month_count, shape=(12, 12)):
    seasonal_cycle = 0.4 + 0.2 * np.cos(np.arange(month_count) * np.pi / 6)[:, None, None]
    return seasonal_cycle * np.exp(0.25 * simulate_ar1_anomalies((month_count, *shape), 0.3))


@pytest.fixture(params=["simulated", "West Africa"])
def monthly_cube(request):
    if request.param == "simulated":
        return make_grid_cube(simulate_seasonal_values(156))
    path = request.getfixturevalue("real_data") / "modis" / "west-africa-monthly-2003-2015.nc"
    return open_cube(path).isel(lat=slice(6, 18), lon=slice(20, 32)).compute()


@pytest.mark.parametrize("model", [None, "regression"])
@pytest.mark.parametrize(("month_count", "plume_aot"), [(156, 20), (24, 5)])
def test_extreme_plume_has_a_bounded_effect_on_later_seasons(
    monthly_cube, month_count, plume_aot, model
):
    cube = monthly_cube.isel(time=slice(-month_count, None))
    values = cube[AOT].values.copy()
    values[-1, 4:8, 4:8] = plume_aot

    without_plume = cube.aot.predict(model, steps=12)[AOT]
    with_plume = with_values(cube, values).aot.predict(model, steps=12)[AOT]

    ratio = (with_plume / without_plume)[3:, 4:8, 4:8]
    assert ratio.min() > 0.6
    assert ratio.max() < 2


def test_record_of_summers_gives_no_forecast_of_winter(monthly_cube):
    is_summer = monthly_cube["time"].dt.month.isin([6, 7, 8])
    forecast = monthly_cube.where(is_summer).isel(time=slice(-4)).aot.predict(steps=12)
    is_empty = forecast[AOT].isnull().all(["lat", "lon"]).values
    assert set(forecast["time"].dt.month.values[is_empty]) == {11, 12, 1, 2, 3}
    assert "never observed their season" in forecast.attrs["notes"]


@pytest.mark.parametrize("month_count", [11, 12, 13, 24, 36])
def test_cloud_in_a_short_record_leaves_no_gaps_in_the_forecast(month_count):
    values = simulate_seasonal_values(month_count, (30, 30))
    values[np.random.default_rng(1).random(values.shape) < 0.4] = np.nan
    assert make_grid_cube(values).aot.predict("damped")[AOT].isnull().mean() < 0.01


def test_history_end_is_the_last_observed_period():
    values = simulate_seasonal_values(30)
    values[-3:] = np.nan
    forecast = make_grid_cube(values).aot.predict("damped")
    assert forecast.attrs["history_end"] == "2003-03"
    assert forecast["time"].values[0] == np.datetime64("2003-07")


def test_daily_normal_follows_the_seasonal_cycle_day_by_day():
    seasonal_cycle = 0.4 + 0.3 * np.sin(np.arange(3 * 365) * 2 * np.pi / 365)
    normal = make_station_cube(seasonal_cycle).aot.predict("climatology", steps=24)[NORMAL]
    np.testing.assert_allclose(np.diff(normal.values.ravel()), 0.3 * 2 * np.pi / 365, rtol=0.2)


def test_short_record_of_noise_shows_no_skill_against_climatology():
    noise = 0.3 * np.exp(0.3 * simulate_ar1_anomalies((110, 12, 12), 0))
    scores = make_grid_cube(noise, Cadence.EIGHT_DAY).aot.evaluate(start="2002-06").attrs
    assert abs(scores["skill_vs_climatology"]) < 0.13


@pytest.mark.parametrize("is_tiled", [False, True])
def test_small_observed_area_on_a_global_grid_gets_metrics(monkeypatch, is_tiled):
    monkeypatch.setattr(tiles, "MAX_UNTILED_CELLS", 1000 if is_tiled else 10**6)
    monkeypatch.setattr(tiles, "TILE_SIDE", 144)
    values = np.full((30, 144, 288), np.nan)
    values[:, 50:58, 203:211] = simulate_seasonal_values(30, (8, 8))
    cube = make_grid_cube(values, grid=Grid.from_global_shape(144, 288))
    metrics = cube.aot.predict("damped").attrs
    assert 0 < metrics["rmse"] < metrics["rmse_persistence"] * 1.5


def test_metrics_weight_frames_by_their_coverage():
    values = 0.3 * np.exp(0.1 * simulate_ar1_anomalies((96, 10, 10), 0))
    is_noisy = np.arange(96)[:, None, None] % 4 == 0
    noise_factors = np.where(is_noisy, np.exp(simulate_ar1_anomalies(values.shape, 0, 1)), 1)
    fully_covered = make_grid_cube(values * noise_factors)
    coverage = fully_covered["coverage"] * np.float32(np.where(is_noisy, 0.01, 1))
    barely_covered = fully_covered.assign(coverage=coverage)

    unweighted_rmse = fully_covered.aot.predict("damped").attrs["rmse"]
    assert barely_covered.aot.predict("damped").attrs["rmse"] < unweighted_rmse / 2


def test_interval_coverage_holds_in_seasons_of_high_and_low_variance():
    is_variable_season = np.arange(240) % 12 < 4
    # That season's extra anomalies are common to all cells, and have no autocorrelation.
    common_std = np.where(is_variable_season, 0.5, 0)[:, None, None]
    common_anomalies = common_std * simulate_ar1_anomalies((240, 1, 1), 0, 1)
    local_anomalies = 0.15 * simulate_ar1_anomalies((240, 8, 8), 0.8)
    cube = make_grid_cube(0.3 * np.exp(common_anomalies + local_anomalies))

    hindcast = cube.aot.evaluate(start="2008")

    is_covered = (hindcast[P05] <= hindcast["observed"]) & (hindcast["observed"] <= hindcast[P95])
    for is_in_season in (is_variable_season[84:], ~is_variable_season[84:]):
        assert 0.8 < is_covered.isel(time=is_in_season).mean() < 0.96


@pytest.fixture(scope="module")
def daily_sites():
    """Six years near 0.3, and then 26 days of a month: 1.07 at one site, unobserved at another."""
    day_count = int((np.datetime64("2007-09-27") - np.datetime64("2001-01-01")).astype(int))
    values = 0.3 * np.exp(0.4 * simulate_ar1_anomalies((day_count, 2)))
    values[-26:, 0] = 1.07
    values[-26:, 1] = np.nan
    return make_station_cube(values)


def test_observed_days_of_a_partial_period_update_the_forecast(daily_sites):
    forecast = open_cube(daily_sites, cadence="monthly").aot.predict()
    whole_months = open_cube(daily_sites.isel(time=slice(-26)), cadence="monthly")
    forecast_without_days = whole_months.aot.predict(steps=2)

    september = forecast.isel(time=0, site=0)
    assert 26 / 30 * 1.07 < september[P05] < september[AOT] < 1.07 < september[P95] < 1.25
    assert forecast[AOT][1, 0] > forecast_without_days[AOT][1, 0]
    assert_same_forecast(forecast.isel(site=1), forecast_without_days.isel(site=1))
    assert "using its first 26 day(s)" in forecast.attrs["notes"]


def test_partial_period_is_used_only_if_it_has_no_day_after_end(daily_sites):
    cube = open_cube(daily_sites, cadence="monthly")
    assert_same_forecast(cube.aot.predict(end="2007-09-26"), cube.aot.predict())
    assert_same_forecast(cube.aot.predict(end="2007-09-25"), cube.aot.predict(end="2007-08"))


@pytest.mark.parametrize("wind", [(0, 5), (0, -5), (4, 0), (-4, 0), (3, -4)])
def test_plume_is_forecast_downwind_and_across_the_date_line(wind):
    grid = Grid(48, 96, 60, -180, 2.5, 3.75)
    background = simulate_advected_aot(30, grid.shape, wind)
    # Offsets from the plume's last position, which is then rolled onto the date line.
    row_offsets = np.arange(48)[:, None] - 24
    column_offsets = np.arange(96) - 48

    def forecast_with_plume(amplitude):
        plumes = []
        for age in (2, 1, 0):
            rows, columns = row_offsets + age * wind[0], column_offsets + age * wind[1]
            plumes.append(np.exp(-(rows**2 + columns**2) / 12))
        frames = background.copy()
        frames[-3:] += amplitude * np.roll(plumes, 48, axis=-1)
        return make_grid_cube(frames, Cadence.DAILY, grid=grid).aot.predict()[AOT].values[0]

    response = np.roll(forecast_with_plume(1.5) - forecast_with_plume(0), -48, axis=-1)
    weights = response.clip(0) ** 2
    centroid = np.array([(weights * row_offsets).sum(), (weights * column_offsets).sum()])
    displacement = centroid / weights.sum()
    assert np.linalg.norm(displacement - wind) < 0.5 * np.linalg.norm(wind)


@pytest.mark.parametrize(
    ("make_cube", "span", "record_lengths"),
    [
        (lambda: simulate_cube(45, Cadence.DAILY), 1, (30, 33, 44)),
        (lambda: simulate_cube(40, Cadence.DAILY, Grid.from_global_shape(64, 128)), 1, (32, 39)),
        (
            lambda: make_station_cube(0.2 * np.exp(0.5 * simulate_ar1_anomalies((420, 3)))),
            7,
            (384, 385, 400),
        ),
    ],
    ids=["small grid", "large grid", "sites"],
)
def test_hindcast_equals_the_forecast_from_the_truncated_record(make_cube, span, record_lengths):
    cube = make_cube()
    start = cube["time"].values[record_lengths[0]]
    hindcast = cube.aot.evaluate(start=start, span=span, exceed=0.3)
    for record_length in record_lengths:
        forecast = cube.isel(time=slice(record_length)).aot.predict(span=span, exceed=0.3)
        hindcast_entry = hindcast.sel(time=forecast["time"]).squeeze("lead")
        assert_same_forecast(hindcast_entry, forecast)
        for name in forecast:
            np.testing.assert_allclose(hindcast_entry[name], forecast[name], atol=5e-4)
