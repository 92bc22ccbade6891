"""`aot.like`, which puts a result on the coordinates of the user's own data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import AOT

MONTH_STARTS = pd.date_range("2001-01-01", periods=16, freq="MS")
MID_MONTH_TIMESTAMPS = MONTH_STARTS + pd.Timedelta(days=14, minutes=30)


def make_user_array(**axes):
    """Return random monthly values on the given spatial `axes`, in a user's own conventions."""
    shape = len(MID_MONTH_TIMESTAMPS), *map(len, axes.values())
    values = np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(np.float32)
    coords = {"time": MID_MONTH_TIMESTAMPS, **axes}
    return xr.DataArray(values, coords, ("time", *axes), name="aod550")


def assert_results_align_with(data):
    """Check the alignment with persistence, whose values show which cell they came from."""
    hindcast = data.aot.evaluate("persistence", start="2002").aot.like(data).sel(lead=1)
    assert hindcast[AOT].dims == data.dims
    difference = hindcast[AOT] - data.shift(time=1)
    assert difference.size == data.sel(time="2002").size
    np.testing.assert_allclose(difference, 0, atol=1e-6)

    forecast = data.aot.predict("persistence")[AOT].aot.like(data)
    np.testing.assert_allclose(forecast.isel(time=0), data.isel(time=-1), atol=1e-6)


@pytest.fixture
def user_grid():
    """South-up, with longitudes from 0 to 360."""
    return make_user_array(
        latitude=np.arange(-90, 91, 45, np.float32), longitude=np.arange(0, 360, 60.0)
    )


def test_result_aligns_with_a_transposed_grid(user_grid):
    assert_results_align_with(user_grid.transpose("time", "longitude", "latitude"))


def test_result_aligns_with_scalar_coordinates(user_grid):
    assert_results_align_with(user_grid.sel(latitude=45, longitude=300))


def test_result_aligns_with_named_sites():
    assert_results_align_with(make_user_array(station=["Tucson", "Dakar", "Lima"]).transpose())


def test_cells_outside_the_result_are_missing():
    data = make_user_array(lat=[0.5, 1.5, 2.5], lon=[10.5, 11.5])
    forecast = data.aot.predict("persistence", bbox=(10, 0, 12, 2))
    is_row_present = forecast.aot.like(data)[AOT][0].notnull().all("lon")
    assert is_row_present.values.tolist() == [True, True, False]


def test_template_wholly_outside_the_result_is_rejected():
    data = make_user_array(lat=[0.5, 1.5, 2.5], lon=[10.5, 11.5])
    forecast = data.aot.predict("persistence", bbox=(10, 0, 12, 2))
    with pytest.raises(InputError, match="outside the result"):
        forecast.aot.like(data.assign_coords(lon=[50, 51]))
