"""The paper's jobs at the paper's size, compared with plain scripts and stock Keras."""

from dataclasses import replace

from timing import RELEASE_LABEL, Section, print_comparison

PAPER_FRAME_COUNT = 1041
PAPER_TRAINING_WINDOW_COUNT = 721


def benchmark_ingest(runner):
    """Decode and average the paper's PNGs."""
    label = "`ingest` the PNGs"
    images = _prepare_images(runner, PAPER_FRAME_COUNT)
    cost = runner.measure_best(runner.run_cli, "ingest", images, "-o", "current.nc", "--overwrite")
    gdal_cost = runner.run_job("plain_ingest", images, "plain.nc")
    print_comparison(label, cost, "rasterio and GDAL", gdal_cost)
    decoding_cost = runner.measure_best(runner.run_job, "bare_decoding", images)
    print_comparison(label, cost, "Only decoding them", decoding_cost)
    release_cost = runner.measure_release(runner.run_cli, "ingest", images, "-o", "release.nc")
    print_comparison(label, cost, RELEASE_LABEL, release_cost)


def benchmark_opening(runner):
    """Open and load a directory of monthly MERRA-2 files."""
    label = "Open and load MERRA-2"
    cost = runner.run_job("our_open", runner.merra2)
    xarray_cost = runner.run_job("plain_open", runner.merra2)
    print_comparison(label, cost, "`xr.open_mfdataset`", xarray_cost)
    release_cost = runner.measure_release(runner.run_job, "our_open", runner.merra2)
    print_comparison(label, cost, RELEASE_LABEL, release_cost)


def benchmark_inference(runner):
    """Run one window through the default network and through the paper's, after warm-up."""
    keras_cost = runner.run_job("plain_window", *_get_grid_shape(runner))
    daily_shape = runner.choose(full=(144, 288), quick=(16, 32))
    daily_cube = runner.prepare_input("days", 330, *daily_shape) / "history.nc"
    for cadence, cube in (("8-day", _prepare_cube(runner)), ("daily", daily_cube)):
        cost = runner.run_job("our_window", cube)
        print_comparison(f"One window of {cadence} frames", cost, "The paper's network", keras_cost)


def benchmark_training(runner):
    """Time a training step of the paper's network, all of `train`, and `forecast` afterwards."""
    cube = _prepare_cube(runner)
    shape = _get_grid_shape(runner)
    keras_step_cost = runner.run_job("plain_step", *shape)
    step_cost = runner.run_job("our_step", *shape)
    print_comparison(
        "A training step of `paper-attention`", step_cost, "Stock ConvLSTM2D", keras_step_cost
    )
    train_cost = runner.run_cli("train", cube, "-o", "model", *_get_epoch_arguments(runner))
    epoch_seconds = keras_step_cost.seconds * PAPER_TRAINING_WINDOW_COUNT
    epoch_cost = replace(keras_step_cost, seconds=epoch_seconds)
    print_comparison("All of `train`", train_cost, "One epoch of the paper's network", epoch_cost)

    runner.run_job("save_paper_weights", "paper.weights.h5", *shape)
    keras_cost = runner.measure_best(runner.run_job, "plain_forecast", "paper.weights.h5", *shape)
    trained_arguments = ("forecast", cube, "--model", "model", "-o", "forecast.nc")
    _benchmark_forecast(runner, "`forecast`, a trained model", trained_arguments, keras_cost)
    shipped_label = "`forecast`, shipped weights"
    shipped_arguments = ("forecast", cube, "--model", "shipped", "-o", "forecast.nc")
    shipped_cost = _benchmark_forecast(runner, shipped_label, shipped_arguments, keras_cost)
    release_cost = runner.measure_release(runner.measure_best, runner.run_cli, *shipped_arguments)
    print_comparison(shipped_label, shipped_cost, RELEASE_LABEL, release_cost)


def benchmark_evaluation(runner):
    """Hindcast 100 dates."""
    label = "`evaluate` over 100 dates"
    cube = _prepare_cube(runner)
    cost = runner.run_job("our_evaluation", cube)
    loop_cost = runner.run_job("repeated_predictions", cube)
    print_comparison(label, cost, "100 calls of `predict()`", loop_cost)
    release_cost = runner.measure_release(runner.run_job, "our_evaluation", cube)
    print_comparison(label, cost, RELEASE_LABEL, release_cost)


def benchmark_native_grid(runner):
    """Forecast at the images' native resolution."""
    images = _prepare_images(runner, 92)
    cost = runner.run_cli("forecast", images, "--grid", "native", "-o", "native.tif")
    print_comparison("`forecast --grid native`, 92 frames", cost)


def benchmark_long_record(runner):
    """Run the main commands on ten times the paper's number of frames."""
    cube = _prepare_cube(runner, length_factor=10)
    images = _prepare_images(runner, 10 * PAPER_FRAME_COUNT)
    start_of_last_tenth = runner.choose(full="2021-08-26", quick="2004")
    arguments_by_command = {
        "ingest": (images, "-o", "cube.nc"),
        "train": (cube, "-o", "model", *_get_epoch_arguments(runner)),
        "forecast": (cube, "-o", "forecast.nc"),
        "evaluate": (cube, "--start", start_of_last_tenth),
    }
    for command, arguments in arguments_by_command.items():
        cost = runner.measure_cold(runner.run_cli, command, *arguments)
        print_comparison(f"`{command}`, ten times the frames", cost)


def _benchmark_forecast(runner, label, arguments, keras_cost):
    """Print a forecast's cost without a checkpoint and with one. Return the former."""
    keras_label = "One window in stock Keras"
    cold_cost = runner.measure_best(runner.measure_cold, runner.run_cli, *arguments)
    print_comparison(label, cold_cost, keras_label, keras_cost)
    warm_cost = runner.measure_best(runner.run_cli, *arguments)
    print_comparison(f"{label}, again", warm_cost, keras_label, keras_cost)
    return cold_cost


def _get_grid_shape(runner):
    return runner.choose(full=(144, 288), quick=(12, 24))


def _get_epoch_arguments(runner):
    return runner.choose(full=(), quick=("--epochs", 1))


def _prepare_cube(runner, length_factor=1):
    """Return a cube with `length_factor` times the paper's number of frames."""
    frame_count = runner.choose(
        full=length_factor * PAPER_FRAME_COUNT, quick=110 + 10 * length_factor
    )
    return runner.prepare_input("cube", frame_count, *_get_grid_shape(runner))


def _prepare_images(runner, image_count):
    """Return a directory of PNG files at NEO's full resolution."""
    return runner.prepare_input("images", *runner.choose(full=(image_count, 1800), quick=(12, 180)))


SECTIONS = {
    "ingest": Section(benchmark_ingest),
    "opening": Section(benchmark_opening, required_options=("merra2",)),
    "window": Section(benchmark_inference),
    "training": Section(benchmark_training),
    "evaluation": Section(benchmark_evaluation),
    "native": Section(benchmark_native_grid),
    "length": Section(benchmark_long_record),
}
