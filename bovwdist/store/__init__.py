"""The store: every output of every run, addressed by what made it. docs/store.md gives the format."""

import json
import posixpath
import re
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from bovwdist.errors import InputError
from bovwdist.storage import faults, files
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import arrays, format1, layout, records
from bovwdist.store.layout import MARKER
from bovwdist.store.outputs import Output, Result, content_digest
from bovwdist.store.records import DamagedRecord, Record

FORMAT = 2
_CLUTTER = {"Thumbs.db", "desktop.ini", "lost+found"}


@dataclass(frozen=True)
class Store:
    root: str

    @classmethod
    def open(cls, location: str | PathLike[str]) -> "Store":
        store = cls(files.absolute(location))
        if not store._is_marked():
            raise InputError(f"{store.root} is not a bovwdist store; `bovwdist run IMAGES --out STORE` makes one")
        return store

    @classmethod
    def at(cls, location: str | PathLike[str]) -> "Store":
        """Open a store, or an empty place for one. Nothing is written."""
        store = cls(files.absolute(location))
        if not store._is_marked():
            with faults.as_mistake(f"cannot use {store.root} as a store"):
                names = [name for name in files.names_in(store.root) if name not in _CLUTTER]
            # Another run may be making the store at this very moment.
            if any(not name.startswith((".", MARKER)) for name in names) and not store._is_marked():
                raise InputError(f"{store.root} holds other files; a store needs a new or empty folder of its own")
        return store

    def _is_marked(self) -> bool:
        with faults.as_mistake(f"cannot use {self.root} as a store"):
            return self.format() is not None

    def format(self) -> int | None:
        """Return the store's format, or `None` if there is no store here."""
        marker = files.read_if_present(url := f"{self.root}/{MARKER}")
        if (version := _format_in(marker)) is None:
            if self.run_ids():
                if marker is None and files.exists(url):  # another run has just made the store
                    return self.format()
                raise DamagedRecord(url, "`bovwdist verify STORE` writes it again")
            if marker:
                raise InputError(f"cannot use {self.root} as a store: its {MARKER} is not one that bovwdist wrote")
        elif version > FORMAT:
            raise InputError(
                f"{self.root} has store format {version}, and this release reads up to {FORMAT}; upgrade bovwdist"
            )
        return version

    def mark(self, version: int = FORMAT) -> None:
        files.write(f"{self.root}/{MARKER}", json.dumps({"format": version}).encode(), durable=True)

    def names_in(self, folder: str, pattern: str) -> list[str]:
        """Sorted, and only those of the form that the store gives them."""
        return sorted(name for name in files.names_in(f"{self.root}/{folder}") if re.fullmatch(pattern, name))

    def run_ids(self) -> list[str]:
        """Return the runs' ids, with the last to start first."""
        return self.names_in("runs", layout.RUN_ID)[::-1]

    def remove(self, name: str) -> None:
        """Remove one of the store's own files.

        All deleting goes through here, so that no one else's file can be removed.
        """
        if not layout.is_own(name):
            raise ValueError(f"{name} is not a file that a store writes")
        files.remove(f"{self.root}/{name}")

    def own_files(self, place: str) -> dict[str, int]:
        """Return the names and sizes of the store's own files, at or beneath this name."""
        sizes = {url[len(self.root) + 1 :]: size for url, size in files.tree(f"{self.root}/{place}").items()}
        return {name: size for name, size in sizes.items() if layout.is_own(name)}

    def remove_folder(self, folder: str, names: Collection[str]) -> None:
        """Remove these files of it, in order. The folder itself stays if someone else has files in it."""
        for name in names:
            self.remove(name)
        for emptied in (*{posixpath.dirname(name) for name in names} - {folder}, folder):
            files.remove_if_empty(f"{self.root}/{emptied}")

    def remove_output(self, output: Output) -> None:
        self.revoke(output)
        self.remove_folder(output.folder, self.own_files(output.folder))

    def write_record(self, name: str, record: Mapping[str, Any]) -> None:
        files.write(f"{self.root}/{name}", records.encode(record), durable=True)

    def create_record(self, name: str, record: Mapping[str, Any]) -> bool:
        """False if another writer was first."""
        return files.create(f"{self.root}/{name}", records.encode(record))

    def read_record(self, name: str) -> Record:
        """Raises `FileNotFoundError` or `DamagedRecord`."""
        try:
            return self._read_checked(name)
        except (FileNotFoundError, DamagedRecord):
            if self.format() == 1:
                return format1.read_record(self.root, name)
        return self._read_checked(name)  # a migration may have ended in between

    def require_record(self, name: str) -> Record:
        """Read a record whose absence is damage."""
        try:
            return self.read_record(name)
        except FileNotFoundError:
            raise DamagedRecord(f"{self.root}/{name}") from None

    def _read_checked(self, name: str) -> Record:
        return records.decode(self.root, name, files.read(f"{self.root}/{name}"))

    def save(self, stage: str, key: str, result: Result, cost: Mapping[str, Any]) -> Output:
        """Write a result, and then its receipt.

        Two attempts at one task never share a file, and whichever writes the receipt last is the one that counts.
        """
        attempt = uuid.uuid4().hex[:8]
        info, gaps = json.loads(json.dumps(result.info)), [int(position) for position in result.gaps]
        specs = {
            name: arrays.spec_of(array, result.chunk_bytes, result.compress) for name, array in result.arrays.items()
        }
        arrays.write_group(f"{self.root}/data/{stage}/{key}-{attempt}", result.arrays, specs)
        output = Output(
            self.root, stage, key, attempt, content_digest(specs, info, gaps), specs, info, gaps, dict(cost)
        )
        files.write(f"{self.root}/{output.receipt}", json.dumps(output.to_json(), allow_nan=False).encode())
        return output

    def stages(self) -> list[str]:
        """Return the names of the stages that have receipts."""
        return self.names_in("receipts", layout.STAGE)

    def receipt_keys(self, stage: str) -> set[str]:
        return {name.removesuffix(".json") for name in self.names_in(f"receipts/{stage}", rf"{layout.KEY}\.json")}

    def receipts(self, stage: str, keys: Sequence[str]) -> dict[str, Output]:
        """Return the outputs of those `keys` that are done."""
        if len(keys) > 4:  # one listing is cheaper than many misses
            present = self.receipt_keys(stage)
            keys = [key for key in keys if key in present]
        return {output.key: output for _, output in self._read_receipts(stage, keys) if output}

    def all_receipts(self) -> Iterator[tuple[str, Output | None]]:
        """Yield each receipt's name in the store with its output, which is `None` if the receipt is itself damaged."""
        stages = self.stages()
        for stage, keys in zip(stages, overlapped(self.root, self.receipt_keys, stages), strict=True):
            yield from self._read_receipts(stage, sorted(keys))

    def _read_receipts(self, stage: str, keys: Sequence[str]) -> Iterator[tuple[str, Output | None]]:
        names = [f"receipts/{stage}/{key}.json" for key in keys]
        for name, data in zip(names, files.read_many([f"{self.root}/{name}" for name in names]), strict=True):
            if data is not None:
                yield name, self._output_in(name, data)

    def _output_in(self, name: str, data: bytes) -> Output | None:
        """Parse a receipt. One that does not parse, or fails its digest, proves nothing and gives `None`."""
        try:
            output = Output.from_json(self.root, json.loads(data))
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return output if output.receipt == name else None

    def revoke(self, output: Output) -> None:
        """Make the next run compute this output again, unless another attempt has replaced it already."""
        current = self.receipts(output.stage, [output.key]).get(output.key)
        if current is None or current.attempt == output.attempt:
            self.remove(output.receipt)


class UntouchedStore(Store):
    """A store for rehearsals, which drops whatever a run would record or remove on its way."""

    def write_record(self, name: str, record: Mapping[str, Any]) -> None:
        pass

    def remove(self, name: str) -> None:
        pass


def _format_in(marker: bytes | None) -> int | None:
    try:
        version = json.loads(marker or b"")["format"]
    except (ValueError, KeyError, TypeError):
        return None
    return version if isinstance(version, int) and version >= 1 else None
