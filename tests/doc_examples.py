"""Extract and run the examples in the manual's pages."""

import re
import shlex
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"

_CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_COMMAND_LINE = re.compile(r"^aerosolcast (.*)", re.MULTILINE)


def iter_examples(page):
    """Yield each `aerosolcast` command as a list of arguments, and each Python block as text."""
    for language, code in _CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            yield code
        else:
            for command_line in _COMMAND_LINE.findall(code):
                yield shlex.split(command_line, comments=True)


def run_examples(examples, cli, namespace):
    """Run commands with the `cli` fixture and Python blocks in `namespace`. Each must succeed."""
    for example in examples:
        if isinstance(example, str):
            exec(example, namespace)
        else:
            result = cli(*example)
            assert result.status == 0, (example, result.err)
