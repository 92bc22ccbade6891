"""`fetch gefs-aerosols` from a mock bucket: the guide store, and Range requests."""

import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.cube.guide_resampling import open_guide
from aerosolcast.workflows.fetching import guide_store
from tests.sample_files import encode_gefs_message
from tests.workflows.gefs_server import (
    DUST_AOT_550_NM,
    OTHER_FIELD_VALUE,
    SCATTERING_AOT_550_NM,
    TOTAL_AOT_440_NM,
    TOTAL_AOT_550_NM,
    GefsServer,
    GribField,
    compute_served_aot,
)
from tests.workflows.mock_server import Response, kill_fetch_after_spooling

pytestmark = pytest.mark.usefixtures("short_backoff")

STORE_TOLERANCE = 3e-4  # The store rounds AOT to multiples of 2**-11.


def ignore_range(response, file_content):
    return Response(file_content)


def truncate_range(response, file_content):
    return Response(response.body[:-30], 206, response.headers)


def truncate_whole_file(response, file_content):
    return Response(file_content[:300])


def close_connection_early(response, file_content):
    return Response(response.body[:-30], 206, response.headers, missing_byte_count=30)


def send_other_range(response, file_content):
    return Response(file_content[: len(response.body)], 206, {"Content-Range": "bytes 0-99/100"})


def send_other_field(response, file_content):
    return Response(encode_gefs_message(OTHER_FIELD_VALUE, *DUST_AOT_550_NM), 206, response.headers)


def delay_response(response, file_content):
    return Response(delay=120)


@pytest.fixture
def server(set_clock, monkeypatch):
    """A running server. Runs are shortened to three lead times."""
    set_clock("2025-01-10T07")
    monkeypatch.setattr(guide_store, "LEAD_HOURS", range(0, 25, 12))
    with GefsServer() as running_server:
        yield running_server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "guide.nc"


@pytest.fixture
def fetch(cli, server, path):
    """A function that clears the server's log of requests, and runs the command against it."""

    def run(*options, output=path):
        server.requests.clear()
        return cli("fetch", "gefs-aerosols", *options, "-o", output, "--server", server.url)

    return run


def assert_store_holds(path, days_of_month):
    with xr.open_dataset(path, decode_timedelta=False) as store:
        values = store.aod550.sel(lat=0, lon=30).values
    expected = [
        [compute_served_aot(day, lead_hours) for lead_hours in guide_store.LEAD_HOURS]
        for day in days_of_month
    ]
    np.testing.assert_allclose(values, expected, atol=STORE_TOLERANCE)


def split_grib_messages(content):
    """Return the messages of a GRIB2 file. Bytes 8 to 15 of each hold its length."""
    messages = []
    while content:
        byte_count = int.from_bytes(content[8:16])
        messages.append(content[:byte_count])
        content = content[byte_count:]
    return messages


