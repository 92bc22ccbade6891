"""Read delimited text and worksheets, with any separator and any preamble above the header."""

import csv
import gzip
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import MessageLike
from aerosolcast.sources.cell_parsing import find_line_number, normalise_text

MAX_TEXT_BYTES = 2_000_000_000
MAX_DECOMPRESSED_BYTES = 500_000_000  # Lower, since decompressed text is held in memory.
MAX_CELLS = 50_000_000

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Stands for bytes that are not valid UTF-8.
REPLACEMENT_CHARACTER = "\ufffd"

type Row = list[str]
# Takes a row and the next few non-empty rows, and returns whether the row is a header.
type HeaderPredicate = Callable[[Row, list[Row]], bool]

_SEPARATORS = ",;\t|"
_UTF16_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")

# The header must lie within this many bytes and rows of the start.
_HEAD_BYTES = 500_000
_HEAD_ROW_COUNT = 100
_LOOKAHEAD_ROW_COUNT = 6

# A row is part of a numeric grid if most of its first cells are decimals or fill values.
_GRID_VALUE = re.compile(r"-?\d*[.,]\d*|-?9{3,5}")
_GRID_SAMPLE_CELL_COUNT = 12
_MIN_GRID_VALUE_COUNT = 9
# The rows of a grid are long, so no more than this many are split.
_MAX_GRID_ROW_COUNT = 5


class _HeadRow(NamedTuple):
    """A non-empty row near the start of a text. `line_index` counts the lines before it."""

    line_index: int
    cells: Row


