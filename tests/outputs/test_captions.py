"""Dates as figures and the report show them."""

import pytest
import xarray as xr

from aerosolcast.outputs.captions import format_step


@pytest.mark.parametrize(
    ("cadence", "span", "start_date", "expected"),
    [
        ("daily", 1, "2021-03-03", "3 March 2021"),
        ("daily", 7, "2020-03-02", "2–8 March 2020"),
        ("daily", 7, "2019-12-30", "30 December 2019 – 5 January 2020"),
        ("8-day", 1, "2020-01-25", "25 January – 1 February 2020"),
        ("monthly", 1, "2020-01-01", "January 2020"),
        ("monthly", 3, "2020-01-01", "January – March 2020"),
        ("monthly", 3, "2019-12-01", "December 2019 – February 2020"),
    ],
)
def test_step_is_named_from_its_first_day_to_its_last(cadence, span, start_date, expected):
    data = xr.Dataset(attrs={"cadence": cadence, "span": span})
    assert format_step(data, start_date) == expected
