"""The inputs of `plot` and `series`: observations to forecast, an existing forecast, or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.core.messages import MessageLike, Option, format_list
from aerosolcast.core.progress import logger
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.grid_selection import choose_target_grid
from aerosolcast.cube.opening import open_cube
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.prediction import predict
from aerosolcast.outputs.formats.forecast_reader import read_forecast
from aerosolcast.outputs.preparation import is_forecast, normalise_dataset
from aerosolcast.postprocessing.regions import has_regions
from aerosolcast.verification.matching import locate_in_forecast

_MAX_LISTED_PLACES = 10


@dataclass(frozen=True)
class CubeAndForecast:
    """Observations, an existing forecast, or both.

    Attributes:
        cube: The observations, or None.
        forecast: An existing forecast, or None if `cube` is to be forecast. For `plot` it may be
            any dataset to draw as it is, such as a hindcast.
    """

    cube: xr.Dataset | None = None
    forecast: xr.Dataset | None = None

    @property
    def primary_dataset(self) -> xr.Dataset:
        """The dataset whose grid or sites the result has: the forecast, or else the cube."""
        if self.forecast is not None:
            return self.forecast
        assert self.cube is not None
        return normalise_dataset(self.cube)

    def resolve_forecast(self, options: ForecastOptions) -> xr.Dataset:
        """Return the existing forecast, or else forecast the cube with `options`.

        Raises:
            InputError: If a forecast exists, and either an option is set or the cube has another
                grid, other sites or another cadence.
        """
        if self.forecast is None:
            assert self.cube is not None
            return predict(self.cube, options)
        reject_unused_options(options.explicit_values, "making a forecast, and one was given")
        if self.cube is not None:
            _check_same_layout(self.forecast, self.cube)
        return self.forecast


def open_forecast_inputs(
    paths: Sequence[str], reading_options: Mapping[str, Any]
) -> CubeAndForecast:
    """Open the forecast file among `paths`, if any, and the other paths as one cube.

    Args:
        paths: Inputs of `open_cube`, and at most one forecast file.
        reading_options: The keywords of `open_cube`. Only `bbox` applies to a forecast too.
    """
    forecasts = {path: data for path in paths if (data := read_forecast(path)) is not None}
    if len(forecasts) > 1:
        raise InputError(
            f"{' and '.join(forecasts)} are each a forecast.", remedy="Give one of them."
        )
    forecast = next(iter(forecasts.values()), None)
    bbox = reading_options.get("bbox")
    if forecast is not None and bbox is not None:
        forecast = _crop_forecast(forecast, bbox)

    observation_paths = [path for path in paths if path not in forecasts]
    if observation_paths:
        return CubeAndForecast(open_cube(observation_paths, **reading_options), forecast)
    unused_options = {name: value for name, value in reading_options.items() if name != "bbox"}
    reject_unused_options(unused_options, f"reading observations, and {paths[0]} is a forecast")
    return CubeAndForecast(forecast=forecast)


def locate_places_in_dataset(data: xr.Dataset, place_options: PlaceOptions) -> Footprints | None:
    """Return the cells or sites of `data` that each place covers, or None without places.

    In a forecast that was made for regions, places are matched by name, because the sites that lie
    inside a region's outline are other places.
    """
    space = layout.get_space(data)
    is_located = isinstance(place_options.places, Footprints)
    if place_options.places is None or is_located or not has_regions(data):
        return place_options.locate(space)

    places = place_options.read()
    site_names = set(data[layout.SITE].values)
    matched_places = [place for place in places if place.name in site_names]
    unmatched_names = [place.name for place in places if place.name not in site_names]
    if unmatched_names and not matched_places:
        raise InputError(
            f"This forecast was made for other places than {unmatched_names[0]}.",
            remedy=t"Give the {Option('places')} that it was made for, or the observations "
            t"instead of the forecast.",
        )
    if unmatched_names:
        logger.warning(
            "Skipped, as the forecast was not made for them: %s.",
            format_list(unmatched_names, _MAX_LISTED_PLACES),
        )
    return locate_in_forecast(space, matched_places)


def is_forecast_or_hindcast(data: xr.Dataset | xr.DataArray) -> bool:
    """Return whether `data` is a result, as opposed to observations."""
    return is_forecast(data) or "lead" in data.dims


def has_aot_time_series(data: xr.Dataset) -> bool:
    """Return whether `data` has AOT on a known cadence, with one value for each date."""
    return layout.AOT in data and "cadence" in data.attrs and "lead" not in data.dims


def normalise_complete_forecast(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Return `data` in the standard layout, after checking that it is a complete forecast."""
    dataset = normalise_dataset(data)
    if not (has_aot_time_series(dataset) and is_forecast(dataset)):
        raise InputError(
            "A table needs a whole forecast, and not observations, a hindcast or one variable.",
            remedy="Give the Dataset that `predict` returns, or the file that `forecast` writes.",
        )
    return dataset


def reject_unused_options(options: Mapping[str, Any], purpose: MessageLike) -> None:
    """Raise InputError for the first option whose value is neither None nor False.

    Args:
        options: The values of options that would have no effect, by keyword.
        purpose: The end of the sentence "OPTION is for ...".
    """
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(t"{Option(name)} is for {purpose}.", remedy="Leave the option out.")


def _check_same_layout(forecast: xr.Dataset, cube: xr.Dataset) -> None:
    forecast_space = layout.get_space(forecast)
    cube_space = layout.get_space(cube)
    cube_cadence = cube.attrs["cadence"]
    forecast_cadence = forecast.attrs.get("cadence", cube_cadence)
    if not forecast_space.matches(cube_space) or forecast_cadence != cube_cadence:
        raise InputError(
            f"The forecast ({forecast_space}) and the observations ({cube_space}) differ in grid, "
            "sites or cadence.",
            remedy=t"Give the input, {Option('grid')}, {Option('bbox')} and {Option('cadence')} "
            t"that the forecast was made from.",
        )


def _crop_forecast(forecast: xr.Dataset, bbox: str) -> xr.Dataset:
    """Return the cells that `open_cube` would select for `bbox` from the same grid."""
    if layout.SITE in forecast.dims:
        raise InputError(
            t"{Option('bbox')} crops a grid, and this forecast is for sites.",
            remedy=t"Give {Option('places')}.",
        )
    grid = layout.get_grid(forecast)
    cropped_grid = choose_target_grid(grid, None, bbox, is_imagery=False)
    longitudes = wrap_longitude(cropped_grid.lon, grid.west)
    return normalise_dataset(forecast.sel(lat=cropped_grid.lat, lon=longitudes, method="nearest"))
