"""Inferring the quantity and the date from the names of variables and files."""

import numpy as np
import pytest

from aerosolcast.sources.readers.dates import find_date
from aerosolcast.sources.readers.quantities import (
    describe_other_quantity,
    find_quantity_in_file_name,
    mentions_aot,
)


@pytest.mark.parametrize(
    ("name", "long_name"),
    [
        ("aod", "Aerosol optical depth"),
        ("AODVIS", "Aerosol optical depth 550 nm, day only"),
        ("od550aer", "Ambient Aerosol Optical Thickness at 550nm"),
        ("AOD550_mean", "mean aerosol optical thickness at 550 nm"),
        ("MODIS_061_aod_055", "Green band (0.55 µm) aerosol optical depth over land"),
        ("Aerosol_Optical_Depth", "MISR Level 3 aerosol optical depth at 558 nm"),
        ("AOT_Merged", "Quality assured AOT at 0.55 micron, cloud fraction below 0.8"),
        ("aod_2019_1km", "Total AOD (dust + sea salt + sulfate + organic)"),
        ("aod", "AOD at 550 nm, from 500 nm by the Angstrom exponent"),
        ("aod", "AOD at 550 nm over the Salt Lake basin at 500m"),
        ("tau", "extinction optical depth of the whole column"),
    ],
)
def test_total_aot_is_recognised_under_many_names(name, long_name):
    assert describe_other_quantity(name, {"long_name": long_name, "units": "none"}) == ""


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("aod865", {}, "at 865 nm"),
        ("AOD_500nm", {}, "at 500 nm"),
        ("od870aer", {}, "at 870 nm"),
        ("Optical_Depth_047", {}, "at 470 nm"),
        ("FinalAerosolOpticalDepth388", {}, "at 388 nm"),
        ("AODUV", {}, "at 350 nm"),
        ("aod", {"long_name": "Aerosol optical depth at 0.86 microns"}, "at 860 nm"),
        ("aod", {"long_name": "Aerosol optical depth (1020 nm)"}, "at 1020 nm"),
        ("aod", {"long_name": "Aerosol optical depth at 865"}, "at 865 nm"),
        ("aot", {"wavelength": "500 nm"}, "at 500 nm"),
        ("aot", {"wavelength": 0.865}, "at 865 nm"),
        ("duaod550", {}, "dust alone"),
        ("amaod550", {}, "ammonium alone"),
        ("SSEXTTAU", {}, "sea salt alone"),
        ("od550so4", {}, "sulphate alone"),
        ("od550bc", {}, "one species alone"),
        ("od550lt1aer", {}, "fine particles alone"),
        ("AAOD550", {}, "absorption alone"),
        ("FineModeAOD", {}, "fine particles alone"),
        ("aod", {"long_name": "Stratospheric AOD at 550 nm"}, "the stratosphere alone"),
        ("aod", {"long_name": "AOD in the lowest model layer"}, "one layer alone"),
        (
            "aod",
            {"standard_name": "atmosphere_optical_thickness_due_to_dust_ambient"},
            "dust alone",
        ),
        ("aod", {"units": "m s-1"}, "in m s-1"),
        ("aod", {"units": "km-1"}, "in km-1"),
        ("AOD_550_Standard_Deviation", {}, "not AOT itself (deviation)"),
        ("ws", {"long_name": "10 metre wind speed"}, "not AOT (wind)"),
    ],
)
def test_other_quantities_are_described(name, attrs, expected):
    assert describe_other_quantity(name, attrs) == expected


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("dust_aod_2020-01.tif", "dust_aod"),
        ("AOD_865nm_2020-01.tif", "AOD_865nm"),
        ("duaod550_202001.tif", "duaod550"),
    ],
)
def test_words_adjacent_to_aod_in_a_file_name_give_its_quantity(file_name, expected):
    assert find_quantity_in_file_name(file_name) == expected


@pytest.mark.parametrize(
    "file_name",
    [
        "dust_storm_study_aod_2020-01.tif",
        "aod_500m_2020-01.tif",
        "MAIAC_AOD_2020001.tif",
        "MODAL2_M_AER_OD_2020-01.TIFF",
        "aod_720x360_2020-01.tif",
        "ahi_aot_2020_365.tif",
        "OC_AOD_2020-01.tif",
        "aod_03_2020.tif",
    ],
)
def test_other_words_in_a_file_name_give_no_quantity(file_name):
    assert not find_quantity_in_file_name(file_name)


def test_cloud_optical_thickness_is_not_aot():
    assert not mentions_aot("Cloud_Optical_Thickness_550")


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("aod_2019_10km.tif", None),
        ("aod_2019_10_km.tif", None),
        ("aod_2019_12bands.tif", None),
        ("aod_2019_1km.tif", None),
        ("aod_2019_250m.tif", None),
        ("aod_2019_05deg.tif", None),
        ("aod_2019_1.5deg.tif", None),
        ("aod_2019_8day.tif", None),
        ("aod_2019_10.tif", "2019-10"),
        ("aod_2019_03_10km.tif", "2019-03"),
        ("aod_2019_03_0.25.tif", "2019-03"),
        ("aod_10km_2019-03-04_1km.tif", "2019-03-04"),
        ("aod_2019_100.tif", "2019-04-10"),
        ("OMAERUVd_2020m0615_v003-2020m0617t010203.he5", "2020-06-15"),
        ("OMI_2020m06_v003.he5", "2020-06"),
    ],
)
def test_resolution_in_a_file_name_is_not_read_as_part_of_its_date(file_name, expected):
    match = find_date(file_name)
    if expected is None:
        assert match is None
    else:
        assert match.timestamp == np.datetime64(expected)
