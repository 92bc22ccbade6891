"""Limit what a repeated fetch changes in a stored cube: it may revise values, not degrade them."""

import numpy as np
import xarray as xr

from aerosolcast.core.layout import AOT, SITE
from aerosolcast.core.progress import logger
from aerosolcast.cube import schema
from aerosolcast.cube.aeronet_levels import align_values, get_levels
from aerosolcast.cube.alignment import align_day_masks, align_fields
from aerosolcast.cube.day_masks import get_day_masks

# The attribute that holds the first day which was still provisional when it was last fetched.
PROVISIONAL_FROM_ATTRIBUTE = "fetch_provisional_from"

# Reprocessing changes a day's cloud mask a little. A period that loses more than this fraction of
# one day's coverage is taken to have missing tiles.
_MAX_COVERAGE_LOSS = 0.1


def limit_refresh(old: xr.Dataset, new: xr.Dataset) -> xr.Dataset:
    """Return `new` without what would degrade `old`. Both have the same cadence and space."""
    if SITE in old.dims:
        return _mask_lower_levels(old, new)
    return _keep_observed_cells(old, new)


def _mask_lower_levels(old: xr.Dataset, new: xr.Dataset) -> xr.Dataset:
    """Remove each value of `new` where `old` has one of a higher or unknown AERONET level."""
    stored_values = align_values(old[AOT], new[AOT])
    is_replaceable = np.less_equal(align_values(get_levels(old), new[AOT]), get_levels(new))
    is_protected = ~np.isnan(stored_values) & ~is_replaceable
    if kept_count := np.sum(is_protected & ~np.isnan(new[AOT].values)):
        logger.info("Kept %d stored value(s) of a higher or unknown AERONET level.", kept_count)
    return new.assign({AOT: new[AOT].where(~is_protected)})


def _keep_observed_cells(old: xr.Dataset, new: xr.Dataset) -> xr.Dataset:
    """In each period that `new` holds again, restore the cells that lost an observed day.

    Where tiles are missing, the cells on their edges are observed only in part, and those are
    restored too.
    """
    periods = schema.get_periods(new)
    stored_days = align_day_masks(old, periods)
    is_refetched = (stored_days > 0) & (stored_days == get_day_masks(new))
    if not is_refetched.any():
        return new
    old_fields, new_fields = align_fields(old, periods), align_fields(new, periods)
    old_coverage, new_coverage = old_fields.coverage, new_fields.coverage

    old_total = old_coverage.sum(axis=(1, 2), keepdims=True)
    new_total = new_coverage.sum(axis=(1, 2), keepdims=True)
    total_per_day = old_total / np.bitwise_count(stored_days).clip(min=1)
    has_missing_tiles = old_total - new_total > _MAX_COVERAGE_LOSS * total_per_day
    is_degraded = new_fields.day_count < old_fields.day_count
    is_degraded |= has_missing_tiles & (new_coverage < old_coverage)

    fields = {
        name: new[name].copy(data=np.where(is_refetched & is_degraded, old_field, new_field))
        for name, old_field, new_field in zip(schema.FIELDS, old_fields, new_fields, strict=True)
        if name in new
    }
    return new.assign(fields)
