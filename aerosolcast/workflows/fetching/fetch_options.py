"""The options of one fetch, and the checks that they imply for every service."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aerosolcast.core.calendar import ONE_DAY, Cadence, parse_date_range
from aerosolcast.core.errors import InputError, ServiceError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.destinations.destination import Destination
from aerosolcast.sources.catalog import FetchSettings, Product
from aerosolcast.sources.services.http_client import parse_server_url
from aerosolcast.workflows.fetching.clock import get_current_day

# The largest acceptable age of a service's newest data, unless the product sets `overdue_days`.
_DEFAULT_OVERDUE_DAYS = {"gibs": 14, "earthdata": 75, "aeronet": 60, "gefs": 3}


class StalledFeedError(ServiceError):
    """The newest data of an ongoing record are older than the product allows."""


@dataclass(frozen=True, kw_only=True)
class FetchOptions:
    """The arguments of `fetch`, which documents them.

    An option is None where the stored data or the product decides.
    """

    product: Product
    destination: Destination
    start: Any
    end: Any
    grid: str | Sequence[int] | None
    bbox: str | Sequence[float] | None
    cadence: str | None
    site: str | Sequence[str] | None
    server: str | None
    skip_bad: bool

    @property
    def path(self) -> Path:
        return self.destination.path

    @property
    def settings(self) -> FetchSettings:
        """The `fetch` section of the product's catalog file."""
        assert self.product.fetch
        return self.product.fetch

    @property
    def product_cadence(self) -> Cadence:
        """The cadence of the frames that the service provides."""
        return self.product.cadence or Cadence.DAILY

    @property
    def server_url(self) -> str:
        """The validated URL of `server`, or by default of the product's server."""
        if self.server is not None:
            return parse_server_url(self.server)
        return parse_server_url(self.settings.server or "")

    @property
    def selects_grid(self) -> bool:
        """Whether `grid` or `bbox` is given."""
        return self.grid is not None or self.bbox is not None

    def reject_options(self, *names: str) -> None:
        """Raise `InputError` if any of the named options is given."""
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(
                    t"{Option(name)} does not apply to {self.product.name}.", remedy="Omit it."
                )

    def get_date_range(
        self, latest_day: np.datetime64
    ) -> tuple[np.datetime64 | None, np.datetime64]:
        """Return the first and last day to fetch, both inclusive.

        The first is None without `start`. The last is the earliest of `end`, the end of the
        product's record, and `latest_day`.

        Raises:
            InputError: If `start` is after `end`.
        """
        first_day = None if self.start is None else parse_date_range(self.start)[0]
        last_day = latest_day
        if self.end is not None:
            end_day = parse_date_range(self.end)[1]
            if first_day is not None and first_day > end_day:
                raise InputError(
                    t"{Option('start', self.start)} is after {Option('end', self.end)}.",
                    remedy="Swap them.",
                )
            last_day = min(last_day, end_day)
        if self.settings.end is not None:
            last_day = min(last_day, parse_date_range(self.settings.end)[1])
        return first_day, last_day

    def describe_date_range(self) -> str:
        """Return `start` and `end` as given, for a message."""
        return f"from {self.start or 'its start'} to {self.end or 'now'}"

    def make_no_data_error(self) -> InputError:
        """Return the error for a date range that the product's record does not overlap."""
        cause = f"{self.product.name} has no finished day {self.describe_date_range()}."
        if self.settings.start:
            cause += f" Its record starts on {self.settings.start}."
        return InputError(cause, remedy="Give other dates.")

    def check_not_stalled(self, newest_day: np.datetime64) -> None:
        """Raise `StalledFeedError` if `newest_day` is overdue and no `end` is given.

        The error stops a scheduled job from forecasting from stale data. A record that the catalog
        lists as ended gets a warning instead.
        """
        age_days = (get_current_day() - newest_day) // ONE_DAY
        max_age_days = self.settings.overdue_days or _DEFAULT_OVERDUE_DAYS[self.settings.service]
        if self.end is not None or age_days <= max_age_days:
            return
        if self.settings.end:
            logger.warning("%s ended on %s.", self.product.name, self.settings.end)
            return
        raise StalledFeedError(
            f"{self.product.name} has stalled: its newest data are of {newest_day}, {age_days} "
            f"days ago, and the limit is {max_age_days} days. {self.path} holds all that could be "
            "fetched.",
            remedy=t"Try again later or, if the record has ended, "
            t"give {Option('end', newest_day)}.",
        )
