"""Updates a stored cube or guide store from a data service. Start at `fetch.py`."""
