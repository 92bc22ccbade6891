"""The default network family, which advects recent anomalies over the seasonal base."""
