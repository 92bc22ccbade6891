title: NOAA-20 VIIRS Deep Blue Level-3, daily
files: [AERDB_D3_VIIRS_NOAA20]
variables: [Aerosol_Optical_Thickness_550_Land_Ocean_Mean]
cadence: daily
fill: [-999]
citation: VIIRS Deep Blue aerosol team, NASA LAADS DAAC
fetch: {service: earthdata, short_name: AERDB_D3_VIIRS_NOAA20, versions: ["2.1", "2"], overdue_days: 21}
