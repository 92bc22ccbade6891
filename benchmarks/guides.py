"""Skill with simulated model guidance, derived from CAMS itself. It is no evidence of real skill.

python -m benchmarks.guides CAMS_FILE
"""

import sys

import pandas as pd

import aerosolcast
from tests.cubes import simulate_guide

START = "2026-07-20"
STEP_COUNT = 7
GUIDE_LEAD_DAYS = 5


def evaluate_with_guide(cube, guide):
    return cube.aot.evaluate(start=START, steps=STEP_COUNT, guide=guide, keep_forecasts=False)


def main():
    cube = aerosolcast.open_cube(sys.argv[1], grid=(72, 144)).compute()
    unguided = evaluate_with_guide(cube, None)
    guided = evaluate_with_guide(cube, simulate_guide(cube, GUIDE_LEAD_DAYS))
    noise_guided = evaluate_with_guide(cube, simulate_guide(cube, GUIDE_LEAD_DAYS, has_skill=False))
    scores_by_label = {
        "persistence": unguided["baseline_rmse"].sel(baseline="persistence"),
        "climatology": unguided["baseline_rmse"].sel(baseline="climatology"),
        "unguided": unguided["rmse"],
        "a good but biased guide, raw": guided["baseline_rmse"].sel(baseline="guide"),
        "with that guide": guided["rmse"],
        "coverage of its 90% interval": guided["coverage_90"],
        "with a guide of noise": noise_guided["rmse"],
    }
    table = pd.DataFrame({label: scores.to_series() for label, scores in scores_by_label.items()})
    print(table.T.round(4).to_string())


if __name__ == "__main__":
    main()
