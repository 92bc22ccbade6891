"""Keras layers that sample images at arbitrary points, among them attention along the wind.

Cells are given as `positions` on (3, cell): an image, a row and a column. So a forecast can be made
for any subset of them. Arrays have the cells last, since arithmetic along a short last axis takes
several times as long.
"""

from typing import Any

import numpy as np

from aerosolcast.features.array_ops import COARSE_STRIDE
from aerosolcast.features.spatial_context import SMOOTHED_FRAME_COUNT
from aerosolcast.models.backend.keras_backend import keras, tf

MAX_DISPLACEMENT = 30.0  # In cells.

_KEY_COUNT = 2
_OBSERVED_KEY_GAIN = 4


def interpolate_bilinear(images: Any, image_indices: Any, rows: Any, columns: Any) -> Any:
    """Sample (image, row, col, channel) `images` at points, and return (channel, *points' shape).

    All coordinates are float32. A point beyond the edge takes the value at the edge.
    """
    row_count, column_count = tf.shape(images)[1], tf.shape(images)[2]
    top, bottom, row_fraction = _find_enclosing_indices(rows, row_count)
    left, right, column_fraction = _find_enclosing_indices(columns, column_count)
    first_row = image_indices * tf.cast(row_count, tf.float32)
    flat_images = tf.reshape(images, (-1, images.shape[-1]))
    channels_first = (len(rows.shape), *range(len(rows.shape)))

    def gather(row: Any, column: Any) -> Any:
        index = tf.cast((first_row + row) * tf.cast(column_count, tf.float32) + column, tf.int32)
        return tf.transpose(tf.gather(flat_images, index), channels_first)

    def interpolate_along_row(row: Any) -> Any:
        left_values = gather(row, left)
        return left_values + (gather(row, right) - left_values) * column_fraction

    top_values = interpolate_along_row(top)
    return top_values + (interpolate_along_row(bottom) - top_values) * row_fraction


def _find_enclosing_indices(coordinates: Any, length: Any) -> tuple[Any, Any, Any]:
    """Return the indices below and above each coordinate, and its fraction of the way between."""
    last_index = tf.cast(length - 1, tf.float32)
    coordinates = tf.minimum(tf.maximum(coordinates, 0.0), last_index)
    lower = tf.stop_gradient(tf.floor(coordinates))
    return lower, tf.minimum(lower + 1, last_index), coordinates - lower


class CoarseGridSampler(keras.layers.Layer):
    """Interpolates coarse images at positions on the full grid, giving (channel, cell)."""

    def compute_output_shape(self, images_shape: Any, positions_shape: Any) -> Any:
        return (images_shape[-1], None)

    def call(self, images: Any, positions: Any) -> Any:
        image_indices, rows, columns = tf.unstack(positions, num=3)
        coarse_rows = (rows + 0.5) / COARSE_STRIDE - 0.5
        coarse_columns = (columns + 0.5) / COARSE_STRIDE - 0.5
        return interpolate_bilinear(images, image_indices, coarse_rows, coarse_columns)


class UpwindAttention(keras.layers.Layer):
    """Computes softmax(q·k + b)·v in each cell, over a few points of the last two frames.

    The points lie upwind of the cell, as far as its wind travels from their frame to the target,
    each with a learned offset (deformable attention; Zhu et al., 2021). The values are all the
    channels at a point. The keys are the last two: its log anomaly and its observed fraction.

    The output has twice the channels: the attended values, and then their change along the
    trajectory, from the earlier frame's points to the last frame's.

    Args:
        point_ages: The frame of each point: 0 for the last, and 1 for the one before it.
        uses_motion: If False, every point lies at the cell itself.
    """

    def __init__(self, point_ages: tuple[int, ...], uses_motion: bool) -> None:
        super().__init__()
        self.point_ages = np.array(point_ages, np.float32)[:, None]
        self.uses_motion = uses_motion

    @property
    def wind_channel_count(self) -> int:
        """For south and then east: the current wind, its later change, and each point's offset."""
        return 2 * (2 + len(self.point_ages))

    @property
    def query_channel_count(self) -> int:
        """A weight for each key, and then a bias for each point."""
        return _KEY_COUNT + len(self.point_ages)

    def compute_output_shape(self, fields_shape: Any) -> Any:
        return (2 * fields_shape[-1], None)

    def call(self, fields: Any, positions: Any, lead: Any, winds: Any, query: Any) -> Any:
        """`fields` is on (image × frame, row, col, channel), and the rest on (channel, cell)."""
        image_indices, rows, columns = tf.unstack(positions, num=3)
        # The lead saturates, since the current wind says less and less about later days.
        effective_lead = 2 * tf.tanh(lead / 2)
        south_wind, east_wind = tf.split(winds, 2)
        values = interpolate_bilinear(
            fields,
            SMOOTHED_FRAME_COUNT * image_indices + self.point_ages,
            self._trace_upwind(rows, south_wind, effective_lead),
            self._trace_upwind(columns, east_wind, effective_lead),
        )  # (channel, point, cell)
        if len(self.point_ages) == 1:
            return tf.concat([values[:, 0], tf.zeros_like(values[:, 0])], 0)

        scores = (
            query[_KEY_COUNT:]
            + query[:1] * values[-2]
            + query[1:2] * _OBSERVED_KEY_GAIN * values[-1]
        )
        weights = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, 0, keepdims=True)))
        attended = tf.reduce_sum(values * (weights / tf.reduce_sum(weights, 0, keepdims=True)), 1)

        is_last_frame = self.point_ages == 0
        contrast = np.where(is_last_frame, 1 / is_last_frame.sum(), -1 / (~is_last_frame).sum())
        change = tf.reduce_sum(values * contrast.astype(np.float32), 1)
        return tf.concat([attended, change], 0)

    def _trace_upwind(self, coordinates: Any, wind: Any, effective_lead: Any) -> Any:
        """Return the points' coordinates along one axis. `wind` is in coarse cells per period."""
        current_wind, wind_change, point_offsets = wind[:1], wind[1:2], wind[2:]
        travel_time = 1 + self.point_ages + effective_lead
        displacement = current_wind * travel_time + wind_change * effective_lead
        displacement += point_offsets * (0.5 + 0.25 * effective_lead)
        if not self.uses_motion:
            displacement = tf.zeros_like(displacement)
        bounded_fraction = tf.tanh(displacement * (COARSE_STRIDE / MAX_DISPLACEMENT))
        return coordinates - MAX_DISPLACEMENT * bounded_fraction
