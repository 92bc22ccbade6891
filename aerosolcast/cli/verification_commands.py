"""The commands that score forecasts: `evaluate` and `verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aerosolcast.cli.app import app
from aerosolcast.cli.input_options import InputOptions, add_input_options
from aerosolcast.cli.shared_options import (
    End,
    Exceed,
    Guide,
    Layer,
    NameField,
    Overwrite,
    Places,
    Span,
)
from aerosolcast.cli.startup import import_array_libraries

if TYPE_CHECKING:
    import xarray as xr

    from aerosolcast.destinations.destination import Destination

_OBSERVED_HELP = "A cube, any gridded input, or stations. May be repeated."

Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A trained model's directory, shipped, persistence, climatology, damped or "
        "regression. Repeat it to compare models. [default: shipped]",
    ),
]
MinDays = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="How many days of a step must have an observation. "
        "[default: a sixth at a station, else 1]",
    ),
]
Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="OUT",
        help="All variables as .nc, figures as .png or .pdf, a table as .csv or .xlsx, the maps as "
        ".tif, or the scores as .json. May be repeated.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")]


@app.command()
@add_input_options
def evaluate(
    source: InputOptions,
    start: Annotated[str, typer.Option(metavar="DATE", help="The first date to forecast.")],
    model: Models = None,
    end: End = None,
    steps: Annotated[int, typer.Option(help="How many leads to score.")] = 1,
    span: Span = 1,
    exceed: Exceed = None,
    guide: Guide = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OBSERVED",
            help=f"Observations to score against, instead of the input. {_OBSERVED_HELP}",
        ),
    ] = None,
    min_days: MinDays = None,
    places: Places = None,
    name_field: NameField = None,
    layer: Layer = None,
    output: Outputs = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Score a rolling hindcast against observations and baselines.

    \b
    Examples:
      aerosolcast evaluate merra2/ --start 2015 --steps 6
      aerosolcast evaluate merra2/ --start 2015 --model model --model shipped --json
      aerosolcast evaluate merra2/ --start 2015 --against aeronet.nc -o hindcast.nc -o scores.png
    """
    from aerosolcast.cube.lineage import get_source_paths
    from aerosolcast.cube.place_options import PlaceOptions
    from aerosolcast.forecast import evaluation
    from aerosolcast.forecast.options import ForecastOptions
    from aerosolcast.outputs.formats.suffixes import NETCDF_SUFFIXES

    cube = source.open()
    inputs = [*get_source_paths(cube), *(against or ()), *(places or ()), *(guide or ())]
    destinations = _build_destinations(output, inputs, overwrite)
    # Only NetCDF holds a grid's hindcast. At sites it is small, and the figures plot its series.
    writes_netcdf = any(path.suffix.lower() in NETCDF_SUFFIXES for path in output or ())
    is_at_sites = bool(against or places or "site" in cube.dims)
    keep_forecasts = writes_netcdf or (is_at_sites and bool(output))
    options = ForecastOptions(
        model=model, steps=steps, exceed=exceed or None, span=span, end=end, guide=guide or None
    )
    scores = evaluation.evaluate(
        cube,
        options,
        start=start,
        against=against or None,
        min_days=min_days,
        place_options=PlaceOptions(places or None, name_field, layer),
        keep_forecasts=keep_forecasts,
    )
    _write_and_print_scores(scores, destinations, as_json)


@app.command()
def verify(
    forecasts: Annotated[
        list[str],
        typer.Argument(
            metavar="FORECAST...",
            help="Forecast files, or directories or globs of them.",
        ),
    ],
    against: Annotated[list[str], typer.Option(metavar="OBSERVED", help=_OBSERVED_HELP)],
    satellite: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CUBE",
            help="The forecasts' own source, to report its bias against OBSERVED.",
        ),
    ] = None,
    min_days: MinDays = None,
    places: Places = None,
    name_field: NameField = None,
    layer: Layer = None,
    output: Outputs = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    variable: Annotated[
        str | None, typer.Option(help="The variable of OBSERVED that holds AOT.")
    ] = None,
    product: Annotated[
        str | None, typer.Option(help="OBSERVED's name in the catalog, or its YAML file.")
    ] = None,
    scale: Annotated[
        float | None, typer.Option(help="The scale factor from OBSERVED's stored values to AOT.")
    ] = None,
    dates: Annotated[
        str | None,
        typer.Option(metavar="FIRST|D1,D2,...", help="The dates of OBSERVED's undated bands."),
    ] = None,
    date_order: Annotated[
        str | None,
        typer.Option(
            metavar="dmy|mdy|ymd", help="The order of day, month and year in OBSERVED's table."
        ),
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Treat a damaged file of OBSERVED as a gap.")
    ] = False,
) -> None:
    """Score issued forecasts against later observations.

    \b
    Examples:
      aerosolcast verify outlooks/ --against aot.zarr -o verified.png
      aerosolcast verify next.tif --against Dakar.lev15 --satellite aot.zarr --json
    """
    import_array_libraries(clustered=False)
    from aerosolcast.workflows import verify as workflow

    inputs = [*forecasts, *against, *(satellite or ()), *(places or ())]
    inputs += workflow.find_outputs_among_forecasts(output or (), forecasts)
    destinations = _build_destinations(output, inputs, overwrite)
    scores = workflow.verify(
        forecasts,
        against,
        places=places or None,
        name_field=name_field,
        layer=layer,
        satellite=satellite or None,
        min_days=min_days,
        variable=variable,
        product=product,
        scale=scale,
        dates=dates,
        date_order=date_order,
        skip_bad=skip_bad,
    )
    _write_and_print_scores(scores, destinations, as_json)


def _build_destinations(
    outputs: list[Path] | None, inputs: list[Any], overwrite: bool
) -> list[Destination]:
    """Check every output before the scoring starts."""
    from aerosolcast.workflows.score_export import build_scores_destination

    return [build_scores_destination(path, inputs, overwrite) for path in outputs or ()]


def _write_and_print_scores(
    scores: xr.Dataset, destinations: list[Destination], as_json: bool
) -> None:
    """Write `scores` to every destination, and print them as a table or as JSON."""
    from aerosolcast.core.progress import logger
    from aerosolcast.cube.lineage import get_source_paths
    from aerosolcast.outputs.output_paths import insert_issue_date
    from aerosolcast.outputs.scoresheet import format_scores
    from aerosolcast.workflows.score_export import format_scores_json, write_scores

    # The issue date and the full list of inputs are known only after scoring. All destinations are
    # checked again before any is written.
    checked_destinations = [
        insert_issue_date(destination, scores).with_inputs(get_source_paths(scores)).check()
        for destination in destinations
    ]
    for destination in checked_destinations:
        written_path = write_scores(scores, destination)
        logger.info(f"Wrote {written_path}.")
    print(format_scores_json(scores) if as_json else format_scores(scores))
