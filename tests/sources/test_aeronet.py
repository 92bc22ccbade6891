"""Reading AERONET's files and web service responses."""

import pytest

from aerosolcast.core.errors import InputError
from aerosolcast.sources.series.aeronet_files import NoMeasurementsError, read_aeronet
from aerosolcast.sources.stack import ReadOptions
from tests.sources.series_helpers import make_aeronet_text, scan_source, to_records

# The rows' best channels are 500, 440 and 551 nm. The fourth has no exponent, and the fifth no AOD.
ROWS = [
    ("01:02:2020", -999.0, 0.55, 0.9, 1.0),
    ("02:02:2020", -999.0, "-999.", 0.5, 1.0),
    ("03:02:2020", 0.3, -999.0, -999.0, 0.0),
    ("04:02:2020", -999.0, 0.55, 0.9, -999.0),
    ("05:02:2020", -999.0, -999.0, -999.0, -999.0),
]
EXPECTED_AT_550_NM = {"2020-02-01": 0.5, "2020-02-02": 0.4, "2020-02-03": 0.3}


def read_text(text, **options):
    return read_aeronet(text.encode("latin-1"), "site.lev15", ReadOptions(**options))


def get_first_position(stack):
    return stack.grid.lat[0], stack.grid.lon[0]


def test_rows_are_interpolated_to_550_nm_from_their_best_channel():
    stack = read_text(make_aeronet_text(ROWS))
    assert to_records(stack) == {"Mbour": EXPECTED_AT_550_NM}
    assert stack.cadence == "daily"
    assert get_first_position(stack) == (14.394, -16.959)
    assert stack.attrs["source"] == "AERONET Version 3 AOD, Level 1.5, moved to 550 nm"


def test_references_name_the_investigators_without_their_email():
    references = read_text(make_aeronet_text(ROWS)).attrs["references"]
    assert "of Mbour: Zoë Example and Second Example" in references
    assert "example.org" not in references


def test_measurements_are_interpolated_before_they_are_averaged():
    rows = [("01:02:2020", -999, 0.55, 0.9, 1), ("01:02:2020", -999, 1.21, 0.9, 2), *ROWS[4:]]
    assert to_records(read_text(make_aeronet_text(rows))) == {"Mbour": {"2020-02-01": 0.75}}


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "<html><body>\n" + text.replace("\n", "<br>\n") + "</body></html>",
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.split("\n", 6)[6],
        lambda text: text + text,
    ],
    ids=["windows", "web page", "spreadsheet", "no preamble", "two files concatenated"],
)
def test_resaved_file_gives_the_same_values(convert_text):
    text = convert_text(make_aeronet_text(ROWS))
    assert to_records(read_text(text)) == {"Mbour": EXPECTED_AT_550_NM}


def test_monthly_means_take_their_site_from_the_preamble():
    preamble = make_aeronet_text([]).split("Date(")[0]
    stack = read_text(
        f"{preamble}Month,AOD_500nm,AOD_440nm,440-870_Angstrom_Exponent,"
        "Latitude(degrees),Longitude(degrees)\n"
        "2010-JUL,0.55,0.9,1.0, 14.394, -16.959\n2010-SEP,-999.0,0.5,1.0, 14.394, -16.959\n"
    )
    assert to_records(stack) == {"Mbour": {"2010-07-01": 0.5, "2010-09-01": 0.4}}
    assert stack.cadence == "monthly"


@pytest.mark.parametrize(
    "header",
    [
        "Version 2 Direct Sun Algorithm\nLocation=Ilorin,long=4.340,lat=8.320,elev=350,Nmeas=3,"
        "PI=Some_One,Email=a@example.org\nDate(dd-mm-yy),Time(hh:mm:ss),AOT_500,440-870Angstrom\n",
        "SDA Version 4.1 (tauf_tauc)\nLocation=Ilorin,Latitude=8.320000,Longitude=4.340000,"
        "PI=Some_One,Email=a@example.org\nDate(dd:mm:yyyy),Fine_Mode_AOD_500nm[tau_f],"
        "Total_AOD_500nm[tau_a],Angstrom_Exponent(AE)-Total_500nm[alpha]\n",
    ],
    ids=["direct sun", "SDA"],
)
def test_version_2_takes_its_site_and_position_from_the_preamble(header):
    stack = read_text(
        f"Level 2.0. Quality Assured Data.\n{header}02:01:2010,0,0.55,1\n03:01:2010,0,N/A,N/A\n"
    )
    assert to_records(stack) == {"Ilorin": {"2010-01-02": 0.5}}
    assert get_first_position(stack) == (8.32, 4.34)
    assert stack.attrs["references"].endswith("Ilorin: Some One")


