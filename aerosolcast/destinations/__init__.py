"""Output paths: the overwrite rule, and atomic writes. Start at `destination.py`."""
