"""Reading points and regions from files and Python objects."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import OptionStyle
from aerosolcast.sources import place_types
from aerosolcast.sources.geometries import read_regions
from aerosolcast.sources.places import parse_point, read_places, read_points

CITIES = [("São Paulo", -23.5, -46.75), ("Dakar, Plateau", 14.75, -17.5)]
CITY_FRAME = pd.DataFrame(CITIES, columns=["City", "Latitude", "Longitude"])


@pytest.mark.parametrize(
    "text",
    [
        'name,lat,lon\nSão Paulo,-23.5,-46.75\n"Dakar, Plateau",14.75,-17.5\n',
        "\ufeffCity;Latitude;Longitude\r\nSão Paulo;-23,5;-46,75\r\nDakar, Plateau;14,75;-17,5",
        "Our sites\n\nLON\tLAT\tid\tSite name\n-46.75\t−23.5\t1\tSão Paulo\n\t\t\n"
        "-17.5\t+14.75\t2\tDakar, Plateau\n",
        "sep=;\nPlace; Lat (°N); Lon (°E);\nSão Paulo; 23.5 S; 46.75°W;\n"
        "Dakar, Plateau; 14°45'N; 17°30'0\" W;\n",
        "name;lat;lon\nSão Paulo;-23.5;-46.75\nDakar, Plateau;14.75;-17.5\nTotal;-8.75;-64.25\n",
        '"name","y","x"\r"São Paulo","-2.35e1","-46.75"\r"Dakar, Plateau", "14.75", "-17.5"\r',
    ],
)
def test_points_are_read_from_any_csv_dialect(tmp_path, text):
    path = tmp_path / "places.csv"
    path.write_bytes(text.encode())
    assert read_points(path) == CITIES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no row names a latitude"),
        (b"Dakar,14.7,-17.4\n", "no row names a latitude"),
        (b"name,lat,lon\n", "lists no places"),
        (b"name,lat,lon\nDakar,14,7,-17,4\n", "line 2: there are more values than columns"),
        (b"name,lat,lon\nA,1,2\nBeijing,116.4,39.9\n", "line 3: '116.4' is not a latitude"),
        (b"name,lat,lon\nDakar,14.7\n", "line 2: '' is not a longitude"),
        (b"name,lat,lon\nDakar,nan,1\n", "not a latitude"),
        (b"name,lat,lon\nDakar,17.4W,14.7N\n", "not a latitude"),
        (b"name,lat,lon\nLima,-12S,77W\n", "not a latitude"),
        (b"name,lat,lon,Lat\nA,1,2,3\n", "more than one column"),
        (b'name,lat,lon\n"A,1,2\nB,3,4\n', "Check its quotes"),
        ("name,lat,lon\nSão Paulo,1,2\n".encode("cp1252"), "CSV UTF-8"),
        (b"x" * 50_000_001, "50 MB at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_points_file_is_rejected_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "places.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"places\.csv.*{cause}") as error_info:
        read_points(path)
    assert error_info.value.path == str(path)
    assert error_info.value.remedy


def test_row_named_like_a_summary_is_kept_if_it_has_its_own_position(tmp_path):
    path = tmp_path / "places.csv"
    path.write_text("name,lat,lon\nA,10,20\nMean,12,24\nSum,2,1\nAverage,8,15\nTotal,,\n")
    assert read_points(path) == [("A", 10, 20), ("Mean", 12, 24), ("Sum", 2, 1)]


def test_points_are_read_from_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Our cities"], list(CITY_FRAME), *CITIES):
        workbook.active.append(row)
    workbook.save(tmp_path / "cities.xlsx")
    assert read_places(tmp_path / "cities.xlsx") == CITIES


@pytest.mark.parametrize(
    "places",
    [
        CITY_FRAME,
        CITY_FRAME.set_index("City"),
        CITY_FRAME.set_index("City").rename_axis(None),
        {name: (lat, lon) for name, lat, lon in CITIES},
        [{"São Paulo": "23.5S,46.75W"}, {"Dakar, Plateau": shapely.Point(-17.5, 14.75)}],
    ],
    ids=["columns", "named index", "unnamed index", "dict", "list of dicts"],
)
def test_points_are_read_from_python_objects(places):
    assert read_places(places) == CITIES


def test_unnamed_points_get_distinct_names_from_their_position():
    names = [place.name for place in read_places([(1, 2), "1,2", shapely.Point(2, 1)])]
    assert names == ["lat 1 lon 2", "lat 1 lon 2 (2)", "lat 1 lon 2 (3)"]


@pytest.mark.parametrize(
    ("places", "remedy"),
    [([], "Give places as"), (CITY_FRAME[["City"]], "needs the columns lat and lon")],
)
def test_object_without_positions_is_rejected(places, remedy):
    with pytest.raises(InputError, match=remedy):
        read_places(places)


def test_geopandas_objects_are_reprojected_to_degrees():
    geopandas = pytest.importorskip("geopandas")
    box = shapely.box(-8, 5, 0, 12)
    shapes = [box.segmentize(0.1), shapely.Point(-17.5, 14.75)]
    frame = geopandas.GeoDataFrame(
        {"code": [7, 8], "NAME_1": ["Côte", "Dakar"]}, geometry=shapes, crs=4326
    )
    projected = frame.to_crs(32630)
    for places in (projected, projected.set_index("NAME_1").geometry):
        region, city = read_places(places)
        assert (region.name, city.name) == ("Côte", "Dakar")
        assert region.shape.symmetric_difference(box).area < 0.01
        assert (city.lat, city.lon) == pytest.approx((14.75, -17.5))
    assert [place.name for place in read_places(projected, "code")] == ["7", "8"]
    with pytest.raises(InputError, match="CRS is wrong"):
        read_places(projected.set_crs(None, allow_override=True))


def test_shapely_polygon_is_read_as_degrees():
    box = shapely.box(-8, 5, 0, 12)
    (region,) = read_places(box)
    assert region.shape.equals(box)


def test_too_many_places_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(place_types, "MAX_PLACES", 2)
    (tmp_path / "many.csv").write_text("lat,lon\n" + "1,2\n" * 3)
    for places in (tmp_path / "many.csv", [(1, 2)] * 3):
        with pytest.raises(InputError, match="more than 2 places"):
            read_places(places)


@pytest.mark.parametrize(
    "text", ["-23.5,-46.75", "(-23.5, -46.75)", "23.5S,46.75W", "-23,5;-46,75"]
)
def test_parse_point_accepts_signs_hemispheres_and_decimal_commas(text):
    point = parse_point(text)
    assert (point.lat, point.lon) == (-23.5, -46.75)


def test_parse_point_rejects_more_than_two_numbers():
    with pytest.raises(InputError, match="latitude, then the longitude"):
        parse_point("14,7,-17,4")


def test_parse_point_error_names_the_option_as_a_keyword_or_a_flag():
    with pytest.raises(InputError, match=r'places="95,10": .* is not a latitude') as error_info:
        parse_point("95,10")
    assert error_info.value.render(OptionStyle.FLAG).startswith("--point 95,10: ")


def write_regions(path, shapes_by_name, crs="EPSG:4326", layer=None):
    """Write polygons that are given in degrees to a GIS file in `crs`, and return its path."""
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    densified = shapely.segmentize(list(shapes_by_name.values()), 0.1)
    geometry = shapely.to_wkb(shapely.transform(densified, project, interleaved=False))
    fields = [np.arange(len(shapes_by_name)), np.array(list(shapes_by_name), object)]
    options = {"crs": crs, "layer": layer, "geometry_type": "Polygon"}
    pyogrio.raw.write(path, geometry, fields, ["code", "NAME_1"], **options)
    return path


@pytest.mark.parametrize(
    ("file_name", "crs"),
    [("r.geojson", "EPSG:4326"), ("r.gpkg", "EPSG:32630"), ("r.shp", "EPSG:3857")],
)
def test_regions_are_read_from_any_format_and_crs(tmp_path, file_name, crs):
    box_with_hole = shapely.box(-8, 5, 0, 12).difference(shapely.box(-5, 7, -3, 9))
    path = write_regions(tmp_path / file_name, {"Côte": box_with_hole}, crs)
    (region,) = read_regions(path)
    assert region.name == "Côte"
    assert region.shape.symmetric_difference(box_with_hole).area < 0.01
    assert read_regions(path, "CODE")[0].name == "0"


def test_projected_region_is_split_at_the_antimeridian(tmp_path):
    fiji = shapely.box(176, -20, 182, -15)
    (region,) = read_regions(write_regions(tmp_path / "fiji.gpkg", {"Fiji": fiji}, "EPSG:3832"))
    expected = shapely.box(176, -20, 180, -15) | shapely.box(-180, -20, -178, -15)
    assert region.shape.symmetric_difference(expected).area < 0.01


def test_projected_region_around_a_pole_includes_the_pole(tmp_path):
    cap = shapely.to_wkb([shapely.Point(0, 0).buffer(1_089_179, quad_segs=90)])  # To 80°S.
    pyogrio.raw.write(tmp_path / "cap.gpkg", cap, [], [], crs="EPSG:3031", geometry_type="Polygon")
    (region,) = read_regions(tmp_path / "cap.gpkg")
    assert region.shape.symmetric_difference(shapely.box(-180, -90, 180, -80)).area < 1


def test_shapefile_without_crs_is_rejected(tmp_path):
    path = write_regions(tmp_path / "r.shp", {"box": shapely.box(0, 0, 1, 1)})
    path.with_suffix(".prj").unlink()
    with pytest.raises(InputError, match="no usable CRS"):
        read_regions(path)


def test_file_with_several_layers_requires_the_layer_option(tmp_path):
    path = tmp_path / "r.gpkg"
    for layer in ("states", "districts"):
        write_regions(path, {layer: shapely.box(0, 0, 1, 1)}, layer=layer)
    with pytest.raises(InputError, match=r"layer=.*states, districts"):
        read_regions(path)
    assert read_regions(path, layer="districts")[0].name == "districts"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not readable"),
        (shapely.to_geojson(shapely.box(5e5, 5e5, 6e5, 6e5)), "CRS is wrong"),
        (shapely.to_geojson(shapely.LineString([(0, 0), (1, 1)])), "neither an area nor a point"),
        (json.dumps({"type": "FeatureCollection", "features": []}), "no features"),
    ],
    ids=["malformed", "metres", "line", "empty"],
)
def test_invalid_geojson_is_rejected_with_its_cause(tmp_path, text, cause):
    path = tmp_path / "r.geojson"
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_regions(path)
