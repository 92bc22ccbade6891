"""Fixtures for the tests of the cube package."""

import pytest


@pytest.fixture(params=["cube.nc", "cube.zarr"])
def cube_path(request, tmp_path):
    """An unused path for a stored cube, in each format."""
    return tmp_path / request.param
