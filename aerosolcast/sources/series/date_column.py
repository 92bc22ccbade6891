"""Parse a column of dates in any common format. The order of day and month is never guessed."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Message, Option
from aerosolcast.sources.cell_parsing import find_line_number
from aerosolcast.sources.readers.dates import MONTH_ABBREVIATIONS, find_date

DATE_ORDERS = ("dmy", "mdy", "ymd")

# The three numbers of a date such as 01/02/20, as they are written.
type _DateFields = tuple[int, int, int]

# The last digit of a date, and the separator before a time of day.
_DATE_TIME_BOUNDARY = re.compile(r"\d(?:T|,? +)(?=\d\d?:\d\d)")
_TIME_OF_DAY = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)? ?(?P<meridiem>[AP]M)?"
    r" ?(?:[A-Z]{1,4})? ?(?:(?P<sign>[-+])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?"
)
# 2020-01-31 or 31.01.20
_NUMERIC_DATE = re.compile(
    r"(?P<first>\d{1,4})(?P<separator>[-/.: ]) ?(?P<middle>\d\d?)(?P=separator) ?"
    r"(?P<last>\d{1,4})\.?"
)
# 2020-01 or 01/2020
_NUMERIC_MONTH = re.compile(r"(?:(\d{4})[-/](\d\d?)|(\d\d?)[-/](\d{4}))")
# 31-JAN-20, SAT, FEB 1ST, 2020 or MARCH 2020
_DATE_WITH_MONTH_NAME = re.compile(
    r"(?:[A-Z]{3,9},? )?(?:(?P<before>\d{1,4})(?:ST|ND|RD|TH)?[-/. ]*)?"
    rf"(?P<month>{'|'.join(MONTH_ABBREVIATIONS).upper()})[A-Z]{{0,6}}[-/. ]*"
    r"(?:(?P<after>\d{1,4})(?:ST|ND|RD|TH)?(?:[-/., ]+(?P<last>\d{2,4}))?)?"
)
# A spreadsheet's serial day, or Unix time in seconds or milliseconds.
_SERIAL_NUMBER = re.compile(r"\d{5}([.,]\d+)?|\d{9,13}(\.0*)?|\d\.\d+E\+?(0?9|1[0-2])")
# As Unix time, 1990010100 to 2099123123 would lie after 2033, so they are dates with an hour.
_COMPACT_DATE_WITH_HOUR = re.compile(r"(199|20\d)\d{7}(\d\d)?")
_FRACTIONAL_NUMBER = re.compile(r"\d+[.,]\d*[1-9]\d*")

_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_SERIAL_DAYS = range(20_000, 70_000)  # From 1954 to 2091.
_UNIX_EPOCH = datetime(1970, 1, 1)
# Both are in 1973.
_MIN_UNIX_SECONDS = 1e8
_MIN_UNIX_MILLISECONDS = 1e11
_TWO_DIGIT_YEAR_PIVOT = 70  # 70 is 1970, and 69 is 2069.

# Longer cells are truncated, to limit the time spent in regular expressions.
_MAX_DATE_LENGTH = 100
_MAX_TIME_START_INDEX = 60
_LAST_MINUTE_OF_DAY = 24 * 60 - 1
# An order is implausible if consecutive dates are typically this many days apart, or more.
_IMPLAUSIBLE_STEP_DAYS = 300


class _ParsedDate(NamedTuple):
    """An unambiguous `date`, or three `fields` whose order only the whole column can determine."""

    date: datetime | None = None
    fields: _DateFields | None = None
    is_month: bool = False


class _TimeOfDay(NamedTuple):
    """Local time in minutes since midnight, and the minutes by which it is ahead of UTC."""

    minutes: int | None
    utc_offset_minutes: int | None


_INVALID_TIME = _TimeOfDay(None, None)


def is_date(text: str) -> bool:
    """Return whether `text` can be read as a date, including serial numbers such as 43843."""
    date_text, _ = _split_date_and_time(text)
    return _parse_date(date_text) is not None


def is_evident_date(text: str) -> bool:
    """Return whether `text` is a date even with no title to say so.

    The only bare numbers that count are those like 20200131.
    """
    has_only_number_characters = re.fullmatch(r"[-+\d.,E]+", text.upper())
    has_date_separators = re.search(r"\d-|\..*\.", text)
    is_bare_number = has_only_number_characters and not has_date_separators
    if is_bare_number and not re.fullmatch(r"(19|20)\d{6}", text):
        return False
    return is_date(text)


def is_time_of_day(text: str) -> bool:
    """Return whether `text` is a time such as 13:30 or 1:30 PM."""
    return _parse_time_of_day(text).minutes is not None


def parse_date_column(
    cells: pd.Series, title: str, date_order: str | None = None
) -> tuple[DateArray, Cadence | None]:
    """Parse a column of dates, each of which may have a time of day.

    Args:
        cells: The column's text, indexed by line number.
        title: The column's title, which may state the order, as in "Date (mm/dd/yyyy)".
        date_order: One of `DATE_ORDERS` in any letter case, or None to infer it.

    Returns:
        UTC timestamps, with NaT where a cell holds no date; and the cadence, which is monthly if
        no date has a day, and otherwise None.

    Raises:
        InputError: If the order of day and month is ambiguous or inconsistent.
    """
    if date_order is not None and date_order.lower() not in DATE_ORDERS:
        raise InputError(
            t"{Option('date_order', date_order)} is not a date order.",
            remedy="Give dmy, mdy or ymd.",
        )
    # Each distinct date and time of day is parsed once. The codes map the rows onto them.
    cell_codes, unique_texts = pd.factorize(cells.to_numpy(object))
    split_texts = np.array([_split_date_and_time(text) for text in unique_texts], object)
    (date_codes, date_texts), (time_codes, time_texts) = map(
        pd.factorize, split_texts.reshape(-1, 2).T
    )
    date_codes = date_codes[cell_codes]
    time_codes = time_codes[cell_codes]

    parsed_dates = {text: parsed for text in date_texts if (parsed := _parse_date(text))}
    dates = {text: parsed.date for text, parsed in parsed_dates.items()}
    ambiguous = {text: parsed.fields for text, parsed in parsed_dates.items() if parsed.fields}
    if ambiguous:
        date_cells = pd.Series(date_texts[date_codes], cells.index)
        explicit_order = date_order and date_order.lower()
        dates |= _resolve_ambiguous_dates(ambiguous, date_cells, title, explicit_order)
        _check_not_swapped(parsed_dates, ambiguous, date_cells)
    days = pd.DatetimeIndex([dates.get(text) for text in date_texts]).to_numpy("datetime64[s]")

    timestamps = days[date_codes] + _compute_utc_times(time_texts)[time_codes]
    is_monthly = bool(parsed_dates) and all(parsed.is_month for parsed in parsed_dates.values())
    return timestamps, Cadence.MONTHLY if is_monthly else None


def _split_date_and_time(text: str) -> tuple[str, str]:
    """Return the date and the time of day in a cell. The default time is midnight."""
    boundary = _DATE_TIME_BOUNDARY.search(text, 0, _MAX_TIME_START_INDEX)
    if boundary is None:
        return text, "0:00"
    return text[: boundary.start() + 1], text[boundary.end() :]


def _compute_utc_times(time_texts: np.ndarray) -> np.ndarray:
    """Return the timedelta from 00:00 UTC of its date for each time, or NaT if it is invalid."""
    times = np.array([_parse_time_of_day(text) for text in time_texts], "timedelta64[m]")
    local_times, utc_offsets = times.reshape(-1, 2).T
    # If every time is midnight, the cells label days, and their time zone must not shift them.
    has_times = (local_times > np.timedelta64(0, "m")).any()
    return local_times - utc_offsets if has_times else local_times


def _parse_time_of_day(text: str) -> _TimeOfDay:
    match = _TIME_OF_DAY.fullmatch(text.strip().upper())
    if match is None:
        return _INVALID_TIME
    hour = int(match["hour"])
    if match["meridiem"] == "AM":
        hour = hour % 12
    elif match["meridiem"] == "PM":
        hour = hour % 12 + 12
    # 24:00 belongs to the date that it is written with.
    minutes = min(60 * hour + int(match["minute"]), _LAST_MINUTE_OF_DAY)
    utc_offset = 60 * int(match["offset_hours"] or 0) + int(match["offset_minutes"] or 0)
    return _TimeOfDay(minutes, -utc_offset if match["sign"] == "-" else utc_offset)


def _parse_date(text: str) -> _ParsedDate | None:
    """Return the date in `text`, or None if it has no known format or is not a calendar date."""
    text = text[:_MAX_DATE_LENGTH].strip().lstrip("'").upper()
    try:
        if match := _NUMERIC_DATE.fullmatch(text):
            return _parse_numeric_date(match)
        if match := _NUMERIC_MONTH.fullmatch(text):
            year, month = int(match[1] or match[4]), int(match[2] or match[3])
            return _ParsedDate(datetime(year, month, 1), is_month=True)
        if match := _DATE_WITH_MONTH_NAME.fullmatch(text):
            return _parse_date_with_month_name(match)
        return _parse_serial_number(text) or _parse_embedded_date(text)
    except ValueError, OverflowError:
        return None


def _parse_numeric_date(match: re.Match[str]) -> _ParsedDate | None:
    """Return a date that starts with a four-digit year, or else its three ambiguous fields."""
    first, middle, last = map(int, match.group("first", "middle", "last"))
    if len(match["first"]) == 4:
        return _ParsedDate(datetime(first, middle, last))
    if len(match["last"]) in (2, 4):
        return _ParsedDate(fields=(first, middle, last))
    return None


def _parse_date_with_month_name(match: re.Match[str]) -> _ParsedDate:
    """Return a month or a day. Raise `ValueError` if the numbers form neither."""
    month = MONTH_ABBREVIATIONS.index(match["month"].lower()) + 1
    numbers = [text for text in match.group("before", "after", "last") if text]
    starts_with_year = bool(numbers) and len(numbers[0]) == 4
    if len(numbers) == 1 and (starts_with_year or not match["before"]):
        return _ParsedDate(datetime(_expand_year(int(numbers[0])), month, 1), is_month=True)
    if starts_with_year:
        year, day = map(int, numbers)
    else:
        day, year = map(int, numbers)
    return _ParsedDate(datetime(_expand_year(year), month, day))


def _parse_serial_number(text: str) -> _ParsedDate | None:
    """Return the date of a spreadsheet's serial day or of a Unix time, or None."""
    if not _SERIAL_NUMBER.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    if int(number) in _SPREADSHEET_SERIAL_DAYS:
        return _ParsedDate(_SPREADSHEET_EPOCH + timedelta(days=number))
    if number > _MIN_UNIX_SECONDS and not _COMPACT_DATE_WITH_HOUR.fullmatch(text):
        seconds = number / 1000 if number > _MIN_UNIX_MILLISECONDS else number
        return _ParsedDate(_UNIX_EPOCH + timedelta(seconds=seconds))
    return None


