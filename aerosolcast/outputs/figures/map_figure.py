"""The layout of a map figure: panels, a title, a colour bar, a no-data key and a credit line."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure

from aerosolcast.core import layout
from aerosolcast.outputs import captions
from aerosolcast.outputs.colour_scales import ColourScale
from aerosolcast.outputs.figures.fonts import prepare_text
from aerosolcast.outputs.figures.map_drawing import draw_map, draw_no_data_background
from aerosolcast.outputs.figures.map_view import compute_aspect_ratio, compute_view
from aerosolcast.outputs.figures.saving import FigureFactory
from aerosolcast.outputs.figures.style import (
    NOTE_STYLE,
    SPINE_STYLE,
    TEXT_COLOUR,
    TICK_STYLE,
    TITLE_STYLE,
)

type _Rectangle = tuple[float, float, float, float]  # Left, bottom, width and height.

# Lengths are in inches.
_FIGURE_WIDTH = 9.0
_LEFT_MARGIN = 0.6
_RIGHT_MARGIN = 0.3
_CONTENT_WIDTH = _FIGURE_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN
_COLUMN_GAP = 0.2
_HEADER_HEIGHT = 0.45
_TITLE_OFFSET = 0.36  # From the figure's top to the title's baseline.
_PANEL_TITLE_HEIGHT = 0.32
_MAX_PANEL_HEIGHT = 5.6
_FOOTER_HEIGHT = 1.15  # With one line of credit, and a colour bar without headings.
_FOOTER_LINE_HEIGHT = 0.14
_CREDIT_OFFSET = 0.1  # From the figure's bottom.
_COLOUR_BAR_OFFSET = 0.64  # From the footer's top to the bar's bottom.
_COLOUR_BAR_WIDTH = 6.6
_COLOUR_BAR_HEIGHT = 0.13
_NO_DATA_KEY_WIDTH = 0.45  # The gap before the key is as wide.

_TARGET_WIDTH_TO_HEIGHT = 1.4  # Of all panels together.
_CREDIT_LINE_LENGTH = 135

PANEL_TITLE_FONT_SIZE = 10.5
_LEGEND_FONT_SIZE = 8.5
_CHARACTERS_PER_INCH_AT_ONE_POINT = 125


class Panel(NamedTuple):
    """One map of a figure."""

    title: str
    frame: np.ndarray


@dataclass(frozen=True)
class _PanelLayout:
    """The arrangement of panels in rows and columns, with lengths in inches."""

    row_count: int
    column_count: int
    panel_width: float
    panel_height: float
    footer_height: float

    @classmethod
    def from_panels(
        cls, panel_count: int, aspect_ratio: float, column_count: int | None, footer_height: float
    ) -> Self:
        """Fit panels of `aspect_ratio` (height / width). None chooses the `column_count`."""
        if column_count is None:
            ideal_count = math.sqrt(panel_count * aspect_ratio * _TARGET_WIDTH_TO_HEIGHT)
            column_count = min(max(round(ideal_count), 1), panel_count)
        available_width = (_CONTENT_WIDTH + _COLUMN_GAP) / column_count - _COLUMN_GAP
        panel_width = min(available_width, _MAX_PANEL_HEIGHT / aspect_ratio)
        row_count = math.ceil(panel_count / column_count)
        return cls(row_count, column_count, panel_width, panel_width * aspect_ratio, footer_height)

    @property
    def figure_height(self) -> float:
        row_height = self.panel_height + _PANEL_TITLE_HEIGHT
        return _HEADER_HEIGHT + self.row_count * row_height + self.footer_height

    def get_panel_rectangle(self, index: int) -> _Rectangle:
        """Return the position of a panel, counting in rows from the top left."""
        row, column = divmod(index, self.column_count)
        column_width = self.panel_width + _COLUMN_GAP
        used_width = self.column_count * column_width - _COLUMN_GAP
        left = _LEFT_MARGIN + (_CONTENT_WIDTH - used_width) / 2 + column * column_width
        rows_below = self.row_count - 1 - row
        bottom = self.footer_height + rows_below * (self.panel_height + _PANEL_TITLE_HEIGHT)
        return left, bottom, self.panel_width, self.panel_height


def build_map_figure(
    data: xr.Dataset,
    title: str,
    panels: Sequence[Panel],
    scale: ColourScale,
    *,
    places: Sequence[Any] = (),
    figure_factory: FigureFactory = Figure,
    column_count: int | None = None,
) -> Figure:
    """Return a figure of maps that share a colour scale. Its first axes are the panels, in order.

    Args:
        data: The dataset of the panels, for its grid or sites and its credit line.
        title: The figure's title.
        panels: The maps.
        scale: The colour scale.
        places: Points and regions to mark on each map.
        figure_factory: The figure's constructor.
        column_count: The number of columns. By default it follows from the maps' shape.
    """
    space = layout.get_space(data)
    credit_lines = textwrap.wrap(captions.format_credit(data), _CREDIT_LINE_LENGTH, max_lines=3)
    extra_line_count = max(len(credit_lines) - 1, 0)
    if scale.groups:  # Their headings take a line.
        extra_line_count += 1
    footer_height = _FOOTER_HEIGHT + _FOOTER_LINE_HEIGHT * extra_line_count
    aspect_ratio = compute_aspect_ratio(compute_view(space))
    panel_layout = _PanelLayout.from_panels(len(panels), aspect_ratio, column_count, footer_height)

    figure = figure_factory(figsize=(_FIGURE_WIDTH, panel_layout.figure_height), facecolor="white")
    for index, panel in enumerate(panels):
        axes = _add_axes(figure, panel_layout.get_panel_rectangle(index))
        mappable = draw_map(axes, panel.frame, space, scale, places)
        is_leftmost = index % panel_layout.column_count == 0
        is_lowest = index + panel_layout.column_count >= len(panels)
        axes.tick_params(labelleft=is_leftmost, labelbottom=is_lowest)
        set_panel_title(axes, panel.title, _choose_font_size(panel.title, panel_layout.panel_width))

    _add_header(figure, title, is_simulated=layout.is_simulated(data.attrs))
    _add_credit(figure, credit_lines)
    _add_legend(figure, mappable, scale, bottom=footer_height - _COLOUR_BAR_OFFSET)
    return figure


def set_panel_title(axes: Axes, title: str, font_size: float = PANEL_TITLE_FONT_SIZE) -> None:
    """Set a left-aligned title, which may be in any script."""
    text, font_options = prepare_text(title)
    axes.set_title(text, loc="left", color=TEXT_COLOUR, fontsize=font_size, pad=5, **font_options)


def format_colour_bar(colour_bar: Colorbar, scale: ColourScale) -> None:
    """Label the edges of a numeric `scale`, or the classes and groups of a categorical one."""
    colour_bar.ax.tick_params(labelsize=8, **TICK_STYLE)
    colour_bar.ax.spines[:].set(**SPINE_STYLE)
    if not scale.groups:
        colour_bar.set_ticks(scale.edges, labels=[scale.format_value(edge) for edge in scale.edges])
        return

    labels = [label for group in scale.groups for label in group.labels]
    colour_bar.set_ticks(range(len(labels)), labels=labels)
    colour_bar.ax.minorticks_off()
    colour_bar.ax.tick_params(length=0)
    group_start = 0
    for group in scale.groups:
        group_centre = (group_start + len(group.labels) / 2) / len(labels)
        colour_bar.ax.annotate(
            group.heading,
            xy=(group_centre, 0),
            xycoords="axes fraction",
            xytext=(0, -15),
            textcoords="offset points",
            color=TEXT_COLOUR,
            fontsize=_LEGEND_FONT_SIZE,
            ha="center",
            va="top",
        )
        group_start += len(group.labels)


def _add_axes(figure: Figure, rectangle: _Rectangle) -> Axes:
    """Add axes at `rectangle`, which is in inches."""
    left, bottom, width, height = rectangle
    figure_width, figure_height = figure.get_size_inches()
    return figure.add_axes(
        (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
    )


def _choose_font_size(title: str, width: float) -> float:
    """Return the panel titles' font size, or a smaller one if `title` would exceed `width`."""
    largest_fitting_size = _CHARACTERS_PER_INCH_AT_ONE_POINT * width / max(len(title), 1)
    return min(PANEL_TITLE_FONT_SIZE, largest_fitting_size)


