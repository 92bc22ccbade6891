"""Creation and saving of figures."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import FIGURE_MARK

type FigureFactory = Callable[..., Figure]

_DPI = 150

# The keywords of `savefig` that store the mark by which the overwrite rule recognises a figure.
_MARK_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"metadata": {"Software": FIGURE_MARK}},
    "jpg": {"pil_kwargs": {"comment": FIGURE_MARK}},
    "svg": {"metadata": {"Creator": FIGURE_MARK}},
    "pdf": {"metadata": {"Creator": FIGURE_MARK}},
}


def get_figure_factory(destination: Destination | None) -> FigureFactory:
    """Return the constructor for a figure that is saved to `destination`, or not saved if None.

    A figure that is not saved is registered with pyplot, so that `plt.show()` displays it.
    """
    if destination is not None:
        return Figure
    from matplotlib import pyplot

    return pyplot.figure


def get_root_figure(axes: Axes) -> Figure:
    """Return the top-level figure of `axes`, which may be in a subfigure."""
    figure = axes.figure.figure
    assert isinstance(figure, Figure)
    return figure


def save_figure(figure: Figure, destination: Destination) -> Path:
    """Write `figure` in the format of the destination's suffix, marked as aerosolcast's."""
    buffer = io.BytesIO()
    image_format = destination.suffix.removeprefix(".")
    figure.savefig(buffer, dpi=_DPI, format=image_format, **_MARK_OPTIONS[image_format])
    return destination.write_bytes(buffer.getvalue())
