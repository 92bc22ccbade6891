"""The values that each section of the report's template shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.grid import Grid
from aerosolcast.cube.footprints import Footprints
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.outputs import captions, terciles
from aerosolcast.outputs.clipping import crop_around_places
from aerosolcast.outputs.colour_scales import CATEGORY, OBSERVED_CATEGORY, SPREAD
from aerosolcast.outputs.figures.map_view import has_position
from aerosolcast.outputs.preparation import iter_frame_blocks, normalise_dataset
from aerosolcast.outputs.report.contents import ReportContents
from aerosolcast.outputs.report.graphics import BaseMap, RenderedMap, render_fan_charts
from aerosolcast.outputs.report.hotspots import Hotspot, find_hotspots, locate_candidate_countries
from aerosolcast.outputs.site_table import build_site_table
from aerosolcast.postprocessing.regions import THRESHOLD

type Maps = dict[str, RenderedMap]  # By layer name. It is empty if the data cannot be mapped.

_MAX_TABLE_ROWS = 1000
_MAX_FAN_CHARTS = 12

# A hindcast is short if it has fewer dates than both of these. The page then also gives the
# forecast's own metrics, which come from a longer sample.
_SHORT_HINDCAST_DATES = 24
_SHORT_HINDCAST_RECORD_DIVISOR = 6

_DIFFERENCE = "difference"  # Forecast minus observed.
_BASELINE_SCORES = ["skill", "skill_low", "skill_high", "baseline_rmse"]
_SKILL_MAPS = ["skill_map_vs_climatology", "skill_map_vs_persistence"]


class Exceedance(NamedTuple):
    """The probabilities that one threshold is exceeded."""

    probability: float
    climatological_probability: float


@dataclass(frozen=True)
class PlaceRow:
    """One place's forecast for one step. Missing numbers are NaN, and missing terciles empty.

    Attributes:
        lower_bound: The lower end of the 90% prediction interval.
        upper_bound: Its upper end.
        tercile: The name of the most likely tercile.
        tercile_probability: Its probability.
        tercile_probabilities: Those of below, near and above normal.
        exceedances: One entry per threshold.
    """

    name: str
    mean: float
    lower_bound: float
    upper_bound: float
    normal: float
    tercile: str
    tercile_probability: float
    tercile_probabilities: Sequence[float]
    exceedances: Sequence[Exceedance]
    observed: float
    observed_tercile: str


@dataclass(frozen=True)
class ForecastStep:
    """One step of the forecast. `mean` and `normal` are averages over the mapped area."""

    name: str
    maps: Maps
    exceedance_maps: list[Maps]  # One entry per threshold.
    rows: list[PlaceRow]
    hotspots: list[Hotspot]
    mean: float
    normal: float


@dataclass(frozen=True)
class VerifiedStep:
    """The last forecast that has observations. Its fractions are weighted by area.

    Attributes:
        interval_coverage: The fraction of observations inside the 90% prediction interval.
        signal_fraction: The fraction for which one tercile was clearly the most likely.
        hit_rate: The fraction of that part in which the observation fell in that tercile.
    """

    name: str
    maps: Maps
    rows: list[PlaceRow]
    interval_coverage: float
    signal_fraction: float
    hit_rate: float


@dataclass(frozen=True)
class LeadScores:
    """The hindcast's scores at one lead.

    Attributes:
        name: The lead time, such as "1 month ahead".
        baselines: For each baseline, its RMSE and the forecast's skill score against it.
        fractions_below: For each quantile level, the fraction of observations below it.
    """

    name: str
    pair_count: float
    rmse: float
    mae: float
    bias: float
    coverage_50: float
    coverage_90: float
    baselines: dict[Any, dict[Any, float]]
    fractions_below: dict[Any, float]
    maps: Maps


@dataclass(frozen=True)
class HindcastSummary:
    """The hindcast's scores. `is_size_limited` means that the grid's size keeps it short."""

    leads: list[LeadScores]
    time_range: str
    date_count: int
    is_in_sample: bool
    is_short: bool
    is_size_limited: bool


@dataclass(frozen=True)
class RecordSummary:
    """The observed record. Its coverage is the fraction of the mapped area that has a value."""

    first_period: str
    last_period: str
    time_range: str
    coverage_by_period: list[float]
    mean_coverage: float
    file_count: int
    maps: Maps


class SectionBuilder:
    """Builds the sections. Maps and averages cover the places and their surroundings.

    Attributes:
        forecast: The normalised forecast, before any cropping.
        base_map: What all maps share, or None if fewer than two sites have a position.
    """

    def __init__(self, contents: ReportContents) -> None:
        self._contents = contents
        self._places = contents.places
        self._footprints = contents.places.footprints if contents.places else None
        self.forecast = normalise_dataset(contents.forecast)
        self._mapped_forecast = self._crop(self.forecast)
        self._mapped_space = space = layout.get_space(self._mapped_forecast)

        self.base_map = None
        if isinstance(space, Grid) or has_position(space).sum() > 1:
            self.base_map = BaseMap(space, self._footprints.places if self._footprints else [])

    def build_forecast_steps(self) -> list[ForecastStep]:
        """Return each step's maps, table and hotspots."""
        hotspot_candidates = self._footprints
        if hotspot_candidates is None:
            grid = layout.get_grid(self.forecast)
            hotspot_candidates = locate_candidate_countries(self.forecast, grid)
        return [
            self._build_forecast_step(index, hotspot_candidates)
            for index in range(self.forecast.sizes["time"])
        ]

    def build_fan_charts(self) -> dict[str, str]:
        """Return a data URI for each place's chart, or none if there are too many places."""
        if self._places is None or self._places.forecast.sizes[layout.SITE] > _MAX_FAN_CHARTS:
            return {}
        return render_fan_charts(build_site_table(self._places.history, self._places.forecast))

    def build_verified_step(self) -> VerifiedStep | None:
        """Return the comparison of the last forecast with its observations, if there is one."""
        if self._contents.last_verified is None:
            return None
        step = self._crop(self._contents.last_verified).isel(time=0)
        observed = step[layout.OBSERVED]
        step[_DIFFERENCE] = step[layout.AOT] - observed
        is_paired = np.isfinite(step[_DIFFERENCE].values)

        lower_bound = step[layout.QUANTILE_VARIABLES[0]]
        upper_bound = step[layout.QUANTILE_VARIABLES[-1]]
        is_inside_interval = (lower_bound <= observed) & (observed <= upper_bound)
        observed_tercile = terciles.find_observed_tercile(step)
        forecast_tercile, probability = terciles.find_most_likely_tercile(step)
        has_signal = (probability >= terciles.MIN_SIGNAL_PROBABILITY) & ~np.isnan(observed_tercile)
        is_hit = forecast_tercile == observed_tercile

        rows = []
        if self._places is not None and self._places.last_verified is not None:
            rows = _build_place_rows(self._places.last_verified.isel(time=0))
        return VerifiedStep(
            name=_format_step_name(step),
            maps=self._render_maps(step, CATEGORY, OBSERVED_CATEGORY, layout.OBSERVED, _DIFFERENCE),
            rows=rows,
            interval_coverage=self._average(np.where(is_paired, is_inside_interval, np.nan)),
            signal_fraction=self._average(np.where(is_paired, has_signal, np.nan)),
            hit_rate=self._average(np.where(has_signal, is_hit, np.nan)),
        )

    def build_hindcast_summary(self) -> HindcastSummary | None:
        """Return the scores by lead, if there is a hindcast."""
        scores = self._contents.scores
        if scores is None:
            return None
        skill_maps = self._crop(scores[_SKILL_MAPS])
        leads = [
            self._build_lead_scores(scores.isel(lead=index), skill_maps.isel(lead=index))
            for index in range(scores.sizes["lead"])
        ]
        date_count = scores.sizes["time"]
        record_length = self._contents.history.sizes["time"]
        short_limit = min(_SHORT_HINDCAST_DATES, record_length // _SHORT_HINDCAST_RECORD_DIVISOR)
        return HindcastSummary(
            leads=leads,
            time_range=captions.format_time_range(scores),
            date_count=date_count,
            is_in_sample=scores.attrs["sample"] == "in sample",
            is_short=date_count < short_limit,
            is_size_limited=self._contents.max_hindcast_dates < _SHORT_HINDCAST_DATES,
        )

    def build_record_summary(self) -> RecordSummary:
        """Return the record's dates, its coverage and its last frame."""
        history = self._contents.history
        mapped_history = self._crop(history)
        coverage_by_cell, coverage_by_period = self._summarise_coverage(mapped_history)
        last_frame = mapped_history.isel(time=-1)
        last_frame[layout.COVERAGE] = self._mapped_space.dims, coverage_by_cell
        return RecordSummary(
            first_period=captions.format_step(history, history["time"].values[0]),
            last_period=captions.format_step(history, history["time"].values[-1]),
            time_range=captions.format_time_range(history),
            coverage_by_period=coverage_by_period,
            mean_coverage=float(np.mean(coverage_by_period)),
            file_count=len({path.resolve() for path in get_source_paths(history)}),
            maps=self._render_maps(last_frame, layout.AOT, layout.COVERAGE),
        )

    def _build_forecast_step(self, index: int, hotspot_candidates: Footprints) -> ForecastStep:
        step = self._mapped_forecast.isel(time=index)
        rows = _build_place_rows(self._places.forecast.isel(time=index)) if self._places else []
        return ForecastStep(
            name=_format_step_name(step),
            maps=self._render_maps(step, CATEGORY, layout.AOT, layout.ANOMALY, SPREAD),
            exceedance_maps=[
                self._render_maps(at_threshold, layout.EXCEEDANCE, layout.NORMAL_EXCEEDANCE)
                for at_threshold in _split_by_threshold(step)
            ],
            rows=rows,
            hotspots=find_hotspots(self.forecast.isel(time=index), hotspot_candidates),
            mean=self._average(step[layout.AOT]),
            normal=self._average(step[layout.AOT] - step[layout.ANOMALY]),
        )

    def _build_lead_scores(self, scores: xr.Dataset, skill_maps: xr.Dataset) -> LeadScores:
        baseline_table = scores[_BASELINE_SCORES].to_dataframe()[_BASELINE_SCORES]
        return LeadScores(
            name=captions.format_lead_time(self.forecast, scores["lead"].item()),
            pair_count=scores["pairs"].item(),
            rmse=scores["rmse"].item(),
            mae=scores["mae"].item(),
            bias=scores["bias"].item(),
            coverage_50=scores["coverage_50"].item(),
            coverage_90=scores["coverage_90"].item(),
            baselines=baseline_table.to_dict("index"),
            fractions_below=scores["share_below"].to_series().to_dict(),
            maps=self._render_maps(skill_maps, *_SKILL_MAPS),
        )

    def _summarise_coverage(self, cube: xr.Dataset) -> tuple[np.ndarray, list[float]]:
        """Return the mean coverage of each cell or site, and of each period, in one pass."""
        shape = self._mapped_space.shape
        weights = np.broadcast_to(self._mapped_space.area_weights, shape).astype(np.float32)
        sum_by_cell = np.zeros(shape)
        mean_by_period: list[float] = []
        for block in iter_frame_blocks(cube[layout.COVERAGE].variable):
            coverage = np.fmax(block, 0)  # NaN becomes 0.
            sum_by_cell += coverage.sum(axis=0)
            weighted_sums = coverage.reshape(len(coverage), -1) @ weights.ravel()
            mean_by_period.extend((weighted_sums / weights.sum()).tolist())
        return sum_by_cell / len(mean_by_period), mean_by_period

    def _crop(self, data: xr.Dataset) -> xr.Dataset:
        return crop_around_places(normalise_dataset(data), self._footprints)

    def _render_maps(self, data: xr.Dataset, *layer_names: str) -> Maps:
        if self.base_map is None:
            return {}
        return {name: self.base_map.render(data, name) for name in layer_names}

    def _average(self, values: Any) -> float:
        """Return the area-weighted mean of the finite `values`, or NaN if there are none."""
        values = np.asarray(values, float)
        weights = np.where(np.isfinite(values), self._mapped_space.area_weights, 0)
        total_weight = weights.sum()
        if total_weight == 0:
            return np.nan
        return float(np.nansum(values * weights) / total_weight)


def _format_step_name(step: xr.Dataset) -> str:
    return captions.format_step(step, step["time"].values[()])


def _split_by_threshold(forecast: xr.Dataset) -> list[xr.Dataset]:
    """Return `forecast` at each of its exceedance thresholds, of which there may be none."""
    if THRESHOLD in forecast.dims:
        return [forecast.isel({THRESHOLD: index}) for index in range(forecast.sizes[THRESHOLD])]
    return [forecast] if layout.EXCEEDANCE in forecast else []


def _build_place_rows(step: xr.Dataset) -> list[PlaceRow]:
    """Return the table of one step of a forecast at sites, with any observations that it has."""
    step = step.isel({layout.SITE: slice(_MAX_TABLE_ROWS)})
    place_count = step.sizes[layout.SITE]
    values = {name: array.values.tolist() for name, array in step.items()}
    tercile_indices, tercile_probability = terciles.find_most_likely_tercile(step)
    tercile_names = terciles.get_tercile_names(tercile_indices)

    observed = [np.nan] * place_count
    observed_tercile_names = np.full(place_count, "", object)
    if layout.OBSERVED in step:
        observed = values[layout.OBSERVED]
        observed_tercile_names = terciles.get_tercile_names(terciles.find_observed_tercile(step))
    exceedances_by_threshold = list(map(_list_exceedances, _split_by_threshold(step)))

    return [
        PlaceRow(
            name=name,
            mean=values[layout.AOT][index],
            lower_bound=values[layout.QUANTILE_VARIABLES[0]][index],
            upper_bound=values[layout.QUANTILE_VARIABLES[-1]][index],
            normal=values[layout.NORMAL][index],
            tercile=tercile_names[index],
            tercile_probability=float(tercile_probability[index]),
            tercile_probabilities=[
                values[variable][index] for variable in layout.TERCILE_PROBABILITIES
            ],
            exceedances=[exceedances[index] for exceedances in exceedances_by_threshold],
            observed=observed[index],
            observed_tercile=observed_tercile_names[index],
        )
        for index, name in enumerate(step[layout.SITE].values.tolist())
    ]


def _list_exceedances(step: xr.Dataset) -> list[Exceedance]:
    """Return each site's probabilities, for one step and one threshold."""
    probabilities = step[layout.EXCEEDANCE].values.tolist()
    climatological_probabilities = step[layout.NORMAL_EXCEEDANCE].values.tolist()
    return list(map(Exceedance, probabilities, climatological_probabilities, strict=True))
