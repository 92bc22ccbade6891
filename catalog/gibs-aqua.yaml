like: gibs-terra
title: GIBS Aqua MODIS Dark Target and Deep Blue AOD
files: [MODIS_Aqua_AOD_Deep_Blue_Combined, gibs-aqua]
fetch:
  service: gibs
  server: https://gibs.earthdata.nasa.gov
  layer: MODIS_Aqua_AOD_Deep_Blue_Combined
  colormap: MODIS_VIIRS_AOD
  start: 2002-07-03
  overdue_days: 14
