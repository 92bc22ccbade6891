"""The chart of a search: the paper's grid-search figure for each grid, and the swarm's progress."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aerosolcast.destinations.destination import Destination
from aerosolcast.outputs.figures.saving import save_figure
from aerosolcast.outputs.figures.style import NOTE_STYLE, TEXT_COLOUR, TITLE_STYLE
from aerosolcast.workflows.studies.hyperparameter_search import PRUNED_COLUMN

_TRIAL_COLOUR = "#9db4c8"
_BEST_TRIAL_COLOUR = "#2f6690"
_SIMILARITY_COLOUR = "#c8553d"


def write_search_chart(trials: pd.DataFrame, caption: str, destination: Destination) -> Path:
    """Draw one panel for each stage in the table of `trials`, and save the figure."""
    trials = trials.replace(np.inf, np.nan)  # A diverged trial gets no bar.
    trials_by_stage = dict(list(trials.groupby("stage", sort=False)))
    if len(trials_by_stage) > 1:
        del trials_by_stage["start"]

    panel_count = len(trials_by_stage)
    figure = Figure(figsize=(10, 3 * panel_count + 0.5), layout="constrained")
    panels = figure.subplots(panel_count, squeeze=False)[:, 0]
    for axes, (stage, stage_trials) in zip(panels, trials_by_stage.items(), strict=True):
        if stage == "swarm":
            _draw_swarm(axes, stage_trials)
        elif stage == "filters":
            title = "Grid search: both filter counts, and kernel"
            _draw_grid(axes, stage_trials, title, "{filters_1}, {filters_2}\n{kernel}")
        else:
            title = "Grid search: activation and gate"
            _draw_grid(axes, stage_trials, title, "{activation}\n{gate}")
    figure.supxlabel(f"{caption}\nHatched trials were pruned.", wrap=True, **NOTE_STYLE)
    return save_figure(figure, destination)


def _draw_grid(axes: Axes, trials: pd.DataFrame, title: str, tick_template: str) -> None:
    """Draw the validation losses as bars, or as in the paper, EUCD as bars and CS as a line.

    `tick_template` is formatted with each trial's columns.
    """
    has_image_scores = "eucd" in trials
    positions = np.arange(len(trials))
    losses = trials["validation_loss"]
    bars = axes.bar(
        positions,
        trials["eucd"] if has_image_scores else losses,
        color=np.where(losses == losses.min(), _BEST_TRIAL_COLOUR, _TRIAL_COLOUR),
        hatch=["//" if is_pruned else "" for is_pruned in trials[PRUNED_COLUMN]],
        edgecolor="white",
    )
    axes.bar_label(bars, fmt="%.4g", fontsize=7, color=TEXT_COLOUR)
    tick_labels = [tick_template.format(**row) for row in trials.to_dict("records")]
    axes.set_xticks(positions, tick_labels, fontsize=8)
    axes.set_ylabel("validation EUCD" if has_image_scores else "validation loss")
    axes.margins(y=0.1)
    axes.set_title(title, loc="left", **TITLE_STYLE)
    if has_image_scores:
        similarity_axes = axes.twinx()
        similarity_axes.plot(positions, trials["cs"], "o-", color=_SIMILARITY_COLOUR)
        similarity_axes.set_ylabel("validation CS", color=_SIMILARITY_COLOUR)
        similarity_axes.ticklabel_format(axis="y", useOffset=False)


def _draw_swarm(axes: Axes, trials: pd.DataFrame) -> None:
    """Draw each trial's validation loss in order, and the running minimum."""
    trial_numbers = np.arange(len(trials)) + 1
    losses = trials["validation_loss"]
    best_losses = losses.cummin().ffill()
    axes.plot(trial_numbers, losses, "o", color=_TRIAL_COLOUR, label="trial")
    axes.step(
        trial_numbers, best_losses, where="post", color=_BEST_TRIAL_COLOUR, label="best so far"
    )
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="trial", ylabel="validation loss")
    title = "Particle swarm: both dropout rates, and learning rate"
    axes.set_title(title, loc="left", **TITLE_STYLE)
    axes.legend(frameon=False)
