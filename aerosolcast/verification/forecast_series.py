"""The record of which forecasts `verify` has pooled, and the rules for pooling them."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import InputError
from aerosolcast.cube.description import get_input_name
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.verification.forecast_steps import ForecastStep

_DUPLICATE_TOLERANCE = 1e-4  # Relative. It allows for the rounding of a file format.


class _StepKey(NamedTuple):
    lead: int
    period: int


class _StepFingerprint(NamedTuple):
    forecast_name: str
    aot_sum: float


class ForecastSeries:
    """Forecasts with one cadence and span, and at most one for each issue date.

    Args:
        first_forecast: Sets the cadence and the span.
        required_space: The grid that every forecast must have, or None if they are scored at
            places.

    Attributes:
        model_names: The distinct `model` attributes of the forecasts, in order.
        source_paths: The files that they were read from.
    """

    def __init__(self, first_forecast: xr.Dataset, required_space: layout.Space | None) -> None:
        self.cadence = layout.get_cadence(first_forecast)
        self.span = layout.get_span(first_forecast)
        self.first_attrs = dict(first_forecast.attrs)
        self.model_names: list[str] = []
        self.source_paths: list[Path] = []
        self._first_name = get_input_name(first_forecast)
        self._required_space = required_space
        self._fingerprints: dict[_StepKey, _StepFingerprint] = {}

    @property
    def leads(self) -> list[int]:
        """The distinct leads, ascending and counted from 0."""
        return sorted({key.lead for key in self._fingerprints})

    @property
    def valid_periods(self) -> set[int]:
        """The first period of every step."""
        return {key.period for key in self._fingerprints}

    @property
    def issue_periods(self) -> set[int]:
        """The first period of every forecast."""
        return set(map(self._get_issue_period, self._fingerprints))

    def check_compatible(self, forecast: xr.Dataset) -> None:
        """Raise an InputError if `forecast` cannot be pooled with the first one."""
        required_space = self._required_space
        if (layout.get_cadence(forecast), layout.get_span(forecast)) != (self.cadence, self.span):
            difference = "have steps of different lengths"
        elif required_space is not None and not layout.get_space(forecast).matches(required_space):
            difference = "are on different grids"
        else:
            return
        raise InputError(
            f"{self._first_name} and {get_input_name(forecast)} {difference}.",
            remedy="Verify each kind separately, with a glob.",
        )

    def register(self, forecast: xr.Dataset, steps: Iterable[ForecastStep]) -> list[ForecastStep]:
        """Record `forecast`, and return those of its `steps` that are not duplicates.

        A forecast that was saved in two formats is thus scored once.

        Raises:
            InputError: If an earlier forecast has the same issue date and other values.
        """
        model_name = forecast.attrs.get("model", "not recorded")
        if model_name not in self.model_names:
            self.model_names.append(model_name)
        self.source_paths += get_source_paths(forecast)

        forecast_name = get_input_name(forecast)
        new_steps = []
        for step in steps:
            fingerprints = _compute_fingerprints(step, forecast_name)
            if fingerprints.keys().isdisjoint(self._fingerprints.keys()):
                new_steps.append(step)
            else:
                self._check_duplicate(fingerprints)
            self._fingerprints |= fingerprints
        return new_steps

    def format_date_range(self, periods: Collection[int]) -> str:
        """Return the dates that the steps starting at `periods` span, as text."""
        first_period, last_period = min(periods), max(periods) + self.span - 1
        first, last = map(self._format_period, (first_period, last_period))
        return first if first == last else f"{first} to {last}"

    def _check_duplicate(self, fingerprints: dict[_StepKey, _StepFingerprint]) -> None:
        """Raise an InputError unless every date of a step repeats a recorded one."""
        repeated_keys = [key for key in fingerprints if key in self._fingerprints]
        is_partial_overlap = len(repeated_keys) < len(fingerprints)
        for key in repeated_keys:
            recorded, repeated = self._fingerprints[key], fingerprints[key]
            is_equal = np.isclose(recorded.aot_sum, repeated.aot_sum, _DUPLICATE_TOLERANCE, atol=0)
            if is_partial_overlap or not is_equal:
                issue_date = self._format_period(self._get_issue_period(key))
                raise InputError(
                    f"{recorded.forecast_name} and {repeated.forecast_name} are different "
                    f"forecasts, both issued on {issue_date}.",
                    remedy="Verify each series of forecasts separately, with a glob.",
                )

    def _get_issue_period(self, key: _StepKey) -> int:
        return key.period - key.lead * self.span

    def _format_period(self, period: int) -> str:
        return self.cadence.format_date(self.cadence.get_start_date(period))


def _compute_fingerprints(
    step: ForecastStep, forecast_name: str
) -> dict[_StepKey, _StepFingerprint]:
    """Return the sum of the mean forecast on each date of `step`."""
    means = step.variables[layout.AOT].reshape(len(step.periods), -1)
    aot_sums = np.nansum(means, axis=1, dtype=float)
    return {
        _StepKey(step.lead, period): _StepFingerprint(forecast_name, aot_sum)
        for period, aot_sum in zip(step.periods.tolist(), aot_sums, strict=True)
    }
