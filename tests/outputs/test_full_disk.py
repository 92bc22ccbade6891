"""When the new file does not fit, every writer keeps the old one and reports the cause."""

from functools import partial

import pytest

from aerosolcast.core.errors import OutputError
from aerosolcast.core.grid import Grid
from tests.cubes import simulate_cube
from tests.full_disk import limit_file_size
from tests.outputs.helpers import make_forecast, select_places, write_output

PLACES = {f"place {index}": (index, index) for index in range(20)}


def assert_old_file_is_kept(path, max_bytes, write):
    path.write_text("old")
    paths_before = set(path.parent.iterdir())
    with (
        pytest.raises(OutputError, match=f"{path.name}.*disk is full"),
        limit_file_size(max_bytes),
    ):
        write(path, overwrite=True)
    assert path.read_text() == "old"
    assert set(path.parent.iterdir()) == paths_before


@pytest.mark.parametrize("suffix", ["nc", "csv", "xlsx", "gpkg", "geojson"])
def test_data_file_is_kept_when_disk_is_full(forecast, tmp_path, suffix):
    write = partial(write_output, select_places(forecast, PLACES))
    assert_old_file_is_kept(tmp_path / f"forecast.{suffix}", 4000, write)


@pytest.mark.parametrize("suffix", ["png", "jpg", "svg", "pdf", "gif"])
def test_figure_is_kept_when_disk_is_full(forecast, tmp_path, suffix):
    def write_figure(path, overwrite):
        forecast.isel(time=[0]).aot.plot(path=path, overwrite=overwrite)

    assert_old_file_is_kept(tmp_path / f"map.{suffix}", 4000, write_figure)


def test_report_is_kept_when_disk_is_full(tmp_path):
    cube = simulate_cube(24, grid=Grid.from_global_shape(4, 8))
    write = partial(cube.aot.report, model="damped", steps=1)
    assert_old_file_is_kept(tmp_path / "report.html", 20_000, write)


@pytest.mark.parametrize("shape", [(46, 72), (4, 8)], ids=["mostly pixels", "mostly tags"])
def test_geotiff_is_kept_wherever_the_write_is_truncated(tmp_path, shape):
    forecast = make_forecast(Grid.from_global_shape(*shape))
    (path,) = write_output(forecast, tmp_path / "forecast.tif")
    full_size = path.stat().st_size
    for max_bytes in (100, full_size // 3, full_size * 9 // 10, full_size - 100, full_size - 5):
        assert_old_file_is_kept(path, max_bytes, forecast.aot.to_geotiff)
