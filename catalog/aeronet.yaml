title: AERONET sun photometers
citation: AERONET, NASA GSFC, and the investigators of each site
fetch:
  service: aeronet
  server: https://aeronet.gsfc.nasa.gov
  start: 1993-01-01
  overdue_days: 60
