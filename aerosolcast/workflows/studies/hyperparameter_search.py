"""The trials of a search. Each trains from scratch, on the same batches and with the same seed."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from aerosolcast.core.errors import ModelError
from aerosolcast.core.progress import logger
from aerosolcast.models.config import Config
from aerosolcast.models.network import TrainingBatches
from aerosolcast.models.training import fit_model
from aerosolcast.workflows.studies.image_metrics import compute_image_scores, compute_image_sums
from aerosolcast.workflows.studies.study import Study
from aerosolcast.workflows.studies.trial_runner import TrialRunner

PRUNED_COLUMN = "hopeless"  # Whether a trial was pruned, in trials.csv and in stored results.


class TimeBudgetError(Exception):
    """The time budget is spent, and trials remain."""


@dataclass(frozen=True)
class Trial:
    """A configuration that a stage tried, and the result of `run_trial`."""

    stage: str
    config: Config
    result: dict[str, Any]

    @property
    def losses(self) -> list[float]:
        """The validation loss before training, and after each epoch."""
        return self.result["losses"]

    @property
    def best_loss(self) -> float:
        """The lowest validation loss, by which trials are ranked."""
        return min(self.losses)

    def to_row(self) -> dict[str, Any]:
        """Return the trial's row of trials.csv."""
        config = self.config
        return {
            "stage": self.stage,
            **config.model_dump(include={"activation", "gate", "kernel"}),
            **{f"filters_{layer}": count for layer, count in enumerate(config.filters, 1)},
            **{f"dropout_{layer}": rate for layer, rate in enumerate(config.dropout, 1)},
            "learning_rate": config.learning_rate,
            "validation_loss": self.best_loss,
            "epochs": len(self.losses) - 1,
            **{key: value for key, value in self.result.items() if key != "losses"},
        }


class HyperparameterSearch:
    """Runs batches of trials, and stores their results in a study.

    A trial is pruned against earlier batches only, so its result does not depend on the order in
    which trials finish.

    Args:
        study: Stores the results, and supplies those of earlier runs.
        runner: Holds the training batches as its shared data.
        seed: The seed of every trial.
        budget_seconds: No trial starts later than this after the first one.
    """

    def __init__(self, study: Study, runner: TrialRunner, seed: int, budget_seconds: float) -> None:
        self.seed = seed
        self._study = study
        self._runner = runner
        self._budget_seconds = budget_seconds
        self._deadline: float | None = None
        self._trials: list[Trial] = []

    @property
    def best_trial(self) -> Trial:
        """The finished trial with the lowest validation loss."""
        return min(self._trials, key=lambda trial: trial.best_loss)

    def run_batch(self, stage: str, configs: list[Config]) -> list[float]:
        """Return the best validation loss of each config. Stored trials are not trained again.

        Raises:
            TimeBudgetError: If the deadline passed before every trial had started.
        """
        results = {config: self._study.load_trial(_hash_config(config)) for config in configs}
        pending = [config for config, result in results.items() if result is None]
        reference_losses = self.best_trial.losses if self._trials else [inf]
        function = partial(run_trial, seed=self.seed, reference_losses=reference_losses)
        for config, result in self._runner.run_jobs(function, self._iter_until_deadline(pending)):
            self._study.save_trial(_hash_config(config), result)
            results[config] = result
            pruned_note = ", pruned" if result[PRUNED_COLUMN] else ""
            logger.info(
                f"Stage {stage}, trial {configs.index(config) + 1} of {len(configs)}: validation "
                f"loss {min(result['losses']):.4g}{pruned_note}."
            )

        trials = {
            config: Trial(stage, config, result) for config, result in results.items() if result
        }
        self._trials.extend(trials.values())
        if len(trials) < len(results):
            raise TimeBudgetError
        return [trials[config].best_loss for config in configs]

    def to_table(self) -> pd.DataFrame:
        """Return a row for each configuration in each stage that tried it."""
        return pd.DataFrame([trial.to_row() for trial in self._trials])

    def _iter_until_deadline(self, configs: list[Config]) -> Iterator[Config]:
        """Yield `configs` until the deadline. The first trial sets it, so every run progresses."""
        for config in configs:
            if self._deadline is None:
                self._deadline = time.monotonic() + self._budget_seconds
            elif time.monotonic() > self._deadline:
                return
            yield config


def should_prune(losses: list[float], reference_losses: list[float], config: Config) -> bool:
    """Return whether a trial diverged, or lags the best trial by more than half its epochs.

    Args:
        losses: The trial's validation loss before training, and after each epoch so far.
        reference_losses: The same for the best earlier trial.
        config: The trial's settings. It is compared from `patience` epochs on, but not at its last.
    """
    if not np.isfinite(losses[-1]):
        return True
    epoch_count = len(losses) - 1
    first_compared_epoch = min(config.patience, config.epochs - 1)
    if not first_compared_epoch <= epoch_count < config.epochs:
        return False
    return min(losses) > min(reference_losses[: epoch_count // 2 + 1])


def run_trial(
    batches: TrainingBatches, config: Config, seed: int, reference_losses: list[float]
) -> dict[str, Any]:
    """Train one network, and return its validation losses and whether it was pruned.

    A network of the paper's family also gets the image scores of the validation set.
    """
    should_stop = partial(should_prune, reference_losses=reference_losses, config=config)
    try:
        model, losses = fit_model(config, batches, seed, should_stop=should_stop)
    except ModelError:  # Training diverged.
        return {"losses": [inf], PRUNED_COLUMN: True}
    result = {"losses": losses, PRUNED_COLUMN: bool(should_stop(losses))}
    if config.family == "paper":
        result |= compute_image_scores(
            compute_image_sums(model.predict_on_batch(inputs), targets)
            for inputs, targets in batches.iter_validation()
        )
    return result


def _hash_config(config: Config) -> str:
    """Return the name under which a trial of `config` is stored."""
    return hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:16]
