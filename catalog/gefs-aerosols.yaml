title: NOAA GEFS-Aerosols forecasts, as a guide
files: ['gefs\.chem', gefs-aerosols]
citation: NOAA NCEP Global Ensemble Forecast System, GEFS-Aerosols
fetch:
  service: gefs
  server: https://noaa-gefs-pds.s3.amazonaws.com
  start: 2020-09-23
  overdue_days: 3
