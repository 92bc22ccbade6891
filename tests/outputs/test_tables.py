"""Tables of a forecast at places: CSV, Excel, GeoPackage and GeoJSON."""

import datetime
import json

import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pytest
import shapely

from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.layout import (
    AOT,
    EXCEEDANCE,
    NORMAL,
    NORMAL_EXCEEDANCE,
    QUANTILE_VARIABLES,
    TERCILE_PROBABILITIES,
)
from tests.outputs.helpers import select_places

STEP_COUNT = 3
SAHEL = shapely.box(-10, 10, 20, 18)
# Names that a spreadsheet or pandas could misread: a formula, a number, and a missing value.
PLACES = {"=1+1": (-34.55512, -158.50634), "007": (80, 10), "北京": (40, 116), "NA": SAHEL}


def add_user_sheet(path):
    workbook = openpyxl.load_workbook(path)
    workbook.create_sheet("mine")
    workbook.save(path)


def add_user_layer(path):
    geometries = shapely.to_wkb([shapely.Point(0, 0)])
    pyogrio.raw.write(
        path, geometries, [], [], layer="mine", geometry_type="Point", crs="EPSG:4326"
    )


def test_csv_has_one_row_per_place_and_step(forecast, tmp_path):
    path = forecast.aot.to_table(tmp_path / "{issued}" / "table.csv", places=PLACES)
    assert path == tmp_path / "2020-01-01" / "table.csv"
    table = pd.read_csv(path, keep_default_na=False, na_values="")
    assert list(table["place"]) == np.repeat(["'=1+1", "007", "北京", "NA"], STEP_COUNT).tolist()

    point_rows = table.head(STEP_COUNT)
    cell = forecast.sel(lat=-34, lon=-160)
    assert list(point_rows["last_day"]) == ["2020-01-31", "2020-02-29", "2020-03-31"]
    for name in (AOT, *QUANTILE_VARIABLES, NORMAL, *TERCILE_PROBABILITIES):
        np.testing.assert_allclose(point_rows[name], cell[name], rtol=1e-4)
    for name in (EXCEEDANCE, NORMAL_EXCEEDANCE):
        np.testing.assert_allclose(point_rows[name], cell[name], rtol=1e-4)
    assert list(point_rows["category"]) == ["below normal", "above normal", "above normal"]
    assert (point_rows["lat"][0], point_rows["lon"][0]) == PLACES["=1+1"]

    # A region's distribution cannot be derived from a forecast alone.
    region_rows = table.tail(STEP_COUNT)
    distribution_columns = [*QUANTILE_VARIABLES, *TERCILE_PROBABILITIES, "category"]
    assert region_rows[distribution_columns].isna().all(axis=None)


def test_workbook_cells_have_the_types_of_their_values(forecast, tmp_path):
    places = PLACES | {"{=A1}": (0, 0), "#N/A": (0, 0)}
    workbook = openpyxl.load_workbook(forecast.aot.to_table(tmp_path / "table.xlsx", places=places))
    columns = {header.value: cells for header, *cells in workbook.worksheets[0].columns}

    name_cells = columns["place"][::STEP_COUNT]
    assert [cell.value for cell in name_cells] == list(places)
    assert {cell.data_type for cell in name_cells} == {"s"}
    assert columns["time"][1].value == datetime.datetime(2020, 2, 1)
    expected_mean = forecast[AOT][0].sel(lat=-34, lon=-160).item()
    assert columns[AOT][0].value == pytest.approx(expected_mean, abs=1e-5)
    assert columns[EXCEEDANCE][0].number_format == "0%"
    assert "test pattern" in workbook["about"]["A1"].value


@pytest.mark.parametrize("file_name", ["table.gpkg", "table.geojson"])
def test_features_have_the_geometries_of_their_places(forecast, tmp_path, file_name):
    path = forecast.aot.to_table(tmp_path / file_name, places=PLACES)
    metadata, _, wkb_geometries, columns = pyogrio.raw.read(path)
    geometries = shapely.from_wkb(wkb_geometries)
    fields = dict(zip(metadata["fields"], columns, strict=True))
    beijing_row = 2 * STEP_COUNT

    assert metadata["crs"] == "EPSG:4326"
    assert list(fields["place"][::STEP_COUNT]) == list(PLACES)
    assert geometries[beijing_row].equals(shapely.Point(116, 40))
    assert geometries[-1].equals(SAHEL)
    assert fields["time"][1] == np.datetime64("2020-02-01")
    expected_mean = forecast[AOT][0].sel(lat=38, lon=115).item()
    assert fields[AOT][beijing_row] == pytest.approx(expected_mean, abs=1e-5)


def test_geojson_has_no_nan_literals(forecast, tmp_path):
    path = forecast.aot.to_table(tmp_path / "table.geojson", places=PLACES)
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)


def test_scalar_site_and_time_give_one_row(forecast, tmp_path):
    selection = select_places(forecast, PLACES).sel(site="北京").isel(time=1)
    (row,) = pd.read_csv(selection.aot.to_table(tmp_path / "table.csv")).itertuples()
    assert (row.place, row.time, row.range_from) == ("北京", "2020-02-01", "cell")


@pytest.mark.parametrize(
    ("file_name", "add_user_content"),
    [("table.xlsx", add_user_sheet), ("table.gpkg", add_user_layer)],
)
def test_file_with_user_content_is_replaced_only_with_overwrite(
    forecast, tmp_path, file_name, add_user_content
):
    site_forecast = select_places(forecast, (0, 0))
    path = site_forecast.aot.to_table(tmp_path / file_name)
    site_forecast.aot.to_table(path)  # An unedited output is replaced freely.
    add_user_content(path)
    edited_content = path.read_bytes()

    with pytest.raises(OutputError, match=r"would lose its (sheet|layer) mine.*overwrite"):
        site_forecast.aot.to_table(path)
    assert path.read_bytes() == edited_content
    site_forecast.aot.to_table(path, overwrite=True)
    assert path.read_bytes() != edited_content


def test_grid_without_places_is_rejected_as_a_table(forecast, tmp_path):
    with pytest.raises(OutputError, match="Add places="):
        forecast.aot.to_table(tmp_path / "table.csv")
    assert not list(tmp_path.iterdir())


def test_sites_are_rejected_as_a_geotiff(forecast, tmp_path):
    with pytest.raises(OutputError, match="these are sites"):
        select_places(forecast, (0, 0)).aot.to_geotiff(tmp_path / "forecast.tif")
    assert not list(tmp_path.iterdir())


def test_single_variable_is_rejected_as_a_table(forecast, tmp_path):
    with pytest.raises(InputError, match="needs a whole forecast"):
        forecast["anomaly"].aot.to_table(tmp_path / "table.csv", places=(0, 0))
    assert not list(tmp_path.iterdir())
