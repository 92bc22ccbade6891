"""The paper's three-stage hyperparameter search: two grid searches, then a particle swarm."""

from dataclasses import dataclass
from itertools import product
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core.errors import InputError, ModelError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option
from aerosolcast.models.config import MAX_FILTER_COUNT, Config, resolve_config
from aerosolcast.models.families import get_network_class
from aerosolcast.models.training import DateSplit, validate_seed
from aerosolcast.workflows.studies.hyperparameter_search import (
    PRUNED_COLUMN,
    HyperparameterSearch,
    TimeBudgetError,
)
from aerosolcast.workflows.studies.particle_swarm import find_minimum
from aerosolcast.workflows.studies.study import compute_checksum, open_study, open_study_reader
from aerosolcast.workflows.studies.trial_runner import TrialRunner
from aerosolcast.workflows.studies.tune_chart import write_search_chart

_CONFIG_NAME = "best.json"
_TABLE_NAME = "trials.csv"
_CHART_NAME = "grid-search.png"
OUTPUT_NAMES = (_CONFIG_NAME, _TABLE_NAME, _CHART_NAME)

_QUICK_EPOCHS = 3
# The lower and the upper bounds of both dropout rates, and of log10(learning rate).
_SWARM_BOUNDS = np.array([[0, 0, -4], [0.5, 0.5, -2]])


@dataclass(frozen=True)
class SearchSpace:
    """The values that the grid searches try, and the size of the swarm."""

    activations: tuple[str, ...]
    gates: tuple[str, ...]
    filter_multipliers: tuple[float, ...]  # Of each filter count that the search starts from.
    kernel_sizes: tuple[int, ...]
    particle_count: int
    iteration_count: int


FULL_SEARCH_SPACE = SearchSpace(
    activations=("linear", "relu", "tanh", "elu"),
    gates=("hard_sigmoid", "sigmoid"),
    filter_multipliers=(0.5, 1, 2),
    kernel_sizes=(3, 5),
    particle_count=6,
    iteration_count=5,
)
QUICK_SEARCH_SPACE = SearchSpace(
    activations=("linear", "tanh"),
    gates=("hard_sigmoid", "sigmoid"),
    filter_multipliers=(0.5, 1),
    kernel_sizes=(3,),
    particle_count=3,
    iteration_count=2,
)


@dataclass(frozen=True)
class TuningResult:
    """The result of `tune`.

    Attributes:
        best: The configuration with the lowest validation loss.
        trials: The table in trials.csv.
        directory: Where the study's files are.
        description: The preset, the data and the validation dates.
        is_complete: False if the time budget ran out first.
    """

    best: Config
    trials: pd.DataFrame
    directory: Path
    description: str
    is_complete: bool

    def summary(self) -> str:
        """Return the text that the command prints."""
        best = self.best
        losses = self.trials["validation_loss"]
        lines = [
            self.description,
            f"Trials: {len(losses)}, of which {self.trials[PRUNED_COLUMN].sum()} were pruned. "
            f"Validation loss: {losses.iloc[0]:.4g} at the start, {losses.min():.4g} at best.",
            f"Best: {best.activation} activation, {best.gate} gates, filters {best.filters}, "
            f"kernel {best.kernel}, dropout {best.dropout}, learning rate {best.learning_rate:g}.",
            f"Wrote {', '.join(OUTPUT_NAMES)} in {self.directory}. "
            f"To train the best, run `aerosolcast train INPUT --config "
            f"{self.directory / _CONFIG_NAME} -o MODEL`.",
        ]
        if not self.is_complete:
            lines.append("The time ran out before the search ended. The same command resumes it.")
        return "\n".join(lines)


