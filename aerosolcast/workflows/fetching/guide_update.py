"""Updates a guide store from GEFS-Aerosols.

The fields are downloaded into the spool in batches, and the store is rewritten after each batch.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.errors import InputError, ServiceError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import get_grid
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.cube.cf_writer import write_dataset
from aerosolcast.cube.description import format_period_ranges
from aerosolcast.cube.grid_selection import choose_target_grid
from aerosolcast.cube.regridding import regrid_frame
from aerosolcast.sources.services.gefs import NATIVE_GRID, TYPICAL_FIELD_BYTES, GefsClient
from aerosolcast.sources.services.http_client import Downloaded, HttpClient
from aerosolcast.sources.services.request_errors import NotFoundError
from aerosolcast.sources.stack import Stack
from aerosolcast.workflows.fetching import guide_store
from aerosolcast.workflows.fetching.batch_downloader import (
    BatchDownloader,
    FetchSummary,
    log_download_size,
)
from aerosolcast.workflows.fetching.clock import get_current_day
from aerosolcast.workflows.fetching.fetch_options import FetchOptions
from aerosolcast.workflows.fetching.guide_store import FieldKey
from aerosolcast.workflows.fetching.spool import (
    FrameSpool,
    GriddedFrame,
    delete_spooled_frame,
    open_spool_directory,
)

_DEFAULT_RUN_COUNT = 30
_MAX_RUNS_PER_BATCH = 120


def update_guide_store(options: FetchOptions, client: HttpClient) -> xr.Dataset:
    """Download the published fields that the store lacks, and return the store."""
    options.reject_options("site", "cadence")
    # The result is unused: this rejects an invalid `grid` or `bbox` before any download.
    choose_target_grid(NATIVE_GRID, options.grid, options.bbox, is_imagery=False)
    store = guide_store.open_guide_store(options.destination, options.product)
    stored_grid = None if store is None else get_grid(store)
    server_url = options.server_url

    first_day, last_day = options.get_date_range(get_current_day())
    if first_day is None:
        first_day = last_day - (_DEFAULT_RUN_COUNT - 1) * ONE_DAY
    missing_keys = _list_missing_keys(options, store, first_day, last_day)
    if missing_keys:
        logger.info("Fetching the run(s) of %s.", _format_run_dates(missing_keys))
        log_download_size(len(missing_keys) * TYPICAL_FIELD_BYTES)

    updated_run_dates: set[np.datetime64] = set()
    with open_spool_directory(options.path) as spool_directory:
        gefs = GefsClient(client, server_url, spool_directory)
        downloader = BatchDownloader(
            client,
            download_item=partial(_download_field, gefs, options, stored_grid),
            describe_items=_format_run_dates,
            skip_bad=options.skip_bad,
        )
        key_batches = _split_into_batches(missing_keys, first_day)
        with closing(downloader.download_batches(key_batches)) as batches:
            for batch in batches:
                store = _store_fields(options, store, dict(batch))
                for key, stack in batch:
                    updated_run_dates.add(key.run_date)
                    delete_spooled_frame(stack)
        downloader.report_failures(options.product.name, options.path, len(updated_run_dates))

    if store is None:
        if not missing_keys:
            raise options.make_no_data_error()
        raise ServiceError(
            f"the server has no run of {_format_run_dates(missing_keys)}. A run is published "
            "about six hours after its reference time.",
            path=options.product.name,
            remedy="Try again later, or give other dates.",
        )
    options.check_not_stalled(guide_store.get_run_dates(store)[-1])
    store.encoding["fetched"] = FetchSummary(len(updated_run_dates), downloader.byte_count)
    return store


def _list_missing_keys(
    options: FetchOptions,
    store: xr.Dataset | None,
    first_day: np.datetime64,
    last_day: np.datetime64,
) -> list[FieldKey]:
    """Return the keys that `store` lacks among the runs of these days, in chronological order."""
    if options.settings.start:
        first_day = max(first_day, np.datetime64(options.settings.start))
    keys = [
        FieldKey(run_date, lead_hours)
        for run_date in np.arange(first_day, last_day + ONE_DAY)
        for lead_hours in guide_store.LEAD_HOURS
    ]
    stored_keys = guide_store.get_stored_keys(store)
    return [key for key in keys if key not in stored_keys]


def _split_into_batches(keys: Sequence[FieldKey], first_day: np.datetime64) -> list[list[FieldKey]]:
    def get_batch_index(key: FieldKey) -> int:
        return int((key.run_date - first_day) // ONE_DAY) // _MAX_RUNS_PER_BATCH

    return [list(batch) for _, batch in groupby(keys, get_batch_index)]


def _download_field(
    gefs: GefsClient, options: FetchOptions, stored_grid: Grid | None, key: FieldKey
) -> Downloaded[tuple[FieldKey, Stack] | None]:
    """Return `key` with its spooled field, downloading it if needed. An unpublished one is None."""
    cache_key = f"{gefs.server_url} {options.grid} {options.bbox} {stored_grid} {key.lead_hours}"
    spool = FrameSpool(gefs.directory, options.product, cache_key)
    stack = spool.find(key.run_date)
    if stack is not None:
        return Downloaded((key, stack), 0)
    try:
        download = gefs.download_field(key.run_date, key.lead_hours)
    except NotFoundError:
        return Downloaded(None, 0)
    frame, source_grid = download.content
    grid = _choose_grid(options, source_grid, stored_grid)
    values, coverage = regrid_frame(frame, source_grid, grid)
    stack = spool.save(key.run_date, GriddedFrame(values, coverage, grid))
    return Downloaded((key, stack), download.byte_count)


def _choose_grid(options: FetchOptions, source_grid: Grid, stored_grid: Grid | None) -> Grid:
    """Return the store's grid, or for a new store the one that `grid` and `bbox` select."""
    requested_grid = choose_target_grid(
        source_grid, options.grid, options.bbox, is_imagery=True, quiet=True
    )
    if stored_grid is None:
        return requested_grid
    if options.selects_grid and not stored_grid.matches(requested_grid):
        raise InputError(
            f"the guide store has {stored_grid} over {stored_grid.extent_description}.",
            path=options.path,
            remedy=t"Omit {Option('grid')} and {Option('bbox')}, or choose another output path.",
        )
    return stored_grid


def _store_fields(
    options: FetchOptions, store: xr.Dataset | None, new_fields: Mapping[FieldKey, Stack]
) -> xr.Dataset | None:
    """Rewrite the store with `new_fields`, close `store`, and return the reopened store."""
    with options.destination.write_atomically() as temporary_path:
        extended_store = guide_store.extend_guide_store(store, new_fields, options.product)
        write_dataset(extended_store, temporary_path, deflate_aot=False)
        if store is not None:
            store.close()
    return guide_store.open_guide_store(options.destination, options.product)


def _format_run_dates(keys: Sequence[FieldKey]) -> str:
    periods = Cadence.DAILY.get_period([key.run_date for key in keys])
    return format_period_ranges(np.unique(periods), Cadence.DAILY)
