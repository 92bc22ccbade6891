"""What a forecaster sees of some cells: seasonal statistics and recent anomalies."""

from functools import cached_property
from math import prod

import numpy as np

from aerosolcast.core.calendar import PeriodArray
from aerosolcast.features.array_ops import LOG_OFFSET, Array, clip_below, to_log_aot
from aerosolcast.features.climatology import BASE_KERNEL, BROAD_KERNEL, RecentTerm, SeasonalTerm
from aerosolcast.features.frame_block import FrameBlock, MovingTerm, SpanTerm
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.running_sums import ALL_CELLS, CellIndex, SeasonalQuery, take_cells
from aerosolcast.features.seasons import SeasonalKernel
from aerosolcast.features.spatial_context import SpatialContext

_NARROW_KERNEL = SeasonalKernel(std_days=9, floor=0)
# Without a floor, these two give 0 unless there is an observation within the time that they name.
_TWO_MONTH_KERNEL = SeasonalKernel(std_days=24, floor=0)
_THREE_MONTH_KERNEL = SeasonalKernel(std_days=35, floor=0)
_ALL_YEAR_KERNEL = SeasonalKernel(std_days=9, floor=1)

_SEASONAL_TERMS_BY_KERNEL = {
    BASE_KERNEL: (
        SeasonalTerm.COUNT,
        SeasonalTerm.VALUES,
        SeasonalTerm.CAPPED_VALUES,
        SeasonalTerm.LOGS,
        SeasonalTerm.LOG_SQUARES,
    ),
    _NARROW_KERNEL: (SeasonalTerm.COUNT, SeasonalTerm.LOGS, SeasonalTerm.LOG_SQUARES),
    BROAD_KERNEL: (SeasonalTerm.COUNT, SeasonalTerm.CAPPED_VALUES, SeasonalTerm.LAG_SQUARES),
    _THREE_MONTH_KERNEL: (SeasonalTerm.COUNT,),
    _ALL_YEAR_KERNEL: (SeasonalTerm.COUNT,),
}

# Priors for short records. A weight is in the units of the sum that it is added to.
_PRIOR_LOG_STD = 0.35
_PRIOR_LOG_STD_WEIGHT = 2.0
_PRIOR_AUTOCORRELATION = 0.25
_PRIOR_AUTOCORRELATION_WEIGHT = 0.3
_PRIOR_MEAN_WEIGHT = 0.3
_PRIOR_VARIANCE_WEIGHT = 3
_PRIOR_MOVING_MEAN_WEIGHT = np.float32(0.01)
_MIN_LOG_VARIANCE = np.float32(1e-4)

# A cell's absence from one season is systematic if random gaps would be less likely than this.
_SYSTEMATIC_GAP_LOG_PROBABILITY = np.float32(np.log(0.002))
_MIN_GAP_RATE = 0.05
# In fewer years, even the smallest gap rate cannot reach that probability.
_MIN_YEARS_FOR_GAP_TEST = 2
_EPSILON = np.float32(1e-12)


