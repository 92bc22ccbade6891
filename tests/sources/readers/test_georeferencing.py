"""Pixels get the correct positions: from coordinates, projections and world files."""

import numpy as np
import pytest
import rioxarray  # noqa: F401  Registers the `rio` accessor.
import xarray as xr
from affine import Affine
from PIL import Image

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from aerosolcast.sources.catalog import get_neo_colour_table
from tests.sample_files import write_aerdb, write_geotiff
from tests.sources.readers.reader_helpers import assert_frame_means, make_maps

SINUSOIDAL_CRS = "+proj=sinu +R=6371007.181 +units=m"


def make_scan_angles(dim, first_index, scale, offset):
    attrs = {"units": "rad", "scale_factor": np.float32(scale), "add_offset": np.float32(offset)}
    return dim, np.arange(first_index, first_index + 20, dtype="i2"), attrs


def make_geostationary_dataset():
    """Return 20×20 pixels in the layout of GOES-East, around Atlanta."""
    grid_mapping = {
        "grid_mapping_name": "geostationary",
        "perspective_point_height": 35786023.0,
        "semi_major_axis": 6378137.0,
        "semi_minor_axis": 6356752.31414,
        "sweep_angle_axis": "x",
        "latitude_of_projection_origin": 0.0,
        "longitude_of_projection_origin": -75.0,
    }
    variables = {
        "AOD": (("y", "x"), np.full((20, 20), 0.4), {"grid_mapping": "imager"}),
        "imager": ((), 0, grid_mapping),
    }
    coords = {
        "y": make_scan_angles("y", 577, -5.6e-5, 0.128212),
        "x": make_scan_angles("x", 1370, 5.6e-5, -0.101332),
        "t": np.datetime64("2023-06-07T18:02", "ns"),
    }
    return xr.Dataset(variables, coords)


def write_step_raster(path, x, y, step_x, epsg):
    """Write a raster that is 0.25 up to `step_x`, and 0.5 east of it."""
    values = np.tile(np.where(x > step_x, 0.5, 0.25), (len(y), 1))
    xr.DataArray(values, {"y": y, "x": x}).rio.write_crs(epsg).rio.to_raster(path)


def test_scan_angles_are_reprojected(save_netcdf):
    path = save_netcdf(make_geostationary_dataset())
    for source in (path, xr.load_dataset(path)):
        cube = open_cube(source)
        assert_frame_means(cube, 0.4)
        assert float(cube.lat.mean()) == pytest.approx(33.858, abs=0.005)
        assert float(cube.lon.mean()) == pytest.approx(-84.704, abs=0.005)


def test_radians_without_a_projection_are_rejected(save_netcdf):
    path = save_netcdf(make_geostationary_dataset().drop_vars("imager"))
    with pytest.raises(InputError, match="in rad, and it names no projection"):
        open_cube(path)


def test_scan_angles_without_units_are_rejected():
    dataset = xr.decode_cf(make_geostationary_dataset()).drop_vars("imager").drop_attrs()
    with pytest.raises(InputError, match="scan angles"):
        open_cube(dataset)


def test_pixel_indices_are_rejected_as_coordinates():
    dataset = make_maps().rename(lat="y", lon="x").assign_coords(y=range(4), x=range(6))
    with pytest.raises(InputError, match="count pixels"):
        open_cube(dataset)


def test_degrees_in_a_metric_crs_are_rejected(tmp_path):
    path = write_geotiff(tmp_path / "aod_2020-01.tif", np.ones((4, 4)), crs="EPSG:32643")
    with pytest.raises(InputError, match="m wide"):
        open_cube(path)


def test_empty_slice_is_reported_with_its_dimension():
    with pytest.raises(InputError, match=r"empty along 'lat'.*north to south"):
        open_cube(make_maps().sel(lat=slice(10, 14)))


@pytest.mark.parametrize("dims", [("Latitude_1D", "Longitude_1D"), ("Longitude_1D", "Latitude_1D")])
def test_aerdb_is_read_in_either_axis_order(tmp_path, dims):
    write_aerdb(tmp_path / "AERDB_D3_VIIRS_NOAA20.A2024060.021.2024064001045.nc", 0.25, dims)
    cube = open_cube(tmp_path)
    assert cube.product == "aerdb-noaa20"
    assert cube.time.values[0] == np.datetime64("2024-02-29")
    assert cube.optical_thickness.sel(lat=89.5, lon=-179.5).values.tolist() == [0.25]
    assert cube.optical_thickness.count() == 1


