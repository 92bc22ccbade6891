"""The printed summary of a forecast and of its measured skill."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence

_PERIOD_NOUNS = {
    Cadence.DAILY: "days",
    Cadence.EIGHT_DAY: "8-day periods",
    Cadence.MONTHLY: "months",
}


def format_forecast_summary(forecast: xr.Dataset, paths: list[Path]) -> str:
    """Return three lines: what was written to `paths`, the model, and its metrics."""
    path_list = ", ".join(map(str, paths))
    preposition = "at" if layout.SITE in forecast.dims else "on"
    return (
        f"Wrote {path_list}: {_describe_quantity(forecast)} for {_describe_periods(forecast)}, "
        f"{preposition} {layout.get_space(forecast)}.\n"
        f"Model: {_describe_model(forecast.attrs)}.\n"
        f"{format_metrics_summary(forecast.attrs)}"
    )


def format_metrics_summary(attrs: Mapping[str, Any]) -> str:
    """Return one line on the metrics in a forecast's `attrs`, or on why there are none."""
    if "rmse" not in attrs:
        return f"Skill was not measured: {attrs['metrics_absent_reason']}."
    return (
        f"One step ahead, out of sample, {attrs['metrics_period']}: RMSE {attrs['rmse']:.4f} "
        f"(persistence {attrs['rmse_persistence']:.4f}, "
        f"climatology {attrs['rmse_climatology']:.4f}); "
        f"coverage of the 90% prediction interval {attrs['coverage_90']:.0%}."
    )


def _describe_quantity(forecast: xr.Dataset) -> str:
    """Return "monthly AOT" or "AOT as means of 7 days", and say if the data are simulated."""
    cadence = layout.get_cadence(forecast)
    span = layout.get_span(forecast)
    quantity = forecast.attrs.get("quantity", "AOT")
    if span == 1:
        description = f"{cadence} {quantity}"
    else:
        description = f"{quantity} as means of {span} {_PERIOD_NOUNS[cadence]}"
    if layout.is_simulated(forecast.attrs):
        description += " from simulated data"
    return description


def _describe_periods(forecast: xr.Dataset) -> str:
    """Return the first and last forecast periods, as "2020-01 to 2020-03"."""
    cadence = layout.get_cadence(forecast)
    start_periods = cadence.get_period(forecast["time"].values)
    last_period = start_periods[-1] + layout.get_span(forecast) - 1
    start_dates = cadence.get_start_date([start_periods[0], last_period])
    first_label, last_label = map(cadence.format_date, start_dates)
    return first_label if first_label == last_label else f"{first_label} to {last_label}"


def _describe_model(attrs: Mapping[str, Any]) -> str:
    """Return the model's name, with the blending weights of a network and of model guidance."""
    weights = []
    if "model_training_data" in attrs and attrs.get("network_weight") is not None:
        weights.append(f"a network weight of {attrs['network_weight']:.0%}")
    if attrs.get("guide_weight") is not None:
        weights.append(f"a model guidance weight of {attrs['guide_weight']:.0%}")
    if not weights:
        return str(attrs["model"])
    return f"{attrs['model']}, with {' and '.join(weights)}"
