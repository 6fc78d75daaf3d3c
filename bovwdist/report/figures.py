"""Plots of a sweep, as SVG that suits a light or a dark page: the 2012 paper's Figures 3 to 7, or plain bars."""

import io
import threading
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from bovwdist.artifacts.headline import meaning_of_accuracy
from bovwdist.report.papers import paper_of, scored
from bovwdist.report.tables import Row
from bovwdist.store.summary import RunSummary
from bovwdist.text import encodable

_INK = "#7d8590"  # readable on white and on black
_COLOURS = ("#2f81f7", "#e8833a", "#2ea06b", "#d65780", "#9a7be0", "#b8a128", "#35b0c4", "#a8795a", "#8b949e")
_STYLE: dict[Any, Any] = dict.fromkeys(
    ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK
)
_STYLE |= {"svg.fonttype": "none", "text.parse_math": False, "font.size": 10, "legend.frameon": False}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "bovwdist"}
_MOST_BARS = 24
_drawing = threading.Lock()  # Matplotlib's settings are global


class Figure(NamedTuple):
    title: str
    draw: Callable[[Any], None]
    height: float = 3.6

    def svg(self) -> bytes:
        import matplotlib
        import matplotlib.figure

        with _drawing, matplotlib.rc_context(_STYLE):
            canvas, buffer = matplotlib.figure.Figure((7.2, self.height), layout="constrained"), io.BytesIO()
            self.draw(canvas)
            canvas.savefig(
                buffer, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
            )
        return buffer.getvalue()


def figures(summary: RunSummary) -> list[Figure]:
    meaning = meaning_of_accuracy(summary)
    return [figure._replace(title=f"{figure.title} (accuracy is {meaning})") for figure in _figures(summary)]


def _figures(summary: RunSummary) -> list[Figure]:
    if paper_of(summary) == "knn-2012" and (rows := [row for row in scored(summary, "knn") if row["k"] <= 3]):
        return _figures_2012(rows, scored(summary, "knn"))
    rows = sorted(scored(summary, "svm") + scored(summary, "knn"), key=lambda row: -row["accuracy"])[:_MOST_BARS]
    title = "Accuracy of the best variants, with 95% intervals"
    return [Figure(title, partial(_variants, rows), 0.9 + 0.28 * len(rows))] if len(rows) > 1 else []


def _figures_2012(first_three: Sequence[Row], rows: Sequence[Row]) -> list[Figure]:
    mean = "mean accuracy over k = 1, 2, 3"
    small, large = ([row for row in first_three if (row["words"] > 500) == side] for side in (False, True))
    raw, normalised = ([row for row in first_three if row["normalize"] == side] for side in (False, True))
    pearson = [row for row in rows if row["metric"] == "pearson" and row["normalize"]]
    drawings: list[tuple[str, list[Row], Callable[..., None]]] = [
        (f"Figure 3: {mean}, up to 500 words", small, _by_metric),
        (f"Figure 4: {mean}, past 500 words", large, _by_metric),
        (f"Figure 5: {mean}, raw counts", raw, partial(_lines, "words", "metric")),
        (f"Figure 6: {mean}, normalised", normalised, partial(_lines, "words", "metric")),
        ("Figure 7: accuracy of Pearson's measure, normalised", pearson, partial(_lines, "k", "words")),
    ]
    return [Figure(title, partial(draw, own)) for title, own, draw in drawings if own]


def _values(rows: Sequence[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def _mean(rows: Sequence[Row], **wanted: Any) -> float:
    return fmean([row["accuracy"] for row in rows if wanted.items() <= row.items()] or [float("nan")])


def _by_metric(rows: Sequence[Row], canvas: Any) -> None:
    sizes, metrics = _values(rows, "words"), _values(rows, "metric")
    for axes, words in zip(
        canvas.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)[0], sizes, strict=True
    ):
        for normalize, label in ((False, "raw counts"), (True, "normalised")):
            means = [_mean(rows, words=words, metric=metric, normalize=normalize) for metric in metrics]
            places = [index + 0.4 * normalize - 0.2 for index in range(len(metrics))]
            axes.barh(places, means, 0.38, color=_COLOURS[normalize], label=label if words == sizes[0] else None)
        axes.set(
            title=f"{words:,} words", yticks=range(len(metrics)), yticklabels=metrics, ylim=(len(metrics) - 0.4, -0.6)
        )
    canvas.legend(loc="outside lower center", ncols=2)


def _lines(across: str, series: str, rows: Sequence[Row], canvas: Any) -> None:
    axes, steps = canvas.subplots(), sorted(_values(rows, across))
    for index, value in enumerate(_values(rows, series)):
        means = [_mean(rows, **{across: step, series: value}) for step in steps]
        axes.plot(means, marker="os^Dv<>px"[index % 9], markersize=4, color=_COLOURS[index % 9], label=str(value))
    axes.set(xticks=range(len(steps)), xticklabels=[f"{step:,}" for step in steps], xlabel=across, ylabel="accuracy")
    axes.grid(axis="y", color=_INK, alpha=0.2)
    canvas.legend(loc="outside right center", title=series)


def _variants(rows: Sequence[Row], canvas: Any) -> None:
    axes, shares = canvas.subplots(), [row["accuracy"] for row in rows]
    errors = [[abs(row["interval"][side] - row["accuracy"]) for row in rows] for side in (0, 1)]
    axes.barh(range(len(rows)), shares, 0.7, xerr=errors, ecolor=_INK, color=[_COLOURS[row["saved"]] for row in rows])
    names = [encodable(", ".join(map(str, row["settings"].values())))[:60] + " (saved)" * row["saved"] for row in rows]
    axes.set(yticks=range(len(rows)), yticklabels=names, ylim=(len(rows) - 0.4, -0.6), xlabel="accuracy")
