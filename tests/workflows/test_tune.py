"""`tune`: its stages, pruning, resuming, the study's directory, and trials on a cluster."""

import json
import os
import time
from math import inf

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from filelock import FileLock

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError, ModelError, OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.models.config import PRESETS, Config, resolve_config
from aerosolcast.outputs.formats.netcdf import to_netcdf
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from aerosolcast.workflows.studies import hyperparameter_search
from aerosolcast.workflows.studies import tune as tune_module
from aerosolcast.workflows.studies.hyperparameter_search import should_prune
from aerosolcast.workflows.studies.trial_runner import TrialRunner
from aerosolcast.workflows.studies.tune import SearchSpace, tune
from aerosolcast.workflows.studies.tune_chart import write_search_chart

INITIAL_CONFIG = Config(
    filters=(8, 8), epochs=8, patience=3, learning_rate=0.003, activation="tanh"
)
ONE_TRIAL_MINUTES = 1e-12  # A budget that is spent as soon as the first trial starts.


class FakeTrainer:
    """Replaces `fit_model` with a loss whose minimum is known.

    It raises KeyboardInterrupt after `max_trial_count` trials, if that is given.
    """

    def __init__(self, max_trial_count=None):
        self.configs = []
        self.max_trial_count = max_trial_count

    def __call__(self, config, batches, seed, should_stop):
        if len(self.configs) == self.max_trial_count:
            raise KeyboardInterrupt
        self.configs.append(config)
        if config.activation == "linear":
            raise ModelError("Training diverged.")
        final_loss = (config.activation, config.gate) != ("relu", "hard_sigmoid")
        final_loss += (config.filters, config.kernel) != ((4, 16), 5)
        final_loss += (config.dropout[0] - 0.3) ** 2 + (np.log10(config.learning_rate) + 3) ** 2
        losses = [10.0]
        for epoch in range(1, config.epochs + 1):
            losses.append(final_loss + 1 / epoch)
            if should_stop(losses):
                break
        return None, losses


def install_fake_trainer(monkeypatch, max_trial_count=None):
    trainer = FakeTrainer(max_trial_count)
    monkeypatch.setattr(hyperparameter_search, "fit_model", trainer)
    return trainer


@pytest.fixture
def trainer(monkeypatch):
    return install_fake_trainer(monkeypatch)


@pytest.fixture(scope="module")
def cube():
    return simulate_dataset(Grid.from_global_shape(4, 8), Cadence.MONTHLY, "2001-01", 40, seed=0)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def disable_chart(monkeypatch):
    """Skip the chart, which takes most of the time of a search with a fake trainer."""
    monkeypatch.setattr(tune_module, "write_search_chart", lambda *_: None)


def test_command_writes_best_config_table_and_chart(cli, cube, tmp_path, trainer, monkeypatch):
    monkeypatch.setattr(tune_module, "write_search_chart", write_search_chart)
    directory = tmp_path / "study"
    config_path = tmp_path / "start.json"
    config_path.write_text(INITIAL_CONFIG.model_dump_json())
    cube_path = to_netcdf(cube, tmp_path / "cube.nc")

    result = cli("tune", cube_path, "--config", config_path, "-o", directory)

    assert result.status == 0, result.err
    assert "simulated" in result.out
    best = resolve_config(config=directory / "best.json")
    assert (best.activation, best.gate) == ("relu", "hard_sigmoid")
    assert (best.filters, best.kernel) == ((4, 16), 5)
    assert best.learning_rate == pytest.approx(0.001, rel=0.3)
    assert len(set(trainer.configs)) == len(trainer.configs)

    table = pd.read_csv(directory / "trials.csv")
    assert table["stage"].unique().tolist() == ["start", "activations", "filters", "swarm"]
    assert table["learning_rate"][table["validation_loss"].idxmin()] == best.learning_rate
    assert table["hopeless"].any()
    assert (table["hopeless"] == (table["epochs"] < INITIAL_CONFIG.epochs)).all()
    assert (directory / "grid-search.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("finished_count", [4, 33])
def test_interrupted_search_resumes_without_repeating_trials(
    cube, tmp_path, monkeypatch, finished_count
):
    uninterrupted_trainer = install_fake_trainer(monkeypatch)
    expected = tune(cube, tmp_path / "uninterrupted", config=INITIAL_CONFIG)

    interrupted_trainer = install_fake_trainer(monkeypatch, max_trial_count=finished_count)
    with pytest.raises(KeyboardInterrupt):
        tune(cube, tmp_path / "interrupted", config=INITIAL_CONFIG)
    resumed_trainer = install_fake_trainer(monkeypatch)
    resumed = tune(cube, tmp_path / "interrupted", config=INITIAL_CONFIG)

    assert interrupted_trainer.configs + resumed_trainer.configs == uninterrupted_trainer.configs
    pd.testing.assert_frame_equal(resumed.trials, expected.trials)


def test_spent_budget_writes_best_so_far_and_next_run_continues(cube, tmp_path, trainer):
    for run_count in (1, 2):
        result = tune(cube, tmp_path, config=INITIAL_CONFIG, minutes=ONE_TRIAL_MINUTES)
        assert len(trainer.configs) == run_count
        assert "The time ran out" in result.summary()
    assert resolve_config(config=tmp_path / "best.json") == INITIAL_CONFIG


def test_tune_rejects_zero_minutes(cube, tmp_path):
    with pytest.raises(InputError, match="minutes=0"):
        tune(cube, tmp_path, minutes=0)


def test_quick_search_is_labelled_and_limits_epochs_of_trials_only(cube, tmp_path, trainer):
    result = tune(cube, tmp_path, config=INITIAL_CONFIG, quick=True)

    assert "QUICK" in result.summary()
    assert {config.epochs for config in trainer.configs} == {3}
    assert result.best.epochs == INITIAL_CONFIG.epochs


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        pytest.param([9, 8, 7], False, id="fewer epochs than patience"),
        pytest.param([9, 8, 7, 4.1], True, id="above the best trial at half the epochs"),
        pytest.param([9, 8, 3.9, 7], False, id="below it at an earlier epoch"),
        pytest.param([9, inf], True, id="diverged"),
    ],
)
def test_trial_is_pruned_when_it_diverges_or_lags_best_trial(losses, expected):
    assert should_prune(losses, [9, 4, 3, 2, 1], INITIAL_CONFIG) is expected


