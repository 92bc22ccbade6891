"""The default network's features, by name.

All are location-independent, so the same weights suit any record. Their constant factors and
offsets only scale them to order 1.

To add a feature, write a function and enter it in one of the tables at the end of this module.
Newly trained networks then take it. A stored model lists the names that it takes, and is given only
those. So a definition never changes: a new definition gets a new name. tests/models/pinned.json
holds each feature's values.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from aerosolcast.features import motion
from aerosolcast.features.array_ops import (
    LOG_OFFSET,
    Array,
    clip_below,
    downsample_2x,
    get_coarse_shape,
    to_log_aot,
)
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.climatology import RecentTerm, SeasonalTerm
from aerosolcast.features.frame_block import MovingTerm, WindowField
from aerosolcast.features.running_statistics import HALF_LIVES
from aerosolcast.features.seasons import DAYS_PER_YEAR
from aerosolcast.features.spatial_context import (
    SMOOTHED_FRAME_COUNT,
    Neighbourhood,
    SmoothedField,
    SpatialContext,
)

type CellFeature = Callable[[CellFeatures], Array | float]
type FieldFeature = Callable[[SpatialContext], Array]

ENCODER_FRAME_COUNT = 6  # The number of latest frames that the ConvLSTM reads.


# Frame and drift features


def compute_frame_motion(context: SpatialContext) -> Array:
    """Return each frame's correlations with the displaced previous frame."""
    if context.motion_sums is None:
        return _create_zero_correlations(context, ENCODER_FRAME_COUNT)
    products = context.get_window_field(WindowField.MOTION_PRODUCTS, ENCODER_FRAME_COUNT)
    return motion.compute_correlations(np.moveaxis(products, 2, 0), energy_floor=0.02)


def compute_frame_anomaly(context: SpatialContext) -> Array:
    """Return each frame's bounded log anomaly."""
    return 2 * np.tanh(_coarsen_window_field(context, WindowField.LOG_ANOMALIES))


def compute_frame_value(context: SpatialContext) -> Array:
    """Return the square root of each frame's AOT, up to an AOT of 4."""
    return np.sqrt(_coarsen_window_field(context, WindowField.VALUES).clip(0, 4)) * 2


def compute_frame_observed_fraction(context: SpatialContext) -> Array:
    """Return the fraction of each coarse cell that was observed."""
    return _coarsen_window_field(context, WindowField.OBSERVED_MASK)


def compute_frame_roughness(context: SpatialContext) -> Array:
    """Return the log variance of the anomalies within 2×2 cells, which retrieval noise raises."""
    anomalies = context.get_window_field(WindowField.LOG_ANOMALIES, ENCODER_FRAME_COUNT)
    observed_mask = context.get_window_field(WindowField.OBSERVED_MASK, ENCODER_FRAME_COUNT)
    mean_square = downsample_2x(anomalies**2)
    mean = downsample_2x(anomalies)
    observed_fraction = downsample_2x(observed_mask)
    squared_deviations = downsample_2x(mean_square - mean**2 / clip_below(observed_fraction, 0.25))
    variance = squared_deviations / (downsample_2x(observed_fraction) + 0.01)
    return np.log(clip_below(variance, 0) + 1e-3)[None] / 3 + 1.5


def compute_drift(context: SpatialContext) -> Array:
    """Return the motion correlations of the season over the whole record, as one frame."""
    if context.motion_sums is None:
        return _create_zero_correlations(context, frame_count=1)
    return 2 * motion.compute_correlations(context.motion_sums[:, :, None], energy_floor=0.1)


def _coarsen_window_field(context: SpatialContext, field: WindowField) -> Array:
    """Return the encoder's frames of `field` on the coarse grid, as one channel."""
    frames = context.get_window_field(field, ENCODER_FRAME_COUNT)
    return downsample_2x(downsample_2x(frames))[None]


def _create_zero_correlations(context: SpatialContext, frame_count: int) -> Array:
    leading_shape = (motion.CORRELATION_COUNT, len(context.issue_periods), frame_count)
    return np.zeros((*leading_shape, *get_coarse_shape(context.tile_shape)), np.float32)


