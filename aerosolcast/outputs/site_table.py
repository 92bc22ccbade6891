"""The table of observations and forecasts at sites, with one row per place and period."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.outputs import captions, terciles
from aerosolcast.outputs.colour_scales import CATEGORY
from aerosolcast.postprocessing.regions import AREA_EXCEEDING, RANGE_FROM, THRESHOLD, get_thresholds

MAX_ROWS = 5_000_000

type Columns = dict[str, Any]  # By column name. Each value broadcasts to (place, time).


class _TablePart(NamedTuple):
    """The columns of either the history or the forecast."""

    columns: Columns
    period_count: int


def check_table_size(place_count: int, period_count: int) -> None:
    """Raise `InputError` if the table would have more than `MAX_ROWS` rows."""
    if place_count * period_count > MAX_ROWS:
        raise InputError(
            f"{place_count:,} places over {period_count:,} periods make more than {MAX_ROWS:,} "
            "rows, the limit for a table.",
            remedy=t"Give fewer places at a time, or leave the history out: a forecast with "
            t"{Option('places')} has none.",
        )


def build_site_table(history: xr.Dataset | None, forecast: xr.Dataset | None) -> pd.DataFrame:
    """Return a table with each place's history, followed by its forecast.

    Args:
        history: A station cube, or None.
        forecast: A forecast at the same sites, or None. One of the two is required.

    Returns:
        The table, with a credit line and the forecast's notes in its `attrs`.
    """
    datasets = [data for data in (history, forecast) if data is not None]
    latest = datasets[-1]
    place_count = latest.sizes[layout.SITE]
    check_table_size(place_count, sum(data.sizes["time"] for data in datasets))

    parts = []
    if history is not None:
        parts.append(_TablePart(_build_history_columns(history), history.sizes["time"]))
    if forecast is not None:
        parts.append(_TablePart(_build_forecast_columns(forecast), forecast.sizes["time"]))
    columns = {name: _join_column(name, parts, place_count) for name in parts[-1].columns}

    table = pd.DataFrame(columns, copy=False)
    table.attrs = {"credit": captions.format_credit(latest), "notes": latest.attrs.get("notes", "")}
    return table


def _join_column(name: str, parts: Sequence[_TablePart], place_count: int) -> np.ndarray:
    """Return one column for all rows. It is missing in the rows of a part that lacks it."""
    dtype = np.asarray(parts[-1].columns[name]).dtype
    missing_value = np.datetime64("NaT", "s") if dtype.kind == "M" else np.nan
    period_count = sum(part.period_count for part in parts)
    column = np.empty((place_count, period_count), np.float64 if dtype.kind == "f" else dtype)
    start = 0
    for part in parts:
        stop = start + part.period_count
        column[:, start:stop] = part.columns.get(name, missing_value)
        start = stop
    return column.ravel()


def _build_history_columns(cube: xr.Dataset) -> Columns:
    cube = cube.transpose(..., layout.SITE, "time")
    return {
        **_build_key_columns(cube),
        "kind": np.where(cube[layout.COMPLETE], "observed", "incomplete").astype(object),
        **_build_variable_columns(cube, layout.AOT, layout.COVERAGE),
        **_build_simulated_column(cube),
        **_build_metadata_columns(cube),
    }


def _build_forecast_columns(forecast: xr.Dataset) -> Columns:
    """Return the forecast's columns in their released order.

    Add a new column last, so that programs that select columns by position keep working.
    """
    forecast = forecast.transpose(..., layout.SITE, "time")
    mean = forecast[layout.AOT].values
    has_forecast = np.isfinite(mean)

    columns = _build_key_columns(forecast)
    columns["kind"] = np.array("forecast", object)
    columns[layout.AOT] = mean
    columns[layout.COVERAGE] = forecast.get(layout.COVERAGE, has_forecast.astype(float))
    columns |= _build_variable_columns(forecast, layout.ANOMALY, *layout.QUANTILE_VARIABLES)
    columns |= _build_variable_columns(forecast, layout.EXCEEDANCE, AREA_EXCEEDING)
    thresholds = get_thresholds(forecast)
    if len(thresholds) == 1:
        columns[THRESHOLD] = thresholds[0]

    has_interval = has_forecast & np.isfinite(columns.get(layout.QUANTILE_VARIABLES[0], np.nan))
    interval_source: np.ndarray | str = "site"
    if RANGE_FROM in forecast.coords:
        interval_source = _to_place_column(forecast[RANGE_FROM].values)
    columns[RANGE_FROM] = np.where(has_interval, interval_source, "").astype(object)

    columns |= _build_simulated_column(forecast)
    columns |= _build_variable_columns(forecast, layout.NORMAL)
    if all(name in forecast for name in layout.TERCILE_PROBABILITIES):
        tercile_indices, _ = terciles.find_most_likely_tercile(forecast)
        columns[CATEGORY] = terciles.get_tercile_names(tercile_indices)
    columns |= _build_variable_columns(forecast, *layout.TERCILE_PROBABILITIES)
    columns |= _build_variable_columns(forecast, layout.NORMAL_EXCEEDANCE, *layout.NORMAL_BOUNDS)
    columns |= _build_metadata_columns(forecast)
    if layout.ISSUE_TIME in forecast.coords:
        columns["issued"] = forecast[layout.ISSUE_TIME].values
    return columns


def _build_key_columns(data: xr.Dataset) -> Columns:
    """Return the columns that identify a row: the place, and the period's first and last days."""
    start_dates = data["time"].values
    return {
        "place": _to_place_column(data[layout.SITE].values.astype(str)),
        "time": start_dates,
        "last_day": captions.get_last_days(data, start_dates).astype(start_dates.dtype),
    }


def _build_variable_columns(data: xr.Dataset, *names: str) -> Columns:
    """Return a column for each of `names` that `data` has.

    A variable with several thresholds gets one column per threshold: NAME_0.5, NAME_1.
    """
    columns: Columns = {}
    for name in names:
        if name not in data:
            continue
        variable = data[name]
        if variable.sizes.get(THRESHOLD, 1) == 1:
            columns[name] = variable.values.reshape(data[layout.AOT].shape)
            continue
        for at_threshold in variable:
            columns[f"{name}_{at_threshold[THRESHOLD].item():g}"] = at_threshold.values
    return columns


def _build_simulated_column(data: xr.Dataset) -> Columns:
    return {"simulated": True} if layout.is_simulated(data.attrs) else {}


def _build_metadata_columns(data: xr.Dataset) -> Columns:
    """Return each place's position, and the attributes needed to read the table back."""
    columns = {name: data[name].values[:, None] for name in ("lat", "lon")}
    for name in ("cadence", "quantity"):
        if name in data.attrs:
            columns[name] = np.array(str(data.attrs[name]), object)
    return columns


def _to_place_column(texts: np.ndarray) -> np.ndarray:
    """Return one string per place, shaped to broadcast over time."""
    return texts.astype(object).reshape(-1, 1)
