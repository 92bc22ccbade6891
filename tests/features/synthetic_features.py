"""Deterministic frames, and the features that are computed from them."""

import numpy as np

from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.running_sums import ALL_CELLS
from aerosolcast.features.spatial_context import SpatialContext


def make_wave_frames(frame_count):
    """Return 16×24 travelling waves with gaps.

    They come from a formula, since a random generator's stream may change between releases.
    """
    time, row, column = np.indices((frame_count, 16, 24))
    wave = 0.5 * np.sin(column / 3 - time) * np.cos(row / 4 + time / 7)
    values = 0.3 * np.exp(wave + np.sin(time / 9) / 3)
    is_gap = (time * 7 + row * 3 + column * 5) % 11 < 3
    return np.float32(np.where(is_gap, np.nan, values))


def compute_features(frames, cadence, block_size=None):
    """Return the features after all the (frame, row, col) `frames`, at leads 0 and 4."""
    block_size = block_size or len(frames)
    statistics = RunningStatistics(cadence, (1, *frames.shape[1:]), start=0)
    *earlier_blocks, last_block = np.split(
        frames[:, None], range(block_size, len(frames), block_size)
    )
    for block_frames in earlier_blocks:
        statistics.update(statistics.prepare_block(block_frames))
    block = statistics.prepare_block(last_block)
    context = SpatialContext(statistics, block, np.array([len(frames)]), ALL_CELLS)
    return CellFeatures(statistics, block, context, np.array([0, 4]), ALL_CELLS)
