"""Open rasters with GDAL, and read the numeric bands of a GeoTIFF, a mosaic of them, or GRIB."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import rasterio
from rasterio.enums import Interleaving, MaskFlags

from aerosolcast.core.array_types import Float32Array
from aerosolcast.sources.readers.georeferencing import Georeference
from aerosolcast.sources.readers.packing import NumericArray, Packing
from aerosolcast.sources.stack import Frame

_BYTES_PER_READ = 128_000_000
# With more bands than this, opening a file costs too much to repeat for each band.
_MAX_UNCACHED_BANDS = 100
_TAIL_BYTES = 4096
# rasterio logs GDAL's messages under these private module names. A filter on their public parent,
# "rasterio", would not see them.
_GDAL_LOGGER_NAMES = ("rasterio._env", "rasterio._err")
# Makes other threads wait for a cached batch, instead of decoding it too.
_CACHE_LOCK = threading.Lock()


class _QuietDatasetReader(rasterio.DatasetReader):
    """A reader that does not warn of missing georeferencing, which the callers handle.

    It overrides a private method, because rasterio has no option for this. The public route, a
    warning filter, is process-wide: frames are read in threads, where `warnings.catch_warnings`
    can lose or leak the caller's filters. If rasterio drops the method, only the warning returns.
    """

    def _has_gcps_or_rpcs(self) -> bool:
        return True


class Tile(NamedTuple):
    """One file of a mosaic, and the position of its first pixel in the mosaic."""

    path: Path
    row_offset: int = 0
    col_offset: int = 0


class _TileData(NamedTuple):
    """A tile's stored numbers (bands, rows, columns), and its mask of invalid pixels, if any."""

    bands: NumericArray
    is_masked: npt.NDArray[np.bool_] | None


@dataclass(frozen=True, eq=False)
class BandReader:
    """Reads bands as frames, one batch at a time.

    Attributes:
        tiles: The files, which have the same bands.
        driver: The name of GDAL's driver.
        shape: The mosaic's numbers of rows and columns.
        band_numbers: Each frame's band, counted from 1 as GDAL does.
        packings: Each frame's packing.
        batch_size: The maximum number of bands in one read.
        caches_batches: Whether one band costs as much to read as a whole batch, so that the last
            batches are kept for the next call.
    """

    tiles: Sequence[Tile]
    driver: str
    shape: tuple[int, int]
    band_numbers: tuple[int, ...]
    packings: Sequence[Packing]
    georeference: Georeference
    batch_size: int
    caches_batches: bool

    @classmethod
    def from_raster(
        cls,
        raster: Any,
        tiles: Sequence[Tile],
        shape: tuple[int, int],
        band_numbers: Sequence[int],
        packings: Sequence[Packing],
        georeference: Georeference,
    ) -> Self:
        """Return a reader whose batching suits `raster`, which is the first tile, opened."""
        band_bytes = shape[0] * shape[1] * np.dtype(raster.dtypes[0]).itemsize
        batch_size = max(_BYTES_PER_READ // band_bytes, 1)
        band_count = len(band_numbers)
        is_interleaved = raster.driver == "GRIB" or raster.interleaving is Interleaving.pixel
        is_band_expensive = is_interleaved or band_count > _MAX_UNCACHED_BANDS
        return cls(
            tiles=tiles,
            driver=raster.driver,
            shape=shape,
            band_numbers=tuple(band_numbers),
            packings=packings,
            georeference=georeference,
            batch_size=batch_size,
            caches_batches=is_band_expensive and min(band_count, batch_size) > 1,
        )

    def __call__(self, indices: Sequence[int]) -> Iterator[Frame]:
        for batch_number, group in groupby(indices, lambda index: index // self.batch_size):
            requested_indices = list(group)
            if self.caches_batches:
                start = batch_number * self.batch_size
                stop = min(start + self.batch_size, len(self.band_numbers))
                loaded_indices = list(range(start, stop))
            else:
                loaded_indices = requested_indices
            tile_data = self._read_tiles(loaded_indices)
            for index in requested_indices:
                position = loaded_indices.index(index)
                mosaic = self._build_mosaic(tile_data, position, self.packings[index])
                yield self.georeference.build_frame(mosaic)

    def _read_tiles(self, indices: Sequence[int]) -> list[_TileData]:
        band_numbers = tuple(self.band_numbers[index] for index in indices)
        if not self.caches_batches:
            return [_read_bands(tile.path, self.driver, band_numbers) for tile in self.tiles]
        file_versions = tuple((tile.path, tile.path.stat().st_mtime_ns) for tile in self.tiles)
        with _CACHE_LOCK:
            return _read_tiles_cached(file_versions, self.driver, band_numbers)

    def _build_mosaic(
        self, tile_data: list[_TileData], position: int, packing: Packing
    ) -> Float32Array:
        """Return AOT from the band at `position` in every tile, with NaN where there is no tile."""
        mosaic = np.full(self.shape, np.nan, np.float32)
        for tile, data in zip(self.tiles, tile_data, strict=True):
            stored = data.bands[position]
            if data.is_masked is not None:
                stored = np.where(data.is_masked, np.nan, stored)
            rows = slice(tile.row_offset, tile.row_offset + stored.shape[0])
            cols = slice(tile.col_offset, tile.col_offset + stored.shape[1])
            mosaic[rows, cols] = packing.unpack(stored)
        return mosaic


@contextmanager
def open_raster(path: Path, driver: str) -> Iterator[Any]:
    """Open `path` with the named GDAL driver only, and yield rasterio's dataset."""
    with ExitStack() as exit_stack:
        # GDAL would otherwise list the whole directory for each file in it.
        exit_stack.enter_context(rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"))
        if driver == "GRIB":
            exit_stack.enter_context(_suppress_parameter_table_logs())
        yield exit_stack.enter_context(_QuietDatasetReader(str(path.absolute()), driver=[driver]))


def has_mask(raster: Any) -> bool:
    """Return whether `raster` has a mask or an alpha band that applies to all its bands."""
    return MaskFlags.per_dataset in raster.mask_flag_enums[0]


def read_file_tail(path: Path) -> bytes:
    """Return the last bytes of a file, to look for its end marker."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return file.read()


@contextmanager
def _suppress_parameter_table_logs() -> Iterator[None]:
    """Drop the seven lines that GDAL logs for each message in ECMWF's parameter table.

    The GRIB reader has its own copy of that table.
    """

    def should_log(record: logging.LogRecord) -> bool:
        return "parameter table" not in record.getMessage()

    loggers = [logging.getLogger(name) for name in _GDAL_LOGGER_NAMES]
    for logger in loggers:
        logger.addFilter(should_log)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(should_log)


def _read_bands(path: Path, driver: str, band_numbers: Sequence[int]) -> _TileData:
    with open_raster(path, driver) as raster:
        bands = raster.read(list(band_numbers))
        if driver != "GRIB" and has_mask(raster):
            return _TileData(bands, raster.read_masks(1) == 0)
        return _TileData(bands, None)


@lru_cache(maxsize=2)
def _read_tiles_cached(
    file_versions: tuple[tuple[Path, int], ...], driver: str, band_numbers: tuple[int, ...]
) -> list[_TileData]:
    """Read each (path, modification time) of `file_versions`. The time only extends the key."""
    return [_read_bands(path, driver, band_numbers) for path, _ in file_versions]
