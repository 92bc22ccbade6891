"""Convert an image's colours to colour table indices: exactly, or for JPEG within a tolerance."""

from pathlib import Path

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import UInt8Array
from aerosolcast.core.colours import MISSING_INDEX, UNKNOWN_INDEX, ColourTable
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.stack import NotAotError

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # Of red, green and blue, as JPEG defines them.
_NEUTRAL_CHROMA = np.int16(128)
_MIN_COLOUR_CHROMA = 3  # An image that never deviates this far from neutral is greyscale.
_BLACK = 0x000000
_MISSING_LUMA_FRACTION = 0.6  # Below this fraction of the darkest colour's luma, a pixel is black.
_MIN_DARK_NEIGHBOURHOOD_COUNT = 4  # Dark pixels among the 3×3 around a pixel of a real plume.
_JPEG_BLOCK_SIZE = 16
_MIN_BLOCK_LUMA = 20  # The chroma of darker blocks is not compared.
# At quality 50, NEO's own chroma deviates by 3, and that of a similar palette by 6.
_MAX_CHROMA_ERROR = 4.5


def make_unknown_colours_error() -> NotAotError:
    """Return the error for an image with colours outside the expected colour table."""
    return NotAotError(
        "its colours are not those of a known AOT palette, so it is another product, or was "
        "resampled or annotated.",
        remedy=t"Use the original AOT image, or describe its colours in a YAML file for "
        t"{Option('product')}.",
    )


def decode_indexed_image(
    pixels: UInt8Array, palette: UInt8Array, table: ColourTable, *, allow_grey: bool
) -> UInt8Array:
    """Return indices into `table` for an image that has its own palette.

    Args:
        pixels: Indices into `palette`.
        palette: The file's RGBA palette, shaped (256, 4).
        table: The product's colour table.
        allow_grey: Whether a ramp of grey levels may stand for the indices.
    """
    colours = palette[:MISSING_INDEX, :3]
    if table.step and np.array_equal(colours, table.palette[:MISSING_INDEX]):
        # Alpha is ignored, because GDAL makes NEO's incorrect nodata index, 0, transparent.
        return pixels
    if allow_grey and np.array_equal(colours.T, np.tile(np.arange(MISSING_INDEX), (3, 1))):
        return pixels
    red, green, blue, alpha = palette.T
    table_indices = np.where(alpha == 0, MISSING_INDEX, table.match_colours(red, green, blue))
    return _require_known_colours(table_indices.astype(np.int16)[pixels])


def decode_channels(channels: UInt8Array, table: ColourTable, *, allow_grey: bool) -> UInt8Array:
    """Return indices into `table` for a grey or RGB image, with or without alpha.

    Args:
        channels: The image, shaped (channels, rows, columns).
        table: The product's colour table.
        allow_grey: Whether grey levels may stand for the indices.
    """
    if len(channels) > 2:
        rgb = channels[:3]
        indices = table.match_colours(*rgb)
        if allow_grey and indices.min() == UNKNOWN_INDEX and (rgb == rgb[0]).all():
            indices = rgb[0].astype(np.int16)
    elif allow_grey:
        indices = channels[0].astype(np.int16)
    else:
        raise make_unknown_colours_error()
    has_alpha = len(channels) in (2, 4)
    if has_alpha:
        indices[channels[-1] == 0] = MISSING_INDEX
    return _require_known_colours(indices)


def decode_jpeg(path: Path, table: ColourTable) -> UInt8Array:
    """Return indices into `table` from a JPEG's luma, which unlike its chroma is not subsampled."""
    from PIL import Image

    table_luma = table.palette[: len(table.colours)] @ _LUMA_WEIGHTS
    darkest_luma = table_luma.min()
    with Image.open(path, formats=["JPEG"]) as image:
        image.draft("YCbCr", image.size)  # Decode without converting to RGB.
        ycbcr = np.asarray(image.convert("YCbCr"))
    luma, chroma = ycbcr[..., 0], ycbcr[..., 1:]
    is_greyscale = np.abs(chroma - _NEUTRAL_CHROMA).max() < _MIN_COLOUR_CHROMA
    if is_greyscale and luma.max() > darkest_luma:
        raise InputError(
            "in a greyscale JPEG the highest AOT cannot be distinguished from gaps.",
            remedy="Use the PNG, the GeoTIFF or the colour JPEG.",
        )
    if table.missing[:1] != (_BLACK,) or not table.step:
        raise InputError(
            "this product's colours cannot be recovered from JPEG.", remedy="Use PNG or GeoTIFF."
        )

    index_by_luma = np.abs(np.arange(256)[:, None] - table_luma).argmin(axis=1).astype(np.uint8)
    index_by_luma[: round(darkest_luma * _MISSING_LUMA_FRACTION)] = MISSING_INDEX
    indices = index_by_luma[luma]
    # Ringing lifts a few black pixels to the darkest colours. Real plumes have dark neighbours.
    is_dark = (luma < darkest_luma) & (indices != MISSING_INDEX)
    is_beside_gap = _count_in_neighbourhood(indices == MISSING_INDEX) > 0
    is_isolated = _count_in_neighbourhood(is_dark) < _MIN_DARK_NEIGHBOURHOOD_COUNT
    indices[is_dark & is_beside_gap & is_isolated] = MISSING_INDEX
    _check_chroma(ycbcr, table.palette[indices])
    return indices


def _check_chroma(ycbcr: UInt8Array, expected_rgb: UInt8Array) -> None:
    """Raise `NotAotError` if the chroma of block means differs. Subsampling preserves those."""
    from PIL import Image

    actual = np.asarray(Image.fromarray(ycbcr).reduce(_JPEG_BLOCK_SIZE), np.float32)
    expected = np.asarray(Image.fromarray(expected_rgb).reduce(_JPEG_BLOCK_SIZE).convert("YCbCr"))
    is_bright = actual[..., 0] > _MIN_BLOCK_LUMA
    chroma_errors = np.abs(actual - expected)[is_bright][:, 1:].sum(axis=1)
    if chroma_errors.size and chroma_errors.mean() > _MAX_CHROMA_ERROR:
        raise make_unknown_colours_error()


def _count_in_neighbourhood(mask: npt.NDArray[np.bool_]) -> UInt8Array:
    """Return the number of True pixels in each pixel's 3×3 neighbourhood."""
    padded = np.pad(mask, 1).view(np.uint8)
    column_sums = padded[:-2] + padded[1:-1] + padded[2:]
    return column_sums[:, :-2] + column_sums[:, 1:-1] + column_sums[:, 2:]


def _require_known_colours(indices: npt.NDArray[np.int16]) -> UInt8Array:
    if indices.min() == UNKNOWN_INDEX:
        raise make_unknown_colours_error()
    return indices.astype(np.uint8)
