"""`fetch` from a mock GIBS server: composites, reruns, provisional days and failures."""

import signal
import socket
import time
import warnings
from email.utils import formatdate
from typing import NamedTuple

import numpy as np
import pytest
import rasterio
import xarray as xr

import aerosolcast
from aerosolcast import open_cube
from aerosolcast.core.calendar import ONE_DAY
from aerosolcast.core.errors import ServiceError
from aerosolcast.sources.services import http_client
from aerosolcast.workflows.fetching import grid_update
from tests.workflows.gibs_server import (
    OWS_ERROR,
    WMS_ERROR,
    GibsServer,
    build_synthetic_content,
    encode_date_list,
    encode_png,
    load_recorded_content,
)
from tests.workflows.mock_server import Response, kill_fetch_after_spooling

pytestmark = pytest.mark.usefixtures("short_backoff")

SMALL_GRID = "--bbox=0,0,20,10", "--grid", "4x8"
SMALL_GRID_SHAPE = (4, 8)
# The image that is requested for that grid.
SMALL_VIEW = {"bbox": (0, 0, 20, 10), "column_count": 80, "row_count": 40}
SMALL_IMAGE_SHAPE = (40, 80, 4)

UNIFORM_COLOUR = (50, 7, 9, 255)
UNIFORM_AOT = 0.225
UNIFORM_IMAGE = encode_png(np.full(SMALL_IMAGE_SHAPE, UNIFORM_COLOUR, np.uint8))
BLANK_IMAGE = encode_png(np.zeros(SMALL_IMAGE_SHAPE, np.uint8))
CORRUPT_IMAGE = UNIFORM_IMAGE[:-30] + bytes([UNIFORM_IMAGE[-30] ^ 1]) + UNIFORM_IMAGE[-29:]

# Pixel columns to make transparent.
NO_COLUMNS = slice(0)
MISSING_TILE_COLUMNS = slice(34)
MISSING_SWATH_COLUMNS = slice(13, None)  # Near-real-time imagery can lack five sixths of a box.


class Fault(NamedTuple):
    """A faulty response, and a pattern for the cause in the resulting error."""

    response: Response
    cause_pattern: str


def make_image_response(shape, fill_value, dtype=np.uint8):
    return Response(encode_png(np.full(shape, fill_value, dtype)))


RETRYABLE_FAULTS = {
    "429": Fault(Response(status=429), "HTTP 429"),
    "500": Fault(Response(status=500), "HTTP 500"),
    "timeout": Fault(Response(delay=30), "no response for"),
    "broken connection": Fault(Response(UNIFORM_IMAGE[:60], missing_byte_count=99), "interrupted"),
    "truncated image": Fault(Response(UNIFORM_IMAGE[:-20]), "damaged"),
    "flipped bit": Fault(Response(CORRUPT_IMAGE), "damaged"),
    "empty body": Fault(Response(), "empty"),
    "WMS error": Fault(Response(WMS_ERROR), "no such layer"),
    "OWS error": Fault(Response(OWS_ERROR), "no such format"),
    "HTML": Fault(Response(b"<!DOCTYPE html><p>Maintenance"), "HTML page"),
    "unknown colours": Fault(make_image_response(SMALL_IMAGE_SHAPE, 255), "colormap"),
    "numbers": Fault(make_image_response((40, 80), 1, np.uint16), "numbers"),
    "another shape": Fault(make_image_response((9, 9, 4), UNIFORM_COLOUR), "9×9 pixels"),
    "too many pixels": Fault(make_image_response((2000, 4000), 0), "4000×2000 pixels"),
}
PERMANENT_FAULTS = {
    "oversized": Fault(Response(UNIFORM_IMAGE + bytes(6_000_000)), "too large"),
    "400": Fault(Response(OWS_ERROR, 400), "HTTP 400.*no such format"),
    "long pause": Fault(Response(status=503, headers={"Retry-After": 3600}), "pause of 3600 s"),
}
ALL_FAULTS = RETRYABLE_FAULTS | PERMANENT_FAULTS


def list_days(first_day, last_day):
    days = np.arange(np.datetime64(first_day), np.datetime64(last_day) + ONE_DAY)
    return [str(day) for day in days]


