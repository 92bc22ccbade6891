"""The catalog, and users' own product files."""

import os
import subprocess
import sys


def test_user_product_file_describes_a_new_format(cli, tmp_path):
    product_path = tmp_path / "mine.yaml"
    product_path.write_text("cadence: Daily\ntitle:\nscale: 0.01\nfill: 7\nimagery: true\n")
    (tmp_path / "20200105.csv").write_text("10,20,30,7\n10,20,30,7\n")
    assert "Mean AOT:   0.2000" in cli("info", tmp_path, "--product", product_path).out


def test_unknown_field_in_a_product_file_is_reported(cli, tmp_path):
    product_path = tmp_path / "mine.yaml"
    product_path.write_text("cadense: daily\n")
    assert "mine.yaml: not a valid product file (cadense" in cli("catalog", product_path).err


def test_catalog_command_lists_the_products(cli):
    assert "gibs-noaa20" in cli("catalog").out


def test_output_is_utf8_in_any_locale(tmp_path):
    product_path = tmp_path / "mine.yaml"
    product_path.write_text("title: 北京 retrieval", encoding="utf-8")
    command = [sys.executable, "-m", "aerosolcast", "catalog", product_path]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "北京 retrieval" in output.decode()
