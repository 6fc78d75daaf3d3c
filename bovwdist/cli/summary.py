"""A run's summary, as people read it."""

from typing import Any

from bovwdist.artifacts.headline import headline, headline_row
from bovwdist.cli.terminal import print_json, print_table, say, tell
from bovwdist.report import papers, tables
from bovwdist.store.summary import RunSummary
from bovwdist.text import duration, percent

_MOST_ROWS = 20
_LIVE_ONLY = ("timeline", "driver")


def print_summary(
    summary: RunSummary, as_json: bool, paths_shown: int = 5, with_stages: bool = False, **more: Any
) -> None:
    """`more` is added to the JSON."""
    if as_json:
        for note in summary["notes"]:
            tell(note)
        print_json(
            {name: value for name, value in summary.items() if name not in _LIVE_ONLY}
            | {"headline": headline_row(summary)}
            | more
        )
        return
    say(f"Run {summary['run']}: {summary['state']}, {duration(summary['seconds'])}")
    if more.get("current_run") not in (None, summary["run"]):
        say(f"Commands answer from run {more['current_run']}.")
    if summary.get("error"):
        say(f"Cause: {summary['error']}")
    say("Images: " + ", ".join(f"{count:,} {status}" for status, count in summary["images"].items()))
    if "changes" in summary:
        say("Changes: " + ", ".join(f"{count:,} {kind}" for kind, count in summary["changes"].items()))
    for note in summary["notes"]:
        say(note)
    for group in summary["failures"]:
        say(f"Failed, {group['count']:,}: {group['reason']}")
        for path in group["paths"][:paths_shown]:
            say(f"  {path}")
        if (unlisted := group["count"] - len(group["paths"][:paths_shown])) > 0:
            say(f"  and {unlisted:,} more")
    if with_stages and summary["stages"]:
        print_table(tables.stages(summary))
    if summary["command"] != "update":
        published = papers.tables(summary) if len(summary["results"]) > 1 else []
        for table in (tables.results(summary, _MOST_ROWS), *published, tables.retrieval(summary)):
            if table.rows:
                print_table(table)
        if score := headline(summary):
            say()
            say(f"Accuracy: {percent(score.accuracy)} ({score.detail})")
