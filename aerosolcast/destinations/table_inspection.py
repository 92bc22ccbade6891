"""Identifies an existing table by its columns: CSV, xlsx, GeoPackage and GeoJSON."""

import csv
import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from aerosolcast.destinations import kinds
from aerosolcast.destinations.kinds import FOREIGN, ExistingOutput, OutputKind

_MAX_CSV_CHARACTERS = 2**16  # Enough for the header and the first row.

# Each kind of table starts with fixed columns. A column that matches no pattern is a user's.
_LEADING_COLUMN_COUNT = 4
_FORECAST_TABLE_START = ["place", "time", "last_day", "kind"]
FORECAST_FIELD_PATTERN = re.compile(
    r"optical_thickness(_p\d\d)?|coverage|anomaly|threshold|range_from|simulated|category"
    r"|((normal_)?exceedance_probability|expected_share_exceeding)(_[\d.e+-]+)?"
    r"|normal(_lower|_upper)?|probability_(below|near|above)_normal|lat|lon|cadence|quantity|issued"
)
_SCORES_TABLE_START = ["lead", "season", "place", "pairs"]
_SCORES_COLUMN_PATTERN = re.compile(
    r"(rmse|bias)(_low|_high|_vs_satellite)?|mae|anomaly_correlation|within_envelope|range_pairs"
    r"|pinball_loss|coverage_\d\d|cosine_similarity|euclidean_distance"
    r"|ranked_probability_skill_score|(share_below|baseline|skill|event_pairs|brier|satellite)_.+"
)


def inspect_csv(path: Path) -> ExistingOutput:
    """Identify a CSV file from its header and its first row."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = file.read(_MAX_CSV_CHARACTERS).splitlines(keepends=True)
    return _identify_table(csv.reader(lines))


def inspect_workbook(path: Path) -> ExistingOutput:
    """Identify an xlsx workbook. Any further sheet is a user's addition."""
    import openpyxl

    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True)) as workbook:
        expected_sheets = (kinds.TABLE_SHEET, kinds.ABOUT_SHEET)
        additions = [f"sheet {name}" for name in workbook.sheetnames if name not in expected_sheets]
        return _identify_table(workbook[kinds.TABLE_SHEET].iter_rows(values_only=True), additions)


def inspect_geopackage(path: Path) -> ExistingOutput:
    """Identify a GeoPackage. Any further layer, except QGIS's styles, is a user's addition."""
    # `gpkg_contents` also lists raster layers, which pyogrio does not see.
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        layers = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")]
    expected_layers = (kinds.FEATURE_LAYER, kinds.QGIS_STYLES_TABLE)
    additions = [f"layer {name}" for name in layers if name not in expected_layers]
    return inspect_features(path, additions)


def inspect_features(path: Path, additions: Sequence[str] = ()) -> ExistingOutput:
    """Identify the feature layer of a GeoPackage or GeoJSON file from its first feature."""
    import pyogrio

    metadata, *_, columns = pyogrio.raw.read(
        path, layer=kinds.FEATURE_LAYER, read_geometry=False, max_features=1
    )
    first_row = [column[0] for column in columns]
    return _identify_table([metadata["fields"], first_row], additions)


def _identify_table(rows: Iterable[Sequence[Any]], additions: Sequence[str] = ()) -> ExistingOutput:
    """Identify a table from its first two rows. Unknown columns are added to `additions`."""
    header, first_row = islice(rows, 2)
    column_names = [str(name) for name in header]
    leading_names = column_names[:_LEADING_COLUMN_COUNT]
    other_names = column_names[_LEADING_COLUMN_COUNT:]
    if leading_names == _FORECAST_TABLE_START:
        has_history = first_row[column_names.index("kind")] != "forecast"
        kind = OutputKind.SERIES if has_history else OutputKind.FORECAST
        column_pattern = FORECAST_FIELD_PATTERN
    elif leading_names == _SCORES_TABLE_START:
        kind = OutputKind.SCORES
        column_pattern = _SCORES_COLUMN_PATTERN
    else:
        return FOREIGN
    added_columns = [name for name in other_names if not column_pattern.fullmatch(name)]
    return ExistingOutput(kind, [*additions, *(f"column {name}" for name in added_columns)])
