"""Verification: the scores of forecasts against observations.

The stages, in the order of the data:

1. `matching` finds the locations that a forecast and the observations share.
2. `observations` averages the observations over each forecast step.
3. `statistics` reduces the pairs to sums, and `accumulator` adds those up over batches.
4. `metrics` holds the formulas that turn sums into scores, and `bootstrap` their uncertainty.
5. `scorecard` labels the scores as a dataset.

`scoring` runs stages 2 to 5 on batches of forecasts. For `evaluate`, the batches come from
`aerosolcast.forecast.hindcast_scoring`. For `verify`, they come from `issued_forecasts`, which
splits each dataset with `forecast_steps` and finds duplicates with `forecast_series`.
"""
