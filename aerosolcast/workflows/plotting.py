"""Choose and draw the figure for `plot`: maps, fan charts or an animation."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import Sites
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.opening import open_cube
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.outputs.clipping import crop_around_places
from aerosolcast.outputs.figures.animation import DEFAULT_HISTORY_LENGTH as ANIMATION_HISTORY_LENGTH
from aerosolcast.outputs.figures.animation import write_animation
from aerosolcast.outputs.figures.fan_chart import DEFAULT_HISTORY_LENGTH as FAN_CHART_HISTORY_LENGTH
from aerosolcast.outputs.figures.fan_chart import (
    MAX_PLACES,
    fan_chart,
    plot_fan_charts,
    validate_history_length,
)
from aerosolcast.outputs.figures.map_layers import needs_forecast
from aerosolcast.outputs.figures.maps import plot_maps
from aerosolcast.outputs.figures.saving import get_figure_factory, save_figure
from aerosolcast.outputs.formats.suffixes import FIGURE_SUFFIXES
from aerosolcast.outputs.output_paths import insert_issue_date
from aerosolcast.outputs.preparation import is_forecast, normalise_dataset
from aerosolcast.outputs.site_table import build_site_table
from aerosolcast.workflows.forecast_inputs import (
    CubeAndForecast,
    has_aot_time_series,
    is_forecast_or_hindcast,
    locate_places_in_dataset,
    normalise_complete_forecast,
    reject_unused_options,
)
from aerosolcast.workflows.forecasting import get_file_paths
from aerosolcast.workflows.time_series import tabulate_at_places

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FAN_KIND = "fan"
_OBSERVED_KIND = "observed"
# The kinds that show observations, and the cube's variable for each.
_VARIABLE_BY_OBSERVED_KIND = {_OBSERVED_KIND: layout.AOT, "coverage": layout.COVERAGE}
_ANIMATION_SUFFIX = ".gif"


@dataclass(frozen=True)
class PlotOptions:
    """What to draw, and where.

    Attributes:
        kind: A map layer, a variable's name or "fan". None chooses by the data.
        step: The only forecast step to map, counting from 1.
        history: The number of observed periods in a fan chart or an animation.
        path: The file to write, or None. A name that ends in .gif gives an animation.
        ax: The axes to draw on, or None for a new figure.
        overwrite: Whether `path` may replace a file that is not an earlier figure.
    """

    kind: str | None = None
    step: int | None = None
    history: int | None = None
    path: PathLike | None = None
    ax: Axes | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.history is not None:
            validate_history_length(self.history)

    @property
    def lowercase_kind(self) -> str:
        """`kind` for comparison with the built-in kinds, which ignore case."""
        return (self.kind or "").lower()

    @property
    def is_animation(self) -> bool:
        return self.path is not None and Path(self.path).suffix.lower() == _ANIMATION_SUFFIX


class PlotResult(NamedTuple):
    """A figure, and the path that it was written to, with any `{issued}` filled in."""

    figure: Figure
    path: Path | None


def plot_dataset(
    data: xr.Dataset | xr.DataArray,
    options: ForecastOptions,
    place_options: PlaceOptions,
    plot_options: PlotOptions,
) -> Figure:
    """Draw an xarray object. Observations are forecast first only if an option calls for it."""
    dataset = normalise_dataset(data)
    if not is_forecast_or_hindcast(dataset) and _needs_cube(dataset, options, plot_options):
        inputs = CubeAndForecast(cube=open_cube(data))
    else:
        inputs = CubeAndForecast(forecast=dataset)
    return plot_inputs(inputs, options, place_options, plot_options).figure


def plot_inputs(
    inputs: CubeAndForecast,
    options: ForecastOptions,
    place_options: PlaceOptions,
    plot_options: PlotOptions,
) -> PlotResult:
    """Draw maps, fan charts or an animation, and write the figure if a path is given."""
    destination = _create_destination(inputs, options, place_options, plot_options)
    footprints = locate_places_in_dataset(inputs.primary_dataset, place_options)
    data, kind = _select_data(inputs, options, plot_options)
    if destination is not None:
        destination = insert_issue_date(destination, data)

    if destination is not None and plot_options.is_animation:
        figure = _animate_forecast(inputs.cube, data, kind, footprints, destination, plot_options)
    elif _needs_fan_charts(data, footprints, plot_options):
        reject_unused_options({"step": plot_options.step}, "a map")
        table = _tabulate_for_fan_charts(inputs.cube, data, options, footprints)
        figure = _draw_fan_charts(table, destination, plot_options)
    else:
        figure = plot_maps(
            data,
            kind,
            step=plot_options.step,
            destination=destination,
            ax=plot_options.ax,
            places=footprints,
        )
    return PlotResult(figure, None if destination is None else destination.path)


def _needs_cube(
    observations: xr.Dataset, options: ForecastOptions, plot_options: PlotOptions
) -> bool:
    """Return whether `observations` must be opened as a cube, instead of drawn as they are."""
    if options.explicit_values or plot_options.is_animation:
        return True
    if plot_options.lowercase_kind in (_FAN_KIND, _OBSERVED_KIND):
        return True
    return needs_forecast(plot_options.kind) and plot_options.kind not in observations


def _create_destination(
    inputs: CubeAndForecast,
    options: ForecastOptions,
    place_options: PlaceOptions,
    plot_options: PlotOptions,
) -> Destination | None:
    """Return the checked destination of the figure, or None if it is not to be written."""
    if plot_options.path is None:
        return None
    input_paths = [
        *get_source_paths(inputs.cube, inputs.forecast),
        *get_file_paths(place_options.places, options.guide),
    ]
    destination = Destination(
        plot_options.path, OutputKind.FIGURE, inputs=input_paths, overwrite=plot_options.overwrite
    )
    return destination.check_suffix((*FIGURE_SUFFIXES, _ANIMATION_SUFFIX)).check()


def _select_data(
    inputs: CubeAndForecast, options: ForecastOptions, plot_options: PlotOptions
) -> tuple[xr.Dataset, str | None]:
    """Return the forecast or the observations, whichever the kind shows, and the kind to map."""
    kind = plot_options.lowercase_kind
    # A hindcast has its own variable "observed", and a forecast for places its own "coverage".
    is_in_forecast = inputs.cube is None and kind in inputs.primary_dataset
    if kind not in _VARIABLE_BY_OBSERVED_KIND or is_in_forecast:
        return inputs.resolve_forecast(options), plot_options.kind

    kind_option = Option("kind", plot_options.kind)
    if inputs.cube is None:
        raise InputError(
            t"{kind_option} maps observations.", remedy="Give the observations as input."
        )
    unused_options = options.explicit_values | {"end": None}
    reject_unused_options(unused_options, t"a forecast, and {kind_option} maps observations")
    return options.truncate_cube(inputs.cube), _VARIABLE_BY_OBSERVED_KIND[kind]


def _animate_forecast(
    cube: xr.Dataset | None,
    data: xr.Dataset,
    kind: str | None,
    footprints: Footprints | None,
    destination: Destination,
    plot_options: PlotOptions,
) -> Figure:
    reject_unused_options({"step": plot_options.step, "ax": plot_options.ax}, "a still map")
    if "lead" in data.dims or not is_forecast(data) or plot_options.lowercase_kind == _FAN_KIND:
        raise InputError(
            "only a forecast's map is animated.",
            path=plot_options.path,
            remedy="End the name in .png.",
        )
    history = ANIMATION_HISTORY_LENGTH if plot_options.history is None else plot_options.history
    return write_animation(
        data, destination, history=history, cube=cube, kind=kind, places=footprints
    )


def _needs_fan_charts(
    data: xr.Dataset, footprints: Footprints | None, plot_options: PlotOptions
) -> bool:
    """Return whether to draw fan charts instead of maps.

    They are the default for a few sites, and for sites whose positions are unknown.
    """
    if plot_options.kind is not None or plot_options.step is not None:
        return plot_options.lowercase_kind == _FAN_KIND
    cropped_data = crop_around_places(data, footprints)
    space = layout.get_space(cropped_data)
    if not (isinstance(space, Sites) and has_aot_time_series(cropped_data)):
        return False
    return len(space.names) <= MAX_PLACES or bool(np.isnan(space.lat).all())


def _tabulate_for_fan_charts(
    cube: xr.Dataset | None,
    data: xr.Dataset,
    options: ForecastOptions,
    footprints: Footprints | None,
) -> pd.DataFrame:
    if is_forecast_or_hindcast(data):
        return tabulate_at_places(cube, normalise_complete_forecast(data), options, footprints)
    observations = open_cube(crop_around_places(data, footprints))
    return build_site_table(observations, None)


def _draw_fan_charts(
    table: pd.DataFrame, destination: Destination | None, plot_options: PlotOptions
) -> Figure:
    history = FAN_CHART_HISTORY_LENGTH if plot_options.history is None else plot_options.history
    if plot_options.ax is None:
        figure = plot_fan_charts(table, history, get_figure_factory(destination))
    else:
        figure = fan_chart(table, history, ax=plot_options.ax)
    if destination is not None:
        save_figure(figure, destination)
    return figure
