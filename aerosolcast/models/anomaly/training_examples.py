"""Training examples for the default network, collected in one pass over a record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from aerosolcast.core.calendar import Cadence, PeriodArray
from aerosolcast.features import network_inputs
from aerosolcast.features.array_ops import LOG_OFFSET, Array
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.spatial_context import Neighbourhood, SmoothedField, SpatialContext

_MAX_CANDIDATE_CELLS = 24_000  # Of one issue period. About half of them become examples.
_SHORT_LEADS = (0, 1, 2)
_MAX_LEAD = {Cadence.DAILY: 30, Cadence.EIGHT_DAY: 12, Cadence.MONTHLY: 12}
_LEAD_PROBABILITIES = np.array([0.55, 0.17, 0.1, 0.18])  # The short leads, and one long lead.
_MIN_SAMPLING_PROBABILITY = 0.1
_SITE_FIRST_LEAD_WEIGHT = 1.4
_SITE_LATER_LEAD_WEIGHT = 0.6
_MAX_SQUARED_ERROR = 4  # Keeps an outlier from inflating the RMSE that scales the loss.
_NO_TARGET = -1  # The target period of an example that is to be dropped.


class TargetColumn(IntEnum):
    """The columns of `Examples.targets`, in the order in which the loss reads them.

    The truth and the observation differ by any noise that was added to the record. Both are
    ratios of AOT + LOG_OFFSET to the offset base.
    """

    TRUTH = 0  # The target of the mean.
    OBSERVED = 1  # The target of the quantiles.
    WEIGHT = 2
    SCALE = 3  # The offset base, which is finally divided by the base's RMSE.


class TrainingFrames(NamedTuple):
    """Consecutive frames, each field on (frame, tile, row, col).

    Attributes:
        inputs: The AOT that the network sees, and NaN in a gap.
        truth: The target of the mean.
        observed: The target of the quantiles.
        weights: The weight of each target in the loss.
    """

    inputs: Array
    truth: Array
    observed: Array
    weights: Array


@dataclass
class Examples:
    """Images of one shape, and some cells of each. An image is one tile at one issue period.

    The cells are in the order of their images, and each has a lead of its own. The features are
    float16, to save memory.

    Attributes:
        frames: On (image, frame, row, col, channel) of the coarse grid.
        drift: On (image, row, col, channel) of the coarse grid.
        attention_fields: On (image, frame, row, col, channel).
        positions: On (cell, 3): the image, the row and the column.
        lead_and_base: On (cell, 2).
        cell_inputs: On (cell, channel).
        targets: On (cell, TargetColumn).
        issue_periods: On (cell,).
    """

    frames: np.ndarray
    drift: np.ndarray
    attention_fields: np.ndarray
    positions: np.ndarray
    lead_and_base: np.ndarray
    cell_inputs: np.ndarray
    targets: np.ndarray
    issue_periods: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join `parts`, and renumber their images to follow each other."""
        arrays = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(cls)
        }
        first_images = np.cumsum([0, *(len(part.frames) for part in parts[:-1])])
        arrays["positions"][:, 0] += np.repeat(first_images, [len(part) for part in parts])
        return cls(**arrays)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(row, col) on the full grid."""
        return self.attention_fields.shape[2:4]

    @property
    def is_site_data(self) -> bool:
        """Whether each image is a single cell."""
        return self.image_shape == (1, 1)

    def select_cells(self, cells: np.ndarray) -> Self:
        """Return copies of some cells, given as a mask or indices, with all the images."""
        return replace(
            self,
            positions=self.positions[cells],
            lead_and_base=self.lead_and_base[cells],
            cell_inputs=self.cell_inputs[cells],
            targets=self.targets[cells],
            issue_periods=self.issue_periods[cells],
        )


@dataclass
class _PendingTargets:
    """Examples whose targets lie in frames that may not have been read yet.

    Attributes:
        examples: Their targets are NaN until `fill` is given the frames.
        target_periods: Each example's target period.
        cell_indices: Each example's index into the flattened tiles.
    """

    examples: Examples
    target_periods: PeriodArray
    cell_indices: np.ndarray

    def fill(self, block: TrainingFrames, periods: PeriodArray) -> None:
        """Set, in place, the targets that lie in `block`, whose frames have these `periods`."""
        rows = np.flatnonzero(
            (self.target_periods >= periods[0]) & (self.target_periods <= periods[-1])
        )
        frame_indices = self.target_periods[rows] - periods[0]
        truth, observed, weights = (
            field.reshape(len(periods), -1)[frame_indices, self.cell_indices[rows]]
            for field in (block.truth, block.observed, block.weights)
        )
        targets = self.examples.targets
        offset_base = targets[rows, TargetColumn.SCALE]
        targets[rows, TargetColumn.TRUTH] = (truth + LOG_OFFSET) / offset_base
        targets[rows, TargetColumn.OBSERVED] = (observed + LOG_OFFSET) / offset_base
        targets[rows, TargetColumn.WEIGHT] *= weights

    def has_target_after(self, period: int) -> bool:
        """Return whether any target lies after `period`."""
        return bool(self.target_periods.max(initial=_NO_TARGET) > period)


def collect_examples(
    blocks: Iterable[TrainingFrames],
    cadence: Cadence,
    start: int,
    target_limits: Mapping[int, int],
    rng: np.random.Generator,
) -> Examples | None:
    """Stream a record and sample examples from it. Return None if no target is observed.

    Args:
        blocks: The record's frames, in order.
        cadence: Their cadence.
        start: The period of the first frame.
        target_limits: Maps each issue period to sample to the period at which its targets stop.
        rng: Draws the cells and the leads.
    """
    parts: list[Examples] = []
    pending: list[_PendingTargets] = []
    statistics = None
    for frames in blocks:
        if statistics is None:
            statistics = RunningStatistics(cadence, frames.inputs.shape[1:], start)
        block = statistics.prepare_block(frames.inputs)
        issue_periods = block.periods[np.isin(block.periods, list(target_limits))]
        observed_cells = np.flatnonzero(block.running_max > 0)
        if len(issue_periods) and len(observed_cells):
            leads = _draw_leads(cadence, rng)
            cells = np.sort(rng.permutation(observed_cells)[:_MAX_CANDIDATE_CELLS])
            context = SpatialContext(statistics, block, issue_periods, cells)
            features = CellFeatures(statistics, block, context, leads, cells)
            pending.append(_sample_examples(features, target_limits, rng))
            parts.append(pending[-1].examples)
        for targets in pending:
            targets.fill(frames, block.periods)
        pending = [targets for targets in pending if targets.has_target_after(block.periods[-1])]
        statistics.update(block)
    if statistics is None or not parts:
        return None

    examples = Examples.concatenate(parts)
    is_finite = np.isfinite(examples.targets).all(axis=1)
    examples = examples.select_cells(is_finite & (examples.targets[:, TargetColumn.WEIGHT] > 0))
    if not len(examples):
        return None
    _normalise_targets(examples, tile_count=statistics.shape[0])
    return examples


def _draw_leads(cadence: Cadence, rng: np.random.Generator) -> PeriodArray:
    """Return the short leads, and a longer one from a log-uniform distribution."""
    minimum = len(_SHORT_LEADS)
    long_lead = int(minimum * (_MAX_LEAD[cadence] / minimum) ** rng.random())
    return np.array([*_SHORT_LEADS, long_lead])


def _sample_examples(
    features: CellFeatures, target_limits: Mapping[int, int], rng: np.random.Generator
) -> _PendingTargets:
    """Draw examples among the leads, issue periods and cells of `features`."""
    (lead, issue, cell), weights = _draw_sample_indices(features, rng)
    cell_indices = np.asarray(features.cells)[cell]
    tile, row, column = np.unravel_index(cell_indices, features.tile_shape)
    image = issue * features.tile_shape[0] + tile
    offset_base = features.offset_base[lead, issue, cell]

    context, names = features.context, network_inputs.list_feature_names()
    cell_count = features.forecast_shape[-1]
    cell_inputs = network_inputs.build_cell_inputs(features, names)[
        lead, :, issue * cell_count + cell
    ]
    target_columns = np.broadcast_arrays(np.nan, np.nan, weights, offset_base)
    examples = Examples(
        frames=network_inputs.build_frame_inputs(context, names).astype(np.float16),
        drift=network_inputs.build_drift_inputs(context, names).astype(np.float16),
        attention_fields=network_inputs.build_attention_inputs(context, names).astype(np.float16),
        positions=np.stack([image, row, column], axis=-1).astype(np.int32),
        lead_and_base=np.stack([features.leads[lead], offset_base], axis=-1, dtype=np.float32),
        cell_inputs=cell_inputs.astype(np.float16),
        targets=np.stack(target_columns, axis=-1, dtype=np.float32),
        issue_periods=features.issue_periods[issue],
    )

    target_periods = features.target_periods[lead, issue]
    limits = [target_limits[period] for period in examples.issue_periods.tolist()]
    target_periods[target_periods >= limits] = _NO_TARGET
    return _PendingTargets(examples, target_periods, cell_indices)


def _draw_sample_indices(
    features: CellFeatures, rng: np.random.Generator
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the examples' indices into (lead, issue, cell), and their weights in the loss.

    A grid is importance sampled. Errors are largest where there is most aerosol, so such cells are
    drawn more often, and weighted less.
    """
    is_site_data = features.tile_shape[1:] == (1, 1)
    anomaly = features.neighbourhood_means[Neighbourhood.RADIUS_3, SmoothedField.ANOMALY]
    importance = features.offset_base[0] + 2 * np.abs(anomaly)
    if is_site_data:
        probability = np.ones_like(importance)
    else:
        probability = (importance / importance.mean() / 1.5).clip(_MIN_SAMPLING_PROBABILITY, 1)
    has_history = features.sample_count[0] > 1e-9
    issue, cell = np.nonzero((rng.random(probability.shape) < probability) & has_history)

    lead_count = len(features.leads)
    if is_site_data:  # Sites give few examples, so each date serves the first lead and one other.
        issue, cell = issue.repeat(2), cell.repeat(2)
        is_second_copy = np.arange(len(issue)) % 2
        lead = rng.integers(1, lead_count, len(issue)) * is_second_copy
        weights = np.where(lead, _SITE_LATER_LEAD_WEIGHT, _SITE_FIRST_LEAD_WEIGHT)
    else:
        lead = rng.choice(lead_count, len(issue), p=_LEAD_PROBABILITIES)
        weights = probability.mean() / probability[issue, cell]
    return (lead, issue, cell), weights


def _normalise_targets(examples: Examples, tile_count: int) -> None:
    """Scale the weights to a mean of 1, and divide the scale by the base's RMSE, in place.

    Every site then counts alike, and so does every grid, however much aerosol it has.
    """
    _, observed, weight, scale = examples.targets.T
    weight /= weight.mean()
    group_count = tile_count if examples.is_site_data else 1
    group = examples.positions[:, 0] % group_count
    squared_errors = (((observed - 1) * scale) ** 2).clip(max=_MAX_SQUARED_ERROR)
    # The small constants keep the result finite for an empty or constant series.
    error_sums = np.bincount(group, weight * squared_errors) + 1e-3
    weight_sums = np.bincount(group, weight) + 1e-3
    scale /= np.sqrt(error_sums / weight_sums + 1e-5)[group]
