"""File formats: NetCDF, GeoTIFF with its QGIS style, spreadsheets and vector features."""