# Attention features


def get_anomaly_field(context: SpatialContext, neighbourhood: Neighbourhood) -> Array:
    """Return AOT minus the base, averaged over `neighbourhood`."""
    return context.smoothed_fields[neighbourhood, SmoothedField.ANOMALY]


def compute_base_field(context: SpatialContext) -> Array:
    """Return the base plus LOG_OFFSET."""
    base = context.get_window_field(WindowField.BASE, SMOOTHED_FRAME_COUNT)
    return clip_below(base, 0) + LOG_OFFSET


def get_log_anomaly_field(context: SpatialContext) -> Array:
    """Return the log anomaly, averaged over 3×3 cells."""
    return context.smoothed_fields[Neighbourhood.RADIUS_1, SmoothedField.LOG_ANOMALY]


def get_observed_fraction_field(context: SpatialContext) -> Array:
    """Return the fraction of 3×3 cells that was observed."""
    return context.smoothed_fields[Neighbourhood.RADIUS_1, SmoothedField.OBSERVED_FRACTION]


# Candidate features


def compute_geometric_mean(features: CellFeatures) -> Array:
    """Return the season's geometric mean."""
    return features.log_mean - features.log_offset_base


def compute_narrow_season(features: CellFeatures) -> Array:
    """Return the mean log anomaly of a narrower season, shrunk toward 0."""
    count = features.narrow_sums[SeasonalTerm.COUNT]
    return (features.narrow_sums[SeasonalTerm.LOGS] - count * features.log_mean) / (count + 0.5)


def compute_broad_season(features: CellFeatures) -> Array:
    """Return the base of a broader season."""
    sums = features.broad_sums
    broad_base = sums[SeasonalTerm.CAPPED_VALUES] / (sums[SeasonalTerm.COUNT] + 1e-12)
    return to_log_aot(broad_base) - features.log_offset_base


def compute_recent_years(features: CellFeatures) -> Array:
    """Return the season's mean log anomaly over recent years, shrunk toward 0."""
    sums = features.recent_sums
    return sums[RecentTerm.LOG_ANOMALIES] / (sums[RecentTerm.COUNT] + 1)


def get_moving_anomaly(features: CellFeatures, half_life: float) -> Array:
    """Return the exponential moving mean of the log anomalies."""
    return features.moving_log_anomalies[HALF_LIVES.index(half_life)]


def compute_moving_level(features: CellFeatures, half_life: float) -> Array:
    """Return the exponential moving mean of AOT."""
    return features.log_moving_means[HALF_LIVES.index(half_life)] - features.log_offset_base


def compute_last_anomaly_ratio(features: CellFeatures) -> Array:
    """Return the base plus the cell's last anomaly."""
    return _to_log_ratio(features.last_anomaly, features)


def compute_local_anomaly_ratio(features: CellFeatures, neighbourhood: Neighbourhood) -> Array:
    """Return the base plus the last frame's mean anomaly in `neighbourhood`."""
    anomaly = features.neighbourhood_means[neighbourhood, SmoothedField.ANOMALY]
    return _to_log_ratio(anomaly, features)


def get_local_log_anomaly(features: CellFeatures, neighbourhood: Neighbourhood) -> Array:
    """Return the last frame's mean log anomaly in `neighbourhood`."""
    return features.neighbourhood_means[neighbourhood, SmoothedField.LOG_ANOMALY]


def _to_log_ratio(anomaly: Array, features: CellFeatures) -> Array:
    """Return the log ratio of the base plus `anomaly` to the base, for a ratio of at least 0.2."""
    return np.log(clip_below(1 + anomaly / features.offset_base, 0.2))


# Context features


def compute_log_base(features: CellFeatures) -> Array:
    """Return the logarithm of the base."""
    return features.log_offset_base / 2 + 1


def compute_seasonal_spread(features: CellFeatures) -> Array:
    """Return the logarithm of the season's standard deviation of log AOT."""
    return np.log(features.log_std) + 1.2


