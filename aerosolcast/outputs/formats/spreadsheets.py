"""Writers of CSV files and Excel workbooks, in which no text can run as a formula."""

import io
from pathlib import Path
from typing import IO, Any

import pandas as pd

from aerosolcast.core.errors import OutputError
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import ABOUT_SHEET, TABLE_SHEET

# A cell can start at the start of a text, or after a character at which the spreadsheets of some
# locales split a row. An apostrophe there stops what follows from running as a formula.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA_AHEAD = r"(?=[\s\"]*[=+\-@])"

_COORDINATE_COLUMNS = ("lat", "lon")  # These need more significant digits than AOT does.
_PERCENT_COLUMN_WORDS = frozenset({"probability", "share", "coverage"})

_MAX_SHEET_ROWS = 2**20 - 1  # Excel's limit, less the header.
_DECIMAL_PLACES = 5
# Column widths, in characters.
_NUMBER_WIDTH = 10
_COLUMN_PADDING = 4
_MAX_COLUMN_WIDTH = 50


def write_table(table: pd.DataFrame, destination: Destination) -> Path:
    """Write `table` as .csv or .xlsx, and return its path."""
    if destination.suffix == ".xlsx":
        return _write_workbook(table, destination)
    # Without a byte-order mark, Excel misreads UTF-8.
    encoding = "ascii" if _is_ascii(table) else "utf-8-sig"
    with (
        destination.write_atomically() as temporary_path,
        temporary_path.open("w", encoding=encoding, newline="") as file,
    ):
        write_csv(table, file)
    return destination.path


def write_csv(table: pd.DataFrame, file: IO[str]) -> None:
    """Write `table` to an open text file, with formula-like text escaped."""
    table = table.copy(deep=False)
    # Each distinct value is formatted once, since a place's name and position repeat in many rows.
    for name in _list_text_columns(table):
        texts = pd.Series(table[name].dropna().unique(), dtype=object)
        escaped_texts = _escape_formulas(texts.astype(str))
        table[name] = table[name].map(dict(zip(texts, escaped_texts, strict=True)))
    for name in table.columns.intersection(_COORDINATE_COLUMNS):
        labels = {degrees: f"{degrees:.8g}" for degrees in table[name].dropna().unique()}
        table[name] = table[name].map(labels)
    table.to_csv(
        file, index=False, float_format="%.5g", date_format="%Y-%m-%d", lineterminator="\n"
    )


def unescape_formulas(texts: pd.Series) -> pd.Series:
    """Remove the apostrophes that `write_csv` inserts."""
    return texts.str.replace(f"{_CELL_START}'{_FORMULA_AHEAD}", r"\1", regex=True)


def _escape_formulas(texts: pd.Series) -> pd.Series:
    return texts.str.replace(f"{_CELL_START}{_FORMULA_AHEAD}", r"\1'", regex=True)


def _list_text_columns(table: pd.DataFrame) -> list[Any]:
    return [name for name, dtype in table.dtypes.items() if dtype.kind in "OUT"]


def _is_ascii(table: pd.DataFrame) -> bool:
    texts = list(table.columns)
    for name in _list_text_columns(table):
        texts.extend(table[name].unique())
    return all(str(text).isascii() for text in texts)


def _write_workbook(table: pd.DataFrame, destination: Destination) -> Path:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if len(table) > _MAX_SHEET_ROWS:
        raise OutputError(
            f"a sheet holds {_MAX_SHEET_ROWS:,} rows, and this table has {len(table):,}.",
            path=destination.path,
            remedy="End the name in .csv.",
        )
    with destination.write_atomically() as temporary_path:
        buffer = io.BytesIO()
        options = {
            "constant_memory": True,
            "tmpdir": temporary_path.parent,
            "nan_inf_to_errors": True,
        }
        workbook = Workbook(buffer, options)
        _add_table_sheet(workbook, table)
        _add_about_sheet(workbook, table)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # XlsxWriter wraps the original OSError.
        temporary_path.write_bytes(buffer.getvalue())
    return destination.path


def _add_table_sheet(workbook: Any, table: pd.DataFrame) -> None:
    """Add the table, with a frozen header and filters."""
    sheet = workbook.add_worksheet(TABLE_SHEET)
    _write_header(workbook, sheet, table)
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(table), len(table.columns) - 1)
    for row_index, row in enumerate(table.itertuples(index=False), start=1):
        for column_index, value in enumerate(row):
            if pd.isna(value) or value == "":
                continue
            if isinstance(value, str):  # `write` would store a text such as "=1+1" as a formula.
                sheet.write_string(row_index, column_index, value)
            elif isinstance(value, float):
                sheet.write(row_index, column_index, round(value, _DECIMAL_PLACES))
            else:
                sheet.write(row_index, column_index, value)


def _write_header(workbook: Any, sheet: Any, table: pd.DataFrame) -> None:
    """Write each column's name, and set its width and number format."""
    bold_format = workbook.add_format({"bold": True})
    text_columns = _list_text_columns(table)
    for index, (name, column) in enumerate(table.items()):
        if name in text_columns:
            content_width = max((len(str(text)) for text in column.unique()), default=0)
            number_format = "@"  # Excel's code for text.
        else:
            content_width = _NUMBER_WIDTH
            number_format = _choose_number_format(str(name), column.dtype)
        width = min(max(content_width, len(str(name))) + _COLUMN_PADDING, _MAX_COLUMN_WIDTH)
        sheet.set_column(index, index, width, workbook.add_format({"num_format": number_format}))
        sheet.write_string(0, index, str(name), bold_format)


def _add_about_sheet(workbook: Any, table: pd.DataFrame) -> None:
    """Add a sheet with the credit line and notes in `table.attrs`, if it has any."""
    texts = [text for text in table.attrs.values() if text and isinstance(text, str)]
    if not texts:
        return
    sheet = workbook.add_worksheet(ABOUT_SHEET)
    for row_index, text in enumerate(texts):
        sheet.write_string(row_index, 0, text)


def _choose_number_format(column_name: str, dtype: Any) -> str:
    if dtype.kind == "M":
        return "yyyy-mm-dd"
    if dtype.kind != "f":
        return "General"
    is_percent = not _PERCENT_COLUMN_WORDS.isdisjoint(column_name.split("_"))
    return "0%" if is_percent else "0.000"
