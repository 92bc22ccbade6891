"""Decide which columns of a plain table hold values, which are AOT, and which names the sites."""

import re
from collections.abc import Sequence

import pandas as pd

from aerosolcast.core.calendar import DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Message, Option, format_list
from aerosolcast.sources.catalog import load_products
from aerosolcast.sources.cell_parsing import SUMMARY_LABEL, has_majority, is_number, parse_number
from aerosolcast.sources.column_titles import rank_name_columns
from aerosolcast.sources.readers.quantities import mentions_aot
from aerosolcast.sources.series.headers import DATE_COMPONENT_TITLES, SAMPLE_ROW_COUNT
from aerosolcast.sources.stack import NotAotError, ReadOptions

# Times, row numbers and coordinates, which are numbers but not measurements; or no title.
_AUXILIARY_TITLE = re.compile(
    "|".join(DATE_COMPONENT_TITLES.values())
    + r"|hour|hh|hr|min(ute)?|sec(ond)?|week(day)?|season|quarter|time.*"
    r"|unnamed: \d+|(system:)?index|\.geo|no\.?|s\.? ?no\.?|#|row|fid|objectid|spatial_ref"
    r"|lat(itude)?|lon(gitude)?|elev(ation)?.*|alt(itude)?|",
    re.IGNORECASE,
)
_LETTER = r"[^\W\d_]"
_STATISTIC_WORD = re.compile(
    rf"(?<!{_LETTER})(std|sd|stdev|stddev|min|max|minimum|maximum|median|count|n|sum|range|variance"
    rf"|qa|qc|flags?|quality|error|uncertainty|deviation|pixels|coverage)(?!{_LETTER})",
    re.IGNORECASE,
)
_OTHER_QUANTITY_WORD = re.compile(
    rf"(?<!{_LETTER})(pm ?_?(1|2|10)|no2|so2|o3|co2?(?!\.)|ozone|aqi|temp|temperature|t2m|lst|rh"
    r"|humidity|wind|ws|speed|pressure|rain|rainfall|precip|precipitation|ndvi|evi|albedo|ssa|ae|fmf"
    r"|[aå]ngstr[oö]e?m|exponent|pwv?|vapou?r|cloud|fraction|visibility|pblh?|concentration|price"
    rf"|alpha|reflectance|radiance|index|moisture)(?!{_LETTER})",
    re.IGNORECASE,
)
_GENERIC_VALUE_TITLE = re.compile(
    r"values?|val|mean|average|avg|data|first|y|obs(erved)?", re.IGNORECASE
)
# "tau", or a MERRA-2 name such as TOTEXTTAU.
_TAU = re.compile(r"^[Tt]au(?![a-z])|(EXT|SCA)TAU")
# The title of a column that states which quantity each row measures.
_QUANTITY_COLUMN_TITLE = re.compile(
    r"(variable|param(eter)?|quantity|species|band|wavelength).*", re.IGNORECASE
)
# The title of a column of labels that are not sites.
_NON_SITE_TITLE = re.compile(
    r"file|image|granule|scene|sat(ellite)?\b|sat_|satel|platform|sensor|orbit|instrument|level"
    r"|comment|note|remark|source|observer|operator",
    re.IGNORECASE,
)
_COMMON_WAVELENGTHS_NM = {340, 380, 412, 440, 470, 500, 550, 660, 675, 865, 870, 1020, 1640}
# Among this many site names, some contain a word such as "wind" by coincidence.
_LARGE_NETWORK_SITE_COUNT = 30


def expand_wavelength_titles(titles: list[str]) -> list[str]:
    """Rename titles such as "550 nm" to "AOD_550nm", since they are channels and not sites.

    Bare numbers are renamed only if all of them are common wavelengths.
    """
    numeric_titles = {int(title) for title in titles if title.isdecimal()}
    if numeric_titles <= _COMMON_WAVELENGTHS_NM:
        pattern = r"^(\d{3,4}) ?(?:nm)?$"
    else:
        pattern = r"^(\d{3,4}) ?nm$"
    return [re.sub(pattern, r"AOD_\1nm", title) for title in titles]


