"""The fused layers equal Keras's own, and the published equations."""

import numpy as np
import pytest

from aerosolcast.models.backend import convlstm, winograd
from aerosolcast.models.backend.convlstm import FusedConvLSTM2D, apply_hard_sigmoid
from aerosolcast.models.backend.keras_backend import SeedSource, keras, tf
from aerosolcast.models.paper.paper_architecture import FusedBatchNormalization


def convolve(image, kernel):
    """Apply a 3×3 kernel with zero padding."""
    row_count, column_count = image.shape[:2]
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    return sum(
        padded[top : top + row_count, left : left + column_count] @ kernel[top, left]
        for top, left in np.ndindex(3, 3)
    )


def run_reference_step(frame, output, cell_state, kernel, recurrent_kernel, bias):
    """Apply the equations of Shi et al. without peepholes, with the paper's linear activation."""
    gates = convolve(frame, kernel) + convolve(output, recurrent_kernel) + bias
    input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=-1)
    input_gate, forget_gate, output_gate = (
        np.clip(0.2 * gate + 0.5, 0, 1) for gate in (input_gate, forget_gate, output_gate)
    )
    cell_state = forget_gate * cell_state + input_gate * candidate
    return output_gate * cell_state, cell_state


def set_random_weights(layer, input_shape, scale):
    """Build `layer`, with the same weights at every call."""
    rng = np.random.default_rng(1)
    layer.build(input_shape)
    layer.set_weights([rng.normal(0, scale, variable.shape) for variable in layer.weights])


def run_training_step(layer, sequences, weight_scale):
    """Return the outputs, the gradients of the inputs and the weights, and the final weights."""
    set_random_weights(layer, sequences.shape, weight_scale)

    @tf.function(autograph=False)
    def compute_gradients(sequences):
        with tf.GradientTape() as tape:
            tape.watch(sequences)
            outputs = layer(sequences, training=True)
            loss = tf.reduce_sum(tf.sin(outputs + 1))
        return [outputs, *tape.gradient(loss, [sequences, *layer.trainable_weights])]

    return [tensor.numpy() for tensor in compute_gradients(sequences)] + layer.get_weights()


def assert_all_close(arrays, expected_arrays, tolerance):
    """Compare pairs of arrays, with a tolerance relative to each one's largest value."""
    for array, expected in zip(arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(array, expected, atol=tolerance * np.abs(expected).max())


@pytest.fixture
def winograd_shapes(monkeypatch):
    """The (batch, row, col) shapes for which a layer has chosen Winograd's convolution."""
    shapes = []

    def create_stepper(shape, *arguments):
        shapes.append(shape)
        return winograd.WinogradStepper(shape, *arguments)

    monkeypatch.setattr(convlstm, "WinogradStepper", create_stepper)
    return shapes


def test_hard_sigmoid_has_the_slope_of_keras_2():
    values = apply_hard_sigmoid(np.float32([-3, -2.5, -1, 0, 1, 2.5, 3]))
    np.testing.assert_allclose(values, [0, 0, 0.3, 0.5, 0.7, 1, 1], atol=1e-7)


def test_each_step_follows_the_convlstm_equations():
    sequences = np.random.default_rng(0).normal(size=(1, 2, 5, 6, 3)).astype(np.float32)
    layer = FusedConvLSTM2D(
        filters=4,
        kernel_size=3,
        seeds=SeedSource(0),
        activation="linear",
        recurrent_activation=apply_hard_sigmoid,
        return_sequences=True,
    )
    set_random_weights(layer, sequences.shape, scale=0.4)
    expected = cell_state = np.zeros((5, 6, 4))
    for frame, output in zip(sequences[0], layer(sequences)[0], strict=True):
        expected, cell_state = run_reference_step(frame, expected, cell_state, *layer.get_weights())
        np.testing.assert_allclose(output, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kernel_size", "shape", "uses_winograd_on_cpu"),
    [(5, (2, 7, 9), False), (3, (2, 7, 13), True), (3, (1, 1, 3), True)],
)
def test_convlstm_outputs_and_gradients_equal_those_of_keras(
    monkeypatch, winograd_shapes, kernel_size, shape, uses_winograd_on_cpu
):
    monkeypatch.setattr(convlstm, "MIN_WINOGRAD_FILTERS", 1)
    monkeypatch.setattr(convlstm, "MIN_WINOGRAD_CELLS", 1)
    monkeypatch.setattr(winograd, "_TILES_PER_BAND", 6)
    sequences = np.random.default_rng(0).random((shape[0], 3, *shape[1:], 3), np.float32)
    fused_layer = FusedConvLSTM2D(4, kernel_size, SeedSource(0), return_sequences=True)
    keras_layer = keras.layers.ConvLSTM2D(4, kernel_size, padding="same", return_sequences=True)

    results = run_training_step(fused_layer, sequences, weight_scale=0.2)
    expected = run_training_step(keras_layer, sequences, weight_scale=0.2)

    uses_winograd = uses_winograd_on_cpu and not tf.config.list_logical_devices("GPU")
    assert winograd_shapes == ([shape] if uses_winograd else [])
    assert_all_close(results, expected, tolerance=2e-5)


def test_a_grid_of_unknown_size_uses_direct_convolution(winograd_shapes):
    layer = FusedConvLSTM2D(32, 3, SeedSource(0))
    tf.function(layer).get_concrete_function(tf.TensorSpec((1, 2, None, None, 3)))
    assert winograd_shapes == []


def test_fused_batch_normalisation_equals_that_of_keras():
    sequences = np.random.default_rng(0).normal(2, 3, (2, 3, 2, 5, 4)).astype(np.float32)
    results = run_training_step(FusedBatchNormalization(), sequences, weight_scale=1)
    expected = run_training_step(keras.layers.BatchNormalization(), sequences, weight_scale=1)
    assert_all_close(results, expected, tolerance=1e-5)
