"""Averaging model guidance to a cube's periods, cells and sites."""

import pickle
import zipfile

import numpy as np
import pytest
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.sites import Sites
from aerosolcast.cube.guide_resampling import open_guide
from tests.sample_files import encode_gefs_message, write_cams_grib

GLOBAL_GRID = Grid.from_global_shape(2, 4)
MARCH_1 = int(Cadence.DAILY.get_period(np.datetime64("2026-03-01")))


def make_cams_runs(runs=("2026-03-01", "2026-03-02"), hours=range(0, 49, 6)):
    """Return runs in the layout of a CAMS download. AOT is the run's number + hour / 1000."""
    runs, hours = np.array(runs, "M8[ns]"), np.array(hours, float)
    values = hours[:, None] / 1000 + np.arange(1, runs.size + 1)
    dims = ("forecast_period", "forecast_reference_time", "latitude", "longitude")
    return xr.Dataset(
        {"aod550": (dims, values[..., None, None] * np.ones((6, 12), np.float32))},
        {
            "forecast_period": ("forecast_period", hours, {"units": "hours"}),
            "forecast_reference_time": runs,
            "valid_time": (dims[:2], runs + hours[:, None].astype("m8[h]")),
            "latitude": np.arange(75.0, -90, -30),
            "longitude": np.arange(15.0, 360, 30),
        },
    )


def make_guide_input(form, directory):
    """Return the default runs as a path in `directory` or as an array, depending on `form`."""
    data = make_cams_runs()
    if form in ("transposed", "array"):
        durations = data.forecast_period.values.astype("m8[h]").astype("m8[ns]")
        data = data.drop_vars("valid_time").assign_coords(forecast_period=durations).transpose()
    if form == "array":
        return data.aod550.rename(None)
    if form == "directory":
        data.isel(forecast_reference_time=[0]).to_netcdf(directory / "b.nc")
        data.isel(forecast_reference_time=1).to_netcdf(directory / "a.nc")
        return directory
    if form == "zarr":
        data.to_zarr(directory / "guide.zarr", zarr_format=2)
        return directory / "guide.zarr"
    path = directory / "data_sfc.nc"
    data.to_netcdf(path)
    if form == "zip":
        with zipfile.ZipFile(directory / "download.zip", "w") as archive:
            archive.write(path, path.name)
        return directory / "download.zip"
    return path


def assert_daily_means(data, issue_period, expected_means, expected_coverage):
    guide = open_guide(data, GLOBAL_GRID, Cadence.DAILY)
    means, coverage = guide.get_period_means(issue_period, len(expected_means))
    np.testing.assert_allclose(means[:, 0, 0], expected_means, rtol=1e-5)
    assert coverage.tolist() == expected_coverage


@pytest.mark.parametrize("form", ["file", "transposed", "directory", "zip", "zarr", "array"])
def test_every_input_form_gives_the_same_daily_means(tmp_path, form):
    guide = open_guide(make_guide_input(form, tmp_path), GLOBAL_GRID, Cadence.DAILY)
    guide = pickle.loads(pickle.dumps(guide))

    means, coverage = guide.get_period_means(MARCH_1 + 1, 4)

    assert guide.issue_periods == range(MARCH_1, MARCH_1 + 4)
    assert len(guide.sources) == {"array": 0, "directory": 2}.get(form, 1)
    np.testing.assert_allclose(means.mean((1, 2)), [2.009, 2.033, 2.048, np.nan], rtol=1e-6)
    assert means.dtype == np.float32
    assert coverage.tolist() == [1, 1, 0.25, 0]


@pytest.mark.parametrize(
    ("hours", "expected_means", "expected_coverage"),
    [
        ([0, 12, 24, 36, 48], [1.006, 1.030, 1.048], [1, 1, 0.5]),
        ([0, 24, 48], [1, 1.024, 1.048], [1, 1, 1]),
        ([12, 36], [1.012, 1.036, np.nan], [1, 1, 0]),
        ([24], [np.nan, 1.024, np.nan], [0, 1, 0]),
    ],
)
def test_valid_time_counts_for_the_day_that_contains_it(hours, expected_means, expected_coverage):
    assert_daily_means(make_cams_runs(hours=hours), MARCH_1, expected_means, expected_coverage)


def test_run_initialised_after_the_issue_time_is_not_used():
    data = make_cams_runs(["2026-02-28T12", "2026-03-01T00:01", "2026-03-01T12"])
    assert_daily_means(data, MARCH_1, [1.021, 1.042, np.nan], [1, 0.75, 0])
    assert open_guide(data, GLOBAL_GRID, Cadence.DAILY).issue_periods[0] == MARCH_1


