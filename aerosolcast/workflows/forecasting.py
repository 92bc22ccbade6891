"""Forecast a cube, on its own cells or sites or for the user's places, and write the result."""

import os
from pathlib import Path
from typing import Any

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.files import PathLike
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.place_forecasts import forecast_places
from aerosolcast.forecast.prediction import predict
from aerosolcast.outputs.export import export_dataset
from aerosolcast.outputs.formats.suffixes import EXPORT_SUFFIXES, GEOTIFF_SUFFIXES, check_format
from aerosolcast.outputs.preparation import normalise_dataset


def forecast_cube(
    cube: xr.Dataset, options: ForecastOptions, place_options: PlaceOptions
) -> xr.Dataset:
    """Return the forecast of `cube`. With places it is on (time, site), a site for each place."""
    # Places are located first, so that an error in them does not wait for the forecast.
    footprints = place_options.locate(layout.get_space(cube))
    forecast = predict(cube, options)
    if footprints is None:
        return forecast
    return forecast_places(forecast, footprints, cube, options)


def forecast_and_write(
    cube: xr.Dataset,
    path: PathLike,
    options: ForecastOptions,
    place_options: PlaceOptions,
    *,
    per_step: bool = False,
    overwrite: bool = False,
) -> tuple[xr.Dataset, list[Path]]:
    """Check the destination, forecast `cube`, and write the format that the suffix names.

    A GeoTIFF is clipped to the places. Every other format holds each place as a site.

    Returns:
        The forecast as it was written, and the paths of the files.
    """
    input_paths = [*get_source_paths(cube), *get_file_paths(place_options.places, options.guide)]
    destination = Destination(path, OutputKind.FORECAST, inputs=input_paths, overwrite=overwrite)
    destination.check_suffix(EXPORT_SUFFIXES)
    if per_step:  # The file names depend on the forecast's periods, which are not yet known.
        destination.check_writable()
    else:
        destination.check()
    is_geotiff = destination.suffix in GEOTIFF_SUFFIXES
    has_places = place_options.places is not None
    has_sites = layout.SITE in cube.dims or (has_places and not is_geotiff)
    check_format(path, has_sites=has_sites, per_step=per_step)

    if is_geotiff and has_places:
        forecast = _forecast_and_clip(cube, options, place_options)
    else:
        forecast = forecast_cube(cube, options, place_options)
    return forecast, export_dataset(forecast, destination, per_step=per_step)


def _forecast_and_clip(
    cube: xr.Dataset, options: ForecastOptions, place_options: PlaceOptions
) -> xr.Dataset:
    from aerosolcast.outputs.clipping import clip_to_places

    footprints = place_options.locate(layout.get_space(cube))
    assert footprints is not None
    forecast = predict(cube, options)
    return clip_to_places(normalise_dataset(forecast), footprints)


def get_file_paths(*option_values: Any) -> list[PathLike]:
    """Return the paths in the values of `places` or `guide`, which an output must not replace.

    Each value is one item or a list or tuple of them. Items that are not paths are skipped.
    """
    paths: list[PathLike] = []
    for value in option_values:
        items = value if isinstance(value, list | tuple) else [value]
        paths += [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    return paths
