"""NetCDF and GeoTIFF, as GDAL, xarray, QGIS and a CF checker read them."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from affine import Affine
from compliance_checker.runner import CheckSuite, ComplianceChecker

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from tests.outputs.helpers import make_forecast, write_output

FORECAST_TRANSFORM = Affine(5, 0, -182.5, 0, -4, 92)  # Of the `forecast` fixture.

# What a user may do to a reopened forecast before writing it again.
REARRANGEMENTS = {
    "south up": lambda data: data.sortby("lat"),
    "0 to 360": lambda data: data.assign_coords(lon=data.lon % 360).sortby("lon"),
    "axes swapped": lambda data: data.transpose("lon", "lat", ...),
    "float32 axes": lambda data: data.assign_coords(lat=data.lat.astype("f4")),
    "one step": lambda data: data.isel(time=0),
    "one variable": lambda data: data[AOT],
    "one map": lambda data: data[AOT].isel(time=0, drop=True),
    "masked": lambda data: data.where(data.lat < 100),
}


@pytest.fixture(params=["nc", "tif"])
def output_path(request, tmp_path):
    """A path in each of the two gridded formats."""
    return tmp_path / f"forecast.{request.param}"


def open_with_gdal(path):
    return rasterio.open(f'netcdf:"{path}":{AOT}' if path.suffix == ".nc" else path)


def assert_gdal_reads(path, expected_transform, expected_first_frame):
    with open_with_gdal(path) as raster:
        assert raster.crs.to_epsg() == 4326
        assert raster.transform.almost_equals(expected_transform, 1e-9)
        assert np.isnan(raster.nodata)
        np.testing.assert_array_equal(raster.read(1), expected_first_frame)


def assert_cf_compliant(path):
    CheckSuite.load_all_available_checkers()
    report_path = path.with_suffix(".txt")
    has_passed, has_crashed = ComplianceChecker.run_checker(
        str(path), ["cf:1.8"], 0, "strict", output_filename=str(report_path)
    )
    assert has_passed, report_path.read_text()
    assert not has_crashed, report_path.read_text()


def test_gdal_reads_crs_transform_nodata_and_values(forecast, output_path):
    assert write_output(forecast, output_path) == [output_path]
    assert_gdal_reads(output_path, FORECAST_TRANSFORM, forecast[AOT][0])


def test_netcdf_round_trips_with_plain_xarray_and_follows_cf(forecast, tmp_path):
    path = forecast.aot.to_netcdf(tmp_path / "forecast.nc")
    with xr.open_dataset(path) as reopened:
        assert reopened.forecast_period.values.tolist() == forecast.forecast_period.values.tolist()
        assert reopened.forecast_period.dtype.kind == "m"
        assert reopened[AOT].encoding["zlib"]
        assert reopened[AOT].dtype == np.float32
        assert reopened.attrs["rmse"] == 0.0412
        xr.testing.assert_equal(reopened.set_coords(["time_bnds", "spatial_ref"]), forecast)
    assert_cf_compliant(path)


def test_lazy_cube_round_trips_and_follows_cf(tmp_path):
    cube = simulate_dataset(Grid.from_global_shape(9, 18), Cadence.EIGHT_DAY, "2019-12", 9, seed=0)
    path = cube.chunk(time=2).aot.to_netcdf(tmp_path / "cube.nc")
    xr.testing.assert_equal(xr.load_dataset(path, decode_coords="all"), cube)
    assert_cf_compliant(path)


def test_hindcast_keeps_its_labelled_scores(forecast, tmp_path):
    hindcast = forecast.drop_vars(["forecast_period", "forecast_reference_time"])
    hindcast = hindcast.expand_dims(lead=[1, 2])
    hindcast.coords["baseline"] = ["persistence", "damped"]
    hindcast["skill"] = ("lead", "baseline"), [[0.5, 0.1], [0.6, np.nan]]
    hindcast["rmse_map"] = hindcast[AOT].mean("time")

    netcdf_path = hindcast.aot.to_netcdf(tmp_path / "hindcast.nc")
    assert xr.load_dataset(netcdf_path).skill.sel(lead=1, baseline="damped") == 0.1
    assert_cf_compliant(netcdf_path)
    (geotiff_path,) = hindcast.aot.to_geotiff(tmp_path / "hindcast.tif")
    with open_with_gdal(geotiff_path) as raster:
        assert raster.descriptions[3] == "optical_thickness lead 2 2020-01"
        assert raster.descriptions[-1] == "rmse_map lead 2"


def test_geotiff_is_cloud_optimised_with_descriptions_and_tags(tmp_path):
    forecast = make_forecast(Grid.from_global_shape(300, 600))
    (path,) = forecast[[*QUANTILE_VARIABLES, AOT]].aot.to_geotiff(tmp_path / "forecast.tif")
    with open_with_gdal(path) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert raster.compression
        assert raster.overviews(1) == [2, 4]
        assert raster.descriptions[:4] == (
            "optical_thickness 2020-01",
            "optical_thickness 2020-02",
            "optical_thickness 2020-03",
            "optical_thickness_p05 2020-01",
        )
        np.testing.assert_array_equal(raster.read(18), forecast[QUANTILE_VARIABLES[-1]][2])
        assert raster.tags()["rmse"] == "0.0412"
        assert raster.tags()["forecast_reference_time"] == "2020-01-01"
        assert float(raster.tags(2)["STATISTICS_MEAN"]) == pytest.approx(0.5, abs=1e-4)
    assert sorted(tmp_path.iterdir()) == [path.with_suffix(".qml"), path]


def test_geotiff_bands_keep_their_released_order_and_name_thresholds(
    two_threshold_forecast, tmp_path
):
    (path,) = write_output(two_threshold_forecast.isel(time=[0, 1]), tmp_path / "forecast.tif")
    with open_with_gdal(path) as raster:
        names = [raster.tags(band_number)["variable"] for band_number in raster.indexes]
        first_step_names = names[::2]
        exceedance_names = ["exceedance_probability"] * 2  # One per threshold.
        expected_names = [AOT, *QUANTILE_VARIABLES, "anomaly", *exceedance_names, "normal"]
        assert first_step_names[: len(expected_names)] == expected_names
        assert raster.descriptions[16] == "exceedance_probability threshold 1.0 2020-01"
        expected_frame = two_threshold_forecast["exceedance_probability"][1, 0]
        np.testing.assert_array_equal(raster.read(17), expected_frame)


def test_geotiff_is_clipped_to_the_cells_that_places_overlap(forecast, tmp_path):
    places = [shapely.box(171, 1, 179, 3), (10, -175)]
    (path,) = forecast.aot.to_geotiff(tmp_path / "forecast_{issued}.tif", places=places)
    window = forecast[AOT][0].sel(lat=[10, 6, 2], lon=[170, 175, -180, -175])
    is_covered = [[0, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]]
    assert_gdal_reads(path, Affine(5, 0, 167.5, 0, -4, 12), np.where(is_covered, window, np.nan))
    assert path.name == "forecast_2020-01-01.tif"


def test_qgis_style_follows_the_variable_in_band_one(forecast, tmp_path):
    (path,) = forecast.aot.to_geotiff(tmp_path / "forecast.tif")
    style_path = path.with_suffix(".qml")
    renderer = ElementTree.parse(style_path).find("pipe/rasterrenderer")
    assert renderer.get("type") == "singlebandpseudocolor"
    assert renderer.get("band") == "1"
    assert [item.get("value") for item in renderer.iter("item")][-2:] == ["1.5", "inf"]

    forecast["anomaly"].aot.to_geotiff(path)
    assert ElementTree.parse(style_path).find(".//item").get("value") == "-0.2"


def test_user_qgis_style_is_kept(forecast, tmp_path):
    (path,) = forecast.aot.to_geotiff(tmp_path / "forecast.tif")
    style_path = path.with_suffix(".qml")
    style_path.write_text("<qgis>mine</qgis>")
    forecast.aot.to_geotiff(path)
    assert style_path.read_text() == "<qgis>mine</qgis>"


def test_stale_sidecar_statistics_are_removed(forecast, tmp_path):
    (tmp_path / "forecast.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Metadata><MDI key="STATISTICS_MINIMUM">9</MDI>'
        "</Metadata></PAMRasterBand></PAMDataset>"
    )
    (path,) = write_output(forecast, tmp_path / "forecast.tif")
    with open_with_gdal(path) as raster:
        assert float(raster.tags(1)["STATISTICS_MINIMUM"]) == 0


def test_per_step_writes_a_dated_geotiff_for_every_step(forecast, tmp_path):
    paths = write_output(forecast, tmp_path / "aot.tif", per_step=True)
    expected_names = ["aot_2020-01.tif", "aot_2020-02.tif", "aot_2020-03.tif"]
    assert [path.name for path in paths] == expected_names
    assert_gdal_reads(paths[2], FORECAST_TRANSFORM, forecast[AOT][2])
    assert paths[2].with_suffix(".qml").exists()


def test_per_step_is_rejected_for_netcdf(forecast, tmp_path):
    with pytest.raises(OutputError, match="only GeoTIFF"):
        write_output(forecast, tmp_path / "forecast.nc", per_step=True)


@pytest.mark.parametrize("rearrange", REARRANGEMENTS.values(), ids=REARRANGEMENTS.keys())
def test_rearranged_data_keep_their_georeferencing(forecast, tmp_path, output_path, rearrange):
    reopened = xr.load_dataset(forecast.aot.to_netcdf(tmp_path / "original.nc"))
    write_output(rearrange(reopened), output_path)
    assert_gdal_reads(output_path, FORECAST_TRANSFORM, forecast[AOT][0])


def test_transform_follows_a_subset_or_a_coarsening(forecast, output_path):
    cases = [
        (forecast.sel(lat=slice(30, 2), lon=slice(-20, 20)), Affine(5, 0, -22.5, 0, -4, 32)),
        (forecast.coarsen(lat=2, lon=2).mean(), FORECAST_TRANSFORM @ Affine.scale(2)),
        (forecast.sel(lon=[170, 175, -180, -175]), Affine(5, 0, 167.5, 0, -4, 92)),
    ]
    for data, expected_transform in cases:
        write_output(data, output_path)
        assert_gdal_reads(output_path, expected_transform, data[AOT][0])


def test_single_cell_keeps_its_size(forecast, tmp_path):
    cell = forecast.sel(lat=14, lon=-15)
    (path,) = write_output(cell, tmp_path / "forecast.tif")
    assert_gdal_reads(path, Affine(5, 0, -17.5, 0, -4, 16), [[cell[AOT][0]]])


def test_empty_or_irregular_subsets_are_rejected(forecast, tmp_path, output_path):
    with pytest.raises(InputError, match="north to south"):
        write_output(forecast.sel(lat=slice(0, 30)), output_path)
    with pytest.raises(InputError, match="not evenly spaced"):
        write_output(forecast.isel(lon=[0, 1, 5]), output_path)
    assert not list(tmp_path.iterdir())


def test_inherited_packing_is_ignored_and_attributes_are_serialised(forecast, output_path):
    forecast[AOT].encoding.update(dtype="int8", scale_factor=0.001, _FillValue=-1, missing_value=9)
    forecast[AOT].attrs["missing_value"] = -999
    forecast.attrs.update(
        none=None, flag=True, table={"a": 1}, date=pd.Timestamp("2020-01-02"), names=["São", "b"]
    )
    write_output(forecast, output_path)

    assert_gdal_reads(output_path, FORECAST_TRANSFORM, forecast[AOT][0])
    with open_with_gdal(output_path) as raster:
        tags = {key.removeprefix("NC_GLOBAL#"): value for key, value in raster.tags().items()}
    assert tags["flag"] == "true"
    assert tags["table"] == '{"a": 1}'
    assert tags["date"].startswith("2020-01-02")
    assert "none" not in tags
    assert forecast.attrs["flag"] is True  # The caller's attributes are not modified.


def test_netcdf_never_replaces_its_input(forecast, tmp_path):
    path = forecast.aot.to_netcdf(tmp_path / "forecast.nc")
    original_content = path.read_bytes()
    with xr.open_dataset(path) as reopened:
        for data in (reopened, reopened.isel(time=[0]), reopened[AOT]):
            with pytest.raises(OutputError, match="would replace the input"):
                data.aot.to_netcdf(path)
    assert path.read_bytes() == original_content
    assert list(tmp_path.iterdir()) == [path]


def test_per_step_writes_nothing_if_one_step_would_replace_an_input(forecast, tmp_path):
    input_path = tmp_path / "forecast_2020-02.tif"
    input_path.write_text("an input")
    forecast.encoding["sources"] = [str(input_path)]
    with pytest.raises(OutputError, match="would replace the input"):
        write_output(forecast, tmp_path / "forecast.tif", per_step=True)
    assert list(tmp_path.iterdir()) == [input_path]


def test_path_below_a_regular_file_is_rejected(forecast, tmp_path, output_path):
    regular_file = tmp_path / "file"
    regular_file.touch()
    with pytest.raises(OutputError, match=f"{output_path.name}: cannot be written"):
        write_output(forecast, regular_file / output_path.name)


def test_directory_is_rejected_as_an_output(forecast, output_path):
    output_path.mkdir()
    with pytest.raises(OutputError, match="is a directory"):
        write_output(forecast, output_path)


def test_figure_suffix_is_rejected_for_data(forecast, tmp_path):
    with pytest.raises(OutputError, match=r"End it in \.nc or"):
        write_output(forecast, tmp_path / "forecast.png")
