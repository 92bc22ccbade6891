"""The paper's three metrics on RGB images: cosine similarity, RMSE and Euclidean distance."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aerosolcast.verification.metrics import (
    compute_cosine_similarity,
    compute_euclidean_distance,
    compute_rmse,
)


class ImageSums(NamedTuple):
    """Sums over each image's pixels and channels, on (image,). f is forecast and o observed."""

    product: np.ndarray  # Σ f o
    squared_forecast: np.ndarray  # Σ f²
    squared_observed: np.ndarray  # Σ o²
    squared_error: np.ndarray  # Σ (f − o)²
    value_count: np.ndarray


def compute_image_sums(forecast: np.ndarray, observed: np.ndarray) -> ImageSums:
    """Reduce a batch of images, on (image, ...), to the sums that the metrics need."""
    forecast = forecast.reshape(len(forecast), -1).astype(np.float64)
    observed = observed.reshape(len(observed), -1).astype(np.float64)
    error = forecast - observed
    image_count, values_per_image = error.shape
    return ImageSums(
        product=np.vecdot(forecast, observed),
        squared_forecast=np.vecdot(forecast, forecast),
        squared_observed=np.vecdot(observed, observed),
        squared_error=np.vecdot(error, error),
        value_count=np.full(image_count, values_per_image),
    )


def compute_image_scores(batches: Iterable[ImageSums]) -> dict[str, float]:
    """Return the scores over all images, under the paper's abbreviations.

    `cs` and `eucd` are means over the images. `rmse` pools their pixels, as Keras's does.
    """
    sums = ImageSums(*np.concatenate(list(batches), axis=1))
    cosines = compute_cosine_similarity(sums.product, sums.squared_forecast, sums.squared_observed)
    return {
        "cs": float(cosines.mean()),
        "rmse": float(compute_rmse(sums.squared_error.sum(), sums.value_count.sum())),
        "eucd": float(compute_euclidean_distance(sums.squared_error).mean()),
    }
