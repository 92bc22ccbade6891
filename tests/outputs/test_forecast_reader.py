"""Reading forecasts back from the files that the writers wrote."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, EXCEEDANCE, QUANTILE_VARIABLES, TERCILE_PROBABILITIES
from aerosolcast.outputs.formats.forecast_reader import read_forecast
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from tests.outputs.helpers import select_places, write_output

# Names that a spreadsheet or pandas could misread: a formula, a number, and a missing value.
PLACES = {
    "=1+1": (-34.55512, -158.50634),
    "007": (80, 10),
    "北京": (40, 116),
    "NA": shapely.box(-10, 10, 20, 18),
}

for_grid_formats = pytest.mark.parametrize("file_name", ["forecast.nc", "forecast.tif"])


@for_grid_formats
def test_gridded_forecast_round_trips(forecast, tmp_path, file_name):
    (path,) = write_output(forecast, tmp_path / file_name)
    reopened = read_forecast(path)
    xr.testing.assert_equal(
        reopened.drop_vars("forecast_period", errors="ignore"),
        forecast.drop_vars("forecast_period"),
    )
    assert reopened[EXCEEDANCE].threshold == 0.5


@for_grid_formats
def test_several_thresholds_round_trip(two_threshold_forecast, tmp_path, file_name):
    (path,) = write_output(two_threshold_forecast, tmp_path / file_name)
    np.testing.assert_array_equal(
        read_forecast(path)[EXCEEDANCE].sel(threshold=1), two_threshold_forecast[EXCEEDANCE][1]
    )


@for_grid_formats
def test_observations_are_not_read_as_a_forecast(tmp_path, file_name):
    cube = simulate_dataset(Grid.from_global_shape(4, 8), Cadence.MONTHLY, "2019", 2, seed=0)
    (path,) = write_output(cube, tmp_path / file_name)
    assert read_forecast(path) is None


@pytest.mark.parametrize("file_name", ["table.csv", "table.xlsx"])
def test_table_round_trips(two_threshold_forecast, tmp_path, file_name):
    expected = select_places(two_threshold_forecast, PLACES)
    reopened = read_forecast(expected.aot.to_table(tmp_path / file_name))

    assert list(reopened["site"]) == list(PLACES)
    assert list(reopened["threshold"]) == [0.5, 1]
    assert list(reopened["range_from"]) == list(expected["range_from"])
    for name in (AOT, QUANTILE_VARIABLES[0], EXCEEDANCE, TERCILE_PROBABILITIES[1], "lat", "lon"):
        np.testing.assert_allclose(reopened[name], expected[name], atol=1e-4)
    for name in ("time_bnds", "forecast_reference_time"):
        np.testing.assert_array_equal(reopened[name], expected[name])


def test_table_saved_with_semicolons_and_decimal_commas_is_read(forecast, tmp_path):
    expected = select_places(forecast, PLACES)
    path = expected.aot.to_table(tmp_path / "table.csv")
    table = pd.read_csv(path, keep_default_na=False, na_values="")
    table.to_csv(path, sep=";", decimal=",", index=False)
    np.testing.assert_allclose(read_forecast(path)[AOT], expected[AOT], atol=1e-4)


def test_table_saved_with_localised_dates_is_rejected(forecast, tmp_path):
    path = select_places(forecast, PLACES).aot.to_table(tmp_path / "table.csv")
    table = pd.read_csv(path, keep_default_na=False, na_values="")
    table.assign(time=pd.to_datetime(table["time"]).dt.strftime("%d/%m/%Y")).to_csv(path)
    with pytest.raises(InputError, match="dates such as 2020-01-09"):
        read_forecast(path)
