"""A stand-in for a full disk."""

from contextlib import contextmanager

import pytest


@contextmanager
def limit_file_size(max_bytes):
    """Make a write beyond `max_bytes` fail, or skip the test where the system has no such limit."""
    resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
