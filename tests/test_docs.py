"""The manual's examples run, and its links resolve."""

import doctest
import inspect
import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import typer.main

import aerosolcast
from aerosolcast.accessor import AotAccessor
from aerosolcast.cli import app
from aerosolcast.cube.ingestion import ingest
from aerosolcast.sources.simulator.neo_archive import write_neo_archive
from tests.doc_examples import DOCS_DIRECTORY, REPOSITORY_ROOT, iter_examples, run_examples
from tests.sources.series_helpers import make_aeronet_text

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
# The commands on the other pages need a service, real data or hours. They have their own tests.
RUNNABLE_PAGE_NAMES = [
    "tutorial",
    "python",
    "architecture",
    "evaluation",
    "verification",
    "bulletin",
    "one-site",
    "inputs",
    "outputs",
    "maps-and-reports",
]
ACCESSOR_METHODS = [
    method for name, method in vars(AotAccessor).items() if not name.startswith("_")
]
COMMANDS = typer.main.get_command(app).commands
AERONET_DAY_COUNT = 150


def write_place_files(directory):
    (directory / "cities.csv").write_text("name,lat,lon\nDakar,14.7,-17.4\n")
    outline = [[0, 5], [12, 5], [12, 15], [0, 5]]
    district = {
        "type": "Feature",
        "properties": {"NAME_1": "A"},
        "geometry": {"type": "Polygon", "coordinates": [outline]},
    }
    (directory / "districts.geojson").write_text(json.dumps(district))


def write_station_files(directory):
    """Write two random series as one table of stations, and as two AERONET files."""
    days = pd.date_range("2020-10-01", "2022-04-30")
    first_aod, second_aod = np.random.default_rng(0).lognormal(-1.2, 0.4, (2, len(days))).round(3)
    tables = [
        pd.DataFrame({"site": "Dakar", "lat": 14.4, "lon": -17, "date": days, "aod": first_aod}),
        pd.DataFrame({"site": "Kanpur", "lat": 26.5, "lon": 80.2, "date": days, "aod": second_aod}),
    ]
    pd.concat(tables).to_csv(directory / "stations.csv", index=False)
    for site, values in (("Dakar", first_aod), ("Banizoumbou", second_aod)):
        rows = [
            (f"{day:%d:%m:%Y}", aod, aod, aod, 0) for day, aod in zip(days, values, strict=True)
        ]
        text = make_aeronet_text(rows[-AERONET_DAY_COUNT:], site)
        (directory / f"{site}.lev15").write_text(text, "latin-1")


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The files that the pages assume the reader has."""
    directory = tmp_path_factory.mktemp("docs")
    write_neo_archive(directory / "neo", "2020-10", 70, shape=(36, 72))
    write_place_files(directory)
    write_station_files(directory)
    ingest(directory / "neo", directory / "aot.zarr")
    forecast = aerosolcast.open_cube(directory / "aot.zarr").aot.predict("damped")
    forecast.aot.to_netcdf(directory / "next.nc")
    return directory


@pytest.fixture
def example_namespace(example_directory, tmp_path, monkeypatch):
    """The names that examples assume. The working directory is a copy of the example files."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(example_directory, tmp_path, dirs_exist_ok=True)
    return {"aerosolcast": aerosolcast, "cube": aerosolcast.open_cube("aot.zarr")}


def test_accessor_methods_name_all_their_keywords():
    for member in (AotAccessor, *ACCESSOR_METHODS):
        kinds = {parameter.kind for parameter in inspect.signature(member).parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in kinds, member


def test_every_accessor_method_has_an_example_that_runs(example_namespace):
    parser = doctest.DocTestParser()
    runner = doctest.DocTestRunner()
    namespace = example_namespace
    for member in (AotAccessor, *ACCESSOR_METHODS):
        docstring_test = parser.get_doctest(member.__doc__, namespace, member.__name__, None, 0)
        assert docstring_test.examples, member
        assert runner.run(docstring_test, clear_globs=False).failed == 0, member
        namespace = docstring_test.globs  # Later examples use the names that earlier ones define.


@pytest.mark.parametrize("page_name", RUNNABLE_PAGE_NAMES)
def test_examples_run_and_rerun_over_their_outputs(page_name, request, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    starts_without_files = page_name == "tutorial"
    namespace = {} if starts_without_files else request.getfixturevalue("example_namespace")
    examples = list(iter_examples(DOCS_DIRECTORY / f"{page_name}.md"))
    assert examples
    run_examples(examples, cli, namespace)
    run_examples(examples, cli, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_manual_parse(page):
    for example in iter_examples(page):
        if isinstance(example, list):
            command_name, *arguments = example
            COMMANDS[command_name].make_context(command_name, arguments)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
def test_help_has_examples_that_parse(command):
    command_lines = re.findall(r"^\s+aerosolcast (.*)", command.help, re.MULTILINE)
    assert command_lines
    for command_line in command_lines:
        command_name, *arguments = shlex.split(command_line, comments=True)
        COMMANDS[command_name].make_context(command_name, arguments)


def read_anchors(page):
    """Return the anchor of each heading, as GitHub derives it."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_local_links_resolve_to_a_page_and_heading(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for relative_path, anchor in links:
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in read_anchors(target)
