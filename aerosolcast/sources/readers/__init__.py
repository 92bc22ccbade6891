"""Readers of gridded file formats, and the decoding steps that they share.

Each reader turns the header of one file into a `Stack`:

- `gridded`: NetCDF, HDF, Zarr and xarray objects, opened through `containers`.
- `rasters`: PNG, JPEG and GeoTIFF images. It hands numeric GeoTIFFs to `geotiffs`.
- `grib`: GRIB 1 and 2.
- `csv_grids`: CSV files that hold one map.

They share these steps:

- Opening: `archives` for zip files, and `raster_bands` for GDAL's formats.
- The choice of variable: `quantities`, `product_identification` and `extra_dimensions`.
- The dates: `dates`, `time_axes` and `cf_calendars`.
- The grid: `spatial_axes`, `hdfeos`, `georeferencing` and `reprojection`.
- The decoding of stored values: `packing` and `palette_decoding`.
"""
