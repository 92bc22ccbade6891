"""`series`, and how it and `plot` combine observations with a forecast file."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, COVERAGE, EXCEEDANCE, QUANTILE_VARIABLES
from aerosolcast.outputs.figures.fan_chart import fan_chart
from aerosolcast.sources.simulator.retrievals import simulate_dataset

GLOBAL_GRID = Grid.from_global_shape(18, 36)
MONTH_COUNT = 96
P05, P95 = QUANTILE_VARIABLES[0], QUANTILE_VARIABLES[-1]


@pytest.fixture(scope="module")
def cube():
    return simulate_dataset(
        GLOBAL_GRID, Cadence.MONTHLY, "2012", MONTH_COUNT, seed=1, gaps=False, events=False
    )


@pytest.fixture(scope="module")
def forecast(cube):
    return cube.aot.predict("damped", steps=2, exceed=0.3)


@pytest.fixture(scope="module")
def cube_path(cube, tmp_path_factory):
    return cube.aot.to_netcdf(tmp_path_factory.mktemp("cube") / "cube.nc")


@pytest.fixture(scope="module")
def forecast_path(forecast, tmp_path_factory):
    return forecast.aot.to_netcdf(tmp_path_factory.mktemp("forecast") / "forecast.nc")


@pytest.fixture
def write_regions(tmp_path):
    """A function that writes shapes, given by name, as GeoJSON and returns the path."""

    def write_geojson(**shapes):
        features = [
            {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
            for name, shape in shapes.items()
        ]
        path = tmp_path / "regions.geojson"
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        return path

    return write_geojson


def test_point_has_the_observations_and_forecast_of_its_cell(cube, forecast):
    table = cube.aot.series({"Dakar": (14.7, 342.6)}, model="damped", steps=2, exceed=0.3)
    assert list(table["kind"]) == ["observed"] * MONTH_COUNT + ["forecast"] * 2
    assert list(table.columns[:16]) == [
        *("place", "time", "last_day", "kind", AOT, COVERAGE, "anomaly"),
        *QUANTILE_VARIABLES,
        *(EXCEEDANCE, "threshold", "range_from", "simulated"),
    ]
    cell = {"lat": 15, "lon": -15}
    np.testing.assert_array_equal(table[AOT][:MONTH_COUNT], cube[AOT].sel(cell))
    for name in (AOT, *QUANTILE_VARIABLES, EXCEEDANCE):
        np.testing.assert_array_equal(table[name][MONTH_COUNT:], forecast[name].sel(cell))
    assert table["last_day"].iloc[-1] == pd.Timestamp("2020-02-29")
    assert table["simulated"].all()


def test_region_mean_weights_observed_cells_by_overlap_area(cube, forecast, write_regions):
    cube = cube.copy(deep=True)
    cube[AOT].loc[:, 65, 5] = 1
    cube[AOT].loc[:, 55, 5] = 0
    second_month_southern_cell = {"time": 1, "lat": 3, "lon": 18}
    cube[AOT][second_month_southern_cell] = np.nan
    cube[COVERAGE][second_month_southern_cell] = 0
    table = cube.aot.series(write_regions(north=shapely.box(2, 55, 6, 70)), forecast=forecast)
    northern_area, southern_area = -np.diff(np.sin(np.deg2rad([70, 60, 55])))
    northern_fraction = northern_area / (northern_area + southern_area)
    assert list(table[AOT][:2]) == pytest.approx([northern_fraction, 1])
    assert list(table[COVERAGE][:2]) == pytest.approx([1, northern_fraction])


def test_region_may_cover_the_globe_or_cross_the_antimeridian(forecast, write_regions):
    path = write_regions(
        globe=shapely.box(-180, -90, 180, 90), pacific=shapely.box(170, 0, 190, 10)
    )
    means = forecast.aot.series(path).groupby("place")[AOT].first()
    first_step = forecast[AOT][0]
    global_mean = first_step.weighted(np.cos(np.deg2rad(first_step.lat))).mean()
    assert means["globe"] == pytest.approx(global_mean)
    assert means["pacific"] == pytest.approx(first_step.sel(lat=5, lon=[175, -175]).mean())


def test_region_interval_is_not_an_average_of_cell_intervals(cube, forecast, write_regions):
    path = write_regions(tropics=shapely.box(-100, -30, 100, 30))
    table_without_observations = forecast.aot.series(path)
    assert table_without_observations[[*QUANTILE_VARIABLES, EXCEEDANCE]].isna().all(axis=None)

    first_step = cube.aot.series(path, model="damped", steps=2).iloc[-2]
    cells = forecast.isel(time=0).sel(lat=slice(30, -30), lon=slice(-100, 100))
    mean_cell_width = (cells[P95] - cells[P05]).mean()
    assert first_step["range_from"] == "past errors"
    assert first_step[P05] < first_step[AOT] < first_step[P95]
    assert first_step[P95] - first_step[P05] < mean_cell_width / 2

    existing_first_step = cube.aot.series(path, forecast=forecast).iloc[-2]
    assert existing_first_step[AOT] == pytest.approx(first_step[AOT])
    assert existing_first_step[P05] < existing_first_step[AOT]


def test_places_outside_the_grid_are_skipped_and_repeated_names_numbered(
    forecast, write_regions, tmp_path, caplog
):
    cropped_forecast = forecast.sel(lat=slice(30, 0), lon=slice(-20, 20))
    points_path = tmp_path / "places.csv"
    points_path.write_text("name,lat,lon\nA,5,5\nLima,-12,-77\nA,25,-15\n")
    regions_path = write_regions(half=shapely.box(10, 0, 30, 10))
    table = cropped_forecast.aot.series([points_path, regions_path])
    assert list(table["place"].unique()) == ["A", "A (2)", "half"]
    assert table[COVERAGE].iloc[-1] == pytest.approx(0.5)
    assert "Lima" in caplog.text
    assert "Only partly inside" in caplog.text
    with pytest.raises(InputError, match="longitude -20 to 20, latitude 0 to 30"):
        cropped_forecast.aot.series((-12, -77))


def test_fan_chart_spans_the_outer_quantiles(forecast):
    table = forecast.aot.series({"$x^$": (15, -15)})
    (axes,) = fan_chart(table).axes
    band_heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert band_heights.min() == table[P05].min()
    assert band_heights.max() == table[P95].max()


def test_command_writes_place_names_as_text_not_formulas(cli, cube_path, tmp_path):
    names = ["=1+1", "@cmd", "-a", "x;=2", "São $x^$ Paulo"]
    places_path = tmp_path / "places.csv"
    rows = "".join(f"{name},-5,-5\n" for name in names)
    places_path.write_text("name,lat,lon\n" + rows, encoding="utf-8")
    table_path, chart_path = tmp_path / "out.csv", tmp_path / "fan.png"
    command = ("series", cube_path, "--model", "damped", "--places", places_path)

    result = cli(*command, "-o", table_path, "--chart", chart_path)
    assert result.status == 0
    assert "485 rows, 5 places" in result.out
    written_names = pd.read_csv(table_path)["place"].unique()
    assert list(written_names) == ["'=1+1", "'@cmd", "'-a", "x;'=2", "São $x^$ Paulo"]
    with Image.open(chart_path) as image:
        assert image.format == "PNG"
    assert "would replace the input" in cli(*command, "-o", places_path).err


def test_series_reads_a_forecast_file_alone(cli, forecast, forecast_path):
    table = pd.read_csv(io.StringIO(cli("series", forecast_path, "--point", "-5,-15").out))
    expected = forecast[AOT].sel(lat=-5, lon=-15).values
    assert table[AOT].tolist() == pytest.approx(expected, rel=1e-4)


def test_series_combines_observations_and_a_forecast_file(cli, cube_path, forecast_path):
    result = cli("series", cube_path, forecast_path, "--point", "-5,-15")
    assert len(result.out.splitlines()) == 1 + MONTH_COUNT + 2


def test_bbox_crops_a_forecast_file_across_the_antimeridian(cli, forecast_path):
    command = ("series", forecast_path)
    bbox_option = ("--bbox", "160,-20,-160,20")
    expected = cli(*command, "--point", "5,-175").out
    assert expected != ""
    assert cli(*command, *bbox_option, "--point", "5,-175").out == expected
    assert "No place lies inside" in cli(*command, *bbox_option, "--point", "5,5").err


def test_plot_maps_a_forecast_file_or_observations(cli, cube_path, forecast_path, tmp_path):
    assert cli("plot", forecast_path, "--kind", "spread", "-o", tmp_path / "map.svg").status == 0
    assert cli("plot", cube_path, "--kind", "observed", "-o", tmp_path / "map.png").status == 0


def test_plot_animates_observations_and_a_forecast_file(cli, cube_path, forecast_path, tmp_path):
    output_path = tmp_path / "animation.gif"
    assert cli("plot", cube_path, forecast_path, "--history", 1, "-o", output_path).status == 0
    with Image.open(output_path) as image:
        assert image.n_frames == 3


@pytest.mark.parametrize(
    ("command_line", "expected_cause"),
    [
        ("plot {forecast} --steps 3 -o {output}", "--steps is for making a forecast"),
        ("plot {cube} {forecast} --grid 9x18 -o {output}", "differ in grid"),
        ("series {forecast}", "No place was given"),
    ],
)
def test_options_that_do_not_suit_a_forecast_file_are_rejected(
    cli, cube_path, forecast_path, tmp_path, command_line, expected_cause
):
    paths = {"cube": cube_path, "forecast": forecast_path, "output": tmp_path / "map.png"}
    result = cli(*(word.format(**paths) for word in command_line.split()))
    assert result.status == 1
    assert expected_cause in result.err


def test_observations_stop_at_end_and_each_step_covers_its_span(cube):
    table = cube.aot.series((15, -15), model="damped", end="2018-06", span=3, steps=2)
    assert list(table["kind"][-3:]) == ["observed", "forecast", "forecast"]
    last_days = [f"{day:%F}" for day in table["last_day"][-3:]]
    assert last_days == ["2018-06-30", "2018-09-30", "2018-12-31"]


def test_oversized_table_is_rejected_before_forecasting(cube, monkeypatch):
    monkeypatch.setattr("aerosolcast.outputs.site_table.MAX_ROWS", 200)
    with pytest.raises(InputError, match="3 places over 96 periods make more than 200 rows"):
        cube.aot.series([(1, 1), (2, 2), (3, 3)], model="no such model")
