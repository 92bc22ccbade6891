"""Map a file's pixels onto a north-up latitude-longitude grid."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
from affine import Affine

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.colours import ColourTable
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.longitude import FULL_CIRCLE, wrap_longitude
from aerosolcast.sources.stack import Frame, ReadOptions, check_grid

type Indexer = slice | npt.NDArray[np.intp]

# Gaussian grids and half-height polar rows deviate this far from even spacing, in cells.
_MAX_STEP_VARIATION = 0.3
# Coordinates beyond these limits are not degrees.
_MAX_LATITUDE, _MAX_LONGITUDE, _MAX_LONGITUDE_SPAN = 90.5, 540, 400
_LONGITUDE_DECIMALS = 9
_DUPLICATE_TOLERANCE = 1e-6  # In AOT.


class Georeference(Protocol):
    """The grid of a file's pixels, and the means to put them on it."""

    @property
    def grid(self) -> Grid: ...

    def build_frame(self, pixels: npt.NDArray[Any], table: ColourTable | None = None) -> Frame:
        """Return the file's `pixels` on `grid`. With a `table`, they are indices into it."""


@dataclass(frozen=True, eq=False)
class Reordering:
    """The georeference of pixels that only need their rows and columns sorted.

    Attributes:
        grid: The sorted grid.
        indexers: The file's row and column for each of the grid's. Of a repeated coordinate,
            this is the first occurrence.
        duplicate_indexers: Likewise with the last occurrence, or None if nothing is repeated.
    """

    grid: Grid
    indexers: tuple[Indexer, Indexer] = (slice(None), slice(None))
    duplicate_indexers: tuple[Indexer, Indexer] | None = None

    def build_frame(self, pixels: npt.NDArray[Any], table: ColourTable | None = None) -> Frame:
        """Return the sorted pixels, with those of repeated coordinates merged."""
        rows, cols = self.indexers
        sorted_pixels = pixels[rows][:, cols]
        if self.duplicate_indexers:
            rows, cols = self.duplicate_indexers
            duplicates = pixels[rows][:, cols]
            if (np.abs(sorted_pixels - duplicates) > _DUPLICATE_TOLERANCE).any():
                raise InputError(
                    "repeated coordinates hold different values.", remedy="Export it again."
                )
            sorted_pixels = np.fmax(sorted_pixels, duplicates)
        return Frame(sorted_pixels, table)


class HorizontalAxes(NamedTuple):
    """The names of a variable's row and column dimensions, and their georeference."""

    row_dim: str
    col_dim: str
    georeference: Georeference


class _AxisBuffer(NamedTuple):
    """A coordinate array in a hashable form, as a cache key."""

    content: bytes
    dtype: str

    def to_float64(self) -> Float64Array:
        # The conversion through text makes float32's 0.1 into float64's 0.1.
        return np.frombuffer(self.content, self.dtype).astype(str).astype(np.float64)


class _SortedAxis(NamedTuple):
    """Ascending, evenly spaced centres, and the first and last index of each in the file."""

    centres: Float64Array
    first_indices: Indexer
    last_indices: Indexer


def georeference_from_centres(lat: npt.NDArray[Any], lon: npt.NDArray[Any]) -> Reordering:
    """Georeference cell centres in any order and longitude convention, repeated or not."""
    return _build_reordering(
        _AxisBuffer(lat.tobytes(), lat.dtype.str), _AxisBuffer(lon.tobytes(), lon.dtype.str)
    )


def georeference_from_transform(
    row_count: int, col_count: int, transform: Affine, crs: Any
) -> Georeference:
    """Georeference a raster by its affine transform. With no `crs`, it must be in degrees."""
    is_rotated = transform.b or transform.d
    if not is_rotated and (not crs or _is_latitude_longitude(crs)):
        lat = transform.f + transform.e * (np.arange(row_count) + 0.5)
        lon = transform.c + transform.a * (np.arange(col_count) + 0.5)
        return georeference_from_centres(lat, lon)
    # Imported on first use, because pyproj is slow to import.
    from aerosolcast.sources.readers.reprojection import GEOGRAPHIC_CRS, plan_reprojection

    wkt = crs.to_wkt() if crs else GEOGRAPHIC_CRS
    return plan_reprojection(row_count, col_count, transform, wkt)