def _add_header(figure: Figure, title: str, *, is_simulated: bool) -> None:
    """Add the title, and a badge if the data are simulated."""
    baseline = 1 - _TITLE_OFFSET / figure.get_figheight()
    text, font_options = prepare_text(title)
    left = _LEFT_MARGIN / _FIGURE_WIDTH
    figure.text(left, baseline, text, fontsize=14, **TITLE_STYLE | font_options)
    if is_simulated:
        figure.text(
            1 - _RIGHT_MARGIN / _FIGURE_WIDTH,
            baseline,
            captions.SIMULATED_LABEL.upper(),
            color="white",
            fontsize=9,
            fontweight="bold",
            ha="right",
            bbox={"boxstyle": "round,pad=0.35", "facecolor": "#b42318", "linewidth": 0},
        )


def _add_credit(figure: Figure, lines: list[str]) -> None:
    text, font_options = prepare_text("\n".join(lines))
    left = _LEFT_MARGIN / _FIGURE_WIDTH
    bottom = _CREDIT_OFFSET / figure.get_figheight()
    figure.text(left, bottom, text, va="bottom", **NOTE_STYLE | font_options)


def _add_legend(
    figure: Figure, mappable: ScalarMappable, scale: ColourScale, bottom: float
) -> None:
    """Add the colour bar and the key for missing data, `bottom` inches above the figure's edge."""
    bar_axes = _add_axes(figure, (_LEFT_MARGIN, bottom, _COLOUR_BAR_WIDTH, _COLOUR_BAR_HEIGHT))
    colour_bar = figure.colorbar(mappable, bar_axes, orientation="horizontal")
    format_colour_bar(colour_bar, scale)
    set_panel_title(bar_axes, scale.label, _LEGEND_FONT_SIZE)

    key_left = _LEFT_MARGIN + _COLOUR_BAR_WIDTH + _NO_DATA_KEY_WIDTH
    key_axes = _add_axes(figure, (key_left, bottom, _NO_DATA_KEY_WIDTH, _COLOUR_BAR_HEIGHT))
    draw_no_data_background(key_axes)
    key_axes.set(xticks=[], yticks=[])
    key_axes.spines[:].set(**SPINE_STYLE)
    key_axes.text(1.2, 0.45, "No data", va="center", color=TEXT_COLOUR, fontsize=_LEGEND_FONT_SIZE)
