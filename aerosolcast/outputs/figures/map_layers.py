"""The layers that a map can show: a variable or derived quantity, with its title and colours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Message, Option
from aerosolcast.cube.schema import list_spatial_variables
from aerosolcast.outputs import terciles
from aerosolcast.outputs.colour_scales import (
    CATEGORY,
    OBSERVED_CATEGORY,
    SPREAD,
    ColourScale,
    choose_colour_scale,
)
from aerosolcast.outputs.preparation import is_forecast
from aerosolcast.postprocessing.regions import get_thresholds
from aerosolcast.verification.statistics import TERCILE_EVENTS

# The variables that users select by a short `kind`.
_VARIABLES_BY_KIND = {
    "mean": layout.AOT,
    "exceedance": layout.EXCEEDANCE,
    "normal_exceedance": layout.NORMAL_EXCEEDANCE,
    **{name.rpartition("_")[2]: name for name in layout.QUANTILE_VARIABLES},  # p05 to p95
    **dict(zip(("below", "near", "above"), layout.TERCILE_PROBABILITIES, strict=True)),
}
_KIND_ALIASES = {
    "map": layout.AOT,
    "tercile": CATEGORY,
    "terciles": CATEGORY,
    "likeliest": CATEGORY,
}

_TITLES = {
    layout.ANOMALY: "Forecast anomaly from the seasonal normal",
    SPREAD: "Forecast uncertainty",
    CATEGORY: "Most likely tercile of AOT",
    OBSERVED_CATEGORY: "Observed tercile of AOT",
    layout.COVERAGE: "Coverage of the observations",
    layout.NORMAL: "Normal AOT for the season",
    **{
        name: f"Probability that AOT is {tercile}"
        for name, tercile in zip(layout.TERCILE_PROBABILITIES, TERCILE_EVENTS, strict=True)
    },
    **{
        name: f"Forecast AOT, {level * 100:.0f}th percentile"
        for name, level in zip(layout.QUANTILE_VARIABLES, layout.QUANTILE_LEVELS, strict=True)
    },
}
_EXCEEDANCE_TITLE_PREFIXES = {
    layout.EXCEEDANCE: "Probability",
    layout.NORMAL_EXCEEDANCE: "Climatological probability",
}

# The probabilities from which the most likely tercile is shown as 40%, 50%, 60% and 70%.
_CATEGORY_PROBABILITY_EDGES = (terciles.MIN_SIGNAL_PROBABILITY, 0.495, 0.595, 0.695)
# The class on the category's colour scale, by tercile and by the number of those edges reached.
# Class 4 is the pale one, for no signal.
_CATEGORY_CLASSES = np.array(
    [
        [4, 3, 2, 1, 0],
        [4, 5, 6, 6, 6],
        [4, 7, 8, 9, 10],
    ]
)


@dataclass(frozen=True)
class MapLayer:
    """One quantity to map. `array` keeps all of its dimensions."""

    name: str
    title: str
    array: xr.DataArray
    scale: ColourScale


class _DerivedLayer(NamedTuple):
    """A quantity that is computed from the variables in `inputs`."""

    inputs: tuple[str, ...]
    compute: Callable[[xr.Dataset], np.ndarray]


def needs_forecast(kind: str | None) -> bool:
    """Return whether `kind` names a layer that observations alone cannot give."""
    name = _resolve_kind(kind or "mean")
    if name == layout.COVERAGE:
        return False
    return name in _TITLES or name in _EXCEEDANCE_TITLE_PREFIXES


def build_layer(data: xr.Dataset, kind: str | None = None) -> MapLayer:
    """Return the layer of `data` that `kind` names.

    Args:
        data: A normalised cube, forecast or hindcast.
        kind: "category", "spread", a short name such as "mean" or "p95", or any variable's name.
            None selects the first variable.

    Raises:
        InputError: If `data` has no such layer.
    """
    name = _find_layer_name(data, kind)
    array = data[name] if name in data else _derive_array(data, name)
    scale = choose_colour_scale(name, array.to_numpy)

    if name == layout.AOT:
        origin = "Forecast" if is_forecast(data) or "lead" in data.dims else "Observed"
        title = f"{origin} aerosol optical thickness"
    elif name in _EXCEEDANCE_TITLE_PREFIXES and (thresholds := get_thresholds(data)):
        threshold_list = " or ".join(f"{threshold:g}" for threshold in thresholds)
        title = f"{_EXCEEDANCE_TITLE_PREFIXES[name]} that AOT exceeds {threshold_list}"
        scale = replace(scale, label=title)
    elif name in _TITLES:
        title = _TITLES[name]
    else:
        long_name = str(array.attrs.get("long_name", name.replace("_", " ")))
        title = long_name[:1].upper() + long_name[1:]  # `capitalize` would lower-case "AOT".
    return MapLayer(name, title, array, scale)


def _resolve_kind(kind: str) -> str:
    """Return the name of the layer that a case-insensitive `kind` stands for."""
    kind = kind.lower()
    return (_VARIABLES_BY_KIND | _KIND_ALIASES).get(kind, kind)


def _find_layer_name(data: xr.Dataset, kind: str | None) -> str:
    available_names = _list_layer_names(data)
    if kind is None:
        return available_names[0]
    if kind in available_names:
        return kind
    name = _resolve_kind(str(kind))
    if name in available_names:
        return name

    kinds_by_variable = {variable: kind for kind, variable in _VARIABLES_BY_KIND.items()}
    available_kinds = [kinds_by_variable.get(available, available) for available in available_names]
    remedy = Message(f"They have: {', '.join(available_kinds)}.")
    if name in _EXCEEDANCE_TITLE_PREFIXES:
        remedy = Message(t"Forecast with {Option('exceed')} to get it. ", remedy)
    raise InputError(f"These data have no {kind!r} to map.", remedy=remedy)


def _list_layer_names(data: xr.Dataset) -> list[str]:
    """Return the variables that can be mapped, then the layers that can be derived from them."""
    derived_names = [
        name
        for name, layer in _DERIVED_LAYERS.items()
        if all(input_name in data for input_name in layer.inputs)
    ]
    return list_spatial_variables(data) + derived_names


def _derive_array(data: xr.Dataset, name: str) -> xr.DataArray:
    layer = _DERIVED_LAYERS[name]
    template = data[layer.inputs[0]]
    return xr.DataArray(layer.compute(data), template.coords, template.dims, name)


def _compute_spread(forecast: xr.Dataset) -> np.ndarray:
    """Return the width of the 90% prediction interval."""
    lower_bound = forecast[layout.QUANTILE_VARIABLES[0]].values
    upper_bound = forecast[layout.QUANTILE_VARIABLES[-1]].values
    return upper_bound - lower_bound


def _compute_category_classes(forecast: xr.Dataset) -> np.ndarray:
    """Return the colour class of the most likely tercile and its probability."""
    tercile_indices, probability = terciles.find_most_likely_tercile(forecast)
    strength = np.digitize(probability, _CATEGORY_PROBABILITY_EDGES)
    classes = _CATEGORY_CLASSES[np.nan_to_num(tercile_indices).astype(int), strength]
    return np.where(np.isnan(tercile_indices), np.nan, classes)


_DERIVED_LAYERS = {
    CATEGORY: _DerivedLayer(layout.TERCILE_PROBABILITIES, _compute_category_classes),
    SPREAD: _DerivedLayer(
        (layout.QUANTILE_VARIABLES[0], layout.QUANTILE_VARIABLES[-1]), _compute_spread
    ),
    OBSERVED_CATEGORY: _DerivedLayer(
        (*layout.NORMAL_BOUNDS, layout.OBSERVED), terciles.find_observed_tercile
    ),
}
