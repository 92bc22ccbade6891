"""Every command and accessor method, on a small cube, a large one, and one ten times as long."""

import json

from timing import Section, print_row

# (time, lat, lon)
CUBE_SHAPES = {"small": (150, 30, 50), "large": (700, 180, 360), "long": (7000, 180, 360)}

_QUICK_CUBE_SHAPE = (60, 12, 24)
_ACCESSOR_METHODS = (
    *("windows", "predict", "evaluate", "series", "report"),
    *("verify", "like", "plot", "to_netcdf", "to_geotiff", "to_table"),
)
_REGION_FEATURE = {
    "type": "Feature",
    "properties": {"name": "Sahel"},
    "geometry": {
        "type": "Polygon",
        "coordinates": [[[-15, 5], [20, 5], [20, 25], [-15, 25], [-15, 5]]],
    },
}


def benchmark_commands(runner):
    """Run the commands that do not train."""
    (runner.working_directory / "region.geojson").write_text(json.dumps(_REGION_FEATURE))
    for command in ("--help", "catalog"):
        print_row(f"`{command}`", runner.measure_best(runner.run_cli, command))
    print_row("`demo`", runner.run_cli("demo", "-o", "demo"))
    _print_table(runner, _iter_command_costs)


def benchmark_methods(runner):
    """Call the accessor's methods that do not train."""
    _print_table(runner, _iter_method_costs)


def benchmark_studies(runner):
    """Run `fit`, `tune` and `reproduce`."""
    _print_table(runner, _iter_study_costs)


def _print_table(runner, iter_costs):
    """Print a row for each job, with a column for each cube size.

    `iter_costs(runner, size_name, shape)` yields (job label, cost). The sizes take turns, so that
    each row is printed as soon as it is complete.
    """
    print_row("Job", *runner.sizes)
    shapes = {
        size_name: runner.choose(full=CUBE_SHAPES[size_name], quick=_QUICK_CUBE_SHAPE)
        for size_name in runner.sizes
    }
    columns = [iter_costs(runner, size_name, shape) for size_name, shape in shapes.items()]
    for results in zip(*columns, strict=True):
        labels, costs = zip(*results, strict=True)
        print_row(f"`{labels[0]}`", *costs)


def _iter_command_costs(runner, size_name, shape):
    cube = runner.prepare_input("cube", *shape)
    start = runner.run_check("date_from_end", cube, 36)
    second_sensor_cube = runner.prepare_input("later", *shape)
    forecast_path = f"{size_name}-issued.nc"
    # Each key is both the row's label and the start of the command line.
    arguments_by_command = {
        "info": (cube,),
        "ingest": (cube, "-o", f"{size_name}.zarr"),
        "join": (cube, second_sensor_cube, "-o", f"{size_name}-joined.zarr"),
        "forecast": (cube, "-o", "next.tif"),
        "forecast --span 3 --steps 3 --end": (start, cube, "-o", forecast_path),
        "forecast --places": ("region.geojson", cube, "-o", "outlook.xlsx"),
        "evaluate": (cube, "--start", start),
        "verify": (forecast_path, "--against", cube),
        "plot": (cube, "-o", "map.png"),
        "series": (cube, "--point", "13.5,2.1"),
        "report": (cube, "-o", "report.html"),
    }
    for command, arguments in arguments_by_command.items():
        costs = {command: runner.measure_cold(runner.run_cli, *command.split(), *arguments)}
        if command == "forecast":
            # Measured before yielding, since the next size's run clears the checkpoint.
            costs["forecast, again"] = runner.run_cli(command, *arguments)
        yield from costs.items()


def _iter_method_costs(runner, size_name, shape):
    cube = runner.prepare_input("cube", *shape)
    end = runner.run_check("date_from_end", cube, 5)
    forecast_path = f"{size_name}-issued.nc"
    runner.run_cli("forecast", cube, "--end", end, "-o", forecast_path)
    for method in _ACCESSOR_METHODS:
        cost = runner.measure_cold(runner.run_job, "accessor", method, cube, forecast_path)
        yield f".aot.{method}", cost


def _iter_study_costs(runner, size_name, shape):
    cube = runner.prepare_input("cube", *shape)
    yield ".aot.fit", runner.run_job("fit", cube, *runner.choose(full=(), quick=(1,)))
    epoch_arguments = runner.choose(full=(), quick=("--epochs", 1))
    for command in ("tune", "reproduce"):
        arguments = (cube, "--quick", "-o", f"{size_name}-{command}", *epoch_arguments)
        yield f"{command} --quick", runner.run_cli(command, *arguments)


SECTIONS = {
    "commands": Section(benchmark_commands),
    "methods": Section(benchmark_methods),
    "studies": Section(benchmark_studies),
}
