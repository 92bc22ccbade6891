"""ConvLSTM steps for the CPU, by Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016).

A direct convolution already runs at the processor's limit. This one needs a quarter of the
multiplications: 36 for a tile of 16 cells.

A *tile* is 4×4 output cells, and its *patch* is the 6×6 input cells around it. A *band* is a group
of tiles that fits in the CPU cache, on (position in tile or patch, tile, channel). `d_x` is the
gradient of the loss with respect to x.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aerosolcast.models.backend.keras_backend import tf

# Maps the gates and the cell state to the output and the new cell state.
type GateFunction = Callable[[Any, Any], tuple[Any, Any]]

GATE_COUNT = 4

_KERNEL_SIDE = 3
_TILE_SIDE = 4
_PATCH_SIDE = _TILE_SIDE + _KERNEL_SIDE - 1
_MAX_PATCHES_PER_CELL = 4
_TILES_PER_BAND = 162
_INTERPOLATION_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])  # The sixth is infinity.

_trace = partial(tf.function, autograph=False)
# XLA fuses the elementwise operations into one pass through memory.
_trace_and_fuse = partial(tf.function, autograph=False, jit_compile=True)


def _build_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    """Return the matrix that maps a polynomial's coefficients to its values at the six points."""
    at_finite_points = np.vander(_INTERPOLATION_POINTS, coefficient_count, increasing=True)
    at_infinity = np.eye(coefficient_count)[-1]
    return np.vstack([at_finite_points, at_infinity])


def _expand_to_2d(matrix: np.ndarray) -> np.ndarray:
    """Return the matrix that applies `matrix` along both axes of a flattened square."""
    return np.kron(matrix, matrix).astype(np.float32)


_PATCH_TRANSFORM = _expand_to_2d(np.linalg.inv(_build_evaluation_matrix(_PATCH_SIDE)).T)
_KERNEL_TRANSFORM = _expand_to_2d(_build_evaluation_matrix(_KERNEL_SIDE))
_OUTPUT_TRANSFORM = _expand_to_2d(_build_evaluation_matrix(_TILE_SIDE).T)
# The extra row sums each tile, which gives the bias's gradient at almost no cost.
_OUTPUT_GRADIENT_TRANSFORM = np.vstack([_OUTPUT_TRANSFORM.T, np.ones(_TILE_SIDE**2, np.float32)])


class _BandLayout:
    """The indices that convert between (batch, row, col, channel) images and bands.

    Cells are indexed through (batch, row, col). The index after the last stands for padding.

    Attributes:
        patch_indices: For each band, the cells of its patches, on (position, tile).
        tile_indices: For each band, the cells of its tiles, on (position, tile).
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        cell_count = prod(shape)
        pad = partial(np.pad, constant_values=cell_count)
        margins = [(0, 0), *((1, -length % _TILE_SIDE + 1) for length in shape[1:])]
        cells = pad(np.arange(cell_count).reshape(shape), margins)
        windows = sliding_window_view(cells, (_PATCH_SIDE, _PATCH_SIDE), axis=(1, 2))
        patches = windows[:, ::_TILE_SIDE, ::_TILE_SIDE].reshape(-1, _PATCH_SIDE, _PATCH_SIDE)
        band_count = ceil(len(patches) / _TILES_PER_BAND)
        patches = pad(patches, [(0, -len(patches) % band_count), (0, 0), (0, 0)])
        patch_indices, tile_indices = (
            squares.reshape(band_count, len(patches) // band_count, -1).swapaxes(1, 2)
            for squares in (patches, patches[:, 1:-1, 1:-1])
        )
        self.patch_indices = list(map(tf.constant, patch_indices))
        self.tile_indices = list(map(tf.constant, tile_indices))

        # The inverse maps: where each cell is among the tiles, and among the patches.
        self._tile_positions = tf.constant(np.argsort(tile_indices, axis=None)[:cell_count])
        patch_positions = _find_patch_positions(patch_indices, cell_count)
        self._patch_positions = list(map(tf.constant, patch_positions))
        self._gather_and_sum = _trace_and_fuse(
            lambda rows, index_lists: sum(tf.gather(rows, indices) for indices in index_lists)
        )

    def join_tiles(self, bands: Any) -> Any:
        """Return the images that bands of tiles cover."""
        rows = tf.concat([_flatten_to_rows(band) for band in bands], 0)
        return tf.reshape(tf.gather(rows, self._tile_positions), (*self._shape, -1))

    def sum_patches(self, bands: Any) -> Any:
        """Return images in which each cell is the sum over the patches that contain it."""
        rows = tf.concat([*map(_flatten_to_rows, bands), tf.zeros((1, bands[0].shape[-1]))], 0)
        return tf.reshape(self._gather_and_sum(rows, self._patch_positions), (*self._shape, -1))


class WinogradStepper:
    """Runs one layer through one sequence. The cell state stays in bands between the steps.

    Args:
        shape: (batch, row, col).
        kernel: The input kernel and the recurrent kernel, joined along their input channels.
        bias: The bias of the gates.
        apply_gates: The layer's equations.
    """

    def __init__(
        self, shape: tuple[int, ...], kernel: Any, bias: Any, apply_gates: GateFunction
    ) -> None:
        self._layout = _BandLayout(shape)
        self._bias = tf.convert_to_tensor(bias)
        flat_kernel = tf.reshape(kernel, (_KERNEL_SIDE**2, *kernel.shape[2:]))
        self._kernel = _transform(_KERNEL_TRANSFORM, flat_kernel)
        tile_indices = self._layout.tile_indices
        zero_state = tf.zeros((*tile_indices[0].shape, bias.shape[0] // GATE_COUNT))
        self._cell_states = [zero_state] * len(tile_indices)
        self._run_forward, self._run_backward = _create_band_functions(apply_gates)

    def __call__(self, images: Any) -> Any:
        """Return the next output, given a frame's channels and those of any previous output."""
        kernel, channel_count = self._kernel, images.shape[-1]
        if channel_count != kernel.shape[1]:  # The first step has no previous output.
            kernel = kernel[:, :channel_count]
        run_step = tf.custom_gradient(self._run_step)
        output, *self._cell_states = run_step(images, kernel, self._bias, *self._cell_states)
        return output

    def _run_step(self, *arguments: Any) -> Any:
        """Return the output with the new cell states, and the function for their gradients."""
        images, kernel, bias, *states = map(tf.stop_gradient, arguments)
        layout = self._layout
        run_forward = partial(self._run_forward, _flatten_and_pad(images), kernel, bias)
        band_results = map(run_forward, layout.patch_indices, states, strict=True)
        outputs, new_states, *intermediates = zip(*band_results, strict=True)

        def compute_gradients(d_output: Any, *d_new_states: Any) -> Any:
            run_backward = partial(self._run_backward, _flatten_and_pad(d_output), kernel, bias)
            band_gradients = map(
                run_backward, layout.tile_indices, states, d_new_states, *intermediates, strict=True
            )
            d_patches, d_kernel, d_bias, d_states = zip(*band_gradients, strict=True)
            return layout.sum_patches(d_patches), tf.add_n(d_kernel), tf.add_n(d_bias), *d_states

        return (layout.join_tiles(outputs), *new_states), compute_gradients


