"""NEO's CSV grids, as spreadsheets save them."""

import numpy as np
import pytest

from aerosolcast import open_cube
from aerosolcast.core.errors import InputError

FILE_NAME = "MODAL2_M_AER_OD_2020-01.CSV"
HEADER = "lat/lon,-135,-45,45,135\n"
NAN = np.nan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (".1,.2,.3,\n.4,.5,.6,\n", [[0.1, 0.2, 0.3, NAN], [0.4, 0.5, 0.6, NAN]]),
        (
            "lat/lon,-135,-45,45,\n45,.1,.2,.3,\n-45,.4,.5,.6,",
            [[0.1, 0.2, 0.3, NAN], [0.4, 0.5, 0.6, NAN]],
        ),
        (",,,\n.4,,.6,.7\n", [[NAN] * 4, [0.4, NAN, 0.6, 0.7]]),
        (".1,.1,.1,.1,,\n.2,.2,.2,.2,,\n,,,,,\n", [[0.1] * 4, [0.2] * 4]),
        (f"{HEADER}45,1,1,1,1\n−45,99\xa0999,0,0,0\nTotal,1,1,1,1", [[1] * 4, [NAN, 0, 0, 0]]),
    ],
    ids=["blank column", "blank longitude", "blank row", "stray delimiters", "formatted, totals"],
)
def test_grid_keeps_its_rows_and_columns(tmp_path, text, expected):
    (tmp_path / FILE_NAME).write_text(text, "utf-8")
    cube = open_cube(tmp_path)
    np.testing.assert_allclose(cube.optical_thickness[0], expected, rtol=1e-6)
    assert cube.lon.values.tolist() == [-135, -45, 45, 135]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#DIV/0!,.9,.2,.1\n0,0,0,0\n", "line 1 has the cell '#DIV/0!'"),
        ("AOT\n\n0,0,0,0\n0,about 1,0,0\n", "line 4 has the cell 'about 1'"),
        ("lat/lon,(135),(45),45,135\n45,0,0,0,0\n-45,0,0,0,0", r"line 1 .*135.*degrees"),
        (f"{HEADER}45,0,0,0,0\n-45,0,0,0,inf", "line 3 has the cell 'inf'"),
    ],
)
def test_bad_cell_is_reported_with_its_line(tmp_path, text, message):
    (tmp_path / FILE_NAME).write_text(text)
    with pytest.raises(InputError, match=message):
        open_cube(tmp_path)


def test_table_that_is_neither_a_grid_nor_a_series_is_rejected(tmp_path):
    (tmp_path / FILE_NAME).write_text("city,mean\nDakar,0.2\nKano,0.3\n")
    with pytest.raises(InputError, match=r"no grid.*no column of dates"):
        open_cube(tmp_path)
