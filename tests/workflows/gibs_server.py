"""A mock GIBS server, with synthetic or recorded content."""

import io
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.workflows.mock_server import MockServer, Response

WMS_ERROR = b"""<?xml version='1.0'?><ServiceExceptionReport xmlns="http://www.opengis.net/ogc">
<ServiceException code="LayerNotDefined">no such layer</ServiceException>
</ServiceExceptionReport>"""
OWS_ERROR = b"""<ExceptionReport xmlns="http://www.opengis.net/ows/1.1"><Exception>
<ExceptionText>no such format</ExceptionText></Exception></ExceptionReport>"""

DATES_PATH = re.compile(
    r"/wmts/epsg4326/best/1\.0\.0/\w+/default/2km/all/[\d-]{10}--[\d-]{10}\.xml"
)
COLORMAP_PATH = "/colormaps/v1.3/MODIS_VIIRS_AOD.xml"
IMAGE_PATH = "/wms/epsg4326/best/wms.cgi"
COLORMAP_ENTRY = re.compile(r'rgb="(\d+),(\d+),(\d+)"[^>]* value="\[([^,\]]+),?([^)\]]*)')
RGB_WEIGHTS = np.array([65536, 256, 1])  # Packs a colour into one integer.


class GibsContent(NamedTuple):
    """What a server provides: two XML documents, and the RGBA pixels of a global image."""

    colormap: bytes
    pixels: np.ndarray
    date_list: bytes


class View(NamedTuple):
    """One rendering of the image. `shift_index` selects how far east it is rotated."""

    shift_index: int
    bbox: tuple
    column_count: int
    row_count: int


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_date_list(entries):
    """Return a DescribeDomains response that lists the comma-separated `entries`."""
    domain = f"<DimensionDomain><Domain>{entries}</Domain></DimensionDomain>"
    return f"<Domains>{domain}</Domains>".encode()


def build_synthetic_content():
    """Return random content. Its colormap is not the catalog's, so a client must download it."""
    bins = ["[-1,0)", *(f"[{index / 20},{(index + 1) / 20})" for index in range(20)), "[5]"]
    entries = "".join(
        f'<ColorMapEntry rgb="{10 * index},7,9" transparent="false" value="{interval}"/>'
        for index, interval in enumerate(bins)
    )
    colormap = f"<ColorMaps><ColorMap><Entries>{entries}</Entries></ColorMap></ColorMaps>"

    rng = np.random.default_rng(0)
    shape = (36, 72)
    pixels = np.full((*shape, 4), (0, 7, 9, 255), np.uint8)
    pixels[..., 0] = 10 * rng.integers(len(bins), size=shape)
    is_transparent = rng.uniform(size=shape) < 0.5
    pixels[is_transparent] = 0
    return GibsContent(colormap.encode(), pixels, encode_date_list("2000-02-24/2026-10-04/P1D"))


def load_recorded_content(directory):
    """Return the content of real responses that are stored in `directory`."""
    return GibsContent(
        colormap=(directory / "colormap.xml").read_bytes(),
        pixels=np.asarray(Image.open(next(directory.glob("MODIS_*.png")))),
        date_list=(directory / "describe-domains.xml").read_bytes(),
    )


class GibsServer(MockServer):
    """Serves one image, rotated further east on each day, in a cycle of `distinct_image_count`.

    A key of `queued_responses` is a day, "dates", "colormap" or a URL path.
    """

    def __init__(self, colormap, pixels, date_list, latency=0, distinct_image_count=97):
        super().__init__(latency)
        self.colormap = colormap
        self.pixels = pixels
        self.date_list = date_list
        self.distinct_image_count = distinct_image_count
        # Returns the PNG of a `View`'s fields. The cache keeps encoding out of the benchmark.
        self.encode_view = lru_cache(128)(lambda *view: encode_png(self.render_view(*view)))

    @property
    def requested_days(self):
        return sorted(request.query["TIME"] for request in self.requests if "TIME" in request.query)

    def get_view(self, day, bbox=(-180, -90, 180, 90), column_count=1440, row_count=720):
        shift_index = int(np.datetime64(day).astype(int)) % self.distinct_image_count
        return View(shift_index, bbox, column_count, row_count)

    def render_view(self, shift_index, bbox, column_count, row_count):
        """Return the RGBA pixels of a view, by nearest-neighbour sampling."""
        west, south, east, north = bbox
        height, width = self.pixels.shape[:2]
        lat = north - (np.arange(row_count) + 0.5) * (north - south) / row_count
        lon = west + (np.arange(column_count) + 0.5) * (east - west) / column_count
        rows = ((90 - lat) / 180 * height).astype(int)
        columns = ((lon + 180) / 360 * width).astype(int) - shift_index * (width // 50)
        return self.pixels[rows][:, columns % width]

    def compute_aot(self, view):
        """Return the AOT of a view's pixels, decoded independently of the code under test."""
        aot_by_colour = {0: np.nan}
        for *rgb, lower_edge, upper_edge in COLORMAP_ENTRY.findall(self.colormap.decode()):
            midpoint = (float(lower_edge) + float(upper_edge or lower_edge)) / 2
            colour = int(np.array(rgb, int) @ RGB_WEIGHTS)
            aot_by_colour[colour] = 0 if lower_edge == "-1" else midpoint
        colours = sorted(aot_by_colour)
        aot_values = np.array([aot_by_colour[colour] for colour in colours])

        pixels = self.render_view(*view)
        pixel_colours = np.where(pixels[..., 3] > 0, pixels[..., :3] @ RGB_WEIGHTS, 0)
        return aot_values[np.searchsorted(colours, pixel_colours)]

    def build_response(self, request):
        if DATES_PATH.fullmatch(request.path):
            return self.pop_queued_response("dates") or Response(self.date_list)
        if request.path == COLORMAP_PATH:
            return self.pop_queued_response("colormap") or Response(self.colormap)
        if request.path == IMAGE_PATH:
            query = request.query
            return self.pop_queued_response(query["TIME"]) or self._build_image_response(query)
        return super().build_response(request)

    def _build_image_response(self, query):
        bbox = tuple(map(float, query["BBOX"].split(",")))
        west, south, east, north = bbox
        is_valid_bbox = -180 <= west < east <= 180 and -90 <= south < north <= 90
        if query["VERSION"] != "1.1.1" or query["SRS"] != "EPSG:4326" or not is_valid_bbox:
            return Response(WMS_ERROR)
        view = self.get_view(query["TIME"], bbox, int(query["WIDTH"]), int(query["HEIGHT"]))
        return Response(self.encode_view(*view))
