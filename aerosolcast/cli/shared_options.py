"""The declarations of options that several commands share, as annotations for Typer."""

from pathlib import Path
from typing import Annotated

import typer

# The fields of `ForecastOptions`.
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A trained model's directory, or persistence, climatology, damped or regression. "
        "[default: the shipped weights]",
    ),
]
Steps = Annotated[
    int | None,
    typer.Option(
        help="The number of steps to forecast. [default: 1, or 2 if the last period is incomplete]"
    ),
]
Exceed = Annotated[
    list[float] | None,
    typer.Option(
        metavar="AOT", help="Add the probability of exceeding this threshold. May be repeated."
    ),
]
Span = Annotated[
    int,
    typer.Option(metavar="N", help="Make each step the mean of N periods, such as 7 days."),
]
End = Annotated[
    str | None,
    typer.Option(metavar="DATE", help="The last date to use. 2014-12 includes all of December."),
]
Guide = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="Model guidance to blend in: a physical model's forecasts, such as CAMS's.",
    ),
]

# The fields of `PlaceOptions`.
Places = Annotated[
    list[Path] | None,
    typer.Option(
        "--places",
        "--regions",
        metavar="FILE",
        help="Points or regions: a table of name,lat,lon, or a GeoJSON, GeoPackage or shapefile. "
        "May be repeated.",
    ),
]
NameField = Annotated[str | None, typer.Option(help="The field that holds each place's name.")]
Layer = Annotated[str | None, typer.Option(help="The layer of a GeoPackage of places.")]

Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace a file that is not an earlier output of the same kind."
    ),
]
