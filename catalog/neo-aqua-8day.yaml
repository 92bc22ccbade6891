like: neo-terra-8day
title: NEO Aqua MODIS aerosol optical thickness, 8-day
files: [MYDAL2_E_AER_OD]
cadence: 8-day
fetch: {service: closed, replacement: gibs-aqua}
