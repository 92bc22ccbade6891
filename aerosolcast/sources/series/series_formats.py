"""Choose the time series reader for a file, a dataset or a pandas object.

The readers are imported on first use, so that reading gridded files does not load them.
"""

from pathlib import Path

import pandas as pd
import xarray as xr

from aerosolcast.sources.column_titles import has_labelled_index
from aerosolcast.sources.readers.containers import (
    ARRAY_SIGNATURES,
    Container,
    open_container,
    read_signature,
)
from aerosolcast.sources.stack import NotAotError, ReadOptions, Stack

type PandasTable = pd.Series | pd.DataFrame

_AERONET_SUFFIX_STEMS = (".lev", ".oneill_lev", ".oneill_", ".tot_lev", ".tot")
_AERONET_LEVELS = ("10", "15", "20")
# The suffixes of text files and workbooks that may hold a series, in lower case.
SUFFIXES = (
    *(stem + level for stem in _AERONET_SUFFIX_STEMS for level in _AERONET_LEVELS),
    *(".csv", ".csv.gz", ".tsv", ".txt", ".xlsx", ".xlsm"),
)


def scan_series(
    source: Path | xr.Dataset | Container, name: str, options: ReadOptions
) -> Stack | None:
    """Return daily or coarser means at sites, or None if `source` holds no time series.

    All values are loaded, as `reader.values` of the stack, with shape (time, site). A table whose
    positions are the cells of a regular grid gives a stack on that grid.
    """
    if (
        isinstance(source, Path)
        and source.is_file()
        and read_signature(source) not in ARRAY_SIGNATURES
    ):
        return _scan_text_file(source, name, options)

    from aerosolcast.sources.series.cf_timeseries import scan_cf_timeseries

    with open_container(source) as container:
        return scan_cf_timeseries(container, name, Path(name).name, options)


def scan_pandas(table: PandasTable, name: str, options: ReadOptions) -> Stack:
    """Read a Series or DataFrame as CSV, so that its columns mean the same as in a file."""
    from aerosolcast.sources.delimited_text import DelimitedText
    from aerosolcast.sources.series.plain_tables import scan_table

    frame = table.to_frame(table.name or "aod") if isinstance(table, pd.Series) else table
    content = frame.to_csv(index=has_labelled_index(frame)).encode()
    stack = scan_table([DelimitedText(content)], name, options)
    if stack is None:
        raise NotAotError(
            "it holds no dated values.", remedy="Give it dates as its index, or in a column `date`."
        )
    return stack


def _scan_text_file(path: Path, name: str, options: ReadOptions) -> Stack | None:
    """Read delimited text or a workbook as an AERONET file, or else as a plain table."""
    from aerosolcast.sources.delimited_text import open_delimited_texts
    from aerosolcast.sources.series.aeronet_files import scan_aeronet
    from aerosolcast.sources.series.plain_tables import scan_table

    texts = open_delimited_texts(path)
    for text in texts:
        stack = scan_aeronet(text, name, options)
        if stack is not None:
            return stack
    return scan_table(texts, name, options)
