"""The default network in Keras: a ConvLSTM encoder, attention along the wind, and a head.

The encoder runs once for each issue period, on the coarse grid, and estimates the wind. The head
runs once for each lead, in every cell. Stored weights depend on the order of the layers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aerosolcast.core.layout import QUANTILE_LEVELS
from aerosolcast.features.network_features import (
    ATTENTION_FEATURES,
    CANDIDATE_FEATURES,
    CONTEXT_FEATURES,
    DRIFT_FEATURES,
    ENCODER_FRAME_COUNT,
    FRAME_FEATURES,
)
from aerosolcast.features.network_inputs import count_channels
from aerosolcast.models.anomaly.attention import CoarseGridSampler, UpwindAttention
from aerosolcast.models.backend.convlstm import FusedConvLSTM2D, get_gate_activation
from aerosolcast.models.backend.keras_backend import SeedSource, keras, ops
from aerosolcast.models.config import Config

_POINT_AGES = (0, 0, 0, 1)  # Attention samples three points of the last frame, and one before it.
_SUMMARY_CHANNEL_COUNT = 8  # What the encoder passes to the head, besides the wind.
_MAX_KERNEL_SIZE = 7

# The channels of attention's output: ATTENTION_FEATURES, and then the change in each.
_ANOMALIES = slice(0, 3)
_ANOMALY_WITHIN_1 = slice(1, 2)
_BASE = slice(3, 4)
_KEYS = slice(4, 6)  # The log anomaly, and the observed fraction.
_ANOMALY_CHANGES = slice(6, 9)
_KEY_CHANGES = slice(10, None)

# The channels of the head's last layer.
_LOG_CORRECTION = slice(0, 1)
_QUANTILE_GAPS = slice(1, 5)
_MEDIAN_SHIFT = slice(5, 6)
_CANDIDATE_LOGITS = slice(6, None)

_MAX_LOG_CORRECTION = 0.7  # The mean is within a factor of 2 of the candidates' average.
_MIN_CANDIDATE_RATIO = 0.2
_INITIAL_QUANTILE_GAPS = (0.3, 0.22, 0.22, 0.35)  # Between successive log quantiles.
_PINBALL_WEIGHT = 2.0
_HUBER_THRESHOLD = 12.0  # In units of the base's RMSE. A larger error counts linearly.


def build_model(config: Config, seeds: SeedSource, feature_names: Sequence[str]) -> Any:
    """Join the encoder and the head for training, in which each cell has a lead of its own.

    The output is on (cell, 6).
    """
    encoder = build_encoder(
        config,
        seeds,
        frame_channel_count=count_channels(FRAME_FEATURES, feature_names),
        drift_channel_count=count_channels(DRIFT_FEATURES, feature_names),
    )
    head = build_head(config, seeds, encoder.output_shape[0], feature_names)
    # The encoder's images, and the head's inputs but for the summary.
    templates = (*encoder.inputs[:2], head.inputs[0], *head.inputs[2:])
    inputs = [keras.Input(batch_shape=template.shape) for template in templates]
    frames, drift, attention_fields, positions, lead_and_base, cell_inputs = inputs
    summary = encoder([frames, drift, positions])
    outputs = head([attention_fields, summary, positions, lead_and_base, cell_inputs])
    return keras.Model(inputs, ops.transpose(outputs))


def build_encoder(
    config: Config,
    seeds: SeedSource,
    frame_channel_count: int,
    drift_channel_count: int,
    max_kernel_size: int = _MAX_KERNEL_SIZE,
) -> Any:
    """Build the model that maps the frame and drift features to each cell's wind and summary.

    The output is on (channel, cell).
    """
    frames = keras.Input((ENCODER_FRAME_COUNT, None, None, frame_channel_count))
    drift = keras.Input((None, None, drift_channel_count))
    positions = keras.Input(batch_shape=(3, None))
    filters = config.filters[0]

    def create_convolution(width: int, size: int, activation: str | None = "relu") -> Any:
        return keras.layers.Conv2D(
            width,
            min(size, max_kernel_size),
            padding="same",
            activation=activation,
            kernel_initializer=seeds.create_glorot_initializer(),
        )

    drift_embedding = create_convolution(filters, 1, None)(drift)
    sequence = _create_dense(seeds, filters)(frames)
    if not config.window:
        sequence = ops.zeros_like(sequence)
    sequence = ops.tanh(sequence + ops.expand_dims(drift_embedding, 1))

    if config.window and config.recurrence:
        state = FusedConvLSTM2D(
            filters,
            min(config.kernel, max_kernel_size),
            seeds,
            activation=config.activation,
            recurrent_activation=get_gate_activation(config.gate),
        )(sequence)
    else:
        state = create_convolution(filters, config.kernel, config.activation)(sequence[:, -1])
    state = keras.layers.SpatialDropout2D(config.dropout[0], seed=seeds.draw_seed())(state)
    state = ops.concatenate([state, create_convolution(filters, 1, "tanh")(drift)], -1)

    hidden = create_convolution(2 * filters, 3)(state)
    hidden += create_convolution(2 * filters, 3)(hidden)
    summary = keras.layers.Conv2D(
        _create_attention(config).wind_channel_count + _SUMMARY_CHANNEL_COUNT,
        1,
        kernel_initializer=seeds.create_glorot_initializer(gain=0.2),
    )(hidden)
    outputs = CoarseGridSampler()(summary, positions)
    return keras.Model([frames, drift, positions], outputs, name="encoder")


def build_site_encoder(encoder: Any, config: Config) -> Any:
    """Return `encoder` with 1×1 kernels. At a site, all but a kernel's centre reads padding."""
    frames, drift, _ = encoder.inputs
    site_encoder = build_encoder(
        config, SeedSource(0), frames.shape[-1], drift.shape[-1], max_kernel_size=1
    )
    site_weights = []
    for weights in encoder.get_weights():
        if weights.ndim == 4:  # A kernel, on (row, col, input channel, output channel).
            centre = len(weights) // 2
            weights = weights[centre, centre][None, None]
        site_weights.append(weights)
    site_encoder.set_weights(site_weights)
    return site_encoder