def find_value_columns(
    cells: pd.DataFrame, titles: Sequence[str], excluded: Sequence[int]
) -> list[int]:
    """Return the columns that are titled as AOT, numeric or empty, apart from auxiliary ones."""
    sample = cells.iloc[:: max(len(cells) // SAMPLE_ROW_COUNT, 1)]
    value_columns = []
    for index in cells.columns:
        if index in excluded or _AUXILIARY_TITLE.fullmatch(titles[index]):
            continue
        if mentions_aot(titles[index]) or has_majority(sample[index], is_number, if_all_blank=True):
            value_columns.append(index)
    return value_columns


def find_site_column(
    cells: pd.DataFrame, titles: Sequence[str], excluded: Sequence[int], timestamps: DateArray
) -> int | None:
    """Return the column that names each row's site, or None.

    The candidates are the columns with a title such as "site". If there is none and timestamps
    repeat, they are any columns of text. The result is the candidate that best distinguishes the
    rows that share a timestamp.
    """
    quantity_column = find_quantity_column(cells, titles)
    eligible_columns = [
        index
        for index in cells.columns
        if index not in excluded
        and index != quantity_column
        and not mentions_aot(titles[index])
        and not _NON_SITE_TITLE.search(titles[index])
    ]
    timestamp_count = pd.unique(timestamps).size
    candidates = [
        index
        for index in rank_name_columns(titles, eligible_columns)
        if _can_identify_sites(cells[index], timestamp_count)
    ]
    if not candidates and timestamp_count < len(timestamps):
        candidates = [
            index
            for index in eligible_columns
            if _is_implicit_site_column(cells[index], titles[index], timestamps, timestamp_count)
        ]
    repeating_candidates = [index for index in candidates if not cells[index].is_unique]
    return max(
        repeating_candidates or candidates,
        key=lambda index: _count_distinct_pairs(timestamps, cells[index]),
        default=None,
    )


def find_quantity_column(cells: pd.DataFrame, titles: Sequence[str]) -> int | None:
    """Return the column that states each row's quantity, in a table of several, or None."""
    for index in cells.columns:
        if _QUANTITY_COLUMN_TITLE.fullmatch(titles[index]):
            # `pandas.melt` of a table with a column for each site calls the sites "variable".
            is_melted = titles[index].lower() == "variable"
            if is_melted and all(map(can_be_site_name, cells[index].unique())):
                return None
            return int(index)
    return None


def infer_aot_titles(
    titles: list[str], is_long: bool, is_known_aot: bool, options: ReadOptions, name: str
) -> list[str]:
    """Return the columns to read as AOT where no title mentions it: one, or one for each site.

    Args:
        titles: The titles of the value columns.
        is_long: Whether each row states its site, so that only one column can be AOT.
        is_known_aot: Whether the file's name, its preamble or a product shows that it holds AOT.
        options: Emits the warnings.
        name: The input, for warnings.

    Raises:
        NotAotError: If the titles do not determine the columns.
    """
    if len(titles) < _LARGE_NETWORK_SITE_COUNT:
        other_quantities = [title for title in titles if _OTHER_QUANTITY_WORD.search(title)]
    else:
        other_quantities = [title for title in titles if _OTHER_QUANTITY_WORD.fullmatch(title)]
    aot_titles = [
        title
        for title in titles
        if title not in other_quantities and not _STATISTIC_WORD.fullmatch(title)
    ]
    generic_titles = [title for title in aot_titles if is_generic_value_title(title)]
    specific_titles = [title for title in aot_titles if not is_generic_value_title(title)]
    if len(generic_titles) == 1 and all(map(_STATISTIC_WORD.search, specific_titles)):
        aot_titles = generic_titles
    elif not is_long:
        aot_titles = [title for title in aot_titles if not SUMMARY_LABEL.fullmatch(title)]

    is_ambiguous = (other_quantities and not is_known_aot) or (is_long and len(aot_titles) > 1)
    if not aot_titles or is_ambiguous:
        raise NotAotError(
            "no column is marked as AOT.",
            remedy=t"If one is, name it with {Option('variable')}; separate the columns of several "
            t"sites with commas. It has: {format_list(titles)}.",
        )
    ignored_titles = [title for title in titles if title not in aot_titles]
    if ignored_titles:
        warning = Message(
            t"ignored {format_list(ignored_titles)} as not AOT. "
            t"{Option('variable')} selects the columns."
        )
        options.warn_once(name, warning)
    if not is_known_aot:
        options.warn_once(
            name,
            f"the quantity is not stated, so {format_list(aot_titles)} was assumed to be AOT at "
            "550 nm.",
        )
    return aot_titles


def match_requested_titles(titles: list[str], variable: str) -> list[str]:
    """Return the `titles` that the option `variable` names: one, or several separated by commas.

    An exact match is preferred to the first match that ignores letter case.

    Raises:
        InputError: If a requested title is not among `titles`.
    """
    lookup = {title.casefold(): title for title in reversed(titles)}
    lookup |= {title: title for title in titles}
    if variable.casefold() in lookup:
        requested_titles = [variable]
    else:
        requested_titles = [part.strip() for part in variable.split(",")]

    matches = []
    for requested in requested_titles:
        title = lookup.get(requested, lookup.get(requested.casefold()))
        if title is None:
            raise InputError(
                f"it has no column of numbers {variable!r}.",
                remedy=t"Give {Option('variable')} one of: {format_list(titles)}.",
            )
        matches.append(title)
    return list(dict.fromkeys(matches))


def is_optical_depth_title(title: str) -> bool:
    """Return whether `title` names an optical depth of any kind."""
    product_variables = tuple(
        variable for product in load_products().values() for variable in product.variables
    )
    return mentions_aot(title) or title.endswith(product_variables) or bool(_TAU.search(title))


def is_generic_value_title(title: str) -> bool:
    """Return whether `title` is a word such as "value", which names no quantity and no site."""
    return bool(_GENERIC_VALUE_TITLE.fullmatch(title))


def can_be_site_name(title: str) -> bool:
    """Return whether `title` names neither a quantity nor a generic value."""
    return not (
        is_optical_depth_title(title)
        or is_generic_value_title(title)
        or _OTHER_QUANTITY_WORD.search(title)
    )


def _can_identify_sites(column: pd.Series, timestamp_count: int) -> bool:
    """Return whether a column with a title such as "site" or "id" holds site names or codes."""
    is_row_id = timestamp_count > 2 and column.is_unique
    if is_row_id:
        return False
    if _is_text_column(column):
        return True
    if not has_majority(column.head(SAMPLE_ROW_COUNT), _is_integer_code):
        return False
    if timestamp_count < len(column):
        return True
    # Where no timestamp repeats, a site's code must stay the same over consecutive rows.
    run_count = (column != column.shift()).sum()
    return bool(run_count <= max(len(column) / 3, 2))


def _is_implicit_site_column(
    column: pd.Series, title: str, timestamps: DateArray, timestamp_count: int
) -> bool:
    """Return whether a column of text distinguishes most of the rows that share a timestamp."""
    if title and _AUXILIARY_TITLE.fullmatch(title):
        return False
    if not _is_text_column(column) or _STATISTIC_WORD.search(title) or column.is_unique:
        return False
    return _count_distinct_pairs(timestamps, column) > (timestamp_count + len(timestamps)) / 2


def _is_text_column(column: pd.Series) -> bool:
    return has_majority(column.head(SAMPLE_ROW_COUNT), lambda text: parse_number(text) is None)


def _is_integer_code(text: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.0)?", text.strip()))


def _count_distinct_pairs(timestamps: DateArray, labels: pd.Series) -> int:
    return len(pd.MultiIndex.from_arrays([timestamps, labels]).unique())