FIRST_PERIOD = list_days("2025-01-01", "2025-01-08")
SECOND_PERIOD = list_days("2025-01-09", "2025-01-16")
FIRST_DAY_ONLY = "--start", "2025-01-01", "--end", "2025-01-01"


@pytest.fixture
def server():
    with GibsServer(*build_synthetic_content()) as running_server:
        yield running_server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "aot.nc"


@pytest.fixture
def fetch(cli, server, path):
    """A function that runs the command against `server`."""

    def run(*options, output=path, product="gibs-noaa20"):
        return cli("fetch", product, "-o", output, "--server", server.url, *options)

    return run


def compute_expected_composite(server, days, shape, **view_options):
    """Return the mean over the valid days of the mean over each cell's valid pixels."""
    row_count, column_count = shape
    daily_means = []
    with warnings.catch_warnings(action="ignore"):  # Some cells have no valid pixel.
        for day in days:
            aot = server.compute_aot(server.get_view(day, **view_options))
            blocks = aot.reshape(row_count, aot.shape[0] // row_count, column_count, -1)
            daily_means.append(np.nanmean(blocks, axis=(1, 3)))
        return np.nanmean(daily_means, axis=0)


def assert_cube_holds(server, path, *periods):
    """Assert that the cube on `SMALL_GRID` has one composite of each list of days."""
    cube = open_cube(path)
    expected = [
        compute_expected_composite(server, days, SMALL_GRID_SHAPE, **SMALL_VIEW) for days in periods
    ]
    np.testing.assert_allclose(cube.optical_thickness, expected, rtol=1e-5)
    assert np.bitwise_count(cube.days_used.values).tolist() == [len(days) for days in periods]


def queue_altered_images(server, days, transparent_columns, colour=None):
    """Serve each day once with some pixel columns transparent, and the rest in `colour`."""
    for day in days:
        pixels = server.render_view(*server.get_view(day, **SMALL_VIEW))
        if colour:
            pixels[pixels[..., 3] > 0] = colour
        pixels[:, transparent_columns] = 0
        server.queued_responses[day] = [Response(encode_png(pixels))]


@pytest.mark.parametrize("content_source", ["synthetic", "recorded"])
def test_composites_span_a_year_end_and_a_gap_and_can_be_forecast(
    request, cli, tmp_path, content_source
):
    if content_source == "recorded":
        content = load_recorded_content(request.getfixturevalue("real_data") / "gibs")
    else:
        content = build_synthetic_content()
    date_list = encode_date_list(
        "2024-12-24/2025-01-02/P1D,2025-01-07T00:00:00Z,2025-01-08/2025-01-09/P1D"
    )
    path = tmp_path / "aot.zarr"
    with GibsServer(content.colormap, content.pixels, date_list, distinct_image_count=5) as server:
        command = "fetch", "gibs-noaa20", "-o", path, "--server", server.url, "--end", "2025"
        result = cli(*command, "--start", "2024-12-26")
        requested_days = server.requested_days
        cube = open_cube(path).load()
        server.date_list = encode_date_list("2024-01-01/2024-12-31/P4D")
        assert cli(*command, "--start", "2024-10").status == 0

    assert "Added 11 date(s)" in result.out
    assert "no data for 2025-01-03 to 2025-01-06" in result.err
    periods = [
        list_days("2024-12-26", "2024-12-31"),
        ["2025-01-01", "2025-01-02", "2025-01-07", "2025-01-08"],
        ["2025-01-09"],
    ]
    assert requested_days == [day for days in periods for day in days]
    expected = [compute_expected_composite(server, days, (144, 288)) for days in periods]
    np.testing.assert_allclose(cube.optical_thickness, expected, rtol=1e-5)
    assert cube.days_used.values.tolist() == [0b111111, 0b11000011, 1]
    assert cube.complete.values.tolist() == [1, 1, 0]
    assert cube.product == "gibs-noaa20"

    assert cli("forecast", path, "-o", tmp_path / "next.tif").status == 0
    with rasterio.open(tmp_path / "next.tif") as raster:
        assert raster.shape == (144, 288)
        assert 0.05 < np.nanmean(raster.read(1)) < 1


def test_recorded_responses_give_the_same_cube_as_reading_the_images(real_data, tmp_path):
    directory = real_data / "gibs"
    error_responses = [Response(path.read_bytes()) for path in directory.glob("error*")]
    empty_response = Response((directory / "getmap-empty.png").read_bytes())
    with GibsServer(*load_recorded_content(directory)) as server:
        server.queued_responses["2022-10-10"] = error_responses
        server.queued_responses["2022-10-24"] = [empty_response]
        options = {"start": "2022-10-09", "end": "2022-10-24", "server": server.url}
        cube = aerosolcast.fetch("gibs-terra", tmp_path / "aot.nc", **options)
    assert server.requested_days == ["2022-10-09", *["2022-10-10"] * 3, "2022-10-23", "2022-10-24"]

    for day in ("2022-10-09", "2022-10-10", "2022-10-23"):
        image = server.encode_view(*server.get_view(day))
        (tmp_path / f"gibs-terra_{day}.png").write_bytes(image)
    blank_image = encode_png(np.zeros((720, 1440, 4), np.uint8))
    (tmp_path / "gibs-terra_2022-10-24.png").write_bytes(blank_image)
    ingested_cube = open_cube(tmp_path / "*.png", cadence="8-day")
    xr.testing.assert_equal(cube, ingested_cube)
    assert ingested_cube.attrs.items() <= cube.attrs.items()


def test_rerun_downloads_only_new_and_late_days(fetch, server, path):
    server.date_list = encode_date_list("2025-01-01/2025-01-02/P1D,2025-01-04/2025-01-10/P1D")
    fetch("--start", "2025", "--end", "2025", *SMALL_GRID)
    assert open_cube(path).complete.values.tolist() == [1, 0]

    server.date_list = encode_date_list("2024-06-01/2025-01-16/P1D")
    server.requests.clear()
    assert "Added 7 date(s)" in fetch("--end", "2025").out
    assert server.requested_days == ["2025-01-03", *list_days("2025-01-11", "2025-01-16")]
    assert_cube_holds(server, path, FIRST_PERIOD, SECOND_PERIOD)
    assert open_cube(path).complete.values.tolist() == [1, 1]

    server.requests.clear()
    content_before = path.read_bytes()
    for options in ([], ["--start", "2025", *SMALL_GRID]):
        result = fetch("--end", "2025", *options)
        assert result.out.startswith("Nothing new")
        assert not result.err
    assert not server.requested_days
    assert path.read_bytes() == content_before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("cadence", "period_count"), [("daily", 4), ("8-day", 2), ("monthly", 2)])
