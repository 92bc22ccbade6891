"""The entry point for maps, which selects a layer's frames and draws them."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Message, Option
from aerosolcast.core.progress import logger
from aerosolcast.cube.footprints import locate_places
from aerosolcast.destinations.destination import Destination
from aerosolcast.outputs import captions
from aerosolcast.outputs.clipping import crop_around_places
from aerosolcast.outputs.figures.map_drawing import draw_map
from aerosolcast.outputs.figures.map_figure import (
    Panel,
    build_map_figure,
    format_colour_bar,
    set_panel_title,
)
from aerosolcast.outputs.figures.map_layers import MapLayer, build_layer
from aerosolcast.outputs.figures.map_view import compute_aspect_ratio, compute_view
from aerosolcast.outputs.figures.saving import get_figure_factory, get_root_figure, save_figure
from aerosolcast.outputs.preparation import is_forecast, normalise_dataset
from aerosolcast.postprocessing.regions import THRESHOLD

_MAX_PANELS = 12
_SPATIAL_DIMS = ("lat", "lon", layout.SITE)


def plot_maps(
    data: xr.Dataset | xr.DataArray,
    kind: str | None = None,
    *,
    step: int | None = None,
    destination: Destination | None = None,
    ax: Axes | None = None,
    places: Any = None,
) -> Figure:
    """Map each step of a forecast, each lead of a hindcast, or the last frame of a cube.

    Args:
        data: Any data on a grid or at sites.
        kind: The layer to map, as `build_layer` takes it.
        step: The only step to map, counting from 1.
        destination: Where to save the figure. Without it, the figure is registered with pyplot.
        ax: Existing axes to draw one map on, by default the first step's.
        places: Places, or their `Footprints`, to mark and to zoom in on.
    """
    data = normalise_dataset(data)
    footprints = locate_places(layout.get_space(data), places)
    data = crop_around_places(data, footprints)
    marked_places = footprints.places if footprints else []
    layer = build_layer(data, kind)

    if ax is None:
        figure = _plot_on_new_figure(data, layer, step, marked_places, destination)
    else:
        figure = _plot_on_axes(ax, data, layer, step, marked_places)
    if destination is not None:
        save_figure(figure, destination)
    return figure


def _plot_on_new_figure(
    data: xr.Dataset,
    layer: MapLayer,
    step: int | None,
    places: Sequence[Any],
    destination: Destination | None,
) -> Figure:
    indexers = _list_panel_indexers(data, layer.array, step)
    if len(indexers) > _MAX_PANELS:
        logger.info(
            Message(
                t"Showing the first {_MAX_PANELS} of {len(indexers)} maps. "
                t"{Option('step')} selects another."
            )
        )
        indexers = indexers[:_MAX_PANELS]

    # An exceedance probability says little without the climatological one beside it.
    shows_climatology = (
        layer.name == layout.EXCEEDANCE
        and layout.NORMAL_EXCEEDANCE in data
        and 2 * len(indexers) <= _MAX_PANELS
    )
    panels = []
    for indexer in indexers:
        panels.append(_build_panel(data, layer.array, indexer))
        if shows_climatology:
            frame = data[layout.NORMAL_EXCEEDANCE].isel(indexer).values
            panels.append(Panel("Climatological probability", frame))

    return build_map_figure(
        data,
        layer.title,
        panels,
        layer.scale,
        places=places,
        figure_factory=get_figure_factory(destination),
        column_count=2 if shows_climatology else None,
    )


def _plot_on_axes(
    axes: Axes, data: xr.Dataset, layer: MapLayer, step: int | None, places: Sequence[Any]
) -> Figure:
    """Draw the first panel on the caller's `axes`, with a title and a colour bar."""
    panel = _build_panel(data, layer.array, _list_panel_indexers(data, layer.array, step)[0])
    space = layout.get_space(data)
    axes.set_box_aspect(compute_aspect_ratio(compute_view(space)))
    mappable = draw_map(axes, panel.frame, space, layer.scale, places)

    details = [panel.title, data.attrs.get("quantity")]
    if layout.is_simulated(data.attrs):
        details.append(captions.SIMULATED_LABEL)
    subtitle = ", ".join(filter(None, details))
    set_panel_title(axes, "\n".join(filter(None, (layer.title, subtitle))))

    colour_bar = axes.figure.colorbar(
        mappable, ax=axes, orientation="horizontal", aspect=40, pad=0.1
    )
    format_colour_bar(colour_bar, layer.scale)
    return get_root_figure(axes)


def _list_panel_indexers(
    data: xr.Dataset, array: xr.DataArray, step: int | None
) -> list[dict[str, int]]:
    """Return, for each panel, the indexer that selects its frame from `array`.

    The panels run through the steps of the first dimension, and within each through the
    thresholds. Any other dimension is fixed at its last index.
    """
    dims = [str(dim) for dim in array.dims if dim not in (*_SPATIAL_DIMS, THRESHOLD)]
    indices_by_dim: dict[str, Sequence[int]] = {dim: [array.sizes[dim] - 1] for dim in dims}
    if dims:
        step_dim = dims[0]
        is_observed_record = step_dim == "time" and not is_forecast(data)
        if step is not None:
            indices_by_dim[step_dim] = [_get_step_index(step, array.sizes[step_dim])]
        elif not is_observed_record:
            indices_by_dim[step_dim] = range(array.sizes[step_dim])
    if THRESHOLD in array.dims:
        indices_by_dim[THRESHOLD] = range(array.sizes[THRESHOLD])
    return [
        dict(zip(indices_by_dim, indices, strict=True))
        for indices in product(*indices_by_dim.values())
    ]


def _get_step_index(step: int, step_count: int) -> int:
    if not 1 <= step <= step_count:
        raise InputError(f"There is no step {step}: the data have steps 1 to {step_count}.")
    return step - 1


def _build_panel(data: xr.Dataset, array: xr.DataArray, indexer: dict[str, int]) -> Panel:
    frame = array.isel(indexer)
    title = ", ".join(_format_coordinate(data, frame[dim]) for dim in indexer)
    return Panel(title, frame.values)


def _format_coordinate(data: xr.Dataset, coordinate: xr.DataArray) -> str:
    """Return a scalar coordinate as "January 2020", "above 0.5" or "Lead 2"."""
    if coordinate.name == "time":
        return captions.format_step(data, coordinate.values[()])
    if coordinate.name == THRESHOLD:
        return f"above {coordinate.item():g}"
    return f"{coordinate.name} {coordinate.item()}".capitalize()
