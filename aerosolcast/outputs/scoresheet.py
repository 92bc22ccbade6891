"""The scores from `evaluate` and `verify`, as text for the command line."""

from collections.abc import Iterable, Iterator

import pandas as pd
import xarray as xr

from aerosolcast.core import layout
from aerosolcast.core.messages import Option, OptionStyle
from aerosolcast.outputs.captions import format_count
from aerosolcast.outputs.score_tables import (
    RELIABILITY_PREFIX,
    drop_rows_without_pairs,
    flatten_scores,
    select_scores_by_place,
    select_scores_by_season,
    select_scores_with_prefix,
)
from aerosolcast.verification.scorecard import MODEL_PREFIX

_MAX_PRINTED_ROWS = 25  # Of a table by season or by place.
_HALF_BIN_WIDTH = 0.05  # Of the reliability table's probability bins.

# The column headings of each table, by variable name and in order.
_SCORE_HEADINGS = {
    "pairs": "pairs",
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "bias",
    "anomaly_correlation": "anom.corr",
    "pinball_loss": "pinball",
    "coverage_90": "90% coverage",
    "within_envelope": "envelope",
    "ranked_probability_skill_score": "RPSS",
}
_FRAME_SCORE_HEADINGS = {"cosine_similarity": "CS", "euclidean_distance": "EUCD"}
_BASELINE_HEADINGS = {
    "baseline_pairs": "pairs",
    "baseline_rmse": "baseline RMSE",
    "baseline_pinball_loss": "baseline pinball",
}
_SKILL_HEADINGS = {"skill": "skill score", "skill_low": "95% CI from", "skill_high": "to"}
_MODEL_HEADINGS = {
    "pairs": "pairs",
    "rmse": "RMSE",
    "rmse_low": "95% CI from",
    "rmse_high": "to",
    **_SCORE_HEADINGS,
}
_SATELLITE_HEADINGS = {
    "satellite_pairs": "pairs",
    "satellite_bias": "satellite bias",
    "bias_vs_satellite": "bias vs satellite",
    "satellite_rmse": "satellite RMSE",
    "rmse_vs_satellite": "RMSE vs satellite",
}
_EVENT_HEADINGS = {
    "event_pairs": "pairs",
    "brier_score": "Brier",
    "brier_skill_score": "Brier skill",
}


def format_scores(result: xr.Dataset) -> str:
    """Return the result of `evaluate` or `verify` as paragraphs and aligned tables."""
    preamble = "\n".join(_iter_preamble_lines(result))
    result = result.isel(lead=result["pairs"].values > 0)
    first_lead = result.isel(lead=[0])
    paragraphs = [
        preamble,
        _format_variables(result, _SCORE_HEADINGS | _FRAME_SCORE_HEADINGS, ["lead"]),
        *_iter_comparison_paragraphs(result),
        *_iter_satellite_paragraphs(result),
        *_iter_breakdown_paragraphs(first_lead),
        *_iter_probability_paragraphs(first_lead.isel(lead=0)),
    ]
    return "\n\n".join(paragraphs)


def _iter_preamble_lines(result: xr.Dataset) -> Iterator[str]:
    """Yield what was scored, over which period and against which observations."""
    attrs = result.attrs
    yield _describe_model_and_data(result)
    if "quantity" in attrs:
        yield f"Quantity: {attrs['quantity']}."

    period_line = f"Period: {attrs['metrics_period']}"
    period_line += f", {attrs['sample']}." if "sample" in attrs else "."
    if "span" in attrs:
        period_line += f" Each step is the mean of {attrs['span']} periods."
    yield period_line

    if "against" in attrs:
        min_days = format_count(int(attrs["min_days"]), "day")
        space = layout.get_space(result)
        yield f"Against: {attrs['against']}; {space}. A step needs {min_days} with a value."
    if "within_envelope" in result:
        yield "Pairs are not weighted. The envelope is ±(0.05 + 15% of the observation)."
    unobserved_leads = result["lead"].values[result["pairs"].values == 0].tolist()
    if unobserved_leads:
        yield f"Nothing is observed yet for lead {', '.join(map(str, unobserved_leads))}."


def _describe_model_and_data(result: xr.Dataset) -> str:
    attrs = result.attrs
    model_name = result["model"].values[0] if "model" in result.dims else attrs["model"]
    sentences = [f"Model: {model_name}."]
    if data_name := attrs.get("metrics_data") or attrs.get("source"):
        sentences.append(f"Data: {data_name}.")
    if "forecasts" in attrs:
        sentences.append(f"Forecasts: {attrs['forecasts']}.")
    if layout.is_simulated(attrs):
        sentences.append("The data are simulated.")
    return " ".join(sentences)


