"""Convert a variable's stored numbers to AOT: scale, offset, fill values and zeros."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from aerosolcast.core.array_types import Float32Array
from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.sources.catalog import Product
from aerosolcast.sources.readers.containers import APPLIED_FILL_ATTR, APPLIED_PACKING_ATTR
from aerosolcast.sources.stack import ReadOptions

type NumericArray = npt.NDArray[Any]

# A stored number is an undeclared fill value if it unpacks to an implausible AOT, and is either a
# common fill value or beyond the two limits.
_MIN_PLAUSIBLE_AOT, _MAX_PLAUSIBLE_AOT = -0.5, 9.9
_COMMON_FILL_VALUES = (-99.9, -99, -9.99, -9, -1, 99, 999, 9999, 32767, 65535)
_LOW_FILL_LIMIT, _HIGH_FILL_LIMIT = -999, 99999

# A frame beyond these limits is rejected.
_MIN_AOT, _MAX_AOT, _MAX_MEAN_AOT = -1, 200, 10
_DOUBLE_SCALING_LIMIT = 0.01  # A frame that stays below it was scaled twice.
_MODIS_SCALE = 0.001
# Invalid numbers with more distinct values than this are data, not fill values.
_MAX_DISTINCT_FILL_VALUES = 3

# Zeros are isolated if they meet all three conditions.
_MIN_ZERO_COUNT = 4
_MAX_VALUES_PER_ZERO = 50
_MIN_ZEROS_PER_NEAR_ZERO = 5
_NEAR_ZERO_AOT = 0.02

# Values look measured if they have many distinct values, and few below a tenth of the median.
_MIN_DISTINCT_VALUES = 50
_MAX_LOW_VALUE_FRACTION = 0.015

_MAX_PHYSICAL_RANGE_LIMIT = 100  # A valid range with a larger limit is in stored numbers.


class ZeroPolicy(Enum):
    """What an exact 0 means. Exports and clipping tools write 0 for gaps, and do not declare it.

    Zeros are isolated if they are frequent and few other values lie near 0. Clean air has
    neighbouring values just above 0, and gaps do not.

    Attributes:
        VALID: Clean air.
        MISSING: Gaps. In a frame that also has fill values, only if they are isolated.
        MISSING_IF_ISOLATED: Gaps if they are isolated.
        MISSING_IF_ISOLATED_OR_ALL: Gaps if they are isolated, or if the whole frame is 0.
        MISSING_IF_ISOLATED_AND_MEASURED: Gaps if they are isolated and the other values look
            measured. This is for arrays that could have used NaN, which may be idealised fields.
    """

    VALID = auto()
    MISSING = auto()
    MISSING_IF_ISOLATED = auto()
    MISSING_IF_ISOLATED_OR_ALL = auto()
    MISSING_IF_ISOLATED_AND_MEASURED = auto()


@dataclass(frozen=True, eq=False)
class Packing:
    """How a variable's numbers are stored: AOT = stored × `scale` + `offset`.

    Attributes:
        scale: The factor that the user or the file states, or None.
        offset: The offset, in AOT.
        fill_values: The stored numbers that mean missing.
        valid_range: The lowest and highest valid stored number.
        product_scale: The catalog's factor, which applies to whole numbers if `scale` is None.
        is_unsigned: Whether signed integers stand for unsigned ones.
        xee_factor: A factor applied before `scale`. It undoes Xee's use of `scale_factor` for
            the cell size.
        is_user_scale: Whether `scale` is the user's.
        zero_policy: What an exact 0 means.
        warn: A function that logs a warning about the file.
    """

    scale: float | None
    offset: float
    fill_values: tuple[float, ...]
    valid_range: tuple[float, float]
    product_scale: float | None
    is_unsigned: bool
    xee_factor: float
    is_user_scale: bool
    zero_policy: ZeroPolicy
    warn: Callable[[str], None]

    @classmethod
    def from_attrs(
        cls,
        attrs: Mapping[str, Any],
        product: Product,
        options: ReadOptions,
        *,
        name: str = "",
        zero_policy: ZeroPolicy = ZeroPolicy.VALID,
        cell_size: float | None = None,
    ) -> Self:
        """Return the packing that a variable's CF attributes, its product and the user describe.

        Args:
            attrs: The variable's attributes.
            product: The product, whose `scale` and `fill` complete the attributes.
            options: `options.scale` overrides the file's scale.
            name: The file's name, for warnings.
            zero_policy: The format's default, which applies unless the file declares its gaps.
            cell_size: The cell size if the stored numbers are floats, to recognise Xee's files.
        """
        scale_factors = _get_numbers(attrs, "scale_factor")
        file_scale = next((factor for factor in scale_factors if factor != 1), None)
        offset = sum(_get_numbers(attrs, "add_offset"))
        valid_range = _get_valid_range(attrs, file_scale or 1, offset)
        applied_scale, applied_offset = attrs.get(APPLIED_PACKING_ATTR, (1, 0))
        if (applied_scale, applied_offset) != (1, 0):
            # xarray has unpacked the values but not the range. The margin allows for rounding.
            packed_range = _get_valid_range(attrs, applied_scale, applied_offset)
            limits = np.add(packed_range, [-0.1, 0.1]) * applied_scale + applied_offset
            valid_range = limits.min(), limits.max()

        xee_factor = 1.0
        if file_scale and cell_size and ("crs" in attrs or math.isclose(file_scale, cell_size)):
            xee_factor = file_scale
            file_scale = None
            valid_range = -np.inf, np.inf
        if options.scale and file_scale:
            offset *= options.scale / file_scale

        declared_fills = [*_get_numbers(attrs, "_FillValue"), *_get_numbers(attrs, "missing_value")]
        # With an offset, packed numbers use their type's whole range, so none is a product's fill.
        product_fills = () if offset else product.fill
        return cls(
            scale=options.scale or file_scale,
            offset=offset,
            fill_values=(*declared_fills, *product_fills),
            valid_range=valid_range,
            product_scale=product.scale,
            is_unsigned=str(attrs.get("_Unsigned")).lower() == "true",
            xee_factor=xee_factor,
            is_user_scale=bool(options.scale),
            zero_policy=_adjust_zero_policy(zero_policy, attrs, declared_fills, product),
            warn=partial(options.warn_once, name),
        )

    def unpack(self, stored: NumericArray) -> Float32Array:
        """Return AOT with NaN for gaps, or raise `InputError` if the numbers cannot be AOT."""
        if self._is_plain_aot(stored):
            return stored.astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            numbers, is_missing = self._find_declared_gaps(stored)
            if self.xee_factor != 1:
                numbers = numbers * np.float64(self.xee_factor)
            scale = self.scale
            if not scale and self.product_scale and _has_only_whole_numbers(numbers[~is_missing]):
                scale = self.product_scale
            if scale or self.offset:
                values = (numbers * np.float64(scale or 1) + self.offset).astype(np.float32)
            else:
                values = numbers.astype(np.float32)
            values[is_missing] = np.nan
            _mask_undeclared_fills(values, numbers)
        if self.zero_policy is not ZeroPolicy.VALID and not self.offset:
            self._mask_zeros(values, numbers)
        is_observed = ~np.isnan(values)
        if is_observed.any():
            self._validate_values(values[is_observed], numbers[is_observed], scale)
        return values

    def _is_plain_aot(self, stored: NumericArray) -> bool:
        """Return whether no rule applies, as for a model's fields.

        This takes two passes over the array, and `unpack` otherwise takes about twenty.
        """
        is_packed = self.scale or self.product_scale or self.offset or self.xee_factor != 1
        if is_packed or stored.dtype.kind != "f" or not stored.size:
            return False
        min_value = stored.min()
        if not min_value > 0:  # Negated, so that an array with NaN returns here too.
            return False
        max_value = stored.max()
        valid_min, valid_max = self.valid_range
        if not (valid_min <= min_value and max_value <= min(valid_max, _MAX_PLAUSIBLE_AOT)):
            return False
        return not any(min_value <= fill <= max_value for fill in self.fill_values)

    def _find_declared_gaps(
        self, stored: NumericArray
    ) -> tuple[NumericArray, npt.NDArray[np.bool_]]:
        """Return the numbers, unsigned if so declared, and a mask of fills and invalid numbers."""
        fill_values = self.fill_values
        valid_min, valid_max = self.valid_range
        if self.is_unsigned and stored.dtype.kind == "i":  # NetCDF-3 has only signed types.
            modulus = 2 ** (8 * stored.itemsize)
            stored = stored.astype(f"u{stored.itemsize}")
            fill_values = tuple(fill % modulus for fill in fill_values)
            if valid_max < 0:
                valid_max += modulus

        is_missing = np.zeros(stored.shape, bool)
        for fill in fill_values:
            is_missing |= stored == fill
        if not valid_min < valid_max:
            return stored, is_missing

        is_invalid = ((stored < valid_min) | (stored > valid_max)) & ~is_missing
        if is_invalid.any():
            are_many = is_invalid.sum() > (~is_missing).sum() / 4
            if are_many and np.unique(stored[is_invalid]).size > _MAX_DISTINCT_FILL_VALUES:
                raise InputError(
                    f"over a quarter of its values lie outside its valid range, {valid_min:g} to "
                    f"{valid_max:g}, which may belong to an earlier packing.",
                    remedy="Remove its valid_range, valid_min and valid_max attributes.",
                )
            is_missing |= is_invalid
        return stored, is_missing

    def _mask_zeros(self, values: Float32Array, numbers: NumericArray) -> None:
        """Set the zeros of `values` to NaN in place, if `zero_policy` makes them gaps."""
        policy = self.zero_policy
        is_zero = values == 0
        zero_count = int(np.count_nonzero(is_zero))
        if not zero_count:
            return
        # A file that marks gaps with a fill value, such as NEO's 99999, may have valid zeros.
        has_fill_values = (np.isnan(values) != np.isnan(numbers)).any()
        if policy is not ZeroPolicy.MISSING or has_fill_values:
            magnitudes = np.abs(values[~is_zero & ~np.isnan(values)])
            if not _has_isolated_zeros(zero_count, magnitudes):
                return
            if policy is ZeroPolicy.MISSING_IF_ISOLATED and not magnitudes.size:
                return
            needs_measurements = policy is ZeroPolicy.MISSING_IF_ISOLATED_AND_MEASURED
            if needs_measurements and not _has_measured_distribution(magnitudes):
                self.warn("zeros are read as clean air. If they mark gaps, set them to NaN.")
                return
        values[is_zero] = np.nan
        self.warn(
            "zeros are read as gaps, which is how exports and clipping tools mark them. If they "
            "are clean air, declare another number as nodata or _FillValue."
        )

    def _validate_values(
        self, values: Float32Array, numbers: NumericArray, scale: float | None
    ) -> None:
        """Raise `InputError` if the observed `values`, unpacked from `numbers`, cannot be AOT."""
        min_value, max_value = values.min(), values.max()
        is_too_low = 0 < max_value < _DOUBLE_SCALING_LIMIT
        if self.is_user_scale and is_too_low and not _has_only_whole_numbers(numbers):
            raise InputError(
                t"with {Option('scale', scale)} no value exceeds {max_value:.2g}, so the values "
                t"were scaled already.",
                remedy=t"Omit {Option('scale')}.",
            )
        is_unscaled = not scale and numbers.dtype.kind in "iu" and max_value > 1
        is_too_high = max_value > _MAX_AOT or values.mean() > _MAX_MEAN_AOT
        if min_value < _MIN_AOT or is_too_high or is_unscaled:
            raise _make_out_of_range_error(values, numbers, scale)


def _make_out_of_range_error(
    values: Float32Array, numbers: NumericArray, scale: float | None
) -> InputError:
    """Return an error whose remedy is a fill value if the outliers look like one, else a scale."""
    min_value, max_value = values.min(), values.max()
    cause = f"values from {min_value:g} to {max_value:g} cannot be AOT."
    is_outlier = (values < _MIN_AOT) | (values > _MAX_MEAN_AOT)
    outliers = np.unique(numbers[is_outlier])
    resembles_fill = max_value <= 0 or (
        (min_value < 0 or _has_only_whole_numbers(outliers))
        and not _has_only_whole_numbers(values[~is_outlier])
    )
    if 0 < outliers.size <= _MAX_DISTINCT_FILL_VALUES and resembles_fill:
        fill_list = ", ".join(f"{outlier:.9g}" for outlier in outliers)
        return InputError(
            cause,
            remedy=t"If the stored {fill_list} means missing, declare it as nodata, or give "
            t"{Option('product')} a YAML file with the line `fill: [{fill_list}]`.",
        )
    suggested_scale = float(f"{(scale or 1) * _MODIS_SCALE:.10g}")
    return InputError(
        cause,
        remedy=t"Give the factor from stored numbers to AOT that their producer states. If these "
        t"values are thousandths, as MODIS's are, that is {Option('scale', suggested_scale)}.",
    )


def _adjust_zero_policy(
    default: ZeroPolicy, attrs: Mapping[str, Any], declared_fills: list[float], product: Product
) -> ZeroPolicy:
    """Return the format's `default` policy, adjusted for the file's fill values and product."""
    has_numeric_fill = APPLIED_FILL_ATTR in attrs or not np.isnan(declared_fills).all()
    if product.imagery or has_numeric_fill:
        return ZeroPolicy.VALID
    if product.scale and not declared_fills and default is ZeroPolicy.MISSING_IF_ISOLATED_OR_ALL:
        return ZeroPolicy.MISSING  # An export: such a product's own files declare a fill value.
    if product.scale and default is ZeroPolicy.MISSING_IF_ISOLATED_AND_MEASURED:
        return ZeroPolicy.MISSING_IF_ISOLATED
    return default


def _get_numbers(attrs: Mapping[str, Any], key: str) -> list[float]:
    """Return an attribute as a list of floats, which is empty if it is absent."""
    value = attrs.get(key)
    return [] if value is None else np.ravel(value).astype(float).tolist()


def _get_valid_range(attrs: Mapping[str, Any], scale: float, offset: float) -> tuple[float, float]:
    """Return the valid range in stored numbers, as CF specifies. Many files state it in AOT."""
    valid_min, valid_max, *_ = _get_numbers(attrs, "valid_range") or [
        *(_get_numbers(attrs, "valid_min") or [-np.inf]),
        *(_get_numbers(attrs, "valid_max") or [np.inf]),
    ]
    is_packed = scale != 1 or offset
    range_keys = attrs.keys() & {"valid_range", "valid_min", "valid_max"}
    is_float = any(np.asarray(attrs[key]).dtype.kind == "f" for key in range_keys)
    is_small = all(
        abs(limit) < _MAX_PHYSICAL_RANGE_LIMIT or math.isinf(limit)
        for limit in (valid_min, valid_max)
    )
    width = valid_max - valid_min
    is_too_narrow = 0 < width * abs(scale) < 1 or (math.isinf(width) and bool(offset))
    if is_packed and is_small and (is_float or is_too_narrow):
        valid_min, valid_max = sorted((limit - offset) / scale for limit in (valid_min, valid_max))
        return valid_min - 0.5, valid_max + 0.5  # Packing rounds to the nearest integer.
    return valid_min, valid_max


def _mask_undeclared_fills(values: Float32Array, numbers: NumericArray) -> None:
    """Set implausible `values` to NaN in place, where their stored number is a typical fill."""
    is_implausible = (values < _MIN_PLAUSIBLE_AOT) | (values > _MAX_PLAUSIBLE_AOT)
    if not is_implausible.any():
        return
    candidates = numbers[is_implausible]
    is_common = np.isin(candidates.astype(np.float32), np.array(_COMMON_FILL_VALUES, np.float32))
    is_fill = is_common | (candidates <= _LOW_FILL_LIMIT) | (candidates >= _HIGH_FILL_LIMIT)
    values[is_implausible] = np.where(is_fill, np.nan, values[is_implausible])


def _has_isolated_zeros(zero_count: int, magnitudes: Float32Array) -> bool:
    """Return whether zeros are frequent, and few of the non-zero `magnitudes` lie near 0."""
    near_zero_count = np.count_nonzero(magnitudes < _NEAR_ZERO_AOT)
    return bool(
        zero_count >= _MIN_ZERO_COUNT
        and zero_count >= magnitudes.size / _MAX_VALUES_PER_ZERO
        and zero_count >= _MIN_ZEROS_PER_NEAR_ZERO * near_zero_count
    )


def _has_measured_distribution(values: Float32Array) -> bool:
    """Return whether the density falls towards 0, as in measured AOT and no truncated field."""
    if np.unique(values).size < _MIN_DISTINCT_VALUES:
        return False
    low_fraction = (values < np.median(values) / 10).mean()
    return bool(low_fraction < _MAX_LOW_VALUE_FRACTION)


def _has_only_whole_numbers(numbers: NumericArray) -> bool:
    """Return whether all finite numbers are whole, within the rounding error of float32."""
    if numbers.dtype.kind != "f":
        return True
    finite = numbers[np.isfinite(numbers)]
    return not (np.abs(finite - finite.round()) > 1e-6 * np.abs(finite)).any()
