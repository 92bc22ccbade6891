"""Training the default network, and the climatology and metrics that it stores."""

import random

import numpy as np
import pytest

import aerosolcast
from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import AOT
from aerosolcast.features.frame_reader import FrameReader
from aerosolcast.models.training import DateSplit
from tests.cubes import (
    assert_same_forecast,
    make_grid_cube,
    make_station_cube,
    simulate_advected_aot,
    simulate_ar1_anomalies,
    simulate_cube,
    with_values,
)

FIT_OPTIONS = {"end": "2007", "epochs": 3, "from_scratch": True}
STORED_CLIMATOLOGY_NOTE = "comes from the model"
NO_CLIMATOLOGY_NOTE = "under a year"


@pytest.fixture(scope="module")
def cube():
    """Monthly frames from 2001 to 2011."""
    return simulate_cube(132)


@pytest.fixture(scope="module")
def model(cube):
    return cube.aot.fit(**FIT_OPTIONS)


@pytest.fixture
def model_directory(model, tmp_path):
    return model.save(tmp_path / "model")


def test_dates_are_split_in_time_order(cube):
    reader = FrameReader.from_cube(cube).truncate_to_date("2007")
    split = DateSplit.from_reader(reader)
    date_ranges = [
        reader.format_period_range(periods.start, periods.stop)
        for periods in (split.training, split.validation, split.holdout)
    ]
    assert date_ranges == ["2001-11 to 2006-06", "2006-07 to 2007-05", "2007-06 to 2007-12"]


def test_training_lowers_the_validation_loss(model):
    initial_loss, *epoch_losses = model.provenance.losses
    assert min(epoch_losses) < initial_loss


def test_a_seed_gives_the_same_weights_whatever_the_held_out_values(cube, model):
    holdout_start = 77
    values = cube[AOT].values.copy()
    values[holdout_start:] *= 2
    retrained_model = with_values(cube, values).aot.fit(**FIT_OPTIONS)
    np.testing.assert_equal(retrained_model.weights, model.weights)


def test_a_saved_model_gives_the_same_forecast(cube, model, model_directory):
    assert_same_forecast(cube.aot.predict(model_directory), cube.aot.predict(model))


def test_ten_frames_use_the_stored_climatology_and_metrics(cube, model_directory):
    forecast = cube.isel(time=slice(74, 84)).aot.predict(model_directory)
    expected = cube.isel(time=slice(84)).aot.predict(model_directory)
    np.testing.assert_allclose(
        forecast[AOT] - forecast["anomaly"], expected[AOT] - expected["anomaly"], atol=1e-5
    )
    assert STORED_CLIMATOLOGY_NOTE in forecast.attrs["notes"]
    assert forecast.attrs["metrics_period"] == "2007-06 to 2007-12"


def test_the_stored_climatology_is_not_used_for_earlier_dates(cube, model):
    forecast = cube.isel(time=slice(40, 50)).aot.predict(model)
    assert NO_CLIMATOLOGY_NOTE in forecast.attrs["notes"]


def test_the_stored_climatology_is_not_used_for_another_grid(model):
    other_cube = simulate_cube(132, grid=Grid(18, 36, 40.0, 0.0, 1.0, 1.0))
    forecast = other_cube.isel(time=slice(90, 100)).aot.predict(model)
    assert NO_CLIMATOLOGY_NOTE in forecast.attrs["notes"]


@pytest.mark.parametrize(("product", "expected"), [("neo-terra", True), ("neo-aqua", False)])
def test_the_stored_climatology_applies_only_to_its_product(cube, model, product, expected):
    training_data = model.provenance.data[-1].model_copy(update={"product": "neo-terra"})
    reader = FrameReader.from_cube(cube.assign_attrs(product=product))
    assert training_data.is_same_dataset(reader) == expected


def test_a_hindcast_equals_forecasts_with_and_without_the_stored_climatology(cube, model):
    recent_cube = cube.isel(time=slice(70, None))
    hindcast = recent_cube.aot.evaluate(model, start="2007-10")
    # The stored climatology ends after 14 of these frames, and 36 are enough for their own.
    for frame_count, uses_stored in (12, False), (14, True), (35, True), (36, False):
        forecast = recent_cube.isel(time=slice(frame_count)).aot.predict(model)
        assert (STORED_CLIMATOLOGY_NOTE in forecast.attrs.get("notes", "")) == uses_stored
        assert_same_forecast(hindcast.sel(time=forecast.time), forecast)


@pytest.mark.parametrize(
    ("start", "expected"), [("2007-05", "in sample"), ("2007-06", "out of sample")]
)
def test_scores_that_include_validation_dates_are_in_sample(cube, model, start, expected):
    assert cube.aot.evaluate(model, start=start, end="2007").attrs["sample"] == expected


def test_forecast_metrics_exclude_the_training_dates(cube, model):
    forecast = cube.isel(time=slice(96)).aot.predict(model)
    assert forecast.attrs["metrics_period"] == "2007-06 to 2008-12"


def test_the_command_fine_tunes_the_shipped_weights(cube, cli, tmp_path):
    input_path, output_directory = cube.aot.to_netcdf(tmp_path / "cube.nc"), tmp_path / "model"
    result = cli("train", input_path, "-o", output_directory, "--epochs", 1, "--end", "2008-12")
    assert result.status == 0
    assert "Epoch 1" in result.err
    assert "Using the" in result.err
    assert "climatology" in result.out
    records = aerosolcast.load_model(output_directory).provenance.data
    assert [record.shipped for record in records] == [True] * 6 + [False]


def test_the_command_writes_nothing_for_a_short_record(cube, cli, tmp_path):
    input_path, output_directory = cube.aot.to_netcdf(tmp_path / "cube.nc"), tmp_path / "model"
    result = cli("train", input_path, "-o", output_directory, "--end", "2001")
    assert "too short" in result.err
    assert not output_directory.exists()


def test_training_does_not_touch_the_global_random_generators(cube):
    def get_global_state():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return random.getstate(), numpy_state, random.randint

    initial_state = get_global_state()
    cube.aot.fit(end="2003", epochs=1)
    assert get_global_state() == initial_state


def test_a_model_of_sites_beats_climatology_and_stores_one():
    cube = make_station_cube(0.2 * np.exp(0.4 * simulate_ar1_anomalies((400, 3))))
    model = cube.aot.fit(epochs=1)
    assert model.provenance.metrics["rmse"] < model.provenance.metrics["rmse_climatology"]
    forecast = cube.isel(time=slice(-10, None)).aot.predict(model)
    assert STORED_CLIMATOLOGY_NOTE in forecast.attrs["notes"]


def test_a_regional_model_has_a_lower_rmse_than_the_shipped_one_on_a_short_input():
    eastward_wind = (0, 4)
    cube = make_grid_cube(simulate_advected_aot(90, (24, 48), eastward_wind), Cadence.DAILY)
    model = cube.aot.fit(end="2001-03-11", epochs=3)
    recent_cube = cube.isel(time=slice(-20, None))
    rmse = recent_cube.aot.evaluate(model, start="2001-03-22").attrs["rmse"]
    shipped_rmse = recent_cube.aot.evaluate(start="2001-03-22").attrs["rmse"]
    assert rmse < 0.9 * shipped_rmse
