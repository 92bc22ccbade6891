"""Colour tables, which convert between AOT, palette indices and RGB."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import Float32Array, UInt8Array

MISSING_INDEX = 255  # The palette index of a pixel without an observation.
UNKNOWN_INDEX = -1  # What `match_colours` returns for a colour that is not in the table.

_PALETTE_SIZE = 256
_RGB_BIT_SHIFTS = (16, 8, 0)
_PIXELS_PER_BATCH = 4096  # Bounds the (pixel, colour) matrix of the nearest-colour search.


@dataclass(frozen=True)
class ColourTable:
    """The colours in which a product draws AOT.

    Attributes:
        colours: Up to 255 colours, each as 0xRRGGBB.
        values: The AOT of each colour, in ascending order.
        missing: The colours of pixels without an observation. They have `MISSING_INDEX`.
    """

    colours: tuple[int, ...]
    values: tuple[float, ...]
    missing: tuple[int, ...] = ()

    @cached_property
    def palette(self) -> UInt8Array:
        """The RGB of every index, shaped (256, 3). Unused indices have the missing colour."""
        missing_colour = self.missing[0] if self.missing else 0
        padding = (missing_colour,) * (_PALETTE_SIZE - len(self.colours))
        packed_colours = np.array(self.colours + padding)
        return (packed_colours[:, None] >> _RGB_BIT_SHIFTS).astype(np.uint8)

    @cached_property
    def aot_by_index(self) -> Float32Array:
        """The AOT of every index, shaped (256,). It is NaN for missing and unused indices."""
        padding = (np.nan,) * (_PALETTE_SIZE - len(self.values))
        return np.array(self.values + padding, np.float32)

    @cached_property
    def step(self) -> float | None:
        """The AOT per index if AOT is proportional to the index, and otherwise None."""
        if len(self.values) != MISSING_INDEX:
            return None
        step = self.values[-1] / (MISSING_INDEX - 1)
        is_linear = np.allclose(self.values, np.arange(MISSING_INDEX) * step)
        return step if is_linear else None

    def to_indices(self, aot: npt.ArrayLike) -> UInt8Array:
        """Return the index of the nearest value. Larger values saturate, and NaN is missing."""
        aot = np.asarray(aot)
        if self.step:
            indices = np.rint(aot / self.step).clip(0, MISSING_INDEX - 1)
        else:
            values = np.array(self.values)
            midpoints = (values[1:] + values[:-1]) / 2
            indices = np.searchsorted(midpoints, aot, side="right")
        return np.where(np.isnan(aot), MISSING_INDEX, indices).astype(np.uint8)

    def match_colours(
        self, red: UInt8Array, green: UInt8Array, blue: UInt8Array
    ) -> npt.NDArray[np.int16]:
        """Return the index of each pixel's exact colour, or `UNKNOWN_INDEX` if it has none."""
        packed_colours = red.astype(np.int32) << 8
        packed_colours |= green
        packed_colours <<= 8
        packed_colours |= blue
        return _build_colour_lookup(self).take(packed_colours) + np.int16(UNKNOWN_INDEX)

    def decode_nearest_colour(self, rgb: npt.ArrayLike) -> Float32Array:
        """Return the AOT of the palette colour that is nearest to each pixel.

        This is for a network's output. Files are decoded with `match_colours`, so that a foreign
        colour is detected instead of being read as AOT.

        Args:
            rgb: Pixels from 0 to 255, shaped (..., 3).
        """
        image = np.asarray(rgb, np.float32)
        pixels = image.reshape(-1, 3)
        palette = self.palette.astype(np.float32)
        # Minimising |pixel - colour|² is maximising pixel · colour - |colour|² / 2.
        half_squared_norms = (palette**2).sum(axis=1) / 2
        batches = np.array_split(pixels, len(pixels) // _PIXELS_PER_BATCH + 1)
        indices = np.concatenate(
            [(batch @ palette.T - half_squared_norms).argmax(axis=1) for batch in batches]
        )
        return self.aot_by_index[indices].reshape(image.shape[:-1])


@cache
def _build_colour_lookup(table: ColourTable) -> npt.NDArray[np.int16]:
    """Return `index + 1` for all 2**24 colours, and 0 for a colour that is not in `table`.

    With that offset most of the array is zeros that are never written, which occupy no memory.
    """
    lookup = np.zeros(1 << 24, np.int16)
    lookup[list(table.missing)] = MISSING_INDEX + 1
    lookup[list(table.colours)] = np.arange(len(table.colours)) + 1
    return lookup
