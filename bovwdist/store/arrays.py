"""Zarr v3 arrays that are written whole and once, and that never read back wrong.

Zarr takes a missing chunk for zeros. So it only encodes here: chunks are fetched by name and checked
against their CRC, which also makes reading a few rows cost a few small reads and nothing more.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np
import xxhash

from bovwdist.storage import files
from bovwdist.storage.filesystems import overlapped

CHUNK_BYTES = 1 << 20
_CHECKSUM_BYTES = 4
_GROUP_METADATA = b'{"zarr_format": 3, "node_type": "group"}'


class BadChunk(Exception):
    """A chunk is missing, or is not what was written."""


class ArraySpec(NamedTuple):
    shape: Sequence[int]
    dtype: str
    chunk_rows: int
    compressed: bool
    digest: str


def digest_of(array: np.ndarray) -> str:
    state = xxhash.xxh3_128(f"{array.dtype.name}{array.shape}".encode())
    state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def spec_of(array: np.ndarray, chunk_bytes: int = CHUNK_BYTES, compress: bool = True) -> ArraySpec:
    chunk_count = max(1, round(array.nbytes / chunk_bytes))
    chunk_rows = max(1, -(-len(array) // chunk_count))
    compressed = compress and array.dtype.kind != "f"  # floats hardly compress, and are read the most
    return ArraySpec(array.shape, array.dtype.name, chunk_rows, compressed, digest_of(array))


def write_group(url: str, arrays: Mapping[str, np.ndarray], specs: Mapping[str, ArraySpec]) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    contents: dict[str, bytes | memoryview] = {f"{url}/zarr.json": _GROUP_METADATA} if arrays else {}
    for name, array in arrays.items():
        spec = specs[name]
        encoded: dict = {}
        zarr.create_array(
            encoded,
            shape=array.shape,
            dtype=array.dtype,
            chunks=(spec.chunk_rows, *(max(1, length) for length in array.shape[1:])),
            compressors=[*([ZstdCodec(level=1)] if spec.compressed else []), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
            zarr_format=3,
        )[...] = array
        contents |= {f"{url}/{name}/{key}": buffer.as_numpy_array().data for key, buffer in encoded.items()}
    files.write_many(contents)


def read_array(url: str, spec: ArraySpec) -> np.ndarray:
    array = np.empty(spec.shape, spec.dtype)

    def fill(top: int) -> None:
        array[top : top + spec.chunk_rows] = _read_chunk(url, spec, top // spec.chunk_rows)[: len(array) - top]

    overlapped(url, fill, range(0, len(array) if array.size else 0, spec.chunk_rows))
    if digest_of(array) != spec.digest:
        raise BadChunk(f"{url} does not match its digest")
    return array


def read_rows(url: str, spec: ArraySpec, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Read the given rows, which must ascend. Only their chunks are fetched."""
    out = np.empty((len(rows), *spec.shape[1:]), spec.dtype) if out is None else out
    if not out.size:
        return out
    chunks, starts = np.unique(rows // spec.chunk_rows, return_index=True)
    edges = [*starts, len(rows)]

    def fill(index: int) -> None:
        values, span = _read_chunk(url, spec, chunks[index]), slice(*edges[index : index + 2])
        wanted = rows[span] % spec.chunk_rows
        contiguous = wanted[-1] - wanted[0] + 1 == len(wanted)
        out[span] = values[wanted[0] : wanted[-1] + 1] if contiguous else values[wanted]

    overlapped(url, fill, range(len(chunks)))
    return out


def _read_chunk(array_url: str, spec: ArraySpec, number: int) -> np.ndarray:
    url = f"{array_url}/c.{number}{'.0' * (len(spec.shape) - 1)}"
    data = files.read_if_present(url)
    if data is None:
        raise BadChunk(f"{url} is missing")
    # Over any message followed by its own CRC-32C, the CRC is this constant; checking so saves a copy.
    if len(data) <= _CHECKSUM_BYTES or google_crc32c.value(data) != 0x48674BC7:
        raise BadChunk(f"{url} fails its checksum")
    payload = memoryview(data)[:-_CHECKSUM_BYTES]
    if spec.compressed:
        from numcodecs import Zstd

        payload = memoryview(Zstd().decode(payload))
    shape = (spec.chunk_rows, *spec.shape[1:])
    if len(payload) != math.prod(shape) * np.dtype(spec.dtype).itemsize:
        raise BadChunk(f"{url} has the wrong length")
    return np.frombuffer(payload, spec.dtype).reshape(shape)


def pack_ragged(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return all rows in one array, and the offsets at which each part starts and ends."""
    filled = [part for part in parts if len(part)]
    return np.concatenate(filled or parts[:1]), np.cumsum([0, *map(len, parts)])
