"""Fan charts: a place's recent observations, then the forecast with its prediction intervals."""

import math
import textwrap
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.outputs.captions import format_day, truncate_text
from aerosolcast.outputs.figures.fonts import prepare_text
from aerosolcast.outputs.figures.saving import FigureFactory, get_root_figure
from aerosolcast.outputs.figures.style import (
    AXIS_LABEL_STYLE,
    FORECAST_COLOUR,
    GRID_COLOUR,
    MUTED_COLOUR,
    NOTE_STYLE,
    SPINE_STYLE,
    TEXT_COLOUR,
    TICK_STYLE,
    TITLE_STYLE,
)

MAX_PLACES = 12
DEFAULT_HISTORY_LENGTH = 24

_MAX_SINGLE_COLUMN_PLACES = 3
_ONE_DAY = pd.Timedelta(days=1)
_NORMAL_COLOUR = "#2166ac"

# Lengths in inches.
_FIGURE_WIDTH = 9
_MARGINS_HEIGHT = 1.1  # For the legend and the credit line.
_SINGLE_ROW_HEIGHT = 3.2
_ROW_HEIGHT = 2.1

# Lengths in characters.
_TITLE_LENGTH_PER_ROW = 80
_TITLE_LENGTH_ON_GIVEN_AXES = 60
_CREDIT_LINE_LENGTH = 135


class _IntervalBand(NamedTuple):
    """A prediction interval between two quantile columns."""

    label: str
    lower_column: str
    upper_column: str
    colour: str


_P05, _P25, _P50, _P75, _P95 = layout.QUANTILE_VARIABLES
_INTERVAL_BANDS = (
    _IntervalBand("90% interval", _P05, _P95, "#fde3bf"),
    _IntervalBand("50% interval", _P25, _P75, "#f8b566"),
)


def fan_chart(
    table: pd.DataFrame, history: int = DEFAULT_HISTORY_LENGTH, *, ax: Axes | None = None
) -> Figure:
    """Draw one panel for each place in a table from `series`, with its last `history` periods.

    With `ax`, the table's one place is drawn there.

    >>> table = cube.aot.series({"Dakar": (14.7, -17.4)}, steps=3)
    >>> aerosolcast.fan_chart(table).savefig("fan.png")
    """
    validate_history_length(history)
    if ax is None:
        return plot_fan_charts(table, history)
    place_count = table["place"].nunique()
    if place_count > 1:
        raise InputError(
            f"One pair of axes holds one place, and there are {place_count}.", remedy="Select one."
        )
    draw_fan_chart(ax, table, history)
    _set_title(ax, table["place"].iloc[0], _TITLE_LENGTH_ON_GIVEN_AXES)
    ax.legend(frameon=False, fontsize=8, ncols=2)
    return get_root_figure(ax)


def validate_history_length(history: int) -> None:
    """Raise `InputError` if `history`, the number of observed periods to show, is negative."""
    if history < 0:
        raise InputError(
            t"{Option('history', history)} is negative.",
            remedy="Give a number of periods of 0 or more.",
        )


def plot_fan_charts(
    table: pd.DataFrame, history: int, figure_factory: FigureFactory = Figure
) -> Figure:
    """Return a new figure with a panel for each of the first `MAX_PLACES` places of `table`."""
    place_names = table["place"].unique()
    if len(place_names) > MAX_PLACES:
        logger.info("The chart shows the first %d of %d places.", MAX_PLACES, len(place_names))
        place_names = place_names[:MAX_PLACES]
    column_count = 1 if len(place_names) <= _MAX_SINGLE_COLUMN_PLACES else 2
    row_count = math.ceil(len(place_names) / column_count)
    row_height = _SINGLE_ROW_HEIGHT if row_count == 1 else _ROW_HEIGHT
    figure_height = _MARGINS_HEIGHT + row_count * row_height
    figure = figure_factory(figsize=(_FIGURE_WIDTH, figure_height), layout="constrained")

    handles_by_label: dict[str, Artist] = {}  # One legend serves all panels.
    for index, place_name in enumerate(place_names):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        draw_fan_chart(axes, table[table["place"] == place_name], history)
        _set_title(axes, place_name, _TITLE_LENGTH_PER_ROW // column_count)
        if index % column_count == 0:
            axes.set_ylabel("Aerosol optical thickness", **AXIS_LABEL_STYLE)
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside upper right",
        ncols=6,
        frameon=False,
        fontsize=9,
    )

    credit = textwrap.fill(table.attrs.get("credit", ""), _CREDIT_LINE_LENGTH, max_lines=3)
    credit, font_options = prepare_text(credit)
    figure.supxlabel(credit, x=0.01, ha="left", **NOTE_STYLE | font_options)
    return figure