def test_batch_size_does_not_change_the_cube(fetch, path, monkeypatch, cadence, period_count):
    options = "--start", "2024-12-30", "--end", "2025-01-02", "--cadence", cadence, *SMALL_GRID
    fetch(*options)
    monkeypatch.setattr(grid_update, "_MAX_DAYS_PER_BATCH", 2)
    batched_path = path.with_name("batched.nc")
    fetch(*options, output=batched_path)
    xr.testing.assert_identical(open_cube(batched_path), open_cube(path))
    assert open_cube(path).sizes["time"] == period_count


def test_bbox_across_the_date_line_is_requested_as_two_images(fetch, server, path):
    fetch(*FIRST_DAY_ONLY, "--bbox=172,0,-173,10", "--grid", "2x3")
    boxes = [request.query["BBOX"] for request in server.requests if "BBOX" in request.query]
    assert boxes == ["172,0,180,10", "-180,0,-173,10"]
    cube = open_cube(path)
    assert cube.lon.values.tolist() == [174.5, 179.5, 184.5]
    expected = compute_expected_composite(
        server, ["2025-01-01"], (2, 3), bbox=(172, 0, 187, 10), column_count=60, row_count=40
    )
    np.testing.assert_allclose(cube.optical_thickness[0], expected, rtol=1e-5)


def test_unfinished_and_recent_blank_days_are_not_stored(fetch, server, path, set_clock):
    set_clock("2025-01-09T03:00")
    for day in ("2025-01-02", "2025-01-07"):
        server.queued_responses[day] = [Response(BLANK_IMAGE)]
    fetch("--start", "2025", *SMALL_GRID)
    assert server.requested_days == list_days("2025-01-01", "2025-01-07")
    assert open_cube(path).days_used.values.tolist() == [0b111111]


