"""Locate points and regions on a grid or among sites, and average values over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option, format_list
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.cube.chunks import split_into_slices
from aerosolcast.cube.place_weights import NO_WEIGHTS, compute_place_weights
from aerosolcast.sources.place_types import Point
from aerosolcast.sources.places import read_places

if TYPE_CHECKING:
    from scipy import sparse

_MAX_BLOCK_VALUES = 8_000_000
_MAX_PLACE_MEANS = 40_000_000
_MIN_INSIDE_FRACTION = 0.99  # A place with less of its area inside the data gets a warning.
_MAX_LISTED_PLACES = 10


@dataclass(frozen=True)
class Footprints:
    """Points and regions, with their weights in the cells or sites of a space.

    Attributes:
        places: The points and regions.
        space: The grid or the sites.
        weights: A sparse matrix of shape (place, flat cell or site). A row sums to the fraction of
            the place that lies inside `space`.
    """

    places: list[Any]
    space: layout.Space
    weights: sparse.csr_array

    @classmethod
    def from_overlapping_places(cls, space: layout.Space, places: Sequence[Any]) -> Self:
        """Return the footprints of the places that overlap `space`, which may be none."""
        from scipy import sparse

        overlapping_places = []
        rows = [NO_WEIGHTS]  # The empty first entry starts the row offsets at 0.
        for place in places:
            row = compute_place_weights(space, place)
            if row.indices.size:
                overlapping_places.append(place)
                rows.append(row)
        values = np.concatenate([row.weights for row in rows])
        indices = np.concatenate([row.indices for row in rows])
        row_offsets = np.cumsum([row.indices.size for row in rows])
        shape = (len(overlapping_places), math.prod(space.shape))
        return cls(
            overlapping_places, space, sparse.csr_array((values, indices, row_offsets), shape)
        )

    @classmethod
    def from_places(cls, space: layout.Space, places: Sequence[Any]) -> Self:
        """Return the footprints, and warn of the places that are partly or wholly outside.

        Raises:
            InputError: If no place overlaps `space`.
        """
        footprints = cls.from_overlapping_places(space, places)
        extent = _describe_extent(space)
        if not footprints.places:
            raise InputError(
                f"No place lies inside the data, which cover {extent}.",
                remedy="Check that latitude comes before longitude.",
            )
        located_names = set(footprints.names)
        outside_names = [place.name for place in places if place.name not in located_names]
        if outside_names:
            names = format_list(outside_names, _MAX_LISTED_PLACES)
            logger.warning("Left out, as outside the data (%s): %s.", extent, names)
        is_partial = footprints.weights.sum(axis=1) < _MIN_INSIDE_FRACTION
        if is_partial.any():
            names = format_list(footprints.select(is_partial).names, _MAX_LISTED_PLACES)
            logger.warning("Only partly inside the data (%s): %s.", extent, names)
        return footprints

    @classmethod
    def from_sites(cls, sites: Sites) -> Self:
        """Return footprints in which each site is one place."""
        from scipy import sparse

        points = list(map(Point, sites.names, sites.lat, sites.lon, strict=True))
        return cls(points, sites, sparse.eye_array(len(points), format="csr"))

    @property
    def names(self) -> list[str]:
        return [place.name for place in self.places]

    @property
    def sites(self) -> Sites:
        """The places as sites, with a region at its representative point."""
        lat, lon = np.transpose([get_representative_point(place) for place in self.places])
        return Sites.from_arrays(np.array(self.names, object), lat, lon)

    @property
    def is_single_cell(self) -> np.ndarray:
        """For each place, whether it covers exactly one cell or site."""
        return np.diff(self.weights.indptr) == 1

    def select(self, is_selected: np.ndarray) -> Self:
        """Return the footprints of the places that a boolean mask selects."""
        indices = np.flatnonzero(is_selected)
        places = [self.places[index] for index in indices]
        return type(self)(places, self.space, self.weights[indices])

    def compute_mean_and_coverage(self, values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
        """Average `values` over each place, reading a lazy array in blocks.

        Returns:
            The area-weighted mean over the cells with a value, and the fraction of the place that
            those cells cover. Both have the shape (*non-spatial dimensions, place).
        """
        variable = values.variable.transpose(..., *self.space.dims)
        leading_shape = variable.shape[: -len(self.space.dims)]
        cell_count = self.weights.shape[1]
        used_cells = np.unique(self.weights.indices)
        weights = self.weights[:, used_cells]

        mean, coverage = np.empty((2, *leading_shape, len(self.places)), np.float32)
        for index in self._split_into_blocks(variable, leading_shape):
            block = variable[index].values.reshape(-1, cell_count)[:, used_cells].T
            is_valid = np.isfinite(block)
            weighted_sum = (weights @ np.where(is_valid, block, 0)).T
            valid_weight = (weights @ is_valid).T
            block_mean = weighted_sum / np.where(valid_weight > 0, valid_weight, np.nan)
            mean[index] = block_mean.reshape(mean[index].shape)
            coverage[index] = valid_weight.reshape(coverage[index].shape)
        return mean, coverage

    def compute_mean(self, values: xr.DataArray) -> np.ndarray:
        """Return the mean of `compute_mean_and_coverage`."""
        mean, _ = self.compute_mean_and_coverage(values)
        return mean

    def build_site_template(self, data: xr.Dataset) -> xr.Dataset:
        """Return the non-spatial coordinates and the attributes of `data`, at the places."""
        spatial_coords = {*self.space.dims, "lat", "lon", layout.CRS}
        template = data.coords.to_dataset().drop_vars(spatial_coords, errors="ignore")
        at_sites = layout.create_empty_dataset(self.sites, layout.get_cadence(data), np.arange(0))
        template = template.assign_coords(at_sites.drop_dims("time").coords)
        template.encoding = dict(data.encoding)
        return template.assign_attrs(data.attrs | at_sites.attrs)

    def _split_into_blocks(
        self, variable: xr.Variable, leading_shape: tuple[int, ...]
    ) -> list[Any]:
        """Return indices into the first dimension that select about `_MAX_BLOCK_VALUES` each."""
        if not leading_shape:
            return [...]
        values_per_index = math.prod(leading_shape[1:]) * max(self.weights.shape)
        block_size = max(_MAX_BLOCK_VALUES // values_per_index, 1)
        chunk_size = variable.chunks[0][0] if variable.chunks else 1
        if block_size > chunk_size:  # Whole chunks, so that none is read twice.
            block_size -= block_size % chunk_size
        return split_into_slices(leading_shape[0], block_size)


def read_optional_places(places: Any, name_field: str | None, layer: str | None) -> list[Any]:
    """Read places in any form that users give them. Return an empty list for None."""
    if places is not None:
        return read_places(places, name_field, layer)
    if name_field or layer:
        option = Option("name_field" if name_field else "layer")
        raise InputError(
            t"{option} says how to read a file of places.", remedy=t"Add {Option('places')}."
        )
    return []


def locate_places(
    space: layout.Space, places: Any, name_field: str | None = None, layer: str | None = None
) -> Footprints | None:
    """Read places in any form that users give them, and locate them. Return None for None."""
    if isinstance(places, Footprints):
        return places
    parsed_places = read_optional_places(places, name_field, layer)
    return None if places is None else Footprints.from_places(space, parsed_places)


def compute_place_means(cube: xr.Dataset, footprints: Footprints) -> xr.Dataset:
    """Return a station cube of each place's mean, whose coverage is the fraction observed."""
    place_count, period_count = len(footprints.places), cube.sizes["time"]
    if place_count * period_count > _MAX_PLACE_MEANS:
        raise InputError(
            f"{place_count:,} places over {period_count:,} periods are more than the limit of "
            f"{_MAX_PLACE_MEANS:,} means.",
            remedy="Give fewer places at a time.",
        )
    mean_coverage, inside_fraction = footprints.compute_mean_and_coverage(cube[layout.COVERAGE])
    fields = {
        layout.AOT: footprints.compute_mean(cube[layout.AOT]),
        layout.COVERAGE: np.nan_to_num(mean_coverage * inside_fraction),
    }
    if layout.DAY_COUNT in cube:
        fields[layout.DAY_COUNT] = footprints.compute_mean(cube[layout.DAY_COUNT])
    variables = {
        name: layout.create_variable(values, dict(cube[name].attrs), ("time", layout.SITE))
        for name, values in fields.items()
    }
    return footprints.build_site_template(cube).assign(variables)


def get_representative_point(place: Any) -> tuple[float, float]:
    """Return the latitude and longitude of a point, or of one inside a region's largest part."""
    if isinstance(place, Point):
        return place.lat, place.lon
    import shapely

    largest_part = max(shapely.get_parts(place.shape), key=shapely.area)
    point = largest_part.centroid
    if not largest_part.contains(point):
        point = largest_part.representative_point()
    return point.y, point.x


def _describe_extent(space: layout.Space) -> str:
    if not isinstance(space, Sites):
        return space.extent_description
    if np.isnan(space.lat).all():
        return f"{space}, with no position"
    return str(space)
