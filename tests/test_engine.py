import threading
import time
from pathlib import Path

from support import wait_for

from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.store import Store, runs
from bovwdist.store.outputs import Result


def test_a_started_task_runs_beside_later_stages_and_is_counted_once(client, tmp_path):
    def wait_for_file(path):
        deadline = time.monotonic() + 30
        while not Path(path).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return Result(info={"seen": Path(path).exists()})

    def touch(path):
        Path(path).touch()
        return Result()

    (store := Store(str(tmp_path / "store"))).mark()
    slow, flag, progress = Stage("slow", 1), str(tmp_path / "flag"), Progress()
    with Engine(store, Placement(client=client), progress) as engine:
        engine.start(slow, Task(wait_for_file, flag))
        engine.run(Stage("quick", 1), [Task(touch, flag)])
        assert engine.run(slow, [Task(wait_for_file, flag)])[0].info == {"seen": True}
    row = progress.snapshot()["stages"][0]
    assert (row["computed"], row["reused"], row["done"], row["total"]) == (1, 0, 1, 1)


def test_a_scheduler_that_never_answers_holds_up_neither_the_heartbeat_nor_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.01)
    store, progress, asked, answer = Store(str(tmp_path)), Progress(), threading.Event(), threading.Event()
    store.mark()
    with progress.published(store, lambda: (asked.set(), answer.wait()), lambda run: True):
        asked.wait()
        progress.note("later")
        wait_for(lambda: runs.read_summary(store, progress.run)["notes"])
    assert runs.read_summary(store, progress.run)["state"] == "finished"
    answer.set()
