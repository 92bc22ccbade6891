"""Baseline forecasters, each the seasonal base plus a weighted sum of named predictors.

To add a predictor, write a function and enter it in `_REGRESSION_PREDICTORS`. Calibration then fits
its weight, both for the `regression` baseline and for the correction of a network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from aerosolcast.features.array_ops import Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.network_features import CANDIDATE_FEATURES
from aerosolcast.features.spatial_context import Neighbourhood, SmoothedField
from aerosolcast.models.forecaster import Forecaster, RawForecast

# A predictor is a departure from the base, in AOT. It broadcasts to (lead, issue, cell).
type Predictor = Callable[[CellFeatures], Array]

_ANOMALY_LIMIT_IN_BASES = 3
# A thick plume lasts for days and says nothing of later months, so its decay is raised to this.
_UNBOUNDED_ANOMALY_DECAY_POWER = 6


def compute_persistence_departure(features: CellFeatures) -> Array:
    """Return the last observed value minus the base."""
    return features.persistence - features.base


def compute_normal_departure(features: CellFeatures) -> Array:
    """Return the climatological mean minus the base."""
    return features.normal - features.base


def get_last_anomaly(features: CellFeatures) -> Array:
    """Return the last observed anomaly."""
    return features.last_anomaly


def compute_unbounded_anomaly(features: CellFeatures) -> Array:
    """Return the last anomaly at its full size, decaying quickly with the lead."""
    return features.last_anomaly * _compute_lead_decay(features) ** _UNBOUNDED_ANOMALY_DECAY_POWER


def compute_bounded_anomaly(features: CellFeatures) -> Array:
    """Return the cell's last anomaly, bounded and decaying with the lead."""
    return _bound_and_decay(features.last_anomaly, features)


def compute_bounded_local_anomaly(features: CellFeatures, neighbourhood: Neighbourhood) -> Array:
    """Return the last frame's mean anomaly in `neighbourhood`, bounded and decaying."""
    anomaly = features.neighbourhood_means[neighbourhood, SmoothedField.ANOMALY]
    return _bound_and_decay(anomaly, features)


def compute_autoregressive_anomaly(features: CellFeatures) -> Array:
    """Return the most recent anomalies times the local lag-1 autocorrelation."""
    recent_anomaly = np.tanh(features.moving_log_anomalies[0])
    persisting_anomaly = features.lag1_autocorrelation * recent_anomaly
    return persisting_anomaly * _compute_lead_decay(features) * features.offset_base


def compute_candidate_departure(features: CellFeatures, name: str, decays: bool) -> Array:
    """Convert the candidate feature `name` from a log ratio to a bounded departure."""
    relative_departure = np.tanh(CANDIDATE_FEATURES[name](features))
    if decays:
        relative_departure = relative_departure * _compute_lead_decay(features)
    return relative_departure * features.offset_base


def _bound_and_decay(anomaly: Array, features: CellFeatures) -> Array:
    """Apply a soft limit, which changes little up to the size of the base, and the lead decay."""
    limit = _ANOMALY_LIMIT_IN_BASES * features.offset_base
    return np.tanh(anomaly / limit) * limit * _compute_lead_decay(features)


def _compute_lead_decay(features: CellFeatures) -> Array:
    """Return 1 / (1 + lead in months), on (lead, 1, 1).

    The last frame says less about later months. Under a ridge penalty, a smaller predictor needs
    more evidence to take effect.
    """
    lead_months = features.leads * 12 / features.cadence.periods_per_year
    return (1 / (1 + lead_months)).astype(np.float32)[:, None, None]


_SLOW_CANDIDATES = ("geometric_mean", "narrow_season", "broad_season", "recent_years", "anomaly_32")
_FAST_CANDIDATES = ("anomaly_0.5", "anomaly_2", "anomaly_8", "level_8", "anomaly_within_10")

_REGRESSION_PREDICTORS: dict[str, Predictor] = {
    "soft_anomaly": compute_bounded_anomaly,
    "anomaly_nearby": partial(compute_bounded_local_anomaly, neighbourhood=Neighbourhood.RADIUS_1),
    "anomaly_around": partial(compute_bounded_local_anomaly, neighbourhood=Neighbourhood.RADIUS_3),
    "autoregressive_anomaly": compute_autoregressive_anomaly,
    **{
        name: partial(compute_candidate_departure, name=name, decays=name in _FAST_CANDIDATES)
        for name in (*_SLOW_CANDIDATES, *_FAST_CANDIDATES)
    },
}
PREDICTORS: dict[str, Predictor] = {
    "last_value": compute_persistence_departure,
    "normal": compute_normal_departure,
    "last_anomaly": get_last_anomaly,
    "unbounded_anomaly": compute_unbounded_anomaly,
    **_REGRESSION_PREDICTORS,
}


@dataclass(repr=False)
class Baseline(Forecaster):
    """A linear combination of PREDICTORS, which post-processing adds to the base.

    Attributes:
        name: The name that selects it.
        fixed_predictor: A predictor whose weight is 1.
        fitted_predictors: Predictors whose weights calibration fits by ridge regression.
    """

    name: str
    fixed_predictor: str | None = None
    fitted_predictors: tuple[str, ...] = ()

    def predict(self, features: CellFeatures) -> RawForecast:
        """Return the base alone, with the season's quantiles."""
        return RawForecast.from_mean(features.base, features)


REGRESSION = Baseline("regression", fitted_predictors=tuple(_REGRESSION_PREDICTORS))
# Damped persistence to blend a network with. Unlike `damped` it starts from the base, not from the
# normal, so one outlier cannot bias it.
DAMPED_ANOMALY = Baseline("damped anomaly", fitted_predictors=("unbounded_anomaly",))
BASELINES = {
    baseline.name: baseline
    for baseline in (
        Baseline("persistence", fixed_predictor="last_value"),
        Baseline("climatology", fixed_predictor="normal"),
        Baseline("damped", fixed_predictor="normal", fitted_predictors=("last_anomaly",)),
        REGRESSION,
    )
}
REFERENCE_FORECASTERS = (BASELINES["persistence"], BASELINES["climatology"])
