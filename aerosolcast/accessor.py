"""The xarray accessor `.aot`. Each method delegates to the function that its command calls.

This module is imported together with xarray, so each method imports its workflow when it is called.
"""

# `inspect.signature` would otherwise evaluate annotations whose names exist only for type checkers.
from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, cast

import xarray as xr

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from aerosolcast.core.files import PathLike
    from aerosolcast.models.config import Config
    from aerosolcast.models.forecaster import Forecaster

# The keywords of `open_cube` that apply to data in memory.
_READING_KEYWORDS = (
    "variable",
    "product",
    "grid",
    "bbox",
    "cadence",
    "scale",
    "dates",
    "date_order",
)


def _add_reading_keywords[Method: Callable[..., Any]](method: Method) -> Method:
    """Give a method the keywords of `open_cube`, as each command has the reading options.

    If any of them is set, the method runs on the cube that `open_cube` makes of the data.
    """

    @wraps(method)
    def run_method(self: AotAccessor, *arguments: Any, **keywords: Any) -> Any:
        reading_options = {name: keywords.pop(name, None) for name in _READING_KEYWORDS}
        accessor = self
        if any(value is not None for value in reading_options.values()):
            accessor = AotAccessor(self._open_cube(**reading_options))
        return method(accessor, *arguments, **keywords)

    signature = inspect.signature(method)
    reading_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in _READING_KEYWORDS
    ]
    parameters = [*signature.parameters.values(), *reading_parameters]
    run_method.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return cast(Method, run_method)


