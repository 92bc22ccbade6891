"""Streaming a cube's frames."""

import numpy as np
import pytest

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.layout import COVERAGE
from aerosolcast.cube.ingestion import ingest
from aerosolcast.features.frame_reader import FrameReader
from tests.cubes import make_grid_cube
from tests.features.synthetic_features import make_wave_frames


@pytest.mark.parametrize("file_name", [None, "cube.nc", "cube.zarr"])
def test_blocks_hold_coverage_only_in_the_requested_periods(file_name, tmp_path):
    expected_frames = make_wave_frames(150)
    expected_coverage = np.random.default_rng(0).random(expected_frames.shape, np.float32)
    cube = make_grid_cube(expected_frames, Cadence.DAILY)
    cube[COVERAGE] = cube[COVERAGE].copy(data=expected_coverage)
    if file_name:
        cube = ingest(cube, tmp_path / file_name).cube
    reader = FrameReader.from_cube(cube)
    skip_count = 14
    requested_indices = np.array([3, 20, 21, 22, 70, 149])
    read_indices = requested_indices[requested_indices >= skip_count]

    blocks = reader.iter_blocks(7, reader.start + requested_indices, skip_count)
    frames, coverage = map(np.concatenate, zip(*blocks, strict=True))

    np.testing.assert_array_equal(frames, expected_frames[skip_count:])
    np.testing.assert_array_equal(
        coverage[read_indices - skip_count], expected_coverage[read_indices]
    )
    assert np.count_nonzero(coverage.any(axis=(1, 2))) == len(read_indices)
