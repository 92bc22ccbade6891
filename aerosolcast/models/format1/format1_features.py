"""The inputs of the default network of format 1: the seasonal base, and anomalies from it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from aerosolcast.features.array_ops import LOG_OFFSET, Array, fill_nan, to_log_aot
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.features.seasons import DAYS_PER_YEAR, get_season_index
from aerosolcast.models.format1.format1_statistics import Format1Statistics, Format1Term


class _Gaussian(NamedTuple):
    height: float
    std_days: float


type _Kernel = tuple[_Gaussian, ...]  # Their sum, over the time of year.

# The low, wide Gaussians dominate where a season was never observed.
_BASE_KERNEL = (_Gaussian(1.0, 14.0), _Gaussian(0.004, 45.0), _Gaussian(1e-5, 400.0))
_BROAD_KERNEL = (_Gaussian(1.0, 30.0), _Gaussian(0.01, 400.0))

# The prior standard deviation is a fraction of the mean plus a floor. Its weight is in frames.
_PRIOR_STD_FRACTION = 0.3
_PRIOR_STD_FLOOR = 0.004
_PRIOR_STD_WEIGHT = 2.0
_PRIOR_AUTOCORRELATION = 0.25
_PRIOR_AUTOCORRELATION_WEIGHT = 0.1

_NEAR_RADIUS = 1
_FAR_RADIUS = 4
_EPSILON = np.float32(1e-9)
_DEPARTURE_GAINS = np.array([6, 4, 2, 2, 4], np.float32).reshape(-1, 1, 1, 1, 1)

# Seasonal statistics are computed for the window's frames and then for the leads.
_WINDOW = slice(None, WINDOW_LENGTH)
_LEADS = slice(WINDOW_LENGTH, None)


class Format1Features:
    """Arrays on (tile, row, col), most after a leading axis of leads or of window frames.

    Values are finite everywhere, and arbitrary where a cell cannot be forecast.
    """

    def __init__(self, statistics: Format1Statistics, lead_count: int) -> None:
        self.cadence = statistics.cadence
        self._statistics = statistics
        self._sums = statistics.sums
        periods = statistics.issue_period + np.arange(-WINDOW_LENGTH, lead_count)
        self._seasons = get_season_index(self.cadence, periods)
        self._target_seasons = self._seasons[_LEADS]

    @cached_property
    def window(self) -> Array:
        """The last ten frames, oldest first, and NaN in a gap."""
        return np.stack(self._statistics.window)

    @cached_property
    def observed_mask(self) -> Array:
        """1 where the window is observed, and 0 in a gap."""
        return np.isfinite(self.window).astype(np.float32)

    @cached_property
    def sample_count(self) -> Array:
        """The kernel-weighted number of observations of the target season."""
        return self._base_sums[Format1Term.COUNT][_LEADS]

    @cached_property
    def base(self) -> Array:
        """The target season's mean, smoothed with the neighbouring seasons."""
        return self._base_sums[Format1Term.VALUES][_LEADS] / (self.sample_count + _EPSILON)

    @cached_property
    def seasonal_mean(self) -> Array:
        """The target season's unsmoothed mean, or the base if that season was never observed."""
        is_observed = self._sums[Format1Term.COUNT][self._target_seasons] > 0
        return np.where(is_observed, self._means_by_season[self._target_seasons], self.base)

    @cached_property
    def persistence(self) -> Array:
        """The last observed value, or the base if there is none."""
        last_value = self._statistics.last_value
        return np.where(np.isnan(last_value), self.base, last_value)

    @cached_property
    def std(self) -> Array:
        """The target season's standard deviation, which is the unit of the network's outputs."""
        return self._stds[_LEADS]

    @cached_property
    def window_std(self) -> Array:
        """The standard deviation of the season of each frame of the window."""
        return self._stds[_WINDOW]

    @cached_property
    def anomalies(self) -> Array:
        """The window minus its base, and 0 in a gap."""
        return self._subtract_seasonal_mean(fill_nan(self.window), Format1Term.VALUES)

    @cached_property
    def log_anomalies(self) -> Array:
        """The log ratio of the window to its seasons' geometric mean, and 0 in a gap."""
        return self._subtract_seasonal_mean(to_log_aot(fill_nan(self.window)), Format1Term.LOGS)

    @cached_property
    def bounded_anomalies(self) -> Array:
        """The log anomalies, bounded to (-1, 1), since extreme events rarely last."""
        return np.tanh(2 * self.log_anomalies)

    @cached_property
    def lag1_autocorrelation(self) -> Array:
        """The autocorrelation of the anomalies around each cell, in the first lead's season."""
        terms = Format1Term.LAG_PRODUCTS, Format1Term.LAG_SQUARES
        products, squares = self._smooth_terms(_BROAD_KERNEL, self._target_seasons[:1], *terms)
        return _compute_local_mean(
            products[0] + _PRIOR_AUTOCORRELATION * _PRIOR_AUTOCORRELATION_WEIGHT,
            squares[0] + _PRIOR_AUTOCORRELATION_WEIGHT,
            _NEAR_RADIUS,
            prior_weight=0,
        )

    @cached_property
    def damped_anomaly(self) -> Array:
        """The last anomaly times the autocorrelation, in AOT."""
        log_anomaly = self.log_anomalies[-1].clip(-2, 2)
        return self.lag1_autocorrelation * log_anomaly * (self.base + LOG_OFFSET)

    @cached_property
    def departures(self) -> Array:
        """Other estimates of the target season minus the base, on (estimate, lead, ...).

        They are its unsmoothed mean, its geometric mean, its mean over recent years, the mean of a
        broader season, and the base with the seasonal cycle of the neighbouring cells.
        """
        offset_base = self.base + LOG_OFFSET
        log_mean = self._base_sums[Format1Term.LOGS][_LEADS] / (self.sample_count + _EPSILON)
        recent_count, recent_logs = self._sums[Format1Term.RECENT_COUNT :, self._target_seasons]
        recent_anomaly = (recent_logs - recent_count * log_mean) / (recent_count + 1)
        broad_mean = self._broad_means[_LEADS]
        cycle = to_log_aot(self.base) - to_log_aot(broad_mean)
        has_samples = (self.sample_count > 0).astype(np.float32)
        local_cycle = _compute_local_mean(cycle, has_samples, _NEAR_RADIUS)
        return np.stack(
            [
                self.seasonal_mean - self.base,
                np.exp(log_mean) - offset_base,
                recent_anomaly * offset_base,
                broad_mean - self.base,
                (local_cycle - cycle) * offset_base,
            ]
        )

    @cached_property
    def trend(self) -> Array:
        """The mean anomaly of recent years over all seasons, in AOT."""
        recent_counts = self._sums[Format1Term.RECENT_COUNT]
        log_means = self._sums[Format1Term.LOGS] / (self._sums[Format1Term.COUNT] + _EPSILON)
        expected_sum = np.einsum("s...,s...->...", recent_counts, log_means)
        observed_sum = self._sums[Format1Term.RECENT_LOGS].sum(axis=0)
        log_anomaly = (observed_sum - expected_sum) / (recent_counts.sum(axis=0) + 4)
        return log_anomaly * (self.base + LOG_OFFSET)

    @cached_property
    def anomaly_summaries(self) -> Array:
        """Summaries of the bounded anomalies, the same at every lead, on (summary, ...)."""
        anomalies, mask = self.bounded_anomalies, self.observed_mask
        local_means = [
            _compute_local_mean(anomalies[-1], mask[-1], radius)
            for radius in (_NEAR_RADIUS, _FAR_RADIUS)
        ]
        time_means = [
            anomalies[-frame_count:].sum(axis=0) / (mask[-frame_count:].sum(axis=0) + 0.5)
            for frame_count in (4, WINDOW_LENGTH)
        ]
        latest = [anomalies[-1], anomalies[-1].clip(0), anomalies[-2]]
        return 2 * np.stack([*latest, *local_means, *time_means])

    def _subtract_seasonal_mean(self, values: Array, term: Format1Term) -> Array:
        """Subtract from each frame a mean that leaves it out, as the base leaves out the target."""
        count = self._base_sums[Format1Term.COUNT][_WINDOW]
        total = self._base_sums[term][_WINDOW]
        frame_weight = np.float32(sum(gaussian.height for gaussian in _BASE_KERNEL))
        other_count = count - self.observed_mask * frame_weight
        return np.divide((values * count - total) * self.observed_mask, other_count.clip(2e-3))

    @cached_property
    def _means_by_season(self) -> Array:
        return self._sums[Format1Term.VALUES] / (self._sums[Format1Term.COUNT] + _EPSILON)

    @cached_property
    def _base_sums(self) -> dict[Format1Term, Array]:
        terms = Format1Term.COUNT, Format1Term.VALUES, Format1Term.LOGS
        sums = self._smooth_terms(_BASE_KERNEL, self._seasons, *terms)
        return dict(zip(terms, sums, strict=True))

    @cached_property
    def _broad_means(self) -> Array:
        terms = Format1Term.COUNT, Format1Term.VALUES
        count, total = self._smooth_terms(_BROAD_KERNEL, self._seasons, *terms)
        return total / (count + _EPSILON)

    @cached_property
    def _stds(self) -> Array:
        """The pooled standard deviation within the nearby seasons, shrunk toward a prior."""
        sums = self._sums
        weights = self._compute_weights(_BROAD_KERNEL, self._seasons)
        season_freedom = np.maximum(sums[Format1Term.COUNT] - 1, 0)
        season_squares = (
            sums[Format1Term.SQUARES] - sums[Format1Term.VALUES] * self._means_by_season
        )
        degrees_of_freedom = np.tensordot(weights, season_freedom, axes=1)
        squared_deviations = np.maximum(np.tensordot(weights, season_squares, axes=1), 0)
        prior_std = _PRIOR_STD_FRACTION * np.abs(self._broad_means) + _PRIOR_STD_FLOOR
        total = squared_deviations + _PRIOR_STD_WEIGHT * prior_std**2
        return np.sqrt(total / (degrees_of_freedom + _PRIOR_STD_WEIGHT))

    def _smooth_terms(
        self, kernel: _Kernel, seasons: np.ndarray, *terms: Format1Term
    ) -> list[Array]:
        """Return each term's sums, with `kernel` centred on each of `seasons`."""
        weights = self._compute_weights(kernel, seasons)
        return [np.tensordot(weights, self._sums[term], axes=1) for term in terms]

    def _compute_weights(self, kernel: _Kernel, seasons: np.ndarray) -> Array:
        """Return the weights on (each of `seasons`, season of the year)."""
        season_count = self._sums.shape[1]
        half_year = season_count / 2
        offsets = (
            seasons[:, None] - np.arange(season_count) + half_year
        ) % season_count - half_year
        days = offsets * DAYS_PER_YEAR / season_count
        gaussians = [height * np.exp(-0.5 * (days / std_days) ** 2) for height, std_days in kernel]
        return np.asarray(np.sum(gaussians, axis=0, dtype=np.float32))


