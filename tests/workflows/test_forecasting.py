"""`forecast`, `plot`, `series` and `report` for places and at stations."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from PIL import Image

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, EXCEEDANCE, QUANTILE_VARIABLES, TERCILE_PROBABILITIES
from aerosolcast.postprocessing.quantiles import compute_tercile_probabilities
from tests.cubes import make_grid_cube

WEST_REGION = shapely.box(0, 8, 8, 20)
EAST_REGION = shapely.box(8, 8, 16, 20)
P05, P95 = QUANTILE_VARIABLES[0], QUANTILE_VARIABLES[-1]
ABOVE_NORMAL = TERCILE_PROBABILITIES[2]
FORECAST_COMMAND = ("forecast", "cube.nc", "--model", "damped")
PLACES_OPTION = ("--places", "places.geojson")
STATION_DAY_COUNT = 400


@pytest.fixture(scope="module")
def cube():
    """Monthly noise about 0.5, with much higher AOT in the west during the last year."""
    values = np.random.default_rng(0).normal(0.5, 0.08, (96, 6, 8))
    values[-12:, :, :4] += 0.2
    return make_grid_cube(values, Cadence.MONTHLY, grid=Grid(6, 8, 20.0, 0.0, 2.0, 2.0))


@pytest.fixture(scope="module")
def cell_forecast(cube):
    return cube.aot.predict("damped", exceed=[0.5, 0.6]).isel(time=0)


@pytest.fixture(scope="module")
def place_forecast(cube):
    places = {"West": WEST_REGION, "East": EAST_REGION, "Town": (15, 3)}
    return cube.aot.predict("damped", exceed=[0.5, 0.6], places=places).isel(time=0)


@pytest.fixture
def input_files(cube, tmp_path, monkeypatch):
    """Write cube.nc, places.geojson and sites.csv to the working directory."""
    monkeypatch.chdir(tmp_path)
    cube.aot.to_netcdf("cube.nc")

    shapes = {"West": WEST_REGION, "East": EAST_REGION, "Town": shapely.Point(3, 15)}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in shapes.items()
    ]
    collection = {"type": "FeatureCollection", "features": features}
    Path("places.geojson").write_text(json.dumps(collection))

    days = pd.date_range("2019-01-01", periods=STATION_DAY_COUNT, name="date")
    values = np.random.default_rng(1).gamma(4, 0.05, (STATION_DAY_COUNT, 2))
    wide_table = pd.DataFrame(values, days, ["Dakar", "Kano"])
    long_table = wide_table.rename_axis(columns="site").stack().rename("aod").reset_index()
    long_table["lat"] = [14.7, 12] * STATION_DAY_COUNT
    long_table["lon"] = [-17.4, 8.5] * STATION_DAY_COUNT
    long_table.to_csv("sites.csv", index=False)


@pytest.fixture
def run_at_stations(cli, input_files):
    """A function that runs a command on the stations for 7 steps, and returns its stdout."""

    def run_command(command_name, *arguments):
        result = cli(command_name, "sites.csv", "--model", "damped", "--steps", 7, *arguments)
        assert result.status == 0, result.err
        return result.out

    return run_command


def test_point_has_the_forecast_of_its_cell(cell_forecast, place_forecast):
    town = place_forecast.sel(site="Town")
    for name in cell_forecast:
        np.testing.assert_array_equal(town[name], cell_forecast[name].sel(lat=15, lon=3))


@pytest.mark.parametrize("name", [AOT, "normal", "anomaly"])
def test_region_has_the_area_weighted_mean_of_its_cells(cell_forecast, place_forecast, name):
    cells = cell_forecast[name].sel(lon=slice(8, 16))
    expected = cells.weighted(np.cos(np.deg2rad(cells.lat))).mean()
    np.testing.assert_allclose(place_forecast[name].sel(site="East"), expected, atol=1e-4)


def test_region_has_the_distribution_of_its_mean(place_forecast):
    east = place_forecast.sel(site="East")
    # The mean of 24 independent cells varies a fifth as much as each: 3.29 × 0.08 / √24 = 0.054.
    assert 0.04 < east[P95] - east[P05] < 0.09
    assert east[EXCEEDANCE].sel(threshold=0.6) < 0.02
    assert east["expected_share_exceeding"].sel(threshold=0.6) > 0.05


def test_region_with_high_recent_aot_is_likely_above_normal(place_forecast):
    assert place_forecast[ABOVE_NORMAL].sel(site="West") > 0.6
    assert place_forecast[ABOVE_NORMAL].sel(site="East") < 0.6


def test_tercile_probabilities_of_places_follow_from_their_quantiles(place_forecast):
    probabilities = place_forecast[list(TERCILE_PROBABILITIES)].to_dataarray()
    np.testing.assert_allclose(probabilities.sum("variable"), 1, atol=1e-6)
    east = place_forecast.sel(site="East")
    quantiles = east[list(QUANTILE_VARIABLES)].to_dataarray().values
    expected = compute_tercile_probabilities(
        quantiles, east["normal_lower"].values, east["normal_upper"].values
    )
    np.testing.assert_allclose(probabilities.sel(site="East"), expected, atol=1e-6)


@pytest.mark.usefixtures("input_files")
def test_command_writes_the_accessors_forecast_in_each_format(cli, cube):
    expected = cube.aot.predict(
        "damped", steps=2, exceed=[0.5, 0.6], span=3, end="2007-06", places="places.geojson"
    )
    options = ("--steps", 2, "--exceed", 0.5, "--exceed", 0.6, "--span", 3, "--end", "2007-06")
    for suffix in ("nc", "csv", "tif"):
        result = cli(
            *FORECAST_COMMAND, *options, *PLACES_OPTION, "-o", f"issued/{{issued}}.{suffix}"
        )
        assert result.status == 0, result.err
        assert f"2007-07-01.{suffix}" in result.out

    stored = xr.load_dataset("issued/2007-07-01.nc")
    for name in expected:
        np.testing.assert_array_equal(stored[name], expected[name])
    table = pd.read_csv("issued/2007-07-01.csv")
    assert list(table["last_day"][:2]) == ["2007-09-30", "2007-12-31"]
    expected_probabilities = expected[EXCEEDANCE].sel(threshold=0.6).T.values.ravel()
    np.testing.assert_allclose(table[f"{EXCEEDANCE}_0.6"], expected_probabilities, rtol=1e-4)
    with rasterio.open("issued/2007-07-01.tif") as raster:
        assert tuple(raster.bounds) == (0, 8, 16, 20)


@pytest.mark.usefixtures("input_files")
def test_forecast_never_replaces_its_file_of_places(cli):
    result = cli(*FORECAST_COMMAND, *PLACES_OPTION, "-o", "places.geojson", "--overwrite")
    assert "replace the input" in result.err


@pytest.mark.usefixtures("input_files")
def test_table_of_a_grid_needs_places(cli):
    assert "Add --places" in cli(*FORECAST_COMMAND, "-o", "table.csv").err


@pytest.mark.usefixtures("input_files")
def test_forecast_replaces_a_cube_only_with_overwrite(cli, cube):
    cube_path = cube.aot.to_netcdf("2009-01-01.nc")
    initial_content = cube_path.read_bytes()
    for output in (cube_path, "{issued}.nc"):
        result = cli(*FORECAST_COMMAND, "-o", output)
        assert result.status == 1
        assert "--overwrite" in result.err
        assert cube_path.read_bytes() == initial_content
    assert cli(*FORECAST_COMMAND, "-o", cube_path, "--overwrite").status == 0
    assert cli(*FORECAST_COMMAND, "-o", cube_path).status == 0  # The file is a forecast by then.


def test_forecast_at_stations_writes_a_row_for_each_site_and_step(run_at_stations):
    run_at_stations("forecast", "-o", "week.csv")
    table = pd.read_csv("week.csv")
    assert list(table["place"]) == ["Dakar"] * 7 + ["Kano"] * 7
    assert table.loc[0, ["time", "lat", "range_from"]].tolist() == ["2020-02-05", 14.7, "site"]
    assert (table[P05] < table[AOT]).all()
    assert (table[AOT] < table[P95]).all()


def test_forecast_at_stations_writes_point_geometries(run_at_stations):
    run_at_stations("forecast", "-o", "week.geojson")
    features = json.loads(Path("week.geojson").read_text())["features"]
    assert features[7]["geometry"] == {"type": "Point", "coordinates": [8.5, 12]}


@pytest.mark.usefixtures("input_files")
def test_forecast_at_stations_rejects_geotiff(cli):
    assert "these are sites" in cli("forecast", "sites.csv", "-o", "week.tif").err


def test_series_at_stations_lists_every_site_or_those_in_the_places(run_at_stations):
    rows_per_place = STATION_DAY_COUNT + 7
    assert len(run_at_stations("series").splitlines()) == 1 + 2 * rows_per_place
    assert len(run_at_stations("series", *PLACES_OPTION).splitlines()) == 1 + rows_per_place


def test_plot_at_stations_draws_a_map_and_fan_charts(run_at_stations, cli):
    run_at_stations("plot", "--kind", "category", "--step", 1, "-o", "map.png")
    run_at_stations("forecast", "-o", "week.csv")
    assert cli("plot", "week.csv", "-o", "fan_charts.png").status == 0
    for name in ("map.png", "fan_charts.png"):
        with Image.open(name) as image:
            assert image.format == "PNG"


def test_report_at_stations_shows_each_sites_forecast(run_at_stations):
    run_at_stations("forecast", "-o", "week.csv")
    kano_first_step = pd.read_csv("week.csv")[AOT][7]
    run_at_stations("report", "-o", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert f"<b>{kano_first_step:.2f}</b>" in page
    assert 'alt="Chart: Kano"' in page


def test_downloaded_aeronet_file_needs_no_reading_option(cli, real_data, tmp_path):
    source = real_data / "stations" / "forms" / "19990101_20241231_CEILAP-BA.lev15"
    assert cli("forecast", source, "--steps", 7, "-o", tmp_path / "week.csv").status == 0
    table = pd.read_csv(tmp_path / "week.csv")
    assert list(table["place"]) == ["CEILAP-BA"] * 7
    assert table[AOT].between(0.02, 0.5).all()


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize("suffix", ["nc", "csv", "gpkg", "geojson"])
def test_stored_forecast_for_places_is_matched_by_name(cli, suffix):
    """The town lies inside the western region, and must not be averaged into it."""
    forecast_path = f"outlook.{suffix}"
    cli(*FORECAST_COMMAND, "--end", "2008-11", *PLACES_OPTION, "-o", forecast_path)

    def read_series(*options):
        table = pd.read_csv(io.StringIO(cli("series", forecast_path, *options).out))
        return table[["place", AOT, *QUANTILE_VARIABLES, "range_from"]]

    all_sites = read_series()
    assert all_sites["range_from"].tolist() == ["past errors", "past errors", "cell"]
    pd.testing.assert_frame_equal(read_series(*PLACES_OPTION), all_sites)
    assert "made for other places" in cli("series", forecast_path, "--point", "15,3").err

    cli("verify", forecast_path, "--against", "cube.nc", *PLACES_OPTION, "-o", "{issued}.json")
    scores = json.loads(Path("2008-12-01.json").read_text())
    assert scores["pairs"] == 3
    assert scores["range_pairs"] == 3
    assert "cosine_similarity" not in scores
