like: neo-terra-8day
title: NEO Terra MODIS aerosol optical thickness, daily
files: [MODAL2_D_AER_OD]
cadence: daily
