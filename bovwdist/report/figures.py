"""Plots of a sweep, as SVG that suits a light or a dark page: the 2012 paper's Figures 3 to 7, or plain bars."""

import io
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from bovwdist.artifacts.headline import meaning_of_accuracy
from bovwdist.report.papers import accuracy_of, matching, paper_of, scored
from bovwdist.store.summary import ResultRow, RunSummary
from bovwdist.text import encodable

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_Setting = Literal["words", "metric", "k"]

_INK = "#7d8590"  # readable on white and on black
_BLUE = "#2f81f7"
_ORANGE = "#e8833a"
_LINE_COLOURS = (_BLUE, _ORANGE, "#2ea06b", "#d65780", "#9a7be0", "#b8a128", "#35b0c4", "#a8795a", "#8b949e")
_LINE_MARKERS = "os^Dv<>px"
_STYLE: dict[Any, Any] = {
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10,
    "text.parse_math": False,  # a setting may hold a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "bovwdist",  # the same figure gives the same bytes
}
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Type", "Format"))
_WIDTH_INCHES = 7.2
_MOST_BARS = 24
_LONGEST_BAR_NAME = 60
_drawing = threading.Lock()  # Matplotlib's settings are global


class Figure(NamedTuple):
    """A plot that is drawn only when its SVG is asked for."""

    title: str
    draw: Callable[["Canvas"], None]
    height: float = 3.6  # inches

    def svg(self) -> bytes:
        """Draw it."""
        import matplotlib
        import matplotlib.figure

        buffer = io.BytesIO()
        with _drawing, matplotlib.rc_context(_STYLE):
            canvas = matplotlib.figure.Figure((_WIDTH_INCHES, self.height), layout="constrained")
            self.draw(canvas)
            canvas.savefig(buffer, format="svg", transparent=True, metadata=_NO_METADATA)
        return buffer.getvalue()


def figures(summary: RunSummary) -> list[Figure]:
    """Return the plots of a run. A run of one variant has none, unless it follows the 2012 paper."""
    rows = scored(summary)
    knn_rows = matching(rows, classifier="knn")
    if paper_of(summary) == "knn-2012" and any(row["k"] <= 3 for row in knn_rows):
        plots = _figures_2012(knn_rows)
    elif len(rows) > 1:
        plots = [_figure_of_best_variants(rows)]
    else:
        return []
    meaning = meaning_of_accuracy(summary)
    return [plot._replace(title=f"{plot.title} (accuracy is {meaning})") for plot in plots]


def _figure_of_best_variants(rows: Sequence[ResultRow]) -> Figure:
    best = sorted(rows, key=accuracy_of, reverse=True)[:_MOST_BARS]
    title = "Accuracy of the best variants, with 95% intervals"
    return Figure(title, partial(_draw_variants, best), height=0.9 + 0.28 * len(best))


def _figures_2012(knn_rows: Sequence[ResultRow]) -> list[Figure]:
    up_to_3 = [row for row in knn_rows if row["k"] <= 3]
    few_words = [row for row in up_to_3 if row["words"] <= 500]
    many_words = [row for row in up_to_3 if row["words"] > 500]
    raw = matching(up_to_3, normalize=False)
    normalised = matching(up_to_3, normalize=True)
    pearson = matching(knn_rows, metric="pearson", normalize=True)

    mean = "mean accuracy over k = 1, 2, 3"
    plots: list[tuple[str, list[ResultRow], Callable[..., None]]] = [
        (f"Figure 3: {mean}, up to 500 words", few_words, _draw_bars_by_metric),
        (f"Figure 4: {mean}, past 500 words", many_words, _draw_bars_by_metric),
        (f"Figure 5: {mean}, raw counts", raw, partial(_draw_lines, x="words", series="metric")),
        (f"Figure 6: {mean}, normalised", normalised, partial(_draw_lines, x="words", series="metric")),
        ("Figure 7: accuracy of Pearson's measure, normalised", pearson, partial(_draw_lines, x="k", series="words")),
    ]
    return [Figure(title, partial(draw, rows)) for title, rows, draw in plots if rows]


