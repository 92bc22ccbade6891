title: GIBS Terra MODIS Dark Target and Deep Blue AOD
files: [MODIS_Terra_AOD_Deep_Blue_Combined, gibs-terra]
cadence: daily
colours: gibs-aot
saturation: 5.0
imagery: true
citation: NASA Global Imagery Browse Services (GIBS), part of ESDIS
fetch:
  service: gibs
  server: https://gibs.earthdata.nasa.gov
  layer: MODIS_Terra_AOD_Deep_Blue_Combined
  colormap: MODIS_VIIRS_AOD
  start: 2000-02-24
  overdue_days: 14
