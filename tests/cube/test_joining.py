"""Joining the records of two sensors."""

import numpy as np
import pytest

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.errors import InputError, OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.cube.ingestion import ingest
from aerosolcast.sources.simulator.retrievals import simulate_dataset


@pytest.fixture(scope="module")
def truth():
    grid = Grid.from_global_shape(18, 36)
    return simulate_dataset(grid, Cadence.EIGHT_DAY, "2015", 5 * 46, seed=1)


def simulate_sensor(truth, years, seed, gain=1.0, offset=0.0):
    """Return the truth as one sensor observes it, with its own bias, noise and gaps."""
    cube = truth.sel(time=slice(*years))
    rng = np.random.default_rng(seed)
    observed = cube.optical_thickness * gain + offset + rng.normal(0, 0.01, cube.coverage.shape)
    observed = observed.where(rng.uniform(size=observed.shape) > 0.2).astype("f4")
    return cube.assign(optical_thickness=observed).assign_attrs(product=f"sensor-{seed}")


def test_join_removes_a_known_bias_before_the_overlap(truth, cli, tmp_path):
    is_west = truth.lon < 0
    earlier = simulate_sensor(truth, ("2015", "2018"), 1, gain=1.25, offset=0.02 + 0.05 * is_west)
    later = simulate_sensor(truth, ("2018", "2019"), 2)
    earlier_path, later_path = tmp_path / "old.nc", tmp_path / "new.zarr"
    ingest(earlier, earlier_path)
    ingest(later, later_path)

    def compute_error(cube):
        error = cube.optical_thickness - truth.optical_thickness
        return error.sel(time=slice("2015", "2017")).compute()

    result = cli("join", earlier_path, later_path, "-o", tmp_path / "both.nc")

    joined = aerosolcast.open_cube(tmp_path / "both.nc")
    joined_error = compute_error(joined)
    assert compute_error(earlier).mean() > 0.07
    for mask in (is_west, ~is_west, truth.optical_thickness > 0.4):
        assert abs(joined_error.where(mask).mean()) < 0.005
    assert joined_error.std() < 0.012
    np.testing.assert_array_equal(joined.optical_thickness[-92:], later.optical_thickness)
    assert joined.join_gain == pytest.approx(0.8, abs=0.01)
    assert joined.product == "sensor-2"
    assert joined.join_earlier_product == "sensor-1"
    assert joined.join_date == "2018-01-01"
    assert "simulated" in result.out
    with pytest.raises(OutputError, match="replace the input"):
        aerosolcast.join(earlier_path, later_path, earlier_path)


def test_join_does_not_treat_saturation_as_bias(truth):
    earlier = simulate_sensor(truth, ("2015", "2018"), 1).assign_attrs(saturation=0.3)
    earlier["optical_thickness"] = earlier.optical_thickness.clip(max=np.float32(0.3))

    joined = aerosolcast.join(earlier, simulate_sensor(truth, ("2018", "2019"), 2))

    assert joined.join_gain == pytest.approx(1, abs=0.01)
    assert abs(joined.join_bias) < 0.001
    assert joined.join_earlier_saturation == 0.3
    assert "saturation" not in joined.attrs


def test_join_uses_the_later_grid_and_the_longer_cadence(truth):
    days = simulate_dataset(Grid.from_global_shape(9, 18), Cadence.DAILY, "2019-09", 150, seed=2)

    joined = aerosolcast.join(truth, days)

    assert joined.optical_thickness.shape == (234, 9, 18)
    assert joined.cadence == "8-day"
    assert joined.complete.values.tolist() == [1] * 233 + [0]
    assert 0.05 < joined.optical_thickness[:46].mean() < 0.4


def test_join_rejects_records_that_cannot_be_compared(truth):
    earlier = simulate_sensor(truth, ("2015", "2018"), 1)
    later = simulate_sensor(truth, ("2018", "2019"), 2)
    real = later.copy()
    del real.attrs["simulated"]
    for records, message in [
        ((later, earlier), "starts first"),
        ((earlier, later.isel(time=slice(40, None))), "share 6 period"),
        ((earlier.isel(lon=slice(10)), later), "does not cover"),
        ((earlier, real), "simulated"),
    ]:
        with pytest.raises(InputError, match=message):
            aerosolcast.join(*records)
