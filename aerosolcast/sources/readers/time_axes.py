"""Find a variable's time axis: timestamps, time bounds, and a forecast's runs and lead times."""

import re
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from aerosolcast.core.calendar import ONE_DAY, Cadence, DateArray, PeriodArray, parse_date_range
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.readers.cf_calendars import convert_to_gregorian, decode_times
from aerosolcast.sources.readers.containers import Container, Variable
from aerosolcast.sources.readers.dates import (
    TIMESTAMP_DTYPE,
    find_date,
    find_file_date,
    infer_cadence_from_length,
)
from aerosolcast.sources.stack import ReadOptions

# Each in order of preference. The first name of a run and of a lead time is CF's standard name.
_TIME_NAMES = ("valid_time", "time", "date", "dates", "datetime", "t", "day", "month")
_RUN_NAMES = ("forecast_reference_time", "reftime", "reference_time", "init_time", "init", "run")
_LEAD_NAMES = ("forecast_period", "step", "lead_time", "leadtime", "forecast_hour", "lead")
_SECONDS_BY_UNIT_PREFIX = {
    "d": 86400,
    "h": 3600,
    "min": 60,
    "s": 1,
    "milli": 1e-3,
    "micro": 1e-6,
    "nano": 1e-9,
}
# A longer lead time indicates a free-running model, whose reference time is only its start.
_MAX_LEAD_TIME = np.timedelta64(46, "D")
_ORBIT_DIM = "Orbits"
_ORBIT_TIME_PATTERN = re.compile(r"(\d{4})(\d{3})(\d\d)(\d\d)")  # Year, day of year, hour, minute.
_JANUARY, _FEBRUARY = 0, 1  # A monthly period's number, modulo 12.


class TimeAxis(NamedTuple):
    """The times of a variable.

    Attributes:
        dims: The dimensions along which time varies. A forecast may have two: run and lead time.
        timestamps: The valid times, with one axis for each of `dims`.
        cadence: The cadence that the file states, as in its time bounds, or None.
        reference_times: For a forecast, the start of the run of each of `timestamps`.
    """

    dims: tuple[str, ...]
    timestamps: DateArray
    cadence: Cadence | None = None
    reference_times: DateArray | None = None


def find_time_axis(
    container: Container, data: Variable, dims: list[str], file_name: str, options: ReadOptions
) -> TimeAxis | None:
    """Return the times of `data` along some of `dims`, or None if the file has none."""
    coordinates = {
        name: variable
        for name, variable in container.variables.items()
        if set(variable.dims) <= set(dims)
    }
    run_name = _find_coordinate_name(coordinates, _RUN_NAMES)
    lead_name = _find_coordinate_name(coordinates, _LEAD_NAMES)

    valid_axis = None
    for name in _rank_time_candidates(coordinates, dims):
        if name not in (run_name, lead_name):
            valid_axis = _read_time_axis(container, name, data, file_name, options)
            if valid_axis:
                break
    lead_times = _read_lead_times(lead_name, coordinates[lead_name]) if lead_name else None
    run_axis = _read_time_axis(container, run_name, data, file_name, options) if run_name else None
    if lead_name and lead_times is not None:
        lead_dims = coordinates[lead_name].dims
        valid_axis, run_axis = _apply_lead_times(valid_axis, run_axis, lead_times, lead_dims)

    if not (valid_axis and run_axis and set(run_axis.dims) <= set(valid_axis.dims)):
        return valid_axis or run_axis
    reference_times = np.broadcast_to(
        _align_dims(run_axis.timestamps, run_axis.dims, valid_axis.dims),
        valid_axis.timestamps.shape,
    )
    if (valid_axis.timestamps - reference_times > _MAX_LEAD_TIME).any():
        return valid_axis
    return valid_axis._replace(reference_times=reference_times)


