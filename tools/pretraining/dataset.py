"""The pretraining dataset: pools of examples, and the mixture from which batches are drawn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import xarray as xr

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.files import PathLike
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.cube.opening import open_cube
from aerosolcast.features.array_ops import Array
from aerosolcast.models.anomaly.batching import draw_batch
from aerosolcast.models.anomaly.training_examples import Examples, TrainingFrames, collect_examples
from aerosolcast.models.network import Batch
from aerosolcast.sources.simulator.retrievals import simulate_gap_masks
from aerosolcast.sources.simulator.sensor import generate_correlated_noise, sample_shifted_gap_masks

# The relative probability that a batch is drawn from each pool.
POOL_WEIGHTS = {
    "days": 0.54,
    "fine days": 0.05,
    "months": 0.15,
    "sites": 0.3,
    "composites": 0.06,
    "simulated": 0.05,
    "simulated sites": 0.03,
    "outbreaks": 0.08,
    "winds": 0.06,
}
MIN_HISTORY_LENGTH = 5  # The number of frames before a record's first example.

_SITE_BLOCK_SIZE = 128
_GRID_BLOCK_SIZE = 12


@dataclass(frozen=True)
class DatasetSize:
    """How much is generated. A variant is one augmented copy of a record.

    Attributes:
        daily_variant_count: Variants of the global daily record.
        daily_row_counts: The global grids that those are regridded to, in turn.
        regional_variant_count: Upsampled regions of the daily record.
        event_variant_count: Variants of a global monthly record with long-lived events.
        simulated_records: The cadence and the frame count of each record from the simulator.
        autoregressive_record_count: Autoregressive records of each cadence.
        wind_record_count: Simulated records of a uniform wind.
        batches_per_epoch: The length of an epoch.
    """

    daily_variant_count: int
    daily_row_counts: tuple[int, ...]
    regional_variant_count: int
    event_variant_count: int
    simulated_records: tuple[tuple[Cadence, int], ...]
    autoregressive_record_count: int
    wind_record_count: int
    batches_per_epoch: int


FULL_SIZE = DatasetSize(
    daily_variant_count=44,
    daily_row_counts=(144, 144, 224, 72, 144, 180, 108, 144, 160),
    regional_variant_count=12,
    event_variant_count=12,
    simulated_records=(
        (Cadence.EIGHT_DAY, 460),
        (Cadence.EIGHT_DAY, 300),
        (Cadence.EIGHT_DAY, 100),
        (Cadence.EIGHT_DAY, 30),
        (Cadence.DAILY, 1100),
    ),
    autoregressive_record_count=8,
    wind_record_count=120,
    batches_per_epoch=50,
)
# Six daily variants are the fewest that include every augmentation.
QUICK_SIZE = DatasetSize(
    daily_variant_count=6,
    daily_row_counts=(36,),
    regional_variant_count=2,
    event_variant_count=1,
    simulated_records=((Cadence.EIGHT_DAY, 30), (Cadence.DAILY, 30)),
    autoregressive_record_count=1,
    wind_record_count=1,
    batches_per_epoch=5,
)


@dataclass
class PretrainingDataset:
    """Examples by pool. The modules beside this one each fill some pools.

    Attributes:
        gap_mask: The missing pixels of a real satellite image.
        rng: The generator for every random choice while the pools are filled.
        size: How much to generate.
        pools: The examples of each record, by the names in POOL_WEIGHTS.
    """

    gap_mask: np.ndarray
    rng: np.random.Generator
    size: DatasetSize = FULL_SIZE
    pools: dict[str, list[Examples]] = field(default_factory=dict)

    def iter_epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield one epoch of batches, each from one random pool."""
        weights = np.array([POOL_WEIGHTS[name] for name in self.pools])
        probabilities = weights / weights.sum()
        for name in rng.choice(list(self.pools), self.size.batches_per_epoch, p=probabilities):
            yield draw_batch(self.pools[name], rng)

    def add_record(
        self,
        pool: str,
        truth: Array,
        cadence: Cadence,
        issue_periods: Sequence[int],
        *,
        start: int = 0,
        inputs: Array | None = None,
        observed: Array | None = None,
        weights: npt.ArrayLike = 1,
    ) -> None:
        """Add examples from a record that is in memory.

        Args:
            pool: The pool to add them to.
            truth: AOT on (frame, row, col) for a grid, or on (frame, site) for sites.
            cadence: The cadence of the frames.
            issue_periods: The periods to take examples at.
            start: The period of the first frame.
            inputs: What the network sees, if that is not `truth`.
            observed: The target of the quantiles, if that is not `truth`.
            weights: The weight of each target, which broadcasts to `truth`.
        """
        inputs = truth if inputs is None else inputs
        observed = truth if observed is None else observed
        fields = np.stack(np.broadcast_arrays(inputs, truth, observed, weights), dtype=np.float32)
        if truth.ndim == 2:  # Each site is a tile of one cell.
            fields, block_size = fields[..., None, None], _SITE_BLOCK_SIZE
        else:
            fields, block_size = fields[:, :, None], _GRID_BLOCK_SIZE
        blocks = (
            TrainingFrames(*fields[:, index : index + block_size])
            for index in range(0, len(truth), block_size)
        )
        target_limits = dict.fromkeys(issue_periods, start + len(truth))
        self.add_blocks(pool, blocks, cadence, start, target_limits)

    def add_blocks(
        self,
        pool: str,
        blocks: Iterable[TrainingFrames],
        cadence: Cadence,
        start: int,
        target_limits: Mapping[int, int],
    ) -> None:
        """Add examples from a streamed record. `collect_examples` describes the arguments."""
        if examples := collect_examples(blocks, cadence, start, target_limits, self.rng):
            self.pools.setdefault(pool, []).append(examples)

    def draw_cloud_masks(self, grid: Grid, frame_count: int) -> np.ndarray:
        """Return (frame, row, col) masks of one of four kinds, which are True in a gap."""
        shape = (frame_count, *grid.shape)
        kind = ("real", "noise", "daily", "8-day")[self.rng.integers(4)]
        seed = self.draw_seed()
        if kind == "real":
            return sample_shifted_gap_masks(self.gap_mask, shape, self.rng)
        if kind == "noise":  # It hides half of the cells.
            correlation_length = self.rng.choice(np.array([1, 2, 4]))
            return generate_correlated_noise(shape, correlation_length, self.rng) > 0
        cadence = Cadence.DAILY if kind == "daily" else Cadence.EIGHT_DAY
        return np.stack(list(simulate_gap_masks(grid, cadence, "2001-06", frame_count, seed=seed)))

    def draw_seed(self) -> int:
        """Return a seed for the simulator."""
        return int(self.rng.integers(2**31))


def read_gap_mask(image_path: PathLike) -> np.ndarray:
    """Return the missing pixels of a satellite image, at its native resolution."""
    return np.isnan(open_cube(image_path, grid="native")[AOT][0].values)


def get_first_period(cube: xr.Dataset, cadence: Cadence) -> int:
    """Return the period of `cadence` that holds the cube's first date."""
    return int(cadence.get_period(cube["time"].values[0]))
