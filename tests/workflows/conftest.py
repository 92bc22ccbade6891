"""Fixtures for the tests of `fetch`."""

import numpy as np
import pytest

from aerosolcast.sources.services import http_client
from aerosolcast.workflows.fetching import clock


@pytest.fixture
def short_backoff(monkeypatch):
    """Make retries follow each other almost at once."""
    monkeypatch.setattr(http_client, "INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def set_clock(monkeypatch):
    """A function that sets the current UTC time for `fetch`."""

    def set_time(timestamp):
        monkeypatch.setattr(clock, "get_current_time", lambda: np.datetime64(timestamp))

    return set_time
