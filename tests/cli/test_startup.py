"""What a command changes in the console's own process, and in a Python caller's."""

import subprocess
import sys

import pytest

from aerosolcast.core.grid import Grid
from tests.cubes import simulate_cube

IN_PROCESS_COMMAND_SCRIPT = """
import contextlib
import gc
import os
import sys

from aerosolcast.cli import main

def get_process_state():
    return dict(os.environ), gc.get_freeze_count(), sys.excepthook, sys.stderr

os.environ.pop("OPENBLAS_NUM_THREADS", None)
initial_state = get_process_state()
with contextlib.suppress(SystemExit):
    main(["info", "absent.nc"])
assert get_process_state() == initial_state
assert None not in sys.modules.values()

import dask
assert dask.config.get("scheduler", None) is None
"""
NATIVE_OUTPUT_SCRIPT = """
import os
import sys

from aerosolcast.cli.startup import configure_process
from aerosolcast.core.native_stderr import suppress_native_stderr

configure_process(sys.argv[1])
with suppress_native_stderr():
    os.write(2, b"suppressed ")
os.write(2, b"native ")
raise ValueError("a traceback")
"""
IMPORTED_MODULES_SCRIPT = """
import contextlib
import sys

from aerosolcast.cli import main

with contextlib.suppress(SystemExit):
    main()
print(*sys.modules, file=sys.stderr)
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def get_imported_modules(*command_arguments):
    """Return the modules that the console imports to run a command."""
    return set(run_python("-c", IMPORTED_MODULES_SCRIPT, *command_arguments).stderr.split())


@pytest.fixture(scope="module")
def cube_path(tmp_path_factory):
    cube = simulate_cube(24, grid=Grid.from_global_shape(6, 12))
    return cube.aot.to_netcdf(tmp_path_factory.mktemp("startup") / "cube.nc")


def test_command_in_a_callers_process_leaves_it_unchanged():
    process = run_python("-c", IN_PROCESS_COMMAND_SCRIPT)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("command_name", "expected_start"), [("forecast", "native Traceback"), ("train", "Traceback")]
)
def test_console_discards_native_output_but_not_tracebacks(command_name, expected_start):
    stderr = run_python("-c", NATIVE_OUTPUT_SCRIPT, command_name).stderr
    assert stderr.startswith(expected_start)
    assert stderr.endswith("ValueError: a traceback\n")


def test_forecast_prints_no_litert_messages(cube_path, tmp_path):
    process = run_python("-m", "aerosolcast", "forecast", cube_path, "-o", tmp_path / "next.nc")
    assert process.returncode == 0, process.stderr
    assert "TensorFlow Lite" not in process.stderr


def test_help_does_not_import_numpy():
    modules = get_imported_modules("--help")
    assert "typer" in modules
    assert "numpy" not in modules


def test_info_imports_neither_rioxarray_nor_distributed(cube_path):
    modules = get_imported_modules("info", cube_path)
    assert "xarray" in modules
    assert not modules & {"rioxarray", "distributed"}
