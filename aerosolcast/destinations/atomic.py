"""Atomic replacement of a file or directory. Only `Destination` may use it."""

import ctypes
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aerosolcast.core.errors import OutputError

_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # Also the value of RENAME_SWAP on macOS.


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which becomes `path` on success."""
    target = Path(os.path.realpath(path))
    with translate_os_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = Path(tempfile.mkdtemp(prefix=".aerosolcast-", dir=target.parent))
        temporary_path = temporary_directory / target.name
        backup_path = temporary_directory / f"{target.name}.old"
        try:
            yield temporary_path
            if target.exists() and target.is_dir() == temporary_path.is_dir():
                _copy_permissions(target, temporary_path)
            if temporary_path.is_dir() and target.exists():
                if _exchange_paths(temporary_path, target):
                    return
                target.rename(backup_path)  # A rename cannot replace a non-empty directory.
            temporary_path.replace(target)
        finally:
            if backup_path.exists() and not target.exists():
                backup_path.rename(target)
            shutil.rmtree(temporary_directory, ignore_errors=True)


def _copy_permissions(source: Path, target: Path) -> None:
    with suppress(OSError, AttributeError):  # Not every system and user can set a group.
        os.chown(target, -1, source.stat().st_gid)
    with suppress(PermissionError):  # FAT and some network drives have no modes.
        shutil.copymode(source, target)


def _exchange_paths(first_path: Path, second_path: Path) -> bool:
    """Swap two paths in one system call, and return False if the system cannot."""
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None)
    first, second = bytes(first_path), bytes(second_path)
    if hasattr(libc, "renameat2"):  # Linux.
        return libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE) == 0
    if hasattr(libc, "renamex_np"):  # macOS.
        return libc.renamex_np(first, second, _RENAME_EXCHANGE) == 0
    return False


@contextmanager
def translate_os_errors(target: Path) -> Iterator[None]:
    """Raise an `OSError` of the block as an `OutputError` that names `target` and a remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FULL_ERRORS:
            remedy = "The disk is full: free some space, or choose another path."
        else:
            remedy = "Choose a path in a writable directory with free space."
        raise OutputError(
            f"cannot be written ({error.strerror or error}).", path=target, remedy=remedy
        ) from error