def build_head(
    config: Config, seeds: SeedSource, summary_channel_count: int, feature_names: Sequence[str]
) -> Any:
    """Build the model that gives the mean and five ascending quantiles, on (6, cell).

    Each is the logarithm of its ratio to the base. The mean is a weighted average of candidate
    forecasts, times a bounded factor. So it can advect a plume at its full size, however far
    beyond the training range, and can never turn one into clean air.
    """
    candidate_count = count_channels(CANDIDATE_FEATURES, feature_names)
    context_count = count_channels(CONTEXT_FEATURES, feature_names)
    summary = keras.Input(batch_shape=(summary_channel_count, None))
    attention_fields = keras.Input((None, None, count_channels(ATTENTION_FEATURES, feature_names)))
    positions = keras.Input(batch_shape=(3, None))
    lead_and_base = keras.Input(batch_shape=(2, None))  # The lead from 0, and the offset base.
    cell_inputs = keras.Input(batch_shape=(candidate_count + context_count, None))
    attention, width = _create_attention(config), config.filters[1]

    # Sample the fields upwind.
    winds, context = ops.split(summary, [attention.wind_channel_count], axis=0)
    hidden = _create_dense(seeds, width, "relu")(
        _stack_bounded(context, ops.abs(winds) * 0.7, cell_inputs)
    )
    query_layer = _create_dense(seeds, 1 + attention.query_channel_count, gain=0.15)
    gain_and_query = ops.transpose(query_layer(hidden))
    query = gain_and_query[1:, :]
    # A cell can scale its wind to 0: over a source, AOT changes in place whatever the wind.
    winds = winds * (1 + ops.tanh(gain_and_query[:1, :]))
    lead, base = lead_and_base[:1, :], lead_and_base[1:, :]
    attended = attention(attention_fields, positions=positions, lead=lead, winds=winds, query=query)

    # Four more candidates: this cell's base plus each upwind anomaly, and the upwind AOT itself.
    ratios = ops.concatenate(
        [
            attended[_ANOMALIES, :] / base + 1,
            (attended[_ANOMALY_WITHIN_1, :] + attended[_BASE, :]) / base,
        ],
        0,
    )
    log_ratios = ops.log(ops.maximum(ratios, _MIN_CANDIDATE_RATIO))
    upwind = ops.concatenate([log_ratios, attended[_KEYS, :]], 0)
    changes = attended[_ANOMALY_CHANGES, :] / base, attended[_KEY_CHANGES, :]

    hidden = _create_dense(seeds, width, "relu")(
        ops.concatenate([hidden, _stack_bounded(upwind, *changes)], -1)
    )
    hidden = keras.layers.Dropout(config.dropout[1], seed=seeds.draw_seed())(hidden)
    # The upwind log anomaly is a candidate too. The last channel, the observed fraction, is not.
    candidates = ops.concatenate([cell_inputs[:candidate_count, :], upwind[:-1, :]], 0)
    output_layer = _create_dense(seeds, _CANDIDATE_LOGITS.start + candidates.shape[0], gain=0.1)
    outputs = ops.transpose(output_layer(hidden))

    mean = _compute_log_mean(outputs, candidates)
    quantiles = _compute_log_quantiles(outputs, mean)
    inputs = [attention_fields, summary, positions, lead_and_base, cell_inputs]
    return keras.Model(inputs, ops.concatenate([mean, *quantiles], 0), name="head")


