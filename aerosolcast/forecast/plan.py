"""The engine's input: which forecasts to issue, from which record and with which models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.postprocessing.external_predictors import ExternalPredictor
from aerosolcast.postprocessing.predictor_index import PredictorIndex

# With a shorter history, the model's stored climatology of the same dataset is used instead.
MIN_CLIMATOLOGY_YEARS = 3


class Segment(NamedTuple):
    """Consecutive issue periods whose running statistics start from the same climatology."""

    issue_periods: range
    uses_stored_climatology: bool


@dataclass(frozen=True)
class ForecastPlan:
    """The forecasts of one run. An issue period is the first period that a forecast covers.

    Attributes:
        reader: The record.
        forecasters: The main model first, then any others to forecast beside it.
        steps: The number of steps of each forecast.
        span: The number of periods that each step averages.
        hindcast_periods: The issue periods within the record, if any.
        includes_latest: Whether to issue the forecast from the end of the record.
        predictors: The external predictors.
        corrected_count: How many forecasters, from the first, the external predictors correct.
    """

    reader: FrameReader
    forecasters: Sequence[Forecaster]
    steps: int
    span: int = 1
    hindcast_periods: range = range(0)
    includes_latest: bool = False
    predictors: Sequence[ExternalPredictor] = ()
    corrected_count: int = 1

    @property
    def model(self) -> Forecaster:
        """The main model."""
        return self.forecasters[0]

    @property
    def lead_count(self) -> int:
        """The number of periods that each forecast covers."""
        return self.steps * self.span

    @property
    def issue_periods(self) -> range:
        """The periods from the first issue to the last."""
        if not self.includes_latest:
            return self.hindcast_periods
        first_period = self.hindcast_periods.start if self.hindcast_periods else self.reader.end
        return range(first_period, self.reader.end + 1)

    @cached_property
    def predictor_index(self) -> PredictorIndex:
        """The columns of the blend."""
        if not self.predictors:
            return PredictorIndex(self.forecasters)
        external_columns = [predictor.columns for predictor in self.predictors]
        return PredictorIndex(self.forecasters, external_columns, self.corrected_count)

    @property
    def stored_climatology_periods(self) -> range:
        """The issue periods that use the main model's stored climatology.

        These have too short a history of their own. None lies before the end of the stored
        climatology, which would then hold later data than the forecast may see.
        """
        start, stop = self.issue_periods.start, self.issue_periods.stop
        climatology, provenance = self.model.climatology, self.model.provenance
        if not (climatology and provenance and provenance.data[-1].is_same_dataset(self.reader)):
            return range(start, start)
        min_history_length = MIN_CLIMATOLOGY_YEARS * self.reader.cadence.periods_per_year
        first_period = min(max(start, climatology.end), stop)
        stop_period = min(stop, self.reader.start + min_history_length)
        return range(first_period, max(first_period, stop_period))

    def split_segments(self) -> list[Segment]:
        """Return the non-empty segments of `issue_periods`, in order. Usually there is one."""
        stored = self.stored_climatology_periods
        segments = [
            Segment(range(self.issue_periods.start, stored.start), uses_stored_climatology=False),
            Segment(stored, uses_stored_climatology=True),
            Segment(range(stored.stop, self.issue_periods.stop), uses_stored_climatology=False),
        ]
        return [segment for segment in segments if segment.issue_periods]
