"""Remove unreadable and duplicate frames before a cube is built from them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import dask
import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.messages import Message
from aerosolcast.core.progress import logger
from aerosolcast.cube.regridding import regrid_frame
from aerosolcast.cube.timeline import FrameReference, read_frames
from aerosolcast.sources.stack import JPEG_ENCODING_ERROR, Frame

_ROUNDING_TOLERANCE = 1e-4

# JPEG copies and copies of different resolution are compared approximately, on a coarse grid.
_MAX_MEAN_DIFFERENCE = 0.025
_MAX_MASK_MISMATCH = 0.1  # The fraction of cells that only one copy observes.
_COARSENING_FACTOR = 4
_MIN_COARSE_SIDE = 18
_MAX_COARSE_SIDE = 144


def drop_unreadable_frames(frames: list[FrameReference]) -> list[FrameReference]:
    """Return the frames that can be decoded, and log the others.

    Every frame is decoded now, so that a damaged one is recorded as a gap and not as observed.

    Raises:
        InputError: If no frame can be decoded.
    """
    errors = _run_checks(_find_read_error, frames)
    failures = [error for error in errors if error is not None]
    if failures and len(failures) == len(frames):
        raise failures[0]
    # A damaged file fails for each of its frames, and is reported once.
    distinct_failures = {(error.path, error.cause.parts): error for error in failures}
    for error in distinct_failures.values():
        logger.warning(Message(t"Skipped {error.path}: {error.cause}"))
    return [frame for frame, error in zip(frames, errors, strict=True) if error is None]


def drop_duplicate_frames(
    frames: list[FrameReference], cadence: Cadence | None
) -> list[FrameReference]:
    """Return the frames in order of time, with only the most precise copy of each.

    Frames are copies if they share a period of `cadence`, or a timestamp if that is None.

    Raises:
        InputError: If two copies hold different values.
    """
    timestamps = np.array([frame.timestamp for frame in frames], "datetime64[s]")
    keys = cadence.get_period(timestamps) if cadence else timestamps.astype(np.int64)
    keyed_frames = sorted(zip(keys.tolist(), frames, strict=True), key=itemgetter(0))
    groups = [
        sorted((frame for _, frame in group), key=_rank_by_precision)
        for _, group in groupby(keyed_frames, key=itemgetter(0))
    ]
    duplicate_groups = [group for group in groups if len(group) > 1]
    if duplicate_groups:
        for error in _run_checks(_find_conflict, duplicate_groups):
            if error is not None:
                raise error
        logger.info("Merged equal copies of %d date(s).", len(duplicate_groups))
    return [group[0] for group in groups]


def _rank_by_precision(frame: FrameReference) -> tuple[Any, ...]:
    """Return a sort key: lossless first, then the finest grid, then the smallest encoding error."""
    stack = frame.stack
    is_jpeg = stack.encoding_error == JPEG_ENCODING_ERROR
    return is_jpeg, -stack.grid.shape[-1], stack.encoding_error, stack.name


def _run_checks[Item](
    check: Callable[[Item], InputError | None], items: Sequence[Item]
) -> list[InputError | None]:
    """Return `check(item)` for each item, computed in parallel by dask."""
    # Inside `partial`, dask does not traverse or hash the item.
    return list(dask.compute(*(dask.delayed(partial(check, item))() for item in items)))


def _find_read_error(frame: FrameReference) -> InputError | None:
    try:
        list(read_frames([frame]))
    except InputError as error:
        return error.with_remedy(error.remedy)  # A copy, whose traceback holds no decoded frame.
    return None


def _find_conflict(copies: list[FrameReference]) -> InputError | None:
    """Return an error for the first copy that differs from `copies[0]`, if any does."""
    best, *others = copies
    best_frame, *other_frames = read_frames(copies)
    for other, other_frame in zip(others, other_frames, strict=True):
        if not _has_same_values(best, best_frame, other, other_frame):
            return InputError(
                f"{best.stack.name} and {other.stack.name} hold different values for the same "
                f"date, {best.timestamp.astype('datetime64[D]')}.",
                remedy="Remove the wrong one.",
            )
    return None


def _has_same_values(
    first: FrameReference, first_frame: Frame, second: FrameReference, second_frame: Frame
) -> bool:
    """Return whether two frames agree within the errors of their formats and resolutions."""
    encoding_error = max(first.stack.encoding_error, second.stack.encoding_error)
    is_approximate = encoding_error == JPEG_ENCODING_ERROR or first.grid.shape != second.grid.shape
    grid = min(first.grid, second.grid, key=lambda candidate: candidate.cols)
    if is_approximate:
        grid = _coarsen_grid(grid)
    saturation = min(stack.attrs.get("saturation", np.inf) for stack in (first.stack, second.stack))
    first_aot = regrid_frame(first_frame, first.grid, grid)[0].clip(max=saturation)
    second_aot = regrid_frame(second_frame, second.grid, grid)[0].clip(max=saturation)

    differences = np.abs(first_aot - second_aot)[~np.isnan(first_aot + second_aot)]
    mask_mismatch = (np.isnan(first_aot) != np.isnan(second_aot)).mean()
    if is_approximate:
        is_close = differences.sum() <= _MAX_MEAN_DIFFERENCE * differences.size
        return bool(mask_mismatch < _MAX_MASK_MISMATCH and is_close)
    tolerance = _ROUNDING_TOLERANCE
    if first.stack.encoding_error != second.stack.encoding_error:
        tolerance += encoding_error
    return bool(mask_mismatch == 0 and differences.max(initial=0) <= tolerance)


def _coarsen_grid(grid: Grid) -> Grid:
    """Return a grid whose cells average out JPEG noise and differences in resampling."""
    row_count, column_count = (
        min(size, max(size // _COARSENING_FACTOR, _MIN_COARSE_SIDE), _MAX_COARSE_SIDE)
        for size in grid.shape
    )
    lat_step = grid.lat_step * grid.rows / row_count
    lon_step = grid.lon_step * grid.cols / column_count
    return Grid(row_count, column_count, grid.north, grid.west, lat_step, lon_step)