@pytest.mark.parametrize(
    ("cadence", "first_refetched_day"),
    [("daily", "2025-01-10"), ("8-day", "2025-01-09"), ("monthly", "2025-01-06")],
)
@pytest.mark.parametrize(
    ("rerun_time", "output_start"),
    [("2025-01-20T07", "Revised"), ("2025-01-21T07", "Added"), ("2025-02-10T07", "Added")],
)
def test_rerun_replaces_a_partial_day(
    fetch, server, path, set_clock, cadence, first_refetched_day, rerun_time, output_start
):
    set_clock("2025-01-20T07")
    options = "--start", "2025-01-06", "--cadence", cadence, *SMALL_GRID
    queue_altered_images(server, ["2025-01-10", "2025-01-19"], MISSING_SWATH_COLUMNS)
    fetch(*options)

    set_clock(rerun_time)
    server.requests.clear()
    result = fetch()
    assert result.status == 0
    assert result.out.startswith(output_start)
    last_finished_day = np.datetime64(rerun_time, "D") - ONE_DAY
    assert server.requested_days == list_days(first_refetched_day, last_finished_day)

    fresh_path = path.with_name("fresh.nc")
    fetch(*options, output=fresh_path)
    xr.testing.assert_allclose(open_cube(path), open_cube(fresh_path))
    assert open_cube(path).attrs == open_cube(fresh_path).attrs

    content_before = path.read_bytes()
    assert fetch().out.startswith("Nothing new")
    assert path.read_bytes() == content_before


@pytest.mark.parametrize("cadence", ["daily", "8-day"])
@pytest.mark.parametrize("fault", ["partial", "blank", "failed", "unlisted"])
def test_faulty_refetch_keeps_the_stored_day(fetch, server, path, set_clock, cadence, fault):
    options = "--start", "2025", "--cadence", cadence, "--skip-bad", *SMALL_GRID
    set_clock("2025-01-08T07")
    fetch(*options)
    set_clock("2025-01-09T07")
    fresh_path = path.with_name("fresh.nc")
    fetch(*options, output=fresh_path)

    if fault == "partial":
        queue_altered_images(server, ["2025-01-02"], MISSING_SWATH_COLUMNS)
    elif fault == "blank":
        server.queued_responses["2025-01-02"] = [Response(BLANK_IMAGE)]
    else:
        server.queued_responses["2025-01-02"] = [Response(status=404)]
    if fault == "unlisted":
        server.date_list = encode_date_list("2025-01-01,2025-01-03/2025-01-08/P1D")
    assert fetch(*options).status == 0
    xr.testing.assert_allclose(open_cube(path), open_cube(fresh_path))


@pytest.mark.parametrize("cadence", ["daily", "8-day", "monthly"])
@pytest.mark.parametrize("day_count", [1, 10])
def test_missing_tiles_leave_no_gap_when_a_day_becomes_final(
    fetch, server, path, set_clock, cadence, day_count
):
    options = "--start", "2025-01-01", "--cadence", cadence, *SMALL_GRID
    set_clock("2025-01-11T07")
    fetch(*options)
    days_with_missing_tiles = list_days("2025-01-01", "2025-01-10")[:day_count]
    reruns = {"2025-01-12T07": days_with_missing_tiles, "2025-01-13T07": []}
    for rerun_time, altered_days in reruns.items():
        set_clock(rerun_time)
        fresh_path = path.with_name(f"fresh-{rerun_time}.nc")
        fetch(*options, output=fresh_path)
        queue_altered_images(server, altered_days, MISSING_TILE_COLUMNS)
        assert fetch().status == 0
        assert not server.has_queued_responses()
        xr.testing.assert_allclose(open_cube(path), open_cube(fresh_path))


@pytest.mark.parametrize(
    ("cadence", "transparent_columns", "kept_column_count"),
    [
        pytest.param("daily", MISSING_TILE_COLUMNS, 4, id="missing tiles"),
        pytest.param("8-day", MISSING_TILE_COLUMNS, 4, id="missing tiles in a composite"),
        pytest.param("daily", slice(0, None, 40), 0, id="a slightly different cloud mask"),
        pytest.param("8-day", NO_COLUMNS, 0, id="the same cloud mask in a composite"),
    ],
)
def test_refresh_revises_the_cells_that_it_observes(
    fetch, server, path, set_clock, cadence, transparent_columns, kept_column_count
):
    set_clock("2025-01-09T07")
    fetch("--start", "2025-01-01", "--cadence", cadence, *SMALL_GRID)
    expected_values = open_cube(path).optical_thickness.values
    revised_cells = expected_values[..., kept_column_count:]
    revised_cells[~np.isnan(revised_cells)] = UNIFORM_AOT
    queue_altered_images(server, FIRST_PERIOD, transparent_columns, colour=UNIFORM_COLOUR)
    assert fetch().out.startswith("Revised")
    np.testing.assert_allclose(open_cube(path).optical_thickness, expected_values, rtol=1e-5)


