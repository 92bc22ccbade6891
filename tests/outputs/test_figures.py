"""Maps, fan charts and animations."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapely
from matplotlib.colors import to_rgb
from PIL import Image, ImageSequence

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import (
    ANOMALY,
    AOT,
    EXCEEDANCE,
    NORMAL,
    NORMAL_EXCEEDANCE,
    QUANTILE_VARIABLES,
    TERCILE_PROBABILITIES,
    get_grid,
)
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.outputs.figures import fonts
from aerosolcast.outputs.figures.animation import write_animation
from aerosolcast.outputs.figures.coastlines import read_coastlines
from aerosolcast.outputs.figures.fan_chart import fan_chart
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from tests.outputs.helpers import select_places


def get_pixel_colour(figure, lat, lon):
    """Return the rendered RGB colour of the first map at a position."""
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())
    x, y = figure.axes[0].transData.transform((lon, lat))
    return pixels[-int(y) - 1, int(x), :3] / 255


def get_figure_text(figure):
    """Return the panels' titles and the figure's own texts, joined by " | "."""
    titles = [axes.get_title("left") for axes in figure.axes]
    return " | ".join(titles + [text.get_text() for text in figure.texts])


def get_drawn_frame(axes):
    return axes.images[0].get_array().filled(np.nan)


@pytest.fixture
def site_forecast(forecast):
    """A forecast at 14 sites, which is too many for fan charts by default."""
    return select_places(forecast, {f"site {index}": (3 * index, 5 * index) for index in range(14)})


def test_values_are_drawn_at_their_positions_and_missing_cells_are_grey(forecast):
    forecast[AOT][:] = 0
    forecast[AOT].loc[:, 34:26, -45:-35] = 0.55
    forecast[AOT].loc[:, -26:-34, 75:85] = np.nan
    figure = forecast.aot.plot(step=1)

    assert get_pixel_colour(figure, 30, -40) == pytest.approx(to_rgb("#d85a09"))
    assert get_pixel_colour(figure, -30, -25) == pytest.approx(to_rgb("#ffffe5"))
    missing_colour = get_pixel_colour(figure, -30, 80)
    assert np.ptp(missing_colour) < 0.06
    assert missing_colour.max() < 0.9
    assert "January 2020" in get_figure_text(figure)
    assert "to 31 December 2019" in get_figure_text(figure)


@pytest.mark.parametrize(
    ("kind", "variable_name", "title"),
    [
        ("anomaly", ANOMALY, "seasonal normal"),
        ("above", TERCILE_PROBABILITIES[2], "above normal"),
        ("normal", NORMAL, "Normal AOT"),
        ("p95", QUANTILE_VARIABLES[-1], "95th percentile"),
    ],
)
def test_kind_selects_the_mapped_variable(forecast, kind, variable_name, title):
    figure = forecast.aot.plot(kind)
    frames = [get_drawn_frame(axes) for axes in figure.axes[:3]]
    np.testing.assert_array_equal(frames, forecast[variable_name])
    assert title in get_figure_text(figure)
    assert "March 2020" in get_figure_text(figure)


def test_spread_maps_the_width_of_the_prediction_interval(forecast):
    figure = forecast.aot.plot("Spread")
    frames = [get_drawn_frame(axes) for axes in figure.axes[:3]]
    expected = forecast[QUANTILE_VARIABLES[-1]] - forecast[QUANTILE_VARIABLES[0]]
    np.testing.assert_array_equal(frames, expected)
    assert "90% prediction interval" in get_figure_text(figure)
    assert "March 2020" in get_figure_text(figure)


def test_variable_without_cadence_is_labelled_by_its_start_date(forecast):
    assert "From 1 February 2020" in get_figure_text(forecast[AOT].aot.plot(step=2))


def test_missing_layer_error_lists_the_available_kinds(forecast):
    with pytest.raises(InputError, match=r"exceed=.*They have: mean, p05"):
        forecast.drop_vars(EXCEEDANCE).aot.plot("exceedance")


def test_step_out_of_range_is_rejected(forecast):
    with pytest.raises(InputError, match="steps 1 to 3"):
        forecast.aot.plot(step=4)


@pytest.mark.parametrize("file_name", ["fan.png", "animation.gif"])
def test_plot_rejects_negative_history(site_forecast, tmp_path, file_name):
    with pytest.raises(InputError, match="history=-1 is negative"):
        site_forecast.isel(site=[0]).aot.plot(history=-1, path=tmp_path / file_name)


def test_fan_chart_rejects_negative_history(site_forecast):
    with pytest.raises(InputError, match="history=-1 is negative"):
        fan_chart(site_forecast.aot.series(), history=-1)


def test_unknown_figure_suffix_is_rejected(forecast, tmp_path):
    with pytest.raises(OutputError, match=r"\.png"):
        forecast.aot.plot(path=tmp_path / "map.doc")


def test_cube_map_shows_the_last_frame_and_marks_simulated_data():
    grid = Grid.from_global_shape(18, 36)
    cube = simulate_dataset(grid, Cadence.EIGHT_DAY, "2019-12-11", 3, seed=0)
    assert "27–31 December 2019" in get_figure_text(cube.aot.plot())
    assert "SIMULATED" in get_figure_text(cube.aot.plot("coverage"))


def test_credit_gives_the_last_observed_day(forecast):
    figure = forecast.assign_attrs(history_end="2019-08").aot.plot(step=1)
    assert "to 31 August 2019" in get_figure_text(figure)


def test_coastlines_continue_across_the_date_line():
    lon, lat = read_coastlines(Grid(20, 30, -5.0, 165.0, 1.0, 1.0)).T
    distances_to_savaii = np.hypot(lon - 187.6, lat + 13.45)  # Its north shore.
    assert np.nanmin(distances_to_savaii) < 0.2


def test_animation_shows_observations_before_the_forecast(forecast, tmp_path):
    cube = simulate_dataset(get_grid(forecast), Cadence.MONTHLY, "2019-08", 6, seed=0)
    path = tmp_path / "animation.gif"
    write_animation(forecast, Destination(path, OutputKind.FIGURE), cube=cube, history=2)
    with Image.open(path) as gif:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert durations == [500, 500, 1200, 1200, 1200]


def test_category_colours_follow_the_most_likely_tercile_and_its_probability(forecast):
    cases = [  # Longitude, tercile probabilities and colour.
        (-150, (0.75, 0.15, 0.1), "#08519c"),
        (-120, (0.36, 0.3, 0.34), "#fbfaf5"),  # No tercile reaches 40%.
        (-30, (0.3, 0.45, 0.25), "#c7e9c0"),
        (80, (0.2, 0.25, 0.55), "#fd8d3c"),
    ]
    for lon, probabilities, _ in cases:
        for name, probability in zip(TERCILE_PROBABILITIES, probabilities, strict=True):
            forecast[name].loc[:, -26:-42, lon - 5 : lon + 5] = probability
    figure = forecast.aot.plot("category", step=1)
    for lon, _, expected_colour in cases:
        assert get_pixel_colour(figure, -34, lon) == pytest.approx(to_rgb(expected_colour))


def test_climatological_probability_is_drawn_beside_every_threshold(two_threshold_forecast):
    figure = two_threshold_forecast.aot.plot("exceedance", step=2)
    frames = [get_drawn_frame(axes) for axes in figure.axes[:4]]
    expected = [
        two_threshold_forecast[name].isel(threshold=index, time=1)
        for index in (0, 1)
        for name in (EXCEEDANCE, NORMAL_EXCEEDANCE)
    ]
    np.testing.assert_array_equal(frames, expected)
    assert "February 2020, above 1 | Climatological probability" in get_figure_text(figure)


def test_exceedance_title_names_the_selected_threshold(two_threshold_forecast):
    figure = two_threshold_forecast.sel(threshold=1).aot.plot("exceedance", step=1)
    assert "exceeds 1" in get_figure_text(figure)


@pytest.mark.parametrize(("name", "offset"), [("bias_map", 0.1), ("change", -0.2)])
def test_signed_quantity_has_a_scale_centred_on_zero(forecast, name, offset):
    forecast[name] = forecast[AOT] + offset
    image = forecast.aot.plot(name, step=1).axes[0].images[0]
    assert list(image.norm.boundaries) == list(-image.norm.boundaries[::-1])
    assert image.to_rgba(0.0)[:3] == (1, 1, 1)


def test_map_zooms_in_on_places_and_outlines_and_names_them(forecast):
    places = {"Fiji": shapely.box(176, -20, 184, -15), "Apia": (-13.8, -171.8), "$x^$": (-21, 175)}
    axes = forecast.aot.plot(step=1, places=places).axes[0]

    west, east = axes.get_xlim()
    south, north = axes.get_ylim()
    assert 90 < west < 175
    assert 189 < east < 270
    assert -75 < south < -21
    assert -13 < north < 45
    assert {text.get_text() for text in axes.texts} == set(places)
    vertices = np.concatenate([line.get_xydata() for line in axes.lines]).round(3).tolist()
    for vertex in ([176, -20], [184, -15], [188.2, -13.8]):
        assert vertex in vertices
    assert axes.images[0].get_array().max() < 1 / 3  # These are the first step's values.
    axes.figure.canvas.draw()  # This fails if "$x^$" is parsed as a formula.


def test_map_and_fan_chart_are_drawn_on_given_axes(forecast):
    figure, (map_axes, chart_axes) = plt.subplots(1, 2)
    assert forecast.aot.plot("anomaly", step=3, ax=map_axes) is figure
    assert forecast.aot.plot("fan", places={"Dakar": (14.7, -17.4)}, ax=chart_axes) is figure

    np.testing.assert_array_equal(get_drawn_frame(map_axes), forecast[ANOMALY][2])
    normal_line = next(line for line in chart_axes.lines if line.get_label() == "Normal")
    assert set(normal_line.get_ydata()) == {0.5}
    assert plt.get_fignums() == [figure.number]


def test_many_sites_are_mapped_as_markers(site_forecast):
    markers = site_forecast.aot.plot(step=2).axes[0].collections[0]
    np.testing.assert_array_equal(markers.get_array(), site_forecast[AOT][1])
    assert markers.get_offsets()[2].tolist() == [10, 6]


def test_few_sites_get_fan_charts(site_forecast):
    figure = site_forecast.isel(site=[1, 2]).aot.plot()
    assert get_figure_text(figure).startswith("site 1 | site 2")


def test_sites_without_positions_get_fan_charts_and_cannot_be_mapped(site_forecast):
    unlocated = site_forecast.assign_coords(
        lat=site_forecast.lat * np.nan, lon=site_forecast.lon * np.nan
    )
    assert len(unlocated.aot.plot().axes) == 12
    with pytest.raises(InputError, match="no positions"):
        unlocated.aot.plot("anomaly")


@pytest.mark.parametrize("has_system_fonts", [True, False])
def test_names_in_other_scripts_have_no_missing_glyphs(
    forecast, tmp_path, monkeypatch, has_system_fonts
):
    monkeypatch.setattr(fonts, "_find_font", fonts._find_font.__wrapped__)  # Without its cache.
    if not has_system_fonts:
        monkeypatch.setattr(fonts, "_list_system_fonts", list)
    places = {"北京": (40, 116), "दिल्ली": (28, 77), "Москва": (56, 38)}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure = forecast.aot.plot(step=1, places=places, path=tmp_path / "map.png")

    beijing, _, moscow = (text.get_text() for text in figure.axes[0].texts)
    assert moscow == "Москва"
    assert beijing == ("北京" if fonts._find_font("北") else "BeiJing")
