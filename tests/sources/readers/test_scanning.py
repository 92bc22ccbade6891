"""Directories and zip files with unrelated, damaged and oversized files."""

import shutil
import struct
import subprocess
import sys
import zlib

import netCDF4
import numpy as np
import pytest
import rasterio

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.sources.readers import archives
from tests.cubes import make_user_dataset
from tests.sources.readers.reader_helpers import (
    read_first_cell,
    write_neo_png,
    write_zip,
)

RUN_INFO_WITH_ONE_GIBIBYTE = """
import contextlib, os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each thread would reserve buffers.
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from aerosolcast.cli import main
for path in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(["info", path])
"""


def get_month_path(directory, month, ending=".PNG"):
    return directory / f"MODAL2_M_AER_OD_2020-0{month}{ending}"


@pytest.fixture
def neo_directory(tmp_path):
    """January and March 2020 at two resolutions, with a copy, a README and a forecast."""
    write_neo_png(get_month_path(tmp_path, 1), 127)
    write_neo_png(get_month_path(tmp_path, 3), 254, row_count=36)
    shutil.copy(get_month_path(tmp_path, 1), get_month_path(tmp_path, 1, " (1).png"))
    (tmp_path / "README.txt").write_text("notes")
    forecast = make_user_dataset().assign_attrs(network_weight=0.5)
    forecast.to_netcdf(tmp_path / "forecast_2020-04.nc")
    return tmp_path


@pytest.fixture
def html_path(tmp_path):
    """An error page that was saved under the name of a data file."""
    path = tmp_path / "aod.nc"
    path.write_text("<html>")
    return path


def test_html_page_is_rejected_or_becomes_a_gap_with_skip_bad(neo_directory, caplog):
    page_path = get_month_path(neo_directory, 2)
    page_path.write_text("<!DOCTYPE html>")
    with pytest.raises(InputError, match=r"2020-02.PNG.*HTML.*skip_bad=True"):
        open_cube(neo_directory)
    np.testing.assert_array_equal(read_first_cell(neo_directory, skip_bad=True), [0.5, np.nan, 1])
    warning = f"Skipped {page_path}: damaged or unreadable (an HTML or XML page, not data)."
    assert warning in caplog.messages


def test_truncated_png_is_rejected(neo_directory):
    content = get_month_path(neo_directory, 1).read_bytes()
    get_month_path(neo_directory, 2).write_bytes(content[:-20])
    with pytest.raises(InputError, match=r"2020-02.PNG.*damaged"):
        open_cube(neo_directory)


def write_conflicting_copies(directory):
    write_neo_png(get_month_path(directory, 2), 0)
    write_neo_png(get_month_path(directory, 2, " (1).png"), 1)


def test_copies_with_different_values_are_rejected(neo_directory):
    write_conflicting_copies(neo_directory)
    with pytest.raises(InputError, match=r"\(1\).png.*different values"):
        open_cube(neo_directory)


def test_mixed_products_are_reported_before_conflicting_copies(neo_directory):
    write_conflicting_copies(neo_directory)
    write_neo_png(neo_directory / "MYDAL2_M_AER_OD_2020-04.PNG", 0)
    with pytest.raises(InputError, match="mix products"):
        open_cube(neo_directory)


def test_series_and_documents_count_only_in_a_directory_without_maps(tmp_path):
    (tmp_path / "site.csv").write_text("date,aod\n2020-01-01,0.2\n2020-01-02,0.3\n")
    (tmp_path / "README.txt").write_text("Downloaded on 2020-03-01,\nby hand.\n")
    assert open_cube(list(tmp_path.iterdir())).sizes["site"] == 1

    (tmp_path / "log.txt").write_text("date,aod\n2020-01-01,-77\n2020-01-02,0.3\n")
    with pytest.raises(InputError, match=r"log\.txt"):
        open_cube(tmp_path)

    make_user_dataset().to_netcdf(tmp_path / "aod.nc")
    assert open_cube(tmp_path).optical_thickness.shape == (6, 6, 12)


def test_error_in_a_zip_names_the_member(tmp_path, html_path):
    with pytest.raises(InputError, match=r"inner.zip.aod.nc: .*HTML"):
        open_cube(write_zip(tmp_path / "inner.zip", html_path))


def test_nested_zip_is_rejected(tmp_path, html_path):
    inner_path = write_zip(tmp_path / "inner.zip", html_path)
    with pytest.raises(InputError, match="zip inside a zip"):
        open_cube(write_zip(tmp_path / "outer.zip", inner_path))


def test_oversized_zip_is_rejected(tmp_path, html_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 5)
    with pytest.raises(InputError, match="too large"):
        open_cube(write_zip(tmp_path / "large.zip", html_path))


def write_oversized_png(path):
    write_neo_png(path, 0)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 400_000, 200_000)  # The header's width and height.
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


def write_oversized_geotiff(path):
    grid = Grid.from_global_shape(200_000, 400_000)
    profile = {"count": 1, "dtype": "float32", "crs": "EPSG:4326", "transform": grid.transform}
    profile |= {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True}
    rasterio.open(path, "w", "GTiff", grid.cols, grid.rows, **profile).close()


def write_oversized_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        for name in ("lat", "lon"):
            file.createDimension(name, 1_000_000_000)
            file.createVariable(name, "f8", name, chunksizes=[1000])
        file.createVariable("aod", "f4", ("lat", "lon"), chunksizes=[100, 100])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_oversized_headers_are_rejected_within_a_memory_limit(tmp_path):
    png_path = get_month_path(tmp_path, 1, ".PNG")
    geotiff_path = get_month_path(tmp_path, 1, ".TIFF")
    netcdf_path = get_month_path(tmp_path, 1, ".nc")
    write_oversized_png(png_path)
    write_oversized_geotiff(geotiff_path)
    write_oversized_netcdf(netcdf_path)
    command = [
        sys.executable,
        "-c",
        RUN_INFO_WITH_ONE_GIBIBYTE,
        png_path,
        geotiff_path,
        netcdf_path,
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert process.stderr.count("too large") == 3
