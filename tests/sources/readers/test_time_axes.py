"""Frames get the correct dates: from time axes, model calendars and file names."""

import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401  Registers the `rio` accessor.
import xarray as xr

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from tests.cubes import make_user_dataset
from tests.sample_files import write_geotiff
from tests.sources.readers.reader_helpers import (
    assert_frame_means,
    compute_frame_means,
    make_maps,
    read_aot,
    reshape_along_time,
)

GIOVANNI_VARIABLE = "MOD08_D3_6_1_AOD_550_Dark_Target_Deep_Blue_Combined_Mean"


def format_first_date(cube):
    return str(cube.time.values[0].astype("datetime64[D]"))


def make_cesm_means(month_count=24):
    """Return means from January 2000, valued 0.01, 0.02 and so on, with end-of-month timestamps."""
    month_ends = xr.date_range(
        "2000-02", periods=month_count, freq="MS", calendar="noleap", use_cftime=True
    )
    values = reshape_along_time(np.arange(1, month_count + 1) / 100)
    attrs = {"long_name": "Aerosol optical depth 550 nm", "cell_methods": "time: mean"}
    return make_maps(values, "AODVIS", month_ends, **attrs)


def write_giovanni_map(directory, frame, date_range, suffix):
    path = directory / f"g4.timeAvgMap.{GIOVANNI_VARIABLE}.{date_range}.180W_90S_180E_90N.{suffix}"
    frame = frame.drop_vars("time").rename(GIOVANNI_VARIABLE).sortby("lat")
    if suffix == "nc":
        frame.to_netcdf(path, encoding={GIOVANNI_VARIABLE: {"_FillValue": -9999}})
    else:
        frame.rio.set_spatial_dims("lon", "lat").rio.to_raster(path)


@pytest.mark.parametrize(
    ("month_count", "file_name"), [(24, "AODVIS.200001-200112.nc"), (1, "case.cam.h0.2000-01.nc")]
)
def test_file_name_shows_that_timestamps_end_their_months(save_netcdf, month_count, file_name):
    cube = open_cube(save_netcdf(make_cesm_means(month_count), file_name))
    assert format_first_date(cube) == "2000-01-01"
    assert compute_frame_means(cube)[0] == pytest.approx(0.01)


def test_ambiguous_months_need_the_dates_option(save_netcdf, ingest_with_remedy):
    cube = ingest_with_remedy(save_netcdf(make_cesm_means(7)), "month before")
    assert format_first_date(cube) == "2000-01-01"
    assert compute_frame_means(cube)[0] == pytest.approx(0.01)


def test_file_name_shows_that_timestamps_start_their_months(save_netcdf):
    cube = open_cube(save_netcdf(make_cesm_means(), "a.200002-200201.nc"))
    assert format_first_date(cube) == "2000-02-01"


def test_dates_option_shows_that_timestamps_start_their_months():
    assert format_first_date(open_cube(make_cesm_means(), dates="2000-02")) == "2000-02-01"


def test_file_name_shows_that_timestamps_end_their_days(save_netcdf):
    dataset = make_maps(time=pd.date_range("2020-01-02", periods=3))
    cube = open_cube(save_netcdf(dataset, "aod.20200101-20200103.nc"))
    assert format_first_date(cube) == "2020-01-01"


@pytest.mark.parametrize(
    ("comment", "expected"), [("End of the month", "2019-12-01"), ("Start, not end", "2020-01-01")]
)
def test_axis_comment_shows_whether_timestamps_end_their_periods(comment, expected):
    dataset = make_maps()
    dataset["time"].attrs["comment"] = comment
    assert format_first_date(open_cube(dataset)) == expected


def test_step_counter_is_not_a_lead_time():
    dataset = make_maps(time=pd.date_range("2020-01-01", periods=40))
    dataset = dataset.assign_coords(step=("time", range(40))).swap_dims(time="step")
    assert open_cube(dataset).sizes["time"] == 40


