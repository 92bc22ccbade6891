"""Read plain tables of dated values, including Giovanni's CSV.

A long table states a site name or a position in each row. A wide table has a column for each site.
"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from aerosolcast.core.calendar import DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import Space
from aerosolcast.core.messages import Option, format_list
from aerosolcast.sources.catalog import Product, identify_product
from aerosolcast.sources.cell_parsing import deduplicate_names, parse_number_column
from aerosolcast.sources.column_titles import (
    COORDINATE_ROLES,
    get_position_columns,
    has_coordinate_columns,
)
from aerosolcast.sources.delimited_text import DelimitedText, Row, Sheet
from aerosolcast.sources.readers.containers import Container
from aerosolcast.sources.readers.product_identification import identify_product_and_variable
from aerosolcast.sources.readers.quantities import (
    build_stack_attrs,
    describe_other_quantity,
    find_quantity_in_file_name,
    mentions_aot,
)
from aerosolcast.sources.series import aeronet_files, column_roles, giovanni, headers
from aerosolcast.sources.series.measurements import (
    IndexArray,
    Measurements,
    build_sites,
    group_rows_by_site,
    map_to_regular_grid,
)
from aerosolcast.sources.series.rows import parse_labels, parse_positions, select_dated_rows
from aerosolcast.sources.series.table_values import FloatArray, decode_table_values
from aerosolcast.sources.stack import NotAotError, ReadOptions, Stack, reject_forecast

# A table has no global attributes and no coordinate variables.
_EMPTY_CONTAINER = Container({}, {})
# The positions of a wide table's sites must be within this many rows of its header.
_MAX_SITE_METADATA_ROW_COUNT = 5


class _Table:
    """The dated rows of one sheet, and the role of each column.

    Attributes:
        cells: The text of the rows, labelled by line number and column index.
        timestamps: The time of each row.
        cadence: Monthly if no date has a day, and otherwise None.
        titles: The title of each column. Repetitions are numbered, as in "aod.1".
        repeated_titles: The titles that the header has more than once.
        site_metadata_rows: The rows in which a wide table gives each site's "latitude",
            "longitude" or "elevation".
        position_columns: The latitude and longitude columns, or an empty list.
        site_column: The column of site names, or None.
        value_columns: The index of each column of measurements, by title.
    """

    def __init__(self, sheet: Sheet, date_order: str | None) -> None:
        cells, header = headers.unpivot_date_columns(sheet.read_cells(), sheet.titles)
        if cells.empty:
            raise InputError(
                "it has a header but no rows.", remedy="Export it again, for a longer date range."
            )
        self.repeated_titles = {title for title, count in Counter(header).items() if count > 1}
        self.titles = _normalise_titles(header)

        first_labels = cells[0].head(_MAX_SITE_METADATA_ROW_COUNT)
        roles_by_line = first_labels.map(headers.classify_site_metadata_row).dropna()
        self.site_metadata_rows = {role: cells.loc[line] for line, role in roles_by_line.items()}
        cells = cells.drop(roles_by_line.index)

        date_cells = headers.extract_date_cells(cells, self.titles)
        self.position_columns = []
        if has_coordinate_columns(self.titles):
            self.position_columns = get_position_columns(self.titles)
        reserved_columns = date_cells.columns + self.position_columns
        numeric_columns = column_roles.find_value_columns(cells, self.titles, reserved_columns)
        self.cells, self.timestamps, self.cadence = select_dated_rows(
            cells, date_cells.texts, date_cells.title, numeric_columns, date_order
        )
        self.site_column = column_roles.find_site_column(
            self.cells, self.titles, reserved_columns, self.timestamps
        )
        self.value_columns = {
            self.titles[index]: index for index in numeric_columns if index != self.site_column
        }

    @property
    def is_long(self) -> bool:
        """Whether each row states its site, by name or by position."""
        return self.site_column is not None or bool(self.position_columns)

    def get_column(self, title: str) -> pd.Series:
        """Return the text of the column with this title."""
        return self.cells[self.titles.index(title)]

    def filter_rows(self, mask: npt.NDArray[np.bool_]) -> None:
        """Keep only the rows where `mask` is true, in place."""
        self.cells = self.cells[mask]
        self.timestamps = self.timestamps[mask]


class _AotSelection(NamedTuple):
    """The columns that hold a table's AOT.

    Attributes:
        product: The product that the table was identified as.
        titles: The columns. It is empty if AOT must be interpolated to 550 nm from other channels.
        attrs: The attributes of the stack.
    """

    product: Product
    titles: list[str]
    attrs: dict[str, Any]


def scan_table(texts: list[DelimitedText], name: str, options: ReadOptions) -> Stack | None:
    """Return the series in a table, or None if no text has a header with dates.

    Args:
        texts: The text of a file, or that of each sheet of a workbook.
        name: The input's path or label.
        options: What the user has stated about the input.
    """
    sheet = _select_sheet(texts, name, options)
    if sheet is None:
        return None
    table = _Table(sheet, options.date_order)
    metadata = giovanni.parse_preamble(sheet)
    if not table.value_columns:
        raise NotAotError(
            "it has dates, but no column of numbers.", remedy="Add one with the title aod."
        )

    column_attrs = giovanni.get_column_attrs(metadata, len(table.value_columns) == 1)
    selection = _filter_by_quantity(table, column_attrs, name, options)
    if selection is None:
        context = f"{Path(name).name} {sheet.name} {sheet.preamble.decode('latin-1')}"
        selection = _select_aot_columns(table, column_attrs, mentions_aot(context), name, options)
    if selection.titles:
        values = _decode_columns(table, selection, column_attrs, name, options)
    else:
        values = _interpolate_channels(table, name, options)

    stated_position = giovanni.find_position(metadata)
    if table.is_long:
        location_indices, space = _locate_rows(table)
    else:
        location_indices, space = _locate_columns(table, selection.titles, stated_position)
    attrs = selection.attrs
    if "simulated" in table.titles and (table.get_column("simulated").str.lower() == "true").any():
        attrs = attrs | {"simulated": "true"}
    _warn_of_duplicate_rows(table.timestamps, location_indices, name, options)

    measurements = Measurements(table.timestamps[:, None], location_indices, values, space)
    return measurements.to_stack(name, selection.product, table.cadence, attrs)


def _select_sheet(texts: list[DelimitedText], name: str, options: ReadOptions) -> Sheet | None:
    """Return the first table with dates, preferring those that mention AOT, or None."""
    predicates = (headers.is_header_with_date_title, headers.is_header_without_date_title)
    sheets = [sheet for text in texts if (sheet := text.find_sheet(*predicates))]
    if not sheets:
        if any(text.find_sheet(headers.is_data_row) for text in texts):
            raise NotAotError(
                "it has no header.", remedy="Start it with a row of titles, such as date,aod."
            )
        return None

    sheets.sort(key=lambda sheet: not any(map(mentions_aot, [sheet.name, *sheet.titles])))
    selected_sheet, *ignored_sheets = sheets
    reject_forecast(set(selected_sheet.titles))
    if ignored_sheets:
        ignored_names = format_list(sheet.name for sheet in ignored_sheets)
        options.warn_once(
            name,
            f"read the sheet {selected_sheet.name!r}, and ignored {ignored_names}. "
            "To read another, save it as a separate file.",
        )
    return selected_sheet


def _normalise_titles(header: Row) -> Row:
    """Expand bare wavelengths, and number repetitions as pandas does. Empty titles stay empty."""
    expanded_titles = column_roles.expand_wavelength_titles(header)
    distinct_titles = deduplicate_names(expanded_titles, "{}.{}", first_number=1)
    return [
        title if original else "" for original, title in zip(header, distinct_titles, strict=True)
    ]


def _filter_by_quantity(
    table: _Table, column_attrs: dict[str, Any], name: str, options: ReadOptions
) -> _AotSelection | None:
    """Keep only the AOT rows of a table in which each row states its quantity, in place.

    Returns:
        The table's one value column, or None if the table has another layout.
    """
    quantity_column = column_roles.find_quantity_column(table.cells, table.titles)
    value_titles = [
        title
        for title in table.value_columns
        if column_roles.is_optical_depth_title(title) or column_roles.is_generic_value_title(title)
    ]
    if quantity_column is None or len(value_titles) != 1 or options.variable in value_titles:
        return None

    row_labels = parse_labels(table.cells[quantity_column])
    # Beside a value column "aod", the label "550" stands for the variable "aod 550".
    prefix = f"{value_titles[0]} " if mentions_aot(value_titles[0]) else ""
    labels_by_variable = {f"{prefix}{label}": label for label in pd.unique(row_labels)}
    candidates = dict.fromkeys(labels_by_variable, column_attrs)
    product, variable, attrs = identify_product_and_variable(
        _EMPTY_CONTAINER, candidates, [Path(name).name], options
    )
    table.filter_rows(row_labels == labels_by_variable[variable])
    return _AotSelection(product, value_titles, attrs)


def _select_aot_columns(
    table: _Table,
    column_attrs: dict[str, Any],
    context_mentions_aot: bool,
    name: str,
    options: ReadOptions,
) -> _AotSelection:
    """Return the value columns that hold AOT.

    `context_mentions_aot` is whether the file's name, the sheet's name or the preamble does so.
    """
    file_name = Path(name).name
    titles = list(table.value_columns)
    product = options.product or identify_product([file_name]) or Product()

    if options.variable:
        requested = column_roles.match_requested_titles(titles, options.variable)
        if len(requested) > 1 and table.is_long:
            raise InputError(
                "each row states its site, so only one column can hold AOT.",
                remedy=t"Give {Option('variable')} one column.",
            )
        title = requested[0]
        if len(requested) > 1 or (not table.is_long and column_roles.can_be_site_name(title)):
            return _AotSelection(product, requested, _infer_attrs(file_name, product, options))
        if title in table.repeated_titles:
            options.warn_once(name, f"read the first {title!r}. The second is {title}.1.")
        options = replace(options, variable=title)
    elif aeronet_files.find_spectral_columns(table.titles) and not any(map(_is_550_nm_aot, titles)):
        return _AotSelection(product, [], {})
    elif "long_name" not in column_attrs and not any(
        map(column_roles.is_optical_depth_title, titles)
    ):
        is_known_aot = bool(context_mentions_aot or options.product or product.name)
        inferred = column_roles.infer_aot_titles(titles, table.is_long, is_known_aot, options, name)
        return _AotSelection(product, inferred, _infer_attrs(file_name, product, options))

    product, variable, attrs = identify_product_and_variable(
        _EMPTY_CONTAINER, dict.fromkeys(titles, column_attrs), [file_name], options
    )
    if variable.lower() in ("aod", "aot"):
        attrs |= _infer_attrs(file_name, product, options)
    return _AotSelection(product, [variable], attrs)


def _infer_attrs(file_name: str, product: Product, options: ReadOptions) -> dict[str, Any]:
    """Return the stack's attributes where only the file's name can show another quantity.

    Raises:
        NotAotError: If it does, and the user has given neither a product nor a variable.
    """
    quantity = find_quantity_in_file_name(file_name)
    if quantity and not (options.product or options.variable):
        raise NotAotError(
            "it holds no total AOT at 550 nm: by its name it is "
            f"{describe_other_quantity(quantity, {})}.",
            remedy=t"To use that as it is, give {Option('product', 'generic')}.",
        )
    return build_stack_attrs(quantity, {}, {}, product)


def _is_550_nm_aot(title: str) -> bool:
    return mentions_aot(title) and bool(re.search(r"550|0[._]?55", title))


def _decode_columns(
    table: _Table,
    selection: _AotSelection,
    column_attrs: dict[str, Any],
    name: str,
    options: ReadOptions,
) -> FloatArray:
    """Return the AOT in the selected columns, with shape (row, column)."""
    columns = [
        parse_number_column(table.cells[table.value_columns[title]], title)
        for title in selection.titles
    ]
    raw_values = np.stack(columns, axis=-1)
    return decode_table_values(
        raw_values, selection.titles, column_attrs, selection.product, options, name
    )


def _interpolate_channels(table: _Table, name: str, options: ReadOptions) -> FloatArray:
    """Return AOT at 550 nm from other channels and the Ångström exponent, with shape (row, 1)."""
    titles = [table.titles[index] for index in aeronet_files.find_spectral_columns(table.titles)]
    exponent_title, channel_title = titles[:2]
    options.warn_once(name, f"interpolated {channel_title} to 550 nm with {exponent_title}.")
    columns = {title: table.get_column(title) for title in titles}
    values = aeronet_files.interpolate_to_550_nm(columns, options, name)
    return decode_table_values(values[:, None], [channel_title], {}, Product(), options, name)


def _locate_columns(
    table: _Table, aot_titles: list[str], stated_position: tuple[Any, Any]
) -> tuple[IndexArray, Space]:
    """Return the site index of each AOT column of a wide table, and the sites.

    `stated_position` is (lat, lon) from the preamble, which applies if there is only one site.
    """
    if len(aot_titles) > 1 or (aot_titles and column_roles.can_be_site_name(aot_titles[0])):
        # An error names the index as the line of the header.
        names = parse_labels(pd.Series(aot_titles, index=[1] * len(aot_titles))).tolist()
    else:
        names = [""]

    lat, lon = stated_position if len(names) == 1 else (np.nan, np.nan)
    if aot_titles and all(role in table.site_metadata_rows for role in COORDINATE_ROLES):
        columns = [table.value_columns[title] for title in aot_titles]
        rows = [table.site_metadata_rows[role] for role in COORDINATE_ROLES]
        # A row's name is its line number, by which `parse_positions` expects cells to be indexed.
        lat_cells, lon_cells = (row[columns].set_axis([row.name] * len(columns)) for row in rows)
        lat, lon = parse_positions(lat_cells, lon_cells)
    return np.arange(len(names)), build_sites(names, lat, lon)


def _locate_rows(table: _Table) -> tuple[IndexArray, Space]:
    """Return the location index of each row of a long table, as (row, 1), and the sites or grid."""
    if table.position_columns:
        lat_column, lon_column = table.position_columns
        lat, lon = parse_positions(table.cells[lat_column], table.cells[lon_column])
    else:
        lat = lon = np.full(len(table.cells), np.nan)

    space: Space
    if table.site_column is None:
        _check_rows_have_site(table, np.isnan(lat + lon), "position")
        indices, space = map_to_regular_grid(*group_rows_by_site(None, lat, lon))
    else:
        names = parse_labels(table.cells[table.site_column])
        _check_rows_have_site(table, names == "", table.titles[table.site_column])
        indices, space = group_rows_by_site(names, lat, lon)
    return indices[:, None], space


def _check_rows_have_site(table: _Table, is_missing: npt.NDArray[np.bool_], field: str) -> None:
    """Raise `InputError` if some rows lack the `field` that identifies the others' sites."""
    if is_missing.any() and not is_missing.all():
        raise InputError(
            f"line {table.cells.index[is_missing][0]} does not state which site it belongs to.",
            remedy=f"Fill in its {field}.",
        )


def _warn_of_duplicate_rows(
    timestamps: DateArray, location_indices: IndexArray, name: str, options: ReadOptions
) -> None:
    """Warn if over a tenth of the rows repeat a time and location.

    They are averaged as the overpasses of one day, but may belong to sites that are named in a
    column that was not recognised.
    """
    keys = timestamps.astype(np.int64) * (location_indices.max() + 1)
    if location_indices.ndim > 1:
        keys += location_indices[:, 0]
    duplicate_count = keys.size - pd.unique(keys).size
    if duplicate_count > keys.size / 10:
        options.warn_once(
            name,
            f"{duplicate_count:,} rows repeat a date, and were averaged. If they belong to "
            "different sites, name those in a column with the title site.",
        )