def compute_broad_spread(features: CellFeatures) -> Array:
    """Return the log RMS of a broader season's anomalies."""
    return np.log(features.broad_variance) / 2 + 1.2


def compute_moving_spread(features: CellFeatures, half_life: float) -> Array:
    """Return the log RMS of the recent anomalies."""
    sums = _get_moving_sums(features, half_life)
    variance = (sums[MovingTerm.ANOMALY_SQUARES] + 0.03) / (sums[MovingTerm.COUNT] + 0.3)
    return np.log(variance) / 2 + 1.2


def compute_moving_autocorrelation(features: CellFeatures, half_life: float) -> Array:
    """Return the lag-1 autocorrelation of the recent anomalies."""
    sums = _get_moving_sums(features, half_life)
    return 3 * sums[MovingTerm.LAG_PRODUCTS] / (sums[MovingTerm.ANOMALY_SQUARES] + 0.3) - 1


def compute_seasonal_autocorrelation(features: CellFeatures) -> Array:
    """Return the lag-1 autocorrelation of the season's anomalies."""
    return 4 * features.lag1_autocorrelation - 1


def compute_sparse_season(features: CellFeatures) -> Array:
    """Return a value that falls to 0 as the season's number of observations grows."""
    return 2 / (features.sample_count + 1)


def compute_unobserved_season(features: CellFeatures) -> Array:
    """Return a value that is 1 if not even a broader season was observed, and otherwise small."""
    return 0.3 / (features.broad_sums[SeasonalTerm.COUNT] + 0.3)


def compute_short_record(features: CellFeatures) -> Array:
    """Return a value that falls to 0 as the season's number of observed months grows."""
    months_per_period = min(_get_days_per_period(features), 30) / 30
    return 2 / (features.sample_count * months_per_period + 1)


def compute_moving_observed_fraction(features: CellFeatures, half_life: float) -> Array:
    """Return the fraction of the recent frames in which the cell was observed."""
    count = _get_moving_sums(features, half_life)[MovingTerm.COUNT]
    smoothing_factor = 1 - 0.5 ** (1 / half_life)
    return 2 * count * smoothing_factor - 1


def compute_local_observed_fraction(features: CellFeatures) -> Array:
    """Return the fraction of 7×7 cells that the last frame observed."""
    means = features.neighbourhood_means[Neighbourhood.RADIUS_3]
    return 2 * means[SmoothedField.OBSERVED_FRACTION] - 1


def compute_site_indicator(features: CellFeatures) -> float:
    """Return 1 for sites, which have no neighbours, and 0 for a grid."""
    return float(features.tile_shape[-2:] == (1, 1))


def compute_inverse_lead(features: CellFeatures) -> Array:
    """Return a value that is 1 at the first lead, and falls toward -1."""
    return 2 / _count_periods_ahead(features) - 1


def compute_log_lead_days(features: CellFeatures) -> Array:
    """Return the logarithm of the lead time in days."""
    return np.log(_count_periods_ahead(features) * _get_days_per_period(features) / 10) / 3


def compute_log_period_days(features: CellFeatures) -> float:
    """Return the logarithm of a period's length in days."""
    return np.log(_get_days_per_period(features) / 8) / 2


def _get_moving_sums(features: CellFeatures, half_life: float) -> Array:
    """Return the sums on (MovingTerm, issue, cell) for one of HALF_LIVES."""
    return features.moving_sums[:, HALF_LIVES.index(half_life)]


def _get_days_per_period(features: CellFeatures) -> float:
    return DAYS_PER_YEAR / features.cadence.periods_per_year


def _count_periods_ahead(features: CellFeatures) -> Array:
    """Return the leads counted from 1, on (lead, 1, 1)."""
    return (features.leads + 1).astype(np.float32)[:, None, None]


