"""Parse the date, position and site name in each row of a table."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.calendar import Cadence, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.sources.cell_parsing import (
    MAX_QUOTED_LENGTH,
    SUMMARY_LABEL,
    find_line_number,
    is_number,
    normalise_text,
    parse_number,
)
from aerosolcast.sources.delimited_text import (
    REPLACEMENT_CHARACTER,
    add_location,
    make_encoding_error,
)
from aerosolcast.sources.place_types import parse_latitude, parse_longitude
from aerosolcast.sources.series.date_column import parse_date_column

# A coordinate at or below this is missing.
_COORDINATE_FILL_LIMIT = -999


class DatedRows(NamedTuple):
    """The rows of a table that have a date. `cadence` is monthly if no date has a day, or None."""

    cells: pd.DataFrame
    timestamps: DateArray
    cadence: Cadence | None


def select_dated_rows(
    cells: pd.DataFrame,
    date_cells: pd.Series,
    date_title: str,
    value_columns: Sequence[int],
    date_order: str | None,
) -> DatedRows:
    """Parse each row's date, and drop empty rows, notes, units, totals and repeated headers.

    Args:
        cells: The table's text, indexed by line number.
        date_cells: The text of each row's date.
        date_title: The title of the date column, which may state the date order.
        value_columns: The columns that hold measurements.
        date_order: The order of day, month and year that the user gave, if any.

    Raises:
        InputError: If any other row has a number in `value_columns` but no date, since dropping
            it would lose a measurement.
    """
    timestamps, cadence = parse_date_column(date_cells, date_title, date_order)
    is_undated = np.isnat(timestamps)
    if not is_undated.any():
        return DatedRows(cells, timestamps, cadence)

    undated_rows = cells[is_undated]
    has_content = (undated_rows[list(value_columns)] != "").any(axis=1).to_numpy()
    date_texts = date_cells[is_undated][has_content]
    rows = undated_rows[has_content].iterrows()
    for (line_number, row), date_text in zip(rows, date_texts, strict=True):
        is_units_row = line_number == cells.index[0] and not any(map(str.isdigit, date_text))
        if is_units_row or any(SUMMARY_LABEL.fullmatch(text.strip()) for text in row):
            continue
        if any(is_number(row[column]) for column in value_columns):
            raise InputError(
                f"line {line_number}: {date_text[:MAX_QUOTED_LENGTH]!r} is not a date.",
                remedy="Write it as 2020-01-31 or 2020-01, or remove the row.",
            )
    return DatedRows(cells[~is_undated], timestamps[~is_undated], cadence)


def parse_positions(
    lat_cells: pd.Series, lon_cells: pd.Series
) -> tuple[Float64Array, Float64Array]:
    """Return latitudes and longitudes in degrees, with NaN where they are blank or -999."""
    lat = _parse_coordinates(lat_cells, 90, parse_latitude)
    lon = _parse_coordinates(lon_cells, 180, parse_longitude)
    return lat, lon


def parse_labels(cells: pd.Series) -> npt.NDArray[Any]:
    """Return the name in each cell.

    Names that differ only in whitespace or letter case take the first spelling, and "7.0" is "7".
    """
    codes, unique_texts = pd.factorize(cells.to_numpy(object))
    first_spellings: dict[str, str] = {}
    labels = []
    for text in unique_texts:
        if REPLACEMENT_CHARACTER in text:
            raise add_location(make_encoding_error(), f"line {find_line_number(cells, text)}")
        label = re.sub(r"^(\d+)\.0$", r"\1", normalise_text(text))
        labels.append(first_spellings.setdefault(label.casefold(), label))
    return np.array(labels, object)[codes]


def _parse_coordinates(
    cells: pd.Series, max_magnitude: float, parse_strictly: Callable[[str], float]
) -> Float64Array:
    """Return the degrees in a column.

    A plain number up to `max_magnitude` is accepted as it is. Any other text goes to
    `parse_strictly`, which reads hemispheres and minutes, and validates the range.
    """
    codes, unique_texts = pd.factorize(cells.to_numpy(object))
    unique_values = []
    for text in unique_texts:
        value = parse_number(text)
        if value is not None and (np.isnan(value) or value <= _COORDINATE_FILL_LIMIT):
            value = np.nan
        elif value is None or abs(value) > max_magnitude:
            try:
                value = parse_strictly(text)
            except InputError as error:
                raise add_location(error, f"line {find_line_number(cells, text)}") from None
        unique_values.append(value)
    return np.array(unique_values, np.float64)[codes]
