"""A store's runs, a line for each."""

from typing import Any, TypedDict

from bovwdist.artifacts.headline import headline_row
from bovwdist.config.tables import dotted
from bovwdist.store import Store, current, runs
from bovwdist.store.summary import HeadlineRow
from bovwdist.upkeep.usage import bytes_by_run


class RunRow(TypedDict):
    run: str
    current: bool
    state: str
    command: str
    started: float
    seconds: float
    config: str
    settings: dict[str, Any]  # by dotted key, as written
    images: int  # that are `ok`
    headline: HeadlineRow | None
    model_run: str  # the run that fitted its model, and whose score it shows
    bytes: int


def list_runs(store: Store) -> list[RunRow]:
    """List a store's runs, with the last to start first."""
    summaries = list(runs.summaries(store))
    current_run = current.known_current_run(store)
    sizes = bytes_by_run(store, summaries)
    return [
        {
            "run": summary["run"],
            "current": summary["run"] == current_run,
            "state": summary["state"],
            "command": summary["command"],
            "started": summary["started"],
            "seconds": summary["seconds"],
            "config": summary["config"]["name"],
            "settings": dotted(summary["config"]["tables"]),
            "images": summary["images"]["ok"],
            "headline": headline_row(summary),
            "model_run": runs.model_run_of(summary),
            "bytes": sizes[summary["run"]],
        }
        for summary in summaries
    ]
