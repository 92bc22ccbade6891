"""Forecast aerosol optical thickness (AOT, or aerosol optical depth) from satellite imagery.

Importing the package registers the `aot` accessor on xarray's Dataset and DataArray. The public
functions are listed in `__init__.pyi`, and each is imported when it is first used.
"""

import lazy_loader

from aerosolcast.core.version import VERSION
from aerosolcast.registration import register_accessors

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["__version__"]

register_accessors()
