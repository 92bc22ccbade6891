"""Structured errors, and the rendering of options as flags or keywords."""

import ast
import pickle
import re
from pathlib import Path

import pytest

import aerosolcast
from aerosolcast.core.errors import InputError, ServiceError
from aerosolcast.core.messages import Message, Option, OptionStyle

PACKAGE_DIRECTORY = Path(aerosolcast.__file__).parent
# The command line's own text never reaches a Python caller.
LIBRARY_MODULES = [
    path
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if path.parent != PACKAGE_DIRECTORY / "cli"
]


class StatusError(ServiceError):
    def __init__(self, status_code):
        super().__init__(f"HTTP {status_code}.")
        self.status_code = status_code


@pytest.mark.parametrize(
    ("option", "flag", "keyword"),
    [
        (Option("date_order"), "--date-order", "date_order="),
        (Option("date_order", "dmy"), "--date-order dmy", 'date_order="dmy"'),
        (Option("variable", "AOD 550"), "--variable 'AOD 550'", 'variable="AOD 550"'),
        (Option("scale", 0.001), "--scale 0.001", "scale=0.001"),
        (Option("steps", 0), "--steps 0", "steps=0"),
        (Option("exceed", float("nan")), "--exceed nan", "exceed=nan"),
        (Option("overwrite", True), "--overwrite", "overwrite=True"),
        (Option("bbox", (-20, 0, 25, 25)), "--bbox -20,0,25,25", "bbox=(-20, 0, 25, 25)"),
        (Option("path", flag="--output"), "--output", "path="),
    ],
)
def test_option_is_rendered_for_each_interface(option, flag, keyword):
    message = Message(t"Give {option}.")
    assert message.render(OptionStyle.FLAG) == f"Give {flag}."
    assert str(message) == f"Give {keyword}."


def test_template_formats_other_values_as_an_f_string_does():
    assert str(Message(t"{0.12345:.2f} in {'a.nc'!r}")) == "0.12 in 'a.nc'"


def test_path_that_looks_like_a_flag_is_not_rewritten(cli, tmp_path):
    path = tmp_path / "runs --old" / "x.nc"
    with pytest.raises(InputError) as raised:
        aerosolcast.open_cube(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert f"{path}: " in cli("info", path).err


def test_error_text_is_its_path_cause_and_remedy():
    error = InputError("it is empty.", remedy=t"Give {Option('steps', 2)}.").with_path("a.nc")
    assert str(error) == "a.nc: it is empty. Give steps=2."
    assert error.render(OptionStyle.FLAG) == "a.nc: it is empty. Give --steps 2."
    assert error.options == (Option("steps", 2),)


def test_reading_option_names_the_function_that_takes_it_in_python():
    error = InputError(t"Name it: {Option('variable', 'tau')}.")
    assert str(error) == 'Name it: variable="tau". (aerosolcast.open_cube takes variable.)'
    assert error.render(OptionStyle.FLAG) == "Name it: --variable tau."


def test_literal_text_is_not_rewritten():
    text = "a--b.nc: run `aerosolcast fetch x --end 2020`."
    assert str(InputError(text)) == text


def test_error_keeps_its_type_and_fields_through_pickling():
    error = pickle.loads(pickle.dumps(StatusError(401).with_path("host")))
    assert isinstance(error, StatusError)
    assert error.status_code == 401
    assert str(error) == "host: HTTP 401."


def iter_literal_flags(tree):
    """Yield each flag in a string other than a docstring, an `Option` or a quoted command."""
    nodes = list(ast.walk(tree))  # Parents come before their children.
    exempt_nodes = {node.value for node in nodes if isinstance(node, ast.Expr)}
    exempt_nodes |= {
        node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "flag"
    }
    for node in nodes:
        if node in exempt_nodes:
            continue
        if isinstance(node, ast.JoinedStr | ast.TemplateStr):
            exempt_nodes.update(node.values)
            text = "X".join(part.value for part in node.values if isinstance(part, ast.Constant))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value
        else:
            continue
        yield from re.findall(
            r"(?<![^\s(`])--[a-z][a-z-]*", re.sub(r"`aerosolcast [^`]*`", "", text)
        )


def iter_options_in_f_strings(tree):
    """Yield the line of each `Option` that an f-string would format as its repr."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FormattedValue) and ast.unparse(node.value).startswith("Option("):
            yield node.lineno


@pytest.mark.parametrize(
    ("iter_faults", "faulty_source"),
    [
        (iter_literal_flags, 'raise InputError(f"{path}: give --scale.")'),
        (iter_options_in_f_strings, "raise InputError(f\"Give {Option('scale')}.\")"),
    ],
)
def test_library_messages_name_options_only_through_templates(iter_faults, faulty_source):
    assert list(iter_faults(ast.parse(faulty_source)))
    faults = [
        (str(path.relative_to(PACKAGE_DIRECTORY)), fault)
        for path in LIBRARY_MODULES
        for fault in iter_faults(ast.parse(path.read_bytes()))
    ]
    assert faults == []
