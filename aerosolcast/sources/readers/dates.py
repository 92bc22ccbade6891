"""Find dates in file names and attributes, and date the frames of files that have no time axis."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray, parse_date_range
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.stack import ReadOptions

TIMESTAMP_DTYPE = "datetime64[s]"
MONTH_ABBREVIATIONS = (
    *("jan", "feb", "mar", "apr", "may", "jun"),
    *("jul", "aug", "sep", "oct", "nov", "dec"),
)

_LONGEST_MONTH = np.timedelta64(31, "D")
# The lengths in days that count as one period. An end may be inclusive or exclusive.
_LENGTH_RANGE_BY_CADENCE = {
    Cadence.MONTHLY: (27, 31.5),
    Cadence.EIGHT_DAY: (7, 8.5),
    Cadence.DAILY: (0.98, 1.02),
}

_YEAR = r"(?<!\d)(?P<year>(?:19|20)\d\d)"
_TIME = r"(?:[T_ ](?P<hour>[01]\d|2[0-3])(?:[:_-]?(?P<minute>[0-5]\d)(?:[:_-]?\d\d)?|z))?"
_MONTH_NAME = (
    rf"(?<![a-z])(?P<month_name>{'|'.join(MONTH_ABBREVIATIONS)})"
    r"(?:[a-z]*(?:ary|ber)|ch|il|e|y|ust|t)?"
)
# In order of precedence.
_DATE_PATTERNS = [
    re.compile(pattern + r"(?!\d|x\d)", re.IGNORECASE)
    for pattern in (
        # A2020005
        rf"(?<=A){_YEAR}(?P<day_of_year>\d{{3}})",
        # 2020-01-05T12:00
        rf"{_YEAR}(?P<separator>[-_./: ])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?){_TIME}",
        # 20200105T12:00
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d){_TIME}",
        # 202001051200
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)[T_]?(?P<hour>\d\d)(?P<minute>\d\d)?",
        # 2020m0105
        rf"{_YEAR}[-_.]?m(?P<month>\d\d)_?(?P<day>\d\d)",
        # 2020m01
        rf"{_YEAR}[-_.]?m(?P<month>\d\d)",
        # 5 January 2020, Jan2020
        rf"(?<!\d)(?:(?P<day>\d\d?)[-_. ]?)?{_MONTH_NAME}[-_. ]?{_YEAR}",
        # 2020-Jan-05, 2020Jan
        rf"{_YEAR}[-_. ]?{_MONTH_NAME}(?![a-z])(?:[-_. ]?(?P<day>\d\d))?",
        # 2020_005
        rf"{_YEAR}[-_.]?(?P<day_of_year>\d{{3}})",
        # 2020-01, 202001
        rf"{_YEAR}(?:[-_.]|(?=\d\d))(?P<month>\d\d?)(?![-_.]\d\d(?!\d))",
        # 01_2020
        rf"(?<![a-z\d])(?<!\d[-_.])(?P<month>\d\d)[-_.]{_YEAR}",
    )
]
# A number with a unit is no part of a date: the 10 of `aod_2019_10km` is not a month.
_MEASUREMENT_PATTERN = re.compile(
    r"(?<!\d)(?:(?:\d[.p])?\d{1,4}(?:k?m|[nu]m|deg(?:rees?)?|arc[a-z]+|min|px|days?|daily|hourly)"
    r"|\d{1,3}(?:[-_ ](?:km|nm|deg)|bands?|pct|percent|months?|years?|yrs?|sites?)"
    r"|(?:8|16)d|0[.p]\d{1,3}(?:x0[.p]\d+)?)(?![a-z\d])",
    re.IGNORECASE,
)
_DAY_OR_MONTH = r"(?:18|19|20)\d\d[-_.]?\d\d(?:[-_.]?\d\d)?"
_DATE_RANGE_PATTERN = re.compile(
    rf"(?<!\d)({_DAY_OR_MONTH})(?:[-_]+|[-_ ]to[-_ ])({_DAY_OR_MONTH})(?!\d)", re.IGNORECASE
)
# The attributes, in lower case, that hold the start and the end of a file's period.
_TIME_COVERAGE_ATTRS = (
    ("time_coverage_start", "time_coverage_end"),
    ("rangebeginningdate", "rangeendingdate"),
    ("start_time", "end_time"),
    ("start_date", "end_date"),
    ("date", None),
    ("time", None),
)


class DateMatch(NamedTuple):
    """A date that was found in a text.

    Attributes:
        timestamp: The date and time, or the start of a range.
        cadence: The cadence that the text implies, such as monthly for "2020-01", or None.
        remaining_text: The text without the date.
        range_end: The last date, if the text is a range.
    """

    timestamp: np.datetime64
    cadence: Cadence | None
    remaining_text: str = ""
    range_end: np.datetime64 | None = None


def find_date(text: str) -> DateMatch | None:
    """Return the first valid date in `text` that the pattern of highest precedence matches."""
    # The mask keeps the length, so that positions in `masked_text` are positions in `text`.
    masked_text = _MEASUREMENT_PATTERN.sub(lambda match: "#" * len(match[0]), text)
    for pattern in _DATE_PATTERNS:
        for match in pattern.finditer(masked_text):
            fields = {key: value for key, value in match.groupdict().items() if value}
            if date := _build_datetime(fields):
                has_day = "day" in fields or "day_of_year" in fields
                remaining_text = text[: match.start()] + text[match.end() :]
                return DateMatch(
                    timestamp=np.datetime64(date, "s"),
                    cadence=None if has_day else Cadence.MONTHLY,
                    remaining_text=remaining_text.strip("_-. "),
                )
    return None


def find_file_date(file_name: str, attrs: Mapping[str, Any]) -> DateMatch | None:
    """Return a file's date from its name, or else from its attributes.

    The attributes may give the cadence even where the name gives the date.
    """
    if date_range := _find_date_range(file_name):
        return date_range
    name_date = find_date(file_name)
    lower_case_attrs = {str(key).lower(): value for key, value in attrs.items()}
    for start_key, end_key in _TIME_COVERAGE_ATTRS:
        start = _find_date_in_attr(lower_case_attrs, start_key)
        if start is None:
            continue
        end = _find_date_in_attr(lower_case_attrs, end_key)
        cadence = infer_cadence_from_range(start.timestamp, end.timestamp) if end else start.cadence
        if name_date:
            return DateMatch(name_date.timestamp, name_date.cadence or cadence)
        return DateMatch(start.timestamp, cadence)
    return name_date


def infer_cadence_from_range(start: np.datetime64, end: np.datetime64) -> Cadence | None:
    """Return the cadence of which `start` to `end` is one period, to within a day, or None."""
    cadence = infer_cadence_from_length(float((end - start) / ONE_DAY))
    if cadence is None:
        return None
    middle = start + (end - start) / 2
    period_start = cadence.get_start_date(cadence.get_period(middle))
    return cadence if abs(start - period_start) < ONE_DAY else None


def infer_cadence_from_length(length_days: float) -> Cadence | None:
    """Return the cadence whose periods are about `length_days` long, or None."""
    for cadence, (min_days, max_days) in _LENGTH_RANGE_BY_CADENCE.items():
        if min_days <= length_days <= max_days:
            return cadence
    return None


def assign_timestamps(
    frame_count: int,
    file_date: DateMatch | None,
    product_cadence: Cadence | None,
    options: ReadOptions,
) -> tuple[DateArray, Cadence | None]:
    """Return the timestamps and the cadence of frames that have no dates of their own.

    A single frame takes `file_date`. Otherwise the dates come from `options.dates`.
    """
    if file_date and frame_count == 1:
        range_end = file_date.range_end
        if not (range_end and range_end - file_date.timestamp > _LONGEST_MONTH):
            # A monthly mean of a daily product is monthly, whatever the catalog says.
            return np.array([file_date.timestamp]), file_date.cadence or product_cadence
        if not options.dates:
            raise InputError(
                "its name says that it is one mean over more than a month.",
                remedy=t"Export a map for each day, 8-day period or month. If it is such a map, "
                t"date it with {Option('dates')}.",
            )
    if not options.dates:
        raise InputError(
            f"no dates in the file for its {frame_count} band(s).",
            remedy=t"Give the first with {Option('dates', '2015-01')} (months) or "
            t"{Option('dates', '2015-01-01')} {Option('cadence', 'daily')}, or list them all, "
            t"separated by commas. A file of one band can have its date in its name, year first. "
            t"If the bands are wavelengths or components, keep only total AOT at 550 nm.",
        )
    return _expand_dates_option(frame_count, product_cadence, options)


def _expand_dates_option(
    frame_count: int, product_cadence: Cadence | None, options: ReadOptions
) -> tuple[DateArray, Cadence | None]:
    """Return the timestamps and the cadence from `options.dates`: all dates, or the first."""
    first_days, last_days = np.array([parse_date_range(date) for date in options.dates]).T
    cadence = infer_cadence_from_range(first_days[0], last_days[0]) or product_cadence
    if first_days.size == frame_count:
        if cadence is None and frame_count == 1:
            cadence = options.cadence
        return first_days.astype(TIMESTAMP_DTYPE), cadence

    cadence = cadence or options.cadence
    if first_days.size > 1 or cadence is None:
        raise InputError(
            t"{Option('dates')} gives {first_days.size} date(s) for {frame_count} bands.",
            remedy=t"List them all, or give the first as a month (2015-01), or as a day together "
            t"with {Option('cadence')}.",
        )
    periods = cadence.get_period(first_days[0]) + np.arange(frame_count)
    timestamps = cadence.get_start_date(periods).astype(TIMESTAMP_DTYPE)
    is_single_day = first_days[0] == last_days[0]
    if cadence is Cadence.EIGHT_DAY and is_single_day and first_days[0] != timestamps[0]:
        raise InputError(
            f"{first_days[0]} is not the start of an 8-day period: those start on 1, 9 and 17 "
            "January, and so on.",
            remedy=t"Give such a day, or list each band's date with {Option('dates')} and add "
            t"{Option('cadence', 'daily')}.",
        )
    return timestamps, cadence


def _build_datetime(fields: Mapping[str, str]) -> datetime | None:
    """Return the date for the named groups of a date pattern, or None if it does not exist."""
    year = int(fields["year"])
    if "month_name" in fields:
        month = MONTH_ABBREVIATIONS.index(fields["month_name"].lower()) + 1
    else:
        month = int(fields.get("month", 1))
    day = int(fields.get("day", 1))
    try:
        date = datetime(year, month, day, int(fields.get("hour", 0)), int(fields.get("minute", 0)))
    except ValueError:
        return None
    date += timedelta(days=int(fields.get("day_of_year", 1)) - 1)
    return date if date.year == year else None


def _find_date_range(file_name: str) -> DateMatch | None:
    """Return the range in a name such as `20200101-20200131`, or None."""
    match = _DATE_RANGE_PATTERN.search(file_name)
    if match is None:
        return None
    first_text, last_text = match.groups()
    first = find_date(first_text)
    # A model's calendar may end the range on 30 February.
    last = find_date(last_text) or find_date(last_text[:-2] + "28")
    if not (first and last and first.cadence is last.cadence and first.timestamp <= last.timestamp):
        return None
    cadence = first.cadence or infer_cadence_from_range(first.timestamp, last.timestamp)
    if cadence is Cadence.DAILY:  # The end may be inclusive, so this may be two days.
        cadence = None
    return DateMatch(first.timestamp, cadence, range_end=last.timestamp)


def _find_date_in_attr(attrs: Mapping[str, Any], key: str | None) -> DateMatch | None:
    if key is None or key not in attrs:
        return None
    return find_date(str(attrs[key]))
