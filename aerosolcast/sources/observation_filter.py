"""Select the frames that can serve as observations: no long lead times and no future dates."""

from dataclasses import replace

import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import ONE_DAY, Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import is_simulated
from aerosolcast.core.messages import Option
from aerosolcast.sources.stack import ReadOptions, Stack

_SHORTEST_MONTH_DAYS = 28


def select_observations(stacks: list[Stack], options: ReadOptions) -> list[Stack]:
    """Return the stacks without long lead times and future frames, omitting any left empty."""
    forecast_stacks = [stack for stack in stacks if stack.reference_times is not None]
    masks = _mask_shortest_leads(forecast_stacks, options)
    mask_by_stack = dict(zip(forecast_stacks, masks, strict=True))
    observed_stacks = []
    for stack in stacks:
        if stack in mask_by_stack:
            stack = stack.select_frames(mask_by_stack[stack])
        if stack.timestamps.size:
            observed_stacks.append(replace(stack, reference_times=None))
    return _drop_future_frames(observed_stacks, options)


def _mask_shortest_leads(stacks: list[Stack], options: ReadOptions) -> list[npt.NDArray[np.bool_]]:
    """Return, for each stack of forecasts, a mask of the frames to use as observations.

    For each valid time this is the frame of the newest run, if it lies within the first 24 hours
    of that run and no later than the day of the last run.
    """
    if not stacks:
        return []
    valid_times = np.concatenate([stack.timestamps for stack in stacks])
    reference_times = np.concatenate(
        [stack.reference_times for stack in stacks if stack.reference_times is not None]
    )
    lead_times = valid_times - reference_times

    _, time_indices = np.unique(valid_times, return_inverse=True)
    shortest_lead_by_time = np.full(time_indices.max() + 1, lead_times.max())
    np.minimum.at(shortest_lead_by_time, time_indices, lead_times)
    is_newest_run = lead_times == shortest_lead_by_time[time_indices]
    is_in_first_day = lead_times < lead_times.min() + ONE_DAY
    last_run_day = valid_times[lead_times == lead_times.min()].max().astype("datetime64[D]")
    mask = is_newest_run & is_in_first_day & (valid_times < last_run_day + ONE_DAY)

    if not mask.all():
        options.warn_once(
            stacks[0].name,
            t"these are a model's forecasts. Only the first day of each run is read as "
            t"observations, at the shortest lead time. To use the later days, give the files "
            t"with {Option('guide')}.",
        )
    stack_ends = np.cumsum([stack.timestamps.size for stack in stacks])
    return np.split(mask, stack_ends[:-1])


def _drop_future_frames(stacks: list[Stack], options: ReadOptions) -> list[Stack]:
    """Return the stacks without the frames whose period starts in the future.

    The current period is kept, although its timestamp may lie at its middle or its end.

    Raises:
        InputError: If no frame is left.
    """
    now = np.datetime64("now")
    if all(is_simulated(stack.attrs) or stack.timestamps.max() <= now for stack in stacks):
        return stacks

    step_days = _compute_median_step_days(stacks)
    past_stacks = []
    truncated_names = []
    for stack in stacks:
        if stack.cadence or step_days >= 1:
            cadence = stack.cadence or _infer_cadence(step_days)
            start_times = cadence.get_start_date(cadence.get_period(stack.timestamps))
        else:
            start_times = stack.timestamps
        is_past = start_times <= now
        if is_past.any():
            past_stacks.append(stack.select_frames(is_past))
        if not is_past.all():
            truncated_names.append(stack.name)

    if not past_stacks:
        first_day = min(stack.timestamps.min() for stack in stacks).astype("datetime64[D]")
        raise InputError(
            f"it is dated in the future, from {first_day}, so it holds no observations.",
            path=truncated_names[0],
            remedy=t"Correct its dates or, if it is a model's forecast, give it with "
            t"{Option('guide')}.",
        )
    if truncated_names:
        options.warn_once(
            truncated_names[0], "frames dated in the future are not observations, and are skipped."
        )
    return past_stacks


def _compute_median_step_days(stacks: list[Stack]) -> float:
    """Return the median spacing of all distinct timestamps, or 1 if there is only one."""
    timestamps = np.unique(np.concatenate([stack.timestamps for stack in stacks]))
    step_days = np.diff(timestamps) / ONE_DAY
    return float(np.median(step_days)) if step_days.size else 1


def _infer_cadence(step_days: float) -> Cadence:
    if step_days >= _SHORTEST_MONTH_DAYS:
        return Cadence.MONTHLY
    if step_days >= 8:
        return Cadence.EIGHT_DAY
    return Cadence.DAILY
