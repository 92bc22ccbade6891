"""A stored cube is recognised without reading it, and a modified one is never mistaken for it."""

import gc
import shutil

import numpy as np
import pytest
import xarray as xr

from aerosolcast import open_cube
from aerosolcast.core.layout import AOT, COVERAGE
from aerosolcast.cube.ingestion import ingest
from aerosolcast.cube.store import compute_fingerprint, select_frames
from aerosolcast.cube.stored_fields import StoredField
from tests.cubes import assert_same_forecast, make_user_dataset

FRAME_COUNT = 64  # Four Zarr chunks.
CHECKPOINT_GRID_SHAPE = (66, 68)  # A much smaller grid gets no checkpoint.


def shift_dates(cube):
    return cube.assign_coords(time=cube.time + np.timedelta64(1, "D"))


def assign_in_place(cube):
    cube[AOT][0, 0, 0] = 0.5
    return cube


MODIFICATIONS = {
    "later start": lambda cube: cube.isel(time=slice(1, None)),
    "cropped": lambda cube: cube.isel(lon=slice(6)),
    "masked": lambda cube: cube.where(cube.lat > 0),
    "scaled AOT": lambda cube: cube.assign({AOT: cube[AOT] * 2}),
    "scaled coverage": lambda cube: cube.assign({COVERAGE: cube[COVERAGE] / 2}),
    "assigned in place": assign_in_place,
    "assigned in a copy": lambda cube: assign_in_place(cube.copy(deep=True)),
    "swapped fields": lambda cube: cube.rename({AOT: COVERAGE, COVERAGE: AOT}),
    "shifted dates": shift_dates,
    "shifted latitudes": lambda cube: cube.assign_coords(lat=cube.lat + 5),
    "computed": lambda cube: cube.compute(),
    "persisted": lambda cube: cube.persist(),
}


@pytest.fixture
def days():
    return make_user_dataset("2020-01-01", 70, "D")


def test_fingerprint_survives_reopening(days, cube_path):
    cube = ingest(days, cube_path).cube
    fingerprint = compute_fingerprint(cube, FRAME_COUNT)
    assert fingerprint.path == cube_path
    assert compute_fingerprint(open_cube(cube_path), FRAME_COUNT) == fingerprint
    assert compute_fingerprint(open_cube(cube), FRAME_COUNT) == fingerprint


def test_fingerprint_survives_a_deep_copy(days, cube_path):
    fingerprint = compute_fingerprint(ingest(days, cube_path).cube, FRAME_COUNT)
    copied = open_cube(cube_path).copy(deep=True)
    gc.collect()  # The original arrays no longer exist.
    assert compute_fingerprint(open_cube(copied), FRAME_COUNT) == fingerprint


@pytest.mark.parametrize("modify", MODIFICATIONS.values(), ids=MODIFICATIONS)
def test_modified_cube_has_no_fingerprint(days, cube_path, modify):
    cube = ingest(days, cube_path).cube
    assert compute_fingerprint(open_cube(modify(cube)), FRAME_COUNT) is None


def test_fingerprint_depends_on_saturation(days, cube_path):
    cube = ingest(days, cube_path).cube
    saturated = open_cube(cube.assign_attrs(saturation=1.0))
    assert compute_fingerprint(saturated, FRAME_COUNT) != compute_fingerprint(cube, FRAME_COUNT)


def test_zarr_fingerprint_changes_only_with_the_frames_that_it_covers(days, tmp_path):
    path = tmp_path / "cube.zarr"
    original = compute_fingerprint(ingest(days.drop_isel(time=[20, 69]), path).cube, FRAME_COUNT)
    assert original is not None

    cube = ingest(days.isel(time=[69]), path, append=True).cube
    assert compute_fingerprint(cube, FRAME_COUNT) == original

    cube = ingest(days.isel(time=[20]), path, append=True).cube
    after_late_day = compute_fingerprint(cube, FRAME_COUNT)
    assert after_late_day not in (original, None)

    shutil.copyfile(path / COVERAGE / "0.0.0", path / COVERAGE / "2.0.0")
    assert compute_fingerprint(cube, FRAME_COUNT) not in (after_late_day, None)


def test_select_frames_reads_only_the_selected_frames(days, cube_path, monkeypatch):
    cube = open_cube(ingest(days, cube_path).cube)
    read_dates = []
    original_read = StoredField.read

    def record_read(field):
        read_dates.extend(field.dates)
        return original_read(field)

    monkeypatch.setattr(StoredField, "read", record_read)
    indices = np.array([3, 4, 66])

    np.testing.assert_array_equal(select_frames(cube, AOT, indices).compute(), days.aod[indices])
    np.testing.assert_array_equal(np.sort(read_dates), cube.time[indices])


@pytest.mark.parametrize(("frame_count", "checkpoint_count"), [(40, 0), (300, 1)])
def test_forecast_after_shifting_dates_equals_that_in_memory(
    cube_path, monkeypatch, frame_count, checkpoint_count
):
    cache_directory = cube_path.with_name("cache")
    monkeypatch.setenv("AEROSOLCAST_CACHE", str(cache_directory))
    days = make_user_dataset("2020-01-01", frame_count, "D")
    cube = ingest(days, cube_path, grid=CHECKPOINT_GRID_SHAPE).cube
    cube.aot.predict("regression", steps=2)
    assert len(list(cache_directory.glob("checkpoint-*.npz"))) == checkpoint_count
    shifted = shift_dates(cube)

    forecast = shifted.aot.predict("regression", steps=2)

    expected = shifted.compute().aot.predict("regression", steps=2)
    assert_same_forecast(forecast, expected)
    xr.testing.assert_equal(forecast.time, expected.time)
