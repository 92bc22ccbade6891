"""The commands `ingest`, `info` and `catalog`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from aerosolcast.cli.app import app
from aerosolcast.cli.input_options import InputOptions, add_input_options

_CATALOG_ROW = "{name:<19}{cadence:<9}{service:<11}{title}"


@app.command()
@add_input_options
def ingest(
    source: InputOptions,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="CUBE.nc|CUBE.zarr", help="The cube to write.")
    ],
    append: Annotated[
        bool, typer.Option("--append", help="Add only the periods and days that the cube lacks.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite",
            help="Replace a cube that holds other values, or any other file. "
            "With --append, let new values replace stored ones.",
        ),
    ] = False,
) -> None:
    """Decode AOT files once, into a cube that every command opens quickly.

    \b
    Examples:
      aerosolcast ingest neo/ -o aot.nc
      aerosolcast ingest daily/ -o sahel.zarr --bbox=-20,5,40,25 --cadence 8-day
      aerosolcast ingest new/ -o aot.nc --append
      aerosolcast ingest corrected/ -o aot.nc --append --overwrite
    """
    from aerosolcast.core.layout import get_space, is_simulated
    from aerosolcast.cube import ingestion
    from aerosolcast.cube.description import describe_time_range

    cube, changed_count = ingestion.ingest(
        source.paths, output, append=append, overwrite=overwrite, **source.reading_options
    )
    action = f"Wrote {changed_count} period(s) to" if changed_count else "Nothing new for"
    simulated_note = " (simulated data)" if is_simulated(cube.attrs) else ""
    print(f"{action} {output}{simulated_note}: {get_space(cube)}, {describe_time_range(cube)}.")


@app.command()
@add_input_options
def info(
    source: InputOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show an input's product, grid or sites, dates, gaps and coverage.

    \b
    Examples:
      aerosolcast info neo/
      aerosolcast info aot.zarr --json
    """
    from aerosolcast.cube.description import format_summary, summarise_cube

    cube = source.open()
    if as_json:
        print(json.dumps(summarise_cube(cube), indent=2))
    else:
        print(format_summary(cube))


@app.command()
def catalog(
    name: Annotated[
        str | None, typer.Argument(help="Show this product, or validate this YAML file.")
    ] = None,
) -> None:
    """List the known products.

    \b
    Examples:
      aerosolcast catalog
      aerosolcast catalog gibs-noaa20
      aerosolcast catalog my-product.yaml
    """
    if name:
        _print_product(name)
    else:
        _print_product_table()


def _print_product(name: str) -> None:
    import yaml

    from aerosolcast.sources.catalog import find_product

    product = find_product(name)
    fields = product.model_dump(mode="json", exclude_defaults=True, exclude={"colours"})
    print(yaml.safe_dump(fields, sort_keys=False, allow_unicode=True), end="")


def _print_product_table() -> None:
    from aerosolcast.sources.catalog import load_products

    print(_CATALOG_ROW.format(name="NAME", cadence="CADENCE", service="FETCH", title="PRODUCT"))
    for product in load_products().values():
        row = _CATALOG_ROW.format(
            name=product.name,
            cadence=product.cadence or "-",
            service=product.fetch.service if product.fetch else "-",
            title=product.title,
        )
        print(row)
