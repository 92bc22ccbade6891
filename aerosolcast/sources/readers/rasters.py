"""Read PNG, JPEG and GeoTIFF images in a product's colours. Numeric GeoTIFFs go to `geotiffs`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from aerosolcast.core.array_types import UInt8Array
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.catalog import Product, identify_product, list_palette_products
from aerosolcast.sources.readers.dates import assign_timestamps, find_file_date
from aerosolcast.sources.readers.georeferencing import (
    Georeference,
    georeference_by_convention,
    georeference_from_transform,
)
from aerosolcast.sources.readers.geotiffs import scan_geotiff
from aerosolcast.sources.readers.palette_decoding import (
    decode_channels,
    decode_indexed_image,
    decode_jpeg,
    make_unknown_colours_error,
)
from aerosolcast.sources.readers.raster_bands import open_raster, read_file_tail
from aerosolcast.sources.stack import (
    JPEG_ENCODING_ERROR,
    Frame,
    NotAotError,
    NotObservationsError,
    ReadOptions,
    Stack,
    check_size,
    get_simulation_attrs,
    reject_forecast,
)

_PNG_END_MARKER = b"IEND"
_PALETTE_SIZE = 256
_OPAQUE = 255
_UNEVEN_PALETTE_ENCODING_ERROR = 0.005  # In AOT, for a palette with no constant step.


@dataclass(frozen=True, eq=False)
class _ImageReader:
    """Reads the single frame of an image, as indices into its product's colour table."""

    path: Path
    driver: str
    product: Product
    georeference: Georeference

    def __call__(self, indices: Sequence[int]) -> Iterator[Frame]:
        assert self.product.colours
        pixels = _decode_image(self.path, self.driver, self.product)
        yield self.georeference.build_frame(pixels, self.product.colours.table)


def scan_raster(paths: Sequence[Path], driver: str, options: ReadOptions) -> Stack:
    """Return the stack of one file, or of the tiles of one export, in the GDAL format `driver`."""
    path = paths[0]
    with open_raster(path, driver) as raster:
        check_size(raster.height, raster.width, raster.count)
        if driver == "PNG":
            _check_png_end_marker(path)
        tags = raster.tags()
        reject_forecast(set(tags))
        if "matplotlib" in tags.get("Software", "").lower():
            raise NotObservationsError(
                "it is a figure, not observations.", remedy="Give the data that it shows."
            )
        product = options.product or identify_product([path.name])
        if not _is_colour_coded(raster, product):
            return scan_geotiff(paths, raster, product, options)
        if len(paths) > 1:
            raise InputError(
                "it is one tile of a colour image.", remedy="Join the tiles first, with gdal_merge."
            )
        return _scan_image(path, raster, product, options)


def _is_colour_coded(raster: Any, product: Product | None) -> bool:
    """Return whether the pixels are colours or palette indices, and not numbers."""
    if raster.dtypes[0] != "uint8":
        return False
    is_greyscale_image = bool(product and product.colours) and raster.count <= 2
    has_colours = bool({ColorInterp.palette, ColorInterp.red}.intersection(raster.colorinterp))
    return is_greyscale_image or has_colours or raster.driver != "GTiff"


def _scan_image(path: Path, raster: Any, product: Product | None, options: ReadOptions) -> Stack:
    if product is None or product.colours is None:
        product = _identify_product_by_colours(path, raster.driver)
    assert product.colours
    try:
        georeference = _georeference_image(raster, product, options)
    except InputError as error:
        if product.name:
            raise
        # Only its colours suggested AOT, so it may be a colour bar.
        raise NotAotError(error.cause, remedy=error.remedy) from None

    tags = raster.tags()
    file_date = find_file_date(path.name, tags)
    timestamps, cadence = assign_timestamps(1, file_date, product.cadence, options)
    attrs: dict[str, Any] = get_simulation_attrs(tags)
    if product.saturation:
        attrs["saturation"] = product.saturation
    if raster.driver == "JPEG":
        encoding_error = JPEG_ENCODING_ERROR
    else:
        encoding_error = product.colours.table.step or _UNEVEN_PALETTE_ENCODING_ERROR
    return Stack(
        name=str(path),
        product=product,
        grid=georeference.grid,
        timestamps=timestamps,
        cadence=cadence,
        reader=_ImageReader(path, raster.driver, product, georeference),
        encoding_error=encoding_error,
        attrs=attrs,
    )


def _identify_product_by_colours(path: Path, driver: str) -> Product:
    """Return the unnamed product whose palette contains every colour of a renamed image."""
    if driver == "JPEG":
        raise NotAotError(
            "nothing in its name identifies it as AOT, and JPEG does not keep exact colours.",
            remedy=t"If it is NEO's, name its product, such as "
            t"{Option('product', 'neo-terra-8day')}.",
        )
    for product in list_palette_products():
        try:
            _decode_image(path, driver, product)
        except NotAotError:
            continue
        return product
    raise make_unknown_colours_error()


def _decode_image(path: Path, driver: str, product: Product) -> UInt8Array:
    """Return an image's pixels as indices into the colour table of `product`."""
    assert product.colours
    table = product.colours.table
    if driver == "JPEG":
        return decode_jpeg(path, table)
    allow_grey = bool(product.name and table.step)
    with open_raster(path, driver) as raster:
        channels = raster.read()
        if raster.colorinterp[0] is not ColorInterp.palette:
            return decode_channels(channels, table, allow_grey=allow_grey)
        palette_entries = list(raster.colormap(1).values())[:_PALETTE_SIZE]
    palette = np.full((_PALETTE_SIZE, 4), _OPAQUE, np.uint8)
    palette[: len(palette_entries)] = palette_entries
    if driver == "GTiff" and table.step:
        # A TIFF's palette has no alpha: GDAL derives it from the nodata tag, which NEO misuses.
        palette[:, 3] = _OPAQUE
    return decode_indexed_image(channels[0], palette, table, allow_grey=allow_grey)


def _georeference_image(raster: Any, product: Product, options: ReadOptions) -> Georeference:
    if raster.transform.is_identity:
        return georeference_by_convention(raster.height, raster.width, product.imagery, options)
    return georeference_from_transform(raster.height, raster.width, raster.transform, raster.crs)


def _check_png_end_marker(path: Path) -> None:
    """Raise `EOFError` for a truncated PNG, which GDAL's fast decoder may silently accept."""
    if _PNG_END_MARKER not in read_file_tail(path):
        raise EOFError("the image is cut short")
