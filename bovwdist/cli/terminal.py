"""Writing to the terminal. Results go to stdout and all else to stderr, and users' text stays text."""

import contextlib
import json
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid

from bovwdist.engine.progress import Progress
from bovwdist.report.tables import Table
from bovwdist.store.summary import RunSummary, StageRow
from bovwdist.text import duration, printable

_LOG_SECONDS = 15


def _console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000  # a file has no edge to fold at
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "") -> None:
    _console().print(printable(text), soft_wrap=True)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_table(table: Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header):
        grid.add_column(printable(name), justify="right" if table.is_numeric(index) else "left", overflow="fold")
    for row in table.shown_rows():
        grid.add_row(*map(printable, row))
    console = _console()
    if table.title:
        console.print(f"\n{printable(table.title)}", style="bold")
    console.print(grid)
    if table.note:
        console.print(printable(table.note), style="dim")


@contextlib.contextmanager
def watched() -> Iterator[Progress]:
    """Bars on a terminal; in a log, a line when a stage ends, and now and then while it lasts."""
    progress, console = Progress(), _console(stderr=True)
    if console.is_terminal:
        with Live(console=console, get_renderable=lambda: _bars(progress.snapshot()), redirect_stdout=False):
            yield progress
        return
    stop = threading.Event()
    thread = threading.Thread(target=_log, args=(progress, stop), daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        stop.set()
        thread.join()


def _invitation(summary: RunSummary) -> list[str]:
    """Once a run has passed its checks and has a store."""
    return [printable(f"Watch with: bovwdist dashboard {shlex.quote(summary['store'])}")] if "store" in summary else []


def _bars(summary: RunSummary) -> Group:
    grid = Grid.grid(padding=(0, 2))
    for stage in summary["stages"]:
        if stage["total"] or stage["active"]:
            waiting = stage["active"] and stage["done"] in (0, stage["total"])
            bar = ProgressBar(stage["total"] or 1, stage["done"], width=24, pulse=waiting)
            grid.add_row(stage["name"], bar, *_pace(stage))
    return Group(*_invitation(summary), grid)


def _pace(stage: StageRow) -> list[str]:
    count = f"{stage['done']:,}/{stage['total']:,} {stage['unit']}"
    if stage["reused"] and not stage["computed"] and not stage["active"]:
        return [count, "reused", ""]
    rate = f"{stage['rate']:,.{0 if stage['rate'] >= 10 else 1}f}/s"
    return [
        count,
        rate,
        f"{duration(stage['seconds_left'])} left" if stage["seconds_left"] else duration(stage["seconds"]),
    ]


def _log(progress: Progress, stop: threading.Event) -> None:
    logged: dict[str, tuple[float, int]] = {}
    ended = invited = False
    while not ended:
        ended, summary = stop.wait(1), progress.snapshot()
        for line in () if invited else _invitation(summary):
            invited = True
            tell(line)
        for stage in summary["stages"]:
            when, done = logged.setdefault(stage["name"], (time.monotonic(), 0))
            if time.monotonic() - when > _LOG_SECONDS if stage["active"] else stage["done"] > done:
                logged[stage["name"]] = time.monotonic(), 0 if stage["active"] else stage["done"]
                tell(f"{stage['name']}: {', '.join(filter(None, _pace(stage)))}")
