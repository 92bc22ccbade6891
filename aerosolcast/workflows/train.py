"""Train a network on a cube, and score it on held-out dates."""

from typing import Any

import numpy as np
import xarray as xr

from aerosolcast.core.files import PathLike
from aerosolcast.core.parallel import limit_blas_threads
from aerosolcast.core.progress import logger, track_progress
from aerosolcast.features.climatology import Climatology
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import RunningStatistics, choose_block_size
from aerosolcast.features.tiles import Tiles
from aerosolcast.forecast.engine import PASS_CELLS
from aerosolcast.forecast.prediction import compute_model_metrics
from aerosolcast.models.config import Config, resolve_config
from aerosolcast.models.families import get_network_class
from aerosolcast.models.loading import load_shipped_network
from aerosolcast.models.network import Network
from aerosolcast.models.provenance import Provenance, TrainingData
from aerosolcast.models.training import DateSplit, describe_device, fit_model, validate_seed

# Multiplies the learning rate in fine-tuning. The full rate would erase the pretraining.
_FINE_TUNING_RATE_FACTOR = 0.1
# The fields of Config that must be equal for one network to start from another's weights.
_ARCHITECTURE_FIELDS = (
    "family",
    "filters",
    "kernel",
    "activation",
    "gate",
    "recurrence",
    "attention",
    "motion",
    "window",
)


@limit_blas_threads()
def train(
    cube: xr.Dataset,
    *,
    preset: str | None = None,
    config: Config | PathLike | None = None,
    end: Any = None,
    seed: int = 0,
    epochs: int | None = None,
    from_scratch: bool = False,
) -> Network:
    """Fit to the earliest dates, stop early on the next, and score on the last.

    A network with the shipped architecture starts from the shipped weights, unless `from_scratch`.
    The result also holds what a forecast from a short input cannot compute for itself: the
    record's climatology, and the held-out metrics.
    """
    config = resolve_config(preset, config)
    if epochs is not None:
        config = config.with_overrides(epochs=epochs)
    validate_seed(seed)
    reader = FrameReader.from_cube(cube).truncate_to_date(end)
    split = DateSplit.from_reader(reader)
    logger.info(_describe_split(reader, split))
    logger.info(f"Using {describe_device()}.")

    initial_weights = None
    training_data = [TrainingData.from_reader(reader, split.holdout.start)]
    if not from_scratch and _can_fine_tune_shipped_network(config, reader):
        shipped = load_shipped_network()
        initial_weights = shipped.weights
        training_data = [*shipped.provenance.data, *training_data]
        learning_rate = config.learning_rate * _FINE_TUNING_RATE_FACTOR
        config = config.with_overrides(learning_rate=learning_rate)

    network_class = get_network_class(config)
    batches = network_class.make_training_batches(reader, split.training, split.validation, seed)
    model, losses = fit_model(config, batches, seed, initial_weights)
    provenance = Provenance(data=training_data, seed=seed, losses=losses)
    network = network_class.from_keras(model, config, provenance)
    network.provenance.metrics = compute_model_metrics(reader, network)
    network.climatology = _compute_climatology(reader)
    return network


def _describe_split(reader: FrameReader, split: DateSplit) -> str:
    training, validation, holdout = (
        reader.format_period_range(periods.start, periods.stop)
        for periods in (split.training, split.validation, split.holdout)
    )
    return f"Training on {training}, validating on {validation}, holding out {holdout}."


def _can_fine_tune_shipped_network(config: Config, reader: FrameReader) -> bool:
    """Return whether the shipped weights can initialise a network of `config`.

    They need its architecture and features. Their training data must not include the period after
    the reader's last, or a later hindcast would be in sample.
    """
    shipped = load_shipped_network()
    if any(getattr(config, name) != getattr(shipped.config, name) for name in _ARCHITECTURE_FIELDS):
        return False
    if shipped.feature_names != shipped.list_available_features():
        return False  # A feature has been registered since the weights were built.
    return not shipped.is_in_sample(reader, np.array([reader.end]))[0]


def _compute_climatology(reader: FrameReader) -> Climatology | None:
    """Return the record's seasonal sums, or None if the grid is too large to hold in memory."""
    tiles = Tiles.from_space(reader.space)
    cell_count = tiles.cell_indices.size
    if cell_count > PASS_CELLS:
        return None
    statistics = RunningStatistics(reader.cadence, tiles.shape, reader.start)
    block_size = choose_block_size(cell_count)
    blocks = reader.iter_blocks(block_size)
    for frames, _ in track_progress(blocks, "Computing climatology", len(reader) // block_size):
        statistics.update(statistics.prepare_block(tiles.extract(frames)))
    return statistics.climatology
