"""The daily, 8-day and monthly calendars, as consecutively numbered periods."""

import re
from enum import StrEnum
from typing import Any

import numpy as np
import numpy.typing as npt

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option

type DateArray = npt.NDArray[np.datetime64]
type PeriodArray = npt.NDArray[np.int64]

ONE_DAY = np.timedelta64(1, "D")

_PERIODS_PER_YEAR = {"daily": 365, "8-day": 46, "monthly": 12}
_DATE_PATTERN = re.compile(
    r"""
    (\d{4})                                 # The year,
    (?:
        [-/.](\d\d?)                        # then the month,
        (?:[-/.](\d\d?)(?:[T\ ].*)?)?       # and the day, whose time is ignored;
        | (\d\d)(\d\d)                      # or both without separators.
    )?
    """,
    re.VERBOSE,
)
# The datetime64 unit of a date with this many fields.
_UNIT_BY_FIELD_COUNT = {1: "Y", 2: "M", 3: "D"}


class Cadence(StrEnum):
    """The length of a period, and the conversion between dates and period numbers.

    Period 0 starts on 1970-01-01. The 8-day periods restart on every 1 January, so the last one of
    a year has 5 or 6 days.
    """

    DAILY = "daily"
    EIGHT_DAY = "8-day"
    MONTHLY = "monthly"

    @property
    def periods_per_year(self) -> int:
        """The number of periods in a year that is not a leap year."""
        return _PERIODS_PER_YEAR[self.value]

    def get_period(self, dates: npt.ArrayLike) -> PeriodArray:
        """Return the number of the period that contains each date."""
        days = np.asarray(dates).astype("datetime64[D]")
        if self is Cadence.DAILY:
            return days.astype(np.int64)
        if self is Cadence.MONTHLY:
            return days.astype("datetime64[M]").astype(np.int64)
        years = days.astype("datetime64[Y]")
        day_of_year = (days - years).astype(np.int64)
        return years.astype(np.int64) * self.periods_per_year + day_of_year // 8

    def get_start_date(self, periods: npt.ArrayLike) -> DateArray:
        """Return the first day of each period. A period ends where the next one starts."""
        period_numbers = np.asarray(periods, dtype=np.int64)
        if self is Cadence.DAILY:
            return period_numbers.astype("datetime64[D]")
        if self is Cadence.MONTHLY:
            return period_numbers.astype("datetime64[M]").astype("datetime64[D]")
        years, period_of_year = np.divmod(period_numbers, self.periods_per_year)
        return years.astype("datetime64[Y]") + (8 * period_of_year).astype("timedelta64[D]")

    def format_date(self, date: Any) -> str:
        """Format a period's start date as users write it: 2020-01 or 2020-01-09."""
        unit = "M" if self is Cadence.MONTHLY else "D"
        return str(np.asarray(date).astype(f"datetime64[{unit}]"))


def parse_cadence(cadence: str | None) -> Cadence | None:
    """Return the cadence that the option names, ignoring case and hyphens, or None for None."""
    if cadence is None:
        return None
    normalised_name = str(cadence).lower().strip().replace("-", "")
    for candidate in Cadence:
        if normalised_name == candidate.value.replace("-", ""):
            return candidate
    raise InputError(
        t"{Option('cadence', cadence)}: not a cadence.", remedy="Give daily, 8-day or monthly."
    )


def parse_date_range(date: Any) -> tuple[np.datetime64, np.datetime64]:
    """Return the first and the last day of a whole or partial date.

    "2014-12" is 2014-12-01 to 2014-12-31. `date` may be any object whose `str()` is such a date.

    Raises:
        InputError: If `date` does not start with the year, or is not in the calendar.
    """
    text = str(date).strip()
    try:
        fields = _split_date(text)
        start = np.datetime64("-".join(fields))
    except ValueError:
        raise InputError(
            f"{text!r} is not a date.", remedy="Write the year first: 2015, 2015-03 or 2015-03-21."
        ) from None
    unit = _UNIT_BY_FIELD_COUNT[len(fields)]
    stop = start + np.array(1, f"timedelta64[{unit}]")
    return start.astype("datetime64[D]"), stop.astype("datetime64[D]") - ONE_DAY


def _split_date(text: str) -> list[str]:
    """Return the year and, where given, the two-digit month and day. Raise ValueError otherwise."""
    match = _DATE_PATTERN.fullmatch(text)
    if match is None:
        raise ValueError(text)
    return [field.zfill(2) for field in match.groups() if field]
