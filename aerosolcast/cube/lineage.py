"""The lineage of a dataset: its source files, and the attributes that results inherit from it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT, CRS

INHERITED_ATTRIBUTES = ("product", "quantity", "saturation", "simulated", "source", "references")

_CREDIT_SEPARATORS = {"references": "\n", "source": "; "}
_AOT_VARIABLES = frozenset((AOT, *layout.QUANTILE_VARIABLES, layout.OBSERVED, layout.NORMAL))


def get_source_paths(*objects: xr.Dataset | xr.DataArray | None) -> list[Path]:
    """Return the distinct absolute paths that the encodings of `objects` name, in order."""
    sources = [source for data in objects if data is not None for source in _iter_sources(data)]
    # A cube can have thousands of sources, so existing `Path` objects are not parsed again.
    paths = (
        source if isinstance(source, Path) else Path(source) for source in dict.fromkeys(sources)
    )
    return list(dict.fromkeys(path.absolute() for path in paths))


def _iter_sources(data: xr.Dataset | xr.DataArray) -> Iterator[Any]:
    """Yield the paths that `set_source_paths` recorded, or else those that xarray did."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    for encoding in (data.encoding, *(variable.encoding for variable in variables.values())):
        if "sources" in encoding:
            yield from encoding["sources"]
        elif "source" in encoding:
            yield encoding["source"]


def set_source_paths(data: xr.Dataset, sources: list[Path]) -> xr.Dataset:
    """Return a copy of `data` whose encoding names `sources`.

    The paths and the inherited attributes are also recorded on the CRS coordinate, which survives
    arithmetic and the selection of one variable.
    """
    data = data.copy()
    data.encoding = {"sources": list(dict.fromkeys(sources))}
    keys = ("cadence", *INHERITED_ATTRIBUTES)
    attrs = {key: data.attrs[key] for key in keys if key in data.attrs}
    data.variables[CRS].encoding = {**data.encoding, "attrs": attrs}
    return data


def get_recorded_attributes(data: xr.Dataset) -> dict[str, Any]:
    """Return the attributes that `set_source_paths` recorded on the CRS coordinate, if any."""
    if CRS not in data.variables:
        return {}
    return data.variables[CRS].encoding.get("attrs", {})


def inherit_lineage(result: xr.Dataset, *origins: xr.Dataset) -> xr.Dataset:
    """Return `result` with the source paths of all `origins` and the attributes of the first."""
    origin_attrs = origins[0].attrs
    attrs = {key: origin_attrs[key] for key in INHERITED_ATTRIBUTES if key in origin_attrs}
    result = result.assign_attrs(attrs)
    label_quantity(result)
    return set_source_paths(result, get_source_paths(*origins))


def label_quantity(data: xr.Dataset) -> None:
    """Name the `quantity` attribute on each AOT variable, in place.

    The attribute is set only if the values are not total AOT at 550 nm. The standard name is then
    removed, so that no reader mistakes them for it.
    """
    quantity = data.attrs.get("quantity")
    if not quantity:
        return
    for name in _AOT_VARIABLES & data.keys():
        attrs = data.variables[name].attrs
        attrs.pop("standard_name", None)
        long_name = attrs.get("long_name", name)
        if quantity in long_name:
            continue
        is_default = long_name == layout.AOT_ATTRS["long_name"]
        attrs["long_name"] = quantity if is_default else f"{long_name} ({quantity})"


def merge_credits(space: layout.Space, *attribute_sets: Mapping[str, Any]) -> dict[str, str]:
    """Return the combined `references`, and for sites also the combined `source`."""
    keys = ["references"] if isinstance(space, Grid) else ["references", "source"]
    return join_credits(keys, *attribute_sets)


def join_credits(keys: Iterable[str], *attribute_sets: Mapping[str, Any]) -> dict[str, str]:
    """Return, for each of `keys` that is set, the distinct entries of all sets as one text."""
    joined = {}
    for key in keys:
        separator = _CREDIT_SEPARATORS[key]
        entries = [
            entry for attrs in attribute_sets for entry in str(attrs.get(key, "")).split(separator)
        ]
        if text := separator.join(dict.fromkeys(filter(None, entries))):
            joined[key] = text
    return joined
