"""A new external predictor needs only its classes and a registration. The data are simulated."""

from dataclasses import dataclass

import numpy as np
import pytest
import shapely
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import AOT, QUANTILE_VARIABLES
from aerosolcast.forecast import predictor_registry
from aerosolcast.postprocessing.external_predictors import (
    ExternalPredictor,
    PredictorColumns,
    PredictorInputs,
    PredictorTracker,
)
from tests.cubes import assert_same_forecast, make_grid_cube, simulate_guide

DAY_COUNT = 150
SHAPE = (6, 8)
FIRST_PERIOD = int(Cadence.DAILY.get_period("2001-01-01"))
EFFECT = 0.08  # The AOT that one unit of the covariate adds.
START = "2001-04-20"


@dataclass
class CovariateInputs(PredictorInputs):
    values: np.ndarray
    availability: np.ndarray

    def compute_columns(self, features, model_mean):
        return self.values[None]


@dataclass
class CovariateTracker(PredictorTracker):
    tile_values: np.ndarray  # (day, cell of the flattened tiles)
    lead_count: int

    def get_inputs(self, issue_periods, cells):
        days = np.arange(self.lead_count)[:, None] + issue_periods - FIRST_PERIOD
        values = self.tile_values[days][..., cells]
        return CovariateInputs(values, availability=np.ones_like(values))


@dataclass
class CovariatePredictor(ExternalPredictor):
    """A field that is known in advance, on (day, *space)."""

    values: np.ndarray
    columns = PredictorColumns("covariate", {"value": 0.0}, ridge_penalty=4.0)
    first_period = FIRST_PERIOD

    def create_tracker(self, tiles, lead_count):
        tile_values = tiles.extract(self.values).reshape(len(self.values), -1)
        return CovariateTracker(tile_values, lead_count)

    def average_over(self, regions):
        means = regions.compute_mean(xr.DataArray(self.values, dims=("time", "lat", "lon")))
        return CovariatePredictor(np.float32(means))

    def describe_fit(self, fit, is_used):
        return {"covariate_weight": fit.weights["value"]}, []


@pytest.fixture(scope="module")
def covariate():
    return np.random.default_rng(0).standard_normal((DAY_COUNT + 2, *SHAPE), np.float32)


@pytest.fixture(scope="module")
def cube(covariate):
    noise = np.random.default_rng(1).normal(0, 0.02, (DAY_COUNT, *SHAPE))
    return make_grid_cube(0.5 + EFFECT * covariate[:DAY_COUNT] + noise, Cadence.DAILY)


@pytest.fixture
def registered_covariate(covariate, monkeypatch):
    factories = [*predictor_registry.PREDICTOR_FACTORIES, lambda *_: CovariatePredictor(covariate)]
    monkeypatch.setattr(predictor_registry, "PREDICTOR_FACTORIES", factories)


@pytest.mark.usefixtures("registered_covariate")
class TestRegisteredPredictor:
    def test_forecast_reports_the_fitted_effect(self, cube):
        forecast = cube.aot.predict()
        assert forecast.attrs["covariate_weight"] == pytest.approx(EFFECT, abs=0.005)

    def test_hindcast_gains_over_the_uncorrected_baselines(self, cube):
        scores = cube.aot.evaluate(start=START).attrs
        assert scores["rmse"] < 0.4 * scores["rmse_climatology"]
        assert 0.85 < scores["coverage_90"] < 0.95

    def test_hindcast_equals_the_forecast_beside_a_guide(self, cube):
        guide = simulate_guide(cube)
        forecast = cube.aot.predict(guide=guide, end="2001-05-10")
        hindcast = cube.aot.evaluate(guide=guide, start=START)
        assert_same_forecast(hindcast.sel(time=forecast["time"]), forecast)
        assert {"guide_weight", "covariate_weight"} <= forecast.attrs.keys()

    def test_regional_interval_narrows(self, cube, monkeypatch):
        def compute_interval_width():
            forecast = cube.aot.predict(places=shapely.box(0, 12, 4, 20))
            assert np.isfinite(forecast[AOT]).all()
            return (forecast[QUANTILE_VARIABLES[-1]] - forecast[QUANTILE_VARIABLES[0]]).item()

        width = compute_interval_width()
        monkeypatch.setattr(predictor_registry, "PREDICTOR_FACTORIES", [])
        assert width < 0.6 * compute_interval_width()
