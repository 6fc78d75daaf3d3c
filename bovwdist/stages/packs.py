"""Joining the shards' small arrays into a few large ones, so that a first search does not ask for each shard's.

Packs fill up in order, so an update makes only the last one again.
"""

from collections.abc import Sequence

import numpy as np

from bovwdist.artifacts.status import PerShard
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, Result, read_from_each

PACK = Stage("pack", 1, Step.INDEX)
_FEW_SHARDS = 32  # are fetched in one round
_PACK_BYTES = 16 << 20


def pack(engine: Engine, manifest: Manifest, arrays: dict[str, PerShard]) -> dict[str, PerShard]:
    """Join the shards' outputs into packs, for each array's name. No packs are made for a few shards."""
    tasks = {}
    for name, outputs in arrays.items():
        for shards in _grouped(manifest, outputs, name) if len(outputs) > _FEW_SHARDS else ():
            starts = manifest.bounds[shards] - manifest.bounds[shards[0]]
            tasks[name, shards[0]] = Task(_join, [outputs[shard] for shard in shards], starts, name)
    packs: dict[str, PerShard] = {}
    for (name, shard), output in (engine.run_keyed(PACK, tasks) if tasks else {}).items():
        packs.setdefault(name, {})[shard] = output
    return packs


def _grouped(manifest: Manifest, outputs: PerShard, name: str) -> list[list[int]]:
    spec = next(iter(outputs.values())).specs[name]
    slot_bytes = int(np.prod(spec.shape[1:])) * np.dtype(spec.dtype).itemsize
    groups: dict[int, list[int]] = {}
    for shard in sorted(outputs):
        groups.setdefault(int(manifest.bounds[shard]) * slot_bytes // _PACK_BYTES, []).append(shard)
    return list(groups.values())


def _join(outputs: Sequence[Output], starts: np.ndarray, name: str) -> Result:
    """Join the shards' arrays by slot. A shard that has no output leaves zeros."""
    parts = read_from_each(outputs, name)
    joined = np.zeros((starts[-1] + len(parts[-1]), *parts[0].shape[1:]), parts[0].dtype)
    for start, part in zip(starts, parts, strict=True):
        joined[start : start + len(part)] = part
    return Result({name: joined}, chunk_bytes=_PACK_BYTES)