def _create_band_functions(apply_gates: GateFunction) -> tuple[Any, Any]:
    """Return the traced forward and backward passes of one band."""

    @_trace_and_fuse
    def run_gates(gates: Any, bias: Any, state: Any) -> Any:
        return apply_gates(tf.split(gates + bias, GATE_COUNT, axis=-1), state)

    @_trace_and_fuse
    def compute_gate_gradients(gates: Any, bias: Any, state: Any, d_results: Any) -> Any:
        arguments = tf.split(gates + bias, GATE_COUNT, axis=-1), state
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            results = apply_gates(*arguments)
        d_gates, d_state = tape.gradient(results, arguments, d_results)
        return tf.concat(d_gates, -1), d_state

    @_trace
    def run_forward(cells: Any, kernel: Any, bias: Any, patch_indices: Any, state: Any) -> Any:
        patches = _transform(_PATCH_TRANSFORM, tf.gather(cells, patch_indices))
        gates = _transform(_OUTPUT_TRANSFORM, patches @ kernel)
        output, new_state = run_gates(gates, bias, state)
        return output, new_state, patches, gates

    @_trace
    def run_backward(
        d_cells: Any,
        kernel: Any,
        bias: Any,
        tile_indices: Any,
        state: Any,
        d_new_state: Any,
        patches: Any,
        gates: Any,
    ) -> Any:
        d_results = tf.gather(d_cells, tile_indices), d_new_state
        d_gates, d_state = compute_gate_gradients(gates, bias, state, d_results)
        transformed = _transform(_OUTPUT_GRADIENT_TRANSFORM, d_gates)
        d_products, d_bias = transformed[:-1], tf.reduce_sum(transformed[-1], 0)
        d_patches = _transform(_PATCH_TRANSFORM.T, tf.matmul(d_products, kernel, transpose_b=True))
        d_kernel = tf.matmul(patches, d_products, transpose_a=True)
        return d_patches, d_kernel, d_bias, d_state

    return run_forward, run_backward


def _find_patch_positions(patch_indices: np.ndarray, cell_count: int) -> np.ndarray:
    """Return each cell's positions in the flattened `patch_indices`, on (occurrence, cell).

    For a cell in fewer than four patches, the rest point after the end, at a row of zeros.
    """
    order = np.argsort(patch_indices, axis=None)[: np.sum(patch_indices < cell_count)]
    cells = patch_indices.ravel()[order]
    occurrences = np.arange(len(order)) - np.searchsorted(cells, cells)
    positions = np.full((_MAX_PATCHES_PER_CELL, cell_count), patch_indices.size)
    positions[occurrences, cells] = order
    return positions


def _transform(matrix: np.ndarray, values: Any) -> Any:
    """Apply `matrix` along the first axis of `values`."""
    product = tf.matmul(matrix, tf.reshape(values, (values.shape[0], -1)))
    return tf.reshape(product, (len(matrix), *values.shape[1:]))


def _flatten_to_rows(values: Any) -> Any:
    return tf.reshape(values, (-1, values.shape[-1]))


def _flatten_and_pad(images: Any) -> Any:
    """Return (cell, channel) rows, with a last row of zeros for the padding index."""
    return tf.pad(_flatten_to_rows(images), [(0, 1), (0, 0)])
