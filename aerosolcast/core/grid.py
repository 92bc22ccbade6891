"""A regular, north-up latitude-longitude grid."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import numpy.typing as npt
from affine import Affine

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.longitude import FULL_CIRCLE

KM_PER_DEGREE = 111.195  # Of latitude, on a sphere of the mean radius of the Earth.

_MATCH_TOLERANCE_CELLS = 1e-3  # Covers the rounding of coordinates that a file stores.
_COORDINATE_DECIMALS = 10  # Removes floating-point noise, so that `sel(lat=0.15)` finds its cell.


@dataclass(frozen=True)
class Grid:
    """Cells from north to south and from west to east. A stored model records these fields by name.

    Attributes:
        rows: The number of rows.
        cols: The number of columns.
        north: The outer edge of the first row, in degrees. It passes 90 if that row's centre is
            on the pole.
        west: The outer edge of the first column, in degrees.
        lat_step: The height of a cell, in degrees. It is positive.
        lon_step: The width of a cell, in degrees.
    """

    rows: int
    cols: int
    north: float
    west: float
    lat_step: float
    lon_step: float

    dims: ClassVar[tuple[str, ...]] = ("lat", "lon")

    @classmethod
    def from_global_shape(cls, rows: int, cols: int) -> Self:
        """Return the grid of this shape that covers the globe, from 90°N and 180°W."""
        return cls(rows, cols, 90.0, -180.0, 180 / rows, FULL_CIRCLE / cols)

    @classmethod
    def from_centres(cls, lat: npt.ArrayLike, lon: npt.ArrayLike) -> Self:
        """Return the grid with these evenly spaced centres, north to south and west to east.

        An axis of one cell takes the step of the other axis, or else one degree.
        """
        lat = np.asarray(lat, dtype=np.float64)
        lon = np.asarray(lon, dtype=np.float64)
        lat_spacing = float(lat[0] - lat[-1]) / max(lat.size - 1, 1)
        lon_spacing = float(lon[-1] - lon[0]) / max(lon.size - 1, 1)
        lat_step = lat_spacing or lon_spacing or 1.0
        lon_step = lon_spacing or lat_spacing or 1.0
        north = float(lat[0]) + lat_step / 2
        west = float(lon[0]) - lon_step / 2
        return cls(lat.size, lon.size, north, west, lat_step, lon_step)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def south(self) -> float:
        """The outer edge of the last row."""
        return self.north - self.rows * self.lat_step

    @property
    def east(self) -> float:
        """The outer edge of the last column. It passes 180 if the grid crosses the antimeridian."""
        return self.west + self.cols * self.lon_step

    @property
    def lat(self) -> Float64Array:
        """The latitude of each row's centre, in descending order."""
        offsets = (np.arange(self.rows) + 0.5) * self.lat_step
        return np.round(self.north - offsets, _COORDINATE_DECIMALS)

    @property
    def lon(self) -> Float64Array:
        """The longitude of each column's centre, in ascending order."""
        offsets = (np.arange(self.cols) + 0.5) * self.lon_step
        return np.round(self.west + offsets, _COORDINATE_DECIMALS)

    @property
    def transform(self) -> Affine:
        """The affine transform from (column, row) to (longitude, latitude)."""
        return Affine(self.lon_step, 0, self.west, 0, -self.lat_step, self.north)

    @property
    def is_periodic(self) -> bool:
        """Whether the columns span the full circle, so that the last is next to the first."""
        return abs(self.cols * self.lon_step - FULL_CIRCLE) < self.lon_step / 10

    @property
    def area_weights(self) -> Float64Array:
        """cos(latitude), shaped (rows, 1) to broadcast over a frame."""
        return np.cos(np.deg2rad(self.lat)).clip(0)[:, None]

    @property
    def extent_description(self) -> str:
        """The edges as text for a message: "longitude -20 to 20, latitude 0 to 30"."""
        edges = (self.west, self.east, max(self.south, -90), min(self.north, 90))
        # Adding 0 turns -0.0 into 0.0.
        west, east, south, north = (round(edge, 6) + 0 for edge in edges)
        return f"longitude {west:g} to {east:g}, latitude {south:g} to {north:g}"

    def matches(self, other: object) -> bool:
        """Return whether `other` is the same grid, up to the rounding of stored coordinates."""
        if not isinstance(other, Grid) or self.shape != other.shape:
            return False
        lat_tolerance = self.lat_step * _MATCH_TOLERANCE_CELLS
        lon_tolerance = self.lon_step * _MATCH_TOLERANCE_CELLS
        has_same_lat = np.allclose(self.lat, other.lat, rtol=0, atol=lat_tolerance)
        return has_same_lat and np.allclose(self.lon, other.lon, rtol=0, atol=lon_tolerance)

    def __str__(self) -> str:
        return f"{self.rows}×{self.cols} cells of {self.lat_step:.4g}°×{self.lon_step:.4g}°"