def test_site_column_takes_precedence_over_the_preamble():
    dakar_text = make_aeronet_text([("02:02:2020", -999, 0.22, 0.9, 1)], "Dakar")
    text = make_aeronet_text(ROWS).replace("Mbour", "Cuiaba", 1) + dakar_text.splitlines()[-1]
    stack = read_text(text)
    assert to_records(stack) == {"Mbour": EXPECTED_AT_550_NM, "Dakar": {"2020-02-02": 0.2}}
    assert "Cuiaba" not in stack.attrs["references"]


def test_requested_channel_is_not_interpolated():
    stack = read_text(make_aeronet_text(ROWS[:1]), variable="aod_870nm")
    assert to_records(stack) == {"Mbour": {"2020-02-01": 0.9}}
    assert "870" in stack.attrs["source"]
    assert "550" not in stack.attrs["source"]


def test_level_1_and_missing_exponents_log_warnings(caplog):
    read_text(make_aeronet_text(ROWS, level="1.0"))
    assert "not screened for cloud" in caplog.text
    assert "20% of its rows have no Ångström exponent" in caplog.text


@pytest.mark.parametrize(
    "text",
    [make_aeronet_text([]), "AERONET Data Download (Version 3 Direct Sun)\n"],
    ids=["header only", "preamble only"],
)
def test_text_with_no_rows_raises_no_measurements_error(text):
    with pytest.raises(NoMeasurementsError):
        read_text(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(make_aeronet_text(ROWS[:2])[:-42], "line 9 is truncated", id="truncated"),
        pytest.param(
            make_aeronet_text([("31:02:2020", -999, 0.5, 0.5, 1)]),
            "line 8: '31:02:2020' is not a date",
            id="invalid date",
        ),
        pytest.param(
            make_aeronet_text([("01:02:2020", -999, "high", 0.5, 1)]),
            "line 8: 'high' in column 'AOD_500nm'",
            id="invalid number",
        ),
        pytest.param(
            make_aeronet_text(ROWS).replace("AOD_870nm", "0.050000").replace("AOD_", "N"),
            "particle sizes",
            id="inversion",
        ),
        pytest.param(
            make_aeronet_text(ROWS).replace("nm,", "nm-Rayleigh,"),
            "total optical depth",
            id="total optical depth",
        ),
        pytest.param("<html>Service unavailable</html>", "not AERONET's table", id="error page"),
    ],
)
def test_unusable_text_is_rejected_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text)


@pytest.mark.parametrize(
    ("pattern", "site_names", "date_count", "date", "value", "position"),
    [
        ("*CEILAP-BA.lev15", ["CEILAP-BA"], 120, "1999-10-20", 0.0517, (-34.555, -58.506)),
        ("*CostaRica.lev15", ["GasLab_SJ_CostaRica"], 3, "2022-05-02", 0.135, (9.939, -84.042)),
        ("*Dushanbe.lev20", ["Dushanbe"], 184, "2010-07-01", 0.2607, (38.553, 68.858)),
        ("aeronet-web-*", ["IIT_Delhi"], 60, "2022-01-01", 0.8376, (28.545, 77.193)),
        ("aeronet-sda-*", ["Tucson", "GSFC"], 84, "2001-01-20", 0.0261, (32.233, -110.953)),
        ("*SEDE_BOKER.lev20", ["SEDE_BOKER"], 4, "2010-01-17", 0.1831, (30.855, 34.782)),
    ],
)
def test_real_file_gives_known_values(
    real_data, pattern, site_names, date_count, date, value, position
):
    (path,) = (real_data / "stations" / "forms").glob(pattern)
    stack = scan_source(path)
    assert list(stack.grid.names) == site_names
    assert stack.timestamps.size == date_count
    assert to_records(stack)[site_names[0]][date] == value
    assert get_first_position(stack) == pytest.approx(position, abs=6e-4)


def test_real_inversion_is_rejected(real_data):
    with pytest.raises(InputError, match="particle sizes, not optical depth"):
        scan_source(real_data / "stations" / "forms" / "aeronet-inversion-sizes.txt")
