"""Estimate how long the fits of a cross-validation will take."""

import time
from itertools import islice

import numpy as np

from aerosolcast.models.paper.rgb_frames import choose_batch_size, count_steps_per_epoch
from aerosolcast.models.training import compile_model
from aerosolcast.workflows.studies.cross_validation import FitJob, InMemoryFrames, split_by_time

_TIMED_STEP_COUNT = 4
_STARTUP_SECONDS_PER_FIT = 3
_FORWARD_PASSES_PER_STEP = 3  # A training step costs about three forward passes.
_SECONDS_BY_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60}


def measure_step_seconds(frames: InMemoryFrames, job: FitJob) -> float:
    """Return the shortest of a few training steps, as the first ones also build the graph."""
    model = compile_model(job.config, job.seed)
    split = split_by_time(frames.reader, job.split_name)
    batches = frames.make_training_batches(split, job.seed)
    timestamps = [time.perf_counter()]
    for batch in islice(batches.iter_training(np.random.default_rng(job.seed)), _TIMED_STEP_COUNT):
        model.train_on_batch(*batch)
        timestamps.append(time.perf_counter())
    return float(np.diff(timestamps).min())


def format_time_estimate(
    frames: InMemoryFrames, jobs: list[FitJob], step_seconds: float, concurrency: int
) -> str:
    """Return a notice of the shortest and the longest time that `jobs` can take."""
    total_seconds = np.sum([_estimate_seconds(frames, job, step_seconds) for job in jobs], axis=0)
    elapsed_seconds = total_seconds / min(concurrency, len(jobs))
    distinct_durations = dict.fromkeys(map(_format_duration, elapsed_seconds))
    return (
        f"Estimated time: {' to '.join(distinct_durations)}, for {len(jobs)} fits at "
        f"{step_seconds:.2g} s a step, {concurrency} at a time. You can stop it: the same command "
        "resumes."
    )


def _estimate_seconds(frames: InMemoryFrames, job: FitJob, step_seconds: float) -> np.ndarray:
    """Return the duration of a fit that stops as early as it can, and of one with every epoch."""
    split = split_by_time(frames.reader, job.split_name)
    batch_size = choose_batch_size(frames.cell_count)
    seconds_per_forecast = step_seconds / _FORWARD_PASSES_PER_STEP / batch_size
    steps_per_epoch = count_steps_per_epoch(len(split.training), frames.cell_count)
    epoch_seconds = steps_per_epoch * step_seconds + len(split.validation) * seconds_per_forecast
    scoring_seconds = len(frames.values) * seconds_per_forecast
    min_epochs = min(job.config.patience + 1, job.config.epochs)
    epoch_counts = np.array([min_epochs, job.config.epochs])
    return epoch_counts * epoch_seconds + scoring_seconds + _STARTUP_SECONDS_PER_FIT


def _format_duration(seconds: float) -> str:
    """Return a duration in the largest unit of which it has at least two."""
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} seconds"
