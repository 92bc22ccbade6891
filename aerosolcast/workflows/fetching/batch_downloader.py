"""Runs downloads concurrently, returns their results in order, and reports the failures."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal as format_byte_count

from aerosolcast.core.errors import ServiceError
from aerosolcast.core.messages import Message, MessageLike, Option
from aerosolcast.core.progress import logger, track_progress
from aerosolcast.sources.services.http_client import MAX_CONNECTIONS, Downloaded, HttpClient

# The additional threads keep every connection busy while responses are decoded.
_THREAD_COUNT = MAX_CONNECTIONS + 4
_MAX_CONSECUTIVE_FAILURES = 16


class FetchSummary(NamedTuple):
    """What `fetch` returns as `encoding["fetched"]`, so the fields' names are public.

    Attributes:
        added: The number of dates or runs added.
        size: The number of bytes downloaded.
    """

    added: int
    size: int


class DownloadFailure[Item](NamedTuple):
    """An item whose last attempt failed.

    It keeps only the error's message, because a traceback would keep decoded frames in memory.
    """

    item: Item
    message: Message


def log_download_size(byte_count: float) -> None:
    """Announce the expected size of a download, unless it is 0."""
    if byte_count:
        logger.info("About %s to download.", format_byte_count(int(byte_count)))


@dataclass
class BatchDownloader[Item, Result]:
    """Downloads the items of one fetch, such as dates, and counts the bytes and the failures.

    Attributes:
        client: The client that `download_item` uses. It is cancelled when the downloads end.
        download_item: Returns an item's result, whose content is None if it has no data yet.
        describe_items: Names items in a message.
        skip_bad: Whether the user asked to continue after a failed item.
        can_skip: Whether the results are still valid without a failed item.
        byte_count: The bytes downloaded so far.
        failures: The failed items so far, in order.
        is_aborted: Whether a failure ended the downloads.
    """

    client: HttpClient
    download_item: Callable[[Item], Downloaded[Result | None]]
    describe_items: Callable[[Sequence[Item]], str]
    skip_bad: bool
    can_skip: bool = True
    byte_count: int = field(default=0, init=False)
    failures: list[DownloadFailure[Item]] = field(default_factory=list, init=False)
    is_aborted: bool = field(default=False, init=False)
    _consecutive_failure_count: int = field(default=0, init=False)

    def download_batches(
        self, batches: Sequence[Sequence[Item]], *, extrapolate_size: bool = False
    ) -> Generator[list[Result]]:
        """Yield the results of each batch that has any, in the order of the items.

        A batch starts only once the caller has stored the previous one, which bounds the spool's
        size. Unless failures are skipped, the results end before the first failed item, so that it
        is never mistaken for a gap in the record.

        Args:
            batches: The items, grouped by the write that will store them.
            extrapolate_size: Whether to announce a total size, estimated from the first download.
        """
        item_count = sum(map(len, batches))
        last_indices = {count - 1 for count in accumulate(map(len, batches))}
        executor = ThreadPoolExecutor(_THREAD_COUNT)
        outcomes = chain.from_iterable(executor.map(self._try_download, batch) for batch in batches)
        results: list[Result] = []
        try:
            for index, outcome in enumerate(track_progress(outcomes, "Fetching", item_count)):
                if isinstance(outcome, DownloadFailure):
                    self._record_failure(outcome)
                else:
                    if extrapolate_size and self.byte_count == 0:
                        _log_extrapolated_size(outcome.byte_count, item_count - index)
                    self._record_success(outcome)
                    if outcome.content is not None:
                        results.append(outcome.content)
                if self.is_aborted:
                    break
                if results and index in last_indices:
                    yield results
                    results = []
        finally:
            self.client.cancel()
            executor.shutdown(cancel_futures=True)
        if results:
            yield results

    def report_failures(self, product_name: str, output_path: Path, added_count: int) -> None:
        """Warn about skipped items, once the results have been stored.

        Raises:
            ServiceError: If a failure ended the downloads, or left nothing to store.
        """
        if not self.failures:
            return
        failed_items = self.describe_items([failure.item for failure in self.failures])
        summary = t"{failed_items} could not be fetched: {self.failures[0].message}"
        if not self.is_aborted and output_path.exists():
            logger.warning(Message(t"{summary} The next run will retry."))
            return

        if not output_path.exists():
            output_state = "was not written"
        elif added_count:
            output_state = f"gained {added_count} other date(s)"
        else:
            output_state = "is unchanged"
        remedy: MessageLike = "Run the command again to resume."
        if self.can_skip and not self.skip_bad:
            remedy = t"{remedy} Add {Option('skip_bad', True)} to skip what keeps failing."
        raise ServiceError(
            t"{summary} {output_path} {output_state}.", path=product_name, remedy=remedy
        )

    def _try_download(self, item: Item) -> Downloaded[Result | None] | DownloadFailure[Item]:
        """Return a failure as a value, since an exception would end the executor's iterator."""
        try:
            return self.download_item(item)
        except ServiceError as error:
            return DownloadFailure(item, error.message)

    def _record_success(self, download: Downloaded[Result | None]) -> None:
        self.byte_count += download.byte_count
        self._consecutive_failure_count = 0

    def _record_failure(self, failure: DownloadFailure[Item]) -> None:
        self.failures.append(failure)
        self._consecutive_failure_count += 1
        is_skipped = self.skip_bad and self.can_skip
        if not is_skipped or self._consecutive_failure_count == _MAX_CONSECUTIVE_FAILURES:
            self.is_aborted = True


def _log_extrapolated_size(item_bytes: int, item_count: int) -> None:
    if item_bytes and item_count > 1:
        total_size = format_byte_count(item_bytes * item_count)
        logger.info("About %s to download, estimated from the first file.", total_size)
