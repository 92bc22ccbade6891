"""Runs the paper's network: it predicts the next RGB frame, whose colours are decoded to AOT."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from aerosolcast.core.progress import track_progress
from aerosolcast.cube.grid_selection import PAPER_GRID
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.config import Config
from aerosolcast.models.forecaster import RawForecast
from aerosolcast.models.network import Network, TrainingBatches, choose_training_tiles
from aerosolcast.models.paper.rgb_frames import decode_rgb, make_rgb_batches, render_rgb

MAX_UNTILED_TRAINING_CELLS = 320 * 320

_TRAINING_PATCH_COUNT = 4


class PaperNetwork(Network):
    """The paper's family. `paper_architecture` defines its layers."""

    graph_names = ("network",)

    def predict(self, features: CellFeatures) -> RawForecast:
        """Forecast autoregressively. The map is a flat image, which ends at the date line."""
        context = features.context
        columns = slice(context.wrap_columns, context.tile_shape[2] - context.wrap_columns)
        windows = context.window[..., columns].swapaxes(1, 2)  # (issue, tile, frame, row, col)
        lead_count, issue_count, _ = features.forecast_shape
        means = np.zeros((lead_count, issue_count, *features.tile_shape), np.float32)
        for issue, window in enumerate(windows):
            rgb_window = render_rgb(window)
            for lead in range(lead_count):
                next_frame = self.graphs["network"](rgb_window)
                rgb_window = np.concatenate([rgb_window[:, 1:], next_frame[:, None]], axis=1)
                means[lead, issue, ..., columns] = decode_rgb(next_frame)
        return RawForecast.from_mean(features.select_cells(means), features)

    @staticmethod
    def build_keras_model(
        config: Config, seed: int, feature_names: Sequence[str] | None = None
    ) -> tuple[Any, Any]:
        from aerosolcast.models.backend.keras_backend import SeedSource
        from aerosolcast.models.paper.paper_architecture import build_model

        return build_model(config, SeedSource(seed)), "mean_squared_error"

    @staticmethod
    def make_training_batches(
        reader: FrameReader, training: range, validation: range, seed: int
    ) -> TrainingBatches:
        """Return batches of whole frames, or of a few patches if the grid is too large."""
        tiles = choose_training_tiles(
            reader, MAX_UNTILED_TRAINING_CELLS, PAPER_GRID.rows, _TRAINING_PATCH_COUNT
        )
        reader = reader.truncate_before(max(training.stop, validation.stop))
        frames = track_progress(reader.iter_frames(), "Rendering frames", len(reader))
        tile_frames = (tiles.extract(frame[None])[0] for frame in frames)
        return make_rgb_batches(
            reader, tile_frames, prod(tiles.shape), (training, validation), seed
        )
