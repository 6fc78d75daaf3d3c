import threading
import time
from functools import partial
from pathlib import Path

import pytest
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


def test_two_chains_run_at_once_and_a_failure_of_either_is_raised(client, tmp_path):
    def meet(own, other):
        Path(own).touch()
        deadline = time.monotonic() + 30
        while not Path(other).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return Result(info={"met": Path(other).exists()})

    (store := Store(str(tmp_path / "store"))).mark()
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    with Engine(store, Placement(client=client), Progress()) as engine:
        chains = [partial(engine.run, Stage("meet", 1, Step.READ), [Task(meet, *pair)]) for pair in ((a, b), (b, a))]
        with engine.in_background(chains[1]) as second:
            assert [output.info["met"] for [output] in (chains[0](), second())] == [True, True]
        with pytest.raises(ZeroDivisionError), engine.in_background(lambda: 1 / 0) as failing:
            failing()
        with pytest.raises(ZeroDivisionError), engine.in_background(chains[0]):
            _ = 1 / 0


def test_chains_that_share_a_task_run_it_once_and_share_its_failure(client, tmp_path):
    def slow(log, divisor):
        with open(log, "a") as file:
            file.write("ran\n")
        time.sleep(0.5)
        return Result(info={"quotient": 1 / divisor})

    (store := Store(str(tmp_path / "store"))).mark()
    with Engine(store, Placement(client=client), Progress()) as engine:
        good, bad = (
            partial(engine.run, Stage("slow", 1, Step.READ), [Task(slow, str(tmp_path / "log"), divisor)])
            for divisor in (1, 0)
        )
        with engine.in_background(good) as other:
            assert good() == other()
        assert (tmp_path / "log").read_text() == "ran\n"
        with engine.in_background(bad) as other:
            for chain in (bad, other):
                with pytest.raises(ZeroDivisionError):
                    chain()
