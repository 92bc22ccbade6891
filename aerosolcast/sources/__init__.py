"""Read external files and data services, and the simulator, as stacks of dated frames."""
