"""The commands that run studies: `tune` and `reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from aerosolcast.cli.app import app
from aerosolcast.cli.input_options import InputOptions, add_input_options
from aerosolcast.cli.shared_options import End, Overwrite

StudyDirectory = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="DIR", help="The study's directory. A stopped run resumes."
    ),
]
Quick = Annotated[
    bool, typer.Option("--quick", help="Run the whole procedure in minutes, on a coarse grid.")
]
Seed = Annotated[int, typer.Option(help="The random seed. The same seed gives the same study.")]
Epochs = Annotated[int | None, typer.Option(help="The maximum number of epochs for each network.")]


@app.command()
@add_input_options
def tune(
    source: InputOptions,
    output: StudyDirectory,
    preset: Annotated[
        str | None, typer.Option(help="The network to tune, named as for `train`.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A JSON file of settings to start from.")
    ] = None,
    quick: Quick = False,
    minutes: Annotated[
        float | None, typer.Option(help="A time budget: no trial starts after it.")
    ] = None,
    end: End = None,
    seed: Seed = 0,
    epochs: Epochs = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose hyperparameters by grid search and particle swarm.

    \b
    Examples:
      aerosolcast tune merra2/ --end 2014 --minutes 60 -o tuning
      aerosolcast tune neo/ --preset paper-attention --quick -o trial-run
      aerosolcast train merra2/ --end 2014 --config tuning/best.json -o model
    """
    from aerosolcast.workflows.studies import tune as workflow

    result = workflow.tune(
        source.open(),
        output,
        preset=preset,
        config=config,
        quick=quick,
        minutes=minutes,
        end=end,
        seed=seed,
        epochs=epochs,
        overwrite=overwrite,
    )
    print(result.summary())


@app.command()
@add_input_options
def reproduce(
    source: InputOptions,
    output: StudyDirectory,
    quick: Quick = False,
    end: End = None,
    seed: Seed = 0,
    epochs: Epochs = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the paper's study: three models, six splits.

    \b
    Examples:
      aerosolcast reproduce modis.nc --quick -o trial-run
      aerosolcast reproduce neo/ --scheduler tcp://head:8786 -o study
    """
    from aerosolcast.workflows.studies import reproduce as workflow

    result = workflow.reproduce(
        source.open(), output, quick=quick, end=end, seed=seed, epochs=epochs, overwrite=overwrite
    )
    print(result.summary())
    print(f"Wrote {', '.join(workflow.OUTPUT_NAMES)} in {output}.")
