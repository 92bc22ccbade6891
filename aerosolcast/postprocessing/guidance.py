"""Model guidance: a physical model's forecast as an external predictor, corrected for its bias."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.core.layout import Space
from aerosolcast.core.state import State
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.guide_resampling import Guide, open_guide
from aerosolcast.features.array_ops import LOG_OFFSET, Array, fill_nan, sum_neighbours
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.running_sums import ExponentialMovingSums
from aerosolcast.features.seasons import DAYS_PER_YEAR
from aerosolcast.features.tiles import Tiles
from aerosolcast.postprocessing.external_predictors import (
    ExternalPredictor,
    PredictorColumns,
    PredictorFit,
    PredictorInputs,
    PredictorTracker,
)

GUIDE = "guide"
GUIDE_COLUMNS = PredictorColumns(
    name=GUIDE,
    prior_weights={
        "scaled": 0.3,  # The guide times its bias ratio, minus the model's mean.
        "shifted": 0.0,  # The guide plus its bias difference, minus the model's mean.
        "smoothed": 0.0,  # As "scaled", after averaging over 3 × 3 cells.
        "last_anomaly": 0.0,  # For a baseline only: see `GuidanceInputs.compute_columns`.
        "extrapolated": 0.3,  # The last "scaled" increment, decaying beyond the end of the run.
    },
    ridge_penalty=4.0,
)

_BIAS_CORRECTED_COLUMNS = ("scaled", "shifted", "smoothed")
_BIAS_HALF_LIFE_PERIODS = 60.0
_BIAS_PRIOR_PAIR_COUNT = 0.5  # Pairs with no bias, which shrink the estimate from few real ones.
_INCREMENT_DECAY_PER_DAY = 0.6
_MIN_VERIFIED_RUNS = 5  # With fewer, the weights are mostly the prior, and a note says so.


def open_guidance(inputs: Any, space: Space, cadence: Cadence) -> GuidancePredictor | None:
    """Return the predictor for the `guide` option, or None if `inputs` is None."""
    if inputs is None:
        return None
    return GuidancePredictor(open_guide(inputs, space, cadence))


class GuidancePredictor(ExternalPredictor):
    """A guide's runs as an external predictor."""

    columns = GUIDE_COLUMNS

    def __init__(self, guide: Guide) -> None:
        self.guide = guide
        self.first_period = guide.issue_periods.start
        self.paths = guide.sources

    def create_tracker(self, tiles: Tiles, lead_count: int) -> GuideBiasTracker:
        return GuideBiasTracker(self.guide, tiles, lead_count)

    def average_over(self, regions: Footprints) -> GuidancePredictor:
        return GuidancePredictor(RegionalGuide(self.guide, regions))

    def get_attributes(self) -> dict[str, Any]:
        return {"guide": self.guide.name}

    def describe_fit(self, fit: PredictorFit, is_used: bool) -> tuple[dict[str, Any], list[str]]:
        weight = 0.0
        notes = []
        if not is_used:
            notes.append("The guide has no run for these dates and places, so it is not used.")
        else:
            weight = sum(fit.weights[name] for name in _BIAS_CORRECTED_COLUMNS)
            if fit.verified_date_count < _MIN_VERIFIED_RUNS:
                notes.append(
                    f"Only {fit.verified_date_count} earlier run(s) of the guide could be "
                    "verified, so its weight stays near the prior of "
                    f"{self.columns.prior_weights['scaled']}."
                )
        return {"guide_weight": weight, "guide_runs": fit.verified_date_count}, notes


class RegionalGuide(Guide):
    """A guide's means over regions, for forecasting the series of the regions' means."""

    def __init__(self, cell_guide: Guide, regions: Footprints) -> None:
        self.name = cell_guide.name
        self.sources = cell_guide.sources
        self.issue_periods = cell_guide.issue_periods
        self._cell_guide = cell_guide
        self._regions = regions

    def get_period_means(self, issue_period: int, lead_count: int) -> tuple[Array, Array]:
        cell_means, period_shares = self._cell_guide.get_period_means(issue_period, lead_count)
        labelled_means = xr.DataArray(cell_means, dims=("lead", *self._regions.space.dims))
        return self._regions.compute_mean(labelled_means), period_shares


@dataclass(frozen=True)
class GuidanceInputs(PredictorInputs):
    """The guide's values for one task.

    Attributes:
        bias_corrected: (version, lead, issue, cell), in the order of `_BIAS_CORRECTED_COLUMNS`.
    """

    availability: Array
    bias_corrected: Array
    raw_forecast: Array | None = None

    def compute_columns(self, features: CellFeatures, model_mean: Array | None) -> Array:
        """Return the guide's increments over the model's mean, or for a baseline over the base.

        A baseline's increments still hold the anomaly that it forecasts itself. The
        "last_anomaly" column lets the fit subtract what would be counted twice.
        """
        is_baseline = model_mean is None
        increments = self.bias_corrected - (features.base if is_baseline else model_mean)
        last_anomaly = features.last_anomaly * self.availability * is_baseline
        extrapolated = self._extrapolate(increments[0], features.cadence)
        return np.concatenate([increments * self.availability, [last_anomaly, extrapolated]])

    def _extrapolate(self, increments: Array, cadence: Cadence) -> Array:
        """Return the last available increment, decayed, in the periods that the guide lacks."""
        days_per_period = DAYS_PER_YEAR / cadence.periods_per_year
        decay = np.float32(_INCREMENT_DECAY_PER_DAY**days_per_period)
        extrapolated = np.empty_like(self.availability)
        last_increment = np.zeros_like(self.availability[0])
        for lead, share in enumerate(self.availability):
            last_increment = np.where(share > 0, increments[lead] * share, last_increment * decay)
            extrapolated[lead] = last_increment * (1 - share)
        return extrapolated


