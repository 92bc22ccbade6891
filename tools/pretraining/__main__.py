"""Pretrain the default network, as the shipped weights were. docs/model-card.md has the command."""

import sys
from collections.abc import Sequence
from pathlib import Path

from aerosolcast.core.errors import AerosolcastError, OutputError
from aerosolcast.core.messages import Option, OptionStyle
from aerosolcast.core.parallel import limit_blas_threads
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.models.loading import SHIPPED_MODEL_DIRECTORY
from tools.pretraining import recipe
from tools.pretraining.dataset import FULL_SIZE, QUICK_SIZE


def main(command_line: Sequence[str] | None = None) -> None:
    """Parse `command_line`, by default `sys.argv`, then train the network and save it."""
    parser = recipe.build_argument_parser(__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the model's directory")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="allow the output to replace a file, or the shipped weights",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="run every stage on a few examples, as a test; the model has no skill",
    )
    arguments = parser.parse_args(command_line)
    size = QUICK_SIZE if arguments.quick else FULL_SIZE
    config = recipe.QUICK_CONFIG if arguments.quick else recipe.CONFIG

    try:
        _check_output(arguments.output, arguments.overwrite, arguments.quick)
        with limit_blas_threads():
            dataset, training_data = recipe.prepare_dataset(
                arguments.cams,
                arguments.merra2,
                arguments.modis,
                arguments.stations,
                arguments.gaps,
                size=size,
            )
            network = recipe.pretrain(dataset, training_data, config, seed=0)
        path = network.save(arguments.output, overwrite=arguments.overwrite)
    except AerosolcastError as error:
        sys.exit(error.render(OptionStyle.FLAG))
    print(f"Wrote {path}.")


def _check_output(path: Path, overwrite: bool, is_quick: bool) -> None:
    """Raise an OutputError if `path` may not be written, before any time is spent on training.

    The overwrite rule lets one model replace another, so the shipped weights need their own check.
    """
    if path.expanduser().resolve() == SHIPPED_MODEL_DIRECTORY.resolve():
        if is_quick:
            raise OutputError(
                t"a model from {Option('quick', True)} must not replace the shipped weights.",
                path=path,
                remedy=t"Give another {Option('output')}.",
            )
        if not overwrite:
            raise OutputError(
                "this directory holds the shipped weights.",
                path=path,
                remedy=t"Give {Option('overwrite', True)} to replace them.",
            )
    Destination(path, OutputKind.MODEL, overwrite=overwrite).check()


if __name__ == "__main__":
    main()
