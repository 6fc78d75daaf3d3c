import threading

from support import wait_for

from bovwdist.engine.executor import Engine
from bovwdist.engine.heartbeat import Heartbeat
from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.launch.connect import Placement
from bovwdist.store import Store, runs
from bovwdist.store.outputs import Result


def test_equal_tasks_run_once_and_the_log_says_so(client, tmp_path, caplog):
    def square(number):
        return Result(info={"square": number**2})

    (store := Store(str(tmp_path / "store"))).mark()
    stage = Stage("squares", 1, Step.READ)
    for numbers, counts in (([2, 3, 2], "2 tasks computed, 0 reused"), ([3, 4], "1 tasks computed, 1 reused")):
        with caplog.at_level("INFO", "bovwdist"), Engine(store, Placement(client=client), Progress()) as engine:
            outputs = engine.run(stage, [Task(square, number) for number in numbers])
        assert [output.info["square"] for output in outputs] == [number**2 for number in numbers]
        assert f"squares: {counts}" in caplog.text


def test_a_scheduler_that_never_answers_holds_up_neither_the_heartbeat_nor_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.01)
    store, progress, asked, answer = Store(str(tmp_path)), Progress(), threading.Event(), threading.Event()
    store.mark()
    with Heartbeat(store, progress, lambda: (asked.set(), answer.wait())) as heartbeat:
        asked.wait()
        progress.note("later")
        wait_for(lambda: runs.read_summary(store, progress.run)["notes"])
        heartbeat.end_with(progress.snapshot() | {"state": "failed"})
    assert runs.read_summary(store, progress.run)["state"] == "failed"
    answer.set()
