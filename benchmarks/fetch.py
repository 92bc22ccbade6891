"""Time `aerosolcast fetch` against a serial loop, on the tests' GIBS server with 200 ms of latency.

    python benchmarks/fetch.py [DIRECTORY]

DIRECTORY holds recorded GIBS responses. Without it, the images are synthetic.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import httpx
import numpy as np
import xarray as xr
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.workflows import gibs_server

LATENCY_SECONDS = 0.2
LAST_YEAR = 2021
DISTINCT_IMAGE_COUNT = 8

# The serial loop averages blocks of 5×5 pixels into 46 composites of 8 days.
_ROW_COUNT = 144
_COLUMN_COUNT = 288
_BLOCK_SIZE = 5
_COMPOSITE_COUNT = 46
_DAYS_PER_COMPOSITE = 8

# A child's peak memory starts from its parent's, so this small script starts the command.
_MEASUREMENT_SCRIPT = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)"
)
_MAXRSS_UNITS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e3


class FetchCost(NamedTuple):
    """The resources that one `aerosolcast fetch` used."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_fetch(server, output_path, year_count):
    """Fetch `year_count` years from `server` in a subprocess, and return the `FetchCost`."""
    dates = ("--start", str(LAST_YEAR - year_count + 1), "--end", str(LAST_YEAR))
    arguments = ("fetch", "gibs-terra", *dates, "--server", server.url, "-o", str(output_path))
    command = (sys.executable, "-m", "aerosolcast", *arguments)
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _MEASUREMENT_SCRIPT, *command])
    seconds = time.perf_counter() - start_time
    max_rss, cpu_seconds = map(float, output.split())
    return FetchCost(seconds, cpu_seconds, max_rss / _MAXRSS_UNITS_PER_MEGABYTE)


def download_lookup_table(client):
    """Return the AOT of each 24-bit colour, with red in the lowest byte."""
    lookup_table = np.full(1 << 24, np.nan, np.float32)
    colormap = ElementTree.fromstring(client.get("/colormaps/v1.3/MODIS_VIIRS_AOD.xml").content)
    for entry in colormap.iterfind(".//ColorMapEntry[@value]"):
        bin_edges = np.array(entry.get("value").strip("[])").split(","), float)
        colour = np.array(entry.get("rgb").split(","), int) @ [1, 256, 65536]
        lookup_table[colour] = bin_edges.clip(0).mean()
    return lookup_table


def fetch_serially(server):
    """Return a year's composites as a user's script would: one connection, and block means."""
    sums, counts = np.zeros((2, _COMPOSITE_COUNT, _ROW_COUNT, _COLUMN_COUNT))
    days = np.arange(str(LAST_YEAR), str(LAST_YEAR + 1), dtype="datetime64[D]")
    with httpx.Client(base_url=server.url) as client:
        lookup_table = download_lookup_table(client)
        for day_index, day in enumerate(days):
            response = client.get(
                "/wms/epsg4326/best/wms.cgi?VERSION=1.1.1&SRS=EPSG:4326&BBOX=-180,-90,180,90"
                f"&WIDTH={_COLUMN_COUNT * _BLOCK_SIZE}&HEIGHT={_ROW_COUNT * _BLOCK_SIZE}&TIME={day}"
            )
            rgba = np.asarray(Image.open(io.BytesIO(response.content)))
            colours = rgba.view("<u4") & 0xFFFFFF
            blocks = lookup_table[colours].reshape(
                _ROW_COUNT, _BLOCK_SIZE, _COLUMN_COUNT, _BLOCK_SIZE
            )
            valid_counts = (~np.isnan(blocks)).sum(axis=(1, 3))
            composite_index = day_index // _DAYS_PER_COMPOSITE
            sums[composite_index] += np.nansum(blocks, axis=(1, 3)) / valid_counts.clip(1)
            counts[composite_index] += valid_counts > 0
    return sums / np.where(counts, counts, np.nan)


def compare_with_serial_loop(server, output_path):
    """Print the time of both methods for one year, and assert that their values agree."""
    cost = measure_fetch(server, output_path, year_count=1)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print(
        f"fetch, 365 days: {cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), "
        f"{cost.peak_megabytes:.0f} MB",
        flush=True,
    )
    start_time = time.perf_counter()
    expected = fetch_serially(server)
    serial_seconds = time.perf_counter() - start_time
    ratio = serial_seconds / cost.seconds
    print(f"serial loop: {serial_seconds:.1f} s, {ratio:.1f} times as long", flush=True)
    with xr.open_zarr(output_path) as cube:
        np.testing.assert_allclose(cube.optical_thickness, expected, atol=1e-5)


def main():
    if len(sys.argv) > 1:
        content = gibs_server.load_recorded_content(Path(sys.argv[1]))
    else:
        content = gibs_server.build_synthetic_content()
    with (
        gibs_server.GibsServer(
            *content, latency=LATENCY_SECONDS, distinct_image_count=DISTINCT_IMAGE_COUNT
        ) as server,
        tempfile.TemporaryDirectory() as output_directory,
    ):
        # The server caches its images, so encoding them first keeps its cost out of the timings.
        for day_index in range(DISTINCT_IMAGE_COUNT):
            server.encode_view(*server.get_view(np.datetime64(day_index, "D")))
        compare_with_serial_loop(server, Path(output_directory, "1.zarr"))

        server.latency = 0  # Only memory is measured from here on.
        for year_count in (4, 8, 16):
            cost = measure_fetch(server, Path(output_directory, f"{year_count}.zarr"), year_count)
            print(f"fetch, {year_count} years: {cost.peak_megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
