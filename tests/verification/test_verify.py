"""`verify`: matching issued forecasts with observations, and scoring them."""

import json

import numpy as np
import pandas as pd
import pytest
import scores
import shapely
import xarray as xr

import aerosolcast
from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, EXCEEDANCE, QUANTILE_VARIABLES
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.verification import matching
from tests.cubes import make_grid_cube

GRID = Grid(2, 2, 90.0, 0.0, 60.0, 60.0)  # Its rows are at 60°N, with weight 0.5, and at 0°.
POSITIONS = {"north": (50, 10), "south": (-5, 100), "outside": (0, -60)}
TWO_SITES = Sites.from_arrays(["north", "south"], [50, -5], [10, 100])
MEANS = np.array([[[0.2, 0.3], [0.4, 0.5]]])
QUANTILE_OFFSETS = (-0.1, -0.04, 0, 0.04, 0.1)


def make_forecast(
    means=MEANS, start="2020-01-01", cadence=Cadence.MONTHLY, space=GRID, span=1, **variables
):
    """Return a forecast whose 90% interval is its mean ± 0.1, and whose normal is 0.3."""
    means = np.asarray(means, np.float32)
    periods = cadence.get_period(start) + span * np.arange(len(means))
    forecast = layout.create_empty_dataset(space, cadence, periods, span)
    variables |= {AOT: means, "anomaly": means - 0.3}
    for name, offset in zip(QUANTILE_VARIABLES, QUANTILE_OFFSETS, strict=True):
        variables[name] = means + offset
    for name, values in variables.items():
        values = np.broadcast_to(np.float32(values), means.shape)
        attrs = {"threshold": 0.35} if name == EXCEEDANCE else {}
        forecast[name] = layout.create_variable(values, attrs, ("time", *space.dims))
    forecast.coords["forecast_reference_time"] = forecast["time"].values[0]
    forecast.attrs["model"] = "damped"
    if span > 1:
        forecast.attrs["span"] = span
    return forecast


def make_stations(series_by_site, positions=POSITIONS):
    """Return daily series that start on 2020-01-01."""
    values = np.transpose(list(series_by_site.values()))
    lat, lon = np.transpose([positions[name] for name in series_by_site])
    dates = pd.date_range("2020-01-01", periods=len(values))
    coords = {"time": dates, "site": list(series_by_site)}
    stations = xr.DataArray(values, coords, ("time", "site"), name="aod")
    return stations.assign_coords(lat=("site", lat), lon=("site", lon))


def pad_january(*values):
    """Return 31 days that end with `values`, after NaN."""
    return [np.nan] * (31 - len(values)) + list(values)


def assert_scores_equal(actual, expected):
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def observed():
    frames = [[[0.2, 0.2], [0.2, 0.2]], [[0.5, np.nan], [0.35, 0.5]], [[0.2, 0.3], [0.4, 0.5]]]
    return make_grid_cube(frames, start="2019-12-01", grid=GRID)


@pytest.fixture
def sparse_stations():
    return make_stations({"north": pad_january(0.1, 0.1, 0.1, 0.1), "south": [0.4] * 31})


@pytest.fixture
def weekly_forecast():
    return make_forecast(np.full((2, 2, 2), 0.5), "2001-01-01", Cadence.DAILY, span=7)


@pytest.fixture
def forecast_directory(tmp_path, observed):
    """A scheduled job's output: two forecasts, the first in two formats, and the cube."""
    directory = tmp_path / "outlooks"
    january, february = (
        make_forecast(MEANS.repeat(2, axis=0), start, **{EXCEEDANCE: 0.25})
        for start in ("2020-01-01", "2020-02-01")
    )
    january.aot.to_geotiff(directory / "2020-01-01.tif")
    january.aot.to_netcdf(directory / "first.nc")
    february.aot.to_geotiff(directory / "2020-02-01.tif")
    observed.aot.to_netcdf(directory / "aot.nc")
    return directory


@pytest.fixture
def get_error_text(cli, forecast_directory):
    """A function that runs `verify` against the directory's cube, and expects it to fail."""

    def run_failing_command(*arguments):
        result = cli("verify", *arguments, "--against", forecast_directory / "aot.nc")
        assert result.status == 1
        return result.err

    return run_failing_command


