"""Control of what native libraries write to file descriptor 2.

TensorFlow and LiteRT write informational lines there that no setting turns off. Only the console's
own process redirects the descriptor: in a library call it belongs to the caller, and
`suppress_native_stderr` does nothing.
"""

import faulthandler
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR_DESCRIPTOR = 2

_is_separated = False
_redirection_lock = threading.RLock()


def separate_python_stderr() -> None:
    """Move `sys.stderr` and the fault handler to a duplicate of descriptor 2.

    Python's messages and tracebacks then reach the terminal even while native output is discarded.
    """
    global _is_separated
    stream = sys.stderr
    if not isinstance(stream, io.TextIOWrapper):
        return
    descriptor = os.dup(_STDERR_DESCRIPTOR)
    sys.stderr = os.fdopen(
        descriptor, "w", buffering=1, encoding=stream.encoding, errors=stream.errors, closefd=False
    )
    faulthandler.enable(descriptor)
    _is_separated = True


def discard_native_stderr() -> None:
    """Point descriptor 2 at the null device, if `separate_python_stderr` has been called."""
    if not _is_separated:
        return
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, _STDERR_DESCRIPTOR)
    os.close(null_descriptor)


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard native output within the block, if `separate_python_stderr` has been called.

    Keep the block short: other threads wait to enter it, and the message of a library that aborts
    meanwhile is lost.
    """
    if not _is_separated:
        yield
        return
    with _redirection_lock:
        saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
        discard_native_stderr()
        try:
            yield
        finally:
            os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
            os.close(saved_descriptor)
