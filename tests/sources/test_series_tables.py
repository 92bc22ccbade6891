"""Reading time series from CSV files and workbooks."""

import gzip
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.sources import delimited_text
from aerosolcast.sources.catalog import find_product
from aerosolcast.sources.stack import NotObservationsError
from tests.sources.series_helpers import scan_source, to_records

ONE_SITE = {"2020-01-13": 0.125, "2020-02-01": 0.25}
TWO_SITES = {"São Paulo": ONE_SITE, "Dakar": {"2020-01-13": 1.5}}
AMBIGUOUS_DATES_TEXT = "date,aod\n01/02/2020,0.1\n01/03/2020,0.2\n"


@pytest.fixture
def read_table(tmp_path):
    """A function that writes text or bytes to a file, and scans it with `ReadOptions` keywords."""

    def write_and_scan(content, file_name="table.csv", **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return scan_source(path, **options)

    return write_and_scan


@pytest.mark.parametrize(
    "text",
    [
        "date,site,aod\n2020-01-13,São Paulo,0.125\n2020-01-13,Dakar,1.5\n"
        "2020-02-01,são paulo ,0.25",
        "Our network\nExported:;2024-05-06\n\nEstación;Fecha;AOD 550 nm;Temp\n;;-;°C\n"
        "São Paulo;13/01/2020;0,125;21\nDakar;13/01/2020;1,5;30\n;;;\n"
        "São Paulo;01/02/2020;0,25;20\nDakar;01/02/2020;-999;20\nTotal;;1,875;71\n",
        "\ufeffTime,month,year,São Paulo,Dakar,Mean\r\n1/13/2020,1,2020,0.125,1.5,0.8\r\n"
        "2/1/2020,2,2020,0.25,N/A,0.25\r\nSource: us\r\n",
        ",São Paulo,Dakar\n2020-01-13,0.125,1.5\n2020-02-01,0.25,\n",
        "year\tmonth\tday\tstation\tAOT\n2020\t1\t13\tSão Paulo\t0.125\n2020\t1\t13\tDakar\t1.5\n"
        "2020\t2\t1\tSão Paulo\t0.25\n",
        "system:index,ADM1_NAME,date,mean,.geo\n0,São Paulo,2020-01-13,0.125,{}\n"
        "1,Dakar,2020-01-13,1.5,{}\n2,São Paulo,2020-02-01,0.25,{}\n",
        "id,site,date,parameter,value\n1,São Paulo,2020-01-13,AOD,0.125\n"
        "2,Dakar,2020-01-13,AOD,1.5\n"
        "3,Dakar,2020-01-13,Angstrom,0.2\n4,São Paulo,2020-02-01,AOD,0.25\n",
        "name,2020-01-13,2020-02-01,2020-02-02\nSão Paulo,0.125,0.25,\nDakar,1.5,,\n",
        "date,variable,value\n2020-01-13,São Paulo,0.125\n2020-01-13,Dakar,1.5\n"
        "2020-02-01,São Paulo,0.25\n",
        "Date,Hora,ADM0_NAME,ADM1_NAME,satellite_name,aod\n2020-01-13,10:30,X,São Paulo,Terra,0.1\n"
        "2020-01-13,13:30,X,São Paulo,Aqua,0.15\n2020-01-13,10:30,X,Dakar,Terra,1.5\n"
        "2020-02-01,10:30,X,São Paulo,Terra,0.25\n",
        "name,2020_01_13_AOD_047,2020_01_13_AOD_055,2020_02_01_AOD_047,2020_02_01_AOD_055\n"
        "São Paulo,0.9,0.125,0.9,0.25\nDakar,1.9,1.5,,\n",
    ],
    ids=[
        "long",
        "long with preamble, units and total",
        "wide with summary column",
        "wide with untitled dates",
        "date in three columns",
        "Earth Engine",
        "quantity in each row",
        "column for each date",
        "melted by pandas",
        "several overpasses",
        "column for each date and band",
    ],
)
def test_every_layout_gives_the_same_series(read_table, text):
    assert to_records(read_table(text)) == TWO_SITES


@pytest.mark.parametrize(
    "dates",
    [
        ("13.01.2020", "01.02.2020"),
        ("13/01/20", "1/2/20"),
        ("2020/1/13 23:59", "2020/2/1 24:00"),
        ("1/13/2020 11:30 PM", "2/1/2020 12:05 AM"),
        ("13-Jan-20", "1st February 2020"),
        ('"Jan 13, 2020"', '"Sat, Feb 1, 2020"'),
        ("20200113", "20200201"),
        ("2020013", "2020032"),
        ("43843", "43862.5"),
        ("1578873600000", "1.5805152E12"),
        ("2020-01-14T02:00:00+05:30", "2020-01-31T20:00:00-08:00"),
        ("2020-01-13T00:00:00+05:30", "2020-02-01T00:00:00+05:30"),
        ("2020_01_13_0", "MCD19A2_A2020032_h08v05"),
    ],
    ids=lambda dates: dates[0],
)
def test_every_date_format_gives_the_same_days(read_table, dates):
    first_date, second_date = dates
    stack = read_table(f"date,aod\n{first_date},0.125\n{second_date},0.25\n")
    assert to_records(stack) == {"series": ONE_SITE}


def test_two_digit_year_can_come_first(read_table):
    stack = read_table("date,aod\n20-01-13,0.125\n20-02-01,0.25\n", date_order="ymd")
    assert to_records(stack) == {"series": ONE_SITE}


@pytest.mark.parametrize(
    "text",
    [
        "month,aod\n2020-01,0.1\n2020-03,0.3\n",
        "Month,aod\nJan-20,0.1\nMarch 2020,0.3\n",
        "date,aod\n01/2020,0.1\n03/2020,0.3\n",
        "year,month,aod\n2020,1,0.1\n2020,3,0.3\n",
        "Year,Month,aod\n2020,January,0.1\n2020,Mar,0.3\n",
        "Year,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec,Annual\n2020,0.1,,0.3,,,,,,,,,,0.2\n",
    ],
)
def test_dates_without_a_day_give_a_monthly_series(read_table, text):
    stack = read_table(text)
    assert to_records(stack) == {"series": {"2020-01-01": 0.1, "2020-03-01": 0.3}}
    assert stack.cadence == "monthly"


@pytest.mark.parametrize(
    "text",
    [
        "ds,y\n2020-01-13,0.125\n2020-02-01,0.25\n",
        "year,doy,time,440,550\n2020,13,1930,0.9,0.125\n2020,32,2000,0.9,0.25\n",
        "date,band,aod\n2020-01-13,1,0.125\n2020-02-01,1,0.25\n",
        "AERONET means\nMonth,Day,Year,AOD\n1,13,2020,0.125\n2,1,2020,0.25\n",
    ],
)
def test_auxiliary_columns_are_not_read_as_sites(read_table, text):
    assert to_records(read_table(text)) == {"series": ONE_SITE}


@pytest.mark.parametrize("first_title", ["date", "site"])
def test_wide_table_takes_positions_from_metadata_rows(read_table, first_title):
    stack = read_table(
        f"{first_title},Site 1,Cape Town\nlat,14.7,-33.9\nlon,-17.4,18.4\ntime,,\n"
        "2020-01-13,125,1500\n2020-02-01,250,88\n2020-02-02,250,90\n2020-02-03,100,88\n",
        scale=0.001,
    )
    assert to_records(stack)["Cape Town"]["2020-01-13"] == 1.5
    assert stack.grid.lat.tolist() == [14.7, -33.9]
    assert stack.grid.lon.tolist() == [-17.4, 18.4]


def test_ambiguous_date_order_is_rejected_with_both_readings(read_table):
    expected = r'date_order="dmy" for 01 February 2020.*date_order="mdy" for 02 January 2020'
    with pytest.raises(InputError, match=expected):
        read_table(AMBIGUOUS_DATES_TEXT)


@pytest.mark.parametrize(
    ("date_order", "expected_dates"),
    [("dmy", ["2020-02-01", "2020-03-01"]), ("MDY", ["2020-01-02", "2020-01-03"])],
)
def test_date_order_option_resolves_ambiguous_dates(read_table, date_order, expected_dates):
    stack = read_table(AMBIGUOUS_DATES_TEXT, date_order=date_order)
    assert list(to_records(stack)["series"]) == expected_dates


def test_format_in_the_title_resolves_ambiguous_dates(read_table):
    stack = read_table(AMBIGUOUS_DATES_TEXT.replace("date", "Date (mm/dd/yyyy)"))
    assert "2020-01-03" in to_records(stack)["series"]


def test_over_a_year_of_month_starts_resolves_ambiguous_dates(read_table):
    months = pd.date_range("2019-01", periods=14, freq="MS")
    stack = read_table("date,aod\n" + "".join(f"{month:%d/%m/%Y},0.1\n" for month in months))
    assert (stack.timestamps == months).all()


def test_overpasses_at_one_position_are_averaged_by_day(read_table):
    stack = read_table(
        "Latitude (°N),Longitude (°E),datetime,aod_055,aod_047,aod_qa\n"
        "14.7,342.6,2020-01-13T10:30Z,0.1,0.9,1\n14.7,342.6,2020-01-13T13:30Z,0.3,0.9,1\n"
        "23°30'S,46.75 W,2020-01-21T10:30Z,0.5,0.9,1\n"
    )
    expected = {
        "lat 14.7 lon -17.4": {"2020-01-13": 0.2},
        "lat -23.5 lon -46.75": {"2020-01-21": 0.5},
    }
    assert to_records(stack) == expected
    assert stack.cadence == "daily"


@pytest.mark.parametrize("is_masked", [False, True])
def test_long_table_on_a_regular_grid_is_read_as_a_grid(read_table, is_masked):
    cells = [(row, col) for row in range(12) for col in range(16)]
    if is_masked:
        cells = [(row, col) for row, col in cells if abs(row - col * 0.75) < 2.5]
    rows = (
        f"2021-0{month}-01,{10.25 + row / 2},{176.25 + col / 2},{month + col / 100 + row / 1e4}\n"
        for month in (1, 2, 3)
        for row, col in cells
        if (month, row, col) != (2, 0, 1)
    )
    stack = read_table("date,latitude,longitude,AOD\n" + "".join(rows))
    assert stack.grid.matches(Grid(12, 16, 16.0, 176.0, 0.5, 0.5))
    values = stack.reader.values
    np.testing.assert_allclose(values[:, -1, :2], [[1, 1.01], [2, np.nan], [3, 3.01]])
    assert values[0, 0, -1] == pytest.approx(1.1511)
    assert np.isfinite(values[0]).sum() == len(cells)


def test_optical_thickness_column_is_read_as_aot(read_table):
    stack = read_table("time,optical_thickness\n2020-01-13,0.125\n2020-02-01,0.25\n")
    assert to_records(stack) == {"series": ONE_SITE}


def make_giovanni_text(long_name, variable):
    """Return an area-averaged series whose box crosses the antimeridian, with a fill of 3.5."""
    column_title = f"mean_M2TMNXAER_5_12_4_{variable}"
    return (
        f'Title:,"Time Series, Area-Averaged of {long_name} monthly 0.5 x 0.625 deg. '
        '[MERRA-2 (monthly)"\n'
        'User Start Date:,2020-01-01T00:00:00Z\nUser Bounding Box:,"178,9,-170,13"\n'
        f'Data Bounding Box:,"179,10,-171,12"\nFill Value ({column_title}):, 3.5\n\n'
        f"time, {column_title}\n2020-01-01 00:00:00,0.25\n2020-02-01 00:00:00,3.5\n"
    )


def test_giovanni_preamble_gives_the_position_and_the_fill_value(read_table):
    stack = read_table(make_giovanni_text("Total Aerosol Extinction AOT 550 nm", "TOTEXTTAU"))
    assert to_records(stack) == {"lat 11 lon -176": {"2020-01-01": 0.25}}


@pytest.mark.parametrize(
    ("long_name", "variable"),
    [("Dust Extinction AOT 550 nm", "DUEXTTAU"), ("Angstrom parameter", "TOTANGSTR")],
)
def test_giovanni_export_of_another_quantity_is_rejected(read_table, long_name, variable):
    with pytest.raises(InputError, match="variable"):
        read_table(make_giovanni_text(long_name, variable))


def test_workbook_is_read_from_its_sheet_with_dates(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the data"])
    sheet = workbook.create_sheet("Data")
    for row in (
        ["Our network"],
        [],
        [None, "Date", "São Paulo", "Dakar"],
        [None, datetime(2020, 1, 13), 0.125, 1.5],
        [None, datetime(2020, 2, 1), "0.25", "#N/A"],
    ):
        sheet.append(row)
    workbook.save(tmp_path / "aod.xlsx")
    assert to_records(scan_source(tmp_path / "aod.xlsx")) == TWO_SITES


def test_gzipped_table_is_decompressed(read_table):
    compressed = gzip.compress(b"date,aod\n2020-01-13,0.125\n2020-02-01,0.25\n")
    assert to_records(read_table(compressed, "table.csv.gz")) == {"series": ONE_SITE}


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("date,aod\n2020-01-13,125\n2020-02-01,250\n", "scale", {"scale": 0.001}),
        (
            "date,aod_terra,aod_aqua\n2020-01-13,1,0.125\n2020-02-01,1,0.25\n",
            "several",
            {"variable": "AOD_AQUA"},
        ),
        (
            "date,aod,aod\n2020-01-13,1,0.125\n2020-02-01,1,0.25\n",
            "aod, aod.1",
            {"variable": "aod.1"},
        ),
        ("date,aod_870\n2020-01-13,0.125\n2020-02-01,0.25\n", "870", {"variable": "aod_870"}),
        (
            "date,tau,NDVI\n2020-01-13,0.125,0.5\n2020-02-01,0.25,0.5\n",
            "variable",
            {"variable": "tau"},
        ),
    ],
)
def test_option_that_an_error_suggests_gives_the_values(read_table, text, message, options):
    with pytest.raises(InputError, match=message):
        read_table(text)
    assert list(to_records(read_table(text, **options)).values()) == [ONE_SITE]


