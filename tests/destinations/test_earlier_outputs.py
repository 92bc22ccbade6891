"""What counts as an earlier output of the same kind, and what a user may have added to one."""

import os
import sqlite3
from contextlib import closing
from itertools import permutations

import numpy as np
import openpyxl
import pandas as pd
import pytest
import rasterio
import xarray as xr
from pyogrio import raw as vector

import aerosolcast
from aerosolcast.core.errors import OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.core.messages import Option
from aerosolcast.destinations.destination import to_local_path
from tests.cubes import simulate_cube

POINT = (10, 10)


@pytest.fixture(scope="module")
def cube():
    return simulate_cube(36, grid=Grid.from_global_shape(4, 8)).compute()


@pytest.fixture(scope="module")
def forecast(cube):
    return cube.aot.predict("damped", steps=2)


@pytest.fixture
def cube_path(cube, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return cube.aot.to_netcdf("cube.nc")


@pytest.mark.parametrize(
    ("first_command", "second_command", "name"),
    [
        ("forecast", "evaluate --start 2003-09", "out.nc"),
        ("forecast", "evaluate --start 2003-09", "out.tif"),
        ("evaluate --start 2003-09", "series --point 10,10", "out.csv"),
        ("forecast --places places.csv", "series --point 10,10", "out.xlsx"),
    ],
)
def test_two_kinds_of_output_never_replace_each_other(
    cli, cube_path, tmp_path, first_command, second_command, name
):
    (tmp_path / "places.csv").write_text("name,lat,lon\nA,10,10\n")
    options = cube_path, "--model", "damped", "-o", name
    for earlier_command, later_command in permutations([first_command, second_command]):
        assert cli(*earlier_command.split(), *options, "--overwrite").status == 0
        content_before = (tmp_path / name).read_bytes()
        assert "and the output is" in cli(*later_command.split(), *options).err
        assert (tmp_path / name).read_bytes() == content_before


def test_forecast_per_step_does_not_replace_exported_observations(cli, cube, cube_path, tmp_path):
    cube.isel(time=[-1]).aot.to_geotiff("aod.tif", per_step=True)
    paths_before = set(tmp_path.iterdir())
    options = "--model", "damped", "--end", "2003-10", "--steps", 3, "--per-step"
    result = cli("forecast", cube_path, *options, "-o", "aod.tif")
    assert "aod_2003-12.tif: this holds an export of observations" in result.err
    assert set(tmp_path.iterdir()) == paths_before


def test_stem_of_per_step_files_may_exist(cli, cube_path, tmp_path):
    (tmp_path / "aod.tif").write_text("mine")
    result = cli("forecast", cube_path, "--model", "damped", "--per-step", "-o", "aod.tif")
    assert result.status == 0
    assert (tmp_path / "aod.tif").read_text() == "mine"


def test_no_output_is_written_if_another_is_refused(cli, cube_path, tmp_path):
    (tmp_path / "2004-01-01.png").write_text("mine")
    outputs = "-o", "table.csv", "--chart", "{issued}.png"
    assert cli("series", cube_path, "--model", "damped", "--point", "10,10", *outputs).status == 1
    assert not (tmp_path / "table.csv").exists()


@pytest.mark.parametrize(("method", "name"), [("to_geotiff", "cube.nc"), ("to_netcdf", "a.tif")])
def test_method_refuses_the_suffix_of_another_format(forecast, cube_path, method, name):
    content_before = cube_path.read_bytes()
    with pytest.raises(OutputError, match="names another format"):
        getattr(forecast.aot, method)(name, overwrite=True)
    assert cube_path.read_bytes() == content_before


@pytest.mark.parametrize(
    "derive",
    [
        lambda stored: stored.assign(pm25=stored[AOT] * 80),
        lambda stored: xr.concat([stored, stored], "member", data_vars="all"),
        lambda stored: stored.isel(lat=slice(2)),
    ],
    ids=["added variable", "concatenated", "cropped"],
)
def test_netcdf_file_derived_from_a_forecast_is_not_replaced(forecast, tmp_path, derive):
    stored = xr.load_dataset(forecast.aot.to_netcdf(tmp_path / "forecast.nc"))
    derive(stored).to_netcdf(tmp_path / "analysis.nc")
    with pytest.raises(OutputError, match="changed since"):
        forecast.aot.to_netcdf(tmp_path / "analysis.nc")


def test_geotiff_derived_from_a_forecast_is_not_replaced(forecast, tmp_path):
    (path,) = forecast.aot.to_geotiff(tmp_path / "forecast.tif")
    derived_path = tmp_path / "first_band.tif"
    with (
        rasterio.open(path) as source,
        rasterio.open(derived_path, "w", **source.meta | {"count": 1}) as derived,
    ):
        derived.update_tags(**source.tags())
        derived.update_tags(1, **source.tags(1))
        derived.write(source.read(1), 1)
    with pytest.raises(OutputError, match="changed since"):
        forecast.aot.to_geotiff(derived_path)


def test_table_with_an_added_column_is_not_replaced(forecast, tmp_path):
    csv_path = forecast.aot.to_table(tmp_path / "table.csv", places=POINT)
    pd.read_csv(csv_path).assign(remark="checked").to_csv(csv_path, index=False)
    workbook_path = forecast.aot.to_table(tmp_path / "table.xlsx", places=POINT)
    workbook = openpyxl.load_workbook(workbook_path)
    workbook.active.cell(1, workbook.active.max_column + 1, "remark")
    workbook.save(workbook_path)
    for path in (csv_path, workbook_path):
        with pytest.raises(OutputError, match="would lose its column remark"):
            forecast.aot.to_table(path, places=POINT)


def test_table_with_every_score_is_replaced_by_a_rerun(cli, cube, cube_path, tmp_path):
    stations = cube[AOT].isel(lat=1, lon=[2, 5]).to_dataframe("aod").reset_index()
    stations[["time", "lat", "lon", "aod"]].to_csv("stations.csv", index=False)
    cube.aot.predict("damped", steps=2, exceed=0.5, end="2003-06").aot.to_netcdf("forecast.nc")
    options = "--against", "stations.csv", "--satellite", cube_path, "-o", "scores.csv"
    assert cli("verify", "forecast.nc", *options).status == 0
    assert {"satellite_bias", "within_envelope"} <= set(pd.read_csv("scores.csv").columns)
    assert cli("verify", "forecast.nc", *options).status == 0


def test_style_saved_in_a_geopackage_is_kept(forecast, tmp_path):
    path = forecast.aot.to_table(tmp_path / "outlook.gpkg", places=POINT)
    vector.write(path, None, [np.array(["<qgis/>"], object)], ["styleQML"], layer="layer_styles")
    forecast.isel(time=[0]).aot.to_table(path, places=POINT)
    assert vector.read(path, layer="layer_styles")[-1][0].tolist() == ["<qgis/>"]
    assert len(vector.read(path, layer="aerosol_outlook")[2]) == 1


def test_geopackage_with_an_added_raster_layer_is_not_replaced(forecast, tmp_path):
    path = forecast.aot.to_table(tmp_path / "outlook.gpkg", places=POINT)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "INSERT INTO gpkg_contents (table_name, data_type) VALUES ('dem', 'tiles')"
        )
    with pytest.raises(OutputError, match="would lose its layer dem"):
        forecast.aot.to_table(path, places=POINT)


