like: aerdb-noaa20
title: Suomi NPP VIIRS Deep Blue Level-3, daily
files: [AERDB_D3_VIIRS_SNPP]
fetch: {service: earthdata, short_name: AERDB_D3_VIIRS_SNPP, versions: ["2"], end: 2026-11-02}
