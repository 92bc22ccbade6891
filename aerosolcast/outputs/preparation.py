"""Preparation of a cube, forecast or hindcast for the writers and the figures."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import ISSUE_TIME
from aerosolcast.cube.normalisation import has_aerosolcast_layout, normalise_layout
from aerosolcast.cube.opening import open_cube

_MAX_BLOCK_BYTES = 64e6


def normalise_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Restore the layout of aerosolcast's own data, or open any other data as a cube."""
    if has_aerosolcast_layout(data):
        return normalise_layout(data)
    return open_cube(data)


def is_forecast(data: xr.Dataset | xr.DataArray) -> bool:
    """Return whether `data` has an issue time, which cubes and hindcasts lack."""
    return ISSUE_TIME in data.coords


def iter_frame_blocks(variable: xr.Variable) -> Iterator[np.ndarray]:
    """Yield the values of `variable` in order, a few frames at a time, to limit memory.

    The last two axes make a frame, and each block is (frame, *those axes). A variable with fewer
    than three axes is yielded whole.
    """
    if variable.ndim < 3:
        yield variable.values
        return
    *outer_shape, frame_count = variable.shape[:-2]
    first_frame = variable[(0,) * (variable.ndim - 2)]
    block_size = max(int(_MAX_BLOCK_BYTES // first_frame.nbytes), 1)
    for outer_index in np.ndindex(*outer_shape):
        for start in range(0, frame_count, block_size):
            yield variable[(*outer_index, slice(start, start + block_size))].values


def format_period_labels(data: xr.Dataset) -> list[str]:
    """Return each time of `data` in ISO form: 2020-01 for months, and otherwise 2020-01-09."""
    is_monthly = data.attrs.get("cadence") == Cadence.MONTHLY
    cadence = Cadence.MONTHLY if is_monthly else Cadence.DAILY
    return [cadence.format_date(time) for time in data["time"].values]
