"""The paper's tuned network with attention, as a user would write it in stock Keras."""

import keras
from keras import layers


def compute_hard_sigmoid(values):
    """Return Keras 2's hard sigmoid, whose slope differs from that of Keras 3."""
    return keras.ops.clip(0.2 * values + 0.5, 0.0, 1.0)


def build_model(rows, cols, dropout=(0.15649, 0.43055)):
    """Return a compiled model that predicts the next RGB frame from ten, with values in [0, 1].

    `dropout` has the rate after each of the two ConvLSTM layers.
    """
    frames = keras.Input((10, rows, cols, 3))
    hidden = frames
    for rate, return_sequences in zip(dropout, (True, False), strict=True):
        hidden = layers.ConvLSTM2D(
            filters=32,
            kernel_size=3,
            padding="same",
            activation="linear",
            recurrent_activation=compute_hard_sigmoid,
            return_sequences=return_sequences,
        )(hidden)
        hidden = layers.Dropout(rate)(hidden)
        hidden = layers.BatchNormalization(momentum=0.9)(hidden)
    hidden = layers.Attention()([hidden, hidden])
    next_frame = layers.Conv2D(3, kernel_size=3, padding="same", activation="sigmoid")(hidden)
    model = keras.Model(frames, next_frame)
    model.compile(keras.optimizers.Adam(learning_rate=0.00436), loss="mse")
    return model
