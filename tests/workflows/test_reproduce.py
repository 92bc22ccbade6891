"""`reproduce`: the paper's metrics, splits, baselines and tables, and resuming a study."""

import re

import numpy as np
import pandas as pd
import pytest

from aerosolcast import load_model
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.backend.keras_backend import keras
from aerosolcast.models.config import PRESETS, Config
from aerosolcast.models.paper import paper_architecture, rgb_frames
from aerosolcast.outputs.formats.netcdf import to_netcdf
from aerosolcast.sources.simulator.retrievals import simulate_dataset
from aerosolcast.workflows.studies import reproduce as reproduce_module
from aerosolcast.workflows.studies.cross_validation import (
    SPLIT_NAMES,
    InMemoryFrames,
    build_image_baselines,
    fit_and_score,
    get_subsets,
    score_subsets,
    split_by_time,
)
from aerosolcast.workflows.studies.image_metrics import compute_image_scores, compute_image_sums
from aerosolcast.workflows.studies.reproduce import reproduce
from aerosolcast.workflows.studies.reproduce_report import (
    PAPER_MODELS,
    PUBLISHED_RESULTS,
    compare_models,
    describe_attention_effect,
)
from aerosolcast.workflows.studies.study import open_study_reader


def simulate_months(month_count, rows=4, cols=8):
    grid = Grid.from_global_shape(rows, cols)
    return simulate_dataset(grid, Cadence.MONTHLY, "2001-01", month_count, seed=0)


def build_last_frame_network(config, seeds):
    """Replace the paper's layers, whose graph takes seconds to build for each of 18 fits."""
    frames = keras.Input((10, None, None, 3))
    image = keras.layers.Conv2D(3, 1, activation="sigmoid")(frames[:, -1])
    return keras.Sequential([keras.Model(frames, image, name="network")])


@pytest.fixture
def disable_training(monkeypatch):
    monkeypatch.delattr(reproduce_module, "fit_and_score")


def test_image_scores_equal_hand_computed_values():
    forecast = np.array([[[3, 4], [0, 0]], [[1, 1], [1, 1]]])
    observed = np.array([[[0, 4], [3, 0]], [[2, 2], [2, 2]]])

    scores = compute_image_scores([compute_image_sums(forecast, observed)])

    assert scores == pytest.approx({"cs": 0.82, "rmse": 1.6583124, "eucd": 3.1213203})


def test_comparison_of_published_scores_equals_papers_table_three():
    table = compare_models(PUBLISHED_RESULTS).set_index(["model", "against", "metric"]).sort_index()

    rows = table.loc["paper-attention", "paper-reference"].loc[["cs", "rmse", "eucd"]]
    assert rows["difference_percent"].round(2).tolist() == [0.03, -6.06, -6.57]
    assert rows["difference_sd_percent"].round(2).tolist()[1:] == [2.27, 2.10]
    assert rows["rsd_percent"].round(1).tolist()[1:] == [1.9, 1.8]
    assert rows.loc["eucd", "mean"] == pytest.approx(21.60, abs=0.005)
    # Ranks 1 to 6 against 7 to 12: H = 12 / (12·13) · (21² + 57²) / 6 - 3·13.
    assert rows.loc["eucd", "kruskal_h"] == pytest.approx(8.3077, rel=1e-4)
    assert rows.loc["eucd", "kruskal_p"] == pytest.approx(0.003948, rel=1e-4)


@pytest.mark.parametrize(
    ("rmse_factor", "expected_pattern"),
    [
        (0.8, "helped: .* lower on 6 of 6"),
        (0.97, "no significant"),
        (1.0, r"did not help: .* \+2.0%"),
        (1.2, "did harm: .* on 0 of 6"),
    ],
)
def test_attention_effect_follows_test_rmse(rmse_factor, expected_pattern):
    factors = np.where(PUBLISHED_RESULTS["model"] == "paper-attention", rmse_factor, 1)
    results = PUBLISHED_RESULTS.assign(rmse=PUBLISHED_RESULTS["rmse"] * factors)

    assert re.search(expected_pattern, describe_attention_effect(results))


@pytest.mark.parametrize("period_count", [30, 57, 1041])
def test_splits_partition_targets_in_time_order(period_count):
    reader = FrameReader(None, None, Cadence.EIGHT_DAY, 100, 100 + period_count, 0)
    targets = list(range(110, 100 + period_count))

    assert len(set(SPLIT_NAMES)) == 6
    for split_name in SPLIT_NAMES:
        subsets = get_subsets(split_by_time(reader, split_name)).values()
        assert [period for subset in subsets for period in subset] == targets
        for subset, percent in zip(subsets, split_name.split(":"), strict=True):
            assert len(subset) == pytest.approx(int(percent) * len(targets) / 100, abs=1)


