"""Split an issued forecast or a hindcast into arrays by lead, at the locations to be scored."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, ISSUE_TIME, OBSERVED
from aerosolcast.cube.description import get_input_name
from aerosolcast.cube.footprints import Footprints
from aerosolcast.postprocessing.regions import aggregate_to_places
from aerosolcast.verification.matching import locate_in_forecast
from aerosolcast.verification.observations import Observations
from aerosolcast.verification.statistics import SATELLITE, SCORED_VARIABLES


class ForecastStep(NamedTuple):
    """One lead of a dataset: a single date of a forecast, or every date of a hindcast."""

    lead: int  # Counted from 0.
    periods: np.ndarray  # The step's first period, for each date.
    variables: dict[str, np.ndarray]  # On (date, *space), after any thresholds.


class StepExtractor:
    """Extracts the steps of forecasts, at the locations of `observations`.

    Args:
        observations: Gives the locations, and the forecasts' cadence and span.
        first_forecast_name: The forecast that the locations were matched with, for messages.
    """

    def __init__(self, observations: Observations, first_forecast_name: str) -> None:
        self._observations = observations
        self._first_forecast_name = first_forecast_name
        self._cached_footprints: Footprints | None = None

    def extract_steps(self, forecast: xr.Dataset) -> list[ForecastStep]:
        """Return the steps of `forecast`, whose arrays are views of one array per variable."""
        variables = self._read_variables(forecast)
        cadence = self._observations.cadence
        periods = cadence.get_period(forecast["time"].values)
        whole_space = (slice(None),) * len(self._observations.space.shape)

        def select_step(lead: int, lead_index: int, dates: slice) -> ForecastStep:
            index: Any = (..., lead_index, dates, *whole_space)
            selected = {name: values[index] for name, values in variables.items()}
            return ForecastStep(int(lead), periods[dates], selected)

        if "lead" in forecast.dims:  # A hindcast, whose coordinate counts from 1.
            leads = forecast["lead"].values - 1
            return [select_step(lead, index, slice(None)) for index, lead in enumerate(leads)]
        issue_period = cadence.get_period(forecast[ISSUE_TIME].values)
        leads = (periods - issue_period) // self._observations.span
        return [select_step(lead, 0, slice(index, index + 1)) for index, lead in enumerate(leads)]

    def _read_variables(self, forecast: xr.Dataset) -> dict[str, np.ndarray]:
        """Return the scored variables on (lead, time, *space), after any thresholds."""
        space = layout.get_space(forecast)
        source_names = {name: name for name in SCORED_VARIABLES if name in forecast}
        # A grid's hindcast holds what its own source observed, unless `against` replaced that.
        has_source_values = OBSERVED in forecast and "against" not in forecast.attrs
        if has_source_values and isinstance(space, Grid) and self._observations.is_from_stations:
            source_names[SATELLITE] = OBSERVED

        places = self._observations.footprints
        if places is None:
            return _read_arrays(forecast, source_names, space)

        footprints = self._locate_places(places, space, get_input_name(forecast))
        if footprints.is_single_cell.all():
            location_indices = footprints.weights.indices
        else:
            forecast = aggregate_to_places(forecast, footprints)
            space = footprints.sites
            location_indices = np.arange(len(footprints.places))

        # The index is -1 for a place that this forecast lacks.
        place_indices = pd.Index(footprints.names).get_indexer(places.names)
        variables = {}
        for name, values in _read_arrays(forecast, source_names, space).items():
            by_location = values.reshape(*values.shape[: -len(space.dims)], -1)
            by_place = by_location[..., location_indices[place_indices]]
            variables[name] = np.where(place_indices < 0, np.float32("nan"), by_place)
        return variables

    def _locate_places(
        self, places: Footprints, space: layout.Space, forecast_name: str
    ) -> Footprints:
        """Locate `places` in `space`. The last result is cached, as forecasts share a space."""
        if self._cached_footprints is not None and space.matches(self._cached_footprints.space):
            return self._cached_footprints
        footprints = locate_in_forecast(space, places.places)
        if not footprints.places:
            raise InputError(
                f"{forecast_name} holds none of the places of {self._first_forecast_name}.",
                remedy="Verify each area separately, with a glob.",
            )
        self._cached_footprints = footprints
        return footprints


def _read_arrays(
    forecast: xr.Dataset, source_names: dict[str, str], space: layout.Space
) -> dict[str, np.ndarray]:
    """Read the variables that `source_names` maps to, broadcast to (..., lead, time, *space)."""
    sizes = {"lead": 1, **forecast[AOT].sizes}
    arrays = {}
    for name, source_name in source_names.items():
        variable = forecast.variables[source_name]
        broadcast = variable.set_dims({**variable.sizes, **sizes})
        arrays[name] = broadcast.transpose(..., "lead", "time", *space.dims).values
    return arrays
