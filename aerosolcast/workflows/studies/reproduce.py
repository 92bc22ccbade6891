"""The paper's study: three models on six splits, compared with baselines and the default preset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core.calendar import ONE_DAY
from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger
from aerosolcast.core.sites import Sites
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.forecast.evaluation import evaluate
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.models.config import PRESETS
from aerosolcast.models.families import get_network_class
from aerosolcast.models.paper.paper_network import MAX_UNTILED_TRAINING_CELLS
from aerosolcast.models.training import fit_model, validate_seed
from aerosolcast.verification.metrics import compute_skill_score
from aerosolcast.workflows.studies.cross_validation import (
    SPLIT_NAMES,
    FitJob,
    InMemoryFrames,
    build_image_baselines,
    export_network,
    fit_and_score,
    get_subsets,
    score_subsets,
    split_by_time,
)
from aerosolcast.workflows.studies.reproduce_report import PAPER_MODELS, ReproductionResult
from aerosolcast.workflows.studies.study import (
    Study,
    compute_checksum,
    open_study,
    open_study_reader,
)
from aerosolcast.workflows.studies.time_estimate import format_time_estimate, measure_step_seconds
from aerosolcast.workflows.studies.trial_runner import TrialRunner

_FILE_NAMES = ("results.csv", "comparison.csv", "aot.csv", "report.md")
OUTPUT_NAMES = (*_FILE_NAMES, "models")

# The split whose networks are saved and evaluated in AOT. Of the two with the most training data,
# it has the longer test subset.
_EXPORTED_SPLIT = "70:10:20"
_QUICK_EPOCHS = 2


def reproduce(
    cube: xr.Dataset,
    folder: PathLike,
    *,
    quick: bool = False,
    end: Any = None,
    seed: int = 0,
    epochs: int | None = None,
    overwrite: bool = False,
) -> ReproductionResult:
    """Run the paper's study, and write its tables. A second run resumes.

    folder:    the output directory. It stores each finished fit, and gets the tables and models.
    quick:     run the whole procedure in minutes, on a coarse grid.
    overwrite: replace another study in `folder`, or other files with the tables' names.

    `end`, `seed` and `epochs` are as for `cube.aot.fit`.

    >>> findings = aerosolcast.reproduce(cube, "study", quick=True)  # doctest: +SKIP
    >>> print(findings.summary())  # doctest: +SKIP
    """
    validate_seed(seed)
    if quick and epochs is None:
        epochs = _QUICK_EPOCHS
    overrides = {} if epochs is None else {"epochs": epochs}
    paper_configs = [PRESETS[name].with_overrides(**overrides) for name in PAPER_MODELS]
    default_config = PRESETS["default"].with_overrides(**overrides)
    jobs = [
        FitJob(config, split_name, seed, should_export=split_name == _EXPORTED_SPLIT)
        for split_name in SPLIT_NAMES
        for config in paper_configs
    ]
    exported_jobs = [
        FitJob(default_config, _EXPORTED_SPLIT, seed, should_export=True),
        *(job for job in jobs if job.should_export),
    ]

    with open_study(folder, "reproduce", _FILE_NAMES, cube, overwrite) as study:
        for job in exported_jobs:
            study.check_model_path(job.config.preset)
        reader = open_study_reader(cube, end, quick)
        frames = _load_frames(reader)
        study.register_settings(
            reader,
            command="reproduce",
            data=compute_checksum(frames.values),
            quick=quick,
            seed=seed,
            networks=[config.model_dump() for config in paper_configs],
        )
        _run_cross_validation(study, frames, jobs)
        rows = [*_iter_model_rows(study, jobs), *_iter_baseline_rows(frames, seed)]
        aot_scores = _evaluate_networks(study, reader, exported_jobs)
        dates = reader.format_period_range(reader.start, reader.end)
        result = ReproductionResult(
            pd.DataFrame(rows), aot_scores, f"{reader.description}, {dates}", quick
        )
        caveat_columns = {"quick": quick, "simulated": reader.is_simulated}
        study.write_table("results.csv", result.results.assign(**caveat_columns))
        study.write_table("comparison.csv", result.comparison.assign(**caveat_columns))
        study.write_table("aot.csv", result.aot.assign(**caveat_columns))
        study.write_text("report.md", result.format_report())
    return result


def _load_frames(reader: FrameReader) -> InMemoryFrames:
    """Read the frames into memory, and reject at once an input that would fail hours later."""
    space = reader.space
    if isinstance(space, Sites):
        raise InputError(
            "the paper's networks forecast images, and this input holds sites.",
            path=reader.name,
            remedy="Give a gridded record.",
        )
    if space.rows * space.cols > MAX_UNTILED_TRAINING_CELLS:
        raise InputError(
            f"the study trains on whole frames of up to {MAX_UNTILED_TRAINING_CELLS} cells, and "
            f"these have {space}.",
            path=reader.name,
            remedy=t"Give a {Option('grid')}, such as 144x288, or a {Option('bbox')}.",
        )
    splits = [split_by_time(reader, split_name) for split_name in SPLIT_NAMES]
    frames = InMemoryFrames.from_reader(reader)
    for split in splits:
        for periods in get_subsets(split).values():
            frames.find_observed_periods(periods)  # It raises if the subset has no observations.
    return frames


def _run_cross_validation(study: Study, frames: InMemoryFrames, jobs: list[FitJob]) -> None:
    """Run the jobs that the study has not finished, and store each result as it arrives."""
    pending_jobs = [job for job in jobs if not _is_finished(study, job)]
    finished_count = len(jobs) - len(pending_jobs)
    if finished_count:
        logger.info(f"Resuming: {finished_count} of {len(jobs)} fits are finished.")
    if not pending_jobs:
        return

    runner = TrialRunner(frames)
    [(_, step_seconds)] = runner.run_jobs(measure_step_seconds, pending_jobs[:1])
    logger.info(format_time_estimate(frames, pending_jobs, step_seconds, runner.concurrency))
    for job, (result, network) in runner.run_jobs(fit_and_score, pending_jobs):
        if network:
            network.save(study.get_model_path(network.name), overwrite=study.overwrite)
        study.save_trial(job.name, result)
        finished_count += 1
        *_, test_row = result["rows"]
        logger.info(
            f"Fit {finished_count} of {len(jobs)}: {job.config.preset} on {job.split_name} has a "
            f"test RMSE of {test_row['rmse']:.4f}."
        )


def _is_finished(study: Study, job: FitJob) -> bool:
    if job.should_export and not study.get_model_path(job.config.preset).exists():
        return False
    return study.load_trial(job.name) is not None


def _iter_model_rows(study: Study, jobs: list[FitJob]) -> Iterator[dict[str, Any]]:
    """Yield the rows of results.csv for the finished `jobs`, grouped by model."""
    for job in sorted(jobs, key=lambda job: PAPER_MODELS.index(job.config.preset)):
        result = study.load_trial(job.name)
        assert result is not None
        epoch_count = len(result["losses"]) - 1  # The first loss is from before training.
        best_epoch = int(np.argmin(result["losses"]))
        has_converged = epoch_count - best_epoch >= job.config.patience
        for row in result["rows"]:
            yield {
                "model": job.config.preset,
                "split": job.split_name,
                **row,
                "epochs": epoch_count,
                "converged": has_converged,
            }


def _iter_baseline_rows(frames: InMemoryFrames, seed: int) -> Iterator[dict[str, Any]]:
    """Score the baselines on every split, and yield their rows of results.csv."""
    for split_name in SPLIT_NAMES:
        split = split_by_time(frames.reader, split_name)
        for name, forecaster in build_image_baselines(frames, split, seed).items():
            for row in score_subsets(forecaster, frames, split):
                yield {"model": name, "split": split_name, **row, "epochs": 0, "converged": True}


def _evaluate_networks(study: Study, reader: FrameReader, jobs: list[FitJob]) -> pd.DataFrame:
    """Return the table of aot.csv: `evaluate` of each network, on their common test subset."""
    scores_by_model = {}
    for job in jobs:
        trial_name = f"aot_{job.name}"
        scores = study.load_trial(trial_name) or _evaluate_network(study, reader, job)
        study.save_trial(trial_name, scores)
        scores_by_model[job.config.preset] = scores

    rmse_by_model = {name: scores["rmse"] for name, scores in scores_by_model.items()}
    first_scores = scores_by_model[jobs[0].config.preset]
    for attribute, value in first_scores.items():
        if attribute.startswith("rmse_"):  # A baseline's RMSE.
            rmse_by_model[attribute.removeprefix("rmse_")] = value

    rmse = np.array(list(rmse_by_model.values()))
    table = pd.DataFrame(
        {"model": list(rmse_by_model), "period": first_scores["metrics_period"], "rmse": rmse}
    )
    for baseline in ("persistence", "climatology"):
        table[f"skill_vs_{baseline}"] = compute_skill_score(rmse**2, rmse_by_model[baseline] ** 2)
    return table


def _evaluate_network(study: Study, reader: FrameReader, job: FitJob) -> dict[str, Any]:
    """Return the RMSE attributes and the dates of a hindcast over the test subset of `job`."""
    logger.info(f"Scoring {job.config.preset} in physical AOT.")
    split = split_by_time(reader, job.split_name)
    model_path = study.get_model_path(job.config.preset)
    if job.config.preset not in PAPER_MODELS:
        # It is trained from scratch, as the shipped weights may have seen the test dates.
        batches = get_network_class(job.config).make_training_batches(
            reader, split.training, split.validation, job.seed
        )
        model, losses = fit_model(job.config, batches, job.seed)
        export_network(model, losses, reader, job).save(model_path, overwrite=study.overwrite)

    start_date, stop_date = reader.cadence.get_start_date([split.holdout.start, reader.end])
    options = ForecastOptions(model_path, end=stop_date - ONE_DAY)
    attrs = evaluate(reader.cube, options, start=start_date, keep_forecasts=False).attrs
    return {name: attrs[name] for name in attrs if name.startswith(("rmse", "metrics_period"))}
