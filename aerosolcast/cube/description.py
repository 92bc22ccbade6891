"""Describe a cube, for messages and for `aerosolcast info`."""

from typing import Any

import dask
import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, COVERAGE, SITE, get_cadence, get_space, is_simulated
from aerosolcast.core.messages import format_list
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.schema import get_periods, is_last_complete

_MAX_LISTED_ITEMS = 8
_LABEL_WIDTH = 12


def format_period_ranges(periods: npt.ArrayLike, cadence: Cadence) -> str:
    """Return ascending period numbers as text such as `2020-01 to 2020-03, 2020-07`."""
    periods = np.asarray(periods)
    ranges = []
    for run in np.split(periods, np.flatnonzero(np.diff(periods) != 1) + 1):
        first, last = map(cadence.format_date, cadence.get_start_date(run[[0, -1]]))
        ranges.append(first if first == last else f"{first} to {last}")
    return format_list(ranges, _MAX_LISTED_ITEMS)


def get_input_name(cube: xr.Dataset) -> str:
    """Return the name of the cube's source files, for use in a message."""
    paths = get_source_paths(cube)
    if not paths:
        return "the input"
    if len(paths) == 1:
        return str(paths[0])
    return f"{paths[0]} and {len(paths) - 1} more"


def describe_source(data: xr.Dataset, default: str) -> str:
    """Return the `source` attribute, or else `default`. Simulated data are always labelled."""
    source = data.attrs.get("source") or default
    if is_simulated(data.attrs) and "simulated" not in source:
        return f"simulated: {source}"
    return source


def describe_time_range(cube: xr.Dataset) -> str:
    """Return text such as `2020-01 to 2020-06, 6 monthly period(s)`."""
    periods, cadence = get_periods(cube), get_cadence(cube)
    text = f"{format_period_ranges(periods, cadence)}, {periods.size} {cadence} period(s)"
    return text if is_last_complete(cube) else f"{text}; the last is incomplete"


def summarise_cube(cube: xr.Dataset) -> dict[str, Any]:
    """Return the product, space, dates, gaps and coverage as JSON data. Every frame is read."""
    cadence = get_cadence(cube)
    aot = cube[AOT].data
    observed_counts, aot_sum, mean_coverage = dask.compute(
        (~np.isnan(aot)).sum(axis=tuple(range(1, aot.ndim))),
        np.nansum(aot, dtype=np.float64),
        cube[COVERAGE].data.mean(dtype=np.float64),
    )
    is_monthly = cadence is Cadence.MONTHLY
    dates = np.datetime_as_string(cube["time"].values, "M" if is_monthly else "D").tolist()
    return {
        "product": cube.attrs.get("product"),
        "source": cube.attrs.get("source"),
        "quantity": cube.attrs.get("quantity"),
        "simulated": is_simulated(cube.attrs),
        "files": len(get_source_paths(cube)),
        **_summarise_space(cube),
        "cadence": cadence.value,
        "start": dates[0],
        "end": dates[-1],
        "periods": len(dates),
        "last_period_complete": is_last_complete(cube),
        "gaps": [date for date, count in zip(dates, observed_counts, strict=True) if count == 0],
        "observed_cells": float(observed_counts.sum() / aot.size),
        "coverage": float(mean_coverage),
        "mean": float(aot_sum / observed_counts.sum()) if observed_counts.any() else None,
        "saturation": cube.attrs.get("saturation"),
    }


def format_summary(cube: xr.Dataset) -> str:
    """Return the content of `summarise_cube` as aligned lines of text."""
    summary = summarise_cube(cube)
    cadence = get_cadence(cube)
    product = f"{summary['product'] or 'not in the catalog'} ({summary['source'] or 'AOT'})"
    if summary["simulated"]:
        product += ", SIMULATED"
    lines = {"Product": product, "Files": summary["files"]}

    space = get_space(cube)
    if isinstance(space, Grid):
        lines["Grid"] = f"{space}; {space.extent_description}"
    else:
        site_names = format_list(map(_format_site, summary["sites"]), _MAX_LISTED_ITEMS)
        lines["Sites"] = f"{len(summary['sites'])}: {site_names}"

    lines["Dates"] = describe_time_range(cube)
    gaps = cadence.get_period(np.array(summary["gaps"], "datetime64[D]"))
    lines["Gaps"] = f"{gaps.size}: {format_period_ranges(gaps, cadence)}" if gaps.size else "none"
    unit = "values" if SITE in cube.dims else "cells"
    missing_fraction = 1 - summary["observed_cells"]
    lines["Coverage"] = (
        f"{summary['coverage']:.1%} observed; {missing_fraction:.1%} of {unit} are missing"
    )
    if summary["quantity"]:
        lines["Quantity"] = f"{summary['quantity']}; not total AOT at 550 nm"
    if summary["mean"] is not None:
        lines["Mean AOT"] = f"{summary['mean']:.4f}"
    if saturation := summary["saturation"]:
        lines["Saturation"] = f"{saturation:.1f} means {saturation:.1f} or more"
    return "\n".join(f"{label + ':':<{_LABEL_WIDTH}}{text}" for label, text in lines.items())


def _summarise_space(cube: xr.Dataset) -> dict[str, Any]:
    """Return a grid's shape and edges, or each site's position and number of values."""
    space = get_space(cube)
    if isinstance(space, Grid):
        bbox = [round(edge, 6) for edge in (space.west, space.south, space.east, space.north)]
        return {"rows": space.rows, "cols": space.cols, "bbox": bbox}
    value_counts = cube[AOT].count("time").values.tolist()
    sites = [
        {"name": name, "lat": _to_json_number(lat), "lon": _to_json_number(lon), "observed": count}
        for name, lat, lon, count in zip(
            space.names, space.lat, space.lon, value_counts, strict=True
        )
    ]
    return {"sites": sites}


def _to_json_number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _format_site(site: dict[str, Any]) -> str:
    if site["lat"] is None or site["lon"] is None:
        return site["name"]
    return f"{site['name']} ({site['lat']:g}, {site['lon']:g})"
