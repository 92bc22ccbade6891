"""AERONET's web service: its list of sites, and their daily means at Level 1.5."""

import csv
import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.sources.series.aeronet_files import NoMeasurementsError, read_aeronet
from aerosolcast.sources.services.http_client import HttpClient
from aerosolcast.sources.services.request_errors import RetryableError
from aerosolcast.sources.stack import Stack

MAX_RESPONSE_BYTES = 300_000_000

_BBOX_MARGIN_DEGREES = 0.01  # Puts a site on the edge of the bounding box inside it.
_MAX_SUGGESTIONS = 5
_DAILY_LEVEL_15_QUERY = "AOD15=1&AVG=20&if_no_html=1"  # Level 1.5, daily means, plain text.


def download_site_list(client: HttpClient, server_url: str, directory: Path) -> Sites:
    """Return every site that has ever measured. The response passes through `directory`."""
    url = f"{server_url}/aeronet_locations_v3.txt"
    return client.download_document(url, "list of sites", directory, _parse_site_list)


def resolve_site_names(names: Iterable[str], network: Sites) -> list[str]:
    """Return the network's spelling of each name, ignoring letter case and punctuation.

    Raises:
        InputError: For an unknown name, to which the service would respond with every site.
    """
    names_by_key = {_normalise_name(name): name for name in network.names}
    resolved_names = []
    for name in names:
        key = _normalise_name(name)
        if name in network.names:
            resolved_names.append(name)
        elif key in names_by_key:
            resolved_names.append(names_by_key[key])
        else:
            raise _make_unknown_site_error(name, names_by_key)
    return resolved_names


def build_daily_means_url(
    server_url: str, sites: Sites, first_day: np.datetime64, last_day: np.datetime64
) -> str:
    """Return the URL of the daily means of `sites`.

    One site is requested by name. Several are requested by their bounding box, so the response
    may include other sites.
    """
    is_single_site = len(sites.names) == 1
    query: dict[str, Any] = {"site": sites.names[0]} if is_single_site else _build_bbox_query(sites)
    for suffix, date in (("", first_day), ("2", last_day)):
        year, month, day = map(int, str(date).split("-"))
        query |= {f"year{suffix}": year, f"month{suffix}": month, f"day{suffix}": day}
    return f"{server_url}/cgi-bin/print_web_data_v3?{urlencode(query)}&{_DAILY_LEVEL_15_QUERY}"


def read_daily_means(response_path: Path) -> Stack | None:
    """Read a downloaded response. Return None if it has no measurements.

    Raises:
        RetryableError: If the response is truncated.
    """
    content = response_path.read_bytes()
    if _is_truncated(content):
        raise RetryableError("the response is truncated.")
    try:
        return read_aeronet(content, str(response_path))
    except NoMeasurementsError:
        return None


def _is_truncated(content: bytes) -> bool:
    """Return whether the last row is incomplete, since the service sends no Content-Length."""
    if content.endswith(b"\n"):
        return False
    last_two_rows = content.rsplit(b"\n", 2)[-2:]
    return last_two_rows[-1].count(b",") < last_two_rows[0].count(b",") - 1


def _build_bbox_query(sites: Sites) -> dict[str, Any]:
    south_west, north_east = np.percentile([sites.lat, sites.lon], [0, 100], axis=1)
    corners = [south_west - _BBOX_MARGIN_DEGREES, north_east + _BBOX_MARGIN_DEGREES]
    south, west, north, east = np.clip(corners, [-90, -180], [90, 180]).round(4).ravel()
    return {"lat1": south, "lon1": west, "lat2": north, "lon2": east}


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _make_unknown_site_error(name: str, names_by_key: Mapping[str, str]) -> InputError:
    """Return an error that suggests the names that contain or resemble `name`."""
    unknown_key = _normalise_name(name)
    similar_keys = [key for key in names_by_key if unknown_key in key]
    similar_keys += difflib.get_close_matches(unknown_key, names_by_key, _MAX_SUGGESTIONS)
    suggestions = [names_by_key[key] for key in dict.fromkeys(similar_keys)]
    cause = f"AERONET has no site {name!r}."
    if suggestions:
        cause += f" Similar names: {', '.join(suggestions[:_MAX_SUGGESTIONS])}."
    return InputError(
        cause, remedy=t"Correct the name, or select every site in a box with {Option('bbox')}."
    )


def _parse_site_list(content: bytes) -> Sites:
    """Parse a title, a header, and then rows of name, longitude, latitude and elevation."""
    rows = [row for row in csv.reader(content.decode("latin-1").splitlines()) if row]
    header_index = [row[0] for row in rows].index("Site_Name")
    names, lon, lat = zip(*(row[:3] for row in rows[header_index + 1 :]), strict=True)
    return Sites.from_arrays(names, np.array(lat, float), np.array(lon, float))
