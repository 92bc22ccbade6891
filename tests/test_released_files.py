"""The cubes, model, forecasts and guide store that release 0.2.0 wrote."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import aerosolcast
from aerosolcast import open_cube
from aerosolcast.core.layout import AOT
from aerosolcast.cube.ingestion import ingest
from tests.workflows.gefs_server import GefsServer


@pytest.fixture(autouse=True)
def _copy_released_files(released, tmp_path, monkeypatch):
    """Make a writable copy of the files the working directory."""
    for path in sorted((released / "0.2.0").rglob("*")):
        target = tmp_path / path.relative_to(released / "0.2.0")
        if path.is_dir():
            target.mkdir()
        else:
            shutil.copyfile(path, target)  # Without the original's read-only mode.
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "shape", "value_count", "mean", "next_date"),
    [
        ("stations.nc", (1405, 6), 4135, 0.19140, "2024-11-16"),
        ("daily.zarr", (53, 36, 72), 52 * 36 * 72, 0.13169, "2026-08-01"),
    ],
)
def test_released_cube_opens_with_all_values_and_accepts_an_append(
    name, shape, value_count, mean, next_date
):
    stored = open_cube(name).compute()
    assert stored[AOT].shape == shape
    assert stored[AOT].count() == value_count
    assert float(stored[AOT].mean()) == pytest.approx(mean, abs=1e-5)
    frame = stored.isel(time=[-2]).assign_coords(time=[np.datetime64(next_date, "ns")])
    extended = ingest(frame, name, append=True).cube
    np.testing.assert_array_equal(extended[AOT], np.concatenate([stored[AOT], frame[AOT]]))


def test_released_network_reproduces_its_forecast():
    """The expected values were computed by the release, with blending disabled."""
    network = copy.copy(aerosolcast.load_model("model"))
    with np.load("model/weights.npz") as stored_weights:
        for loaded, stored in zip(network.weights, stored_weights.values(), strict=True):
            np.testing.assert_array_equal(loaded, stored)
    network.save("model")
    network.allows_blending = False
    means = open_cube("daily.zarr").aot.predict(network, steps=3)[AOT].values
    np.testing.assert_allclose(means.mean(axis=(1, 2)), [0.139553, 0.141468, 0.142198], atol=1e-5)
    np.testing.assert_allclose(means[:, 14, 36], [0.400170, 0.404439, 0.404627], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cube_name", "place_arguments"),
    [
        ("forecast.nc", "daily.zarr", ["--point", "10,10"]),
        ("stations-forecast.csv", "stations.nc", []),
    ],
)
def test_released_forecast_is_readable_and_replaceable(
    cli, tmp_path, name, cube_name, place_arguments
):
    assert cli("plot", name, "-o", "figure.png").status == 0
    assert cli("series", name, *place_arguments, "-o", "series.csv").status == 0
    last_date = pd.read_csv("series.csv")["time"].max()
    frame = open_cube(cube_name).isel(time=[-2]).compute()
    frame.assign_coords(time=[np.datetime64(last_date, "ns")]).aot.to_netcdf("observed.nc")
    assert "RMSE" in cli("verify", name, "--against", "observed.nc").out
    content_before = (tmp_path / name).read_bytes()
    assert cli("forecast", cube_name, "--model", "damped", "-o", name).status == 0
    assert (tmp_path / name).read_bytes() != content_before


@pytest.mark.parametrize(
    "derive",
    [
        lambda stored: stored.assign(pm25=stored[AOT] * 80),
        lambda stored: xr.concat([stored, stored], "forecast_reference_time", data_vars="all"),
    ],
    ids=["added variable", "archive"],
)
def test_file_derived_from_a_forecast_is_not_replaced(cli, derive):
    derive(xr.load_dataset("forecast.nc", decode_coords="all")).to_netcdf("analysis.nc")
    assert "changed since" in cli("forecast", "daily.zarr", "-o", "analysis.nc").err


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_archive_of_forecasts_is_not_replaced(zarr_format):
    stored = xr.load_dataset("forecast.nc", decode_coords="all").drop_encoding()
    archive = xr.concat([stored, stored], "forecast_reference_time", data_vars="all")
    archive.to_zarr("archive.zarr", zarr_format=zarr_format, consolidated=False)
    with pytest.raises(aerosolcast.AerosolcastError, match="changed since"):
        stored.aot.to_netcdf("archive.zarr")


def test_released_guide_store_provides_guidance_and_accepts_new_runs():
    stored = xr.load_dataset("guide.nc", decode_timedelta=False)
    assert float(stored["aod550"].mean()) == pytest.approx(0.21750, abs=1e-5)
    last_run = stored["forecast_reference_time"].values[-1].astype("M8[D]")
    cube = open_cube("daily.zarr").compute()
    dates = last_run + np.arange(-cube.sizes["time"], 0).astype("m8[D]")
    forecast = cube.assign_coords(time=dates.astype("M8[ns]")).aot.predict(guide="guide.nc")
    assert forecast.attrs["guide_weight"] > 0

    next_run = last_run + np.timedelta64(1, "D")
    with GefsServer() as server:
        server.latest_published = str(next_run).replace("-", ""), 120
        options = {"start": str(next_run), "end": str(next_run), "server": server.url}
        extended = aerosolcast.fetch("gefs-aerosols", "guide.nc", **options)
    np.testing.assert_array_equal(extended["aod550"][:2], stored["aod550"])
    assert extended["fetched"].sum("forecast_period").values.tolist() == [21, 21, 21]
