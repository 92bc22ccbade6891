"""Work on a real dask scheduler with two worker processes, on loopback."""

import os

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream

from aerosolcast import open_cube
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.parallel import get_job_count, get_thread_count
from aerosolcast.forecast.evaluation import evaluate_and_forecast
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.sources.simulator.neo_archive import write_neo_archive
from tests.cubes import assert_same_forecast, make_grid_cube


def make_exit_plugin(marker_path, task_count):
    """Return a plugin that ends the first worker to finish `task_count` tasks, and no other.

    The class is local so that it is pickled by value: workers cannot import this module.
    """

    class ExitOnce(WorkerPlugin):
        finished_count = 0

        def transition(self, key, start, finish, **details):
            if start == "executing":
                self.finished_count += 1
            if self.finished_count >= task_count and not marker_path.exists():
                marker_path.touch()
                os._exit(1)

    return ExitOnce()


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_cluster_gives_the_local_result_when_a_worker_exits(cluster, cli, tmp_path):
    image_directory = tmp_path / "images"
    write_neo_archive(image_directory, "2020", 70, shape=(18, 36), seed=1)
    cube = open_cube(image_directory).compute()
    expected = cube.aot.evaluate(start="2020-06", steps=2)

    def run_with_failing_worker(command, *arguments):
        marker_path = tmp_path / f"{command}-exited"
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2)
            client.register_plugin(make_exit_plugin(marker_path, task_count=2), name="exit")
        assert cli(command, *arguments, "--scheduler", cluster.scheduler_address).status == 0
        assert marker_path.exists()

    run_with_failing_worker("ingest", image_directory, "-o", tmp_path / "cube.nc")
    xr.testing.assert_equal(open_cube(tmp_path / "cube.nc"), cube)
    options = ["--start", "2020-06", "--steps", 2, "-o", tmp_path / "hindcast.nc"]
    run_with_failing_worker("evaluate", tmp_path / "cube.nc", *options)
    with xr.open_dataset(tmp_path / "hindcast.nc") as hindcast:
        assert_same_forecast(hindcast, expected)
        assert hindcast.attrs["rmse"] == pytest.approx(expected.attrs["rmse"])


def test_guided_hindcasts_of_sites_and_places_run_on_the_workers(cluster):
    values = np.random.default_rng(0).uniform(0.2, 0.6, (30, 2, 3))
    cube = make_grid_cube(values, Cadence.DAILY)
    guide_coords = {
        "forecast_reference_time": cube.time.values,
        "forecast_period": [np.timedelta64(0, "s")],
        "lat": cube.lat.values,
        "lon": cube.lon.values,
    }
    guide = xr.DataArray(1.2 * values[:, None], guide_coords, list(guide_coords), name="aod550")

    def run_hindcasts():
        options = {"model": "damped", "start": "2001-01-25", "guide": guide}
        site = cube.sel(lat=19, lon=3)
        return site.aot.evaluate(**options), cube.aot.evaluate(places=(19, 3), **options)

    local_hindcasts = run_hindcasts()
    with Client(cluster), get_task_stream() as stream:
        remote_hindcasts = run_hindcasts()

    keys = [task["key"] for task in stream.data if isinstance(task["key"], str)]
    assert {"_score_task", "_sum_over_places"} <= {key.split("-")[0] for key in keys}
    for local, remote in zip(local_hindcasts, remote_hindcasts, strict=True):
        assert_same_forecast(local, remote, ["optical_thickness", "baseline_rmse"])


def test_latest_forecast_with_a_partial_period_runs_on_the_workers(cluster):
    values = np.random.default_rng(0).uniform(0.2, 0.6, (20 * 8 + 3, 2, 3))
    cube = open_cube(make_grid_cube(values, Cadence.DAILY), cadence="8-day").compute()
    options = ForecastOptions(model="damped", steps=2)

    _, expected = evaluate_and_forecast(cube, options, start="2001-05")
    with Client(cluster):
        _, forecast = evaluate_and_forecast(cube, options, start="2001-05")

    assert_same_forecast(forecast, expected)
    assert forecast.attrs["rmse"] == pytest.approx(expected.attrs["rmse"])
    assert "using its first 3 day(s)" in forecast.attrs["notes"]


def test_job_count_is_capped_unless_dask_is_configured(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 64)
    assert get_thread_count() == 64
    assert get_job_count() == 4
    with dask.config.set(num_workers=12):
        assert get_job_count() == 12
