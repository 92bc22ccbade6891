"""Plans the requests to AERONET that update a station cube: which sites, and which days."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT, SITE
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.cube.grid_selection import parse_bbox
from aerosolcast.workflows.fetching.clock import get_last_finished_day
from aerosolcast.workflows.fetching.fetch_options import FetchOptions

BBOX_ATTRIBUTE = "fetch_bbox"  # The box whose sites a cube follows, as "west,south,east,north".

_NETWORK_START = "1993-01-01"
# Instruments upload late, and cloud screening is repeated as later days arrive.
_PROVISIONAL_DURATION = np.timedelta64(30, "D")
_MAX_SITES_BY_NAME = 8
_MAX_SITE_DAYS_PER_REQUEST = 400_000

type SiteMask = npt.NDArray[np.bool_]  # One value for each site of the network.


class StationRequest(NamedTuple):
    """The daily means of `sites` from `first_day` to `last_day`, inclusive."""

    sites: Sites
    first_day: np.datetime64
    last_day: np.datetime64


def plan_requests(
    options: FetchOptions,
    network: Sites,
    site_names: Sequence[str],
    bbox: str | None,
    cube: xr.Dataset | None,
) -> list[StationRequest]:
    """Return requests for the whole record of new sites, and the recent days of the others.

    With `start`, the days before each stored site's first observation are requested too.

    Args:
        options: The fetch's options.
        network: Every AERONET site.
        site_names: The sites that the user named, in the network's spelling.
        bbox: The box that the user gave, or else the one that `cube` follows.
        cube: The stored cube, or None.
    """
    is_named = np.isin(network.names, site_names)
    is_in_bbox = _select_sites_in_bbox(network, bbox)
    start_day, last_day = options.get_date_range(get_last_finished_day())
    first_day = np.datetime64(options.settings.start or _NETWORK_START)
    if start_day is not None:
        first_day = max(start_day, first_day)
    if cube is None:
        return list(_iter_requests(network, is_named | is_in_bbox, first_day, last_day))

    # In a box that the cube already follows, a site that it lacks can only have recent days.
    is_selected = is_named
    if bbox != cube.attrs.get(BBOX_ATTRIBUTE):
        is_selected = is_named | is_in_bbox
    is_stored = np.isin(network.names, cube[SITE].values)
    is_new = is_selected & ~is_stored
    is_followed = (is_stored | is_in_bbox) & ~is_new

    cube_days = cube["time"].values.astype("datetime64[D]")
    first_observed_days, last_observed_days = _find_observed_ranges(network, cube, cube_days)
    requests = list(_iter_requests(network, is_new, first_day, last_day))
    if start_day is not None:
        backfill_last_days = np.minimum(first_observed_days - ONE_DAY, last_day)
        requests += _iter_requests(network, is_followed, first_day, backfill_last_days)
    refetch_first_days = np.maximum(last_observed_days - _PROVISIONAL_DURATION, cube_days[0])
    requests += _iter_requests(network, is_followed, refetch_first_days, last_day)
    return requests


def _select_sites_in_bbox(network: Sites, bbox: str | None) -> SiteMask:
    if not bbox:
        return np.zeros(network.shape, bool)
    is_in_bbox = network.is_in_bbox(*parse_bbox(bbox))
    if not is_in_bbox.any():
        raise InputError(
            t"{Option('bbox', bbox)} contains no AERONET site.", remedy="Give a larger box."
        )
    return is_in_bbox


def _find_observed_ranges(
    network: Sites, cube: xr.Dataset, cube_days: DateArray
) -> tuple[DateArray, DateArray]:
    """Return the first and the last day on which `cube` has a value, for each site of `network`.

    A site that the cube lacks gets the first and the last of `cube_days`.
    """
    is_observed = cube[AOT].notnull().values  # (time, site)
    first_days = cube_days[is_observed.argmax(axis=0)]
    last_days = cube_days[::-1][is_observed[::-1].argmax(axis=0)]
    first_day_by_name = dict(zip(cube[SITE].values, first_days, strict=True))
    last_day_by_name = dict(zip(cube[SITE].values, last_days, strict=True))
    return (
        np.array([first_day_by_name.get(name, cube_days[0]) for name in network.names]),
        np.array([last_day_by_name.get(name, cube_days[-1]) for name in network.names]),
    )


def _iter_requests(
    network: Sites,
    is_selected: SiteMask,
    first_days: DateArray | np.datetime64,
    last_days: DateArray | np.datetime64,
) -> Iterator[StationRequest]:
    """Yield requests of bounded size for the selected sites.

    A few sites are requested one by one. Many are requested together, by their bounding box, for
    the days that are common to all their ranges. `first_days` and `last_days` each hold one day
    for every site of `network`, or one for all.
    """
    site_indices = np.flatnonzero(is_selected)
    if site_indices.size <= _MAX_SITES_BY_NAME:
        index_groups = [np.array([index]) for index in site_indices]
    else:
        index_groups = [site_indices]
    for indices in index_groups:
        sites = network.select(indices)
        first_day = np.broadcast_to(first_days, is_selected.shape)[indices].max()
        last_day = np.broadcast_to(last_days, is_selected.shape)[indices].min()
        returned_site_count = _count_sites_in_bounds(network, sites)
        duration = max(_MAX_SITE_DAYS_PER_REQUEST // returned_site_count, 1) * ONE_DAY
        for start_day in np.arange(first_day, last_day + ONE_DAY, duration):
            yield StationRequest(sites, start_day, min(start_day + duration - ONE_DAY, last_day))


def _count_sites_in_bounds(network: Sites, sites: Sites) -> int:
    """Return how many sites of `network` lie in the bounding box of `sites`."""
    lon, lat = sites.lon, sites.lat
    return int(network.is_in_bbox(lon.min(), lat.min(), lon.max(), lat.max()).sum())
