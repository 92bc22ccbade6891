"""The order of the columns that a forecast's mean is a weighted sum of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aerosolcast.models.baselines import PREDICTORS, Baseline
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.postprocessing.external_predictors import PredictorColumns

# The last two columns exist only in the calibrator's moments.
OUTCOME_COLUMN = -2  # The observation minus the base.
CONSTANT_COLUMN = -1  # Ones, whose sum of squares is the number of observations.


@dataclass(frozen=True)
class PredictorIndex:
    """The names and positions of the blend's columns, each a departure from the base, in AOT.

    In order: the baselines' `PREDICTORS`, each model's raw mean, the external predictors' columns
    for each corrected forecaster, the outcome, and the constant.

    Attributes:
        forecasters: The main model first, then any others that are forecast beside it.
        external_columns: The columns of each external predictor.
        corrected_count: How many forecasters, from the first, the external predictors correct.
    """

    forecasters: Sequence[Forecaster]
    external_columns: Sequence[PredictorColumns] = ()
    corrected_count: int = 0

    @cached_property
    def model_indices(self) -> list[int]:
        """The indices of the forecasters that have a mean of their own: all but the baselines."""
        return [
            index
            for index, forecaster in enumerate(self.forecasters)
            if not isinstance(forecaster, Baseline)
        ]

    @cached_property
    def names(self) -> list[str]:
        """Every column's name, in order."""
        names = [*PREDICTORS]
        names += [_format_model_name(index) for index in self.model_indices]
        for forecaster_index in range(self.corrected_count):
            for columns in self.external_columns:
                names += _format_external_names(columns, forecaster_index)
        return [*names, "outcome", "constant"]

    @property
    def predictor_count(self) -> int:
        """The number of columns without the outcome and the constant."""
        return len(self.names) + OUTCOME_COLUMN

    def get_unit_vectors(self, *names: str) -> np.ndarray:
        """Return (name, column): for each name, the weights that select that column alone."""
        return np.eye(len(self.names))[[self.names.index(name) for name in names]]

    def get_model_vector(self, forecaster_index: int) -> np.ndarray:
        """Return the weights that select a model's raw mean alone."""
        return self.get_unit_vectors(_format_model_name(forecaster_index))[0]

    def get_external_vectors(self, columns: PredictorColumns, forecaster_index: int) -> np.ndarray:
        """Return the unit vectors of one external predictor's columns, for one forecaster."""
        return self.get_unit_vectors(*_format_external_names(columns, forecaster_index))

    def get_quantile_source(self, forecaster_index: int) -> int:
        """Return a forecaster's index in `UncalibratedForecast.quantile_offsets`."""
        if forecaster_index in self.model_indices:
            return self.model_indices.index(forecaster_index) + 1
        return 0  # All baselines start from the climatological spread.


def _format_model_name(forecaster_index: int) -> str:
    return f"model {forecaster_index}"


def _format_external_names(columns: PredictorColumns, forecaster_index: int) -> list[str]:
    return [f"{columns.name} {name} {forecaster_index}" for name in columns.prior_weights]
