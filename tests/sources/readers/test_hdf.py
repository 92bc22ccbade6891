"""HDF4 and HDF-EOS granules, which have no coordinate variables."""

import sys

import netCDF4
import numpy as np
import pytest

from aerosolcast import open_cube
from aerosolcast.core.errors import AerosolcastError, InputError
from tests.sources.readers.reader_helpers import reshape_along_time

OMI_FILL_VALUE = -1.2676506e30


@pytest.mark.parametrize(
    ("metadata_form", "first_row_edge", "row_at_20_north"),
    [("attributes", -90, 110), ("StructMetadata", -90, 110), ("StructMetadata", 90, 69)],
)
def test_hdf_eos5_grid_is_georeferenced_from_its_metadata(
    tmp_path, metadata_form, first_row_edge, row_at_20_north
):
    path = tmp_path / "OMI-Aura_L3-OMAERUVd_2020m0615_v003-2020m0617t010203.he5"
    values = np.full((180, 360), 0.2)
    values[row_at_20_north, 190] = 0.9
    values[0, 0] = OMI_FILL_VALUE
    with netCDF4.Dataset(path, "w") as file:
        grid = file.createGroup("HDFEOS/GRIDS/Aerosol NearUV Grid")
        if metadata_form == "attributes":
            grid.setncatts({"GridSpan": "(-180,180,-90,90)", "GridSpacing": "(1.0,1.0)"})
        else:
            top = first_row_edge * 1e6  # In DDDMMMSSS.SS.
            group = file.createGroup("HDFEOS INFORMATION")
            group.createVariable("StructMetadata.0", str)[...] = (
                'GridName="Aerosol NearUV Grid"\nXDim=360\nYDim=180\nProjection=HE5_GCTP_GEO\n'
                f"UpperLeftPointMtrs=(-180000000.0,{top:f})\nLowerRightMtrs=(180000000.0,{-top:f})"
            )
        fields = grid.createGroup("Data Fields")
        dims = [fields.createDimension(f"dim_{size}", size) for size in values.shape]
        for wavelength in (388, 500):
            fields.createVariable(f"FinalAerosolOpticalDepth{wavelength}", "f4", dims)[:] = values

    with pytest.raises(InputError, match="is at 500 nm"):
        open_cube(path)
    aot = open_cube(path, variable="FinalAerosolOpticalDepth500").optical_thickness
    assert aot.shape == (1, 180, 360)
    assert aot.isnull().sum() == 1
    assert aot.sel(time="2020-06-15", lat=20.5, lon=10.5) == np.float32(0.9)


def test_overpasses_of_a_maiac_granule_are_averaged_to_a_day(tmp_path):
    hdf = pytest.importorskip("pyhdf.SD")
    path = tmp_path / "MCD19A2.A2020005.h24v06.061.2023132224012.hdf"
    file = hdf.SD(str(path), hdf.SDC.WRITE | hdf.SDC.CREATE)
    file.Orbit_time_stamp = "20200050520T  20200050830A  "
    struct_metadata = (
        'GridName="grid1km"\nXDim=12\nYDim=12\nUpperLeftPointMtrs=(6671703.118,3335851.559)\n'
        "LowerRightMtrs=(7783653.637,2223901.039)\nProjection=GCTP_SNSOID\n"
        "ProjParams=(6371007.181,0,0,0,0,0,0,0,0,0,0,0,0)"
    )
    setattr(file, "StructMetadata.0", struct_metadata)
    variable = file.create("Optical_Depth_055", hdf.SDC.INT16, (2, 12, 12))
    for axis, dim in enumerate(["Orbits", "YDim", "XDim"]):
        variable.dim(axis).setname(f"{dim}:grid1km")
    variable[:] = np.tile(reshape_along_time(np.int16([200, 400])), (12, 12))
    file.end()

    delhi = open_cube(path).sel(time="2020-01-05").sel(lat=28.6, lon=77.2, method="nearest")
    assert float(delhi.optical_thickness) == pytest.approx(0.3)


def test_mod08_without_metadata_takes_its_scale_and_fill_from_the_catalog(tmp_path):
    hdf = pytest.importorskip("pyhdf.SD")
    path = tmp_path / "MOD08_E3.A2012201.061.2017310161030.hdf"
    file = hdf.SD(str(path), hdf.SDC.WRITE | hdf.SDC.CREATE)
    stored = np.full((180, 360), -9999, "i2")
    stored[0, :2] = 1500, -50
    name = "AOD_550_Dark_Target_Deep_Blue_Combined_Mean_Mean"
    variable = file.create(name, hdf.SDC.INT16, stored.shape)
    variable.dim(0).setname("YDim:mod08")
    variable.dim(1).setname("XDim:mod08")
    variable[:] = stored
    file.end()

    cube = open_cube(tmp_path)
    assert cube.product == "mod08-e3"
    assert cube.time.values[0] == np.datetime64("2012-07-19")
    np.testing.assert_allclose(cube.optical_thickness[0, 0, :3], [1.5, -0.05, np.nan])


def test_missing_pyhdf_is_reported_even_with_skip_bad(tmp_path, monkeypatch):
    (tmp_path / "MOD08_D3.A2020001.hdf").write_bytes(b"\x0e\x03\x13\x01")
    monkeypatch.setitem(sys.modules, "pyhdf.SD", None)
    with pytest.raises(AerosolcastError, match=r"MOD08_D3.*needs pyhdf.*conda install"):
        open_cube(tmp_path, skip_bad=True)
