like: mod08-d3
title: Terra MODIS Level-3 atmosphere, 8-day
files: [MOD08_E3]
variables: [AOD_550_Dark_Target_Deep_Blue_Combined_Mean_Mean]
cadence: 8-day
citation: MODIS Atmosphere Science Team, NASA LAADS DAAC
fetch: {service: earthdata, short_name: MOD08_E3, versions: ["6.1"], overdue_days: 30}
