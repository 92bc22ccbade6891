"""`open_cube` gives the same cube for any layout, and applies a cadence and a bounding box."""

import numpy as np
import pytest
import rioxarray  # noqa: F401  Registers the `rio` accessor.
from hypothesis import given
from hypothesis import strategies as st

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError
from tests.cubes import make_user_dataset
from tests.sources.readers.reader_helpers import read_aot


def test_result_is_independent_of_the_input_layout():
    dataset = make_user_dataset()
    expected = read_aot(dataset, grid="4x5")

    @given(
        is_south_first=st.booleans(),
        is_0_to_360=st.booleans(),
        dim_order=st.permutations(list(dataset.dims)),
        time_order=st.permutations(range(6)),
        chunk_size=st.integers(1, 6),
    )
    def check_layout(is_south_first, is_0_to_360, dim_order, time_order, chunk_size):
        variant = dataset
        if is_0_to_360:
            variant = variant.assign_coords(lon=variant.lon % 360).sortby("lon")
        variant = variant.sortby("lat", ascending=is_south_first)
        variant = variant.isel(time=time_order).transpose(*dim_order).chunk(chunk_size)
        variant = variant.rename(lat="latitude", lon="x", time="valid_time")
        np.testing.assert_array_equal(read_aot(variant, grid="4x5"), expected)

    check_layout()


@pytest.mark.parametrize(
    ("freq", "day_count_pattern"), [("W", "7"), ("10D", "10"), ("QS", "9"), ("YS", "365")]
)
def test_means_of_unsupported_periods_are_rejected(freq, day_count_pattern):
    with pytest.raises(InputError, match=f"are {day_count_pattern}.? days apart"):
        open_cube(make_user_dataset(freq=freq))


# A week with bounds belongs to the month of its middle, so 29 January is then in February.
@pytest.mark.parametrize(("has_bounds", "first_february_index"), [(False, 5), (True, 4)])
def test_weeks_are_averaged_to_months_on_request(has_bounds, first_february_index):
    weeks = make_user_dataset("2020-01-01", 8, "7D")
    if has_bounds:
        bounds = weeks.time.values[:, None] + np.array([0, 7], "m8[D]")
        weeks = weeks.assign_coords(time_bnds=(("time", "ends"), bounds))
    expected = weeks.aod[first_february_index:].mean("time")
    np.testing.assert_allclose(read_aot(weeks, cadence="monthly")[1], expected, rtol=1e-6)


def test_bbox_may_cross_the_antimeridian():
    dataset = make_user_dataset()
    cube = open_cube(dataset, bbox="130,0,-160,60")
    assert cube.lon.values.tolist() == [135, 165, 195]
    np.testing.assert_array_equal(cube.optical_thickness, dataset.aod[:, 1:3, [10, 11, 0]])
    assert cube.rio.crs == "EPSG:4326"


def test_composites_record_the_days_that_they_use():
    days = make_user_dataset("2020-12-26", 10, "D").drop_isel(time=1)
    cube = open_cube(days, cadence="8-day")
    assert cube.days_used.values.tolist() == [0b111101, 0b1111]
    assert cube.complete.values.tolist() == [1, 0]
    np.testing.assert_allclose(cube.optical_thickness[0], days.aod[:5].mean("time"), rtol=1e-6)


def test_day_with_only_its_first_hours_is_incomplete():
    assert open_cube(make_user_dataset(count=12, freq="3h")).complete.values.tolist() == [1, 0]


def test_windows_are_lazy_and_consecutive():
    dataset = make_user_dataset()
    windows = dataset.aot.windows(4)
    assert windows.chunks
    assert windows.shape == (3, 4, 6, 12)
    np.testing.assert_array_equal(windows[2], dataset.aod[2:])
