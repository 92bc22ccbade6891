"""Rendering of the report as one self-contained page.

The page has no script, and its content security policy forbids any network request.
"""

import math
from pathlib import Path
from typing import Any

import jinja2

from aerosolcast.core import layout
from aerosolcast.core.grid import KM_PER_DEGREE, Grid
from aerosolcast.core.version import VERSION
from aerosolcast.destinations.destination import Destination
from aerosolcast.outputs import captions, terciles
from aerosolcast.outputs.report import hotspots
from aerosolcast.outputs.report.contents import ReportContents
from aerosolcast.outputs.report.sections import SectionBuilder
from aerosolcast.postprocessing.regions import get_thresholds

_MISSING_VALUE = "–"


def write_report(contents: ReportContents, destination: Destination) -> Path:
    """Write the report's HTML page, and return its path."""
    template = _create_environment().get_template("report.html")
    html = template.render(_build_context(contents))
    # A path in the attributes may hold a surrogate, which UTF-8 cannot encode.
    return destination.write_bytes(html.encode(errors="replace"))


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("aerosolcast.outputs.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_aot": _format_aot,
        "format_score": _format_score,
        "format_percent": _format_percent,
        "format_probability": _format_probability,
        "round_to_two_digits": _round_to_two_digits,
    }
    environment.tests["nan"] = math.isnan
    return environment


def _build_context(contents: ReportContents) -> dict[str, Any]:
    """Return every variable that the templates read."""
    builder = SectionBuilder(contents)
    forecast = builder.forecast
    space = layout.get_space(forecast)
    return {
        # The sections.
        "steps": builder.build_forecast_steps(),
        "fan_charts": builder.build_fan_charts(),
        "last_verified": builder.build_verified_step(),
        "hindcast": builder.build_hindcast_summary(),
        "no_hindcast_reason": contents.no_scores_reason,
        "record": builder.build_record_summary(),
        "base_map": builder.base_map,
        # The forecast.
        "title": contents.title,
        "attrs": forecast.attrs,
        "is_simulated": layout.is_simulated(forecast.attrs),
        "thresholds": get_thresholds(forecast),
        "time_range": captions.format_time_range(forecast),
        "last_observed_day": captions.format_last_observed_day(forecast),
        "first_lead_time": captions.format_lead_time(forecast, 1),
        "step_length": captions.format_step_length(forecast),
        "period_length": captions.format_step_length(contents.history),
        "space": space,
        "is_grid": isinstance(space, Grid),
        "cell_height_km": space.lat_step * KM_PER_DEGREE if isinstance(space, Grid) else None,
        "place_count": len(contents.places.footprints.places) if contents.places else 0,
        # Constants and functions.
        "hotspot_limits": hotspots,
        "min_signal_probability": terciles.MIN_SIGNAL_PROBABILITY,
        "version": VERSION,
        "format_lat_lon": captions.format_lat_lon,
    }


def _format_number(value: float, format_spec: str) -> str:
    """Format `value` with a typographic minus sign, or as a dash if it is NaN."""
    if math.isnan(value):
        return _MISSING_VALUE
    return format(value, format_spec).replace("-", "−")


def _format_aot(value: float) -> str:
    return _MISSING_VALUE if math.isnan(value) else f"{value:.2f}"


def _format_score(value: float) -> str:
    return _format_number(value, ".4f")


def _format_percent(fraction: float, decimals: int = 0, *, signed: bool = False) -> str:
    sign = "+" if signed else ""
    return _format_number(fraction, f"{sign}.{decimals}%")


def _format_probability(probability: float) -> str:
    """Return a percentage that is never rounded to 0% or 100%, which would claim certainty."""
    if probability < 0.005:
        return "<1%"
    if probability > 0.995:
        return ">99%"
    return _format_percent(probability)


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")
