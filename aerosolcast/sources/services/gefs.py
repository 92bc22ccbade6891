"""NOAA's GEFS-Aerosols: downloads the AOT message of a GRIB file, located by the file's index."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aerosolcast.core.grid import Grid
from aerosolcast.sources.scanning import scan_file
from aerosolcast.sources.services.http_client import ByteRange, Downloaded, HttpClient
from aerosolcast.sources.services.request_errors import RetryableError
from aerosolcast.sources.stack import Frame, ReadOptions

NATIVE_GRID = Grid.from_global_shape(720, 1440)
TYPICAL_FIELD_BYTES = 1_000_000

_MAX_INDEX_BYTES = 1_000_000
_MAX_FILE_BYTES = 200_000_000  # A server that ignores Range sends the whole file, of about 30 MB.
# An index line is "message number:byte offset:description".
_INDEX_LINE = re.compile(r"^[\d.]+:(\d{1,12})(:.*)", re.MULTILINE)
# The lines of scattering (SCTAOTK), single species and other wavelengths differ in one word.
_TOTAL_AOT_AT_550_NM = re.compile(
    r":AOTK:entire atmosphere[^:]*:[^:]*:aerosol=total aerosol:.*wavelength >=5\.45e-07,",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class GefsClient:
    """Downloads fields of one server's 00 UTC runs. Responses pass through `directory`."""

    client: HttpClient
    server_url: str
    directory: Path

    def download_field(
        self, run_date: np.datetime64, lead_hours: int
    ) -> Downloaded[tuple[Frame, Grid]]:
        """Return the total AOT at 550 nm of one run and lead time, with its grid.

        Raises:
            NotFoundError: If the file has not been published.
        """
        file_name = f"gefs.chem.t00z.a2d_0p25.f{lead_hours:03d}.grib2"
        compact_date = str(run_date).replace("-", "")
        url = f"{self.server_url}/gefs.{compact_date}/00/chem/pgrb2ap25/{file_name}"
        path = self.directory / f"{run_date}.{file_name}"
        index = self.client.download(
            f"{url}.idx", path, _find_aot_message, max_bytes=_MAX_INDEX_BYTES
        )
        field = self.client.download(
            url, path, _decode_message, max_bytes=_MAX_FILE_BYTES, byte_range=index.content
        )
        return Downloaded(field.content, index.byte_count + field.byte_count)


def _find_aot_message(index_path: Path) -> ByteRange:
    """Return the byte range of the total AOT's message, which ends where the next one starts."""
    lines = _INDEX_LINE.findall(index_path.read_text("latin-1"))
    aot_offsets = [
        int(offset) for offset, description in lines if _TOTAL_AOT_AT_550_NM.search(description)
    ]
    if len(aot_offsets) != 1:
        raise RetryableError(
            f"the index lists total AOT at 550 nm {len(aot_offsets)} times, not once."
        )
    (start,) = aot_offsets
    later_offsets = [int(offset) for offset, _ in lines if int(offset) > start]
    if not later_offsets:
        return ByteRange(start)
    return ByteRange(start, min(later_offsets))


def _decode_message(path: Path) -> tuple[Frame, Grid]:
    """Decode one GRIB message. The reader checks its codes, in case the index was wrong."""
    stack = scan_file(path, ReadOptions(all_runs=True))
    assert isinstance(stack.grid, Grid)
    return next(stack.read([0])), stack.grid
