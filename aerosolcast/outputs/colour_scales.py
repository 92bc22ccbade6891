"""The colour scales that maps, the report and QGIS styles share. Colours follow ColorBrewer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from aerosolcast.core import layout
from aerosolcast.verification.statistics import TERCILE_EVENTS

# Quantities that can be mapped, but are not variables of a forecast.
SPREAD = "spread"
CATEGORY = "category"
OBSERVED_CATEGORY = "observed_category"

NO_DATA_COLOUR = "#b4bac1"  # A grey that no scale uses.

# The words of a variable's name that select its scale.
_SKILL_WORDS = frozenset({"skill", "rpss"})
_SIGNED_WORDS = frozenset({"bias", "anomaly", "difference"})

# A diverging scale's edges, as fractions of its limit.
_DIVERGING_EDGE_FRACTIONS = (-1, -0.5, -0.25, -0.1, -0.05, 0.05, 0.1, 0.25, 0.5, 1)
# The limit covers this quantile of the magnitudes, so that outliers do not flatten the map.
_DIVERGING_LIMIT_QUANTILE = 0.98


class LegendGroup(NamedTuple):
    """Adjacent colours of a categorical scale: their heading, and a label for each."""

    heading: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class ColourScale:
    """A discrete colour scale.

    Attributes:
        label: The title of the colour bar.
        edges: The boundaries of the classes, in ascending order.
        palette: One hexadecimal RGB colour per class, separated by spaces.
        extend: Which ends are open. Each open end adds a class beyond `edges`.
        is_percent: Whether the values are fractions that are displayed as percentages.
        groups: For a categorical scale, the legend's entries in place of `edges`.
    """

    label: str
    edges: tuple[float, ...]
    palette: str
    extend: Literal["neither", "max", "both"]
    is_percent: bool = False
    groups: tuple[LegendGroup, ...] = ()

    @property
    def colours(self) -> list[str]:
        """The colour of each class, as "#rrggbb"."""
        return [f"#{colour}" for colour in self.palette.split()]

    @property
    def upper_edges(self) -> list[float]:
        """The upper boundary of each class, which is infinite at an open end."""
        finite_edges = self.edges if self.extend == "both" else self.edges[1:]
        return [*finite_edges, np.inf][: len(self.colours)]

    def classify(self, values: np.ndarray) -> np.ndarray:
        """Return each value's index into `colours`, or `len(colours)` for NaN."""
        class_indices = np.digitize(values, self.upper_edges[:-1])
        return np.where(np.isnan(values), len(self.colours), class_indices).astype(np.uint8)

    def format_value(self, value: float) -> str:
        """Return the tick label for `value`, with a typographic minus sign."""
        text = f"{value:.0%}" if self.is_percent else f"{value:.3g}"
        return text.replace("-", "−")


def _build_category_edges(class_count: int) -> tuple[float, ...]:
    """Return edges that put each of the integers 0 to `class_count - 1` in its own class."""
    return tuple(np.arange(class_count + 1) - 0.5)


