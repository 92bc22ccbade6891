"""Classify the variables and dimensions of a time series dataset, by name and CF attributes."""

import re

from aerosolcast.sources.readers.containers import Container, Variable

# A dimension that is neither time nor sites: a level, a wavelength, a member, a lead or bounds.
NON_SITE_DIMENSION = re.compile(
    r"lev(el)?s?|.*(layer|wave|lambda|spectr|channel|pressure).*|p?lev|band|height|alt(itude)?"
    r"|member|realization|quantile|lead(_?time)?|step|forecast_period|bnds|nv"
)

# These two match a name, a `standard_name` or `units`.
_LATITUDE = re.compile(r"((site|station|nav)_?)?lat(itude)?s?(_?\d?d?)|degrees?_?n(orth)?")
_LONGITUDE = re.compile(r"((site|station|nav)_?)?lon(g|gitude)?s?(_?\d?d?)|degrees?_?e(ast)?")
_TIME_NAME = re.compile(r"(valid_?|date_?)?time|dates?|t")
_GIOVANNI_DATE_VARIABLES = ("dataday", "datamonth")


def find_latitude(container: Container) -> Variable | None:
    """Return the variable that holds latitudes, or None."""
    return _find_coordinate(container, _LATITUDE, "y")


def find_longitude(container: Container) -> Variable | None:
    """Return the variable that holds longitudes, or None."""
    return _find_coordinate(container, _LONGITUDE, "x")


def is_position_variable(name: str, variable: Variable) -> bool:
    """Return whether a variable holds latitudes or longitudes."""
    return any(
        _LATITUDE.fullmatch(descriptor) or _LONGITUDE.fullmatch(descriptor)
        for descriptor in _get_descriptors(name, variable)
    )


def is_time_variable(name: str, variable: Variable) -> bool:
    """Return whether a variable holds times, by its units, its names or its data type."""
    if " since " in str(variable.attrs.get("units")):
        return True
    standard_name = str(variable.attrs.get("standard_name", ""))
    if _TIME_NAME.fullmatch(str(name).lower()) or _TIME_NAME.fullmatch(standard_name.lower()):
        return True
    is_dimension_coordinate = variable.dims == (name,)
    return is_dimension_coordinate and variable.read((slice(1),)).dtype.kind == "M"


def is_auxiliary_variable(name: str, variable: Variable) -> bool:
    """Return whether a variable is a coordinate, bounds or an index, and so cannot be AOT."""
    return (
        name in variable.dims
        or is_time_variable(name, variable)
        or name.endswith(("_bnds", "_bounds"))
        or name in _GIOVANNI_DATE_VARIABLES
        or "instance_dimension" in variable.attrs
        or "cf_role" in variable.attrs
        or is_position_variable(name, variable)
    )


def _get_descriptors(name: str, variable: Variable) -> list[str]:
    """Return a variable's name, `standard_name` and `units`, in lower case."""
    descriptors = (name, variable.attrs.get("standard_name", ""), variable.attrs.get("units", ""))
    return [str(descriptor).lower() for descriptor in descriptors]


def _find_coordinate(
    container: Container, pattern: re.Pattern[str], axis_name: str
) -> Variable | None:
    """Return the first variable that matches `pattern`, or `axis_name` in a geographic CRS."""
    variables = container.variables
    for name, variable in variables.items():
        if any(map(pattern.fullmatch, _get_descriptors(name, variable))):
            return variable
    is_geographic = any(
        variable.attrs.get("grid_mapping_name") == "latitude_longitude"
        for variable in variables.values()
    )
    return variables.get(axis_name) if is_geographic else None
