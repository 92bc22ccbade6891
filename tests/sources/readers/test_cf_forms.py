"""One known field, written in every form that CF allows, is read back unchanged."""

import itertools
from datetime import timedelta
from typing import NamedTuple

import cftime
import netCDF4
import numpy as np
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from aerosolcast import open_cube


class Encoding(NamedTuple):
    dtype: str
    scale: float = 1
    offset: float = 0
    fill_value: float = 0


LAT = np.array([12.25, 11.75, 11.25])
LON = np.array([-0.75, -0.25, 0.25, 0.75])
MAX_AOT = 2.4
FIELD = np.random.default_rng(0).integers(1, 120, (3, 3, 4)) / 50
FIELD[0, 0, :3] = np.nan, 0, MAX_AOT
# The four edges of three periods, as (year, month, day).
EDGES_BY_CADENCE = {
    "daily": [(2004, 1, day) for day in (27, 28, 29, 30)],
    "8-day": [(2004, 1, day) for day in (1, 9, 17, 25)],
    "monthly": [(2003, 12, 1), (2004, 1, 1), (2004, 2, 1), (2004, 3, 1)],
}
AOT_ENCODINGS = [
    Encoding("f4", 1, 0, np.nan),
    Encoding("f4", 1, 0, -999),
    Encoding("f8", 1, 0, 1e20),
    Encoding("f4", 0.01, 0, -1),
    Encoding("u1", 0.02, 0, 255),
    Encoding("i1", 0.02, 1.2, -128),
    Encoding("i2", 0.001, 0, -9999),
    Encoding("i2", 4e-5, 1.2, -32767),
    Encoding("i2", -0.001, 0, 32767),
    Encoding("u2", 1e-4, -0.1, 0),
    Encoding("i4", 1e-5, 0, -2147483647),
]
AXIS_ENCODINGS = [
    Encoding("f8"),
    Encoding("f4"),
    Encoding("i2", 0.25),
    Encoding("i4", np.float32(0.01), np.float32(-90)),
]
TIME_UNITS_AND_DTYPES = [
    ("days", "f8"),
    ("hours", "i4"),
    ("hours", "f4"),
    ("seconds", "i8"),
    ("minutes", "f8"),
]

FORMS = st.fixed_dictionaries(
    {
        "cadence": st.sampled_from(list(EDGES_BY_CADENCE)),
        "calendar": st.sampled_from(["standard", "noleap", "360_day", "all_leap", "julian"]),
        "position_in_period": st.sampled_from([0, 0.5, 1]),
        "bounds_name": st.sampled_from(["time_bnds", "edges", None]),
        "time_unit_and_dtype": st.sampled_from(TIME_UNITS_AND_DTYPES),
        "origin": st.sampled_from(["1900-01-01", "2003-12-01 00:00:00", "2010-6-1T12:00:00Z"]),
        "aot_encoding": st.sampled_from(AOT_ENCODINGS),
        "gap_attr": st.sampled_from(["_FillValue", "missing_value", "valid_range"]),
        "axis_encoding": st.sampled_from(AXIS_ENCODINGS),
        "is_south_first": st.booleans(),
        "is_0_to_360": st.booleans(),
        "dim_order": st.permutations(["time", "lat", "lon"]),
        "is_opened_by_xarray": st.booleans(),
    }
)


def pack_values(values, encoding):
    stored = (np.asarray(values) - encoding.offset) / encoding.scale
    return stored if encoding.dtype.startswith("f") else stored.round()


def add_variable(file, name, dims, values, encoding, **attrs):
    if (encoding.scale, encoding.offset) != (1, 0):
        attrs |= {"scale_factor": encoding.scale, "add_offset": encoding.offset}
    declared_fill_value = attrs.pop("_FillValue", None)
    variable = file.createVariable(name, encoding.dtype, dims, fill_value=declared_fill_value)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attrs)
    stored = pack_values(values, encoding)
    variable[:] = np.where(np.isnan(stored), encoding.fill_value, stored)


def add_time_axis(file, edges, form):
    unit, dtype = form["time_unit_and_dtype"]
    attrs = {"units": f"{unit} since {form['origin']}", "calendar": form["calendar"]}
    edge_offsets = cftime.date2num(edges, **attrs).astype(float)
    if bounds_name := form["bounds_name"]:
        attrs["bounds"] = bounds_name
        bounds = list(itertools.pairwise(edge_offsets))
        add_variable(file, bounds_name, ("time", "ends"), bounds, Encoding(dtype))
    offsets = edge_offsets[:-1] + form["position_in_period"] * np.diff(edge_offsets)
    add_variable(file, "time", "time", offsets, Encoding(dtype), **attrs)


def add_field(file, form):
    lon = LON % 360 if form["is_0_to_360"] else LON
    rows = [2, 1, 0] if form["is_south_first"] else [0, 1, 2]
    cols = np.argsort(lon)
    add_variable(file, "lat", "lat", LAT[rows], form["axis_encoding"], units="degrees_north")
    add_variable(file, "lon", "lon", lon[cols], form["axis_encoding"], units="degrees_east")

    encoding = form["aot_encoding"]
    if form["gap_attr"] == "valid_range":
        gap_marker = np.sort(pack_values([0, MAX_AOT], encoding)).astype(encoding.dtype)
    else:
        gap_marker = np.array(encoding.fill_value, encoding.dtype)
    field = xr.DataArray(FIELD[:, rows][..., cols], dims=("time", "lat", "lon"))
    values = field.transpose(*form["dim_order"]).values
    add_variable(file, "aod", form["dim_order"], values, encoding, **{form["gap_attr"]: gap_marker})


def write_form(directory, form):
    """Write `FIELD` in the given form, and return the file's path.

    The name has the date range. Without bounds, only that shows if timestamps end their periods.
    """
    dates = EDGES_BY_CADENCE[form["cadence"]]
    edges = [cftime.datetime(*date, calendar=form["calendar"]) for date in dates]
    last_day = edges[-1] - timedelta(days=1)
    path = directory / f"aod.{edges[0].strftime('%Y%m%d')}-{last_day.strftime('%Y%m%d')}.nc"
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in {"time": 3, "lat": 3, "lon": 4, "ends": 2}.items():
            file.createDimension(dim, size)
        add_time_axis(file, edges, form)
        add_field(file, form)
    return path


@settings(max_examples=100)
@given(FORMS)
def test_every_cf_form_gives_the_same_cube(tmp_path_factory, form):
    path = write_form(tmp_path_factory.mktemp("form"), form)
    source = xr.load_dataset(path) if form["is_opened_by_xarray"] else path
    cube = open_cube(source).load()
    expected_starts = [
        np.datetime64(f"{year}-{month:02d}-{day:02d}")
        for year, month, day in EDGES_BY_CADENCE[form["cadence"]][:-1]
    ]
    assert cube.cadence == form["cadence"]
    np.testing.assert_array_equal(cube.time, expected_starts)
    np.testing.assert_allclose(cube.lat, LAT, atol=1e-4)
    np.testing.assert_allclose(cube.lon, LON, atol=1e-4)
    np.testing.assert_allclose(cube.optical_thickness, FIELD, atol=1e-5)
