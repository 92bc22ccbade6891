"""Read GRIB from CAMS and GEFS-Aerosols. GDAL decodes it, but names few of the aerosol fields."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from aerosolcast.core.calendar import DateArray
from aerosolcast.sources.catalog import Product, identify_product, load_products
from aerosolcast.sources.readers.dates import TIMESTAMP_DTYPE
from aerosolcast.sources.readers.georeferencing import georeference_from_transform
from aerosolcast.sources.readers.packing import Packing
from aerosolcast.sources.readers.quantities import build_stack_attrs, choose_variable, is_550_nm
from aerosolcast.sources.readers.raster_bands import BandReader, Tile, open_raster, read_file_tail
from aerosolcast.sources.stack import ReadOptions, Stack, check_size

_MESSAGES_PER_BLOCK = 256  # Read together, because GDAL indexes every message at each opening.
_END_MARKER = b"7777"
_PADDING_BYTES = b"\0\r\n\x03"  # These may follow the last message: ECMWF pads with zeros.
# Offsets from the start of a message: of its edition, and by edition, of its originating centre.
_EDITION_OCTET = 7
_CENTRE_OCTETS = {1: slice(12, 13), 2: slice(21, 23)}
_PRODUCT_BY_CENTRE = {7: "gefs-aerosols", 98: "cams"}  # WMO's common code table C-11.
# ECMWF's parameter table 210.
_CAMS_NAME_BY_PARAMETER = {
    207: "aod550",
    208: "ssaod550",
    209: "duaod550",
    210: "omaod550",
    211: "bcaod550",
    212: "suaod550",
    213: "aod469",
    214: "aod670",
    215: "aod865",
    216: "aod1240",
    250: "niaod550",
    251: "amaod550",
}
# How GDAL describes an unnamed parameter of that table, in GRIB 1 and in GRIB 2.
_CAMS_PARAMETER_PATTERN = re.compile(
    r"var(\d+) of table 210 of center ECMWF|192, cat 210, subcat (\d+)"
)
# WMO's code table 4.233, as the prefixes of CAMS's variable names.
_PREFIX_BY_AEROSOL_TYPE = {
    62000: "",
    62001: "du",
    62003: "am",
    62004: "ni",
    62006: "su",
    62008: "ss",
    62009: "bc",
    62010: "om",
}
_UNKNOWN_SPECIES_PREFIX = "species"
# GRIB 2's product definition templates for optical properties of aerosol, and indices into their
# values. Each wavelength limit is a decimal scale factor followed by a scaled value in metres.
_OPTICAL_TEMPLATES = ("48", "49")
_AEROSOL_TYPE_INDEX = 2
_WAVELENGTH_LIMIT_SLICES = (slice(9, 11), slice(11, 13))


def scan_grib(path: Path, options: ReadOptions) -> Stack:
    """Return the stack of a GRIB file's AOT messages, with the reference time of each."""
    with open_raster(path, "GRIB") as raster:
        _check_end_marker(path)
        check_size(raster.height, raster.width, raster.count)
        tags_by_band = {band: raster.tags(band) for band in raster.indexes}
        name_by_band = {band: _derive_field_name(tags) for band, tags in tags_by_band.items()}
        candidates = {
            name: _build_field_attrs(name, tags_by_band[band])
            for band, name in name_by_band.items()
        }
        variable = choose_variable(candidates, options.product or Product(), options)
        band_numbers = [band for band, name in name_by_band.items() if name == variable]
        product = (
            options.product
            or _identify_producer(path)
            or identify_product([path.name])
            or Product()
        )
        georeference = georeference_from_transform(
            raster.height, raster.width, raster.transform, raster.crs
        )
        packing = Packing.from_attrs({"_FillValue": raster.nodata}, product, options)
        packings = [packing] * len(band_numbers)
        reader = BandReader.from_raster(
            raster, [Tile(path)], raster.shape, band_numbers, packings, georeference
        )

    frame_tags = [tags_by_band[band] for band in band_numbers]
    attrs = build_stack_attrs(variable, candidates[variable], {}, product)
    if "quantity" in attrs and not options.product:
        product = Product(citation=product.citation)
    return Stack(
        name=str(path),
        product=product,
        grid=georeference.grid,
        timestamps=_parse_times(frame_tags, "GRIB_VALID_TIME"),
        cadence=None,
        reader=reader,
        variable=variable,
        attrs=attrs,
        reference_times=_parse_times(frame_tags, "GRIB_REF_TIME"),
        block_ids=np.arange(len(band_numbers)) // _MESSAGES_PER_BLOCK,
    )


