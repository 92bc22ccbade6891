"""A daily hindcast of a global cube with pysteps: Proesmans's optical flow, and S-PROG.

    python pysteps_hindcast.py CUBE.nc --start 2026-07-20 [--choose]

It prints the RMSE of each lead from START on, weighted by cos(latitude), and that of persistence.
With --choose it first scores every setting on the seven days before START, and uses the best.
"""

import argparse
import io
from contextlib import redirect_stdout
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

with redirect_stdout(io.StringIO()):  # pysteps prints on import.
    from pysteps import motion, nowcasts

LEAD_COUNT = 3
VALIDATION_DAY_COUNT = 7
# The grid is padded periodically in longitude, so that aerosol can cross the antimeridian.
_PADDING_COLUMN_COUNT = 16


class Settings(NamedTuple):
    """How S-PROG is applied.

    Attributes:
        uses_anomalies: Whether it advects the departure from the mean of all earlier days, instead
            of the field itself.
        exponent: AOT is raised to this power first. 0.5 reduces the weight of plumes.
        ar_order: The order of S-PROG's autoregression.
    """

    uses_anomalies: bool
    exponent: float
    ar_order: int


CANDIDATE_SETTINGS = [
    Settings(uses_anomalies, exponent, ar_order)
    for uses_anomalies, ar_order in [(True, 1), (True, 2), (False, 2)]
    for exponent in (1.0, 0.5)
]
DEFAULT_SETTINGS = Settings(uses_anomalies=True, exponent=1.0, ar_order=2)


def forecast_with_sprog(history, settings):
    """Return a forecast of shape (lead, lat, lon) from `history`, of shape (time, lat, lon)."""
    transformed = history**settings.exponent
    baseline = transformed.mean(axis=0) if settings.uses_anomalies else 0
    recent = transformed[-settings.ar_order - 1 :] - baseline
    padding = ((0, 0), (0, 0), (_PADDING_COLUMN_COUNT, _PADDING_COLUMN_COUNT))
    recent = np.pad(recent, padding, "wrap").astype(float)
    with redirect_stdout(io.StringIO()):
        velocity = motion.get_method("proesmans")(recent[-2:])
        forecast = nowcasts.get_method("sprog")(
            recent,
            velocity,
            LEAD_COUNT,
            precip_thr=recent.min() - 1,  # Aerosol has no dry area to mask.
            ar_order=settings.ar_order,
            probmatching_method=None,
        )
    forecast = np.where(np.isnan(forecast), recent[-1].mean(), forecast)
    forecast = forecast[..., _PADDING_COLUMN_COUNT:-_PADDING_COLUMN_COUNT] + baseline
    return forecast.clip(0) ** (1 / settings.exponent)


def forecast_persistence(history):
    return history[-1]


def compute_rmse(aot, start_index, forecast):
    """Return the area-weighted RMSE of each lead, over the days from `start_index` on.

    `forecast` takes the frames before an issue date, in which gaps are filled forwards.
    """
    observed = aot.to_numpy()
    day_count = len(observed)
    filled = observed.copy()
    for day in range(1, day_count):
        filled[day] = np.where(np.isnan(filled[day]), filled[day - 1], filled[day])

    # The second axis is the day that a forecast is valid for.
    hindcast = np.full((LEAD_COUNT, day_count + LEAD_COUNT, *filled.shape[1:]), np.nan, np.float32)
    leads = np.arange(LEAD_COUNT)
    for issue_index in range(start_index - LEAD_COUNT + 1, day_count):
        hindcast[leads, issue_index + leads] = forecast(filled[:issue_index])

    squared_errors = (hindcast[:, start_index:day_count] - observed[start_index:]) ** 2
    weights = np.isfinite(squared_errors) * np.cos(np.deg2rad(aot["lat"].to_numpy()))[:, None]
    weighted_sums = np.nansum(squared_errors * weights, axis=(1, 2, 3))
    return np.sqrt(weighted_sums / weights.sum(axis=(1, 2, 3)))


def select_settings(aot):
    """Print the RMSE of each candidate on the last days of `aot`, and return the best."""
    start_index = len(aot) - VALIDATION_DAY_COUNT
    rmse_by_settings = {}
    for settings in CANDIDATE_SETTINGS:
        rmse = compute_rmse(aot, start_index, partial(forecast_with_sprog, settings=settings))
        print(settings, rmse.round(4), flush=True)
        rmse_by_settings[settings] = rmse
    return min(rmse_by_settings, key=lambda settings: rmse_by_settings[settings].mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", help="a NetCDF file from `aerosolcast ingest`")
    parser.add_argument("--start", required=True, help="the first date to score")
    parser.add_argument("--choose", action="store_true", help="select the settings first")
    arguments = parser.parse_args()

    aot = xr.open_dataset(arguments.cube)["optical_thickness"].load()
    start_index = aot.indexes["time"].get_loc(arguments.start)
    settings = select_settings(aot[:start_index]) if arguments.choose else DEFAULT_SETTINGS
    print(settings)
    print("persistence", *compute_rmse(aot, start_index, forecast_persistence).round(4))
    forecast = partial(forecast_with_sprog, settings=settings)
    print("pysteps", *compute_rmse(aot, start_index, forecast).round(4))


if __name__ == "__main__":
    main()