def _parse_embedded_date(text: str) -> _ParsedDate | None:
    """Return a date written as in a file name: an Earth Engine image id, 2020031 or 202001."""
    if _FRACTIONAL_NUMBER.fullmatch(text):
        return None
    match = find_date(text.removesuffix(".0"))
    if match is None or " " in match.remaining_text:
        return None
    date = pd.Timestamp(match.timestamp).to_pydatetime()
    return _ParsedDate(date, is_month=match.cadence is Cadence.MONTHLY)


def _expand_year(year: int) -> int:
    """Return a four-digit year from one of two or four digits."""
    if year > 99:
        return year
    return year + (1900 if year >= _TWO_DIGIT_YEAR_PIVOT else 2000)


def _apply_order(fields: _DateFields, order: str) -> datetime | None:
    """Return the date that `fields` denote in `order`, or None if there is no such date."""
    components = dict(zip(order, fields, strict=True))
    try:
        return datetime(_expand_year(components["y"]), components["m"], components["d"])
    except ValueError:
        return None


def _resolve_ambiguous_dates(
    fields_by_text: dict[str, _DateFields],
    cells: pd.Series,
    title: str,
    explicit_order: str | None,
) -> dict[str, datetime | None]:
    """Return the date of each text, in the one order that the user, title or column determines.

    Raises:
        InputError: If a date is invalid in that order, or several orders give different dates.
    """
    unique_fields = list(dict.fromkeys(fields_by_text.values()))
    dates_by_order = {
        order: [_apply_order(fields, order) for fields in unique_fields] for order in DATE_ORDERS
    }
    orders = [explicit_order] if explicit_order else _infer_orders(dates_by_order, title)
    order = orders[0]
    dates = dict(zip(unique_fields, dates_by_order[order], strict=True))

    if len(orders) > 1 or None in dates_by_order[order]:
        for text, fields in fields_by_text.items():
            if dates[fields] is None:
                raise _make_invalid_date_error(cells, text, order, bool(explicit_order))
            alternatives = {candidate: _apply_order(fields, candidate) for candidate in orders}
            if len(set(alternatives.values())) > 1:
                raise _make_ambiguous_date_error(cells, text, alternatives)
    return {text: dates[fields] for text, fields in fields_by_text.items()}


