"""The paper's tables from a study's scores, with its published values alongside."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import kruskal

from aerosolcast.workflows.studies.cross_validation import SPLIT_NAMES, SUBSET_NAMES

REFERENCE_MODEL = "paper-reference"
ATTENTION_MODEL = "paper-attention"
ABLATION_MODEL = "paper-ablation"
PAPER_MODELS = (REFERENCE_MODEL, ATTENTION_MODEL, ABLATION_MODEL)
IMAGE_METRICS = ["cs", "rmse", "eucd"]

_COMPARED_MODELS = (
    (ATTENTION_MODEL, REFERENCE_MODEL),
    (ABLATION_MODEL, REFERENCE_MODEL),
    (ATTENTION_MODEL, ABLATION_MODEL),
)
_COMPARISON_KEYS = ["model", "against", "subset", "metric"]
_TABLE_TITLES = {
    REFERENCE_MODEL: "Table I: the reference",
    ATTENTION_MODEL: "Table II: with attention",
    ABLATION_MODEL: "Table IV: attention removed",
}
_SIGNIFICANCE_LEVEL = 0.05

# Ramadani et al., Tables I, II and IV, on the test subset. There is a row for each of SPLIT_NAMES,
# with CS, RMSE and EUCD for each of PAPER_MODELS.
_PUBLISHED_VALUES = (
    (0.9975, 0.0665, 23.0200, 0.9978, 0.0624, 21.5246, 0.9979, 0.0617, 21.2680),
    (0.9976, 0.0660, 22.9765, 0.9979, 0.0613, 21.2229, 0.9979, 0.0610, 21.1572),
    (0.9975, 0.0668, 23.1850, 0.9979, 0.0615, 21.1876, 0.9979, 0.0611, 21.0578),
    (0.9976, 0.0656, 22.8610, 0.9979, 0.0624, 21.6773, 0.9980, 0.0597, 20.7411),
    (0.9974, 0.0680, 23.5864, 0.9978, 0.0633, 21.7486, 0.9979, 0.0622, 21.3959),
    (0.9976, 0.0667, 23.0897, 0.9977, 0.0645, 22.2383, 0.9979, 0.0622, 21.3617),
)
PUBLISHED_RESULTS = pd.DataFrame(
    np.reshape(_PUBLISHED_VALUES, (-1, len(IMAGE_METRICS))),
    index=pd.MultiIndex.from_product(
        [SPLIT_NAMES, PAPER_MODELS, ["test"]], names=["split", "model", "subset"]
    ),
    columns=IMAGE_METRICS,
).reset_index()


def compare_models(results: pd.DataFrame) -> pd.DataFrame:
    """Return the paper's Table III: a row for each pair of models, subset and metric.

    Args:
        results: The image scores, with a row for each model, split and subset.
    """
    scores = results.set_index(["model", "subset"]).sort_index()
    subsets = results["subset"].unique()
    rows = []
    for (model, reference), subset, metric in product(_COMPARED_MODELS, subsets, IMAGE_METRICS):
        model_scores = scores.loc[(model, subset), metric]
        reference_scores = scores.loc[(reference, subset), metric]
        keys = {"model": model, "against": reference, "subset": subset, "metric": metric}
        rows.append(keys | _compare_scores(model_scores, reference_scores))
    return pd.DataFrame(rows)


def _compare_scores(scores: pd.Series, reference_scores: pd.Series) -> dict[str, float]:
    """Compare two models' scores over the splits. RSD is the relative standard deviation."""
    rsd_percent = 100 * scores.std() / scores.mean()
    reference_rsd_percent = 100 * reference_scores.std() / reference_scores.mean()
    if len({*scores, *reference_scores}) == 1:  # The test is undefined if all values are equal.
        statistic, p_value = 0.0, 1.0
    else:
        statistic, p_value = kruskal(scores, reference_scores)
    return {
        "mean": scores.mean(),
        "rsd_percent": rsd_percent,
        "difference_percent": 100 * (scores.mean() / reference_scores.mean() - 1),
        "difference_sd_percent": np.hypot(rsd_percent, reference_rsd_percent),
        "kruskal_h": statistic,
        "kruskal_p": p_value,
    }


def describe_attention_effect(results: pd.DataFrame) -> str:
    """Return a sentence on whether attention lowered the RMSE of the test subsets."""
    comparison = compare_models(results).set_index(_COMPARISON_KEYS)
    change_percent, p_value = comparison.loc[
        (ATTENTION_MODEL, ABLATION_MODEL, "test", "rmse"), ["difference_percent", "kruskal_p"]
    ]
    if p_value >= _SIGNIFICANCE_LEVEL:
        outcome = "made no significant difference" if change_percent < 0 else "did not help"
    else:
        outcome = "helped" if change_percent < 0 else "did harm"
    rmse = _select_subset(results, "test").pivot(index="split", columns="model", values="rmse")
    improved_count = (rmse[ATTENTION_MODEL] < rmse[ABLATION_MODEL]).sum()
    return (
        f"Attention {outcome}: with it the mean test RMSE changes by {change_percent:+.1f}%, and "
        f"is lower on {improved_count} of {len(rmse)} splits (Kruskal-Wallis p = {p_value:.2g})."
    )


