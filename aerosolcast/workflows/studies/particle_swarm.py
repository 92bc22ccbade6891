"""Particle swarm optimisation by pyswarms, in a subprocess.

pyswarms uses only NumPy's global random state, and importing it reconfigures the root logger and
opens a report.log. This file therefore runs as a script, and exchanges lines of JSON with its
parent: it sends {"positions"} and receives their costs, until it sends {"cost", "position"}.
"""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable

import numpy as np

# Clerc and Kennedy's constriction coefficients, under which a swarm converges.
_COEFFICIENTS = {"w": 0.7298, "c1": 1.49618, "c2": 1.49618}
_DIVERGED_COST = 1e30  # pyswarms finds no best position among infinite costs.
_MAX_INITIAL_SPEED = 0.25  # As a fraction of the bounds' width, per iteration.


def find_minimum(
    cost_function: Callable[[np.ndarray], np.ndarray],
    bounds: np.ndarray,
    initial_position: np.ndarray,
    particle_count: int,
    iteration_count: int,
    seed: int,
) -> tuple[float, np.ndarray]:
    """Return the lowest cost that the swarm finds, and its position.

    Args:
        cost_function: Maps one iteration's positions, on (particle, dimension), to their costs.
        bounds: The lower and the upper bounds, on (2, dimension).
        initial_position: Where one particle starts, clipped to `bounds`. The rest start at random.
        particle_count: The size of the swarm.
        iteration_count: The number of calls of `cost_function`.
        seed: Determines the swarm's path.
    """
    rng = np.random.default_rng(seed)
    positions = rng.uniform(bounds[0], bounds[1], (particle_count, len(initial_position)))
    positions[0] = initial_position.clip(*bounds)
    arguments = json.dumps([bounds.tolist(), positions.tolist(), iteration_count, seed])
    with (
        tempfile.TemporaryDirectory() as working_directory,
        subprocess.Popen(
            # -P keeps this file's directory off sys.path.
            [sys.executable, "-P", __file__, arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=working_directory,
            text=True,
        ) as process,
    ):
        assert process.stdin
        assert process.stdout
        try:
            for line in process.stdout:
                message = json.loads(line)
                if "cost" in message:
                    return message["cost"], np.array(message["position"])
                costs = cost_function(np.array(message["positions"]))
                costs = np.nan_to_num(costs, nan=_DIVERGED_COST, posinf=_DIVERGED_COST)
                print(json.dumps(costs.tolist()), file=process.stdin, flush=True)
        finally:
            process.kill()
    raise ChildProcessError("pyswarms stopped with the error above. Reinstall it.")


def _request_costs(positions: np.ndarray) -> np.ndarray:
    """Ask the parent process for the costs of `positions`, or exit if it has gone."""
    print(json.dumps({"positions": positions.tolist()}), flush=True)
    reply = sys.stdin.readline()
    if not reply:
        sys.exit()
    return np.array(json.loads(reply))


def _run_swarm(bounds: list, positions: list, iteration_count: int, seed: int) -> None:
    """Run the optimiser in the subprocess, and send its result to the parent."""
    from pyswarms.single import GlobalBestPSO

    np.random.seed(seed)  # noqa: NPY002
    lower_bounds, upper_bounds = np.array(bounds)
    optimiser = GlobalBestPSO(
        n_particles=len(positions),
        dimensions=len(lower_bounds),
        options=_COEFFICIENTS,
        bounds=(lower_bounds, upper_bounds),
        bh_strategy="reflective",
        init_pos=np.array(positions),
    )
    # pyswarms draws velocities from [0, 1), whatever the bounds. Centre and scale them.
    directions = 2 * optimiser.swarm.velocity - 1
    optimiser.swarm.velocity = directions * (upper_bounds - lower_bounds) * _MAX_INITIAL_SPEED
    cost, position = optimiser.optimize(_request_costs, iteration_count, verbose=False)
    print(json.dumps({"cost": float(cost), "position": position.tolist()}), flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    _run_swarm(*json.loads(sys.argv[1]))
