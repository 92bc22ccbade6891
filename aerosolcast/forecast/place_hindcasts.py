"""A hindcast for points and regions, averaged from the cells as each task finishes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from aerosolcast.cube.footprints import Footprints, compute_place_means
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast.engine import run_tasks
from aerosolcast.forecast.hindcast import (
    HindcastArrays,
    HindcastBatch,
    HindcastOptions,
    VariablesByForecaster,
    iter_hindcast_batches,
    plan_hindcast,
)
from aerosolcast.forecast.task import ForecastTask
from aerosolcast.postprocessing.external_predictors import ExternalPredictor
from aerosolcast.postprocessing.regions import set_regional_intervals
from aerosolcast.verification.matching import locate_in_forecast

_FORECAST_WEIGHT = "forecast_weight"  # The share of a place that has a forecast.


def hindcast_places(
    reader: FrameReader,
    options: HindcastOptions,
    predictors: Sequence[ExternalPredictor],
    footprints: Footprints,
) -> VariablesByForecaster:
    """Return each forecaster's variables on (lead, time, place), after any thresholds.

    As in a forecast, a region's quantiles and probabilities come from the series of its mean.
    """
    place_variables = _average_over_places(reader, options, predictors, footprints)
    is_region = ~footprints.is_single_cell
    if not is_region.any():
        return place_variables

    regions = footprints.select(is_region)
    series_cube = compute_place_means(reader.cube, regions)
    series_variables = _average_over_places(
        FrameReader.from_cube(series_cube).truncate_before(reader.end),
        options,
        [predictor.average_over(regions) for predictor in predictors],
        locate_in_forecast(regions.sites, regions.places),
    )
    for name, variables in series_variables.items():
        if QUANTILE_VARIABLES[0] in variables:  # An external forecast has only a mean.
            set_regional_intervals(
                place_variables[name], variables, is_region, options.thresholds, reader.saturation
            )
    return place_variables


def _average_over_places(
    reader: FrameReader,
    options: HindcastOptions,
    predictors: Sequence[ExternalPredictor],
    footprints: Footprints,
) -> VariablesByForecaster:
    """Return each variable's mean over the part of each place that has a forecast."""
    cell_indices = np.arange(np.prod(reader.space.shape)).reshape(reader.space.shape)
    place_weights = footprints.weights.astype(np.float32).tocsc()

    def get_window_weights(task: ForecastTask) -> tuple[Any]:
        return (place_weights[:, cell_indices[task.window].ravel()].tocsr(),)

    plan = plan_hindcast(reader, options, predictors)
    sums: dict[str, HindcastArrays] = defaultdict(
        partial(HindcastArrays, options, footprints.sites.shape)
    )
    for batches in run_tasks(plan, partial(_sum_over_places, options=options), get_window_weights):
        for batch in batches:
            for name, variables in batch.variables.items():
                sums[name].accumulate(batch.step, batch.valid_periods, variables)

    for arrays in sums.values():
        forecast_weight = arrays.variables.pop(_FORECAST_WEIGHT)
        forecast_weight[forecast_weight == 0] = np.nan
        for values in arrays.variables.values():
            values /= forecast_weight
    return {name: arrays.variables for name, arrays in sums.items()}


def _sum_over_places(
    task: ForecastTask, window_weights: Any, options: HindcastOptions
) -> list[HindcastBatch]:
    """Run a task, and return its batches as weighted sums on (time, place).

    Args:
        window_weights: A sparse (place, cell) matrix, for the cells of the task's window.
    """
    used_cells = np.unique(window_weights.indices)
    if not used_cells.size:
        return []
    weights = window_weights[:, used_cells]

    def select_used_cells(values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[: -len(task.window)], -1)[..., used_cells]

    def sum_cells(values: np.ndarray) -> np.ndarray:
        place_sums = (weights @ values.reshape(-1, used_cells.size).T).T
        return place_sums.reshape(*values.shape[:-1], -1)

    def sum_variables(variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        has_forecast = np.isfinite(select_used_cells(variables[AOT]))
        sums = {
            name: sum_cells(np.where(has_forecast, select_used_cells(values), 0))
            for name, values in variables.items()
        }
        return sums | {_FORECAST_WEIGHT: sum_cells(has_forecast.astype(np.float32))}

    summed_batches = []
    for batch in iter_hindcast_batches(task, options):
        sums = {name: sum_variables(variables) for name, variables in batch.variables.items()}
        summed_batches.append(batch._replace(variables=sums))
    return summed_batches
