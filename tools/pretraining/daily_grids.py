"""Examples from a short global daily record, augmented with clouds, noise and rearrangements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import xarray as xr
from scipy.ndimage import zoom

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, get_grid
from aerosolcast.cube.opening import open_cube
from aerosolcast.features.array_ops import Array
from aerosolcast.models.anomaly.batching import CROP_SHAPE
from aerosolcast.models.anomaly.training_examples import TrainingFrames
from aerosolcast.sources.simulator.sensor import add_retrieval_noise
from tools.pretraining.dataset import MIN_HISTORY_LENGTH, PretrainingDataset, get_first_period

_DAILY_MEAN_CUBE_COUNT = 2
_NOISE_LEVELS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.6])
_NOISE_CORRELATION_LENGTHS = np.array([0.5, 1, 2, 3])  # In cells.
_EARLIER_YEAR_COUNT = 3
_BLOCK_SIZE = 8
_BLANK_FRAME = -1  # In a frame order, a frame without any observation.
# The (row, col) offset from a region's corner to the cell whose variability decides its choice.
_REGION_MARGINS = (12, 20)


@dataclass(frozen=True)
class _Variant:
    """One augmented copy of the record.

    Attributes:
        truth: AOT on (frame, row, col).
        weights: The weight of each cell.
        is_cloudy: Where the inputs have gaps, with the shape of `truth`.
        noise_level: The size of the retrieval noise.
        start: The period of the first frame.
        has_earlier_years: Whether half of the frames stand for this season in earlier years.
    """

    truth: Array
    weights: npt.ArrayLike
    is_cloudy: np.ndarray
    noise_level: float
    start: int
    has_earlier_years: bool


def add_daily_grids(dataset: PretrainingDataset, cubes: Sequence[xr.Dataset]) -> None:
    """Fill the pools "days" and "fine days".

    `cubes` are global and daily: two of daily means, and then some of single hours.
    """
    for index in range(dataset.size.daily_variant_count):
        _add_variant(dataset, "days", _draw_global_variant(dataset, cubes, index))
    for index in range(dataset.size.regional_variant_count):
        cube = cubes[index % len(cubes)]
        variant = _draw_regional_variant(dataset, cube, has_earlier_years=index % 3 == 0)
        _add_variant(dataset, "fine days", variant)


def _draw_global_variant(
    dataset: PretrainingDataset, cubes: Sequence[xr.Dataset], index: int
) -> _Variant:
    """Return variant `index`. Each augmentation recurs with its own period, so they combine."""
    rng = dataset.rng
    is_clean = index % 2 == 0
    uses_daily_means = is_clean and index % 8 != 0
    cube = cubes[int(rng.integers(_DAILY_MEAN_CUBE_COUNT if uses_daily_means else len(cubes)))]

    row_counts = dataset.size.daily_row_counts
    row_count = row_counts[index // 2 % len(row_counts)]
    rolled_aot = cube[AOT].roll(lon=int(rng.integers(cube.sizes["lon"])))
    cube = open_cube(cube.assign({AOT: rolled_aot}), grid=(row_count, 2 * row_count))
    grid = get_grid(cube)

    # Keep 80°N to 65°S, since the poles have little aerosol.
    rows_per_5_degrees = row_count // 36
    band = slice(2 * rows_per_5_degrees, -5 * rows_per_5_degrees)
    gain = np.float32(rng.uniform(0.8, 1.3 if is_clean else 2.5))
    truth = cube[AOT].values[:, band] * gain
    weights = np.broadcast_to(grid.area_weights[band], truth.shape[1:])
    if is_clean:
        is_cloudy = np.zeros(truth.shape, bool)
    else:
        is_cloudy = dataset.draw_cloud_masks(grid, len(truth))[:, band]

    if index % 9 == 5:  # Transpose the grid to add meridional advection.
        truth, is_cloudy, weights = (
            array.swapaxes(-1, -2) for array in (truth, is_cloudy, weights)
        )
    if index % 4 == index // 4 % 2:  # Reversing time reverses the wind.
        truth = truth[::-1]
    return _Variant(
        truth,
        weights,
        is_cloudy,
        noise_level=0 if is_clean else rng.choice(_NOISE_LEVELS),
        start=get_first_period(cube, Cadence.DAILY),
        has_earlier_years=index % 7 == 3,
    )


def _draw_regional_variant(
    dataset: PretrainingDataset, cube: xr.Dataset, has_earlier_years: bool
) -> _Variant:
    """Return a small region, upsampled and noisy, whose aerosol arrives from outside it."""
    rng = dataset.rng
    zoom_factor = rng.choice([2, 4, 8])
    frames = cube[AOT].values

    # Prefer regions where AOT varies.
    row_margin, column_margin = _REGION_MARGINS
    variability = np.nanstd(frames, axis=0)[row_margin:-row_margin, column_margin:-column_margin]
    weights = variability.ravel().astype(np.float64)
    top, left = divmod(rng.choice(weights.size, p=weights / weights.sum()), variability.shape[1])
    height, width = (length // zoom_factor for length in CROP_SHAPE)
    region = frames[:, top : top + height, left : left + width]
    truth = zoom(region, (1, zoom_factor, zoom_factor), order=1)

    # Take the clouds from low latitudes of a global mask, where there is no polar night.
    frame_count, row_count, column_count = truth.shape
    global_masks = dataset.draw_cloud_masks(Grid.from_global_shape(144, 288), frame_count)
    return _Variant(
        truth,
        weights=1,
        is_cloudy=global_masks[:, 40 : 40 + row_count, :column_count],
        noise_level=rng.uniform(0.15, 0.6),
        start=get_first_period(cube, Cadence.DAILY),
        has_earlier_years=has_earlier_years,
    )


def _add_variant(dataset: PretrainingDataset, pool: str, variant: _Variant) -> None:
    """Add examples from a new arrangement of the variant's frames, since those are few."""
    rng, frame_count, start = dataset.rng, len(variant.truth), variant.start
    target_limits: dict[int, int] = {}
    if variant.has_earlier_years:
        history, final_part = _arrange_with_earlier_years(frame_count, rng)
    else:
        history, final_part = _arrange_later_part_first(frame_count, rng)
        history_end = start + len(history) - 1  # Its last frame is blank.
        target_limits = dict.fromkeys(range(start + MIN_HISTORY_LENGTH, history_end), history_end)

    frame_order = np.concatenate([history, final_part])
    end = start + len(frame_order)
    # The blank frame that ends the history counts toward the minimum length.
    first_issue_period = start + len(history) + MIN_HISTORY_LENGTH - 1
    target_limits |= dict.fromkeys(range(first_issue_period, end), end)

    correlation_length = rng.choice(_NOISE_CORRELATION_LENGTHS)
    blocks = _iter_blocks(variant, frame_order, correlation_length, rng)
    dataset.add_blocks(pool, blocks, Cadence.DAILY, start, target_limits)


