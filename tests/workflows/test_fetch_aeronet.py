"""`fetch aeronet` from a mock service: sites, boxes, failures and data levels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import aerosolcast
from aerosolcast import open_cube
from aerosolcast.workflows.fetching import station_requests
from tests.workflows.aeronet_server import HEADER, SITE_LIST_PATH, TITLE, AeronetServer, Site
from tests.workflows.mock_server import Response

pytestmark = pytest.mark.usefixtures("short_backoff")


@pytest.fixture
def server(set_clock):
    set_clock("2025-01-10T07")
    with AeronetServer() as running_server:
        yield running_server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sites.nc"


@pytest.fixture
def fetch(cli, server, path):
    """A function that clears the server's log of requests, and runs the command against it."""

    def run(*options, output=path):
        server.requests.clear()
        return cli("fetch", "aeronet", *options, "-o", output, "--server", server.url)

    return run


def count_days_by_site(path):
    return open_cube(path).optical_thickness.count("time").to_series().to_dict()


def ingest_tucson(cli, path, level, *options, aot=0.4, date_range=("2024-12-20", "2024-12-31")):
    """Ingest a file of constant AOT at 550 nm, and return that file's path.

    With no `level`, it is a table of unknown origin.
    """
    dates = pd.date_range(*date_range)
    source_path = path.with_name(f"level-{level}.csv")
    if level is None:
        table = {"date": dates, "site": "Tucson", "lat": 32.2, "lon": -110.9, "aod": aot}
        pd.DataFrame(table).to_csv(source_path, index=False)
    else:
        rows = [
            f"Tucson,{day:%d:%m:%Y},12:00:00,{aot},-999.,0.0,Tucson,32.2,-110.9,9.0\n"
            for day in dates
        ]
        source_path.write_text(HEADER.replace("Level 1.5", f"Level {level}") + "".join(rows))
    result = cli("ingest", source_path, "--product", "aeronet", "-o", path, *options)
    assert result.status == 0, result.err
    return source_path


def assert_tucson_holds(path, december_aot, january_aot):
    series = open_cube(path).optical_thickness.sel(site="Tucson")
    np.testing.assert_allclose(series, [december_aot] * 12 + [january_aot] * 9, rtol=1e-5)


def test_named_sites_are_fetched_and_updated(fetch, server, path, set_clock):
    result = fetch("--site", "dakar belair", "Tucson")
    assert result.out.startswith("Added 101 date(s)")
    assert "2 sites" in result.out
    cube = open_cube(path).load()
    np.testing.assert_allclose(cube.optical_thickness[-1], [0.5, 0.1], rtol=1e-5)
    assert cube.lat.values.tolist() == [14.7, 32.2]
    assert "Keeper" in cube.references
    assert count_days_by_site(path) == {"Dakar_Belair": 101, "Tucson": 21}
    assert server.max_concurrent_requests == 1

    content_before = path.read_bytes()
    assert fetch().out.startswith("Nothing new")
    assert path.read_bytes() == content_before

    set_clock("2025-01-12T07")
    server.sites["Tucson"].aot = 0.15
    assert fetch("--site", "Banizoumbou").status == 0
    assert sorted(server.data_requests) == [
        ("Banizoumbou", "1993-01-01", "2025-01-11"),
        ("Dakar_Belair", "2024-12-10", "2025-01-11"),
        ("Tucson", "2024-12-10", "2025-01-11"),
    ]
    names = ["Dakar_Belair", "Tucson", "Banizoumbou"]
    fresh_path = path.with_name("fresh.zarr")
    fresh_cube = aerosolcast.fetch("aeronet", fresh_path, site=names, server=server.url)
    xr.testing.assert_allclose(open_cube(path).sortby("site"), fresh_cube.sortby("site"))
    assert set(path.parent.iterdir()) == {path, fresh_path}


def test_earlier_start_backfills_each_site(fetch, path):
    fetch("--site", "Dakar_Belair")
    fetch("--site", "Banizoumbou", "--start", "2025")
    assert count_days_by_site(path)["Banizoumbou"] == 9
    fetch("--start", "2024")
    assert count_days_by_site(path)["Banizoumbou"] == 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--site", "Tuscon"], "Similar names: Tucson"),
        (["--site", "Tucson,Dakar"], "Similar names: Dakar_Belair"),
        (["--site", "Tucson&site=x"], "no site"),
        (["--bbox=60,60,70,70"], "contains no AERONET site"),
        (["--site", "Tucson", "--grid", "4x8"], "--grid does not apply"),
        ([], "No sites are selected"),
    ],
)
def test_invalid_selection_fails_before_any_data_request(fetch, server, path, options, message):
    result = fetch(*options)
    assert result.status == 1
    assert message in result.err
    assert not server.data_requests
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(("max_sites_by_name", "is_requested_by_box"), [(0, True), (8, False)])
def test_rerun_keeps_the_bbox_and_adds_its_new_sites(
    fetch, server, path, set_clock, monkeypatch, max_sites_by_name, is_requested_by_box
):
    monkeypatch.setattr(station_requests, "_MAX_SITES_BY_NAME", max_sites_by_name)
    monkeypatch.setattr(station_requests, "_MAX_SITE_DAYS_PER_REQUEST", 600)
    fetch("--bbox=-20,5,40,25", "--start", "2024")
    assert count_days_by_site(path) == {"Dakar_Belair": 101, "Banizoumbou": 40}
    assert (server.data_requests[0].site == "box") == is_requested_by_box

    server.sites["New"] = Site(10.0, 10.0, "2025-01-10", "2025-12", 0.4)
    set_clock("2025-01-12T07")
    fetch()
    assert count_days_by_site(path) == {"Dakar_Belair": 103, "Banizoumbou": 42, "New": 2}
    assert {request.first_day for request in server.data_requests} == {"2024-12-10"}

    fetch("--bbox=170,-30,-100,40", "--start", "2024-12")
    assert count_days_by_site(path).items() >= {("Suva", 23), ("Tucson", 23), ("New", 2)}


