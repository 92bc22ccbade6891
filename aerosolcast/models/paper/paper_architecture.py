"""The paper's network in Keras. It maps ten RGB frames, in [0, 1], to the next one."""

from typing import Any

from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.models.backend.convlstm import FusedConvLSTM2D, get_gate_activation
from aerosolcast.models.backend.keras_backend import SeedSource, keras, tf
from aerosolcast.models.config import Config

_RGB_CHANNEL_COUNT = 3
# Keras's default of 0.99 takes hundreds of steps to converge, so early stopping would judge the
# network with stale statistics.
_BATCH_NORM_MOMENTUM = 0.9


class FusedBatchNormalization(keras.layers.BatchNormalization):
    """Keras's layer, trained with one TensorFlow kernel in place of twenty."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training:
            return super().call(inputs)
        samples = tf.reshape(inputs, (1, 1, -1, inputs.shape[-1]))
        outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
            samples, self.gamma, self.beta, epsilon=self.epsilon
        )
        # Keras's layer keeps the biased variance.
        sample_count = tf.cast(tf.shape(samples)[2], tf.float32)
        variance = unbiased_variance * (1 - 1 / sample_count)
        for moving_average, value in (self.moving_mean, mean), (self.moving_variance, variance):
            moving_average.assign(self.momentum * moving_average + (1 - self.momentum) * value)
        return tf.reshape(outputs, tf.shape(inputs))


def build_model(config: Config, seeds: SeedSource) -> Any:
    """Build two ConvLSTM blocks, optional self-attention and a convolution.

    They form the sub-model "network", which is exported.
    """
    frames = keras.Input((WINDOW_LENGTH, None, None, _RGB_CHANNEL_COUNT))
    hidden = frames
    for index, (filters, dropout) in enumerate(zip(config.filters, config.dropout, strict=True)):
        hidden = FusedConvLSTM2D(
            filters,
            config.kernel,
            seeds,
            activation=config.activation,
            recurrent_activation=get_gate_activation(config.gate),
            return_sequences=index == 0,
        )(hidden)
        hidden = keras.layers.Dropout(dropout, seed=seeds.draw_seed())(hidden)
        hidden = FusedBatchNormalization(momentum=_BATCH_NORM_MOMENTUM)(hidden)
    if config.attention:
        # On an image this attends along each row, without a factor of 1/√d, as the authors' did.
        hidden = keras.layers.Attention(seed=seeds.draw_seed())([hidden, hidden])
    next_frame = keras.layers.Conv2D(
        _RGB_CHANNEL_COUNT,
        kernel_size=3,
        padding="same",
        activation="sigmoid",
        kernel_initializer=seeds.create_glorot_initializer(),
    )(hidden)
    return keras.Sequential([keras.Model(frames, next_frame, name="network")])
