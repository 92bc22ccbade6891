"""Errors that a user can correct. Each has a path, a cause and a remedy as fields.

Code that handles an error reads its type and its fields. The rendered text is for people only.
"""

import copy
from typing import Any, Self

from aerosolcast.core.messages import Message, MessageLike, Option, OptionStyle

# In Python, these options belong to `open_cube`, which need not be the function that was called.
_OPEN_CUBE_KEYWORDS = frozenset({"variable", "product", "scale", "dates", "date_order"})


class AerosolcastError(Exception):
    """Base of every error that the command line reports without a traceback.

    The text is "PATH: CAUSE REMEDY", so `cause` and `remedy` each end with a full stop.

    Attributes:
        cause: What is wrong, with the values concerned.
        path: The file, URL or in-memory input at fault, or None.
        remedy: What the user can do about it. It is empty if there is nothing to add.
    """

    def __init__(
        self, cause: MessageLike, *, path: object = None, remedy: MessageLike = ""
    ) -> None:
        super().__init__()
        self.cause = Message(cause)
        self.path = None if path is None else str(path)
        self.remedy = Message(remedy)

    @property
    def message(self) -> Message:
        """The path, the cause and the remedy as one message."""
        prefix = "" if self.path is None else f"{self.path}: "
        separator = " " if self.remedy else ""
        return Message(prefix, self.cause, separator, self.remedy)

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the cause and the remedy name."""
        return self.message.options

    def with_path(self, path: object) -> Self:
        """Return a copy that names `path`, in front of any path that it already names."""
        error = copy.copy(self)
        error.path = str(path) if self.path is None else f"{path}: {self.path}"
        return error

    def with_remedy(self, remedy: MessageLike) -> Self:
        """Return a copy with another remedy."""
        error = copy.copy(self)
        error.remedy = Message(remedy)
        return error

    def render(self, style: OptionStyle) -> str:
        """Return the text, with its options spelled in `style`."""
        text = self.message.render(style)
        keywords = sorted({option.name for option in self.options} & _OPEN_CUBE_KEYWORDS)
        if keywords and style is OptionStyle.KEYWORD:
            text += f" (aerosolcast.open_cube takes {' and '.join(keywords)}.)"
        return text

    @property
    def args(self) -> tuple[str]:  # type: ignore[override]
        """The text as the command line prints it, as the only argument."""
        return (self.render(OptionStyle.FLAG),)

    def __str__(self) -> str:
        return self.render(OptionStyle.KEYWORD)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle by field, whatever the signature of a subclass's `__init__`."""
        return type(self).__new__, (type(self),), vars(self)


class InputError(AerosolcastError, ValueError):
    """Data or options that cannot be used."""


class OutputError(AerosolcastError):
    """A destination that cannot be written."""


class ModelError(AerosolcastError):
    """A model that is missing, damaged or unsuitable for the input."""


class ServiceError(AerosolcastError):
    """A data service that is unreachable or returns an invalid response."""
