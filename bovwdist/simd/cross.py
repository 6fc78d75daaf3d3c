"""Compiling the kernels that this process has used for whole levels of x86-64, which it need not be able to run."""

import os
import pickle
import subprocess
import sys
from importlib import import_module
from typing import Any

from bovwdist.simd import KERNELS, Origin
from bovwdist.simd.cache import PrecompiledCache
from bovwdist.simd.target import LEVELS


def compile_for(level: str) -> None:
    """Numba's target is fixed when it is first imported, so this takes a process of its own."""
    used = {origin: dispatcher.signatures for origin, dispatcher in KERNELS.items()}
    target = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in sorted(LEVELS[level]))}
    subprocess.run([sys.executable, "-m", __name__], input=pickle.dumps(used), env=os.environ | target, check=True)


def _compile(used: dict[Origin, list[Any]]) -> None:
    for origin in used:
        found = getattr(import_module(origin.module), origin.name)
        if origin.constant is not None:
            found(origin.constant)
    for dispatcher in KERNELS.values():
        dispatcher._cache = PrecompiledCache(dispatcher.py_func)
    for origin, signatures in used.items():
        for signature in signatures:
            KERNELS[origin].compile(signature)


if __name__ == "__main__":
    _compile(pickle.load(sys.stdin.buffer))
