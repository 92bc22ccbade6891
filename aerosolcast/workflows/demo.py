"""The whole pipeline on simulated data, from a directory of images to a forecast map."""

from pathlib import Path
from typing import NamedTuple

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.files import PathLike
from aerosolcast.core.progress import logger
from aerosolcast.cube.opening import open_cube
from aerosolcast.destinations.destination import Destination, to_local_path
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.prediction import predict
from aerosolcast.outputs.export import export_dataset
from aerosolcast.outputs.figures.maps import plot_maps
from aerosolcast.sources.simulator.neo_archive import write_neo_archive

_YEAR_COUNT = 4
_FRAME_COUNT = _YEAR_COUNT * Cadence.EIGHT_DAY.periods_per_year
_START_DATE = "2018-08-13"
_IMAGE_SHAPE = (180, 360)
_SEED = 4
_FORECAST_OPTIONS = ForecastOptions(steps=3, exceed=0.5)


class DemoOutputs(NamedTuple):
    """What the demo wrote."""

    archive_directory: Path
    image_count: int
    netcdf_path: Path
    geotiff_path: Path
    map_path: Path


def run_demo(output_directory: PathLike, *, overwrite: bool = False) -> DemoOutputs:
    """Simulate an archive of images, forecast it, and write the forecast and a map."""
    directory = to_local_path(output_directory)

    def create_destination(name: str, kind: OutputKind) -> Destination:
        return Destination(directory / name, kind, overwrite=overwrite).check()

    netcdf_destination = create_destination("forecast.nc", OutputKind.FORECAST)
    geotiff_destination = create_destination("forecast.tif", OutputKind.FORECAST)
    map_destination = create_destination("forecast.png", OutputKind.FIGURE)

    logger.info("Simulating %d years of 8-day satellite images.", _YEAR_COUNT)
    archive_directory = directory / "simulated-archive"
    image_paths = write_neo_archive(
        archive_directory,
        _START_DATE,
        _FRAME_COUNT,
        shape=_IMAGE_SHAPE,
        seed=_SEED,
        overwrite=overwrite,
    )

    logger.info("Forecasting them.")
    forecast = predict(open_cube(image_paths), _FORECAST_OPTIONS)
    plot_maps(forecast, step=1, destination=map_destination)
    return DemoOutputs(
        archive_directory=archive_directory,
        image_count=len(image_paths),
        netcdf_path=export_dataset(forecast, netcdf_destination)[0],
        geotiff_path=export_dataset(forecast, geotiff_destination)[0],
        map_path=map_destination.path,
    )
