title: MERRA-2 aerosol reanalysis, monthly
files: [tavgM_2d_aer_Nx, M2TMNXAER]
variables: [TOTEXTTAU]
cadence: monthly
fill: [1.0e+15]
citation: NASA Global Modeling and Assimilation Office, MERRA-2, doi:10.5067/FH9A0MLJPC7N
fetch: {service: earthdata, short_name: M2TMNXAER, versions: ["5.12.4"], overdue_days: 75}
