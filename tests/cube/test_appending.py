"""A cube loses nothing when it is copied, cropped, split or appended to."""

import shutil
import stat

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.cube.ingestion import ingest
from tests.cubes import make_user_dataset

BBOX = "-100,-50,100,50"
FULL_JULY_MASK = 2**31 - 1


@pytest.fixture
def days():
    return make_user_dataset("2020-01-20", 21, "D")


def transform_stored_cube(path, operation, stem):
    """Apply `operation` to the cube at `path`, and return the path of the result."""
    result_path = path.with_name(f"{stem}.zarr" if operation == "copy" else f"{stem}.nc")
    if operation == "copy":
        ingest(path, result_path)
    elif operation == "export":
        open_cube(path).aot.to_netcdf(result_path)
    elif operation == "crop":
        ingest(path, result_path, bbox=BBOX)
    elif operation == "split" and (cube := open_cube(path)).sizes["time"] > 1:
        parts_directory = path.with_name(f"{stem}-parts")
        parts_directory.mkdir()
        cube.isel(time=0).to_netcdf(parts_directory / "b.nc")
        cube.isel(time=slice(1, None)).sortby("lat").aot.to_netcdf(parts_directory / "a.nc")
        ingest(parts_directory, result_path)
    else:
        return path
    return result_path


@pytest.mark.parametrize("cadence", ["daily", "8-day", "monthly"])
def test_appends_in_any_order_equal_one_ingest(days, tmp_path_factory, cadence):
    expected = open_cube(days, cadence=cadence, bbox=BBOX).compute()
    operation_strategy = st.sampled_from(
        ["none", "append a cube", "copy", "export", "crop", "split"]
    )

    @settings(max_examples=4)
    @given(st.permutations(range(21)), st.lists(operation_strategy, min_size=4, max_size=4))
    def check_sequence(day_order, operations):
        path = tmp_path_factory.mktemp("operations") / "first.zarr"
        ingest(days.isel(time=[day_order[0]]), path, cadence=cadence)
        for index, operation in enumerate(operations):
            path = transform_stored_cube(path, operation, stem=str(index))
            new = days.isel(time=sorted(day_order[5 * index : 5 * index + 6]))
            if operation == "append a cube":
                new = open_cube(new, cadence="daily")
            ingest(new, path, append=True)
        xr.testing.assert_allclose(open_cube(path, bbox=BBOX), expected)

    check_sequence()


def test_copy_keeps_day_masks_and_join_attributes(tmp_path):
    days = make_user_dataset("2020-01-01", 14, "D")
    first_days = xr.full_like(days.isel(time=slice(13)), 0.1)
    last_day = xr.full_like(days.isel(time=[13]), 0.9)
    ingest(open_cube(first_days, cadence="8-day").assign_attrs(join_gain=0.8), tmp_path / "a.nc")
    ingest(tmp_path / "a.nc", tmp_path / "b.zarr")

    cube = ingest(last_day, tmp_path / "b.zarr", append=True).cube

    np.testing.assert_allclose(cube.optical_thickness[-1], (5 * 0.1 + 0.9) / 6, rtol=1e-6)
    assert cube.days_used.values.tolist() == [0b1111_1111, 0b11_1111]
    assert cube.join_gain == 0.8


def test_absent_days_and_empty_days_give_the_same_coverage():
    month = make_user_dataset("2020-01-01", 31, "D").fillna(0.2)
    for data in (month.isel(time=[0]), month.where(month.time == month.time[0])):
        np.testing.assert_allclose(open_cube(data, cadence="monthly").coverage, 1 / 31, rtol=1e-6)


@pytest.mark.parametrize("cadence", ["daily", "8-day"])
def test_append_replaces_different_values_only_with_overwrite(days, cube_path, cadence):
    ingest(days, cube_path, cadence=cadence)
    days.aod[7] += 5
    for new in (days, days.isel(time=[7])):
        with pytest.raises(InputError, match=r"different values for 2020-01-2[57].*overwrite"):
            ingest(new, cube_path, append=True)
    if cadence == "8-day":
        with pytest.raises(InputError, match="Give all the days of that period"):
            ingest(days.isel(time=[7]), cube_path, append=True, overwrite=True)

    result = ingest(days, cube_path, append=True, overwrite=True)

    xr.testing.assert_allclose(result.cube, open_cube(days, cadence=cadence))
    assert result.changed_count == 1


def test_append_merges_composites_unless_their_days_overlap_partially(cube_path):
    days = make_user_dataset("2020-01-01", 8, "D")

    def make_composite(start, stop):
        return open_cube(days.isel(time=slice(start, stop)), cadence="8-day")

    ingest(make_composite(0, 3), cube_path)
    assert ingest(make_composite(0, 5), cube_path, append=True).changed_count == 1
    with pytest.raises(InputError, match="overlap only partially in 2020-01-01"):
        ingest(make_composite(3, 8), cube_path, append=True)
    cube = ingest(make_composite(5, 8), cube_path, append=True).cube
    xr.testing.assert_allclose(cube, make_composite(0, 8))


