"""The stored format, and writes that stay atomic under concurrency and failure."""

import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.cube.ingestion import ingest
from aerosolcast.cube.regridding import regrid_cube
from aerosolcast.cube.revocable_store import RevocableStore
from tests.cubes import make_user_dataset
from tests.full_disk import limit_file_size

# Runs a command, and kills its own process once the first batch of frames has been written.
KILL_WHILE_WRITING_SCRIPT = """
import os, signal, sys
from aerosolcast.cli import main
from aerosolcast.cube import cf_writer

def kill_after_first_batch(batches, *_):
    yield next(batches)
    os.kill(os.getpid(), signal.SIGKILL)

cf_writer.track_progress = kill_after_first_batch
main(sys.argv[1:])
"""

requires_file_size_limit = pytest.mark.skipif(
    sys.platform == "win32", reason="needs a limit on the size of files"
)


@pytest.fixture
def months():
    return make_user_dataset()


def test_grid_is_stored_in_format_1(cube_path):
    ingest(make_user_dataset("2020-01-01", 10, "D"), cube_path, cadence="8-day")
    field_dims = ("time", "lat", "lon")
    with xr.open_dataset(cube_path, decode_cf=False) as stored:
        assert stored.aerosolcast_cube_format == 1
        assert stored.cadence == "8-day"
        variables = stored.variables.items()
        assert {name: (variable.dims, variable.dtype.name) for name, variable in variables} == {
            "optical_thickness": (field_dims, "float32"),
            "coverage": (field_dims, "float32"),
            "day_count": (field_dims, "int8"),
            "time": (("time",), "int32"),
            "time_bnds": (("time", "bnds"), "int32"),
            "complete": (("time",), "int8"),
            "days_used": (("time",), "int32"),
            "lat": (("lat",), "float64"),
            "lon": (("lon",), "float64"),
            "spatial_ref": ((), "int32"),
        }
        assert stored.time.values.tolist() == [18262, 18270]
        assert stored.days_used.values.tolist() == [255, 3]


@pytest.mark.parametrize("date", ["NaT", "2400-01-01"])
def test_user_dates_that_are_all_missing_or_beyond_2262_are_stored(months, cube_path, date):
    dates = np.full(6, date, "M8[s]")
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        ingest(open_cube(months).assign(calibrated=("time", dates)), cube_path)
    with xr.open_dataset(cube_path, decode_times=False) as stored:
        assert stored.calibrated.units == "days since 1970-01-01"
        expected_days = (dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
        np.testing.assert_array_equal(stored.calibrated, expected_days)


def test_gdal_reads_a_netcdf_cube(months, tmp_path):
    ingest(months, tmp_path / "cube.nc")
    with rasterio.open(f"netcdf:{tmp_path}/cube.nc:optical_thickness") as raster:
        assert raster.crs == "EPSG:4326"
        assert tuple(raster.bounds) == (-180, -90, 180, 90)
        np.testing.assert_array_equal(raster.read(), months.aod)


def test_append_completes_partial_periods_and_accepts_late_days(cube_path):
    days = make_user_dataset("2020-01-01", 24, "D")
    ingest(days.isel(time=[0, 1, 3, 4, 5, 6, 7, 8, 9]), cube_path, cadence="8-day")
    assert ingest(days.isel(time=slice(9, None)), cube_path, append=True).changed_count == 2
    assert ingest(days.isel(time=[2]), cube_path, append=True).changed_count == 1
    assert ingest(days, cube_path, append=True).changed_count == 0
    xr.testing.assert_allclose(open_cube(cube_path), open_cube(days, cadence="8-day"))


def test_concurrent_appends_lose_no_frame(months, cube_path):
    def append_month(index):
        ingest(months.isel(time=[index]), cube_path, append=True)

    ingest(months.isel(time=[0, 1]), cube_path)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(append_month, range(2, 6)))
    np.testing.assert_array_equal(open_cube(cube_path).optical_thickness, months.aod)
    assert list(cube_path.parent.iterdir()) == [cube_path]


@pytest.mark.parametrize(
    ("name", "selection"), [("cube.nc", {}), ("cube.zarr", {}), ("site.zarr", {"lat": 2, "lon": 3})]
)
def test_killed_append_leaves_the_earlier_cube_intact(months, cli, tmp_path, name, selection):
    data, path = months.isel(selection), tmp_path / name
    ingest(data.isel(time=[0, 1]), path)
    data.to_netcdf(tmp_path / "new.nc")
    arguments = ["ingest", tmp_path / "new.nc", "-o", path, "--append"]

    command = [sys.executable, "-c", KILL_WHILE_WRITING_SCRIPT, *arguments]
    process = subprocess.run(command, check=False)

    assert process.returncode == -signal.SIGKILL
    np.testing.assert_array_equal(open_cube(path).optical_thickness.squeeze(), data.aod[:2])
    assert "Wrote 4 period(s)" in cli(*arguments).out


def test_append_rejects_real_data_for_a_simulated_cube(months, cube_path):
    assert ingest(months.assign_attrs(simulated="true"), cube_path).cube.simulated == "true"
    with pytest.raises(InputError, match="simulated, but the input's is real"):
        ingest(make_user_dataset("2021-01-01"), cube_path, append=True)


def test_ingest_does_not_replace_foreign_data_or_its_input(months, tmp_path):
    months.to_zarr(tmp_path / "foreign.zarr", zarr_format=2)
    months.to_netcdf(tmp_path / "input.nc")
    with pytest.raises(OutputError, match="not a cube of observations"):
        ingest(months, tmp_path / "foreign.zarr")
    with pytest.raises(OutputError, match="replace the input"):
        ingest(tmp_path / "input.nc", tmp_path / "input.nc")
    np.testing.assert_array_equal(open_cube(tmp_path).optical_thickness, months.aod)