def draw_fan_chart(axes: Axes, rows: pd.DataFrame, history: int) -> None:
    """Draw one place's `rows` of a site table: its last `history` periods and its forecast."""
    all_observations = rows[rows["kind"] == "observed"]
    observations = all_observations.tail(history)
    forecast = rows[rows["kind"] == "forecast"]
    if not observations.empty:
        _draw_observations(axes, observations)
    if not forecast.empty:
        _draw_forecast(axes, forecast)

    drawn_rows = pd.concat([observations, forecast])
    is_chart_blank = drawn_rows[layout.AOT].isna().all()
    is_history_blank = not observations.empty and observations[layout.AOT].isna().all()
    if is_chart_blank or is_history_blank:
        _annotate_last_observation(axes, all_observations)
    _format_axes(axes, drawn_rows)


def _draw_observations(axes: Axes, rows: pd.DataFrame) -> None:
    axes.plot(
        _get_midpoints(rows),
        rows[layout.AOT],
        "o-",
        color=TEXT_COLOUR,
        linewidth=1.2,
        markersize=2.5,
        label="Observed",
    )


def _draw_forecast(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw the mean, and whichever of the intervals, normal and tercile bounds `rows` has."""
    midpoints = _get_midpoints(rows)
    axes.plot(
        midpoints,
        rows[layout.AOT],
        "o-",
        color=FORECAST_COLOUR,
        linewidth=1.6,
        markersize=3.5,
        label="Forecast mean",
        zorder=3,
    )

    # The bands run from the first step's start to the last one's end, so that one step shows too.
    start, end = rows["time"].iloc[0], rows["last_day"].iloc[-1] + _ONE_DAY
    times = [start, *midpoints, end]
    if np.isfinite(_pad_columns(rows, *layout.QUANTILE_VARIABLES)).any():
        for band in _INTERVAL_BANDS:
            lower, upper = _pad_columns(rows, band.lower_column, band.upper_column)
            axes.fill_between(
                times, lower, upper, facecolor=band.colour, linewidth=0, label=band.label
            )

    (normal,) = _pad_columns(rows, layout.NORMAL)
    if np.isfinite(normal).any():
        axes.plot(
            times,
            normal,
            color=_NORMAL_COLOUR,
            linewidth=1.3,
            linestyle=(0, (4, 2)),
            label="Normal",
        )
    tercile_bounds = _pad_columns(rows, *layout.NORMAL_BOUNDS)
    if np.isfinite(tercile_bounds).any():
        lower_line, _ = axes.plot(
            times, tercile_bounds.T, color=_NORMAL_COLOUR, linewidth=0.8, linestyle=":"
        )
        lower_line.set_label("Tercile bounds")
    axes.axvline(start, color=MUTED_COLOUR, linewidth=0.7, linestyle=(0, (3, 3)))


def _pad_columns(rows: pd.DataFrame, *names: str) -> np.ndarray:
    """Return (column, row + 2) values with the first and last rows repeated; NaN if absent."""
    values = rows.reindex(columns=names).to_numpy(float).T
    return np.pad(values, ((0, 0), (1, 1)), mode="edge")


def _annotate_last_observation(axes: Axes, observations: pd.DataFrame) -> None:
    """Explain a chart that shows no observation."""
    observed_days = observations["last_day"][observations[layout.AOT].notna()]
    if observed_days.empty:
        text = "Never observed"
    else:
        text = f"Last observed {format_day(observed_days.max())}"
    axes.text(0.03, 0.5, text, transform=axes.transAxes, color=MUTED_COLOUR, fontsize=9)


def _format_axes(axes: Axes, rows: pd.DataFrame) -> None:
    """Set the limits that show `rows`, the date ticks and the grid."""
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    if not rows.empty:
        axes.set_xlim(rows["time"].min(), rows["last_day"].max() + _ONE_DAY)
    axes.set_ylim(bottom=min(0, rows[layout.AOT].fillna(0).min()))
    axes.grid(axis="y", color=GRID_COLOUR, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=8, **TICK_STYLE)
    axes.xaxis.get_offset_text().set(color=MUTED_COLOUR, fontsize=8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set(**SPINE_STYLE)


def _set_title(axes: Axes, place_name: str, max_length: int) -> None:
    text, font_options = prepare_text(truncate_text(place_name, max_length))
    if len(font_options["fontfamily"]) > 1:  # A fallback font may have no bold face.
        font_options["fontweight"] = "normal"
    axes.set_title(text, loc="left", fontsize=11, **TITLE_STYLE | font_options)


def _get_midpoints(rows: pd.DataFrame) -> pd.Series:
    """Return the time halfway through each row's period."""
    durations = rows["last_day"] + _ONE_DAY - rows["time"]
    return rows["time"] + durations / 2
