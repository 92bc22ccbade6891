"""A next-day hindcast of stations by statsforecast's rolling cross-validation.

    python statsforecast_hindcast.py STATIONS.nc START OUTPUT.nc

AutoETS is fitted once at each site, on the days before START. It does not accept missing values,
so gaps are filled forwards. The days before a site's first value are filled backwards, and must
not be scored.
"""

import sys

import xarray as xr
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, Naive


def main():
    stations_path, start, output_path = sys.argv[1:]
    observed = xr.open_dataset(stations_path)["aod550"].transpose("time", "site").to_pandas()
    # statsforecast requires a long table with the columns ds, unique_id and y.
    filled = observed.ffill().bfill().rename_axis(index="ds", columns="unique_id")
    long_table = filled.unstack().rename("y").astype(float).reset_index()

    forecaster = StatsForecast([AutoETS()], freq="D", n_jobs=-1, fallback_model=Naive())
    hindcast = forecaster.cross_validation(
        h=1, df=long_table, n_windows=len(observed.loc[start:]), refit=False
    )
    means = hindcast.pivot(index="ds", columns="unique_id", values="AutoETS")
    means = means.rename_axis(index="time", columns="site")
    xr.DataArray(means, name="aod550").to_netcdf(output_path)


if __name__ == "__main__":
    main()
