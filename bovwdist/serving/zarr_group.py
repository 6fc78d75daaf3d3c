"""A plain Zarr group that many workers write. Its arrays appear only once all their chunks are there."""

import json
import re
import socket
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bovwdist.errors import InputError
from bovwdist.storage import faults, files
from bovwdist.storage.filesystems import overlapped

_METADATA = "zarr.json"
_OWNED = "bovwdist_arrays"  # the attribute by which a group is known to be an export, and may be replaced


@dataclass(frozen=True)
class ArrayForm:
    name: str
    shape: tuple[int, ...]
    dtype: Any
    chunk_rows: int
    dimensions: tuple[str, ...]

    def create(self, store: dict[str, Any]) -> Any:
        import zarr

        chunks = (max(1, self.chunk_rows), *(max(1, length) for length in self.shape[1:]))
        return zarr.create_array(
            store, name=self.name, shape=self.shape, dtype=self.dtype, chunks=chunks, dimension_names=self.dimensions
        )


@dataclass(frozen=True)
class ExportedGroup:
    """Zarr only encodes, into a dictionary. The files are then written as all others are."""

    url: str

    @classmethod
    def checked(cls, url: str) -> "ExportedGroup":
        """Check that the URL is a new or empty place, or an earlier export."""
        group = cls(url)
        with faults.as_mistake(f"cannot write {url}"):
            is_file = files.exists(url) and files.info(url)["type"] != "directory"
            if is_file or (files.names_in(url) and group._earlier_arrays() is None):
                raise InputError(f"{url} holds other data; export to a new or empty folder")
        return group

    def begin(self, forms: Sequence[ArrayForm]) -> None:
        """Remove an earlier export's arrays, and claim the place."""
        earlier = self._earlier_arrays() or []
        self._claim([*earlier, *(form.name for form in forms)])
        for name in earlier:
            own = re.compile(rf"{re.escape(f'{self.url}/{name}')}/(zarr\.json|c(/[0-9]+)+)")
            files.remove(f"{self.url}/{name}/{_METADATA}")
            overlapped(self.url, files.remove, list(filter(own.fullmatch, files.tree(f"{self.url}/{name}"))))

    def write_rows(self, form: ArrayForm, start: int, values: np.ndarray) -> None:
        """Write rows of an array. They must fill whole chunks, or reach the array's end."""
        if not files.exists(f"{self.url}/{_METADATA}"):
            raise InputError(
                f"a worker on {socket.gethostname()} cannot see {self.url}; "
                "export to a shared file system or to object storage"
            )
        encoded: dict[str, Any] = {}
        form.create(encoded)[start : start + len(values)] = values
        self._write({key: data for key, data in encoded.items() if not key.endswith(_METADATA)})

    def finish(self, forms: Sequence[ArrayForm], attributes: Mapping[str, Any]) -> None:
        import zarr

        encoded: dict[str, Any] = {}
        zarr.create_group(encoded, attributes={**attributes, _OWNED: [form.name for form in forms]})
        for form in forms:
            form.create(encoded)
        with warnings.catch_warnings(action="ignore"):  # that Zarr v3 does not specify this yet; xarray asks for it
            zarr.consolidate_metadata(encoded)
        root = encoded.pop(_METADATA)
        self._write(encoded)
        self._write({_METADATA: root})

    def _claim(self, names: Sequence[str]) -> None:
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": {_OWNED: list(names)}}
        files.write(f"{self.url}/{_METADATA}", json.dumps(metadata).encode())

    def _earlier_arrays(self) -> list[str] | None:
        try:
            names = json.loads(files.read(f"{self.url}/{_METADATA}"))["attributes"][_OWNED]
            return [name for name in names if re.fullmatch(r"\w+", name)]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def _write(self, encoded: Mapping[str, Any]) -> None:
        files.write_many({f"{self.url}/{key}": data.to_bytes() for key, data in encoded.items()})