def georeference_by_convention(
    row_count: int, col_count: int, is_imagery: bool, options: ReadOptions
) -> Reordering:
    """Georeference pixels that have no coordinates.

    They cover `options.extent`. Without one, imagery twice as wide as high covers the globe.
    """
    if extent := options.extent:
        lat_step = (extent.north - extent.south) / row_count
        lon_step = (extent.east - extent.west) / col_count
        return Reordering(Grid(row_count, col_count, extent.north, extent.west, lat_step, lon_step))
    if col_count != 2 * row_count or not is_imagery:
        raise InputError(
            f"it has {row_count}×{col_count} pixels with no georeferencing, and is not a known "
            "product's global image, which is twice as wide as high.",
            remedy="If it is not truncated, add a world file to an image, or a `lat/lon` row of "
            "longitudes and a column of latitudes to a table.",
        )
    return Reordering(Grid.from_global_shape(row_count, col_count))


def compute_even_steps(centres: npt.NDArray[Any], description: str) -> npt.NDArray[Any]:
    """Return the differences of `centres`, or raise `InputError` if they are uneven.

    `description` names the coordinates in the error, such as "latitudes".
    """
    steps = np.diff(centres)
    if steps.size > 1 and np.ptp(steps) > _MAX_STEP_VARIATION * np.abs(steps).max():
        raise InputError(
            f"its {description} are unevenly spaced.", remedy="Regrid it to a regular grid first."
        )
    return steps


def _is_latitude_longitude(crs: Any) -> bool:
    """Return whether `crs` is geographic, and its pole is not rotated."""
    return bool(crs.is_geographic) and "ob_tran" not in crs.to_wkt() and "Pole" not in crs.to_wkt()


@lru_cache(maxsize=16)
def _build_reordering(lat_buffer: _AxisBuffer, lon_buffer: _AxisBuffer) -> Reordering:
    """Sort both axes. The result is cached, because the files of one product share their axes."""
    lat, lon = lat_buffer.to_float64(), lon_buffer.to_float64()
    is_in_degrees = (
        np.abs(lat).max() <= _MAX_LATITUDE
        and np.abs(lon).max() <= _MAX_LONGITUDE
        and np.ptp(lon) < _MAX_LONGITUDE_SPAN
    )
    if not is_in_degrees:
        raise InputError(
            "its coordinates are not degrees, and it names no projection.",
            remedy="Assign its CRS.",
        )
    has_duplicates = np.unique(lat).size < lat.size or np.unique(lon).size < lon.size
    rows = _sort_axis(-lat, "latitudes")  # Negated, so that ascending is north to south.
    cols = _sort_axis(_make_longitudes_contiguous(lon), "longitudes")
    return Reordering(
        grid=check_grid(Grid.from_centres(-rows.centres, cols.centres)),
        indexers=(rows.first_indices, cols.first_indices),
        duplicate_indexers=(rows.last_indices, cols.last_indices) if has_duplicates else None,
    )


def _make_longitudes_contiguous(lon: Float64Array) -> Float64Array:
    """Return longitudes from -180 to 180, or past 180 if the region crosses the antimeridian."""
    lon = np.round(wrap_longitude(np.round(lon, _LONGITUDE_DECIMALS)), _LONGITUDE_DECIMALS)
    sorted_lon = np.unique(lon)
    gaps = np.diff(sorted_lon)
    antimeridian_gap = sorted_lon[0] + FULL_CIRCLE - sorted_lon[-1]
    if gaps.size and gaps.max() > 1.5 * antimeridian_gap:
        eastern_centre = sorted_lon[gaps.argmax()]
        return np.where(lon <= eastern_centre, lon + FULL_CIRCLE, lon)
    return lon


def _sort_axis(centres: Float64Array, description: str) -> _SortedAxis:
    unique_centres, first_indices = np.unique(centres, return_index=True)
    last_indices = centres.size - 1 - np.unique(centres[::-1], return_index=True)[1]
    steps = compute_even_steps(unique_centres, description)
    has_half_height_polar_rows = (
        steps.size > 3 and np.ptp(steps[1:-1]) < 1e-9 and steps[1] - steps[0] > 1e-3
    )
    if has_half_height_polar_rows:
        even_centres = unique_centres[1] + steps[1] * (np.arange(unique_centres.size) - 1)
    else:
        even_centres = np.linspace(unique_centres[0], unique_centres[-1], unique_centres.size)
    if np.array_equal(first_indices, np.arange(centres.size)):
        return _SortedAxis(even_centres, slice(None), last_indices)  # A slice copies no pixels.
    return _SortedAxis(even_centres, first_indices, last_indices)
