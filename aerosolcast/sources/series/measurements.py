"""Average measurements, each with a time and a location, into daily means at sites or cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from aerosolcast.core.array_types import Float32Array, Float64Array
from aerosolcast.core.calendar import Cadence, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import measure_eastward
from aerosolcast.core.sites import DEFAULT_SITE_NAME, MAX_SITE_DRIFT_DEGREES, Sites, format_position
from aerosolcast.sources.catalog import Product
from aerosolcast.sources.cell_parsing import deduplicate_names
from aerosolcast.sources.readers.georeferencing import georeference_from_centres
from aerosolcast.sources.stack import Frame, Stack

MAX_VALUES = 200_000_000

type IndexArray = npt.NDArray[np.intp]

_MIN_GRID_CELL_COUNT = 4  # Two rows and two columns.
# The largest distance of a coordinate from a regular axis, as a fraction of the axis's step.
_MAX_AXIS_DEVIATION = 0.1


@dataclass(frozen=True, eq=False)
class InMemoryFrameReader:
    """A stack's reader over `values`, which have shape (time, *space)."""

    values: Float32Array

    def __call__(self, indices: Sequence[int]) -> Iterator[Frame]:
        return (Frame(self.values[index]) for index in indices)


class Measurements(NamedTuple):
    """Single measurements, as three arrays that broadcast together.

    Attributes:
        timestamps: The time of each measurement. Those with NaT are ignored.
        location_indices: The index of its site or cell in the flattened `space`.
        values: Its AOT, or NaN.
        space: The sites or the grid.
    """

    timestamps: DateArray
    location_indices: IndexArray
    values: npt.NDArray[np.floating]
    space: Space

    def to_stack(
        self, name: str, product: Product, cadence: Cadence | None, attrs: dict[str, Any]
    ) -> Stack:
        """Return a stack of the mean value of each day at each location.

        If `cadence` is None and some day has several timestamps, the stack's cadence is daily.
        """
        has_timestamp = ~np.isnat(self.timestamps)
        if not has_timestamp.any():
            raise InputError(
                "it holds no dated values.", remedy="Export it again, for a longer date range."
            )
        days = self.timestamps.astype("datetime64[D]")
        dates = np.unique(days[has_timestamp])
        if cadence is None and np.unique(self.timestamps[has_timestamp]).size > dates.size:
            cadence = Cadence.DAILY

        location_count = int(np.prod(self.space.shape))
        check_value_count(dates.size, location_count)
        # There is one bin for each date and location.
        bin_count = dates.size * location_count
        bin_indices = np.searchsorted(dates, days) * location_count + self.location_indices
        bin_indices, values = np.broadcast_arrays(bin_indices, self.values)
        is_valid = has_timestamp & ~np.isnan(values)
        sums = np.bincount(bin_indices[is_valid], values[is_valid], bin_count)
        counts = np.bincount(bin_indices[is_valid], minlength=bin_count)
        means = np.full(sums.shape, np.nan, np.float32)
        np.divide(sums, counts, out=means, where=counts > 0)

        reader = InMemoryFrameReader(means.reshape(dates.size, *self.space.shape))
        timestamps = dates.astype("datetime64[s]")
        return Stack(name, product, self.space, timestamps, cadence, reader, attrs=attrs)


def check_value_count(date_count: int, location_count: int) -> None:
    """Raise `InputError` if a series would have more than `MAX_VALUES` values."""
    if date_count * location_count > MAX_VALUES:
        raise InputError(
            f"too large: {date_count:,} dates at {location_count:,} places exceed the limit of "
            f"{MAX_VALUES:,} values in a series file.",
            remedy="Keep fewer places.",
        )


def build_sites(names: Sequence[str], lat: npt.ArrayLike, lon: npt.ArrayLike) -> Sites:
    """Return sites with distinct names.

    A site with an empty name is named after its position, so that it matches across files.

    Raises:
        InputError: If a latitude is out of range.
    """
    sites = Sites.from_arrays(list(names), lat, lon)
    if (np.abs(sites.lat) > 90).any():
        raise InputError(
            f"{np.nanmax(np.abs(sites.lat)):g} is not a latitude.",
            remedy="Give degrees; check that latitude and longitude are not swapped.",
        )
    filled_names = (
        name or _make_default_name(site_lat, site_lon)
        for name, site_lat, site_lon in zip(sites.names, sites.lat, sites.lon, strict=True)
    )
    return Sites.from_arrays(deduplicate_names(filled_names), sites.lat, sites.lon)


