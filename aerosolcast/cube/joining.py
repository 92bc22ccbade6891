"""Join the record of one satellite to that of its successor.

The earlier record is corrected to the later one's scale. New days then need no correction, and a
forecast can be verified against the sensor that is still operating.
"""

from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.layout import AOT, COMPLETE, DAYS_USED, SITE, get_cadence, get_grid
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.cube import ingestion
from aerosolcast.cube.bias_correction import BiasCorrection, fit_bias_correction
from aerosolcast.cube.chunks import FRAMES_PER_TASK
from aerosolcast.cube.compositing import composite_days
from aerosolcast.cube.day_masks import count_period_days
from aerosolcast.cube.description import describe_time_range, format_period_ranges, get_input_name
from aerosolcast.cube.grid_selection import contains_grid
from aerosolcast.cube.lineage import get_source_paths, merge_credits
from aerosolcast.cube.merging import get_traits, merge_cubes
from aerosolcast.cube.opening import Inputs, read_cube
from aerosolcast.cube.regridding import regrid_cube
from aerosolcast.cube.schema import get_periods
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.destinations.locking import acquire_write_lock

JOIN_DATE_ATTRIBUTE = "join_date"

_MIN_OVERLAP_YEARS = 0.25
_ALL_SEASONS_OVERLAP_YEARS = 0.9


def join(
    earlier: Inputs, later: Inputs, path: PathLike | None = None, *, overwrite: bool = False
) -> xr.Dataset:
    """Join two overlapping records into one cube, with the bias between them removed.

    The result has the later record's grid and product, so `fetch` can extend it.

    Args:
        earlier: The record that starts first, in any form that `open_cube` reads.
        later: The record whose scale is kept.
        path: Where to store the result. With None it is only returned.
        overwrite: Whether to replace anything at `path`. Otherwise a cube there is replaced only
            if the result holds all its values.

    >>> record = aerosolcast.join("terra.zarr", "noaa20.zarr", "both.zarr")
    """
    earlier_cube = read_cube(earlier, max_chunk_frames=FRAMES_PER_TASK)
    later_cube = read_cube(later, max_chunk_frames=FRAMES_PER_TASK)
    _check_joinable(earlier_cube, later_cube)
    cube = _join_aligned(*_align_records(earlier_cube, later_cube))
    if path is None:
        return cube
    inputs = get_source_paths(cube)
    destination = Destination(path, OutputKind.CUBE, inputs=inputs, overwrite=overwrite)
    destination.check_suffix(ingestion.STORE_SUFFIXES)
    with acquire_write_lock(destination):
        return ingestion.replace_cube(cube, destination).cube


def _check_joinable(earlier: xr.Dataset, later: xr.Dataset) -> None:
    """Raise `InputError` unless both are grids of one quantity, and both real or both simulated."""
    for cube in (earlier, later):
        if SITE in cube.dims:
            raise InputError(
                f"{get_input_name(cube)} has sites, and only grids are joined.",
                remedy="Use `aerosolcast ingest --append`.",
            )
    earlier_traits, later_traits = get_traits(earlier), get_traits(later)
    for trait in ("data", "quantity"):
        if earlier_traits[trait] != later_traits[trait]:
            raise InputError(
                f"One record is {earlier_traits[trait]} and the other is {later_traits[trait]}, "
                "so they cannot be joined."
            )


