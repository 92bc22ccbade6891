"""A forecast from a checkpoint equals one from the whole record. The records are simulated."""

from dataclasses import dataclass

import netCDF4
import numpy as np
import pytest

from aerosolcast import open_cube
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.cube.ingestion import ingest
from aerosolcast.forecast import predictor_registry
from aerosolcast.forecast.checkpoint import Checkpoint
from aerosolcast.postprocessing.external_predictors import (
    ExternalPredictor,
    PredictorColumns,
    PredictorInputs,
    PredictorTracker,
)
from tests.cubes import make_grid_cube, simulate_ar1_anomalies, simulate_guide

# Its blocks have 64 frames, so checkpoints are due at 256 and 320.
GRID = Grid(66, 68, 40, 0, 1, 1)


@pytest.fixture(scope="module")
def record():
    values = 0.3 * np.exp(0.4 * simulate_ar1_anomalies((345, *GRID.shape)))
    return make_grid_cube(values, Cadence.DAILY, grid=GRID).compute()


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("AEROSOLCAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def append_days(record, cli, tmp_path):
    """Return a function that stores days of the record in one Zarr cube, and returns its path."""

    def append(start, stop, factor=1):
        days = record.isel(time=slice(start, stop))
        days = days.assign({AOT: days[AOT].copy(data=factor * days[AOT].values)})
        days_path = days.aot.to_netcdf(tmp_path / f"{start}-{stop}.nc")
        cube_path = tmp_path / "cube.zarr"
        assert cli("ingest", days_path, "-o", cube_path, "--append", "--overwrite").status == 0
        return cube_path

    return append


@pytest.fixture
def count_restored_frames(monkeypatch):
    """Return a function that forecasts from a stored cube, and counts the frames it restored.

    It also asserts that the forecast equals that of the same cube in memory.
    """
    restored_counts = []
    restore = Checkpoint.restore

    def restore_and_record(checkpoint):
        restored_counts.append(restore(checkpoint))
        return restored_counts[-1]

    monkeypatch.setattr(Checkpoint, "restore", restore_and_record)

    def count(path, model="regression", **options):
        restored_counts.clear()
        expected = open_cube(path).compute().aot.predict(model, steps=2, **options)
        assert not restored_counts, "A cube in memory has no checkpoint."
        forecast = open_cube(path).aot.predict(model, steps=2, **options)
        assert np.isfinite(forecast[AOT]).all()
        for name in expected:
            np.testing.assert_allclose(forecast[name], expected[name], atol=1e-5)
        for name in expected.attrs.keys() - {"history"}:
            assert forecast.attrs[name] == pytest.approx(expected.attrs[name], abs=1e-5), name
        (restored_count,) = restored_counts
        return restored_count

    return count


@pytest.mark.parametrize(
    ("model", "span"),
    [("regression", 1), (None, 1), (None, 3)],
    ids=["baseline", "network", "span"],
)
def test_checkpoint_is_restored_as_the_cube_grows(append_days, count_restored_frames, model, span):
    assert count_restored_frames(append_days(0, 300), model, span=span) == 0
    assert count_restored_frames(append_days(300, 301), model, span=span) == 256
    path = append_days(301, 345)
    assert count_restored_frames(path, model, span=span) == 256
    assert count_restored_frames(path, model, span=span) == 320


def test_checkpoint_is_restored_up_to_the_first_run_of_a_guide(
    record, append_days, count_restored_frames
):
    guide = simulate_guide(record).isel(forecast_reference_time=slice(290, None))
    path = append_days(0, 340)

    assert count_restored_frames(path, model=None, guide=guide) == 0
    assert count_restored_frames(path, model=None, guide=guide) == 256
    revised_guide = guide * 1.5
    assert count_restored_frames(append_days(340, 341), model=None, guide=revised_guide) == 256
    assert open_cube(path).aot.predict(steps=2, guide=guide).attrs["guide_weight"] > 0.1


@dataclass
class WeekdayInputs(PredictorInputs):
    values: np.ndarray
    availability: np.ndarray

    def compute_columns(self, features, model_mean):
        return self.values[None]


class WeekdayPredictor(ExternalPredictor, PredictorTracker):
    """A weekly cycle. It has no state, so it is its own tracker."""

    columns = PredictorColumns("weekday", {"cycle": 0.1})
    first_period = None

    def create_tracker(self, tiles, lead_count):
        self.leads = np.arange(lead_count)
        return self

    def average_over(self, regions):
        return self

    def get_inputs(self, issue_periods, cells):
        weekdays = (issue_periods + self.leads[:, None]) % 7
        values = np.repeat(np.float32(weekdays[..., None] - 3) / 10, len(cells), axis=-1)
        return WeekdayInputs(values, availability=np.ones_like(values))


def test_predictor_that_follows_from_the_dates_keeps_the_checkpoint(
    append_days, count_restored_frames, monkeypatch
):
    monkeypatch.setattr(predictor_registry, "PREDICTOR_FACTORIES", [lambda *_: WeekdayPredictor()])
    assert count_restored_frames(append_days(0, 300)) == 0
    assert count_restored_frames(append_days(300, 301)) == 256


def test_corrected_day_invalidates_the_checkpoint(append_days, count_restored_frames):
    count_restored_frames(append_days(0, 300))
    assert count_restored_frames(append_days(100, 101, factor=3)) == 0


def test_truncated_checkpoint_is_ignored(append_days, count_restored_frames, cache_directory):
    path = append_days(0, 300)
    count_restored_frames(path)
    (checkpoint_path,) = cache_directory.iterdir()
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:-1000])
    assert count_restored_frames(path) == 0


def test_checkpoint_of_a_netcdf_file_lasts_until_a_value_changes(
    record, count_restored_frames, tmp_path
):
    path = tmp_path / "cube.nc"
    ingest(record.isel(time=slice(300)), path)
    assert count_restored_frames(path) == 0
    assert count_restored_frames(path) == 256

    with netCDF4.Dataset(path, "a") as file:
        file[AOT][:200] *= 2
    assert count_restored_frames(path) == 0
