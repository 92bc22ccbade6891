"""The default network's layers, its exported graphs, and its list of features."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import AOT
from aerosolcast.features.array_ops import get_coarse_shape
from aerosolcast.features.network_features import CANDIDATE_FEATURES
from aerosolcast.models.anomaly.anomaly_architecture import compute_loss
from aerosolcast.models.anomaly.anomaly_network import AnomalyNetwork
from aerosolcast.models.anomaly.attention import UpwindAttention, interpolate_bilinear
from aerosolcast.models.anomaly.batching import mirror_examples
from aerosolcast.models.anomaly.training_examples import TrainingFrames, collect_examples
from aerosolcast.models.backend.keras_backend import keras
from aerosolcast.models.config import Config
from tests.cubes import assert_same_forecast, simulate_cube
from tests.features.synthetic_features import make_wave_frames


@pytest.fixture(scope="module")
def network():
    return aerosolcast.load_model()


@pytest.fixture(scope="module")
def keras_model(network):
    return network.to_keras()


def count_layers(model, layer_class):
    return sum(isinstance(layer, layer_class) for layer in model.layers)


def test_the_default_network_has_one_convlstm_and_one_attention_layer(keras_model):
    assert count_layers(keras_model.get_layer("encoder"), keras.layers.ConvLSTM2D) == 1
    assert count_layers(keras_model.get_layer("head"), UpwindAttention) == 1


@pytest.mark.parametrize(("encoder_name", "shape"), [("sites", (1, 1)), ("encoder", (7, 13))])
def test_the_exported_graphs_equal_the_keras_model(network, keras_model, encoder_name, shape):
    rng = np.random.default_rng(0)
    encoder, head = keras_model.get_layer("encoder"), keras_model.get_layer("head")
    _, frame_count, _, _, frame_channel_count = encoder.inputs[0].shape
    coarse_shape = get_coarse_shape(shape)
    frames = rng.standard_normal((2, frame_count, *coarse_shape, frame_channel_count), np.float32)
    drift = rng.standard_normal((2, *coarse_shape, encoder.inputs[1].shape[-1]), np.float32)
    positions = np.indices((2, *shape), np.float32).reshape(3, -1)

    summary = network.graphs[encoder_name](frames, drift, positions)
    np.testing.assert_allclose(summary, encoder([frames, drift, positions]), atol=1e-4)

    attention_fields = rng.random((4, *shape, head.inputs[0].shape[-1]), np.float32)
    cell_inputs = [summary, positions]
    for head_input in head.inputs[3:]:
        cell_inputs.append(rng.random((head_input.shape[0], positions.shape[1]), np.float32))
    outputs = network.graphs["head"].run_in_chunks(attention_fields, [cell_inputs], max_cells=50)
    expected = head([attention_fields, *cell_inputs])
    np.testing.assert_allclose(outputs[:, 0], expected, rtol=1e-3, atol=1e-3)
    quantiles = outputs[1:]
    assert (np.diff(quantiles, axis=0) > 0).all()


def test_interpolation_is_bilinear_and_repeats_the_edge():
    rng = np.random.default_rng(0)
    images = rng.random((2, 5, 6, 3), np.float32)
    rows, columns = 9 * rng.random((2, 40), np.float32) - 2
    expected = [
        map_coordinates(channel, [rows, columns], order=1, mode="nearest")
        for channel in np.moveaxis(images[1], -1, 0)
    ]
    values = interpolate_bilinear(images, np.ones(40, np.float32), rows, columns)
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize(("observed_key_weight", "expected"), [(0, (18 + 16) / 2), (10, 16)])
def test_attention_samples_upwind_and_can_prefer_the_observed_frame(observed_key_weight, expected):
    fields = np.zeros((2, 3, 40, 3), np.float32)
    fields[..., 0] = np.arange(40)  # The first channel is the column.
    fields[1, ..., -1] = 1  # Only the earlier frame is observed.
    winds = np.zeros((8, 1), np.float32)
    winds[4] = 0.5  # Eastward, at two cells a day.

    outputs = UpwindAttention((0, 1), uses_motion=True)(
        fields,
        positions=np.float32([[0], [1], [20]]),
        lead=np.zeros((1, 1), np.float32),
        winds=winds,
        query=np.float32([[0], [observed_key_weight], [0], [0]]),
    )

    attended_column, column_change = float(outputs[0, 0]), float(outputs[3, 0])
    assert attended_column == pytest.approx(expected, abs=0.05)
    assert column_change == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("weight", "unweighted_target", "expected"), [(1, 0, 1.0), (1, 99, 1.0), (0.5, 0, 0.5)]
)
def test_the_loss_counts_each_cell_by_its_weight(weight, unweighted_target, expected):
    # One of two cells has a squared error of 1, and a mean pinball loss of 0.5 that counts twice.
    targets = np.float32([[2, 2, weight, 1], [unweighted_target, unweighted_target, 0, 1]])
    loss = compute_loss(targets, np.zeros((2, 6), np.float32))
    assert float(loss) == pytest.approx(expected)


def test_mirrored_examples_equal_the_examples_of_the_mirrored_record():
    def collect_from(frames):
        aot = frames[:, None]
        blocks = [TrainingFrames(aot, truth=aot, observed=aot, weights=np.ones_like(aot))]
        return collect_examples(blocks, Cadence.DAILY, 0, {20: 24}, np.random.default_rng(0))

    frames = make_wave_frames(24)
    examples = collect_from(frames)
    mirrored = mirror_examples(examples, signs=np.array([1, -1]))
    expected = collect_from(frames[..., ::-1])

    np.testing.assert_allclose(mirrored.frames, expected.frames, atol=0.02)
    np.testing.assert_allclose(mirrored.drift, expected.drift, atol=0.02)
    np.testing.assert_allclose(mirrored.attention_fields, expected.attention_fields, atol=0.02)
    np.testing.assert_array_equal(mirrored.positions[:, 2], 23 - examples.positions[:, 2])


@pytest.mark.parametrize("component", ["window", "attention", "motion"])
def test_a_network_without_one_component_exports_and_forecasts(network, component):
    config = Config(**{component: False})
    model, _ = AnomalyNetwork.build_keras_model(config, seed=0)
    ablated_network = AnomalyNetwork.from_keras(model, config, network.provenance)
    forecast = simulate_cube(12, Cadence.DAILY, gaps=False).aot.predict(ablated_network)
    assert np.isfinite(forecast[AOT]).all()


def test_a_registered_feature_reaches_new_networks_and_no_stored_one(
    network, keras_model, monkeypatch, tmp_path
):
    def compute_normal_ratio(features):
        return np.log((features.normal.clip(0) + 0.02) / features.offset_base)

    cube = simulate_cube(30)
    shipped_forecast = cube.aot.predict(network)
    monkeypatch.setitem(CANDIDATE_FEATURES, "normal_ratio", compute_normal_ratio)

    assert_same_forecast(cube.aot.predict(network), shipped_forecast)
    assert network.to_keras().count_params() == keras_model.count_params()

    new_network = aerosolcast.load_model(cube.aot.fit(epochs=1).save(tmp_path / "model"))
    assert "normal_ratio" in new_network.feature_names
    assert np.isfinite(cube.aot.predict(new_network)[AOT]).any()
