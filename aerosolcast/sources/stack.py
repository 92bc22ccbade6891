"""The result of every reader, a `Stack` of dated frames, with the readers' options and errors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence, DateArray
from aerosolcast.core.colours import ColourTable
from aerosolcast.core.errors import AerosolcastError, InputError
from aerosolcast.core.grid import KM_PER_DEGREE, Grid
from aerosolcast.core.layout import Space, is_simulated
from aerosolcast.core.messages import Message, MessageLike, Option
from aerosolcast.core.progress import logger
from aerosolcast.sources.catalog import Product

type FrameLoader = Callable[[Sequence[int]], Iterator[Frame]]

MAX_PIXELS = 100_000_000
MAX_SIDE_PIXELS = 100_000
MAX_FRAMES = 1_000_000
JPEG_ENCODING_ERROR = 0.05  # In AOT.
MIN_CELL_DEGREES = 8e-5  # About 9 m. The finest retrievals have cells of 10 m.

_METRES_PER_DEGREE = 1000 * KM_PER_DEGREE
# Attributes and variables that only aerosolcast's own forecasts and hindcasts have.
_FORECAST_MARKERS = frozenset(
    {"network_weight", "metrics_absent_reason", "skill_vs_persistence", "optical_thickness_p50"}
)


class NotAotError(InputError):
    """Nothing identifies the file as AOT. In a directory, such a file is skipped if undated."""


class NotObservationsError(InputError):
    """The file is a forecast, a hindcast or a figure. In a directory it is always skipped."""


@dataclass(frozen=True)
class ReadOptions:
    """What the caller specifies about the input files.

    Attributes:
        variable: The name of the variable, band or column to read.
        product: The product, which overrides identification from names and attributes.
        scale: The factor from stored numbers to AOT, which overrides the file's own.
        dates: The dates of frames that have none: one for each frame, or only the first.
        cadence: The cadence that the caller asked for.
        extent: The geographic extent of images that have no georeferencing.
        date_order: The order of day, month and year in a table's dates, such as "dmy".
        all_runs: Whether to keep every run and lead time of a physical model's forecasts.
            Otherwise only the shortest lead time is kept, as observations.
        emitted_warnings: The texts that `warn_once` has logged.
    """

    variable: str | None = None
    product: Product | None = None
    scale: float | None = None
    dates: Sequence[str] = ()
    cadence: Cadence | None = None
    extent: Grid | None = None
    date_order: str | None = None
    all_runs: bool = False
    emitted_warnings: set[str] = field(default_factory=set, compare=False, repr=False)

    def warn_once(self, name: str, text: MessageLike) -> None:
        """Log `text` about the file `name`, unless it was already logged about any file."""
        message = Message(text)
        if str(message) not in self.emitted_warnings:
            self.emitted_warnings.add(str(message))
            logger.warning(Message(f"{name}: ", message))


class Frame(NamedTuple):
    """The pixels of one timestamp, north-up.

    Attributes:
        pixels: AOT with NaN for missing values, or indices into `table` if there is one. Indices
            are cheaper to average.
        table: The colour table of an image.
        coverage: The observed fraction of each cell, if the pixels were already resampled.
    """

    pixels: npt.NDArray[Any]
    table: ColourTable | None = None
    coverage: Float32Array | None = None

    @property
    def values(self) -> Float32Array:
        """The pixels as AOT, with NaN for missing values."""
        if self.table:
            return self.table.aot_by_index.take(self.pixels)
        return self.pixels


@dataclass(frozen=True, eq=False)
class Stack:
    """The dated frames of one input, which are read on demand.

    Attributes:
        name: The input's name in messages, usually its path.
        product: The product. Its name is empty if it is unknown.
        grid: The grid, or the sites, that every frame covers.
        timestamps: The valid time of each frame.
        cadence: The period of one frame, or None if only the spacing of `timestamps` shows it.
        reader: A function that yields the frames at the given indices.
        variable: The name of the variable in the file.
        encoding_error: The largest error in AOT that the file format can introduce.
        attrs: The attributes that a cube inherits, such as `source` and `quantity`.
        reference_times: For a physical model's forecasts, the start of each frame's run.
        paths: The files that hold the frames, if `name` is not the only one.
        block_ids: Frames with equal IDs are stored together, so that reading one of them costs as
            much as reading all of them.
    """

    name: str
    product: Product
    grid: Space
    timestamps: DateArray
    cadence: Cadence | None
    reader: FrameLoader
    variable: str | None = None
    encoding_error: float = 0.0
    attrs: Mapping[str, Any] = field(default_factory=dict)
    reference_times: DateArray | None = None
    paths: tuple[Path, ...] = ()
    block_ids: npt.NDArray[np.intp] | None = None

    def read(self, indices: Sequence[int]) -> Iterator[Frame]:
        """Yield the frames at `indices`. Any error names this stack."""
        with attribute_errors_to(self.name):
            yield from self.reader(indices)

    def select_frames(self, mask: npt.NDArray[np.bool_]) -> Stack:
        """Return a stack of the frames where `mask` is True, or `self` if that is all of them."""
        if mask.all():
            return self
        return replace(
            self,
            timestamps=self.timestamps[mask],
            reference_times=None if self.reference_times is None else self.reference_times[mask],
            block_ids=None if self.block_ids is None else self.block_ids[mask],
            reader=partial(_read_subset, self.reader, np.flatnonzero(mask)),
        )


def _read_subset(
    reader: FrameLoader, source_indices: npt.NDArray[np.intp], indices: Sequence[int]
) -> Iterator[Frame]:
    return reader(source_indices[list(indices)].tolist())


@contextmanager
def attribute_errors_to(name: str) -> Iterator[None]:
    """Set `name` as the path of any error in the block.

    Decoders raise every type of exception on damaged bytes, so any exception that is not an
    `AerosolcastError` is reported as a damaged file.
    """
    try:
        yield
    except AerosolcastError as error:
        raise error.with_path(name) from None
    except Exception as error:
        raise make_damaged_file_error(error.__cause__ or error).with_path(name) from error


def make_damaged_file_error(detail: object) -> InputError:
    """Return the error for a file that cannot be decoded. `detail` is a text or an exception."""
    return InputError(
        f"damaged or unreadable ({detail}).",
        remedy=t"Download the file again, or treat it as a gap with {Option('skip_bad', True)}.",
    )


def make_forecast_error() -> NotObservationsError:
    """Return the error for one of aerosolcast's own forecasts, given as observations."""
    return NotObservationsError(
        "the data are a forecast, not observations.",
        remedy="Give the files that the forecast was made from.",
    )