@pytest.mark.parametrize("later_run_value", [0.7, 99, np.nan])
def test_later_run_in_the_same_compressed_block_has_no_effect(tmp_path, later_run_value):
    data = make_cams_runs(["2026-02-28", "2026-03-01", "2026-03-02"])
    data.aod550[:, 2] = later_run_value
    data.aod550[1, 1] = np.nan
    data = data.reindex(longitude=np.arange(1.0, 360, 2), method="nearest")
    data.to_netcdf(tmp_path / "a.nc", encoding={"aod550": {"chunksizes": (4, 3, 3, 6)}})
    guide = open_guide(tmp_path / "a.nc", GLOBAL_GRID, Cadence.DAILY)
    expected = [(2 + 1.03 + 2.012 + 2.018) / 4, 2.033]

    for _ in range(2):  # The second call reads from the cache.
        means, _ = guide.get_period_means(MARCH_1, 2)
        np.testing.assert_allclose(means[:, 0, 0], expected, rtol=1e-6)
    assert len(pickle.dumps(guide)) < 20_000


def test_older_run_fills_the_valid_times_that_the_newest_lacks():
    data = make_cams_runs(hours=[0, 12, 24, 36])
    data.aod550[1, 1] = np.nan
    assert_daily_means(data, MARCH_1 + 1, [(2 + 1.036) / 2, 2.030], [1, 1])


def test_coverage_of_a_month_is_the_fraction_that_the_run_spans():
    march = int(Cadence.MONTHLY.get_period(np.datetime64("2026-03-01")))
    guide = open_guide(make_cams_runs(), GLOBAL_GRID, Cadence.MONTHLY)
    means, coverage = guide.get_period_means(march, 2)
    np.testing.assert_allclose(means[:, 0, 0], [1.024, np.nan], rtol=1e-5)
    assert coverage.tolist() == [pytest.approx(2.25 / 31), 0]


def test_cells_get_area_means_and_sites_get_the_containing_cell(caplog):
    # 30°W to 60°E, and 0 to 60°N.
    data = make_cams_runs(hours=[0]).isel(longitude=[0, 1, 11], latitude=[1, 2])
    data["aod550"] = data.aod550 * np.array([[0.1, 0.2, 0.3], [0.4, np.nan, 0.6]])

    def assert_resampled(space, expected):
        means, _ = open_guide(data, space, Cadence.DAILY).get_period_means(MARCH_1, 1)
        np.testing.assert_allclose(means[0], expected, rtol=1e-6)

    assert_resampled(Grid(1, 2, 60, -30, 60, 60), [[0.35, np.nan]])
    assert_resampled(Grid(1, 3, 50, -40, 10, 10), [[np.nan, 0.3, 0.3]])
    sites = Sites.from_arrays(list("abcde"), [10, 59, 10, -1, np.nan], [-1, 31, 31, 1, np.nan])
    assert_resampled(sites, [0.6, 0.2, np.nan, np.nan, np.nan])
    assert not caplog.text

    assert_resampled(Grid(2, 2, -30, 100, 1, 1), np.full((2, 2), np.nan))
    assert "covers no part" in caplog.text


@pytest.mark.parametrize("name", ["duaod550", "aod865", "pm2p5"])
@pytest.mark.parametrize("is_array", [False, True])
def test_another_quantity_is_rejected_without_suggesting_the_variable_option(name, is_array):
    data = make_cams_runs().rename(aod550=name)
    with pytest.raises(InputError, match="total AOT at 550 nm") as error_info:
        open_guide(data[name] if is_array else data, GLOBAL_GRID, Cadence.DAILY)
    assert "variable=" not in str(error_info.value)
    assert "--variable" not in str(error_info.value)


def test_data_without_reference_times_are_rejected():
    data = make_cams_runs().isel(forecast_period=0, drop=True)
    observations = data.drop_vars("valid_time", errors="ignore").rename(
        forecast_reference_time="time"
    )
    with pytest.raises(InputError, match="does not say when its runs began"):
        open_guide(observations, GLOBAL_GRID, Cadence.DAILY)


@pytest.mark.parametrize("gefs_name", ["other.grib2", "gefs.chem.t00z.a2d_0p25.f000.grib2"])
def test_grib_files_of_two_models_are_rejected_as_one_guide(tmp_path, gefs_name):
    ecmwf_path = write_cams_grib(tmp_path / "data.grib", [(207, 1, 0, 0.1), (207, 1, 12, 0.2)])
    noaa_path = tmp_path / gefs_name
    noaa_path.write_bytes(encode_gefs_message(0.1, 102, 62000, 545, 565))
    assert open_guide(ecmwf_path, GLOBAL_GRID, Cadence.DAILY).name == "cams"
    assert open_guide(noaa_path, GLOBAL_GRID, Cadence.DAILY).name == "gefs-aerosols"
    with pytest.raises(InputError, match="of different models"):
        open_guide([ecmwf_path, noaa_path], GLOBAL_GRID, Cadence.DAILY)
