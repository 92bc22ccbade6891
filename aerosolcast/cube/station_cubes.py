"""Operations on station cubes, whose sites are matched by name and whose values fit in memory."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import SITE, get_space
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.core.messages import Option
from aerosolcast.core.sites import DEFAULT_SITE_NAME, MAX_SITE_DRIFT_DEGREES, Sites
from aerosolcast.cube import schema
from aerosolcast.cube.chunks import chunk_by_frames
from aerosolcast.cube.day_masks import get_day_masks

if TYPE_CHECKING:
    from aerosolcast.sources.stack import Stack

MAX_VALUES = 100_000_000
VALUE_TOLERANCE = 1e-4  # Values this close are the same measurement.

_NOT_FOUND = -1


class _SitePosition(NamedTuple):
    """A site's position in degrees, and the input that states it."""

    lat: float
    lon: float
    input_name: str


def merge_sites(sites_by_input: Mapping[str, Any]) -> Sites:
    """Return the sites of all inputs in order of appearance, each at its first known position.

    Raises:
        InputError: If two inputs put a site more than `MAX_SITE_DRIFT_DEGREES` apart.
    """
    positions: dict[str, _SitePosition] = {}
    for input_name, sites in sites_by_input.items():
        for name, lat, lon in zip(sites.names, sites.lat, sites.lon, strict=True):
            known = positions.get(name)
            if known is None or np.isnan(known.lat):
                positions[name] = _SitePosition(lat, lon, input_name)
                continue
            drift = max(abs(lat - known.lat), abs(wrap_longitude(lon - known.lon)))
            if drift > MAX_SITE_DRIFT_DEGREES:
                raise InputError(
                    f"The site {name} lies at {known.lat:g}, {known.lon:g} in {known.input_name}, "
                    f"but at {lat:g}, {lon:g} in {input_name}.",
                    remedy="Correct the position, or rename one of them.",
                )
    lats = [position.lat for position in positions.values()]
    lons = [position.lon for position in positions.values()]
    return Sites.from_arrays(list(positions), lats, lons)


def select_sites_in_bbox(sites: Sites, bbox: Sequence[float]) -> Sites:
    """Return the sites inside (west, south, east, north), or raise `InputError` if none is."""
    is_inside = sites.is_in_bbox(*bbox)
    if not is_inside.any():
        cause = "has no positions" if np.isnan(sites.lat).all() else "has no site in that box"
        raise InputError(
            f"The input ({sites}) {cause}.",
            remedy=t"Leave {Option('bbox')} out, or give another.",
        )
    return sites.select(is_inside)


def reindex_to_sites(cube: xr.Dataset, target: Sites) -> xr.Dataset:
    """Return the cube at the sites and positions of `target`, unobserved at those it lacks."""
    if target.matches(get_space(cube)):
        return cube.assign_coords(
            lat=cube.variables["lat"].copy(data=target.lat),
            lon=cube.variables["lon"].copy(data=target.lon),
        )
    site_indices = {name: index for index, name in enumerate(cube[SITE].values.tolist())}
    columns = np.array([site_indices.get(name, _NOT_FOUND) for name in target.names])
    is_present = columns != _NOT_FOUND
    fields = {}
    for name, spec in schema.FIELDS.items():
        if name in cube:
            values = np.where(is_present, cube[name].values[:, columns], spec.unobserved_value)
            fields[name] = chunk_site_values(values)
    day_masks = get_day_masks(cube)[:, columns] * is_present
    return schema.rebuild_on_space(cube, target, fields, day_masks)


def chunk_site_values(values: np.ndarray) -> Any:
    """Return an array of shape (time, site) as a lazy float32 field."""
    return chunk_by_frames(xr.Variable(("time", SITE), values.astype(np.float32, copy=False)))


def read_site_values(
    stacks: Sequence[Stack], sites: Sites, cadence: Cadence, periods: PeriodArray
) -> Float32Array:
    """Read the stacks into one array of shape (period, site), with NaN where none has a value.

    Raises:
        InputError: If the array would be too large, a stack repeats a period, or two stacks hold
            different values for one site and period.
    """
    if periods.size * len(sites.names) > MAX_VALUES:
        raise InputError(
            f"{periods.size:,} periods at {sites} exceed a station cube's limit of "
            f"{MAX_VALUES:,} values.",
            path=stacks[0].name,
            remedy=t"Keep fewer sites, for instance with {Option('bbox')}.",
        )
    site_indices = {name: index for index, name in enumerate(sites.names)}
    table = np.full((periods.size, *sites.shape), np.nan, np.float32)
    for stack in stacks:
        columns = np.array([site_indices.get(name, _NOT_FOUND) for name in _get_site_names(stack)])
        is_selected = columns != _NOT_FOUND
        values = _read_stack_values(stack)[:, is_selected]
        columns = columns[is_selected]
        rows = cadence.get_period(stack.timestamps) - periods[0]
        if np.unique(rows).size < rows.size:
            raise InputError(
                f"a {cadence} period occurs twice.", path=stack.name, remedy="Remove the wrong one."
            )

        window = np.ix_(rows, columns)
        earlier_values = table[window]
        conflicts = np.argwhere(np.abs(earlier_values - values) > VALUE_TOLERANCE)
        if conflicts.size:
            row, column = conflicts[0]
            date = cadence.format_date(stack.timestamps[row])
            raise _create_conflict_error(stacks, stack, sites.names[columns[column]], date)
        table[window] = np.where(np.isnan(earlier_values), values, earlier_values)
    return table


def _get_site_names(stack: Stack) -> tuple[str, ...]:
    assert isinstance(stack.grid, Sites)
    return stack.grid.names


def _read_stack_values(stack: Stack) -> np.ndarray:
    """Return all values of a stack, of shape (time, site)."""
    # The reader of a table holds the whole array, which is faster than reading each frame.
    values = getattr(stack.reader, "values", None)
    if values is not None:
        return values
    return np.array([frame.pixels for frame in stack.read(range(stack.timestamps.size))])


def _create_conflict_error(
    stacks: Sequence[Stack], stack: Stack, site_name: str, date: str
) -> InputError:
    first_stack = next(other for other in stacks if site_name in _get_site_names(other))
    remedy = "Remove the wrong one."
    if site_name == DEFAULT_SITE_NAME:
        remedy += " If they are of two sites, name each in a column `site`."
    return InputError(
        f"{first_stack.name} and {stack.name} hold different values for {site_name} on {date}.",
        remedy=remedy,
    )
