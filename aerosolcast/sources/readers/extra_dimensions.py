"""Classify dimensions other than space and time: wavelengths, vertical layers and species."""

import re

import numpy as np

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.readers.containers import Container, Variable
from aerosolcast.sources.readers.quantities import convert_to_nanometres, is_550_nm

_VERTICAL_PATTERN = re.compile(
    r"\w*lev(el)?s?|\w*lay(er)?s?|height|alt(itude)?|z|sigma|eta|bottom_top|isobaric\w*"
)
_SPECTRAL_PATTERN = re.compile(r"wave|lambda|spectr|^wv?l|^wvn")
_SPECIES_PATTERN = re.compile(r"species|component|aerosol_?type|tracer|(size_?)?bins?$|^modes?$")
_R_BAND_DIMS = ("z", "layer")  # R's raster packages use these names for any stack of bands.
_WHOLE_COLUMN_LEVELS = ("surface", "entireAtmosphere")  # GRIB's level types for a column total.


def find_550_nm_index(container: Container, dim: str, size: int) -> int:
    """Return the index to select along an extra dimension: that of 550 nm, or the only one.

    Raises:
        InputError: If the dimension has several entries and none is 550 nm.
    """
    if size == 1:
        return 0
    coordinate = container.variables.get(dim)
    if _is_vertical(dim, coordinate) or _is_species(dim):
        raise InputError(
            f"its dimension {dim!r} splits it into {size} layers or components, and AOT is their "
            "sum.",
            remedy=f"Sum them first, for instance with xarray's `.sum({dim!r}, min_count={size}, "
            "keep_attrs=True)`.",
        )
    wavelengths = convert_to_nanometres(coordinate.read_decoded()) if coordinate else np.empty(0)
    if any(map(is_550_nm, wavelengths)):
        return int(np.abs(wavelengths - 550).argmin())
    if wavelengths.size and _is_spectral(dim, coordinate):
        raise InputError(
            f"its dimension {dim!r} has no 550 nm.",
            remedy=t"Interpolate to 550 nm first, or select one wavelength and name the variable "
            t"with {Option('variable')}.",
        )
    raise InputError(
        f"its dimension {dim!r}, of size {size}, is not time, latitude or longitude.",
        remedy="Reduce it first: sum layers or components, average an ensemble, or select one "
        "alternative.",
    )


def is_component_dimension(container: Container, dim: str) -> bool:
    """Return whether `dim` holds layers, wavelengths or species, and so is not undated time."""
    coordinate = container.variables.get(dim)
    is_vertical = dim.lower() not in _R_BAND_DIMS and _is_vertical(dim, coordinate)
    return is_vertical or _is_spectral(dim, coordinate) or _is_species(dim)


def describe_coordinate_selection(container: Container, data: Variable) -> str:
    """Return the wavelength, layer or species that a single-valued coordinate restricts `data` to.

    The result has the forms of `describe_other_quantity`, and is "" if nothing restricts it.
    """
    coordinate_names = str(data.attrs.get("coordinates", "")).split()
    description = f"{data.attrs.get('long_name')} {data.attrs.get('standard_name')}".lower()
    is_column = re.search("column|atmosphere_optical", description)
    for name in (*data.dims, *coordinate_names):
        coordinate = container.variables.get(name)
        if coordinate is None or coordinate.shape not in ((), (1,)):
            continue
        if not set(coordinate.dims) <= set(data.dims):
            continue
        if _is_spectral(name, coordinate):
            wavelengths = convert_to_nanometres(coordinate.read_decoded())
            if wavelengths.size and not is_550_nm(wavelengths[0]):
                return f"at {wavelengths[0]:g} nm"
        elif _is_vertical(name, coordinate) and not is_column:
            level = coordinate.read_decoded().item()
            # Writers that require a level give a column total a dimension with the level 0 or 1.
            is_placeholder = coordinate.dims and (level in (0, 1) or "total" in description)
            if not is_placeholder:
                return f"one layer alone ({name} = {level})"
        elif _is_species(name):
            species = coordinate.read().item()
            if not re.match("(?i)total|all", str(species)):
                return f"one part alone ({name} = {species})"
    return ""


def _is_vertical(name: str, coordinate: Variable | None) -> bool:
    is_whole_column = coordinate and not coordinate.dims and name in _WHOLE_COLUMN_LEVELS
    if is_whole_column or _is_spectral(name, coordinate):
        return False
    attrs = coordinate.attrs if coordinate else {}
    if attrs.get("axis") == "Z" or "positive" in attrs or attrs.get("units") in ("hPa", "Pa"):
        return True
    return bool(_VERTICAL_PATTERN.fullmatch(name.lower()))


def _is_spectral(name: str, coordinate: Variable | None) -> bool:
    attrs = coordinate.attrs if coordinate else {}
    description = f"{name} {attrs.get('standard_name', '')} {attrs.get('long_name', '')}".lower()
    if _SPECTRAL_PATTERN.search(description):
        return True
    return attrs.get("units") in ("nm", "um", "micron", "µm")


def _is_species(name: str) -> bool:
    return bool(_SPECIES_PATTERN.search(name.lower()))
