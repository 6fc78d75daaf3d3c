"""Printing a run's summary."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from bovwdist.artifacts.headline import as_given, headline, headline_row, saved_row
from bovwdist.cli.terminal import print_json, print_table, say, tell
from bovwdist.report import papers, tables
from bovwdist.store.summary import FilesWithReason, RunSummary
from bovwdist.text import about, duration, percent

if TYPE_CHECKING:
    from bovwdist.serving.class_scores import Evaluation

_MOST_VARIANTS = 20
_UNPRINTED_KEYS = ("timeline", "driver")  # they serve only to follow a run


def print_summary(summary: RunSummary, as_json: bool) -> None:
    """Print a summary for programs or for people."""
    if as_json:
        print_as_json(summary)
    else:
        print_as_text(summary)


def print_as_json(summary: RunSummary, **extra_keys: object) -> None:
    """Print a summary as JSON on stdout, and its notes on stderr."""
    for note in summary["notes"]:
        tell(note)
    printed = {key: value for key, value in summary.items() if key not in _UNPRINTED_KEYS}
    print_json({**printed, "headline": headline_row(summary), **extra_keys})


def print_as_text(
    summary: RunSummary, paths_shown: int | None = 5, with_stages: bool = False, current_run: str | None = None
) -> None:
    """Print a summary for people.

    Parameters
    ----------
    summary : RunSummary
    paths_shown : int or None
        How many failed files to list for each reason. `None` is all that the summary holds.
    with_stages : bool
        Also print each stage's progress.
    current_run : str, optional
        The store's current run, which is mentioned if it is another.
    """
    left = f", {about(summary['seconds_left'])} left" if summary.get("seconds_left") else ""
    say(f"Run {summary['run']}: {summary['state']}, {duration(summary['seconds'])}{left}")
    if current_run and current_run != summary["run"]:
        say(f"Commands answer from run {current_run}.")
    if summary.get("error"):
        say(f"Cause: {summary['error']}")
    say(f"Images: {_listed(summary['images'])}")
    if "changes" in summary:
        say(f"Changes: {_listed(summary['changes'])}")
    for note in summary["notes"]:
        say(note)
    for group in summary["failures"]:
        _print_failures(group, paths_shown)
    for group in summary.get("featureless", []):
        _print_failures(group, paths_shown, "Without features")
    if with_stages and summary["stages"]:
        print_table(tables.stages(summary))
    if summary["command"] != "update":  # an update is not scored
        _print_scores(summary)


def print_evaluation(evaluation: "Evaluation", run: RunSummary) -> None:
    """Print the scores of a run's model on other images."""
    if "retrieval" in evaluation:
        print_table(tables.Table.of_records("Search", list(map(tables.search_scores, evaluation["retrieval"]))))
        return
    say(f"Images: {_listed(evaluation['images'])}")
    for note in evaluation["notes"]:
        say(note)
    for group in evaluation["failures"]:
        _print_failures(group, paths_shown=5)
    scored = cast(RunSummary, {"config": run["config"], **evaluation})
    for table in (tables.classes(scored), tables.mistakes(scored), tables.coverage(scored)):
        if table.rows:
            print_table(table)
    _print_headline(scored)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _print_failures(group: FilesWithReason, paths_shown: int | None, title: str = "Failed") -> None:
    say(f"{title}, {group['count']:,}: {group['reason']}")
    paths = group["paths"][:paths_shown]
    for path in paths:
        say(f"  {path}")
    if group["count"] > len(paths):
        say(f"  and {group['count'] - len(paths):,} more")


def _print_scores(summary: RunSummary) -> None:
    is_sweep = len(summary["results"]) > 1
    paper_tables = papers.tables(summary) if is_sweep else []
    for table in (tables.results(summary, _MOST_VARIANTS), *paper_tables, tables.retrieval(summary)):
        if table.rows:
            print_table(table)
    _print_headline(summary)


def _print_headline(summary: RunSummary) -> None:
    if not summary["results"]:
        return
    say()
    if unknown := summary.get("unknown"):
        say(tables.false_alarms_in_words(unknown))
    if detail := as_given(summary):
        say(f"As given: {percent(saved_row(summary)['as_given']['accuracy'])} ({detail})")
    if score := headline(summary):
        say(f"Accuracy: {percent(score.accuracy)} ({score.detail})")
    else:
        say("There is no accuracy, since no image that is unrelated to the training images could be tested.")
