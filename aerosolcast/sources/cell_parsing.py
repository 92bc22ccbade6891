"""Parse the text of table cells: blanks, numbers in any locale, and names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd

from aerosolcast.core.errors import InputError

# The label of a row or column that aggregates the others.
SUMMARY_LABEL = re.compile(r"((grand |sub-?)?totals?|sum|average|mean):?", re.IGNORECASE)
# Cell contents that denote a missing value, in lower case.
BLANK_TOKENS = frozenset(
    {"", "-", "--", "---", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "nd", "null", "none"}
    | {"<na>", "nodata", "no data", "missing", "masked", "#n/a", "#div/0!"}
)
# An error message quotes at most this many characters of a cell.
MAX_QUOTED_LENGTH = 40

# ANSI colour sequences, and control characters other than whitespace.
_CONTROL_CHARACTERS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b]")


def normalise_text(text: str) -> str:
    """Return `text` in Unicode NFC, with single spaces and no control characters."""
    printable = _CONTROL_CHARACTERS.sub("", text)
    return " ".join(unicodedata.normalize("NFC", printable).split())


def deduplicate_names(
    names: Iterable[str], template: str = "{} ({})", first_number: int = 2
) -> list[str]:
    """Return `names` in order, with a number appended to each repetition.

    Args:
        names: Names that may repeat.
        template: Formats a name and a number.
        first_number: The number that the first repetition of a name gets.

    >>> deduplicate_names(["A", "B", "A"])
    ['A', 'B', 'A (2)']
    """
    unique_names: dict[str, None] = {}
    repeat_counts = Counter[str]()
    for original_name in names:
        name = original_name
        while name in unique_names:
            name = template.format(original_name, repeat_counts[original_name] + first_number)
            repeat_counts[original_name] += 1
        unique_names[name] = None
    return list(unique_names)


def find_line_number(cells: pd.Series, text: str) -> int:
    """Return the line number of the first cell equal to `text`. `cells` is indexed by line."""
    return int((cells == text).idxmax())


def parse_number(text: str, blanks: Container[str] = BLANK_TOKENS) -> float | None:
    """Return the number in a cell, NaN if it is one of `blanks`, or None if it is neither.

    A comma is a decimal mark. A leading apostrophe, which spreadsheets add to text, is ignored.
    """
    normalised = unicodedata.normalize("NFKC", text).strip().lstrip("'").lower()
    if normalised in blanks:
        return np.nan
    try:
        value = float(normalised.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return None if np.isinf(value) else value


def is_number(text: str) -> bool:
    """Return whether a cell holds a finite number."""
    value = parse_number(text)
    return value is not None and not np.isnan(value)


def has_majority(
    cells: pd.Series, predicate: Callable[[str], bool], if_all_blank: bool = False
) -> bool:
    """Return whether at least half of the non-blank cells satisfy `predicate`."""
    non_blank = [text for text in cells.tolist() if text.strip().lower() not in BLANK_TOKENS]
    if not non_blank:
        return if_all_blank
    return 2 * sum(map(predicate, non_blank)) >= len(non_blank)


def parse_number_column(cells: pd.Series, title: str) -> npt.NDArray[np.float64]:
    """Return the numbers in a column, with NaN for blanks.

    Args:
        cells: The column's text, indexed by line number.
        title: The column's title, for the error message.

    Raises:
        InputError: If a cell is neither a number nor blank.
    """
    texts = cells.to_numpy(object)
    values = _parse_plain_floats(texts)
    if values is not None:
        return values

    codes, unique_texts = pd.factorize(texts)
    separator = _detect_thousands_separator(unique_texts)
    separator_pattern = re.compile(rf"(?<=\d)[\s{separator}](?=\d{{3}}\b)")
    unique_values = [parse_number(separator_pattern.sub("", text)) for text in unique_texts]
    if None in unique_values:
        invalid_text = unique_texts[unique_values.index(None)]
        raise InputError(
            f"line {find_line_number(cells, invalid_text)}: {invalid_text[:MAX_QUOTED_LENGTH]!r} "
            f"in column {title!r} is not a number.",
            remedy="Replace it with a number, or leave the cell empty.",
        )
    return np.array(unique_values, np.float64)[codes]


def _parse_plain_floats(texts: npt.NDArray[np.object_]) -> npt.NDArray[np.float64] | None:
    """Convert all cells at once, or return None if they must be parsed one by one."""
    try:
        values = np.where(texts == "", "nan", texts).astype(np.float64)
    except ValueError:
        return None
    # In a column of scaled integers, 1.250 may denote 1250.
    may_have_thousands = (values >= 10).any() and not ((values > 0) & (values < 1)).any()
    if may_have_thousands or np.isinf(values).any():
        return None
    return values


def _detect_thousands_separator(texts: Sequence[str]) -> str:
    """Return "," or "." if the column shows that it is not a decimal mark, and otherwise " "."""
    # Fill values such as 99 and 999 do not show that the column holds integers.
    has_small_integers = any(re.fullmatch(r"(?!9+$)\d{2,3}", text) for text in texts)
    has_decimal_points = any(re.fullmatch(r"-?0\.\d+", text) for text in texts)
    if has_small_integers:
        candidates = [",", "."]
    elif has_decimal_points:
        candidates = [","]
    else:
        candidates = []

    for separator in candidates:
        separated_texts = [text for text in texts if separator in text]
        grouped_digits = re.compile(rf"-?[1-9]\d{{0,2}}([{separator}]\d{{3}})+")
        if separated_texts and all(map(grouped_digits.fullmatch, separated_texts)):
            return separator
    return " "
