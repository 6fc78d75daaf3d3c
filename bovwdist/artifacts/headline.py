"""The one accuracy that stands for a run, and what kind of accuracy it is."""

from typing import NamedTuple, cast

from bovwdist.evaluation.scores import Scores
from bovwdist.store.summary import HeadlineRow, ResultRow, RunSummary
from bovwdist.text import counted, percent

_AVERAGES = {"per-class": "the mean of the classes' recalls", "per-image": "the share of all images"}


class Headline(NamedTuple):
    accuracy: float
    interval: list[float]
    tested: int
    average: str  # per-class or per-image
    selection: str  # how a sweep's variant was chosen: none, validation, nested, or else seen

    @property
    def meaning(self) -> str:
        return _AVERAGES[self.average]

    @property
    def detail(self) -> str:
        caveats = {"nested": ", by nested selection", "seen": ", picked on this very score, which flatters it"}
        interval = " to ".join(map(percent, self.interval))
        return f"{self.meaning}; {interval}, on {counted(self.tested, 'image')}{caveats.get(self.selection, '')}"


def saved_row(summary: RunSummary) -> ResultRow:
    return next((row for row in summary["results"] if row["saved"]), ResultRow())


def headline(summary: RunSummary) -> Headline | None:
    """A figure that choosing among the variants has not seen, wherever the run has one."""
    saved, nested = saved_row(summary), summary.get("nested")
    if saved.get("accuracy") is None:
        return None
    if len(summary["results"]) == 1:
        selection = "none"
    else:
        selection = "nested" if nested else "validation" if "validation" in saved else "seen"
    scores = nested or cast(Scores, saved)
    return Headline(scores["accuracy"], scores["interval"], scores["tested"], average_of(summary, saved), selection)


def headline_row(summary: RunSummary) -> HeadlineRow | None:
    return cast(HeadlineRow, found._asdict()) if (found := headline(summary)) else None


def average_of(summary: RunSummary, row: ResultRow) -> str:
    return row["settings"].get("accuracy") or summary["config"]["tables"].get("accuracy", "per-class")


def meaning_of_accuracy(summary: RunSummary) -> str:
    averages = dict.fromkeys(average_of(summary, row) for row in summary["results"])
    return " or ".join(_AVERAGES[average] for average in averages)