def test_360_day_calendar_keeps_the_days_that_exist(save_netcdf):
    values = reshape_along_time(np.arange(1, 91) / 100)
    dataset = make_maps(values, "od550aer", np.arange(90) + 0.5)
    dataset["time"].attrs = {
        "units": "days since 2004-01-01",
        "calendar": "360_day",
        "bounds": "time_bnds",
    }
    bounds = np.arange(90.0)[:, None] + [0, 1]
    path = save_netcdf(dataset.assign(time_bnds=(("time", "ends"), bounds)))
    for source in (path, xr.load_dataset(path)):
        cube = open_cube(source).sel(time=["2004-01-30", "2004-01-31", "2004-02-29", "2004-03-01"])
        assert_frame_means(cube, [0.3, np.nan, 0.59, 0.61])


def test_files_of_a_model_calendar_are_sorted_by_date_with_gaps(save_netcdf, tmp_path):
    dataset = make_user_dataset().convert_calendar("360_day", align_on="date")
    for name, month_index in {"e": 0, "c": 1, "a": 2, "d": 4, "b": 5}.items():
        save_netcdf(dataset.isel(time=[month_index]), f"{name}.nc")
    expected = dataset.aod.values.copy()
    expected[3] = np.nan
    np.testing.assert_array_equal(read_aot(tmp_path), expected)


@pytest.mark.parametrize(("has_bounds", "expected"), [(False, "2020-01-08"), (True, "2020-01-12")])
def test_8_day_periods_off_the_calendar_need_a_cadence(has_bounds, expected):
    dataset = make_maps(time=pd.date_range("2020-01-08", periods=6, freq="8D"))
    if has_bounds:
        bounds = dataset.time.values[:, None] + np.array([0, 8], "m8[D]")
        dataset["time_bnds"] = ("time", "ends"), bounds
    with pytest.raises(InputError, match="8-day calendar"):
        open_cube(dataset)
    assert format_first_date(open_cube(dataset, cadence="daily")) == expected


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("aod_201901-201912.tif", "more than a month"), ("aod_2019_10km.tif", "no dates")],
)
def test_long_range_or_resolution_in_a_name_is_not_a_month(tmp_path, file_name, message):
    path = write_geotiff(tmp_path / file_name, np.full((4, 4), 0.3))
    with pytest.raises(InputError, match=message):
        open_cube(path)


@pytest.mark.parametrize("suffix", ["nc", "tif"])
def test_date_range_in_a_giovanni_name_gives_the_cadence(tmp_path, suffix):
    months = make_user_dataset(count=2).aod
    write_giovanni_map(tmp_path, months[0], "20200101-20200131", suffix)
    write_giovanni_map(tmp_path, months[1], "20200201-20200229", suffix)
    cube = open_cube(tmp_path)
    assert cube.product == "mod08-d3"
    assert cube.cadence == "monthly"
    np.testing.assert_array_equal(cube.optical_thickness, months)

    write_giovanni_map(tmp_path, months[0], "20210101-20211231", suffix)
    with pytest.raises(InputError, match="more than a month"):
        open_cube(tmp_path)


@pytest.fixture
def today():
    return pd.Timestamp(np.datetime64("today"))


def test_future_frames_are_skipped_with_a_warning(today, caplog):
    cube = open_cube(make_maps(time=pd.date_range(today - pd.Timedelta(days=3), periods=8)))
    assert cube.time[-1] == today
    assert "future" in caplog.text


def test_current_month_is_kept_although_its_timestamp_is_late_in_it(today):
    timestamps = pd.date_range(end=today, periods=3, freq="MS") + pd.Timedelta(days=27)
    assert open_cube(make_maps(time=timestamps)).sizes["time"] == 3


def test_input_entirely_in_the_future_is_rejected(today):
    with pytest.raises(InputError, match="future"):
        open_cube(make_maps(time=pd.date_range(today + pd.Timedelta(days=2), periods=3)))
