"""Every command and method that writes, against everything that its output path can hold."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import typer.main
import xarray as xr
from PIL import Image
from pyogrio import raw as vector

import aerosolcast
from aerosolcast.accessor import AotAccessor
from aerosolcast.cli import app
from aerosolcast.core.grid import Grid
from aerosolcast.destinations import destination
from aerosolcast.models.network import Network
from aerosolcast.workflows.fetching import guide_store
from aerosolcast.workflows.studies import reproduce
from tests.cubes import make_grid_cube, simulate_cube
from tests.workflows import gibs_server
from tests.workflows.aeronet_server import AeronetServer
from tests.workflows.gefs_server import GefsServer


@dataclass(frozen=True)
class Writer:
    """One way to write an output.

    Attributes:
        name: The command, function or method.
        call: A command line with {output}, or a function of (inputs, output, overwrite).
        output: The path that the user gives.
        target: The path that is written, if it differs from `output`.
    """

    name: str
    call: str | Callable
    output: str
    target: str | None = None


def build_writers(name, call, suffixes):
    """Return one writer for each of the space-separated `suffixes`."""
    return [Writer(name, call, f"out.{suffix}") for suffix in suffixes.split()]


FORECAST = "forecast {cube} --model damped --exceed 0.5 --exceed 1"
EVALUATE = "evaluate {cube} --model damped --start 2003-09 --exceed 0.5"
FETCH = "fetch --start 2025-01-01 --end 2025-01-01 -o {output}"
STUDY_OPTIONS = {"quick": True, "epochs": 1}
WRITERS = [
    *build_writers("ingest", "ingest {cube} -o {output}", "nc zarr"),
    *build_writers("join", "join {cube} {later_cube} -o {output}", "nc zarr"),
    *build_writers("fetch", FETCH + " gibs-noaa20 --grid 2x4 --server {gibs}", "nc zarr"),
    *build_writers("fetch", FETCH + " aeronet --site Tucson --server {aeronet}", "nc"),
    *build_writers("fetch", FETCH + " gefs-aerosols --server {gefs}", "nc zarr"),
    *build_writers("forecast", FORECAST + " -o {output}", "nc tif"),
    *build_writers(
        "forecast", FORECAST + " --places {places} -o {output}", "nc csv xlsx gpkg geojson"
    ),
    Writer("forecast", FORECAST + " --steps 2 --per-step -o {output}", "o.tif", "o_2004-02.tif"),
    Writer("forecast", FORECAST + " -o {output}", "{issued}.nc", "2004-01-01.nc"),
    *build_writers("evaluate", EVALUATE + " -o {output}", "nc tif csv json png"),
    *build_writers("evaluate", EVALUATE + " --places {places} -o {output}", "nc xlsx"),
    *build_writers("verify", "verify {forecast} --against {cube} -o {output}", "nc csv json"),
    *build_writers("plot", "plot {forecast} --step 1 -o {output}", "png jpg svg pdf"),
    *build_writers("plot", "plot {forecast} -o {output}", "gif"),
    *build_writers("series", "series {cube} --model damped --point 10,10 -o {output}", "csv xlsx"),
    *build_writers("series", "series {forecast} --point 10,10 -o {output}", "csv"),
    *build_writers("series", "series {forecast} --point 10,10 --chart {output}", "png"),
    *build_writers("report", "report {cube} --model damped --steps 1 -o {output}", "html"),
    Writer("train", "train {cube} -o {output}", "model"),
    Writer("tune", "tune {cube} --epochs 1 --minutes 1e-12 -o {output}", "a", "a/trials.csv"),
    Writer("reproduce", "reproduce {cube} --quick -o {output}", "a", "a/report.md"),
    *(
        Writer("demo", "demo -o {output}", "demo", f"demo/{name}")
        for name in ("forecast.png", "simulated-archive/MODAL2_E_AER_OD_2018-08-13.PNG")
    ),
    *build_writers(
        "aot.to_netcdf",
        lambda inputs, path, **options: inputs.forecast_dataset.aot.to_netcdf(path, **options),
        "nc zarr",
    ),
    *build_writers(
        "aot.to_netcdf",
        lambda inputs, path, **options: inputs.cube_dataset.aot.to_netcdf(path, **options),
        "nc zarr",
    ),
    *build_writers(
        "aot.to_geotiff",
        lambda inputs, path, **options: inputs.forecast_dataset["anomaly"].aot.to_geotiff(
            path, **options
        ),
        "tif",
    ),
    *build_writers(
        "aot.to_geotiff",
        lambda inputs, path, **options: inputs.cube_dataset.aot.to_geotiff(path, **options),
        "tif",
    ),
    *build_writers(
        "aot.to_table",
        lambda inputs, path, **options: inputs.forecast_dataset.aot.to_table(
            path, places=(10, 10), **options
        ),
        "csv",
    ),
    *build_writers(
        "aot.plot",
        lambda inputs, path, **options: inputs.cube_dataset.aot.plot(path=path, **options),
        "png",
    ),
    *build_writers(
        "aot.report",
        lambda inputs, path, **options: inputs.cube_dataset.aot.report(
            path, "damped", steps=1, **options
        ),
        "html",
    ),
    Writer(
        "model.save",
        lambda _, path, **options: aerosolcast.load_model().save(path, **options),
        "model",
    ),
    *build_writers(
        "aerosolcast.join",
        lambda inputs, path, **options: aerosolcast.join(
            inputs.cube, inputs.later_cube, path, **options
        ),
        "nc",
    ),
    Writer(
        "aerosolcast.fetch",
        lambda inputs, path, **options: aerosolcast.fetch(
            "aeronet", path, site="Tucson", end="2024", server=inputs.aeronet, **options
        ),
        "out.zarr",
    ),
    Writer(
        "aerosolcast.tune",
        lambda inputs, path, **options: aerosolcast.tune(
            inputs.cube_dataset, path, minutes=1e-12, **STUDY_OPTIONS, **options
        ),
        "a",
        "a/grid-search.png",
    ),
    Writer(
        "aerosolcast.reproduce",
        lambda inputs, path, **options: aerosolcast.reproduce(
            inputs.cube_dataset, path, **STUDY_OPTIONS, **options
        ),
        "a",
        "a/study.json",
    ),
]
every_writer = pytest.mark.parametrize(
    "writer", WRITERS, ids=lambda writer: f"{writer.name}-{writer.target or writer.output}"
)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The datasets, paths and server URLs that the writers read."""
    directory = tmp_path_factory.mktemp("inputs")
    cube = simulate_cube(36, grid=Grid.from_global_shape(4, 8)).compute()
    forecast = cube.aot.predict("damped", steps=2, end="2003-06")
    (directory / "places.csv").write_text("name,lat,lon\nA,10,10\nB,-30,100\n")
    with (
        gibs_server.GibsServer(*gibs_server.build_synthetic_content()) as gibs,
        AeronetServer() as aeronet,
        GefsServer() as gefs,
    ):
        yield SimpleNamespace(
            cube_dataset=cube,
            forecast_dataset=forecast,
            cube=cube.aot.to_netcdf(directory / "cube.nc"),
            later_cube=cube.isel(time=slice(20, None)).aot.to_netcdf(directory / "later.nc"),
            forecast=forecast.aot.to_netcdf(directory / "forecast.nc"),
            places=directory / "places.csv",
            gibs=gibs.url,
            aeronet=aeronet.url,
            gefs=gefs.url,
        )


