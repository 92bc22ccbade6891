"""Imports Keras and TensorFlow for the other modules. Only training needs them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def preserve_root_log_handlers() -> Iterator[None]:
    """Remove the handler that TensorFlow gives the root logger, which would repeat every notice."""
    handlers = logging.root.handlers[:]
    try:
        yield
    finally:
        logging.root.handlers[:] = handlers


with preserve_root_log_handlers():
    import keras
    import tensorflow as tf
    from keras import ops

__all__ = ["SeedSource", "convert_to_litert", "keras", "ops", "tf"]


class SeedSource:
    """Draws a seed for each layer. Without one, Keras would use Python's global generator."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def draw_seed(self) -> int:
        """Return the next seed."""
        return int(self._rng.integers(1, 2**30))

    def create_glorot_initializer(self, gain: float = 1.0) -> Any:
        """Return a seeded Glorot uniform initializer, whose values are multiplied by `gain`."""
        return keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform", self.draw_seed())


def convert_to_litert(model: Any) -> bytes:
    """Return a Keras model's inference graph as a LiteRT flatbuffer, with constant weights.

    The inputs are named x0, x1 and so on, since the converter does not keep their order.
    """
    values = [variable.numpy() for variable in model.variables]

    def predict(*inputs: Any) -> Any:
        # The converter cannot freeze Keras's variables, so the trace sees constants in their place.
        constants = list(zip(model.variables, map(tf.constant, values), strict=True))
        with keras.StatelessScope(state_mapping=constants):
            return model(keras.tree.pack_sequence_as(model.input, inputs), training=False)

    specs = [
        tf.TensorSpec(model_input.shape, name=f"x{index}")
        for index, model_input in enumerate(model.inputs)
    ]
    with preserve_root_log_handlers():
        function = tf.function(predict).get_concrete_function(*specs)
        return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
