"""The jobs that run.py times, each in its own process: `python jobs.py NAME ARGUMENTS...`.

A job named `plain_...` is the script that a user would write without aerosolcast. A `time_...`
function returns its own duration in seconds, without imports and warm-up; for the others, run.py
times the whole process. Each job imports its own libraries, so that it pays for no others.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import numpy as np

PAPER_ROW_COUNT = 144
PAPER_COLUMN_COUNT = 288
PAPER_WINDOW_LENGTH = 10

_WORLD_BOUNDS = (-180, -90, 180, 90)
# In NEO's images, palette indices up to 254 are AOT from 0 to 1.
_NEO_MAX_INDEX = 254
_NEO_MISSING_INDEX = 255


def time_call(function, repeats=1):
    """Return the shortest duration of `repeats` calls of `function`, in seconds."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def make_random_window(shape):
    """Return a batch of one window of RGB frames, as the paper's network takes it."""
    return np.random.default_rng(0).random((1, PAPER_WINDOW_LENGTH, *shape, 3), np.float32)


def ingest_with_rasterio(input_directory, output_path):
    """Average NEO's images onto the paper's grid with GDAL, and write them as NetCDF."""
    import rasterio
    import xarray as xr
    from rasterio.transform import from_bounds
    from rasterio.warp import Resampling, reproject

    paths = sorted(Path(input_directory).iterdir())
    frames = np.full((len(paths), PAPER_ROW_COUNT, PAPER_COLUMN_COUNT), np.nan, np.float32)
    for path, frame in zip(paths, frames, strict=True):
        with rasterio.open(path) as image:
            reproject(
                image.read(1),
                frame,
                src_transform=from_bounds(*_WORLD_BOUNDS, image.width, image.height),
                dst_transform=from_bounds(*_WORLD_BOUNDS, PAPER_COLUMN_COUNT, PAPER_ROW_COUNT),
                src_crs="EPSG:4326",
                dst_crs="EPSG:4326",
                src_nodata=_NEO_MISSING_INDEX,
                dst_nodata=np.nan,
                resampling=Resampling.average,
            )
    aot = xr.DataArray(frames / _NEO_MAX_INDEX, dims=("time", "lat", "lon"), name="aot")
    aot.to_netcdf(output_path)


def decode_images(input_directory):
    """Decode every image in two threads, which is a lower bound on the cost of `ingest`."""
    from PIL import Image

    def decode_image(path):
        with Image.open(path) as image:
            image.load()

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(decode_image, Path(input_directory).iterdir()))


def time_open_mfdataset(directory):
    import xarray as xr

    return time_call(
        lambda: xr.open_mfdataset(f"{directory}/*.nc")["TOTEXTTAU"].load().close(), repeats=3
    )


def time_open_cube(directory):
    import aerosolcast

    return time_call(lambda: aerosolcast.open_cube(directory).load(), repeats=3)


def save_paper_weights(path, *shape):
    import stock_paper

    stock_paper.build_model(*shape).save_weights(path)


def forecast_with_keras(weights_path, *shape):
    """Build the paper's network in stock Keras, load its weights, and predict one window."""
    import stock_paper

    model = stock_paper.build_model(*shape)
    model.load_weights(weights_path)
    model.predict(make_random_window(shape), verbose=0)


def time_keras_inference(*shape):
    import stock_paper

    model = stock_paper.build_model(*shape)
    window = make_random_window(shape)
    return time_call(lambda: model.predict_on_batch(window), repeats=20)


def time_network_inference(cube_path):
    """Time the features, encoder and head for one date, including the halo that wraps the globe."""
    import aerosolcast
    from aerosolcast.features.frame_reader import FrameReader
    from aerosolcast.forecast.engine import iter_tasks
    from aerosolcast.forecast.plan import ForecastPlan
    from aerosolcast.models.baselines import REFERENCE_FORECASTERS

    network = aerosolcast.load_model()
    reader = FrameReader.from_cube(aerosolcast.open_cube(cube_path))
    plan = ForecastPlan(reader, [network, *REFERENCE_FORECASTERS], steps=1, includes_latest=True)
    (task,) = iter_tasks(plan)

    def predict_uncached():
        # The features and their context cache what they compute, so each call gets unused copies.
        features = copy(task.inputs.features)
        features.context = copy(features.context)
        network.predict(features)

    return time_call(predict_uncached, repeats=20)


