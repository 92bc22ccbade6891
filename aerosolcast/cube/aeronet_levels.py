"""The AERONET data level of each value in a daily station cube.

A cube of one level states it in its `source` attribute. A cube that mixes levels also has the
variable `aeronet_level`. NaN stands for a value of unknown origin.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import AOT, SITE, get_cadence
from aerosolcast.cube.station_cubes import VALUE_TOLERANCE

LEVEL = "aeronet_level"

_LEVEL_ATTRS = {"long_name": "AERONET data level of the value, where known", "units": "1"}
_SOURCE_WITH_LEVEL = re.compile(r"AERONET Version \d \w+, Level (\d\.\d)\b")

type Levels = xr.DataArray | float


def parse_level(attrs: Mapping[Any, Any]) -> float:
    """Return the level that every part of the `source` attribute states, or else NaN."""
    matches = [_SOURCE_WITH_LEVEL.match(part) for part in str(attrs.get("source")).split("; ")]
    levels = {float(match[1]) if match else np.nan for match in matches}
    return levels.pop() if len(levels) == 1 else np.nan


def get_levels(cube: xr.Dataset) -> Levels:
    """Return the level of each value, or one number if it is the same for all."""
    return cube[LEVEL] if LEVEL in cube else parse_level(cube.attrs)


def needs_level_variable(cube: xr.Dataset, origin_levels: Iterable[Levels]) -> bool:
    """Return whether `cube`'s attributes do not state the levels of the data it was made from."""
    if SITE not in cube.dims or get_cadence(cube) is not Cadence.DAILY:
        return False
    stated_level = parse_level(cube.attrs)
    return not all(np.array_equal(level, stated_level, equal_nan=True) for level in origin_levels)


def assign_levels(cube: xr.Dataset, origins: Iterable[tuple[xr.DataArray, Levels]]) -> xr.Dataset:
    """Return `cube` with the variable `aeronet_level`.

    `origins` holds the AOT and the levels of each input. A value gets the highest level among the
    inputs that have it, or NaN if one of those is of unknown origin.
    """
    values = cube[AOT].reset_coords(drop=True).compute()
    levels = np.zeros(values.shape, np.float32)
    for origin_values, origin_levels in origins:
        differences = np.abs(align_values(origin_values, values) - values.values)
        highest_levels = np.maximum(levels, align_values(origin_levels, values))
        levels = np.where(differences <= VALUE_TOLERANCE, highest_levels, levels)
    levels = np.where(levels > 0, levels, np.nan).astype(np.float32)
    return cube.assign({LEVEL: (values.dims, levels, _LEVEL_ATTRS)})


def inherit_levels(cube: xr.Dataset, *origins: xr.Dataset) -> xr.Dataset:
    """Return `cube` with the levels that its values have in the cubes `origins`."""
    origin_levels = [get_levels(origin) for origin in origins]
    if not needs_level_variable(cube, origin_levels):
        return cube
    return assign_levels(cube, zip((origin[AOT] for origin in origins), origin_levels, strict=True))


def align_values(values: Levels, target: xr.DataArray) -> Any:
    """Return `values` as an array on the dates and sites of `target`, NaN where it has none."""
    if not isinstance(values, xr.DataArray):
        return values
    return values.compute().reindex(time=target["time"].values, site=target[SITE].values).values
