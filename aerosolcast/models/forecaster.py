"""The interface that baselines and networks share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from aerosolcast.core.layout import QUANTILE_LEVELS
from aerosolcast.features.array_ops import Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.climatology import Climatology
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.tiles import Tiles
from aerosolcast.models.provenance import Provenance

# The quantiles of the standard normal distribution at QUANTILE_LEVELS.
NORMAL_SCORES = np.array([NormalDist().inv_cdf(level) for level in QUANTILE_LEVELS], np.float32)


@dataclass(frozen=True)
class RawForecast:
    """A forecaster's output, before it is blended and calibrated.

    Attributes:
        mean: AOT on (lead, issue, cell).
        quantile_offsets: On (level, lead, issue, cell): the log ratio of each quantile to the
            mean, in ascending order.
    """

    mean: Array
    quantile_offsets: Array

    @classmethod
    def from_mean(cls, mean: Array, features: CellFeatures) -> Self:
        """Return a forecast with the season's lognormal quantiles, which calibration reshapes."""
        log_std = features.log_std
        quantile_offsets = np.multiply.outer(NORMAL_SCORES, log_std) - log_std**2 / 2
        return cls(np.broadcast_to(mean, features.forecast_shape), quantile_offsets)


class Forecaster(ABC):
    """A model that turns features into a raw forecast. It must pickle, to reach dask workers.

    Attributes:
        name: The name that outputs give it.
        allows_blending: Whether calibration may blend its mean with those of the baselines.
        provenance: What it was trained on, or None if it was not trained.
        climatology: The seasonal sums of its training record, which serve short inputs.
    """

    name: str
    allows_blending: bool = False
    provenance: Provenance | None = None
    climatology: Climatology | None = None

    @abstractmethod
    def predict(self, features: CellFeatures) -> RawForecast:
        """Return the forecast for every lead, issue period and cell of `features`."""

    def attach_state(  # noqa: B027 (overriding it is optional)
        self, statistics: RunningStatistics, tiles: Tiles, uses_stored_climatology: bool
    ) -> None:
        """Add any state that `predict` needs to the new `statistics.forecaster_states`.

        Args:
            statistics: Running statistics that hold no frames yet.
            tiles: The cells that they cover.
            uses_stored_climatology: Whether they start from this forecaster's `climatology`.
        """

    def is_in_sample(self, reader: FrameReader, periods: np.ndarray) -> np.ndarray:
        """Return, for each of the reader's `periods`, whether training included it."""
        is_in_sample = np.zeros(len(periods), bool)
        if self.provenance:
            for training_data in self.provenance.data:
                is_in_sample |= training_data.find_overlap(reader, periods)
        return is_in_sample

    def __repr__(self) -> str:
        return f"<aerosolcast model {self.name!r}>"
