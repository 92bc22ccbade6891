"""The INPUT argument and the reading options, which every command with an INPUT shares."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aerosolcast.cli.startup import import_array_libraries

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class InputOptions:
    """What a command reads. Each field but `paths` and `scheduler` is a keyword of `open_cube`."""

    paths: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Files, directories, globs and cubes.")
    ]
    variable: Annotated[str | None, typer.Option(help="The variable that holds AOT.")] = None
    product: Annotated[
        str | None, typer.Option(help="A catalog name, or your own product's YAML file.")
    ] = None
    grid: Annotated[
        str | None, typer.Option(metavar="ROWSxCOLS|native", help="The grid to average to.")
    ] = None
    bbox: Annotated[
        str | None, typer.Option(metavar="W,S,E,N", help="Crop to this bounding box, in degrees.")
    ] = None
    cadence: Annotated[
        str | None, typer.Option(metavar="daily|8-day|monthly", help="The length of a period.")
    ] = None
    scale: Annotated[
        float | None,
        typer.Option(help="The scale factor from stored values to AOT, such as 0.001."),
    ] = None
    dates: Annotated[
        str | None,
        typer.Option(
            metavar="FIRST|D1,D2,...", help="The dates of undated bands: the first, or all."
        ),
    ] = None
    date_order: Annotated[
        str | None,
        typer.Option(
            metavar="dmy|mdy|ymd",
            help="The order of day, month and year in a table whose dates are ambiguous.",
        ),
    ] = None
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Treat a damaged file as a gap, not as an error.")
    ] = False
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this dask scheduler's workers.")
    ] = None

    @property
    def reading_options(self) -> dict[str, Any]:
        """The keywords for `open_cube`."""
        values = asdict(self)
        del values["paths"], values["scheduler"]
        return values

    def open(self) -> xr.Dataset:
        """Open the inputs as a lazy cube."""
        from aerosolcast.cube.opening import open_cube

        return open_cube(self.paths, **self.reading_options)


def add_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command whose first parameter is an `InputOptions`.

    Typer sees the fields of `InputOptions` instead of that parameter. The command runs on the
    scheduler that they name, if any.
    """
    input_parameters = inspect.signature(InputOptions).parameters

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from aerosolcast.core.parallel import connect_to_scheduler

        source = InputOptions(**{name: arguments.pop(name) for name in input_parameters})
        import_array_libraries(clustered=source.scheduler is not None)
        with connect_to_scheduler(source.scheduler):
            command(source, **arguments)

    # The help lists the command's own options first. As keyword-only parameters, required and
    # optional ones may come in any order.
    paths_parameter, *reading_parameters = input_parameters.values()
    _, *command_parameters = inspect.signature(command).parameters.values()
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (paths_parameter, *command_parameters, *reading_parameters)
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
