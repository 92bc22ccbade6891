title: NEO Terra MODIS aerosol optical thickness, 8-day
files: [MODAL2_E_AER_OD]
cadence: 8-day
colours: neo-aot
saturation: 1.0
fill: [99999]
imagery: true
fetch: {service: closed, replacement: gibs-terra}
citation: NASA Earth Observations (NEO), from data of the MODIS Atmosphere Science Team
