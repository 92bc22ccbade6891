"""Read AERONET's direct-sun and SDA files of Versions 2 and 3, and its web service's responses."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.sources.catalog import load_products
from aerosolcast.sources.cell_parsing import parse_number, parse_number_column
from aerosolcast.sources.column_titles import COORDINATE_ROLES, find_coordinate_columns
from aerosolcast.sources.delimited_text import DelimitedText, Row
from aerosolcast.sources.readers.quantities import build_stack_attrs
from aerosolcast.sources.series.measurements import IndexArray, Measurements, group_rows_by_site
from aerosolcast.sources.series.rows import parse_labels, parse_positions, select_dated_rows
from aerosolcast.sources.series.table_values import FloatArray, decode_table_values
from aerosolcast.sources.stack import NotAotError, ReadOptions, Stack

# AERONET's own rule is 500 nm, or else 440 nm. The rest are for photometers that lack both.
_PREFERRED_WAVELENGTHS_NM = (500, 440, 551, 555, 560, 532, 531, 510, 490, 443)
# The only group is the wavelength.
_CHANNEL_TITLE = re.compile(r"(?:total_)?ao[dt]_?(\d{3,4}) ?(?:nm)?(?:\[tau_a\])?", re.IGNORECASE)
_EXPONENT_TITLE = re.compile(
    r"440.870.*angstr.*|angstr.*440.870.*|angstrom_exponent\(ae\)-total_500nm.*", re.IGNORECASE
)
_DATE_TITLE = re.compile(r"date_?\(dd[-:]mm[-:]yy(yy)?\)|month|year-month", re.IGNORECASE)
_SITE_TITLES = ("aeronet_site", "aeronet_site_name")
_DATE_FORMAT = "dd:mm:yy"
_PREAMBLE_SIGNATURE = re.compile(r"AERONET|Direct Sun Algorithm|SDA Version", re.IGNORECASE)

# With no measurements, the web service returns only a short preamble, which may be HTML.
_EMPTY_RESPONSE = re.compile(rb"(\s|<[^<>]*>)*AERONET (Data Download|Version \d)")
_EMPTY_RESPONSE_BYTE_LIMIT = 2000

# A measurement at or below this is missing. AERONET writes -999.
_FILL_LIMIT = -99
# A warning is logged if a larger fraction of the rows has an AOT but no Ångström exponent.
_MAX_MISSING_EXPONENT_FRACTION = 0.05


class NoMeasurementsError(InputError):
    """A valid file or response for a date range in which nothing was measured."""


def read_aeronet(content: bytes, name: str, options: ReadOptions | None = None) -> Stack:
    """Return daily or monthly AOT at 550 nm from a web service response or a file's content.

    Raises:
        NoMeasurementsError: If the content is valid but has no rows.
        InputError: If it is not an AERONET table of optical depths.
    """
    stack = scan_aeronet(DelimitedText(content), name, options or ReadOptions())
    if stack is None:
        raise InputError("not AERONET's table of optical depths.")
    return stack


def scan_aeronet(text: DelimitedText, name: str, options: ReadOptions) -> Stack | None:
    """Return daily or monthly means at sites, or None if `text` is not an AERONET table.

    An AERONET table has AERONET's date column, and either its preamble or its site column.
    """
    sheet = text.find_sheet(_is_header)
    if sheet is None:
        if len(text.head) < _EMPTY_RESPONSE_BYTE_LIMIT and _EMPTY_RESPONSE.match(text.head):
            raise _make_no_measurements_error()
        return None
    preamble = sheet.preamble.decode("latin-1")
    titles = [title.lower() for title in sheet.titles]
    site_column = next((titles.index(title) for title in _SITE_TITLES if title in titles), None)
    if site_column is None and not _PREAMBLE_SIGNATURE.search(preamble):
        return None

    value_columns = find_spectral_columns(sheet.titles)
    if not value_columns:
        _reject_other_products(preamble, sheet.titles)
        # The user has removed columns, and the reader of plain tables may accept the rest.
        return None
    if options.variable:
        value_columns = [_find_requested_column(titles, str(options.variable))]
    date_column = next(index for index, title in enumerate(titles) if _DATE_TITLE.fullmatch(title))
    position_columns = [
        columns[0]
        for role in COORDINATE_ROLES
        if (columns := find_coordinate_columns(titles, role))
    ]
    required_columns = {date_column, *value_columns, *position_columns}
    if site_column is not None:
        required_columns.add(site_column)

    cells = sheet.read_cells(sorted(required_columns))
    cells, timestamps, cadence = select_dated_rows(
        cells, cells[date_column], _DATE_FORMAT, value_columns, options.date_order
    )
    if cells.empty:
        raise _make_no_measurements_error()
    site_indices, sites = _locate_rows(cells, site_column, position_columns, preamble)

    product = load_products()["aeronet"]
    columns_by_title = {sheet.titles[index]: cells[index] for index in value_columns}
    attrs = {
        "source": _describe_source(preamble, titles),
        "references": _build_references(preamble, sites.names),
    }
    if options.variable:
        (title,) = columns_by_title
        raw_values = parse_number_column(columns_by_title[title], title)
        values = decode_table_values(raw_values[:, None], [title], {}, product, options, name)[:, 0]
        attrs = attrs | build_stack_attrs(title, {}, attrs, product)
    else:
        values = interpolate_to_550_nm(columns_by_title, options, name)
        attrs["source"] += ", moved to 550 nm"  # Stored cubes and models have this wording.
    if "Level 1.0" in preamble:
        options.warn_once(name, "Level 1.0 is not screened for cloud. Download Level 1.5 or 2.0.")
    measurements = Measurements(timestamps, site_indices, values, sites)
    return measurements.to_stack(name, product, cadence or Cadence.DAILY, attrs)


def find_spectral_columns(titles: Sequence[str]) -> list[int]:
    """Return the Ångström exponent's column, followed by the channels in order of preference.

    The result is empty unless there are both an exponent and a usable channel.
    """
    exponent_columns = []
    columns_by_wavelength = {}
    for index, title in enumerate(titles):
        if _EXPONENT_TITLE.fullmatch(title):
            exponent_columns.append(index)
        if match := _CHANNEL_TITLE.fullmatch(title):
            columns_by_wavelength[int(match[1])] = index
    channel_columns = [
        columns_by_wavelength[wavelength]
        for wavelength in _PREFERRED_WAVELENGTHS_NM
        if wavelength in columns_by_wavelength
    ]
    if not exponent_columns or not channel_columns:
        return []
    return [exponent_columns[0], *channel_columns]


def interpolate_to_550_nm(
    columns: Mapping[str, pd.Series], options: ReadOptions, name: str
) -> FloatArray:
    """Return AOT(550) = AOT(λ) × (550 / λ) ** -exponent, from each row's first valid channel.

    Args:
        columns: The text of the columns that `find_spectral_columns` gives, in its order, by title.
        options: Emits the warning about rows with no Ångström exponent.
        name: The input, for that warning.
    """
    (exponent_title, exponent_cells), *channels = columns.items()
    exponent = _parse_measurements(exponent_cells, exponent_title)
    channel_aot = np.full(exponent.size, np.nan)
    wavelength_nm = np.full(exponent.size, np.nan)
    for title, cells in channels:
        is_missing = np.isnan(channel_aot)
        channel_aot[is_missing] = _parse_measurements(cells[is_missing], title)
        wavelength_nm[is_missing] = int(_CHANNEL_TITLE.sub(r"\1", title))
    values = channel_aot * (550 / wavelength_nm) ** -exponent

    lost_fraction = (np.isnan(values) & ~np.isnan(channel_aot)).mean()
    if lost_fraction > _MAX_MISSING_EXPONENT_FRACTION:
        options.warn_once(
            name,
            f"{lost_fraction:.0%} of its rows have no Ångström exponent, and are treated as "
            "missing.",
        )
    return values


def _parse_measurements(cells: pd.Series, title: str) -> FloatArray:
    values = parse_number_column(cells, title)
    return np.where(values > _FILL_LIMIT, values, np.nan)


def _is_header(row: Row, _next_rows: list[Row]) -> bool:
    """Return whether `row` has AERONET's date title. "Month" beside "Year" is a plain table's."""
    date_titles = [title for title in row if _DATE_TITLE.fullmatch(title)]
    if not date_titles:
        return False
    states_date_format = "(" in date_titles[0]
    return states_date_format or "year" not in map(str.lower, row)


def _make_no_measurements_error() -> NoMeasurementsError:
    return NoMeasurementsError(
        "AERONET has no measurements for that site, date range and level.",
        remedy="Download other dates, or Level 1.5, since Level 2.0 is published months later.",
    )


def _find_requested_column(lower_case_titles: list[str], variable: str) -> int:
    if variable.lower() not in lower_case_titles:
        raise InputError(
            f"it has no column {variable!r}.",
            remedy=t"Leave {Option('variable')} out, to get AOT interpolated to 550 nm.",
        )
    return lower_case_titles.index(variable.lower())


def _reject_other_products(preamble: str, titles: Row) -> None:
    """Raise `NotAotError` for AERONET's inversions and its total optical depth."""
    if "0.050000" in titles:  # The first particle radius of a size distribution, in µm.
        cause = "an AERONET inversion, of particle sizes, not optical depth."
    elif re.search("Almucantar|Hybrid|Level .{3} Inversion", preamble):
        cause = "an AERONET inversion of sky radiances, not the measured optical depth."
    elif any(title.endswith("-Rayleigh") for title in titles):
        cause = "AERONET's total optical depth, with no Ångström exponent to interpolate to 550 nm."
    else:
        return
    raise NotAotError(
        cause, remedy="Download the site's Aerosol Optical Depth (AOD) product instead."
    )


