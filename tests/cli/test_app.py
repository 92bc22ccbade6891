"""How the command line parses options and reports errors."""

import logging

import pytest


def test_error_spells_options_as_flags(cli):
    assert "--scale 0.0 is not a positive factor" in cli("info", "x", "--scale", 0).err


def test_command_restores_the_logger(cli):
    logger = logging.getLogger("aerosolcast")
    initial_state = (logger.handlers, logger.propagate, logger.level)
    cli("info", "x", "--scale", 0)
    assert (logger.handlers, logger.propagate, logger.level) == initial_state


@pytest.mark.parametrize(
    "arguments",
    [
        ("ingest", "x", "-o", "a.nc", "--output=b.nc"),
        ("forecast", "x", "-o", "a.nc", "--steps", 1, "--steps", 2),
        ("fetch", "cams", "-o", "a.nc", "--start", 2020, "--start", 2021),
    ],
)
def test_repeated_single_value_option_is_rejected(cli, arguments):
    result = cli(*arguments)
    assert result.status == 2
    assert "is given 2 times, but takes one value" in result.err


def test_memory_error_is_reported_without_a_traceback(cli, monkeypatch):
    def raise_memory_error(*_, **__):
        raise MemoryError("Unable to allocate 9 GiB")

    monkeypatch.setattr("aerosolcast.cube.opening.open_cube", raise_memory_error)
    result = cli("info", "x")
    assert result.status == 1
    assert "out of memory (Unable to allocate 9 GiB)" in result.err
