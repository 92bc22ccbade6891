"""A faster ConvLSTM2D, with one convolution in each step where Keras's layer has eight."""

from collections.abc import Callable
from math import prod
from typing import Any

from aerosolcast.models.backend.keras_backend import SeedSource, keras, ops, tf
from aerosolcast.models.backend.winograd import GATE_COUNT, WinogradStepper

# Winograd's convolution is faster only from this many filters, and this many cells in a batch.
MIN_WINOGRAD_FILTERS = 24
MIN_WINOGRAD_CELLS = 1024


class FusedConvLSTM2D(keras.layers.ConvLSTM2D):
    """The weights and equations of Keras's layer, for "same" padding and a fixed step count.

    Sequences are on (batch, step, row, col, channel).
    """

    def __init__(self, filters: int, kernel_size: int, seeds: SeedSource, **options: Any) -> None:
        super().__init__(
            filters,
            kernel_size,
            padding="same",
            kernel_initializer=seeds.create_glorot_initializer(),
            recurrent_initializer=keras.initializers.Orthogonal(seed=seeds.draw_seed()),
            seed=seeds.draw_seed(),
            **options,
        )

    def build(self, sequences_shape: Any) -> None:
        # Keras's layer needs a fixed grid for its initial state, which this one never creates.
        super().build((*sequences_shape[:2], 1, 1, sequences_shape[-1]))
        self.input_spec = keras.InputSpec(ndim=5)

    def compute_output_shape(self, sequences_shape: Any) -> Any:
        batch_size, step_count, row_count, column_count, _ = sequences_shape
        if self.return_sequences:
            return (batch_size, step_count, row_count, column_count, self.filters)
        return (batch_size, row_count, column_count, self.filters)

    def call(self, sequences: Any, training: bool = False) -> Any:
        run_step = self._create_step_function((sequences.shape[0], *sequences.shape[2:4]))
        outputs: list[Any] = []
        for frame in ops.unstack(sequences, axis=1):
            inputs = ops.concatenate([frame, outputs[-1]], -1) if outputs else frame
            outputs.append(run_step(inputs))
        return ops.stack(outputs, axis=1) if self.return_sequences else outputs[-1]

    def _create_step_function(self, shape: tuple[Any, ...]) -> Callable[[Any], Any]:
        """Return a function that keeps the cell state of one (batch, row, col) sequence.

        It maps a frame's channels, followed by those of any previous output, to the next output.
        """
        cell = self.cell
        fused_kernel = ops.concatenate([cell.kernel, cell.recurrent_kernel], axis=2)
        if self._should_use_winograd(shape):
            return WinogradStepper(shape, fused_kernel, cell.bias, self._apply_gates)
        cell_state = None

        def run_step(inputs: Any) -> Any:
            nonlocal cell_state
            kernel = cell.kernel if cell_state is None else fused_kernel
            gates = ops.conv(inputs, kernel, padding="same") + cell.bias
            output, cell_state = self._apply_gates(ops.split(gates, GATE_COUNT, -1), cell_state)
            return output

        return run_step

    def _apply_gates(self, gates: Any, cell_state: Any) -> tuple[Any, Any]:
        """Return the output and the new cell state. A `cell_state` of None stands for zeros."""
        gate_activation, activation = self.cell.recurrent_activation, self.cell.activation
        input_gate, forget_gate, candidate, output_gate = gates
        new_state = gate_activation(input_gate) * activation(candidate)
        if cell_state is not None:
            new_state = new_state + gate_activation(forget_gate) * cell_state
        return gate_activation(output_gate) * activation(new_state), new_state

    def _should_use_winograd(self, shape: tuple[Any, ...]) -> bool:
        """Return True on a CPU, for a wide layer that is traced on many cells of a fixed shape."""
        return (
            self.kernel_size == (3, 3)
            and self.filters >= MIN_WINOGRAD_FILTERS
            and None not in shape
            and prod(shape) >= MIN_WINOGRAD_CELLS
            and tf.inside_function()
            and not tf.config.list_logical_devices("GPU")
        )


def apply_hard_sigmoid(values: Any) -> Any:
    """Apply Keras 2's hard sigmoid, which the paper used. Keras 3 changed the slope to 1/6."""
    return ops.clip(0.2 * values + 0.5, 0.0, 1.0)


def get_gate_activation(name: str) -> Any:
    """Return the `recurrent_activation` argument for a `Config.gate`."""
    return apply_hard_sigmoid if name == "hard_sigmoid" else name
