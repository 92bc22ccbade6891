"""Sliding windows over a cube's frames."""

from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT


def get_window_views(frames: Any, length: int) -> Any:
    """Return views of shape (window, step, ...) on a NumPy or dask array of shape (time, ...).

    The network's input windows are built with this function too.
    """
    views = np.lib.stride_tricks.sliding_window_view(frames, length, axis=0)
    return np.moveaxis(views, -1, 1)


def build_windows(cube: xr.Dataset, length: int = 10) -> xr.DataArray:
    """Return every run of `length` AOT frames, lazily, on (window, step, *space).

    The coordinate `time(window, step)` holds the date of each frame.
    """
    aot = cube[AOT]
    frame_count = aot.sizes["time"]
    if not 1 <= length <= frame_count:
        raise InputError(
            f"Windows of {length} frames do not fit a cube of {frame_count}.",
            remedy=f"Give a length from 1 to {frame_count}.",
        )
    static_coords = {name: coord for name, coord in aot.coords.items() if "time" not in coord.dims}
    windows = xr.DataArray(
        get_window_views(aot.chunk().data, length),
        dims=("window", "step", *aot.dims[1:]),
        coords=static_coords,
        name=AOT,
        attrs=aot.attrs,
    )
    windows.encoding = dict(aot.encoding)
    dates = get_window_views(aot["time"].values, length).copy()
    return windows.assign_coords(time=(("window", "step"), dates))
