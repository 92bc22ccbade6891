"""The commands `forecast` and `train`."""

from pathlib import Path
from typing import Annotated

import typer

from aerosolcast.cli.app import app
from aerosolcast.cli.input_options import InputOptions, add_input_options
from aerosolcast.cli.shared_options import (
    End,
    Exceed,
    Guide,
    Layer,
    Model,
    NameField,
    Overwrite,
    Places,
    Span,
    Steps,
)


@app.command()
@add_input_options
def forecast(
    source: InputOptions,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="OUT.nc or .tif; for places or stations also .csv, .xlsx, .gpkg or .geojson. "
            "{issued} in the name becomes the issue date.",
        ),
    ],
    model: Model = None,
    steps: Steps = None,
    span: Span = 1,
    end: End = None,
    exceed: Exceed = None,
    places: Places = None,
    name_field: NameField = None,
    layer: Layer = None,
    guide: Guide = None,
    per_step: Annotated[
        bool, typer.Option("--per-step", help="Write one GeoTIFF for each step.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Forecast the coming periods, with quantiles and tercile probabilities.

    \b
    Examples:
      aerosolcast forecast aot.zarr --span 7 -o week-{issued}.tif
      aerosolcast forecast merra2/ --steps 6 --exceed 0.5 --exceed 1 -o outlook.nc
      aerosolcast forecast aot.zarr --span 7 --places provinces.geojson -o outlook.xlsx
      aerosolcast forecast Dakar.lev15 --steps 7 -o week.csv
    """
    from aerosolcast.cube.place_options import PlaceOptions
    from aerosolcast.forecast.options import ForecastOptions
    from aerosolcast.models.loading import load_model
    from aerosolcast.outputs.forecast_summary import format_forecast_summary
    from aerosolcast.workflows.forecasting import forecast_and_write

    # The model is loaded here, so that a wrong name fails before the input is scanned.
    options = ForecastOptions(load_model(model), steps, exceed, span, end, guide)
    place_options = PlaceOptions(places, name_field, layer)
    dataset, paths = forecast_and_write(
        source.open(), output, options, place_options, per_step=per_step, overwrite=overwrite
    )
    print(format_forecast_summary(dataset, paths))


@app.command()
@add_input_options
def train(
    source: InputOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model's directory.")],
    preset: Annotated[
        str | None,
        typer.Option(help="default, paper-reference, paper-attention or paper-ablation."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A JSON file of hyperparameters, as `tune` writes.")
    ] = None,
    end: End = None,
    seed: Annotated[
        int, typer.Option(help="The random seed. The same seed gives the same model.")
    ] = 0,
    epochs: Annotated[int | None, typer.Option(help="The maximum number of epochs.")] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Do not start from the shipped weights.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a network on your own observations.

    \b
    Examples:
      aerosolcast train merra2/ --end 2014-12 -o model
      aerosolcast train neo/ --preset paper-attention -o paper-model
    """
    from aerosolcast.cube.lineage import get_source_paths
    from aerosolcast.destinations.destination import Destination
    from aerosolcast.destinations.kinds import OutputKind
    from aerosolcast.outputs.forecast_summary import format_metrics_summary
    from aerosolcast.workflows.train import train as train_network

    cube = source.open()
    input_paths = get_source_paths(cube)
    Destination(output, OutputKind.MODEL, inputs=input_paths, overwrite=overwrite).check()
    network = train_network(
        cube,
        preset=preset,
        config=config,
        end=end,
        seed=seed,
        epochs=epochs,
        from_scratch=from_scratch,
    )
    model_directory = network.save(output, overwrite=overwrite)
    print(f"Wrote {model_directory}: a {network.name} network.")
    print(format_metrics_summary(network.provenance.metrics))