def _align_records(earlier: xr.Dataset, later: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    """Return both records on the later one's grid, and in the longer of their cadences."""
    earlier_cadence, later_cadence = get_cadence(earlier), get_cadence(later)
    if len({earlier_cadence, later_cadence} - {Cadence.DAILY}) > 1:
        raise InputError(
            f"The earlier record is {earlier_cadence} and the later is {later_cadence}.",
            remedy=t"Fetch or ingest the later one with {Option('cadence', earlier_cadence)}.",
        )
    earlier_grid, later_grid = get_grid(earlier), get_grid(later)
    if not contains_grid(earlier_grid, later_grid):
        raise InputError(
            f"The earlier record ({earlier_grid.extent_description}) does not cover the later one "
            f"({later_grid.extent_description}).",
            remedy=t"Fetch or ingest the later one with a {Option('bbox')} inside it.",
        )
    cadence = later_cadence if earlier_cadence is Cadence.DAILY else earlier_cadence
    return composite_days(regrid_cube(earlier, later_grid), cadence), composite_days(later, cadence)


def _join_aligned(earlier: xr.Dataset, later: xr.Dataset) -> xr.Dataset:
    """Return the corrected `earlier` up to the start of the overlap, and `later` from there on."""
    earlier_periods, later_periods = get_periods(earlier), get_periods(later)
    overlap = _find_overlap(earlier, later)
    # If one sensor saturates, both are clipped to its limit, so that this is not taken for bias.
    saturation = min(cube.attrs.get("saturation", np.inf) for cube in (earlier, later))
    correction = fit_bias_correction(
        earlier[AOT].data[overlap - earlier_periods[0]].clip(None, saturation),
        later[AOT].data[overlap - later_periods[0]].clip(None, saturation),
        get_grid(later),
    )

    before = earlier.isel(time=earlier_periods < overlap[0])
    before[AOT] = before[AOT].copy(data=correction.apply(before[AOT].data))
    after = later.isel(time=later_periods >= overlap[0])
    before.attrs = after.attrs = _build_attributes(earlier, later, overlap, correction)
    cube = merge_cubes(after, before).cube

    unused_periods = earlier_periods[earlier_periods > later_periods[-1]]
    if unused_periods.size:
        ranges = format_period_ranges(unused_periods, get_cadence(later))
        logger.warning("Left out %s, past the later record's end.", ranges)
    return cube


def _find_overlap(earlier: xr.Dataset, later: xr.Dataset) -> PeriodArray:
    """Return the periods in which the bias can be measured, or raise if they are too few."""
    time_ranges = (
        f"The earlier record has {describe_time_range(earlier)}; "
        f"the later one has {describe_time_range(later)}."
    )
    if get_periods(earlier)[0] >= get_periods(later)[0]:
        raise InputError(time_ranges, remedy="Name first the record that starts first.")

    overlap = np.intersect1d(_find_usable_periods(earlier), _find_usable_periods(later))
    periods_per_year = get_cadence(later).periods_per_year
    min_period_count = int(periods_per_year * _MIN_OVERLAP_YEARS)
    if overlap.size < min_period_count:
        raise InputError(
            f"{time_ranges} They share {overlap.size} period(s) with most days observed, and "
            f"measuring their bias takes {min_period_count}, or better a year.",
            remedy=t"Fetch the later one with an earlier {Option('start')}.",
        )
    if overlap.size < periods_per_year * _ALL_SEASONS_OVERLAP_YEARS:
        logger.warning("The overlap is under a year, so the bias of some seasons is unmeasured.")
    return overlap


def _find_usable_periods(cube: xr.Dataset) -> PeriodArray:
    """Return the complete periods that have more than half of their days."""
    periods = get_periods(cube)
    used_day_counts = np.bitwise_count(cube[DAYS_USED].values)
    has_most_days = used_day_counts > count_period_days(get_cadence(cube), periods) / 2
    return periods[has_most_days & (cube[COMPLETE].values > 0)]


def _build_attributes(
    earlier: xr.Dataset, later: xr.Dataset, overlap: PeriodArray, correction: BiasCorrection
) -> dict[str, Any]:
    """Return the later record's attributes, with the `join_*` ones that document the join."""
    cadence = get_cadence(later)
    first_date, last_date = map(cadence.format_date, cadence.get_start_date(overlap[[0, -1]]))
    earlier_source = earlier.attrs.get("source", "AOT")
    later_source = later.attrs.get("source", "AOT")
    attrs = {
        **later.attrs,
        "source": f"{later_source}; before {first_date}, bias-corrected from {earlier_source}",
        **merge_credits(get_grid(later), later.attrs, earlier.attrs),
        JOIN_DATE_ATTRIBUTE: first_date,
        "join_earlier_product": earlier.attrs.get("product"),
        "join_earlier_saturation": earlier.attrs.get("saturation"),
        "join_overlap": f"{first_date} to {last_date}, {overlap.size} periods",
        "join_method": "before join_date, gain * AOT + offset, fitted for each cell so that "
        "the mean and spread over the overlap are the later record's",
        **{f"join_{name}": mean for name, mean in correction.means.items()},
    }
    return {key: value for key, value in attrs.items() if value is not None and str(value)}
