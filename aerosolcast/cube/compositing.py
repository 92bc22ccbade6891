"""Pool the days of a daily cube into 8-day or monthly composites."""

import uuid
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT, COMPLETE, COVERAGE, get_cadence, get_space
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.cube import schema
from aerosolcast.cube.chunks import (
    build_lazy_array,
    get_chunked_fields,
    get_frames_per_chunk,
    split_into_slices,
)
from aerosolcast.cube.day_masks import count_period_days, get_day_masks
from aerosolcast.cube.lineage import inherit_lineage


def composite_days(cube: xr.Dataset, cadence: Cadence, is_selected: Any = None) -> xr.Dataset:
    """Return the lazy composites of a daily cube, or `cube` itself if it has `cadence` already.

    Args:
        cube: The cube. A last day that still lacks hours is left out.
        cadence: The cadence of the result.
        is_selected: A boolean mask of the days to use, which broadcasts over the fields. With
            None all days are used, and a warning names an incomplete last day.
    """
    if get_cadence(cube) is cadence:
        return cube
    if get_cadence(cube) is not Cadence.DAILY:
        raise InputError(
            f"{get_cadence(cube)} frames cannot be made {cadence}, since their days cannot be "
            "separated.",
            remedy=t"Leave {Option('cadence')} out, or use daily files.",
        )
    dates = cube["time"].values.astype("datetime64[D]")
    is_used = get_day_masks(cube) > 0
    if is_selected is not None:
        is_used = is_used & is_selected
    elif not schema.is_last_complete(cube):
        logger.warning("Left out %s, whose hours are not all there yet.", dates[-1])
    last_day = -1 if schema.is_last_complete(cube) or dates.size == 1 else -2

    day_periods = cadence.get_period(dates)
    periods = np.arange(day_periods[0], day_periods[last_day] + 1)
    day_offsets = (dates - cadence.get_start_date(day_periods)).astype(np.int64)
    day_bits = (is_used.T << day_offsets).T
    day_masks = np.bitwise_or.reduceat(day_bits, np.searchsorted(day_periods, periods))

    period_lengths = count_period_days(cadence, day_periods)
    fields = _build_fields(cube, periods.size, day_periods - periods[0], is_used, period_lengths)
    reaches_period_end = cadence.get_period(dates[last_day] + ONE_DAY) > periods[-1]
    is_last_complete = reaches_period_end and cube[COMPLETE].values[last_day]
    result = schema.build_cube(
        get_space(cube), cadence, periods, fields, day_masks, is_last_complete, cube.attrs
    )
    return inherit_lineage(result, cube)


def _build_fields(
    cube: xr.Dataset,
    period_count: int,
    period_indices: npt.NDArray[np.int64],
    is_used: npt.NDArray[np.bool_],
    period_lengths: npt.NDArray[np.uint8],
) -> dict[str, Any]:
    """Return the lazy fields of the composites.

    Each output chunk is a chain of tasks that add one input chunk to running sums, so that a month
    of large frames is never in memory at once.

    Args:
        cube: The daily cube.
        period_count: The number of composites.
        period_indices: For each day, the index of its composite.
        is_used: For each day, whether it is added. It broadcasts over the fields.
        period_lengths: For each day, the length of its period in days.
    """
    frame_shape = get_space(cube).shape
    daily = get_chunked_fields(cube, [AOT, COVERAGE])
    chunk_stops = [day_slice.stop for day_slice in daily.time_slices]
    periods_per_chunk = max(get_frames_per_chunk(frame_shape) // int(period_lengths.max()), 1)
    period_slices = split_into_slices(period_count, periods_per_chunk)

    sum_name = f"sums-{uuid.uuid4().hex}"
    sum_tasks = {}
    mean_tasks = []
    for period_slice in period_slices:
        start, stop = np.searchsorted(period_indices, [period_slice.start, period_slice.stop])
        first_chunk, last_chunk = np.searchsorted(chunk_stops, [start, stop - 1], "right")
        previous_key = None
        for chunk_index in range(first_chunk, last_chunk + 1):
            days = daily.time_slices[chunk_index]
            add_chunk = partial(
                _add_days, period_slice, period_indices[days], is_used[days], period_lengths[days]
            )
            key = (sum_name, period_slice.start, chunk_index)
            sum_tasks[key] = (add_chunk, previous_key, *daily.keys[chunk_index])
            previous_key = key
        mean_tasks.append((_convert_sums_to_means, previous_key))

    data = build_lazy_array(
        mean_tasks,
        period_slices,
        (len(schema.FIELDS), *frame_shape),
        dependencies=daily.arrays,
        intermediate_tasks=sum_tasks,
    )
    return {name: data[:, index] for index, name in enumerate(schema.FIELDS)}


def _add_days(
    period_slice: slice,
    period_indices: npt.NDArray[np.int64],
    is_used: npt.NDArray[np.bool_],
    period_lengths: npt.NDArray[np.uint8],
    previous_sums: np.ndarray | None,
    aot: Float32Array,
    coverage: Float32Array,
) -> np.ndarray:
    """Return `previous_sums`, of shape (field, period, *frame), plus one chunk of days."""
    if previous_sums is None:
        period_count = period_slice.stop - period_slice.start
        sums = np.zeros((len(schema.FIELDS), period_count, *aot.shape[1:]))
    else:
        sums = previous_sums.copy()
    edges = np.searchsorted(period_indices, np.arange(period_slice.start, period_slice.stop + 1))
    for index in np.flatnonzero(np.diff(edges)):
        days = slice(edges[index], edges[index + 1])
        day_weights = (is_used[days] / period_lengths[days.start]).astype(np.float32)
        has_value = ~np.isnan(aot[days]) & is_used[days]
        terms = schema.convert_to_sums(aot[days], coverage[days] * day_weights, has_value)
        sums[:, index] += [term.sum(axis=0, dtype=np.float64) for term in terms]
    return sums


def _convert_sums_to_means(sums: np.ndarray) -> Float32Array:
    """Return the fields, of shape (period, field, *frame)."""
    return np.stack(schema.convert_from_sums(*sums), axis=1)
