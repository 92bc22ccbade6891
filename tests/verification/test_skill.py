"""Lower bounds of forecast skill on real data, over dates that training has not seen."""

import numpy as np
import pytest

from aerosolcast import open_cube
from aerosolcast.core.layout import AOT, OBSERVED, QUANTILE_VARIABLES, TERCILE_PROBABILITIES
from aerosolcast.outputs import report
from aerosolcast.sources.simulator.sensor import (
    add_retrieval_noise,
    generate_correlated_noise,
    sample_shifted_gap_masks,
)
from tests.cubes import with_values
from tools.pretraining.dataset import read_gap_mask

CAMS_TEST_START = "2026-07-20"
DUST_SEASON_MONTHS = [12, 1, 2, 3, 4]  # In West Africa.
# The RMSE of a simple method: a 31-day normal plus a fitted fraction of the last anomaly.
REFERENCE_RMSE_BY_STATION = {
    "Alta_Floresta": 0.1738,
    "CEILAP-BA": 0.0882,
    "Mexico_City": 0.1618,
    "Rio_Branco": 0.1632,
    "Tucson": 0.0977,
}


@pytest.fixture(scope="module")
def merra2(real_data):
    return open_cube(real_data / "merra2-monthly").persist()


@pytest.fixture(scope="module")
def west_africa(real_data):
    return open_cube(real_data / "modis" / "west-africa-monthly-2003-2015.nc").persist()


@pytest.fixture(scope="module")
def cams(real_data):
    return open_cube(real_data / "cams", grid=(144, 288)).persist()


def test_daily_hindcast_meets_rmse_and_coverage_bounds(cams):
    scores = cams.aot.evaluate(start=CAMS_TEST_START, steps=3, keep_forecasts=False)

    assert scores.attrs["sample"] == "out of sample"
    assert (scores["rmse"] <= [0.0615, 0.0755, 0.0805]).all()
    assert (scores["coverage_90"] > 0.86).all()
    assert (scores["coverage_90"] < 0.94).all()


@pytest.mark.parametrize("noise_level", [0.2, 0.6])
def test_network_beats_regression_under_simulated_cloud_and_noise(cams, noise_level):
    rng = np.random.default_rng(0)
    coarse_cube = open_cube(cams, grid=(72, 144))
    noisy_values = add_retrieval_noise(coarse_cube[AOT].values, noise_level, 2, rng)
    is_cloudy = generate_correlated_noise(noisy_values.shape, 2, rng) > 0
    degraded_cube = with_values(coarse_cube, np.where(is_cloudy, np.nan, noisy_values))

    scores = degraded_cube.aot.evaluate(start=CAMS_TEST_START)

    assert scores["skill"].sel(baseline="regression") > 0


def test_single_station_forecasts_beat_reference_method(real_data):
    stations = open_cube(real_data / "stations" / "aeronet-long.nc")
    network_ratios = []
    damped_ratios = []
    for name, reference_rmse in REFERENCE_RMSE_BY_STATION.items():
        scores = stations.sel(site=[name]).aot.evaluate(start="2017", end="2020").attrs
        assert scores["sample"] == "out of sample"
        assert 0.86 < scores["coverage_90"] < 0.94
        network_ratios.append(scores["rmse"] / reference_rmse)
        damped_ratios.append(scores["rmse_damped"] / reference_rmse)

    assert np.mean(network_ratios) <= 0.98
    assert np.mean(damped_ratios) <= 1


@pytest.mark.parametrize(
    ("cube_fixture", "start", "max_rmse", "max_pinball_loss"),
    [("merra2", "2015", 0.0401, 0.00694), ("west_africa", "2013", 0.1219, 0.0258)],
)
def test_monthly_hindcast_beats_baselines(request, cube_fixture, start, max_rmse, max_pinball_loss):
    scores = request.getfixturevalue(cube_fixture).aot.evaluate(start=start, steps=3)

    assert scores.attrs["sample"] == "out of sample"
    assert scores.attrs["rmse"] <= max_rmse
    assert scores.attrs["pinball_loss"] <= max_pinball_loss
    assert 0.87 <= scores.attrs["coverage_90"] <= 0.93
    assert (scores["skill"].sel(baseline="climatology") >= 0).all()
    assert scores.attrs["ranked_probability_skill_score"] > 0
    total_probability = sum(scores[name] for name in TERCILE_PROBABILITIES)
    np.testing.assert_allclose(total_probability.max(), 1, atol=1e-5)


@pytest.mark.parametrize(("model", "start"), [("regression", "2010"), (None, "2013")])
@pytest.mark.parametrize(
    ("is_by_country", "min_coverage", "max_coverage"), [(False, 0.83, 0.95), (True, 0.8, 0.96)]
)
def test_interval_coverage_is_near_nominal_in_and_outside_dust_season(
    west_africa, model, start, is_by_country, min_coverage, max_coverage
):
    places = f"{report.__path__[0]}/countries.geojson" if is_by_country else None

    hindcast = west_africa.aot.evaluate(model, start=start, places=places)

    observed = hindcast[OBSERVED]
    p05, p95 = hindcast[QUANTILE_VARIABLES[0]], hindcast[QUANTILE_VARIABLES[-1]]
    is_covered = ((p05 <= observed) & (observed <= p95)).where((observed + p05).notnull())
    is_dust_season = hindcast["time"].dt.month.isin(DUST_SEASON_MONTHS).values
    assert min_coverage <= is_covered.isel(time=is_dust_season).mean() <= max_coverage
    assert min_coverage <= is_covered.isel(time=~is_dust_season).mean() <= max_coverage


def test_network_beats_damped_persistence_under_real_gaps(merra2, real_data):
    gap_mask = read_gap_mask(next((real_data / "neo").glob("*.TIFF")))
    is_gap = sample_shifted_gap_masks(gap_mask, merra2[AOT].shape, np.random.default_rng(1))
    assert is_gap.mean() > 0.5
    masked_cube = with_values(merra2, np.where(is_gap, np.nan, merra2[AOT]))

    scores = masked_cube.aot.evaluate(start="2015")

    assert scores["skill_low"].sel(baseline="damped") > 0


def test_hindcast_of_training_years_is_marked_in_sample(merra2, west_africa):
    assert merra2.aot.evaluate(start="2012-12", end="2013").attrs["sample"] == "in sample"
    coarse_cube = open_cube(west_africa, grid="13x23")
    assert coarse_cube.aot.evaluate(start="2012", end="2012").attrs["sample"] == "in sample"


def test_forecast_metrics_exclude_training_years(merra2):
    assert merra2.aot.predict(end="2014").attrs["metrics_period"] == "2013-01 to 2014-12"
    assert "trained on" in merra2.aot.predict(end="2011").attrs["metrics_absent_reason"]


def test_january_forecast_is_high_over_west_africa_and_low_over_pacific(merra2):
    tropics = merra2.aot.predict()[AOT].sel(time="2020-01-01", lat=slice(14, 2))

    assert tropics.sel(lon=slice(-10, 15)).mean() > 0.35
    assert tropics.sel(lon=slice(-160, -135)).mean() < 0.15
