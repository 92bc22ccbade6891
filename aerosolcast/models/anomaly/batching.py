"""Training and validation batches for the default network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from aerosolcast.core.grid import Grid
from aerosolcast.core.progress import track_progress
from aerosolcast.features import motion
from aerosolcast.features.array_ops import COARSE_STRIDE
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import choose_block_size
from aerosolcast.features.tiles import Tiles
from aerosolcast.models.anomaly.training_examples import (
    Examples,
    TargetColumn,
    TrainingFrames,
    collect_examples,
)
from aerosolcast.models.network import (
    Batch,
    TrainingBatches,
    choose_training_tiles,
    create_no_observations_error,
)

CROP_SHAPE = (48, 80)

# A batch of a grid has this many cells, from this many crops.
_CELLS_PER_BATCH = 4096
_CROPS_PER_BATCH = 4
# A batch of sites has this many examples, from this many records.
_SITE_EXAMPLES_PER_BATCH = 768
_SITE_RECORDS_PER_BATCH = 8
_CELLS_PER_VALIDATION_BATCH = 16 * _CELLS_PER_BATCH
_IMAGE_OVERHEAD_CELLS = 16  # An image's fixed cost in a validation batch, counted in cells.

# Bounds on the sample, so that memory does not grow with the record.
_MAX_CELLS_PER_DATE = 50_000
_MAX_TRAINING_CELLS = 8_000_000
_MAX_VALIDATION_CELLS = 800_000
_MIN_CELLS_PER_TILE = 12  # A site's frames take as much memory as this many cells of a grid.
_MIN_STEPS_PER_EPOCH = 10
_MAX_STEPS_PER_EPOCH = 100


def make_anomaly_batches(
    reader: FrameReader, training: range, validation: range, seed: int
) -> TrainingBatches:
    """Return batches from a bounded sample of the reader's tiles and issue periods.

    Raises:
        InputError: If `training` or `validation` has no observations.
    """
    rng = np.random.default_rng(seed)
    side = max(CROP_SHAPE)
    tiles = choose_training_tiles(reader, _MAX_CELLS_PER_DATE, side, _MAX_CELLS_PER_DATE // side**2)
    cells_per_date = max(tiles.cell_indices.size, _MIN_CELLS_PER_TILE * tiles.shape[0])

    target_limits: dict[int, int] = {}
    for periods, max_cells in (training, _MAX_TRAINING_CELLS), (validation, _MAX_VALIDATION_CELLS):
        issue_periods = rng.permutation(periods)[: max(max_cells // cells_per_date, 1)]
        target_limits |= dict.fromkeys(issue_periods.tolist(), periods.stop)

    reader = reader.truncate_before(max(training.stop, validation.stop))
    blocks = _iter_training_frames(reader, tiles)
    examples = collect_examples(blocks, reader.cadence, reader.start, target_limits, rng)
    training_examples = _select_periods(examples, reader, training)
    validation_examples = _select_periods(examples, reader, validation)

    step_count = np.clip(
        len(training_examples) // _CELLS_PER_BATCH, _MIN_STEPS_PER_EPOCH, _MAX_STEPS_PER_EPOCH
    )
    # Over the whole globe the wind blows in every direction, so mirroring only adds examples.
    allows_mirroring = isinstance(reader.space, Grid) and reader.space.is_periodic

    def iter_training(rng: np.random.Generator) -> Iterator[Batch]:
        for _ in range(step_count):
            yield draw_batch([training_examples], rng, allows_mirroring)

    return TrainingBatches(iter_training, lambda: _iter_all_batches(validation_examples))


def draw_batch(
    pool: Sequence[Examples], rng: np.random.Generator, allows_mirroring: bool = True
) -> Batch:
    """Draw a random batch.

    Args:
        pool: Examples that are all of sites, or all of grids. Each is drawn in proportion to its
            size.
        rng: The random generator.
        allows_mirroring: Whether crops are flipped at random, which teaches that the wind may blow
            in any direction. Without it, the network learns a region's own winds.
    """
    sizes = np.array([len(examples) for examples in pool])
    part_count = _SITE_RECORDS_PER_BATCH if pool[0].is_site_data else _CROPS_PER_BATCH
    sources = [pool[index] for index in rng.choice(len(pool), part_count, p=sizes / sizes.sum())]
    if pool[0].is_site_data:
        count = _SITE_EXAMPLES_PER_BATCH // part_count
        parts = [
            _extract_cells(examples, rng.integers(len(examples), size=count))
            for examples in sources
        ]
    else:
        shape = _choose_crop_shape(sources)
        parts = [_draw_crop(examples, shape, rng, allows_mirroring) for examples in sources]
    return _to_batch(Examples.concatenate(parts))


def mirror_examples(examples: Examples, signs: np.ndarray) -> Examples:
    """Flip the images along each of the (row, col) axes whose sign is -1.

    The length of a flipped axis must be a multiple of COARSE_STRIDE.
    """
    row_sign, column_sign = signs.tolist()
    shift_order = motion.get_mirrored_shift_order(row_sign, column_sign)

    def flip(images: np.ndarray) -> np.ndarray:
        return images[..., ::row_sign, ::column_sign, :]

    def flip_with_motion(images: np.ndarray) -> np.ndarray:
        other_channels = range(len(shift_order), images.shape[-1])
        return flip(images).take([*shift_order, *other_channels], axis=-1)

    positions = examples.positions.copy()
    flipped = np.subtract(examples.image_shape, 1) - positions[:, 1:]
    positions[:, 1:] = np.where(signs < 0, flipped, positions[:, 1:])
    return replace(
        examples,
        frames=flip_with_motion(examples.frames),
        drift=flip_with_motion(examples.drift),
        attention_fields=flip(examples.attention_fields),
        positions=positions,
    )


def _iter_training_frames(reader: FrameReader, tiles: Tiles) -> Iterator[TrainingFrames]:
    """Yield the tiles' frames as their own targets, weighted by area and coverage."""
    area = np.broadcast_to(reader.space.area_weights, reader.space.shape).astype(np.float32)
    block_size = choose_block_size(tiles.cell_indices.size)
    blocks = reader.iter_blocks(block_size, coverage_periods=range(reader.start, reader.end))
    block_count = ceil(len(reader) / block_size)
    for frames, coverage in track_progress(blocks, "Preparing examples", block_count):
        aot = tiles.extract(frames)
        yield TrainingFrames(aot, truth=aot, observed=aot, weights=tiles.extract(coverage * area))