def _iter_comparison_paragraphs(result: xr.Dataset) -> Iterator[str]:
    """Yield the skill against each baseline, and each model's scores if there are several."""
    yield "Against the baselines. The skill score is the fraction of their squared error removed."
    yield _format_variables(
        result,
        _BASELINE_HEADINGS | _SKILL_HEADINGS,
        ["lead", "baseline"],
        percent_columns=_SKILL_HEADINGS.values(),
    )
    if "model" in result.dims:
        yield "Each model. The table above shows whether the first is significantly better."
        model_scores = select_scores_with_prefix(result, MODEL_PREFIX)
        yield _format_variables(model_scores, _MODEL_HEADINGS, ["lead", "model"])


def _iter_satellite_paragraphs(result: xr.Dataset) -> Iterator[str]:
    """For scores against stations, yield the satellite's part of the error, or how to get it."""
    if "satellite_pairs" in result:
        yield (
            "The error in two parts: the satellite's against the stations, "
            "and the forecast's against the satellite."
        )
        yield _format_variables(result, _SATELLITE_HEADINGS, ["lead"])
    elif "within_envelope" in result and "against" in result.attrs:
        flag = Option("satellite").render(OptionStyle.FLAG)
        yield (
            "These errors include any bias of the forecast's source against the stations. "
            f"Give that record as {flag} to separate it."
        )


def _iter_breakdown_paragraphs(first_lead: xr.Dataset) -> Iterator[str]:
    """Yield the scores by season and by place, for a result that has a `lead` axis of size 1."""
    reference = "normal" if "normal" in first_lead["baseline"] else "climatology"
    skill_heading = f"vs {reference}"
    headings = {
        **_SCORE_HEADINGS,
        f"skill_vs_{reference}": skill_heading,
        "satellite_bias": "sat. bias",
    }
    groups = {
        "season": select_scores_by_season(first_lead),
        "place": select_scores_by_place(first_lead),
    }
    for group_name, scores in groups.items():
        table = flatten_scores(scores).rename(columns={layout.SITE: "place"})
        if len(table) <= 1:
            continue
        title = f"By {group_name}, at lead {first_lead['lead'].item()}."
        if len(table) > _MAX_PRINTED_ROWS:
            title += f" The first {_MAX_PRINTED_ROWS} of {len(table)}: -o scores.csv has all."
        yield title
        columns = [group_name, *(name for name in headings if name in table)]
        table = table[columns].rename(columns=headings).head(_MAX_PRINTED_ROWS)
        yield _format_table(table, percent_columns=[skill_heading])


def _iter_probability_paragraphs(scores: xr.Dataset) -> Iterator[str]:
    """Yield the Brier scores and the reliability table of one lead's `scores`."""
    if "event" in scores.dims and scores["event_pairs"].sum() > 0:
        yield (
            f"Probabilities, at lead {scores['lead'].item()}. "
            "Brier skill is against the climatological probability."
        )
        yield _format_variables(scores, _EVENT_HEADINGS, ["event"], percent_columns=["Brier skill"])
        yield "Reliability: the mean forecast probability, the observed frequency, and the pairs."
        yield _format_reliability(scores)
    if "ranked_probability_skill_score" not in scores:
        yield "These forecasts have no tercile probabilities to score."


def _format_reliability(scores: xr.Dataset) -> str:
    """Return a table with a row per probability bin and a column per event."""
    bin_labels = [
        f"{centre - _HALF_BIN_WIDTH:.1f}-{centre + _HALF_BIN_WIDTH:.1f}"
        for centre in scores["bin"].values
    ]
    columns = {"probability": bin_labels}
    for event in scores["event"].values.tolist():
        reliability = select_scores_with_prefix(scores.sel(event=event), RELIABILITY_PREFIX)
        cells = map(
            _format_reliability_cell,
            reliability["chance"].values,
            reliability["frequency"].values,
            reliability["pairs"].values,
            strict=True,
        )
        columns[event] = list(cells)
    return pd.DataFrame(columns).to_string(index=False)


def _format_reliability_cell(probability: float, frequency: float, pair_count: float) -> str:
    if pair_count > 0:
        count_label = f"({pair_count:.0f})"
        return f"{probability:.2f} {frequency:.2f} {count_label:>9}"
    return "-"


def _format_variables(
    scores: xr.Dataset,
    headings: dict[str, str],
    row_dims: list[str],
    percent_columns: Iterable[str] = (),
) -> str:
    """Return a table of the variables in `headings` that `scores` has.

    Args:
        scores: The scores.
        headings: Column headings by variable name. One heading must be "pairs".
        row_dims: The dimensions whose labels make up the rows.
        percent_columns: The headings of the columns to show as signed percentages.
    """
    names = [name for name in headings if name in scores]
    table = scores[names].reset_coords(drop=True).to_dataframe(row_dims).rename(columns=headings)
    return _format_table(drop_rows_without_pairs(table).reset_index(), percent_columns)


def _format_table(table: pd.DataFrame, percent_columns: Iterable[str]) -> str:
    """Return `table` as aligned text, without its empty columns."""
    formatters = dict.fromkeys(percent_columns, "{:+.1%}".format)
    return table.dropna(axis="columns", how="all").to_string(
        index=False, float_format="{:.5f}".format, formatters=formatters, na_rep="-"
    )
