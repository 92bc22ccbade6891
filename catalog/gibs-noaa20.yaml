like: gibs-terra
title: GIBS NOAA-20 VIIRS Deep Blue AOD
files: [VIIRS_NOAA20_AOD_Deep_Blue_Land_Ocean, gibs-noaa20]
fetch:
  service: gibs
  server: https://gibs.earthdata.nasa.gov
  layer: VIIRS_NOAA20_AOD_Deep_Blue_Land_Ocean
  colormap: MODIS_VIIRS_AOD
  start: 2018-01-05
  overdue_days: 14
