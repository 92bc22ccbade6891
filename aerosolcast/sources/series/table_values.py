"""Decode a table's numbers to AOT: mask fill values, apply a scale, and validate the range."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.catalog import Product
from aerosolcast.sources.stack import ReadOptions

type FloatArray = npt.NDArray[np.floating]

_FILL_VALUES = (-9999.9, -999.9, -99.99, -99.9, -99, -9.999, -9.99, -9, -1, 9999, 32767, 65535)
# In a scaled column these may be measurements.
_UNSCALED_FILL_VALUES = (9.999, 99, 99.9, 99.99, 999, 999.9, 999.99)
# Every value at or beyond these limits is a fill value.
_LOWER_FILL_LIMIT = -999
_UPPER_FILL_LIMIT = 99999
# These are so common that masking them needs no warning.
_UNAMBIGUOUS_FILL_VALUES = (-999, -9999)
_MAX_REPORTED_FILL_VALUES = 5

_MIN_AOT = -0.5  # Retrievals can be slightly negative.
_MAX_AOT = 50
_MAX_MEDIAN_AOT = 5
# A record whose largest AOT is below this has been scaled twice.
_MIN_PEAK_AOT = 0.01
_NEAR_ZERO_AOT = 0.02


def decode_table_values(
    raw_values: FloatArray,
    titles: Sequence[str],
    attrs: Mapping[str, Any],
    product: Product,
    options: ReadOptions,
    name: str,
) -> FloatArray:
    """Return AOT from columns of a table, which has no attributes for fill values or a scale.

    Args:
        raw_values: The numbers as written, with shape (row, column).
        titles: The title of each column, for messages.
        attrs: May give a `missing_value` from the table's preamble.
        product: Gives fill values, and the scale of integers.
        options: May give a scale, which overrides the product's.
        name: The input, for warnings.

    Raises:
        InputError: If the values cannot be AOT.
    """
    is_integral = not (raw_values % 1 > 0).any()
    scale = options.scale or (product.scale if is_integral else None)
    is_declared_fill = np.isin(raw_values, [*attrs.get("missing_value", ()), *product.fill])
    is_inferred_fill = _find_conventional_fills(raw_values, bool(scale)) & ~is_declared_fill
    _warn_of_inferred_fills(raw_values[is_inferred_fill], options, name)

    values = np.where(is_inferred_fill | is_declared_fill, np.nan, raw_values) * (scale or 1)
    valid_values = values[~np.isnan(values)]
    if valid_values.size == 0:
        return values

    for title, column in zip(titles, values.T, strict=True):
        _check_column(title, column[~np.isnan(column)], bool(scale))
    if options.scale and not is_integral and 0 < valid_values.max() < _MIN_PEAK_AOT:
        raise InputError(
            t"with {Option('scale', options.scale)} the largest value is "
            t"{valid_values.max():.2g}, so the values were scaled already.",
            remedy=t"Leave {Option('scale')} out.",
        )
    _check_range(valid_values, scale or 1)
    if _has_zero_as_fill(valid_values):
        options.warn_once(name, "treated zeros as missing, since few other values are near zero.")
        values[values == 0] = np.nan
    return values


def _find_conventional_fills(raw_values: FloatArray, is_scaled: bool) -> npt.NDArray[np.bool_]:
    """Return a mask of the values that conventionally denote a missing measurement."""
    fill_values = _FILL_VALUES if is_scaled else _FILL_VALUES + _UNSCALED_FILL_VALUES
    is_extreme = (raw_values <= _LOWER_FILL_LIMIT) | (raw_values >= _UPPER_FILL_LIMIT)
    return np.isin(raw_values, fill_values) | is_extreme


def _warn_of_inferred_fills(fill_values: FloatArray, options: ReadOptions, name: str) -> None:
    labels = [
        f"{value:g}"
        for value in np.unique(fill_values)[:_MAX_REPORTED_FILL_VALUES]
        if value not in _UNAMBIGUOUS_FILL_VALUES
    ]
    if labels:
        options.warn_once(name, f"treated {' and '.join(labels)} as missing.")


def _check_column(title: str, valid_values: FloatArray, is_scaled: bool) -> None:
    """Raise `InputError` if a column holds unscaled integers, or its median is too high."""
    if valid_values.size == 0:
        return
    has_unscaled_integers = (
        not is_scaled
        and valid_values.size > 2
        and not (valid_values % 1).any()
        and valid_values.max() > 1
    )
    if has_unscaled_integers or np.median(valid_values) > _MAX_MEDIAN_AOT:
        raise InputError(
            f"the values of {title!r}, from {valid_values.min():g} to {valid_values.max():g}, "
            "cannot be AOT.",
            remedy=t"If they are scaled, give the factor, such as {Option('scale', 0.001)}. If "
            t"they are another quantity, name the AOT column with {Option('variable')}.",
        )


def _check_range(valid_values: FloatArray, scale: float) -> None:
    """Raise `InputError` for a value outside the range of AOT, quoting it as it was written."""
    if valid_values.min() < _MIN_AOT:
        outlier = valid_values.min()
    elif valid_values.max() > _MAX_AOT:
        outlier = valid_values.max()
    else:
        return
    raise InputError(
        f"the value {outlier / scale:g} cannot be AOT.",
        remedy="If it denotes a missing value, empty its cells.",
    )


def _has_zero_as_fill(valid_values: FloatArray) -> bool:
    """Return whether zeros far outnumber the other values near zero, and not through rounding."""
    zero_count = (valid_values == 0).sum()
    near_zero_count = (np.abs(valid_values) <= _NEAR_ZERO_AOT).sum() - zero_count
    resolution = np.diff(np.unique(valid_values)).min(initial=1)
    return bool(resolution < _NEAR_ZERO_AOT and zero_count > 2 * (near_zero_count + 1))
