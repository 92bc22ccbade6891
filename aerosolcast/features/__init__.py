"""From a cube's frames to the features that a forecaster sees.

1. `FrameReader` streams the frames in time order, a block at a time.
2. `RunningStatistics` accumulates each block. It is the only state that reaches a forecaster.
3. `SpatialContext` (whole tiles) and `CellFeatures` (selected cells) evaluate those statistics at
   a batch of issue periods.
4. `network_features` derives the default network's named inputs from those two.

A period is an integer index in a `Cadence`. An issue period is the first period that a forecast
predicts: the forecast sees only the frames before it.
"""