def find_orbit_times(container: Container, dims: list[str]) -> TimeAxis | None:
    """Return the overpass times of a MAIAC granule, which an attribute lists, or None."""
    overpasses = _ORBIT_TIME_PATTERN.findall(str(container.attrs.get("Orbit_time_stamp")))
    if not overpasses or dims != [_ORBIT_DIM]:
        return None
    timestamps = [
        np.datetime64(f"{year}-01-01T{hour}:{minute}") + (int(day_of_year) - 1) * ONE_DAY
        for year, day_of_year, hour, minute in overpasses
    ]
    return TimeAxis((_ORBIT_DIM,), np.array(timestamps, TIMESTAMP_DTYPE))


def _find_coordinate_name(coordinates: dict[str, Variable], names: tuple[str, ...]) -> str | None:
    """Return the coordinate whose standard name is `names[0]`, else the first of `names`."""
    for name, variable in coordinates.items():
        if variable.attrs.get("standard_name") == names[0]:
            return name
    return next((name for name in names if name in coordinates), None)


def _rank_time_candidates(coordinates: dict[str, Variable], dims: list[str]) -> list[str]:
    """Return the names that may hold times: most dimensions first, then by `_TIME_NAMES`."""

    def is_candidate(name: str) -> bool:
        units = coordinates[name].attrs.get("units")
        is_unitless_dim = name in dims and units is None
        return name.lower() in _TIME_NAMES or " since " in str(units) or is_unitless_dim

    def get_rank(name: str) -> tuple[int, int]:
        is_time_name = name.lower() in _TIME_NAMES
        name_rank = _TIME_NAMES.index(name.lower()) if is_time_name else len(_TIME_NAMES)
        return -len(coordinates[name].dims), name_rank

    return sorted(filter(is_candidate, coordinates), key=get_rank)


def _read_lead_times(name: str, variable: Variable) -> npt.NDArray[np.timedelta64] | None:
    """Return a coordinate's values as durations, or None if its units are not those of one."""
    values = variable.read_decoded()
    if values.dtype.kind == "m":
        return values.astype("timedelta64[s]")
    default_units = "hours" if "forecast" in name else ""
    units = str(variable.attrs.get("units", default_units)).lower()
    if values.dtype.kind not in "fiu" or "since" in units:
        return None
    for prefix, unit_seconds in _SECONDS_BY_UNIT_PREFIX.items():
        if units.startswith(prefix):
            return np.round(values * float(unit_seconds)).astype("timedelta64[s]")
    return None


def _apply_lead_times(
    valid_axis: TimeAxis | None,
    run_axis: TimeAxis | None,
    lead_times: npt.NDArray[np.timedelta64],
    lead_dims: tuple[str, ...],
) -> tuple[TimeAxis | None, TimeAxis | None]:
    """Return `valid_axis` and `run_axis`, with a missing one derived from the other."""
    if valid_axis and not run_axis and not set(lead_dims) <= set(valid_axis.dims):
        # The file has `time` and `step`, and no attribute says that `time` is the run's.
        valid_axis, run_axis = None, valid_axis

    if run_axis:
        dims = tuple(dict.fromkeys((*run_axis.dims, *lead_dims)))
        if not (valid_axis and set(dims) <= set(valid_axis.dims)):
            run_times = _align_dims(run_axis.timestamps, run_axis.dims, dims)
            valid_axis = TimeAxis(dims, run_times + _align_dims(lead_times, lead_dims, dims))
    elif valid_axis:
        run_times = valid_axis.timestamps - _align_dims(lead_times, lead_dims, valid_axis.dims)
        run_axis = TimeAxis(valid_axis.dims, run_times)
    return valid_axis, run_axis


def _align_dims(values: Any, dims: tuple[str, ...], target_dims: tuple[str, ...]) -> Any:
    """Return `values`, transposed and reshaped to broadcast over `target_dims`."""
    transposed = np.transpose(values, [dims.index(dim) for dim in target_dims if dim in dims])
    shape = [values.shape[dims.index(dim)] if dim in dims else 1 for dim in target_dims]
    return transposed.reshape(shape)


