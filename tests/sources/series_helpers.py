"""Synthetic AERONET files, and helpers that read a series and convert it to plain values."""

from pathlib import Path

import numpy as np

from aerosolcast.sources.series.series_formats import scan_series
from aerosolcast.sources.stack import ReadOptions

PREAMBLE = """AERONET Version 3;
{site}
Version 3: AOD Level {level}
The following data are cloud cleared and quality controls have been applied.
Contact: PI=Zoë_Example and Second_Example; PI Email=nobody@example.org
{kind},UNITS can be found at,,, https://aeronet.gsfc.nasa.gov/new_web/units.html
"""
HEADER = (
    "Date(dd:mm:yyyy),Time(hh:mm:ss),AOD_870nm,AOD_551nm,AOD_500nm,AOD_440nm,AOD_Empty,AOD_Empty,"
    "380-500_Angstrom_Exponent,440-870_Angstrom_Exponent,N[AOD_500nm],N[440-870_Angstrom_Exponent],"
    "AERONET_Site_Name,Site_Latitude(Degrees),Site_Longitude(Degrees),Site_Elevation(m),\n"
)


def make_aeronet_text(rows, site="Mbour", level="1.5", kind="Daily Averages"):
    """Return the text of a Version 3 file.

    Each row is a date, the AOD at 551, 500 and 440 nm, and the 440-870 nm Ångström exponent.
    """
    lines = (
        f"{date},12:00:00,0.9,{aod_551},{aod_500},{aod_440},-999.,-999.,3.0,{exponent},7,7,"
        f"{site},14.394,-16.959,21.0\n"
        for date, aod_551, aod_500, aod_440, exponent in rows
    )
    return PREAMBLE.format(site=site, level=level, kind=kind) + HEADER + "".join(lines)


def scan_source(source, **options):
    """Return `scan_series` of a path or dataset. The keywords are those of `ReadOptions`."""
    name = source.name if isinstance(source, Path) else "data"
    return scan_series(source, name, ReadOptions(**options))


def to_records(stack):
    """Return {site: {date: value}}, rounded to four decimals and without missing values."""
    dates = stack.timestamps.astype("datetime64[D]").astype(str).tolist()
    frames = stack.read(range(len(dates)))
    values = np.array([frame.values for frame in frames], float).round(4)
    return {
        site: {
            date: value for date, value in zip(dates, column, strict=True) if not np.isnan(value)
        }
        for site, column in zip(stack.grid.names, values.T.tolist(), strict=True)
    }
