"""The metadata files of a Zarr store, read without importing zarr."""

import json
from pathlib import Path
from typing import Any


def is_zarr(path: Path) -> bool:
    """Return whether the directory `path` is a Zarr group, in format 2 or 3."""
    return any((path / marker).is_file() for marker in (".zgroup", "zarr.json"))


def is_zarr_array(path: Path) -> bool:
    """Return whether the directory `path` is a Zarr array, in format 2 or 3."""
    return "shape" in _read_array_metadata(path)


def read_root_attributes(store: Path) -> dict[str, Any]:
    """Return the global attributes, in Zarr format 2 or 3."""
    if (store / "zarr.json").is_file():
        return _read_json(store / "zarr.json").get("attributes", {})
    return _read_json(store / ".zattrs")


def read_array_shapes(store: Path) -> dict[str, list[int]]:
    """Return the shape of each top-level array, by name."""
    metadata = {entry.name: _read_array_metadata(entry) for entry in store.iterdir()}
    return {name: fields["shape"] for name, fields in metadata.items() if "shape" in fields}


def has_current_consolidated_metadata(store: Path) -> bool:
    """Return whether `.zmetadata` exists and agrees with the arrays' own metadata files.

    A writer that does not consolidate, such as xarray with `consolidated=False`, leaves it stale,
    and reading through it would then miss frames and variables. It is used whenever it is current,
    because zarr otherwise lists the directory and warns of every file that is not an array.
    """
    try:
        consolidated = _read_json(store / ".zmetadata").get("metadata", {})
        array_names = set(read_array_shapes(store))
        consolidated_names = {
            key.removesuffix("/.zarray")
            for key in consolidated
            if key.endswith("/.zarray") and key.count("/") == 1
        }
        if not consolidated or consolidated_names != array_names:
            return False
        keys = [f"{name}/{file}" for name in array_names for file in (".zarray", ".zattrs")]
        return all(
            consolidated.get(key, {}) == _read_json(store / key) for key in [".zattrs", *keys]
        )
    except ValueError:
        return False


def _read_array_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata of the directory `path`, in Zarr format 2 or 3."""
    return _read_json(path / ".zarray") or _read_json(path / "zarr.json")


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
