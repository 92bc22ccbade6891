"""The notes that tell a user what a forecast lacked."""

import numpy as np
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.messages import format_list
from aerosolcast.core.sites import Sites
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.forecast.diagnostics import ForecastDiagnostics
from aerosolcast.forecast.plan import MIN_CLIMATOLOGY_YEARS, ForecastPlan

_NEAR_SATURATION_SHARE = 0.9
_MAX_LISTED_SITES = 5


def build_notes(
    plan: ForecastPlan, forecast: xr.Dataset, diagnostics: ForecastDiagnostics, is_current: bool
) -> list[str]:
    """Return the notes that apply, as sentences.

    Args:
        is_current: False if the user chose an `end`, and so expects steps that are in the past.
    """
    reader = plan.reader
    notes = [
        _describe_past_steps(reader, forecast, diagnostics) if is_current else None,
        _describe_short_history(plan),
        _describe_blank_periods(diagnostics),
        _describe_unobserved_sites(reader),
        _describe_empty_steps(forecast),
        _describe_partial_period(reader, diagnostics),
        _describe_saturation(reader, forecast),
    ]
    return [note for note in notes if note is not None]


def _describe_past_steps(
    reader: FrameReader, forecast: xr.Dataset, diagnostics: ForecastDiagnostics
) -> str | None:
    step_ends = forecast[layout.TIME_BOUNDS].values[:, 1]
    past_step_count = int((step_ends <= np.datetime64("today")).sum())
    if reader.is_simulated or not past_step_count:
        return None
    subject = f"The first {past_step_count} step(s) are"
    if past_step_count == len(step_ends):
        subject = "The forecast period is"
    last_observed = reader.format_period(reader.start + np.flatnonzero(~diagnostics.is_blank)[-1])
    return f"{subject} already over: the observations end with {last_observed}."


def _describe_short_history(plan: ForecastPlan) -> str | None:
    year_count = len(plan.reader) / plan.reader.cadence.periods_per_year
    if plan.stored_climatology_periods:
        return "The input is short, so the climatology comes from the model's training record."
    if year_count < 1:
        return (
            "The history is under a year, so there is no seasonal climatology: the forecast knows "
            "the recent level, but not the seasonal cycle."
        )
    if year_count < MIN_CLIMATOLOGY_YEARS:
        return f"The seasonal climatology rests on only {year_count:.1f} years of history."
    return None


def _describe_blank_periods(diagnostics: ForecastDiagnostics) -> str | None:
    blank_count = int(diagnostics.is_blank[-WINDOW_LENGTH:].sum())
    if not blank_count:
        return None
    return f"{blank_count} of the last {WINDOW_LENGTH} periods have no observations."


def _describe_unobserved_sites(reader: FrameReader) -> str | None:
    if not isinstance(reader.space, Sites) or len(reader.space.names) == 1:
        return None
    recent_values = reader.cube[layout.AOT][len(reader) - WINDOW_LENGTH : len(reader)].values
    site_names = np.array(reader.space.names)[np.isnan(recent_values).all(axis=0)].tolist()
    if not site_names:
        return None
    listed_names = format_list(site_names, _MAX_LISTED_SITES)
    return f"Not observed in the last {WINDOW_LENGTH} periods, so near normal: {listed_names}."


def _describe_empty_steps(forecast: xr.Dataset) -> str | None:
    means = forecast[layout.AOT].values
    empty_step_count = int(np.isnan(means).reshape(len(means), -1).all(axis=1).sum())
    if not empty_step_count:
        return None
    return f"{empty_step_count} step(s) are empty: the record has never observed their season."


def _describe_partial_period(reader: FrameReader, diagnostics: ForecastDiagnostics) -> str | None:
    if not reader.partial_period_count:
        return None
    prefix = f"{reader.format_period(reader.end)} is incomplete, so it is forecast"
    if diagnostics.partial_day_count:
        return f"{prefix}, using its first {diagnostics.partial_day_count} day(s)."
    return f"{prefix} and not used."


def _describe_saturation(reader: FrameReader, forecast: xr.Dataset) -> str | None:
    highest_quantile = forecast[layout.QUANTILE_VARIABLES[-1]].values
    if not (highest_quantile >= _NEAR_SATURATION_SHARE * reader.saturation).any():
        return None
    limit = f"{reader.saturation:g}"
    return f"The source saturates at {limit}: a forecast of {limit} means {limit} or more."
