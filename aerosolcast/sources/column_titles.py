"""Find the columns that hold coordinates and place names, by their titles."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from aerosolcast.core.errors import InputError

COORDINATE_ROLES = ("latitude", "longitude")

# Each tuple is in order of preference.
_COORDINATE_TITLES = {
    "latitude": ("latitude", "lat", "latitud", "y"),
    "longitude": ("longitude", "lon", "long", "lng", "longitud", "x"),
}
_NAME_WORDS = ("name", "place", "station", "site", "city", "town", "location", "label", "id")
# Units, prefixes and punctuation around a coordinate's title, as in "Site_Latitude(Degrees)".
_TITLE_DECORATION = re.compile(
    r"\(.*|\[.*|^(?:site|station)|decimal|degrees?|deg|dd$|north|east|[^a-z]"
)


def find_coordinate_columns(titles: Sequence[str], role: str) -> list[int]:
    """Return the indices of the columns with the preferred title for a coordinate.

    `role` is "latitude" or "longitude". Units and prefixes in a title are ignored.
    """
    bare_titles = [_TITLE_DECORATION.sub("", title.strip().lower()) for title in titles]
    preferred = next((title for title in _COORDINATE_TITLES[role] if title in bare_titles), None)
    return [index for index, title in enumerate(bare_titles) if title == preferred]


def has_coordinate_columns(titles: Sequence[str]) -> bool:
    """Return whether `titles` include both a latitude and a longitude."""
    return all(find_coordinate_columns(titles, role) for role in COORDINATE_ROLES)


def get_position_columns(titles: Sequence[str]) -> list[int]:
    """Return the indices of the latitude column and the longitude column, which must exist.

    Raises:
        InputError: If several columns hold the same coordinate.
    """
    indices = []
    for role in COORDINATE_ROLES:
        index, *duplicates = find_coordinate_columns(titles, role)
        if duplicates:
            raise InputError(f"more than one column holds the {role}.", remedy="Keep one of them.")
        indices.append(index)
    return indices


def rank_name_columns(titles: Sequence[str], candidates: Iterable[int]) -> list[int]:
    """Return the `candidates` whose titles suggest a place name, the most likely first.

    Titles rank by the word that they contain, and then by how few words they have.
    """
    words_by_index = {index: _split_words(titles[index]) for index in candidates}
    shortest_first = sorted(words_by_index, key=lambda index: len(words_by_index[index]))
    return [
        index for word in _NAME_WORDS for index in shortest_first if word in words_by_index[index]
    ]


def find_name_column(
    titles: list[str], name_field: str | None, *, excluded: Sequence[int], path: object
) -> int | None:
    """Return the index of the column that names each place, or None if there is none.

    Args:
        titles: The titles of all columns.
        name_field: The title that the user gave. Without it, the result is the most likely
            column, or else the first one with a title.
        excluded: Columns that are not chosen automatically.
        path: The input, for the error message.

    Raises:
        InputError: If no column has the title `name_field`.
    """
    if name_field is None:
        candidates = [
            index for index, title in enumerate(titles) if title and index not in excluded
        ]
        ranked = rank_name_columns(titles, candidates) + candidates
        return ranked[0] if ranked else None
    for index, title in enumerate(titles):
        if title.casefold() == name_field.casefold():
            return index
    raise InputError(
        f"it has no field {name_field!r}.", path=path, remedy=f"It has: {', '.join(titles)}."
    )


def has_labelled_index(frame: pd.DataFrame) -> bool:
    """Return whether the index of `frame` counts as a column: it is named, or not numeric."""
    return any(frame.index.names) or not pd.api.types.is_numeric_dtype(frame.index)


def _split_words(title: str) -> list[str]:
    """Split a title into lower-case words, at punctuation and at camelCase boundaries."""
    spaced_title = re.sub("(?<=[a-z])(?=[A-Z])", " ", title)
    return re.split(r"[^a-z]+", spaced_title.lower())
