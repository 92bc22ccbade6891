"""The running statistics: their window, and saving and restoring them."""

from copy import deepcopy

import numpy as np
import pytest

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.state import flatten_state, unflatten_state
from aerosolcast.features.cell_features import CellFeatures
from aerosolcast.features.network_inputs import (
    build_cell_inputs,
    build_drift_inputs,
    build_frame_inputs,
    list_feature_names,
)
from aerosolcast.features.running_statistics import RunningStatistics
from aerosolcast.features.running_sums import ALL_CELLS
from aerosolcast.features.spatial_context import SpatialContext
from tests.cubes import make_grid_cube
from tests.features.synthetic_features import compute_features, make_wave_frames


def compute_outputs(statistics, frames):
    """Return arrays that depend on every part of the state, after the next `frames`."""
    block = statistics.prepare_block(frames)
    context = SpatialContext(statistics, block, block.periods[-1:] + 1, ALL_CELLS)
    features = CellFeatures(statistics, block, context, np.arange(statistics.span), ALL_CELLS)
    names = list_feature_names()
    return [
        build_frame_inputs(context, names),
        build_drift_inputs(context, names),
        build_cell_inputs(features, names),
        block.running_max,
        features.last_value,
        features.is_forecastable,
        *(features.span_sums or ()),
    ]


def test_the_window_equals_the_last_window_of_the_cube():
    frames = make_wave_frames(25)
    cube_windows = make_grid_cube(frames, Cadence.DAILY).aot.windows()
    context = compute_features(frames, Cadence.DAILY).context
    np.testing.assert_array_equal(context.window[0, :, 0], cube_windows[-1])


@pytest.mark.parametrize(("cadence", "span"), [(Cadence.DAILY, 3), (Cadence.MONTHLY, 1)])
def test_restored_statistics_give_the_same_features(cadence, span):
    frames = make_wave_frames(32)[:, None]
    original = RunningStatistics(cadence, frames.shape[1:], start=0, span=span)
    original.update(original.prepare_block(frames[:30]))

    restored = RunningStatistics(cadence, frames.shape[1:], start=0, span=span)
    restored.set_state(unflatten_state(deepcopy(flatten_state(original.get_state()))))

    assert restored.issue_period == 30
    np.testing.assert_equal(
        compute_outputs(restored, frames[30:]), compute_outputs(original, frames[30:])
    )
