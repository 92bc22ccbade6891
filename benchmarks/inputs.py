"""Create and cache the benchmarks' inputs: `python inputs.py KIND DIRECTORY ARGUMENTS...`.

It prints the input's path. All inputs are simulated, except `one_site`, which is extracted from a
file of real stations.
"""

import shutil
import sys
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import rasterio
import xarray as xr

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.cube.day_masks import get_full_day_masks
from aerosolcast.cube.schema import get_periods
from aerosolcast.cube.store import write_cube
from aerosolcast.sources.simulator.neo_archive import write_neo_archive
from aerosolcast.sources.simulator.retrievals import (
    simulate_dataset,
    simulate_frames,
    simulate_gap_masks,
)

_NEW_DAY_COUNT = 4
_DISTINCT_IMAGE_COUNT = 46  # One year of 8-day periods.
_MAX_EIGHT_DAY_FRAME_COUNT = 2000
_NEO_START = "2000-02-18"
_DAILY_START = "2015"

_GUIDE_RUN_COUNT = 30
_GUIDE_LEAD_DAYS = 5
_MAIAC_FILL_VALUE = -28672
_MAIAC_PIXEL_METRES = 926.6254

_AOT_ATTRS = {"long_name": "total aerosol optical depth at 550 nm", "units": "1"}
_SIMULATION_ATTRS = {"simulated": "true", "source": "aerosolcast simulator"}


class InputKind(NamedTuple):
    """`write(path, *arguments)` creates a file with `suffix`, or a directory if it is empty."""

    write: Callable
    suffix: str = ""


def prepare_input(kind, directory, *arguments):
    """Return the path of an input in `directory`, and create it unless it exists.

    It is written under a temporary name, so that an interrupted run leaves no partial input.
    """
    write, suffix = INPUT_KINDS[kind]
    stem = "-".join([kind, *(Path(str(argument)).stem for argument in arguments)])
    path = directory / f"{stem}{suffix}"
    if not path.exists():
        temporary_path = directory / f"partial-{stem}{suffix}"
        shutil.rmtree(temporary_path, ignore_errors=True)
        write(temporary_path, *arguments)
        temporary_path.rename(path)
    return path


def choose_cadence(frame_count):
    """Return 8-day, or daily for a long record: ten times the paper's frames are 28 years."""
    return Cadence.DAILY if frame_count > _MAX_EIGHT_DAY_FRAME_COUNT else Cadence.EIGHT_DAY


def simulate_daily_values(grid, day_count, has_gaps):
    """Return AOT with shape (time, lat, lon)."""
    frames = simulate_frames(grid, Cadence.DAILY, _DAILY_START, day_count, seed=1, gaps=False)
    values = np.fromiter(frames, np.dtype((np.float32, grid.shape)), day_count)
    if has_gaps:
        # The gaps of an 8-day mean cover about half of the cells.
        masks = simulate_gap_masks(grid, Cadence.EIGHT_DAY, _DAILY_START, day_count, seed=1)
        for frame, mask in zip(values, masks, strict=True):
            frame[mask] = np.nan
    return values


def write_year_of_images(path, row_count):
    write_neo_archive(path, _NEO_START, _DISTINCT_IMAGE_COUNT, shape=(row_count, 2 * row_count))


def link_images(path, image_count, row_count):
    """Create PNG files like NEO's as hard links to one year of images, to save time and space."""
    distinct_images = sorted(prepare_input("year", path.parent, row_count).iterdir())
    cadence = choose_cadence(image_count)
    dates = cadence.get_start_date(cadence.get_period(_NEO_START) + np.arange(image_count))
    cadence_code = "D" if cadence is Cadence.DAILY else "E"
    path.mkdir()
    for date, image in zip(dates, cycle(distinct_images), strict=False):
        (path / f"MODAL2_{cadence_code}_AER_OD_{date}.PNG").hardlink_to(image)


def write_simulated_cube(path, frame_count, row_count, column_count):
    """Write a global cube in which every period has all of its days."""
    cadence = choose_cadence(frame_count)
    start = _NEO_START if cadence is Cadence.EIGHT_DAY else "1996"
    grid = Grid.from_global_shape(row_count, column_count)
    dataset = simulate_dataset(grid, cadence, start, frame_count, seed=0)
    days_used = get_full_day_masks(cadence, get_periods(dataset)).astype(np.int32)
    write_cube(aerosolcast.open_cube(dataset.assign_coords(days_used=("time", days_used))), path)