# The encoder's inputs, on (channel, issue, frame, tile, row, col) of the coarse grid. Each has one
# channel, unless CHANNEL_COUNTS lists it. Training mirrors images and permutes the motion channels
# to match, so those come first in both tables.
FRAME_FEATURES: dict[str, FieldFeature] = {
    "frame_motion": compute_frame_motion,
    "frame_anomaly": compute_frame_anomaly,
    "frame_value": compute_frame_value,
    "frame_observed": compute_frame_observed_fraction,
    "frame_roughness": compute_frame_roughness,
}
DRIFT_FEATURES: dict[str, FieldFeature] = {"drift": compute_drift}
CHANNEL_COUNTS = {"frame_motion": motion.CORRELATION_COUNT, "drift": motion.CORRELATION_COUNT}

# What attention samples upwind of each cell, on (issue, frame, tile, row, col) for two frames. The
# head gives each of these its own role by position, so a change here needs one in `build_head`.
ATTENTION_FEATURES: dict[str, FieldFeature] = {
    "air_excess": partial(get_anomaly_field, neighbourhood=Neighbourhood.CELL),
    "air_excess_within_1": partial(get_anomaly_field, neighbourhood=Neighbourhood.RADIUS_1),
    "air_excess_within_3": partial(get_anomaly_field, neighbourhood=Neighbourhood.RADIUS_3),
    "air_base": compute_base_field,
    "air_anomaly": get_log_anomaly_field,
    "air_observed": get_observed_fraction_field,
}

# Candidate forecasts, which the head averages. Each is the logarithm of its ratio to the base, and
# broadcasts to (lead, issue, cell).
CANDIDATE_FEATURES: dict[str, CellFeature] = {
    "geometric_mean": compute_geometric_mean,
    "narrow_season": compute_narrow_season,
    "broad_season": compute_broad_season,
    "recent_years": compute_recent_years,
    "anomaly_0.5": partial(get_moving_anomaly, half_life=0.5),
    "anomaly_2": partial(get_moving_anomaly, half_life=2),
    "anomaly_8": partial(get_moving_anomaly, half_life=8),
    "anomaly_32": partial(get_moving_anomaly, half_life=32),
    "anomaly_200": partial(get_moving_anomaly, half_life=200),
    "level_0.5": partial(compute_moving_level, half_life=0.5),
    "level_2": partial(compute_moving_level, half_life=2),
    "level_8": partial(compute_moving_level, half_life=8),
    "level_32": partial(compute_moving_level, half_life=32),
    "last_excess": compute_last_anomaly_ratio,
    "excess_within_1": partial(compute_local_anomaly_ratio, neighbourhood=Neighbourhood.RADIUS_1),
    "excess_within_3": partial(compute_local_anomaly_ratio, neighbourhood=Neighbourhood.RADIUS_3),
    "anomaly_within_1": partial(get_local_log_anomaly, neighbourhood=Neighbourhood.RADIUS_1),
    "anomaly_within_3": partial(get_local_log_anomaly, neighbourhood=Neighbourhood.RADIUS_3),
    "anomaly_within_10": partial(get_local_log_anomaly, neighbourhood=Neighbourhood.RADIUS_10),
}

# What tells the head how to weight the candidates. Each broadcasts to (lead, issue, cell).
CONTEXT_FEATURES: dict[str, CellFeature] = {
    "log_base": compute_log_base,
    "log_spread": compute_seasonal_spread,
    "broad_spread": compute_broad_spread,
    "spread_2": partial(compute_moving_spread, half_life=2),
    "spread_32": partial(compute_moving_spread, half_life=32),
    "memory_32": partial(compute_moving_autocorrelation, half_life=32),
    "memory_200": partial(compute_moving_autocorrelation, half_life=200),
    "seasonal_memory": compute_seasonal_autocorrelation,
    "sparse_season": compute_sparse_season,
    "unseen_season": compute_unobserved_season,
    "young_season": compute_short_record,
    "observed_0.5": partial(compute_moving_observed_fraction, half_life=0.5),
    "observed_8": partial(compute_moving_observed_fraction, half_life=8),
    "observed_within_3": compute_local_observed_fraction,
    "alone": compute_site_indicator,
    "first_lead": compute_inverse_lead,
    "days_ahead": compute_log_lead_days,
    "period_length": compute_log_period_days,
}
