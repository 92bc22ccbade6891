"""The manual's page for a user who has only one site's file, on synthetic downloads."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from aerosolcast.core.layout import AOT
from tests.doc_examples import DOCS_DIRECTORY, iter_examples, run_examples
from tests.sources.series_helpers import make_aeronet_text

DAYS = pd.date_range("2020-01-01", "2022-03-31")
FILL_VALUE = -999
RATIO_500_TO_550_NM = 1.1  # For an Ångström exponent of 1.


@pytest.fixture
def aeronet_files(tmp_path, monkeypatch):
    """Two sites whose AOT at 550 nm stays near 0.4 and 0.2, with a fifth of the days missing."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for site, mean_aot in (("Dakar", 0.4), ("Banizoumbou", 0.2)):
        is_observed = rng.random(DAYS.size) > 0.2
        is_observed[-1] = True
        days = DAYS[is_observed]
        values = RATIO_500_TO_550_NM * mean_aot * rng.lognormal(0, 0.1, days.size)
        rows = [
            (f"{day:%d:%m:%Y}", FILL_VALUE, aot_500_nm, FILL_VALUE, 1)
            for day, aot_500_nm in zip(days, values, strict=True)
        ]
        (tmp_path / f"{site}.lev15").write_text(make_aeronet_text(rows, site), "latin-1")


@pytest.mark.usefixtures("aeronet_files")
def test_manual_page_forecasts_the_next_week_at_the_site(cli):
    namespace = {}
    run_examples(iter_examples(DOCS_DIRECTORY / "one-site.md"), cli, namespace)
    table = pd.read_csv("week.csv", parse_dates=["time"])
    assert table["time"].tolist() == list(pd.date_range("2022-04-01", periods=7))
    np.testing.assert_allclose(table[AOT], 0.4, atol=0.04)
    np.testing.assert_allclose(namespace["week"][AOT], 0.4, atol=0.04)
    assert "of Dakar: Zoë Example" in namespace["week"].attrs["references"]


@pytest.mark.usefixtures("aeronet_files")
def test_ingest_reads_a_downloaded_zip_archive(cli):
    with zipfile.ZipFile("20200101_20221231_Dakar.zip", "w") as archive:
        archive.write("Dakar.lev15", "20200101_20221231_Dakar.lev15")
    assert cli("ingest", "20200101_20221231_Dakar.zip", "-o", "site.nc").status == 0
    with xr.open_dataset("site.nc") as cube:
        assert cube["site"].values.tolist() == ["Dakar"]
        assert float(cube[AOT].mean()) == pytest.approx(0.402, abs=0.005)


def test_date_order_suggested_for_an_ambiguous_table_works(tmp_path, cli):
    path = tmp_path / "aod.csv"
    path.write_text("date,aod\n01/02/2020,0.1\n02/02/2020,0.2\n")
    assert "--date-order dmy for 01 February 2020" in cli("info", path).err
    assert "2020-02-01 to 2020-02-02" in cli("info", path, "--date-order", "dmy").out