def _infer_orders(dates_by_order: dict[str, list[datetime | None]], title: str) -> list[str]:
    """Return the possible orders. If none fits every date, return the one that fits the most."""
    valid_orders = [order for order in DATE_ORDERS if None not in dates_by_order[order]]
    if not valid_orders:
        return [min(DATE_ORDERS, key=lambda order: dates_by_order[order].count(None))]
    # "Date (mm/dd/yyyy)" gives "mdy".
    title_order = "".join(re.findall(r"(?<![a-z])([dmy])\1+(?![a-z])", title.lower())[:3])
    if title_order in valid_orders:
        return [title_order]
    if len(valid_orders) == 1:
        return valid_orders
    return _select_plausible_orders(
        {order: np.array(dates_by_order[order], "datetime64[D]") for order in valid_orders}
    )


def _select_plausible_orders(dates_by_order: dict[str, DateArray]) -> list[str]:
    """Exclude orders that put a monthly record into each January, or scatter days over years."""
    for order, dates in dates_by_order.items():
        months = dates.astype("datetime64[M]")
        is_monthly_record = (months == dates).all() and np.unique(months).size > 12
        if is_monthly_record:
            return [order]
    plausible_orders = [
        order
        for order, dates in dates_by_order.items()
        if dates.size < 2 or np.median(np.abs(np.diff(dates)) / ONE_DAY) < _IMPLAUSIBLE_STEP_DAYS
    ]
    return plausible_orders or list(dates_by_order)


