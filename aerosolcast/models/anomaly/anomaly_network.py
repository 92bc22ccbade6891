"""Runs the default network, which advects recent anomalies over the seasonal base."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from aerosolcast.features import network_inputs
from aerosolcast.features.array_ops import LOG_OFFSET, Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.network_features import (
    ATTENTION_FEATURES,
    CANDIDATE_FEATURES,
    CONTEXT_FEATURES,
)
from aerosolcast.features.running_sums import CellIndex, take_cells
from aerosolcast.features.spatial_context import SpatialContext
from aerosolcast.models.anomaly.batching import make_anomaly_batches
from aerosolcast.models.config import Config
from aerosolcast.models.forecaster import RawForecast
from aerosolcast.models.network import Network, TrainingBatches

# Few enough that a graph's intermediate tensors stay in the CPU cache.
_CELLS_PER_CHUNK = 2048
_SITES_PER_CHUNK = 256


class AnomalyNetwork(Network):
    """The default family. `anomaly_architecture` defines its layers.

    The "sites" graph is the encoder with 1×1 kernels.
    """

    graph_names = ("encoder", "sites", "head")
    allows_blending = True

    def predict(self, features: CellFeatures) -> RawForecast:
        context = features.context
        summary, attention_fields = context.get_or_compute(
            self, partial(self._run_encoder, context)
        )
        summary = features.select_from_context(summary).reshape(len(summary), -1)
        positions = _get_positions(context, features.cells)
        bases = features.offset_base.reshape(len(features.leads), -1)
        cell_inputs = network_inputs.build_cell_inputs(features, self.feature_names)

        calls = []
        for lead, base, lead_inputs in zip(features.leads, bases, cell_inputs, strict=True):
            lead_and_base = np.stack([np.full_like(base, lead), base])
            calls.append((summary, positions, lead_and_base, lead_inputs))
        outputs = self.graphs["head"].run_in_chunks(attention_fields, calls, _CELLS_PER_CHUNK)

        log_ratios = outputs.reshape(-1, *features.forecast_shape)
        log_mean, log_quantiles = log_ratios[0], log_ratios[1:]
        mean = features.offset_base * np.exp(log_mean) - LOG_OFFSET
        return RawForecast(mean, log_quantiles - log_mean)

    @staticmethod
    def list_available_features() -> tuple[str, ...]:
        return network_inputs.list_feature_names()

    @staticmethod
    def build_keras_model(
        config: Config, seed: int, feature_names: Sequence[str] | None = None
    ) -> tuple[Any, Any]:
        from aerosolcast.models.anomaly.anomaly_architecture import build_model, compute_loss
        from aerosolcast.models.backend.keras_backend import SeedSource

        if feature_names is None:
            feature_names = network_inputs.list_feature_names()
        return build_model(config, SeedSource(seed), feature_names), compute_loss

    @staticmethod
    def make_training_batches(
        reader: FrameReader, training: range, validation: range, seed: int
    ) -> TrainingBatches:
        return make_anomaly_batches(reader, training, validation, seed)

    @staticmethod
    def get_submodel(model: Any, graph_name: str, config: Config) -> Any:
        from aerosolcast.models.anomaly.anomaly_architecture import build_site_encoder

        if graph_name == "sites":
            return build_site_encoder(model.get_layer("encoder"), config)
        return model.get_layer(graph_name)

    def _validate_feature_names(self) -> None:
        attention_shape, *_, cell_shape = self.graphs["head"].get_input_shapes()
        channel_counts = [
            network_inputs.count_channels(table, self.feature_names)
            for table in (ATTENTION_FEATURES, CANDIDATE_FEATURES | CONTEXT_FEATURES)
        ]
        if channel_counts != [attention_shape[-1], cell_shape[0]]:
            raise ValueError("its list of features does not match the network's inputs")

    def _run_encoder(self, context: SpatialContext) -> tuple[Array, Array]:
        """Return the head's inputs that all leads and cells of `context` share.

        Returns:
            The encoder's summary on (channel, issue, cell), and the attention features on
            (image × frame, row, col, channel).
        """
        positions = _get_positions(context, context.cells)
        frames = network_inputs.build_frame_inputs(context, self.feature_names)
        drift = network_inputs.build_drift_inputs(context, self.feature_names)
        if context.tile_shape[1:] == (1, 1):
            image_indices = positions[0].astype(int)
            summary = self._run_site_encoder(frames[image_indices], drift[image_indices])
        else:
            summary = self.graphs["encoder"](frames, drift, positions)
        attention_fields = network_inputs.build_attention_inputs(context, self.feature_names)
        return (
            summary.reshape(len(summary), len(context.issue_periods), -1),
            attention_fields.reshape(-1, *attention_fields.shape[2:]),
        )

    def _run_site_encoder(self, frames: Array, drift: Array) -> Array:
        """Return the summary of single-cell images, on (channel, image).

        The chunk size is a power of two, so that few differently shaped interpreters are needed.
        """
        image_count = len(frames)
        chunk_size = min(_SITES_PER_CHUNK, 1 << (image_count - 1).bit_length())
        positions = np.zeros((3, chunk_size), np.float32)
        positions[0] = np.arange(chunk_size)
        # `resize` fills the last chunk with repeated images, whose results are dropped.
        chunks = np.resize(np.arange(image_count), (ceil(image_count / chunk_size), chunk_size))
        summaries = [
            self.graphs["sites"](frames[chunk], drift[chunk], positions) for chunk in chunks
        ]
        return np.concatenate(summaries, axis=1)[:, :image_count]


def _get_positions(context: SpatialContext, cells: CellIndex) -> Array:
    """Return the image, row and column of `cells` at each issue period, on (3, issue × cell)."""
    all_positions = np.indices(context.tile_shape, np.float32).reshape(3, -1)
    tiles, rows, columns = take_cells(all_positions, cells)
    images = np.arange(len(context.issue_periods))[:, None] * context.tile_shape[0] + tiles
    return np.stack(np.broadcast_arrays(images, rows, columns), dtype=np.float32).reshape(3, -1)
