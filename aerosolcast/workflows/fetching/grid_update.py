"""Updates a gridded cube from GIBS or Earthdata.

The dates are downloaded into the spool in batches, and each batch is then merged into the cube.
"""

import math
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray, parse_cadence, parse_date_range
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import SITE, create_empty_dataset, get_cadence, get_grid
from aerosolcast.core.messages import Option
from aerosolcast.cube import ingestion
from aerosolcast.cube.assembly import assemble_cube
from aerosolcast.cube.grid_selection import PAPER_GRID, choose_target_grid
from aerosolcast.cube.merging import check_compatible
from aerosolcast.cube.refreshing import PROVISIONAL_FROM_ATTRIBUTE
from aerosolcast.sources.services.gibs import NATIVE_GRID, GibsClient
from aerosolcast.sources.services.http_client import Downloaded, HttpClient
from aerosolcast.sources.stack import Stack
from aerosolcast.workflows.fetching.batch_downloader import (
    BatchDownloader,
    FetchSummary,
    log_download_size,
)
from aerosolcast.workflows.fetching.clock import get_current_day, get_last_finished_day
from aerosolcast.workflows.fetching.date_selection import (
    format_dates,
    get_stored_dates,
    select_available_dates,
    select_required_dates,
)
from aerosolcast.workflows.fetching.feeds import EarthdataFeed, Feed, GibsFeed
from aerosolcast.workflows.fetching.fetch_options import FetchOptions
from aerosolcast.workflows.fetching.spool import (
    FrameSpool,
    delete_spooled_frame,
    open_spool_directory,
)

# Storing a batch may rewrite the whole cube, so batches are as large as disk space allows.
_MAX_DAYS_PER_BATCH = 732
_MAX_CELLS_PER_BATCH = 250_000_000
_DAYS_PER_YEAR = 365
# A service can list a new day before it has the pixels, so a younger blank frame is not stored.
_MIN_BLANK_FRAME_AGE = np.timedelta64(4, "D")


class _ProvisionalDays(NamedTuple):
    """Where the days that may still change begin.

    Attributes:
        service_start: The first day that the service may still revise.
        refetch_start: The first day that may have been provisional when it was stored. It is
            earlier than `service_start` after a pause between runs.
    """

    service_start: np.datetime64
    refetch_start: np.datetime64

    def get_start_after_fetch(self, last_fetched_day: np.datetime64) -> np.datetime64:
        """Return the cube's first provisional day, once it is current to `last_fetched_day`."""
        first_unrefreshed_day = max(self.refetch_start, last_fetched_day + ONE_DAY)
        return min(first_unrefreshed_day, self.service_start)


class _CubeUpdater:
    """Merges batches of frames into the stored cube, and counts the changes.

    Attributes:
        cube: The stored cube, or None while there is none.
        grid: The cube's grid, or None if it depends on granules that are not yet downloaded.
        cadence: The cube's cadence.
        initial_dates: The dates that the cube held before this run.
        added_count: The number of dates added.
        revised_count: The number of other periods that changed.
    """

    def __init__(self, options: FetchOptions) -> None:
        self._options = options
        self.cube = ingestion.open_refreshed_cube(options.destination)
        self.cadence = _choose_cadence(options, self.cube)
        self.grid = _choose_grid(options, self.cube)
        _check_layout(options, self.cube, self.grid, self.cadence)
        self.initial_dates = get_stored_dates(self.cube)
        self.added_count = 0
        self.revised_count = 0

    def store_batch(self, batch: list[Stack], provisional_days: _ProvisionalDays | None) -> None:
        """Write `batch` to the cube. `provisional_days` is None if the service never revises."""
        stacks = _drop_partly_refetched_periods(batch, self.cube, self.cadence)
        if not stacks:
            return
        new_cube = assemble_cube(
            stacks,
            grid=self.grid or self._options.grid,
            bbox=self._options.bbox,
            cadence=self.cadence,
            existing_cube=self.cube,
        )
        if provisional_days is not None:
            first_provisional_day = provisional_days.get_start_after_fetch(_get_date(stacks[-1]))
            new_cube.attrs[PROVISIONAL_FROM_ATTRIBUTE] = str(first_provisional_day)
        self.cube, changed_period_count = ingestion.refresh_cube(
            self.cube, new_cube, self._options.destination
        )
        added_dates = np.setdiff1d([_get_date(stack) for stack in stacks], self.initial_dates)
        extended_period_count = np.unique(self.cadence.get_period(added_dates)).size
        self.added_count += added_dates.size
        self.revised_count += changed_period_count - extended_period_count


