"""The figure of verification scores: error maps, a scatter plot, RMSE by lead and reliability."""

import textwrap
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from aerosolcast.core import layout
from aerosolcast.core.sites import Sites
from aerosolcast.outputs import captions
from aerosolcast.outputs.colour_scales import RMSE_SCALE, ColourScale, choose_colour_scale
from aerosolcast.outputs.figures.fonts import prepare_text
from aerosolcast.outputs.figures.map_drawing import draw_map
from aerosolcast.outputs.figures.map_view import compute_aspect_ratio, compute_view
from aerosolcast.outputs.figures.style import (
    AXIS_LABEL_STYLE,
    FORECAST_COLOUR,
    GRID_COLOUR,
    NOTE_STYLE,
    SPINE_STYLE,
    TEXT_COLOUR,
    TICK_STYLE,
    TITLE_STYLE,
)
from aerosolcast.verification.statistics import ERROR_ENVELOPE

type _PanelDrawer = Callable[[Axes], None]

_SERIES_COLOURS = ("#2166ac", "#5f6b76", "#1b7837", "#762a83", "#35978f", "#bf812d")
_MIN_RELIABILITY_PAIRS = 10  # A bin with fewer is drawn as a hollow marker.
_MAX_SCATTER_POINTS = 5000  # More are drawn as a density.
_MIN_SCATTER_LIMIT = 0.1  # AOT.
_CREDIT_LINE_LENGTH = 165

# Lengths in inches.
_FIGURE_WIDTH = 11
_MARGINS_HEIGHT = 0.9
_ROW_HEIGHT = 3.9


def plot_scores(result: xr.Dataset) -> Figure:
    """Return a figure of the result of `evaluate` or `verify`, with two panels per row.

    All panels but RMSE by lead show the first lead that has observations.
    """
    result = result.isel(lead=result["pairs"].values > 0)
    panel_drawers = _choose_panels(result)
    row_count = len(panel_drawers) // 2
    figure_size = _FIGURE_WIDTH, _MARGINS_HEIGHT + _ROW_HEIGHT * row_count
    figure = Figure(figsize=figure_size, facecolor="white", layout="constrained")
    for axes, draw_panel in zip(figure.subplots(row_count, 2).flat, panel_drawers, strict=True):
        draw_panel(axes)

    title = f"Verification of the forecasts for {result.attrs['metrics_period']}"
    if layout.is_simulated(result.attrs):
        title += f" ({captions.SIMULATED_LABEL.lower()})"
    figure.suptitle(title, x=0.01, ha="left", fontsize=14, **TITLE_STYLE)

    credit = captions.format_credit(result)
    if "against" in result.attrs:
        credit += f"{captions.CREDIT_SEPARATOR}Against: {result.attrs['against']}"
    credit, font_options = prepare_text(textwrap.fill(credit, _CREDIT_LINE_LENGTH, max_lines=3))
    figure.supxlabel(credit, x=0.01, ha="left", **NOTE_STYLE | font_options)
    return figure


def _choose_panels(result: xr.Dataset) -> list[_PanelDrawer]:
    """Return a function that draws each panel that `result` has data for. The count is even."""
    first_lead = result.isel(lead=0)
    space = layout.get_space(result)
    drawers: list[_PanelDrawer] = []
    if not isinstance(space, Sites) or np.isfinite(space.lat).sum() > 1:
        bias_scale = choose_colour_scale("bias_map", first_lead["bias_map"].to_numpy)
        drawers.append(partial(_draw_score_map, first_lead, "bias_map", "Bias", bias_scale))
        drawers.append(partial(_draw_score_map, first_lead, "rmse_map", "RMSE", RMSE_SCALE))
    if isinstance(space, Sites) and layout.OBSERVED in first_lead:
        drawers.append(partial(_draw_scatter, first_lead))
    drawers.append(partial(_draw_rmse_by_lead, result))
    has_events = "event" in first_lead.dims
    if has_events and first_lead["reliability_pairs"].max() >= _MIN_RELIABILITY_PAIRS:
        drawers.append(partial(_draw_reliability, first_lead))
    if len(drawers) % 2 == 1:
        drawers.append(partial(_draw_scores_by_season, first_lead))
    return drawers


def _draw_score_map(
    scores: xr.Dataset, variable_name: str, title: str, scale: ColourScale, axes: Axes
) -> None:
    space = layout.get_space(scores)
    axes.set_box_aspect(compute_aspect_ratio(compute_view(space)))
    mappable = draw_map(axes, scores[variable_name].values, space, scale)
    colour_bar = axes.figure.colorbar(
        mappable, ax=axes, orientation="horizontal", aspect=40, pad=0.03
    )
    colour_bar.set_ticks(scale.edges, labels=[scale.format_value(edge) for edge in scale.edges])
    colour_bar.ax.tick_params(labelsize=7.5, **TICK_STYLE)
    _set_lead_title(axes, title, scores)


