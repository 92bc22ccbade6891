"""Reading time series from NetCDF files and xarray objects."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.sources.scanning import scan_dataset
from aerosolcast.sources.stack import ReadOptions
from tests.sources.series_helpers import scan_source, to_records

DAYS = pd.date_range("2020-01-13", periods=3)
VALUES = np.array([[0.1, 0.2, 0.3], [0.4, np.nan, 0.6]])
DAKAR_RECORD = {"2020-01-13": 0.1, "2020-01-14": 0.2, "2020-01-15": 0.3}
EXPECTED_RECORDS = {"Dakar": DAKAR_RECORD, "Sénia": {"2020-01-13": 0.4, "2020-01-15": 0.6}}


def make_station_dataset(**variables):
    """Return a CF timeSeries dataset of two stations, whose coordinates have unusual names."""
    names = ("station", ["Dakar", "Sénia"], {"cf_role": "timeseries_id"})
    lat = ("station", np.float32([14.7, 35.6]), {"standard_name": "latitude"})
    lon = ("station", [342.6, 359.4], {"units": "degrees_east"})
    coords = {"label": names, "north": lat, "east": lon}
    return xr.Dataset(variables, coords, {"featureType": "timeSeries"})


def flatten_observations(order=slice(None)):
    """Return the site index of each valid value in `order`, and variables along "obs"."""
    site_indices, day_indices = (indices[order] for indices in np.nonzero(~np.isnan(VALUES)))
    variables = {
        "aod": ("obs", VALUES[site_indices, day_indices]),
        "time": ("obs", DAYS[day_indices]),
    }
    return site_indices, variables


def build_layouts():
    """Return datasets that all hold `VALUES`, by the name of their layout."""
    site_indices, observations = flatten_observations()
    shuffled_site_indices, shuffled_observations = flatten_observations([4, 0, 3, 1, 2])
    spectrum = np.stack([VALUES * 2, VALUES])
    day_offsets = [[0, 1, 2], [0, 2, np.nan]]
    site_of_row = xr.DataArray(site_indices, dims="obs")
    return {
        "orthogonal": make_station_dataset(aod=(("station", "time"), VALUES), time=DAYS),
        "transposed": make_station_dataset(aod=(("time", "station"), VALUES.T), time=DAYS),
        "spectral": make_station_dataset(
            aod=(("wavelength", "station", "time"), spectrum), time=DAYS, wavelength=[440, 550]
        ),
        "contiguous ragged": make_station_dataset(
            **observations, row_size=("station", [3, 2], {"sample_dimension": "obs"})
        ),
        "indexed ragged": make_station_dataset(
            **shuffled_observations,
            parent=("obs", shuffled_site_indices, {"instance_dimension": "station"}),
        ),
        "incomplete": make_station_dataset(
            aod=(("station", "obs"), [VALUES[0], [0.4, 0.6, np.nan]]),
            time=(("station", "obs"), day_offsets, {"units": "days since 2020-01-13"}),
        ),
        "flat table": make_station_dataset().isel(station=site_of_row).assign(observations),
    }


LAYOUTS = build_layouts()


@pytest.mark.parametrize("storage", ["NETCDF4", "NETCDF3_CLASSIC", "memory"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_cf_layout_gives_the_same_series(tmp_path, layout, storage):
    dataset = source = LAYOUTS[layout]
    if storage != "memory":
        encoding = {"aod": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -1}}
        if dataset.time.ndim > 1:
            encoding["time"] = {"_FillValue": -9}
        source = tmp_path / "sites.nc"
        dataset.to_netcdf(source, format=storage, encoding=encoding)
    stack = scan_source(source)
    assert to_records(stack) == EXPECTED_RECORDS
    assert stack.grid.lat.tolist() == [14.7, 35.6]
    assert stack.grid.lon == pytest.approx([-17.4, -0.6])


def test_site_names_are_read_from_a_character_array(tmp_path):
    with netCDF4.Dataset(tmp_path / "sites.nc", "w", format="NETCDF3_CLASSIC") as file:
        for dim, size in {"time": None, "station": 2, "name_strlen": 8}.items():
            file.createDimension(dim, size)
        names = np.array([b"Dakar", "Sénia ".encode()], "S8").view("S1").reshape(2, 8)
        file.createVariable("station_name", "S1", ("station", "name_strlen"))[:] = names
        file.createVariable("time", "f8", "time")[:] = [12, 36, 60]
        file["time"].units = "hours since 2020-01-13"
        masked_values = np.ma.masked_invalid(VALUES.T)
        file.createVariable("AOD_550", "f4", ("time", "station"))[:] = masked_values
    assert to_records(scan_source(tmp_path / "sites.nc")) == EXPECTED_RECORDS


def test_single_site_name_is_read_from_a_character_array(tmp_path):
    dataset = make_station_dataset(aod=(("station", "time"), VALUES), time=DAYS).isel(station=0)
    dataset["label"] = dataset["label"].copy(data=np.bytes_(b"Dakar  "))
    dataset.to_netcdf(tmp_path / "one.nc", format="NETCDF3_CLASSIC")
    assert to_records(scan_source(tmp_path / "one.nc")) == {"Dakar": DAKAR_RECORD}


@pytest.fixture
def gridded():
    """A grid of 2×2 cells, each of which holds `DAKAR_RECORD`."""
    values = np.broadcast_to(VALUES[0, :, None, None], (3, 2, 2))
    coords = {"time": DAYS, "lat": [1.5, 2.5], "lon": [10.0, 11.0]}
    return xr.Dataset({"aod550": (("time", "lat", "lon"), values)}, coords)


def test_grid_is_not_a_series_even_with_one_cell(gridded):
    assert scan_source(gridded) is None
    assert scan_source(gridded.isel(lat=[0], lon=[0])) is None


def test_selected_cell_is_named_after_its_position(gridded):
    stack = scan_source(gridded.sel(lat=2.5, lon=10))
    assert to_records(stack) == {"lat 2.5 lon 10": DAKAR_RECORD}


def test_spatial_mean_gets_the_default_site_name(gridded):
    assert to_records(scan_source(gridded.mean(["lat", "lon"]))) == {"series": DAKAR_RECORD}


def test_points_selected_from_a_grid_keep_their_labels(gridded):
    towns = {"town": ["A", "B"]}
    points = gridded.sel(lat=xr.DataArray([1.5, 2.5], towns), lon=xr.DataArray([10, 11], towns))
    assert to_records(scan_source(points)) == {"A": DAKAR_RECORD, "B": DAKAR_RECORD}


@pytest.mark.parametrize(
    ("labels", "expected_names"),
    [
        (None, ["well 0", "well 1"]),
        ([20200101, 20200102], ["20200101", "20200102"]),
        (["A", "A"], ["A", "A (2)"]),
    ],
)
def test_unknown_dimension_enumerates_sites(labels, expected_names):
    dataset = xr.Dataset({"x": (("well", "when"), VALUES)}, {"when": DAYS})
    if labels:
        dataset = dataset.assign_coords(well=labels)
    stack = scan_source(dataset, variable="x")
    assert to_records(stack) == dict(zip(expected_names, EXPECTED_RECORDS.values(), strict=True))
    assert np.isnan(stack.grid.lat).all()


def test_subdaily_values_become_daily_means():
    times = pd.date_range("2020-01-13", periods=4, freq="12h")
    stack = scan_source(xr.Dataset({"aod": ("time", [0.1, 0.3, np.nan, 0.5])}, {"time": times}))
    assert to_records(stack) == {"series": {"2020-01-13": 0.2, "2020-01-14": 0.5}}
    assert stack.cadence == "daily"


def test_model_runs_at_a_point_give_their_shortest_leads():
    leads = pd.to_timedelta([0, 24], "h")
    values = (("forecast_period", "forecast_reference_time"), VALUES)
    coords = {"forecast_reference_time": DAYS, "forecast_period": leads, "lat": 1, "lon": 2}
    (stack,) = scan_dataset(xr.Dataset({"aod550": values}, coords), "runs", ReadOptions())
    assert to_records(stack) == {"lat 1 lon 2": DAKAR_RECORD}


def test_giovanni_area_mean_is_located_at_the_centre_of_its_region(tmp_path):
    name = "MOD08_D3_6_1_Deep_Blue_Aerosol_Optical_Depth_550_Land_Mean"
    title = (
        "Time Series, Area-Averaged of AOD over 2020-01-13 - 2020-01-15, Region 18W, 14N, 17W, 15N"
    )
    variables = {name: ("time", VALUES[0]), "dataday": ("time", [2020013, 2020014, 2020015])}
    xr.Dataset(variables, {"time": DAYS}, {"title": title}).to_netcdf(tmp_path / "g4.nc")
    assert to_records(scan_source(tmp_path / "g4.nc")) == {"lat 14.5 lon -17.5": DAKAR_RECORD}


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"aod": (("lev", "time"), VALUES)}, "lev"),
        ({"wind": (("site", "time"), VALUES)}, "variable"),
        ({"aod870": (("site", "time"), VALUES)}, "870"),
        ({"aod": xr.DataArray(VALUES[0], {"wavelength": 870}, "time")}, "870"),
        ({"aod": (("site", "time"), VALUES * 1000)}, "scale"),
        ({"aod": ("time", VALUES[0]), "time": [0, 1, 2]}, "no dates"),
    ],
)
def test_dataset_without_an_aot_series_is_rejected(variables, cause):
    with pytest.raises(InputError, match=cause):
        scan_source(xr.Dataset({"time": DAYS} | variables))


@pytest.mark.parametrize(
    ("file_name", "shape", "site", "date", "value"),
    [
        ("aeronet-long.nc", (11153, 6), "GSFC", "1994-05-02", 0.1811),
        ("aeronet-2021.nc", (365, 513), "AAU_ET", "2021-01-01", 0.1516),
        ("modis-points.nc", (9078, 11), "Los Angeles Terra", "2000-02-24", 0.101),
    ],
)
def test_real_file_gives_the_same_values_as_xarray(real_data, file_name, shape, site, date, value):
    path = real_data / "stations" / file_name
    stack = scan_source(path)
    assert stack.reader.values.shape == shape
    assert to_records(stack)[site][date] == value
    with xr.open_dataset(path) as expected:
        np.testing.assert_array_equal(stack.reader.values, expected["aod550"].T)
        np.testing.assert_allclose(stack.grid.lon, expected["lon"], atol=1e-5)