def build_encoder_inputs(features: Format1Features) -> Array:
    """Return (tile, frame, row, col, channel): standardised and log anomalies, and the mask."""
    standardised = np.tanh(features.anomalies / (3 * features.window_std))
    channels = [3 * standardised, 2 * features.bounded_anomalies, features.observed_mask]
    return np.stack(channels, axis=-1).swapaxes(0, 1)


def build_head_inputs(features: Format1Features, leads: np.ndarray) -> Array:
    """Return (lead, tile, row, col, channel), for `leads` counted from 0."""
    std, base = features.std[leads], features.base[leads]
    anomalies, mask = features.anomalies, features.observed_mask
    days_per_period = np.float32(DAYS_PER_YEAR / features.cadence.periods_per_year)
    periods_ahead = (leads + 1).astype(np.float32).reshape(-1, 1, 1, 1)
    channels = (
        # Other estimates of the target.
        *(_DEPARTURE_GAINS * features.departures[:, leads] / std),
        3 * features.trend[leads] / std,
        2 * features.damped_anomaly[leads] / std,
        # Recent anomalies.
        *features.anomaly_summaries,
        _get_last_observed(anomalies, mask) / std,
        _compute_local_mean(anomalies[-1], mask[-1], _NEAR_RADIUS) / std,
        _compute_local_mean(anomalies[-1], mask[-1], _FAR_RADIUS) / std,
        _compute_local_mean(anomalies[-3:].mean(axis=0), mask[-3:].mean(axis=0), radius=2) / std,
        3 * _compute_local_mean(np.sign(anomalies[-1]), mask[-1], _FAR_RADIUS),
        np.arcsinh((features.persistence[leads] - base) / std),
        # The season's statistics.
        np.log(std / (np.abs(base) + 0.01)) + 1.2,
        np.log(np.abs(base) + 0.01) / 2 + 1,
        np.log(features.window_std[-1] / std),
        2 / (features.sample_count[leads] + 1),
        4 * features.lag1_autocorrelation - 1,
        # Gaps, and the lead time.
        mask[-1],
        mask.sum(axis=0) / WINDOW_LENGTH,
        1 / periods_ahead,
        np.exp(-periods_ahead * days_per_period / 120),
        np.log(days_per_period / 30) / 3,
    )
    return np.stack(np.broadcast_arrays(*channels), axis=-1, dtype=np.float32)


