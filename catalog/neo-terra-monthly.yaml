like: neo-terra-8day
title: NEO Terra MODIS aerosol optical thickness, monthly
files: [MODAL2_M_AER_OD]
cadence: monthly
