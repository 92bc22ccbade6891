"""Decide which variable is total AOT at 550 nm, and describe what any other variable is.

The descriptions, such as "at 865 nm", are stored in cubes as part of the `quantity` attribute, and
an append compares them. Their wording is therefore part of the file format.
"""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
import numpy.typing as npt

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option, format_list
from aerosolcast.sources.catalog import Product, load_products
from aerosolcast.sources.stack import NotAotError, ReadOptions, get_simulation_attrs

# An attribute that readers add to a variable: the wavelength, layer or species that its scalar
# coordinates restrict it to.
SELECTION_ATTR = "selection"

_AOT_TERM = r"ao[dt]|optical.?(?:depth|thickness)"
_AOT_PATTERN = re.compile(
    r"(?<![a-z])(ao[dt]|aodvis)(?![a-z])|aerosol.?optical.?(depth|thickness)|ao[dt]_?\d{3}"
    r"|^optical.(depth|thickness)|optical.thickness.due.to.\w*aerosol|od\d{3}[a-z]|exttau",
    re.IGNORECASE,
)
# The next three are matched against the result of `_normalise_words`.
_PATTERN_BY_COMPONENT = {
    "dust": r"dust|\bdu(aod|ext)|\bdaod",
    "sea salt": r"sea.?salt|\bss(aod|ext)",
    "sulphate": r"sul(ph|f)ate|so4|\bsu(aod|ext)",
    "nitrate": r"nitrate|no3|\bni(aod|ext)",
    "ammonium": r"ammoni|nh4|\bam(aod|ext)",
    "black carbon": r"black.?carbon|soot|\bbc(aod|ext)",
    "organic matter": r"organic|carbonaceous|\b(om|oc|soa)(aod|ext)",
    "smoke": r"smoke|biomass",
    "one species": r"\b(du|ss|su|ni|bc|oc|om|oa|pom|soa|bb|ash)\b|anthropogenic|h2o"
    r"|\b(so|vf[as])aod",
    "the stratosphere": r"stratospher|volcanic|\bsaod",
    "fine particles": r"\bfine|\bfm?aod|\blt 1|small.?(mode|particle)",
    "coarse particles": r"\bcoarse(?!n)|\bgt 1|large.?(mode|particle)",
    "absorption": r"absor|\baao[dt]|\babs\b|aodabs",
    "scattering": r"scattering|scatau",
    "one layer": r"\b(per|in|of|each|one|by) (\w+ ){0,3}(layer|model level)\b|\blayer (aod|op)",
}
_STATISTIC_PATTERN = re.compile(
    r"\b(std|stdev|stddev|sd|qa(?! mean)|qc|min|max|counts?|flags?|error|trend|ratio|diff)\b"
    r"|deviation|variance|uncertain|minimum|maximum|histogram|anomaly|number of|[aå]ngstr|exponent"
    r"|fraction|(?<!best )(?<!high )(?<!good )quality(?! (assured|controlled|filtered|screened))"
    r"|\bbias\b(?! (corrected|adjusted))|cloud optical"
)
_OTHER_FIELD_PATTERN = re.compile(
    r"wind|albedo|temperature|ozone|precip|cloud|ndvi|vapou?r|reflect|radian|humid|pressure"
    r"|\bpm (2|10)|concentration|coefficient|visibility|index"
)
_PHYSICAL_UNITS_PATTERN = re.compile(
    r"(?<![a-z])([kcmnuµμ]?[mg]|s|k|h?pa|w|mol|pp[mb]v?|du|met(er|re)s?|knots?|kelvin|deg\w*)"
    r"(?![a-z])"
)
_CANCELLING_UNITS_PATTERN = re.compile(r"(k?m\d?)(/\1| \1-1)")  # Such as m/m.
_CLAUSE_SEPARATOR_PATTERN = re.compile(r"[,;(]| with | where | after ")
# Its four groups match the numbers of `865 nm`, `0.86 micron`, `Optical_Depth_047` and `aod865`.
_WAVELENGTH_PATTERN = re.compile(
    rf"(?<![\d.])(\d{{3,5}}(?:\.\d+)?) ?-?n(?:m|anom)|(\d+\.\d+) ?(?:[uµμ]m|micro)"
    rf"|(?:{_AOT_TERM}|tau|\bod)(?:[_ -]?(?:at|land|ocean|mean))*[_ -]?"
    r"(?:(0[3-9]\d|0[._p]\d{2,3})|([3-9]\d\d|1[0-6]\d\d|2[12]\d\d))(?!\d|k?m(?![a-z])|x\d|deg)"
)
_WAVELENGTH_ATTR_PATTERN = re.compile(r"wavelength(_?(in_)?([nu]m|microns?))?", re.IGNORECASE)
# An AOT term with the word before and after it, or a wavelength.
_FILE_NAME_QUANTITY_PATTERN = re.compile(
    rf"(?:[a-z]+[-_ ]?)?(?:{_AOT_TERM})(?:[-_ ]?(?:[a-z]+(?![a-z\d])|\d{{3}}(?:nm)?(?![a-z\d])))?"
    r"|\d{3,4}nm",
    re.IGNORECASE,
)
_NANOMETRES_BY_CESM_BAND = {"aoduv": 350, "aodnir": 1000}
_MIN_NANOMETRES, _MAX_NANOMETRES = 540, 560  # The wavelengths that count as 550 nm.
_MAX_ATTR_LENGTH = 500  # Some producers list every input granule under `source`.

