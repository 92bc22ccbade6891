"""GeoTIFFs with many bands, in tiles, and without georeferencing."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401  Registers the `rio` accessor.
import xarray as xr
from affine import Affine

from aerosolcast import open_cube
from aerosolcast.sources.readers import raster_bands
from tests.cubes import make_user_dataset
from tests.sample_files import write_geotiff
from tests.sources.readers.reader_helpers import (
    read_aot,
    read_first_cell,
    reshape_along_time,
)

READ_WITH_WARNINGS_AS_ERRORS = """
import sys, warnings
import aerosolcast, dask.array, pyproj, rasterio, scipy.sparse
from aerosolcast.sources.scanning import scan_inputs
from aerosolcast.sources.stack import ReadOptions
warnings.simplefilter("error", UserWarning)
filters_before = list(warnings.filters)
(stack,) = scan_inputs([sys.argv[1]], ReadOptions()).stacks
list(stack.read([0]))
assert warnings.filters == filters_before
"""


@pytest.mark.parametrize(
    ("crs", "pixel_size", "west", "north"),
    [("EPSG:4326", 0.1, 76, 30), ("EPSG:32643", 1000, 5e5, 3e6)],
)
def test_tiles_give_the_same_cube_as_one_file(tmp_path, crs, pixel_size, west, north):
    pixels = np.random.default_rng(0).integers(100, 900, (2, 8, 16), "i2")
    band_names = [f"2023_0{month}_01_Optical_Depth_055" for month in (1, 2)]

    def write_window(file_name, top, left, row_count, col_count):
        x_origin, y_origin = west + left * pixel_size, north - top * pixel_size
        transform = Affine(pixel_size, 0, x_origin, 0, -pixel_size, y_origin)
        window = pixels[:, top : top + row_count, left : left + col_count]
        return write_geotiff(tmp_path / file_name, window, transform, crs, band_names)

    tile_paths = [
        write_window(f"AOD-{top:010d}-{left:010d}.tif", top, left, 6, 6)
        for top in (0, 6)
        for left in (0, 6, 12)
    ]
    mosaic = open_cube(tile_paths)
    xr.testing.assert_equal(mosaic, open_cube(write_window("whole.tif", 0, 0, 8, 16)))
    assert float(mosaic.optical_thickness.mean()) == pytest.approx(pixels.mean() / 1000, abs=0.02)


def test_earth_engine_bands_are_chosen_and_dated_by_name(tmp_path):
    bands = make_user_dataset().aod.rename(time="band").drop_vars("band")
    bands = bands.rio.set_spatial_dims("lon", "lat")
    bands.attrs["long_name"] = [
        f"2020_0{month}_01_{variable}"
        for month in (1, 2, 3)
        for variable in ("Optical_Depth_047", "Optical_Depth_055")
    ]
    bands.rio.to_raster(tmp_path / "export.tif")
    np.testing.assert_array_equal(read_aot(tmp_path), bands[1::2])


BAND_VALUES = np.arange(1, 201, dtype="f4") / 100


@pytest.fixture
def interleaved_path(tmp_path):
    """A pixel-interleaved GeoTIFF with one 2×2 band for each of `BAND_VALUES`."""
    bands = np.tile(reshape_along_time(BAND_VALUES), (2, 2))
    return write_geotiff(tmp_path / "aod.tif", bands, interleave="pixel")


def test_interleaved_bands_are_decoded_once(interleaved_path, monkeypatch):
    read_bands = Mock(wraps=raster_bands._read_bands)
    monkeypatch.setattr(raster_bands, "_read_bands", read_bands)
    np.testing.assert_array_equal(read_first_cell(interleaved_path, dates="2000-01"), BAND_VALUES)
    read_bands.assert_called_once()


def test_interleaved_bands_keep_their_order_across_batches(interleaved_path, monkeypatch):
    band_bytes = 16
    monkeypatch.setattr(raster_bands, "_BYTES_PER_READ", 70 * band_bytes)
    np.testing.assert_array_equal(read_first_cell(interleaved_path, dates="2000-01"), BAND_VALUES)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_image_without_georeferencing_causes_no_warning_and_no_filter(tmp_path):
    path = tmp_path / "MODAL2_M_AER_OD_2020-01.TIFF"
    with rasterio.open(path, "w", "GTiff", 4, 2, 1, dtype="uint8") as file:
        file.write(np.ones((1, 2, 4), "u1"))
    command = [sys.executable, "-c", READ_WITH_WARNINGS_AS_ERRORS, path]
    subprocess.run(command, check=True, timeout=120)
