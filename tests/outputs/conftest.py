import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.grid import Grid
from tests.outputs.helpers import make_forecast


@pytest.fixture
def forecast():
    """A forecast on a grid like MERRA-2's, whose first and last rows are centred on the poles."""
    return make_forecast(Grid(46, 72, north=92.0, west=-182.5, lat_step=4.0, lon_step=5.0))


@pytest.fixture
def two_threshold_forecast(forecast):
    """The same forecast, with exceedance probabilities for the thresholds 0.5 and 1."""
    probabilities = forecast[[layout.EXCEEDANCE, layout.NORMAL_EXCEEDANCE]].drop_attrs()
    factors = xr.DataArray(np.float32([1, 0.5]), coords={"threshold": [0.5, 1.0]})
    return forecast.assign((factors * probabilities).data_vars)


@pytest.fixture(autouse=True)
def _headless_pyplot():
    """Open no windows, and close each test's figures."""
    plt.switch_backend("agg")
    yield
    plt.close("all")
