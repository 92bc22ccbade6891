"""A mock of NOAA's GEFS-Aerosols bucket, with GRIB files, their indexes and Range requests."""

import re
from itertools import accumulate
from typing import NamedTuple

from tests.sample_files import encode_gefs_message
from tests.workflows.mock_server import MockServer, Response


class GribField(NamedTuple):
    """The codes of a GRIB message. The wavelengths are in nanometres."""

    parameter: int
    species: int
    min_wavelength: int
    max_wavelength: int


PARAMETER_NAMES = {102: "AOTK", 112: "SCTAOTK"}
SPECIES_NAMES = {62000: "Total aerosol", 62001: "Dust dry"}
TOTAL_AOT_440_NM = GribField(102, 62000, 430, 450)
TOTAL_AOT_550_NM = GribField(102, 62000, 545, 565)
SCATTERING_AOT_550_NM = GribField(112, 62000, 545, 565)
DUST_AOT_550_NM = GribField(102, 62001, 545, 565)
OTHER_FIELD_VALUE = 9.0
FILE_PATH = re.compile(
    r"/gefs\.(?P<day>\d{8})/00/chem/pgrb2ap25/"
    r"gefs\.chem\.t00z\.a2d_0p25\.f(?P<hour>\d{3})\.grib2(?P<index_suffix>\.idx)?"
)


def compute_served_aot(day, lead_hours):
    """Return a value that identifies the run's day of the month and the lead time."""
    day_of_month = int(str(day)[-2:])
    return day_of_month / 100 + lead_hours / 1000


class GefsServer(MockServer):
    """Serves one file for each (day, lead_hours), where a day is written as YYYYMMDD.

    `queued_responses[day, lead_hours]` holds functions of the correct response and the whole file,
    each of which returns the response to send instead.

    Attributes:
        latest_published: The (day, lead_hours) of the last file that exists.
        missing_days: Earlier days that have no run.
        fields: The messages of every file, in order.
    """

    def __init__(self):
        super().__init__()
        self.latest_published = ("20250110", 120)
        self.missing_days = []
        self.fields = [TOTAL_AOT_440_NM, TOTAL_AOT_550_NM, SCATTERING_AOT_550_NM, DUST_AOT_550_NM]

    @property
    def requested_files(self):
        """The sorted (day, lead_hours) of every request for a GRIB file."""
        matches = [FILE_PATH.fullmatch(request.path) for request in self.requests]
        return sorted(
            (match["day"], int(match["hour"])) for match in matches if not match["index_suffix"]
        )

    def encode_messages(self, day, lead_hours):
        aot = compute_served_aot(day, lead_hours)
        return [
            encode_gefs_message(aot if field == TOTAL_AOT_550_NM else OTHER_FIELD_VALUE, *field)
            for field in self.fields
        ]

    def build_response(self, request):
        match = FILE_PATH.fullmatch(request.path)
        day, lead_hours = match["day"], int(match["hour"])
        if (day, lead_hours) > self.latest_published or day in self.missing_days:
            return Response(b"<Error><Code>NoSuchKey</Code></Error>", 404)
        messages = self.encode_messages(day, lead_hours)
        if match["index_suffix"]:
            return Response(self._format_index(day, lead_hours, messages).encode())

        file_content = b"".join(messages)
        response = _build_range_response(file_content, request.headers["Range"])
        if alter_response := self.pop_queued_response((day, lead_hours)):
            return alter_response(response, file_content)
        return response

    def _format_index(self, day, lead_hours, messages):
        step = f"{lead_hours} hour fcst" if lead_hours else "anl"
        offsets = accumulate(map(len, messages), initial=0)
        lines = []
        for number, (offset, field) in enumerate(zip(offsets, self.fields, strict=False), 1):
            parameter = PARAMETER_NAMES.get(field.parameter, "PMTF")
            species = SPECIES_NAMES.get(field.species, "Other")
            wavelengths = f">={field.min_wavelength / 1e9:g},<={field.max_wavelength / 1e9:g}"
            lines.append(
                f"{number}:{offset}:d={day}00:{parameter}:entire atmosphere:{step}:"
                f"aerosol={species}:aerosol_size <2e-05:aerosol_wavelength {wavelengths}\n"
            )
        index = "".join(lines)
        if day < "2025":  # Older indexes differ in letter case.
            return index.replace("aerosol:", "Aerosol:")
        return index


def _build_range_response(file_content, range_header):
    first_text, last_text = re.fullmatch(r"bytes=(\d+)-(\d*)", range_header).groups()
    first_byte = int(first_text)
    last_byte = int(last_text) if last_text else len(file_content) - 1
    headers = {"Content-Range": f"bytes {first_byte}-{last_byte}/{len(file_content)}"}
    return Response(file_content[first_byte : last_byte + 1], 206, headers)
