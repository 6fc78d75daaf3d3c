"""Which run answers: the one that the highest-numbered record in `current/` names.

A run takes its turn by creating the next number. Only one writer can create a file, so an update can make sure that
the run which it built on is still the one that it replaces. No lock is held, so none is left by a driver that dies.
"""

from typing import Literal

from bovwdist.errors import InputError
from bovwdist.store import Store, format1, runs
from bovwdist.store.layout import CURRENT, TURN
from bovwdist.store.records import DamagedRecord
from bovwdist.store.summary import RunSummary


def current_run(store: Store) -> str | None:
    """Return the id of the current run, or `None` if no run has finished."""
    return _read(store)[1]


def known_current_run(store: Store) -> str | None:
    """Return the current run, or `None` if its record is damaged.

    This is for lists of runs, which that damage does not touch.
    """
    try:
        return current_run(store)
    except DamagedRecord:
        return None


def answering(store: Store, run: str | None) -> RunSummary:
    """Return the result of the named run, or else of the current one."""
    if run is None:
        if (run := current_run(store)) is None:
            raise InputError(f"{store.root} has no finished run yet")
        return runs.read_result(store, run)
    summary = _undamaged(runs.named_summary(store, run))
    if summary["state"] != "finished":
        raise InputError(f"run {run} has no results: its state is {summary['state']}")
    return summary


def of_interest(store: Store, run: str | None) -> RunSummary:
    """Return the run that `status` shows: the named one, the last to start if unfinished, or the current one."""
    if run is not None:
        return _undamaged(runs.named_summary(store, run))
    newest = next(runs.summaries(store), None)
    return _undamaged(newest) if newest and newest["state"] != "finished" else answering(store, None)


def _undamaged(summary: RunSummary) -> RunSummary:
    if summary["state"] == "damaged":
        raise DamagedRecord(summary["damaged"])
    return summary


def make_current(store: Store, run: str) -> Literal[True]:
    """Whichever run is current now, and even if the record of that is damaged."""
    while not _take_turn(store, max(_turns(store), default=0) + 1, run):
        pass
    return True


def succeed(store: Store, predecessor: str | None, run: str) -> bool:
    """Make `run` current, but only in the place of `predecessor`."""
    while True:
        turn, current = _read(store)
        if current != predecessor:
            return current == run
        if _take_turn(store, turn + 1, run):
            return True


def begin_with(store: Store, run: str) -> None:
    """Make a migrated store's run current, unless another run has taken a turn since."""
    _take_turn(store, 0, run)


def _read(store: Store) -> tuple[int, str | None]:
    while turns := _turns(store):
        try:
            return turns[-1], store.read_record(_name(turns[-1]))["run"]
        except FileNotFoundError:
            if _turns(store) == turns:
                raise _damage(store, _name(turns[-1])) from None
        except DamagedRecord:
            raise _damage(store, _name(turns[-1])) from None
    if store.format() == 1:
        return 0, format1.current_run(store.root)
    if runs.with_results(store):
        if _turns(store):  # the first has been taken just now
            return _read(store)
        raise _damage(store, CURRENT)
    return 0, None


def _damage(store: Store, name: str) -> DamagedRecord:
    remedy = "it says which run is current. Repeat the run, or choose one with `bovwdist update STORE --run ID`"
    return DamagedRecord(f"{store.root}/{name}", f"{remedy}; the newest are {', '.join(runs.with_results(store)[:3])}")


def _take_turn(store: Store, turn: int, run: str) -> bool:
    if not store.create_record(_name(turn), {"run": run}):
        return False
    # Earlier records go, so that the loss of the last one cannot pass unnoticed. A slow writer may then create one
    # of those numbers again, and learns here that it is too late.
    *earlier, last = _turns(store)
    for number in earlier:
        store.remove(_name(number))
    return last == turn


def _turns(store: Store) -> list[int]:
    return [int(name.removesuffix(".json")) for name in store.names_in(CURRENT, TURN)]


def _name(turn: int) -> str:
    return f"{CURRENT}/{turn:010}.json"