def time_training_step(model, shape):
    """Time one training step of a compiled Keras model, after one step of warm-up."""
    window = make_random_window(shape)
    target = window[:, -1]
    model.train_on_batch(window, target)
    return time_call(lambda: model.train_on_batch(window, target), repeats=8)


def time_stock_training_step(*shape):
    import stock_paper

    return time_training_step(stock_paper.build_model(*shape), shape)


def time_preset_training_step(*shape):
    from aerosolcast.models.config import PRESETS
    from aerosolcast.models.training import compile_model

    return time_training_step(compile_model(PRESETS["paper-attention"], seed=0), shape)


def time_repeated_predictions(cube_path):
    """Estimate the time of `predict` at each of the last 100 dates, from every tenth of them."""
    import aerosolcast

    cube = aerosolcast.open_cube(cube_path)
    cube.aot.predict()  # Warm-up.
    end_indices = range(-95, 0, 10)
    return 10 * time_call(lambda: [cube.isel(time=slice(end)).aot.predict() for end in end_indices])


def time_evaluation(cube_path):
    """Time a hindcast of the last 100 dates."""
    import aerosolcast

    cube = aerosolcast.open_cube(cube_path)
    cube.aot.predict()  # Warm-up.
    return time_call(lambda: cube.aot.evaluate(start=cube.time.values[-100]))


def time_fit(cube_path, epochs=None):
    import aerosolcast

    cube = aerosolcast.open_cube(cube_path)
    return time_call(lambda: cube.aot.fit(epochs=epochs))


def time_accessor_method(method_name, cube_path, forecast_path):
    """Time the first call of an accessor method, including the imports that it triggers."""
    import xarray as xr

    import aerosolcast

    cube = aerosolcast.open_cube(cube_path)
    forecast = xr.load_dataset(forecast_path, decode_coords="all")
    south_up_template = cube["optical_thickness"].sortby("lat")
    places = {"Niamey": (13.5, 2.1)}
    calls = {
        "windows": lambda: cube.aot.windows(10)[-1].load(),
        "predict": cube.aot.predict,
        "evaluate": lambda: cube.aot.evaluate(start=cube.time.values[-36]),
        "series": lambda: cube.aot.series(places),
        "report": lambda: cube.aot.report("output.html"),
        "verify": lambda: forecast.aot.verify(cube),
        "like": lambda: forecast.aot.like(south_up_template),
        "plot": lambda: forecast.aot.plot(path="output.png"),
        "to_netcdf": lambda: forecast.aot.to_netcdf("output.nc"),
        "to_geotiff": lambda: forecast.aot.to_geotiff("output.tif"),
        "to_table": lambda: forecast.aot.to_table("output.csv", places=places),
    }
    return time_call(calls[method_name])


JOBS = {
    "plain_ingest": ingest_with_rasterio,
    "bare_decoding": decode_images,
    "plain_open": time_open_mfdataset,
    "our_open": time_open_cube,
    "save_paper_weights": save_paper_weights,
    "plain_forecast": forecast_with_keras,
    "plain_window": time_keras_inference,
    "our_window": time_network_inference,
    "plain_step": time_stock_training_step,
    "our_step": time_preset_training_step,
    "repeated_predictions": time_repeated_predictions,
    "our_evaluation": time_evaluation,
    "fit": time_fit,
    "accessor": time_accessor_method,
}


def main():
    name, *texts = sys.argv[1:]
    arguments = [int(text) if text.isdigit() else text for text in texts]
    print(JOBS[name](*arguments))


if __name__ == "__main__":
    main()