def test_missing_zarr_chunk_is_an_error_and_not_a_gap(months, tmp_path):
    path = tmp_path / "cube.zarr"
    ingest(months, path)
    with xr.open_zarr(path) as stored:
        np.testing.assert_array_equal(open_cube(stored).optical_thickness, months.aod)

    (path / "optical_thickness" / "0.0.0").unlink()

    with pytest.raises(InputError, match="missing from the cube"):
        open_cube(path)
    with pytest.raises(OutputError, match="overwrite=True"):
        ingest(months, path)
    assert ingest(months, path, overwrite=True).changed_count == 6


def test_reader_gets_the_right_dates_while_earlier_days_are_appended(cube_path):
    days = make_user_dataset("2020-01-01", 26, "D")
    ingest(days.isel(time=slice(6, None)), cube_path)
    with ThreadPoolExecutor(1) as executor:
        futures = [
            executor.submit(ingest, days.isel(time=[index]), cube_path, append=True)
            for index in reversed(range(6))
        ]
        while not futures[-1].done():
            cube = open_cube(cube_path)
            np.testing.assert_array_equal(cube.optical_thickness, days.aod.sel(time=cube.time))
    assert [future.result().changed_count for future in futures] == [1] * 6


def test_threads_write_and_read_netcdf_concurrently(months, tmp_path):
    cube = open_cube(months).compute()

    def write_and_reopen(index):
        return open_cube(cube.aot.to_netcdf(tmp_path / f"{index}.nc")).compute()

    with ThreadPoolExecutor(4) as executor:
        for reopened in executor.map(write_and_reopen, range(16)):
            xr.testing.assert_equal(reopened, cube)


def test_cube_saved_sorted_transposed_and_packed_opens_unchanged(tmp_path):
    cube = open_cube(make_user_dataset("2020-01-01", 10, "D"), cadence="8-day")
    rearranged = cube.sortby("lat").transpose("lon", ...).drop_attrs(deep=False)
    packing = {"dtype": "i2", "scale_factor": 1e-4, "_FillValue": -1}
    rearranged.to_netcdf(tmp_path / "packed.nc", encoding={"optical_thickness": packing})
    xr.testing.assert_allclose(open_cube(tmp_path / "packed.nc"), cube, atol=1e-4)


def test_lineage_survives_arithmetic(months, tmp_path):
    path = tmp_path / "cube.nc"
    cube = ingest(months.assign_attrs(simulated="true"), path).cube
    masked = (cube.optical_thickness * 2).where(cube.lat > 0)
    assert open_cube(masked).simulated == "true"
    with pytest.raises(OutputError, match="replace the input"):
        masked.aot.to_netcdf(path)


@requires_file_size_limit
@pytest.mark.parametrize("max_bytes", [0, 30_000])
def test_full_disk_is_reported_and_leaves_the_cube_intact(months, cube_path, max_bytes):
    original = ingest(months, cube_path, grid="60x120").cube.compute()
    new = original.copy(deep=True).assign_coords(time=make_user_dataset("2021-01-01").time)
    new["optical_thickness"] += np.random.default_rng(0).random((6, 60, 120), "f4")

    with limit_file_size(max_bytes), pytest.raises(OutputError, match="disk is full"):
        ingest(new, cube_path, append=True)

    xr.testing.assert_equal(open_cube(cube_path), original)
    assert list(cube_path.parent.iterdir()) == [cube_path]


@requires_file_size_limit
@pytest.mark.parametrize("max_bytes", [0, 30_000])
@pytest.mark.parametrize("name", ["forecast.nc", "forecast.zarr"])
def test_full_disk_is_reported_and_leaves_no_forecast(months, tmp_path, name, max_bytes):
    forecast = open_cube(months, grid="60x120").compute()
    forecast.coords["forecast_reference_time"] = months.time.values[0]
    forecast["optical_thickness"] += np.random.default_rng(0).random((6, 60, 120), "f4")

    with limit_file_size(max_bytes), pytest.raises(OutputError, match="disk is full"):
        forecast.aot.to_netcdf(tmp_path / name)

    assert not list(tmp_path.iterdir())


def test_revoked_zarr_store_writes_no_chunk(tmp_path):
    store = RevocableStore(tmp_path)
    array = zarr.create_array(store, shape=(4,), chunks=(2,), dtype="i4", zarr_format=2)
    array[:2] = 1
    store.revoke()
    array[2:] = 1
    assert array[:].tolist() == [1, 1, 0, 0]


def test_eight_day_spacing_off_the_calendar_requires_cadence():
    data = make_user_dataset("2020-01-08", 4, "8D")
    with pytest.raises(InputError, match="not on the 8-day calendar"):
        open_cube(data)
    with pytest.raises(InputError, match="not on the 8-day calendar"):
        open_cube(make_user_dataset("2020-12-18", 5, "8D"))

    daily = open_cube(data, cadence="daily")
    np.testing.assert_array_equal(daily.optical_thickness.sel(time=data.time), data.aod)
    eight_day = open_cube(data, cadence="8-day")
    assert eight_day.time.dt.day.values.tolist() == [1, 9, 17, 25]
    assert eight_day.days_used.values.tolist() == [255] * 4


def test_region_across_the_date_line_regrids_to_a_global_grid(months):
    region = open_cube(months, bbox="130,-90,-160,90")
    global_aot = regrid_cube(region, Grid.from_global_shape(6, 12)).optical_thickness
    np.testing.assert_array_equal(global_aot[..., [10, 11, 0]], region.optical_thickness)
    assert global_aot[..., 1:10].isnull().all()
