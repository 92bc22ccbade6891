"""Write small files in the documented layouts of real products."""

from functools import cache

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from affine import Affine

# The cell centres of a global 1° grid, north to south and west to east.
GLOBAL_LAT = np.arange(89.5, -90, -1, dtype="f4")
GLOBAL_LON = np.arange(-179.5, 180, dtype="f4")


def write_mod08(path, stored_value):
    """Write a MOD08 granule whose only valid AOT is `stored_value`, in the north-west cell."""
    hdf = pytest.importorskip("pyhdf.SD")
    file = hdf.SD(str(path), hdf.SDC.WRITE | hdf.SDC.CREATE)
    for name, centres in {"YDim": GLOBAL_LAT, "XDim": GLOBAL_LON}.items():
        axis = file.create(name, hdf.SDC.FLOAT32, centres.size)
        axis.dim(0).setname(f"{name}:mod08")
        axis[:] = centres
    corner_value_by_name = {
        "AOD_550_Dark_Target_Deep_Blue_Combined_Mean_Mean": stored_value,
        "Cloud_Fraction_Mean_Mean": 77,
    }
    for name, corner_value in corner_value_by_name.items():
        variable = file.create(name, hdf.SDC.INT16, (180, 360))
        variable.dim(0).setname("YDim:mod08")
        variable.dim(1).setname("XDim:mod08")
        variable.setfillvalue(-9999)
        variable.setrange(-100, 5000)
        variable.scale_factor = 0.001
        variable.add_offset = 0.0
        values = np.full((180, 360), -9999, "i2")
        values[0, 0] = corner_value
        variable[:] = values
    file.end()


def write_aerdb(path, value, dims=("Latitude_1D", "Longitude_1D")):
    """Write a Deep Blue granule whose only valid AOT is `value`, in the north-west cell."""
    coords = {"Latitude_1D": GLOBAL_LAT[::-1], "Longitude_1D": GLOBAL_LON}
    aot = xr.DataArray(np.full((180, 360), -999, "f4"), coords)
    aot[-1, 0] = value
    aot.attrs = {"_FillValue": np.float32(-999), "valid_range": np.float32([0, 10])}
    other_field = aot.where(aot < 0, 3)
    dataset = xr.Dataset(
        {
            "Aerosol_Optical_Thickness_550_Land_Mean": other_field,
            "Aerosol_Optical_Thickness_550_Land_Ocean_Count": other_field,
            "Aerosol_Optical_Thickness_550_Land_Ocean_Mean": aot,
        }
    )
    dataset.transpose(*dims).to_netcdf(path)


def write_geotiff(path, bands, transform=None, crs="EPSG:4326", names=None, **profile):
    """Write one band (rows, columns) or several, by default in 0.1° cells from 30 N, 76 E."""
    bands = np.asarray(bands).reshape(-1, *np.shape(bands)[-2:])
    band_count, row_count, col_count = bands.shape
    transform = transform or Affine(0.1, 0, 76, 0, -0.1, 30)
    with rasterio.open(
        path, "w", "GTiff", col_count, row_count, band_count, crs, transform, bands.dtype, **profile
    ) as file:
        file.write(bands)
        if names:
            file.descriptions = names
    return path


def write_cams_grib(path, messages):
    """Write GRIB 1 in ECMWF's table 210.

    Each of `messages` is (parameter, day of March 2025, lead time in hours, values). The values
    are broadcast to 3×6 cells, in steps of 60° from 60 N and from 0 E.
    """
    path.write_bytes(b"".join(_encode_cams_message(*message) for message in messages))
    return path


@cache
def encode_gefs_message(value, parameter, aerosol_type, min_nanometres, max_nanometres):
    """Return a GRIB 2 message of a global field that starts at longitude 0, with polar rows.

    The field is `value` east of Greenwich, and twice that west of it.
    """
    pixels = np.full((1, 7, 12), value) * np.repeat([1, 2], 6)
    georeference = {"crs": "EPSG:4326", "transform": Affine(30, 0, -15, 0, -30, 105)}
    template_values = (
        f"20 {parameter} {aerosol_type} 0 6 20 0 0 7 9 {min_nanometres} 9 {max_nanometres} "
        "2 0 96 0 0 1 0 10 0 0 255 0 0"
    )
    creation_options = {
        "PDS_PDTN": 48,
        "PDS_TEMPLATE_ASSEMBLED_VALUES": template_values,
        "DISCIPLINE": 0,
        "IDS": "CENTER=7 REF_TIME=2025-01-01T00:00:00Z",
        "DATA_ENCODING": "IEEE_FLOATING_POINT",
    }
    with rasterio.MemoryFile() as geotiff, rasterio.MemoryFile(ext=".grib2") as grib:
        with geotiff.open("GTiff", 12, 7, 1, dtype="float64", **georeference) as raster:
            raster.write(pixels)
        rasterio.shutil.copy(geotiff.name, grib.name, driver="GRIB", **creation_options)
        return grib.read()


def _encode_cams_message(parameter, day, lead_hours, values):
    product_section = (
        _encode_int24(28)
        + bytes([210, 98, 1, 255, 128, parameter, 1, 0, 0, 25, 3, day, 0, 0])
        + bytes([1, lead_hours, 0, 0, 0, 0, 0, 21, 0, 0, 3])
    )
    grid_section = (
        _encode_int24(32)
        + bytes([0, 255, 0, 0, 6, 0, 3])
        + _encode_int24(60_000, 0)  # The first point, in millidegrees.
        + b"\x80"
        + _encode_int24(-60_000, 300_000)  # The last point.
        + (60_000).to_bytes(2) * 2  # The steps.
        + bytes(5)
    )
    packed = np.round(np.broadcast_to(values, (3, 6)) * 1000).astype(">u2").tobytes()
    data_section = _encode_int24(12 + len(packed)) + b"\x08" + bytes(6) + b"\x10" + packed + b"\0"
    body = product_section + grid_section + data_section + b"7777"
    return b"GRIB" + _encode_int24(8 + len(body)) + b"\x01" + body


def _encode_int24(*numbers):
    """Return GRIB 1's three-byte integers, whose highest bit is the sign."""
    return b"".join((abs(number) | (number < 0) << 23).to_bytes(3) for number in numbers)