def test_world_file_georeferences_a_png_and_a_colour_bar_is_skipped(tmp_path):
    pixels = np.zeros((2, 4, 4), np.uint8)
    pixels[0, 1] = 255, 252, 199, 255
    path = tmp_path / "MODIS_Terra_AOD_Deep_Blue_Combined_2020-01-05.png"
    Image.fromarray(pixels).save(path)
    path.with_suffix(".pgw").write_text("0.5\n0\n0\n-0.5\n10.25\n5.75\n")
    Image.fromarray(get_neo_colour_table().palette[None]).save(tmp_path / "colourbar.png")
    cube = open_cube(tmp_path)
    assert cube.lat.values.tolist() == [5.75, 5.25]
    assert cube.lon.values[0] == 10.25
    np.testing.assert_allclose(cube.optical_thickness[0, 0], [np.nan, 0.0025, np.nan, np.nan])


@pytest.mark.parametrize("suffix", ["tif", "nc"])
def test_projected_raster_is_reprojected(tmp_path, suffix):
    coords = {"y": np.arange(1.2e6, 1e6, -1e4), "x": np.arange(4e5, 6e5, 1e4)}
    raster = xr.DataArray(np.full((20, 20), 0.25), coords, name="aod").rio.write_crs(32631)
    path = tmp_path / f"aod_2020-03.{suffix}"
    if suffix == "tif":
        raster.rio.to_raster(path)
    else:
        raster.to_netcdf(path)
    cell = open_cube(path).optical_thickness.sel(lat=10, lon=3, method="nearest", tolerance=0.1)
    assert cell.values.tolist() == [0.25]


def test_projected_raster_may_cross_the_antimeridian(tmp_path):
    x, y = np.arange(6e5, 1e6, 1e4), np.arange(8.1e6, 7.9e6, -1e4)
    write_step_raster(tmp_path / "aod_03_2020.tif", x, y, step_x=8.2e5, epsg=32760)
    frame = open_cube(tmp_path).optical_thickness.sel(time="2020-03-01")
    cells = frame.sel(lat=-18, lon=[179.5, 180.5], method="nearest")
    assert cells.values.tolist() == [0.25, 0.5]


@pytest.mark.parametrize("antimeridian_x", [-20_037_508, 20_037_508])
def test_web_mercator_raster_may_extend_past_the_antimeridian(tmp_path, antimeridian_x):
    x, y = antimeridian_x + np.arange(-9.5e5, 1e6, 1e5), np.arange(1e6, 0, -1e5)
    write_step_raster(tmp_path / "aod_03_2020.tif", x, y, step_x=antimeridian_x, epsg=3857)
    cells = open_cube(tmp_path).optical_thickness[0].sel(lat=5, lon=[175, 185], method="nearest")
    assert cells.values.tolist() == [0.25, 0.5]


@pytest.mark.parametrize("x_origin", [7.5e6, -1.1e7])
def test_reprojection_loses_no_pixel(tmp_path, x_origin):
    # Far from its central meridian the sinusoidal grid is sheared. Each day has one valid pixel.
    transform = Affine(926.6, 0, x_origin, 0, -926.6, 3.2e6)
    pixels = np.where(np.eye(48), 300, -1).astype("i2").reshape(48, 6, 8)
    path = write_geotiff(tmp_path / "MAIAC.tif", pixels, transform, SINUSOIDAL_CRS, nodata=-1)
    cube = open_cube(path, dates="2020-01-01", cadence="daily").load()
    assert_frame_means(cube, 0.3)

    pixel_degrees = 1 / 120
    steps = [abs(float(cube[dim].diff(dim)[0])) for dim in ("lat", "lon")]
    assert max(steps) <= 1.01 * pixel_degrees
    cell_area = np.prod(steps) * np.cos(np.deg2rad(28.75))
    covered_area = cube.coverage.sum(["lat", "lon"]) * cell_area
    np.testing.assert_allclose(covered_area, pixel_degrees**2, rtol=0.25)


def test_polar_raster_covers_all_longitudes(tmp_path):
    transform = Affine(1e5, 0, -1e6, 0, -1e5, 1e6)
    pixels = np.tile(np.repeat([0.25, 0.5], 10), (20, 1))
    cube = open_cube(write_geotiff(tmp_path / "aod_2020-06.tif", pixels, transform, "EPSG:3995"))
    cells = cube.optical_thickness[0].sel(lat=88, lon=[-170, -10, 10, 170], method="nearest")
    assert cells.values.tolist() == [0.25, 0.25, 0.5, 0.5]