def _compute_local_mean(
    weighted_values: Array, weights: Array, radius: int, prior_weight: float = 0.02
) -> Array:
    """Return the weighted mean in a square around each cell, shrunk toward 0.

    Args:
        weighted_values: The values times `weights`, so 0 in a gap.
        weights: Each cell's weight.
        radius: The square reaches this many cells to each side.
        prior_weight: The weight of the value 0, for each cell of the square.
    """
    *leading_shape, row_count, column_count = weighted_values.shape
    side = 2 * radius + 1
    padded = np.zeros(
        (2, *leading_shape, row_count + side - 1, column_count + side - 1), np.float32
    )
    padded[..., radius:-radius, radius:-radius] = weighted_values, weights
    row_sums = np.add.reduce([padded[..., shift : shift + row_count, :] for shift in range(side)])
    total, weight = np.add.reduce(
        [row_sums[..., shift : shift + column_count] for shift in range(side)]
    )
    return total / (weight + np.float32(prior_weight * side**2))


def _get_last_observed(anomalies: Array, observed_mask: Array) -> Array:
    """Return each cell's last observed anomaly in the window, or 0."""
    last_anomaly = anomalies[0]
    for anomaly, mask in zip(anomalies[1:], observed_mask[1:], strict=True):
        last_anomaly = anomaly + last_anomaly * (1 - mask)
    return last_anomaly
