title: Any raster or table whose numbers are AOT
