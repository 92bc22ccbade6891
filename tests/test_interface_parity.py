"""Every command agrees with its Python counterpart: in options, in defaults and in results."""

import inspect
import io
import json
import pkgutil
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main
import xarray as xr
from PIL import Image

import aerosolcast
from aerosolcast import open_cube
from aerosolcast.accessor import AotAccessor
from aerosolcast.cli import app
from aerosolcast.core.grid import Grid
from aerosolcast.cube.description import summarise_cube
from aerosolcast.models.network import Network
from tests.cubes import simulate_cube

COMMANDS = typer.main.get_command(app).commands


@dataclass(frozen=True)
class Counterpart:
    """The Python functions that together do what one command does.

    Attributes:
        functions: The functions and methods. `open_cube` stands for the command's INPUT.
        keyword_by_option: The Python name of each option that has another name there.
        command_only: The options that no function has.
        python_only: The parameters that the command lacks.
    """

    functions: tuple
    keyword_by_option: dict = field(default_factory=dict)
    command_only: tuple = ()
    python_only: tuple = ()


# In Python, a cluster is chosen by creating a `distributed.Client`.
GLOBAL_COMMAND_ONLY = {"scheduler"}
# These receive the result of another function of the counterpart.
GLOBAL_PYTHON_ONLY = {"self", "cube"}
GLOBAL_KEYWORD_BY_OPTION = {"paths": "inputs", "output": "path"}

COUNTERPARTS = {
    "ingest": Counterpart((open_cube, AotAccessor.to_netcdf), command_only=("append",)),
    "info": Counterpart((open_cube,), command_only=("as_json",)),
    "fetch": Counterpart((aerosolcast.fetch,)),
    "join": Counterpart((aerosolcast.join,)),
    "forecast": Counterpart(
        (
            open_cube,
            AotAccessor.predict,
            AotAccessor.to_netcdf,
            AotAccessor.to_geotiff,
            AotAccessor.to_table,
        )
    ),
    "train": Counterpart((open_cube, AotAccessor.fit, Network.save)),
    "tune": Counterpart((open_cube, aerosolcast.tune), {"output": "folder"}),
    "reproduce": Counterpart((open_cube, aerosolcast.reproduce), {"output": "folder"}),
    "evaluate": Counterpart(
        (open_cube, AotAccessor.evaluate, AotAccessor.to_netcdf),
        command_only=("as_json",),
        python_only=("keep_forecasts",),  # The command infers it from its outputs.
    ),
    "verify": Counterpart(
        (aerosolcast.verify, AotAccessor.verify),
        {"against": "observed"},
        command_only=("as_json", "output", "overwrite"),
        python_only=("against",),  # The accessor accepts both names.
    ),
    "plot": Counterpart((open_cube, AotAccessor.plot), python_only=("ax",)),
    "series": Counterpart(
        (open_cube, AotAccessor.series),
        # `places` takes points too, and the caller writes the DataFrame or passes it to fan_chart.
        command_only=("point", "output", "chart", "overwrite"),
        python_only=("forecast",),  # The command takes a forecast file as INPUT.
    ),
    "report": Counterpart((open_cube, AotAccessor.report)),
}
COMMANDS_WITHOUT_COUNTERPART = {"catalog", "demo"}
FUNCTIONS_WITHOUT_COMMAND = {
    aerosolcast.fan_chart,
    aerosolcast.load_model,
    AotAccessor.like,
    AotAccessor.windows,
}
for_every_command = pytest.mark.parametrize("command_name", COUNTERPARTS)


def get_options(command_name):
    """Return the command's options and arguments that have a counterpart, by Python name."""
    counterpart = COUNTERPARTS[command_name]
    keyword_by_option = GLOBAL_KEYWORD_BY_OPTION | counterpart.keyword_by_option
    return {
        keyword_by_option.get(option.name, option.name): option
        for option in COMMANDS[command_name].params
        if option.name not in {*GLOBAL_COMMAND_ONLY, *counterpart.command_only}
    }


def get_parameters(command_name):
    """Return the parameters of every function in the command's counterpart."""
    return [
        parameter
        for function in COUNTERPARTS[command_name].functions
        for parameter in inspect.signature(function).parameters.values()
    ]


def test_every_command_has_a_counterpart_or_is_listed_without_one():
    assert set(COMMANDS) == set(COUNTERPARTS) | COMMANDS_WITHOUT_COUNTERPART


def test_every_public_function_has_a_command_or_is_listed_without_one():
    members = [getattr(aerosolcast, name) for name in aerosolcast.__all__]
    members += [method for name, method in vars(AotAccessor).items() if not name.startswith("_")]
    public_functions = set(filter(inspect.isfunction, members))
    paired_functions = {
        function for counterpart in COUNTERPARTS.values() for function in counterpart.functions
    }
    assert public_functions - paired_functions == FUNCTIONS_WITHOUT_COMMAND