@pytest.mark.parametrize("number_text", ["1,250", "1.250", "1\u00a0250", "1250.0"])
def test_scaled_integers_may_have_a_thousands_separator(read_table, number_text):
    stack = read_table(
        f"date;id;aod\n2020-01-13;7.0;125\n2020-02-01;7;{number_text}\n", scale=0.001
    )
    assert to_records(stack) == {"7": {"2020-01-13": 0.125, "2020-02-01": 1.25}}


def test_file_name_of_another_quantity_requires_the_generic_product(read_table):
    text = "date,São Paulo,Dakar\n2020-01-13,0.125,1.5\n2020-02-01,0.25,\n"
    with pytest.raises(InputError, match="by its name it is dust alone"):
        read_table(text, "dust_aod.csv")
    stack = read_table(text, "dust_aod.csv", product=find_product("generic"))
    assert to_records(stack) == TWO_SITES
    assert "dust alone" in stack.attrs["quantity"]


def test_site_columns_beside_other_quantities_need_the_option_or_an_aod_file_name(read_table):
    text = "date,São Paulo,Dakar,PM2.5\n2020-01-13,0.125,1.5,40\n2020-02-01,0.25,,50\n"
    with pytest.raises(InputError, match="no column is marked as AOT"):
        read_table(text)
    assert to_records(read_table(text, variable="São Paulo, dakar")) == TWO_SITES
    assert to_records(read_table(text, "daily_AOD.csv")) == TWO_SITES


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("date,value\n2020-01-13,0.125\n2020-02-01,0.25\n", "value was assumed to be AOT"),
        (
            "date,aod\n2020-01-13,0.125\n2020-01-14,-1\n2020-01-15,99.9\n2020-02-01,0.25\n",
            "-1 and 99.9",
        ),
        (
            "date,AOD_500nm,Angstrom_440_870\n2020-01-13,0.1375,1\n2020-02-01,0.25,0\n",
            "interpolated AOD_500nm",
        ),
        ("date,aod\n2020-01-13,0.12\n2020-01-13,0.13\n2020-02-01,0.25\n", "repeat a date"),
        (
            "date,aod\n2020-01-13 10:00,0.12\n2020-01-13 11:00,0.13\n2020-02-01,0.25\n"
            "2020-02-02,0\n2020-02-03,0\n2020-02-04,0.0\n",
            "zeros as missing",
        ),
    ],
)
def test_assumptions_are_logged_as_warnings(read_table, caplog, text, warning):
    assert to_records(read_table(text)) == {"series": ONE_SITE}
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("date,aod\n", "no rows"),
        ("date,aod\n2020-01-13,0,125\n", "line 2: there are more values than columns"),
        ("date,aod\n2020-01-13,0.1\n2020-02-30,0.2\n", "line 3: '2020-02-30' is not a date"),
        ("date,aod\n2020-01-13,0.1\n,0.2\n", "line 3: '' is not a date"),
        ("date,aod\n13/01/2020,0.1\n01/14/2020,0.2\n", "line 3: .* not a date in the order dmy"),
        (
            "date,aod\n2020-11-01,0.1\n2020-12-01,0.1\n13/01/2020,0.1\n",
            "swapped their day and month",
        ),
        ("date,aod\n2020-01-13,0.1\n2020-01-14,cloudy\n", "line 3: 'cloudy' in column 'aod'"),
        ("date,aod\n2020-01-13,0.1\n2020-01-14,0.1\n2020-01-15,-77\n", "value -77 cannot be AOT"),
        ("date,Dakar,Accra\n2020-01-13,0.5,41.5\n2020-01-14,0.4,0.3\n2020-01-15,0.3,38\n", "Accra"),
        ("date,Angstrom\n2020-01-13,1.2\n", "no column is marked as AOT"),
        ("date,site,aod\n2020-01-13,A,0.1\n2020-01-14,,0.1\n", "line 3 does not state which site"),
        ("date,lat,lon,aod\n2020-01-13,116.4,39.9,0.1\n", "line 2: '116.4' is not a latitude"),
        ("date,site,lat,lon,aod\n2020-01-13,A,1,1,0.1\n2020-01-14,A,9,1,0.1\n", "8° apart"),
        ("date,site,aod\n2020-01-13,São,0.1\n".encode("cp1252"), "line 2: it is not UTF-8"),
        ("2020-01-13,0.1\n2020-01-14,0.2\n", "no header"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(read_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(text)


@pytest.mark.parametrize(
    ("text", "file_name"),
    [
        ("0.1,0.2,99999\n0.3,0.4,0.5\n", "table.csv"),
        ("Source;NEO;\nExported;2024-05-06;\n0,1;0,2;99999\n0,3;0,4;0,5\n", "table.csv"),
        ("name,lat,lon\nDakar,14.7,-17.4\n", "table.csv"),
        ("Made on 2020-01-13, by us.\nSee the paper, page 2.\n", "README.txt"),
    ],
    ids=["grid", "grid with preamble", "places", "prose"],
)
def test_text_without_a_series_gives_none(read_table, text, file_name):
    assert read_table(text, file_name) is None


def test_forecast_table_is_rejected(read_table):
    with pytest.raises(NotObservationsError):
        read_table("place,time,optical_thickness,optical_thickness_p50\nDakar,2020-01-13,0.1,0.1\n")


def test_too_many_cells_are_rejected(read_table, monkeypatch):
    monkeypatch.setattr(delimited_text, "MAX_CELLS", 10)
    with pytest.raises(InputError, match="too large"):
        read_table("date,aod\n" + "2020-01-13,0.1\n" * 6)


@pytest.fixture
def real_tables(real_data):
    """The directory of tables from other people's programs."""
    return real_data / "stations" / "forms"


def test_real_giovanni_export_gives_known_values(real_tables):
    stack = scan_source(next(real_tables.glob("g4.*.csv")))
    assert (stack.grid.lat[0], stack.grid.lon[0]) == (30.5, 114.5)
    assert stack.product.name == "myd08-d3"
    (record,) = to_records(stack).values()
    assert record["2002-07-04"] == 0.858
    assert "2002-11-09" not in record


def test_real_earth_engine_export_gives_known_values(real_tables):
    records = to_records(scan_source(real_tables / "aod_points_earth_engine.csv"))
    assert records["4553"]["2023-12-14"] == 0.147
    assert records["5572"]["2023-12-11"] == 0.069


def test_real_wide_table_gives_known_values(real_tables):
    records = to_records(scan_source(real_tables / "AOD-14-21-daywise.csv"))
    assert len(records) == 10
    assert records["Agrabad"]["2014-01-02"] == 0.3694


def test_real_table_with_several_aot_columns_requires_the_variable_option(real_tables):
    path = real_tables / "MD_2015-2024_AERONET_L2.csv"
    with pytest.raises(InputError, match=r"aod_550_2, aod_550\.1, .*variable"):
        scan_source(path)
    stack = scan_source(path, variable="aod_550_2")
    assert to_records(stack)["series"]["2015-01-02"] == 0.0777


def test_real_long_table_is_read_as_a_grid(real_data):
    values = scan_source(real_data / "misread" / "long-table.csv").reader.values
    assert values.shape == (3, 3, 4)
    assert values[0, 0, 0] == np.float32(0.11)
    assert np.isnan(values[1]).sum() == 1