def test_grid_scores_equal_hand_computed_values(observed):
    result = make_forecast(MEANS.repeat(3, axis=0)).aot.verify(observed)

    # The errors are -0.3 with weight 0.5, and 0.05 and 0 with weight 1.
    expected = {"rmse": (0.0475 / 2.5) ** 0.5, "mae": 0.08, "bias": -0.04, "coverage_90": 0.8}
    assert_scores_equal(result.attrs, expected)
    assert result["pairs"].values.tolist() == [3, 4, 0]
    assert result["rmse"].sel(lead=2) == 0
    assert result["rmse"].sel(lead=3).isnull()
    assert result.attrs["skill_vs_normal"] == pytest.approx(1 - 0.0475 / 0.0625, abs=1e-5)
    assert result.attrs["rmse_persistence"] == pytest.approx((0.1575 / 2.5) ** 0.5)
    np.testing.assert_allclose(result["bias_map"][0], [[-0.3, np.nan], [0.05, 0]], atol=1e-6)
    assert result["pairs_by_season"].sel(lead=1).values.tolist() == [3, 0, 0, 0]
    assert "within_envelope" not in result


def test_probability_scores_equal_independent_implementations():
    rng = np.random.default_rng(0)
    grid = Grid(6, 8, 80.0, 0.0, 10.0, 10.0)
    truth = rng.uniform(0, 0.6, (1, 6, 8))
    below, near, above = np.moveaxis(rng.dirichlet([1, 1, 1], truth.shape), -1, 0)
    probabilities = dict(zip(layout.TERCILE_PROBABILITIES, (below, near, above), strict=True))
    probabilities |= {EXCEEDANCE: rng.random(truth.shape), layout.NORMAL_EXCEEDANCE: 0.4}
    forecast = make_forecast(
        truth + 0.1, space=grid, normal_lower=0.2, normal_upper=0.4, **probabilities
    )
    cube = make_grid_cube(truth, start="2020-01-01", grid=grid)

    result = forecast.aot.verify(cube).sel(lead=1)

    outcomes = (cube[AOT].compute() > 0.35).astype(float)
    weights = np.cos(np.deg2rad(cube.lat))
    brier, climatological_brier = (
        float(scores.probability.brier_score(forecast[name], outcomes, weights=weights))
        for name in (EXCEEDANCE, layout.NORMAL_EXCEEDANCE)
    )
    assert result.attrs["brier_score"] == pytest.approx(brier, rel=1e-5)
    brier_skill = 1 - brier / climatological_brier
    assert result.attrs["brier_skill_score"] == pytest.approx(brier_skill, rel=1e-4)

    def compute_ranked_loss(lower_cdf, upper_cdf):
        losses = (lower_cdf - (truth < 0.2)) ** 2 + (upper_cdf - (truth <= 0.4)) ** 2
        return (losses * grid.area_weights).sum()

    ranked_skill = 1 - compute_ranked_loss(below, below + near) / compute_ranked_loss(1 / 3, 2 / 3)
    assert result["ranked_probability_skill_score"] == pytest.approx(ranked_skill, rel=1e-4)

    second_bin = result.sel(event="above normal").isel(bin=1)
    is_in_bin = (above >= 0.1) & (above < 0.2)
    bin_weights = np.broadcast_to(grid.area_weights, truth.shape)[is_in_bin]
    mean_probability = np.average(above[is_in_bin], weights=bin_weights)
    frequency = np.average(truth[is_in_bin] > 0.4, weights=bin_weights)
    assert is_in_bin.sum() > 3
    assert second_bin["reliability_pairs"] == is_in_bin.sum()
    assert second_bin["reliability_chance"] == pytest.approx(mean_probability)
    assert second_bin["reliability_frequency"] == pytest.approx(frequency)


def test_station_mean_over_period_is_paired_with_its_cell():
    stations = make_stations(
        {
            "north": [*pad_january(0.1, 0.2, 0.3, 0.4, 1.0), 9],
            "south": [*pad_january(0.45, 0.45, 0.45, 0.45, 0.45), 9],
            "outside": [1.0] * 32,
        }
    )
    satellite = make_grid_cube(MEANS + 0.1, start="2020-01-01", grid=GRID)

    result = make_forecast().aot.verify(stations, satellite=satellite)

    assert result["site"].values.tolist() == ["north", "south"]
    expected = {"pairs": 2, "bias": -0.075, "rmse": (0.0425 / 2) ** 0.5, "within_envelope": 0.5}
    expected |= {"satellite_bias": 0.025, "bias_vs_satellite": -0.1, "min_days": 5}
    assert_scores_equal(result.attrs, expected)
    np.testing.assert_allclose(result["observed"], [[0.4, 0.45]])


@pytest.mark.parametrize(("min_days", "pair_count"), [(None, 1), (4, 2)])
def test_station_needs_min_days_with_values(sparse_stations, min_days, pair_count):
    result = make_forecast().aot.verify(sparse_stations, min_days=min_days)

    assert result.attrs["pairs"] == pair_count


def test_station_record_may_stop_shortly_before_end_of_period(sparse_stations):
    assert make_forecast().aot.verify(sparse_stations[:27]).attrs["pairs"] == 1


def test_station_record_that_stops_early_in_period_is_rejected(sparse_stations):
    with pytest.raises(InputError, match="2020-01, and the observations cover 2020-01-01 to"):
        make_forecast().aot.verify(sparse_stations[:12])