def read_grib_fields(path):
    """Return the codes of each message, from its product definition template."""
    fields = []
    with rasterio.open(path) as raster:
        for band in raster.indexes:
            codes = raster.tags(band)["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()
            field = GribField(
                parameter=int(codes[1]),
                species=int(codes[2]),
                min_wavelength=int(codes[10]),
                max_wavelength=int(codes[12]),
            )
            fields.append(field)
    return fields


@pytest.mark.parametrize("name", ["guide.nc", "guide.zarr"])
def test_store_is_updated_and_serves_as_a_guide(fetch, server, tmp_path, set_clock, name):
    path = tmp_path / name
    server.latest_published = ("20250110", 0)
    server.missing_days = ["20250108"]
    result = fetch("--start", "2025-01-07", output=path)
    assert result.out.startswith("Added 3 run(s)")
    assert "About 12.0 MB to download" in result.err
    guide = open_guide(path, Grid(1, 2, 10, -70, 10, 70), Cadence.DAILY)
    period = Cadence.DAILY.get_period(np.datetime64("2025-01-10"))
    values, covered_fractions = guide.get_period_means(period, 2)
    np.testing.assert_allclose(values[0, 0, 1], 0.1, atol=STORE_TOLERANCE)
    assert guide.name == "gefs-aerosols"
    assert covered_fractions.tolist() == [0.5, 0]

    set_clock("2025-01-11T07")
    server.latest_published = ("20250111", 120)
    server.missing_days = []
    assert fetch("--start", "2025-01-07", output=path).status == 0
    requested_days = [day for day, _ in server.requested_files]
    assert requested_days == ["20250108"] * 3 + ["20250110"] * 2 + ["20250111"] * 3
    assert_store_holds(path, ["07", "08", "09", "10", "11"])

    assert fetch("--start", "2025-01-07", output=path).out.startswith("Nothing new")
    assert not server.requests
    assert list(tmp_path.iterdir()) == [path]


def test_update_keeps_added_attributes_and_files(fetch, tmp_path):
    path = tmp_path / "guide.zarr"
    fetch("--start", "2025-01-09", "--end", "2025-01-09", output=path)
    zarr.open_group(path, use_consolidated=False).attrs["project"] = "Sahel dust"
    (path / "notes.txt").write_text("mine")
    assert fetch("--start", "2025-01-09", output=path).out.startswith("Added 1 run(s)")
    assert xr.load_dataset(path, decode_timedelta=False).attrs["project"] == "Sahel dust"
    assert (path / "notes.txt").read_text() == "mine"


def test_store_saved_by_xarray_in_zarr_format_3_is_updated(fetch, path):
    fetch("--start", "2025-01-09", "--end", "2025-01-09")
    zarr_path = path.with_suffix(".zarr")
    store = xr.load_dataset(path, decode_timedelta=False).drop_encoding()
    store.to_zarr(zarr_path, zarr_format=3, consolidated=False)
    assert fetch("--start", "2025-01-10", output=zarr_path).status == 0
    assert_store_holds(zarr_path, ["09", "10"])


def test_default_range_is_the_last_thirty_runs(fetch, server, monkeypatch):
    monkeypatch.setattr(guide_store, "LEAD_HOURS", [0])
    assert fetch().status == 0
    assert server.requested_files[0] == ("20241212", 0)
    assert len(server.requested_files) == 30


def test_long_gap_is_not_padded_with_empty_runs(fetch, path):
    fetch("--start", "2025-01-10")
    fetch("--start", "2024-03-09", "--end", "2024-03-09")
    assert_store_holds(path, ["09", "10"])


def test_faulty_range_responses_still_give_the_correct_field(fetch, server, path):
    server.queued_responses.update(
        {
            ("20250110", 0): [ignore_range],
            ("20250110", 12): [truncate_range, close_connection_early, truncate_whole_file],
            ("20250110", 24): [send_other_range, send_other_field],
        }
    )
    assert fetch("--start", "2025-01-10").status == 0
    assert_store_holds(path, ["10"])
    assert not server.has_queued_responses()


def test_last_message_is_read_to_the_end_of_the_file(fetch, server, path):
    server.fields = [TOTAL_AOT_440_NM, TOTAL_AOT_550_NM]
    fetch("--start", "2025-01-10")
    assert_store_holds(path, ["10"])


def test_index_without_total_aot_fails(fetch, server):
    fetch("--start", "2025-01-10")
    server.fields = [SCATTERING_AOT_550_NM, DUST_AOT_550_NM]
    result = fetch("--start", "2025-01-09")
    assert result.status == 1
    assert "lists total AOT at 550 nm 0 times" in result.err


def test_rerun_keeps_the_bbox_and_grid(fetch, server, path):
    options = {"bbox": (-75, -15, 45, 45), "grid": (2, 2), "server": server.url}
    store = aerosolcast.fetch("gefs-aerosols", path, start="2025-01-10", **options)
    np.testing.assert_allclose(store.aod550[0, 0], [[0.2, 0.1]] * 2, atol=STORE_TOLERANCE)
    store.close()
    assert "2×2 cells" in fetch("--start", "2025-01-09").out
    result = fetch("--start", "2025-01-08", "--grid", "native")
    assert result.status == 1
    assert "Omit --grid and --bbox" in result.err


def test_range_with_no_published_run_fails(fetch, server, path):
    server.latest_published = ("20250105", 120)
    result = fetch("--start", "2025-01-06")
    assert result.status == 1
    assert "has no run" in result.err
    assert not path.exists()


def test_stalled_feed_fails_after_storing_the_published_runs(fetch, server, path):
    server.latest_published = ("20250105", 120)
    result = fetch("--start", "2025-01-05")
    assert result.status == 1
    assert "stalled" in result.err
    assert_store_holds(path, ["05"])


def test_killed_run_resumes_from_the_spool(fetch, server, path, monkeypatch):
    monkeypatch.undo()  # The subprocess uses the real lead times.
    assert list(guide_store.LEAD_HOURS) == list(range(0, 121, 6))
    server.queued_responses["20250110", 60] = [delay_response]
    options = "--start", "2025-01-10", "--end", "2025-01-10"
    arguments = "gefs-aerosols", *options, "--server", server.url
    kill_fetch_after_spooling(arguments, path, frame_count=20)
    assert fetch(*options).status == 0
    assert server.requested_files == [("20250110", 60)]
    assert_store_holds(path, ["10"])


def test_total_aot_is_selected_among_the_fields_of_a_real_file(real_data, fetch, server, path):
    grib_path = real_data / "other" / "gefs.chem.t00z.a2d_0p25.f000.grib2"
    expected_mean = 0.17044
    messages = split_grib_messages(grib_path.read_bytes())
    server.fields = read_grib_fields(grib_path)
    server.encode_messages = lambda *_: messages
    server.queued_responses["20240309", 0] = [truncate_range, ignore_range]
    assert fetch("--start", "2024-03-09", "--end", "2024-03-09", "--grid", "native").status == 0
    with xr.open_dataset(path, decode_timedelta=False) as store:
        np.testing.assert_allclose(store.aod550.mean(["lat", "lon"]), expected_mean, atol=1e-5)

    period = Cadence.DAILY.get_period(np.datetime64("2024-03-09"))
    native_grid = Grid.from_centres(store.lat, store.lon)
    values, _ = open_guide(grib_path, native_grid, Cadence.DAILY).get_period_means(period, 1)
    assert values.mean() == pytest.approx(expected_mean, abs=1e-5)
