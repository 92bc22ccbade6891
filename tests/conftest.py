"""Fixtures and settings for the whole suite."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from aerosolcast.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    """Keep the checkpoints that forecasts write out of the user's cache directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AEROSOLCAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real NASA and Copernicus files, which the project does not ship.

    Without it a test is skipped, or fails if AEROSOLCAST_REQUIRE_DATA is 1, as it is in CI.
    """
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("AEROSOLCAST_TEST_DATA", default_directory))
    if not directory.is_dir():
        reason = "the real test files are absent; AEROSOLCAST_TEST_DATA names their directory"
        if os.environ.get("AEROSOLCAST_REQUIRE_DATA") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
    return directory


@pytest.fixture(scope="session")
def released(real_data):
    """The directory of files that earlier releases wrote. Copy a file before changing it."""
    return real_data.parent / "released"


@dataclass
class CommandResult:
    """The exit status of a command, and what it printed to stdout and stderr."""

    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """A function that runs a command in this process. An uncaught exception fails the test."""
    logger = logging.getLogger("aerosolcast")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command
