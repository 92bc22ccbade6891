"""The `demo` command."""

import rasterio
import xarray as xr
from PIL import Image

from aerosolcast.core.layout import AOT


def test_demo_replaces_its_own_outputs_and_marks_them_as_simulated(cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patcher:
        patcher.setattr("aerosolcast.workflows.demo._FRAME_COUNT", 12)
        assert cli("demo", "-o", tmp_path).status == 0

    result = cli("demo", "-o", tmp_path)
    assert result.status == 0
    assert "simulated" in result.out

    forecast = xr.load_dataset(tmp_path / "forecast.nc")
    assert forecast.attrs["simulated"] == "true"
    sahara_aot = forecast[AOT].sel(lat=17, lon=0, method="nearest")
    pacific_aot = forecast[AOT].sel(lat=17, lon=-150, method="nearest")
    assert sahara_aot.min() > 2 * pacific_aot.max()
    with rasterio.open(tmp_path / "forecast.tif") as raster:
        assert raster.tags()["simulated"] == "true"
    with Image.open(tmp_path / "forecast.png") as image:
        assert image.format == "PNG"


def test_demo_rejects_a_file_as_its_output_directory(cli, tmp_path):
    existing_file = tmp_path / "notes"
    existing_file.write_text("text")
    result = cli("demo", "-o", existing_file)
    assert result.status == 1
    assert "cannot be written" in result.err
