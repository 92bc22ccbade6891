like: gibs-terra
title: GIBS Suomi NPP VIIRS Deep Blue AOD (ended 2026-11-02)
files: [VIIRS_SNPP_AOD_Deep_Blue_Land_Ocean, gibs-snpp]
fetch:
  service: gibs
  server: https://gibs.earthdata.nasa.gov
  layer: VIIRS_SNPP_AOD_Deep_Blue_Land_Ocean
  colormap: MODIS_VIIRS_AOD
  start: 2012-03-01
  end: 2026-11-02
