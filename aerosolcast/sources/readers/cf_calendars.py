"""Decode CF time values, and convert the dates of model calendars to the Gregorian calendar."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import ONE_DAY, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.sources.readers.dates import TIMESTAMP_DTYPE, find_date

_GREGORIAN_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_SECONDS_BY_UNIT = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
# The common form, with an origin after the Gregorian reform, is decoded without the slow cftime.
_SIMPLE_UNITS_PATTERN = re.compile(
    rf"(?P<unit>{'|'.join(_SECONDS_BY_UNIT)}) since (?P<date>(?:19|20)\d\d-\d\d-\d\d)"
    r"(?:[ T](?P<time>\d\d:\d\d:\d\d))?"
)
_XARRAY_NAT = np.iinfo(np.int64).min  # How xarray stores a missing time.
_NAT = np.datetime64("NaT", "D")


def decode_times(values: npt.NDArray[Any], attrs: Mapping[str, Any]) -> npt.NDArray[Any]:
    """Return a time variable's values as dates, in the same shape.

    The result is datetime64, or cftime objects if the calendar is a model's own. Values with no
    CF units are parsed as text, and are NaT if they are not dates.
    """
    flat_values = values.ravel()
    is_cftime = flat_values.size and isinstance(flat_values[0], cftime.datetime)
    if values.dtype.kind == "M" or is_cftime:
        return values

    units = str(attrs.get("units", "")).strip()
    calendar = str(attrs.get("calendar", "standard")).lower()
    simple_units = calendar in _GREGORIAN_CALENDARS and _SIMPLE_UNITS_PATTERN.fullmatch(units)
    if units.lower().startswith("month") and (origin := find_date(units)):
        month_offsets = np.floor(flat_values).astype("timedelta64[M]")
        dates = origin.timestamp.astype("datetime64[M]") + month_offsets
    elif simple_units and _is_in_simple_range(flat_values):
        dates = _decode_simple_units(flat_values, simple_units)
    elif "since" in units:
        return _decode_with_cftime(flat_values, units, calendar).reshape(values.shape)
    else:
        dates = [_parse_text_date(value) for value in flat_values]
    return np.array(dates, TIMESTAMP_DTYPE).reshape(values.shape)


def convert_to_gregorian(times: npt.NDArray[Any]) -> DateArray:
    """Return datetime64 with the same year, month and day as `times`, to the nearest second.

    A day that the Gregorian month lacks, such as 30 February, becomes NaT. If there is one time
    per month, it becomes that month's last day instead.
    """
    if times.dtype.kind == "M":
        return (times + np.timedelta64(500, "ms")).astype(TIMESTAMP_DTYPE)

    rounded_times = (time + timedelta(milliseconds=500) for time in times.flat)
    fields = [
        (
            (time.year - 1970) * 12 + time.month - 1,
            time.day,
            time.hour * 3600 + time.minute * 60 + time.second,
        )
        for time in rounded_times
    ]
    month_numbers, days_of_month, seconds_of_day = np.array(fields, np.int64).reshape(-1, 3).T
    months = month_numbers.astype("datetime64[M]")
    last_days = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - ONE_DAY
    days = months + (days_of_month - 1) * ONE_DAY
    is_monthly = 1 < np.unique(month_numbers).size == month_numbers.size
    days = np.where(days <= last_days, days, last_days if is_monthly else _NAT)
    return np.reshape(days + seconds_of_day.astype("timedelta64[s]"), times.shape)


def _is_in_simple_range(offsets: npt.NDArray[Any]) -> bool:
    """Return whether all offsets are non-negative numbers, and too small to be fill values."""
    if offsets.dtype.kind not in "fiu":
        return False
    return bool(((offsets >= 0) & (offsets < np.iinfo(np.int32).max)).all())


def _decode_simple_units(offsets: npt.NDArray[Any], units: re.Match[str]) -> DateArray:
    origin = np.datetime64(f"{units['date']}T{units['time'] or '00'}", "s")
    seconds = np.rint(offsets * np.float64(_SECONDS_BY_UNIT[units["unit"]]))
    return origin + seconds.astype("timedelta64[s]")


def _decode_with_cftime(offsets: npt.NDArray[Any], units: str, calendar: str) -> npt.NDArray[Any]:
    """Return cftime objects for a model's calendar with no missing time, else datetime64."""
    if units.startswith("nanoseconds"):  # cftime's smallest unit is the microsecond.
        units = units.replace("nano", "micro")
        offsets = offsets // 1000
    is_valid = ~np.isnan(offsets) & (offsets != _XARRAY_NAT)
    try:
        valid_times = cftime.num2date(offsets[is_valid], units, calendar)
    except ValueError, OverflowError:
        raise InputError(
            f"its times, in {units!r} of the calendar {calendar!r}, cannot be decoded as dates.",
            remedy="Give its time axis units such as 'days since 2000-01-01', and a CF calendar.",
        ) from None
    if is_valid.all() and calendar not in _GREGORIAN_CALENDARS:
        return valid_times
    dates = np.full(offsets.shape, "NaT", TIMESTAMP_DTYPE)
    dates[is_valid] = convert_to_gregorian(valid_times)
    return dates


def _parse_text_date(value: object) -> np.datetime64:
    match = find_date(value.decode() if isinstance(value, bytes) else str(value))
    return match.timestamp if match else _NAT