def test_added_file_inside_a_zarr_forecast_is_kept(forecast, tmp_path):
    path = forecast.aot.to_netcdf(tmp_path / "forecast.zarr")
    (path / "notes.txt").write_text("mine")
    forecast.aot.to_netcdf(path)
    assert (path / "notes.txt").read_text() == "mine"


def test_overwrite_replaces_a_foreign_zarr_store_whole(cube, tmp_path):
    path = tmp_path / "mine.zarr"
    xr.Dataset({"rain": ("time", [1.0, 2.0])}).to_zarr(path, zarr_format=2)
    cube.aot.to_netcdf(path, overwrite=True)
    with xr.open_zarr(path, consolidated=False) as stored:
        assert "rain" not in stored
        np.testing.assert_array_equal(stored[AOT], cube[AOT])


def test_overwrite_never_replaces_an_input(cli, cube_path):
    result = cli("forecast", cube_path, "-o", cube_path, "--overwrite")
    assert "would replace the input" in result.err


def test_refusal_has_the_path_and_the_option_as_fields(forecast, tmp_path):
    path = tmp_path / "runs --old" / "forecast.nc"
    path.parent.mkdir()
    path.write_text("mine")
    with pytest.raises(OutputError, match="overwrite=True") as error_info:
        forecast.aot.to_netcdf(path)
    assert error_info.value.path == str(path)
    assert error_info.value.options == (Option("overwrite", True),)


def test_empty_file_is_replaced(forecast, tmp_path):
    (tmp_path / "forecast.nc").touch()
    assert forecast.aot.to_netcdf(tmp_path / "forecast.nc").stat().st_size > 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_refused_without_being_read(forecast, tmp_path):
    os.mkfifo(tmp_path / "forecast.nc")
    with pytest.raises(OutputError, match="a device or a pipe"):
        forecast.aot.to_netcdf(tmp_path / "forecast.nc")


@pytest.mark.parametrize("url", ["gs://a/b.nc", "https://a/b.nc", "simplecache::s3://a/b.zarr"])
def test_any_url_scheme_is_refused(url):
    with pytest.raises(OutputError, match="cannot be a URL"):
        to_local_path(url)


@pytest.mark.parametrize("path", ["C:/data/a.nc", "run-12:00.nc", "runs/a:/b.nc"])
def test_colon_alone_does_not_make_a_url(path):
    assert to_local_path(path).as_posix() == path


def test_reproduce_does_not_replace_a_users_own_model(cli, cube_path):
    aerosolcast.load_model().save("project/models/default")
    assert "this model is not a study's" in cli("reproduce", cube_path, "-o", "project").err