def _make_invalid_date_error(
    cells: pd.Series, text: str, order: str, is_order_explicit: bool
) -> InputError:
    advice = "Write every date in the same format, preferably as 2020-01-31"
    if is_order_explicit:
        remedy = Message(t"{advice}, or give another {Option('date_order')}.")
    else:
        remedy = Message(f"{advice}.")
    return InputError(
        f"line {find_line_number(cells, text)}: {text!r} is not a date in the order {order}.",
        remedy=remedy,
    )


def _make_ambiguous_date_error(
    cells: pd.Series, text: str, dates_by_order: dict[str, datetime | None]
) -> InputError:
    choices = Message()
    for order, date in dates_by_order.items():
        separator = ", or " if choices else ""
        choices = Message(t"{choices}{separator}{Option('date_order', order)} for {date:%d %B %Y}")
    return InputError(
        f"line {find_line_number(cells, text)}: the order of day and month is ambiguous in "
        f"{text!r}, and no other date determines it.",
        remedy=t"Give {choices}.",
    )


def _check_not_swapped(
    parsed_dates: dict[str, _ParsedDate], ambiguous: dict[str, _DateFields], cells: pd.Series
) -> None:
    """Raise `InputError` if a spreadsheet in another locale has swapped days and months.

    Such a program converts the dates up to the 12th, wrongly, and leaves the later ones as text.
    """
    converted_dates = [parsed.date for parsed in parsed_dates.values() if parsed.date]
    if len({date.date() for date in converted_dates}) < 2:
        return
    has_only_early_dates = all(date.day <= 12 for date in converted_dates)
    has_only_late_texts = all(max(fields[:2]) > 12 for fields in ambiguous.values())
    if has_only_early_dates and has_only_late_texts:
        text = next(iter(ambiguous))
        raise InputError(
            f"line {find_line_number(cells, text)}: dates such as {text!r} are text, and those up "
            "to the 12th are not, so a spreadsheet has probably swapped their day and month.",
            remedy="Give the original file, or import it again with the correct order of day and "
            "month.",
        )