@pytest.mark.usefixtures("trainer")
def test_tune_does_not_replace_unrelated_file(cube, tmp_path):
    (tmp_path / "trials.csv").write_text("unrelated")

    with pytest.raises(OutputError, match="not a file of a study"):
        tune(cube, tmp_path)

    assert (tmp_path / "trials.csv").read_text() == "unrelated"


@pytest.mark.usefixtures("trainer")
def test_tune_rejects_directory_of_study_with_other_settings(cube, tmp_path):
    tune(cube, tmp_path, minutes=ONE_TRIAL_MINUTES)

    with pytest.raises(OutputError, match="differs in seed"):
        tune(cube, tmp_path, seed=1)
    with pytest.raises(OutputError, match="differs in data"):
        tune(cube.assign({AOT: cube[AOT] * 2}), tmp_path)


@pytest.mark.usefixtures("trainer")
def test_tune_rejects_locked_directory(cube, tmp_path):
    tune(cube, tmp_path, minutes=ONE_TRIAL_MINUTES)

    with FileLock(tmp_path / ".lock"), pytest.raises(OutputError, match="another run"):
        tune(cube, tmp_path)


@pytest.mark.usefixtures("trainer")
def test_overwrite_discards_trials_of_another_study(cube, tmp_path):
    tune(cube, tmp_path, quick=True)
    assert len(list(tmp_path.glob("trials/*"))) > 1

    tune(cube, tmp_path, seed=1, minutes=ONE_TRIAL_MINUTES, overwrite=True)

    assert len(list(tmp_path.glob("trials/*"))) == 1
    assert json.loads((tmp_path / "study.json").read_text())["seed"] == 1


def test_trial_with_damaged_file_runs_again(cube, tmp_path, trainer):
    tune(cube, tmp_path, minutes=ONE_TRIAL_MINUTES)
    [trial_path] = (tmp_path / "trials").iterdir()
    trial_path.write_text('{"losses": [1')

    tune(cube, tmp_path, minutes=ONE_TRIAL_MINUTES)

    assert trainer.configs == [PRESETS["default"]] * 2
    assert json.loads(trial_path.read_text())["losses"][0] == 10


def test_runner_distributes_jobs_and_survives_worker_crash(cluster, tmp_path):
    def compute_square(crash_marker, number):
        if number == 3 and not crash_marker.exists():
            crash_marker.touch()
            os._exit(1)
        time.sleep(0.05)
        return number**2, os.getpid()

    crash_marker = tmp_path / "crashed"
    with Client(cluster) as client:
        results = dict(TrialRunner(crash_marker).run_jobs(compute_square, range(8)))
        client.wait_for_workers(2)

    squares = {number: square for number, (square, _) in results.items()}
    process_ids = {number: process_id for number, (_, process_id) in results.items()}
    assert squares == {number: number**2 for number in range(8)}
    assert len({process_ids[0], process_ids[1], os.getpid()}) == 3
    assert crash_marker.exists()


def test_cluster_result_equals_local_result_and_ignores_holdout_dates(
    cube, cluster, tmp_path, monkeypatch
):
    search_space = SearchSpace(("tanh",), ("sigmoid",), (1,), (3,), 2, 1)
    monkeypatch.setattr(tune_module, "FULL_SEARCH_SPACE", search_space)
    config = Config(filters=(2, 4), recurrence=False, attention=False, epochs=2, gate="sigmoid")
    local = tune(cube, tmp_path / "local", config=config)

    other_holdout = cube.copy(deep=True)
    other_holdout[AOT][-3:] += 1
    monkeypatch.delattr(hyperparameter_search, "fit_model")  # Only the workers can train.
    with Client(cluster):
        distributed = tune(other_holdout, tmp_path / "distributed", config=config)

    assert local.trials["validation_loss"].nunique() > 1
    pd.testing.assert_frame_equal(distributed.trials, local.trials)
