"""Keeps the files and subgroups that a user has put inside a Zarr store that aerosolcast wrote."""

import shutil
from pathlib import Path

from aerosolcast.core.files import link_or_copy
from aerosolcast.core.zarr_metadata import is_zarr_array


def copy_extra_entries(old_store: Path, new_store: Path) -> None:
    """Give `new_store` each entry of `old_store` that is neither an array nor root metadata."""
    for entry in old_store.iterdir():
        target = new_store / entry.name
        if entry.name == "zarr.json" or target.exists() or is_zarr_array(entry):
            continue
        if entry.is_symlink() or entry.is_file():
            shutil.copy2(entry, target, follow_symlinks=False)
        else:
            shutil.copytree(entry, target, symlinks=True, copy_function=link_or_copy)
    has_subgroups = any(new_store.glob("*/.zgroup"))
    if has_subgroups:  # The consolidated metadata must list them too.
        import zarr

        zarr.consolidate_metadata(new_store)
