"""The package's version, and the CF `history` attribute that records it."""

from datetime import UTC, datetime

VERSION = "0.3.0"


def format_history(operation: str) -> str:
    """Return a line for the CF `history` attribute: the time, the version and `operation`."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} aerosolcast {VERSION} {operation}"
