"""Generate api.md from the docstrings: `python docs/make_api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import aerosolcast
from aerosolcast.accessor import AotAccessor
from aerosolcast.models.network import Network

API_PAGE = Path(__file__).with_name("api.md")

_PAGE_HEADER = """\
# Python reference

<!-- Generated from the docstrings by docs/make_api.py. -->

Every public function and method. [Python](python.md) has examples."""
_SIGNATURE_WIDTH = 96
# The Google-style sections that become tables, and the heading of each table's first column.
_COLUMN_BY_SECTION = {"Args:": "Parameter", "Attributes:": "Attribute", "Raises:": "Exception"}
# The start of an entry in such a section, once dedented: "name: " or "first, second: ".
_ENTRY_START = re.compile(r"^(\w+(?:, \w+)*): +", re.MULTILINE)
_DOCTEST_DIRECTIVE = re.compile(r" +# doctest:.*")


def format_signature(name, function):
    """Format a signature without annotations, whose spelling depends on library versions."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = f"{name}{inspect.Signature(parameters)}"
    wrapped_signature = textwrap.fill(signature, _SIGNATURE_WIDTH, subsequent_indent="    ")
    return f"```text\n{wrapped_signature}\n```"


def format_example(code):
    return f"```pycon\n{_DOCTEST_DIRECTIVE.sub('', code)}\n```"


def format_table(column_heading, entries):
    """Format the "name: description" entries of a docstring section as a table."""
    _, *fields = _ENTRY_START.split(entries)
    lines = [f"| {column_heading} | Meaning |", "|---|---|"]
    for names, description in zip(fields[::2], fields[1::2], strict=True):
        quoted_names = ", ".join(f"`{name}`" for name in names.split(", "))
        lines.append(f"| {quoted_names} | {' '.join(description.split())} |")
    return "\n".join(lines)


def format_paragraph(text):
    """Convert one paragraph of a docstring to Markdown: an example, a section or prose."""
    if text.startswith(">>>"):
        return format_example(text)
    heading, _, indented_body = text.partition("\n")
    body = textwrap.dedent(indented_body)
    if heading in ("Example:", "Examples:"):
        return format_example(body)
    if heading in _COLUMN_BY_SECTION:
        return format_table(_COLUMN_BY_SECTION[heading], body)
    if _ENTRY_START.match(text):  # A list of parameters without a heading.
        return format_table("Parameter", text)
    if heading == "Returns:":
        return f"**Returns:** {body}"
    return text


def format_docstring(member):
    return [format_paragraph(text) for text in inspect.getdoc(member).split("\n\n")]


def format_member(qualified_name, member):
    """Return the heading, signature and docstring of a function or class, as Markdown blocks."""
    blocks = [f"### {qualified_name}"]
    if not inspect.isclass(member):
        blocks.append(format_signature(qualified_name, member))
    return blocks + format_docstring(member)


def build_reference():
    """Return the text of api.md."""
    blocks = [_PAGE_HEADER, "## The package"]
    functions_then_classes = sorted(aerosolcast.__all__, key=lambda name: (name[0].isupper(), name))
    for name in functions_then_classes:
        if not name.startswith("_"):
            blocks += format_member(f"aerosolcast.{name}", getattr(aerosolcast, name))
    blocks += ["## The accessor", *format_docstring(AotAccessor)]
    for name, method in vars(AotAccessor).items():
        if not name.startswith("_"):
            blocks += format_member(f"aot.{name}", method)
    blocks += ["## A trained model", *format_member("model.save", Network.save)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    API_PAGE.write_text(build_reference(), encoding="utf-8")
