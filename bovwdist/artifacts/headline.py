"""The one accuracy that stands for a run, and what kind of accuracy it is."""

from typing import NamedTuple, cast

from bovwdist.evaluation.scores import Scores
from bovwdist.store.summary import HeadlineRow, ResultRow, RunSummary
from bovwdist.text import counted, percent

_AVERAGES = {"per-class": "the mean of the classes' recalls", "per-image": "the share of all images"}
_CAVEATS = {"nested": ", by nested selection", "seen": ", picked on this very score, which flatters it"}


class Headline(NamedTuple):
    """A run's accuracy, with what is needed to judge it.

    Attributes
    ----------
    accuracy : float
    interval : list of float
        Its 95% interval.
    tested : int
        The number of test images.
    average : {"per-class", "per-image"}
    selection : {"none", "validation", "nested", "seen"}
        How a sweep's variant was chosen: there was only one; within the training images; for each test image without
        that image; or on this very score.
    groups : int
        The number of groups that the test images are in. The interval counts those.
    as_given : dict or None
        The scores on all of a given test set, if some of its images are related to training ones.
    """

    accuracy: float
    interval: list[float]
    tested: int
    average: str
    selection: str
    groups: int
    as_given: Scores | None

    @property
    def meaning(self) -> str:
        """The kind of average, in words."""
        return _AVERAGES[self.average]

    @property
    def detail(self) -> str:
        """All but the accuracy itself, in words."""
        low, high = map(percent, self.interval)
        caveat = _CAVEATS.get(self.selection, "")
        groups = f" in {counted(self.groups, 'group')}" if self.groups < self.tested else ""
        return f"{self.meaning}; {low} to {high}, on {counted(self.tested, 'image')}{groups}{caveat}"


def saved_row(summary: RunSummary) -> ResultRow:
    """Return the results of the variant that became the model. They are empty if the run has no classifier."""
    return next((row for row in summary["results"] if row["saved"]), ResultRow())


def headline(summary: RunSummary) -> Headline | None:
    """Return the run's accuracy: if it has one, a score that played no part in choosing the variant.

    It is `None` if no image was tested.
    """
    saved = saved_row(summary)
    if saved.get("accuracy") is None:
        return None
    scores = summary.get("nested") or cast(Scores, saved)
    return Headline(
        accuracy=scores["accuracy"],
        interval=scores["interval"],
        tested=scores["tested"],
        average=average_of(summary, saved),
        selection=_selection(summary, saved),
        groups=scores.get("groups", scores["tested"]),
        as_given=saved.get("as_given"),
    )


def as_given(summary: RunSummary) -> str | None:
    """Describe the score on all of a given test set, if some of its images are related to training ones."""
    saved = saved_row(summary)
    if not (given := saved.get("as_given")):
        return None
    related = counted(given["tested"] - saved.get("tested", 0), "image")
    return f"on {counted(given['tested'], 'image')}, with the {related} related to training ones, which flatters it"


def _selection(summary: RunSummary, saved: ResultRow) -> str:
    if len(summary["results"]) == 1:
        return "none"
    if summary.get("nested"):
        return "nested"
    return "validation" if "validation" in saved else "seen"


def why_saved(summary: RunSummary) -> str | None:
    """Name a sweep's saved variant, and say how it was chosen."""
    saved = saved_row(summary)
    if len(summary["results"]) < 2:
        return None
    name = ", ".join(f"{key} = {value}" for key, value in saved["settings"].items())
    if "validation" in saved:
        reason = f"It validates best within the training images, at {percent(saved['validation'])}"
    else:
        reason = "It scores best among those that were scored alike, since cross-validation leaves no images to spare"
    return f"Saved: {name}. {reason}."


def headline_row(summary: RunSummary) -> HeadlineRow | None:
    """Return the headline as JSON holds it."""
    score = headline(summary)
    return cast(HeadlineRow, score._asdict()) if score else None


def average_of(summary: RunSummary, row: ResultRow) -> str:
    """Return whether a variant's accuracy is "per-class" or "per-image". A sweep may have both."""
    configured = summary["config"]["tables"].get("accuracy", "per-class")
    return row["settings"].get("accuracy") or configured


def meaning_of_accuracy(summary: RunSummary) -> str:
    """Say in words how the run's accuracies are averaged."""
    averages = dict.fromkeys(average_of(summary, row) for row in summary["results"])
    return " or ".join(_AVERAGES[average] for average in averages)
