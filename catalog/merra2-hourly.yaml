like: merra2-monthly
title: MERRA-2 aerosol reanalysis, hourly
files: [tavg1_2d_aer_Nx, M2T1NXAER]
cadence: null
citation: NASA Global Modeling and Assimilation Office, MERRA-2, doi:10.5067/KLICLTZ8EM9D
fetch: {service: earthdata, short_name: M2T1NXAER, versions: ["5.12.4"], overdue_days: 75}
