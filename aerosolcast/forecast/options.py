"""The options of a forecast, which the command line, the accessor and the workflows share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.features.frame_reader import FrameReader

MAX_STEPS = 60
MAX_LEAD_PERIODS = 120  # The limit of steps × span.
MAX_THRESHOLDS = 20


@dataclass(frozen=True)
class ForecastOptions:
    """What to forecast. The values are validated on construction.

    Attributes:
        model: A `Forecaster`, a model's directory, a baseline's name, or None for the shipped
            network. A hindcast also takes a list of these.
        steps: The number of steps. None means one, or for a forecast from a cube that ends in a
            partial period, two.
        exceed: One AOT threshold or several, whose exceedance probabilities are added.
        span: The number of periods that each step averages.
        end: A whole or partial date. Only what was observed by the end of it is used:
            `FrameReader.truncate_to_date` holds that rule.
        guide: Model guidance: a physical model's forecasts, in any form that `open_guide` reads.
    """

    model: Any = None
    steps: int | None = None
    exceed: float | Sequence[float] | None = None
    span: int = 1
    end: Any = None
    guide: Any = None

    def __post_init__(self) -> None:
        self._validate_lead_time()
        self._validate_thresholds()

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The distinct values of `exceed`, in ascending order."""
        if self.exceed is None:
            return ()
        return tuple(np.unique(np.array(self.exceed, float)).tolist())

    @property
    def explicit_values(self) -> dict[str, Any]:
        """The options that differ from their defaults, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.span == 1:
            del values["span"]
        return {name: value for name, value in values.items() if value is not None}

    def open_reader(self, cube: xr.Dataset) -> FrameReader:
        """Return a reader of the periods of `cube` up to `end`.

        Raises:
            InputError: If a threshold is at or above the value at which the cube saturates.
        """
        reader = FrameReader.from_cube(cube).truncate_to_date(self.end)
        for threshold in self.thresholds:
            if threshold >= reader.saturation:
                raise InputError(
                    f"this source saturates at {reader.saturation:g}, so it cannot show how often "
                    f"AOT exceeds {threshold:g}.",
                    path=reader.name,
                    remedy=t"Give a lower {Option('exceed')}, or use a numeric product.",
                )
        return reader

    def truncate_cube(self, cube: xr.Dataset) -> xr.Dataset:
        """Return the periods of `cube` that a forecast with this `end` can see."""
        if self.end is None:
            return cube
        reader = FrameReader.from_cube(cube).truncate_to_date(self.end)
        period_count = len(reader) + reader.partial_period_count
        if period_count == 0:
            raise InputError(
                t"no period of the input is over by {Option('end', self.end)}.",
                path=reader.name,
                remedy="Give a later date.",
            )
        return cube.isel(time=slice(period_count))

    def _validate_lead_time(self) -> None:
        steps = 1 if self.steps is None else self.steps
        _validate_count(Option("steps", steps), MAX_STEPS)
        _validate_count(Option("span", self.span), MAX_LEAD_PERIODS)
        if steps * self.span > MAX_LEAD_PERIODS:
            raise InputError(
                t"{Option('steps', steps)} of {Option('span', self.span)} reach past "
                t"{MAX_LEAD_PERIODS} periods.",
                remedy="Give fewer steps or a shorter span.",
            )

    def _validate_thresholds(self) -> None:
        if len(self.thresholds) > MAX_THRESHOLDS:
            raise InputError(
                t"{Option('exceed')} has {len(self.thresholds)} values.",
                remedy=f"Give up to {MAX_THRESHOLDS}.",
            )
        for threshold in self.thresholds:
            if not 0 < threshold < np.inf:
                raise InputError(
                    t"{Option('exceed', threshold)} is not an AOT.",
                    remedy="Give a number above 0, such as 0.5.",
                )


def _validate_count(option: Option, maximum: int) -> None:
    if not (isinstance(option.value, int | np.integer) and 1 <= option.value <= maximum):
        raise InputError(t"{option} is out of range.", remedy=f"Give a number from 1 to {maximum}.")
