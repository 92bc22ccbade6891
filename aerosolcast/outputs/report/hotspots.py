"""Hotspots: the countries or places where the forecast is well above the seasonal normal."""

import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.grid import KM_PER_DEGREE, Grid
from aerosolcast.core.longitude import measure_eastward
from aerosolcast.cube.footprints import Footprints
from aerosolcast.outputs import terciles
from aerosolcast.sources.place_types import Point, Region

# A cell is unusually high if its anomaly reaches both of these.
MIN_ANOMALY = 0.05
MIN_RELATIVE_ANOMALY = 0.1  # As a fraction of the normal.

# A place is a hotspot if its unusually high cells reach either of these.
MIN_AREA_FRACTION = 0.25
MIN_AREA_KM2 = 250_000

MAX_HOTSPOTS = 10


@dataclass(frozen=True)
class Hotspot:
    """The unusually high part of a place.

    Attributes:
        name: The place's name.
        area_fraction: The fraction of the place that is unusually high.
        area_km2: The area of that part, or 0 for a point or for sites.
        lat: The latitude of the part's marker.
        lon: The longitude of the part's marker.
        mean: The forecast AOT, averaged over the part.
        normal: The seasonal normal, averaged likewise.
        above_normal_probability: The upper tercile's probability, averaged likewise.
    """

    name: str
    area_fraction: float
    area_km2: float
    lat: float
    lon: float
    mean: float
    normal: float
    above_normal_probability: float

    @property
    def severity(self) -> float:
        """The ranking key: anomaly × area for a region, and the anomaly alone for a point."""
        return (self.mean - self.normal) * max(self.area_km2, 1)


def is_unusually_high(forecast: xr.Dataset) -> np.ndarray:
    """Return where the anomaly is large, and above normal is clearly the most likely tercile."""
    tercile_indices, probability = terciles.find_most_likely_tercile(forecast)
    has_signal = probability >= terciles.MIN_SIGNAL_PROBABILITY
    is_above_normal = (tercile_indices == terciles.ABOVE_NORMAL) & has_signal
    min_anomaly = np.maximum(MIN_ANOMALY, MIN_RELATIVE_ANOMALY * forecast[layout.NORMAL].values)
    return is_above_normal & (forecast[layout.ANOMALY].values >= min_anomaly)


def locate_candidate_countries(forecast: xr.Dataset, grid: Grid) -> Footprints:
    """Return the footprints of the countries near any cell that is unusually high at any step.

    Leaving the others out saves intersecting their outlines with the grid.
    """
    rows, columns = np.nonzero(is_unusually_high(forecast).any(axis=0))
    countries = []
    if rows.size:
        lat, lon = grid.lat[rows], grid.lon[columns]
        countries = [
            country for country in _read_countries() if _is_near_any_cell(country, lat, lon, grid)
        ]
    return Footprints.from_overlapping_places(grid, countries)


def find_hotspots(step: xr.Dataset, footprints: Footprints) -> list[Hotspot]:
    """Return up to `MAX_HOTSPOTS` of the places, the most severe first, for one forecast step."""
    is_high = is_unusually_high(step).ravel()
    lat, lon = (axis.values.ravel() for axis in xr.broadcast(step["lat"], step["lon"]))
    names = layout.AOT, layout.NORMAL, layout.TERCILE_PROBABILITIES[terciles.ABOVE_NORMAL]
    values = np.stack([step[name].values.ravel() for name in names])

    hotspots = []
    for place_index in np.flatnonzero(footprints.weights @ is_high):
        place = footprints.places[place_index]
        cells, weights = _select_cells(footprints, place_index, is_high)
        area_fraction = float(weights.sum())
        area_km2 = 0.0
        if isinstance(footprints.space, Grid) and not isinstance(place, Point):
            area_km2 = area_fraction * _compute_area_km2(place)
        if area_fraction < MIN_AREA_FRACTION and area_km2 < MIN_AREA_KM2:
            continue

        if isinstance(place, Point):
            marker_lat, marker_lon = place.lat, place.lon
        else:
            marker_lat, marker_lon = _find_central_cell(lat[cells], lon[cells], weights)
        mean, normal, probability = values[:, cells] @ weights / area_fraction
        hotspot = Hotspot(
            name=place.name,
            area_fraction=area_fraction,
            area_km2=area_km2,
            lat=marker_lat,
            lon=marker_lon,
            mean=mean,
            normal=normal,
            above_normal_probability=probability,
        )
        hotspots.append(hotspot)
    hotspots.sort(key=lambda hotspot: hotspot.severity, reverse=True)
    return hotspots[:MAX_HOTSPOTS]


def _read_countries() -> list[Region]:
    """Read Natural Earth's countries at 1:110 million."""
    import shapely

    path = files("aerosolcast.outputs.report") / "countries.geojson"
    features = json.loads(path.read_text(encoding="utf-8"))["features"]
    return [
        Region(feature["properties"]["name"], shapely.geometry.shape(feature["geometry"]))
        for feature in features
    ]


def _is_near_any_cell(region: Region, lat: np.ndarray, lon: np.ndarray, grid: Grid) -> bool:
    """Return whether any cell centre is in the region's bounding box, widened by one cell."""
    west, south, east, north = region.shape.bounds
    west, east = west - grid.lon_step, east + grid.lon_step
    is_within_latitudes = (lat > south - grid.lat_step) & (lat < north + grid.lat_step)
    is_within_longitudes = measure_eastward(lon, west) < east - west
    return bool(np.any(is_within_latitudes & is_within_longitudes))


def _select_cells(
    footprints: Footprints, place_index: Any, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices and the weights of one place's cells for which `mask` is true."""
    matrix = footprints.weights
    row = slice(matrix.indptr[place_index], matrix.indptr[place_index + 1])
    cells, weights = matrix.indices[row], matrix.data[row]
    is_selected = mask[cells]
    return cells[is_selected], weights[is_selected]


def _find_central_cell(
    lat: np.ndarray, lon: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the position of a cell near the weighted centroid, which may lie outside them all.

    Distances are divided by the weights, to favour a cell that lies well inside the place.
    """
    centroid_lat = lat @ weights / weights.sum()
    centroid_lon = lon @ weights / weights.sum()
    distances = np.hypot(lat - centroid_lat, lon - centroid_lon)
    index = np.nan_to_num(distances / weights).argmin()
    return lat[index], lon[index]


def _compute_area_km2(region: Region) -> float:
    from aerosolcast.sources.geometries import project_to_equal_area

    # The projection's units are degrees of longitude × the sine of latitude.
    square_degrees = np.rad2deg(project_to_equal_area(region.shape).area)
    return square_degrees * KM_PER_DEGREE**2
