"""The `verify` workflow: find and read issued forecasts, and score them."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.layout import AOT, ISSUE_TIME
from aerosolcast.core.messages import Option, format_list
from aerosolcast.core.progress import logger, track_progress
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.outputs.formats.forecast_reader import read_forecast
from aerosolcast.outputs.formats.suffixes import (
    GEOTIFF_SUFFIXES,
    NETCDF_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    VECTOR_SUFFIXES,
)
from aerosolcast.outputs.preparation import normalise_dataset
from aerosolcast.verification.issued_forecasts import verify_forecasts

type ForecastInputs = PathLike | xr.Dataset | Iterable[PathLike | xr.Dataset]

# In a directory, only the first of these groups that holds a forecast is read. Tables and vector
# files come last, as they are derived from the gridded formats.
_SUFFIX_GROUPS = (NETCDF_SUFFIXES + GEOTIFF_SUFFIXES, SPREADSHEET_SUFFIXES, VECTOR_SUFFIXES)
_MAX_LISTED_FILES = 5


def verify(
    forecasts: ForecastInputs,
    observed: Any,
    *,
    places: Any = None,
    name_field: str | None = None,
    layer: str | None = None,
    satellite: Any = None,
    min_days: int | None = None,
    variable: str | None = None,
    product: PathLike | None = None,
    scale: float | None = None,
    dates: Any = None,
    date_order: str | None = None,
    skip_bad: bool = False,
) -> xr.Dataset:
    """Score issued forecasts against later observations.

    forecasts: files that `forecast` wrote, directories or globs of them, or Datasets.
    observed:  a cube, any gridded input, or stations.
    places:    score these points, and the means of these regions, instead of every cell.
    satellite: the record that the forecasts were made from, to report its own bias separately.
    min_days:  how many days of a step must have a value. By default a sixth of them at a
               station, and one on a grid.

    The other keywords are `open_cube`'s, for reading `observed`.

    >>> scores = aerosolcast.verify("outlooks/", "aot.zarr")
    >>> table = scores[["pairs", "rmse", "coverage_90"]].to_pandas()
    """
    return verify_forecasts(
        _iter_forecasts(forecasts),
        observed,
        places=PlaceOptions(places, name_field, layer).read(),
        satellite=satellite,
        min_days=min_days,
        variable=variable,
        product=product,
        scale=scale,
        dates=dates,
        date_order=date_order,
        skip_bad=skip_bad,
    )


def find_outputs_among_forecasts(outputs: Iterable[Path], forecasts: Iterable[str]) -> list[Path]:
    """Return the `outputs` that hold a forecast inside one of the directories in `forecasts`."""
    directories = [Path(name).expanduser().resolve() for name in forecasts]
    destinations = [Destination(path, OutputKind.FORECAST) for path in outputs]
    return [
        destination.path
        for destination in destinations
        if any(map(destination.path.resolve().is_relative_to, directories))
        and destination.has_earlier_output()
    ]


def _iter_forecasts(forecasts: Any) -> Iterator[xr.Dataset]:
    """Yield each forecast that `forecasts` names, reading one file at a time."""
    is_single_input = isinstance(forecasts, str | Path | xr.Dataset | xr.DataArray)
    inputs = [forecasts] if is_single_input else list(forecasts)
    if not inputs:
        raise InputError(
            "There is no forecast to verify.", remedy="Give a file, a directory or a Dataset."
        )
    for source in inputs:
        if isinstance(source, xr.Dataset | xr.DataArray):
            yield _normalise_forecast(source)
            continue
        path = Path(source).expanduser()
        if path.is_file():
            yield _read_forecast_file(path)
        else:
            yield from _iter_matching_forecasts(path)


def _normalise_forecast(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Return an in-memory forecast or hindcast in the standard layout, or raise an InputError."""
    has_forecast_coordinate = ISSUE_TIME in data.coords or "lead" in data.coords
    if not (isinstance(data, xr.Dataset) and has_forecast_coordinate and AOT in data):
        raise InputError(
            f"This {type(data).__name__} is not a whole forecast.",
            remedy="Give the Dataset that predict() or evaluate() returned, and the observations "
            "as the argument: forecast.aot.verify(cube).",
        )
    return normalise_dataset(data)


def _read_forecast_file(path: Path) -> xr.Dataset:
    forecast = read_forecast(path)
    if forecast is None or AOT not in forecast:
        against = Option("observed", flag="--against")
        raise InputError(
            "this is not a forecast that aerosolcast wrote, or it is damaged.",
            path=path,
            remedy=t"Give forecast files first, and the observations as {against}.",
        )
    return forecast


def _iter_matching_forecasts(path: Path) -> Iterator[xr.Dataset]:
    """Yield the issued forecasts in a directory or a glob, and warn of the files skipped."""
    candidates = _list_visible_paths(path)
    for suffixes in _SUFFIX_GROUPS:
        files = [candidate for candidate in candidates if candidate.suffix.lower() in suffixes]
        skipped_names = []
        for file in track_progress(files, "Verifying"):
            forecast = read_forecast(file)
            if forecast is not None and ISSUE_TIME in forecast.coords and AOT in forecast:
                yield forecast
            else:
                skipped_names.append(file.name)
        if len(skipped_names) == len(files):
            continue
        if skipped_names:
            names = format_list(skipped_names, _MAX_LISTED_FILES)
            logger.warning(f"Skipped, as damaged or not an issued forecast: {names}.")
        return

    raise InputError(
        "this directory holds no forecast." if path.is_dir() else "there is no such forecast.",
        path=path,
        remedy="Give files that `aerosolcast forecast` wrote, or their directory.",
    )


def _list_visible_paths(path: Path) -> list[Path]:
    """Return the paths under a directory, or those that a glob matches, without hidden ones."""
    # Path.glob takes only relative patterns.
    matches = path.rglob("*") if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    depth = len(path.parts)
    return sorted(
        match for match in matches if not any(part.startswith(".") for part in match.parts[depth:])
    )
