"""The paper's cross-validation: train and score one model or baseline on one split."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, pairwise, permutations
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.features.array_ops import Array
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.features.running_statistics import WINDOW_LENGTH
from aerosolcast.features.seasons import get_season_index
from aerosolcast.models.config import Config
from aerosolcast.models.families import get_network_class
from aerosolcast.models.network import Network, TrainingBatches
from aerosolcast.models.paper.rgb_frames import (
    choose_batch_size,
    decode_rgb,
    make_rgb_batches,
    render_rgb,
    require_observations,
)
from aerosolcast.models.provenance import Provenance, TrainingData
from aerosolcast.models.training import DateSplit, fit_model
from aerosolcast.verification.metrics import compute_mae, compute_rmse
from aerosolcast.workflows.studies.image_metrics import compute_image_scores, compute_image_sums

# A split is named by its percentages of training, validation and test targets, as in "70:20:10".
SPLIT_NAMES = tuple(":".join(percentages) for percentages in permutations(("70", "20", "10")))
SUBSET_NAMES = ("train", "validation", "test")

_MIN_TARGET_COUNT = 20  # A subset of 10% then has two targets.

type ImageForecaster = Callable[[np.ndarray], np.ndarray]  # From target periods to RGB images.


def split_by_time(reader: FrameReader, split_name: str) -> DateSplit:
    """Divide the target periods into consecutive subsets, in the percentages of `split_name`."""
    reader.require_periods(WINDOW_LENGTH + _MIN_TARGET_COUNT, "The paper's cross-validation")
    targets = range(reader.start + WINDOW_LENGTH, reader.end)
    cumulative_percentages = np.cumsum([0, *map(int, split_name.split(":"))])
    edges = (cumulative_percentages * len(targets) + 50) // 100  # Rounded half up.
    return DateSplit(*(targets[start:stop] for start, stop in pairwise(edges)))


def get_subsets(split: DateSplit) -> dict[str, range]:
    """Return the target periods of each of `SUBSET_NAMES`."""
    return dict(zip(SUBSET_NAMES, (split.training, split.validation, split.holdout), strict=True))


@dataclass(frozen=True)
class InMemoryFrames:
    """All frames of a cube in memory, so that a worker needs no files.

    Attributes:
        reader: The dates, the grid and the provenance. Its cube holds no variables.
        values: AOT on (period, lat, lon).
    """

    reader: FrameReader
    values: Array

    @classmethod
    def from_reader(cls, reader: FrameReader) -> Self:
        """Read every frame of `reader`."""
        values = np.fromiter(reader.iter_frames(), (np.float32, reader.space.shape), len(reader))
        metadata_only = xr.Dataset(attrs=reader.cube.attrs)
        metadata_only.encoding = reader.cube.encoding
        return cls(replace(reader, cube=metadata_only), values)

    @property
    def cell_count(self) -> int:
        """The number of cells in a frame."""
        return self.values[0].size

    def select_periods(self, periods: npt.ArrayLike) -> Array:
        """Return AOT on (*periods.shape, lat, lon)."""
        return self.values[np.asarray(periods) - self.reader.start]

    def render_images(self, periods: npt.ArrayLike) -> Array:
        """Return the frames of `periods` as RGB images."""
        return render_rgb(self.select_periods(periods))

    def find_observed_periods(self, periods: range) -> np.ndarray:
        """Return those of `periods` that have any observation, and so can be targets.

        Raises:
            InputError: If there are none.
        """
        observed_periods = [
            period for period in periods if np.isfinite(self.select_periods(period)).any()
        ]
        require_observations(self.reader, periods, observed_periods)
        return np.array(observed_periods)

    def make_training_batches(self, split: DateSplit, seed: int) -> TrainingBatches:
        """Return the training and validation batches of `split`, as whole frames."""
        subsets = (split.training, split.validation)
        return make_rgb_batches(self.reader, self.values[:, None], self.cell_count, subsets, seed)


@dataclass(frozen=True)
class FitJob:
    """One network to train on one split. With `should_export`, the study saves it as a model."""

    config: Config
    split_name: str
    seed: int
    should_export: bool

    @property
    def name(self) -> str:
        """The name under which the study stores the result."""
        return f"{self.config.preset}_{self.split_name.replace(':', '-')}"


def fit_and_score(frames: InMemoryFrames, job: FitJob) -> tuple[dict[str, Any], Network | None]:
    """Train and score a network. Return its result to store, and the network if it is exported."""
    split = split_by_time(frames.reader, job.split_name)
    model, losses = fit_model(job.config, frames.make_training_batches(split, job.seed), job.seed)

    def forecast_images(targets: np.ndarray) -> np.ndarray:
        input_periods = targets[:, None] + np.arange(-WINDOW_LENGTH, 0)
        return model.predict_on_batch(frames.render_images(input_periods))

    result = {"rows": score_subsets(forecast_images, frames, split), "losses": losses}
    if not job.should_export:
        return result, None
    return result, export_network(model, losses, frames.reader, job)


def export_network(model: Any, losses: list[float], reader: FrameReader, job: FitJob) -> Network:
    """Convert the Keras `model` of `job` to a network that records which dates it has seen."""
    first_test_period = split_by_time(reader, job.split_name).holdout.start
    training_data = TrainingData.from_reader(reader, first_test_period)
    provenance = Provenance(data=[training_data], seed=job.seed, losses=losses)
    return get_network_class(job.config).from_keras(model, job.config, provenance)


def score_subsets(
    forecaster: ImageForecaster, frames: InMemoryFrames, split: DateSplit
) -> list[dict[str, Any]]:
    """Return a row of results.csv for each subset of `split`."""
    rows = []
    for subset_name, periods in get_subsets(split).items():
        targets = frames.find_observed_periods(periods)
        row = {
            "subset": subset_name,
            **_score_targets(forecaster, frames, targets),
            "frames": len(targets),
            "first": frames.reader.format_period(targets[0]),
            "last": frames.reader.format_period(targets[-1]),
        }
        rows.append(row)
    return rows


def _score_targets(
    forecaster: ImageForecaster, frames: InMemoryFrames, targets: np.ndarray
) -> dict[str, float]:
    """Return the image scores, and the errors in AOT, weighted by area over observed cells."""
    image_sums = []
    weight_sum = absolute_error_sum = squared_error_sum = np.float64(0)
    for batch in batched(targets, choose_batch_size(frames.cell_count), strict=False):
        forecast_images = forecaster(np.array(batch))
        observed = frames.select_periods(batch)
        image_sums.append(compute_image_sums(forecast_images, render_rgb(observed)))
        weights = np.isfinite(observed) * frames.reader.space.area_weights
        absolute_error = np.abs(np.nan_to_num(decode_rgb(forecast_images) - observed))
        weight_sum += np.sum(weights)
        absolute_error_sum += np.sum(weights * absolute_error)
        squared_error_sum += np.sum(weights * absolute_error**2)
    return compute_image_scores(image_sums) | {
        "aot_rmse": float(compute_rmse(squared_error_sum, weight_sum)),
        "aot_mae": float(compute_mae(absolute_error_sum, weight_sum)),
    }


def build_image_baselines(
    frames: InMemoryFrames, split: DateSplit, seed: int
) -> dict[str, ImageForecaster]:
    """Return the baselines by name.

    They forecast the previous image, the season's mean image up to the end of training, and a
    random earlier image.
    """
    reader = frames.reader
    rng = np.random.default_rng(seed)
    training_periods = frames.find_observed_periods(range(reader.start, split.training.stop))
    training_seasons = get_season_index(reader.cadence, training_periods)
    overall_mean = _compute_mean_image(frames, training_periods)
    mean_by_season = {
        season: _compute_mean_image(frames, training_periods[training_seasons == season])
        for season in set(training_seasons)
    }

    def forecast_persistence(targets: np.ndarray) -> np.ndarray:
        return frames.render_images(targets - 1)

    def forecast_climatology(targets: np.ndarray) -> np.ndarray:
        seasons = get_season_index(reader.cadence, targets)
        return np.stack([mean_by_season.get(season, overall_mean) for season in seasons])

    def forecast_random_frame(targets: np.ndarray) -> np.ndarray:
        return frames.render_images(rng.integers(reader.start, targets))

    return {
        "persistence": forecast_persistence,
        "climatology": forecast_climatology,
        "random-frame": forecast_random_frame,
    }


def _compute_mean_image(frames: InMemoryFrames, periods: np.ndarray) -> np.ndarray:
    """Average the images of `periods`, rendering one at a time to save memory."""
    return np.divide(sum(frames.render_images(period) for period in periods), len(periods))