def compute_loss(targets: Any, outputs: Any) -> Any:
    """Return the Huber loss of the mean plus the pinball loss of the quantiles.

    Args:
        targets: On (cell, TargetColumn). Errors are measured in units of the base's RMSE.
        outputs: The model's outputs, on (cell, 6).
    """
    truth, observed, weight, scale = ops.split(targets, 4, axis=-1)
    ratios = ops.exp(outputs)
    error = ops.abs(truth - ratios[:, :1]) * scale
    clipped_error = ops.minimum(error, _HUBER_THRESHOLD)
    residuals = (observed - ratios[:, 1:]) * scale
    levels = np.array(QUANTILE_LEVELS, np.float32)
    pinball_loss = ops.mean(weight * ops.maximum(levels * residuals, (levels - 1) * residuals))
    huber_loss = ops.mean(weight * clipped_error * (2 * error - clipped_error))
    return huber_loss + _PINBALL_WEIGHT * pinball_loss


def _compute_log_mean(outputs: Any, candidates: Any) -> Any:
    """Return the log of a softmax-weighted average of the base and the candidates, corrected."""
    weights = ops.exp(ops.clip(outputs[_CANDIDATE_LOGITS, :] * 2 - 2, -20, 20))
    # The base itself has a weight of 1 and a ratio of 1.
    weighted_sum = ops.sum(weights * ops.exp(candidates), 0, keepdims=True) + 1
    log_average = ops.log(weighted_sum / (ops.sum(weights, 0, keepdims=True) + 1))
    return log_average + _MAX_LOG_CORRECTION * ops.tanh(outputs[_LOG_CORRECTION, :])


def _compute_log_quantiles(outputs: Any, mean: Any) -> list[Any]:
    """Return the five log quantiles. The gaps between them are positive, so they cannot cross."""
    gap_factors = ops.exp(3 * ops.tanh(outputs[_QUANTILE_GAPS, :] / 3))
    gaps = gap_factors * np.array(_INITIAL_QUANTILE_GAPS, np.float32)[:, None]
    lowest_gap, lower_gap, upper_gap, highest_gap = ops.split(gaps, 4, axis=0)
    median = mean + outputs[_MEDIAN_SHIFT, :] * (lower_gap + upper_gap)
    lower_quartile, upper_quartile = median - lower_gap, median + upper_gap
    return [
        lower_quartile - lowest_gap,
        lower_quartile,
        median,
        upper_quartile,
        upper_quartile + highest_gap,
    ]


def _create_attention(config: Config) -> UpwindAttention:
    return UpwindAttention(_POINT_AGES if config.attention else (0,), config.motion)


def _create_dense(
    seeds: SeedSource, units: int, activation: str | None = None, gain: float = 1.0
) -> Any:
    initializer = seeds.create_glorot_initializer(gain)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer)


def _stack_bounded(*inputs: Any) -> Any:
    """Stack (channel, cell) inputs as (cell, channel), bounded softly to ±3."""
    return ops.transpose(ops.tanh(ops.concatenate(inputs, 0) * 0.5) * 3)