def _locate_rows(
    cells: pd.DataFrame, site_column: int | None, position_columns: list[int], preamble: str
) -> tuple[IndexArray, Sites]:
    """Return each row's site index and the sites, from the columns or else from the preamble."""
    if len(position_columns) == 2:
        lat_cells, lon_cells = (cells[index] for index in position_columns)
        # The position is near the end of a row, so an interrupted download lacks it.
        is_truncated = lon_cells == ""
        if is_truncated.any():
            raise InputError(
                f"line {is_truncated.idxmax()} is truncated.", remedy="Download the file again."
            )
        lat, lon = parse_positions(lat_cells, lon_cells)
    else:
        lat = np.full(len(cells), _parse_preamble_coordinate(preamble, "lat"))
        lon = np.full(len(cells), _parse_preamble_coordinate(preamble, "long"))

    if site_column is None:
        names = np.full(len(cells), _parse_preamble_site_name(preamble))
    else:
        names = parse_labels(cells[site_column])
    return group_rows_by_site(names, lat, lon)


def _parse_preamble_coordinate(preamble: str, key: str) -> float:
    """Return a Version 2 coordinate, written as lat=30.855 or Latitude=30.855, or NaN."""
    match = re.search(rf"\b{key}(?:itude)?=(-?[\d.]+)", preamble, re.IGNORECASE)
    degrees = parse_number(match[1]) if match else None
    return np.nan if degrees is None else degrees