def update_grid_cube(options: FetchOptions, client: HttpClient) -> xr.Dataset:
    """Download the dates that the cube lacks or holds provisionally, and return the stored cube."""
    options.reject_options("site")
    updater = _CubeUpdater(options)
    with open_spool_directory(options.path) as spool_directory:
        feed = _create_feed(options, updater.grid, client, spool_directory)
        provisional_days = _get_provisional_days(feed, updater.cube)
        required_dates = select_required_dates(
            options, updater.cube, updater.cadence, provisional_days.refetch_start
        )
        dates = select_available_dates(options, feed, required_dates, updater.initial_dates)
        if dates.size:
            feed.prepare_downloads()
        expected_bytes = feed.estimate_byte_count(dates)
        log_download_size(expected_bytes)

        spool = FrameSpool(spool_directory, options.product, feed.cache_key)
        downloader = BatchDownloader(
            client,
            download_item=partial(_download_date, feed, spool, provisional_days.service_start),
            describe_items=partial(format_dates, cadence=options.product_cadence),
            skip_bad=options.skip_bad,
        )
        date_batches = _split_into_batches(dates, updater.cadence, updater.grid)
        batches = downloader.download_batches(date_batches, extrapolate_size=not expected_bytes)
        with closing(batches):
            for batch in batches:
                updater.store_batch(batch, provisional_days if feed.provisional_day_count else None)
                for stack in batch:
                    delete_spooled_frame(stack)
        downloader.report_failures(options.product.name, options.path, updater.added_count)

    cube = updater.cube
    if cube is None:
        raise options.make_no_data_error()
    _check_cube_not_stalled(options, cube)
    cube.encoding["fetched"] = FetchSummary(updater.added_count, downloader.byte_count)
    cube.encoding["revised"] = max(updater.revised_count, 0)
    return cube


def _choose_cadence(options: FetchOptions, cube: xr.Dataset | None) -> Cadence:
    """Return the requested cadence, or else the stored cube's, or else a new cube's default."""
    if requested_cadence := parse_cadence(options.cadence):
        return requested_cadence
    if cube is not None:
        return get_cadence(cube)
    if options.product_cadence is Cadence.DAILY:
        return Cadence.EIGHT_DAY
    return options.product_cadence


def _choose_grid(options: FetchOptions, cube: xr.Dataset | None) -> Grid | None:
    """Return the cube's grid, or None if it depends on the grid of Earthdata's granules."""
    if cube is not None and SITE in cube.dims:
        raise InputError(
            f"this cube holds sites, and {options.product.name} is a grid.",
            path=options.path,
            remedy="Choose another output path.",
        )
    if cube is not None and not options.selects_grid:
        return get_grid(cube)
    if options.settings.service != "gibs":
        # The result is unused: this rejects an invalid `grid` or `bbox` before any download.
        choose_target_grid(NATIVE_GRID, options.grid, options.bbox, is_imagery=False)
        return None
    grid = choose_target_grid(NATIVE_GRID, options.grid, options.bbox, is_imagery=True, quiet=True)
    if min(grid.shape) < 2:
        raise InputError(
            f"{grid} are too few for a cube, which needs 2 rows and 2 columns.",
            remedy=t"Give a larger {Option('bbox')} or {Option('grid')}.",
        )
    return grid


def _check_layout(
    options: FetchOptions, cube: xr.Dataset | None, grid: Grid | None, cadence: Cadence
) -> None:
    """Raise `InputError` unless `grid` and `cadence` suit both the stored cube and the product."""
    product_name = options.product.name
    if cube is not None:
        template = create_empty_dataset(grid or get_grid(cube), cadence, [0])
        check_compatible(cube, template.assign_attrs(product=product_name), options.path)
    if options.product_cadence not in (Cadence.DAILY, cadence):
        raise InputError(
            f"{product_name} is {options.product_cadence}, and cannot be converted to {cadence}.",
            remedy=t"Omit {Option('cadence')}, or fetch a daily product.",
        )


