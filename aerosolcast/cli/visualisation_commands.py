"""The commands that present a forecast: `demo`, `plot`, `series` and `report`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from aerosolcast.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from aerosolcast.destinations.destination import Destination

_DEFAULT_REPORT_THRESHOLDS = [0.5]
_PRINTED_BASELINES = ("persistence", "climatology")


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")
    ],
    overwrite: Overwrite = False,
) -> None:
    """Simulate a small archive, forecast it and draw the map.

    \b
    Example:
      aerosolcast demo -o demo
    """
    from aerosolcast.workflows.demo import run_demo

    outputs = run_demo(output, overwrite=overwrite)
    archive = f"{outputs.image_count} simulated images, in NASA Earth Observations' format"
    descriptions = {
        str(outputs.archive_directory): archive,
        str(outputs.netcdf_path): "the forecast, as NetCDF",
        str(outputs.geotiff_path): "the forecast, as GeoTIFF for a GIS",
        str(outputs.map_path): "a map of its first step",
    }
    print("These data are simulated: they show how aerosolcast works, not how well. Wrote:")
    path_width = max(map(len, descriptions))
    for path, description in descriptions.items():
        print(f"  {path:{path_width}}  {description}")
    report_arguments = [str(outputs.archive_directory), "-o", str(output / "report.html")]
    print("Next: aerosolcast report", shlex.join(report_arguments))


@app.command()
@add_input_options
def plot(
    source: InputOptions,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .png, .jpg, .svg or .pdf, or an animated .gif."),
    ],
    kind: Annotated[
        str | None,
        typer.Option(
            help="mean, category (the most likely tercile), below, near, above, normal, anomaly, "
            "spread, exceedance, p05 to p95, fan, observed, coverage, or a variable of a hindcast "
            "file. [default: mean, or fan for a few stations]"
        ),
    ] = None,
    step: Annotated[
        int | None, typer.Option(min=1, help="Map only this step, counting from 1.")
    ] = None,
    history: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="The number of observed periods to show. "
            "[default: 12 in an animation, 24 in a fan chart]",
        ),
    ] = None,
    places: Places = None,
    name_field: NameField = None,
    layer: Layer = None,
    model: Model = None,
    steps: Steps = None,
    span: Span = 1,
    end: End = None,
    exceed: Exceed = None,
    guide: Guide = None,
    overwrite: Overwrite = False,
) -> None:
    """Map or chart a forecast. INPUT is observations to forecast, a forecast file, or both.

    \b
    Examples:
      aerosolcast plot aot.zarr -o next.png
      aerosolcast plot forecast.nc --kind category --places provinces.geojson -o outlook.png
      aerosolcast plot aot.zarr --kind exceedance --exceed 0.5 -o exceedance.pdf
      aerosolcast plot aot.zarr --steps 3 -o outlook.gif
      aerosolcast plot Dakar.lev15 --steps 7 -o week.png
    """
    from aerosolcast.cube.place_options import PlaceOptions
    from aerosolcast.forecast.options import ForecastOptions
    from aerosolcast.workflows.forecast_inputs import open_forecast_inputs
    from aerosolcast.workflows.plotting import PlotOptions, plot_inputs

    result = plot_inputs(
        open_forecast_inputs(source.paths, source.reading_options),
        ForecastOptions(model, steps, exceed, span, end, guide),
        PlaceOptions(places, name_field, layer),
        PlotOptions(kind=kind, step=step, history=history, path=output, overwrite=overwrite),
    )
    print("Wrote", result.path)


@app.command()
@add_input_options
def series(
    source: InputOptions,
    point: Annotated[
        list[str] | None, typer.Option(metavar="LAT,LON", help="A point. May be repeated.")
    ] = None,
    places: Places = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The .csv or .xlsx to write. [default: stdout]"),
    ] = None,
    chart: Annotated[Path | None, typer.Option(help="Also write a fan chart to this file.")] = None,
    name_field: NameField = None,
    layer: Layer = None,
    model: Model = None,
    steps: Steps = None,
    span: Span = 1,
    end: End = None,
    exceed: Exceed = None,
    guide: Guide = None,
    overwrite: Overwrite = False,
) -> None:
    """Tabulate time series for places. INPUT is observations, a forecast file, or both.

    \b
    Examples:
      aerosolcast series aot.zarr --point 14.7,-17.4
      aerosolcast series aot.zarr --places cities.csv --steps 3 -o aot.csv --chart aot.png
      aerosolcast series aot.zarr --places districts.gpkg --name-field NAME_1 -o districts.xlsx
      aerosolcast series Dakar.lev15 --steps 7 -o dakar.csv
    """
    from aerosolcast.core.layout import SITE
    from aerosolcast.cube.lineage import get_source_paths
    from aerosolcast.cube.place_options import PlaceOptions
    from aerosolcast.destinations.destination import Destination
    from aerosolcast.destinations.kinds import OutputKind
    from aerosolcast.forecast.options import ForecastOptions
    from aerosolcast.outputs.formats.suffixes import FIGURE_SUFFIXES, SPREADSHEET_SUFFIXES
    from aerosolcast.sources.places import parse_point
    from aerosolcast.workflows.forecast_inputs import open_forecast_inputs
    from aerosolcast.workflows.forecasting import get_file_paths
    from aerosolcast.workflows.time_series import tabulate_inputs

    all_places = [*map(parse_point, point or ()), *(places or ())]
    inputs = open_forecast_inputs(source.paths, source.reading_options)
    datasets = [dataset for dataset in (inputs.cube, inputs.forecast) if dataset is not None]
    if not all_places and not any(SITE in dataset.dims for dataset in datasets):
        raise InputError("No place was given.", remedy="Add --point LAT,LON or --places FILE.")

    input_paths = [*get_source_paths(*datasets), *get_file_paths(places, guide)]

    def create_destination(
        path: Path | None, kind: OutputKind, suffixes: tuple[str, ...]
    ) -> Destination | None:
        if path is None:
            return None
        destination = Destination(path, kind, inputs=input_paths, overwrite=overwrite)
        return destination.check_suffix(suffixes).check()

    # From a forecast file alone, the table has the rows that `forecast` writes.
    table_kind = OutputKind.FORECAST if inputs.cube is None else OutputKind.SERIES
    table_destination = create_destination(output, table_kind, SPREADSHEET_SUFFIXES)
    chart_destination = create_destination(chart, OutputKind.FIGURE, FIGURE_SUFFIXES)

    table = tabulate_inputs(
        inputs,
        ForecastOptions(model, steps, exceed, span, end, guide),
        PlaceOptions(all_places or None, name_field, layer),
    )
    _write_series(table, table_destination, chart_destination)


def _write_series(
    table: pd.DataFrame,
    table_destination: Destination | None,
    chart_destination: Destination | None,
) -> None:
    """Write the table to its file or else to stdout, and the fan chart if it has a destination."""
    from aerosolcast.core.progress import logger
    from aerosolcast.outputs.formats.spreadsheets import write_csv, write_table
    from aerosolcast.outputs.output_paths import insert_issue_date

    # Both final names are checked before either file is written.
    if table_destination is not None:
        table_destination = insert_issue_date(table_destination, table).check()
    if chart_destination is not None:
        chart_destination = insert_issue_date(chart_destination, table).check()

    if table_destination is None:
        write_csv(table, sys.stdout)
    else:
        table_path = write_table(table, table_destination)
        place_count = table["place"].nunique()
        place_noun = "places" if place_count > 1 else "place"
        print(f"Wrote {table_path}: {len(table)} rows, {place_count} {place_noun}")

    if chart_destination is not None:
        from aerosolcast.outputs.figures.fan_chart import fan_chart
        from aerosolcast.outputs.figures.saving import save_figure

        chart_path = save_figure(fan_chart(table), chart_destination)
        if table_destination is None:  # stdout must hold only the CSV.
            logger.info("Wrote %s", chart_path)
        else:
            print(f"Wrote {chart_path}")


@app.command()
@add_input_options
def report(
    source: InputOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .html page to write.")],
    title: Annotated[str | None, typer.Option(help="The page's heading.")] = None,
    places: Places = None,
    name_field: NameField = None,
    layer: Layer = None,
    model: Model = None,
    steps: Annotated[int, typer.Option(help="The number of steps to forecast.")] = 3,
    span: Span = 1,
    exceed: Exceed = _DEFAULT_REPORT_THRESHOLDS,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="DATE", help="The first date of the hindcast. [default: the recent record]"
        ),
    ] = None,
    end: End = None,
    guide: Guide = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one offline page: the forecast for your places, maps, and hindcast scores.

    \b
    Examples:
      aerosolcast report aot.zarr -o report.html
      aerosolcast report aot.zarr --bbox -20,0,25,25 --steps 6 --exceed 0.8 -o sahel.html
      aerosolcast report aot.zarr --span 7 --places states.gpkg --title "Dust" -o {issued}.html
    """
    from aerosolcast.cube.place_options import PlaceOptions
    from aerosolcast.forecast.options import ForecastOptions
    from aerosolcast.workflows.report import generate_report

    path, scores = generate_report(
        source.open(),
        output,
        ForecastOptions(model, steps, exceed, span, end, guide),
        start=start,
        place_options=PlaceOptions(places, name_field, layer),
        title=title,
        overwrite=overwrite,
    )
    print(f"Wrote {path}")
    if scores is None:
        print("The record is too short to score the forecast on.")
    else:
        print(_format_first_step_rmse(scores))


def _format_first_step_rmse(scores: xr.Dataset) -> str:
    from aerosolcast.core.layout import is_simulated

    first_step = scores.isel(lead=0)
    baseline_rmse = ", ".join(
        f"{name} {first_step['baseline_rmse'].sel(baseline=name):.4f}"
        for name in _PRINTED_BASELINES
    )
    simulated_note = ", on simulated data" if is_simulated(scores.attrs) else ""
    return (
        f"RMSE one step ahead: {first_step['rmse']:.4f} ({baseline_rmse}), "
        f"{scores.attrs['sample']}{simulated_note}, from {first_step['pairs'].item():,} pairs."
    )
