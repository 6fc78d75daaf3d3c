"""Writing to the terminal. Results go to stdout and all else to stderr. Control characters are spelled out."""

import contextlib
import json
import shlex
import sys
import threading
import time
from collections.abc import Iterator

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid

from bovwdist.engine.progress import Progress
from bovwdist.report import tables
from bovwdist.report.tables import Table
from bovwdist.store.summary import RunSummary, StageRow
from bovwdist.text import about, duration, per_second, printable

_LOG_SECONDS = 15
_UNLIMITED_WIDTH = 10_000


def _console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNLIMITED_WIDTH  # lines are wrapped only on a terminal
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "") -> None:
    """Print a line of a command's result, on stdout."""
    _console().print(printable(text), soft_wrap=True)


def tell(text: str) -> None:
    """Print a message for the user, on stderr."""
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Print one line of JSON on stdout."""
    print(json.dumps(value))


def print_table(table: Table) -> None:
    """Print a table on stdout, with its title and its note."""
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header):
        grid.add_column(printable(name), justify="right" if table.is_numeric[index] else "left", overflow="fold")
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
    """Give a `Progress` that is shown on stderr: as bars on a terminal, and otherwise as the lines of a log."""
    progress = Progress()
    console = _console(stderr=True)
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


def _hints(summary: RunSummary) -> list[str]:
    """There are none until a run has passed its checks and has a store."""
    if "store" not in summary:
        return []
    hints = [f"Watch with: bovwdist dashboard {shlex.quote(summary['store'])}", summary.get("advice")]
    return list(map(printable, filter(None, hints)))


def _bars(summary: RunSummary) -> Group:
    grid = Grid.grid(padding=(0, 2))
    for stage in tables.shown_stages(summary):
        is_waiting = stage["active"] and stage["done"] in (0, stage["total"])
        bar = ProgressBar(stage["total"] or 1, stage["done"], width=24, pulse=is_waiting)
        grid.add_row(stage["name"], bar, *_progress_cells(stage))
    return Group(*_hints(summary), grid, *_time_left(summary))


def _progress_cells(stage: StageRow) -> list[str]:
    """Return how much is done, how fast, and the time that is left or else the time taken."""
    count = tables.stage_count(stage)
    if stage.get("pending"):
        return [count]
    if stage["reused"] and not stage["computed"] and not stage["active"]:
        return [count, "reused"]
    timing = f"{duration(stage['seconds_left'])} left" if stage["seconds_left"] else duration(stage["seconds"])
    return [count, per_second(stage["rate"]) if stage["rate"] else "", timing]


def _time_left(summary: RunSummary) -> list[str]:
    return [f"{about(summary['seconds_left'])} left in all"] if summary.get("seconds_left") else []


def _log(progress: Progress, stop: threading.Event) -> None:
    """Print a line when a stage ends, and every `_LOG_SECONDS` while it lasts."""
    logged_at: dict[str, float] = {}
    done_at_last_end: dict[str, int] = {}  # a stage may start again, as for another channel
    hints_told = 0
    is_last_look = False
    while not is_last_look:
        is_last_look = stop.wait(1)
        summary = progress.snapshot()
        for hint in _hints(summary)[hints_told:]:
            tell(hint)
            hints_told += 1
        for stage in summary["stages"]:
            if stage.get("pending"):
                continue
            name = stage["name"]
            now = time.monotonic()
            logged_at.setdefault(name, now)
            if stage["active"]:
                is_due = now - logged_at[name] > _LOG_SECONDS
            else:
                is_due = stage["done"] > done_at_last_end.get(name, 0)
            if is_due:
                tell(f"{name}: {', '.join(filter(None, [*_progress_cells(stage), *_time_left(summary)]))}")
                logged_at[name] = now
                done_at_last_end[name] = 0 if stage["active"] else stage["done"]
