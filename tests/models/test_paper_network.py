"""The paper's network: its layers, its RGB frames, its batches and its forecasts."""

import json

import numpy as np
import pytest

from aerosolcast import load_model, open_cube
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.backend import convlstm
from aerosolcast.models.backend.keras_backend import keras, tf
from aerosolcast.models.config import PRESETS
from aerosolcast.models.paper import paper_network, rgb_frames
from aerosolcast.models.paper.paper_network import PaperNetwork
from aerosolcast.models.paper.rgb_frames import decode_rgb, render_rgb
from aerosolcast.sources.simulator.neo_archive import write_neo_archive
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from benchmarks import stock_paper

AOT_PER_COLOUR = 1 / 254


def build_network(preset, **overrides):
    model, _ = PaperNetwork.build_keras_model(PRESETS[preset].with_overrides(**overrides), seed=0)
    return model.get_layer("network")


def make_numbered_reader(frame_count, shape=(3, 4)):
    """Return a monthly record in which period n has the palette's colour n in every cell."""
    cube = simulate_dataset(Grid.from_global_shape(*shape), Cadence.MONTHLY, "1970-01", 1, seed=0)
    dates = Cadence.MONTHLY.get_start_date(range(frame_count))
    cube = cube.isel(time=[0] * frame_count).assign_coords(time=dates)
    cube[AOT].values[:] = np.arange(frame_count)[:, None, None] * AOT_PER_COLOUR
    return FrameReader.from_cube(cube)


def decode_periods(frames):
    """Return the period of each RGB frame of a numbered record, or 0 for a blank one."""
    return np.rint(decode_rgb(frames[..., 0, 0, :]) / AOT_PER_COLOUR).astype(int)


def concatenate_batches(batches):
    """Return all the windows, and all the targets."""
    return map(np.concatenate, zip(*batches, strict=True))


@pytest.mark.parametrize(
    ("preset", "attention_layers"),
    [("paper-reference", []), ("paper-attention", ["Attention"]), ("paper-ablation", [])],
)
def test_the_layers_are_those_of_the_paper(preset, attention_layers):
    layers = build_network(preset).layers[1:]
    block = ["FusedConvLSTM2D", "Dropout", "FusedBatchNormalization"]
    layer_names = [type(layer).__name__ for layer in layers]
    assert layer_names == [*block, *block, *attention_layers, "Conv2D"]
    assert layers[0].count_params() == 40_448
    assert layers[3].count_params() == 73_856
    assert layers[0].cell.recurrent_activation is convlstm.apply_hard_sigmoid


def test_attention_is_unscaled_and_runs_along_each_row():
    network = build_network("paper-attention", filters=(2, 4))
    normalisation, attention = network.layers[-3:-1]
    normalisation.gamma.assign([20.0] * 4)  # Large enough for a scale factor to matter.
    frames = np.random.default_rng(0).random((1, 10, 3, 5, 3), np.float32)
    inputs, outputs = keras.Model(network.input, [normalisation.output, attention.output])(frames)
    for row, attended_row in zip(np.array(inputs[0], np.float64), outputs[0], strict=True):
        scores = row @ row.T
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(attended_row, weights @ row, atol=1e-4)


