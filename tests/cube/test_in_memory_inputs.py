"""Opening arrays and tables as a script creates them, with few or no attributes."""

import numpy as np
import pandas as pd
import pytest

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from tests.cubes import make_user_dataset

DATES = pd.date_range("2020-01-01", periods=20)
VALUES = np.linspace(0.1, 0.5, 20)
SHAPE = (6, 6, 12)
IDEALISED_FIELDS = {
    "all zeros": lambda time, column: 0.0 * time * column,
    "ramp in time": lambda time, column: 0.1 * time + 0 * column,
    "moving plume": lambda time, column: 0.8 * (time == column),
}


@pytest.fixture(params=["object", "file"])
def read_values(request, tmp_path):
    """A function that passes values through `open_cube`, as a dataset or as a NetCDF file."""

    def open_values(values):
        data = make_user_dataset()
        data["aod"].values[:] = values
        if request.param == "object":
            return open_cube(data).optical_thickness.values
        data.to_netcdf(tmp_path / "aod.nc")
        return open_cube(tmp_path / "aod.nc").optical_thickness.values

    return open_values


@pytest.mark.parametrize("compute_field", IDEALISED_FIELDS.values(), ids=IDEALISED_FIELDS)
def test_zeros_in_an_idealised_field_are_values(read_values, compute_field):
    time, _, column = np.indices(SHAPE)
    values = compute_field(time, column)
    np.testing.assert_allclose(read_values(values), values, rtol=1e-6)


def test_zeros_among_measured_values_are_missing_even_in_an_all_zero_frame(read_values):
    rng = np.random.default_rng(0)
    values = rng.uniform(0.1, 0.6, SHAPE) * (rng.uniform(size=SHAPE) > 0.2)
    values[2] = 0
    np.testing.assert_allclose(read_values(values), np.where(values, values, np.nan), rtol=1e-6)


@pytest.mark.parametrize(
    "attrs",
    [{"long_name": "bias-corrected AOD"}, {"long_name": "best quality AOD"}, {"units": "m m-1"}],
)
def test_attributes_consistent_with_total_aot_set_no_quantity(attrs):
    data = make_user_dataset()
    data["aod"].attrs = attrs
    assert "quantity" not in open_cube(data).attrs


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("aod", {"wavelength_nm": 865}),
        ("aod", {"description": "dust AOD"}),
        ("aod2130", {}),
        ("soaod550", {}),
    ],
)
def test_name_or_attributes_of_another_quantity_are_rejected(name, attrs):
    data = make_user_dataset().rename(aod=name)
    data[name].attrs = attrs
    with pytest.raises(InputError, match="no total AOT at 550 nm"):
        open_cube(data)


@pytest.mark.parametrize(
    "table",
    [
        pd.Series(VALUES, DATES),
        pd.Series(VALUES, DATES.tz_localize("Asia/Tokyo")),
        pd.Series(VALUES, DATES.to_period()),
        pd.DataFrame({"aod": VALUES, "angstrom": 3 * VALUES, "lat": 3.0, "lon": 4.0}, DATES),
        pd.DataFrame({"date": DATES, "site": "Dakar", "aod": VALUES}),
    ],
)
def test_pandas_table_opens_as_one_site(table):
    cube = open_cube(table)
    np.testing.assert_array_equal(cube.time, DATES)
    np.testing.assert_allclose(cube.optical_thickness, VALUES[:, None], rtol=1e-6)


def test_series_of_another_wavelength_requires_the_variable_option():
    with pytest.raises(InputError, match='variable="AOD_870nm"'):
        open_cube(pd.Series(VALUES, DATES, name="AOD_870nm"))


@pytest.mark.parametrize(("scale", "expected"), [("x", 'scale="x"'), (np.nan, "scale=nan")])
def test_invalid_scale_is_reported_as_a_keyword_with_its_value(scale, expected):
    with pytest.raises(InputError, match=f"{expected} is not a positive factor"):
        open_cube(make_user_dataset(), scale=scale)
