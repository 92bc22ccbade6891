"""What importing the package provides."""

import subprocess
import sys

import pytest

import aerosolcast

ACCESSOR_ASSERTIONS = """
import xarray
assert xarray.Dataset().rio.write_crs(4326).rio.crs == "EPSG:4326"
assert hasattr(xarray.DataArray(), "aot")
"""


def test_dir_lists_the_public_functions():
    assert {"open_cube", "load_model", "join"} <= set(dir(aerosolcast))


@pytest.mark.parametrize(
    "imports", ["aerosolcast", "xarray, aerosolcast", "aerosolcast, rioxarray"]
)
def test_accessors_are_registered_once_in_any_import_order(imports):
    script = f"import {imports}\n{ACCESSOR_ASSERTIONS}"
    warning_filter = "error:registration of accessor"
    subprocess.run([sys.executable, "-W", warning_filter, "-c", script], check=True)
