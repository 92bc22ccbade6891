"""Simulated aerosol, for the demo, pretraining, tests and benchmarks. It is no evidence of skill.

Start at `retrievals.py`, which adds noise and gaps to the true AOT from `aerosol.py`.

A seed determines every value, and the shipped weights were trained on those values. Keep the order
of the random draws, and that of the floating-point operations.
"""
