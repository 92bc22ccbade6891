"""File-system helpers, and the type of a path argument."""

import os
import shutil
from pathlib import Path

type PathLike = str | os.PathLike[str]

_NETCDF_SIGNATURES = (b"\x89HDF", b"CDF")
_FREE_SPACE_PROBE_BYTES = 1 << 22


def is_netcdf(path: Path) -> bool:
    """Return whether the file `path` starts as NetCDF-3 or NetCDF-4 does."""
    with path.open("rb") as file:
        return file.read(4).startswith(_NETCDF_SIGNATURES)


def check_free_space(temporary_path: Path) -> None:
    """Raise the system's OSError if the file cannot grow, by appending zeros to it.

    HDF5 reports every failure alike, so this finds the cause of a failed write. It corrupts the
    file, which must be discarded.
    """
    with temporary_path.open("ab") as file:
        file.write(bytes(_FREE_SPACE_PROBE_BYTES))


def link_or_copy(source: str, target: str) -> None:
    """Create `target` as a hard link to `source`, or else as a copy of it."""
    try:
        os.link(source, target)
    except OSError:  # FAT and some network drives have no hard links.
        shutil.copy2(source, target)