@pytest.fixture(autouse=True)
def skip_long_computations(monkeypatch):
    """Replace the training and shorten the downloads. Everything that writes still runs."""
    shipped_model = aerosolcast.load_model()
    table = pd.DataFrame({"rmse": [0.1]})
    study_result = SimpleNamespace(
        results=table,
        comparison=table,
        aot=table,
        summary=lambda: "",
        format_report=lambda: "# Report\n",
    )
    monkeypatch.setattr(reproduce, "ReproductionResult", lambda *_: study_result)
    # Even a quick study trains networks, and no public option skips these stages.
    for stage in (
        "_run_cross_validation",
        "_iter_model_rows",
        "_iter_baseline_rows",
        "_evaluate_networks",
    ):
        monkeypatch.setattr(reproduce, stage, lambda *_: [])
    monkeypatch.setattr("aerosolcast.workflows.train.train", lambda *_, **__: shipped_model)
    monkeypatch.setattr("aerosolcast.outputs.forecast_summary.format_metrics_summary", lambda _: "")
    monkeypatch.setattr("aerosolcast.workflows.demo._FRAME_COUNT", 12)
    monkeypatch.setattr(guide_store, "LEAD_HOURS", range(0, 13, 6))
    plt.switch_backend("agg")


@pytest.fixture
def run_writer(cli, inputs, tmp_path, monkeypatch):
    """Run a writer in an empty working directory, and return its error message or None."""
    monkeypatch.chdir(tmp_path)

    def run(writer, output=None, overwrite=False):
        output = output or writer.output
        if isinstance(writer.call, str):
            arguments = [word.format(output=output, **vars(inputs)) for word in writer.call.split()]
            if overwrite:
                arguments.append("--overwrite")
            result = cli(*arguments)
            return result.err if result.status else None
        try:
            writer.call(inputs, output, overwrite=overwrite)
        except aerosolcast.AerosolcastError as error:
            return str(error)
        return None

    return run


