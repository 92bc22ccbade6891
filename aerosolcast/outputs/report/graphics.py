"""The report's maps and charts, as data URIs and SVG coordinates.

A map is an image of its cells, under an SVG overlay of lines that all maps share. The page adds
the labels as HTML text, so that they are legible at any width and in any script.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import wrap_longitude
from aerosolcast.core.sites import Sites
from aerosolcast.outputs.colour_scales import NO_DATA_COLOUR, ColourScale
from aerosolcast.outputs.figures import map_view
from aerosolcast.outputs.figures.coastlines import is_world_map, read_borders, read_coastlines
from aerosolcast.outputs.figures.map_layers import build_layer
from aerosolcast.outputs.figures.place_labels import arrange_labels

_IMAGE_SIZE = 1000  # The approximate number of pixels across a map's image.
_SVG_WIDTH = 4000  # In SVG units, which are rounded to integers.
_LABEL_FONT_SIZE = 0.027  # As a fraction of the map's width, on a phone.
_PNG_COMPRESSION_LEVEL = 3

# A fan chart is small enough to read on a phone.
_CHART_SIZE_INCHES = (4.4, 2.2)
_CHART_AXES_RECTANGLE = (0.09, 0.19, 0.89, 0.78)
_CHART_DPI = 200


class SiteMarker(NamedTuple):
    """A site's circle, in SVG coordinates."""

    x: int
    y: int
    colour: str
    name: str


@dataclass(frozen=True)
class RenderedMap:
    """One map of the report: a grid has an `image_uri`, and sites have `markers`."""

    title: str
    scale: ColourScale
    has_missing_values: bool
    image_uri: str | None = None
    markers: Sequence[SiteMarker] = ()


class BaseMap:
    """The extent and overlay that all maps of one grid or one set of sites share.

    Attributes:
        view: The extent.
        is_world: Whether the map is drawn in the style of a world map.
        aspect_ratio: Height / width.
        svg_size: The width and height of the overlay, in SVG units.
        coastline_path: The coastlines as SVG path data.
        border_path: The national borders likewise.
        outline_path: The outlines of the user's regions likewise.
        points: The SVG coordinates of the user's points on a grid.
        labels: The places' names.
    """

    def __init__(self, space: Space, places: Sequence[Any]) -> None:
        self._space = space
        self.view = map_view.compute_view(space)
        self.is_world = is_world_map(self.view)
        self.aspect_ratio = map_view.compute_aspect_ratio(self.view)
        self.svg_size = _SVG_WIDTH, round(_SVG_WIDTH * self.aspect_ratio)
        self.coastline_path = self._build_svg_path(read_coastlines(self.view))
        self.border_path = self._build_svg_path(read_borders(self.view))
        self.outline_path = self._build_svg_path(map_view.build_outlines(self.view, places))
        self.points = []
        if isinstance(space, Grid):
            self.points = self._project_to_svg(map_view.get_point_coordinates(self.view, places))
        self.labels = arrange_labels(self.view, places, _LABEL_FONT_SIZE)

    def to_map_fractions(self, lat: float, lon: float) -> tuple[float, float]:
        """Return (x, y) as fractions of the map, from its south-west corner."""
        return map_view.to_map_fractions(self.view, wrap_longitude(lon, self.view.west), lat)

    def render(self, data: xr.Dataset, kind: str) -> RenderedMap:
        """Return the map of the layer `kind` of `data`, which holds a single frame."""
        layer = build_layer(data, kind)
        frame = layer.array.values
        has_missing_values = bool(np.isnan(frame).any())
        if isinstance(self._space, Grid):
            image_uri = self._render_cells(self._space, frame, layer.scale)
            return RenderedMap(layer.title, layer.scale, has_missing_values, image_uri=image_uri)
        markers = self._build_markers(self._space, frame, layer.scale)
        return RenderedMap(layer.title, layer.scale, has_missing_values, markers=markers)

    def _render_cells(self, grid: Grid, frame: np.ndarray, scale: ColourScale) -> str:
        """Return a paletted PNG of `frame` as a data URI. Missing cells are transparent."""
        zoom = max(_IMAGE_SIZE // max(grid.shape), 1)
        pixels = scale.classify(frame).repeat(zoom, axis=0).repeat(zoom, axis=1)

        # Half of a row that is centred on a pole lies outside the view.
        top_crop = round((grid.north - self.view.north) / grid.lat_step * zoom)
        bottom_crop = round((self.view.south - grid.south) / grid.lat_step * zoom)
        stride = max(grid.cols // _IMAGE_SIZE, 1)
        image = Image.fromarray(pixels[top_crop : len(pixels) - bottom_crop : stride, ::stride])

        palette = [*scale.colours, NO_DATA_COLOUR]
        image.putpalette(bytes.fromhex("".join(colour.removeprefix("#") for colour in palette)))
        buffer = io.BytesIO()
        no_data_index = len(scale.colours)
        image.save(buffer, "PNG", transparency=no_data_index, compress_level=_PNG_COMPRESSION_LEVEL)
        return _encode_png_uri(buffer.getvalue())

    def _build_markers(
        self, sites: Sites, frame: np.ndarray, scale: ColourScale
    ) -> list[SiteMarker]:
        """Return a marker for each site with a position. Those without a value are drawn first."""
        indices = np.flatnonzero(map_view.has_position(sites))
        indices = indices[np.argsort(np.isfinite(frame[indices]), kind="stable")]
        coordinates = np.column_stack([wrap_longitude(sites.lon, self.view.west), sites.lat])
        palette = [*scale.colours, NO_DATA_COLOUR]
        classes = scale.classify(frame)
        return [
            SiteMarker(x, y, palette[classes[index]], sites.names[index])
            for index, (x, y) in zip(
                indices, self._project_to_svg(coordinates[indices]), strict=True
            )
        ]

    def _project_to_svg(self, coordinates: np.ndarray) -> list[list[int]]:
        """Return the SVG [x, y] of each (longitude, latitude) row. SVG's y points down."""
        lon, lat = coordinates.T
        x, y = map_view.to_map_fractions(self.view, lon, lat)
        return np.rint(np.column_stack([x, 1 - y]) * self.svg_size).astype(int).tolist()

    def _build_svg_path(self, lines: np.ndarray) -> str:
        """Return SVG path data for polylines that rows of NaN separate."""
        is_vertex = np.isfinite(lines[:, 0])
        follows_break = ~np.append(False, is_vertex[:-1])
        commands = np.where(follows_break[is_vertex], "M", " ").tolist()
        vertices = self._project_to_svg(lines[is_vertex])
        return "".join(
            f"{command}{x} {y}" for command, (x, y) in zip(commands, vertices, strict=True)
        )


def render_fan_charts(table: pd.DataFrame) -> dict[str, str]:
    """Return a fan chart for each place of a site table, as data URIs by place name."""
    from matplotlib.figure import Figure

    from aerosolcast.outputs.figures.fan_chart import DEFAULT_HISTORY_LENGTH, draw_fan_chart

    chart_uris = {}
    for place_name, rows in table.groupby("place", sort=False):
        figure = Figure(figsize=_CHART_SIZE_INCHES)
        draw_fan_chart(figure.add_axes(_CHART_AXES_RECTANGLE), rows, DEFAULT_HISTORY_LENGTH)
        buffer = io.BytesIO()
        png_options = {"compress_level": _PNG_COMPRESSION_LEVEL}
        figure.savefig(buffer, format="png", dpi=_CHART_DPI, pil_kwargs=png_options)
        chart_uris[str(place_name)] = _encode_png_uri(buffer.getvalue())
    return chart_uris


def _encode_png_uri(content: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"