def _read_time_axis(
    container: Container, name: str, data: Variable, file_name: str, options: ReadOptions
) -> TimeAxis | None:
    """Return the times of the coordinate `name`, from its bounds if it has usable ones."""
    time = container.variables[name]
    decoded_times = decode_times(time.read_decoded(), time.attrs)
    if bounds := _find_bounds(container, name):
        edges = decode_times(bounds.read_decoded(), {**time.attrs, **bounds.attrs})
        edge_axis = 0 if bounds.dims[1:] == time.dims else -1
        starts, ends = np.moveaxis(edges, edge_axis, 0)
        axis = _build_axis_from_bounds(time.dims, np.asarray(starts), np.asarray(ends), options)
        if axis and not np.isnat(axis.timestamps).all():
            return axis
    timestamps = convert_to_gregorian(decoded_times)
    if np.isnat(timestamps).all():
        return None
    axis = TimeAxis(time.dims, timestamps)
    return _correct_end_timestamps(axis, time, data, file_name, options)


def _find_bounds(container: Container, time_name: str) -> Variable | None:
    """Return a time coordinate's bounds, if it has some with two edges for each time."""
    time = container.variables[time_name]
    for name in (time.attrs.get("bounds"), f"{time_name}_bnds", f"{time_name}_bounds"):
        if name in container.variables:
            bounds = container.variables[name]
            return bounds if sorted(bounds.shape) == sorted((*time.shape, 2)) else None
    return None


def _build_axis_from_bounds(
    dims: tuple[str, ...], starts: Any, ends: Any, options: ReadOptions
) -> TimeAxis | None:
    """Return an axis of each period's middle, or None if no period has a length.

    The middle is used because the file's own timestamp may lie at the very end of its period.
    """
    lengths = np.asarray(ends - starts)  # In the file's calendar, where 30 February may exist.
    length_days = np.abs(lengths.astype("timedelta64[s]") / ONE_DAY)
    if not (length_days > 0).any():
        return None
    middles = convert_to_gregorian(np.asarray(starts + lengths / 2))
    median_days = float(np.nanmedian(length_days))
    cadence = infer_cadence_from_length(median_days)
    if cadence not in (Cadence.EIGHT_DAY, Cadence.MONTHLY):
        return TimeAxis(dims, middles, cadence)

    start_times = convert_to_gregorian(np.minimum(starts, ends))
    calendar_starts = cadence.get_start_date(cadence.get_period(middles))
    is_off_calendar = np.nanmedian(np.abs(start_times - calendar_starts) / ONE_DAY) >= 1
    is_weekly = cadence is Cadence.EIGHT_DAY and np.nanmax(length_days) == 7
    if not (is_off_calendar or is_weekly):
        return TimeAxis(dims, middles, cadence)
    if options.cadence:
        return TimeAxis(dims, middles)
    first_day = np.nanmin(start_times).astype("datetime64[D]")
    raise InputError(
        f"its periods of {median_days:.0f} days, from {first_day}, are not those of the {cadence} "
        "calendar.",
        remedy=t"{Option('cadence', 'monthly')} assigns each to the month that contains its "
        t"middle, and {Option('cadence', 'daily')} to its middle day.",
    )


