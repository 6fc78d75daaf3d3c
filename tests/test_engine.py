import time
from pathlib import Path

from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.store import Store
from bovwdist.store.outputs import Result


def test_a_started_task_runs_beside_later_stages_and_is_counted_once(client, tmp_path):
    def wait_for(path):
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
        engine.start(slow, Task(wait_for, flag))
        engine.run(Stage("quick", 1), [Task(touch, flag)])
        assert engine.run(slow, [Task(wait_for, flag)])[0].info == {"seen": True}
    row = progress.snapshot()["stages"][0]
    assert (row["computed"], row["reused"], row["done"], row["total"]) == (1, 0, 1, 1)
