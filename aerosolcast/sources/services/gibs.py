"""NASA's Global Imagery Browse Services (GIBS): a layer's dates, colormap and images."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from aerosolcast.core.calendar import ONE_DAY, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.longitude import FULL_CIRCLE
from aerosolcast.core.messages import Option
from aerosolcast.sources.catalog import ColourScale, FetchSettings, Product
from aerosolcast.sources.scanning import scan_file
from aerosolcast.sources.services.http_client import Downloaded, HttpClient
from aerosolcast.sources.services.request_errors import RetryableError
from aerosolcast.sources.stack import Frame, NotAotError, ReadOptions, attribute_errors_to

# 0.1° is about the size of a retrieval. It is also NEO's finest grid, so that the same bounding
# box selects the same cells in both records.
NATIVE_GRID = Grid.from_global_shape(1800, 3600)

_MAX_SIDE_PIXELS = 20_000
_PIXEL_BUDGET = 1440 * 720  # An image is larger only if the coarsest pixels require it.
_COARSEST_PIXEL_DEGREES = 0.25
_FINEST_PIXEL_DEGREES = 0.025
_MAX_BYTES_PER_PIXEL = 5  # More than uncompressed RGBA.
_ROUNDING_TOLERANCE = 1e-6
_ASPECT_RATIO_TOLERANCE = 0.01
_INTERVAL_STEP = re.compile(r"/P0*(?P<days>[1-9]\d{0,3})D$")


def plan_image_grids(target: Grid) -> list[Grid]:
    """Return the pixel grids of the images that cover `target`.

    There is one image, or one on each side of the date line. The server samples instead of
    averaging, so each cell of `target` is requested as several pixels.
    """
    budget_per_side = math.isqrt(_PIXEL_BUDGET // (target.rows * target.cols))
    south, north = max(target.south, -90), min(target.north, 90)
    height = north - south
    row_count = _count_pixels(height, target.lat_step, budget_per_side)

    image_grids = []
    for shift in (-FULL_CIRCLE, 0, FULL_CIRCLE):
        west = max(target.west, shift - 180)
        width = min(target.east, shift + 180) - west
        if width > _ROUNDING_TOLERANCE:
            column_count = _count_pixels(width, target.lon_step, budget_per_side)
            lat_step, lon_step = height / row_count, width / column_count
            image_grids.append(Grid(row_count, column_count, north, west, lat_step, lon_step))

    longest_side = max(max(image_grid.shape) for image_grid in image_grids)
    if longest_side > _MAX_SIDE_PIXELS:
        raise InputError(
            f"The grid needs an image with a side of {longest_side:,} pixels, and GIBS renders up "
            f"to {_MAX_SIDE_PIXELS:,}.",
            remedy=t"Give a coarser {Option('grid')}.",
        )
    return image_grids


def _count_pixels(extent: float, cell_size: float, budget_per_side: int) -> int:
    """Return the number of pixels along one axis of an image.

    Args:
        extent: The image's length along the axis, in degrees.
        cell_size: The length of a target cell, in degrees.
        budget_per_side: The pixels along a cell's side that `_PIXEL_BUDGET` allows.
    """
    min_per_side = math.ceil(cell_size / _COARSEST_PIXEL_DEGREES - _ROUNDING_TOLERANCE)
    max_per_side = math.ceil(cell_size / _FINEST_PIXEL_DEGREES - _ROUNDING_TOLERANCE)
    pixels_per_side = max(min_per_side, min(max_per_side, budget_per_side))
    return max(round(extent / cell_size * pixels_per_side), 1)


@dataclass(frozen=True)
class GibsClient:
    """Downloads one product's layer from one server. Responses pass through `directory`."""

    client: HttpClient
    product: Product
    server_url: str
    directory: Path

    @property
    def settings(self) -> FetchSettings:
        assert self.product.fetch
        return self.product.fetch

    def list_dates(self, first_day: np.datetime64, last_day: np.datetime64) -> DateArray:
        """Return the days that the layer has. For any other, the server may render the nearest."""
        layer = self.settings.layer
        url_path = f"wmts/epsg4326/best/1.0.0/{layer}/default/2km/all/{first_day}--{last_day}.xml"
        parse = partial(_parse_dates, first_day=first_day, last_day=last_day)
        return self._download_xml(url_path, f"list of dates for {layer}", parse)

    def download_colour_scale(self) -> ColourScale:
        """Return the AOT of each colour, from the server's colormap."""
        url_path = f"colormaps/v1.3/{self.settings.colormap}.xml"
        return self._download_xml(url_path, "colormap", _parse_colormap)

    def download_image[Result](
        self,
        day: np.datetime64,
        image_grid: Grid,
        colour_scale: ColourScale,
        reduce_frame: Callable[[Frame, Grid], Result],
    ) -> Downloaded[Result]:
        """Download one day's image, and return `reduce_frame(frame, grid)` of its pixels.

        `reduce_frame` runs on a decoder thread, so that few full-size images are in memory at once.
        """
        product = self.product.model_copy(update={"colours": colour_scale})
        read_options = ReadOptions(product=product, extent=image_grid)
        max_bytes = _MAX_BYTES_PER_PIXEL * max(image_grid.rows * image_grid.cols, _PIXEL_BUDGET)

        def decode(path: Path) -> Result:
            # The same limit bounds the decompressed image, which takes at least a byte per pixel.
            frame, grid = _decode_image(path, read_options, max_pixels=max_bytes)
            return reduce_frame(frame, grid)

        url = self._build_image_url(day, image_grid)
        return self.client.download(url, self.directory / f"{day}.png", decode, max_bytes=max_bytes)

    def _build_image_url(self, day: np.datetime64, grid: Grid) -> str:
        """Return a WMS GetMap request, with longitudes shifted into -180 to 180."""
        centre_lon = (grid.west + grid.east) / 2
        shift = FULL_CIRCLE * round(centre_lon / FULL_CIRCLE)
        edges = grid.west - shift, grid.south, grid.east - shift, grid.north
        bbox = ",".join(f"{round(edge, 7) + 0:.10g}" for edge in edges)  # + 0 turns -0.0 into 0.0.
        return (
            f"{self.server_url}/wms/epsg4326/best/wms.cgi?SERVICE=WMS&VERSION=1.1.1&REQUEST=GetMap"
            f"&LAYERS={self.settings.layer}&STYLES=&SRS=EPSG:4326&BBOX={bbox}"
            f"&WIDTH={grid.cols}&HEIGHT={grid.rows}&FORMAT=image/png&TRANSPARENT=TRUE&TIME={day}"
        )

    def _download_xml[Result](
        self, url_path: str, description: str, parse: Callable[[ElementTree.Element], Result]
    ) -> Result:
        return self.client.download_document(
            f"{self.server_url}/{url_path}",
            description,
            self.directory,
            lambda body: parse(ElementTree.fromstring(body)),
        )


