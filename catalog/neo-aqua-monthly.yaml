like: neo-aqua-8day
title: NEO Aqua MODIS aerosol optical thickness, monthly
files: [MYDAL2_M_AER_OD]
cadence: monthly
