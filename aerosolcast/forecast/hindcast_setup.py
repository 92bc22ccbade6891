"""From a user's options to those of a hindcast: the models' names, and the periods to score."""

import os
from typing import Any

import xarray as xr

from aerosolcast.core.calendar import ONE_DAY, parse_date_range
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.forecast.hindcast import HindcastOptions
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.models.baselines import BASELINES
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.models.loading import load_model
from aerosolcast.postprocessing.guidance import GUIDE


def prepare_hindcast(
    cube: xr.Dataset, options: ForecastOptions, start: Any
) -> tuple[FrameReader, HindcastOptions]:
    """Return a reader of `cube` up to `options.end`, and the hindcast from `start` to that end."""
    models = _load_models(options.model, has_guide=options.guide is not None)
    reader = options.open_reader(cube)
    valid_periods = _find_valid_periods(reader, start, options.span)
    steps = options.steps or 1
    return reader, HindcastOptions(models, valid_periods, steps, options.span, options.thresholds)


def _load_models(sources: Any, has_guide: bool) -> dict[str, Forecaster]:
    """Load one model or a list of them, each under a distinct name.

    Raises:
        InputError: If a model is given twice.
    """
    if not isinstance(sources, list | tuple):
        sources = [sources]
    models: dict[str, Forecaster] = {}
    for source in sources or [None]:
        model = load_model(source)
        name = _choose_model_name(model, source, has_guide)
        if name in models:
            # Only distinct objects, such as two networks trained in Python, may share a name.
            if models[name] is model or not isinstance(source, Forecaster):
                raise InputError(
                    t"{Option('model', name)} is given twice.", remedy="Give each model once."
                )
            name = f"{name} ({len(models) + 1})"
        models[name] = model
    return models


def _choose_model_name(model: Forecaster, source: Any, has_guide: bool) -> str:
    """Return a name for `model` that a different reference forecast cannot have."""
    if model.name in BASELINES:
        # The baseline of this name is scored too, without the guide.
        return f"{model.name} with the guide" if has_guide else model.name
    if not isinstance(source, str | os.PathLike):
        return model.name
    # A saved model is named by its directory, as many share one preset's name.
    path = os.path.normpath(source)
    return f"./{path}" if path in (*BASELINES, GUIDE) else path


def _find_valid_periods(reader: FrameReader, start: Any, span: int) -> range:
    """Return the first period of each step that starts on or after `start`, and can be scored.

    Raises:
        InputError: If there is no such step.
    """
    start_date = parse_date_range(start)[0]
    requested_period = int(reader.cadence.get_period(start_date - ONE_DAY)) + 1
    stop_period = reader.end - span + 1
    if len(reader) and requested_period >= stop_period:
        step = "complete period" if span == 1 else f"step of {span} complete periods"
        raise InputError(
            f"no {step} starts on or after {start}; the last to be used is "
            f"{reader.format_period(reader.end - 1)}.",
            path=reader.name,
            remedy=t"Choose an earlier {Option('start')} or a later {Option('end')}.",
        )

    reader.require_periods(WINDOW_LENGTH + span, "A hindcast")
    first_period = max(requested_period, reader.start + WINDOW_LENGTH)
    if first_period > requested_period:
        logger.warning(
            f"The hindcast starts at {reader.format_period(first_period)}, after {WINDOW_LENGTH} "
            "periods of history."
        )
    return range(first_period, stop_period)
