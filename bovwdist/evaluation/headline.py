"""The one accuracy that stands for a run, and what kind of accuracy it is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bovwdist.text import counted, percent

Summary = Mapping[str, Any]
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


def saved_row(summary: Summary) -> dict[str, Any]:
    return next((row for row in summary["results"] if row["saved"]), {})


def headline(summary: Summary) -> Headline | None:
    """A figure that choosing among the variants has not seen, wherever the run has one."""
    saved, nested = saved_row(summary), summary.get("nested")
    if saved.get("accuracy") is None:
        return None
    if len(summary["results"]) == 1:
        selection = "none"
    else:
        selection = "nested" if nested else "validation" if "validation" in saved else "seen"
    scores = nested or saved
    return Headline(scores["accuracy"], scores["interval"], scores["tested"], average_of(summary, saved), selection)


def headline_json(summary: Summary) -> dict[str, Any] | None:
    return found._asdict() if (found := headline(summary)) else None


def average_of(summary: Summary, row: Mapping[str, Any]) -> str:
    return row["settings"].get("accuracy") or summary["config"]["tables"].get("accuracy", "per-class")


def meaning_of_accuracy(summary: Summary) -> str:
    averages = dict.fromkeys(average_of(summary, row) for row in summary["results"])
    return " or ".join(_AVERAGES[average] for average in averages)
