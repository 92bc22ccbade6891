"""Drawing of one map on one `Axes`: cells or sites, coastlines, places and tick labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import Locator, MaxNLocator, MultipleLocator

from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.core.sites import Sites
from aerosolcast.cube.footprints import Footprints
from aerosolcast.outputs import captions
from aerosolcast.outputs.colour_scales import NO_DATA_COLOUR, ColourScale
from aerosolcast.outputs.figures.coastlines import is_world_map, read_borders, read_coastlines
from aerosolcast.outputs.figures.fonts import prepare_text
from aerosolcast.outputs.figures.map_view import build_outlines, compute_view, get_point_coordinates
from aerosolcast.outputs.figures.place_labels import arrange_labels
from aerosolcast.outputs.figures.style import SPINE_STYLE, TEXT_COLOUR, TICK_STYLE

_MAX_LABELLED_SITES = 30  # More sites get smaller markers, and no names.
_POINTS_PER_INCH = 72

# The font size of places' names follows the map's width, within limits in points.
_MAP_WIDTH_IN_FONT_SIZES = 50
_MIN_LABEL_FONT_SIZE = 5.5
_MAX_LABEL_FONT_SIZE = 8.5


def draw_map(
    axes: Axes, frame: np.ndarray, space: Space, scale: ColourScale, places: Sequence[Any] = ()
) -> ScalarMappable:
    """Draw one frame, and return its image or markers for a colour bar.

    Args:
        axes: Where to draw.
        frame: The values, in the shape of `space`, with NaN where they are missing.
        space: The grid or the sites.
        scale: The colours of the values.
        places: Points and regions to mark and name. By default, a few sites are named.
    """
    view = compute_view(space)
    labelled_places = places
    if isinstance(space, Grid):
        mappable = _draw_cells(axes, frame, space, scale)
    else:
        mappable = _draw_sites(axes, frame, space, scale, view)
        if not places and frame.size <= _MAX_LABELLED_SITES:
            labelled_places = Footprints.from_sites(space).places

    _draw_boundaries(axes, view, places)
    if isinstance(space, Grid):
        _draw_points(axes, view, places)
    axes.set(xlim=(view.west, view.east), ylim=(view.south, view.north))
    _draw_labels(axes, view, labelled_places)
    _format_degree_axes(axes, view)
    return mappable


def draw_no_data_background(axes: Axes) -> None:
    """Fill `axes` with the hatched grey that shows through missing cells."""
    background = Rectangle(
        (0, 0), 1, 1, facecolor=NO_DATA_COLOUR, edgecolor="#d5d9de", hatch="////"
    )
    background.set(transform=axes.transAxes, linewidth=0, zorder=0)
    axes.add_artist(background)


def _build_colour_options(scale: ColourScale) -> dict[str, Any]:
    return {
        "cmap": ListedColormap(scale.colours),
        "norm": BoundaryNorm(scale.edges, len(scale.colours), extend=scale.extend),
    }


def _draw_cells(axes: Axes, frame: np.ndarray, grid: Grid, scale: ColourScale) -> ScalarMappable:
    draw_no_data_background(axes)
    return axes.imshow(
        frame,
        extent=(grid.west, grid.east, grid.south, grid.north),
        aspect="auto",
        interpolation="nearest",
        interpolation_stage="data",  # Resampling the colours would blend the classes.
        zorder=1,
        **_build_colour_options(scale),
    )


def _draw_sites(
    axes: Axes, frame: np.ndarray, sites: Sites, scale: ColourScale, view: Grid
) -> ScalarMappable:
    axes.set_facecolor("#f1f3f5")
    lon = wrap_longitude(sites.lon, view.west)
    marker_area = 60 if frame.size <= _MAX_LABELLED_SITES else 16
    markers = axes.scatter(
        lon,
        sites.lat,
        s=marker_area,
        c=frame,
        edgecolor=TEXT_COLOUR,
        linewidth=0.4,
        plotnonfinite=True,
        zorder=3,
        **_build_colour_options(scale),
    )
    # A missing value's marker is transparent, so this one shows through it.
    axes.scatter(lon, sites.lat, s=marker_area, c=NO_DATA_COLOUR, linewidth=0.4, zorder=2.5)
    return markers


def _draw_boundaries(axes: Axes, view: Grid, places: Sequence[Any]) -> None:
    """Draw coastlines, and the outlines of the user's regions or else national borders."""
    is_world = is_world_map(view)
    halo_alpha = 0.25 if is_world else 0.5
    outlines = build_outlines(view, places)
    if np.isnan(outlines).all():  # Two sets of borders never quite agree, so only one is drawn.
        _draw_lines(axes, read_borders(view), 0.3, halo_alpha)
    _draw_lines(axes, read_coastlines(view), 0.45 if is_world else 0.7, halo_alpha)
    _draw_lines(axes, outlines, 0.9, halo_alpha)


def _draw_lines(axes: Axes, lines: np.ndarray, line_width: float, halo_alpha: float) -> None:
    """Draw dark lines over a white halo, which keeps them visible on dark cells."""
    lon, lat = lines.T
    axes.plot(lon, lat, color="white", linewidth=line_width + 0.9, alpha=halo_alpha)
    axes.plot(lon, lat, color=TEXT_COLOUR, linewidth=line_width)


def _draw_points(axes: Axes, view: Grid, places: Sequence[Any]) -> None:
    lon, lat = get_point_coordinates(view, places).T
    axes.plot(
        lon,
        lat,
        "o",
        markersize=4,
        markerfacecolor=TEXT_COLOUR,
        markeredgecolor="white",
        markeredgewidth=0.7,
    )


def _draw_labels(axes: Axes, view: Grid, places: Sequence[Any]) -> None:
    width_in_points = _POINTS_PER_INCH * axes.bbox.width / axes.figure.dpi
    unlimited_font_size = width_in_points / _MAP_WIDTH_IN_FONT_SIZES
    font_size = float(np.clip(unlimited_font_size, _MIN_LABEL_FONT_SIZE, _MAX_LABEL_FONT_SIZE))
    halo = withStroke(linewidth=font_size / 4, foreground="white")
    for label in arrange_labels(view, places, font_size / width_in_points):
        text, font_options = prepare_text(label.text)
        axes.text(
            label.x,
            label.y,
            text,
            transform=axes.transAxes,
            color=TEXT_COLOUR,
            fontsize=font_size,
            ha="center",
            va="center",
            path_effects=[halo],
            zorder=4,
            **font_options,
        )


def _format_degree_axes(axes: Axes, view: Grid) -> None:
    axes.xaxis.set_major_locator(_choose_locator(view, view.east - view.west, world_step=60))
    axes.yaxis.set_major_locator(_choose_locator(view, view.north - view.south, world_step=30))
    axes.xaxis.set_major_formatter(lambda degrees, _: captions.format_longitude(degrees))
    axes.yaxis.set_major_formatter(lambda degrees, _: captions.format_latitude(degrees))
    axes.tick_params(labelsize=7.5, **TICK_STYLE)
    axes.spines[:].set(**SPINE_STYLE)


def _choose_locator(view: Grid, axis_degrees: float, world_step: int) -> Locator:
    """Return ticks every `world_step` degrees on a world map, if more than three steps fit."""
    if is_world_map(view) and axis_degrees > 3 * world_step:
        return MultipleLocator(world_step)
    return MaxNLocator(5, steps=[1, 2, 5])
