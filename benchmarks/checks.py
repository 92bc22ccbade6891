"""Checks of the timed jobs' files, for run.py: `python checks.py NAME ARGUMENTS...`.

They run in a subprocess, so that run.py does not import xarray.
"""

import sys

import numpy as np
import xarray as xr


def assert_same_values(first_path, second_path):
    """Assert that two cubes or forecasts are exactly equal, and that their last frame has data."""
    with (
        xr.open_dataset(first_path, chunks={}) as first,
        xr.open_dataset(second_path, chunks={}) as second,
    ):
        assert set(first.variables) == set(second.variables), (list(first), list(second))
        for name in first.variables:
            assert first[name].variable.equals(second[name].variable), f"{name} differs"
        assert first["optical_thickness"][-1].notnull().any()


def get_date_from_end(cube_path, offset):
    """Return the date of a cube's frame at index `-offset`."""
    with xr.open_dataset(cube_path) as cube:
        return f"{cube.indexes['time'][-int(offset)]:%Y-%m-%d}"


def format_station_rmse(stations_path, hindcast_path, statsforecast_path):
    """Return each model's next-day RMSE, on the days and sites that all models forecast."""
    observed = xr.load_dataset(stations_path)["aod550"]
    last_observed = observed.to_pandas().ffill(axis=observed.get_axis_num("time"))
    persistence = observed.copy(data=last_observed).shift(time=1).reset_coords(drop=True)
    hindcast = xr.load_dataset(hindcast_path)["optical_thickness"].isel(lead=0, drop=True)
    forecasts = xr.Dataset(
        {
            "aerosolcast": hindcast,
            "AutoETS": xr.load_dataarray(statsforecast_path),
            "persistence": persistence,
        }
    )
    errors = forecasts.to_dataarray("model").reindex_like(observed) - observed
    errors = errors.where(errors.notnull().all("model"))

    lines = []
    for label, sites in (("All sites", slice(None)), ("Odd-numbered sites", slice(1, None, 2))):
        site_errors = errors.isel(site=sites)
        rmse = np.sqrt((site_errors**2).mean(["time", "site"])).to_series()
        pair_count = int(site_errors.isel(model=0).count())
        scores = ", ".join(f"{model} {value:.4f}" for model, value in rmse.items())
        lines.append(f"{label}, {pair_count:,} pairs: RMSE {scores}")
    return "\n".join(lines)


CHECKS = {
    "same_values": assert_same_values,
    "date_from_end": get_date_from_end,
    "station_errors": format_station_rmse,
}


def main():
    name, *arguments = sys.argv[1:]
    print(CHECKS[name](*arguments))


if __name__ == "__main__":
    main()
