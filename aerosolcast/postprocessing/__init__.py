"""Raw forecasts to calibrated ones: blending, calibration, model guidance and regions."""
