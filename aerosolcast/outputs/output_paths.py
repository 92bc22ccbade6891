"""The `Destination` of a result, with the issue date substituted into its path."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.errors import OutputError
from aerosolcast.core.files import PathLike
from aerosolcast.cube.lineage import get_source_paths
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind, classify_result

_ISSUE_DATE_PLACEHOLDER = "{issued}"


def build_destination(
    data: xr.Dataset, path: PathLike, overwrite: bool, kind: OutputKind | None = None
) -> Destination:
    """Return the destination of `data`. By default, its variables determine the `kind`."""
    kind = kind or classify_result(data.variables)
    destination = Destination(path, kind, inputs=get_source_paths(data), overwrite=overwrite)
    return insert_issue_date(destination, data)


def insert_issue_date(
    destination: Destination, data: xr.Dataset | xr.DataArray | pd.DataFrame
) -> Destination:
    """Return `destination` with the issue date, such as 2020-01-09, in place of {issued}.

    For scores, the date is that of the newest forecast among them.

    Raises:
        OutputError: If the path has the placeholder, and `data` has no single issue date.
    """
    path = str(destination.path)
    if _ISSUE_DATE_PLACEHOLDER not in path:
        return destination
    issue_dates = _get_issue_dates(data)
    if len(issue_dates) != 1:
        raise OutputError(
            "only a forecast has an issue date.",
            path=path,
            remedy=f"Leave out {_ISSUE_DATE_PLACEHOLDER}.",
        )
    issue_date = pd.Timestamp(str(issue_dates[0]))
    return destination.with_path(path.replace(_ISSUE_DATE_PLACEHOLDER, f"{issue_date:%Y-%m-%d}"))


def _get_issue_dates(data: xr.Dataset | xr.DataArray | pd.DataFrame) -> Any:
    """Return the issue dates of a forecast, of scores or of a table, as a sequence."""
    if isinstance(data, pd.DataFrame):
        return data["issued"].dropna().unique() if "issued" in data else []
    if layout.ISSUE_TIME in data.coords:
        return np.ravel(data.coords[layout.ISSUE_TIME])
    return np.ravel(data.attrs.get("last_issued", []))
