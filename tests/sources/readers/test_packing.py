"""Stored numbers become the correct AOT: scales, fill values and zeros."""

import re

import numpy as np
import pytest
import xarray as xr

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from tests.cubes import make_user_dataset
from tests.sample_files import write_geotiff
from tests.sources.readers.reader_helpers import (
    assert_frame_means,
    make_maps,
    read_aot,
    read_first_cell,
    reshape_along_time,
)

HALF_ZERO_ROWS = np.tile(np.float32([0, 0, 0, 0.4, 0.4, 0.4]), (3, 1))


@pytest.mark.parametrize("stored_value", [np.int16(300), np.float32(300), np.float32(0.3)])
def test_zeros_of_an_export_are_gaps_with_one_warning(tmp_path, caplog, stored_value):
    band = np.where(np.arange(8) < 4, 0, np.full((8, 8), stored_value))
    for month, pixels in enumerate([band, band * 0, band], 1):
        write_geotiff(tmp_path / f"AOD_2023-0{month}.tif", pixels, names=["Optical_Depth_055"])
    cube = open_cube(tmp_path).load()
    assert_frame_means(cube, [0.3, np.nan, 0.3])
    assert cube.coverage[0].mean() == 0.5
    assert caplog.text.count("zeros are read as gaps") == 1


def test_zeros_of_a_clipped_array_are_gaps(save_netcdf):
    clipped = make_maps(np.where(np.arange(6) < 2, 0, 0.3))
    assert_frame_means(open_cube(clipped), 0.3)
    assert_frame_means(open_cube(save_netcdf(clipped)), 0.3)


@pytest.mark.parametrize(
    ("file_name", "pixels", "profile"),
    [
        ("MODAL2_M_AER_OD_2020-01.FLOAT.TIFF", HALF_ZERO_ROWS, {}),
        ("aod_2020-01.tif", HALF_ZERO_ROWS, {"nodata": -9999}),
        ("aod_2020-02.tif", np.float32([[0, 0.4, 99999]] * 2), {}),
    ],
)
def test_zeros_are_valid_in_a_geotiff_with_another_fill_value(tmp_path, file_name, pixels, profile):
    path = write_geotiff(tmp_path / file_name, pixels, **profile)
    assert_frame_means(open_cube(path), 0.2)


def test_zeros_are_valid_in_netcdf_with_a_declared_fill_value(save_netcdf):
    path = save_netcdf(make_maps(HALF_ZERO_ROWS[0]), encoding={"aod": {"_FillValue": -9999}})
    assert_frame_means(open_cube(path), 0.2)
    assert_frame_means(open_cube(xr.load_dataset(path)), 0.2)


def test_zeros_are_valid_beside_values_near_zero():
    assert_frame_means(open_cube(make_maps([0, 0, 0.005, 0.015, 0.38, 0.8])), 0.2)


@pytest.mark.parametrize("scale", [None, 0.001])
def test_cell_size_in_xee_scale_factor_is_undone(save_netcdf, scale):
    dataset = make_maps(np.float32(300), "Optical_Depth_055", crs="EPSG:4326")
    path = save_netcdf(dataset, encoding={"Optical_Depth_055": {"scale_factor": 0.25}})
    assert_frame_means(open_cube(path, scale=scale), 0.3)


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"dtype": "i2", "_FillValue": -1},
        {"dtype": "i2", "scale_factor": 0.1, "add_offset": 200.0, "_FillValue": -32768},
    ],
)
def test_suggested_scale_gives_the_correct_values(save_netcdf, ingest_with_remedy, encoding):
    path = save_netcdf(make_maps(reshape_along_time([300.0, 312, 8])), encoding={"aod": encoding})
    cube = ingest_with_remedy(path, "cannot be AOT")
    assert_frame_means(cube, [0.3, 0.312, 0.008], rtol=1e-5)


def test_unscaled_dataset_needs_the_scale_keyword():
    dataset = make_user_dataset()
    with pytest.raises(InputError, match=r"scale=0\.001"):
        open_cube(dataset * 1000)
    np.testing.assert_allclose(read_aot(dataset * 1000, scale=0.001), dataset.aod, rtol=1e-6)


def test_scale_is_rejected_for_values_that_are_already_scaled(save_netcdf):
    with pytest.raises(InputError, match="scaled already"):
        open_cube(save_netcdf(make_maps()), scale=0.001)


def test_scale_replaces_the_scale_factor_of_the_file(save_netcdf):
    encoding = {"aod": {"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -1}}
    netcdf_path = save_netcdf(make_maps(), encoding=encoding)
    zarr_path = netcdf_path.with_suffix(".zarr")
    xr.load_dataset(netcdf_path).to_zarr(zarr_path, zarr_format=2)
    assert_frame_means(open_cube(netcdf_path, scale=0.001), 0.3)
    assert_frame_means(open_cube(zarr_path, scale=0.001), 0.3)


def test_unusual_fill_value_gets_a_product_file_as_its_remedy(save_netcdf, tmp_path):
    path = save_netcdf(make_maps([0.3] * 5 + [-555]))
    with pytest.raises(InputError, match=r"fill: \[-555\]") as error_info:
        open_cube(path)
    product_path = tmp_path / "product.yaml"
    product_path.write_text(re.search("`(.*)`", str(error_info.value.remedy))[1])
    assert_frame_means(open_cube(path, product=product_path), 0.3)


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.int32([5000, 50000, 150000]), {"scale_factor": 1e-5}, [0.05, 0.5, 1.5]),
        (np.int16([-1000, -9999, 9999]), {"scale_factor": 1e-5}, [-0.01, -0.09999, 0.09999]),
        (np.int16([-9999, 32767, 999]), {"scale_factor": 1e-3}, [np.nan, np.nan, 0.999]),
        (np.int16([-9999, 0, 9999]), {"scale_factor": 1e-4, "add_offset": 1}, [1e-4, 1, 1.9999]),
        (
            np.int16([50, 900, 6000]),
            {"scale_factor": 1e-3, "valid_range": [0, 5]},
            [0.05, 0.9, np.nan],
        ),
        (np.float32([-1, -999, 0.2]), {}, [np.nan, np.nan, 0.2]),
    ],
)
def test_undeclared_fill_values_are_detected_after_unpacking(save_netcdf, stored, attrs, expected):
    path = save_netcdf(make_maps(reshape_along_time(stored), **attrs))
    np.testing.assert_allclose(read_first_cell(path), expected, rtol=1e-5)


def test_stale_valid_range_is_rejected(save_netcdf):
    stored = np.int16([-30000, -20000, -10000, 0, 10000, 20000])
    dataset = make_maps(
        stored, scale_factor=1e-5, add_offset=0.4, valid_range=np.int16([-100, 5000])
    )
    with pytest.raises(InputError, match="valid range"):
        open_cube(save_netcdf(dataset))


def test_unsigned_attribute_reinterprets_netcdf3_bytes(save_netcdf):
    packed = xr.full_like(make_user_dataset().aod, -56, "i1")
    packed[0, 0, 0] = -1
    packed.attrs = {"_Unsigned": "true", "scale_factor": 0.005, "_FillValue": np.int8(-1)}
    path = save_netcdf(packed, "aod.nc", format="NETCDF3_CLASSIC")
    np.testing.assert_allclose(read_aot(path)[0, 0, :2], [np.nan, 1])
