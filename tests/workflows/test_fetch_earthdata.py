"""`fetch` from Earthdata.

The real earthaccess runs, with its HTTP transport replaced. Granules come from a mock server.
"""

import io
import json
import logging
import sys
import warnings
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import pytest
import requests
import xarray as xr

from aerosolcast import open_cube
from tests.sample_files import write_aerdb, write_mod08
from tests.workflows.mock_server import MockServer, Response

pytestmark = pytest.mark.usefixtures("short_backoff")

PASSWORD = "hunter2-password"
TOKEN = "eyJ0eXAi-token"


class MockEarthdata:
    """Earthdata's login and granule search, in place of `requests`' transport.

    Attributes:
        server: Serves the granules.
        versions_by_name: The granules that a search finds.
        search_queries: The query of every search so far.
        login_status: The HTTP status of a login.
        login_body: The JSON body of a login's response.
    """

    def __init__(self, server, directory):
        self.server = server
        self.versions_by_name = {}
        self.search_queries = []
        self.login_status = 200
        self.login_body = {"access_token": TOKEN, "expiration_date": "01/01/2099"}
        self._directory = directory

    def publish(self, name, write_granule, *arguments, version="6.1"):
        """List a granule that `write_granule(path, *arguments)` creates, and serve it once."""
        path = self._directory / name
        write_granule(path, *arguments)
        self.versions_by_name[name] = version
        self.server.queued_responses[f"/{name}"] = [Response(path.read_bytes())]

    def send(self, request, **_):
        url = urlsplit(request.url)
        response = requests.Response()
        response.request = request
        if url.netloc == "urs.earthdata.nasa.gov":
            response.status_code = self.login_status
            body = self.login_body
        else:
            assert url.netloc == "cmr.earthdata.nasa.gov"
            assert url.path == "/search/granules.umm_json"
            results = self._search_granules(parse_qs(url.query))
            response.status_code = 200
            response.headers["CMR-Hits"] = str(len(results))
            body = {"items": results}
        response.raw = io.BytesIO(json.dumps(body).encode())
        return response

    def _search_granules(self, query):
        self.search_queries.append(query)
        return [
            self._build_search_result(name)
            for name, version in self.versions_by_name.items()
            if query["version"] == [version]
        ]

    def _build_search_result(self, name):
        granule_url = f"{self.server.url}/{name}"
        links = [{"Type": "GET DATA", "URL": url} for url in (granule_url, f"{granule_url}.xml")]
        sizes = {"ArchiveAndDistributionInformation": [{"Size": 340.5, "SizeUnit": "MB"}]}
        metadata = {"RelatedUrls": links, "DataGranule": sizes}
        return {"meta": {"provider-id": "LAADS"}, "umm": metadata}


@pytest.fixture
def earthdata(monkeypatch, tmp_path_factory):
    """The mock service, with a username and password in the environment."""
    directory = tmp_path_factory.mktemp("granules")
    monkeypatch.setenv("NETRC", str(directory / "netrc"))
    monkeypatch.delenv("EARTHDATA_TOKEN", raising=False)
    monkeypatch.setenv("EARTHDATA_USERNAME", "someone")
    monkeypatch.setenv("EARTHDATA_PASSWORD", PASSWORD)
    with MockServer() as server:
        service = MockEarthdata(server, directory)
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", service.send)
        yield service


def assert_has_no_credentials(text):
    assert TOKEN not in text
    assert PASSWORD not in text


def test_modis_months_are_added_as_they_are_published(earthdata, cli, tmp_path, caplog, set_clock):
    set_clock("2020-04-20")
    caplog.set_level(logging.DEBUG)
    path = tmp_path / "aot.nc"
    earthdata.publish("MOD08_M3.A2020001.061.2020040000000.hdf", write_mod08, 999)
    earthdata.publish("MOD08_M3.A2020001.061.2021000000000.hdf", write_mod08, 250)
    first_result = cli("fetch", "mod08-m3", "--start", "2020", "--end", "2020-03", "-o", path)
    earthdata.publish("MOD08_M3.A2020061.061.2020100000000.hdf", write_mod08, 400)
    second_result = cli("fetch", "mod08-m3", "-o", path)

    cube = open_cube(path)
    np.testing.assert_allclose(cube.optical_thickness[:, 0, 0], [0.25, np.nan, 0.4])
    assert cube.cadence == "monthly"
    assert cube.product == "mod08-m3"
    assert cube.sizes["lat"] == 180
    query = earthdata.search_queries[0]
    assert query["short_name"] == ["MOD08_M3"]
    assert query["temporal[]"] == ["2020-01-01T00:00:00Z,2020-03-01T23:59:59Z"]
    authorizations = [request.headers["Authorization"] for request in earthdata.server.requests]
    assert authorizations == [f"Bearer {TOKEN}"] * 2
    assert_has_no_credentials(f"{first_result} {second_result} {caplog.text} {path.read_bytes()}")


