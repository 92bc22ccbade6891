"""Registration of the xarray accessors: `.aot`, and rioxarray's `.rio` for use on the results."""

from importlib import import_module
from types import ModuleType

from wrapt import register_post_import_hook

_needs_rioxarray = True


def register_accessors() -> None:
    """Register the accessors as soon as xarray is imported, which may be at once.

    Waiting for xarray, instead of importing it, keeps `aerosolcast --help` fast.
    """
    register_post_import_hook(_import_accessor_modules, "xarray")


def skip_rioxarray() -> None:
    """Leave `.rio` unregistered, which saves a command the import of GDAL and PROJ."""
    global _needs_rioxarray
    _needs_rioxarray = False


def _import_accessor_modules(xarray: ModuleType) -> None:
    import_module("aerosolcast.accessor")
    if _needs_rioxarray:
        import_module("rioxarray")
