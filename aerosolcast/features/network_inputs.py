"""Assemble named features into the default network's input arrays.

An image is one tile at one issue period. `names` is always the whole feature list of a model, and
gives the order of the channels.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from aerosolcast.features.array_ops import Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.network_features import (
    ATTENTION_FEATURES,
    CANDIDATE_FEATURES,
    CHANNEL_COUNTS,
    CONTEXT_FEATURES,
    DRIFT_FEATURES,
    FRAME_FEATURES,
    FieldFeature,
)
from aerosolcast.features.spatial_context import SpatialContext


def list_feature_names() -> tuple[str, ...]:
    """Return the names of all registered features."""
    return (
        *FRAME_FEATURES,
        *DRIFT_FEATURES,
        *ATTENTION_FEATURES,
        *CANDIDATE_FEATURES,
        *CONTEXT_FEATURES,
    )


def count_channels(table: Mapping[str, object], names: Sequence[str]) -> int:
    """Return the number of channels of those `names` that are in the feature `table`."""
    return sum(CHANNEL_COUNTS.get(name, 1) for name in names if name in table)


def build_frame_inputs(context: SpatialContext, names: Sequence[str]) -> Array:
    """Return the frame features, on (image, frame, row, col, channel) of the coarse grid."""
    return _concatenate_coarse_features(context, _select_features(FRAME_FEATURES, names))


def build_drift_inputs(context: SpatialContext, names: Sequence[str]) -> Array:
    """Return the drift features, on (image, row, col, channel) of the coarse grid."""
    return _concatenate_coarse_features(context, _select_features(DRIFT_FEATURES, names))[:, 0]


def build_attention_inputs(context: SpatialContext, names: Sequence[str]) -> Array:
    """Return the attention features, on (image, frame, row, col, channel), latest frame first."""
    channels = [
        compute_feature(context)[:, ::-1].swapaxes(1, 2)
        for compute_feature in _select_features(ATTENTION_FEATURES, names)
    ]
    inputs = np.stack(channels, axis=-1)
    return inputs.reshape(-1, *inputs.shape[2:])


def build_cell_inputs(features: CellFeatures, names: Sequence[str]) -> Array:
    """Return the candidate and then the context features, on (lead, channel, issue × cell)."""
    functions = [
        *_select_features(CANDIDATE_FEATURES, names),
        *_select_features(CONTEXT_FEATURES, names),
    ]
    lead_count, issue_count, cell_count = features.forecast_shape
    inputs = np.empty((lead_count, len(functions), issue_count, cell_count), np.float32)
    for channel, compute_feature in enumerate(functions):
        inputs[:, channel] = compute_feature(features)
    return inputs.reshape(lead_count, len(functions), -1)


def _select_features[Feature](table: Mapping[str, Feature], names: Sequence[str]) -> list[Feature]:
    return [table[name] for name in names if name in table]


def _concatenate_coarse_features(context: SpatialContext, functions: list[FieldFeature]) -> Array:
    channels = np.concatenate([compute_feature(context) for compute_feature in functions])
    # (channel, issue, frame, tile, row, col) to (issue, tile, frame, row, col, channel)
    inputs = channels.transpose(1, 3, 2, 4, 5, 0)
    return inputs.reshape(-1, *inputs.shape[2:])
