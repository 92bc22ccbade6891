"""Real NASA and Copernicus files.

The expected values were read independently, with netCDF4, rasterio and Pillow.
"""

import numpy as np
import pytest
from PIL import Image

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError

NEO_STEM = "MODAL2_E_AER_OD_2017-11-01"
NEO_FRAME = f"neo/{NEO_STEM}_rgb_3600x1800.TIFF"


@pytest.mark.parametrize(
    ("path", "options", "shape", "start", "cadence", "mean_aot"),
    [
        ("merra2-monthly", {}, (240, 46, 72), "2000-01-01", "monthly", 0.1175),
        ("modis/west-africa-monthly-2003-2015.nc", {}, (156, 26, 46), "2003-01", "monthly", 0.3982),
        ("modis/west-africa-dup*.nc", {}, (24, 25, 45), "2003-01-01", "monthly", 0.4016),
        (NEO_FRAME, {}, (1, 144, 288), "2017-11-01", "8-day", 0.1342),
        ("gibs/MODIS_*.png", {}, (1, 144, 288), "2025-01-01", "daily", 0.1157),
        ("other/cams*.nc", {}, (2, 61, 120), "2012-11-01", "daily", 0.1541),
        ("other/maiac*.tif", {"dates": "2015-01"}, (57, 58, 104), "2015-01", "monthly", 0.1693),
    ],
)
def test_real_file_has_the_expected_shape_dates_and_mean(
    real_data, path, options, shape, start, cadence, mean_aot
):
    cube = open_cube(real_data / path, **options)
    assert cube.optical_thickness.shape == shape
    assert cube.cadence == cadence
    assert cube.time.values[0] == np.datetime64(start)
    assert float(cube.optical_thickness.mean()) == pytest.approx(mean_aot, abs=1e-4)


@pytest.mark.parametrize(
    ("path", "date", "lat", "lon", "expected"),
    [
        ("merra2-monthly/*200805*", "2008-05-01", 18, -10, 0.405555),
        ("modis/west-africa-monthly-2003-2015.nc", "2003-03-01", 12.5, -1.5, 0.685),
        ("modis/west-africa-dup*.nc", "2003-03-01", 12.5, -1.5, 0.685),
        (NEO_FRAME, "2017-11-01", 24.375, 80.625, 0.592945),
        ("gibs/MODIS_*.png", "2025-01-01", 13.125, 79.375, 0.729137),
        ("other/cams*.nc", "2012-11-01", 12, -9, 0.239521),
        ("other/maiac*.tif", "2015-06-01", 41.86256, -87.74245, 0.180233),
    ],
)
def test_real_cell_has_the_expected_value(real_data, path, date, lat, lon, expected):
    cube = open_cube(real_data / path, dates="2015-01" if "maiac" in path else None)
    cell = cube.sel(time=date).sel(lat=lat, lon=lon, method="nearest", tolerance=1e-4)
    assert float(cell.optical_thickness) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("glob_pattern", "message"),
    [
        ("modis/*.hdf", "swath.*MOD08_D3"),
        ("other/maiac*", "no dates.*dates="),
        ("neo/other-products/*.[pP][nN][gG]", "colours are not"),
        ("neo/**/*.[cC][sS][vV]", "identifies it as AOT"),
        ("neo/other-products/*.TIFF", "identifies it as AOT"),
        ("gibs/getmap*", "no georeferencing"),
        ("gibs/*.xml", "XML page"),
    ],
)
def test_unusable_real_file_is_rejected_with_its_cause(real_data, glob_pattern, message):
    paths = list(real_data.glob(glob_pattern))
    assert paths
    for path in paths:
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            open_cube(path)


def test_incorrect_nodata_tag_of_neo_is_ignored(real_data):
    native = open_cube(real_data / NEO_FRAME, grid="native").optical_thickness
    assert float(native.isnull().mean()) == pytest.approx(0.567, abs=5e-4)


def test_jpeg_of_another_product_is_rejected(real_data, tmp_path):
    path = tmp_path / f"{NEO_STEM}.JPEG"
    other_product_paths = list(real_data.glob("neo/other-products/*.[pP][nN][gG]"))
    assert other_product_paths
    for other_product_path in other_product_paths:
        Image.open(other_product_path).convert("RGB").save(path, quality=75)
        with pytest.raises(InputError, match="colours are not"):
            open_cube(path)