@pytest.mark.parametrize("cadence", ["daily", "8-day"])
def test_ingested_copy_accepts_revisions_only_from_a_later_fetch(
    cli, fetch, server, path, set_clock, cadence
):
    copy_path = path.with_name("copy.zarr")
    set_clock("2025-01-20T07")
    fetch("--start", "2025-01-01", "--cadence", cadence, *SMALL_GRID)
    cli("ingest", path, "-o", copy_path)
    earlier_path = open_cube(path).aot.to_netcdf(path.with_name("earlier.nc"))

    set_clock("2025-01-21T07")
    queue_altered_images(server, ["2025-01-12"], NO_COLUMNS, colour=UNIFORM_COLOUR)
    assert fetch("--end", "2025-01-19").out.startswith("Revised 1")
    assert cli("ingest", path, "-o", copy_path).status == 0
    xr.testing.assert_equal(open_cube(copy_path), open_cube(path))
    assert "would lose its values" in cli("ingest", earlier_path, "-o", copy_path).err


def test_later_fetch_with_missing_tiles_does_not_replace_a_composite(
    cli, fetch, server, path, set_clock
):
    options = "--start", "2025-01-01", *SMALL_GRID
    set_clock("2025-01-20T07")
    fetch(*options)
    set_clock("2025-01-21T07")
    queue_altered_images(server, ["2025-01-12"], MISSING_TILE_COLUMNS)
    later_path = path.with_name("later.nc")
    fetch(*options, output=later_path)
    assert "would lose its values of 2025-01-09" in cli("ingest", later_path, "-o", path).err


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_unreadable_cube_is_not_replaced(fetch, path, options):
    fetch(*FIRST_DAY_ONLY, *SMALL_GRID)
    truncated_content = path.read_bytes()[:2000]
    path.write_bytes(truncated_content)
    assert "cannot be opened" in fetch("--end", "2025-01-02", *SMALL_GRID, *options).err
    assert path.read_bytes() == truncated_content


def test_cube_with_an_added_netcdf_group_is_not_rewritten(fetch, path):
    fetch(*FIRST_DAY_ONLY, *SMALL_GRID)
    xr.Dataset({"remark": 1}).to_netcdf(path, mode="a", group="mine")
    assert "would lose its group mine" in fetch("--end", "2025-01-02").err


def test_stalled_feed_fails_after_storing_the_available_days(fetch, server, path, set_clock):
    server.date_list = encode_date_list("2024-01-01/2025-01-08/P1D")
    set_clock("2025-04-08T07")
    for options in (["--start", "2025", *SMALL_GRID], []):
        result = fetch(*options)
        assert result.status == 1
        assert "stalled: its newest data are of 2025-01-08, 90 days" in result.err
        assert_cube_holds(server, path, FIRST_PERIOD)
    assert fetch("--end", "2025-01-08").status == 0
    set_clock("2025-01-22T07")
    assert fetch().status == 0
    set_clock("2025-01-23T07")
    assert fetch().status == 1


def test_ended_record_warns_instead_of_stalling(fetch, server, set_clock):
    server.date_list = encode_date_list("2024-01-01/2026-11-02/P1D")
    set_clock("2027-03-01")
    result = fetch("--start", "2026-11", *SMALL_GRID, product="gibs-snpp")
    assert result.status == 0
    assert "ended on 2026-11-02" in result.err


def test_empty_date_list_inside_the_record_fails(fetch, server, path):
    fetch("--start", "2025", "--end", "2025-01-02", *SMALL_GRID)
    server.date_list = encode_date_list("2025-01-01/2025-01-02/P1D")
    assert fetch("--end", "2025-01-05").status == 0

    server.date_list = encode_date_list("")
    new_path = path.with_name("new.nc")
    for output in (path, new_path):
        result = fetch("--start", "2025", "--end", "2025-01-05", *SMALL_GRID, output=output)
        assert result.status == 1
        assert "lists no date" in result.err
    assert "starts on 2018-01-05" in fetch("--start", "2017", "--end", "2017", output=new_path).err


