"""Compiling every kernel into the installed package, so that no container or node that shares it has to."""

import platform
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bovwdist import model
from bovwdist.demo import make_demo
from bovwdist.errors import InputError
from bovwdist.launch.local import in_process_client
from bovwdist.retrieval.estimates import methods_for
from bovwdist.retrieval.metrics import METRICS
from bovwdist.retrieval.neighbours import nearest_neighbors
from bovwdist.simd import cross
from bovwdist.simd.cache import PRECOMPILED
from bovwdist.simd.target import LEVELS

_QUICK = {"vocabulary.words": 16, "vocabulary.sample_per_word": 100, "vocabulary.rounds": 2, "search.dimensions": 64}


def precompile(levels: Sequence[str] = ()) -> list[str]:
    """Returns the levels, which by default are all. There are none but those of x86-64."""
    if unknown := set(levels) - LEVELS.keys():
        raise InputError(f"there is no level {min(unknown)!r}; the levels are {' and '.join(LEVELS)}")
    if platform.machine() != "x86_64":
        return []
    PRECOMPILED.mkdir(exist_ok=True)  # to fail now, if it cannot be written
    with tempfile.TemporaryDirectory() as scratch:
        _use_every_kernel(Path(scratch))
    levels = list(levels or LEVELS)
    with ThreadPoolExecutor() as pool:
        list(pool.map(cross.compile_for, levels))
    return levels


def _use_every_kernel(scratch: Path) -> None:
    """Real runs show which types each kernel is called with."""
    images, query = make_demo(scratch)
    with in_process_client() as client:
        for preset in ("photos", "objects", "fisher-2017-tables", "knn-2012"):
            fitted = model.run(images, scratch / "store", preset, overrides=_QUICK, client=client)
            fitted.predict(query)
            for mode in fitted.searcher.modes:
                fitted.search(query, mode=mode)
        fitted.duplicates(client=client)
    rows = np.random.default_rng(0).random((8, 8), np.float32)
    for metric in METRICS:
        for method in methods_for(METRICS.index(metric)):
            nearest_neighbors(rows, 1, metric, method=method)
