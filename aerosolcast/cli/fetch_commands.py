"""The commands `fetch` and `join`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aerosolcast.cli.app import app
from aerosolcast.cli.startup import import_array_libraries

if TYPE_CHECKING:
    import xarray as xr

_CubeOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="CUBE.nc|CUBE.zarr", help="The cube to write.")
]


@app.command(context_settings={"allow_extra_args": True})
def fetch(
    context: typer.Context,
    product: Annotated[
        str, typer.Argument(metavar="PRODUCT", help="A name from `aerosolcast catalog`.")
    ],
    output: _CubeOutput,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="The first day. Default: the cube's or the record's; for a guide, 30 days back.",
        ),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="The last day. Default: the last finished day, and a stalled feed is an error.",
        ),
    ] = None,
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="AERONET sites, by name.")
    ] = None,
    bbox: Annotated[
        str | None, typer.Option(metavar="W,S,E,N", help="A bounding box, in degrees.")
    ] = None,
    grid: Annotated[
        str | None, typer.Option(metavar="ROWSxCOLS|native", help="The grid to average to.")
    ] = None,
    cadence: Annotated[
        str | None,
        typer.Option(metavar="daily|8-day|monthly", help="A new cube's cadence. Default: 8-day."),
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="Another GIBS, AERONET or GEFS server.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="How long to wait for data from the server. Default: 15, or 120 for AERONET.",
        ),
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Skip a day whose download keeps failing.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace a file that is not a cube or, for a guide, a guide store."
        ),
    ] = False,
) -> None:
    """Download or update satellite AOT, sun photometer data or model guidance.

    The gibs-* products, aeronet and gefs-aerosols need no login. A rerun with the same output
    downloads only what is new or still provisional, and keeps the box, grid, sites and cadence.

    \b
    Examples:
      aerosolcast fetch gibs-noaa20 --start 2022 --cadence daily -o aot.zarr
      aerosolcast fetch gibs-noaa20 -o aot.zarr
      aerosolcast fetch gibs-terra --start 2020 --bbox=-20,5,40,25 -o sahel.nc
      aerosolcast fetch mod08-m3 --start 2015 -o modis.nc
      aerosolcast fetch aeronet --site Dakar_Belair Banizoumbou -o sites.nc
      aerosolcast fetch gefs-aerosols -o guide.nc
    """
    # An option takes one value, so the further names of `--site A B` arrive as extra arguments.
    if context.args and not site:
        context.fail(f"Got unexpected extra argument ({' '.join(context.args)})")

    import_array_libraries(clustered=False)
    from aerosolcast.workflows.fetching import fetch as workflow

    stored = workflow.fetch(
        product,
        output,
        start=start,
        end=end,
        grid=grid,
        bbox=bbox,
        cadence=cadence,
        site=[*site, *context.args] if site else None,
        server=server,
        timeout=timeout,
        skip_bad=skip_bad,
        overwrite=overwrite,
    )
    print(f"{_describe_changes(stored)} {output}: {_describe_contents(stored)}.")


def _describe_changes(stored: xr.Dataset) -> str:
    """Return what a fetch did to `stored`, as the words that precede the output's path."""
    from rich.filesize import decimal as format_byte_count

    from aerosolcast.core.layout import ISSUE_TIME

    added_count, byte_count = stored.encoding["fetched"]
    revised_count = stored.encoding.get("revised", 0)
    download_size = format_byte_count(byte_count)
    if added_count:
        unit = "run" if ISSUE_TIME in stored.dims else "date"
        revisions = f" and revised {revised_count}" if revised_count else ""
        return f"Added {added_count} {unit}(s){revisions}, {download_size} downloaded, to"
    if revised_count:
        return f"Revised {revised_count} date(s), {download_size} downloaded, in"
    return "Nothing new for"


def _describe_contents(stored: xr.Dataset) -> str:
    """Return the grid or sites of a cube or guide store, and its range of dates."""
    from aerosolcast.core.layout import ISSUE_TIME, get_space
    from aerosolcast.cube.description import describe_time_range

    if ISSUE_TIME in stored.dims:
        first_run, last_run = stored[ISSUE_TIME].values[[0, -1]].astype("datetime64[D]")
        return f"{get_space(stored)}, runs from {first_run} to {last_run}"
    return f"{get_space(stored)}, {describe_time_range(stored)}"


@app.command()
def join(
    earlier: Annotated[
        str,
        typer.Argument(metavar="EARLIER", help="The earlier record: a cube, directory or glob."),
    ],
    later: Annotated[
        str, typer.Argument(metavar="LATER", help="The later record, which must overlap it.")
    ],
    output: _CubeOutput,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace a cube that holds other values, or any other file."
        ),
    ] = False,
) -> None:
    """Join two satellites' records, correcting the bias between them.

    The earlier record is regridded and rescaled to match the later one, so that `fetch` of the
    later product extends the result.

    \b
    Examples:
      aerosolcast join terra.nc noaa20.zarr -o aot.zarr
      aerosolcast fetch gibs-noaa20 -o aot.zarr
    """
    import_array_libraries(clustered=False)
    from aerosolcast.core.layout import get_grid, is_simulated
    from aerosolcast.cube import joining
    from aerosolcast.cube.description import describe_time_range

    cube = joining.join(earlier, later, output, overwrite=overwrite)
    simulation_label = " (simulated data)" if is_simulated(cube.attrs) else ""
    print(f"Wrote {output}{simulation_label}: {get_grid(cube)}, {describe_time_range(cube)}.")
    print(
        "Over {join_overlap}, the later record is {join_bias:+.4f} from the earlier. "
        "Before {join_date}, AOT became {join_gain:.3f} × AOT {join_offset:+.4f} "
        "on average.".format(**cube.attrs)
    )
