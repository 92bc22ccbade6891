"""Average a projected raster onto a latitude-longitude grid of the same resolution."""

import math
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
from affine import Affine
from pyproj import CRS, Transformer

from aerosolcast.core.array_types import Float64Array
from aerosolcast.core.colours import ColourTable
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.longitude import FULL_CIRCLE, measure_eastward, wrap_longitude
from aerosolcast.sources.stack import Frame, check_grid

GEOGRAPHIC_CRS = "EPSG:4326"

_MESH_SIZE = 257  # Points per side of the mesh that measures a raster's extent.
_TARGET_SAMPLE_COUNT = 4_000_000  # Over all cells, though each cell has at least one sample.
_MAX_SAMPLES_PER_SIDE = 4
_SAMPLES_PER_BLOCK = 1_000_000  # Bounds the memory of one coordinate transformation.
_FULL_COVERAGE_TOLERANCE = 1e-5
_CYLINDRICAL_PROJECTIONS = ("merc", "eqc", "cea")
# Makes other threads wait for the cached weights, instead of computing them too.
_WEIGHTS_LOCK = threading.Lock()


class _PixelTransformer:
    """Converts between a raster's (column, row) and (longitude, latitude). NaN is off the Earth."""

    def __init__(self, wkt: str, transform: Affine) -> None:
        self._transform = transform
        self._transformer = Transformer.from_crs(wkt, GEOGRAPHIC_CRS, always_xy=True)

    def to_degrees(self, col: Any, row: Any) -> tuple[Float64Array, Float64Array]:
        x, y = _apply_affine(self._transform, col, row)
        lon, lat = self._transformer.transform(x, y)
        return _mask_non_finite(lon, lat)

    def to_pixels(self, lon: Any, lat: Any) -> tuple[Float64Array, Float64Array]:
        x, y = self._transformer.transform(lon, lat, direction="INVERSE")
        return _apply_affine(~self._transform, *_mask_non_finite(x, y))


@dataclass(frozen=True)
class Reprojection:
    """The georeference of a projected raster.

    Attributes:
        grid: The target grid.
        wkt: The raster's CRS.
        transform: The raster's affine transform, from (column, row) to the CRS.
        shape: The raster's numbers of rows and columns.
    """

    grid: Grid
    wkt: str
    transform: Affine
    shape: tuple[int, int]

    def build_frame(self, pixels: npt.NDArray[Any], table: ColourTable | None = None) -> Frame:
        """Return each cell's mean over the valid pixels in it, and the fraction that they cover."""
        with _WEIGHTS_LOCK:
            weights = _compute_weights(self)
        values = Frame(pixels, table).values.ravel()
        is_valid = ~np.isnan(values)
        sums = weights @ np.where(is_valid, values, np.float32(0))
        coverage = weights @ is_valid.astype(np.float32)
        means = np.divide(sums, coverage, out=np.full_like(sums, np.nan), where=coverage > 0)
        coverage[coverage > 1 - _FULL_COVERAGE_TOLERANCE] = 1
        return Frame(means.reshape(self.grid.shape), coverage=coverage.reshape(self.grid.shape))


