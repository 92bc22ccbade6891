"""Tasks that span several stages, such as forecasting and writing, training or fetching."""
