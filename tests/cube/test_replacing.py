"""Without `overwrite`, a cube is replaced only by one that holds all its values."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.layout import AOT
from aerosolcast.cube.ingestion import ingest
from tests.cubes import make_user_dataset


@pytest.fixture
def days():
    return make_user_dataset("2020-01-01", 12, "D")


def set_attributes(path, variable_name=None, **attributes):
    """Edit a stored cube in place, as other programs do: a Zarr store is not consolidated again."""
    if path.is_dir():
        group = zarr.open_group(path, use_consolidated=False)
        (group[variable_name] if variable_name else group).attrs.update(attributes)
        return
    with netCDF4.Dataset(path, "a") as file:
        (file[variable_name] if variable_name else file).setncatts(attributes)


@pytest.mark.parametrize("cadence", ["daily", "8-day"])
@pytest.mark.parametrize("new_value", [np.nan, 0.9])
@pytest.mark.parametrize("extent", ["one cell", "one frame"])
def test_replacement_with_a_gap_or_another_value_is_rejected(
    days, cube_path, cadence, new_value, extent
):
    days["aod"][2, 0, 0] = 0.5
    stored = ingest(days, cube_path, cadence=cadence).cube.compute()
    days["aod"][(2, 0, 0) if extent == "one cell" else 2] = new_value
    changed = open_cube(days, cadence=cadence)
    first_date = "2020-01-03" if cadence == "daily" else "2020-01-01"
    message = rf"would lose (its values|days) of {first_date}\."
    with pytest.raises(OutputError, match=message):
        ingest(changed, cube_path)
    with pytest.raises(OutputError, match=message):
        changed.aot.to_netcdf(cube_path)
    xr.testing.assert_identical(open_cube(cube_path), stored)
    assert list(cube_path.parent.iterdir()) == [cube_path]
    xr.testing.assert_equal(ingest(changed, cube_path, overwrite=True).cube, changed)


def test_replacement_with_another_value_at_a_site_is_rejected(days, cube_path):
    series = days.fillna(0.5).isel(lat=2, lon=3)
    ingest(series, cube_path)
    with pytest.raises(OutputError, match="would lose its values of 2020-01-01 to 2020-01-12"):
        ingest(series + 0.1, cube_path)


@pytest.mark.parametrize(
    ("old_options", "new_options"),
    [
        ({}, {}),
        ({"cadence": "8-day"}, {"cadence": "8-day"}),
        ({"cadence": "monthly"}, {}),
        ({"bbox": "-100,-50,100,50"}, {}),
        ({"grid": "3x6"}, {}),
    ],
)
def test_more_days_a_larger_area_or_finer_cells_replace_a_cube(
    days, cube_path, old_options, new_options
):
    ingest(days.isel(time=slice(10)), cube_path, **old_options)
    xr.testing.assert_equal(
        ingest(days, cube_path, **new_options).cube, open_cube(days, **new_options)
    )


def test_finer_cells_with_other_values_are_rejected(days, cube_path):
    ingest(days, cube_path, grid="3x6")
    with pytest.raises(OutputError, match="would lose its values"):
        ingest(days * 0.5, cube_path)


def test_filled_gaps_replace_a_cube(days, cube_path):
    ingest(days, cube_path)
    assert ingest(days.fillna(0.5), cube_path).cube[AOT].notnull().all()


def test_day_in_progress_is_replaced_once_it_has_more_hours(cube_path):
    hours = make_user_dataset("2020-01-01", 12, "6h").fillna(0.5)
    assert ingest(hours.isel(time=slice(10)), cube_path).cube["complete"][-1] == 0
    xr.testing.assert_equal(ingest(hours, cube_path).cube, open_cube(hours))


def test_precomputed_mean_does_not_replace_a_composite(days, cube_path):
    ingest(days.isel(time=slice(4)).fillna(0.5), cube_path, cadence="8-day")
    precomputed = open_cube(days.isel(time=[0, 8]), cadence="8-day")
    with pytest.raises(OutputError, match="would lose the variable day_count"):
        ingest(precomputed, cube_path)
    with pytest.raises(InputError, match="different values for 2020-01-01"):
        # It has gaps where the composite has values.
        ingest(precomputed, cube_path, append=True)


def test_lower_mean_than_one_more_day_can_explain_is_rejected(days, cube_path):
    ingest(days.isel(time=slice(6)).fillna(0.5), cube_path, cadence="8-day")
    with pytest.raises(OutputError, match="would lose its values of 2020-01-01"):
        ingest(days.isel(time=slice(7)).fillna(0.5) / 100, cube_path, cadence="8-day")


def test_equal_values_with_another_coverage_are_rejected(days, cube_path):
    cube = ingest(days, cube_path, grid="3x6").cube.compute()
    aot_only = cube[AOT].reset_coords(drop=True).rename("aod").drop_encoding()
    with pytest.raises(OutputError, match="would lose its values"):
        ingest(aot_only, cube_path)


def test_assumed_coverage_is_replaced(days, tmp_path):
    cube, path = open_cube(days, grid="3x6"), tmp_path / "cube.nc"
    cube[[AOT]].to_netcdf(path)
    xr.testing.assert_equal(open_cube(cube.aot.to_netcdf(path)), cube)


def test_regridded_composite_is_replaced_when_it_gains_days(days, cube_path):
    fine_path = cube_path.with_name("fine.nc")
    for day_count in (4, 5, 9, 10):
        ingest(days.isel(time=slice(day_count)), fine_path, cadence="8-day")
        coarse = ingest(fine_path, cube_path, grid="3x6").cube
        xr.testing.assert_equal(coarse, open_cube(fine_path, grid="3x6"))
    with pytest.raises(OutputError, match="would lose its values"):
        ingest(open_cube(days * 2, cadence="8-day"), cube_path, grid="3x6")


def test_user_timestamps_saved_by_xarray_compare_equal(days, tmp_path):
    overpass = pd.date_range("2020-01-01 10:31:07", periods=12, freq="86399s")
    cube, path = open_cube(days).assign(overpass=("time", overpass)), tmp_path / "cube.nc"
    cube.to_netcdf(path)
    assert "overpass" in open_cube(cube.aot.to_netcdf(path))


def test_replacement_without_a_site_position_is_rejected(cube_path):
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=5), "site": "A", "aod": 0.3})
    ingest(table.assign(lat=10.0, lon=20.0), cube_path)
    with pytest.raises(OutputError, match="would lose the position of A"):
        ingest(table, cube_path)


def test_foreign_store_among_the_inputs_is_not_replaced(days, tmp_path):
    days.isel(time=slice(6)).to_zarr(tmp_path / "first.zarr", zarr_format=2)
    days.isel(time=slice(6, None)).to_zarr(tmp_path / "second.zarr", zarr_format=2)
    with pytest.raises(OutputError, match="would replace the input"):
        ingest(tmp_path, tmp_path / "first.zarr", overwrite=True)


def test_user_attributes_survive_a_replacement(days, cube_path):
    ingest(days.isel(time=slice(10)), cube_path)
    set_attributes(cube_path, project="Sahel dust", title="My cube", source="checked by eye")
    set_attributes(cube_path, AOT, remark="screened", long_name="my AOT")
    cube = ingest(days, cube_path).cube
    assert cube.sizes["time"] == 12
    assert cube.attrs["project"] == "Sahel dust"
    assert cube.attrs["title"] == "My cube"
    assert "checked by eye" in cube.attrs["source"]
    assert cube[AOT].attrs["remark"] == "screened"
    assert cube[AOT].attrs["long_name"] == "my AOT"


def test_attribute_that_the_new_cube_sets_is_updated(days, cube_path):
    for revision in ("first", "second"):
        open_cube(days).assign_attrs(title=revision).aot.to_netcdf(cube_path)
    assert open_cube(cube_path).attrs["title"] == "second"


@pytest.mark.parametrize(
    ("stored_variable", "changed_variable"),
    [
        (("time", np.arange(12.0)), ("time", np.arange(12.0) * 2)),
        (("member", [1, 2]), ("member", [1, 2, 3])),
        (("time", np.arange(12).astype("m8[D]")), ("time", np.zeros(12, "m8[D]"))),
    ],
    ids=["numbers", "another size", "durations"],
)
def test_other_values_in_user_variable_are_rejected(
    days, cube_path, stored_variable, changed_variable
):
    cube = open_cube(days).assign(enso=stored_variable)
    cube.aot.to_netcdf(cube_path)
    cube.aot.to_netcdf(cube_path)
    with pytest.raises(OutputError, match="would lose values of the variable enso"):
        open_cube(days).assign(enso=changed_variable).aot.to_netcdf(cube_path)


@pytest.mark.parametrize("append", [True, False])
def test_frames_that_xarray_appended_without_consolidating_are_kept(tmp_path, append):
    days, path = make_user_dataset("2020-01-01", 22, "D"), tmp_path / "cube.zarr"
    ingest(days.isel(time=slice(14)), path)
    added = open_cube(days.isel(time=slice(14, 20))).compute()
    consolidated_before = (path / ".zmetadata").read_bytes()
    added.drop_vars("spatial_ref").drop_encoding().to_zarr(
        path, append_dim="time", consolidated=False
    )
    assert (path / ".zmetadata").read_bytes() == consolidated_before
    assert open_cube(path).sizes["time"] == 20

    if append:
        cube = ingest(days.isel(time=slice(20, None)), path, append=True).cube
        np.testing.assert_array_equal(cube[AOT], days["aod"])
    else:
        with pytest.raises(OutputError, match="would lose days of 2020-01-15 to 2020-01-20"):
            ingest(days.isel(time=slice(14)), path)


def test_variable_added_without_consolidating_survives_an_append(days, tmp_path):
    path = tmp_path / "cube.zarr"
    ingest(days.isel(time=slice(2)), path)
    attributes = open_cube(path).attrs
    xr.Dataset({"enso": ("time", [1.0, 2.0])}, attrs=attributes).to_zarr(
        path, mode="a", consolidated=False
    )
    cube = ingest(days.isel(time=slice(2, 4)), path, append=True).cube
    np.testing.assert_array_equal(cube["enso"], [1, 2, np.nan, np.nan])


def test_foreign_store_with_stale_metadata_is_read_whole(days, tmp_path):
    path = tmp_path / "foreign.zarr"
    days.isel(time=slice(6)).to_zarr(path, zarr_format=2, consolidated=True)
    days.isel(time=slice(6, None)).to_zarr(path, append_dim="time", consolidated=False)
    np.testing.assert_array_equal(open_cube(path)[AOT], days["aod"])