def tune(
    cube: xr.Dataset,
    folder: PathLike,
    *,
    preset: str | None = None,
    config: Config | PathLike | None = None,
    quick: bool = False,
    minutes: float | None = None,
    end: Any = None,
    seed: int = 0,
    epochs: int | None = None,
    overwrite: bool = False,
) -> TuningResult:
    """Search for hyperparameters from a preset, and write the best. A second run resumes.

    It splits the dates as `train` does, and never reads those that `train` holds out.

    folder:    the output directory. It stores each finished trial, and gets best.json, trials.csv
               and grid-search.png.
    quick:     run the whole procedure in minutes, on a coarse grid.
    minutes:   a time budget. No trial starts after it.
    overwrite: replace another study in `folder`, or other files of those names.

    `preset`, `config`, `end`, `seed` and `epochs` are as for `cube.aot.fit`.

    >>> tuning = aerosolcast.tune(cube, "tuning", end="2021", minutes=60)  # doctest: +SKIP
    >>> model = cube.aot.fit(config=tuning.best, end="2021")  # doctest: +SKIP
    """
    validate_seed(seed)
    budget_seconds = _to_budget_seconds(minutes)
    base_config = resolve_config(preset, config)
    if quick and epochs is None:
        epochs = _QUICK_EPOCHS
    initial_config = base_config if epochs is None else base_config.with_overrides(epochs=epochs)

    with open_study(folder, "tune", OUTPUT_NAMES, cube, overwrite) as study:
        reader = open_study_reader(cube, end, quick)
        split = DateSplit.from_reader(reader)
        study.register_settings(
            reader,
            command="tune",
            data=compute_checksum(reader.truncate_before(split.holdout.start).iter_frames()),
            quick=quick,
            seed=seed,
            start=initial_config.model_dump(),
        )
        batches = get_network_class(initial_config).make_training_batches(
            reader, split.training, split.validation, seed
        )
        search = HyperparameterSearch(study, TrialRunner(batches), seed, budget_seconds)
        search_space = QUICK_SEARCH_SPACE if quick else FULL_SEARCH_SPACE
        is_complete = _run_stages(search, initial_config, search_space)
        if not np.isfinite(search.best_trial.best_loss):
            raise ModelError(
                "Every trial diverged.",
                remedy=t"Start from another {Option('preset')} or {Option('config')}.",
            )

        dates = reader.format_period_range(split.validation.start, split.validation.stop)
        caveat = "QUICK RUN, too small to choose settings by. " if quick else ""
        result = TuningResult(
            best=search.best_trial.config.with_overrides(epochs=base_config.epochs),
            trials=search.to_table().assign(quick=quick, simulated=reader.is_simulated),
            directory=study.directory,
            description=f"{caveat}Preset {initial_config.preset} on {reader.description}, "
            f"validated on {dates}.",
            is_complete=is_complete,
        )
        study.write_text(_CONFIG_NAME, result.best.model_dump_json(indent=2) + "\n")
        study.write_table(_TABLE_NAME, result.trials)
        write_search_chart(result.trials, result.description, study.get_destination(_CHART_NAME))
    return result


def _to_budget_seconds(minutes: float | None) -> float:
    if minutes is None:
        return inf
    if not minutes > 0:  # This rejects NaN too.
        raise InputError(
            t"{Option('minutes', minutes)} is out of range.", remedy="Give a number above 0."
        )
    return 60 * minutes


def _run_stages(search: HyperparameterSearch, initial_config: Config, space: SearchSpace) -> bool:
    """Vary the best configuration so far in each stage. Return False if the time ran out."""
    try:
        search.run_batch("start", [initial_config])
        search.run_batch("activations", _build_activation_grid(initial_config, space))
        search.run_batch("filters", _build_filter_grid(search.best_trial.config, space))
        _run_swarm_stage(search, search.best_trial.config, space)
    except TimeBudgetError:
        return False
    return True


def _build_activation_grid(config: Config, space: SearchSpace) -> list[Config]:
    return [
        config.with_overrides(activation=activation, gate=gate)
        for activation, gate in product(space.activations, space.gates)
    ]


def _build_filter_grid(config: Config, space: SearchSpace) -> list[Config]:
    counts_by_layer = []
    for filter_count in config.filters:
        scaled_counts = [round(filter_count * factor) for factor in space.filter_multipliers]
        valid_counts = {min(max(count, 1), MAX_FILTER_COUNT) for count in scaled_counts}
        counts_by_layer.append(sorted(valid_counts))
    return [
        config.with_overrides(filters=filters, kernel=kernel_size)
        for filters, kernel_size in product(product(*counts_by_layer), space.kernel_sizes)
    ]


def _run_swarm_stage(search: HyperparameterSearch, config: Config, space: SearchSpace) -> None:
    """Search the dropout rates and the learning rate of `config`, one batch per iteration."""

    def compute_costs(positions: np.ndarray) -> np.ndarray:
        configs = [_apply_position(config, position) for position in positions]
        return np.array(search.run_batch("swarm", configs))

    initial_position = np.array([*config.dropout, np.log10(config.learning_rate)])
    find_minimum(
        compute_costs,
        _SWARM_BOUNDS,
        initial_position,
        space.particle_count,
        space.iteration_count,
        search.seed,
    )


def _apply_position(config: Config, position: np.ndarray) -> Config:
    """Return `config` with a particle's values, rounded so that best.json is readable."""
    dropout_rates, log_learning_rate = position[:-1], position[-1]
    return config.with_overrides(
        dropout=dropout_rates.round(5).tolist(),
        learning_rate=float(f"{10**log_learning_rate:.4g}"),
    )