class _Run(NamedTuple):
    """What the guide forecast at the start of one period."""

    values: Array  # (lead, tile, row, col)
    period_shares: Array  # (lead,): the share of each period that the values cover


class GuideBiasTracker(PredictorTracker):
    """Each cell's moving sums of the guide's first period and of what was then observed."""

    def __init__(self, guide: Guide, tiles: Tiles, lead_count: int) -> None:
        self._guide = guide
        self._tiles = tiles
        self._lead_count = lead_count
        # The three terms are a pair's weight, and its weighted guide value and observation.
        initial_sums = np.zeros((3, 1, tiles.cell_indices.size), np.float32)
        self._moving_sums = ExponentialMovingSums((_BIAS_HALF_LIFE_PERIODS,), initial_sums)
        self._runs: dict[int, _Run] = {}  # By issue period, for the prepared block.
        self._first_period = 0
        self._block_terms = initial_sums[:, :0]  # (term, frame, cell)

    def prepare_block(self, frames: Array, first_period: int, issue_periods: PeriodArray) -> None:
        self._first_period = first_period
        self._runs = self._read_runs(range(first_period, first_period + len(frames)), issue_periods)
        self._block_terms = np.zeros((3, len(frames), frames[0].size), np.float32)
        for index, frame in enumerate(frames):
            run = self._runs.get(first_period + index)
            if run is not None:
                pair = np.stack([run.values[0].ravel(), frame.ravel()])
                weight = np.isfinite(pair.sum(axis=0)) * run.period_shares[0]
                self._block_terms[:, index] = weight, *fill_nan(pair) * weight

    def get_inputs(self, issue_periods: PeriodArray, cells: np.ndarray) -> GuidanceInputs:
        shape = (self._lead_count, len(issue_periods))
        tile_values = np.full((*shape, *self._tiles.shape), np.nan, np.float32)
        period_shares = np.zeros((*shape, 1), np.float32)
        for index, issue_period in enumerate(issue_periods.tolist()):
            if issue_period in self._runs:
                tile_values[:, index], period_shares[:, index, 0] = self._runs[issue_period]

        def select_cells(field: Array) -> Array:
            return field.reshape(*shape, -1).take(cells, -1)

        has_value = np.isfinite(tile_values).astype(np.float32)
        filled = fill_nan(tile_values)
        smoothed = sum_neighbours(filled, 1) / sum_neighbours(has_value, 1).clip(1)
        values = select_cells(filled)
        ratio, difference = self._estimate_bias(issue_periods, cells)
        return GuidanceInputs(
            availability=select_cells(has_value) * period_shares,
            bias_corrected=np.stack(
                [values * ratio, values + difference, select_cells(smoothed) * ratio]
            ),
            raw_forecast=select_cells(tile_values),
        )

    def commit_block(self) -> None:
        self._moving_sums.add(self._block_terms)

    def get_state(self) -> State:
        return {"moving_sums": self._moving_sums.get_state()}

    def set_state(self, state: State) -> None:
        self._moving_sums.set_state(state["moving_sums"])

    def _read_runs(self, block_periods: range, issue_periods: PeriodArray) -> dict[int, _Run]:
        """Return every lead for each of `issue_periods`, and the first lead for the others."""
        runs = {}
        for period in range(block_periods.start, block_periods.stop + 1):
            is_issued = period in issue_periods
            if period in self._runs:  # The previous block issued a forecast just after its end.
                runs[period] = self._runs[period]
            elif period in self._guide.issue_periods and (is_issued or period in block_periods):
                lead_count = self._lead_count if is_issued else 1
                values, period_shares = self._guide.get_period_means(period, lead_count)
                runs[period] = _Run(self._tiles.extract(values), period_shares)
        return runs

    def _estimate_bias(self, issue_periods: PeriodArray, cells: np.ndarray) -> tuple[Array, Array]:
        """Return the ratio and the difference of observed to guide AOT, each on (issue, cell)."""
        frame_counts = issue_periods - self._first_period
        sums = self._moving_sums.compute_at(frame_counts, self._block_terms, cells)
        pair_count, guide_sum, observed_sum = sums[:, 0]
        pair_count += _BIAS_PRIOR_PAIR_COUNT
        # Adding one typical value to both sums shrinks their ratio toward 1.
        typical_aot = (guide_sum + observed_sum).clip(0) / (2 * pair_count) + LOG_OFFSET
        ratio = (observed_sum.clip(0) + typical_aot) / (guide_sum.clip(0) + typical_aot)
        return ratio, (observed_sum - guide_sum) / pair_count