def _select_periods(examples: Examples | None, reader: FrameReader, periods: range) -> Examples:
    """Return the examples that are issued in `periods`, or raise an InputError if none are."""
    if examples is not None:
        is_selected = np.isin(examples.issue_periods, periods)
        if is_selected.any():
            return examples.select_cells(is_selected)
    raise create_no_observations_error(reader, periods)


def _iter_all_batches(examples: Examples) -> Iterator[Batch]:
    """Yield every cell once, a few images at a time."""
    images = examples.positions[:, 0]
    cells_per_image = _IMAGE_OVERHEAD_CELLS + int(np.prod(examples.image_shape))
    images_per_batch = max(_CELLS_PER_VALIDATION_BATCH // cells_per_image, 1)
    first_images = np.unique(images)[::images_per_batch]
    for cells in np.split(np.arange(len(images)), np.searchsorted(images, first_images[1:])):
        yield _to_batch(_extract_cells(examples, cells))


def _extract_cells(examples: Examples, cells: np.ndarray) -> Examples:
    """Return `cells`, with only the images that they lie in."""
    selected = examples.select_cells(cells)
    images, selected.positions[:, 0] = np.unique(selected.positions[:, 0], return_inverse=True)
    return replace(
        selected,
        frames=examples.frames[images],
        drift=examples.drift[images],
        attention_fields=examples.attention_fields[images],
    )


def _choose_crop_shape(sources: Sequence[Examples]) -> np.ndarray:
    """Return the largest shape, up to CROP_SHAPE, that can be cut from all of `sources`."""
    shape = np.min([CROP_SHAPE, *(examples.image_shape for examples in sources)], axis=0)
    if all(examples.image_shape == tuple(shape) for examples in sources):
        return shape
    # A crop must hold whole coarse cells.
    return np.where(shape < COARSE_STRIDE, shape, shape // COARSE_STRIDE * COARSE_STRIDE)


def _draw_crop(
    examples: Examples, shape: np.ndarray, rng: np.random.Generator, allows_mirroring: bool
) -> Examples:
    """Cut an image of `shape` around a random example, and draw cells within it."""
    image, *anchor = examples.positions[rng.integers(len(examples))].tolist()
    corner = (anchor - rng.integers(shape)).clip(0, examples.image_shape - shape)
    corner = corner // COARSE_STRIDE * COARSE_STRIDE

    # Searching with the array's own dtype avoids a converted copy of it.
    start, stop = np.searchsorted(examples.positions[:, 0], np.array([image, image + 1], np.int32))
    cells = start + np.flatnonzero(_is_inside(examples.positions[start:stop, 1:] - corner, shape))
    if not len(cells):  # Rounding the corner left them all outside. These get a weight of 0.
        cells = np.arange(start, stop)
    selected = examples.select_cells(rng.choice(cells, _CELLS_PER_BATCH // _CROPS_PER_BATCH))
    positions = selected.positions - [image, *corner]
    selected.targets[:, TargetColumn.WEIGHT] *= _is_inside(positions[:, 1:], shape)

    def crop_images(images: np.ndarray, stride: int) -> np.ndarray:
        top, left = corner // stride
        bottom, right = -(-(corner + shape) // stride)
        return images[image : image + 1, ..., top:bottom, left:right, :]

    crop = replace(
        selected,
        frames=crop_images(examples.frames, COARSE_STRIDE),
        drift=crop_images(examples.drift, COARSE_STRIDE),
        attention_fields=crop_images(examples.attention_fields, 1),
        positions=positions,
    )
    can_flip = allows_mirroring & (shape % COARSE_STRIDE == 0)
    return mirror_examples(crop, np.where(can_flip, rng.choice([-1, 1], 2), 1))


def _is_inside(rows_and_columns: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return ((rows_and_columns >= 0) & (rows_and_columns < shape)).all(axis=1)


def _to_batch(examples: Examples) -> Batch:
    """Convert examples to the float32 inputs and targets of the Keras model."""
    attention_fields = examples.attention_fields.astype(np.float32)
    inputs = (
        examples.frames.astype(np.float32),
        examples.drift.astype(np.float32),
        attention_fields.reshape(-1, *attention_fields.shape[2:]),
        np.ascontiguousarray(examples.positions.T, np.float32),
        np.ascontiguousarray(examples.lead_and_base.T, np.float32),
        np.ascontiguousarray(examples.cell_inputs.T, np.float32),
    )
    return inputs, examples.targets