def test_min_days_above_step_length_is_rejected(sparse_stations):
    with pytest.raises(InputError, match="from 1 to 31"):
        make_forecast().aot.verify(sparse_stations, min_days=32)


def test_span_is_paired_with_mean_of_its_periods_once_complete(weekly_forecast):
    values = np.arange(13.0).repeat(4).reshape(13, 2, 2) / 10

    result = weekly_forecast.aot.verify(make_grid_cube(values, Cadence.DAILY, grid=GRID))

    assert result["pairs"].values.tolist() == [4, 0]
    assert result.attrs["bias"] == pytest.approx(0.2)


def test_observations_with_longer_periods_are_rejected(weekly_forecast):
    with pytest.raises(InputError, match="monthly means cannot be split"):
        weekly_forecast.aot.verify(make_grid_cube(np.ones((3, 2, 2)), grid=GRID))


def test_finer_observations_are_averaged_to_forecast_cells():
    values = np.kron(MEANS, [[0.5, 1.5], [0.5, 1.5]]) + 0.1
    fine_cube = make_grid_cube(values, start="2020-01-01", grid=Grid(4, 4, 90, 0, 30, 30))

    result = make_forecast().aot.verify(fine_cube)

    np.testing.assert_allclose(result["bias_map"], -0.1, atol=1e-6)


def test_sites_match_by_name_or_position_and_never_by_order():
    forecast = make_forecast([[0.2, 0.5]], space=TWO_SITES)
    positions = {"far": (20, 20), "close": (-5.05, 100), "north": (np.nan, np.nan)}
    series = {"far": [0.0] * 31, "close": [0.1] * 31, "north": [0.2] * 31}
    stations = make_stations(series, positions)

    np.testing.assert_allclose(forecast.aot.verify(stations)["bias_map"], [[0, 0.4]], atol=1e-6)
    with pytest.raises(InputError, match="none of its sites"):
        forecast.aot.verify(stations.sel(site=["far"]))


def test_later_forecast_may_add_sites(observed):
    january = make_forecast([[0.4]], space=Sites.from_arrays(["south"], [-5], [100]))
    february = make_forecast([[0.5, 0.4]], "2020-02-01", space=TWO_SITES)

    result = aerosolcast.verify([january, february], observed)

    assert result["pairs_map"][0].to_series().to_dict() == {"south": 2, "north": 1}
    np.testing.assert_allclose(result["bias_map"], [[-0.1, 0.3]], atol=1e-6)


def test_site_forecast_is_paired_with_observed_cells(observed):
    result = make_forecast([[0.2, 0.5]], space=TWO_SITES).aot.verify(observed)

    np.testing.assert_allclose(result["bias_map"], [[-0.3, 0]], atol=1e-6)


def test_grid_forecast_is_scored_at_points_and_regions(observed):
    result = make_forecast().aot.verify(observed, places=[(50, 10), shapely.box(0, -30, 120, 30)])

    np.testing.assert_allclose(result["bias_map"], [[-0.3, 0.025]], atol=1e-6)
    assert result.attrs["pairs"] == 2
    assert result.attrs["range_pairs"] == 1  # The quantiles of cells say nothing of their mean.


@pytest.mark.parametrize(
    ("remedy", "suggests_ingest"),
    [
        pytest.param(t"Give {Option('variable')}.", False, id="option of verify"),
        pytest.param(t"Give {Option('cadence')}.", True, id="option that verify lacks"),
        pytest.param("Download --old/x.nc again.", False, id="text that resembles a flag"),
    ],
)
def test_reading_error_suggests_ingest_only_for_unavailable_option(
    monkeypatch, remedy, suggests_ingest
):
    def raise_input_error(*_, **__):
        raise InputError("the file is ambiguous.", path="observed.nc", remedy=remedy)

    monkeypatch.setattr(matching, "open_cube", raise_input_error)

    with pytest.raises(InputError, match="the file is ambiguous") as raised:
        make_forecast().aot.verify("observed.nc")

    assert ("`aerosolcast ingest`" in str(raised.value)) is suggests_ingest