def check_size(row_count: int, col_count: int, frame_count: int = 1) -> None:
    """Raise `InputError` if the dimensions in a file's header exceed the limits."""
    if (
        row_count * col_count > MAX_PIXELS
        or max(row_count, col_count) > MAX_SIDE_PIXELS
        or frame_count > MAX_FRAMES
    ):
        raise InputError(
            f"too large: {frame_count:,} frame(s) of {row_count:,}×{col_count:,} pixels, and the "
            f"limits are {MAX_PIXELS:,} pixels per frame, {MAX_SIDE_PIXELS:,} per side and "
            f"{MAX_FRAMES:,} frames per file.",
            remedy="Subset or coarsen it first.",
        )


def check_grid(grid: Grid) -> Grid:
    """Return `grid`, or raise `InputError` if it is too large or its cells are too small."""
    check_size(*grid.shape)
    cell_degrees = min(grid.lat_step, grid.lon_step)
    if not cell_degrees >= MIN_CELL_DEGREES:  # Negated, so that NaN is rejected too.
        raise InputError(
            f"its cells would be {cell_degrees * _METRES_PER_DEGREE:.2g} m wide, so its "
            "coordinates are not in the units of its CRS.",
            remedy="Assign the correct CRS or units.",
        )
    return grid


def reject_forecast(names: set[str]) -> None:
    """Raise `NotObservationsError` if a file's attribute and variable `names` are a forecast's."""
    if names & _FORECAST_MARKERS:
        raise make_forecast_error()


def get_simulation_attrs(attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return the attribute that marks simulated data if `attrs` has it, else an empty dict."""
    return {"simulated": "true"} if is_simulated(attrs) else {}