def test_faults_are_retried_and_a_failed_run_resumes(fetch, server, path):
    row = "Tucson,01:01:2025,12:00:00,0.9,-999.,1.0,Tucson,32.2,-110.9,9.0\n"
    truncated_table = f"{TITLE}{HEADER}{row}{row[:30]}".encode()
    server.queued_responses[SITE_LIST_PATH] = [Response(b"moved")]
    server.queued_responses["Tucson"] = [
        Response(truncated_table),
        Response(status=429),
        Response(),
        Response(b"<html>"),
        Response(status=403),
    ]
    result = fetch("--site", "Dakar_Belair", "Tucson")
    assert result.status == 1
    assert "site Tucson" in result.err
    assert not path.exists()

    assert fetch("--site", "Dakar_Belair", "Tucson").status == 0
    assert [request.site for request in server.data_requests] == ["Tucson"]
    assert count_days_by_site(path) == {"Dakar_Belair": 101, "Tucson": 21}


def test_closed_site_warns_when_fetched_and_stalls_when_updated(fetch, path):
    result = fetch("--site", "Closed")
    assert result.status == 0
    assert "last measurement is of 2020-01-05" in result.err
    result = fetch()
    assert result.status == 1
    assert "stalled" in result.err
    assert count_days_by_site(path) == {"Closed": 5}


def test_range_without_measurements_fails(fetch):
    result = fetch("--site", "Closed", "--start", "2024")
    assert result.status == 1
    assert "no Level 1.5 data" in result.err


def test_real_response_contributes_only_the_requested_site(real_data, fetch, server, path):
    content = (real_data / "stations/forms/aeronet-web-service-daily.csv").read_bytes()
    server.sites["IIT_Delhi"] = Site(28.545, 77.1926, "2022", "2022", 0)
    for name in ("IIT_Delhi", "Tucson"):
        server.queued_responses[name] = [Response(content)]
    result = fetch("--site", "IIT_Delhi", "--site", "Tucson", "--end", "2022")
    assert "no measurements of Tucson" in result.err
    assert count_days_by_site(path) == {"IIT_Delhi": 60}
    assert open_cube(path).optical_thickness[0, 0] == pytest.approx(0.8376, abs=1e-4)


@pytest.mark.parametrize("name", ["sites.nc", "sites.zarr"])
@pytest.mark.parametrize("level", ["2.0", None])
def test_higher_or_unknown_level_is_kept_while_fetched_days_are_revised(
    cli, fetch, server, tmp_path, name, level
):
    path = tmp_path / name
    ingest_tucson(cli, path, level)
    assert "Kept 12 stored value(s)" in fetch(output=path).err
    assert_tucson_holds(path, 0.4, 0.1)
    server.sites["Tucson"].aot = 0.15
    assert fetch(output=path).out.startswith("Revised 9")
    assert_tucson_holds(path, 0.4, 0.15)
    assert fetch(output=path).out.startswith("Nothing new")
    expected_levels = [float(level or "nan")] * 12 + [1.5] * 9
    np.testing.assert_array_equal(open_cube(path)["aeronet_level"].squeeze(), expected_levels)


@pytest.mark.parametrize("level", ["1.0", "1.5"])
def test_ingested_values_up_to_level_1_5_are_revised(cli, fetch, path, level):
    ingest_tucson(cli, path, level)
    fetch()
    assert_tucson_holds(path, 0.1, 0.1)


@pytest.mark.parametrize("calibrated_aot", [0.4, 0.1], ids=["other values", "equal values"])
def test_level_2_that_replaced_fetched_values_is_kept(cli, fetch, server, path, calibrated_aot):
    fetch("--site", "Tucson")
    for date_range in (("2024-12-20", "2024-12-25"), ("2024-12-26", "2024-12-31")):
        ingest_tucson(
            cli, path, "2.0", "--append", "--overwrite", aot=calibrated_aot, date_range=date_range
        )
    server.sites["Tucson"].aot = 0.15
    fetch()
    assert_tucson_holds(path, calibrated_aot, 0.15)


def test_files_ingested_together_keep_their_own_levels(cli, fetch, path):
    december_path = ingest_tucson(cli, path.with_name("a.nc"), "2.0")
    january_path = ingest_tucson(
        cli, path.with_name("b.nc"), "1.5", date_range=("2025-01-01", "2025-01-05")
    )
    assert cli("ingest", december_path, january_path, "-o", path).status == 0
    fetch()
    assert_tucson_holds(path, 0.4, 0.1)


def test_mixed_cube_without_the_level_variable_keeps_every_value(cli, fetch, server, path):
    ingest_tucson(cli, path, "2.0")
    fetch()
    xr.load_dataset(path).drop_vars("aeronet_level").to_netcdf(path)
    server.sites["Tucson"].aot = 0.15
    assert fetch().status == 0
    assert_tucson_holds(path, 0.4, 0.1)
