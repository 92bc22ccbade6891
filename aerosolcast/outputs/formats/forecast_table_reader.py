"""Reader of the tables that `forecast` and `series` write, for plotting and verifying them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.outputs.formats.spreadsheets import unescape_formulas
from aerosolcast.outputs.formats.suffixes import VECTOR_SUFFIXES
from aerosolcast.postprocessing.regions import RANGE_FROM, RANGE_FROM_REGION, THRESHOLD

# A table that has all of these columns is a forecast's.
_IDENTIFYING_COLUMNS = frozenset(
    {"place", "time", "last_day", "kind", layout.AOT, "issued", "cadence"}
)
_DATE_COLUMNS = ("time", "last_day", "issued")
_HISTORY_KINDS = ("observed", "incomplete")
_SINGLE_COLUMN_VARIABLES = (
    layout.AOT,
    *layout.QUANTILE_VARIABLES,
    layout.ANOMALY,
    layout.NORMAL,
    *layout.TERCILE_PROBABILITIES,
    *layout.NORMAL_BOUNDS,
)
_THRESHOLD_VARIABLES = (layout.EXCEEDANCE, layout.NORMAL_EXCEEDANCE)
_CSV_DELIMITERS = (",", ";", "\t")  # A spreadsheet may save the file again with any of these.
_DIMS = ("time", layout.SITE)


def read_forecast_table(path: Path) -> xr.Dataset | None:
    """Return the forecast in a table from `forecast` or `series`, or None for any other table.

    Raises:
        InputError: If the table has a forecast's columns, but was edited so that it is invalid.
    """
    delimiter = _find_delimiter(path)
    if delimiter is None:
        return None
    try:
        table = _read_rows(path, delimiter).dropna(subset=["place"])
        if path.suffix.lower() not in VECTOR_SUFFIXES:
            table["place"] = unescape_formulas(table["place"])
        return _convert_to_forecast(table[~table["kind"].isin(_HISTORY_KINDS)])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            "this forecast's table has been changed, and cannot be read back: it needs its "
            "columns, one issue date, each place and step once, plain numbers, and dates such as "
            "2020-01-09.",
            path=path,
            remedy=t"Give the file as it was written, or forecast again with {Option('end')}.",
        ) from error


def _find_delimiter(path: Path) -> str | None:
    """Return the delimiter with which the header has a forecast's columns, or None."""
    is_csv = path.suffix.lower() == ".csv"
    candidates = _CSV_DELIMITERS if is_csv else (",",)  # The other formats ignore the delimiter.
    for delimiter in candidates:
        try:
            columns = _read_rows(path, delimiter, max_rows=0).columns
        except Exception:  # The series readers explain why any other table cannot be read.
            continue
        if _IDENTIFYING_COLUMNS.issubset(columns):
            return delimiter
    return None


def _read_rows(path: Path, delimiter: str, max_rows: int | None = None) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in VECTOR_SUFFIXES:
        from aerosolcast.outputs.formats.vector import read_features

        return read_features(path, max_rows)
    options = {
        "nrows": max_rows,
        # Places may have names such as "007" and "NA".
        "dtype": {"place": str},
        "keep_default_na": False,
        "na_values": "",
    }
    if suffix == ".xlsx":
        return pd.read_excel(path, engine="openpyxl", **options)
    decimal_mark = "," if delimiter == ";" else "."
    return pd.read_csv(path, sep=delimiter, decimal=decimal_mark, **options)


def _convert_to_forecast(table: pd.DataFrame) -> xr.Dataset:
    """Return the forecast rows of a table as a dataset on (time, site).

    Raises:
        ValueError: If the rows have several cadences, issue dates or spans, or a place lacks a
            step.
    """
    dates = {name: pd.to_datetime(table[name], format="ISO8601") for name in _DATE_COLUMNS}
    table = table.assign(**dates)
    (cadence,) = map(Cadence, table["cadence"].unique())
    (issue_time,) = table["issued"].unique()
    start_periods = cadence.get_period(table["time"].to_numpy())
    stop_periods = cadence.get_period(table["last_day"].to_numpy() + ONE_DAY)
    (span,) = np.unique(stop_periods - start_periods).tolist()
    periods = np.unique(start_periods)

    place_rows = table.drop_duplicates("place")
    lat, lon = place_rows[["lat", "lon"]].to_numpy(float).T
    sites = Sites.from_arrays(place_rows["place"].to_numpy(), lat, lon)
    if len(table) != len(place_rows) * periods.size:
        raise ValueError("a place lacks a step")

    forecast = layout.create_empty_dataset(sites, cadence, periods, span)
    _add_variables(forecast, table, list(sites.names))
    forecast.coords[layout.ISSUE_TIME] = issue_time.to_datetime64().astype("datetime64[ns]")
    forecast.coords[RANGE_FROM] = layout.SITE, _infer_interval_sources(table, place_rows["place"])
    if span > 1:
        forecast.attrs["span"] = span
    if "simulated" in table:
        forecast.attrs["simulated"] = "true"
    if "quantity" in table:
        forecast.attrs["quantity"] = table["quantity"].iloc[0]
    return forecast


def _add_variables(forecast: xr.Dataset, table: pd.DataFrame, site_names: list[str]) -> None:
    """Add the table's value columns to `forecast`, in place."""
    pivoted = table.pivot(index="time", columns="place")

    def get_values(column: str) -> np.ndarray:
        return pivoted[column][site_names].to_numpy(np.float32)

    for name in _SINGLE_COLUMN_VARIABLES:
        if name in table:
            forecast[name] = _DIMS, get_values(name)
    for name in _THRESHOLD_VARIABLES:
        # With several thresholds, the columns are NAME_0.5, NAME_1 and so on.
        columns = [column for column in table if re.fullmatch(rf"{name}_[\d.e+-]+", column)]
        if name in table:
            forecast[name] = _DIMS, get_values(name), {THRESHOLD: float(table[THRESHOLD].iloc[0])}
        elif columns:
            forecast.coords[THRESHOLD] = [float(column.rpartition("_")[2]) for column in columns]
            values = np.stack([get_values(column) for column in columns])
            forecast[name] = (THRESHOLD, *_DIMS), values


def _infer_interval_sources(table: pd.DataFrame, place_names: pd.Series) -> np.ndarray:
    """Return the `range_from` value of each of `place_names`.

    The column is empty in rows without a prediction interval. A place that has a mean in such a
    row is a region, and a place with no forecast at all counts as a site.
    """
    has_interval = table[RANGE_FROM].fillna("") != ""
    sources = table[RANGE_FROM].where(has_interval).groupby(table["place"]).first()
    has_mean_only = table[layout.AOT].notna() & ~has_interval
    sources[table["place"][has_mean_only].unique()] = RANGE_FROM_REGION
    return sources.fillna("site")[place_names].to_numpy(str)