@for_every_command
def test_options_and_keywords_have_the_same_names(command_name):
    keywords = {parameter.name for parameter in get_parameters(command_name)}
    python_only = {*GLOBAL_PYTHON_ONLY, *COUNTERPARTS[command_name].python_only}
    assert set(get_options(command_name)) == keywords - python_only


@pytest.mark.parametrize(
    ("command_name", "method_name"),
    [
        ("forecast", "predict"),
        ("train", "fit"),
        ("evaluate", "evaluate"),
        ("verify", "verify"),
        ("plot", "plot"),
        ("series", "series"),
        ("report", "report"),
    ],
)
def test_accessor_method_itself_takes_every_option_that_is_not_about_files(
    command_name, method_name
):
    file_options = {"inputs", "forecasts", "path", "overwrite", "per_step", "skip_bad"}
    keywords = inspect.signature(getattr(AotAccessor, method_name)).parameters
    assert set(get_options(command_name)) - file_options <= set(keywords)


@for_every_command
def test_options_and_keywords_have_the_same_defaults(command_name):
    options = get_options(command_name)
    for parameter in get_parameters(command_name):
        option = options.get(parameter.name)
        if option is None or parameter.name == "path":  # One side may return instead of writing.
            continue
        if option.required:
            assert parameter.default in (parameter.empty, None), parameter.name
        elif option.multiple and option.default is not None:
            assert list(option.default) == np.ravel(parameter.default).tolist(), parameter.name
        else:
            assert option.default == parameter.default, parameter.name


@for_every_command
def test_no_option_has_an_upper_limit_that_python_lacks(command_name):
    """Limits belong in the code that both interfaces call, such as `ForecastOptions`."""
    for name, option in get_options(command_name).items():
        assert option.max is None, name


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A monthly cube of 2001 to 2003, its last 16 months, and a forecast issued in July 2003."""
    directory = tmp_path_factory.mktemp("parity")
    cube = simulate_cube(36, grid=Grid.from_global_shape(6, 12)).compute()
    cube.aot.to_netcdf(directory / "cube.nc")
    cube.isel(time=slice(20, None)).aot.to_netcdf(directory / "later.nc")
    cube.aot.predict("damped", end="2003-06").aot.to_netcdf(directory / "issued.nc")
    return directory


@pytest.fixture
def cube_path(input_directory):
    return input_directory / "cube.nc"


@pytest.fixture
def run_command(cli, tmp_path, monkeypatch):
    """A function that runs a command in an empty directory, and returns its stdout."""
    monkeypatch.chdir(tmp_path)

    def run_successfully(*arguments):
        result = cli(*arguments)
        assert result.status == 0, result.err
        return result.out

    return run_successfully


def assert_same_netcdf(first_path, second_path):
    """Assert that two files are identical, apart from `history`, which holds the time."""
    first, second = xr.load_dataset(first_path), xr.load_dataset(second_path)
    for dataset in (first, second):
        dataset.attrs.pop("history", None)
    xr.testing.assert_identical(first, second)


def read_without_timestamps(path):
    return re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "", path.read_text(encoding="utf-8"))


def test_every_counterpart_has_a_test_of_its_result():
    test_names = " ".join(globals())
    tested_commands = re.findall(r"\btest_(\w+?)_command_", test_names)
    assert set(COUNTERPARTS) <= set(tested_commands)


def test_ingest_command_writes_the_same_cube(run_command, cube_path):
    run_command("ingest", cube_path, "-o", "command.nc")
    assert_same_netcdf("command.nc", open_cube(cube_path).aot.to_netcdf("python.nc"))


def test_info_command_describes_the_same_cube(run_command, cube_path):
    expected = json.loads(json.dumps(summarise_cube(open_cube(cube_path))))
    assert json.loads(run_command("info", cube_path, "--json")) == expected


def test_join_command_writes_the_same_cube(run_command, cube_path, input_directory):
    later_path = input_directory / "later.nc"
    run_command("join", cube_path, later_path, "-o", "command.nc")
    aerosolcast.join(cube_path, later_path, "python.nc")
    assert_same_netcdf("command.nc", "python.nc")


def test_forecast_command_writes_the_same_forecast(run_command, cube_path):
    run_command("forecast", cube_path, "-o", "command.nc")
    forecast = open_cube(cube_path).aot.predict()
    assert_same_netcdf("command.nc", forecast.aot.to_netcdf("python.nc"))


def test_evaluate_command_writes_the_same_hindcast(run_command, cube_path):
    run_command("evaluate", cube_path, "--start", "2003-07", "-o", "command.nc")
    hindcast = open_cube(cube_path).aot.evaluate(start="2003-07")
    assert_same_netcdf("command.nc", hindcast.aot.to_netcdf("python.nc"))


def test_verify_command_writes_the_same_scores(run_command, cube_path, input_directory):
    forecast_path = input_directory / "issued.nc"
    run_command("verify", forecast_path, "--against", cube_path, "-o", "command.nc")
    function_scores = aerosolcast.verify(forecast_path, cube_path)
    assert_same_netcdf("command.nc", function_scores.aot.to_netcdf("function.nc"))
    accessor_scores = xr.load_dataset(forecast_path).aot.verify(cube_path)
    assert_same_netcdf("command.nc", accessor_scores.aot.to_netcdf("accessor.nc"))


def test_plot_command_draws_the_same_map(run_command, cube_path):
    """The command forecasts observations, where `aot.plot()` alone maps their last frame."""
    run_command("plot", cube_path, "-o", "command.png")
    open_cube(cube_path).aot.predict().aot.plot(path="python.png")
    with Image.open("command.png") as command_image, Image.open("python.png") as python_image:
        np.testing.assert_array_equal(command_image, python_image)


def test_series_command_prints_the_same_table(run_command, cube_path):
    csv_text = run_command("series", cube_path, "--point", "15,-15")
    printed = pd.read_csv(io.StringIO(csv_text), parse_dates=["time", "last_day"])
    expected = open_cube(cube_path).aot.series((15, -15))
    assert list(printed.columns) == list(expected.columns)
    for name in ("place", "time", "last_day", "kind"):
        assert printed[name].tolist() == expected[name].tolist()
    numeric_columns = expected.select_dtypes("number").columns
    # The CSV holds five significant digits.
    np.testing.assert_allclose(printed[numeric_columns], expected[numeric_columns], rtol=1e-4)


def test_report_command_writes_the_same_page(run_command, cube_path):
    run_command("report", cube_path, "-o", "command.html")
    python_path = open_cube(cube_path).aot.report("python.html")
    assert read_without_timestamps(Path("command.html")) == read_without_timestamps(python_path)


# The remaining commands train for minutes or download. Both interfaces call one function for each,
# so the tests compare the arguments that it receives.


class InterceptedCallError(Exception):
    """Stops a call. Its only argument is the call's arguments by name, defaults included."""