def test_transient_faults_are_retried(fetch, server, path):
    for day, fault in zip(FIRST_PERIOD + SECOND_PERIOD, RETRYABLE_FAULTS.values(), strict=False):
        server.queued_responses[day] = [fault.response]
    server.queued_responses["dates"] = [
        Response(WMS_ERROR),
        Response(server.date_list[:-5]),
        Response(b"<other/>"),
    ]
    server.queued_responses["colormap"] = [Response(status=502), Response(b"<ColorMaps/>")]
    assert fetch("--start", "2025", "--end", "2025-01-16", "--timeout", 2, *SMALL_GRID).status == 0
    assert not server.has_queued_responses()
    assert_cube_holds(server, path, FIRST_PERIOD, SECOND_PERIOD)


@pytest.mark.parametrize("fault", ALL_FAULTS.values(), ids=ALL_FAULTS)
def test_persistent_fault_is_reported_and_leaves_the_cube_unchanged(
    fetch, server, path, monkeypatch, fault
):
    monkeypatch.setattr(http_client, "MAX_ATTEMPTS", 2)
    fetch("--start", "2025-01-08", "--end", "2025-01-08", *SMALL_GRID)
    content_before = path.read_bytes()
    server.queued_responses["2025-01-09"] = [fault.response] * 2
    timeout = 1 if fault.response.delay else 15
    expected_pattern = f"2025-01-09 could not be .*{fault.cause_pattern}.*is unchanged"
    with pytest.raises(ServiceError, match=expected_pattern):
        aerosolcast.fetch("gibs-noaa20", path, end="2025-01-10", server=server.url, timeout=timeout)
    assert path.read_bytes() == content_before


def test_failed_day_is_not_stored_as_a_gap(fetch, server, path):
    server.queued_responses["2025-01-03"] = [Response(status=404)] * 2
    options = "--start", "2025", "--end", "2025-01-08", *SMALL_GRID
    result = fetch(*options)
    assert result.status == 1
    assert "--skip-bad" in result.err
    assert_cube_holds(server, path, ["2025-01-01", "2025-01-02"])
    assert open_cube(path).complete.values.tolist() == [0]

    result = fetch(*options, "--skip-bad")
    assert result.status == 0
    assert "2025-01-03 could not be fetched" in result.err
    assert open_cube(path).days_used.values.tolist() == [0b11111011]

    fetch(*options)
    assert_cube_holds(server, path, FIRST_PERIOD)


def test_skip_bad_aborts_after_sixteen_consecutive_failures(fetch, server, path):
    for day in list_days("2025-01-02", "2025-01-17"):
        server.queued_responses[day] = [Response(status=404)]
    result = fetch("--start", "2025", "--end", "2025-01-20", "--skip-bad", *SMALL_GRID)
    assert result.status == 1
    assert "2025-01-02 to 2025-01-17 could not be fetched" in result.err
    assert_cube_holds(server, path, ["2025-01-01"])


def test_retry_after_in_seconds_is_honoured(fetch, server):
    server.queued_responses["dates"] = [Response(status=429, headers={"Retry-After": "1"})]
    assert fetch(*FIRST_DAY_ONLY, *SMALL_GRID).status == 0
    first_request, retry = server.requests[:2]
    assert retry.arrival_time >= first_request.arrival_time + 1


def test_retry_after_as_a_date_is_honoured(fetch, server):
    earliest_retry_time = time.monotonic() + 2  # The date is rounded down to a whole second.
    retry_date = formatdate(time.time() + 3, usegmt=True)
    server.queued_responses["dates"] = [Response(status=429, headers={"Retry-After": retry_date})]
    assert fetch(*FIRST_DAY_ONLY, *SMALL_GRID).status == 0
    assert server.requests[1].arrival_time >= earliest_retry_time


def test_requests_use_up_to_six_connections_and_the_user_agent(fetch, server):
    server.latency = 0.2
    fetch("--start", "2025", "--end", "2025-01-16", *SMALL_GRID)
    assert 1 < server.max_concurrent_requests <= 6
    user_agents = {request.headers["User-Agent"] for request in server.requests}
    assert user_agents == {f"aerosolcast/{aerosolcast.__version__}"}


