"""GIBS and Earthdata behind one interface, which lists dates and downloads each as one frame."""

from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

import numpy as np

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence, DateArray
from aerosolcast.core.grid import Grid
from aerosolcast.cube.assembly import average_frames
from aerosolcast.cube.regridding import regrid_frame
from aerosolcast.sources.catalog import ColourScale, Product
from aerosolcast.sources.readers.containers import require_hdf4
from aerosolcast.sources.scanning import scan_file
from aerosolcast.sources.services import earthdata
from aerosolcast.sources.services.gibs import GibsClient, plan_image_grids
from aerosolcast.sources.services.http_client import Downloaded, HttpClient
from aerosolcast.sources.services.request_errors import PermanentError, RetryableError
from aerosolcast.sources.stack import ReadOptions
from aerosolcast.workflows.fetching.spool import GriddedFrame

# A search of many years takes several pages, so it gets this multiple of the client's timeout.
_EARTHDATA_TIMEOUT_FACTOR = 8


class Feed(Protocol):
    """A gridded product of a data service. Call the methods in the order of their definition.

    Attributes:
        provisional_day_count: The number of most recent days that the service may still revise.
        cache_key: Text that is equal between runs whose downloads are interchangeable.
    """

    provisional_day_count: int
    cache_key: str

    def list_dates(self, first_day: np.datetime64, last_day: np.datetime64) -> DateArray:
        """Return the start dates of the frames that the service has."""

    def prepare_downloads(self) -> None:
        """Do the setup, such as a login, that a run with nothing to download can skip."""

    def estimate_byte_count(self, dates: DateArray) -> float:
        """Return the download size of the listed `dates`, or 0 if the service gives no sizes."""

    def download_frame(self, date: np.datetime64) -> Downloaded[GriddedFrame]:
        """Download and decode the frame of a listed date. Several threads may call this."""


class GibsFeed:
    """A `Feed` that averages each image to `grid` on arrival, so that it is decoded only once."""

    provisional_day_count = 10  # Near-real-time images can lack swaths, and are replaced later.

    def __init__(self, gibs: GibsClient, grid: Grid) -> None:
        self._gibs = gibs
        self._grid = grid
        self._image_grids = plan_image_grids(grid)
        self._colour_scale: ColourScale | None = None
        # Adding 0 turns -0.0 into 0.0.
        bounds = np.round([grid.west, grid.south, grid.east, grid.north], 6) + 0
        self.cache_key = f"{gibs.server_url} {gibs.settings} {grid.shape} {bounds}"

    def list_dates(self, first_day: np.datetime64, last_day: np.datetime64) -> DateArray:
        return self._gibs.list_dates(first_day, last_day)

    def prepare_downloads(self) -> None:
        self._colour_scale = self._gibs.download_colour_scale()

    def estimate_byte_count(self, dates: DateArray) -> float:
        return 0

    def download_frame(self, date: np.datetime64) -> Downloaded[GriddedFrame]:
        assert self._colour_scale is not None
        regrid = partial(regrid_frame, target=self._grid)
        images = [
            self._gibs.download_image(date, image_grid, self._colour_scale, regrid)
            for image_grid in self._image_grids
        ]
        values, coverage = _merge_images([image.content for image in images])
        frame = GriddedFrame(values, coverage.clip(max=1), self._grid)
        return Downloaded(frame, sum(image.byte_count for image in images))


def _merge_images(
    images: Sequence[tuple[Float32Array, Float32Array]],
) -> tuple[Float32Array, Float32Array]:
    """Merge the regridded (values, coverage) from both sides of the date line."""
    if len(images) == 1:
        return images[0]
    total_coverage = sum(coverage for _, coverage in images)
    weighted_sum = sum(np.nan_to_num(values) * coverage for values, coverage in images)
    mean = weighted_sum / np.where(total_coverage > 0, total_coverage, np.nan)
    return np.asarray(mean, np.float32), np.asarray(total_coverage, np.float32)


class EarthdataFeed:
    """A `Feed` that keeps only each granule's mean AOT. Other variables are most of its size."""

    provisional_day_count = 0

    def __init__(self, client: HttpClient, product: Product, directory: Path) -> None:
        self._client = client
        self._product = product
        self._directory = directory
        self._timeout = _EARTHDATA_TIMEOUT_FACTOR * client.timeout
        self._granules: dict[np.datetime64, earthdata.Granule] = {}
        self._headers: dict[str, str] = {}
        self.cache_key = f"{product.fetch} {product.variables}"

    def list_dates(self, first_day: np.datetime64, last_day: np.datetime64) -> DateArray:
        settings = self._product.fetch
        assert settings
        self._granules = earthdata.search_granules(settings, first_day, last_day, self._timeout)
        return np.array(sorted(self._granules), "datetime64[D]")

    def prepare_downloads(self) -> None:
        if any(granule.url.endswith(".hdf") for granule in self._granules.values()):
            require_hdf4()
        self._headers = earthdata.request_authorization_header(self._timeout)

    def estimate_byte_count(self, dates: DateArray) -> float:
        byte_counts = [self._granules[date].byte_count for date in dates]
        known_counts = [byte_count for byte_count in byte_counts if byte_count]
        if not known_counts:
            return 0
        return dates.size * sum(known_counts) / len(known_counts)

    def download_frame(self, date: np.datetime64) -> Downloaded[GriddedFrame]:
        granule = self._granules[date]
        try:
            return self._client.download(
                granule.url,
                self._directory / granule.file_name,
                partial(self._read_granule, date=date),
                max_bytes=earthdata.MAX_GRANULE_BYTES,
                headers=self._headers,
            )
        except PermanentError as error:
            if error.status_code not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            raise error.with_remedy(
                "Renew the token, or approve the archive in your Earthdata profile."
            ) from None

    def _read_granule(self, path: Path, date: np.datetime64) -> GriddedFrame:
        """Return the mean of a granule's frames, which must all lie in the period of `date`."""
        cadence = self._product.cadence or Cadence.DAILY
        stack = scan_file(path, ReadOptions(product=self._product))
        if (cadence.get_period(stack.timestamps) != cadence.get_period(date)).any():
            raise RetryableError("the granule's dates differ from the date in its name.")
        grid = stack.grid
        assert isinstance(grid, Grid)
        frames = stack.read(range(stack.timestamps.size))
        values, coverage = average_frames(regrid_frame(frame, grid, grid) for frame in frames)
        return GriddedFrame(values, coverage, grid)
