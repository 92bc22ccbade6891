"""Measure what the ConvLSTM, the attention and the motion each add, by pretraining without them.

It takes the input files of `python -m tools.pretraining`, and scores the held-out days of CAMS:
unchanged, under simulated cloud, and under cloud with simulated retrieval noise.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import aerosolcast
from aerosolcast.sources.simulator.sensor import add_retrieval_noise, generate_correlated_noise

sys.path.insert(0, str(Path(__file__).parents[1]))
from tools.pretraining import dataset, recipe

CONFIG_OVERRIDES_BY_VARIANT = {
    "whole": {},
    "no ConvLSTM": {"window": False},
    "a convolution of the last frame in its place": {"recurrence": False},
    "no attention": {"attention": False},
    "no motion": {"motion": False},
}
SEED_COUNT = 1
EPOCH_COUNT = 150
# Stations have no motion, so fewer batches of them shorten the run at little cost.
POOL_WEIGHT_OVERRIDES = {"sites": 0.12, "outbreaks": 0.05}


def build_test_cubes(cams_path):
    """Return the true cube, and the three input cubes by name."""
    truth = aerosolcast.open_cube(cams_path, grid=(144, 288)).compute()
    aot = truth["optical_thickness"]
    rng = np.random.default_rng(0)
    is_cloud_free = generate_correlated_noise(aot.shape, scale_cells=3, rng=rng) < 0
    noisy_values = add_retrieval_noise(aot.values, relative_std=0.4, scale_cells=1.5, rng=rng)
    return truth, {
        "clear": truth.assign(optical_thickness=aot),
        "cloud": truth.assign(optical_thickness=aot.where(is_cloud_free)),
        "noise": truth.assign(optical_thickness=aot.copy(data=noisy_values).where(is_cloud_free)),
    }


def score_network(network, truth, input_cubes):
    """Return the RMSE of day 1 from each input cube, on the days after training."""
    start = np.datetime64(recipe.LAST_TRAINING_DAY) + 1
    return {
        name: cube.aot.evaluate(network, start=start, against=truth).attrs["rmse"]
        for name, cube in input_cubes.items()
    }


def main():
    arguments = recipe.build_argument_parser(__doc__).parse_args()
    dataset.POOL_WEIGHTS.update(POOL_WEIGHT_OVERRIDES)
    examples, training_data = recipe.prepare_dataset(**vars(arguments))
    truth, input_cubes = build_test_cubes(arguments.cams)

    scores = {}
    for variant, overrides in CONFIG_OVERRIDES_BY_VARIANT.items():
        config = recipe.CONFIG.with_overrides(epochs=EPOCH_COUNT, **overrides)
        for seed in range(SEED_COUNT):
            network = recipe.pretrain(examples, training_data, config, seed)
            scores[variant, seed] = score_network(network, truth, input_cubes)
    print(pd.DataFrame(scores).T.round(4).to_string())


if __name__ == "__main__":
    main()