def write_second_sensor_cube(path, frame_count, row_count, column_count):
    """Write the second half of the simulated cube, with the bias of another sensor."""
    cube_path = prepare_input("cube", path.parent, frame_count, row_count, column_count)
    second_half = aerosolcast.open_cube(cube_path).isel(time=slice(frame_count // 2, None))
    second_half["optical_thickness"] = 1.1 * second_half["optical_thickness"] + 0.02
    write_cube(second_half, path)


def write_daily_files(path, day_count, row_count, column_count):
    """Write a directory of NetCDF files, as a user would receive them.

    history.nc has `day_count` days, except for two. One of those is late.nc. The other is both
    wrong.nc, with incorrect values, and corrected.nc. new-N.nc are the days that follow.
    """
    grid = Grid.from_global_shape(row_count, column_count)
    dates = pd.date_range(_DAILY_START, periods=day_count + _NEW_DAY_COUNT)
    values = simulate_daily_values(grid, len(dates), has_gaps=True)
    dataset = xr.Dataset(
        {"aod550": (("time", "lat", "lon"), values, _AOT_ATTRS)},
        {"time": dates, "lat": grid.lat, "lon": grid.lon},
        _SIMULATION_ATTRS,
    )
    # Both are earlier than a forecast's checkpoint, and so invalidate it.
    late_index = day_count - 100
    corrected_index = day_count - 150
    indices_by_name = {
        "history": np.setdiff1d(np.arange(day_count), [late_index, corrected_index]),
        "late": [late_index],
        "corrected": [corrected_index],
        **{f"new-{offset}": [day_count + offset] for offset in range(_NEW_DAY_COUNT)},
    }
    path.mkdir()
    for name, indices in indices_by_name.items():
        dataset.isel(time=indices).to_netcdf(path / f"{name}.nc")
    incorrect_day = dataset.isel(time=[corrected_index]).copy(deep=True)
    incorrect_day["aod550"].values *= 1.5
    incorrect_day.to_netcdf(path / "wrong.nc")


def write_guide(path, day_count, row_count, column_count):
    """Write daily model runs up to the end of `write_daily_files`, with leads every six hours."""
    grid = Grid.from_global_shape(row_count, column_count)
    reference_times = pd.date_range(_DAILY_START, periods=day_count + 1)[-_GUIDE_RUN_COUNT:]
    run_count = len(reference_times)
    lead_hours = np.arange(0, 24 * _GUIDE_LEAD_DAYS + 1, 6)
    daily_values = simulate_daily_values(grid, run_count + _GUIDE_LEAD_DAYS, has_gaps=False)
    valid_day_indices = np.arange(run_count)[:, None] + lead_hours // 24
    coords = {
        "forecast_reference_time": reference_times,
        "forecast_period": ("forecast_period", lead_hours, {"units": "hours"}),
        "latitude": grid.lat,
        "longitude": grid.lon,
    }
    variables = {"aod550": (tuple(coords), daily_values[valid_day_indices], _AOT_ATTRS)}
    xr.Dataset(variables, coords, _SIMULATION_ATTRS).to_netcdf(path)


def write_projected_geotiff(path, day_count, side_pixels):
    """Write daily MAIAC as Earth Engine exports it: sinusoidal, packed and pixel-interleaved."""
    grid = Grid.from_global_shape(side_pixels, side_pixels)
    values = simulate_daily_values(grid, day_count, has_gaps=True)
    packed_values = np.nan_to_num(1000 * values.clip(0, 4), nan=_MAIAC_FILL_VALUE).astype(np.int16)
    dates = pd.date_range(_DAILY_START, periods=day_count)
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=side_pixels,
        height=side_pixels,
        count=day_count,
        dtype="int16",
        nodata=_MAIAC_FILL_VALUE,
        crs="+proj=sinu +R=6371007.181 +units=m",
        transform=rasterio.Affine(_MAIAC_PIXEL_METRES, 0, 7.5e6, 0, -_MAIAC_PIXEL_METRES, 3.2e6),
        interleave="pixel",
        compress="lzw",
    ) as raster:
        raster.write(packed_values)
        raster.scales = [0.001] * day_count
        raster.descriptions = [f"{date:%Y_%m_%d}_Optical_Depth_055" for date in dates]


def extract_first_site(path, stations_path):
    """Write a file's first station as series.nc, and as a grid of one cell in cell.nc."""
    path.mkdir()
    with xr.open_dataset(stations_path) as stations:
        stations.isel(site=[0]).to_netcdf(path / "series.nc")
        site = stations["aod550"].isel(site=0)
        position = {"lat": [float(site["lat"])], "lon": [float(site["lon"])]}
        cell = site.reset_coords(drop=True).expand_dims(position).transpose("time", ...)
        cell.to_netcdf(path / "cell.nc")


INPUT_KINDS = {
    "year": InputKind(write_year_of_images),
    "images": InputKind(link_images),
    "cube": InputKind(write_simulated_cube, ".nc"),
    "later": InputKind(write_second_sensor_cube, ".nc"),
    "days": InputKind(write_daily_files),
    "guide": InputKind(write_guide, ".nc"),
    "projected": InputKind(write_projected_geotiff, ".tif"),
    "one_site": InputKind(extract_first_site),
}


def main():
    kind, directory, *texts = sys.argv[1:]
    arguments = [int(text) if text.isdigit() else text for text in texts]
    print(prepare_input(kind, Path(directory), *arguments))


if __name__ == "__main__":
    main()
