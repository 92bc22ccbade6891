"""Serialises the writers of one cube or guide store, across processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from aerosolcast.core.progress import logger
from aerosolcast.destinations.destination import Destination


@contextmanager
def acquire_write_lock(destination: Destination) -> Iterator[None]:
    """Keep other writers of `destination` waiting while the block runs."""
    destination.check_writable()
    real_path = Path(os.path.realpath(destination.path))
    real_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(real_path.with_name(f".{real_path.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        logger.info("Waiting for another run to finish with %s.", destination.path)
        lock.acquire()
    try:
        yield
    finally:
        if os.name == "posix":  # There, filelock retries when the file it has locked is gone.
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
