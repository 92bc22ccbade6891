"""Saving models, and loading damaged or incompatible ones."""

import copy
import json

import pytest

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import ModelError, OutputError
from aerosolcast.features.climatology import Climatology
from aerosolcast.models.loading import SHIPPED_MODEL_DIRECTORY

all_model_files = pytest.mark.parametrize(
    "file_name", ["model.json", "weights.npz", "encoder.tflite", "climate.npz"]
)


@pytest.fixture(scope="module")
def model():
    """The shipped network with a climatology, so that it has every kind of file."""
    network = copy.copy(aerosolcast.load_model())
    network.climatology = Climatology.create_empty(Cadence.DAILY, (1, 2, 2), start=0)
    return network


@pytest.fixture
def model_directory(model, tmp_path):
    return model.save(tmp_path / "model")


@all_model_files
def test_a_truncated_file_is_named(model_directory, file_name):
    path = model_directory / file_name
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(ModelError, match=f"damaged.*{file_name}"):
        aerosolcast.load_model(model_directory)


@all_model_files
def test_a_missing_file_is_named(model_directory, file_name):
    (model_directory / file_name).unlink()
    with pytest.raises(ModelError, match=file_name):
        aerosolcast.load_model(model_directory)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda description: description.update(format_version=3), "version 3.*Upgrade"),
        (
            lambda description: description["features"].append("future"),
            r"lacks \(future\). Upgrade",
        ),
        (lambda description: description["features"].pop(), "damaged.*features"),
        (lambda description: description["provenance"].update(data=[]), "damaged.*provenance.data"),
    ],
    ids=["newer format", "unknown feature", "missing feature", "no training data"],
)
def test_an_incompatible_description_is_rejected(model_directory, modify, message):
    path = model_directory / "model.json"
    description = json.loads(path.read_text())
    modify(description)
    path.write_text(json.dumps(description))
    with pytest.raises(ModelError, match=message):
        aerosolcast.load_model(model_directory)


def test_saving_replaces_an_earlier_model(model, model_directory):
    assert model.save(model_directory) == model_directory


@pytest.mark.parametrize("relative_target", [".", "thesis.txt"])
def test_saving_does_not_replace_other_files(model, model_directory, relative_target):
    other_file = model_directory / "thesis.txt"
    other_file.write_text("irreplaceable")
    with pytest.raises(OutputError, match=r"not (part of )?a model"):
        model.save(model_directory / relative_target)
    assert other_file.read_text() == "irreplaceable"


def test_the_shipped_model_is_under_2_mb():
    assert sum(path.stat().st_size for path in SHIPPED_MODEL_DIRECTORY.iterdir()) < 2_000_000


def test_the_shipped_model_has_no_climatology():
    assert aerosolcast.load_model().climatology is None
