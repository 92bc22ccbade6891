"""Tercile and exceedance probabilities, spans and sites, on simulated series."""

import numpy as np
import pytest

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT, NORMAL, QUANTILE_VARIABLES, TERCILE_PROBABILITIES
from tests.cubes import assert_same_forecast, make_station_cube, simulate_ar1_anomalies


@pytest.fixture(scope="module")
def cube():
    """Thirty years of months at 40 sites."""
    seasonal_cycle = 0.4 + 0.1 * np.cos(np.arange(360) * np.pi / 6)[:, None]
    values = seasonal_cycle * np.exp(0.3 * simulate_ar1_anomalies((360, 40)))
    return make_station_cube(values, Cadence.MONTHLY)


@pytest.fixture(scope="module")
def forecast_with_two_thresholds(cube):
    return cube.aot.predict(exceed=[0.6, 0.4])


def compute_mean_interval_width(forecast):
    return (forecast[QUANTILE_VARIABLES[-1]] - forecast[QUANTILE_VARIABLES[0]]).mean()


def test_variables_are_in_the_documented_order(forecast_with_two_thresholds):
    assert list(forecast_with_two_thresholds) == [
        AOT,
        *QUANTILE_VARIABLES,
        "anomaly",
        "exceedance_probability",
        "normal",
        *TERCILE_PROBABILITIES,
        "normal_exceedance_probability",
        "normal_lower",
        "normal_upper",
    ]


def test_several_thresholds_add_a_sorted_dimension(cube, forecast_with_two_thresholds):
    forecast = forecast_with_two_thresholds
    assert forecast["threshold"].values.tolist() == [0.4, 0.6]
    expected = cube.aot.predict(exceed=0.6)
    for name in (layout.EXCEEDANCE, layout.NORMAL_EXCEEDANCE):
        assert forecast[name].dims == ("threshold", "time", "site")
        np.testing.assert_allclose(forecast[name].sel(threshold=0.6), expected[name])


def test_anomaly_is_the_mean_minus_the_normal(forecast_with_two_thresholds):
    forecast = forecast_with_two_thresholds
    np.testing.assert_allclose(forecast[AOT] - forecast[NORMAL], forecast["anomaly"], atol=1e-6)


@pytest.mark.parametrize("span", [1, 3])
def test_climatological_variables_match_the_seasons_observed_frequencies(cube, span):
    forecast = cube.aot.predict(span=span, exceed=0.55).isel(time=0)
    season_means = cube[AOT].values.reshape(30, 12, -1)[:, :span].mean(axis=1)
    for name, level in zip(layout.NORMAL_BOUNDS, (1 / 3, 2 / 3), strict=True):
        assert (season_means < forecast[name].values).mean() == pytest.approx(level, abs=0.03)
    climatological_probability = forecast[layout.NORMAL_EXCEEDANCE].mean()
    assert climatological_probability == pytest.approx((season_means > 0.55).mean(), abs=0.03)
    np.testing.assert_allclose(sum(forecast[name] for name in TERCILE_PROBABILITIES), 1, atol=1e-6)


@pytest.mark.parametrize("span", [1, 3])
def test_upper_tercile_probability_is_reliable(cube, span):
    hindcast = cube.aot.evaluate(start="2015", span=span)
    is_above_normal = hindcast["observed"] > hindcast["normal_upper"]
    probability = hindcast["probability_above_normal"]
    for lower_edge, upper_edge in ((0, 0.2), (0.2, 0.4), (0.4, 0.6), (0.6, 1)):
        is_in_bin = (lower_edge <= probability) & (probability < upper_edge)
        assert abs((is_above_normal - probability).where(is_in_bin).mean()) < 0.06
    assert 0.86 < hindcast.attrs["coverage_90"] < 0.94


def test_span_is_the_mean_of_its_periods_with_a_narrower_interval(cube):
    seasonal = cube.aot.predict("climatology", span=3, steps=2)
    averaged_monthly = cube.aot.predict("climatology", steps=6).coarsen(time=3).mean()

    bounds = seasonal["time_bnds"].values.astype("M8[M]").astype(str).tolist()
    assert bounds == [["2031-01", "2031-04"], ["2031-04", "2031-07"]]
    np.testing.assert_allclose(seasonal[AOT], averaged_monthly[AOT], rtol=1e-5)
    monthly_width = compute_mean_interval_width(averaged_monthly)
    assert 0.75 < compute_mean_interval_width(seasonal) / monthly_width < 0.97


def test_steps_times_span_is_limited(cube):
    with pytest.raises(InputError, match="reach past 120 periods"):
        cube.aot.predict(span=12, steps=11)


def test_end_equals_truncating_the_record(cube):
    truncated_cube = cube.sel(time=slice("2020-06"))
    assert_same_forecast(cube.aot.predict(end="2020-06"), truncated_cube.aot.predict())


def test_order_of_sites_changes_no_mean(cube):
    order = np.random.default_rng(0).permutation(40)
    expected = cube.aot.predict(steps=2).isel(site=order)
    assert_same_forecast(cube.isel(site=order).aot.predict(steps=2), expected, [AOT])


def test_site_has_about_the_same_error_alone_as_among_others(cube):
    def compute_first_site_rmse(sites):
        hindcast = sites.aot.evaluate(start="2020").isel(site=0)
        return float(((hindcast[AOT] - hindcast["observed"]) ** 2).mean() ** 0.5)

    expected = compute_first_site_rmse(cube)
    assert compute_first_site_rmse(cube.isel(site=[0])) == pytest.approx(expected, rel=0.05)
