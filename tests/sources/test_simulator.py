"""The simulator's reproducibility, its statistics, and the archives that it writes."""

import numpy as np
import pytest
from PIL import Image

from aerosolcast import open_cube
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.sources.simulator.events import simulate_long_lived_events
from aerosolcast.sources.simulator.neo_archive import write_neo_archive
from aerosolcast.sources.simulator.retrievals import (
    simulate_dataset,
    simulate_frames,
    simulate_gap_masks,
)

GLOBAL_GRID = Grid.from_global_shape(36, 72)
YEAR_COUNT = 6


def simulate_days(count, seed):
    frames = simulate_frames(GLOBAL_GRID, Cadence.DAILY, "2020-02-27", count, seed=seed)
    return np.array(list(frames))


@pytest.fixture(scope="module", params=[Cadence.MONTHLY, Cadence.EIGHT_DAY])
def gap_free_aot(request):
    """`YEAR_COUNT` years of AOT with no gaps and no long-lived events."""
    cadence = request.param
    count = YEAR_COUNT * cadence.periods_per_year
    cube = simulate_dataset(GLOBAL_GRID, cadence, "2010", count, seed=1, gaps=False, events=False)
    return cube[AOT]


def test_seed_determines_the_frames_whatever_their_count():
    frames = simulate_days(3, seed=1)
    assert frames.dtype == np.float32
    np.testing.assert_array_equal(frames, simulate_days(5, seed=1)[:3])
    assert not np.array_equal(frames, simulate_days(3, seed=2), equal_nan=True)


def test_climatology_resembles_the_observed_one(gap_free_aot):
    assert gap_free_aot.min() >= 0
    assert 0.08 < gap_free_aot.median() < 0.14
    climatology = gap_free_aot.groupby("time.month").mean()
    assert climatology.sel(month=7, lat=17.5, lon=-2.5) > 0.5  # Saharan dust
    amazon = climatology.sel(lat=-7.5, lon=-57.5)
    assert amazon.sel(month=9) > 3 * amazon.sel(month=3)
    # The trade winds carry the Congo basin's smoke west.
    congo_latitude = climatology.sel(month=8, lat=-7.5)
    assert congo_latitude.sel(lon=2.5) > 1.5 * congo_latitude.sel(lon=42.5)


def test_anomalies_have_realistic_variance_autocorrelation_and_skewness(gap_free_aot):
    period_count = gap_free_aot.sizes["time"]
    by_year = gap_free_aot.values.reshape(YEAR_COUNT, period_count // YEAR_COUNT, -1)
    anomaly = (by_year - by_year.mean(axis=0)).reshape(period_count, -1)

    relative_std = anomaly.std(axis=0) / by_year.mean(axis=(0, 1))
    lag1_autocorrelation = (anomaly[1:] * anomaly[:-1]).mean(axis=0) / anomaly.var(axis=0)
    skewness = (anomaly**3).mean(axis=0) / anomaly.std(axis=0) ** 3
    assert 0.2 < np.median(relative_std) < 0.4
    assert 0.15 < np.median(lag1_autocorrelation) < 0.4
    assert np.median(skewness) > 0.2


def test_gaps_are_spatially_coherent_and_rarer_in_longer_periods():
    grid = Grid.from_global_shape(90, 180)
    daily, eight_day, monthly = (
        np.array(list(simulate_gap_masks(grid, cadence, "2017", 12, seed=0))) for cadence in Cadence
    )
    assert daily.mean() > 0.7 > eight_day.mean() > 0.5 > monthly.mean()
    tropics = eight_day[:, 30:60]
    assert (tropics == np.roll(tropics, 1, axis=2)).mean() > 0.7
    arctic_january, arctic_june = monthly[0, :8], monthly[5, :8]
    assert arctic_january.all()
    assert not arctic_june.all()
    antarctica = monthly[:, -5:]
    assert antarctica.all()


def test_volcanic_aerosol_encircles_the_globe_for_over_a_year():
    frames = simulate_long_lived_events(GLOBAL_GRID, Cadence.MONTHLY, "2000", 360, seed=0)
    event_aot = np.array(list(frames))
    encircles_globe = event_aot.min(axis=2).max(axis=1) > 0.02
    assert 12 < encircles_globe.sum() < 300
    assert np.convolve(encircles_globe, np.ones(13), "valid").max() == 13


@pytest.mark.parametrize("cadence", Cadence)
def test_archive_opens_with_the_simulated_values(tmp_path, cadence):
    write_neo_archive(tmp_path, "2019-12-27", 3, shape=GLOBAL_GRID.shape, cadence=cadence, seed=4)
    cube = open_cube(tmp_path)
    expected = simulate_dataset(GLOBAL_GRID, cadence, "2019-12-27", 3, seed=4)
    assert cube.simulated == "true"
    assert cube.cadence == cadence
    np.testing.assert_array_equal(cube.time, expected.time)
    np.testing.assert_allclose(cube[AOT], expected[AOT].clip(max=1), atol=0.51 / 254)


def test_full_size_image_has_the_entropy_of_a_real_one(tmp_path):
    """Decoding time depends on the entropy of the pixels, whichever compressor wrote them."""
    (path,) = write_neo_archive(tmp_path, "2017-11-01", 1, shape=(1800, 3600))
    assert path.name == "MODAL2_E_AER_OD_2017-11-01.PNG"
    differences_from_western_pixel = np.diff(np.asarray(Image.open(path)))
    counts = np.bincount(differences_from_western_pixel.ravel())
    probabilities = counts[counts > 0] / counts.sum()
    bits_per_pixel = -(probabilities * np.log2(probabilities)).sum()
    assert 2 < bits_per_pixel < 5


def test_archive_never_replaces_a_real_image(tmp_path):
    real_image_path = tmp_path / "MODAL2_E_AER_OD_2017-01-09.PNG"
    Image.new("P", (8, 4)).save(real_image_path)
    with pytest.raises(OutputError, match="not a simulated image"):
        write_neo_archive(tmp_path, "2017", 2, shape=(4, 8))
    assert list(tmp_path.iterdir()) == [real_image_path]
