"""Write an existing forecast as a table, with a row for each place and step."""

from pathlib import Path

import xarray as xr

from aerosolcast.core.files import PathLike
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.forecast.options import ForecastOptions
from aerosolcast.forecast.place_forecasts import forecast_places
from aerosolcast.outputs.export import export_dataset
from aerosolcast.outputs.formats.suffixes import TABLE_SUFFIXES
from aerosolcast.workflows.forecast_inputs import (
    locate_places_in_dataset,
    normalise_complete_forecast,
)
from aerosolcast.workflows.forecasting import get_file_paths


def write_forecast_table(
    data: xr.Dataset | xr.DataArray,
    path: PathLike,
    place_options: PlaceOptions,
    *,
    overwrite: bool = False,
) -> Path:
    """Write the forecast `data` as .csv, .xlsx, .gpkg or .geojson, and return the path.

    The observations are not available here, so a region that is aggregated from cells has a mean
    but no quantiles or probabilities.
    """
    input_paths = [*get_source_paths(data), *get_file_paths(place_options.places)]
    destination = Destination(path, OutputKind.FORECAST, inputs=input_paths, overwrite=overwrite)
    destination.check_suffix(TABLE_SUFFIXES).check()

    forecast = normalise_complete_forecast(data)
    # The GIS formats take their outlines from this entry, which normalising drops.
    forecast.encoding["places"] = data.encoding.get("places", ())
    footprints = locate_places_in_dataset(forecast, place_options)
    if footprints is not None:
        forecast = forecast_places(forecast, footprints, None, ForecastOptions())
    return export_dataset(forecast, destination)[0]
