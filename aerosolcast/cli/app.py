"""The command group and the entry point, which prints log messages and errors."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from aerosolcast.cli.startup import configure_process
from aerosolcast.core.errors import AerosolcastError
from aerosolcast.core.messages import Message, OptionStyle
from aerosolcast.core.version import VERSION

_ERROR_EXIT_STATUS = 1  # The parser exits with 2 for a usage error.


class _StrictGroup(TyperGroup):
    """A group that rejects a repeated single-value option. The parser would keep the last value."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            context = command.context_class(command, parent=ctx, info_name=name)
            # The parser consumes the list that it is given.
            _, _, parsed_parameters = command.make_parser(context).parse_args(list(arguments))
            for parameter, count in Counter(parsed_parameters).items():
                if count > 1 and _is_single_value_option(parameter):
                    context.fail(
                        f"{parameter.opts[0]} is given {count} times, but takes one value."
                    )
        return name, command, arguments


def _is_single_value_option(parameter: Any) -> bool:
    return parameter.param_type_name == "option" and not (parameter.multiple or parameter.is_flag)


app = typer.Typer(
    name="aerosolcast",
    cls=_StrictGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"aerosolcast {VERSION}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Forecast aerosol optical thickness (AOT, or aerosol optical depth) from satellite imagery.

    \b
    Examples:
      aerosolcast demo -o demo
      aerosolcast fetch gibs-noaa20 --start 2023 -o aot.zarr
      aerosolcast forecast aot.zarr -o next.tif
    """


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. An error that the user can correct is printed without a traceback.

    Args:
        arguments: The words after "aerosolcast". None reads `sys.argv`, as the console does, and
            only then is the whole process configured for the command.
    """
    if arguments is None:
        command_name = sys.argv[1] if len(sys.argv) > 1 else ""
        configure_process(command_name)
    with _log_to_console():
        try:
            typer.main.get_command(app)(arguments)  # Calling `app` would set sys.excepthook.
        except (AerosolcastError, OSError, MemoryError) as error:
            print(f"Error: {_format_error(error)}", file=sys.stderr)
    sys.exit(_ERROR_EXIT_STATUS)  # The command itself exits unless it raises.


def _format_error(error: Exception) -> str:
    if isinstance(error, AerosolcastError):
        return error.render(OptionStyle.FLAG)
    if isinstance(error, MemoryError):
        detail = str(error) or "an allocation failed"
        return (
            f"out of memory ({detail}). Give a coarser --grid or a smaller --bbox, or ask for "
            "fewer steps or places."
        )
    return str(error)


class _ConsoleHandler(logging.Handler):
    """Prints log messages to stderr, above any progress bar, with options spelled as flags."""

    def emit(self, record: logging.LogRecord) -> None:
        from aerosolcast.core.progress import stderr

        if isinstance(record.msg, Message):
            text = record.msg.render(OptionStyle.FLAG)
        else:
            text = record.getMessage()
        stderr.out(text, highlight=False)


@contextmanager
def _log_to_console() -> Iterator[None]:
    """Print the package's messages from INFO upward within the block, then restore the logger."""
    logger = logging.getLogger("aerosolcast")
    saved_handlers = logger.handlers
    saved_propagate = logger.propagate
    saved_level = logger.level
    logger.handlers = [_ConsoleHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = saved_handlers
        logger.propagate = saved_propagate
        logger.setLevel(saved_level)
