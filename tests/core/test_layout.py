"""The coordinates that every dataset shares."""

import pyproj

from aerosolcast.core.layout import WGS84_ATTRS


def test_crs_attributes_define_epsg_4326():
    assert pyproj.CRS.from_cf(WGS84_ATTRS) == pyproj.CRS(4326)


def test_numeric_crs_attributes_equal_those_of_pyproj():
    expected = pyproj.CRS(4326).to_cf()
    for name, value in WGS84_ATTRS.items():
        if not isinstance(value, str):
            assert value == expected[name], name
