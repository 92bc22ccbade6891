"""The pretraining recipe, run from its command line on small simulated inputs."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.models.loading import SHIPPED_MODEL_DIRECTORY
from aerosolcast.sources.simulator.neo_archive import write_neo_archive
from tests.cubes import (
    make_station_cube,
    simulate_advected_aot,
    simulate_ar1_anomalies,
    simulate_cube,
)
from tools.pretraining import __main__ as command
from tools.pretraining import recipe
from tools.pretraining.dataset import POOL_WEIGHTS, QUICK_SIZE

REPOSITORY_ROOT = Path(__file__).parents[2]


def write_analyses(path):
    """Write 30 days of global fields at 00 and 12 UTC, as CAMS has."""
    grid = Grid.from_global_shape(36, 72)
    values = np.float32(simulate_advected_aot(60, grid.shape, (0, 1)))
    times = xr.date_range(end=recipe.LAST_TRAINING_DAY + "T12", periods=len(values), freq="12h")
    coordinates = {"time": times, "lat": grid.lat, "lon": grid.lon}
    xr.Dataset({"aod550": (list(coordinates), values)}, coordinates).to_netcdf(path)
    return path


@pytest.fixture(scope="module")
def input_paths(tmp_path_factory):
    """The path for each of the command's input options."""
    directory = tmp_path_factory.mktemp("inputs")
    write_neo_archive(directory / "neo", "2020-01-01", 1, shape=(36, 72))
    global_months = simulate_cube(66, grid=Grid.from_global_shape(8, 16))
    regional_months = simulate_cube(66, grid=Grid(8, 12, 20.0, 0.0, 1.0, 1.0))
    stations = make_station_cube(0.2 * np.exp(0.4 * simulate_ar1_anomalies((200, 3))))
    return {
        "cams": write_analyses(directory / "cams.nc"),
        "merra2": global_months.aot.to_netcdf(directory / "merra2.nc"),
        "modis": regional_months.aot.to_netcdf(directory / "modis.nc"),
        "stations": stations.assign_attrs(source="AERONET").aot.to_netcdf(directory / "sites.nc"),
        "gaps": next((directory / "neo").iterdir()),
    }


@pytest.fixture
def input_arguments(input_paths):
    return [f"--{name}={path}" for name, path in input_paths.items()]


@pytest.fixture
def shipped_copy(tmp_path, monkeypatch):
    """A copy of the shipped model, which the command takes for the original."""
    directory = shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "shipped")
    monkeypatch.setattr(command, "SHIPPED_MODEL_DIRECTORY", directory)
    return directory


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_quick_mode_writes_a_model_that_loads_and_forecasts(input_arguments, tmp_path):
    output_directory = tmp_path / "model"
    arguments = [*input_arguments, "--quick", "-o", output_directory]
    result = subprocess.run(
        [sys.executable, "-m", "tools.pretraining", *arguments],
        cwd=REPOSITORY_ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr

    model = aerosolcast.load_model(output_directory)
    assert len(model.provenance.data) == 4
    assert model.feature_names == model.list_available_features()
    forecast = simulate_cube(12, Cadence.DAILY, gaps=False).aot.predict(model)
    assert np.isfinite(forecast[AOT]).all()


def test_quick_mode_fills_every_pool(input_paths):
    paths = input_paths | {"stations": [input_paths["stations"]]}
    dataset, _ = recipe.prepare_dataset(**paths, size=QUICK_SIZE)
    assert dataset.pools.keys() == POOL_WEIGHTS.keys()


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "Give --overwrite"), (["--quick", "--overwrite"], "--quick must not replace")],
    ids=["without overwrite", "quick mode"],
)
def test_the_shipped_weights_are_not_replaced(input_arguments, shipped_copy, flags, message):
    original_files = read_files(shipped_copy)
    with pytest.raises(SystemExit, match=message):
        command.main([*input_arguments, *flags, "-o", str(shipped_copy)])
    assert read_files(shipped_copy) == original_files


def test_overwrite_replaces_the_shipped_weights(input_arguments, shipped_copy, monkeypatch):
    new_network = aerosolcast.load_model(shipped_copy)
    new_network.provenance.seed = 123
    monkeypatch.setattr(recipe, "prepare_dataset", lambda *_, **__: (None, []))
    monkeypatch.setattr(recipe, "pretrain", lambda *_, **__: new_network)
    command.main([*input_arguments, "--overwrite", "-o", str(shipped_copy)])
    assert aerosolcast.load_model(shipped_copy).provenance.seed == 123
