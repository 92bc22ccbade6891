"""The engine's running state for a long stored cube, so that the next forecast reads only its end.

A checkpoint is a file of plain arrays in the user's cache directory. It is used only while the
frames behind it are unchanged. A missing or damaged one costs nothing but time.
"""

import hashlib
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from platformdirs import user_cache_path

from aerosolcast.core.errors import OutputError
from aerosolcast.core.state import State, Stateful, flatten_state, unflatten_state
from aerosolcast.cube.store import compute_fingerprint
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast.plan import ForecastPlan
from aerosolcast.models.baselines import Baseline
from aerosolcast.models.network import Network

_MIN_SAVE_INTERVAL_FRAMES = 16
_MIN_FRAME_COUNT = 256
_MAX_BLOCK_SIZE = 64  # Longer blocks mean a grid so small that a checkpoint would save no time.
_PROVISIONAL_FRAME_COUNT = 11  # `fetch` may still revise the last frames.

_KEY_LENGTH = 32
_FILE_PATTERN = f"checkpoint-{'[0-9a-f]' * _KEY_LENGTH}.npz"
_MAX_FILE_COUNT = 8
# The packages whose code determines the state.
_STATE_PACKAGES = ("features", "models", "postprocessing", "forecast")


@dataclass(frozen=True)
class Checkpoint:
    """Saves and restores the named components of one run.

    Attributes:
        path: The file. Its name is a hash of the cube's identity, the plan and the code.
        reader: The record.
        components: The stateful components, by the name under which each is stored.
        frame_count: The number of frames after which `save` is due.
        frames_digest: The fingerprint of those frames, taken before they were read.
    """

    path: Path
    reader: FrameReader
    components: Mapping[str, Stateful]
    frame_count: int
    frames_digest: str

    @classmethod
    def from_plan(
        cls, plan: ForecastPlan, block_size: int, components: Mapping[str, Stateful]
    ) -> Self | None:
        """Return the checkpoint of a forecast from the end of a long, stored cube, or else None."""
        if plan.hindcast_periods or plan.stored_climatology_periods:
            return None
        # A forecaster of another class could change between runs without changing the key.
        if not all(isinstance(forecaster, Baseline | Network) for forecaster in plan.forecasters):
            return None
        frame_count = _choose_frame_count(plan, block_size)
        if frame_count < _MIN_FRAME_COUNT or block_size > _MAX_BLOCK_SIZE:
            return None
        fingerprint = compute_fingerprint(plan.reader.cube, frame_count)
        if not fingerprint:
            return None
        cube_identity, frames_digest = fingerprint
        path = _get_cache_directory() / f"checkpoint-{_compute_key(plan, cube_identity)}.npz"
        return cls(path, plan.reader, components, frame_count, frames_digest)

    def restore(self) -> int:
        """Restore the components in place. Return the frame count, or 0 on a cache miss."""
        state = self._load_valid_state()
        if state is None:
            return 0
        for name, component in self.components.items():
            component.set_state(state["components"][name])
        return int(state["frame_count"])

    def save(self) -> None:
        """Store the components, which must hold `frame_count` frames.

        Nothing is stored if the cube changed during the run, or if the cache is not writable.
        """
        if self._compute_frames_digest(self.frame_count) != self.frames_digest:
            return
        state = {
            "frame_count": self.frame_count,
            "frames_digest": self.frames_digest,
            "record_length": len(self.reader),
            "components": {
                name: component.get_state() for name, component in self.components.items()
            },
        }
        with suppress(OSError, OutputError):
            # The name is a hash in our own cache, so any file of that name is a checkpoint.
            destination = Destination(self.path, OutputKind.CHECKPOINT, overwrite=True)
            with destination.write_atomically() as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **flatten_state(state))
            _remove_oldest_files(self.path.parent)

    def _load_valid_state(self) -> State | None:
        """Return the stored state, or None if it is missing, damaged or not of this record."""
        try:
            with np.load(self.path, allow_pickle=False) as file:
                frame_count = int(file["frame_count"])
                # For a longer record, the calibrator kept fewer early dates than this one needs.
                if frame_count > self.frame_count or file["record_length"] > len(self.reader):
                    return None
                if self._compute_frames_digest(frame_count) != str(file["frames_digest"]):
                    return None
                return unflatten_state(file)
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            return None

    def _compute_frames_digest(self, frame_count: int) -> str | None:
        fingerprint = compute_fingerprint(self.reader.cube, frame_count)
        return fingerprint[-1] if fingerprint else None


def _choose_frame_count(plan: ForecastPlan, block_size: int) -> int:
    """Return the last block boundary before any provisional frame or external predictor's data."""
    frame_count = len(plan.reader) - _PROVISIONAL_FRAME_COUNT
    for predictor in plan.predictors:
        if predictor.first_period is not None:
            frame_count = min(frame_count, predictor.first_period - 1 - plan.reader.start)
    interval = max(_MIN_SAVE_INTERVAL_FRAMES, block_size)  # Both are powers of two.
    return frame_count // interval * interval


def _compute_key(plan: ForecastPlan, cube_identity: object) -> str:
    """Return a hash of everything but the frames that determines the state."""
    settings = (cube_identity, plan.steps, plan.span, plan.predictor_index.names)
    key = hashlib.sha256(repr(settings).encode())
    key.update(_read_source_code())
    for forecaster in plan.forecasters:
        if isinstance(forecaster, Network):
            for graph in forecaster.graphs.values():
                key.update(graph.flatbuffer)
    return key.hexdigest()[:_KEY_LENGTH]


@cache
def _read_source_code() -> bytes:
    """Return the code that computes the state. A version number would miss edits to a checkout."""
    root = Path(__file__).parents[1]
    paths = sorted(path for package in _STATE_PACKAGES for path in (root / package).rglob("*.py"))
    return b"".join(path.read_bytes() for path in paths)


def _get_cache_directory() -> Path:
    return Path(os.environ.get("AEROSOLCAST_CACHE") or user_cache_path("aerosolcast"))


def _remove_oldest_files(cache_directory: Path) -> None:
    paths = sorted(cache_directory.glob(_FILE_PATTERN), key=os.path.getmtime)
    for path in paths[:-_MAX_FILE_COUNT]:
        path.unlink()
