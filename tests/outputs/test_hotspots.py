"""The report's list of unusually high places."""

import numpy as np
import pytest
import shapely

from aerosolcast.core.layout import ANOMALY, AOT, NORMAL, TERCILE_PROBABILITIES, get_grid
from aerosolcast.cube.place_options import PlaceOptions
from aerosolcast.outputs.report.hotspots import find_hotspots, locate_candidate_countries


@pytest.fixture
def anomalous_forecast(forecast):
    """A normal forecast with four positive anomalies, of which two are hotspots."""
    forecast[NORMAL][:] = 0.25
    for name, probability in zip(TERCILE_PROBABILITIES, (0.2, 0.2, 0.6), strict=True):
        forecast[name][:] = probability
    forecast[ANOMALY][:] = 0.0
    forecast[ANOMALY].loc[:, 26:18, 75:80] = 0.2  # Much of India.
    forecast[ANOMALY].loc[:, -22:-26, 130:135] = 0.1  # A large area of Australia.
    forecast[ANOMALY].loc[:, -6:-14, -55:-45] = 0.02  # A large area, but a small anomaly.
    forecast[ANOMALY].loc[:, 62, 100] = 0.3  # One cell of Siberia.
    forecast[AOT] = forecast[NORMAL] + forecast[ANOMALY]
    return forecast


def test_countries_with_large_anomalies_over_large_areas_are_listed(anomalous_forecast):
    countries = locate_candidate_countries(anomalous_forecast, get_grid(anomalous_forecast))
    india, australia = find_hotspots(anomalous_forecast.isel(time=0), countries)

    assert india.name == "India"
    assert india.mean == pytest.approx(0.45)
    assert india.normal == pytest.approx(0.25)
    assert india.above_normal_probability == pytest.approx(0.6)
    assert australia.name == "Australia"
    cell_area_km2 = 444.8 * 556 * np.cos(np.deg2rad(24))
    assert australia.area_km2 == pytest.approx(4 * cell_area_km2, rel=0.01)


def test_anomalous_user_places_are_listed_with_regions_first(anomalous_forecast):
    places = {"half": shapely.box(127.5, -28, 147.5, -20), "Delhi": (28, 77), "Lima": (-12, -77)}
    footprints = PlaceOptions(places).locate(get_grid(anomalous_forecast))
    region, point = find_hotspots(anomalous_forecast.isel(time=0), footprints)

    assert region.name == "half"
    assert region.area_fraction == pytest.approx(0.5)
    assert point.name == "Delhi"
