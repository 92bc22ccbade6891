"""Apply fitted parameters to an uncalibrated forecast, and derive the output variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from aerosolcast.core import layout
from aerosolcast.features.array_ops import LOG_OFFSET, Array, to_log_aot
from aerosolcast.postprocessing.quantiles import (
    TERCILE_NORMAL_SCORE,
    compute_exceedance_probability,
    compute_normal_cdf,
    compute_tercile_probabilities,
)
from aerosolcast.postprocessing.uncalibrated_forecast import UncalibratedForecast


@dataclass(frozen=True)
class PostprocessingParameters:
    """What was fitted for one forecaster at one step.

    The first axis of both arrays is the variant: without the external predictors and, for a
    forecaster that they correct, with them.

    Attributes:
        weights: (variant, column): the weights of the blend.
        calibration_matrices: (variant, level, level): the maps of raw to calibrated quantiles.
    """

    weights: Array
    calibration_matrices: Array


class Distribution(NamedTuple):
    """One step's forecast distribution, before it is clipped to the valid range."""

    mean: Array  # (issue, cell)
    quantile_offsets: Array  # (level, issue, cell): the logarithm of each quantile over the mean


def apply_parameters(
    forecast: UncalibratedForecast,
    quantile_source: int,
    parameters: Sequence[PostprocessingParameters],
) -> Distribution:
    """Return one forecaster's blended mean and calibrated quantiles.

    Args:
        forecast: One step.
        quantile_source: The forecaster's index in `forecast.quantile_offsets`.
        parameters: One set for each issue date.
    """
    # The external columns are 0 where they have no data, so the last variant's mean fits all cells.
    mean = forecast.compute_mean(np.stack([fitted.weights[-1] for fitted in parameters]))

    raw_offsets = forecast.quantile_offsets[quantile_source].swapaxes(0, 1)
    matrices = np.stack([fitted.calibration_matrices for fitted in parameters], axis=1)
    variants = [(issue_matrices @ raw_offsets).swapaxes(0, 1) for issue_matrices in matrices]
    if len(variants) == 1:
        return Distribution(mean, variants[0])
    offsets_without_external, offsets_with_external = variants
    offsets = np.where(forecast.has_external_data, offsets_with_external, offsets_without_external)
    return Distribution(mean, offsets)


@dataclass(frozen=True)
class CalibratedForecast:
    """One forecaster's final values for one step, on (issue, *window).

    They are NaN where a cell cannot be forecast.

    Attributes:
        mean: The mean AOT.
        quantiles: (level, ...): the quantiles of AOT.
        normal: The mean AOT of the target season.
        log_climatology: (2, ...): the season's mean and standard deviation of log AOT.
        saturation: The highest AOT that the source can report.
    """

    mean: Array
    quantiles: Array
    normal: Array
    log_climatology: Array
    saturation: float

    @classmethod
    def from_distribution(
        cls,
        distribution: Distribution,
        forecast: UncalibratedForecast,
        saturation: float,
        window_shape: tuple[int, ...],
    ) -> Self:
        """Clip the values to [0, saturation], and reshape the cell axis to `window_shape`."""
        mean = distribution.mean.clip(0, saturation)
        quantiles = (mean + LOG_OFFSET) * np.exp(distribution.quantile_offsets) - LOG_OFFSET
        quantiles = quantiles.clip(0, saturation)
        for lower, upper in pairwise(quantiles):
            np.maximum(lower, upper, out=upper)  # Rounding errors must not make quantiles cross.

        def reshape_cells(values: Array) -> Array:
            return values.reshape(*values.shape[:-1], *window_shape)

        return cls(
            reshape_cells(mean),
            reshape_cells(quantiles),
            reshape_cells(forecast.normal.clip(0, saturation)),
            reshape_cells(forecast.log_climatology),
            saturation,
        )

    def compute_variables(self, thresholds: Sequence[float] = ()) -> dict[str, Array]:
        """Return every variable of a forecast, by name.

        With several `thresholds`, the two exceedance variables have those on a first axis.
        """
        bounds = self._compute_tercile_bounds()
        tercile_probabilities = compute_tercile_probabilities(self.quantiles, *bounds)
        return {
            layout.AOT: self.mean,
            **dict(zip(layout.QUANTILE_VARIABLES, self.quantiles, strict=True)),
            layout.ANOMALY: self.mean - self.normal,
            layout.NORMAL: self.normal,
            **dict(zip(layout.TERCILE_PROBABILITIES, tercile_probabilities, strict=True)),
            **dict(zip(layout.NORMAL_BOUNDS, bounds, strict=True)),
            **self._compute_exceedance_variables(thresholds),
        }

    def _compute_tercile_bounds(self) -> list[Array]:
        """Return the lower and upper bounds of the season's middle tercile."""
        log_mean, log_std = self.log_climatology
        return [
            (np.exp(log_mean + score * log_std) - LOG_OFFSET).clip(0, self.saturation)
            for score in (-TERCILE_NORMAL_SCORE, TERCILE_NORMAL_SCORE)
        ]

    def _compute_exceedance_variables(self, thresholds: Sequence[float]) -> dict[str, Array]:
        """Return the forecast and the climatological probability of exceeding each threshold."""
        if not thresholds:
            return {}
        log_mean, log_std = self.log_climatology
        forecast, climatological = [], []
        for threshold in np.array(thresholds, np.float32):
            forecast.append(compute_exceedance_probability(self.quantiles, threshold))
            climatological.append(compute_normal_cdf((log_mean - to_log_aot(threshold)) / log_std))
        if len(thresholds) == 1:
            return {layout.EXCEEDANCE: forecast[0], layout.NORMAL_EXCEEDANCE: climatological[0]}
        return {
            layout.EXCEEDANCE: np.stack(forecast),
            layout.NORMAL_EXCEEDANCE: np.stack(climatological),
        }
