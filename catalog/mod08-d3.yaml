title: Terra MODIS Level-3 atmosphere, daily
files: [MOD08_D3]
variables: [AOD_550_Dark_Target_Deep_Blue_Combined_Mean]
cadence: daily
scale: 0.001
fill: [-9999]
citation: MODIS Atmosphere Science Team, NASA LAADS DAAC, doi:10.5067/MODIS/MOD08_D3.061
fetch: {service: earthdata, short_name: MOD08_D3, versions: ["6.1"], overdue_days: 21}
