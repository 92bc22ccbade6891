"""The results that a report presents, as the workflow passes them to the page."""

from dataclasses import dataclass

import xarray as xr

from aerosolcast.cube.footprints import Footprints


@dataclass(frozen=True)
class PlaceResults:
    """Results on (time, site) for the user's places, or for the sites of a station cube.

    Attributes:
        footprints: The places on the cube's grid or sites.
        history: Each place's observed means.
        forecast: Each place's forecast.
        last_verified: Each place's part of `ReportContents.last_verified`.
    """

    footprints: Footprints
    history: xr.Dataset
    forecast: xr.Dataset
    last_verified: xr.Dataset | None


@dataclass(frozen=True)
class ReportContents:
    """Everything that a report shows.

    Attributes:
        title: The page's heading, or None for the forecast's dates.
        history: The observations that the forecast could see.
        forecast: The forecast, on the cube's own grid or sites.
        last_verified: The newest one-step hindcast that has observations, with `observed`.
        scores: The hindcast's scores, or None if no hindcast was possible.
        no_scores_reason: Why `scores` is None.
        max_hindcast_dates: The limit on the default hindcast's dates that the grid's size sets.
        places: The results by place, or None for a grid without places.
    """

    title: str | None
    history: xr.Dataset
    forecast: xr.Dataset
    last_verified: xr.Dataset | None
    scores: xr.Dataset | None
    no_scores_reason: str | None
    max_hindcast_dates: int
    places: PlaceResults | None
