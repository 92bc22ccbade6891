"""The base class of trained networks: Keras weights, and the LiteRT graphs exported from them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from aerosolcast.core.errors import InputError, ModelError
from aerosolcast.core.files import PathLike
from aerosolcast.core.grid import Grid
from aerosolcast.core.messages import Option
from aerosolcast.features.climatology import Climatology
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.features.tiles import Tiles
from aerosolcast.models.backend.litert_graph import LiteRtGraph
from aerosolcast.models.config import Config
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.models.provenance import Provenance
from aerosolcast.models.storage import FORMAT_VERSION, StoredModel, write_model

type Batch = tuple[Any, np.ndarray]  # A Keras model's inputs, and the targets.

_MAX_LISTED_FEATURES = 5


@dataclass(frozen=True)
class TrainingBatches:
    """Two functions, each of which returns one epoch of batches at every call."""

    iter_training: Callable[[np.random.Generator], Iterable[Batch]]
    iter_validation: Callable[[], Iterable[Batch]]


class Network(Forecaster):
    """A trained network. Each subclass is a family: an architecture, its batches and `predict`.

    Attributes:
        graph_names: The Keras sub-models that are exported, which `predict` runs.
        format_version: The storage format that `save` writes.
        config: The hyperparameters.
        weights: The Keras weights, which only further training needs.
        graphs: The exported graphs, by name.
        feature_names: The features that the network takes, in order.
    """

    graph_names: ClassVar[tuple[str, ...]]
    format_version: ClassVar[int] = FORMAT_VERSION
    provenance: Provenance

    def __init__(
        self,
        config: Config,
        weights: list[np.ndarray],
        graphs: dict[str, LiteRtGraph],
        provenance: Provenance,
        feature_names: tuple[str, ...],
    ) -> None:
        self.name = config.preset
        self.config = config
        self.weights = weights
        self.graphs = graphs
        self.provenance = provenance
        self.feature_names = feature_names

    def __repr__(self) -> str:
        weight_count = sum(array.size for array in self.weights)
        *earlier_records, last_record = self.provenance.data
        records = str(last_record)
        if earlier_records:
            records += f" and {len(earlier_records)} more"
        return f"<aerosolcast model {self.name!r}: {weight_count:,} weights, trained on {records}>"

    @staticmethod
    def list_available_features() -> tuple[str, ...]:
        """Return the names of the family's features. A new network takes all of them."""
        return ()

    @staticmethod
    @abstractmethod
    def build_keras_model(
        config: Config, seed: int, feature_names: Sequence[str] | None = None
    ) -> tuple[Any, Any]:
        """Return an untrained Keras model and its loss. By default it takes every feature."""

    @staticmethod
    @abstractmethod
    def make_training_batches(
        reader: FrameReader, training: range, validation: range, seed: int
    ) -> TrainingBatches:
        """Return batches whose targets are in these periods. They suit any Config of the family."""

    @staticmethod
    def get_submodel(model: Any, graph_name: str, config: Config) -> Any:
        """Return the part of the Keras `model` to export as `graph_name`."""
        return model.get_layer(graph_name)

    @classmethod
    def from_keras(cls, model: Any, config: Config, provenance: Provenance) -> Self:
        """Export a Keras model that `build_keras_model` built with every feature."""
        graphs = {
            name: LiteRtGraph.from_keras(cls.get_submodel(model, name, config))
            for name in cls.graph_names
        }
        return cls(config, model.get_weights(), graphs, provenance, cls.list_available_features())

    def to_keras(self) -> Any:
        """Return the Keras model with this network's weights."""
        model, _ = self.build_keras_model(self.config, 0, self.feature_names)
        model.set_weights(self.weights)
        return model

    @classmethod
    def from_stored_model(cls, stored: StoredModel) -> Self:
        """Read a network of this family.

        Raises:
            ModelError: If it takes features that are not registered.
            ValueError: If the stored files are damaged, or disagree with each other.
        """
        description = stored.description
        available_names = cls.list_available_features()
        unknown_names = [name for name in description.features if name not in available_names]
        if unknown_names:
            raise ModelError(
                "the model takes features that this aerosolcast lacks "
                f"({', '.join(unknown_names[:_MAX_LISTED_FEATURES])}).",
                path=stored.directory,
                remedy="Upgrade aerosolcast.",
            )
        graphs = {name: stored.read_graph(name) for name in cls.graph_names}
        weights = stored.read_weights()
        network = cls(
            description.config, weights, graphs, description.provenance, description.features
        )
        network._validate_feature_names()
        if arrays := stored.read_climatology_arrays():
            network._set_climatology_arrays(arrays)
        return network

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the model's directory, which `load_model` and the `model` option read.

        It replaces an earlier model. With `overwrite`, it also replaces a file.

        >>> cube.aot.fit(end="2021").save("model")  # doctest: +SKIP
        """
        return write_model(
            path,
            format_version=self.format_version,
            config=self.config,
            feature_names=self.feature_names,
            provenance=self.provenance,
            graphs=self.graphs,
            weights=self.weights,
            climatology_arrays=self._get_climatology_arrays(),
            overwrite=overwrite,
        )

    def _validate_feature_names(self) -> None:
        """Raise a ValueError if `feature_names` do not match the inputs of the graphs."""

    def _get_climatology_arrays(self) -> list[np.ndarray]:
        return self.climatology.to_arrays() if self.climatology else []

    def _set_climatology_arrays(self, arrays: list[np.ndarray]) -> None:
        self.climatology = Climatology.from_arrays(self.provenance.data[-1].cadence, arrays)


def choose_training_tiles(
    reader: FrameReader, max_cells: int, patch_side: int, patch_count: int
) -> Tiles:
    """Return the whole space, or for a grid of over `max_cells`, well-observed patches of it."""
    space = reader.space
    if not isinstance(space, Grid) or space.rows * space.cols <= max_cells:
        return Tiles.from_space(space)
    observation_counts = reader.count_initial_observations(WINDOW_LENGTH)
    return Tiles.sample_patches(space, observation_counts, patch_side, patch_count, halo=0)


def create_no_observations_error(reader: FrameReader, periods: range) -> InputError:
    """Return the error for a training, validation or test range without any observation."""
    dates = reader.format_period_range(periods.start, periods.stop)
    return InputError(
        f"nothing is observed from {dates}, and training needs those dates.",
        path=reader.name,
        remedy=t"Add data for them, or choose another {Option('end')}.",
    )
