"""A physical model's runs, in NetCDF, zip and GRIB, are read at their shortest lead time."""

import logging
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from aerosolcast.sources.scanning import scan_inputs
from aerosolcast.sources.stack import ReadOptions
from tests.sample_files import write_cams_grib
from tests.sources.readers.reader_helpers import read_first_cell, write_zip

FIRST_DAY_MEANS = [0.112, 0.212, 0.312]  # Of each run, over the lead times 0 and 12 hours.


def make_cams_runs():
    """Return the runs of 1 to 3 March, whose AOT is day / 10 + lead hours / 500."""
    run_times = xr.DataArray(pd.date_range("2025-03-01", periods=3), dims="forecast_reference_time")
    lead_hours = xr.DataArray(
        np.arange(0.0, 49, 12), dims="forecast_period", attrs={"units": "hours"}
    )
    zero_map = xr.DataArray(
        np.zeros((3, 4)), {"latitude": [90, 0, -90], "longitude": range(0, 360, 90)}
    )
    aot = lead_hours / 500 + run_times.dt.day / 10 + zero_map
    coords = {
        "forecast_period": lead_hours,
        "forecast_reference_time": run_times,
        "valid_time": (lead_hours.astype("m8[h]") + run_times).drop_attrs(),
    }
    return aot.drop_attrs().to_dataset(name="aod550").assign_coords(coords)


@pytest.fixture
def grib_path(tmp_path):
    """The same runs as GRIB, with offsets by longitude, among dust AOT and AOT at 865 nm."""
    column_offsets = np.array([0.01, 0.02, 0.04, 0, 0.03, 0.05])  # The fourth is at 180°.
    parameter_offsets = {209: 1, 207: 0, 215: 1}  # 207 is total AOT at 550 nm.
    messages = [
        (parameter, day, lead_hours, day / 10 + lead_hours / 500 + column_offsets + offset)
        for day in (1, 2, 3)
        for lead_hours in (0, 12, 24)
        for parameter, offset in parameter_offsets.items()
    ]
    return write_cams_grib(tmp_path / "data.grib", messages)


@pytest.mark.parametrize(
    "runs",
    [
        make_cams_runs(),
        make_cams_runs().drop_vars("valid_time").transpose("forecast_reference_time", ...),
        make_cams_runs().rename(forecast_reference_time="time", forecast_period="step"),
    ],
    ids=["valid_time", "no valid_time", "time and step"],
)
def test_only_the_shortest_lead_times_are_read_unless_all_runs_is_set(save_netcdf, tmp_path, runs):
    path = save_netcdf(runs, "data_sfc.nc")
    for source in (tmp_path, runs, xr.load_dataset(path)):
        np.testing.assert_allclose(read_first_cell(source), FIRST_DAY_MEANS, rtol=1e-6)
    (stack,) = scan_inputs([tmp_path], ReadOptions(all_runs=True)).stacks
    lead_hours = (stack.timestamps - stack.reference_times) / np.timedelta64(1, "h")
    assert sorted(lead_hours) == np.repeat([0, 12, 24, 36, 48], 3).tolist()


def test_newest_run_is_read_where_files_overlap(save_netcdf, tmp_path):
    for run_index in range(3):
        save_netcdf(make_cams_runs().isel(forecast_reference_time=run_index), f"run{run_index}.nc")
    np.testing.assert_allclose(read_first_cell(tmp_path), FIRST_DAY_MEANS, rtol=1e-6)


def test_zip_with_a_netcdf_suffix_is_read_and_never_overwritten(save_netcdf, tmp_path, cli):
    licence_path = tmp_path / "licence.txt"
    licence_path.write_text("CC BY")
    netcdf_path = save_netcdf(make_cams_runs(), "data_sfc.nc")
    zip_path = write_zip(tmp_path / "cams.nc", netcdf_path, licence_path)
    np.testing.assert_allclose(read_first_cell(zip_path), FIRST_DAY_MEANS, rtol=1e-6)
    assert open_cube(zip_path).product == "cams"
    assert cli("ingest", zip_path, "-o", zip_path).status != 0
    assert zipfile.is_zipfile(zip_path)


def test_zipped_cams_grib_gives_total_aot(grib_path, tmp_path):
    cube = open_cube(write_zip(tmp_path / "download.zip", grib_path))
    assert cube.product == "cams"
    assert cube.time[0] == np.datetime64("2025-03-01")
    cells = cube.optical_thickness.sel(lat=0, lon=[-180, 60])
    np.testing.assert_allclose(cells, np.add.outer(FIRST_DAY_MEANS, [0, 0.02]), rtol=1e-5)


def test_grib_component_is_read_by_its_cams_name(grib_path):
    assert "dust" in open_cube(grib_path, variable="duaod550").quantity


@pytest.mark.parametrize("variable", [None, "duaod550"])
def test_grib_is_read_without_gdal_logs_or_a_leftover_filter(grib_path, caplog, variable):
    open_cube(grib_path, variable=variable).load()
    assert not [record for record in caplog.records if record.name.startswith("rasterio")]
    assert not logging.getLogger("rasterio._env").filters


def test_truncated_grib_is_rejected(grib_path):
    grib_path.write_bytes(grib_path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"):
        open_cube(grib_path)
