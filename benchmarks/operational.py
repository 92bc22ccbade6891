"""Jobs that users run routinely, compared with the first release, pysteps and statsforecast."""

from timing import (
    BENCHMARK_DIRECTORY,
    RELEASE_LABEL,
    Section,
    format_number,
    print_comparison,
    print_row,
    select_fastest,
)

_SHORT_CUBE_DAYS = 330


def benchmark_daily_update(runner):
    """Append a day to a Zarr cube, and forecast seven steps."""
    short_cost = _benchmark_update_of_cube(runner, "short", _SHORT_CUBE_DAYS)
    long_cost = _benchmark_update_of_cube(runner, "long", _get_long_cube_days(runner))
    ratio = format_number(long_cost.seconds / short_cost.seconds)
    print(f"The long cube costs {ratio} times the short one. All values equal a fresh ingest's.")


def benchmark_cams_hindcast(runner):
    """Hindcast 21 dates and three leads of CAMS at 144×288."""
    grid = runner.choose(full="144x288", quick="36x72")
    runner.run_cli("ingest", runner.cams, "--grid", grid, "-o", "cams.nc")
    # Both tools issue from two days earlier, so that each lead is scored on the same days.
    arguments = ("cams.nc", "--start", "2026-07-13")
    cost = runner.measure_best(runner.run_cli, "evaluate", *arguments, "--steps", 3)
    script = BENCHMARK_DIRECTORY / "pysteps_hindcast.py"
    pysteps_cost = runner.measure_best(runner.run_python, script, *arguments, python=runner.rivals)
    print_comparison("Hindcast of CAMS, 21 dates, 3 leads", cost, "pysteps", pysteps_cost)


def benchmark_station_hindcast(runner):
    """Hindcast one year of a station network, from March on."""
    start = runner.choose(full="2021-03-01", quick="2021-12-25")
    cost = runner.measure_best(
        runner.run_cli, "evaluate", runner.network, "--start", start, "-o", "hindcast.nc"
    )
    script = BENCHMARK_DIRECTORY / "statsforecast_hindcast.py"
    statsforecast_cost = runner.run_python(
        script, runner.network, start, "statsforecast.nc", python=runner.rivals
    )
    print_comparison("Hindcast of the stations", cost, "statsforecast", statsforecast_cost)
    print(runner.run_check("station_errors", runner.network, "hindcast.nc", "statsforecast.nc"))


def benchmark_site_hindcast(runner):
    """Hindcast four years at one site. The release reads it as a grid of one cell."""
    directory = runner.prepare_input("one_site", runner.long_site)
    dates = ("--start", runner.choose(full="2017", quick="2020-12"), "--end", "2020")
    cost = runner.measure_best(runner.run_cli, "evaluate", directory / "series.nc", *dates)
    release_cost = runner.measure_release(runner.run_cli, "evaluate", directory / "cell.nc", *dates)
    label = "Hindcast of four years at one site, by CPU time"
    print_comparison(label, cost, RELEASE_LABEL, release_cost, metric="cpu_seconds")


def benchmark_report(runner):
    """Generate a report on the large cube."""
    cube = runner.prepare_input("cube", *runner.choose(full=(700, 180, 360), quick=(60, 12, 24)))
    arguments = ("report", cube, "-o", "report.html")
    cost = runner.measure_best(runner.run_cli, *arguments)
    release_cost = runner.measure_release(runner.run_cli, *arguments)
    print_comparison("`report`, large cube", cost, RELEASE_LABEL, release_cost)


def benchmark_projected_forecast(runner):
    """Forecast directly from a sinusoidal GeoTIFF."""
    raster = runner.prepare_input("projected", *runner.choose(full=(1671, 100), quick=(40, 20)))
    direct_cost = runner.measure_best(runner.run_cli, "forecast", raster, "-o", "direct.nc")
    ingest_cost = runner.measure_best(runner.run_cli, "ingest", raster, "-o", "cube.nc")
    forecast_cost = runner.measure_best(
        runner.measure_cold, runner.run_cli, "forecast", "cube.nc", "-o", "indirect.nc"
    )
    runner.run_check("same_values", "direct.nc", "indirect.nc")
    print_comparison(
        "`forecast` from a projected GeoTIFF",
        direct_cost,
        "`ingest`, then `forecast`",
        ingest_cost + forecast_cost,
    )


