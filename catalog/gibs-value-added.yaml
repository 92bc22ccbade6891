like: gibs-terra
title: GIBS Terra and Aqua MODIS value-added AOD
files: [MODIS_Combined_Value_Added_AOD]
fetch: null
