"""Updates a station cube from AERONET. The cube is written once, after the last response."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence, parse_cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import SITE, create_empty_dataset, get_space
from aerosolcast.core.longitude import FULL_CIRCLE
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.cube import ingestion
from aerosolcast.cube.assembly import assemble_cube
from aerosolcast.cube.grid_selection import parse_bbox
from aerosolcast.cube.merging import check_compatible
from aerosolcast.sources.series.measurements import InMemoryFrameReader
from aerosolcast.sources.services import aeronet_service
from aerosolcast.sources.services.http_client import Downloaded, HttpClient
from aerosolcast.sources.stack import Stack
from aerosolcast.workflows.fetching.batch_downloader import BatchDownloader, FetchSummary
from aerosolcast.workflows.fetching.clock import get_last_finished_day
from aerosolcast.workflows.fetching.date_selection import get_stored_dates
from aerosolcast.workflows.fetching.fetch_options import FetchOptions, StalledFeedError
from aerosolcast.workflows.fetching.spool import hash_cache_key, open_spool_directory
from aerosolcast.workflows.fetching.station_requests import (
    BBOX_ATTRIBUTE,
    StationRequest,
    plan_requests,
)

_MAX_REQUESTS_IN_MESSAGE = 3


def update_station_cube(options: FetchOptions, client: HttpClient) -> xr.Dataset:
    """Download the daily means that the cube lacks or holds provisionally, and return the cube."""
    options.reject_options("grid")
    existing_cube = ingestion.open_refreshed_cube(options.destination)
    given_names = _parse_site_names(options.site)
    _validate_options(options, given_names, existing_cube)
    bbox = _choose_bbox(options, existing_cube)
    server_url = options.server_url

    cube = existing_cube
    added_count = changed_count = 0
    with open_spool_directory(options.path) as spool_directory:
        network = aeronet_service.download_site_list(client, server_url, spool_directory)
        site_names = aeronet_service.resolve_site_names(given_names, network)
        requests = plan_requests(options, network, site_names, bbox, existing_cube)
        downloader = BatchDownloader(
            client,
            download_item=partial(_download_request, client, server_url, spool_directory),
            describe_items=_format_requests,
            skip_bad=options.skip_bad,
            # Part of a record is never stored, since the next run would treat it as complete.
            can_skip=all(len(request.sites.names) == 1 for request in requests),
        )
        stacks = [stack for batch in downloader.download_batches([requests]) for stack in batch]
        if stacks and not downloader.is_aborted:
            new_cube = assemble_cube(stacks, cadence=Cadence.DAILY, existing_cube=existing_cube)
            if bbox and not downloader.failures:
                new_cube.attrs[BBOX_ATTRIBUTE] = bbox
            cube, changed_count = ingestion.refresh_cube(
                existing_cube, new_cube, options.destination
            )
            added_count = get_stored_dates(cube).size - get_stored_dates(existing_cube).size
        downloader.report_failures(options.product.name, options.path, added_count)

    if cube is None:
        raise InputError(
            f"AERONET has no Level 1.5 data for these sites {options.describe_date_range()}.",
            remedy="Give other dates, or other sites.",
        )
    if empty_sites := sorted(set(site_names) - set(cube[SITE].values)):
        logger.warning("There are no measurements of %s in those days.", ", ".join(empty_sites))
    _check_cube_not_stalled(options, cube, is_new_cube=existing_cube is None)
    cube.encoding["fetched"] = FetchSummary(added_count, downloader.byte_count)
    cube.encoding["revised"] = max(changed_count - added_count, 0)
    return cube


def _parse_site_names(site: str | Sequence[str] | None) -> list[str]:
    """Return the names in the `site` option, each of whose values may be a comma-separated list."""
    if site is None:
        return []
    values = [site] if isinstance(site, str) else site
    names = [name.strip() for value in values for name in str(value).split(",")]
    return [name for name in names if name]


def _validate_options(
    options: FetchOptions, site_names: Sequence[str], cube: xr.Dataset | None
) -> None:
    """Raise `InputError` for whatever can be rejected before the first request."""
    if cube is None and not site_names and options.bbox is None:
        raise InputError(
            "No sites are selected.",
            remedy=t"Give names, such as {Option('site', 'Tucson')}, or a box, such as "
            t"{Option('bbox', (-20, 5, 40, 25))}.",
        )
    if parse_cadence(options.cadence) not in (None, Cadence.DAILY):
        raise InputError(
            "AERONET data are stored as daily means.",
            remedy=t"Omit {Option('cadence')} here, and give it when you read the cube.",
        )
    if cube is not None:
        if SITE not in cube.dims:
            raise InputError(
                "this cube holds a grid, not sites.",
                path=options.path,
                remedy="Choose another output path.",
            )
        template = create_empty_dataset(get_space(cube), Cadence.DAILY, [0])
        check_compatible(cube, template.assign_attrs(product=options.product.name), options.path)
    options.get_date_range(get_last_finished_day())  # Validates `start` and `end`.


def _choose_bbox(options: FetchOptions, cube: xr.Dataset | None) -> str | None:
    """Return the given box, or else the cube's, in the form that `BBOX_ATTRIBUTE` stores."""
    bbox = options.bbox
    if bbox is None and cube is not None:
        bbox = cube.attrs.get(BBOX_ATTRIBUTE)
    if bbox is None:
        return None
    west, south, east, north = parse_bbox(bbox)
    crosses_date_line = 180 < east < west + FULL_CIRCLE
    if crosses_date_line:
        east -= FULL_CIRCLE
    return f"{west},{south},{east},{north}"


