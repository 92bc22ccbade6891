"""Identify the product of a file of arrays, the variable to read, and its stack's attributes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aerosolcast.core.layout import AOT, ISSUE_TIME
from aerosolcast.sources.catalog import Product, identify_product
from aerosolcast.sources.readers.containers import Container
from aerosolcast.sources.readers.quantities import build_stack_attrs, choose_variable
from aerosolcast.sources.stack import ReadOptions, make_forecast_error

_PRODUCT_NAME_ATTRS = ("ShortName", "short_name", "product_name", "GranuleID", "Filename")
_INHERITED_ATTRS = ("saturation", "quantity", "source", "references")


class Identification(NamedTuple):
    """A file's product, the name of the variable to read, and the attributes for its stack."""

    product: Product
    variable: str
    attrs: dict[str, Any]


def identify_product_and_variable(
    container: Container,
    candidates: Mapping[str, Mapping[str, Any]],
    file_names: Sequence[str],
    options: ReadOptions,
) -> Identification:
    """Identify the product, and choose its AOT variable.

    Args:
        container: The opened file.
        candidates: The attributes of each variable that may be chosen, by name.
        file_names: The names that may identify the product: the file's, and any zip's.
        options: `options.product` and `options.variable` override the identification.
    """
    names = [*file_names, *(str(container.attrs.get(key, "")) for key in _PRODUCT_NAME_ATTRS)]
    product = options.product or identify_product(name for name in names if name)
    variable = choose_variable(candidates, product or Product(), options)
    variable_attrs = candidates[variable]
    if variable == AOT:
        return _identify_derived_file(container, variable_attrs, options)

    if product is None:
        all_attrs = {**container.attrs, **variable_attrs}
        product = identify_product([variable], [variable], all_attrs) or Product()
    attrs = build_stack_attrs(variable, variable_attrs, container.attrs, product)
    is_other_variable = product.variables and not variable.endswith(product.variables)
    if not options.product and (is_other_variable or "quantity" in attrs):
        product = product.copy_for_other_variable()
    return Identification(product, variable, attrs)


def _identify_derived_file(
    container: Container, variable_attrs: Mapping[str, Any], options: ReadOptions
) -> Identification:
    """Identify data that a user derived from one of aerosolcast's own files.

    The values are already unpacked, so only the product's name and the attributes carry over.
    """
    issue_time = container.variables.get(ISSUE_TIME)
    if issue_time and not issue_time.dims and not options.all_runs:
        raise make_forecast_error()
    file_attrs = container.attrs
    product = options.product or Product(name=str(file_attrs.get("product", "")))
    attrs = build_stack_attrs(AOT, variable_attrs, file_attrs, product)
    attrs |= {key: file_attrs[key] for key in _INHERITED_ATTRS if key in file_attrs}
    return Identification(product, AOT, attrs)
