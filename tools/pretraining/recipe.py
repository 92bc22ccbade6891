"""The two stages of pretraining: build the dataset from the input files, and fit the network."""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr

from aerosolcast.core.progress import track_progress
from aerosolcast.cube.opening import open_cube
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.anomaly.anomaly_network import AnomalyNetwork
from aerosolcast.models.config import Config
from aerosolcast.models.provenance import Provenance, TrainingData
from aerosolcast.models.training import compile_model, train_epoch
from tools.pretraining.daily_grids import add_daily_grids
from tools.pretraining.dataset import FULL_SIZE, DatasetSize, PretrainingDataset, read_gap_mask
from tools.pretraining.monthly_grids import add_monthly_grid
from tools.pretraining.simulations import add_simulated_records, add_uniform_winds
from tools.pretraining.station_series import add_amplified_events, add_station_series

# Later data are held out for testing.
LAST_TRAINING_DAY = "2026-07-19"
LAST_MONTHLY_YEAR = "2012"
LAST_STATION_YEAR = "2016"

CONFIG = Config(learning_rate=0.004, epochs=180)
QUICK_CONFIG = CONFIG.with_overrides(epochs=2)

_WARM_UP_EPOCHS = 4
_WEIGHT_DECAY = 0.1


def build_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the input files, whose arguments are those of `prepare_dataset`."""
    parser = argparse.ArgumentParser(description=description)
    for name, help_text in (
        ("cams", "global CAMS analyses at 00 and 12 UTC"),
        ("merra2", "the monthly MERRA-2 record"),
        ("modis", "a monthly MODIS record"),
        ("gaps", "a satellite image, whose missing pixels serve as a cloud mask"),
    ):
        parser.add_argument(f"--{name}", type=Path, required=True, help=help_text)
    parser.add_argument("--stations", type=Path, nargs="+", required=True, help="daily series")
    return parser


def prepare_dataset(
    cams: Path,
    merra2: Path,
    modis: Path,
    stations: list[Path],
    gaps: Path,
    seed: int = 0,
    size: DatasetSize = FULL_SIZE,
) -> tuple[PretrainingDataset, list[TrainingData]]:
    """Return the examples, and a description of each real record that they come from.

    All steps draw from one random generator, so the examples depend on the order of the steps.
    """
    dataset = PretrainingDataset(read_gap_mask(gaps), np.random.default_rng(seed), size)

    daily_cubes = _open_daily_cubes(cams)
    training_data = [_describe_record(daily_cubes[0], ["cams"])]
    add_daily_grids(dataset, [cube.compute() for cube in daily_cubes])

    for path, keyword in (merra2, "merra"), (modis, "dark_target_deep_blue"):
        cube = open_cube(open_cube(path).sel(time=slice(LAST_MONTHLY_YEAR)))
        training_data.append(_describe_record(cube, [keyword]))
        add_monthly_grid(dataset, cube.compute())

    station_cubes = []
    for path in stations:
        cube = _open_training_stations(path)
        is_aeronet = "aeronet" in cube.attrs["source"].lower()
        keywords = ["aeronet"] if is_aeronet else ["modis", "maiac"]
        training_data.append(_describe_record(cube, keywords))
        station_cubes.append(cube.compute())
        add_station_series(dataset, station_cubes[-1])

    add_simulated_records(dataset)
    for cube in station_cubes:
        add_amplified_events(dataset, cube)
    add_uniform_winds(dataset)
    return dataset, training_data


def pretrain(
    dataset: PretrainingDataset, training_data: list[TrainingData], config: Config, seed: int
) -> AnomalyNetwork:
    """Train for all of `config.epochs`, with a linear warm-up and cosine decay of the rate.

    No dates are kept for validation, so there is no early stopping.
    """
    model = compile_model(config, seed, _WEIGHT_DECAY)
    rng = np.random.default_rng(seed)
    for epoch in track_progress(range(config.epochs), "Training", config.epochs):
        warm_up = (epoch + 1) / _WARM_UP_EPOCHS
        decay = np.cos(np.pi / 2 * epoch / config.epochs) ** 2
        model.optimizer.learning_rate = config.learning_rate * min(warm_up, decay)
        train_epoch(model, config, dataset.iter_epoch(rng))
    return AnomalyNetwork.from_keras(model, config, Provenance(data=training_data, seed=seed))


def _open_daily_cubes(path: Path) -> list[xr.Dataset]:
    """Return daily means from midnight and from noon, and then one cube for each hour of day."""
    with xr.open_dataset(path) as file:
        analyses = file.sel(time=slice(LAST_TRAINING_DAY)).load()
    shifted_analyses = analyses.assign_coords(time=analyses["time"] - np.timedelta64(12, "h"))
    return [
        open_cube(analyses),
        open_cube(shifted_analyses),
        *(open_cube(group, cadence="daily") for _, group in analyses.groupby("time.hour")),
    ]


def _open_training_stations(path: Path) -> xr.Dataset:
    """Return the years up to LAST_STATION_YEAR, or for a later record, every other site."""
    cube = open_cube(path)
    early_years = cube.sel(time=slice(LAST_STATION_YEAR))
    if early_years.sizes["time"]:
        return open_cube(early_years)
    return open_cube(cube.isel(site=slice(None, None, 2)))


def _describe_record(cube: xr.Dataset, source_keywords: list[str]) -> TrainingData:
    reader = FrameReader.from_cube(cube)
    end = reader.end + reader.partial_period_count
    return TrainingData.from_reader(reader, end, source_keywords)
