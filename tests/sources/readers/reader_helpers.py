"""Inputs for the readers' tests, and summaries of the cubes that they give."""

import zipfile

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

from aerosolcast import open_cube
from aerosolcast.sources.catalog import get_neo_colour_table


def make_maps(values=0.3, name="aod", time=None, **attrs):
    """Return `values`, broadcast to 4×6 cells at `time`, by default three months of 2020."""
    if time is None:
        time = pd.date_range("2020-01", periods=3, freq="MS")
    coords = {"time": time, "lat": np.arange(13.5, 10, -1), "lon": np.arange(20.5, 26)}
    data = np.broadcast_to(values, (len(time), 4, 6))
    return xr.Dataset({name: (tuple(coords), data.copy(), attrs)}, coords)


def reshape_along_time(values):
    """Return one value per frame, shaped to broadcast over (time, lat, lon)."""
    return np.reshape(values, (-1, 1, 1))


def read_aot(inputs, **options):
    return open_cube(inputs, **options).optical_thickness.values


def read_first_cell(inputs, **options):
    """Return the time series of the north-west cell."""
    return read_aot(inputs, **options)[:, 0, 0]


def compute_frame_means(cube):
    return cube.optical_thickness.mean(["lat", "lon"]).values


def assert_frame_means(cube, expected, rtol=1e-6):
    np.testing.assert_allclose(compute_frame_means(cube), expected, rtol=rtol)


def write_neo_png(path, palette_index, row_count=18):
    """Write a global image in NEO's palette, with `palette_index` in every pixel."""
    image = Image.fromarray(np.full((row_count, 2 * row_count), palette_index, np.uint8))
    image.putpalette(get_neo_colour_table().palette.tobytes())
    image.save(path, "PNG")


def write_zip(path, *members):
    with zipfile.ZipFile(path, "w") as archive:
        for member in members:
            archive.write(member, member.name)
    return path
