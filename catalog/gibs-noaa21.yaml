like: gibs-terra
title: GIBS NOAA-21 VIIRS Deep Blue AOD
files: [VIIRS_NOAA21_AOD_Deep_Blue_Land_Ocean, gibs-noaa21]
fetch:
  service: gibs
  server: https://gibs.earthdata.nasa.gov
  layer: VIIRS_NOAA21_AOD_Deep_Blue_Land_Ocean
  colormap: MODIS_VIIRS_AOD
  start: 2023-02-10
  overdue_days: 14
