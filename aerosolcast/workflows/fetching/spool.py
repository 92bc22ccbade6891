"""The spool: a hidden directory beside the output, which holds downloads until they are stored.

A run that was interrupted resumes from it.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.sources.catalog import Product
from aerosolcast.sources.stack import Frame, Stack


class GriddedFrame(NamedTuple):
    """One date's AOT, and the observed fraction of each cell. Both have the shape of `grid`."""

    values: Float32Array
    coverage: Float32Array
    grid: Grid


@contextmanager
def open_spool_directory(output_path: Path) -> Iterator[Path]:
    """Create and yield the spool directory of `output_path`.

    It is removed afterwards, unless the block fails and leaves files to resume from.
    """
    directory = output_path.with_name(f".{output_path.name}.downloads")
    try:
        directory.mkdir(exist_ok=True)
        yield directory
        shutil.rmtree(directory)
    except OSError as error:
        raise OutputError(
            f"downloads cannot be stored here ({error.strerror or error}).",
            path=directory,
            remedy="Choose a path in a writable directory with free space.",
        ) from error
    finally:
        with suppress(OSError):
            directory.rmdir()  # Succeeds only if it is empty.


def hash_cache_key(cache_key: str) -> str:
    """Return a short digest of `cache_key`, for a file name."""
    return hashlib.sha256(cache_key.encode()).hexdigest()[:12]


class FrameSpool:
    """Decoded frames in a spool directory, one `.npz` file per date.

    Args:
        directory: The spool directory.
        product: The product that the frames belong to.
        cache_key: Text that is equal between runs whose downloads are interchangeable.
    """

    def __init__(self, directory: Path, product: Product, cache_key: str) -> None:
        self._directory = directory
        self._product = product
        self._key_digest = hash_cache_key(cache_key)

    def find(self, date: np.datetime64) -> Stack | None:
        """Return the frame that an earlier run saved for `date`, or None.

        Reading the arrays verifies the archive's checksums, which detects an incomplete file.
        """
        path = self._get_path(date)
        try:
            with path.open("rb") as file, np.load(file) as archive:
                _, row_count, column_count = archive["fields"].shape
                grid = Grid(row_count, column_count, *archive["georeference"].tolist())
        except OSError, EOFError, ValueError, KeyError, BadZipFile:
            return None
        return self._make_stack(date, grid, path)

    def save(self, date: np.datetime64, frame: GriddedFrame, *, is_final: bool = True) -> Stack:
        """Write `frame`, and return a stack that reads it on demand.

        `find` ignores a frame that is not final, since the service may have revised it.
        """
        path = self._get_path(date)
        if not is_final:
            path = path.with_suffix(".provisional.npz")
        grid = frame.grid
        np.savez(
            path,
            fields=np.array([frame.values, frame.coverage], np.float32),
            georeference=[grid.north, grid.west, grid.lat_step, grid.lon_step],
        )
        return self._make_stack(date, grid, path)

    def _get_path(self, date: np.datetime64) -> Path:
        return self._directory / f"{date}-{self._key_digest}.npz"

    def _make_stack(self, date: np.datetime64, grid: Grid, path: Path) -> Stack:
        product = self._product
        return Stack(
            name=str(path),
            product=product,
            grid=grid,
            timestamps=np.array([date], "datetime64[s]"),
            cadence=product.cadence or Cadence.DAILY,
            reader=_SpooledFrameReader(path),
            attrs={"saturation": product.saturation} if product.saturation else {},
        )


def delete_spooled_frame(stack: Stack) -> None:
    """Delete the file behind a stack that a `FrameSpool` returned."""
    Path(stack.name).unlink()


@dataclass(frozen=True)
class _SpooledFrameReader:
    """The `reader` of a spooled stack, which has exactly one frame."""

    path: Path

    def __call__(self, indices: Sequence[int]) -> Iterator[Frame]:
        with np.load(self.path) as archive:
            values, coverage = archive["fields"]
        yield Frame(values, coverage=coverage)
