"""A cube's day masks and fields on any range of periods, so that two cubes can be compared."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.layout import AOT, COVERAGE, DAY_COUNT
from aerosolcast.cube import schema
from aerosolcast.cube.chunks import get_frames_per_chunk
from aerosolcast.cube.day_masks import DayMasks, get_day_masks


def align_day_masks(cube: xr.Dataset, periods: PeriodArray) -> DayMasks:
    """Return the cube's day masks at any `periods`, with 0 outside its range."""
    masks = get_day_masks(cube)
    indices = periods - schema.get_periods(cube)[0]
    is_in_range = (indices >= 0) & (indices < len(masks))
    return (masks[indices.clip(0, len(masks) - 1)].T * is_in_range).T


def align_fields(cube: xr.Dataset, periods: PeriodArray) -> schema.FieldValues:
    """Return the cube's lazy fields at consecutive `periods`, unobserved outside its range."""
    indices = periods - schema.get_periods(cube)[0]
    aot = _pad_field(cube, AOT, indices)
    coverage = _pad_field(cube, COVERAGE, indices)
    day_count: Any
    if DAY_COUNT in cube:
        day_count = _pad_field(cube, DAY_COUNT, indices)
    else:  # A value that is not a composite counts as observed on all days of its mask.
        mask_day_count = np.bitwise_count(align_day_masks(cube, periods)).clip(1)
        day_count = ~np.isnan(aot) * mask_day_count.astype(np.float32)
    return schema.FieldValues(aot, coverage, day_count)


def _pad_field(cube: xr.Dataset, name: str, indices: np.ndarray) -> da.Array:
    """Return a field at consecutive time `indices`, which may lie before or after its frames."""
    array = cube[name].data
    frame_shape = array.shape[1:]

    def create_padding(frame_count: int) -> da.Array:
        chunks = (get_frames_per_chunk(frame_shape), *frame_shape)
        value = schema.FIELDS[name].unobserved_value
        return da.full((frame_count, *frame_shape), value, np.float32, chunks=chunks)

    count_before = int(np.sum(indices < 0))
    count_after = int(np.sum(indices >= len(array)))
    start = max(int(indices[0]), 0) if indices.size else 0
    pieces = [array[start : start + indices.size - count_before - count_after]]
    if count_before:
        pieces.insert(0, create_padding(count_before))
    if count_after:
        pieces.append(create_padding(count_after))
    return da.concatenate(pieces)
