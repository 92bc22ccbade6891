"""Progress bars."""

import sys

import pytest
from rich.console import Console

from aerosolcast.core import progress


@pytest.fixture
def slow_loops_in_terminal(monkeypatch):
    """Treat stderr as a terminal, and every loop as slow enough for a bar."""
    monkeypatch.setattr(progress, "stderr", Console(stderr=True, force_terminal=True))
    monkeypatch.setattr(progress, "_BAR_DELAY_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")


@pytest.mark.usefixtures("slow_loops_in_terminal")
def test_nested_loops_yield_every_item_and_show_only_the_outer_bar(capsys):
    items = []
    for outer_item in progress.track_progress(range(3), "Outer"):
        if outer_item > 0:  # The outer bar appears after the first item.
            items += [outer_item, *progress.track_progress(range(2), "Inner")]
    output = capsys.readouterr().err
    assert items == [1, 0, 1, 2, 0, 1]
    assert "Outer" in output
    assert "Inner" not in output


@pytest.mark.usefixtures("slow_loops_in_terminal")
def test_bar_does_not_replace_the_standard_streams():
    expected_streams = (sys.stdout, sys.stderr)
    for _ in progress.track_progress(range(3), "Loop"):
        assert (sys.stdout, sys.stderr) == expected_streams
