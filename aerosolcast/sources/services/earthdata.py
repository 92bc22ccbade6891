"""NASA Earthdata: the login and the search for granules, both through earthaccess.

earthaccess's downloads have no timeout, so `HttpClient` downloads the granules instead, with the
same bearer token.
"""

import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from aerosolcast.core.errors import InputError, ServiceError
from aerosolcast.sources.catalog import FetchSettings
from aerosolcast.sources.readers.dates import find_date

MAX_GRANULE_BYTES = 2_000_000_000

_GRANULE_SUFFIXES = (".hdf", ".nc", ".nc4")
_BYTES_PER_MEBIBYTE = 2**20  # earthaccess gives sizes in this unit.
_LOGIN_REMEDY = (
    "Set EARTHDATA_TOKEN, or EARTHDATA_USERNAME and EARTHDATA_PASSWORD, or add "
    "urs.earthdata.nasa.gov to ~/.netrc. The gibs-* products need no login."
)
_NETWORK_REMEDY = "Check the network, or try again later."


class Granule(NamedTuple):
    """One file of a product. `byte_count` is 0 if the search result does not give a size."""

    url: str
    byte_count: float

    @property
    def file_name(self) -> str:
        return PurePosixPath(urlsplit(self.url).path).name


def search_granules(
    settings: FetchSettings, first_day: np.datetime64, last_day: np.datetime64, timeout: float
) -> dict[np.datetime64, Granule]:
    """Return one granule for each date that has any.

    Of several, it is the most recently produced one of the first of `settings.versions` that has
    the date. `timeout` limits the search of each version, in seconds.
    """
    query = {
        "short_name": settings.short_name,
        "temporal": (str(first_day), f"{last_day}T23:59:59Z"),
    }
    granules_by_date = {}
    # Preferred granules come last, and replace the others. A name ends with its production time.
    for version in reversed(settings.versions or (None,)):
        version_query = {**query, "version": version} if version else query
        granules = _run_search(version_query, timeout)
        for granule in sorted(granules, key=lambda granule: granule.file_name):
            if not granule.file_name.endswith(_GRANULE_SUFFIXES):
                continue
            if date := find_date(granule.file_name):
                granules_by_date[date.timestamp.astype("datetime64[D]")] = granule
    return granules_by_date


def request_authorization_header(timeout: float) -> dict[str, str]:
    """Log in from the environment, ~/.netrc or a prompt, and return the Authorization header.

    No error includes earthaccess's own message, which quotes the server's response and so may
    contain credentials. `timeout` limits each non-interactive login, in seconds.
    """
    earthaccess = _import_earthaccess()
    # earthaccess.login() would also send the token to AWS's metadata address, to detect S3 access.
    auth = earthaccess.Auth()
    strategies = ["environment", "netrc"]
    if sys.stdin is not None and sys.stdin.isatty():
        strategies.append("interactive")
    for strategy in strategies:
        try:
            _log_in(auth, strategy, timeout)
        except earthaccess.exceptions.LoginStrategyUnavailable:
            continue
        except earthaccess.exceptions.LoginAttemptFailure:
            raise ServiceError(
                f"Earthdata rejected the {strategy} login.", remedy=_LOGIN_REMEDY
            ) from None
        except (OSError, ValueError, LookupError) as error:
            raise ServiceError(
                f"The Earthdata login failed ({type(error).__name__}).", remedy=_NETWORK_REMEDY
            ) from None
        if auth.authenticated:
            return {"Authorization": f"Bearer {auth.token['access_token'].strip()}"}
    raise InputError("No Earthdata login was found.", remedy=_LOGIN_REMEDY)


def _run_search(query: dict[str, Any], timeout: float) -> list[Granule]:
    """Return every data link of the results of `query`, including links to metadata files."""
    search = partial(_import_earthaccess().search_data, **query)
    try:
        with warnings.catch_warnings():
            # earthaccess calls its own deprecated methods.
            warnings.filterwarnings("ignore", category=FutureWarning, module="earthaccess")
            return [
                Granule(url, result.get("size", 0) * _BYTES_PER_MEBIBYTE)
                for result in _call_with_timeout(search, timeout)
                for url in result.data_links(access="external")
            ]
    except (OSError, RuntimeError, ValueError, LookupError) as error:
        raise ServiceError(
            f"The Earthdata search for {query['short_name']} failed ({type(error).__name__}).",
            remedy=_NETWORK_REMEDY,
        ) from None


def _log_in(auth: Any, strategy: str, timeout: float) -> None:
    with _suppress_login_logging():
        if strategy == "interactive":  # A prompt waits for the user, so it has no timeout.
            auth.login(strategy=strategy)
        else:
            _call_with_timeout(partial(auth.login, strategy=strategy), timeout)


def _import_earthaccess() -> ModuleType:
    try:
        import earthaccess
    except ImportError:
        raise InputError(
            "Earthdata products need earthaccess, which is not installed.",
            remedy="Run `pip install earthaccess`, or fetch a gibs-* product.",
        ) from None
    return earthaccess


@contextmanager
def _suppress_login_logging() -> Iterator[None]:
    """Drop earthaccess's log of the response to a failed login, which may contain credentials."""

    def is_safe(record: logging.LogRecord) -> bool:
        # Only the name of this private function distinguishes its records from the logger's others.
        return record.funcName != "_get_credentials"

    auth_logger = logging.getLogger("earthaccess.auth")
    auth_logger.addFilter(is_safe)
    try:
        yield
    finally:
        auth_logger.removeFilter(is_safe)


def _call_with_timeout[Result](function: Callable[[], Result], timeout: float) -> Result:
    """Return `function()`, or raise `TimeoutError` after `timeout` seconds.

    It runs on a daemon thread, because the interpreter would wait at exit for an executor's.
    """
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result(timeout)
