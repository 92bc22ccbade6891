"""Update a forecast with the days already observed in an unfinished 8-day or monthly period.

A day's AOT is modelled as a slow part, which is constant over the period, plus independent daily
weather with k times its variance. The mean of n observed days then explains a share
r = n / (n + k) of the variance of the slow part, which the remaining days share.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.layout import AOT, DAY_COUNT, DAYS_USED
from aerosolcast.features.array_ops import LOG_OFFSET, Array, fill_nan
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.postprocessing.calibrated_forecast import Distribution

_WEATHER_VARIANCE_RATIO = {Cadence.EIGHT_DAY: 4.0, Cadence.MONTHLY: 12.0}  # k
# These limit what one partial period can do to the later ones.
_MAX_AUTOCORRELATION = 0.7
_MAX_LOG_INNOVATION = 1.5


@dataclass(frozen=True)
class PartialPeriodUpdate:
    """The observed part of the first forecast period. Each array has one value per cell.

    Attributes:
        elapsed_day_count: The number of days of the period that have passed.
        observed_mean: The mean of the observed days, or 0 where there are none.
        observed_weight: The weight of `observed_mean` in the mean of the whole period.
        spread_ratio: The factor by which the period's prediction interval narrows.
    """

    elapsed_day_count: int
    observed_mean: Array
    observed_weight: Array
    spread_ratio: Array

    @classmethod
    def from_reader(cls, reader: FrameReader) -> Self | None:
        """Return the update, or None unless an observed partial period follows the record."""
        if not reader.partial_period_count or reader.cadence not in _WEATHER_VARIANCE_RATIO:
            return None
        frame = reader.cube.isel(time=len(reader))
        day_mask = int(frame[DAYS_USED])  # Bit n is set if the period holds its day n.
        elapsed_day_count = day_mask.bit_length()
        start_date, end_date = reader.cadence.get_start_date([reader.end, reader.end + 1])
        period_day_count = int((end_date - start_date) / ONE_DAY)
        observed_mean = frame[AOT].values.ravel()
        if not 0 < elapsed_day_count < period_day_count or np.isnan(observed_mean).all():
            return None

        stored_days = day_mask.bit_count()
        day_counts = frame[DAY_COUNT].values.ravel() if DAY_COUNT in frame else stored_days
        observed_days = np.isfinite(observed_mean) * np.float32(1) * day_counts
        observation_rate = (observed_days + 1) / (stored_days + 1)
        remaining_days = (period_day_count - elapsed_day_count) * observation_rate
        total_days = observed_days + remaining_days

        weather_ratio = _WEATHER_VARIANCE_RATIO[reader.cadence]
        remaining_share = remaining_days / total_days
        unexplained_share = 1 - observed_days / (observed_days + weather_ratio)  # 1 − r
        remaining_variance = unexplained_share + weather_ratio / remaining_days
        variance_ratio = remaining_share**2 * remaining_variance / (1 + weather_ratio / total_days)
        return cls(
            elapsed_day_count,
            fill_nan(observed_mean),
            (1 - remaining_share * unexplained_share).astype(np.float32),
            np.where(observed_days > 0, np.sqrt(variance_ratio), 1).astype(np.float32),
        )

    def select_cells(self, cell_indices: np.ndarray) -> Self:
        """Return the update for some cells of the flattened space."""
        return replace(
            self,
            observed_mean=self.observed_mean[cell_indices],
            observed_weight=self.observed_weight[cell_indices],
            spread_ratio=self.spread_ratio[cell_indices],
        )

    def apply(
        self,
        distribution: Distribution,
        first_step_mean: Array,
        features: CellFeatures,
        step: int,
        span: int,
    ) -> Distribution:
        """Return one step's distribution, updated with the observed days.

        The innovation is the change that those days make to the partial period's mean. Each later
        period changes by the same ratio, to the power of the lag-1 autocorrelation per period.

        Args:
            first_step_mean: The same forecaster's mean of the first step, before this update.
        """
        prior_mean = self._get_prior_mean(first_step_mean, features, span)
        innovation = self.observed_weight * (self.observed_mean - prior_mean)
        updated_mean = (prior_mean + innovation).clip(0)
        log_innovation = np.log(updated_mean + LOG_OFFSET) - np.log(prior_mean + LOG_OFFSET)
        log_innovation = log_innovation.clip(-_MAX_LOG_INNOVATION, _MAX_LOG_INNOVATION)

        later_leads = np.arange(max(step * span, 1), (step + 1) * span, dtype=np.float32)
        autocorrelation = features.lag1_autocorrelation.clip(0, _MAX_AUTOCORRELATION)
        decay = autocorrelation ** later_leads[:, None, None]
        relative_change = np.expm1(log_innovation * decay).sum(axis=0)
        mean = distribution.mean + (distribution.mean + LOG_OFFSET) * relative_change / span
        if step > 0:
            return Distribution(mean, distribution.quantile_offsets)
        step_spread_ratio = np.sqrt((self.spread_ratio**2 + span - 1) / span)
        return Distribution(
            mean + innovation / span, distribution.quantile_offsets * step_spread_ratio
        )

    def _get_prior_mean(self, first_step_mean: Array, features: CellFeatures, span: int) -> Array:
        """Return the forecast of the partial period alone, scaled by its share of the base."""
        base_ratio = features.offset_base[0] / features.offset_base[:span].mean(axis=0)
        prior_mean = (first_step_mean * base_ratio).clip(0)
        return np.where(np.isnan(prior_mean), self.observed_mean, prior_mean)