def _split_frames(frame_count: int, cut: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames before and after `cut`. Two are dropped, to decorrelate the parts."""
    return np.arange(cut), np.arange(cut + 2, frame_count)


def _arrange_later_part_first(
    frame_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Cut the record at random, and return its later part with a blank frame, and its earlier one.

    Some cuts fall at the end, which leaves the record whole and the first result empty.
    """
    cut = min(int(rng.integers(frame_count // 4, frame_count * 9 // 8)), frame_count)
    earlier_part, later_part = _split_frames(frame_count, cut)
    if len(later_part):
        later_part = np.append(later_part, _BLANK_FRAME)
    return later_part, earlier_part


def _arrange_with_earlier_years(
    frame_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return earlier years whose season repeats one half of the record, and the other half."""
    halves = _split_frames(frame_count, frame_count // 2)
    final_part, repeated_part = halves[:: rng.choice([-1, 1])]
    year = np.full(365, _BLANK_FRAME)
    year[:40] = np.resize(repeated_part, 40)
    year[-20:] = np.resize(repeated_part, 20)
    return np.append(np.tile(year, _EARLIER_YEAR_COUNT), _BLANK_FRAME), final_part


def _iter_blocks(
    variant: _Variant, frame_order: np.ndarray, correlation_length: float, rng: np.random.Generator
) -> Iterator[TrainingFrames]:
    """Yield the frames in `frame_order`, with new noise in every block."""
    nan = np.float32(np.nan)
    for indices in np.array_split(frame_order, len(frame_order) // _BLOCK_SIZE):
        is_blank = indices == _BLANK_FRAME
        if is_blank.all():
            blank = np.broadcast_to(nan, (len(indices), 1, *variant.truth.shape[1:]))
            yield TrainingFrames(blank, blank, blank, blank)
            continue
        truth = np.where(is_blank[:, None, None], nan, variant.truth[indices])
        observed = add_retrieval_noise(truth, variant.noise_level, correlation_length, rng)
        inputs = np.where(variant.is_cloudy[indices], np.nan, observed)
        fields = np.broadcast_arrays(inputs, truth, observed, variant.weights)
        yield TrainingFrames(*np.stack(fields, dtype=np.float32)[:, :, None])
