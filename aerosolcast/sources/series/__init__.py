"""Readers of time series at sites: AERONET, Giovanni, CF timeSeries and plain tables.

Start at `series_formats.py`, which chooses the reader for a source.
"""
