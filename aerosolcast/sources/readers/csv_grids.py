"""Read a map from NEO's CSV, CSV.gz and SS.CSV formats, also after a spreadsheet has saved it.

A labelled grid (SS.CSV) has a header row of longitudes and a first column of latitudes. An
unlabelled grid has only values.
"""

import csv
import gzip
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.errors import InputError
from aerosolcast.core.longitude import FULL_CIRCLE
from aerosolcast.sources.catalog import Product, identify_product
from aerosolcast.sources.cell_parsing import parse_number
from aerosolcast.sources.readers.containers import read_signature
from aerosolcast.sources.readers.dates import assign_timestamps, find_file_date
from aerosolcast.sources.readers.georeferencing import (
    Reordering,
    georeference_by_convention,
    georeference_from_centres,
)
from aerosolcast.sources.readers.packing import Packing, ZeroPolicy
from aerosolcast.sources.readers.quantities import (
    build_stack_attrs,
    find_quantity_in_file_name,
    make_unidentified_error,
    mentions_aot,
    reject_other_quantity,
)
from aerosolcast.sources.stack import Frame, NotAotError, ReadOptions, Stack

GZIP_SIGNATURE = b"\x1f\x8b"
MAX_TABLE_BYTES = 256_000_000

_ENCODING_ERROR = 1e-3  # In AOT: values may be rounded to three decimals.
_CORNER_LABEL_PATTERN = re.compile(r"lat\w* ?\W ?lon\w*", re.IGNORECASE)
# The corner label, followed by a number.
_HEADER_START_PATTERN = re.compile(rf'(?i)"?({_CORNER_LABEL_PATTERN.pattern})"?[,;|\s"]+[-−(]?\d')
# NEO's fill value, 99999, is the only number large enough to have a thousands separator.
_FORMATTED_FILL_PATTERN = re.compile(r"99\D999([.,]0*)?")
_MISSING_TEXTS = {"", "na", "n/a", "#n/a"}
_DELIMITERS = "\t;|,"  # In order of precedence: a comma may be a decimal mark.
_PROBE_BYTES = 65_536
_PROBE_LINE_COUNT = 20
_MAX_FIRST_CELL_LENGTH = 64
_MIN_INCREASING_FRACTION = 0.8  # Of the steps between a header's longitudes.


class _Row(NamedTuple):
    """One line of the file. Its cells are parsed on demand."""

    line_number: int
    text: str
    delimiter: str

    @property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([self.text], delimiter=self.delimiter))]

    @property
    def first_cell(self) -> str:
        """The first cell, without parsing the rest of the line."""
        return self._replace(text=self.text[:_MAX_FIRST_CELL_LENGTH]).cells[0]

    @property
    def is_blank(self) -> bool:
        return not self.text.strip(',;|\t "')

    @property
    def is_grid_row(self) -> bool:
        """Whether it is a header or mostly numbers, so that a bad cell is reported, not skipped."""
        cells = self.cells
        non_empty_cells = [cell for cell in cells if cell]
        if len(non_empty_cells) > 2 and _CORNER_LABEL_PATTERN.fullmatch(non_empty_cells[0]):
            return True
        number_count = sum(_parse_cell(cell) is not None for cell in non_empty_cells)
        return number_count > len(non_empty_cells) / 2 and len(cells) > 2

    @property
    def is_header(self) -> bool:
        """Whether it is a corner label and then longitudes, which increase as AOT does not."""
        if _CORNER_LABEL_PATTERN.fullmatch(self.first_cell):
            return True
        corner, *others = map(_parse_cell, self.cells)
        if corner is not None and not math.isnan(corner):
            return False
        numbers = [number for number in others if number is not None and not math.isnan(number)]
        return len(numbers) > 1 and bool((np.diff(numbers) > 0).mean() > _MIN_INCREASING_FRACTION)

    def parse_cells(self, cells: Sequence[str], *, is_coordinate: bool = False) -> Float64Array:
        """Return some of this row's `cells` as numbers, or raise `InputError` for a bad one.

        A missing value is NaN, which is an error in a coordinate.
        """
        with suppress(ValueError):  # The fast path, for plain numbers.
            values = np.array(cells, np.float64)
            if np.isfinite(values).all():
                return values
        numbers = [_parse_cell(cell) for cell in cells]
        for cell, number in zip(cells, numbers, strict=True):
            if number is None or (is_coordinate and math.isnan(number)):
                expected = "degrees" if is_coordinate else "a number, or 99999 for missing"
                raise InputError(
                    f"line {self.line_number} has the cell {cell[:40]!r}.",
                    remedy=f"Replace it with {expected}.",
                )
        return np.array(numbers)


