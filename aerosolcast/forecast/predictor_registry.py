"""The external predictors that forecasts and hindcasts use."""

from collections.abc import Callable

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import Space
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.postprocessing.external_predictors import ExternalPredictor
from aerosolcast.postprocessing.guidance import open_guidance

# A factory returns None where the options do not ask for its predictor.
type PredictorFactory = Callable[[ForecastOptions, Space, Cadence], ExternalPredictor | None]

# Each predictor is fitted to the errors that those before it leave.
PREDICTOR_FACTORIES: list[PredictorFactory] = [
    lambda options, space, cadence: open_guidance(options.guide, space, cadence),
]


def open_predictors(
    options: ForecastOptions, space: Space, cadence: Cadence
) -> tuple[ExternalPredictor, ...]:
    """Return the external predictors that `options` asks for, on `space` and `cadence`."""
    predictors = (factory(options, space, cadence) for factory in PREDICTOR_FACTORIES)
    return tuple(predictor for predictor in predictors if predictor is not None)