def _parse_preamble_site_name(preamble: str) -> str:
    """Return the site that Version 2 gives as Location=, or Version 3 on its own line, or ""."""
    match = re.search(r"Locations?=([^,;\t\r\n]+)", preamble)
    if match is None:
        match = re.search(r"AERONET Version 3.*[\r\n]+\"?([\w.()'-]+)[\s,;\"]*[\r\n]", preamble)
    return match[1].strip('" ') if match else ""


def _describe_source(preamble: str, lower_case_titles: list[str]) -> str:
    """Return the `source` attribute, such as "AERONET Version 3 AOD, Level 1.5"."""
    version = 3 if "Version 3" in preamble or "data_quality_level" in lower_case_titles else 2
    product_type = "SDA" if "total_aod_500nm[tau_a]" in lower_case_titles else "AOD"
    source = f"AERONET Version {version} {product_type}"
    if level := re.search(r"Level \d\.\d", preamble):
        source += f", {level[0]}"
    return source


def _build_references(preamble: str, site_names: Sequence[str]) -> str:
    """Return the `references` attribute: AERONET's citation, and the principal investigators.

    A file with several sites names the investigators of its first site only.
    """
    lines = [load_products()["aeronet"].citation]
    if match := re.search(r"\bPI=(.+?)(?:[;,\t\"]+ ?(?:PI )?Email|[<\r\n])", preamble):
        investigators = match[1].replace("_", " ").strip(',;\t" ')
        site_name = _parse_preamble_site_name(preamble) or site_names[0]
        qualifier = f"of {site_name}" if site_name in site_names else "named in the file"
        lines.append(f"Principal investigators {qualifier}: {investigators}")
    return "\n".join(lines)
