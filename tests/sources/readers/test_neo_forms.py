"""NEO's file formats for one frame, and its averaging, on a simulated and on a real frame."""

import gzip

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.warp import Resampling, reproject

from aerosolcast import open_cube
from aerosolcast.core.grid import Grid
from aerosolcast.sources.simulator.neo_archive import write_neo_archive

STEM = "MODAL2_E_AER_OD_2017-11-01"
MISSING_INDEX = 255
FILL_VALUE = 99999


@pytest.fixture(scope="module", params=["simulated", "real"])
def frame_path(request, tmp_path_factory):
    """A paletted TIFF of 1800×3600 pixels."""
    if request.param == "real":
        return request.getfixturevalue("real_data") / f"neo/{STEM}_rgb_3600x1800.TIFF"
    directory = tmp_path_factory.mktemp("neo")
    (png_path,) = write_neo_archive(directory, "2017-11-01", 1, shape=(1800, 3600))
    Image.open(png_path).save(directory / f"{STEM}.TIFF")
    return directory / f"{STEM}.TIFF"


def write_image_forms(directory, image):
    for suffix, mode in {"PNG": "P", "rgb.png": "RGB", "rgba.png": "RGBA", "TIFF": "P"}.items():
        image.convert(mode).save(directory / f"{STEM}.{suffix}")
    for suffix in ("gs.PNG", "gs.TIFF"):
        Image.fromarray(np.asarray(image)).save(directory / f"{STEM}_{suffix}")


def write_float_geotiff(directory, values, grid):
    profile = {"count": 1, "dtype": "float32", "crs": "EPSG:4326", "transform": grid.transform}
    path = directory / f"{STEM}.FLOAT.TIFF"
    with rasterio.open(path, "w", "GTiff", grid.cols, grid.rows, **profile) as file:
        file.write(values, 1)


def write_csv_forms(directory, values, grid):
    lines = [",".join(f"{value:.7f}" for value in row) for row in values]
    (directory / f"{STEM}.CSV.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))

    header = ",".join(["lat/lon", *map(str, grid.lon)])
    labelled_lines = [f"{lat},{line}" for lat, line in zip(grid.lat, lines, strict=True)]
    labelled_text = "\r\n".join([header, *labelled_lines])
    (directory / f"{STEM}.SS.CSV").write_text(labelled_text)

    # As a European spreadsheet saves it: decimal commas, a title, and trailing delimiters.
    european_rows = labelled_text.replace(",", ";").replace(".", ",")
    european_text = f"\ufeffAOT;;\r\n\r\n{european_rows}\r\n;;;".replace("\r", ";\r")
    (directory / f"{STEM} (1).csv").write_text(european_text, "utf-8")


def test_native_values_are_the_index_over_254(frame_path):
    indices = np.asarray(Image.open(frame_path))
    expected = np.where(indices == MISSING_INDEX, np.nan, indices / 254)
    native = open_cube(frame_path, grid="native").optical_thickness.values[0]
    np.testing.assert_allclose(native, expected, rtol=1e-6)


def test_default_grid_matches_average_resampling_by_gdal(frame_path):
    native = open_cube(frame_path, grid="native").optical_thickness.values[0]
    expected, _ = reproject(
        native,
        np.empty((144, 288), "f4"),
        src_transform=Grid.from_global_shape(*native.shape).transform,
        dst_transform=Grid.from_global_shape(144, 288).transform,
        src_crs="EPSG:4326",
        dst_crs="EPSG:4326",
        src_nodata=np.nan,
        resampling=Resampling.average,
    )
    np.testing.assert_allclose(open_cube(frame_path).optical_thickness[0], expected, atol=1e-5)


def test_every_lossless_form_gives_the_same_cube(frame_path, tmp_path):
    grid = Grid.from_global_shape(180, 360)
    image = Image.open(frame_path).resize((grid.cols, grid.rows), Image.Resampling.NEAREST)
    indices = np.asarray(image)
    values = np.where(indices == MISSING_INDEX, FILL_VALUE, indices / 254)
    write_image_forms(tmp_path, image)
    write_float_geotiff(tmp_path, values, grid)
    write_csv_forms(tmp_path, values, grid)

    expected = open_cube(tmp_path / f"{STEM}.PNG").load()
    for path in [*tmp_path.iterdir(), tmp_path]:
        cube = open_cube(path)
        np.testing.assert_allclose(cube.optical_thickness, expected.optical_thickness, atol=1e-6)
        np.testing.assert_allclose(cube.coverage, expected.coverage, atol=1e-6)


def test_jpeg_has_a_small_error_and_bias(frame_path, tmp_path):
    jpeg_path = tmp_path / f"{STEM}.JPEG"
    Image.open(frame_path).convert("RGB").save(jpeg_path, quality=75)
    errors = (open_cube(jpeg_path) - open_cube(frame_path)).optical_thickness.values
    assert np.nanmean(np.abs(errors)) < 0.012
    assert abs(np.nanmean(errors)) < 0.006
