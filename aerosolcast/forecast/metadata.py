"""The variable attributes and the provenance that forecasts and hindcasts share."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.version import format_history
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.postprocessing.regions import THRESHOLD


def build_variable_attributes(thresholds: Sequence[float]) -> dict[str, dict[str, Any]]:
    """Return the attributes of each forecast variable, in the order in which files hold them."""
    attributes = {layout.AOT: {**layout.AOT_ATTRS, "long_name": "mean forecast AOT"}}
    for name, level in zip(layout.QUANTILE_VARIABLES, layout.QUANTILE_LEVELS, strict=True):
        attributes[name] = _build_attributes(f"{level:.0%} quantile of AOT", quantile=level)
    attributes[layout.ANOMALY] = _build_attributes("mean forecast minus the seasonal climatology")
    if thresholds:
        attributes[layout.EXCEEDANCE] = _build_exceedance_attributes("probability", thresholds)
    attributes[layout.NORMAL] = _build_attributes(
        "normal AOT: the mean of the season before the issue date"
    )
    for name, tercile in zip(layout.TERCILE_PROBABILITIES, ("below", "near", "above"), strict=True):
        attributes[name] = _build_attributes(f"probability that AOT is {tercile} normal")
    if thresholds:
        attributes[layout.NORMAL_EXCEEDANCE] = _build_exceedance_attributes(
            "climatological probability", thresholds
        )
    for name, side in zip(layout.NORMAL_BOUNDS, ("lower", "upper"), strict=True):
        attributes[name] = _build_attributes(f"{side} bound of the season's middle tercile of AOT")
    return attributes


def assign_forecast_variables(
    template: xr.Dataset,
    variables: Mapping[str, Any],
    dims: tuple[str, ...],
    thresholds: Sequence[float],
) -> xr.Dataset:
    """Return `template` with the forecast variables among `variables`, and their attributes.

    Each lies on `dims`. An exceedance variable has a threshold axis first if there are several.
    """
    if len(thresholds) > 1:
        threshold_attributes = _build_attributes("AOT threshold")
        template = template.assign_coords(
            {THRESHOLD: (THRESHOLD, list(thresholds), threshold_attributes)}
        )
    labelled_variables = {}
    for name, attributes in build_variable_attributes(thresholds).items():
        if name in variables:
            variable_dims = (THRESHOLD, *dims)[-variables[name].ndim :]
            labelled_variables[name] = layout.create_variable(
                variables[name], attributes, variable_dims
            )
    return template.assign(labelled_variables)


def build_provenance_attributes(
    reader: FrameReader, model: Forecaster, kind: str
) -> dict[str, Any]:
    """Return the attributes that say what made a result. `kind` is "forecast" or "hindcast"."""
    title = f"Aerosol optical thickness {kind}"
    if reader.is_simulated:
        title += " from simulated data"
    attributes = {"title": title, "history": format_history(kind), "model": model.name}
    if model.provenance:
        attributes["model_training_data"] = "; ".join(map(str, model.provenance.data))
    return attributes


def _build_attributes(long_name: str, **other_attributes: Any) -> dict[str, Any]:
    return {"long_name": long_name, "units": "1", **other_attributes}


def _build_exceedance_attributes(subject: str, thresholds: Sequence[float]) -> dict[str, Any]:
    if len(thresholds) > 1:
        return _build_attributes(f"{subject} that AOT exceeds the threshold")
    (threshold,) = thresholds
    return _build_attributes(f"{subject} that AOT exceeds {threshold:g}", threshold=threshold)
