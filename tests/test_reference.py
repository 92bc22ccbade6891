"""The Python reference follows the docstrings, and the citation follows the version."""

import runpy
from pathlib import Path

import yaml

import aerosolcast

REPOSITORY_ROOT = Path(__file__).parents[1]


def test_python_reference_matches_the_docstrings():
    make_api = runpy.run_path(str(REPOSITORY_ROOT / "docs" / "make_api.py"))
    stored_text = make_api["API_PAGE"].read_text(encoding="utf-8")
    assert stored_text == make_api["build_reference"](), "Run `python docs/make_api.py`."


def test_citation_names_the_current_version():
    citation = yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert citation["version"] == aerosolcast.__version__
