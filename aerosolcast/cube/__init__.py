"""The cube: a lazy dataset of AOT on consecutive periods, on a grid or at sites.

`opening.py` reads any input as a cube, `schema.py` defines its variables, `store.py` reads and
writes stored cubes, and `ingestion.py` decides what a write may change.
"""
