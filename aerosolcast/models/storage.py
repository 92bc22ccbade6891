"""The files of a stored model: a directory of plain data, none of which can run code.

model.json describes the model, and holds a checksum of each other file.
"""

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from aerosolcast.core.errors import ModelError
from aerosolcast.core.files import PathLike
from aerosolcast.core.version import VERSION
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import MODEL_DESCRIPTION, MODEL_FORMAT, OutputKind
from aerosolcast.models.backend.litert_graph import LiteRtGraph
from aerosolcast.models.config import Config
from aerosolcast.models.provenance import Provenance

FORMAT_VERSION = 2

_WEIGHTS_FILE = "weights.npz"
_CLIMATOLOGY_FILE = "climate.npz"
_GRAPH_SUFFIX = ".tflite"
# Limits on what a damaged or foreign file can make the reader allocate.
_MAX_FILE_BYTES = 2**31
_MAX_DESCRIPTION_BYTES = 2**22


class _Header(BaseModel):
    """The part of model.json that every format version has."""

    format: Literal["aerosolcast-model"]
    format_version: int
    sha256: dict[str, str] = {}


class ModelDescription(_Header):
    """The contents of model.json."""

    written_by: str
    config: Config
    features: tuple[str, ...] = ()
    provenance: Provenance


@dataclass(frozen=True)
class StoredModel:
    """Reads the files of a model's directory.

    For a missing or damaged file, the methods raise OSError, ValueError or zipfile.BadZipFile.
    """

    directory: Path
    description: ModelDescription

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read and validate model.json.

        Raises:
            ModelError: If the model's format is newer than FORMAT_VERSION.
        """
        with (directory / MODEL_DESCRIPTION).open("rb") as file:
            text = file.read(_MAX_DESCRIPTION_BYTES)
        version = _Header.model_validate_json(text).format_version
        if version > FORMAT_VERSION:
            raise ModelError(
                f"the model has format version {version}, and this aerosolcast reads up to "
                f"{FORMAT_VERSION}.",
                path=directory,
                remedy="Upgrade aerosolcast.",
            )
        return cls(directory, ModelDescription.model_validate_json(text))

    def read_graph(self, name: str) -> LiteRtGraph:
        """Read the exported graph `name`."""
        return LiteRtGraph(self._read_verified_bytes(name + _GRAPH_SUFFIX))

    def read_weights(self) -> list[np.ndarray]:
        """Read the Keras weights."""
        return _unpack_arrays(self._read_verified_bytes(_WEIGHTS_FILE))

    def read_climatology_arrays(self) -> list[np.ndarray]:
        """Read the arrays of the climatology. The list is empty if the model has none."""
        if _CLIMATOLOGY_FILE not in self.description.sha256:
            return []
        return _unpack_arrays(self._read_verified_bytes(_CLIMATOLOGY_FILE))

    def _read_verified_bytes(self, name: str) -> bytes:
        path = self.directory / name
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"{name} is over the limit of 2 GiB")
        content = path.read_bytes()
        if _compute_checksum(content) != self.description.sha256.get(name):
            raise ValueError(f"{name} does not match its checksum")
        return content


def write_model(
    path: PathLike,
    *,
    format_version: int,
    config: Config,
    feature_names: tuple[str, ...],
    provenance: Provenance,
    graphs: Mapping[str, LiteRtGraph],
    weights: Sequence[np.ndarray],
    climatology_arrays: Sequence[np.ndarray],
    overwrite: bool,
) -> Path:
    """Write a model's directory atomically, and return its path."""
    destination = Destination(path, OutputKind.MODEL, overwrite=overwrite)
    files = {name + _GRAPH_SUFFIX: graph.flatbuffer for name, graph in graphs.items()}
    files[_WEIGHTS_FILE] = _pack_arrays(weights)
    if climatology_arrays:
        files[_CLIMATOLOGY_FILE] = _pack_arrays(climatology_arrays)
    description = ModelDescription(
        format=MODEL_FORMAT,
        format_version=format_version,
        sha256={name: _compute_checksum(content) for name, content in files.items()},
        written_by=f"aerosolcast {VERSION}",
        config=config,
        features=feature_names,
        provenance=provenance,
    )
    files[MODEL_DESCRIPTION] = description.model_dump_json(indent=2).encode() + b"\n"
    with destination.write_atomically() as temporary_path:
        temporary_path.mkdir()
        for name, content in files.items():
            (temporary_path / name).write_bytes(content)
    return destination.path


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _pack_arrays(arrays: Sequence[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays, allow_pickle=False)
    return buffer.getvalue()


def _unpack_arrays(content: bytes) -> list[np.ndarray]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        if sum(entry.file_size for entry in archive.zip.infolist()) > _MAX_FILE_BYTES:
            raise ValueError("its arrays are over the limit of 2 GiB")
        return list(archive.values())