@dataclass(frozen=True)
class ReproductionResult:
    """The result of `reproduce`.

    Attributes:
        results: The table in results.csv: a row for each model or baseline, split and subset.
        aot: The table in aot.csv: a row for each forecaster, scored by `evaluate`.
        data_description: The input and its dates.
        is_quick: Whether this was a quick run.
    """

    results: pd.DataFrame
    aot: pd.DataFrame
    data_description: str
    is_quick: bool

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """Table III, with the differences that the paper's own test columns give."""
        published = compare_models(PUBLISHED_RESULTS).set_index(_COMPARISON_KEYS)
        published_differences = published["difference_percent"].rename("paper_difference_percent")
        return compare_models(self.results).join(published_differences, on=_COMPARISON_KEYS)

    def summary(self) -> str:
        """Return the text that the command prints."""
        return "\n\n".join([*self._list_caveats(), *self._list_conclusions()]) + "\n"

    def format_report(self) -> str:
        """Return the Markdown of report.md."""
        paragraphs = [
            "# The paper's study (quick run)" if self.is_quick else "# The paper's study",
            *self._list_caveats(),
            *self._list_conclusions(),
            "The columns marked `paper` are the test scores of Ramadani et al., from 1,041 global "
            "NEO frames of 144×288. Scores depend on the data, and EUCD grows with the square root "
            "of the cell count, so compare the differences between models, not the levels.",
        ]
        for model, title in _TABLE_TITLES.items():
            paragraphs += [f"## {title}", _format_markdown_table(self._tabulate_model(model))]
        paragraphs += [
            "## Table III: comparison",
            "Means over the splits, with relative standard deviations (rsd). The splits share "
            "data, so the p-values are optimistic.",
            _format_markdown_table(self.comparison),
        ]
        return "\n\n".join(paragraphs) + "\n"

    def _list_caveats(self) -> list[str]:
        caveats = [f"Data: {self.data_description}."]
        if self.is_quick:
            caveats.append(
                "QUICK RUN: a few epochs on a coarse grid. It shows the procedure, and its scores "
                "are no evidence about the models."
            )
        test_rows = _select_subset(self.results, "test")
        fits = test_rows[test_rows["model"].isin(PAPER_MODELS)]
        unconverged_count = (~fits["converged"]).sum()
        if unconverged_count:
            caveats.append(
                f"{unconverged_count} of {len(fits)} fits reached the epoch limit before they "
                "converged."
            )
        return caveats

    def _list_conclusions(self) -> list[str]:
        test_rows = _select_subset(self.results, "test")
        means = test_rows.groupby("model", sort=False)[[*IMAGE_METRICS, "aot_rmse"]].mean()
        published_means = PUBLISHED_RESULTS.groupby("model")[IMAGE_METRICS].mean()
        return [
            "## Test subsets, mean of the splits",
            _format_markdown_table(means.join(published_means.add_prefix("paper_")).reset_index()),
            f"This run: {describe_attention_effect(self.results)}",
            f"The paper's figures: {describe_attention_effect(PUBLISHED_RESULTS)}",
            f"## Physical AOT, one step ahead, out of sample: {self.aot['period'].iloc[0]}",
            _format_markdown_table(self.aot.drop(columns="period")),
        ]

    def _tabulate_model(self, model: str) -> pd.DataFrame:
        """Return a row for each split, with the scores of each subset and the published ones."""
        tables = {subset: _select_subset(self.results, subset) for subset in SUBSET_NAMES}
        tables["paper"] = PUBLISHED_RESULTS
        column_groups = []
        for prefix, table in tables.items():
            model_rows = table[table["model"] == model].set_index("split")
            column_groups.append(model_rows[IMAGE_METRICS].add_prefix(f"{prefix}_"))
        return pd.concat(column_groups, axis=1).reset_index()


def _select_subset(results: pd.DataFrame, subset: str) -> pd.DataFrame:
    return results[results["subset"] == subset]


def _format_markdown_table(table: pd.DataFrame) -> str:
    """Return `table` as Markdown, padded so that it also aligns as plain text."""
    columns = []
    for name in table:
        heading = name.replace("_percent", " %").replace("_", " ")
        cells = [heading, "---", *(_format_cell(name, value) for value in table[name])]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) for cell in cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _format_cell(column_name: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return ""
    if "skill" in column_name:
        return f"{value:+.1%}"
    if "percent" in column_name:
        return f"{value:.2f}"
    return f"{value:.4f}"
