"""The store: every output of every run, addressed by what made it. docs/store.md gives the format."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from bovwdist.errors import InputError
from bovwdist.store import arrays, files
from bovwdist.store.outputs import Output, Result, content_digest

FORMAT = 1
MARKER = "bovwdist.json"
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
        """A store, or an empty place for one. Nothing is written until `create`."""
        store = cls(files.absolute(location))
        if not store._is_marked():
            names = [name for name in files.names_in(store.root) if name not in _CLUTTER]
            # Another run may be making the store at this very moment.
            if any(not name.startswith((".", MARKER)) for name in names) and not store._is_marked():
                raise InputError(f"{store.root} holds other files; a store needs a new or empty folder of its own")
        return store

    def create(self) -> None:
        try:
            if not self._is_marked():
                self.write_json(MARKER, {"format": FORMAT})
        except OSError as error:
            raise InputError(f"cannot create the store {self.root}: {error.strerror or error}") from error

    def _is_marked(self) -> bool:
        try:
            version = json.loads(files.read(f"{self.root}/{MARKER}"))["format"]
        except FileNotFoundError:
            return False
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"cannot use {self.root} as a store: {getattr(error, 'strerror', None) or error}"
            ) from error
        if version != FORMAT:
            raise InputError(
                f"{self.root} has store format {version}, and this release reads {FORMAT}; upgrade bovwdist"
            )
        return True

    def write_json(self, name: str, value: Any) -> None:
        files.write(f"{self.root}/{name}", json.dumps(value, allow_nan=False).encode())

    def save(self, stage: str, key: str, result: Result, cost: Mapping[str, Any]) -> Output:
        """Two attempts at one task never share a file, and whichever writes the receipt last is the one that counts."""
        attempt = uuid.uuid4().hex[:8]
        info, gaps = json.loads(json.dumps(result.info)), [int(position) for position in result.gaps]
        specs = arrays.write_group(f"{self.root}/data/{stage}/{key}-{attempt}", result.arrays)
        output = Output(
            self.root, stage, key, attempt, content_digest(specs, info, gaps), specs, info, gaps, dict(cost)
        )
        self.write_json(f"receipts/{stage}/{key}.json", output.to_json())
        return output

    def receipt_keys(self, stage: str) -> set[str]:
        names = files.names_in(f"{self.root}/receipts/{stage}")
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def receipts(self, stage: str, keys: Sequence[str]) -> dict[str, Output]:
        """Those of `keys` that are done. A receipt that does not parse, or fails its digest, proves nothing."""
        if len(keys) > 4:  # one listing is cheaper than many misses
            present = self.receipt_keys(stage)
            keys = [key for key in keys if key in present]
        found = {}
        for key, data in zip(
            keys, files.read_many([f"{self.root}/receipts/{stage}/{k}.json" for k in keys]), strict=True
        ):
            try:
                output = Output.from_json(self.root, json.loads(data or b""))
            except (ValueError, KeyError, TypeError, AttributeError):
                continue
            if (output.stage, output.key) == (stage, key):
                found[key] = output
        return found

    def revoke(self, output: Output) -> None:
        """Make the next run compute this output again, unless another attempt has replaced it already."""
        current = self.receipts(output.stage, [output.key]).get(output.key)
        if current is None or current.attempt == output.attempt:
            files.remove(f"{self.root}/receipts/{output.stage}/{output.key}.json")