def _correct_end_timestamps(
    axis: TimeAxis, time: Variable, data: Variable, file_name: str, options: ReadOptions
) -> TimeAxis:
    """Move the timestamps back by one period, if they mark the ends of their periods.

    Models label a mean with the midnight that ends it. Without time bounds, the only evidence is
    in the file's name, the description of the axis, and the calendar.
    """
    timestamps = axis.timestamps.ravel()
    if (timestamps != timestamps.astype("datetime64[D]")).any():
        return axis
    file_date = find_file_date(file_name, {})
    is_single = timestamps.size == 1
    is_mean = bool(re.search(r"time: *(mean|average)", str(data.attrs.get("cell_methods"))))

    for cadence in reversed(Cadence):  # The longest period first.
        periods = cadence.get_period(timestamps)
        has_adjacent_periods = is_single or np.diff(np.sort(periods)).min() == 1
        if not has_adjacent_periods or (cadence.get_start_date(periods) != timestamps).any():
            continue
        previous_starts = cadence.get_start_date(cadence.get_period(axis.timestamps) - 1)
        shifted_axis = TimeAxis(axis.dims, previous_starts.astype(TIMESTAMP_DTYPE), cadence)

        if file_date and (file_date.range_end is not None or is_single):
            has_range = file_date.range_end is not None
            last_date = file_date.timestamp if file_date.range_end is None else file_date.range_end
            name_periods = cadence.get_period([file_date.timestamp, last_date])
            period_offsets = set([periods.min(), periods.max()] - name_periods)
            if period_offsets == {1} and (is_mean or has_range or file_date.cadence is cadence):
                options.warn_once(
                    file_name, "its timestamps mark the ends of their periods, as its name shows."
                )
                return shifted_axis
            if period_offsets == {0}:
                return axis
        if is_single:
            continue
        if _is_described_as_end(time):
            options.warn_once(
                file_name, "its timestamps mark the ends of their periods, as its time axis says."
            )
            return shifted_axis
        if cadence is Cadence.MONTHLY and _is_month_ambiguous(periods, time, is_mean):
            return _choose_axis_by_dates_option(axis, shifted_axis, options)
        return axis
    return axis


def _is_described_as_end(time: Variable) -> bool:
    description = f"{time.attrs.get('long_name')} {time.attrs.get('comment')}".lower()
    mentions_end = re.search(r"\bend of|[ -]end(ing)?\b", description)
    return bool(mentions_end) and not re.search("start|begin|mid", description)


def _is_month_ambiguous(periods: PeriodArray, time: Variable, is_mean: bool) -> bool:
    """Return whether timestamps on the 1st may mark the end of the previous month.

    They may for means in CESM's calendar, and for a record whose time bounds were dropped and
    which starts one month late.
    """
    calendar = time.attrs.get("calendar") or getattr(time.read().flat[0], "calendar", "")
    has_dropped_bounds = "bounds" in time.attrs
    starts_in_february = periods.min() % 12 == _FEBRUARY
    if str(calendar).lower() in ("noleap", "365_day"):
        return is_mean or (has_dropped_bounds and starts_in_february)
    origin = find_date(str(time.attrs.get("units")))
    follows_origin = origin and Cadence.MONTHLY.get_period(origin.timestamp) + 1 == periods.min()
    has_shifted_years = starts_in_february and periods.max() % 12 == _JANUARY
    return is_mean and has_dropped_bounds and bool(has_shifted_years or follows_origin)


def _choose_axis_by_dates_option(
    axis: TimeAxis, shifted_axis: TimeAxis, options: ReadOptions
) -> TimeAxis:
    """Return the axis whose first month is in `options.dates`, or raise `InputError`."""
    format_month = Cadence.MONTHLY.format_date
    given_months = {format_month(parse_date_range(date)[0]) for date in options.dates}
    shifted_month = format_month(shifted_axis.timestamps.min())
    unshifted_month = format_month(axis.timestamps.min())
    if shifted_month in given_months:
        return shifted_axis
    if unshifted_month in given_months:
        return axis
    raise InputError(
        "its monthly means have timestamps on the 1st and no time bounds, so each may be the mean "
        "of the month before, as in CESM.",
        remedy=t"Give the first mean's month: {Option('dates', shifted_month)} if the timestamps "
        t"end their months, or {Option('dates', unshifted_month)} if they start them. For several "
        t"files, list the first month of each, separated by commas.",
    )