@lru_cache(maxsize=16)
def plan_reprojection(row_count: int, col_count: int, transform: Affine, wkt: str) -> Reprojection:
    """Choose the smallest grid around a raster whose cells are as large as its median pixel."""
    wkt = _move_central_meridian(wkt, _apply_affine(transform, col_count / 2, row_count / 2))
    transformer = _PixelTransformer(wkt, transform)
    col, row = np.meshgrid(
        np.linspace(0, col_count, _MESH_SIZE), np.linspace(0, row_count, _MESH_SIZE)
    )
    lon, lat = transformer.to_degrees(col, row)
    round_trip_col, round_trip_row = transformer.to_pixels(lon, lat)
    is_on_earth = np.hypot(round_trip_col - col, round_trip_row - row) < 0.5
    if not is_on_earth.any():
        raise InputError(
            "its coordinates lie off the Earth in its CRS.", remedy="Assign the correct CRS."
        )
    col, row, lon, lat = (array[is_on_earth] for array in (col, row, lon, lat))

    pole_col, pole_row = transformer.to_pixels(np.zeros(2), np.array([90.0, -90.0]))
    contains_pole = (
        (pole_col > 0) & (pole_col < col_count) & (pole_row > 0) & (pole_row < row_count)
    )
    north, south = np.where(contains_pole, [90, -90], [lat.max(), lat.min()]).tolist()
    west, width = (-180.0, 360.0) if contains_pole.any() else _find_longitude_extent(lon)

    lat_step = _measure_pixel_size(transformer, col, row, lon, lat)
    # Poleward of 60° the cells are widened, as square degrees would split each pixel into many.
    lowest_latitude = max(south, -north, 0)
    lon_step = lat_step / min(1, 2 * math.cos(math.radians(lowest_latitude)))
    grid_rows = math.ceil((north - south) / lat_step)
    grid_cols = math.ceil(width / lon_step)
    grid = Grid(grid_rows, grid_cols, north, west, (north - south) / grid_rows, width / grid_cols)
    return Reprojection(check_grid(grid), wkt, transform, (row_count, col_count))


def _measure_pixel_size(
    transformer: _PixelTransformer,
    col: Float64Array,
    row: Float64Array,
    lon: Float64Array,
    lat: Float64Array,
) -> float:
    """Return the square root of the median pixel area at the points, in degrees of latitude."""

    def measure_displacement(to_col: Any, to_row: Any) -> tuple[Float64Array, Float64Array]:
        to_lon, to_lat = transformer.to_degrees(to_col, to_row)
        return wrap_longitude(to_lon - lon) * np.cos(np.deg2rad(lat)), to_lat - lat

    east_per_col, north_per_col = measure_displacement(col + 1, row)
    east_per_row, north_per_row = measure_displacement(col, row + 1)
    areas = np.abs(east_per_col * north_per_row - north_per_col * east_per_row)
    return math.sqrt(np.nanmedian(areas))


def _find_longitude_extent(lon: Float64Array) -> tuple[float, float]:
    """Return the western edge and the width of the shortest arc that contains all of `lon`."""
    sorted_lon = np.unique(wrap_longitude(lon))
    gaps = np.diff(sorted_lon, prepend=sorted_lon[-1] - FULL_CIRCLE)
    if gaps.max() < 2 * FULL_CIRCLE / _MESH_SIZE:  # No gap is wider than the mesh can resolve.
        return -180.0, 360.0
    return float(sorted_lon[gaps.argmax()]), float(FULL_CIRCLE - gaps.max())


@lru_cache(maxsize=2)
def _compute_weights(reprojection: Reprojection) -> Any:
    """Return a sparse (cells, pixels) matrix: the fraction of each cell's samples in each pixel.

    Each cell is sampled on a regular lattice. A pixel that contains no sample counts as one more
    sample of the cell that contains it, so that no pixel is lost.
    """
    from scipy.sparse import csr_array

    samples_per_cell = _TARGET_SAMPLE_COUNT // math.prod(reprojection.grid.shape)
    samples_per_side = int(np.clip(math.isqrt(samples_per_cell), 1, _MAX_SAMPLES_PER_SIDE))
    transformer = _PixelTransformer(reprojection.wkt, reprojection.transform)
    sample_counts, is_sampled = _count_samples(reprojection, transformer, samples_per_side)
    extra_counts = _assign_pixels_to_cells(reprojection, transformer, np.flatnonzero(~is_sampled))

    weights = csr_array(sample_counts + extra_counts)
    totals_by_cell = samples_per_side**2 + np.diff(extra_counts.indptr)
    weights.data /= np.repeat(totals_by_cell, np.diff(weights.indptr))
    return weights