def _parse_dates(
    root: ElementTree.Element, first_day: np.datetime64, last_day: np.datetime64
) -> DateArray:
    """Return the days from `first_day` to `last_day` that a DescribeDomains response lists.

    An entry is an interval such as `2000-02-24/2000-04-25/P1D`, or one `2025-01-01T00:00:00Z`.
    """
    if not root.tag.endswith("Domains"):
        raise ValueError(f"unexpected root element {root.tag}")
    days = np.arange(first_day, last_day + ONE_DAY)
    is_listed = np.zeros(days.size, bool)
    for domain in root.iterfind(".//{*}Domain"):
        for entry in (domain.text or "").replace(",", " ").split():
            bounds = [np.datetime64(timestamp[:10], "D") for timestamp in entry.split("/")[:2]]
            start, end = bounds[0], bounds[-1]
            step_match = _INTERVAL_STEP.search(entry)
            step_days = int(step_match["days"]) if step_match else 1
            is_on_step = (days - start).astype(int) % step_days == 0
            is_listed |= (start <= days) & (days <= end) & is_on_step
    return days[is_listed]


def _parse_colormap(root: ElementTree.Element) -> ColourScale:
    """Return the colours of a GIBS colormap, in ascending order of AOT."""
    aot_by_colour: dict[str, float] = {}
    missing_colours = []
    for entry in root.iterfind(".//{*}ColorMapEntry"):
        colour = "#{:02x}{:02x}{:02x}".format(*map(int, entry.attrib["rgb"].split(",")))
        if "true" in (entry.get("transparent"), entry.get("nodata")):
            missing_colours.append(colour)
        elif colour in aot_by_colour:
            raise ValueError(f"duplicate colour {colour}")
        else:
            aot_by_colour[colour] = _parse_bin_value(entry.attrib["value"])
    colours = sorted(aot_by_colour, key=lambda colour: aot_by_colour[colour])
    return ColourScale(
        rgb=tuple(colours),
        values=tuple(aot_by_colour[colour] for colour in colours),
        missing=tuple(missing_colours),
    )


def _parse_bin_value(interval: str) -> float:
    """Return the AOT that represents a bin such as `[0.05,0.055)`: normally its midpoint.

    Edges are clipped at 0, because retrievals in the negative bin are only just below it. An
    unbounded bin has no midpoint, so it takes its finite edge.
    """
    edges = [float(edge) for edge in interval.strip("[]()").split(",")]
    finite_edges = [max(edge, 0) for edge in edges if math.isfinite(edge)]
    return round(sum(finite_edges) / max(len(finite_edges), 1), 6)


def _decode_image(path: Path, read_options: ReadOptions, max_pixels: int) -> tuple[Frame, Grid]:
    """Decode a PNG that was requested on the grid `read_options.extent`.

    Raises:
        RetryableError: If its size or its colours are not those that were requested.
        InputError: If it is damaged.
    """
    requested = read_options.extent
    assert requested is not None
    stack = scan_file(path, read_options)
    assert isinstance(stack.grid, Grid)
    row_count, column_count = stack.grid.shape
    size_error = RetryableError(
        f"the image has {column_count}×{row_count} pixels, not {requested.cols}×{requested.rows}."
    )
    if row_count * column_count > max_pixels:
        raise size_error
    with attribute_errors_to(str(path)), Image.open(path, formats=["PNG"]) as image:
        image.verify()  # GDAL ignores the checksums.
    try:
        (frame,) = stack.read([0])
    except NotAotError:
        raise RetryableError(
            "the image has colours that are not in the server's colormap."
        ) from None
    if frame.table is None:
        raise RetryableError("the image holds numbers, not colours.")
    # A mirror may render the same box at another resolution. Another aspect ratio is another area.
    has_requested_aspect_ratio = math.isclose(
        row_count * requested.cols, column_count * requested.rows, rel_tol=_ASPECT_RATIO_TOLERANCE
    )
    if not has_requested_aspect_ratio and not np.isnan(frame.values).all():
        raise size_error
    return frame, stack.grid
