"""The HTML report: its numbers, its default hindcast, and its behaviour in a browser."""

import re
import shutil
from copy import copy

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from playwright.sync_api import sync_playwright

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast import prediction
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.models.baselines import BASELINES
from aerosolcast.models.provenance import Provenance, TrainingData
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from aerosolcast.workflows import report
from tests.cubes import make_grid_cube

# This stands in the title, a place's name and an attribute, and must be escaped in each.
HTML_MARKUP = '<img src="logo.png"><script>console.error("ran")</script>'
PLACES = {"Sahel": shapely.box(-10, 0, 30, 20), "北京": (40, 116), HTML_MARKUP: (-20, -60)}

OFFLINE_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]
LENGTHEN_NAMES_SCRIPT = (
    "document.querySelectorAll('bdi').forEach(name => name.textContent = 'W'.repeat(40))"
)
PAGE_WIDTH_SCRIPT = "document.documentElement.scrollWidth"


@pytest.fixture(scope="module")
def cube():
    """Monthly observations from 2014 to 2019."""
    cube = simulate_dataset(Grid.from_global_shape(18, 36), Cadence.MONTHLY, "2014", 72, seed=2)
    return cube.assign_attrs(source=HTML_MARKUP)


@pytest.fixture(scope="module")
def report_path(cube, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report-{issued}.html"
    return cube.aot.report(path, "damped", steps=2, title=f"Dust {HTML_MARKUP}", places=PLACES)


@pytest.fixture(scope="module")
def report_html(report_path):
    return report_path.read_text(encoding="utf-8")


def get_section_text(html, section_id):
    """Return the words of one section, without its tags."""
    section = re.search(rf'<section id="{section_id}">.*?</section>', html, re.DOTALL)[0]
    return " ".join(re.sub("<[^>]*>", " ", section).split())


def predict_first_place(cube, end=None):
    return cube.aot.predict("damped", places=PLACES, end=end).isel(time=0, site=0)


def format_mean_and_interval(forecast):
    lower_bound, upper_bound = forecast[QUANTILE_VARIABLES[0]], forecast[QUANTILE_VARIABLES[-1]]
    return f"{forecast[AOT]:.2f} {lower_bound:.2f}–{upper_bound:.2f}"


def test_file_name_gets_the_issue_date(report_path):
    assert report_path.name == "report-2020-01-01.html"


def test_scores_equal_those_of_evaluate(cube, report_html):
    scores = cube.aot.evaluate("damped", start="2018", steps=2)
    for rmse in (*scores["rmse"].values, *scores["baseline_rmse"].values.ravel()):
        assert f"{rmse:.4f}" in report_html
    assert f"{scores['coverage_90'].values[1]:.1%}" in report_html
    assert "from January 2018 to December 2019 (24 in all)" in report_html


def test_simulated_data_are_marked(report_html):
    assert "Simulated data." in report_html


def test_user_text_is_escaped(report_html):
    assert HTML_MARKUP not in report_html
    assert re.search("<h1.*>Dust &lt;img", report_html)


def test_first_section_gives_the_place_forecasts(cube, report_html):
    assert re.findall('<section id="(.*?)"', report_html)[0] == "places"
    forecast = predict_first_place(cube)
    first_row = get_section_text(report_html, "places").split("北京")[0]
    assert f"{format_mean_and_interval(forecast)} {forecast['normal']:.2f}" in first_row


def test_last_outlook_is_shown_beside_its_observation(cube, report_html):
    forecast = predict_first_place(cube, end="2019-11")
    last_observation = cube.aot.series(PLACES, model="damped")[AOT][cube.sizes["time"] - 1]
    text = get_section_text(report_html, "last")
    assert "December 2019" in text
    assert f"{format_mean_and_interval(forecast)} {last_observation:.2f}" in text


@pytest.mark.parametrize("width", [1280, 360])
def test_page_works_offline_in_a_browser(report_path, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("no chromium is on PATH")
    browser_messages = []
    requested_urls = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda message: browser_messages.append(message.text))
        page.on("pageerror", browser_messages.append)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_path.as_uri())

        february_map = page.get_by_alt_text("Forecast AOT, February 2020")
        assert not february_map.is_visible()
        page.locator("#maps label", has_text="February 2020").click()
        assert february_map.is_visible()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate(PAGE_WIDTH_SCRIPT) <= width
        page.evaluate(LENGTHEN_NAMES_SCRIPT)
        assert page.evaluate(PAGE_WIDTH_SCRIPT) <= width
        assert HTML_MARKUP in page.inner_text("#provenance")

    assert browser_messages == []
    external_urls = [url for url in requested_urls if not url.startswith("data:")]
    assert external_urls == [report_path.as_uri()]