def write_foreign_file(path):
    """Write a valid file of the format that `path` names, as another program would."""
    table = pd.DataFrame({"date": ["2020-01-01"], "aod": [0.3]})
    match path.suffix.lower():
        case ".nc":
            table.to_xarray().to_netcdf(path)
        case ".tif":
            profile = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 0, 0, -1, 2)}
            with rasterio.open(path, "w", "GTiff", 2, 2, 1, dtype="float32", **profile) as raster:
                raster.write(np.ones((1, 2, 2), "float32"))
        case ".png" | ".jpg" | ".svg" | ".pdf":
            plt.Figure(figsize=(1, 1)).savefig(path)
        case ".gif":
            Image.new("P", (2, 2)).save(path)
        case ".xlsx":
            table.to_excel(path)
        case ".gpkg" | ".geojson":
            points = shapely.to_wkb([shapely.Point(0, 0)])
            vector.write(path, points, [], [], geometry_type="Point", crs="EPSG:4326")
        case ".json":
            path.write_text(json.dumps({"rmse": 0.1, "format_version": 1}, indent=2))
        case ".html":
            path.write_text("<!doctype html><title>Notes on aerosolcast</title>")
        case _:
            table.to_csv(path)


def write_foreign_directory(path):
    path.mkdir()
    (path / "thesis.txt").write_text("irreplaceable")


def write_foreign_zarr(path):
    xr.Dataset({"rain": ("day", [1.0, 2.0])}).to_zarr(path, zarr_format=2)


def write_other_cube(path):
    """Write a cube of other observations, under whatever name `path` has."""
    stored_path = path.with_name("stored.zarr" if path.suffix in (".zarr", "") else "stored.nc")
    make_grid_cube(np.full((3, 2, 2), 0.25)).aot.to_netcdf(stored_path).rename(path)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def prepare_target(writer):
    """Return the path that `writer` writes, after creating its parent directory."""
    target = Path(writer.target or writer.output)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


@every_writer
@pytest.mark.parametrize(
    "write_existing",
    [write_foreign_file, write_foreign_directory, write_foreign_zarr, write_other_cube],
)
def test_existing_data_are_refused_and_unchanged(run_writer, tmp_path, writer, write_existing):
    target = prepare_target(writer)
    write_existing(target)
    contents_before = read_tree(tmp_path)
    message = run_writer(writer)
    assert message is not None
    assert str(target) in message
    assert read_tree(tmp_path) == contents_before


@every_writer
def test_overwrite_replaces_a_foreign_file_and_a_rerun_replaces_the_output(
    run_writer, tmp_path, monkeypatch, writer
):
    checked_paths = []
    replace_atomically = destination.replace_atomically

    def record_path(path):
        checked_paths.append(path.absolute())
        return replace_atomically(path)

    target = prepare_target(writer)
    write_foreign_file(target)
    foreign_content = target.read_bytes()
    monkeypatch.setattr(destination, "replace_atomically", record_path)
    assert run_writer(writer, overwrite=True) is None
    assert target.is_dir() or target.read_bytes() != foreign_content
    assert run_writer(writer) is None

    # Only a `Destination` can reach `replace_atomically`, so no file has bypassed the rule.
    written_paths = [path for path in read_tree(tmp_path) if path.name != ".lock"]
    unchecked_paths = [
        path for path in written_paths if not any(map(path.is_relative_to, checked_paths))
    ]
    assert unchecked_paths == []


@every_writer
def test_overwrite_never_replaces_a_foreign_directory(run_writer, writer):
    target = prepare_target(writer)
    write_foreign_directory(target)
    assert run_writer(writer, overwrite=True) is not None
    assert (target / "thesis.txt").read_text() == "irreplaceable"


@every_writer
def test_url_is_refused_and_creates_nothing(run_writer, tmp_path, writer):
    message = run_writer(writer, f"s3://bucket/{writer.output}")
    assert message is not None
    assert "s3://bucket/" in message
    assert "cannot be a URL" in message
    assert not list(tmp_path.iterdir())


def test_every_command_and_method_with_an_output_is_among_the_writers():
    parameters = {
        name: {parameter.name for parameter in command.params}
        for name, command in typer.main.get_command(app).commands.items()
    }
    functions = {f"aerosolcast.{name}": getattr(aerosolcast, name) for name in aerosolcast.__all__}
    functions |= {f"aot.{name}": method for name, method in vars(AotAccessor).items()}
    functions |= {f"model.{name}": method for name, method in inspect.getmembers(Network)}
    for name, function in functions.items():
        if inspect.isfunction(function) and "._" not in name:
            parameters[name] = set(inspect.signature(function).parameters)
    output_parameters = {"output", "path", "folder", "directory", "overwrite"}
    expected_names = {name for name, names in parameters.items() if names & output_parameters}
    assert {writer.name for writer in WRITERS} == expected_names
