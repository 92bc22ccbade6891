"""Total AOT at 550 nm is chosen, and any other quantity only by name."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from tests.cubes import make_user_dataset
from tests.sample_files import write_geotiff
from tests.sources.readers.reader_helpers import assert_frame_means, make_maps


@pytest.mark.parametrize(
    ("dataset", "description"),
    [
        (make_maps(name="aod865", long_name="Total Aerosol Optical Depth at 865nm"), "865 nm"),
        (
            make_maps(name="niaod550", long_name="Nitrate aerosol optical depth at 550 nm"),
            "nitrate",
        ),
        (make_maps().assign_coords(wavelength=((), 0.87, {"units": "um"})), "870 nm"),
        (make_maps().assign_coords(lev=0.99), "one layer"),
        (make_maps(units="m s-1"), "m s-1"),
    ],
)
def test_other_quantity_is_read_only_by_name_and_is_labelled(
    save_netcdf, ingest_with_remedy, dataset, description
):
    path = save_netcdf(dataset)
    with pytest.raises(InputError, match=description):
        open_cube(path, product="generic", scale=1)
    cube = ingest_with_remedy(path, description)
    assert description in cube.quantity
    assert description in cube.source
    assert "product" not in cube.attrs
    assert_frame_means(cube, 0.3)


def test_error_keeps_its_path_cause_and_remedy_apart(save_netcdf):
    path = save_netcdf(make_maps(name="aod865"), "runs --old.nc")
    with pytest.raises(InputError) as error_info:
        open_cube(path)
    error = error_info.value
    assert error.path == str(path)
    assert str(error.cause) == "it holds no total AOT at 550 nm: aod865 is at 865 nm."
    assert error.remedy.options == (Option("variable", "aod865"),)


@pytest.mark.parametrize(
    ("file_name", "band_names"),
    [("MAIAC_2020-01.tif", ["Optical_Depth_047"]), ("aod_470nm_2020-01.tif", None)],
)
def test_raster_at_another_wavelength_is_read_only_by_name(
    tmp_path, ingest_with_remedy, file_name, band_names
):
    path = write_geotiff(tmp_path / file_name, np.full((4, 4), 0.3), names=band_names)
    assert "470 nm" in ingest_with_remedy(path, "470 nm").quantity


def test_total_aot_is_chosen_among_other_variables():
    dataset = make_maps().assign(duaod550=make_maps(0.1).aod, aod865=make_maps(0.2).aod)
    assert_frame_means(open_cube(dataset), 0.3)


def test_550_nm_is_selected_along_a_spectral_dimension():
    spectrum = xr.concat([make_maps(0.4), make_maps(0.3)], pd.Index([440, 550], name="band"))
    assert_frame_means(open_cube(spectrum), 0.3)


def test_bounds_are_not_offered_as_variables():
    dataset = make_maps(name="tau").assign(lat_bnds=(("lat", "ends"), np.zeros((4, 2))))
    with pytest.raises(InputError, match=r": tau\."):
        open_cube(dataset)


def test_several_aot_variables_are_rejected():
    dataset = make_user_dataset()
    with pytest.raises(InputError, match=r"aod, aot.*variable="):
        open_cube(dataset.assign(aot=dataset.aod))


def test_dataset_without_an_aot_variable_is_rejected():
    with pytest.raises(InputError, match="no variable is marked"):
        open_cube(make_user_dataset().rename(aod="albedo"))


def test_layers_are_rejected_with_a_sum_that_works(save_netcdf):
    layers = make_maps(0.06, "AOD550nm").expand_dims(lev=[0.99, 0.9, 0.7, 0.5, 0.2], axis=1)
    with pytest.raises(InputError, match="their sum") as error_info:
        open_cube(save_netcdf(layers))
    assert ".sum('lev', min_count=5, keep_attrs=True)" in str(error_info.value.remedy)
    column = layers.sum("lev", min_count=5, keep_attrs=True)
    assert_frame_means(open_cube(column), 0.3)
    assert "quantity" not in open_cube(column.expand_dims(lev=[1])).attrs


def test_variable_name_identifies_cams_only_if_the_file_credits_it(save_netcdf):
    dataset = make_maps(name="aod550")
    assert "CAMS" not in str(open_cube(save_netcdf(dataset)).attrs)
    assert open_cube(dataset.assign_attrs(institution="ECMWF")).product == "cams"


def test_source_and_references_of_the_file_are_kept(save_netcdf):
    dataset = make_maps(name="aod550").assign_attrs(source="Our model", references="doi:10.1/x")
    cube = open_cube(save_netcdf(dataset))
    assert cube.source == "Our model"
    assert cube.references == "doi:10.1/x"
