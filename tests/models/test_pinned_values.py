"""The features and the forecasts that stored models rely on do not change.

After retraining or adding a feature, `python -m tests.models.test_pinned_values` rewrites
pinned.json.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from aerosolcast.features.network_features import (
    ATTENTION_FEATURES,
    CANDIDATE_FEATURES,
    CONTEXT_FEATURES,
    DRIFT_FEATURES,
    FRAME_FEATURES,
)
from tests.cubes import make_grid_cube
from tests.features.synthetic_features import compute_features, make_wave_frames

PINNED_PATH = Path(__file__).with_name("pinned.json")
FRAME_COUNT = 40


def compute_digest(arrays):
    """Return each array's mean, standard deviation and a projection that depends on its order."""
    digest = []
    for array in arrays:
        values = np.ravel(array).astype(float)
        projection = values @ np.sin(np.arange(values.size)) / values.size**0.5
        digest += [values.mean(), values.std(), projection]
    return digest


def compute_feature_digests(block_size=None):
    cases = [
        compute_features(make_wave_frames(FRAME_COUNT), cadence, block_size)
        for cadence in (Cadence.DAILY, Cadence.MONTHLY)
    ]
    digests = {}
    for name, compute in (FRAME_FEATURES | DRIFT_FEATURES | ATTENTION_FEATURES).items():
        digests[name] = compute_digest(compute(features.context) for features in cases)
    for name, compute in (CANDIDATE_FEATURES | CONTEXT_FEATURES).items():
        digests[name] = compute_digest(compute(features) for features in cases)
    return digests


def compute_forecast_digests():
    variables = (AOT, QUANTILE_VARIABLES[0], QUANTILE_VARIABLES[-1])
    digests = {}
    for cadence in Cadence:
        forecast = make_grid_cube(make_wave_frames(FRAME_COUNT), cadence).aot.predict(steps=2)
        digests[cadence.value] = compute_digest(forecast[name] for name in variables)
    return digests


def write_pinned_values():
    """Write pinned.json with one digest on each line."""
    sections = []
    for title, digests in (
        ("features", compute_feature_digests()),
        ("forecasts", compute_forecast_digests()),
    ):
        lines = [
            f'    "{name}": {np.round(digest, 5).tolist()}' for name, digest in digests.items()
        ]
        sections.append(f'  "{title}": {{\n' + ",\n".join(lines) + "\n  }")
    PINNED_PATH.write_text("{\n" + ",\n".join(sections) + "\n}\n")


@pytest.fixture(scope="module")
def pinned():
    return json.loads(PINNED_PATH.read_text())


@pytest.mark.parametrize("block_size", [1, 7, FRAME_COUNT])
def test_every_feature_has_its_pinned_values_at_any_block_size(pinned, block_size):
    digests = compute_feature_digests(block_size)
    assert list(digests) == list(pinned["features"])
    for name, expected in pinned["features"].items():
        np.testing.assert_allclose(digests[name], expected, atol=2e-3, err_msg=name)


def test_the_shipped_network_takes_every_pinned_feature(pinned):
    assert list(aerosolcast.load_model().feature_names) == list(pinned["features"])


def test_the_shipped_network_gives_the_pinned_forecasts(pinned):
    for cadence, digest in compute_forecast_digests().items():
        np.testing.assert_allclose(digest, pinned["forecasts"][cadence], atol=5e-4, err_msg=cadence)


if __name__ == "__main__":
    write_pinned_values()
