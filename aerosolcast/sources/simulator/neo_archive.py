"""Write simulated frames as paletted PNG files, like those of NASA Earth Observations (NEO)."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.files import PathLike
from aerosolcast.core.grid import Grid
from aerosolcast.core.parallel import BoundedExecutor
from aerosolcast.core.progress import track_progress
from aerosolcast.destinations.destination import Destination, to_local_path
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.sources.catalog import get_neo_colour_table
from aerosolcast.sources.simulator.random_fields import list_periods
from aerosolcast.sources.simulator.retrievals import simulate_frames

# As in NEO's file names.
_CADENCE_CODES = {Cadence.DAILY: "D", Cadence.EIGHT_DAY: "E", Cadence.MONTHLY: "M"}


def write_neo_archive(
    output_directory: PathLike,
    start: Any,
    count: int,
    *,
    shape: tuple[int, int] = (180, 360),
    cadence: Cadence = Cadence.EIGHT_DAY,
    seed: int = 0,
    overwrite: bool = False,
) -> list[Path]:
    """Write `count` global images, each marked as simulated, and return their paths.

    Args:
        output_directory: Receives the files, which have the real product's names.
        start: A whole or partial date in the first period.
        count: The number of periods.
        shape: The (rows, columns) of each image.
        cadence: The length of a period.
        seed: Determines every value.
        overwrite: Whether to replace an existing image that is not simulated.
    """
    directory = to_local_path(output_directory)
    paths = [
        directory / f"MODAL2_{_CADENCE_CODES[cadence]}_AER_OD_{cadence.format_date(date)}.PNG"
        for date in cadence.get_start_date(list_periods(cadence, start, count))
    ]
    destinations = [
        Destination(path, OutputKind.SIMULATED_IMAGE, overwrite=overwrite).check() for path in paths
    ]
    frames = simulate_frames(Grid.from_global_shape(*shape), cadence, start, count, seed=seed)
    pending_images = zip(destinations, frames, strict=True)
    with BoundedExecutor(1) as writer:  # One frame is compressed while the next is simulated.
        for destination, frame in track_progress(pending_images, "Simulating", count):
            writer.enqueue(partial(_write_image, destination, frame))
    return paths


def _write_image(destination: Destination, frame: np.ndarray) -> None:
    colour_table = get_neo_colour_table()
    image = Image.fromarray(colour_table.to_indices(frame))
    image.putpalette(colour_table.palette.tobytes())
    metadata = PngInfo()
    metadata.add_text("simulated", "true")
    with destination.write_atomically() as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=metadata, compress_level=1)
