"""Check that stacks hold one product and quantity, and derive a cube's attributes from them."""

from collections.abc import Callable, Sequence
from typing import Any

from aerosolcast.core.errors import InputError
from aerosolcast.core.layout import get_quantity, is_simulated
from aerosolcast.cube.lineage import merge_credits
from aerosolcast.sources.stack import Stack


def combine_stack_attributes(stacks: Sequence[Stack]) -> dict[str, Any]:
    """Return the global attributes of a cube of `stacks`.

    Raises:
        InputError: If the stacks mix products, quantities, or simulated and real data.
    """
    _check_single_product(stacks)
    _check_single_quantity(stacks)
    _check_all_simulated_or_real(stacks)

    representative = next((stack for stack in stacks if stack.product.name), stacks[0])
    product = representative.product
    attrs: dict[str, Any] = {
        "product": product.name,
        "source": product.title or representative.variable or "AOT files",
        "references": product.citation,
    }
    if is_simulated(representative.attrs):
        attrs |= {"source": "simulated data", "references": ""}
    for stack in stacks:
        attrs |= stack.attrs
    attrs |= merge_credits(representative.grid, *(stack.attrs for stack in stacks))
    if product.saturation and not product.colours:
        attrs["saturation"] = product.saturation
    return {key: value for key, value in attrs.items() if value and value != "generic"}


def _check_single_product(stacks: Sequence[Stack]) -> None:
    """Compare the product names and, unless every stack has one, the variables and palettes."""
    key_functions: list[Callable[[Stack], Any]] = [lambda stack: stack.product.name]
    if not all(stack.product.name for stack in stacks):
        key_functions += [_get_variable_key, _get_palette_key]
    for get_key in key_functions:
        # In reverse order, so that the first stack with each key is the one kept.
        examples = {get_key(stack): stack for stack in reversed(stacks) if get_key(stack)}
        if len(examples) > 1:
            files = " and ".join(
                f"{stack.name} ({stack.product.name or stack.variable or 'other colours'})"
                for stack in examples.values()
            )
            raise InputError(
                f"{files} mix products.", remedy="Read one at a time, for instance with a glob."
            )


def _get_variable_key(stack: Stack) -> str:
    return (stack.variable or "").lower()


def _get_palette_key(stack: Stack) -> Any:
    return stack.product.colours.rgb[0] if stack.product.colours else None


def _check_single_quantity(stacks: Sequence[Stack]) -> None:
    names_by_quantity = {get_quantity(stack.attrs): stack.name for stack in stacks}
    if len(names_by_quantity) > 1:
        files = " and ".join(f"{name} ({quantity})" for quantity, name in names_by_quantity.items())
        raise InputError(f"{files} hold different quantities.", remedy="Read them separately.")


def _check_all_simulated_or_real(stacks: Sequence[Stack]) -> None:
    simulated_names = [stack.name for stack in stacks if is_simulated(stack.attrs)]
    real_names = [stack.name for stack in stacks if not is_simulated(stack.attrs)]
    if simulated_names and real_names:
        raise InputError(
            f"{simulated_names[-1]} is simulated and {real_names[-1]} is not.",
            remedy="Read them separately.",
        )
