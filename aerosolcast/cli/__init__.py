"""The command line.

Importing a module of commands registers them on `app`. Each command imports its workflow only when
it runs, so that `--help` needs no NumPy.
"""

from aerosolcast.cli import (
    cube_commands,
    fetch_commands,
    forecast_commands,
    study_commands,
    verification_commands,
    visualisation_commands,
)
from aerosolcast.cli.app import app, main

__all__ = [
    "app",
    "cube_commands",
    "fetch_commands",
    "forecast_commands",
    "main",
    "study_commands",
    "verification_commands",
    "visualisation_commands",
]