def _count_samples(
    reprojection: Reprojection, transformer: _PixelTransformer, samples_per_side: int
) -> tuple[Any, npt.NDArray[np.bool_]]:
    """Return a sparse (cells, pixels) matrix of sample counts, and a mask of the sampled pixels."""
    from scipy.sparse import vstack

    grid = reprojection.grid
    row_count, col_count = reprojection.shape
    pixel_count = row_count * col_count
    lattice_cols = np.arange(grid.cols * samples_per_side)
    lon = grid.west + (lattice_cols + 0.5) * grid.lon_step / samples_per_side
    sample_count = grid.rows * samples_per_side * lon.size
    block_count = min(grid.rows, sample_count // _SAMPLES_PER_BLOCK + 1)

    is_sampled = np.zeros(pixel_count, bool)
    blocks = []
    for grid_rows in np.array_split(np.arange(grid.rows), block_count):
        lattice_rows = np.arange(
            grid_rows[0] * samples_per_side, (grid_rows[-1] + 1) * samples_per_side
        )
        lat = grid.north - (lattice_rows + 0.5) * grid.lat_step / samples_per_side
        col, row = transformer.to_pixels(*np.meshgrid(lon, lat))
        is_inside = (col >= 0) & (col < col_count) & (row >= 0) & (row < row_count)
        pixels = row[is_inside].astype(np.intp) * col_count + col[is_inside].astype(np.intp)
        sample_rows, sample_cols = np.nonzero(is_inside)
        cells = sample_rows // samples_per_side * grid.cols + sample_cols // samples_per_side
        blocks.append(_count_pairs(cells, pixels, (grid_rows.size * grid.cols, pixel_count)))
        is_sampled[pixels] = True
    return vstack(blocks, format="csr"), is_sampled


def _assign_pixels_to_cells(
    reprojection: Reprojection, transformer: _PixelTransformer, pixels: npt.NDArray[np.intp]
) -> Any:
    """Return a sparse (cells, pixels) matrix with 1 where a cell contains one of `pixels`."""
    grid = reprojection.grid
    col_count = reprojection.shape[1]
    lon, lat = transformer.to_degrees(pixels % col_count + 0.5, pixels // col_count + 0.5)
    cell_rows = (grid.north - lat) // grid.lat_step
    cell_cols = measure_eastward(lon, grid.west) // grid.lon_step
    is_inside = (cell_rows >= 0) & (cell_rows < grid.rows) & (cell_cols < grid.cols)
    cells = cell_rows[is_inside] * grid.cols + cell_cols[is_inside]
    shape = math.prod(grid.shape), math.prod(reprojection.shape)
    return _count_pairs(cells, pixels[is_inside], shape)


def _count_pairs(cells: npt.NDArray[Any], pixels: npt.NDArray[Any], shape: tuple[int, int]) -> Any:
    """Return a sparse matrix of how often each (cell, pixel) pair of flat indices occurs."""
    from scipy.sparse import csr_array

    indices = cells.astype(np.int32), pixels.astype(np.int32)
    return csr_array((np.ones(cells.size, np.float32), indices), shape)


def _move_central_meridian(wkt: str, centre: tuple[Any, Any]) -> str:
    """Return a cylindrical CRS centred on `centre` (x, y), or any other CRS unchanged.

    Web maps extend past the antimeridian, where the projection would wrap their coordinates.
    """
    import rasterio.crs

    parameters = rasterio.crs.CRS.from_user_input(wkt).to_dict()
    if parameters.get("proj") not in _CYLINDRICAL_PROJECTIONS or parameters.get("units") != "m":
        return wkt
    lon, _ = Transformer.from_crs(wkt, GEOGRAPHIC_CRS, always_xy=True).transform(*centre)
    return CRS.from_dict({**parameters, "lon_0": lon, "x_0": centre[0]}).to_wkt()


def _apply_affine(transform: Affine, x: Any, y: Any) -> tuple[Any, Any]:
    return (
        transform.a * x + transform.b * y + transform.c,
        transform.d * x + transform.e * y + transform.f,
    )


def _mask_non_finite(x: Any, y: Any) -> tuple[Float64Array, Float64Array]:
    """Return both coordinates as NaN where either is infinite, which is how PROJ marks failure."""
    is_finite = np.isfinite(x) & np.isfinite(y)
    return np.where(is_finite, x, np.nan), np.where(is_finite, y, np.nan)
