"""Storing, appending to and selecting from station cubes."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from compliance_checker.runner import CheckSuite, ComplianceChecker
from hypothesis import given, settings
from hypothesis import strategies as st

from aerosolcast import open_cube
from aerosolcast.core import layout
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.sites import Sites
from aerosolcast.cube.ingestion import ingest
from aerosolcast.outputs.formats.forecast_reader import read_forecast
from aerosolcast.outputs.preparation import normalise_dataset
from tests.cubes import make_user_dataset

SITE_NAMES = ["Dakar", "São Paulo", "unlocated"]


@pytest.fixture
def series():
    """Twenty days at three sites, with gaps except on the first and last day."""
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 1, (20, 3)).astype("f4")
    values[1:-1][rng.uniform(size=(18, 3)) < 0.3] = np.nan
    coords = {
        "time": pd.date_range("2020-01-01", periods=20),
        "site": SITE_NAMES,
        "lat": ("site", [14.4, -23.6, np.nan]),
        "lon": ("site", [-17.0, -46.7, np.nan]),
    }
    return xr.DataArray(values, coords, ("time", "site"), name="aod")


def assert_cf_compliant(path):
    CheckSuite.load_all_available_checkers()
    report_path = path.with_suffix(".txt")
    has_passed, has_crashed = ComplianceChecker.run_checker(
        str(path), ["cf:1.8"], 0, "strict", output_filename=str(report_path)
    )
    assert has_passed, report_path.read_text()
    assert not has_crashed, report_path.read_text()


@pytest.mark.parametrize(("cadence", "day_count"), [("daily", 1), ("8-day", 8)])
def test_station_cube_is_stored_in_format_2(series, cube_path, cadence, day_count):
    cube = ingest(series, cube_path, cadence=cadence).cube

    with xr.open_dataset(cube_path) as stored:
        assert stored.aerosolcast_cube_format == 2
        assert stored.featureType == "timeSeries"
        assert stored.optical_thickness.dims == ("time", "site")
        assert stored.site.values.tolist() == SITE_NAMES
        assert stored.site.cf_role == "timeseries_id"
        np.testing.assert_array_equal(stored.lat, [14.4, -23.6, np.nan])
        xr.testing.assert_equal(open_cube(stored), cube)
    expected = series[:day_count].mean("time")
    np.testing.assert_allclose(cube.optical_thickness[0], expected, rtol=1e-6)
    if cube_path.suffix == ".nc":
        assert_cf_compliant(cube_path)


@pytest.mark.parametrize("cadence", ["daily", "8-day"])
def test_appending_sites_and_days_in_any_order_gives_the_same_cube(
    series, tmp_path_factory, cadence
):
    expected = open_cube(series, cadence=cadence)
    selections = [
        (slice(0, 12), [0]),
        (slice(5, 20), [1, 0]),
        (slice(0, 7), [2, 1]),
        (slice(6, 20), [2]),
    ]

    @settings(max_examples=4)
    @given(st.permutations(selections))
    def check_order(ordered_selections):
        path = tmp_path_factory.mktemp("sites") / "sites.nc"
        for days, sites in ordered_selections:
            cube = ingest(series[days, sites], path, append=True, cadence=cadence).cube
        xr.testing.assert_allclose(cube.sel(site=SITE_NAMES), expected)
        assert ingest(series, path, append=True).changed_count == 0

    check_order()


@pytest.mark.parametrize("cadence", ["daily", "8-day"])
def test_corrected_series_replaces_only_its_own_site(series, tmp_path, cadence):
    path = tmp_path / "sites.zarr"
    ingest(series, path, cadence=cadence)
    series[0, 1] = 2
    corrected = series[:, [1]]
    with pytest.raises(InputError, match="different values for 2020-01-01"):
        ingest(corrected, path, append=True)
    with pytest.raises(OutputError, match="would lose the site Dakar"):
        ingest(corrected, path, cadence=cadence)

    result = ingest(corrected, path, append=True, overwrite=True)

    xr.testing.assert_allclose(result.cube, open_cube(series, cadence=cadence))
    assert result.changed_count == 1


def test_bbox_selects_sites_and_grid_is_rejected(series, tmp_path):
    path = tmp_path / "sites.nc"
    ingest(series, path)
    assert open_cube(path, bbox="-20,0,0,20").site.values.tolist() == ["Dakar"]
    with pytest.raises(InputError, match="no site in that box"):
        open_cube(path, bbox="0,0,1,1")
    with pytest.raises(InputError, match="lie on no grid"):
        open_cube(path, grid="4x4")


def test_append_rejects_a_grid_or_a_moved_site(series, tmp_path):
    path = tmp_path / "sites.nc"
    ingest(series, path)
    with pytest.raises(InputError, match="layout is sites, but the input's is a grid"):
        ingest(make_user_dataset(freq="D"), path, append=True)
    with pytest.raises(InputError, match=r"Dakar lies at 14\.4, -17 .* but at 44\.4"):
        ingest(series.assign_coords(lat=series.lat + 30), path, append=True)


def test_points_selected_from_a_grid_open_as_a_station_cube():
    cube = open_cube(make_user_dataset("2020-01-01", 10, "D"), cadence="8-day")
    points = {"lat": xr.DataArray([15, 45], dims="n"), "lon": xr.DataArray([15, 15], dims="n")}
    cell = cube.optical_thickness[:, 2, 6]
    for selection in (cube.sel(points), cube.sel(lat=15, lon=15), cell):
        station_cube = open_cube(selection)
        assert station_cube.site.values[0] == "lat 15 lon 15"
        assert station_cube.cadence == "8-day"
        assert station_cube.days_used.values.tolist() == [255, 3]
        np.testing.assert_array_equal(station_cube.optical_thickness[:, 0], cell)


def test_one_selected_site_opens_as_a_station_cube(series):
    selection = open_cube(series, cadence="8-day").sel(site="Dakar")
    xr.testing.assert_allclose(open_cube(selection), open_cube(series[:, :1], cadence="8-day"))


def test_info_lists_the_sites(series, cli, tmp_path):
    path = tmp_path / "series.nc"
    series.to_netcdf(path)
    assert "3: Dakar (14.4, -17), São Paulo (-23.6, -46.7), unlocated" in cli("info", path).out
    summary = json.loads(cli("info", path, "--json").out)
    value_count = int(series[:, 2].count())
    expected = {"name": "unlocated", "lat": None, "lon": None, "observed": value_count}
    assert summary["sites"][2] == expected


def test_station_forecast_with_spans_and_thresholds_round_trips(series, tmp_path):
    sites = Sites.from_arrays(SITE_NAMES, [1, 2, np.nan], [3, 4, np.nan])
    forecast = layout.create_empty_dataset(sites, Cadence.DAILY, [18262, 18269], span=7)
    dims = ("time", "site")
    forecast[layout.AOT] = layout.create_variable(series.values[:2], layout.AOT_ATTRS, dims)
    probabilities = np.linspace(0, 1, 12, dtype="f4").reshape(2, 2, 3)
    forecast[layout.EXCEEDANCE] = layout.create_variable(
        probabilities, {"units": "1"}, ("threshold", *dims)
    )
    forecast = forecast.assign_coords(threshold=[0.5, 1], range_from=("site", ["a", "bb", ""]))
    forecast.coords[layout.ISSUE_TIME] = forecast.time.values[0]

    reopened = read_forecast(forecast.aot.to_netcdf(tmp_path / "forecast.nc"))

    xr.testing.assert_equal(reopened, forecast)
    assert_cf_compliant(tmp_path / "forecast.nc")
    selection = normalise_dataset(reopened.sel(site="Dakar", threshold=1).isel(time=1))
    assert selection[layout.EXCEEDANCE].values.tolist() == [[probabilities[1, 1, 0]]]
    assert selection[layout.EXCEEDANCE].threshold == 1
    assert selection.lat.dims == ("site",)


def test_pandas_table_has_one_site_per_column(series):
    table = series.to_pandas()
    cube = open_cube(table)
    assert cube.site.values.tolist() == SITE_NAMES
    np.testing.assert_array_equal(cube.optical_thickness, table)
    assert open_cube(table["Dakar"].tz_localize("UTC")).site.values.tolist() == ["Dakar"]


def test_pandas_table_without_dates_is_rejected():
    with pytest.raises(InputError, match="no dated values"):
        open_cube(pd.DataFrame({"aod": [0.1, 0.2]}))


def test_append_keeps_the_source_and_references_of_every_site(series, tmp_path):
    for index, source in enumerate(["Level 1.5", "Level 2.0", "Level 1.5"]):
        site = series[:, [index]].to_dataset()
        site.attrs = {"source": source, "references": SITE_NAMES[index]}
        site.to_netcdf(tmp_path / f"{index}.nc")
    ingest([tmp_path / "0.nc", tmp_path / "1.nc"], tmp_path / "sites.zarr")

    cube = ingest(tmp_path / "2.nc", tmp_path / "sites.zarr", append=True).cube

    assert cube.source == "Level 1.5; Level 2.0"
    assert cube.references == "\n".join(SITE_NAMES)
