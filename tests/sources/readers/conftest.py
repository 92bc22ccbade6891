"""Fixtures for the readers' tests."""

import re

import pytest

from aerosolcast import open_cube


@pytest.fixture
def save_netcdf(tmp_path):
    """A function that writes a dataset under `tmp_path` and returns the file's path."""

    def save(dataset, file_name="data.nc", **options):
        dataset.to_netcdf(tmp_path / file_name, **options)
        return tmp_path / file_name

    return save


@pytest.fixture
def ingest_with_remedy(cli, tmp_path):
    """A function that expects `ingest` to fail, and retries with the error's first option."""

    def ingest(path, cause_pattern):
        output_path = tmp_path / "cube.nc"
        failure = cli("ingest", path, "-o", output_path)
        assert failure.status != 0
        assert re.search(cause_pattern, failure.err), failure.err
        flag, value = re.search(r"(--[a-z]+) (\S*\w)", failure.err).groups()
        assert cli("ingest", path, flag, value, "-o", output_path).status == 0
        return open_cube(output_path)

    return ingest
