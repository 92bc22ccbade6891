"""A cube and a model to a forecast or a hindcast. `engine.py` runs the stages."""