def test_append_reads_two_days_eight_days_apart_as_days(cube_path):
    days = make_user_dataset("2020-01-01", 10, "D")
    ingest(days.drop_isel(time=[0, 8]), cube_path, cadence="8-day")
    cube = ingest(days.isel(time=[0, 8]), cube_path, append=True).cube
    xr.testing.assert_allclose(cube, open_cube(days, cadence="8-day"))


def test_another_quantity_is_labelled_and_never_appended(cube_path):
    dust = make_user_dataset("2021-01-01").rename(aod="duaod550")
    ingest(make_user_dataset(), cube_path)
    with pytest.raises(InputError, match=r"quantity is total AOT at 550 nm.*duaod550"):
        ingest(dust, cube_path, append=True, variable="duaod550")

    cube = ingest(dust, cube_path, overwrite=True, variable="duaod550").cube

    assert "duaod550" in cube.quantity
    assert cube.optical_thickness.long_name == cube.quantity
    assert "standard_name" not in cube.optical_thickness.attrs


@pytest.mark.parametrize(
    ("first_day", "options", "loss"),
    [
        (1, {}, "days of 2020-01-20"),
        (0, {"bbox": BBOX}, "part of its area"),
        (0, {"grid": "3x6"}, "its resolution"),
        (0, {"cadence": "monthly"}, "its cadence"),
        (0, {"product": "cams", "variable": "aod"}, "its product"),
    ],
)
def test_lossy_replacement_requires_overwrite(days, tmp_path, first_day, options, loss):
    path = tmp_path / "cube.nc"
    ingest(days, path)
    ingest(days, path)
    original_bytes = path.read_bytes()
    reduced = open_cube(days.isel(time=slice(first_day, None)), **options)

    with pytest.raises(OutputError, match=f"would lose {loss}"):
        ingest(reduced, path)
    with pytest.raises(OutputError, match=f"would lose {loss}"):
        reduced.aot.to_netcdf(path)

    assert path.read_bytes() == original_bytes
    xr.testing.assert_equal(ingest(reduced, path, overwrite=True).cube, reduced)


def test_cube_in_the_input_directory_is_not_replaced_by_the_other_files(cli, tmp_path):
    data, path = make_user_dataset(), tmp_path / "aot.nc"
    ingest(data.isel(time=slice(4)), path)
    data.isel(time=[4, 5]).to_netcdf(tmp_path / "new.nc")

    result = cli("ingest", tmp_path, "-o", path)

    assert result.status == 1
    assert "2020-01 to 2020-04. Choose" in result.err
    assert "--append" in result.err
    np.testing.assert_array_equal(open_cube(tmp_path).optical_thickness, data.aod)
    assert "Wrote 2 period(s)" in cli("ingest", tmp_path, "-o", path, "--append").out


def test_forecast_does_not_replace_a_cube(tmp_path):
    data, path = make_user_dataset(), tmp_path / "cube.nc"
    ingest(data, path)
    forecast = open_cube(data).assign_coords(forecast_reference_time=data.time.values[0])
    with pytest.raises(OutputError, match="holds a cube of observations"):
        forecast.aot.to_netcdf(path)


def test_append_keeps_user_variables_files_and_permissions(cube_path):
    data = make_user_dataset()
    ingest(data.isel(time=slice(4)), cube_path)
    added = xr.Dataset({"land": (("lat", "lon"), np.eye(6, 12)), "enso": ("time", [1.0, 2, 3, 4])})
    is_zarr = cube_path.is_dir()
    note_path = cube_path / "notes" / "why.txt"
    if is_zarr:
        added.to_zarr(cube_path, mode="a")
        note_path.parent.mkdir()
        note_path.write_text("mine")
    else:
        added.to_netcdf(cube_path, mode="a")
    mode = 0o700 if is_zarr else 0o600
    cube_path.chmod(mode)
    with pytest.raises(OutputError, match="would lose the variable enso"):
        ingest(data, cube_path)

    cube = ingest(data, cube_path, append=True).cube

    np.testing.assert_array_equal(cube.optical_thickness, data.aod)
    np.testing.assert_array_equal(cube.land, added.land)
    np.testing.assert_array_equal(cube.enso, [1, 2, 3, 4, np.nan, np.nan])
    assert stat.S_IMODE(cube_path.stat().st_mode) == mode
    if is_zarr:
        assert note_path.read_text() == "mine"


