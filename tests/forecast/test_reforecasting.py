"""The dates and cells of the calibration hindcast, and its independence of thread timing."""

import numpy as np
import pytest

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.features.tiles import Tiles
from aerosolcast.forecast import tile_state
from aerosolcast.postprocessing.calibrator import OnlineCalibrator
from aerosolcast.postprocessing.schedule import ReforecastSchedule
from tests.cubes import make_grid_cube, simulate_ar1_anomalies


@pytest.fixture(scope="module")
def selections():
    """(fit, date): which of 3,000 days each of the next 400 daily fits selects, at 144×288."""
    (tiles,) = Tiles.partition_space(Grid.from_global_shape(144, 288), 24)
    schedule = ReforecastSchedule.from_tiles(tiles, Cadence.DAILY, start_period=0)
    return np.array(
        [schedule.is_selected(np.arange(3000), fit_period) for fit_period in range(3000, 3400)]
    )


def test_schedule_never_selects_a_dropped_date_again(selections):
    assert not (selections[1:] & ~selections[:-1]).any()


def test_schedule_spreads_few_dates_over_the_whole_record(selections):
    assert selections[0].sum() < 80
    assert selections[0].reshape(10, -1).any(axis=1).all()


def test_patches_cover_every_observed_region():
    grid = Grid.from_global_shape(720, 1440)
    observation_counts = np.zeros(grid.shape)
    regions = [np.s_[240:320, 1000:1080], np.s_[360:420, 440:520], np.s_[130:190, 720:800]]
    for region in regions:
        observation_counts[region] = 1

    tiles = Tiles.sample_patches(grid, observation_counts, 32, 6, halo=16)

    is_scored = np.zeros(grid.shape, bool)
    is_scored.flat[tiles.cell_indices.ravel()[tiles.interior_indices]] = True
    assert tiles.shape == (6, 64, 64)
    assert all(is_scored[region].any() for region in regions)


def test_order_of_finished_reforecasts_changes_no_bit(monkeypatch):
    values = 0.3 * np.exp(0.4 * simulate_ar1_anomalies((200, 66, 68)))
    cube = make_grid_cube(values, Cadence.DAILY, grid=Grid(66, 68, 40, 0, 1, 1))
    monkeypatch.setattr(tile_state, "BATCH_VALUES", 1)
    expected = cube.aot.predict("regression")
    add_reforecast = OnlineCalibrator.add_reforecast

    def add_and_reverse(calibrator, *arguments):
        add_reforecast(calibrator, *arguments)
        calibrator.pending_reforecasts.reverse()

    monkeypatch.setattr(OnlineCalibrator, "add_reforecast", add_and_reverse)
    forecast = cube.aot.predict("regression")

    assert forecast.equals(expected)
    assert forecast.attrs["rmse"] == expected.attrs["rmse"]
