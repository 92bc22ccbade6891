"""Load and run the networks of model format 1."""

from typing import Any, NoReturn

import numpy as np

from aerosolcast.core.errors import ModelError
from aerosolcast.features.array_ops import to_log_aot
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.seasons import get_season_cadence
from aerosolcast.features.tiles import Tiles
from aerosolcast.models.forecaster import RawForecast
from aerosolcast.models.format1.format1_climatology import Format1Climatology
from aerosolcast.models.format1.format1_features import (
    Format1Features,
    build_encoder_inputs,
    build_head_inputs,
)
from aerosolcast.models.format1.format1_statistics import Format1Statistics, Format1Term
from aerosolcast.models.network import Network
from aerosolcast.models.paper.paper_network import PaperNetwork
from aerosolcast.models.storage import StoredModel

_STATE_NAME = "format 1"
# The lowest and the highest quantile are at least these fractions of the mean.
_MIN_QUANTILE_RATIOS = (0.1, 0.5)


def load_format1_network(stored: StoredModel) -> Network:
    """Read a stored network of format 1, of either family."""
    if stored.description.config.family == "paper":
        return Format1PaperNetwork.from_stored_model(stored)
    return Format1AnomalyNetwork.from_stored_model(stored)


class Format1Network(Network):
    """A network that reads and writes its climatology in format 1.

    Attributes:
        stored_climatology: The climatology as it was stored. `climatology` is converted from it.
    """

    format_version = 1
    stored_climatology: Format1Climatology | None = None

    def _get_climatology_arrays(self) -> list[np.ndarray]:
        return list(self.stored_climatology or ())

    def _set_climatology_arrays(self, arrays: list[np.ndarray]) -> None:
        sums, frame_counts, end = arrays
        self.stored_climatology = Format1Climatology(sums, frame_counts, end)
        self.climatology = self.stored_climatology.convert(self.provenance.data[-1].cadence)


class Format1PaperNetwork(Format1Network, PaperNetwork):
    """The paper's network, which is the same in both formats."""


class Format1AnomalyNetwork(Format1Network):
    """The default network of format 1, which keeps running statistics of its own."""

    graph_names = ("encoder", "head")
    allows_blending = True

    def attach_state(
        self, statistics: RunningStatistics, tiles: Tiles, uses_stored_climatology: bool
    ) -> None:
        start = statistics.issue_period
        if uses_stored_climatology and self.stored_climatology:
            stored_sums = self.stored_climatology.sums
            sums = stored_sums.reshape(*stored_sums.shape[:2], -1).take(tiles.cell_indices, axis=-1)
            sums_end = int(self.stored_climatology.end)
        else:
            season_count = get_season_cadence(statistics.cadence).periods_per_year
            sums = np.zeros((len(Format1Term), season_count, *tiles.shape), np.float32)
            sums_end = start
        state = Format1Statistics(statistics.cadence, start, sums, sums_end)
        statistics.forecaster_states[_STATE_NAME] = state

    def predict(self, features: CellFeatures) -> RawForecast:
        forecasts = [
            features.select_cells(self._predict_issue_period(statistics, features.leads))
            for statistics in features.forecaster_states[_STATE_NAME]
        ]
        outputs = np.stack(forecasts, axis=2)
        mean, quantiles = outputs[0], outputs[1:]
        # The lower quantiles can be negative, and must still ascend as logarithms.
        min_ratios = np.linspace(*_MIN_QUANTILE_RATIOS, len(quantiles), dtype=np.float32)
        min_offsets = np.log(min_ratios)[:, None, None, None]
        return RawForecast(mean, np.maximum(to_log_aot(quantiles) - to_log_aot(mean), min_offsets))

    @staticmethod
    def build_keras_model(*arguments: Any, **keywords: Any) -> NoReturn:
        raise _create_not_trainable_error()

    @staticmethod
    def make_training_batches(*arguments: Any, **keywords: Any) -> NoReturn:
        raise _create_not_trainable_error()

    def _predict_issue_period(self, statistics: Format1Statistics, leads: np.ndarray) -> np.ndarray:
        """Return the mean and the quantiles in AOT, on (6, lead, tile, row, col)."""
        features = Format1Features(statistics, len(leads))
        summary = self.graphs["encoder"](build_encoder_inputs(features))
        outputs = np.stack(
            [self.graphs["head"](summary, inputs) for inputs in build_head_inputs(features, leads)]
        )
        return features.base + np.moveaxis(outputs, -1, 0) * features.std


def _create_not_trainable_error() -> ModelError:
    return ModelError(
        "A model of format 1 can forecast, but cannot be converted to Keras or trained further.",
        remedy="Train a new model.",
    )
