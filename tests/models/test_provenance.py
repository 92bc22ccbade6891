"""Whether a record counts as one that the shipped weights were trained on."""

import pytest

from aerosolcast.core.grid import Grid
from tests.cubes import make_grid_cube
from tests.features.synthetic_features import make_wave_frames

MODIS_SOURCE = "AOD_550_Dark_Target_Deep_Blue_Combined_Mean_Mean"
WEST_AFRICA = Grid(16, 24, 24, -20, 1.5, 1.5)
AUSTRALIA = Grid(16, 24, -15, 120, 1, 1)


@pytest.mark.parametrize(
    ("source", "start", "grid", "expected"),
    [
        (MODIS_SOURCE, "2005", WEST_AFRICA, "in sample"),
        (MODIS_SOURCE, "2013", WEST_AFRICA, "out of sample"),
        (MODIS_SOURCE, "2005", AUSTRALIA, "out of sample"),
        ("my own model", "2005", Grid(16, 24, 24, -20, 1, 1), "out of sample"),
    ],
    ids=["all match", "later dates", "other area", "other product"],
)
def test_a_score_is_in_sample_only_if_dates_area_and_product_match(source, start, grid, expected):
    cube = make_grid_cube(make_wave_frames(14), start=start, grid=grid).assign_attrs(source=source)
    scores = cube.aot.evaluate(start=cube["time"].values[-2])
    assert scores.attrs["sample"] == expected
