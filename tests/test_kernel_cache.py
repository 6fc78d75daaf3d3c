import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import json, numba
from bovwdist.simd import kernel, target

@kernel
def ours(x):
    return x + 1

@numba.njit(cache=True)
def theirs(x):
    return x + 2

assert (ours(1), theirs(1)) == (2, 3)
folders = {"ours": ours.stats.cache_path, "theirs": theirs.stats.cache_path}
print(json.dumps(folders | {"hits": len(ours.stats.cache_hits), "features": sorted(target.CPU_FEATURES)}))
"""


@pytest.fixture
def compiled(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return lambda **env: json.loads(subprocess.check_output([sys.executable, script], env=inherited | env))


def test_each_kind_of_cpu_has_its_own_folder(compiled, tmp_path):
    host = compiled()
    generic = compiled(NUMBA_CPU_NAME="generic")
    masked = compiled(NUMBA_CPU_FEATURES=f"+{host['features'][0]}")  # the host's name, with one feature
    folders = {Path(own["ours"]) for own in (host, generic, masked)}
    assert [folder.parent for folder in folders] == [tmp_path / "__pycache__"] * 3
    assert [len(list(folder.glob("*.nbc"))) for folder in folders] == [1, 1, 1]
    assert (generic["features"], masked["features"]) == ([], host["features"][:1])
    assert host["theirs"] == generic["theirs"] == str(tmp_path / "__pycache__")
    assert compiled() == host | {"hits": 1}


def test_the_folder_lies_beneath_the_users_own(compiled, tmp_path):
    found = compiled(NUMBA_CACHE_DIR=str(tmp_path / "kernels"), NUMBA_CPU_NAME="generic")
    ours, theirs = Path(found["ours"]), Path(found["theirs"])
    assert ours.name.startswith("generic-")
    assert (ours.parent, theirs.parent) == (theirs, tmp_path / "kernels")
