"""An HTTP client for unattended runs, with connection, time and size limits, and retries."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self
from xml.etree import ElementTree

import httpx
import tenacity
from dask.system import CPU_COUNT

from aerosolcast.core.errors import InputError, ServiceError
from aerosolcast.core.messages import Option
from aerosolcast.core.version import VERSION
from aerosolcast.sources.services.request_errors import (
    NotFoundError,
    PermanentError,
    RetryableError,
)
from aerosolcast.sources.services.response_parsing import (
    describe_error_page,
    parse_exception_report,
    parse_retry_after,
)

MAX_CONNECTIONS = 6
MAX_ATTEMPTS = 5
INITIAL_BACKOFF_SECONDS = 0.5

_RETRY_DEADLINE_SECONDS = 25  # After this time, any failure but the first is final.
_MAX_RETRY_AFTER_SECONDS = 60  # A longer Retry-After ends the run.
_MIN_BYTES_PER_SECOND = 2_000
_MAX_ERROR_PAGE_BYTES = 20_000
_MAX_DOCUMENT_BYTES = 4_000_000
# Decoding on every download thread would be no faster, and each thread would retain its memory.
_MAX_DECODER_THREADS = 3
_RETRYABLE_CLIENT_ERRORS = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)


class ByteRange(NamedTuple):
    """The bytes of a file from `start` up to, but not including, `stop`."""

    start: int = 0
    stop: float = math.inf

    def to_header_value(self) -> str:
        """Return the value of a Range header, in which the last byte is inclusive."""
        last_byte = self.stop - 1 if math.isfinite(self.stop) else ""
        return f"bytes={self.start}-{last_byte}"


_WHOLE_FILE = ByteRange()


class Downloaded[Content](NamedTuple):
    """Decoded content, and the number of bytes that were downloaded for it."""

    content: Content
    byte_count: int


class HttpClient:
    """A client of one server, which threads can share. Use it as a context manager.

    Args:
        timeout: The seconds to wait for a connection, or for the next bytes of a response.
        max_connections: The largest number of concurrent requests.
    """

    def __init__(self, timeout: float, max_connections: int = MAX_CONNECTIONS) -> None:
        self.timeout = timeout
        self._client = httpx.Client(
            headers={"User-Agent": f"aerosolcast/{VERSION}"},
            timeout=timeout,
            follow_redirects=True,
            limits=httpx.Limits(max_connections=max_connections),
        )
        self._decoder_pool = ThreadPoolExecutor(min(CPU_COUNT, _MAX_DECODER_THREADS))
        self._connection_slots = threading.Semaphore(max_connections)
        self._cancelled = threading.Event()
        self._cancellation_cause = ""
        self._paused_until = 0.0  # A value of `time.monotonic`.
        self._has_received_response = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        self._decoder_pool.shutdown()

    def cancel(self, cause: str = "the run was cancelled.") -> None:
        """Make every running, waiting or later download raise `PermanentError` with `cause`."""
        self._cancellation_cause = self._cancellation_cause or cause
        self._cancelled.set()

    def download[Content](
        self,
        url: str,
        temporary_path: Path,
        decode: Callable[[Path], Content],
        *,
        max_bytes: int,
        headers: Mapping[str, str] | None = None,
        byte_range: ByteRange = _WHOLE_FILE,
    ) -> Downloaded[Content]:
        """Download and decode `url`, retrying with exponential backoff.

        Args:
            url: What to request.
            temporary_path: Where the response's body is stored until it has been decoded.
            decode: Reads that file. It raises `RetryableError` or `InputError` to cause a retry.
            max_bytes: The largest body to accept.
            headers: Additional request headers.
            byte_range: The part of the file to store.

        Raises:
            RequestError: If the failure is permanent, or the last attempt fails.
        """

        def try_download() -> Downloaded[Content]:
            try:
                byte_count = self._request(url, temporary_path, max_bytes, headers, byte_range)
                _reject_error_page(temporary_path)
                content = self._decoder_pool.submit(decode, temporary_path).result()
            except InputError as error:
                # The reader's path and remedy concern a temporary file that the user never sees.
                raise RetryableError(error.cause) from None
            finally:
                temporary_path.unlink(missing_ok=True)
            return Downloaded(content, byte_count)

        backoff = tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS)
        jitter = tenacity.wait_random(0, INITIAL_BACKOFF_SECONDS)
        after_deadline = tenacity.stop_after_delay(_RETRY_DEADLINE_SECONDS)
        after_first_retry = tenacity.stop_after_attempt(2)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            wait=backoff + jitter,
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS) | (after_first_retry & after_deadline),
            sleep=self._cancelled.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        return retrying(try_download)

    def download_document[Content](
        self, url: str, description: str, directory: Path, parse: Callable[[bytes], Content]
    ) -> Content:
        """Download and parse a small document that the whole run depends on.

        Args:
            url: What to request.
            description: The document's name in an error message, such as "list of sites".
            directory: Where the response is stored until it has been parsed.
            parse: Converts the body. A parsing error causes a retry.

        Raises:
            ServiceError: If no valid document is received.
        """

        def decode(path: Path) -> Content:
            try:
                return parse(path.read_bytes())
            except ElementTree.ParseError, LookupError, ValueError:
                raise RetryableError(f"the response is not a {description}.") from None

        try:
            document = self.download(
                url, directory / "document", decode, max_bytes=_MAX_DOCUMENT_BYTES
            )
        except ServiceError as error:
            host = httpx.URL(url).netloc.decode()  # Unlike the URL, this has no credentials.
            raise ServiceError(
                t"{host} returned no {description}: {error.message}",
                remedy="Check the network and the server's address, or try again later.",
            ) from None
        return document.content

    def _request(
        self,
        url: str,
        path: Path,
        max_bytes: int,
        headers: Mapping[str, str] | None,
        byte_range: ByteRange,
    ) -> int:
        """Send one request, write its body to `path`, and return the bytes received."""
        request_headers = dict(headers or {})
        if byte_range != _WHOLE_FILE:
            request_headers["Range"] = byte_range.to_header_value()
            request_headers["Accept-Encoding"] = "identity"
        with self._connection_slots:
            self._wait_while_paused()
            self._raise_if_cancelled()
            try:
                with self._client.stream("GET", url, headers=request_headers) as response:
                    self._has_received_response = True
                    self._raise_for_status(response)
                    return self._write_body(response, path, max_bytes, byte_range)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
                # A server that has never responded indicates no network or a wrong address.
                error_type = RetryableError if self._has_received_response else PermanentError
                raise error_type(f"no connection to {httpx.URL(url).host} ({error}).") from None
            except httpx.TimeoutException:
                raise RetryableError(
                    f"no response for {self.timeout:g} s.",
                    remedy=t"Increase {Option('timeout')} to wait longer.",
                ) from None
            except httpx.RequestError as error:
                raise RetryableError(
                    f"the response was interrupted ({type(error).__name__})."
                ) from None

    def _wait_while_paused(self) -> None:
        """Wait until the latest Retry-After has elapsed. Another thread may extend it."""
        while (remaining_seconds := self._paused_until - time.monotonic()) > 0:
            if self._cancelled.wait(remaining_seconds):
                return

    def _raise_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise PermanentError(self._cancellation_cause)

    def _raise_for_status(self, response: httpx.Response) -> None:
        """Raise the `RequestError` for an unsuccessful status, and apply any Retry-After."""
        status_code = response.status_code
        if status_code in (httpx.codes.OK, httpx.codes.PARTIAL_CONTENT):
            return
        status_text = f"HTTP {status_code} {httpx.codes.get_reason_phrase(status_code)}"

        if response.is_client_error and status_code not in _RETRYABLE_CLIENT_ERRORS:
            body_start = next(response.iter_bytes(_MAX_ERROR_PAGE_BYTES), b"")
            if exception_text := parse_exception_report(body_start):
                status_text += f": {exception_text}"
            error_type = NotFoundError if status_code == httpx.codes.NOT_FOUND else PermanentError
            raise error_type(f"{status_text}.", status_code=status_code)

        pause_seconds = parse_retry_after(response.headers.get("Retry-After", ""))
        if pause_seconds > _MAX_RETRY_AFTER_SECONDS:
            self.cancel(f"{status_text}, and the server requests a pause of {pause_seconds:.0f} s.")
            raise PermanentError(self._cancellation_cause, status_code=status_code)
        # Retry-After applies to all of the client's connections, not only to this one.
        self._paused_until = max(self._paused_until, time.monotonic() + pause_seconds)
        raise RetryableError(f"{status_text}.", status_code=status_code)

    def _write_body(
        self, response: httpx.Response, path: Path, max_bytes: int, byte_range: ByteRange
    ) -> int:
        """Write `byte_range` of the remote file to `path`, and return the bytes received.

        A server may ignore the Range header and send the whole file, so the range is cut out here.
        """
        start_time = time.monotonic()
        file_offset = _get_body_offset(response, byte_range)
        byte_count = 0
        with path.open("wb") as file:
            for chunk in response.iter_bytes():
                self._raise_if_cancelled()
                byte_count += len(chunk)
                if byte_count > max_bytes:
                    raise PermanentError(f"the response is too large, at over {max_bytes:,} bytes.")
                allowed_seconds = self.timeout + byte_count / _MIN_BYTES_PER_SECOND
                if time.monotonic() - start_time > allowed_seconds:
                    raise RetryableError(
                        f"the transfer rate is below {_MIN_BYTES_PER_SECOND:,} bytes per second."
                    )
                start_in_chunk = max(byte_range.start - file_offset, 0)
                stop_in_chunk = int(min(byte_range.stop - file_offset, len(chunk)))
                file.write(chunk[start_in_chunk:stop_in_chunk])
                file_offset += len(chunk)
                if file_offset > byte_range.stop:
                    break
        if file_offset < byte_range.stop < math.inf:
            raise RetryableError("the response is truncated.")
        return byte_count


def parse_server_url(text: str) -> str:
    """Return a server's base URL without a trailing slash.

    Raises:
        InputError: Unless `text` is an HTTP or HTTPS URL with no query or fragment. The message
            does not repeat `text`, which may contain a password.
    """
    try:
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not (url.query or url.fragment):
            return str(url).rstrip("/")
    except httpx.InvalidURL:
        pass
    raise InputError(
        t"{Option('server')} is not a server's URL.",
        remedy="Give one such as https://gibs.earthdata.nasa.gov.",
    )


def _get_body_offset(response: httpx.Response, byte_range: ByteRange) -> int:
    """Return the offset in the remote file at which the response's body starts."""
    if response.status_code != httpx.codes.PARTIAL_CONTENT:
        return 0
    if not response.headers.get("Content-Range", "").startswith(f"bytes {byte_range.start}-"):
        raise RetryableError("the response's Content-Range differs from the requested range.")
    return byte_range.start


def _reject_error_page(path: Path) -> None:
    """Raise `RetryableError` if the downloaded file is an error page instead of data."""
    with path.open("rb") as file:
        body_start = file.read(_MAX_ERROR_PAGE_BYTES)
    if cause := describe_error_page(body_start):
        raise RetryableError(cause)