@dataclass(frozen=True, eq=False)
class _CsvGridReader:
    """Reads the single frame of a CSV grid.

    Attributes:
        label_count: The number of header rows, and of latitude columns: 0 or 1.
        cell_count: The number of cells in a row, including its latitude.
    """

    path: Path
    label_count: int
    cell_count: int
    packing: Packing
    georeference: Reordering

    def __call__(self, indices: Sequence[int]) -> Iterator[Frame]:
        rows = _read_grid_rows(self.path)[self.label_count :]
        stored = np.empty((len(rows), self.cell_count - self.label_count), np.float32)
        for row_index, row in enumerate(rows):
            cells = row.cells
            if len(cells) < self.cell_count or any(cells[self.cell_count :]):
                raise ValueError(
                    f"line {row.line_number} has {len(cells)} cells, not {self.cell_count}"
                )
            stored[row_index] = row.parse_cells(cells[self.label_count : self.cell_count])
        yield self.georeference.build_frame(self.packing.unpack(stored))


def is_labelled_grid(path: Path) -> bool:
    """Return whether a text file starts with a corner label and longitudes, as no series does."""
    with path.open("rb") as file:
        text = file.read(_PROBE_BYTES).decode("utf-8-sig", errors="replace")
    return any(map(_HEADER_START_PATTERN.match, text.splitlines()[:_PROBE_LINE_COUNT]))


def scan_csv_grid(path: Path, options: ReadOptions) -> Stack:
    """Return the stack of a CSV file that holds one map."""
    product = options.product or identify_product([path.name])
    rows = _read_grid_rows(path)
    if len(rows) < 2:
        raise NotAotError(
            "it holds no grid of numbers, and no column of dates.",
            remedy="Give a map as rows of numbers, or a series with a header, a column of dates "
            "and a column of AOT.",
        )
    if not (product or options.scale or options.variable or mentions_aot(path.name)):
        raise make_unidentified_error()
    product = product or Product()
    variable = find_quantity_in_file_name(path.name)
    reject_other_quantity(variable, {}, product, options)

    if rows[0].is_header:
        label_count = 1
        georeference, cell_count = _georeference_labelled_rows(rows)
    else:
        label_count = 0
        georeference, cell_count = _georeference_unlabelled_rows(rows, product, options)
    file_date = find_file_date(path.name, {})
    timestamps, cadence = assign_timestamps(1, file_date, product.cadence, options)
    packing = Packing.from_attrs(
        {}, product, options, name=str(path), zero_policy=ZeroPolicy.MISSING_IF_ISOLATED_OR_ALL
    )
    return Stack(
        name=str(path),
        product=product,
        grid=georeference.grid,
        timestamps=timestamps,
        cadence=cadence,
        reader=_CsvGridReader(path, label_count, cell_count, packing, georeference),
        encoding_error=_ENCODING_ERROR,
        attrs=build_stack_attrs(variable, {}, {}, product),
    )