def _parse_times(frame_tags: Sequence[Mapping[str, str]], key: str) -> DateArray:
    """Return each frame's tag `key`, which starts with the seconds since 1970, as a time."""
    return np.array([int(tags[key].split()[0]) for tags in frame_tags]).astype(TIMESTAMP_DTYPE)


def _derive_field_name(tags: Mapping[str, str]) -> str:
    """Return the name that a message's field would have in CAMS's NetCDF files."""
    element = tags["GRIB_ELEMENT"]
    if match := _CAMS_PARAMETER_PATTERN.search(f"{element} {tags['GRIB_COMMENT']}"):
        parameter = int(match[1] or match[2])
        return _CAMS_NAME_BY_PARAMETER.get(parameter, f"var{parameter}")
    if "AOD" in element:  # GDAL names the fields of table 210 in GRIB 1, in upper case.
        return element.lower()
    if element != "AOTK":
        return element
    if tags.get("GRIB_PDS_PDTN") not in _OPTICAL_TEMPLATES:
        return "aod"

    template = [int(value) for value in tags["GRIB_PDS_TEMPLATE_ASSEMBLED_VALUES"].split()]
    aerosol_type = template[_AEROSOL_TYPE_INDEX]
    prefix = _PREFIX_BY_AEROSOL_TYPE.get(aerosol_type, f"{_UNKNOWN_SPECIES_PREFIX}{aerosol_type}_")
    return f"{prefix}aod{_compute_wavelength(template)}"


def _compute_wavelength(template: list[int]) -> int:
    """Return the middle of a template's wavelength range in nm, or 550 if near that or unstated."""
    limits = []
    for limit_slice in _WAVELENGTH_LIMIT_SLICES:
        scale_factor, scaled_value = template[limit_slice]
        if scaled_value > 0:
            limits.append(scaled_value * 10.0 ** (9 - scale_factor))
    if not limits:
        return 550
    nanometres = round(sum(limits) / len(limits))
    return 550 if is_550_nm(nanometres) else nanometres


def _build_field_attrs(name: str, tags: Mapping[str, str]) -> dict[str, str]:
    """Return the CF attributes that `choose_variable` needs in addition to `name`."""
    if "aod" not in name:
        return {
            "long_name": tags["GRIB_COMMENT"].partition(" [")[0],
            "units": tags["GRIB_UNIT"].strip("[]"),
        }
    if name.startswith(_UNKNOWN_SPECIES_PREFIX):
        return {"long_name": "AOD of one species"}
    return {}


def _identify_producer(path: Path) -> Product | None:
    """Return the product of the first message's originating centre, if it is a known one.

    The centre is read from the message header, because GDAL does not report it for GRIB 1.
    """
    with path.open("rb") as file:
        header = file.read(_CENTRE_OCTETS[2].stop)
    edition = header[_EDITION_OCTET]
    centre = int.from_bytes(header[_CENTRE_OCTETS.get(edition, slice(0))])
    if centre not in _PRODUCT_BY_CENTRE:
        return None
    return load_products()[_PRODUCT_BY_CENTRE[centre]]


def _check_end_marker(path: Path) -> None:
    """Raise `EOFError` if the last message is truncated, which GDAL would silently skip."""
    if not read_file_tail(path).rstrip(_PADDING_BYTES).endswith(_END_MARKER):
        raise EOFError("the file is cut short")
