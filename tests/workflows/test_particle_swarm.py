"""The particle swarm optimiser, and its isolation from the calling process."""

import subprocess
import sys

import numpy as np
import pytest

from aerosolcast.workflows.studies.particle_swarm import find_minimum

BOUNDS = np.array([[0, 0, -4], [0.5, 0.5, -2]])
OPTIMUM = np.array([0.15, 0.43, -2.36])
OUT_OF_BOUNDS_POSITION = np.array([0, 0.9, -3])


def compute_quadratic_costs(positions):
    return ((positions - OPTIMUM) ** 2).sum(axis=1)


def run_swarm(cost_function, seed=1, iteration_count=60):
    return find_minimum(cost_function, BOUNDS, OUT_OF_BOUNDS_POSITION, 10, iteration_count, seed)


def test_swarm_finds_known_optimum_within_bounds():
    visited_positions = []

    def record_positions(positions):
        visited_positions.append(positions)
        return compute_quadratic_costs(positions)

    cost, position = run_swarm(record_positions)

    np.testing.assert_allclose(position, OPTIMUM, atol=0.005)
    assert cost == compute_quadratic_costs(position[None])[0]
    assert visited_positions[0][0].tolist() == [0, 0.5, -3]
    np.testing.assert_array_equal(np.clip(visited_positions, *BOUNDS), visited_positions)


def test_seed_determines_result_and_global_random_state_is_untouched():
    initial_state = np.random.get_state()  # noqa: NPY002

    def check_random_state(positions):
        np.testing.assert_equal(np.random.get_state(), initial_state)  # noqa: NPY002
        return compute_quadratic_costs(positions)

    def find_position(seed):
        _, position = run_swarm(check_random_state, seed, iteration_count=5)
        return position.tolist()

    position = find_position(seed=1)
    assert find_position(seed=1) == position
    assert find_position(seed=2) != position


def test_error_in_cost_function_propagates():
    with pytest.raises(ZeroDivisionError):
        run_swarm(lambda _: 1 / 0)


def test_swarm_converges_despite_infinite_costs():
    def compute_partly_infinite_costs(positions):
        return np.where(positions[:, 2] < -2.5, np.inf, compute_quadratic_costs(positions))

    _, position = run_swarm(compute_partly_infinite_costs)

    np.testing.assert_allclose(position, OPTIMUM, atol=0.005)


def test_swarm_leaves_logging_unchanged_and_writes_no_log_file(tmp_path):
    script = """
import logging, numpy as np
handler = logging.NullHandler()
logging.root.addHandler(handler)
from aerosolcast.workflows.studies.particle_swarm import find_minimum
find_minimum(lambda positions: positions[:, 0], np.array([[0.0], [1.0]]), np.zeros(1), 3, 3, 0)
print(logging.root.handlers == [handler], logging.getLevelName(logging.root.level))
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)

    assert process.stderr == b""
    assert process.stdout.split() == [b"True", b"WARNING"]
    assert list(tmp_path.iterdir()) == []
