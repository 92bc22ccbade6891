"""Models that an earlier release stored in format 1."""

import copy
import json

import numpy as np
import pytest
import xarray as xr

import aerosolcast
from aerosolcast.core.errors import ModelError
from aerosolcast.core.layout import AOT
from tests.cubes import assert_same_forecast

both_families = pytest.mark.parametrize("model_name", ["model", "paper-model"])


@pytest.fixture(scope="module")
def cube(released):
    return aerosolcast.open_cube(released / "monthly.nc")


@pytest.fixture(scope="module")
def short_cube(cube):
    return cube.isel(time=slice(-10, None))


@both_families
def test_loading_restores_the_weights_and_the_provenance(released, model_name):
    model = aerosolcast.load_model(released / model_name)
    with np.load(released / model_name / "weights.npz") as stored_weights:
        np.testing.assert_equal(model.weights, list(stored_weights.values()))
    assert str(model.provenance.data[-1].start) == "2003-01-01"
    assert "weights" in repr(model)


@both_families
def test_a_short_input_uses_the_stored_climatology(released, cube, short_cube, model_name):
    forecast = short_cube.aot.predict(released / model_name)
    assert "comes from the model" in forecast.attrs["notes"]
    np.testing.assert_allclose(forecast["normal"], cube.aot.predict("climatology")[AOT], rtol=0.12)


@both_families
def test_saving_keeps_the_format_and_the_forecast(released, short_cube, model_name, tmp_path):
    model = aerosolcast.load_model(released / model_name)
    path = model.save(tmp_path / "copy")
    assert json.loads((path / "model.json").read_text())["format_version"] == 1
    assert_same_forecast(short_cube.aot.predict(path), short_cube.aot.predict(model))


def test_the_paper_network_reproduces_its_released_forecast(released, cube):
    with xr.open_dataset(released / "paper-forecast.nc") as expected:
        forecast = cube.aot.predict(released / "paper-model", steps=expected.sizes["time"])
        np.testing.assert_allclose(forecast[AOT], expected[AOT], atol=0.005)


def test_the_unblended_default_network_reproduces_its_released_values(released, cube):
    """The expected values are that release's own, with blending turned off."""
    model = copy.copy(aerosolcast.load_model(released / "model"))
    model.allows_blending = False
    means = cube.aot.predict(model, steps=3)[AOT].values
    np.testing.assert_allclose(means.mean(axis=(1, 2)), [0.446372, 0.555802, 0.689077], atol=1e-5)
    np.testing.assert_allclose(means[:, 7, 11], [0.46393, 0.692454, 0.862333], atol=1e-5)


def test_the_default_network_cannot_be_converted_to_keras(released):
    with pytest.raises(ModelError, match="format 1"):
        aerosolcast.load_model(released / "model").to_keras()
