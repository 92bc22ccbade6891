"""The package's logger and progress bars. Bars go to stderr, only in a terminal or a notebook."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from operator import length_hint

from rich.console import Console
from rich.progress import Progress, TaskID

_BAR_DELAY_SECONDS = 0.5  # Quicker loops show no bar.
_NOTEBOOK_REFRESH_SECONDS = 0.5

logger = logging.getLogger("aerosolcast")
stderr = Console(stderr=True)
_bar_lock = threading.Lock()  # Held while a bar is displayed, so that nested loops show only one.


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yield `items`, and show a progress bar once the loop proves slow and no other bar is shown.

    Args:
        items: What the caller loops over.
        description: The bar's label.
        total: The number of items, if `items` has no length.
    """
    total = total or length_hint(items) or None
    iterator = iter(items)
    start_time = time.monotonic()
    is_interactive = stderr.is_terminal or stderr.is_jupyter
    for completed_count, item in enumerate(iterator, 1):
        yield item
        is_slow = time.monotonic() - start_time > _BAR_DELAY_SECONDS
        needs_bar = is_interactive and is_slow and completed_count != total
        if needs_bar and _bar_lock.acquire(blocking=False):
            try:
                yield from _iter_with_bar(iterator, description, total, completed_count)
            finally:
                _bar_lock.release()


def _iter_with_bar[Item](
    remaining_items: Iterator[Item], description: str, total: int | None, completed_count: int
) -> Iterator[Item]:
    progress_class = _NotebookProgress if stderr.is_jupyter else Progress
    # By default rich would replace sys.stdout and sys.stderr, for every thread.
    progress = progress_class(
        console=stderr, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    with progress:
        task_id = progress.add_task(description, total=total, completed=completed_count)
        for item in remaining_items:
            yield item
            progress.advance(task_id)


class _NotebookProgress(Progress):
    """A bar in an updatable IPython display, since rich's own live display needs ipywidgets."""

    def start(self) -> None:
        from IPython.display import display

        self._display_handle = display({"text/plain": ""}, raw=True, display_id=True)
        self._last_refresh_time = 0.0

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        if time.monotonic() - self._last_refresh_time > _NOTEBOOK_REFRESH_SECONDS:
            self._last_refresh_time = time.monotonic()
            self._display_handle.update(self.make_tasks_table(self.tasks))

    def stop(self) -> None:
        self._display_handle.update({"text/plain": ""}, raw=True)
