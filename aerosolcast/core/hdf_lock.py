"""The lock that every use of HDF5 holds, because the library is not thread-safe."""

# xarray does not export this lock, but no other object will do: a user's own reads through xarray,
# on other threads, must wait for the same lock.
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK as HDF_LOCK

__all__ = ["HDF_LOCK"]