# How the descriptions of each kind begin.
_WAVELENGTH_PREFIX = "at "
_UNITS_PREFIX = "in "
_NOT_AOT_PREFIX = "not "
_UNSPECIFIED_COMPONENT_PREFIX = "one "


class _AotEvidence(IntEnum):
    """How strongly a variable's name and attributes indicate AOT."""

    NONE = 0
    MENTIONED = 1
    CATALOGUED = 2


def mentions_aot(text: str) -> bool:
    """Return whether `text` contains a term for aerosol optical thickness."""
    return bool(_AOT_PATTERN.search(text))


def is_550_nm(nanometres: float) -> bool:
    """Return whether a wavelength is within 10 nm of 550 nm."""
    return _MIN_NANOMETRES <= nanometres <= _MAX_NANOMETRES


def convert_to_nanometres(values: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
    """Return wavelengths in nanometres. Their magnitude shows if they are metres or micrometres.

    The result is empty for text, and for whole numbers below 100, which are band numbers.
    """
    if values.dtype.kind not in "fiu":
        return np.empty(0)
    wavelengths = np.ravel(values).astype(float)
    max_wavelength = wavelengths.max()
    if max_wavelength < 100 and not (wavelengths % 1).any():
        return np.empty(0)
    if max_wavelength < 1e-3:
        nanometres_per_unit = 1e9
    elif max_wavelength < 100:
        nanometres_per_unit = 1e3
    else:
        nanometres_per_unit = 1
    return np.round(wavelengths * nanometres_per_unit, 2)


def make_unidentified_error() -> NotAotError:
    """Return the error for a file of numbers that nothing identifies as AOT."""
    return NotAotError(
        "nothing in its name or tags identifies it as AOT.",
        remedy=t"If it is AOT, give {Option('product', 'generic')}, or a product that "
        t"`aerosolcast catalog` lists.",
    )


def describe_other_quantity(name: str, attrs: Mapping[str, Any]) -> str:
    """Return how a variable differs from total AOT at 550 nm, or "" if nothing says that it does.

    The forms are "at 865 nm", "dust alone", "in m s-1", "not AOT (wind)" and
    "not AOT itself (deviation)".
    """
    if SELECTION_ATTR in attrs:
        return str(attrs[SELECTION_ATTR])
    if difference := _describe_units(attrs) or _describe_wavelength_attr(attrs):
        return difference
    if _is_catalogued(name):
        return ""
    labels = _list_labels(name, attrs)
    for index, label in enumerate(labels):
        if difference := _describe_label(label, is_variable_name=index == 0):
            return difference
    if any(map(mentions_aot, labels)):
        return ""
    other_field = _OTHER_FIELD_PATTERN.search(_normalise_words(" ".join(labels)))
    return f"not AOT ({other_field[0]})" if other_field else ""


def find_quantity_in_file_name(file_name: str) -> str:
    """Return the words of a file name that specify another wavelength or a component, or "".

    Only the words next to "AOD" count, because others may name a location or a study.
    """
    match = _FILE_NAME_QUANTITY_PATTERN.search(file_name)
    if match is None:
        return ""
    difference = describe_other_quantity(match[0], {})
    if not difference or difference.startswith((_UNSPECIFIED_COMPONENT_PREFIX, _NOT_AOT_PREFIX)):
        return ""
    return match[0]


def choose_variable(
    candidates: Mapping[str, Mapping[str, Any]], product: Product, options: ReadOptions
) -> str:
    """Return the name of the variable that is total AOT at 550 nm.

    Another quantity is chosen only if the user or the product file names it.

    Args:
        candidates: The attributes of each variable, by name.
        product: The file's product, whose `variables` take precedence.
        options: `options.variable` overrides the choice.

    Raises:
        NotAotError: If no variable qualifies.
        InputError: If several do, or if `options.variable` is not among them.
    """
    if options.variable:
        return _find_requested_variable(candidates, options.variable)
    product_variables = [name for name in product.variables if name in candidates]
    if len(product_variables) == 1 and SELECTION_ATTR not in candidates[product_variables[0]]:
        return product_variables[0]

    differences = {name: describe_other_quantity(name, attrs) for name, attrs in candidates.items()}
    evidence_by_name = {
        name: _score_aot_evidence(name, attrs)
        for name, attrs in candidates.items()
        if not differences[name]
    }
    best_evidence = max(evidence_by_name.values(), default=_AotEvidence.NONE)
    best_names = [name for name, evidence in evidence_by_name.items() if evidence == best_evidence]
    is_declared_aot = len(candidates) == 1 and (options.product or options.scale)
    if len(best_names) == 1 and (best_evidence or is_declared_aot):
        return best_names[0]
    if best_evidence:
        raise InputError(
            f"several variables could be AOT: {format_list(best_names)}.",
            remedy=t"Choose one with {Option('variable')}.",
        )
    raise _make_no_total_aot_error(candidates, differences)


def reject_other_quantity(
    name: str, attrs: Mapping[str, Any], product: Product, options: ReadOptions
) -> None:
    """Raise `NotAotError` if a file's only field is another quantity that nobody asked for."""
    difference = describe_other_quantity(name, attrs)
    if difference and not (options.variable or name in product.variables):
        raise _make_other_quantity_error(f"{name or 'its band'} is {difference}", name or "band")


def build_stack_attrs(
    name: str, attrs: Mapping[str, Any], file_attrs: Mapping[str, Any], product: Product
) -> dict[str, Any]:
    """Return a stack's attributes: the file's credits, and its `quantity` unless it is total AOT.

    Args:
        name: The variable's name.
        attrs: The variable's attributes.
        file_attrs: The file's global attributes.
        product: The file's product, whose title stands in for a missing or overlong `source`.
    """
    all_attrs = {**attrs, **file_attrs}
    if "acknowledgement" in all_attrs:  # Station files credit their investigators here.
        all_attrs.setdefault("references", all_attrs["acknowledgement"])
    stack_attrs: dict[str, Any] = get_simulation_attrs(all_attrs)
    is_simulated = bool(stack_attrs)
    if not is_simulated:
        for key in all_attrs.keys() & {"source", "references"}:
            credit = str(all_attrs[key])
            if len(credit) <= _MAX_ATTR_LENGTH or not product.title:
                stack_attrs[key] = credit
    if difference := describe_other_quantity(name, attrs):
        quantity = _format_quantity(name, attrs, difference)
        source = stack_attrs.get("source", product.title)
        stack_attrs["quantity"] = quantity
        stack_attrs["source"] = f"{quantity}; {source}" if source else quantity
    return stack_attrs


def _format_quantity(name: str, attrs: Mapping[str, Any], difference: str) -> str:
    """Return the `quantity` attribute, such as "AOT at 865 nm (aod865)"."""
    is_other_field = difference.startswith((_UNITS_PREFIX, _NOT_AOT_PREFIX))
    if is_other_field or not _score_aot_evidence(name, attrs):
        return f"{attrs.get('long_name', name)}, {difference} ({name})"
    if difference.startswith(_WAVELENGTH_PREFIX):
        return f"AOT {difference} ({name})"
    return f"AOT of {difference} ({name})"


def _find_requested_variable(candidates: Mapping[str, Any], requested_name: str) -> str:
    """Return the candidate named `requested_name`, in any letter case if none is exact."""
    if requested_name in candidates:
        return requested_name
    for name in candidates:
        if name.lower() == requested_name.lower():
            return name
    raise InputError(
        f"no variable {requested_name!r}.",
        remedy=t"Give {Option('variable')} one of: {format_list(candidates)}.",
    )


def _make_no_total_aot_error(
    candidates: Mapping[str, Mapping[str, Any]], differences: Mapping[str, str]
) -> NotAotError:
    """Return an error that offers the AOT-related variables, or else lists all of them."""
    related_names = [
        name
        for name, attrs in candidates.items()
        if differences[name] and _score_aot_evidence(name, attrs)
    ]
    if related_names:
        detail = format_list(f"{name} is {differences[name]}" for name in related_names)
        return _make_other_quantity_error(detail, related_names[0])
    labels = [f"{name} ({differences[name]})" if differences[name] else name for name in candidates]
    return NotAotError(
        "no variable is marked as AOT.",
        remedy=t"If one is AOT, name it with {Option('variable')}: {format_list(labels)}.",
    )


def _make_other_quantity_error(detail: str, suggested_name: str) -> NotAotError:
    return NotAotError(
        f"it holds no total AOT at 550 nm: {detail}.",
        remedy=t"To use that quantity, name it: {Option('variable', suggested_name)}.",
    )


def _describe_units(attrs: Mapping[str, Any]) -> str:
    """Return "in UNITS" if the units are physical, as those of AOT are not, else ""."""
    units = str(attrs.get("units", "")).lower()
    if _PHYSICAL_UNITS_PATTERN.search(units) and not _CANCELLING_UNITS_PATTERN.fullmatch(units):
        return f"in {attrs['units']}"
    return ""


def _describe_wavelength_attr(attrs: Mapping[str, Any]) -> str:
    """Return "at N nm" if an attribute states a wavelength other than 550 nm, else ""."""
    keys = [key for key in attrs if _WAVELENGTH_ATTR_PATTERN.fullmatch(str(key))]
    if keys and (number := re.search(r"\d[\d.]*(e-\d+)?", str(attrs[keys[0]]))):
        for wavelength in convert_to_nanometres(np.array(float(number[0]))):
            if not is_550_nm(wavelength):
                return f"at {wavelength:g} nm"
    return ""


def _describe_label(label: str, *, is_variable_name: bool) -> str:
    """Return the component, statistic or other wavelength that a name or description states."""
    words = _normalise_words(label)
    components = [
        component
        for component, pattern in _PATTERN_BY_COMPONENT.items()
        if re.search(pattern, words)
    ]
    is_sum_of_components = len(components) > 1 and re.search(r"total|sum\b", words)
    if components and not is_sum_of_components:
        return f"{components[0]} alone"

    # A description may go on to give its method: "AOD at 550 nm, cloud fraction < 0.8".
    subject = label if is_variable_name else _CLAUSE_SEPARATOR_PATTERN.split(label)[0]
    if statistic := _STATISTIC_PATTERN.search(_normalise_words(subject)):
        return f"not AOT itself ({statistic[0]})"

    wavelengths = _find_wavelengths(label)
    if wavelengths and not any(map(is_550_nm, wavelengths)):
        return f"at {wavelengths[0]:g} nm"
    return ""


def _score_aot_evidence(name: str, attrs: Mapping[str, Any]) -> _AotEvidence:
    if _is_catalogued(name):
        return _AotEvidence.CATALOGUED
    if any(map(mentions_aot, _list_labels(name, attrs))):
        return _AotEvidence.MENTIONED
    return _AotEvidence.NONE


def _is_catalogued(name: str) -> bool:
    """Return whether `name` is a product's AOT variable, alone or after a collection's name.

    Giovanni and Earth Engine add that prefix. A collection's name contains a digit.
    """
    for product in load_products().values():
        for variable in product.variables:
            if name == variable:
                return True
            if name.endswith(f"_{variable}") and re.search(r"\d", name.removesuffix(variable)):
                return True
    return False


def _list_labels(name: str, attrs: Mapping[str, Any]) -> list[str]:
    """Return a variable's name, then any standard name and description."""
    keys = ("standard_name", "long_name" if "long_name" in attrs else "description")
    return [name, *(str(attrs[key])[:_MAX_ATTR_LENGTH] for key in keys if key in attrs)]


def _normalise_words(text: str) -> str:
    """Return `FineModeAOD_550` as `fine mode aod 550`. Formulas such as so4 stay whole."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[A-Za-z]{2})|(?<=lt|gt|pm|PM)(?=\d)", " ", text)
    text = re.sub(r"(?i)(?<=[a-z])(?=\d{3})|(?<=\baod)(?=(bc|pom|soa|ss)\b)", " ", text)
    return re.sub(r"[\W_]+", " ", text).lower()


def _find_wavelengths(text: str) -> list[float]:
    """Return the wavelengths that `text` mentions, in nanometres."""
    text = text.lower()
    wavelengths: list[float] = [
        nanometres for band, nanometres in _NANOMETRES_BY_CESM_BAND.items() if band in text
    ]
    for nanometres, micrometres, decimals, unitless in _WAVELENGTH_PATTERN.findall(text):
        if decimals:  # "047" and "0p47" are 0.47 µm.
            micrometres = "0." + re.sub(r"^0[._p]?", "", decimals)
        if micrometres:
            wavelengths.append(round(float(micrometres) * 1000))
        else:
            wavelengths.append(float(nanometres or unitless))
    return wavelengths
