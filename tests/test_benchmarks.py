"""The benchmarks are too slow to run here, but they must keep up with the package's names."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(code):
    """In another process, since importing the benchmarks changes the environment and OpenCV's threads."""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_module_imports():
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("benchmarks/**/*.py")]
    assert "benchmarks.peers.vlfeat" in modules
    if not find_spec("torch"):
        modules.remove("benchmarks.peers.transformers_loop")
    python(f"import {', '.join(modules)}")


def test_a_replay_spreads_tasks_but_keeps_what_the_driver_waited_for():
    # Four tasks of 1 s are sent at once. The driver waits for them, works for 1 s, and sends one of 2 s.
    code = """
from benchmarks.replay import RecordedTask, replay
tasks = [RecordedTask(key, [], sent=0, ended=key + 1, seconds=1) for key in range(4)]
tasks.append(RecordedTask("last", [], sent=5, ended=7, seconds=2))
print([replay(tasks, began=0, ended=7.5, workers=workers) for workers in (1, 2, 16)])
"""
    assert python(code).strip() == "[7.5, 5.5, 4.5]"
