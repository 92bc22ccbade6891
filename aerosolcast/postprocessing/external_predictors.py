"""The interface of a predictor that comes from outside the cube, such as model guidance.

An external predictor contributes columns to the blend. The calibrator fits their weights by ridge
regression on the errors that the blend leaves, so a column in AOT units that is 0 wherever the
predictor has no data changes nothing there. The ridge penalty assumes that a column is centred and
about as large as the forecast errors; a smaller one needs more data to take effect. A predictor has
three classes:

    ExternalPredictor   the opened input, for a whole run
    PredictorTracker    its running state on some tiles, advanced with each block of frames
    PredictorInputs     its values for one task, from which a worker computes the columns

`guidance.py` is the example, and `forecast/predictor_registry.py` lists those in use.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.core.state import State
from aerosolcast.cube.footprints import Footprints
from aerosolcast.features.array_ops import Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.tiles import Tiles


@dataclass(frozen=True)
class PredictorColumns:
    """The columns that an external predictor adds to the blend.

    Attributes:
        name: The predictor's name. It prefixes the columns' names and keys its state.
        prior_weights: Each column's weight before any reforecast has been verified, by name.
        ridge_penalty: How strongly the weights are held to the prior, in independent observations.
    """

    name: str
    prior_weights: Mapping[str, float]
    ridge_penalty: float = 4.0


@dataclass(frozen=True)
class PredictorFit:
    """What the calibrator learned of an external predictor, for the model's first step.

    Attributes:
        weights: The fitted weight of each column, by name.
        verified_date_count: The number of verified reforecasts for which the predictor had data.
    """

    weights: Mapping[str, float]
    verified_date_count: int


class PredictorInputs(ABC):
    """An external predictor's values for one task. It is pickled for dask workers.

    Attributes:
        availability: (lead, issue, cell): the share of each period that it has data for.
        raw_forecast: (lead, issue, cell): its own forecast of AOT, NaN where missing, which a
            hindcast scores as a reference. None if it is not a forecast of AOT.
    """

    availability: Array
    raw_forecast: Array | None = None

    @abstractmethod
    def compute_columns(self, features: CellFeatures, model_mean: Array | None) -> Array:
        """Return (column, lead, issue, cell) in the order of `prior_weights`, with no NaN.

        Args:
            features: The features of the same dates and cells.
            model_mean: The raw mean of the model to correct, or None for a baseline, whose mean
                is only known once its own weights are fitted.
        """


class PredictorTracker(ABC):
    """An external predictor's running state on some tiles.

    For each block of frames the engine calls `prepare_block`, then `get_inputs` any number of
    times, then `commit_block`. A tracker that learns nothing from the frames needs only
    `get_inputs`.
    """

    def prepare_block(self, frames: Array, first_period: int, issue_periods: PeriodArray) -> None:
        """Take the next (frame, tile, row, col) observations, which start at `first_period`.

        `issue_periods` are those that `get_inputs` may be asked for. Each lies in the block or
        just after it.
        """
        return

    @abstractmethod
    def get_inputs(self, issue_periods: PeriodArray, cells: np.ndarray) -> PredictorInputs:
        """Return the values at `cells`, which index the flattened tiles.

        The values for an issue period must use nothing that was unknown at its start.
        """

    def commit_block(self) -> None:
        """Add the prepared block to the running state."""
        return

    def get_state(self) -> State:
        """Return the running state, for a checkpoint."""
        return {}

    def set_state(self, state: State) -> None:
        """Restore the result of `get_state`."""
        return


class ExternalPredictor(ABC):
    """An opened external input, on the space and cadence of the cube.

    Attributes:
        columns: The columns that it adds.
        first_period: The first issue period for which it has data. A checkpoint ends before it,
            because only the cube is fingerprinted: data from the start of the record mean that
            every forecast reads the whole cube. Give None if the values follow from the dates
            and the cube alone.
        paths: The files that it reads, which no output may replace.
    """

    columns: PredictorColumns
    first_period: int | None
    paths: Sequence[Path] = ()

    @abstractmethod
    def create_tracker(self, tiles: Tiles, lead_count: int) -> PredictorTracker:
        """Return a new tracker on `tiles`, for forecasts of `lead_count` periods."""

    @abstractmethod
    def average_over(self, regions: Footprints) -> ExternalPredictor:
        """Return the same predictor for the series of the regions' means, each a site."""

    def get_attributes(self) -> dict[str, Any]:
        """Return the attributes that name it in a forecast or a hindcast."""
        return {}

    def describe_fit(self, fit: PredictorFit, is_used: bool) -> tuple[dict[str, Any], list[str]]:
        """Return a forecast's further attributes and notes.

        `is_used` says whether the predictor has data for any cell and step of that forecast.
        """
        return {}, []