def test_a_training_step_equals_that_of_the_plain_keras_network(monkeypatch):
    monkeypatch.setattr(convlstm, "MIN_WINOGRAD_CELLS", 1)
    keras.utils.set_random_seed(0)
    network = build_network("paper-attention", dropout=(0, 0))
    plain_network = stock_paper.build_model(6, 9, dropout=(0, 0))
    plain_network.set_weights(network.get_weights())
    sequences = np.random.default_rng(0).random((2, 11, 6, 9, 3), np.float32)

    @tf.function(autograph=False)
    def compute_forecast_and_gradients(model, sequences):
        with tf.GradientTape() as tape:
            forecast = model(sequences[:, :10], training=True)
            loss = tf.reduce_mean((forecast - sequences[:, 10]) ** 2)
        return [forecast, *tape.gradient(loss, model.trainable_weights)]

    results = compute_forecast_and_gradients(network, sequences)
    expected_results = compute_forecast_and_gradients(plain_network, sequences)
    for result, expected in zip(results, expected_results, strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize(("aot", "expected"), [(0, [255, 255, 229]), (np.nan, [255, 255, 255])])
def test_rendering_uses_the_neo_palette_with_white_gaps(aot, expected):
    assert np.rint(render_rgb(np.array([aot])) * 255).tolist() == [expected]


def test_decoding_saturates_at_one_and_gives_zero_for_a_gap():
    assert decode_rgb(render_rgb(np.array([0, 1, 7.5, np.nan]))).tolist() == [0, 1, 1, 0]


def test_decoding_inverts_rendering_to_within_half_a_colour():
    values = np.linspace(0, 1, 1000)
    np.testing.assert_allclose(decode_rgb(render_rgb(values)), values, atol=0.501 * AOT_PER_COLOUR)


def test_black_decodes_to_high_aot_although_neo_uses_it_for_gaps():
    assert decode_rgb(np.zeros((1, 3))) > 0.9


def test_batches_pair_ten_frames_with_the_next_observed_one():
    reader = make_numbered_reader(30)
    reader.cube[AOT][14] = np.nan
    batches = PaperNetwork.make_training_batches(reader, range(10, 20), range(20, 25), seed=0)

    _, training_targets = concatenate_batches(batches.iter_training(np.random.default_rng(0)))
    assert set(decode_periods(training_targets)) == set(range(10, 20)) - {14}
    windows, targets = concatenate_batches(batches.iter_validation())
    assert decode_periods(targets).tolist() == [20, 21, 22, 23, 24]
    assert decode_periods(windows[-1]).tolist() == [0, *range(15, 24)]


def test_batches_require_an_observed_validation_target():
    reader = make_numbered_reader(30)
    reader.cube[AOT][14] = np.nan
    with pytest.raises(InputError, match="nothing is observed from 1971-03 to 1971-03"):
        PaperNetwork.make_training_batches(reader, range(10, 14), range(14, 15), seed=0)


def test_batches_sample_a_long_record_and_a_large_grid(monkeypatch):
    monkeypatch.setattr(paper_network, "MAX_UNTILED_TRAINING_CELLS", 100)
    monkeypatch.setattr(paper_network, "PAPER_GRID", Grid.from_global_shape(4, 8))
    # Four patches of 4×4 cells, in the 42 frames of one run of 32 windows.
    monkeypatch.setattr(rgb_frames, "_MAX_TRAINING_BYTES", 4 * 4 * 4 * 42)
    reader = make_numbered_reader(250, shape=(12, 24))
    batches = PaperNetwork.make_training_batches(reader, range(10, 240), range(240, 250), seed=0)

    windows, targets = concatenate_batches(batches.iter_training(np.random.default_rng(0)))

    assert windows.shape[1:] == (10, 4, 4, 3)
    assert len(set(decode_periods(targets))) == 32
    np.testing.assert_array_equal(decode_periods(windows[:, -1]) + 1, decode_periods(targets))


def test_a_preset_trains_on_neo_files_and_forecasts_autoregressively(cli, tmp_path):
    archive, model_directory = tmp_path / "neo", tmp_path / "model"
    write_neo_archive(archive, "2020-01-01", 24, shape=(9, 18))
    config_path = tmp_path / "small.json"
    config_path.write_text(
        json.dumps({"preset": "paper-attention", "filters": [4, 4], "epochs": 1})
    )
    assert cli("train", archive, "--config", config_path, "-o", model_directory).status == 0
    cube, network = open_cube(archive), load_model(model_directory)
    assert network.provenance.losses[1] < network.provenance.losses[0]

    forecast = cube.aot.predict(network, steps=2)
    assert forecast.attrs["model"] == "paper-attention"
    assert forecast.attrs["network_weight"] == 1
    assert (forecast[QUANTILE_VARIABLES[-1]] > forecast[QUANTILE_VARIABLES[0]]).any()

    keras_model = network.to_keras()
    frames = list(render_rgb(cube[AOT].values[-10:]))
    for mean in forecast[AOT].values:
        frames.append(np.array(keras_model(np.array([frames[-10:]]))[0]))
        is_forecast = np.isfinite(mean)
        assert is_forecast.mean() > 0.5
        np.testing.assert_allclose(
            mean[is_forecast], decode_rgb(frames[-1])[is_forecast], atol=1.01 * AOT_PER_COLOUR
        )