def group_rows_by_site(
    names: npt.NDArray[Any] | None, lat: Float64Array, lon: Float64Array
) -> tuple[IndexArray, Sites]:
    """Return each row's site index, and the sites.

    Rows are grouped by name, and each site gets the median of its rows' positions. If `names` is
    None, they are grouped by position.

    Raises:
        InputError: If the positions of one name differ by more than `MAX_SITE_DRIFT_DEGREES`.
    """
    if names is None:
        # As complex numbers, the pairs of coordinates can be factorised in one call.
        site_indices, positions = pd.factorize(lat + 1j * lon, use_na_sentinel=False)
        return site_indices, build_sites([""] * positions.size, positions.real, positions.imag)

    site_indices, site_names = pd.factorize(names)
    positions_by_site = pd.DataFrame({"lat": lat, "lon": lon}).groupby(site_indices)
    ranges = positions_by_site.max() - positions_by_site.min()
    shorter_lon_range = np.minimum(ranges["lon"], (360 - ranges["lon"]).abs())
    drift = np.fmax(ranges["lat"], shorter_lon_range)
    if drift.max() > MAX_SITE_DRIFT_DEGREES:
        raise InputError(
            f"the positions of {site_names[drift.idxmax()]!r} lie {drift.max():.3g}° apart, but a "
            "series must belong to one place.",
            remedy="Fix the position, or give each place its own name.",
        )
    medians = positions_by_site.quantile(0.5, interpolation="higher")
    return site_indices, build_sites(site_names, medians["lat"], medians["lon"])


def map_to_regular_grid(site_indices: IndexArray, sites: Sites) -> tuple[IndexArray, Space]:
    """Return flat cell indices and a grid if `sites` are the cells of one, or else the inputs."""
    if np.isnan(sites.lat + sites.lon).any() or len(sites.names) < _MIN_GRID_CELL_COUNT:
        return site_indices, sites
    # A grid that crosses the antimeridian is contiguous only in longitudes from 0 to 360.
    lon_0_to_360 = measure_eastward(sites.lon, 0)
    crosses_antimeridian = np.ptp(lon_0_to_360) < np.ptp(sites.lon) - 1e-6
    lat_axis = _infer_regular_axis(sites.lat)
    lon_axis = _infer_regular_axis(lon_0_to_360 if crosses_antimeridian else sites.lon)
    if lat_axis is None or lon_axis is None:
        return site_indices, sites

    grid = georeference_from_centres(lat_axis, lon_axis).grid
    rows = ((grid.north - sites.lat) / grid.lat_step).astype(int)
    cols = (measure_eastward(sites.lon, grid.west) / grid.lon_step).astype(int)
    cell_indices = rows * grid.cols + cols
    # A masked grid may be mostly empty, but most of its cells have neighbours along both axes.
    is_contiguous = all(
        np.isin(cell_indices + offset, cell_indices).mean() > 0.5 for offset in (1, grid.cols)
    )
    is_mostly_filled = 2 * cell_indices.size > grid.rows * grid.cols
    if is_contiguous or is_mostly_filled:
        return cell_indices[site_indices], grid
    return site_indices, sites


def _make_default_name(lat: float, lon: float) -> str:
    return DEFAULT_SITE_NAME if np.isnan(lat + lon) else format_position(lat, lon)


def _infer_regular_axis(coordinates: Float64Array) -> Float64Array | None:
    """Return evenly spaced centres of which `coordinates` occupy at least half, or None."""
    unique_coordinates = np.unique(coordinates.round(6))
    if unique_coordinates.size < 2:
        return None
    spacings = np.diff(unique_coordinates)
    # Larger spacings span missing cells.
    adjacent_spacing = np.median(spacings[spacings < 1.5 * spacings.min()])
    axis_size = 1 + int(np.round(spacings / adjacent_spacing).sum())
    if axis_size > 2 * unique_coordinates.size:
        return None

    first, last = unique_coordinates[0], unique_coordinates[-1]
    axis, step = np.linspace(first, last, axis_size, retstep=True)
    fractional_indices = (unique_coordinates - first) / step
    deviation = np.abs(fractional_indices - fractional_indices.round()).max()
    return axis if deviation < _MAX_AXIS_DEVIATION else None