def benchmark_guided_forecast(runner):
    """Measure the cost of model guidance on the long cube, with and without a checkpoint."""
    day_count = _get_long_cube_days(runner)
    guide_shape = runner.choose(full=(180, 360), quick=(18, 36))
    guide = runner.prepare_input("guide", day_count, *guide_shape)
    directory = _prepare_daily_files(runner, day_count)
    runner.run_cli("ingest", directory / "history.nc", directory / "wrong.nc", "-o", "cube.zarr")

    unguided_arguments = ("forecast", "cube.zarr", "--steps", 7, "-o", "week.nc")
    guided_arguments = (*unguided_arguments, "--guide", guide)
    unguided_cold = runner.measure_cold(runner.run_cli, *unguided_arguments)
    unguided_warm = runner.measure_best(runner.run_cli, *unguided_arguments)
    guided_cold = runner.measure_cold(runner.run_cli, *guided_arguments)
    guided_warm = runner.measure_best(runner.run_cli, *guided_arguments)
    _print_guide_overhead("`forecast --guide`, long cube, first run", guided_cold, unguided_cold)
    _print_guide_overhead("`forecast --guide`, long cube", guided_warm, unguided_warm)


def _get_long_cube_days(runner):
    return runner.choose(full=3300, quick=400)


def _prepare_daily_files(runner, day_count):
    """Return the directory that `write_daily_files` in inputs.py fills."""
    return runner.prepare_input("days", day_count, *runner.choose(full=(144, 288), quick=(16, 32)))


def _benchmark_update_of_cube(runner, size_name, day_count):
    """Print the cost of a new, a late and a corrected day. Return that of a new one, when warm."""
    runner.clear_outputs()
    label = f"Append a day and forecast 7 steps, {size_name} cube"
    directory = _prepare_daily_files(runner, day_count)
    history, incorrect_day = directory / "history.nc", directory / "wrong.nc"
    new_days = sorted(directory.glob("new-*.nc"))[: runner.repeats + 1]
    first_day, *later_days = new_days

    release_cost = None
    if runner.release is not None:
        runner.measure_release(
            runner.run_cli, "ingest", history, incorrect_day, "-o", "release.zarr"
        )
        release_cost = select_fastest(
            _append_and_forecast(runner, "release.zarr", day, python=runner.release)
            for day in later_days
        )
    runner.run_cli("ingest", history, incorrect_day, "-o", "current.zarr")
    cold_cost = _append_and_forecast(runner, "current.zarr", first_day)
    warm_cost = select_fastest(
        _append_and_forecast(runner, "current.zarr", day) for day in later_days
    )
    print_comparison(label, warm_cost, RELEASE_LABEL, release_cost)
    print_comparison(f"{label}, first run", cold_cost, RELEASE_LABEL, release_cost)
    _check_equals_fresh_ingest(runner, [history, incorrect_day, *new_days])

    late_day = directory / "late.nc"
    print_comparison(f"{label}, a late day", _append_and_forecast(runner, "current.zarr", late_day))
    _check_equals_fresh_ingest(runner, [history, incorrect_day, *new_days, late_day])

    corrected_day = directory / "corrected.nc"
    correction_cost = _append_and_forecast(runner, "current.zarr", corrected_day, "--overwrite")
    print_comparison(f"{label}, a corrected day", correction_cost)
    _check_equals_fresh_ingest(runner, [history, corrected_day, *new_days, late_day])
    return warm_cost


def _append_and_forecast(runner, cube, *ingest_arguments, python=None):
    """Return the cost of appending to `cube`, and then writing its forecast to week.nc."""
    append_cost = runner.run_cli("ingest", *ingest_arguments, "-o", cube, "--append", python=python)
    forecast_cost = runner.run_cli("forecast", cube, "--steps", 7, "-o", "week.nc", python=python)
    return append_cost + forecast_cost


def _check_equals_fresh_ingest(runner, input_paths):
    """Compare the updated cube and its forecast with those of one `ingest` of `input_paths`."""
    # A cube with a new name has no checkpoint.
    fresh_cube_count = len(list(runner.working_directory.glob("fresh-*")))
    fresh_cube = f"fresh-{fresh_cube_count}.zarr"
    runner.run_cli("ingest", *input_paths, "-o", fresh_cube)
    runner.run_cli("forecast", fresh_cube, "--steps", 7, "-o", "expected.nc")
    runner.run_check("same_values", "current.zarr", fresh_cube)
    runner.run_check("same_values", "week.nc", "expected.nc")


def _print_guide_overhead(label, guided_cost, unguided_cost):
    overhead = guided_cost.seconds / unguided_cost.seconds - 1
    print_row(label, guided_cost, "No guide", unguided_cost, f"{overhead:+.0%} in time")


SECTIONS = {
    "daily": Section(benchmark_daily_update),
    "cams": Section(benchmark_cams_hindcast, required_options=("cams", "rivals")),
    "stations": Section(benchmark_station_hindcast, required_options=("network", "rivals")),
    "site": Section(benchmark_site_hindcast, required_options=("long_site",)),
    "report": Section(benchmark_report),
    "projected": Section(benchmark_projected_forecast),
    "guide": Section(benchmark_guided_forecast),
}
