like: neo-aqua-8day
title: NEO Aqua MODIS aerosol optical thickness, daily
files: [MYDAL2_D_AER_OD]
cadence: daily
