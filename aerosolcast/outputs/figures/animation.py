"""An animated GIF of the recent observations, followed by the forecast."""

import io
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import track_progress
from aerosolcast.cube.footprints import locate_places
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import FIGURE_MARK
from aerosolcast.outputs.captions import format_step
from aerosolcast.outputs.clipping import crop_around_places
from aerosolcast.outputs.figures.map_figure import PANEL_TITLE_FONT_SIZE, Panel, build_map_figure
from aerosolcast.outputs.figures.map_layers import build_layer
from aerosolcast.outputs.figures.style import TEXT_COLOUR
from aerosolcast.outputs.preparation import normalise_dataset

DEFAULT_HISTORY_LENGTH = 12

_DPI = 110
_AOT_LAYERS = (layout.AOT, *layout.QUANTILE_VARIABLES)  # Observations share their colour scale.


class _FrameStyle(NamedTuple):
    """What distinguishes observed frames from forecast ones."""

    label: str
    colour: str
    border_width: float
    duration_ms: int


class _AnimationFrame(NamedTuple):
    """One map of the animation."""

    title: str
    values: np.ndarray
    style: _FrameStyle


_OBSERVED_STYLE = _FrameStyle("Observed", TEXT_COLOUR, border_width=0.5, duration_ms=500)
_FORECAST_STYLE = _FrameStyle("Forecast", "#1d4ed8", border_width=2, duration_ms=1200)


def write_animation(
    forecast: xr.Dataset,
    destination: Destination,
    *,
    cube: xr.Dataset | None = None,
    kind: str | None = None,
    history: int = DEFAULT_HISTORY_LENGTH,
    places: Any = None,
) -> Figure:
    """Write a GIF with one map per step, and return the figure of its last frame.

    Args:
        forecast: The forecast.
        destination: The .gif file.
        cube: Observations to precede the forecast, if `kind` is the mean or a quantile.
        kind: The layer to map, as `build_layer` takes it.
        history: The number of observed frames.
        places: Places, or their `Footprints`, to mark and to zoom in on.
    """
    forecast = normalise_dataset(forecast)
    footprints = locate_places(layout.get_space(forecast), places)
    forecast = crop_around_places(forecast, footprints)
    layer = build_layer(forecast, kind)
    if layer.array.dims[0] != "time":
        raise InputError(
            "an animation shows one threshold.",
            path=destination.path,
            remedy=t"Give {Option('exceed')} one value.",
        )

    title = layer.title
    frames = _build_frames(forecast, layer.array, _FORECAST_STYLE)
    if cube is not None and history and layer.name in _AOT_LAYERS:
        is_earlier = cube["time"].values < forecast["time"].values[0]
        observed = crop_around_places(cube, footprints)[layout.AOT].isel(time=is_earlier)
        frames = _build_frames(cube, observed[-history:].compute(), _OBSERVED_STYLE) + frames
        if layer.name == layout.AOT:
            title = "Aerosol optical thickness"

    marked_places = footprints.places if footprints else []
    first_panel = Panel("", frames[0].values)
    figure = build_map_figure(forecast, title, [first_panel], layer.scale, places=marked_places)
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    images = [_render_frame(canvas, frame) for frame in track_progress(frames, "Drawing")]
    destination.write_bytes(_encode_gif(images, [frame.style.duration_ms for frame in frames]))
    return figure


def _build_frames(
    data: xr.Dataset, array: xr.DataArray, style: _FrameStyle
) -> list[_AnimationFrame]:
    """Return a frame for each time of `array`, which is a variable of `data`."""
    return [
        _AnimationFrame(f"{style.label}: {format_step(data, time)}", values, style)
        for time, values in zip(array["time"].values, array.values, strict=True)
    ]


def _render_frame(canvas: FigureCanvasAgg, frame: _AnimationFrame) -> Image.Image:
    """Update the map on `canvas` in place, which is quicker than a new figure, and rasterise it."""
    axes = canvas.figure.axes[0]
    mappable = axes.images[0] if axes.images else axes.collections[0]  # Cells, or else sites.
    mappable.set_array(frame.values)
    axes.set_title(
        frame.title,
        loc="left",
        color=frame.style.colour,
        fontsize=PANEL_TITLE_FONT_SIZE,
        fontweight="bold",
        pad=5,
    )
    axes.spines[:].set(color=frame.style.colour, linewidth=frame.style.border_width)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    return image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def _encode_gif(images: list[Image.Image], durations_ms: list[int]) -> bytes:
    """Return a looping GIF, marked as aerosolcast's."""
    buffer = io.BytesIO()
    images[0].save(
        buffer,
        "GIF",
        save_all=True,
        append_images=images[1:],
        duration=durations_ms,
        loop=0,
        comment=FIGURE_MARK,
    )
    return buffer.getvalue()