@pytest.fixture
def intercept_arguments(monkeypatch):
    """A function that calls `caller`, and returns the arguments that reach `target`."""

    def call_and_intercept(target, caller):
        function = pkgutil.resolve_name(target)

        def raise_arguments(*arguments, **keywords):
            raise InterceptedCallError(bind_arguments(function, *arguments, **keywords))

        with monkeypatch.context() as patcher:
            patcher.setattr(target.replace(":", "."), raise_arguments)
            with pytest.raises(InterceptedCallError) as error_info:
                caller()
        return error_info.value.args[0]

    return call_and_intercept


def bind_arguments(function, *arguments, **keywords):
    bound_arguments = inspect.signature(function).bind(*arguments, **keywords)
    bound_arguments.apply_defaults()
    return bound_arguments.arguments


def assert_same_arguments(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, xr.Dataset):
            xr.testing.assert_equal(actual[name], value)
        else:
            assert actual[name] == value, name


def test_train_command_passes_the_same_arguments(run_command, intercept_arguments, cube_path):
    target = "aerosolcast.workflows.train:train"
    actual = intercept_arguments(target, lambda: run_command("train", cube_path, "-o", "model"))
    assert_same_arguments(actual, intercept_arguments(target, open_cube(cube_path).aot.fit))


def test_tune_command_passes_the_same_arguments(run_command, intercept_arguments, cube_path):
    expected = bind_arguments(aerosolcast.tune, open_cube(cube_path), Path("study"))
    target = f"{aerosolcast.tune.__module__}:tune"
    actual = intercept_arguments(target, lambda: run_command("tune", cube_path, "-o", "study"))
    assert_same_arguments(actual, expected)


def test_reproduce_command_passes_the_same_arguments(run_command, intercept_arguments, cube_path):
    expected = bind_arguments(aerosolcast.reproduce, open_cube(cube_path), Path("study"))
    target = f"{aerosolcast.reproduce.__module__}:reproduce"
    actual = intercept_arguments(target, lambda: run_command("reproduce", cube_path, "-o", "study"))
    assert_same_arguments(actual, expected)


def test_fetch_command_passes_the_same_arguments(run_command, intercept_arguments):
    # The product does not exist, so nothing is downloaded even if the call is not intercepted.
    product = "no-such-product"
    expected = bind_arguments(aerosolcast.fetch, product, Path("aot.nc"))
    target = f"{aerosolcast.fetch.__module__}:fetch"
    actual = intercept_arguments(target, lambda: run_command("fetch", product, "-o", "aot.nc"))
    assert_same_arguments(actual, expected)
