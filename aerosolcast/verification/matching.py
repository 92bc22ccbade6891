"""Open observations, and find the locations that they share with a forecast."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.messages import Message, Option
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.cube.description import get_input_name
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.opening import open_cube
from aerosolcast.cube.place_weights import MAX_SITE_DISTANCE_KM
from aerosolcast.cube.regridding import regrid_cube
from aerosolcast.sources.place_types import Point

_COARSE_CELL_AREA_RATIO = 2  # Observed cells larger than this many forecast cells get a warning.
_MAX_LISTED_SITES = 3


def open_observed(observed: Any, forecast_space: layout.Space, **read_options: Any) -> xr.Dataset:
    """Open observations as a cube. A grid is averaged from its native cells to the forecast's.

    Args:
        observed: Anything that `open_cube` reads.
        forecast_space: The forecast's grid or sites.
        read_options: The keywords of `open_cube` that the calling command offers.
    """
    try:
        cube = open_cube(observed, grid="native", **read_options)
    except InputError as error:
        if all(option.name in read_options for option in error.options):
            raise
        # The remedy names an option that the calling command lacks, or applies to another input.
        workaround = (
            "For these observations, give that option to `aerosolcast ingest` or to open_cube(), "
            "and score against the resulting cube."
        )
        separator = " " if error.remedy else ""
        raise error.with_remedy(Message(error.remedy, separator, workaround)) from error

    observed_space = layout.get_space(cube)
    if isinstance(observed_space, Sites) or isinstance(forecast_space, Sites):
        return cube
    if observed_space.matches(forecast_space):
        return cube
    observed_cell_area = observed_space.lat_step * observed_space.lon_step
    forecast_cell_area = forecast_space.lat_step * forecast_space.lon_step
    if observed_cell_area > _COARSE_CELL_AREA_RATIO * forecast_cell_area:
        logger.warning(
            f"{get_input_name(cube)} has {observed_space}, which are coarser than the forecast's "
            f"{forecast_space}. Detail that it cannot resolve counts as forecast error."
        )
    return regrid_cube(cube, forecast_space)


def warn_if_quantities_differ(forecast: xr.Dataset, observed: xr.Dataset) -> None:
    """Log a warning if the two hold different quantities, such as dust AOT and total AOT."""
    forecast_quantity = layout.get_quantity(forecast.attrs)
    observed_quantity = layout.get_quantity(observed.attrs)
    if forecast_quantity != observed_quantity:
        logger.warning(
            f"The forecast is of {forecast_quantity}, but {get_input_name(observed)} holds "
            f"{observed_quantity}."
        )


def locate_in_forecast(space: layout.Space, places: Sequence[Any]) -> Footprints:
    """Return the cells or sites of a forecast's `space` that hold each of `places`.

    A forecast that was made for a region holds it as a site, so a site with a place's name takes
    precedence over the place's geometry. Places outside `space` are left out.
    """
    site_names = space.names if isinstance(space, Sites) else ()
    if isinstance(space, Sites) and site_names == tuple(place.name for place in places):
        return replace(Footprints.from_sites(space), places=list(places))

    known_names = set(site_names)
    queries = [
        Point(place.name, np.nan, np.nan) if place.name in known_names else place
        for place in places
    ]
    footprints = Footprints.from_overlapping_places(space, queries)
    places_by_name = {place.name: place for place in places}
    return replace(footprints, places=[places_by_name[name] for name in footprints.names])


def match_locations(
    forecast_space: layout.Space, observed: xr.Dataset, places: Sequence[Any] | None
) -> Footprints | None:
    """Return the places that both the forecast and `observed` cover, located in `observed`.

    The candidates are `places`, or else the forecast's sites, or else the observed sites.

    Returns:
        None if both are grids and there are no `places`: they are then paired cell by cell.

    Raises:
        InputError: If they share no location.
    """
    observed_space = layout.get_space(observed)
    observed_name = get_input_name(observed)
    candidates = _list_candidate_places(forecast_space, observed_space, places)
    if candidates is None:
        return None

    in_forecast = locate_in_forecast(forecast_space, candidates)
    matched = Footprints.from_overlapping_places(observed_space, in_forecast.places)
    if not matched.places:
        if in_forecast.places and _is_single_unlocated_pair(forecast_space, observed_space):
            logger.info(
                f"Taking {observed_space} of {observed_name} for the forecast's {forecast_space}."
            )
            return replace(in_forecast, space=observed_space)
        raise _build_mismatch_error(forecast_space, observed_space, observed_name)

    unmatched_count = len(in_forecast.places) - len(matched.places)
    if unmatched_count and (places or isinstance(forecast_space, Sites)):
        logger.info(
            f"Left out {unmatched_count} of {len(in_forecast.places)} places, which "
            f"{observed_name} does not cover."
        )
    return matched


def _list_candidate_places(
    forecast_space: layout.Space, observed_space: layout.Space, places: Sequence[Any] | None
) -> list[Any] | None:
    if places:
        if isinstance(forecast_space, Grid):
            # This warns of the user's places that lie outside the grid.
            return Footprints.from_places(forecast_space, places).places
        return list(places)
    for space in (forecast_space, observed_space):
        if isinstance(space, Sites):
            return list(map(Point, space.names, space.lat, space.lon, strict=True))
    return None


def _is_single_unlocated_pair(*spaces: layout.Space) -> bool:
    """Return whether each space is one site, and either has no position.

    A plain table's only series has no name of its own, so such sites cannot be matched by name.
    """
    are_single_sites = all(isinstance(space, Sites) and space.shape == (1,) for space in spaces)
    return are_single_sites and any(map(_has_no_positions, spaces))


def _has_no_positions(space: layout.Space) -> bool:
    return isinstance(space, Sites) and bool(np.isnan(space.lat).all())


def _build_mismatch_error(
    forecast_space: layout.Space, observed_space: layout.Space, observed_name: str
) -> InputError:
    """Return the error that explains why the two spaces share no location."""
    if isinstance(forecast_space, Sites) and isinstance(observed_space, Sites):
        observed_sites = ", ".join(observed_space.names[:_MAX_LISTED_SITES])
        forecast_sites = ", ".join(forecast_space.names[:_MAX_LISTED_SITES])
        return InputError(
            f"none of its sites ({observed_sites}) has the name of one of the forecast's "
            f"({forecast_sites}), or lies within {MAX_SITE_DISTANCE_KM} km of one.",
            path=observed_name,
            remedy="Give observations of the same sites.",
        )
    if _has_no_positions(forecast_space) or _has_no_positions(observed_space):
        return InputError(
            "a site with no position cannot be located on a grid.",
            path=observed_name,
            remedy=t"Add lat and lon columns to its table, or give {Option('places')} with the "
            t"sites' names and positions.",
        )
    return InputError(
        f"its {observed_space} and the forecast's {forecast_space} share no place.",
        path=observed_name,
        remedy="Give data of the same area.",
    )
