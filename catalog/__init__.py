"""The product catalog: one YAML file per product. Installed as `aerosolcast_catalog`."""
