"""What a task leaves in the store: arrays in a folder of the attempt's own, then a receipt that names it."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from pydantic import BaseModel

from bovwdist.errors import Damage
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import arrays
from bovwdist.store.arrays import CHUNK_BYTES, ArraySpec


@dataclass
class Result:
    """What a task's function returns."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)  # small JSON, kept in the receipt
    gaps: Sequence[int] = ()  # positions in the shard that were left undone, and that a later run may want
    chunk_bytes: int = CHUNK_BYTES
    compress: bool = True  # its integer arrays


class DamagedOutput(Damage):
    def __init__(self, cause: str, output: "Output") -> None:
        super().__init__(cause, output)
        self.output = output

    def __str__(self) -> str:
        return f"the store is damaged: {self.args[0]}. Repeat the run that made it, and that part is computed again"


@dataclass(frozen=True)
class Output:
    """A receipt: the proof of a finished task, and the small handle by which its arrays are read."""

    root: str  # the store's URL, which is never saved, so a store can move
    stage: str
    key: str
    attempt: str
    digest: str  # of the arrays and the info
    specs: dict[str, ArraySpec]
    info: dict[str, Any]
    gaps: Sequence[int]
    cost: dict[str, Any]

    @property
    def folder(self) -> str:
        return f"data/{self.stage}/{self.key}-{self.attempt}"

    @property
    def receipt(self) -> str:
        return f"receipts/{self.stage}/{self.key}.json"

    def read(self, name: str) -> np.ndarray:
        return self._checked(arrays.read_array, name)

    def read_rows(self, name: str, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self._checked(arrays.read_rows, name, rows, out)

    def read_ragged(self, name: str, positions: np.ndarray) -> list[np.ndarray]:
        """Return the rows of each image at the given ascending positions, by the array `offsets`."""
        offsets = self.read("offsets")
        spans = [np.arange(*offsets[position : position + 2]) for position in positions]
        return np.split(
            self.read_rows(name, np.concatenate(spans)), np.cumsum([len(span) for span in spans[:-1]], dtype=int)
        )

    def read_all(self) -> dict[str, np.ndarray]:
        return dict(zip(self.specs, self.read_each(*self.specs), strict=True))

    def read_each(self, *names: str) -> list[np.ndarray]:
        return overlapped(self.root, self.read, names)

    def is_intact(self) -> bool:
        try:
            self.read_all()
        except DamagedOutput:
            return False
        return True

    def copy_to(self, root: str, folder: str) -> None:
        arrays.write_group(f"{root}/{folder}", self.read_all(), self.specs)

    def _checked(self, reader: Callable[..., np.ndarray], name: str, *arguments: Any) -> np.ndarray:
        try:
            return reader(f"{self.root}/{self.folder}/{name}", self.specs[name], *arguments)
        except arrays.BadChunk as damage:
            raise DamagedOutput(str(damage), self) from None

    def __hash__(self) -> int:
        """Hash the digest, so that a worker can keep what it has loaded from an output."""
        return hash(self.digest)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "root"}

    @classmethod
    def from_json(cls, root: str, saved: Mapping[str, Any]) -> "Output":
        specs = {name: ArraySpec(*spec) for name, spec in saved["specs"].items()}
        output = cls(**{**saved, "root": root, "specs": specs})
        names = [output.stage, output.key, output.attempt, *specs]
        if output.digest != content_digest(specs, output.info, output.gaps) or any(
            "/" in n or ".." in n for n in names
        ):
            raise ValueError("the receipt does not match its digest")
        return output


@dataclass(frozen=True, eq=False)
class HeldOutput(Output):
    """A result that was never saved. It is read like an output, and travels with the tasks that read it."""

    held: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, result: Result) -> "HeldOutput":
        specs = {name: arrays.spec_of(array) for name, array in result.arrays.items()}
        digest = content_digest(specs, result.info, result.gaps)
        return cls("", "", "", "", digest, specs, result.info, result.gaps, {}, result.arrays)

    def read(self, name: str) -> np.ndarray:
        return self.held[name]

    def read_rows(self, name: str, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self.held[name].take(rows, axis=0, out=out)


def read_from_each(outputs: Sequence[Output], name: str) -> list[np.ndarray]:
    return overlapped(outputs[0].root, lambda output: output.read(name), outputs) if outputs else []


def content_digest(specs: Mapping[str, ArraySpec], info: Mapping[str, Any], gaps: Sequence[int]) -> str:
    return fingerprint([specs, info, gaps])


def fingerprint(value: Any) -> str:
    """Return a hash of what a value holds. Anything with a `digest` counts as that digest, wherever it is stored."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True, default=_canonical).encode())


def _canonical(value: Any) -> Any:
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "digest"):
        return value.digest
    if isinstance(value, np.ndarray):
        return arrays.digest_of(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")
