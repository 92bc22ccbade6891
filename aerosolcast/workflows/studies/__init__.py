"""Studies that train many networks and can be resumed: `tune` and `reproduce`."""
