"""A study's input and its directory, which stores each finished trial so that a run can resume."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from filelock import FileLock, Timeout

from aerosolcast.core.errors import OutputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.layout import SITE
from aerosolcast.core.messages import Option
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.opening import open_cube
from aerosolcast.destinations.destination import Destination, to_local_path
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.features.frame_reader import FrameReader

FORMAT_VERSION = 1

_MANIFEST_NAME = "study.json"
_MANIFEST_KEYS = frozenset({"format_version", "command", "data"})  # Every manifest has these.
_TRIALS_DIRECTORY = "trials"
_LOCK_NAME = ".lock"
_QUICK_PERIOD_COUNT = 160
_QUICK_CELL_COUNT = 150


def open_study_reader(cube: xr.Dataset, end: Any, quick: bool) -> FrameReader:
    """Return a reader of `cube` up to `end`.

    With `quick`, it has only the last `_QUICK_PERIOD_COUNT` periods, and at most
    `_QUICK_CELL_COUNT` locations: a grid is coarsened, and of sites the first are taken.
    """
    reader = FrameReader.from_cube(cube).truncate_to_date(end)
    if not quick or not len(reader):
        return reader
    first_index = max(len(reader) - _QUICK_PERIOD_COUNT, 0)
    subset = cube.isel(time=slice(first_index, len(reader)))
    scale = math.sqrt(_QUICK_CELL_COUNT / math.prod(reader.space.shape))
    if SITE in cube.dims:
        subset = subset.isel({SITE: slice(_QUICK_CELL_COUNT)})
    elif scale < 1:
        coarse_shape = [max(int(size * scale), 1) for size in reader.space.shape]
        subset = open_cube(subset, grid=coarse_shape)
    subset.encoding = cube.encoding
    return FrameReader.from_cube(subset.compute())


def compute_checksum(frames: Iterable[np.ndarray]) -> str:
    """Return the SHA-256 digest of `frames`. NaN is hashed as -1, as its bit pattern can vary."""
    digest = hashlib.sha256()
    for frame in frames:
        digest.update(np.nan_to_num(frame, nan=-1).tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Study:
    """A study's locked directory. `open_study` creates it.

    Attributes:
        directory: Holds the manifest, the trials and the outputs.
        has_earlier_run: Whether the same command has run in `directory` before.
        overwrite: Whether the study may replace another one, and files that are not a study's.
    """

    directory: Path
    has_earlier_run: bool
    overwrite: bool

    def get_model_path(self, name: str) -> Path:
        """Return the directory of a model that the study trains."""
        return self.directory / "models" / name

    def check_model_path(self, name: str) -> None:
        """Raise an OutputError if saving `name` would replace a model that is not the study's."""
        path = self.get_model_path(name)
        destination = Destination(path, OutputKind.MODEL, overwrite=self.overwrite).check()
        if not (destination.is_empty() or self.has_earlier_run or self.overwrite):
            raise OutputError(
                "this model is not a study's, and the study would replace it.",
                path=path,
                remedy=t"Choose a new output directory, or replace the model with "
                t"{Option('overwrite', True)}.",
            )

    def get_destination(self, name: str) -> Destination:
        """Return the destination of a file of the study, which `open_study` has checked."""
        return Destination(self.directory / name, OutputKind.STUDY, overwrite=True)

    def load_trial(self, name: str) -> dict[str, Any] | None:
        """Return a trial's stored result, or None if it has not run or its file is damaged."""
        return _read_json_object(self.directory / _TRIALS_DIRECTORY / f"{name}.json")

    def save_trial(self, name: str, result: dict[str, Any]) -> None:
        """Store a trial's result as JSON."""
        self.write_text(f"{_TRIALS_DIRECTORY}/{name}.json", json.dumps(result))

    def write_text(self, name: str, text: str) -> None:
        """Write a UTF-8 file in the study's directory."""
        self.get_destination(name).write_bytes(text.encode())

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Write a CSV file in the study's directory."""
        self.write_text(name, table.to_csv(index=False, float_format="%.7g", lineterminator="\n"))

    def register_settings(self, reader: FrameReader, **settings: Any) -> None:
        """Record the study's data and `settings` in its manifest.

        Raises:
            OutputError: If the directory holds trials with other settings. With `overwrite`, they
                are deleted instead.
        """
        manifest = {
            "format_version": FORMAT_VERSION,
            "dates": reader.format_period_range(reader.start, reader.end),
            "grid": str(reader.space),
            **settings,
        }
        text = json.dumps(manifest, indent=2) + "\n"
        manifest = json.loads(text)  # Tuples become lists, as in the stored manifest.
        stored = _read_manifest(self.directory)
        changed_keys = [key for key, value in manifest.items() if stored.get(key) != value]
        if not changed_keys:
            return
        trial_paths = _list_trial_paths(self.directory)
        if trial_paths and not self.overwrite:
            raise OutputError(
                f"this holds a study that differs in {', '.join(changed_keys)}.",
                path=self.directory,
                remedy=t"To resume it, give the input and options in its {_MANIFEST_NAME}; "
                t"otherwise choose a new directory, or discard its trials with "
                t"{Option('overwrite', True)}.",
            )
        for path in trial_paths:
            path.unlink()
        self.write_text(_MANIFEST_NAME, text)


@contextmanager
def open_study(
    directory: PathLike, command: str, file_names: Iterable[str], cube: xr.Dataset, overwrite: bool
) -> Iterator[Study]:
    """Check that the study may write `file_names` in `directory`, and lock it for one run.

    A study's tables carry no signature. They count as earlier outputs if the directory's manifest
    names the same `command`.
    """
    directory = to_local_path(directory)
    manifest = _read_manifest(directory)
    has_earlier_run = manifest.get("command") == command
    overwrite_by_name = dict.fromkeys(file_names, overwrite or has_earlier_run)
    overwrite_by_name[_MANIFEST_NAME] = overwrite or bool(manifest)
    inputs = get_source_paths(cube)
    for name, is_allowed in overwrite_by_name.items():
        Destination(directory / name, OutputKind.STUDY, inputs=inputs, overwrite=is_allowed).check()
    if not manifest and _list_trial_paths(directory):
        raise OutputError(
            f"this is not a study's directory, and the JSON files in its {_TRIALS_DIRECTORY} "
            "subdirectory would be read as a study's trials.",
            path=directory,
            remedy="Choose a new directory.",
        )

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise OutputError(
            "another run has locked this directory.",
            path=directory,
            remedy="Wait for it to finish, or choose a new directory.",
        ) from None
    with lock:
        yield Study(directory, has_earlier_run, overwrite)


def _list_trial_paths(directory: Path) -> list[Path]:
    return list((directory / _TRIALS_DIRECTORY).glob("*.json"))


def _read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest of the study in `directory`, or {} if it holds none."""
    manifest = _read_json_object(directory / _MANIFEST_NAME) or {}
    return manifest if _MANIFEST_KEYS.issubset(manifest) else {}


def _read_json_object(path: Path) -> dict[str, Any] | None:
    """Return the JSON object in `path`, or None if the file is missing or holds anything else."""
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    return content if isinstance(content, dict) else None
