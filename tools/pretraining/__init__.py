"""The recipe for the shipped weights. Run it with `python -m tools.pretraining`."""
