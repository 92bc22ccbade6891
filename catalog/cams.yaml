title: CAMS total aerosol optical depth at 550 nm
files: ['(?<![a-z])cams(?![a-z])']
variables: [aod550]
marks: ['\bCAMS\b', '\bECMW?F\b', European Centre, grib_to_netcdf]
citation: Copernicus Atmosphere Monitoring Service (CAMS), ECMWF
fetch: {service: manual, server: "https://ads.atmosphere.copernicus.eu"}