def _draw_scatter(scores: xr.Dataset, axes: Axes) -> None:
    """Draw the forecasts against the observations, with the 1:1 line and the error envelope."""
    pairs = np.stack([scores[layout.OBSERVED].values.ravel(), scores[layout.AOT].values.ravel()])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if pairs.shape[1] > _MAX_SCATTER_POINTS:
        # A few extreme values would squeeze the rest into a corner, so they are clipped.
        limit = max(1.2 * np.quantile(pairs, 0.999), _MIN_SCATTER_LIMIT)
        observed, forecast = pairs.clip(0, limit)
        axes.hexbin(
            observed,
            forecast,
            extent=(0, limit, 0, limit),
            gridsize=70,
            bins="log",
            mincnt=1,
            cmap="copper_r",
            linewidths=0,
        )
    else:
        limit = max(1.05 * pairs.max(), _MIN_SCATTER_LIMIT)
        observed, forecast = pairs
        axes.scatter(observed, forecast, s=12, color=FORECAST_COLOUR, alpha=0.55, linewidth=0)

    diagonal = np.array([0, limit])
    axes.plot(diagonal, diagonal, color=TEXT_COLOUR, linewidth=0.8, label="1:1 line")
    if "within_envelope" in scores:
        absolute_error, relative_error = ERROR_ENVELOPE
        margin = absolute_error + relative_error * diagonal
        fraction_within = scores["within_envelope"].item()
        axes.fill_between(
            diagonal,
            diagonal - margin,
            diagonal + margin,
            color=TEXT_COLOUR,
            alpha=0.1,
            linewidth=0,
            label=f"{fraction_within:.0%} within ±({absolute_error:g} + {relative_error:.0%})",
        )
    axes.set(xlim=(0, limit), ylim=(0, limit))
    _set_lead_title(axes, "Forecast against observed", scores)
    _format_chart(axes, "Observed AOT", "Forecast AOT", legend_location="upper left")


def _draw_rmse_by_lead(result: xr.Dataset, axes: Axes) -> None:
    leads = result["lead"].values
    baselines = result["baseline"].values.tolist()
    for baseline, colour in zip(baselines, cycle(_SERIES_COLOURS), strict=False):
        rmse = result["baseline_rmse"].sel(baseline=baseline)
        if rmse.notnull().any():
            axes.plot(leads, rmse, "s--", markersize=4, linewidth=1, color=colour, label=baseline)
    axes.vlines(
        leads, result["rmse_low"], result["rmse_high"], color=FORECAST_COLOUR, linewidth=1.2
    )
    axes.plot(leads, result["rmse"], "o-", color=FORECAST_COLOUR, linewidth=1.8, label="forecast")

    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _, top = axes.get_ylim()
    axes.set(xlim=(leads[0] - 0.5, leads[-1] + 0.5), ylim=(0, 1.05 * top))
    title = "RMSE by lead"
    if result["rmse_low"].notnull().any():
        title += ", with its 95% confidence interval"
    _set_title(axes, title)
    _format_chart(axes, "Steps ahead", "RMSE")


def _draw_scores_by_season(scores: xr.Dataset, axes: Axes) -> None:
    positions = np.arange(scores.sizes["season"])
    width = 0.4
    rmse, bias = scores["rmse_by_season"], scores["bias_by_season"]
    axes.bar(positions - width / 2, rmse, width, color=FORECAST_COLOUR, label="RMSE")
    axes.bar(positions + width / 2, bias, width, color=_SERIES_COLOURS[0], label="bias")
    seasons, pair_counts = scores["season"].values, scores["pairs_by_season"].values
    labels = [f"{season}\n{count:,}" for season, count in zip(seasons, pair_counts, strict=True)]
    axes.set_xticks(positions, labels)
    axes.axhline(0, color=TEXT_COLOUR, linewidth=0.6)
    _set_lead_title(axes, "By season", scores)
    _format_chart(axes, "Season and number of pairs", "AOT")


def _draw_reliability(scores: xr.Dataset, axes: Axes) -> None:
    """Draw a reliability diagram: observed frequency against forecast probability, per event."""
    axes.plot([0, 1], [0, 1], color=TEXT_COLOUR, linewidth=0.8)
    events = scores["event"].values.tolist()
    for event, colour in zip(events, cycle(_SERIES_COLOURS), strict=False):
        event_scores = scores.sel(event=event)
        probability = event_scores["reliability_chance"].values
        frequency = event_scores["reliability_frequency"].values
        has_enough_pairs = event_scores["reliability_pairs"].values >= _MIN_RELIABILITY_PAIRS
        # Markers at 0 or 1 extend past the axes, and must not move them.
        style: dict[str, Any] = {"color": colour, "clip_on": False, "in_layout": False}
        axes.plot(
            probability[has_enough_pairs],
            frequency[has_enough_pairs],
            "o-",
            markersize=4,
            linewidth=1.2,
            label=event,
            **style,
        )
        axes.plot(
            probability[~has_enough_pairs],
            frequency[~has_enough_pairs],
            "o",
            markersize=3,
            markerfacecolor="none",
            alpha=0.6,
            **style,
        )
    axes.set(xlim=(0, 1), ylim=(0, 1))
    _set_lead_title(axes, "Reliability", scores)
    x_label = f"Forecast probability. Hollow markers have under {_MIN_RELIABILITY_PAIRS} pairs"
    _format_chart(axes, x_label, "Observed frequency", legend_location="upper left")


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", color=TEXT_COLOUR, fontsize=10.5)


def _set_lead_title(axes: Axes, subject: str, scores: xr.Dataset) -> None:
    """Set a title such as "Bias at lead 1: 1,024 pairs"."""
    pair_count = captions.format_count(scores["pairs"].item(), "pair")
    _set_title(axes, f"{subject} at lead {scores['lead'].item()}: {pair_count}")


def _format_chart(axes: Axes, x_label: str, y_label: str, legend_location: Any = "best") -> None:
    """Add the axis labels, the grid and the legend."""
    axes.set_xlabel(x_label, **AXIS_LABEL_STYLE)
    axes.set_ylabel(y_label, **AXIS_LABEL_STYLE)
    axes.grid(color=GRID_COLOUR, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=8, **TICK_STYLE)
    axes.spines[:].set(**SPINE_STYLE)
    legend = axes.legend(frameon=False, fontsize=8, loc=legend_location)
    for label in legend.get_texts():  # A model's label is its directory's name, in any script.
        text, font_options = prepare_text(label.get_text())
        label.set(text=text, **font_options)
