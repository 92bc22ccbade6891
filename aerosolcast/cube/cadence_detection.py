"""Detect the time that each input frame spans, from the files' metadata or their timestamps."""

from collections.abc import Sequence

import numpy as np

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.sources.stack import Stack

_MIN_CONCLUSIVE_DATES = 4  # Fewer dates may be a week or a month apart by coincidence.
_MIN_MONTH_DAYS = 28
_MIN_EIGHT_DAY_PERIOD_DAYS = 5  # The last period of a year is truncated.
_MAX_SPACING_SPREAD_DAYS = 3  # Months have 28 to 31 days.
# A timestamp is in the middle of a period if it is within the period's length divided by this.
_MIDPOINT_TOLERANCE_DIVISOR = 15

_DAILY_OPTION = Option("cadence", Cadence.DAILY)


def detect_source_cadence(
    stacks: Sequence[Stack], requested: Cadence | None, expected: Cadence | None
) -> Cadence | None:
    """Return the cadence of the frames, or None if each spans less than a day.

    Args:
        stacks: The inputs. Some may declare a cadence; for the others it is inferred.
        requested: The user's `cadence` option, which resolves ambiguous timestamps.
        expected: The cadence of the earlier inputs of a cube that these will be added to.

    Raises:
        InputError: If the stacks differ in cadence, or their timestamps are ambiguous.
    """
    stacks_by_cadence = {stack.cadence: stack for stack in stacks if stack.cadence}
    undeclared_stacks = [stack for stack in stacks if not stack.cadence]
    if undeclared_stacks:
        declared = next(iter(stacks_by_cadence), None)
        inferred = _infer_cadence(undeclared_stacks, declared, requested, expected)
        if declared is None:
            return inferred
        if inferred is None and set(stacks_by_cadence) == {Cadence.DAILY}:
            return None
        stacks_by_cadence.setdefault(inferred or Cadence.DAILY, undeclared_stacks[0])

    if len(stacks_by_cadence) > 1:
        files = " and ".join(
            f"{stack.name} ({cadence})" for cadence, stack in stacks_by_cadence.items()
        )
        raise InputError(
            f"{files} mix cadences.", remedy="Read one at a time, for instance with a glob."
        )
    return next(iter(stacks_by_cadence))


def _infer_cadence(
    stacks: Sequence[Stack],
    declared: Cadence | None,
    requested: Cadence | None,
    expected: Cadence | None,
) -> Cadence | None:
    """Return the cadence of stacks that declare none. `declared` is that of the other inputs."""
    name = stacks[0].name
    timestamps = np.unique(np.concatenate([stack.timestamps for stack in stacks]))
    default = declared or expected or Cadence.DAILY
    if timestamps.size == 1:
        if declared or default is Cadence.DAILY:
            return default
        return _resolve_single_frame(name, timestamps[0], requested, default)

    periods = default.get_period(timestamps)
    is_on_calendar = (default.get_start_date(periods) == timestamps).all()
    if declared and is_on_calendar:
        return default

    is_inconclusive = timestamps.size < _MIN_CONCLUSIVE_DATES and np.diff(periods).all()
    inferred: Cadence | None
    if expected and is_inconclusive and (is_on_calendar or default is Cadence.DAILY):
        inferred = default
    else:
        inferred = _infer_from_spacing(name, timestamps, requested)
    if inferred and not declared and not requested and expected is not Cadence.DAILY:
        _check_spacing(name, timestamps, inferred)
    return inferred


def _resolve_single_frame(
    name: str, timestamp: np.datetime64, requested: Cadence | None, expected: Cadence
) -> Cadence:
    """Return whether one frame is a day or a whole period of the `expected` cadence.

    A period's mean is dated at its start, middle or end, whereas a day can have any date.
    """
    if requested:
        return Cadence.DAILY if requested is Cadence.DAILY else expected
    start, end = expected.get_start_date(expected.get_period(timestamp) + np.arange(2))
    day_index = (timestamp - start) // ONE_DAY
    length = (end - start) // ONE_DAY
    is_at_edge = day_index in (0, length - 1)
    is_at_middle = abs(day_index + 0.5 - length / 2) <= length / _MIDPOINT_TOLERANCE_DIVISOR
    if not (is_at_edge or is_at_middle):
        raise InputError(
            f"its one frame, of {start + day_index * ONE_DAY}, could be a day or a whole period "
            f"of the {expected} cube.",
            path=name,
            remedy=t"Specify which, with {_DAILY_OPTION} or {Option('cadence', expected)}.",
        )
    return expected


def _infer_from_spacing(
    name: str, timestamps: DateArray, requested: Cadence | None
) -> Cadence | None:
    """Return the cadence that two or more ascending timestamps fit, or None for sub-daily ones."""
    days = timestamps.astype("datetime64[D]")
    if np.unique(days).size < days.size:
        return None
    intervals = np.diff(days) / ONE_DAY
    day_of_month = (days - days.astype("datetime64[M]")) / ONE_DAY
    if intervals.min() >= _MIN_MONTH_DAYS and np.ptp(day_of_month) <= _MAX_SPACING_SPREAD_DAYS:
        return Cadence.MONTHLY

    periods = Cadence.EIGHT_DAY.get_period(days)
    can_be_eight_day = intervals.min() >= _MIN_EIGHT_DAY_PERIOD_DAYS and np.diff(periods).all()
    if requested is Cadence.DAILY or not can_be_eight_day:
        return Cadence.DAILY
    starts, ends = Cadence.EIGHT_DAY.get_start_date([periods, periods + 1])
    is_eight_days_apart = np.median(intervals) == 8
    if (days == starts).all() or (requested is Cadence.EIGHT_DAY and is_eight_days_apart):
        return Cadence.EIGHT_DAY
    days_from_middle = (timestamps - starts) / ONE_DAY - (ends - starts) / ONE_DAY / 2
    if is_eight_days_apart and (abs(days_from_middle) <= 0.5).all():
        logger.warning("%s: the dates are taken as the middles of 8-day periods.", name)
        return Cadence.EIGHT_DAY
    return Cadence.DAILY


def _check_spacing(name: str, timestamps: DateArray, cadence: Cadence) -> None:
    """Reject weekly or yearly means, which would be read as single days or months with gaps."""
    intervals = np.diff(timestamps) / ONE_DAY
    if intervals.size < 2 or intervals.min() < _MIN_EIGHT_DAY_PERIOD_DAYS:
        return
    if cadence is Cadence.DAILY and np.median(intervals) == 8:
        raise InputError(
            "the frames are 8 days apart, but not on the 8-day calendar, whose periods start on "
            "1, 9, 17 January and so on in every year.",
            path=name,
            remedy=t"Keep each on its own date with {_DAILY_OPTION}, or put each in the period "
            t"that holds its date with {Option('cadence', Cadence.EIGHT_DAY)}.",
        )
    has_gap_after_every_frame = np.diff(cadence.get_period(timestamps)).min() > 1
    is_regular = np.ptp(intervals) <= _MAX_SPACING_SPREAD_DAYS
    if timestamps.size >= _MIN_CONCLUSIVE_DATES and has_gap_after_every_frame and is_regular:
        raise InputError(
            f"the frames are {np.median(intervals):.0f} days apart, which is not daily, 8-day or "
            "monthly.",
            path=name,
            remedy=t"If they are {cadence} frames with gaps between, give "
            t"{Option('cadence', cadence)}. Means of a week or ten days can be read with "
            t"{Option('cadence', Cadence.MONTHLY)}.",
        )
