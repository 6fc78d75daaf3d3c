"""Checking everything that any run relies on, and mending what can be mended without computing."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import cast

from bovwdist.errors import UnreadableFile
from bovwdist.inputs import archives
from bovwdist.inputs.archives import DamagedCopy
from bovwdist.inputs.contents import is_unchanged
from bovwdist.storage import files
from bovwdist.storage.filesystems import is_web_service
from bovwdist.store import FORMAT, Store, current, layout, records, runs
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import DamagedOutput, Output
from bovwdist.store.records import DamagedRecord, Record
from bovwdist.store.summary import RunSummary

_MENDED = "It has been written again."
_COMPUTED_AGAIN = "The next run computes it again."


@dataclass
class Verdict:
    checked: int = 0  # outputs
    damaged: list[str] = field(default_factory=list)  # each a fault, and what has been or can be done about it


def verify(location: str | PathLike[str]) -> Verdict:
    findings = Verdict()
    try:
        store = Store.open(location)
    except DamagedRecord as damage:
        store = Store(files.absolute(location))
        is_migrated = store.names_in(layout.CURRENT, layout.TURN) or runs.with_results(store)
        store.mark(FORMAT if is_migrated else 1)
        findings.damaged.append(_fault(damage.url, _MENDED))
    _Inspection(store, findings).run()
    return findings


def _fault(url: str, remedy: str) -> str:
    return f"{url} is missing, or is not what was written. {remedy}"


def _give_up(*owners: str) -> str:
    return f"Repeat the run, and then remove the damaged one: `bovwdist clean STORE --run {' --run '.join(owners)}`."


class _Inspection:
    def __init__(self, store: Store, findings: Verdict) -> None:
        self._store, self._findings = store, findings
        self._outputs: dict[str, Output] = {}  # by folder
        self._users: dict[str, list[str]] = {}  # by folder, the runs that answer from it

    def run(self) -> None:
        self._check_current()
        self._check_dispensable(layout.HEAD)
        for run in self._store.run_ids():
            self._check_run(run)
        with_receipt = self._check_receipts()
        intact = self._check_outputs(with_receipt)
        self._check_archives(Manifest(output) for output in intact if output.stage == "manifest")
        self._findings.checked = len(self._outputs)

    def _report(self, fault: str, mend: Callable[[], object] = lambda: None) -> None:
        try:
            mend()
        except OSError:
            fault += " But this store cannot be written to, so it is as it was."
        self._findings.damaged.append(fault)

    def _read(self, name: str) -> Record | None:
        with contextlib.suppress(FileNotFoundError, DamagedRecord):
            return self._store.read_record(name)
        return None

    def _check_current(self) -> None:
        try:
            run = current.current_run(self._store)
        except DamagedRecord as damage:
            return self._report(str(damage))
        if run and runs.read_summary(self._store, run) is None:
            self._report(_fault(f"{self._store.root}/runs/{run}", "It is the current run; repeat it."))

    def _check_dispensable(self, name: str) -> None:
        """Check a record that only saves work, and remove it if it is damaged."""
        try:
            self._store.read_record(name)
        except FileNotFoundError:
            pass
        except DamagedRecord as damage:
            self._report(
                _fault(damage.url, "It only saved work, and has been removed."), lambda: self._store.remove(name)
            )

    def _check_run(self, run: str) -> None:
        if (summary := runs.read_summary(self._store, run)) is None:
            return
        if summary["state"] in ("finished", "damaged"):
            summary = self._check_result(summary)
        answers = [f"runs/{run}/{kind}" for kind in (layout.DUPLICATES, layout.AUDIT)]
        for name in (*runs.use_records(self._store, run), *answers):
            self._check_dispensable(name)
        for name in runs.model_records(summary) if summary["state"] == "finished" else ():
            if (record := self._read(name)) is None and self._is_kept(run):
                self._report(_fault(f"{self._store.root}/{name}", _give_up(run)))
            for output in records.outputs_in(record):
                self._outputs[output.folder] = output
                self._users.setdefault(output.folder, []).append(run)

    def _check_result(self, summary: RunSummary) -> RunSummary:
        """Check a run's result.

        A finished run's last heartbeat is a copy of its result, so either can restore the other.
        """
        store, run = self._store, summary["run"]
        heartbeat_name = f"runs/{run}/{layout.HEARTBEAT}"
        heartbeat = cast(RunSummary | None, self._read(heartbeat_name))
        if summary["state"] == "finished":
            if heartbeat is None and self._is_kept(run):
                self._report(
                    _fault(f"{store.root}/{heartbeat_name}", _MENDED), lambda: runs.write_heartbeat(store, summary)
                )
        elif heartbeat and heartbeat["state"] == "finished":
            self._report(_fault(summary["damaged"], _MENDED), lambda: runs.write_result(store, heartbeat))
            return heartbeat
        else:
            self._report(_fault(summary["damaged"], _give_up(run)))
        return summary

    def _is_kept(self, run: str) -> bool:
        """Whether a run is still there. `clean` may be removing it just now."""
        return runs.read_summary(self._store, run) is not None

    def _check_receipts(self) -> set[str]:
        folders = set()
        for name, output in self._store.all_receipts():
            if output:
                self._outputs[output.folder] = output
                folders.add(output.folder)
            else:
                fault = _fault(f"{self._store.root}/{name}", _COMPUTED_AGAIN)
                self._report(fault, partial(self._store.remove, name))
        return folders

    def _check_outputs(self, with_receipt: set[str]) -> list[Output]:
        """Returns the intact ones."""
        # A disk keeps a few cores busy with checksums. A web service keeps many requests waiting.
        with ThreadPoolExecutor(16 if is_web_service(self._store.root) else 4) as pool:
            faults = dict(zip(self._outputs, pool.map(_damage_in, self._outputs.values()), strict=True))
        intact = {output.digest: output for folder, output in self._outputs.items() if not faults[folder]}
        for folder, fault in faults.items():
            if fault:
                self._settle(self._outputs[folder], fault, folder in with_receipt, intact)
        return list(intact.values())

    def _settle(self, output: Output, fault: str, had_receipt: bool, intact: dict[str, Output]) -> None:
        store = self._store
        users = list(filter(self._is_kept, self._users.get(output.folder, ())))
        if had_receipt and files.exists(f"{store.root}/{output.receipt}"):
            self._report(f"{fault}. {_COMPUTED_AGAIN}", lambda: store.revoke(output))
        elif users and output.digest in intact:  # a later run has computed it again, to the same bits
            try:
                intact[output.digest].copy_to(store.root, output.folder)
            except OSError:
                self._report(f"{fault}. This store cannot be written to, or it would have been mended.")
        elif users:
            self._report(f"{fault}. Repeat the run that made it. If this fault stays: {_give_up(*users)}")

    def _check_archives(self, manifests: Iterable[Manifest]) -> None:
        """Check each member of the store's own copies of archives against the id that it was listed under."""
        checked: set[str] = set()
        for manifest in manifests:
            copies = {url for url in manifest.archives if layout.is_inflated(url)} - checked
            if manifest.output.folder in self._users and copies:
                checked |= copies
                for url in _damaged_copies(manifest, copies):
                    fault = _fault(url, "The next run or update inflates it again.")
                    self._report(fault, partial(DamagedCopy(url).discard, self._store))


def _damage_in(output: Output) -> str | None:
    try:
        for name in output.specs:
            output.read(name)
    except DamagedOutput as damage:
        return damage.args[0]
    return None


def _damaged_copies(manifest: Manifest, copies: set[str]) -> set[str]:
    damaged: set[str] = set()
    for file, content in zip(manifest.files, manifest.ids, strict=True):
        if file.archive in copies and file.archive not in damaged:
            try:
                is_intact = is_unchanged(archives.read_member(file), content)
            except (DamagedCopy, UnreadableFile):
                is_intact = False
            if not is_intact:
                damaged.add(file.archive)
    return damaged