def test_killed_run_resumes_from_the_spool(fetch, server, path):
    fetch("--start", "2025", "--end", "2025-01-04", *SMALL_GRID)
    content_before = path.read_bytes()
    server.queued_responses["2025-01-12"] = [Response(delay=120)]
    arguments = "gibs-noaa20", "--server", server.url, "--end", "2025-01-16"
    exit_status = kill_fetch_after_spooling(arguments, path, frame_count=11)
    assert exit_status == -signal.SIGKILL
    assert path.read_bytes() == content_before

    truncated_path = next(path.parent.glob(".*/2025-01-06*.npz"))
    truncated_path.write_bytes(truncated_path.read_bytes()[:200])
    server.requests.clear()
    fetch("--end", "2025-01-16")
    assert server.requested_days == ["2025-01-06", "2025-01-12"]
    assert_cube_holds(server, path, FIRST_PERIOD, SECOND_PERIOD)
    assert list(path.parent.iterdir()) == [path]


def test_missing_network_fails_without_a_retry_and_hides_credentials(cli, path, monkeypatch):
    looked_up_hosts = []

    def raise_resolution_error(host, *_, **__):
        looked_up_hosts.append(host)
        raise socket.gaierror(-3, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", raise_resolution_error)
    result = cli("fetch", "gibs-noaa20", "-o", path, "--server", "http://me:secret@localhost:9")
    assert result.status == 1
    assert "no connection" in result.err
    assert "secret" not in result.err
    assert len(looked_up_hosts) == 1
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("product", "options", "message"),
    [
        ("neo-terra-8day", [], "NEO closed in September 2026"),
        ("MYDAL2_M_AER_OD", [], "replacement is gibs-aqua"),
        ("cams", [], "cannot be fetched"),
        ("gibs-terra", [], "product is gibs-noaa20, but the input's is gibs-terra"),
        ("gibs-noaa20", ["--cadence", "daily"], "cadence is 8-day"),
        ("gibs-noaa20", ["--bbox=0,0,20,20"], "same --grid and --bbox"),
        ("gibs-noaa20", ["--start", "2025", "--end", "2024"], "--start 2025 is after --end 2024"),
        ("gibs-noaa20", ["--site", "Tucson"], "--site does not apply"),
        ("gibs-noaa20", ["--timeout", "0"], "is out of range"),
        ("aeronet", ["--site", "Tucson"], "holds a grid"),
        ("gefs-aerosols", [], "the output is a guide store"),
    ],
)
def test_invalid_options_are_rejected_before_any_request(fetch, server, product, options, message):
    fetch(*FIRST_DAY_ONLY, *SMALL_GRID)
    server.requests.clear()
    result = fetch(*options, product=product)
    assert result.status == 1
    assert message in result.err
    assert not server.requests


def test_server_must_be_a_url(cli, path):
    result = cli("fetch", "gibs-noaa20", "-o", path, "--server", "gibs")
    assert "--server is not a server's URL" in result.err


def test_joined_cube_is_extended_only_after_its_join_date(cli, fetch, server, path):
    fetch("--start", "2025", "--end", "2025-03", "--cadence", "monthly", *SMALL_GRID)
    later_aot = open_cube(path).load().optical_thickness
    months = np.arange("2024-12", "2025-04", dtype="M8[M]").astype("M8[ns]")
    earlier_aot = 0.8 * later_aot.isel(time=[0, 0, 1, 2]).drop_vars(["days_used", "complete"])
    earlier_path = path.with_name("earlier.nc")
    earlier_aot.rename("aod").assign_coords(time=months).to_netcdf(earlier_path)
    joined_path = path.with_name("joined.zarr")
    cli("join", earlier_path, path, "-o", joined_path)

    server.requests.clear()
    fetch("--start", "2024", "--end", "2025-04-02", output=joined_path)
    assert server.requested_days == ["2025-04-01", "2025-04-02"]
    cube = open_cube(joined_path)
    np.testing.assert_allclose(cube.optical_thickness[0], later_aot[0], atol=1e-5)
    assert cube.sizes["time"] == 5
    assert cube.join_gain == 1.25
    assert cube.join_date == "2025-01"
