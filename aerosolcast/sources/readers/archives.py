"""Extract zip files, as data portals deliver them, to temporary directories."""

import atexit
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from aerosolcast.core.errors import InputError

ZIP_SIGNATURE = b"PK"
MAX_MEMBERS = 100_000
MAX_EXTRACTED_BYTES = 50_000_000_000

# Office Open XML and OpenDocument files are zip files with one of these members.
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "mimetype"})
_ENCRYPTED_FLAG = 0x1


def is_archive(path: Path) -> bool:
    """Return whether `path` is a zip file other than a workbook.

    The content decides, because CAMS's zip files often have the suffix `.nc`.
    """
    with path.open("rb") as file:
        if file.read(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE:
            return False
    with zipfile.ZipFile(path) as archive:
        return _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())


def extract_archive(path: Path) -> Path:
    """Return a directory of the archive's members. An unchanged archive is extracted only once.

    Frames are read lazily, so the directory is removed only when Python exits.
    """
    status = path.stat()
    return _extract_cached(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _extract_cached(path: Path, size: int, mtime_ns: int) -> Path:
    """Extract `path` to a new directory. `size` and `mtime_ns` only extend the cache key."""
    with zipfile.ZipFile(path) as archive:
        _check_extractable(archive.infolist())
        directory = Path(tempfile.mkdtemp(prefix="aerosolcast-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        archive.extractall(directory)
    return directory


def _check_extractable(members: list[zipfile.ZipInfo]) -> None:
    total_bytes = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS or total_bytes > MAX_EXTRACTED_BYTES:
        raise InputError(
            f"too large: {len(members):,} files of {total_bytes:,} bytes, and the limits of a zip "
            f"are {MAX_MEMBERS:,} files and {MAX_EXTRACTED_BYTES:,} bytes.",
            remedy="Extract it, and give the directory.",
        )
    temporary_directory = tempfile.gettempdir()
    if total_bytes > shutil.disk_usage(temporary_directory).free:
        raise InputError(
            f"its {total_bytes:,} bytes do not fit in {temporary_directory}.",
            remedy="Extract it elsewhere, and give the directory.",
        )
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise InputError(
            "the zip is protected by a password.", remedy="Extract it, and give the directory."
        )
