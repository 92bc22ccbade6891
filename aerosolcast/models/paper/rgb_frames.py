"""The paper's data: AOT rendered in NEO's palette as RGB in [0, 1], with white for gaps."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import cache
from itertools import batched
from math import ceil, prod

import numpy as np

from aerosolcast.core.colours import MISSING_INDEX, ColourTable
from aerosolcast.cube.grid_selection import PAPER_GRID
from aerosolcast.features.array_ops import Array
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.features.tiles import split_range
from aerosolcast.models.network import Batch, TrainingBatches, create_no_observations_error
from aerosolcast.sources.catalog import get_neo_colour_table

type _Sample = tuple[int, int]  # A target period and a tile.

_WHITE = 0xFFFFFF
_MAX_BATCH_SIZE = 4
_MIN_WINDOWS_PER_EPOCH = 96
_MAX_VALIDATION_WINDOWS = 256
_MAX_TRAINING_BYTES = 2**28
_RUN_LENGTH = 32  # Periods are sampled in consecutive runs, whose windows share their frames.


def render_rgb(aot: np.ndarray) -> Array:
    """Return the colours of `aot`, with a last axis of length 3."""
    return _look_up_colours(_get_colour_table().to_indices(aot))


def decode_rgb(rgb_frames: np.ndarray) -> Array:
    """Return the AOT of the nearest colour. White is next to the colour of 0, and decodes to 0."""
    return np.nan_to_num(_get_colour_table().decode_nearest_colour(rgb_frames * 255))


def choose_batch_size(cell_count: int) -> int:
    """Return how many windows of `cell_count` cells a batch holds.

    Together they are no larger than one of the paper's, whose training step takes about 2 GB.
    """
    return int(np.clip(prod(PAPER_GRID.shape) // cell_count, 1, _MAX_BATCH_SIZE))


def count_steps_per_epoch(window_count: int, cell_count: int) -> int:
    """Return the number of batches in an epoch.

    A small training set is repeated, so that `Config.patience` spans a similar number of steps.
    """
    return ceil(max(window_count, _MIN_WINDOWS_PER_EPOCH) / choose_batch_size(cell_count))


def require_observations(reader: FrameReader, periods: range, samples: Sized) -> None:
    """Raise an InputError if `samples`, the observed targets among `periods`, is empty."""
    if not len(samples):
        raise create_no_observations_error(reader, periods)


def make_rgb_batches(
    reader: FrameReader,
    frames: Iterable[Array],
    cell_count: int,
    subsets: tuple[range, range],
    seed: int,
) -> TrainingBatches:
    """Return batches of RGB windows, each paired with the frame that follows it.

    Frames are kept in memory as palette indices, at one byte a cell. The training periods are
    sampled if they would need more than 256 MB.

    Args:
        reader: The record.
        frames: Its frames from `reader.start` on, each on (tile, row, col).
        cell_count: The number of cells in one of `frames`.
        subsets: The target periods for training and for validation.
        seed: Seeds the sample of periods.
    """
    rng = np.random.default_rng(seed)
    training, validation = subsets
    max_frames = _MAX_TRAINING_BYTES // cell_count
    max_training_windows = max_frames * _RUN_LENGTH // (_RUN_LENGTH + WINDOW_LENGTH)
    training_periods = _sample_periods(training, max_training_windows, rng)
    validation_periods = _sample_periods(validation, _MAX_VALIDATION_WINDOWS, rng)

    required_periods = {
        target - lag
        for target in (*training_periods, *validation_periods)
        for lag in range(WINDOW_LENGTH + 1)
    }
    indexed_frames = {
        period: _get_colour_table().to_indices(frame)
        for period, frame in enumerate(frames, reader.start)
        if period in required_periods
    }
    training_samples = _list_observed_samples(indexed_frames, training_periods)
    validation_samples = _list_observed_samples(indexed_frames, validation_periods)
    require_observations(reader, training, training_samples)
    require_observations(reader, validation, validation_samples)

    cells_per_tile = indexed_frames[training_periods[0]][0].size
    batch_size = choose_batch_size(cells_per_tile)
    samples_per_epoch = count_steps_per_epoch(len(training_samples), cells_per_tile) * batch_size

    def iter_training(rng: np.random.Generator) -> Iterator[Batch]:
        pass_count = ceil(samples_per_epoch / len(training_samples))
        passes = [rng.permutation(training_samples) for _ in range(pass_count)]
        samples = np.concatenate(passes)[:samples_per_epoch].tolist()
        return _iter_batches(indexed_frames, samples, batch_size)

    return TrainingBatches(
        iter_training, lambda: _iter_batches(indexed_frames, validation_samples, batch_size)
    )


@cache
def _get_colour_table() -> ColourTable:
    return replace(get_neo_colour_table(), missing=(_WHITE,))


def _look_up_colours(palette_indices: np.ndarray) -> Array:
    palette = np.divide(_get_colour_table().palette, 255, dtype=np.float32)
    return palette.take(palette_indices, axis=0)


def _sample_periods(periods: range, max_count: int, rng: np.random.Generator) -> list[int]:
    """Return up to `max_count` of `periods`, in random runs, sorted."""
    runs = split_range(periods, _RUN_LENGTH)
    shuffled_periods = [period for index in rng.permutation(len(runs)) for period in runs[index]]
    return sorted(shuffled_periods[:max_count])


def _list_observed_samples(
    indexed_frames: dict[int, np.ndarray], periods: Sequence[int]
) -> list[_Sample]:
    """Return the tiles of `periods` that have any observation."""
    return [
        (period, tile)
        for period in periods
        for tile, indices in enumerate(indexed_frames[period])
        if (indices != MISSING_INDEX).any()
    ]


def _iter_batches(
    indexed_frames: dict[int, np.ndarray], samples: Sequence[_Sample], batch_size: int
) -> Iterator[Batch]:
    for batch_samples in batched(samples, batch_size, strict=False):
        sequences = [
            [indexed_frames[period][tile] for period in range(target - WINDOW_LENGTH, target + 1)]
            for target, tile in batch_samples
        ]
        rgb_sequences = _look_up_colours(np.array(sequences))
        yield rgb_sequences[:, :-1], rgb_sequences[:, -1]