def test_command_pools_directory_and_counts_duplicate_forecast_once(
    forecast_directory, cli, tmp_path
):
    suffixes = ("nc", "tif", "csv", "json", "png")
    outputs = {suffix: tmp_path / f"scores.{suffix}" for suffix in suffixes}
    output_arguments = [argument for path in outputs.values() for argument in ("-o", path)]
    command = ("verify", forecast_directory, "--against", forecast_directory / "aot.nc")

    result = cli(*command, "--json", *output_arguments)

    printed = json.loads(result.out)
    assert printed["forecasts"] == 2
    assert printed["pairs"] == 7
    assert printed["leads"][1]["pairs"] == 4
    assert printed["rmse"] == pytest.approx((0.0475 / 5.5) ** 0.5)
    assert printed["leads"][0]["seasons"]["DJF"]["pairs"] == 7
    assert printed["leads"][0]["reliability"]["above 0.35"]["pairs"]["0.25"] == 7
    assert "Skipped, as damaged or not an issued forecast: aot.nc" in result.err
    assert json.loads(outputs["json"].read_text()) == printed
    assert pd.read_csv(outputs["csv"])["rmse"][0] == pytest.approx(printed["rmse"], rel=1e-4)
    assert xr.load_dataset(outputs["nc"])["pairs_map"][0].values.tolist() == [[2, 1], [2, 2]]
    assert all(path.stat().st_size for path in outputs.values())
    assert f"{printed['rmse']:.5f}" in cli(*command).out


def test_command_rejects_cube_as_forecast(forecast_directory, get_error_text):
    assert "aot.nc: this is not a forecast" in get_error_text(forecast_directory / "aot.nc")


def test_command_rejects_missing_forecast(forecast_directory, get_error_text):
    assert "no such forecast" in get_error_text(forecast_directory / "absent.nc")


def test_command_rejects_output_that_is_among_forecasts(forecast_directory, get_error_text):
    error_text = get_error_text(forecast_directory, "-o", forecast_directory / "first.nc")

    assert "would replace the input" in error_text


def test_command_rejects_forecast_beyond_observations(tmp_path, get_error_text):
    path = make_forecast(start="2021-01-01").aot.to_netcdf(tmp_path / "later.nc")

    assert "are for 2021-01, and the observations cover 2019-12 to 2020-02" in get_error_text(path)


def test_command_rejects_different_forecasts_of_one_issue_date(forecast_directory, get_error_text):
    make_forecast(MEANS + 0.1).aot.to_netcdf(forecast_directory / "other.nc")

    error_text = get_error_text(forecast_directory)

    assert "other.nc are different forecasts, both issued on 2020-01" in error_text


def test_command_rejects_forecasts_with_different_spans(forecast_directory, get_error_text):
    make_forecast(span=2).aot.to_netcdf(forecast_directory / "other.nc")

    assert "steps of different lengths" in get_error_text(forecast_directory)


def test_released_forecast_without_tercile_probabilities_is_scored(released, cli, tmp_path):
    forecast = xr.load_dataset(released / "forecast.nc")
    cube = make_grid_cube(
        forecast[AOT] + 0.01, start=forecast.time.values[0], grid=layout.get_grid(forecast)
    )
    cube_path = cube.aot.to_netcdf(tmp_path / "later.nc")

    result = cli("verify", released / "forecast.nc", "--against", cube_path, "--json")

    printed = json.loads(result.out)
    assert printed["bias"] == pytest.approx(-0.01, abs=1e-6)
    assert "rmse_normal" in printed
    assert "ranked_probability_skill_score" not in printed


def test_merra2_scores_against_aeronet_equal_direct_computation(real_data, cli, tmp_path):
    cube = aerosolcast.open_cube(sorted((real_data / "merra2-monthly").iterdir())[-60:]).compute()
    stations_path = real_data / "stations" / "aeronet-long.nc"
    station_variables = xr.load_dataset(stations_path).data_vars.values()
    [daily_aot] = (variable for variable in station_variables if variable.ndim == 2)
    names = (AOT, QUANTILE_VARIABLES[0], QUANTILE_VARIABLES[-1])
    monthly_columns = []
    for last_month in ("2019-02", "2019-05", "2019-08"):
        forecast = cube.sel(time=slice(last_month)).aot.predict("damped")
        forecast.aot.to_netcdf(tmp_path / f"{last_month}.nc")
        days = daily_aot.sel(time=np.datetime_as_string(forecast.time.values[0], "M"))
        cells = forecast.isel(time=0).sel(lat=days.lat, lon=days.lon, method="nearest")
        monthly_mean = days.mean("time").where(days.count("time") >= 5)
        monthly_columns.append([monthly_mean, *(cells[name] for name in names)])
    columns = np.concatenate(monthly_columns, axis=1)
    truth, mean, p05, p95 = columns[:, np.isfinite(columns[0])]

    printed = json.loads(cli("verify", tmp_path, "--against", stations_path, "--json").out)

    assert truth.size > 10
    expected = {
        "pairs": truth.size,
        "rmse": np.sqrt(np.mean((mean - truth) ** 2)),
        "mae": np.mean(np.abs(mean - truth)),
        "bias": np.mean(mean - truth),
        "coverage_90": np.mean((p05 <= truth) & (truth <= p95)),
        "within_envelope": np.mean(np.abs(mean - truth) <= 0.05 + 0.15 * truth),
    }
    assert_scores_equal(printed, expected)
