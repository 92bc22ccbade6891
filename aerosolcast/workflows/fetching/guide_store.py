"""The guide store: GEFS-Aerosols runs in one NetCDF or Zarr file, laid out like CAMS's downloads.

AOT has the dimensions (forecast_reference_time, forecast_period, lat, lon). A flag on the first
two marks the fields that have been fetched.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.calendar import Cadence, DateArray
from aerosolcast.core.errors import OutputError
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import (
    AOT_ATTRS,
    CRS,
    ISSUE_TIME,
    create_empty_dataset,
    create_variable,
)
from aerosolcast.core.zarr_metadata import has_current_consolidated_metadata
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import GUIDE_FLAGS, GUIDE_VALUES
from aerosolcast.sources.catalog import Product
from aerosolcast.sources.stack import Stack

LEAD_HOURS = range(0, 121, 6)

_LEAD_DIMENSION = "forecast_period"
_MAX_PADDED_GAP = np.timedelta64(30, "D")
# Far below the model's error. Rounding to it leaves zero bits, which Zarr compresses.
_AOT_PRECISION = 2.0**-11


class FieldKey(NamedTuple):
    """Identifies one field: the day of its 00 UTC run, and its lead time."""

    run_date: np.datetime64
    lead_hours: int


def open_guide_store(destination: Destination, product: Product) -> xr.Dataset | None:
    """Open the store at `destination` lazily, or return None if there is none.

    Raises:
        OutputError: If it is of another product, or its variables or lead times have changed.
    """
    if not destination.has_earlier_output():
        return None
    path = destination.path
    open_options: dict[str, Any]
    if path.is_dir():
        open_options = {"engine": "zarr", "consolidated": has_current_consolidated_metadata(path)}
    else:
        open_options = {"engine": "netcdf4"}
    try:
        store = xr.open_dataset(path, chunks={}, decode_timedelta=False, **open_options)
    except OSError, ValueError:
        store = xr.Dataset()
    if not _has_expected_layout(store, product):
        store.close()
        raise OutputError(
            f"this is not a guide store as `aerosolcast fetch {product.name}` wrote it, so it is "
            "left unchanged.",
            path=path,
            remedy="Choose another output path.",
        )
    return store


def get_run_dates(store: xr.Dataset) -> DateArray:
    return store[ISSUE_TIME].values.astype("datetime64[D]")


def get_stored_keys(store: xr.Dataset | None) -> set[FieldKey]:
    """Return the keys of the fields that have been fetched into `store`."""
    if store is None:
        return set()
    run_indices, lead_indices = np.nonzero(store[GUIDE_FLAGS].values)
    run_dates = get_run_dates(store)[run_indices]
    lead_hours = store[_LEAD_DIMENSION].values[lead_indices].tolist()
    return set(map(FieldKey, run_dates, lead_hours, strict=True))


def extend_guide_store(
    store: xr.Dataset | None, new_fields: Mapping[FieldKey, Stack], product: Product
) -> xr.Dataset:
    """Return a lazy dataset with the fields of `store` and `new_fields`, which share one grid."""
    grid = next(iter(new_fields.values())).grid
    assert isinstance(grid, Grid)
    stored_runs = {}
    if store is not None:
        stored_runs = dict(zip(get_run_dates(store), store[GUIDE_VALUES].data, strict=True))
    run_dates = _pad_short_gaps(sorted({*stored_runs, *(key.run_date for key in new_fields)}))

    fetched_keys = get_stored_keys(store) | new_fields.keys()
    empty_run = da.full((len(LEAD_HOURS), *grid.shape), np.nan, dtype=np.float32, chunks=-1)
    runs, flags = [], []
    for run_date in run_dates:
        keys = [FieldKey(run_date, lead_hours) for lead_hours in LEAD_HOURS]
        insert_new_fields = partial(_insert_fields, [new_fields.get(key) for key in keys])
        run = stored_runs.get(run_date, empty_run).rechunk(-1)
        runs.append(run.map_blocks(insert_new_fields, meta=empty_run))
        flags.append([key in fetched_keys for key in keys])

    extended_store = _create_empty_store(grid, run_dates, product)
    extended_store[GUIDE_VALUES] = create_variable(
        da.stack(runs),
        {**AOT_ATTRS, "long_name": "total aerosol optical depth at 550 nm"},
        (ISSUE_TIME, _LEAD_DIMENSION, *grid.dims),
    )
    extended_store[GUIDE_FLAGS] = xr.Variable(
        (ISSUE_TIME, _LEAD_DIMENSION),
        np.array(flags, np.int8),
        {"long_name": "whether the field was fetched"},
    )
    if store is not None:  # A user may have added attributes.
        extended_store.attrs |= store.attrs
        for name in (GUIDE_VALUES, GUIDE_FLAGS):
            extended_store.variables[name].attrs |= store[name].attrs
    return extended_store


def _has_expected_layout(store: xr.Dataset, product: Product) -> bool:
    return (
        store.attrs.get("product") == product.name
        and set(store.data_vars) - {CRS} == {GUIDE_VALUES, GUIDE_FLAGS}
        and store.sizes.get(_LEAD_DIMENSION) == len(LEAD_HOURS)
    )


def _pad_short_gaps(run_dates: Sequence[np.datetime64]) -> DateArray:
    """Add the missing days of each short gap to the sorted `run_dates`.

    A late run then fills its own index, and does not shift the others under an open reader.
    """
    gaps = [
        np.arange(earlier, later)
        for earlier, later in pairwise(run_dates)
        if later - earlier <= _MAX_PADDED_GAP
    ]
    return np.unique(np.concatenate([run_dates, *gaps]))


def _create_empty_store(grid: Grid, run_dates: DateArray, product: Product) -> xr.Dataset:
    """Return a store with its coordinates and attributes, and no fields."""
    store = create_empty_dataset(grid, Cadence.DAILY, [0]).drop_dims("time")
    store.attrs = {
        "Conventions": store.attrs["Conventions"],
        "title": product.title,
        "product": product.name,
        "product_name": product.name,
        "references": product.citation,
    }
    store.coords[ISSUE_TIME] = xr.Variable(
        ISSUE_TIME, run_dates.astype("datetime64[ns]"), {"standard_name": ISSUE_TIME}
    )
    store.coords[_LEAD_DIMENSION] = xr.Variable(
        _LEAD_DIMENSION,
        np.array(LEAD_HOURS, np.int32),
        {"standard_name": _LEAD_DIMENSION, "units": "hours"},
    )
    return store


def _insert_fields(stacks: Sequence[Stack | None], run: Float32Array) -> Float32Array:
    """Return a copy of `run` (lead, lat, lon) with the field of each lead that has a stack."""
    run = run.copy()
    for lead_index, stack in enumerate(stacks):
        if stack is not None:
            values = next(stack.read([0])).values
            run[lead_index] = np.round(values / _AOT_PRECISION) * _AOT_PRECISION
    return run