@xr.register_dataset_accessor("aot")
@xr.register_dataarray_accessor("aot")
class AotAccessor:
    """Forecast, verify, export and plot aerosol optical thickness, on a grid or at sites.

    The methods that read observations also take the keywords of `open_cube`, such as `variable`
    and `bbox`. These parameters mean the same in every method:

    Args:
        model: A model, its directory, or one of the baselines "persistence", "climatology",
            "damped" and "regression". By default, the shipped weights.
        places: Points or regions: (lat, lon), a dict of those by name, a DataFrame, a
            GeoDataFrame, a shapely geometry or a file.
        name_field: The column or attribute that holds each place's name.
        layer: The layer of a file of places that has several.
        start, end: Whole or partial dates. `end="2014-12"` includes all of December.
        overwrite: Whether to replace a file that is not an earlier output of the same kind.

    >>> cube = aerosolcast.open_cube("aot.zarr")
    >>> forecast = cube.aot.predict()
    """

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    def _open_cube(self, **reading_options: Any) -> xr.Dataset:
        from aerosolcast.cube.opening import open_cube

        return open_cube(self._data, **reading_options)

    @_add_reading_keywords
    def windows(self, length: int = 10) -> xr.DataArray:
        """Return every sliding window of `length` consecutive frames, as a lazy array.

        >>> cube.aot.windows(10).dims
        ('window', 'step', 'lat', 'lon')
        """
        from aerosolcast.cube.windows import build_windows

        return build_windows(self._open_cube(), length)

    @_add_reading_keywords
    def fit(
        self,
        *,
        preset: str | None = None,
        config: Config | PathLike | None = None,
        end: Any = None,
        seed: int = 0,
        epochs: int | None = None,
        from_scratch: bool = False,
    ) -> Forecaster:
        """Train a network on these observations, and return it.

        Args:
            preset: "default", "paper-reference", "paper-attention" or "paper-ablation".
            config: Hyperparameters, or a JSON file of them as `tune` writes.
            end: The last date to use.
            seed: The random seed. The same seed gives the same model.
            epochs: The maximum number of epochs.
            from_scratch: Whether to start from random weights instead of the shipped ones.

        >>> cube.aot.fit(end="2021", epochs=5).save("model")  # doctest: +SKIP
        """
        from aerosolcast.workflows.train import train

        return train(
            self._open_cube(),
            preset=preset,
            config=config,
            end=end,
            seed=seed,
            epochs=epochs,
            from_scratch=from_scratch,
        )

    @_add_reading_keywords
    def predict(
        self,
        model: Forecaster | PathLike | None = None,
        steps: int | None = None,
        exceed: float | Sequence[float] | None = None,
        *,
        span: int = 1,
        end: Any = None,
        guide: Any = None,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
    ) -> xr.Dataset:
        """Forecast the coming periods: the mean, quantiles and tercile probabilities.

        Args:
            steps: The number of steps, up to 60. By default 1, or 2 if the last period is
                incomplete.
            exceed: One AOT threshold or several, whose exceedance probabilities are added.
            span: The number of periods that each step averages, such as 7 days.
            end: Forecast as if the observations ended on this date.
            guide: Model guidance to blend in: a physical model's forecasts, such as CAMS's.
            places: Return the forecast for these points or regions, on (time, site).

        >>> forecast = cube.aot.predict(steps=3, exceed=0.5)
        >>> forecast.optical_thickness.dims
        ('time', 'lat', 'lon')
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.forecast.options import ForecastOptions
        from aerosolcast.workflows.forecasting import forecast_cube

        return forecast_cube(
            self._open_cube(),
            ForecastOptions(model, steps, exceed, span, end, guide),
            PlaceOptions(places, name_field, layer),
        )

    @_add_reading_keywords
    def evaluate(
        self,
        model: Forecaster | PathLike | Sequence[Forecaster | PathLike | None] | None = None,
        *,
        start: Any,
        end: Any = None,
        steps: int = 1,
        exceed: float | Sequence[float] | None = None,
        span: int = 1,
        guide: Any = None,
        against: Any = None,
        min_days: int | None = None,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
        keep_forecasts: bool = True,
    ) -> xr.Dataset:
        """Run a hindcast from `start` to `end`, and score it beside the baselines.

        A forecast is issued at every date. The keywords not listed here are those of `predict`.

        Args:
            model: One model, or a list to compare. The returned hindcast is the first model's.
            against: Other observations to score against, such as stations.
            min_days: The number of days in a step that must be observed, as for `verify`.
            keep_forecasts: Whether to return the hindcast, on (lead, time, ...), and `observed`.

        >>> hindcast = cube.aot.evaluate("damped", start="2022", steps=2)
        >>> hindcast.skill.dims
        ('lead', 'baseline')
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.forecast.evaluation import evaluate
        from aerosolcast.forecast.options import ForecastOptions

        return evaluate(
            self._open_cube(),
            ForecastOptions(model, steps, exceed, span, end, guide),
            start=start,
            against=against,
            min_days=min_days,
            place_options=PlaceOptions(places, name_field, layer),
            keep_forecasts=keep_forecasts,
        )

    def verify(
        self,
        observed: Any = None,
        *,
        against: Any = None,
        satellite: Any = None,
        min_days: int | None = None,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
        variable: str | None = None,
        product: PathLike | None = None,
        scale: float | None = None,
        dates: Any = None,
        date_order: str | None = None,
        skip_bad: bool = False,
    ) -> xr.Dataset:
        """Score this forecast or hindcast against later observations.

        `variable` and the keywords after it are those of `open_cube`, for reading `observed`.

        Args:
            observed: A cube, any gridded input, or stations.
            against: Another name for `observed`, as on the command line.
            satellite: The observations that the forecast was made from. Their bias against
                `observed` is reported separately.
            min_days: The number of days in a step that must be observed. By default a sixth of
                them at a station, and one on a grid.

        >>> scores = cube.aot.predict(steps=2, end="2021").aot.verify(cube)
        >>> scores.rmse.dims
        ('lead',)
        """
        from aerosolcast.workflows.verify import verify

        if (observed is None) == (against is None):
            raise TypeError("verify() takes the observations once: as `observed` or `against`.")
        return verify(
            self._data,
            against if observed is None else observed,
            satellite=satellite,
            min_days=min_days,
            places=places,
            name_field=name_field,
            layer=layer,
            variable=variable,
            product=product,
            scale=scale,
            dates=dates,
            date_order=date_order,
            skip_bad=skip_bad,
        )

    def like(self, own: xr.Dataset | xr.DataArray) -> xr.Dataset | xr.DataArray:
        """Return this result on the coordinates of your own data.

        Args:
            own: The data whose dimension names, axis order, longitude range and timestamp
                convention the result takes.

        >>> own = cube.optical_thickness.sortby("lat").rename(lat="latitude", lon="longitude")
        >>> own.aot.predict().aot.like(own).optical_thickness.dims
        ('time', 'latitude', 'longitude')
        """
        from aerosolcast.outputs.realignment import align_like

        return align_like(self._data, own)  # type: ignore[type-var]

    @_add_reading_keywords
    def to_netcdf(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write compressed CF NetCDF, or a Zarr store if `path` ends in .zarr.

        >>> forecast.aot.to_netcdf("forecast.nc").name
        'forecast.nc'
        """
        from aerosolcast.outputs.formats.netcdf import to_netcdf

        return to_netcdf(self._data, path, overwrite=overwrite)

    @_add_reading_keywords
    def to_geotiff(
        self,
        path: PathLike,
        *,
        per_step: bool = False,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write a cloud-optimised GeoTIFF with its QGIS style.

        Args:
            per_step: Whether to write one file for each step.
            places: Clip the raster to these.

        >>> [path.name for path in forecast.aot.to_geotiff("next.tif")]
        ['next.tif']
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.outputs.formats.geotiff import to_geotiff

        return to_geotiff(
            self._data,
            path,
            per_step=per_step,
            place_options=PlaceOptions(places, name_field, layer),
            overwrite=overwrite,
        )

    def to_table(
        self,
        path: PathLike,
        *,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write a forecast as .csv, .xlsx, .gpkg or .geojson, with a row for each place and step.

        >>> forecast.aot.to_table("outlook.csv", places={"Dakar": (14.7, -17.4)}).name
        'outlook.csv'
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.workflows.table_export import write_forecast_table

        place_options = PlaceOptions(places, name_field, layer)
        return write_forecast_table(self._data, path, place_options, overwrite=overwrite)

    @_add_reading_keywords
    def plot(
        self,
        kind: str | None = None,
        *,
        step: int | None = None,
        path: PathLike | None = None,
        ax: Axes | None = None,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
        history: int | None = None,
        model: Forecaster | PathLike | None = None,
        steps: int | None = None,
        exceed: float | Sequence[float] | None = None,
        span: int = 1,
        end: Any = None,
        guide: Any = None,
        overwrite: bool = False,
    ) -> Figure:
        """Map a forecast, a score or a cube's last frame. Sites get fan charts or a map of points.

        Observations are forecast first if `kind` needs a forecast, or if a keyword of `predict` is
        given.

        Args:
            kind: mean, category (the most likely tercile), below, near, above, normal, anomaly,
                spread, exceedance, p05 to p95, fan, observed, coverage, or a variable's name.
            step: Map only this step, counting from 1.
            path: The file to write. A name that ends in .gif gives an animation.
            ax: The axes to draw on. Without `ax` or `path`, pyplot creates the figure.
            history: The number of observed periods in a fan chart or an animation.

        >>> figure = forecast.aot.plot("anomaly", step=1, path="anomaly.png")
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.forecast.options import ForecastOptions
        from aerosolcast.workflows.plotting import PlotOptions, plot_dataset

        return plot_dataset(
            self._data,
            ForecastOptions(model, steps, exceed, span, end, guide),
            PlaceOptions(places, name_field, layer),
            PlotOptions(
                kind=kind, step=step, history=history, path=path, ax=ax, overwrite=overwrite
            ),
        )

    @_add_reading_keywords
    def series(
        self,
        places: Any = None,
        *,
        forecast: xr.Dataset | None = None,
        name_field: str | None = None,
        layer: str | None = None,
        model: Forecaster | PathLike | None = None,
        steps: int | None = None,
        exceed: float | Sequence[float] | None = None,
        span: int = 1,
        end: Any = None,
        guide: Any = None,
    ) -> pd.DataFrame:
        """Return observations and forecast as a table, with a row for each place and period.

        Args:
            places: The points or regions. Data at sites need none.
            forecast: An existing forecast of these observations. Without it, they are forecast
                with the keywords of `predict`.

        >>> table = cube.aot.series({"Dakar": (14.7, -17.4)}, forecast=forecast)
        >>> table["kind"].iloc[-1]
        'forecast'
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.forecast.options import ForecastOptions
        from aerosolcast.workflows.time_series import tabulate_dataset

        return tabulate_dataset(
            self._data,
            ForecastOptions(model, steps, exceed, span, end, guide),
            PlaceOptions(places, name_field, layer),
            forecast=forecast,
        )

    @_add_reading_keywords
    def report(
        self,
        path: PathLike,
        model: Forecaster | PathLike | None = None,
        *,
        steps: int = 3,
        exceed: float | Sequence[float] = 0.5,
        span: int = 1,
        start: Any = None,
        end: Any = None,
        guide: Any = None,
        places: Any = None,
        name_field: str | None = None,
        layer: str | None = None,
        title: str | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write one HTML page with the forecast and the scores of a hindcast.

        The keywords not listed here are those of `predict`.

        Args:
            start: The first date of the hindcast. By default it covers the recent record.
            title: The page's heading.

        >>> cube.aot.report("outlook.html", steps=1, title="Dust outlook").name  # doctest: +SKIP
        'outlook.html'
        """
        from aerosolcast.cube.place_options import PlaceOptions
        from aerosolcast.forecast.options import ForecastOptions
        from aerosolcast.workflows.report import generate_report

        report_path, _ = generate_report(
            self._open_cube(),
            path,
            ForecastOptions(model, steps, exceed, span, end, guide),
            start=start,
            place_options=PlaceOptions(places, name_field, layer),
            title=title,
            overwrite=overwrite,
        )
        return report_path
