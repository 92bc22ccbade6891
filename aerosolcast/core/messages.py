"""Messages for users that name options, rendered as flags or as keywords.

A message is written once, as a template string that holds `Option` objects. The command line
renders `Option("scale", 0.001)` as `--scale 0.001`, and a Python caller sees `scale=0.001`. All
other text, such as a user's path, is never rewritten.
"""

import numbers
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from string.templatelib import Template, convert

type MessageLike = str | Template | Message


class OptionStyle(Enum):
    """How an interface spells its options."""

    FLAG = auto()  # --date-order dmy
    KEYWORD = auto()  # date_order="dmy"


@dataclass(frozen=True)
class Option:
    """An option that a message names.

    Attributes:
        name: The Python keyword, such as "date_order".
        value: The value to show, or None for the name alone. True is a switch, and a tuple is a
            comma-separated list on the command line.
        flag: The command line's spelling, where it does not follow from `name`.
    """

    name: str
    value: object = None
    flag: str | None = None

    def render(self, style: OptionStyle) -> str:
        """Return the option as a user would type it."""
        if style is OptionStyle.FLAG:
            return self._render_flag()
        return self._render_keyword()

    def _render_flag(self) -> str:
        flag = self.flag or "--" + self.name.replace("_", "-")
        if self.value is None or self.value is True:
            return flag
        if isinstance(self.value, tuple):
            return f"{flag} {','.join(map(str, self.value))}"
        return f"{flag} {shlex.quote(str(self.value))}"

    def _render_keyword(self) -> str:
        if self.value is None:
            return f"{self.name}="
        if isinstance(self.value, tuple):
            return f"{self.name}=({', '.join(map(_format_literal, self.value))})"
        return f"{self.name}={_format_literal(self.value)}"


class Message:
    """Literal text and options, in order. `str()` renders the options as keywords.

    Args:
        pieces: Strings, template strings or other messages, which are concatenated. A template's
            interpolations may be options, templates or messages; any other value is formatted
            at once, as in an f-string.
    """

    def __init__(self, *pieces: MessageLike) -> None:
        self.parts = tuple(part for piece in pieces for part in _iter_parts(piece))

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the message names."""
        return tuple(part for part in self.parts if isinstance(part, Option))

    def render(self, style: OptionStyle) -> str:
        """Return the text, with its options spelled in `style`."""
        return "".join(
            part.render(style) if isinstance(part, Option) else part for part in self.parts
        )

    def __str__(self) -> str:
        return self.render(OptionStyle.KEYWORD)

    def __repr__(self) -> str:
        return f"Message({str(self)!r})"

    def __bool__(self) -> bool:
        return any(self.parts)


def format_list(names: Iterable[str], max_count: int = 20) -> str:
    """Join up to `max_count` names with commas, and count the rest."""
    names = list(names)
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def _iter_parts(piece: MessageLike | Option) -> Iterator[str | Option]:
    if isinstance(piece, Message):
        yield from piece.parts
    elif isinstance(piece, Template):
        for item in piece:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Option | Message | Template):
                yield from _iter_parts(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
    else:
        yield piece


def _format_literal(value: object) -> str:
    """Return a number or a boolean as it is, and any other value as a quoted string."""
    if isinstance(value, numbers.Number):
        return str(value)
    return f'"{value}"'
