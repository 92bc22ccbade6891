"""The training loop that all network families share.

TensorFlow takes seconds to import, so it is imported inside the functions that need it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from aerosolcast.core.errors import InputError, ModelError
from aerosolcast.core.messages import Option
from aerosolcast.core.progress import logger, track_progress
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.models.config import Config
from aerosolcast.models.families import get_network_class
from aerosolcast.models.network import Batch, TrainingBatches

_MIN_TARGET_PERIODS = 10
_VALIDATION_FRACTION = 0.15
_HOLDOUT_FRACTION = 0.1
_MAX_HOLDOUT_YEARS = 2
_MAX_SEED = 2**32 - 1
_MAX_GRADIENT_NORM = 1.0
_PLATEAU_EPOCHS = 3  # After each this many without improvement, `plateau_factor` is applied.


@dataclass(frozen=True)
class DateSplit:
    """Three consecutive ranges of target periods, in time order."""

    training: range
    validation: range
    holdout: range

    @classmethod
    def from_reader(cls, reader: FrameReader) -> Self:
        """Split the periods that follow the reader's first window.

        Raises:
            InputError: If the record is too short.
        """
        reader.require_periods(WINDOW_LENGTH + _MIN_TARGET_PERIODS, "Training")
        targets = range(reader.start + WINDOW_LENGTH, reader.end)
        max_holdout_count = _MAX_HOLDOUT_YEARS * reader.cadence.periods_per_year
        holdout_count = min(round(len(targets) * _HOLDOUT_FRACTION), max_holdout_count)
        holdout_start = len(targets) - holdout_count
        validation_start = holdout_start - round(len(targets) * _VALIDATION_FRACTION)
        return cls(
            training=targets[:validation_start],
            validation=targets[validation_start:holdout_start],
            holdout=targets[holdout_start:],
        )


def validate_seed(seed: int) -> None:
    """Raise an InputError unless `seed` is an unsigned 32-bit integer."""
    if not 0 <= seed <= _MAX_SEED:
        raise InputError(
            t"{Option('seed', seed)} is out of range.",
            remedy=f"Give a number from 0 to {_MAX_SEED}.",
        )


def fit_model(
    config: Config,
    batches: TrainingBatches,
    seed: int,
    initial_weights: list[np.ndarray] | None = None,
    should_stop: Callable[[list[float]], bool] = lambda losses: False,
) -> tuple[Any, list[float]]:
    """Train a network, with early stopping on the validation loss.

    Args:
        config: The hyperparameters.
        batches: The training and validation batches.
        seed: Seeds the initial weights and the order of the batches.
        initial_weights: Weights to start from, in place of random ones.
        should_stop: Is given the losses after each epoch, and can end training.

    Returns:
        The Keras model with the weights of its best epoch, and the validation loss before training
        and after each epoch.

    Raises:
        ModelError: If no validation loss was finite.
    """
    model = compile_model(config, seed)
    if initial_weights is not None:
        model.set_weights(initial_weights)
    rng = np.random.default_rng(seed)
    losses = [_compute_validation_loss(model, batches.iter_validation())]
    best_weights = model.get_weights()

    for epoch in track_progress(range(config.epochs), "Training", config.epochs):
        train_epoch(model, config, batches.iter_training(rng))
        loss = _compute_validation_loss(model, batches.iter_validation())
        if loss < min(losses):
            best_weights = model.get_weights()
        losses.append(loss)
        logger.info(f"Epoch {epoch + 1}: validation loss {loss:.4g}, best {min(losses):.4g}")

        epochs_since_best = len(losses) - 1 - np.argmin(losses)
        if epochs_since_best >= config.patience or should_stop(losses):
            break
        if epochs_since_best and epochs_since_best % _PLATEAU_EPOCHS == 0:
            model.optimizer.learning_rate = model.optimizer.learning_rate * config.plateau_factor

    if not np.isfinite(min(losses)):
        raise ModelError(
            "Training diverged.", remedy=t"Lower learning_rate in a {Option('config')} file."
        )
    model.set_weights(best_weights)
    return model, losses


def compile_model(config: Config, seed: int, weight_decay: float | None = None) -> Any:
    """Return an untrained Keras model of `config.family`, with its loss and an Adam optimizer."""
    from aerosolcast.models.backend.keras_backend import keras

    model, loss = get_network_class(config).build_keras_model(config, seed)
    optimizer = keras.optimizers.Adam(
        config.learning_rate, global_clipnorm=_MAX_GRADIENT_NORM, weight_decay=weight_decay
    )
    model.compile(optimizer, loss)
    return model


def train_epoch(model: Any, config: Config, batches: Iterable[Batch]) -> None:
    """Take one optimizer step for each batch.

    On a CPU, small operations run on a single-threaded executor. Otherwise their gradients would
    be summed in a different order on each run, and a seed would not reproduce the weights.
    """
    from aerosolcast.models.backend.convlstm import MIN_WINOGRAD_CELLS, MIN_WINOGRAD_FILTERS
    from aerosolcast.models.backend.keras_backend import tf

    has_gpu = bool(tf.config.list_logical_devices("GPU"))
    is_wide = config.family == "paper" and min(config.filters) >= MIN_WINOGRAD_FILTERS
    for inputs, targets in batches:
        is_large = is_wide and targets[..., 0].size >= MIN_WINOGRAD_CELLS
        executor_type = "" if is_large or has_gpu else "SINGLE_THREADED_EXECUTOR"
        with tf.experimental.function_executor_type(executor_type):
            model.train_on_batch(inputs, targets)


def describe_device() -> str:
    """Return the device that TensorFlow trains on, as a phrase such as "the CPU"."""
    from aerosolcast.models.backend.keras_backend import tf

    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return "the CPU"
    return f"the GPU ({tf.config.experimental.get_device_details(gpus[0]).get('device_name')})"


def _compute_validation_loss(model: Any, batches: Iterable[Batch]) -> float:
    """Return the mean loss, weighted by batch size. NaN becomes infinity, so it is never best."""
    losses, batch_sizes = [], []
    for inputs, targets in batches:
        model.reset_metrics()
        losses.append(model.test_on_batch(inputs, targets))
        batch_sizes.append(len(targets))
    mean_loss = np.average(losses, weights=batch_sizes)
    return float(np.nan_to_num(mean_loss, nan=np.inf, posinf=np.inf))