def _create_feed(
    options: FetchOptions, grid: Grid | None, client: HttpClient, spool_directory: Path
) -> Feed:
    if options.settings.service == "gibs":
        assert grid is not None
        gibs = GibsClient(client, options.product, options.server_url, spool_directory)
        return GibsFeed(gibs, grid)
    options.reject_options("server")
    return EarthdataFeed(client, options.product, spool_directory)


def _get_provisional_days(feed: Feed, cube: xr.Dataset | None) -> _ProvisionalDays:
    first_unfinished_day = get_last_finished_day() + ONE_DAY
    service_start = first_unfinished_day - feed.provisional_day_count * ONE_DAY
    refetch_start = service_start
    if cube is not None and PROVISIONAL_FROM_ATTRIBUTE in cube.attrs:
        stored_start = parse_date_range(cube.attrs[PROVISIONAL_FROM_ATTRIBUTE])[0]
        refetch_start = min(service_start, stored_start)
    return _ProvisionalDays(service_start, refetch_start)


def _split_into_batches(
    dates: DateArray, cadence: Cadence, grid: Grid | None
) -> list[list[np.datetime64]]:
    """Split the sorted `dates` into batches of whole periods of `cadence`."""
    cell_count = math.prod((grid or PAPER_GRID).shape)
    days_per_batch = min(_MAX_DAYS_PER_BATCH, _MAX_CELLS_PER_BATCH // cell_count)
    periods_per_batch = max(days_per_batch * cadence.periods_per_year // _DAYS_PER_YEAR, 1)
    _, period_ranks = np.unique(cadence.get_period(dates), return_inverse=True)
    batch_indices = period_ranks // periods_per_batch
    return [list(dates[batch_indices == index]) for index in np.unique(batch_indices)]


def _download_date(
    feed: Feed, spool: FrameSpool, first_provisional_day: np.datetime64, date: np.datetime64
) -> Downloaded[Stack | None]:
    """Return the spooled frame of `date`, downloading it if needed. A recent blank one is None."""
    stack = spool.find(date)
    if stack is not None:
        return Downloaded(stack, 0)
    frame, byte_count = feed.download_frame(date)
    is_recent = get_current_day() - date < _MIN_BLANK_FRAME_AGE
    if is_recent and not frame.coverage.any():
        return Downloaded(None, byte_count)
    stack = spool.save(date, frame, is_final=bool(date < first_provisional_day))
    return Downloaded(stack, byte_count)


def _drop_partly_refetched_periods(
    batch: list[Stack], cube: xr.Dataset | None, cadence: Cadence
) -> list[Stack]:
    """Drop the refetched days of each period, unless all its stored days were refetched.

    A composite is a mean, so single days of it cannot be replaced. New days are always kept.
    """
    stored_dates = get_stored_dates(cube)
    stored_periods = cadence.get_period(stored_dates)
    kept_stacks = []
    for period, group in groupby(batch, lambda stack: int(cadence.get_period(_get_date(stack)))):
        stacks = list(group)
        stored_period_dates = stored_dates[stored_periods == period]
        new_stacks = [stack for stack in stacks if _get_date(stack) not in stored_period_dates]
        refetched_count = len(stacks) - len(new_stacks)
        if refetched_count < stored_period_dates.size:
            kept_stacks += new_stacks
        else:
            kept_stacks += stacks
    return kept_stacks


def _check_cube_not_stalled(options: FetchOptions, cube: xr.Dataset) -> None:
    """Apply `FetchOptions.check_not_stalled` to the last day of the cube's newest frame."""
    stored_dates = get_stored_dates(cube)
    if not stored_dates.size:
        return
    cadence = options.product_cadence
    next_period_starts = cadence.get_start_date(cadence.get_period(stored_dates) + 1)
    options.check_not_stalled(next_period_starts[-1] - ONE_DAY)


def _get_date(stack: Stack) -> np.datetime64:
    return stack.timestamps[0].astype("datetime64[D]")
