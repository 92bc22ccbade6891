"""The scores from `evaluate` and `verify`, rearranged as a table and as a JSON record.

A `result` holds scores on `lead`, and some also on `season`, `site`, `model` or `bin`. The
`select_` functions each return one such group, under the plain names of its scores.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from aerosolcast.core.layout import SITE
from aerosolcast.verification.scorecard import (
    MAP_SUFFIX,
    MODEL_PREFIX,
    SEASON_SUFFIX,
    SKILL_MAP_PREFIX,
)

RELIABILITY_PREFIX = "reliability_"

# A score on one of these dimensions becomes one column per label.
_COLUMN_DIMS = ("baseline", "level", "event")
_KEY_COLUMNS = ["lead", "season", "place"]
_POOLED_LABEL = "all"  # The season or place of a row that pools them all.
_REQUIRED_RECORD_KEYS = ("rmse", "mae", "bias", "coverage_90", "pairs")  # Null if undefined.


def select_scores_by_lead(result: xr.Dataset) -> xr.Dataset:
    """Return the scores that pool all seasons and places."""
    allowed_dims = {"lead", *_COLUMN_DIMS}
    names = [str(name) for name, score in result.items() if set(score.dims) <= allowed_dims]
    return _select_and_rename(result, {name: name for name in names})


def select_scores_by_season(result: xr.Dataset) -> xr.Dataset:
    """Return the scores on (lead, season)."""
    names = [str(name) for name, score in result.items() if "season" in score.dims]
    return _select_and_rename(result, {name: name.removesuffix(SEASON_SUFFIX) for name in names})


def select_scores_by_place(result: xr.Dataset) -> xr.Dataset:
    """Return the scores on (lead, site). A grid has none."""
    names = [str(name) for name, score in result.items() if score.dims == ("lead", SITE)]
    new_names = {
        name: name.replace(SKILL_MAP_PREFIX, "skill_vs_").removesuffix(MAP_SUFFIX) for name in names
    }
    return _select_and_rename(result, new_names)


def select_scores_with_prefix(result: xr.Dataset, prefix: str) -> xr.Dataset:
    """Return the scores whose names start with `prefix`, without it."""
    names = [str(name) for name in result if str(name).startswith(prefix)]
    return _select_and_rename(result, {name: name.removeprefix(prefix) for name in names})


def build_scores_table(result: xr.Dataset) -> pd.DataFrame:
    """Return a row per lead, then a row per lead and season, then a row per lead and site."""
    groups = [
        select_scores_by_lead(result),
        select_scores_by_season(result),
        select_scores_by_place(result),
    ]
    group_tables = [flatten_scores(group) for group in groups]
    table = pd.concat([group_table for group_table in group_tables if len(group_table)])
    table = table.rename(columns={SITE: "place"})
    keys = table.reindex(columns=_KEY_COLUMNS).astype(object).fillna(_POOLED_LABEL)
    values = table.drop(columns=_KEY_COLUMNS, errors="ignore")
    return pd.concat([keys, values], axis=1)


def flatten_scores(scores: xr.Dataset) -> pd.DataFrame:
    """Return one group of scores as a table, without the rows that have no pairs.

    A score by baseline, level or event gets a column per label, such as `skill_vs_persistence`.
    """
    if not scores.data_vars:
        return pd.DataFrame()
    columns = {}
    for name, score in scores.items():
        column_dim = next((dim for dim in _COLUMN_DIMS if dim in score.dims), None)
        if column_dim is None:
            columns[str(name)] = score
            continue
        separator = "_vs_" if str(name).startswith("skill") else "_"
        for label in score[column_dim].values.tolist():
            suffix = str(label).replace(" ", "_")
            columns[f"{name}{separator}{suffix}"] = score.sel({column_dim: label}, drop=True)
    row_dims = [str(dim) for dim in scores["pairs"].dims]
    table = xr.Dataset(columns).to_dataframe(row_dims).reset_index()
    return drop_rows_without_pairs(table)


def drop_rows_without_pairs(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have any forecast-observation pair, with the count as an integer."""
    return table[table["pairs"] > 0].astype({"pairs": int})


def build_scores_record(result: xr.Dataset) -> dict[str, Any]:
    """Return the scores as JSON-serialisable values.

    The top level has the attributes, which hold the first lead's scores. `leads` has all scores.
    """
    record = {name: np.asarray(value).tolist() for name, value in result.attrs.items()}
    for name in _REQUIRED_RECORD_KEYS:
        record.setdefault(name, None)
    if "sample" in record:
        record["in_sample"] = record["sample"] == "in sample"

    pooled_scores = select_scores_by_lead(result)
    groups = {  # By key in the record: the dimension that labels the entries, and the scores.
        "seasons": ("season", select_scores_by_season(result)),
        "places": (SITE, select_scores_by_place(result)),
        "models": ("model", select_scores_with_prefix(result, MODEL_PREFIX)),
        "reliability": ("event", select_scores_with_prefix(result, RELIABILITY_PREFIX)),
    }
    lead_records = []
    for lead in result["lead"].values.tolist():
        lead_record = {"lead": lead} | _serialize_scores(pooled_scores.sel(lead=lead))
        for key, (dim, scores) in groups.items():
            if scores.data_vars:
                lead_record[key] = _serialize_scores_along(scores.sel(lead=lead), dim)
        lead_records.append(lead_record)
    return {**record, "leads": lead_records}


def _select_and_rename(result: xr.Dataset, new_names: Mapping[str, str]) -> xr.Dataset:
    return result[list(new_names)].reset_coords(drop=True).rename(new_names)


def _serialize_scores(scores: xr.Dataset) -> dict[str, Any]:
    """Return `{score: value}`, where a score with dimensions is nested by their labels."""
    labels = _get_labels(scores)
    return {
        str(name): _serialize_array(score.values, score.dims, labels)
        for name, score in scores.items()
    }


def _serialize_scores_along(scores: xr.Dataset, dim: str) -> dict[str, Any]:
    """Return `{label: {score: value}}` for each label of `dim`."""
    labels = _get_labels(scores)
    # Indexing NumPy arrays is far quicker than `isel`, and there may be thousands of sites.
    variables = {str(name): score.variable.transpose(dim, ...) for name, score in scores.items()}
    return {
        label: {
            name: _serialize_array(variable.values[index], variable.dims[1:], labels)
            for name, variable in variables.items()
        }
        for index, label in enumerate(labels[dim])
    }


def _get_labels(scores: xr.Dataset) -> dict[Hashable, list[str]]:
    return {dim: [str(label) for label in scores[dim].values.tolist()] for dim in scores.dims}


def _serialize_array(
    values: np.ndarray, dims: tuple[Hashable, ...], labels: Mapping[Hashable, list[str]]
) -> Any:
    """Return dictionaries nested by the labels of `dims`, with None for a non-finite value."""
    if not dims:
        return values.item() if np.isfinite(values) else None
    return {
        label: _serialize_array(subarray, dims[1:], labels)
        for label, subarray in zip(labels[dims[0]], values, strict=True)
    }
