"""The entry point for data files, which selects the writer by the path's suffix.

Each writer is imported only when it is selected, since their libraries are slow to import.
"""

from pathlib import Path

import xarray as xr

from aerosolcast.core import layout
from aerosolcast.destinations.destination import Destination
from aerosolcast.outputs.formats.suffixes import (
    EXPORT_SUFFIXES,
    GEOTIFF_SUFFIXES,
    NETCDF_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    check_format,
)
from aerosolcast.outputs.output_paths import insert_issue_date
from aerosolcast.outputs.preparation import normalise_dataset


def export_dataset(
    data: xr.Dataset, destination: Destination, *, per_step: bool = False
) -> list[Path]:
    """Write NetCDF, GeoTIFF, or a table of a forecast at sites.

    Args:
        data: A forecast, a hindcast or scores.
        destination: The output, whose suffix selects the format.
        per_step: Whether to write one GeoTIFF per step.

    Returns:
        The paths of the data files, without the QGIS styles.
    """
    destination = insert_issue_date(destination.check_suffix(EXPORT_SUFFIXES), data)
    check_format(destination.path, has_sites=layout.SITE in data.coords, per_step=per_step)
    if destination.suffix in GEOTIFF_SUFFIXES:
        from aerosolcast.outputs.formats.geotiff import write_geotiff

        return write_geotiff(normalise_dataset(data), destination, per_step=per_step)
    if destination.suffix in NETCDF_SUFFIXES:
        from aerosolcast.outputs.formats.netcdf import write_netcdf

        return [write_netcdf(normalise_dataset(data), destination)]
    return [_export_table(data, destination)]


def _export_table(forecast: xr.Dataset, destination: Destination) -> Path:
    """Write a forecast at sites as a spreadsheet or as vector features."""
    from aerosolcast.outputs.site_table import build_site_table

    table = build_site_table(None, normalise_dataset(forecast))
    if destination.suffix in SPREADSHEET_SUFFIXES:
        from aerosolcast.outputs.formats.spreadsheets import write_table

        return write_table(table, destination)

    from aerosolcast.outputs.formats.vector import write_features

    return write_features(table, destination, forecast.encoding.get("places", ()))
