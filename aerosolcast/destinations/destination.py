"""The overwrite rule, which every writer passes through.

Without `overwrite`, an output replaces only an earlier output of the same kind that aerosolcast
wrote, and to which the user has added nothing. Even with it, an output never replaces an input,
nor a directory other than a Zarr store or a model. `cube/replacement.py` adds the comparison of a
cube's values.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from aerosolcast.core.errors import OutputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option, format_list
from aerosolcast.core.zarr_metadata import is_zarr
from aerosolcast.destinations.atomic import replace_atomically, translate_os_errors
from aerosolcast.destinations.inspection import inspect_existing
from aerosolcast.destinations.kinds import ExistingOutput, OutputKind
from aerosolcast.destinations.zarr_extras import copy_extra_entries

# `Path` collapses the two slashes of a URL into one. A scheme of one letter is a Windows drive.
_URL = re.compile(r"(?P<scheme>(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+):[/\\]+(?P<rest>.*)")
_UNREADABLE_CAUSE = "this cannot be opened, because another program is writing it or it is damaged."
_MAX_LISTED_ADDITIONS = 5


def to_local_path(path: PathLike) -> Path:
    """Return an output path with `~` expanded. Raise `OutputError` for a URL."""
    if url := _URL.match(os.fspath(path)):
        raise OutputError(
            "an output cannot be a URL.",
            path=f"{url['scheme']}://{url['rest']}",
            remedy="Write to a local path, and upload the result.",
        )
    return Path(path).expanduser()


class Destination:
    """An output's path, with what decides whether the output may replace what is there.

    Call `check` before a long computation, to fail early. Writing checks again.

    Attributes:
        path: The file or directory to write.
        kind: What will be written.
        inputs: The paths that the output was computed from.
        overwrite: Whether the user allows anything else at `path` to be replaced.
    """

    def __init__(
        self,
        path: PathLike,
        kind: OutputKind,
        *,
        inputs: Iterable[PathLike] = (),
        overwrite: bool = False,
    ) -> None:
        self.path = to_local_path(path)
        self.kind = kind
        self.inputs = list(inputs)
        self.overwrite = overwrite

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_directory_output(self) -> bool:
        return self.kind is OutputKind.MODEL or self.suffix == ".zarr"

    def with_path(self, path: PathLike) -> Destination:
        """Return a copy that writes to `path`."""
        return Destination(path, self.kind, inputs=self.inputs, overwrite=self.overwrite)

    def with_inputs(self, inputs: Iterable[PathLike]) -> Destination:
        """Return a copy that protects `inputs` too."""
        all_inputs = [*self.inputs, *inputs]
        return Destination(self.path, self.kind, inputs=all_inputs, overwrite=self.overwrite)

    def is_empty(self) -> bool:
        """Return whether `path` is absent, a file of 0 bytes, or a directory with no entries."""
        if self.path.is_dir():
            return not any(self.path.iterdir())
        return not self.path.exists() or (self.path.is_file() and self.path.stat().st_size == 0)

    def has_earlier_output(self) -> bool:
        """Return whether `path` holds an output of this kind."""
        return not self.is_empty() and inspect_existing(self.path).kind is self.kind

    def check(self) -> Self:
        """Raise `OutputError` unless the output may be written. Return `self`."""
        self.check_writable()
        with translate_os_errors(self.path):
            self._check_not_input()
            self._check_file_type()
            if not self.is_empty():
                self._check_content()
        return self

    def check_suffix(self, suffixes: Sequence[str]) -> Self:
        """Raise `OutputError` unless `path` ends in one of `suffixes`. Return `self`."""
        if self.suffix not in suffixes:
            raise OutputError(
                "the name does not say which format to write.",
                path=self.path,
                remedy=f"End it in {' or '.join(suffixes)}.",
            )
        return self

    def check_readable(self) -> None:
        """Raise `OutputError` if `path` is NetCDF or Zarr that cannot be opened."""
        with translate_os_errors(self.path):
            if not self.is_empty() and not inspect_existing(self.path).is_readable:
                raise OutputError(
                    _UNREADABLE_CAUSE,
                    path=self.path,
                    remedy="Run again once that program has closed it, or delete it if it is "
                    "damaged.",
                )

    def check_writable(self) -> None:
        """Raise `OutputError` if no file can be created beside `path`."""
        with translate_os_errors(self.path):
            parents = Path(os.path.realpath(self.path)).parents
            nearest_parent = next((parent for parent in parents if parent.exists()), self.path)
            tempfile.TemporaryFile(dir=nearest_parent).close()

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Check the rule, and yield a temporary path that replaces `path` if the block succeeds."""
        self.check()
        with replace_atomically(self.path) as temporary_path:
            yield temporary_path
            if is_zarr(temporary_path) and is_zarr(self.path) and self.has_earlier_output():
                copy_extra_entries(self.path, temporary_path)

    def write_bytes(self, content: bytes) -> Path:
        """Write a file that was encoded in memory, since some libraries ignore a full disk."""
        with self.write_atomically() as temporary_path:
            temporary_path.write_bytes(content)
        return self.path

    def _check_not_input(self) -> None:
        if not self.path.exists():
            return
        real_path = Path(os.path.realpath(self.path))
        for input_path in self.inputs:
            source = Path(os.path.realpath(Path(input_path).expanduser()))
            if source.is_relative_to(real_path) or (source.exists() and source.samefile(real_path)):
                raise OutputError(
                    f"writing here would replace the input {source}.",
                    path=self.path,
                    remedy="Choose another output path.",
                )

    def _check_file_type(self) -> None:
        remedy = "Give the name of a file."
        if self.path.is_dir():
            if not self.is_directory_output:
                raise OutputError("this is a directory.", path=self.path, remedy=remedy)
        elif self.path.exists() and not self.path.is_file():
            raise OutputError("this is a device or a pipe.", path=self.path, remedy=remedy)

    def _check_content(self) -> None:
        """Raise `OutputError` unless the rule allows the non-empty `path` to be replaced."""
        if self.overwrite and not self.path.is_dir():
            return
        existing = inspect_existing(self.path)
        if self.path.is_dir() and existing.kind is None and not is_zarr(self.path):
            raise OutputError(
                "this directory holds files that are not part of a model or a Zarr store, so it "
                "is never replaced.",
                path=self.path,
                remedy="Choose a new directory.",
            )
        if self.overwrite:
            return
        if cause := self._describe_conflict(existing):
            raise OutputError(
                cause,
                path=self.path,
                remedy=t"Choose another output path, or replace it with "
                t"{Option('overwrite', True)}.",
            )

    def _describe_conflict(self, existing: ExistingOutput) -> str | None:
        """Return why replacing `existing` needs `overwrite`, or None if it does not."""
        if not existing.is_readable:
            return _UNREADABLE_CAUSE
        if existing.kind is None:
            return (
                f"the existing content is not {self.kind.value} that aerosolcast wrote, "
                "or has been changed since."
            )
        if existing.kind is not self.kind:
            return f"this holds {existing.kind.value}, and the output is {self.kind.value}."
        if existing.additions:
            additions = format_list(existing.additions, _MAX_LISTED_ADDITIONS)
            return f"writing here would lose its {additions}."
        return None