def _distinct(rows: Sequence[ResultRow], setting: _Setting) -> list[Any]:
    return list(dict.fromkeys(row[setting] for row in rows))


def _mean_accuracy(rows: Sequence[ResultRow], **wanted: object) -> float:
    """NaN if no row matches, which Matplotlib leaves as a gap."""
    accuracies = [accuracy_of(row) for row in matching(rows, **wanted)]
    return fmean(accuracies) if accuracies else math.nan


def _top_down_limits(bars: int) -> tuple[float, float]:
    """Return the limits of a y axis that has the first bar at its top."""
    return bars - 0.4, -0.6


def _draw_bars_by_metric(rows: Sequence[ResultRow], canvas: "Canvas") -> None:
    """Draw a panel for each number of words, with two bars for each metric."""
    word_counts = _distinct(rows, "words")
    metrics = _distinct(rows, "metric")
    [panels] = canvas.subplots(1, len(word_counts), sharex=True, sharey=True, squeeze=False)
    for axes, words in zip(panels, word_counts, strict=True):
        is_first_panel = words == word_counts[0]  # only its bars go in the legend
        for normalize, label, colour, offset in (
            (False, "raw counts", _BLUE, -0.2),
            (True, "normalised", _ORANGE, 0.2),
        ):
            means = [_mean_accuracy(rows, words=words, metric=metric, normalize=normalize) for metric in metrics]
            positions = [index + offset for index in range(len(metrics))]
            axes.barh(positions, means, height=0.38, color=colour, label=label if is_first_panel else None)
        axes.set_title(f"{words:,} words")
        axes.set(yticks=range(len(metrics)), yticklabels=metrics, ylim=_top_down_limits(len(metrics)))
    canvas.legend(loc="outside lower center", ncols=2)


def _draw_lines(rows: Sequence[ResultRow], canvas: "Canvas", x: _Setting, series: _Setting) -> None:
    """Accuracy against the setting `x`, with a line for each value of the setting `series`."""
    axes = canvas.subplots()
    x_values = sorted(_distinct(rows, x))
    styles = itertools.cycle(zip(_LINE_COLOURS, _LINE_MARKERS, strict=True))
    for series_value, (colour, marker) in zip(_distinct(rows, series), styles, strict=False):
        means = [_mean_accuracy(rows, **{x: x_value, series: series_value}) for x_value in x_values]
        axes.plot(means, marker=marker, markersize=4, color=colour, label=str(series_value))
    tick_labels = [f"{x_value:,}" for x_value in x_values]
    axes.set(xticks=range(len(x_values)), xticklabels=tick_labels, xlabel=x, ylabel="accuracy")
    axes.grid(axis="y", color=_INK, alpha=0.2)
    canvas.legend(loc="outside right center", title=series)


def _draw_variants(rows: Sequence[ResultRow], canvas: "Canvas") -> None:
    """Draw a bar for each variant, with its interval."""
    accuracies = [accuracy_of(row) for row in rows]
    errors_below = [abs(accuracy_of(row) - row["interval"][0]) for row in rows]
    errors_above = [abs(row["interval"][1] - accuracy_of(row)) for row in rows]
    colours = [_ORANGE if row["saved"] else _BLUE for row in rows]
    names = [_bar_name(row) for row in rows]

    axes = canvas.subplots()
    axes.barh(range(len(rows)), accuracies, height=0.7, xerr=[errors_below, errors_above], ecolor=_INK, color=colours)
    axes.set(yticks=range(len(rows)), yticklabels=names, ylim=_top_down_limits(len(rows)), xlabel="accuracy")


def _bar_name(row: ResultRow) -> str:
    swept_values = ", ".join(map(str, row["settings"].values()))
    name = encodable(swept_values)[:_LONGEST_BAR_NAME]
    return f"{name} (saved)" if row["saved"] else name