def _georeference_labelled_rows(rows: list[_Row]) -> tuple[Reordering, int]:
    """Return the georeference from the labels, and the number of cells in a row."""
    header, *data_rows = rows
    lat = np.concatenate(
        [row.parse_cells([row.first_cell], is_coordinate=True) for row in data_rows]
    )
    header_cells = header.cells
    cell_count = _count_cells_before_blanks(header_cells)
    lon = header.parse_cells(header_cells[1:cell_count], is_coordinate=True)

    # A global grid's last longitudes may be blank. They are restored if the others fit.
    global_col_count = 2 * len(data_rows)
    global_step = FULL_CIRCLE / global_col_count
    has_blank_end = cell_count < global_col_count + 1 <= len(header_cells)
    if has_blank_end and np.allclose(np.diff(lon), global_step):
        blank_count = global_col_count + 1 - cell_count
    else:
        blank_count = 0
    lon = np.append(lon, lon[-1] + global_step * np.arange(1, blank_count + 1))
    return georeference_from_centres(lat, lon), cell_count + blank_count


def _georeference_unlabelled_rows(
    rows: list[_Row], product: Product, options: ReadOptions
) -> tuple[Reordering, int]:
    """Return the georeference by convention, and the number of cells in a row."""
    first_cells = rows[0].cells
    rows[0].parse_cells(first_cells)  # Report a bad cell before any error about the shape.
    cell_count = _count_cells_before_blanks(first_cells)
    # Blank cells at the end of a global grid's row are missing values, not stray delimiters.
    global_col_count = 2 * len(rows)
    if cell_count < global_col_count <= len(first_cells):
        cell_count = global_col_count
    return georeference_by_convention(len(rows), cell_count, product.imagery, options), cell_count


def _count_cells_before_blanks(cells: list[str]) -> int:
    """Return the number of cells up to the last non-empty one, and at least 1."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=1)


def _read_grid_rows(path: Path) -> list[_Row]:
    """Return the rows of the grid, without the titles, totals, notes and blank rows around it."""
    all_rows = _split_rows(_read_text(path))
    rows = _strip_non_grid_rows([row for row in all_rows if not row.is_blank])
    if not rows:
        return rows
    if rows[0].is_header:
        while len(rows) > 1 and rows[-1].first_cell.isalpha():  # Such as "Total".
            rows.pop()
        return rows
    # Where 99999 was replaced by blanks, the rows of polar night are blank but part of the grid.
    rows_with_blanks = sorted([*rows, *(row for row in all_rows if row.is_blank)])
    blanks_complete_globe = len(rows) < len(rows_with_blanks) == len(rows[0].cells) / 2
    if blanks_complete_globe and any(row.cells[-1] for row in rows):
        return rows_with_blanks
    return rows


def _read_text(path: Path) -> str:
    is_gzip = read_signature(path).startswith(GZIP_SIGNATURE)
    with gzip.open(path) if is_gzip else path.open("rb") as file:
        content = file.read(MAX_TABLE_BYTES + 1)
    if len(content) > MAX_TABLE_BYTES:
        raise InputError(
            f"too large: the limit of a table is {MAX_TABLE_BYTES:,} bytes.", remedy="Use GeoTIFF."
        )
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text[:100]:  # As in UTF-16.
        raise InputError("it is not UTF-8 text.", remedy="Save it as CSV UTF-8.")
    return text


def _split_rows(text: str) -> list[_Row]:
    """Return the non-empty lines, with the delimiter of the middle one, which is no title."""
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if not lines:
        return []
    _, middle_line = lines[len(lines) // 2]
    delimiter = next((delimiter for delimiter in _DELIMITERS if delimiter in middle_line), " ")
    return [_Row(number, line, delimiter) for number, line in lines]


def _strip_non_grid_rows(rows: list[_Row]) -> list[_Row]:
    """Return the rows from the first grid row to the last."""
    start, stop = 0, len(rows)
    while start < stop and not rows[start].is_grid_row:
        start += 1
    while start < stop and not rows[stop - 1].is_grid_row:
        stop -= 1
    return rows[start:stop]


def _parse_cell(cell: str) -> float | None:
    """Return a cell's number, NaN if it is missing, or None if it is text."""
    if _FORMATTED_FILL_PATTERN.fullmatch(cell):
        return np.nan
    return parse_number(cell, _MISSING_TEXTS)