def test_append_rejects_a_netcdf_cube_with_a_group(tmp_path):
    path = tmp_path / "cube.nc"
    ingest(make_user_dataset(), path)
    with netCDF4.Dataset(path, "a") as file:
        file.createGroup("mine")
    with pytest.raises(OutputError, match="group mine"):
        ingest(make_user_dataset("2021-01-01"), path, append=True)


def test_append_to_zarr_rewrites_only_the_changed_chunks(tmp_path):
    days, path = make_user_dataset("2020-01-01", 70, "D"), tmp_path / "cube.zarr"

    def get_inodes():
        return [(path / "optical_thickness" / f"{index}.0.0").stat().st_ino for index in range(5)]

    ingest(days.drop_isel(time=[20, 69]), path)
    original_inodes = get_inodes()

    ingest(days.isel(time=[69]), path, append=True)
    assert np.equal(get_inodes(), original_inodes).tolist() == [True, True, True, True, False]

    cube = ingest(days.isel(time=[20]), path, append=True).cube
    assert np.equal(get_inodes(), original_inodes).tolist() == [True, False, True, True, False]
    xr.testing.assert_equal(cube, open_cube(days))


def test_released_netcdf_cube_opens_and_accepts_a_month(released, tmp_path):
    path = shutil.copy(released / "monthly.nc", tmp_path)
    old = open_cube(path)
    assert old.optical_thickness.shape == (156, 15, 20)
    assert float(old.optical_thickness.mean()) == pytest.approx(0.44375, abs=1e-5)
    month = old.isel(time=[-1]).assign_coords(time=[np.datetime64("2016-01-01", "ns")])

    new = ingest(month.compute(), path, append=True).cube

    xr.testing.assert_equal(new.isel(time=slice(156)), open_cube(released / "monthly.nc"))


def test_released_zarr_composite_opens_and_accepts_a_day(released, tmp_path):
    old = open_cube(released / "composite.zarr").compute()
    assert old.days_used.values.tolist() == [128, 255, 251, 255, 255, 255, 255, 15]
    assert float(old.optical_thickness.mean()) == pytest.approx(0.36067, abs=1e-5)
    coords = {"time": old.time.values[-1:] + np.timedelta64(4, "D"), "lat": old.lat, "lon": old.lon}
    day = xr.DataArray(np.ones((1, 25, 38)), coords, name="aod")
    path = shutil.copytree(released / "composite.zarr", tmp_path / "composite.zarr")

    new = ingest(day, path, append=True, product="cams").cube

    xr.testing.assert_equal(new.isel(time=slice(7)), old.isel(time=slice(7)))
    expected_mean = (4 * old.optical_thickness[-1] + 1) / 5
    np.testing.assert_allclose(new.optical_thickness[-1], expected_mean, rtol=1e-6)
    np.testing.assert_allclose(new.coverage[-1], 5 / 8, rtol=1e-6)


def test_scale_applies_to_new_files_but_not_to_a_cube_among_them(tmp_path):
    data = make_user_dataset()
    ingest(data.isel(time=slice(4)), tmp_path / "cube.nc")
    (1000 * data.isel(time=[4, 5])).to_netcdf(tmp_path / "new.nc")
    cube = open_cube(tmp_path, scale=0.001)
    np.testing.assert_allclose(cube.optical_thickness, data.aod, rtol=1e-6)


def test_composite_saved_without_day_count_still_accepts_days(days, tmp_path):
    days, path = days.fillna(0.5), tmp_path / "aot_only.nc"
    open_cube(days.isel(time=slice(20)), cadence="8-day").optical_thickness.aot.to_netcdf(path)
    cube = ingest(days.isel(time=[20]), path, append=True).cube
    xr.testing.assert_allclose(cube.compute(), open_cube(days, cadence="8-day").compute())


@pytest.mark.parametrize(
    ("cadence", "expected_mask"), [("daily", 0b100), ("monthly", FULL_JULY_MASK)]
)
def test_single_frame_with_an_ambiguous_date_requires_cadence(cube_path, cadence, expected_mask):
    ingest(make_user_dataset(), cube_path)
    frame = make_user_dataset("2020-07-03", 1, "D")
    with pytest.raises(InputError, match="could be a day or a whole period"):
        ingest(frame, cube_path, append=True)
    cube = ingest(frame, cube_path, append=True, cadence=cadence).cube
    assert cube.days_used[-1] == expected_mask


@pytest.mark.parametrize("date", ["2020-07-01", "2020-07-15", "2020-07-16 12:00", "2020-07-31"])
def test_single_frame_at_start_middle_or_end_is_a_whole_month(tmp_path, date):
    path = tmp_path / "cube.nc"
    ingest(make_user_dataset(), path)
    cube = ingest(make_user_dataset(date, 1, "D"), path, append=True).cube
    assert cube.days_used[-1] == FULL_JULY_MASK
