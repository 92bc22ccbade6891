"""Locate a plain table's header and its dates: in one column, in several, or in the titles."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import pandas as pd

from aerosolcast.sources.cell_parsing import SUMMARY_LABEL, has_majority, is_number
from aerosolcast.sources.column_titles import COORDINATE_ROLES, find_coordinate_columns
from aerosolcast.sources.delimited_text import Row
from aerosolcast.sources.readers.dates import find_date
from aerosolcast.sources.readers.quantities import mentions_aot
from aerosolcast.sources.series.date_column import is_date, is_evident_date, is_time_of_day
from aerosolcast.sources.stack import NotAotError

# Regular expressions for the titles of a date that is split over several columns.
DATE_COMPONENT_TITLES = {
    "year": r"years?|yyyy|yr|a[nñ]o",
    "month": r"month|mon?|mm|mes",
    "day": r"day|dd|dy|d[ií]a|day.?of.?month",
    "day_of_year": r"doy|day.?of.?year|julian.?day|jday",
}
# The type of a column's content is inferred from this many rows.
SAMPLE_ROW_COUNT = 50

# A header is recognised from this many columns, since parsing dates in every cell is slow.
_SAMPLE_COLUMN_COUNT = 40
# A table has a column for each date or month only if at least this many titles are such.
_MIN_DATE_TITLE_COUNT = 3

_DATE_COLUMN_TITLE = re.compile(
    r"(.*[^a-z])?(date|datetime|timestamp|fecha|datum)([^a-z].*)?|(valid|system|utc)?.?time(.start)?"
    r"(.?utc| ?\(.*)?|dates|day|month|year.?month|period|data|yyyy.*",
    re.IGNORECASE,
)
_MONTH_NAME = re.compile(
    r"(jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|(sept?|nov|dec)(ember)?|oct(ober)?",
    re.IGNORECASE,
)
# The title of a date other than that of the observation, such as "Last_Date_Processed".
_SECONDARY_DATE_TITLE = re.compile(
    r"process|updat|creat|export|download|modif|(?<![a-z])end", re.IGNORECASE
)
_AGGREGATE_TITLE = re.compile("annual|yearly|total|mean|average", re.IGNORECASE)


class DateCells(NamedTuple):
    """The dates of a table's rows.

    Attributes:
        texts: Each row's date, followed by its time of day if it has one.
        title: The title of the date column, or "" if the date was joined from several.
        columns: Every column that holds whole dates or times of day.
    """

    texts: pd.Series
    title: str
    columns: list[int]


def is_header_with_date_title(row: Row, next_rows: list[Row]) -> bool:
    """Return whether `row` has the title of a date or year column, with dates below it."""
    # Where each month has a column, a year column completes the date.
    titles = [*row, "month"] if _find_month_titles(row) else row
    components = _find_date_components(titles)
    date_columns = [components["year"]] if components else _find_titled_date_columns(row)
    if not date_columns or _count_filled_cells(row) < 2 or _has_evident_date(row):
        return False
    if not next_rows:
        return any(map(mentions_aot, row))
    if all(_count_filled_cells(next_row) < 2 for next_row in next_rows):
        return False

    date_texts = [
        data_row[index]
        for data_row in _select_data_rows(next_rows)[:2]
        for index in date_columns
        if index < len(data_row)
    ]
    if components:
        date_texts = [f"{year}-01" for year in date_texts]
    return any(map(is_date, date_texts))


def is_header_without_date_title(row: Row, next_rows: list[Row]) -> bool:
    """Return whether dates and numbers start directly below `row`, or its titles are dates."""
    row = row[:_SAMPLE_COLUMN_COUNT]
    data_rows = [data_row[:_SAMPLE_COLUMN_COUNT] for data_row in _select_data_rows(next_rows)]
    dated_rows = list(takewhile(_has_evident_date, data_rows))
    if not any(_has_number(data_row) for data_row in dated_rows or data_rows):
        return False
    if not dated_rows:
        return bool(_find_date_titles(row))
    if _has_evident_date(row):
        return False
    return _find_last_filled_index(row) >= _find_last_filled_index(dated_rows[0])


def is_data_row(row: Row, next_rows: list[Row]) -> bool:
    """Return whether `row` and the next row each hold a date and a number."""
    samples = [cells[:_SAMPLE_COLUMN_COUNT] for cells in (row, *next_rows[:1])]
    return all(_has_evident_date(sample) and _has_number(sample) for sample in samples)


def classify_site_metadata_row(label: str) -> str | None:
    """Return what a wide table's row that starts with `label` gives for each column's site.

    The result is "latitude", "longitude" or "elevation", or None for any other row.
    """
    for role in COORDINATE_ROLES:
        if find_coordinate_columns([label], role):
            return role
    return "elevation" if re.match("elev|alt|height", label.lower()) else None


def unpivot_date_columns(cells: pd.DataFrame, titles: Row) -> tuple[pd.DataFrame, Row]:
    """Reshape a table with a column for each date or month to have a row for each.

    Rows keep their line numbers. Any other table is returned unchanged.

    Returns:
        The cells, and their titles.
    """
    date_columns = _find_date_titles(titles)
    date_title = "date"
    if not date_columns and _find_date_components([*titles, "month"]):
        date_columns = _find_month_titles(titles)
        date_title = "month"
    if not date_columns:
        return cells, titles

    id_columns = [
        index
        for index in cells.columns
        if index not in date_columns and not _AGGREGATE_TITLE.search(titles[index])
    ]
    has_values = (cells[date_columns] != "").any(axis=1)
    is_summary_row = cells[0].str.fullmatch(SUMMARY_LABEL)
    long_cells = cells[has_values & ~is_summary_row].melt(
        id_columns, date_columns, var_name="date", value_name="value", ignore_index=False
    )
    long_titles = [titles[index] or "name" for index in id_columns] + [date_title, "value"]

    # Until it is replaced below, "date" holds the index of the column that a value came from.
    if date_title == "date":
        band_names = _find_band_names(titles, date_columns)
        if any(map(mentions_aot, band_names.values())):
            long_cells["band"] = long_cells["date"].map(band_names).fillna("")
            long_titles.append("band")
    long_cells["date"] = long_cells["date"].map(dict(enumerate(titles)))
    return long_cells.set_axis(range(len(long_titles)), axis=1).astype(object), long_titles


def extract_date_cells(cells: pd.DataFrame, titles: Row) -> DateCells:
    """Return the text of each row's date and time of day.

    A column that is titled as the date is preferred, then separate columns for the year, month and
    day, and then any other column of dates.

    Raises:
        NotAotError: If no column holds dates.
    """
    sample = cells.head(SAMPLE_ROW_COUNT)
    titled_columns = _find_titled_date_columns(titles)
    date_columns = _rank_date_columns(sample, titles, titled_columns)
    components = _find_date_components(titles)
    has_primary_date_column = (
        bool(date_columns)
        and date_columns[0] in titled_columns
        and not _SECONDARY_DATE_TITLE.search(titles[date_columns[0]])
    )
    if components and not has_primary_date_column:
        texts = _join_date_components({key: cells[index] for key, index in components.items()})
        title = ""
    elif date_columns:
        texts = cells[date_columns[0]]
        title = titles[date_columns[0]]
    else:
        raise NotAotError(
            "no column holds dates.", remedy="Add one with the title date, written as 2020-01-31."
        )

    time_columns = [
        index for index, column in sample.items() if has_majority(column, is_time_of_day)
    ]
    if time_columns and not has_majority(texts.head(SAMPLE_ROW_COUNT), lambda text: ":" in text):
        texts_with_time = texts + " " + cells[time_columns[0]].str.strip()
        texts = texts.where(texts == "", texts_with_time)
    return DateCells(texts, title, date_columns + time_columns)


def _rank_date_columns(sample: pd.DataFrame, titles: Row, titled_columns: list[int]) -> list[int]:
    """Return the columns that hold dates, starting with the most likely observation date."""
    date_columns = []
    for index, column in sample.items():
        if index in titled_columns:
            has_dates = has_majority(column, is_date)
        else:
            has_dates = has_majority(column, is_evident_date)
            has_dates = has_dates and not _has_site_codes(titles[index], column)
        if has_dates:
            date_columns.append(index)

    def get_sort_key(index: int) -> tuple[bool, ...]:
        is_secondary = bool(_SECONDARY_DATE_TITLE.search(titles[index]))
        is_untitled = index not in titled_columns
        is_coarse = bool(re.search("month|period", titles[index].lower()))
        return is_secondary, is_untitled, is_coarse

    return sorted(date_columns, key=get_sort_key)


def _has_site_codes(title: str, cells: pd.Series) -> bool:
    """Return whether a column holds numeric site codes, which may look like 20200131."""
    has_site_title = bool(re.search("site|station|code", title.lower()))
    return has_site_title and has_majority(cells, str.isdecimal)


def _join_date_components(components: dict[str, pd.Series]) -> pd.Series:
    """Return dates such as 2020-1-31, 2020-1 or 2020031 from the columns of their components."""
    texts = {
        key: cells.str.strip().str.replace(r"\.\d*$", "", regex=True)  # 2020.0 is 2020.
        for key, cells in components.items()
    }
    if "month" in texts and "day" in texts:
        return texts["year"] + "-" + texts["month"] + "-" + texts["day"]
    if "day_of_year" in texts:
        return texts["year"] + texts["day_of_year"].str.zfill(3)
    if "month" in texts:
        return texts["year"] + "-" + texts["month"]
    # A day with no month is the day of the year.
    return texts["year"] + texts["day"].str.zfill(3)


def _find_date_components(titles: Sequence[str]) -> dict[str, int]:
    """Return the column of each date component, or {} unless there is a year and one other."""
    components = {
        key: index
        for key, pattern in DATE_COMPONENT_TITLES.items()
        for index, title in enumerate(titles)
        if re.fullmatch(pattern, title.lower())
    }
    return components if "year" in components and len(components) > 1 else {}


def _find_titled_date_columns(titles: Sequence[str]) -> list[int]:
    """Return the columns with a title such as "date" or "time"."""
    return [index for index, title in enumerate(titles) if _DATE_COLUMN_TITLE.fullmatch(title)]


def _find_date_titles(titles: Sequence[str]) -> list[int]:
    """Return the columns whose titles are dates, if the table has a column for each date."""
    indices = [index for index, title in enumerate(titles) if is_evident_date(title)]
    if len(indices) < _MIN_DATE_TITLE_COUNT or _find_titled_date_columns(titles):
        return []
    return indices


def _find_month_titles(titles: Sequence[str]) -> list[int]:
    """Return the columns whose titles are months, if the table has a column for each month."""
    indices = [index for index, title in enumerate(titles) if _MONTH_NAME.fullmatch(title)]
    return indices if len(indices) >= _MIN_DATE_TITLE_COUNT else []


def _find_band_names(titles: Sequence[str], date_columns: list[int]) -> dict[int, str]:
    """Return the text beside the date in each title, where Earth Engine puts the band's name."""
    matches = {index: find_date(titles[index]) for index in date_columns}
    return {index: match.remaining_text for index, match in matches.items() if match}


def _select_data_rows(rows: list[Row]) -> list[Row]:
    """Drop site metadata, and the row that pandas writes for the title of its index."""
    data_rows = []
    for row in rows:
        is_index_title = not any(row[1:]) and _DATE_COLUMN_TITLE.fullmatch(row[0])
        if not is_index_title and not classify_site_metadata_row(row[0]):
            data_rows.append(row)
    return data_rows


def _has_evident_date(row: Row) -> bool:
    return any(map(is_evident_date, row))


def _has_number(row: Row) -> bool:
    return any(map(is_number, row))


def _count_filled_cells(row: Row) -> int:
    return sum(map(bool, row))


def _find_last_filled_index(row: Row) -> int:
    return max((index for index, cell in enumerate(row) if cell), default=0)
