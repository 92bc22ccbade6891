like: mod08-d3
title: Terra MODIS Level-3 atmosphere, monthly
files: [MOD08_M3]
variables: [AOD_550_Dark_Target_Deep_Blue_Combined_Mean_Mean]
cadence: monthly
citation: MODIS Atmosphere Science Team, NASA LAADS DAAC, doi:10.5067/MODIS/MOD08_M3.061
fetch: {service: earthdata, short_name: MOD08_M3, versions: ["6.1"], overdue_days: 60}