def test_baselines_are_scored_in_rgb_and_in_aot():
    cube = simulate_months(50)
    cube[AOT].values[:] = (np.arange(50) % 2 * 0.5)[:, None, None]  # 0 and 0.5 alternate.
    cube[AOT].values[:, 0] = np.nan
    cube[AOT].values[-4:, 1:] = 1.5  # The test subset lies above the palette's range.
    frames = InMemoryFrames.from_reader(FrameReader.from_cube(cube))
    split = split_by_time(frames.reader, "70:20:10")

    rows = {
        (name, row["subset"]): row
        for name, forecaster in build_image_baselines(frames, split, seed=0).items()
        for row in score_subsets(forecaster, frames, split)
    }

    colour_distance = np.linalg.norm(np.diff(rgb_frames.render_rgb(np.array([0, 0.5])), axis=0))
    assert rows["persistence", "train"]["eucd"] == pytest.approx(colour_distance * 24**0.5)
    assert rows["persistence", "train"]["aot_rmse"] == pytest.approx(0.5)
    assert rows["persistence", "test"]["aot_mae"] == pytest.approx((1 + 3 * 0.5) / 4)
    assert rows["climatology", "validation"]["rmse"] == pytest.approx(0, abs=1e-6)
    # The climatology excludes the test subset.
    assert rows["climatology", "test"]["aot_mae"] == pytest.approx(1.25)
    assert 0 < rows["random-frame", "train"]["rmse"] < rows["persistence", "train"]["rmse"]


@pytest.mark.usefixtures("disable_training")
def test_short_input_is_rejected_before_training(tmp_path):
    with pytest.raises(InputError, match="needs 30 complete"):
        reproduce(simulate_months(29), tmp_path)


@pytest.mark.usefixtures("disable_training")
def test_unobserved_subset_is_rejected_before_training(tmp_path):
    cube = simulate_months(30)
    cube[AOT][-2:] = np.nan

    with pytest.raises(InputError, match="nothing is observed from 2003-05 to 2003-06"):
        reproduce(cube, tmp_path)


@pytest.mark.usefixtures("disable_training")
def test_large_grid_is_rejected_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(reproduce_module, "MAX_UNTILED_TRAINING_CELLS", 31)

    with pytest.raises(InputError, match="Give a grid="):
        reproduce(simulate_months(30), tmp_path)


def test_quick_study_reads_last_periods_on_coarse_grid():
    cube = simulate_months(1, 18, 36).isel(time=[0] * 200).drop_vars("time_bnds")
    dates = Cadence.MONTHLY.get_start_date(range(200)).astype("datetime64[ns]")

    reader = open_study_reader(cube.assign_coords(time=dates), "1984-12", quick=True)

    assert reader.space.shape == (8, 17)
    assert (reader.start, reader.end) == (20, 180)


def assert_study_outputs_are_complete(directory):
    results = pd.read_csv(directory / "results.csv")
    assert results.columns[:6].tolist() == ["model", "split", "subset", "cs", "rmse", "eucd"]
    assert len(results) == 6 * 6 * 3
    assert not results.duplicated(["model", "split", "subset"]).any()
    assert {*PAPER_MODELS, "persistence", "climatology"} < set(results["model"])
    assert results.notna().all(axis=None)
    assert results[["quick", "simulated"]].all(axis=None)
    assert len(pd.read_csv(directory / "comparison.csv")) == 3 * 3 * 3

    report = (directory / "report.md").read_text(encoding="utf-8")
    for phrase in ("QUICK", "simulated", "Table IV", "23.0200", "-6.06", "18 of 18 fits reached"):
        assert phrase in report

    aot_scores = pd.read_csv(directory / "aot.csv", index_col="model")
    assert {"default", *PAPER_MODELS, "persistence", "climatology"} < set(aot_scores.index)
    assert set(aot_scores["period"]) == {"2004-07 to 2005-02"}
    for name in ("default", *PAPER_MODELS):
        [training_data] = load_model(directory / "models" / name).provenance.data
        assert str(training_data.end) == "2004-07-01"


def test_interrupted_study_resumes_and_writes_every_table(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(paper_architecture, "build_model", build_last_frame_network)
    monkeypatch.setattr(rgb_frames, "_MIN_WINDOWS_PER_EPOCH", 1)
    monkeypatch.setitem(PRESETS, "default", Config(recurrence=False, attention=False))
    started_jobs = []

    def raise_at_sixth_fit(frames, job):
        started_jobs.append(job.name)
        if len(started_jobs) == 6:
            raise KeyboardInterrupt
        return fit_and_score(frames, job)

    monkeypatch.setattr(reproduce_module, "fit_and_score", raise_at_sixth_fit)
    directory = tmp_path / "study"
    cube_path = to_netcdf(simulate_months(50), tmp_path / "cube.nc")
    command = ("reproduce", cube_path, "--quick", "-o", directory)

    interrupted = cli(*command)
    assert interrupted.status != 0
    assert interrupted.err.startswith("Estimated time")

    resumed = cli(*command)
    assert resumed.status == 0, resumed.err
    assert "5 of 18 fits are finished" in resumed.err
    assert len(started_jobs) == 19
    assert len(set(started_jobs)) == 18
    assert started_jobs[6] == started_jobs[5]
    assert_study_outputs_are_complete(directory)

    # A finished study neither trains nor evaluates again.
    monkeypatch.delattr(reproduce_module, "evaluate")
    monkeypatch.delattr(reproduce_module, "fit_model")
    assert cli(*command).out == resumed.out
    assert len(started_jobs) == 19