def test_viirs_days_are_composited_from_the_newer_version(earthdata, cli, tmp_path):
    for day, version, aot in [(1, "2", 0.9), (1, "2.1", 0.2), (2, "2", 0.4)]:
        name = f"AERDB_D3_VIIRS_NOAA20.A202400{day}.0{version.replace('.', '')}.2024005001045.nc"
        earthdata.publish(name, write_aerdb, aot, version=version)
    path = tmp_path / "aot.zarr"
    options = "--start", "2024", "--end", "2024", "--bbox=-180,80,-170,90"
    assert cli("fetch", "aerdb-noaa20", *options, "-o", path).status == 0
    cube = open_cube(path)
    assert cube.optical_thickness.shape == (1, 10, 10)
    assert cube.days_used.item() == 0b11
    np.testing.assert_allclose(cube.optical_thickness[0, 0, :2], [0.3, np.nan], rtol=1e-6)


def test_total_size_is_announced_before_any_download(earthdata, cli, tmp_path):
    for day_of_year in (1, 32):  # These are listed, but the server does not have them.
        name = f"MOD08_M3.A2020{day_of_year:03d}.061.2020100000000.hdf"
        earthdata.versions_by_name[name] = "6.1"
    result = cli("fetch", "mod08-m3", "--start", "2020", "-o", tmp_path / "aot.nc")
    assert result.status == 1
    assert "About 714.1 MB to download" in result.err


def test_monthly_product_stalls_only_after_its_own_limit(earthdata, cli, tmp_path, set_clock):
    earthdata.publish("MOD08_M3.A2020001.061.2020040000000.hdf", write_mod08, 250)
    command = "fetch", "mod08-m3", "--start", "2020", "-o", tmp_path / "aot.nc"
    set_clock("2020-03-25")
    assert cli(*command).status == 0
    warning_filters_before = list(warnings.filters)

    set_clock("2020-04-25")
    assert "newest data are of 2020-01-31, 85 days ago" in cli(*command).err

    earthdata.versions_by_name.clear()
    result = cli(*command, "--end", "2020-03")
    assert result.status == 1
    assert "lists no date" in result.err
    assert warnings.filters == warning_filters_before
    assert not logging.getLogger("earthaccess.auth").filters


def test_merra2_hours_are_averaged_to_days(earthdata, cli, tmp_path):
    coordinates = {
        "time": pd.date_range("2020-09-01 00:30", periods=24, freq="h"),
        "lat": np.linspace(-90, 90, 5),
        "lon": np.arange(-180.0, 180, 45),
    }
    hourly_values = np.arange(1, 25)[:, None, None] * np.full((5, 8), 0.01)
    hourly_aot = xr.DataArray(hourly_values, coordinates)
    granule = xr.Dataset({"TOTEXTTAU": hourly_aot, "DUEXTTAU": hourly_aot / 2})
    name = "MERRA2_401.tavg1_2d_aer_Nx.20200901.nc4"
    earthdata.publish(name, granule.to_netcdf, version="5.12.4")
    path = tmp_path / "aot.nc"
    cli("fetch", "merra2-hourly", "--start", "2020", "--cadence", "daily", "-o", path)

    cube = open_cube(path)
    np.testing.assert_allclose(cube.optical_thickness, np.full((1, 5, 8), 0.125), rtol=1e-6)
    assert cube.time.values[0] == np.datetime64("2020-09-01")
    assert cube.complete.item()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("rejected", "rejected the environment login"),
        ("no login", "No Earthdata login"),
        ("no library", "pip install earthaccess"),
        ("login page", "HTML page"),
        ("401", "Renew the token"),
        ("403", "Renew the token"),
    ],
)
def test_login_failure_is_reported_without_credentials(
    earthdata, cli, tmp_path, monkeypatch, caplog, fault, message
):
    name = "MOD08_E3.A2020001.061.2020040000000.hdf"
    earthdata.publish(name, write_mod08, 1)
    if fault == "rejected":
        earthdata.login_status = 401
        earthdata.login_body = {"error": f"invalid credentials someone:{PASSWORD}"}
    elif fault == "no login":
        monkeypatch.delenv("EARTHDATA_PASSWORD")
    elif fault == "no library":
        monkeypatch.setitem(sys.modules, "earthaccess", None)
    else:
        status = 200 if fault == "login page" else int(fault)
        login_page = Response(f"<html>Log in. {TOKEN}".encode(), status)
        earthdata.server.queued_responses[f"/{name}"] = [login_page] * 5

    result = cli("fetch", "mod08-e3", "--start", "2020", "-o", tmp_path / "aot.nc")
    assert result.status == 1
    assert message in result.err
    assert not list(tmp_path.iterdir())
    assert_has_no_credentials(result.err + caplog.text)