def _download_request(
    client: HttpClient, server_url: str, spool_directory: Path, request: StationRequest
) -> Downloaded[Stack | None]:
    """Return the requested daily means, or None if there are none.

    A valid response stays in the spool, for a run that resumes on the same day.
    """
    url = aeronet_service.build_daily_means_url(
        server_url, request.sites, request.first_day, request.last_day
    )
    temporary_path = spool_directory / hash_cache_key(f"{url} {get_last_finished_day()}")
    spooled_path = temporary_path.with_suffix(".csv")

    def read_and_spool(response_path: Path) -> Stack | None:
        stack = aeronet_service.read_daily_means(response_path)
        response_path.replace(spooled_path)
        return stack

    if spooled_path.exists():
        stack, byte_count = aeronet_service.read_daily_means(spooled_path), 0
    else:
        stack, byte_count = client.download(
            url, temporary_path, read_and_spool, max_bytes=aeronet_service.MAX_RESPONSE_BYTES
        )
    if stack is not None:
        stack = _select_requested_data(stack, request)
    return Downloaded(stack, byte_count)


def _select_requested_data(stack: Stack, request: StationRequest) -> Stack | None:
    """Return the requested sites on the requested days that have a value, or None if none has."""
    assert isinstance(stack.grid, Sites)
    assert isinstance(stack.reader, InMemoryFrameReader)
    is_requested_site = np.isin(stack.grid.names, request.sites.names)
    values = stack.reader.values[:, is_requested_site]
    timestamps = stack.timestamps
    is_requested_day = (request.first_day <= timestamps) & (timestamps < request.last_day + ONE_DAY)
    is_kept_day = is_requested_day & ~np.isnan(values).all(axis=1)
    if not is_kept_day.any():
        return None
    sites = stack.grid.select(is_requested_site)
    return replace(stack, grid=sites, reader=InMemoryFrameReader(values)).select_frames(is_kept_day)


def _check_cube_not_stalled(options: FetchOptions, cube: xr.Dataset, is_new_cube: bool) -> None:
    """Apply `FetchOptions.check_not_stalled`, but only warn about a new cube.

    Many sites have closed, and their records can still be fetched once.
    """
    newest_day = get_stored_dates(cube)[-1]
    try:
        options.check_not_stalled(newest_day)
    except StalledFeedError:
        if not is_new_cube:
            raise
        logger.warning("The last measurement is of %s.", newest_day)


def _format_requests(requests: Sequence[StationRequest]) -> str:
    return "; ".join(
        f"{request.sites}, {request.first_day} to {request.last_day}"
        for request in requests[:_MAX_REQUESTS_IN_MESSAGE]
    )