def test_record_too_short_for_a_hindcast_still_gets_a_report(cli, cube, tmp_path):
    cube_path = cube.isel(time=slice(10)).aot.to_netcdf(tmp_path / "cube.nc")
    path = tmp_path / "report.html"
    result = cli("report", cube_path, "--model", "damped", "--steps", 1, "-o", path)
    assert result.status == 0
    assert "too short" in result.out
    assert "could not be verified" in path.read_text(encoding="utf-8")


def test_reason_for_no_hindcast_names_no_option(tmp_path):
    values = np.random.default_rng(0).uniform(0.2, 0.4, (36, 3, 4))
    values[24:] = np.nan  # The default hindcast covers only these periods.
    path = make_grid_cube(values).aot.report(tmp_path / "report.html", "damped", steps=1)
    text = get_section_text(path.read_text(encoding="utf-8"), "skill")
    assert text.endswith("so there is nothing to score.")


def test_suffix_other_than_html_is_rejected(cli, cube, tmp_path):
    cube_path = cube.isel(time=slice(10)).aot.to_netcdf(tmp_path / "cube.nc")
    result = cli("report", cube_path, "--model", "damped", "-o", tmp_path / "report.pdf")
    assert "End it in .html" in result.err


def test_default_hindcast_excludes_training_dates(cube, tmp_path):
    reader = FrameReader.from_cube(cube).truncate_to_date("2018-06")
    model = copy(BASELINES["damped"])
    model.provenance = Provenance(data=[TrainingData.from_reader(reader, reader.end)], seed=0)
    options = ForecastOptions(model, steps=1, exceed=0.5)
    _, scores = report.generate_report(cube, tmp_path / "report.html", options)
    assert scores.attrs["metrics_period"] == "2018-07 to 2019-12"
    assert scores.attrs["sample"] == "out of sample"


def test_forecast_from_the_hindcast_pass_equals_predict(cube):
    options = ForecastOptions(
        BASELINES["regression"], steps=2, exceed=[0.2, 0.5], span=3, end="2019-06"
    )
    forecast, hindcast, _ = report._forecast_and_hindcast(cube, options)
    xr.testing.assert_allclose(forecast, prediction.predict(cube, options))
    assert hindcast["time_bnds"].values[-1, 1] == forecast["time"].values[0]


@pytest.fixture
def site_with_long_gap():
    """Daily observations to 4 January 2013, then one more after 399 missing days."""
    values = np.random.default_rng(0).gamma(4, 0.05, 1500)
    values[1100:-1] = np.nan
    return xr.DataArray(values, {"time": pd.date_range("2010", periods=1500)}, name="aod")


def test_site_with_a_long_gap_is_scored_on_its_observed_days(site_with_long_gap, tmp_path):
    path = site_with_long_gap.aot.report(tmp_path / "report.html", "damped", steps=1)
    text = get_section_text(path.read_text(encoding="utf-8"), "skill")
    assert "Forecast-observation pairs: 101" in text


def test_fan_chart_within_a_gap_gives_the_last_observed_day(site_with_long_gap, tmp_path):
    figure = site_with_long_gap.aot.plot(
        "fan", model="damped", end="2014-01", path=tmp_path / "fan.png"
    )
    assert [text.get_text() for text in figure.axes[0].texts] == ["Last observed 4 January 2013"]


def test_large_grid_gets_a_short_hindcast_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_HINDCAST_CELL_BUDGET", 10)
    cube = make_grid_cube(np.random.default_rng(0).uniform(0.2, 0.4, (72, 3, 4)))
    html = cube.aot.report(tmp_path / "report.html", "damped", steps=1).read_text(encoding="utf-8")
    assert "(8 in all)" in html
    assert "so large a grid" in html
    assert "This is the outlook for December 2006" in html