class CellFeatures:
    """Features on (lead, issue, cell), or on (issue, cell) if they are the same at every lead.

    Values are finite everywhere, and arbitrary where a cell was never observed. They stay valid
    after `statistics` is updated.

    Args:
        statistics: The state at the start of `block`.
        block: The next frames.
        context: The fields of the whole tiles. It gives the issue periods.
        leads: The periods from the issue period to each target period, from 0.
        cells: Cells of the flattened tiles, among those of `context`.

    Attributes:
        seasonal_sums: The target season's sums under BASE_KERNEL, by `SeasonalTerm`.
        narrow_sums: The same under a narrower kernel.
        broad_sums: The same under BROAD_KERNEL.
        recent_sums: The target season's sums over recent years, by `RecentTerm`.
        span_sums: Each `SpanTerm` on (step, issue, cell), or None if the span is 1.
        moving_sums: On (MovingTerm, half-life, issue, cell).
        last_value: The last observed AOT.
        last_anomaly: That value minus its base, decayed through any gap since.
        is_forecastable: Whether the record holds enough of the target season to forecast it.
        forecaster_states: The result of each `ForecasterState.compute_at`, by name.
    """

    def __init__(
        self,
        statistics: RunningStatistics,
        block: FrameBlock,
        context: SpatialContext,
        leads: PeriodArray,
        cells: CellIndex,
    ) -> None:
        self.cadence = statistics.cadence
        self.tile_shape = statistics.shape
        self.context = context
        self.leads = leads
        self.cells = cells
        self.issue_periods = context.issue_periods
        self.target_periods = self.issue_periods + leads[:, None]

        climatology = statistics.climatology
        query = SeasonalQuery(
            self.cadence, block.staged_periods, self.issue_periods, self.target_periods
        )
        sums = climatology.seasonal_sums.compute_at(
            query, block.seasonal_terms, _SEASONAL_TERMS_BY_KERNEL, cells
        )
        self.seasonal_sums = sums[BASE_KERNEL]
        self.narrow_sums = sums[_NARROW_KERNEL]
        self.broad_sums = sums[BROAD_KERNEL]
        self.recent_sums = climatology.recent_sums.compute_at(
            query, block.recent_terms, {BASE_KERNEL: tuple(RecentTerm)}, cells
        )[BASE_KERNEL]
        self.span_sums = self._compute_span_sums(statistics, block)
        self.is_forecastable = self._find_forecastable(statistics, block, query, sums)

        frame_counts = self.issue_periods - statistics.issue_period
        self.moving_sums = statistics.moving_sums.compute_at(
            frame_counts, block.moving_terms, cells
        )
        self.last_value, self.last_anomaly = statistics.compute_last_observed(
            block, frame_counts, cells
        )
        self.forecaster_states = {
            name: state.compute_at(block.frames, frame_counts, int(leads.max()) + 1)
            for name, state in statistics.forecaster_states.items()
        }

    @property
    def forecast_shape(self) -> tuple[int, ...]:
        """(lead, issue, cell)."""
        return self.seasonal_sums[SeasonalTerm.COUNT].shape

    def select_cells(self, field: Array) -> Array:
        """Reduce a field on (..., tile, row, col) to (..., cell)."""
        flat_field = field.reshape(*field.shape[:-3], prod(self.tile_shape))
        return take_cells(flat_field, self.cells)

    def select_from_context(self, values: Array) -> Array:
        """Reduce values on (..., cell of the context) to (..., cell)."""
        context_cells = self.context.cells
        if isinstance(context_cells, slice) or isinstance(self.cells, slice):
            return take_cells(values, self.cells)
        if np.array_equal(context_cells, self.cells):
            return values
        return take_cells(values, context_cells.searchsorted(self.cells))

    @cached_property
    def sample_count(self) -> Array:
        """The kernel-weighted number of observations of the target season. It is never 0."""
        return self.seasonal_sums[SeasonalTerm.COUNT] + _EPSILON

    @cached_property
    def normal(self) -> Array:
        """The climatological mean of the target season."""
        return self.seasonal_sums[SeasonalTerm.VALUES] / self.sample_count

    @cached_property
    def base(self) -> Array:
        """The normal with outliers capped. Forecasts are departures from it."""
        return clip_below(self.seasonal_sums[SeasonalTerm.CAPPED_VALUES] / self.sample_count, 0)

    @cached_property
    def offset_base(self) -> Array:
        """`base + LOG_OFFSET`, the denominator of the ratio features."""
        return self.base + LOG_OFFSET

    @cached_property
    def log_offset_base(self) -> Array:
        """The logarithm of `offset_base`."""
        return np.log(self.offset_base)

    @cached_property
    def log_mean(self) -> Array:
        """The target season's mean of log AOT."""
        return self.seasonal_sums[SeasonalTerm.LOGS] / self.sample_count

    @cached_property
    def log_std(self) -> Array:
        """The target season's standard deviation of log AOT, shrunk toward `broad_variance`."""
        sums = self.seasonal_sums
        squared_deviations = clip_below(
            sums[SeasonalTerm.LOG_SQUARES] - sums[SeasonalTerm.LOGS] * self.log_mean, 0
        )
        degrees_of_freedom = clip_below(self.sample_count - 1, 0)
        prior = _PRIOR_LOG_STD_WEIGHT * self.broad_variance
        variance = (squared_deviations + prior) / (degrees_of_freedom + _PRIOR_LOG_STD_WEIGHT)
        return np.sqrt(variance + _MIN_LOG_VARIANCE)

    @cached_property
    def broad_variance(self) -> Array:
        """The mean square of the bounded log anomalies under BROAD_KERNEL."""
        squares = self.broad_sums[SeasonalTerm.LAG_SQUARES] + np.float32(_PRIOR_LOG_STD**2)
        return squares / (self.broad_sums[SeasonalTerm.COUNT] + 1)

    @cached_property
    def log_moments(self) -> tuple[Array, Array]:
        """The mean and the variance of log AOT within about two weeks of the target date."""
        return shrink_moments(
            self.narrow_sums[SeasonalTerm.COUNT],
            self.narrow_sums[SeasonalTerm.LOGS],
            self.narrow_sums[SeasonalTerm.LOG_SQUARES],
            prior_mean=self.log_mean,
            prior_variance=self.log_std**2,
        )

    @cached_property
    def persistence(self) -> Array:
        """The last observed value, at every lead."""
        return np.broadcast_to(self.last_value, self.forecast_shape)

    @cached_property
    def lag1_autocorrelation(self) -> Array:
        """The autocorrelation of the anomalies around each cell, in the issue period's season."""
        products, squares = self.select_cells(self.context.lag_sums)
        prior = _PRIOR_AUTOCORRELATION * _PRIOR_AUTOCORRELATION_WEIGHT
        return (products + prior) / (squares + _PRIOR_AUTOCORRELATION_WEIGHT)

    @cached_property
    def moving_log_anomalies(self) -> Array:
        """Moving means of the log anomalies on (half-life, issue, cell). A gap pulls them to 0."""
        count = self.moving_sums[MovingTerm.COUNT] + _PRIOR_MOVING_MEAN_WEIGHT
        return self.moving_sums[MovingTerm.LOG_ANOMALIES] / count

    @cached_property
    def log_moving_means(self) -> Array:
        """Logarithms of moving means of AOT on (half-life, issue, cell).

        In a gap the means tend to the base of the first lead.
        """
        total = self.moving_sums[MovingTerm.VALUES] + _PRIOR_MOVING_MEAN_WEIGHT * self.base[0]
        return to_log_aot(total / (self.moving_sums[MovingTerm.COUNT] + _PRIOR_MOVING_MEAN_WEIGHT))

    @cached_property
    def neighbourhood_means(self) -> Array:
        """The last frame's smoothed fields, on (Neighbourhood, SmoothedField, issue, cell)."""
        return self.select_cells(self.context.smoothed_fields[:, :, :, -1])

    def _compute_span_sums(
        self, statistics: RunningStatistics, block: FrameBlock
    ) -> list[Array] | None:
        span = statistics.span
        if span == 1:
            return None
        last_periods_of_steps = self.target_periods[span - 1 :: span]
        query = SeasonalQuery(
            self.cadence, block.periods, self.issue_periods, last_periods_of_steps
        )
        sums = statistics.span_sums.compute_at(
            query, block.span_terms, {_NARROW_KERNEL: tuple(SpanTerm)}, self.cells
        )[_NARROW_KERNEL]
        return [sums[term] for term in SpanTerm]

    def _find_forecastable(
        self,
        statistics: RunningStatistics,
        block: FrameBlock,
        query: SeasonalQuery,
        seasonal_sums: dict[SeasonalKernel, dict[int, Array]],
    ) -> Array:
        """Return a boolean mask on (lead, issue, cell).

        A season is not forecast from others that are months away. Nor is a cell that is missing
        in that season too regularly for random gaps, as in polar night.
        """
        count = SeasonalTerm.COUNT
        kernels = (_NARROW_KERNEL, _TWO_MONTH_KERNEL, _ALL_YEAR_KERNEL)
        frame_sums = statistics.climatology.frame_counts.compute_at(
            query, block.frame_count_terms, dict.fromkeys(kernels, (count,)), ALL_CELLS
        )
        frame_counts = {kernel: sums[count] for kernel, sums in frame_sums.items()}
        cell_counts = {kernel: sums[count] for kernel, sums in seasonal_sums.items()}
        is_forecastable = (frame_counts[_TWO_MONTH_KERNEL] > 0) & (
            cell_counts[_THREE_MONTH_KERNEL] > 0
        )

        months_per_period = np.float32(12 / self.cadence.periods_per_year)
        year_count = frame_counts[_NARROW_KERNEL] * months_per_period
        if year_count.max() > _MIN_YEARS_FOR_GAP_TEST:
            coverage = cell_counts[_ALL_YEAR_KERNEL] / (frame_counts[_ALL_YEAR_KERNEL] + _EPSILON)
            gap_rate = (1 - coverage).clip(_MIN_GAP_RATE)
            may_be_random = year_count * np.log(gap_rate) > _SYSTEMATIC_GAP_LOG_PROBABILITY
            is_forecastable &= may_be_random | (cell_counts[_NARROW_KERNEL] > 0)
        return is_forecastable


def shrink_moments(
    count: Array, total: Array, squares: Array, prior_mean: Array, prior_variance: Array
) -> tuple[Array, Array]:
    """Return a sample's mean and variance, shrunk toward the priors where the sample is small.

    Args:
        count: The size of the sample, which may be fractional.
        total: The sum of its values.
        squares: The sum of their squares.
        prior_mean: The mean of an empty sample.
        prior_variance: The variance of an empty sample.
    """
    sample_mean = total / (count + _EPSILON)
    squared_deviations = clip_below(squares - total * sample_mean, 0)
    degrees_of_freedom = clip_below(count - 1, 0)
    mean = (total + _PRIOR_MEAN_WEIGHT * prior_mean) / (count + _PRIOR_MEAN_WEIGHT)
    variance = (squared_deviations + _PRIOR_VARIANCE_WEIGHT * prior_variance) / (
        degrees_of_freedom + _PRIOR_VARIANCE_WEIGHT
    )
    return mean, variance
