"""Dates, coordinates and credit lines, formatted for figures, tables and the report."""

from typing import Any

import pandas as pd
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.layout import ISSUE_TIME, get_cadence, get_span, is_simulated
from aerosolcast.core.longitude import wrap_longitude

SIMULATED_LABEL = "Simulated data"
CREDIT_SEPARATOR = "  ·  "


def format_count(count: int, noun: str) -> str:
    """Return "1 day" or "1,024 days"."""
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"


def format_day(date: Any) -> str:
    """Return a date as "3 March 2021"."""
    day = pd.Timestamp(date)
    return f"{day.day} {day:%B %Y}"


def format_step(data: xr.Dataset, start_date: Any) -> str:
    """Return the dates of the step of `data` that begins on `start_date`.

    Examples are "January 2020", "1–8 November 2017" and "3 March 2021".
    """
    if "cadence" not in data.attrs:  # A variable out of its Dataset has no known step length.
        return f"From {format_day(start_date)}"
    first_day = pd.Timestamp(start_date)
    last_day = pd.Timestamp(get_last_days(data, start_date))
    is_one_month = (first_day.year, first_day.month) == (last_day.year, last_day.month)
    first_month = f"{first_day:%B}" if first_day.year == last_day.year else f"{first_day:%B %Y}"

    if get_cadence(data) is Cadence.MONTHLY:
        last_month = f"{last_day:%B %Y}"
        return last_month if is_one_month else f"{first_month} – {last_month}"
    if first_day == last_day:
        return format_day(last_day)
    if is_one_month:
        return f"{first_day.day}–{format_day(last_day)}"
    return f"{first_day.day} {first_month} – {format_day(last_day)}"


def format_time_range(data: xr.Dataset) -> str:
    """Return the dates that all steps cover, such as "January 2020 to March 2020"."""
    first_start, last_start = data["time"].values[[0, -1]]
    if first_start == last_start:
        return format_step(data, first_start)
    last_day = get_last_days(data, last_start)
    if get_cadence(data) is Cadence.MONTHLY:
        return f"{pd.Timestamp(first_start):%B %Y} to {pd.Timestamp(last_day):%B %Y}"
    return f"{format_day(first_start)} to {format_day(last_day)}"


def format_step_length(data: xr.Dataset) -> str:
    """Return the noun for one step: "day", "week", "8-day period", "month" or "3-month period"."""
    count, unit = _get_step_length(data)
    return unit if count == 1 else f"{count}-{unit} period"


def format_lead_time(data: xr.Dataset, lead: int) -> str:
    """Return a lead of `lead` steps as "1 week ahead" or "16 days ahead"."""
    count, unit = _get_step_length(data)
    return f"{format_count(count * lead, unit)} ahead"


def get_last_days(data: xr.Dataset, start_dates: Any) -> Any:
    """Return the last day of the step that begins on each of `start_dates`."""
    cadence = get_cadence(data)
    next_periods = cadence.get_period(start_dates) + get_span(data)
    return cadence.get_start_date(next_periods) - ONE_DAY


def format_last_observed_day(forecast: xr.Dataset) -> str:
    """Return the last day of the last complete period that has an observation."""
    if "cadence" in forecast.attrs and "history_end" in forecast.attrs:
        cadence = get_cadence(forecast)
        last_period = cadence.get_period(forecast.attrs["history_end"])
        return format_day(cadence.get_start_date(last_period + 1) - ONE_DAY)
    issue_time = forecast[ISSUE_TIME].values.ravel()[0]
    return format_day(issue_time - ONE_DAY)


def format_latitude(degrees: float) -> str:
    """Return a latitude as "14.7°N"."""
    return _format_angle(degrees, negative_suffix="S", positive_suffix="N")


def format_longitude(degrees: float) -> str:
    """Return a longitude of any range as "17.4°W"."""
    return _format_angle(wrap_longitude(degrees), negative_suffix="W", positive_suffix="E")


def format_lat_lon(lat: float, lon: float) -> str:
    """Return a position to a tenth of a degree, as "14.7°N 17.4°W"."""
    return f"{format_latitude(round(lat, 1))} {format_longitude(round(lon, 1))}"


def format_credit(data: xr.Dataset) -> str:
    """Return one line that names the quantity, source, last observation and model of `data`."""
    parts = []
    if quantity := data.attrs.get("quantity"):
        parts.append(f"Not total AOT at 550 nm, but {quantity}")
    if is_simulated(data.attrs):
        parts.append(f"{SIMULATED_LABEL}: not real observations")
    elif source := data.attrs.get("source"):
        parts.append(f"Data: {source}")
    if ISSUE_TIME in data.coords and data[ISSUE_TIME].size == 1:
        parts.append(f"Forecast from observations to {format_last_observed_day(data)}")
    if model := data.attrs.get("model"):
        parts.append(f"Model: {model}")
    return CREDIT_SEPARATOR.join(parts)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, shortened to `max_length` characters with an ellipsis if it is longer."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length - 1]}…"


def _get_step_length(data: xr.Dataset) -> tuple[int, str]:
    """Return the length of one step as a count and a unit: "day", "week" or "month"."""
    cadence = get_cadence(data)
    span = get_span(data)
    if cadence is Cadence.MONTHLY:
        return span, "month"
    day_count = 8 * span if cadence is Cadence.EIGHT_DAY else span
    if day_count == 7:
        return 1, "week"
    return day_count, "day"


def _format_angle(degrees: float, *, negative_suffix: str, positive_suffix: str) -> str:
    magnitude = round(abs(degrees), 3)
    if magnitude in (0, 180):  # These lie in neither hemisphere.
        return f"{magnitude:g}°"
    suffix = negative_suffix if degrees < 0 else positive_suffix
    return f"{magnitude:g}°{suffix}"
