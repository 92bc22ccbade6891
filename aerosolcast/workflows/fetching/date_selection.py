"""Selects the dates that an update of a gridded cube downloads."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray, parse_date_range
from aerosolcast.core.errors import InputError, ServiceError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.cube.day_masks import get_used_dates
from aerosolcast.cube.description import format_period_ranges
from aerosolcast.cube.joining import JOIN_DATE_ATTRIBUTE
from aerosolcast.workflows.fetching.clock import get_last_finished_day
from aerosolcast.workflows.fetching.feeds import Feed
from aerosolcast.workflows.fetching.fetch_options import FetchOptions


def get_stored_dates(cube: xr.Dataset | None) -> DateArray:
    """Return the dates of the frames that `cube` was made from, or none if there is no cube."""
    if cube is None:
        return np.array([], "datetime64[D]")
    return get_used_dates(cube)


def format_dates(dates: Sequence[np.datetime64], cadence: Cadence) -> str:
    """Return `dates` as ranges of consecutive periods, for a message."""
    return format_period_ranges(cadence.get_period(dates), cadence)


def select_required_dates(
    options: FetchOptions, cube: xr.Dataset | None, cadence: Cadence, refetch_start: np.datetime64
) -> DateArray:
    """Return the start dates of the finished frames that `cube` lacks or holds provisionally.

    A composite does not store its days separately, so all the days of one that includes a
    provisional day are required again.

    Args:
        options: The fetch's options.
        cube: The stored cube, or None.
        cadence: The cube's cadence, which may be longer than the product's.
        refetch_start: The first day whose stored data may be provisional.
    """
    last_finished_day = get_last_finished_day()
    start_day, last_day = options.get_date_range(last_finished_day)
    first_day = _choose_first_day(options, cube, start_day)

    product_cadence = options.product_cadence
    first_period = int(product_cadence.get_period(first_day))
    last_period = int(product_cadence.get_period(last_day))
    first_unfinished_period = int(product_cadence.get_period(last_finished_day + ONE_DAY))
    periods = np.arange(first_period, min(last_period + 1, first_unfinished_period))
    dates = product_cadence.get_start_date(periods)

    stored_dates = get_stored_dates(cube)
    missing_dates = np.setdiff1d(dates, stored_dates)
    provisional_dates = np.intersect1d(dates[dates >= refetch_start], stored_dates)
    is_refetched = np.isin(cadence.get_period(stored_dates), cadence.get_period(provisional_dates))
    return np.union1d(missing_dates, stored_dates[is_refetched])


def select_available_dates(
    options: FetchOptions, feed: Feed, required_dates: DateArray, stored_dates: DateArray
) -> DateArray:
    """Return those of `required_dates` that the service has, and log the new ones.

    Raises:
        ServiceError: If the service lists no date inside the product's record.
    """
    if not required_dates.size:
        return required_dates
    record_start = options.settings.start
    if record_start and required_dates[-1] < np.datetime64(record_start):
        return required_dates[:0]

    # The range includes a day that the service is known to have, so an empty list is not a gap.
    queried_dates = np.union1d(required_dates, stored_dates[-1:])
    first_day, last_day = queried_dates[0], queried_dates[-1]
    listed_dates = feed.list_dates(first_day, last_day)
    if not listed_dates.size:
        remedy = (
            "Try again later." if stored_dates.size else "Try again later, or give other dates."
        )
        raise ServiceError(
            f"the service lists no date from {first_day} to {last_day}, which happens when it has "
            "failed or has withdrawn the product.",
            path=options.product.name,
            remedy=remedy,
        )
    available_dates = np.intersect1d(required_dates, listed_dates)
    _log_new_dates(required_dates, available_dates, stored_dates, options.product_cadence)
    return available_dates


def _choose_first_day(
    options: FetchOptions, cube: xr.Dataset | None, start_day: np.datetime64 | None
) -> np.datetime64:
    """Return `start_day`, or by default the first day of the cube or of the product's record."""
    if start_day is not None:
        first_day = start_day
    elif cube is not None:
        stored_dates = get_used_dates(cube)
        first_date = stored_dates[0] if stored_dates.size else cube["time"].values[0]
        first_day = first_date.astype("datetime64[D]")
    elif options.settings.start:
        first_day = np.datetime64(options.settings.start)
    else:
        raise InputError(
            f"A new cube of {options.product.name} needs a start date, since the whole record is "
            "a very large download.",
            remedy=t"Give one, such as {Option('start', '2023')}.",
        )
    if cube is not None and JOIN_DATE_ATTRIBUTE in cube.attrs:
        # The periods before the join are another sensor's.
        join_day = parse_date_range(cube.attrs[JOIN_DATE_ATTRIBUTE])[0]
        return max(first_day, join_day)
    return first_day


def _log_new_dates(
    required_dates: DateArray, available_dates: DateArray, stored_dates: DateArray, cadence: Cadence
) -> None:
    """Log the dates that will be added, and the service's gaps among them."""
    new_dates = np.setdiff1d(available_dates, stored_dates)
    if not new_dates.size:
        return
    gap_dates = np.setdiff1d(required_dates[required_dates < new_dates[-1]], available_dates)
    if stored_dates.size:  # An earlier run has reported the gaps before the last stored date.
        gap_dates = gap_dates[gap_dates > stored_dates[-1]]
    if gap_dates.size:
        logger.info("The service has no data for %s.", format_dates(list(gap_dates), cadence))
    logger.info("Fetching %d date(s): %s.", new_dates.size, format_dates(list(new_dates), cadence))
