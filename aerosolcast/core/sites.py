"""Named sites, such as stations, which have a time series each and no neighbours."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.longitude import measure_eastward, wrap_longitude

DEFAULT_SITE_NAME = "series"
# Positions that differ by no more than this belong to one site: the satellite pixels that are
# matched to a station lie this far apart.
MAX_SITE_DRIFT_DEGREES = 1.0


@dataclass(frozen=True, eq=False)
class Sites:
    """The counterpart of a `Grid` for data on the dimension "site".

    Attributes:
        names: The name of each site.
        lat: The latitude of each site in degrees, or NaN if it is unknown.
        lon: The longitude of each site, from -180 to 180, or NaN if it is unknown.
    """

    names: tuple[str, ...]
    lat: Float64Array
    lon: Float64Array

    dims: ClassVar[tuple[str, ...]] = ("site",)

    @classmethod
    def from_arrays(
        cls, names: npt.ArrayLike, lat: npt.ArrayLike = np.nan, lon: npt.ArrayLike = np.nan
    ) -> Self:
        """Return the sites with `lat` and `lon` broadcast to `names`, and longitudes wrapped."""
        site_names = tuple(map(str, np.ravel(names).tolist()))
        latitudes = np.full(len(site_names), lat, np.float64)
        longitudes = np.full(len(site_names), lon, np.float64)
        # Wrapping a longitude that is already in range would change its last digits.
        longitudes = np.where(np.abs(longitudes) > 180, wrap_longitude(longitudes), longitudes)
        return cls(site_names, latitudes, longitudes)

    @property
    def shape(self) -> tuple[int]:
        return (len(self.names),)

    @property
    def area_weights(self) -> Float64Array:
        """Ones, since every site has the same weight."""
        return np.ones(self.shape)

    def is_in_bbox(
        self, west: float, south: float, east: float, north: float
    ) -> npt.NDArray[np.bool_]:
        """Return which sites lie in the box. `east` passes 180 if it crosses the antimeridian."""
        is_in_lat_range = (south <= self.lat) & (self.lat <= north)
        is_in_lon_range = measure_eastward(self.lon, west) <= east - west
        return is_in_lat_range & is_in_lon_range

    def select(self, indices: npt.NDArray[Any]) -> Self:
        """Return the sites that `indices` selects, as integers or as a boolean mask."""
        return self.from_arrays(np.array(self.names)[indices], self.lat[indices], self.lon[indices])

    def matches(self, other: object) -> bool:
        """Return whether `other` has the same site names in the same order."""
        return isinstance(other, Sites) and self.names == other.names

    def __str__(self) -> str:
        if len(self.names) == 1:
            return f"site {self.names[0]}"
        return f"{len(self.names)} sites"


def format_position(lat: float, lon: float) -> str:
    """Return the name of a site or point that has only a position."""
    return f"lat {lat:g} lon {lon:g}"
