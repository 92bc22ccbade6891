"""The suite fails on a deprecation in the project's own code."""

import warnings

import pytest


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning])
def test_deprecation_attributed_to_the_package_raises(category):
    with pytest.raises(category):
        warnings.warn_explicit("deprecated", category, "store.py", 1, "aerosolcast.cube.store")