@dataclass(frozen=True)
class Sheet:
    """Delimited text whose header row has been located.

    Attributes:
        source: The file, or its content.
        separator: The character between cells.
        preamble: The bytes before the header row.
        titles: The cells of the header row.
        max_row_length: The largest number of cells in any of the first rows.
        name: The worksheet's name, or "" for a text file.
    """

    source: Path | bytes
    separator: str
    preamble: bytes
    titles: Row
    max_row_length: int
    name: str = ""

    def read_cells(self, columns: Sequence[int] | None = None) -> pd.DataFrame:
        """Return the rows below the header as text, labelled by line number and column index.

        Selecting `columns` is faster, and leaves the rest of each row unchecked.

        Raises:
            InputError: If the text is malformed, or has more than `MAX_CELLS` cells.
        """
        max_row_count = MAX_CELLS // len(columns or self.titles)
        cells = self._parse_csv(columns, max_row_count + 1)
        if len(cells) > max_row_count:
            raise InputError(
                f"too large: a table may have at most {MAX_CELLS:,} cells.", remedy="Split it."
            )
        cells.index += self._preamble_line_count + 1
        if columns is None:
            cells = self._drop_untitled_columns(cells)
        return cells.iloc[1:]

    @property
    def _preamble_line_count(self) -> int:
        return len(self.preamble.splitlines())

    def _parse_csv(self, columns: Sequence[int] | None, row_count: int) -> pd.DataFrame:
        """Return up to `row_count` rows as text, starting with the header row."""
        # One extra column receives the values of rows that are too long.
        column_count = self.max_row_length + 1 if columns is None else len(self.titles)
        try:
            with _open_binary(self.source) as file:
                file.seek(len(self.preamble))
                return pd.read_csv(
                    file,
                    sep=self.separator,
                    header=None,
                    names=range(column_count),
                    usecols=columns,
                    index_col=False,
                    nrows=row_count,
                    dtype=object,
                    na_filter=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    encoding_errors="replace",
                )
        except pd.errors.ParserError as error:
            # pandas gives the number of a line that is too long only in its message.
            if match := re.search(r"fields in line (\d+)", str(error)):
                line_number = self._preamble_line_count + int(match[1])
                raise self._make_long_row_error(line_number) from None
            raise InputError(
                f"not readable as CSV ({error}).", remedy="Check its quotes."
            ) from error

    def _drop_untitled_columns(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return `cells` up to the last column with a title. The later columns must be empty."""
        column_count = 1 + max(index for index, title in enumerate(self.titles) if title)
        for _, column in cells.iloc[:, column_count:].items():
            extra_values = [text for text in column.unique() if text.strip()]
            if extra_values:
                raise self._make_long_row_error(find_line_number(column, extra_values[0]))
        return cells.iloc[:, :column_count]

    def _make_long_row_error(self, line_number: int) -> InputError:
        return InputError(
            f"line {line_number}: there are more values than columns.",
            remedy="Give every column a title, and quote any value that contains "
            f"{self.separator!r}.",
        )


class DelimitedText:
    """The text of a file or worksheet, whose separator and header row are not yet known.

    Attributes:
        source: The file, or its content.
        name: The worksheet's name, or "" for a text file.
        head: The first bytes of the text.
    """

    def __init__(self, source: Path | bytes, name: str = "") -> None:
        with _open_binary(source) as file:
            self.head = file.read(_HEAD_BYTES)
        if self.head.startswith(_UTF16_BYTE_ORDER_MARKS):
            raise make_encoding_error()
        self.source = source
        self.name = name
        self._lines = self.head.splitlines(keepends=True)
        self._rows_by_separator = {
            separator: _split_head_rows(self._lines, separator) for separator in _SEPARATORS
        }

    def find_sheet(self, *predicates: HeaderPredicate) -> Sheet | None:
        """Return the table below the first row that satisfies a predicate, or None.

        The predicates are tried in order. The separator is the one that gives the most columns.
        """
        for is_header in predicates:
            candidates = (self._find_header(is_header, separator) for separator in _SEPARATORS)
            sheets = [sheet for sheet in candidates if sheet is not None]
            if sheets:
                return max(sheets, key=lambda sheet: len(sheet.titles))
        return None

    def _find_header(self, is_header: HeaderPredicate, separator: str) -> Sheet | None:
        rows = self._rows_by_separator[separator]
        for index, (line_index, titles) in enumerate(rows):
            next_rows = [row.cells for row in rows[index + 1 : index + 1 + _LOOKAHEAD_ROW_COUNT]]
            if len(titles) > 1 and is_header(titles, next_rows):
                preamble = b"".join(self._lines[:line_index])
                max_row_length = max(len(row.cells) for row in rows)
                return Sheet(self.source, separator, preamble, titles, max_row_length, self.name)
            if _is_grid_row(titles):
                break
        return None


def open_delimited_texts(path: Path) -> list[DelimitedText]:
    """Return the text of a plain or gzipped file, or that of each visible sheet of a workbook."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _read_worksheets(path)
    if suffix == ".gz":
        with gzip.open(path) as file:
            content = file.read(MAX_DECOMPRESSED_BYTES + 1)
        _check_byte_count(len(content), MAX_DECOMPRESSED_BYTES)
        return [DelimitedText(content)]
    _check_byte_count(path.stat().st_size, MAX_TEXT_BYTES)
    return [DelimitedText(path)]


def make_encoding_error() -> InputError:
    """Return the error for text in another encoding than UTF-8."""
    return InputError("it is not UTF-8 text.", remedy='Save it as "CSV UTF-8".')


def add_location(error: InputError, location: MessageLike, path: object = None) -> InputError:
    """Return an error like `error`, whose cause starts with a `location` such as "line 3"."""
    return InputError(t"{location}: {error.cause}", path=path, remedy=error.remedy)


def _open_binary(source: Path | bytes) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _check_byte_count(byte_count: int, limit: int) -> None:
    if byte_count > limit:
        raise InputError(
            f"too large: a table in this format may hold at most {limit:,} bytes of text.",
            remedy="Split it.",
        )


def _read_worksheets(path: Path) -> list[DelimitedText]:
    """Convert each visible sheet to CSV, in which dates are written year first."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    _check_byte_count(byte_count, MAX_DECOMPRESSED_BYTES)

    texts = []
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        workbook = load_workbook(file, read_only=True, data_only=True)
        for worksheet in workbook.worksheets:
            if worksheet.sheet_state != "visible":
                continue
            worksheet.reset_dimensions()  # Some programs store incorrect dimensions.
            rows: Iterable[Any] = worksheet.iter_rows(values_only=True)
            buffer = io.StringIO()
            csv.writer(buffer).writerows(rows)
            texts.append(DelimitedText(buffer.getvalue().encode(), worksheet.title))
    return texts


def _split_head_rows(lines: list[bytes], separator: str) -> list[_HeadRow]:
    """Return the first non-empty rows of `lines`, split at `separator`."""
    decoded_lines = (line.decode("utf-8-sig", errors="replace") for line in lines)
    reader = csv.reader(decoded_lines, delimiter=separator, skipinitialspace=True)
    rows = []
    line_index = 0
    grid_row_count = 0
    # The rows before a syntax error can still hold the header, and `read_cells` reports the error.
    with suppress(csv.Error):
        for raw_cells in islice(reader, _HEAD_ROW_COUNT):
            cells = [normalise_text(cell) for cell in raw_cells]
            if any(cells):
                rows.append(_HeadRow(line_index, cells))
            line_index = reader.line_num
            if _is_grid_row(cells):
                grid_row_count += 1
            if grid_row_count >= _MAX_GRID_ROW_COUNT:
                break
    return rows


def _is_grid_row(row: Row) -> bool:
    """Return whether a row looks like part of a numeric grid, below which no header follows."""
    sample = row[:_GRID_SAMPLE_CELL_COUNT]
    return sum(bool(_GRID_VALUE.fullmatch(cell)) for cell in sample) >= _MIN_GRID_VALUE_COUNT
