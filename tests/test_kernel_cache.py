import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMAND, assert_same_run, computed

import bovwdist
from bovwdist.demo import make_demo
from bovwdist.simd.target import CPU_LEVEL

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


def test_a_first_run_shares_the_compiling_and_gives_the_bits_of_a_later_one(images, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    for store in ("cold", "warm"):
        command = [*COMMAND, "run", images, "--out", tmp_path / store, "--workers", "2", "--set", "encoding.bits=32"]
        subprocess.run(command, env=environment, check=True, capture_output=True)
    cold, warm = (bovwdist.load(tmp_path / store) for store in ("cold", "warm"))
    assert computed(cold.summary).keys() - computed(warm.summary).keys() == {"compile"}
    assert_same_run(cold, warm)


@pytest.mark.skipif(not CPU_LEVEL, reason="needs AVX2")
def test_a_precompiled_installation_compiles_nothing(tmp_path):
    source = Path(bovwdist.__file__).parent
    shutil.copytree(source, tmp_path / "bovwdist", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(source.with_name("configs"), tmp_path / "bovwdist/presets")
    subprocess.run([*COMMAND, "compile", "--level", CPU_LEVEL], cwd=tmp_path, check=True)
    for path in (tmp_path / "bovwdist").rglob("*.py"):
        os.utime(path, (0, 0))  # as an image's layers may

    images, query = make_demo(tmp_path)
    commands = [
        ["run", images, "--out", "store"],
        ["search", "store", query, "--mode", "class-colour"],
        ["neighbors", "store", "--metric", "manhattan"],
        ["duplicates", "store"],
    ]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    for command in commands:
        subprocess.run([*COMMAND, *command], cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert not list((tmp_path / "kernels").rglob("*.nbc"))
    assert bovwdist.load(tmp_path / "store").summary["headline"]["accuracy"] > 0.9