_AOT_SCALE = ColourScale(
    label="Aerosol optical thickness",
    edges=(0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.5),
    palette="ffffe5 fff8c4 feeba2 fed778 febb47 fe9929 f07818 d85a09 b84203 8e3104 662506 2b0f02",
    extend="max",
)
_ANOMALY_SCALE = ColourScale(
    label="AOT above or below the seasonal normal",
    edges=(-0.2, -0.1, -0.05, -0.02, -0.01, 0.01, 0.02, 0.05, 0.1, 0.2),
    palette="053061 2166ac 4393c3 92c5de d1e5f0 ffffff fddbc7 f4a582 d6604d b2182b 67001f",
    extend="both",
)
_SPREAD_SCALE = ColourScale(
    label="Width of the 90% prediction interval of AOT",
    edges=(0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1),
    palette="f7fcfd e0ecf4 bfd3e6 9ebcda 8c96c6 8c6bb1 88419d 810f7c 4d004b",
    extend="max",
)
_EXCEEDANCE_SCALE = ColourScale(
    label="Probability",
    edges=(0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1),
    palette="fff7f3 fde0dd fcc5c0 fa9fb5 f768a1 ae017e 49006a",
    extend="neither",
    is_percent=True,
)
_TERCILE_PROBABILITY_SCALE = ColourScale(
    label="Tercile probability (the climatological probability is 33%)",
    edges=(0, 0.1, 0.2, 0.27, 0.4, 0.5, 0.6, 0.7, 1),
    palette="5aae61 a6dba0 d9f0d3 ffffff e7d4e8 c2a5cf 9970ab 762a83",
    extend="neither",
    is_percent=True,
)
_CATEGORY_SCALE = ColourScale(
    label="Most likely tercile, with at least this probability",
    edges=_build_category_edges(11),
    palette="08519c 3182bd 6baed6 bdd7e7 fbfaf5 c7e9c0 74c476 fdd0a2 fd8d3c d94801 7f2704",
    extend="neither",
    groups=(
        LegendGroup("Below normal", ("70%", "60%", "50%", "40%")),
        LegendGroup("None", ("",)),
        LegendGroup("Near normal", ("40%", "50%")),
        LegendGroup("Above normal", ("40%", "50%", "60%", "70%")),
    ),
)
_OBSERVED_CATEGORY_SCALE = ColourScale(
    label="Observed tercile",
    edges=_build_category_edges(len(TERCILE_EVENTS)),
    palette="6baed6 c7e9c0 fd8d3c",
    extend="neither",
    groups=tuple(LegendGroup(tercile.capitalize(), ("",)) for tercile in TERCILE_EVENTS),
)
_COVERAGE_SCALE = ColourScale(
    label="Fraction observed",
    edges=(0, 0.1, 0.25, 0.5, 0.75, 0.9, 1),
    palette="f7fcf0 e0f3db ccebc5 a8ddb5 7bccc4 4eb3d3",
    extend="neither",
    is_percent=True,
)
_SKILL_SCALE = ColourScale(
    label="Skill score: the fraction of the baseline’s squared error removed",
    edges=(-0.5, -0.25, -0.1, -0.02, 0.02, 0.1, 0.25, 0.5),
    palette="762a83 9970ab c2a5cf e7d4e8 ffffff d9f0d3 a6dba0 5aae61 1b7837",
    extend="both",
    is_percent=True,
)
RMSE_SCALE = replace(
    _SPREAD_SCALE, label="RMSE", edges=(0, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2)
)

_FIXED_SCALES = {
    **dict.fromkeys((layout.AOT, layout.OBSERVED, *layout.QUANTILE_VARIABLES), _AOT_SCALE),
    **dict.fromkeys((layout.NORMAL, *layout.NORMAL_BOUNDS), _AOT_SCALE),
    **dict.fromkeys((layout.EXCEEDANCE, layout.NORMAL_EXCEEDANCE), _EXCEEDANCE_SCALE),
    **dict.fromkeys(layout.TERCILE_PROBABILITIES, _TERCILE_PROBABILITY_SCALE),
    layout.ANOMALY: _ANOMALY_SCALE,
    layout.COVERAGE: _COVERAGE_SCALE,
    SPREAD: _SPREAD_SCALE,
    CATEGORY: _CATEGORY_SCALE,
    OBSERVED_CATEGORY: _OBSERVED_CATEGORY_SCALE,
}


def choose_colour_scale(name: str, read_values: Callable[[], np.ndarray]) -> ColourScale:
    """Return a known variable's fixed scale, so that maps compare, or one that spans the values.

    The scale of a signed quantity is centred on zero, even if all its values have one sign.

    Args:
        name: The variable's name.
        read_values: Returns the variable's values. It is not called for a fixed scale.
    """
    words = set(name.split("_"))
    if words & _SKILL_WORDS:
        return _SKILL_SCALE
    if name in _FIXED_SCALES:
        return _FIXED_SCALES[name]

    values = read_values()
    finite_values = values[np.isfinite(values)]
    if finite_values.size == 0:
        finite_values = np.zeros(1)
    label = name.replace("_", " ")
    if words & _SIGNED_WORDS or finite_values.min() < 0 < finite_values.max():
        return _build_diverging_scale(label, finite_values)
    return _build_sequential_scale(label, finite_values)


def _build_diverging_scale(label: str, values: np.ndarray) -> ColourScale:
    limit = _round_up(np.quantile(np.abs(values), _DIVERGING_LIMIT_QUANTILE))
    edges = np.array(_DIVERGING_EDGE_FRACTIONS) * limit
    return replace(_ANOMALY_SCALE, label=label, edges=tuple(edges.tolist()))


def _build_sequential_scale(label: str, values: np.ndarray) -> ColourScale:
    minimum, maximum = values.min(), values.max()
    if maximum == minimum:  # The edges must increase.
        maximum = minimum + 1
    edges = np.linspace(minimum, maximum, len(_SPREAD_SCALE.colours) + 1)
    return replace(_SPREAD_SCALE, label=label, edges=tuple(edges.tolist()), extend="neither")


def _round_up(magnitude: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten. Zero gives 1."""
    power = 10 ** np.floor(np.log10(magnitude or 1))
    candidates = (factor * power for factor in (1, 2, 5, 10))
    return float(next(candidate for candidate in candidates if candidate >= magnitude))
