"""The colours and text styles that all figures share."""

from typing import Any

TEXT_COLOUR = "#1f2933"
MUTED_COLOUR = "#5f6b76"
GRID_COLOUR = "#e4e7eb"
FORECAST_COLOUR = "#b8480a"

# Text may come from users and their files, so it is never parsed as a formula.
TITLE_STYLE: dict[str, Any] = {"color": TEXT_COLOUR, "fontweight": "bold", "parse_math": False}
NOTE_STYLE: dict[str, Any] = {"color": MUTED_COLOUR, "fontsize": 8, "parse_math": False}

AXIS_LABEL_STYLE: dict[str, Any] = {"color": MUTED_COLOUR, "fontsize": 8.5}
TICK_STYLE: dict[str, Any] = {"colors": MUTED_COLOUR, "length": 2.5, "width": 0.5}
SPINE_STYLE: dict[str, Any] = {"color": MUTED_COLOUR, "linewidth": 0.5}
