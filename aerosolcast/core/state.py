"""The protocol by which a component saves and restores its running state, by name."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

# Each value is an array or another State. A name must not contain `_SEPARATOR`.
type State = dict[str, Any]

_SEPARATOR = "/"


class Stateful(Protocol):
    """A component whose state a checkpoint stores."""

    def get_state(self) -> State:
        """Return the arrays that `set_state` needs. They may share memory with the component."""

    def set_state(self, state: State) -> None:
        """Restore a newly constructed component, in place, from the result of `get_state`."""


def flatten_state(state: State) -> dict[str, np.ndarray]:
    """Return the arrays by path, such as "calibrator/next_period". Empty states are dropped."""
    arrays = {}
    for name, value in state.items():
        if isinstance(value, dict):
            for path, array in flatten_state(value).items():
                arrays[f"{name}{_SEPARATOR}{path}"] = array
        else:
            arrays[name] = np.asarray(value)
    return arrays


def unflatten_state(arrays: Mapping[str, np.ndarray]) -> State:
    """Return the nested state that `flatten_state` was given."""
    state: State = {}
    for path, array in arrays.items():
        *parent_names, name = path.split(_SEPARATOR)
        parent = state
        for parent_name in parent_names:
            parent = parent.setdefault(parent_name, {})
        parent[name] = array
    return state
