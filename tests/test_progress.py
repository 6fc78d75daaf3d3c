"""What a run says of itself while it works."""

import itertools

import pytest
from pictures import collection

from bovwdist.engine.progress import Progress
from bovwdist.engine.tally import Tally
from bovwdist.engine.tasks import Stage, Step
from bovwdist.pipeline import forecast
from bovwdist.store.outputs import Output


class Recording(Progress):
    def __init__(self):
        super().__init__()
        self.snapshots = []

    def count_computed(self, *arguments):
        super().count_computed(*arguments)
        self.snapshots.append(self.snapshot())


@pytest.mark.parametrize(
    ("config", "settings"),
    [("photos", {}), ("objects", {}), ("photos", {"svm.gram_limit": 0}), ("photos", {"classifier": "knn"})],
    ids=str,
)
def test_every_stage_shows_from_the_start_and_no_total_grows(run, images, monkeypatch, config, settings):
    monkeypatch.setattr(forecast, "_FEWEST_IMAGES", 0)
    progress = Recording()
    summary = run(images, settings | {"vocabulary.words": 4}, config=config, progress=progress).summary
    first = {stage["name"] for stage in progress.snapshots[0]["stages"]}
    assert {stage["name"] for stage in summary["stages"] if stage["computed"]} <= first
    assert progress.snapshots[-1]["seconds_left"] > 0
    assert progress._tallies["encode"].estimated_work > 0
    for before, after in itertools.pairwise(sorted(progress.snapshots, key=lambda snapshot: snapshot["heartbeat"])):
        now = {stage["name"]: stage for stage in after["stages"]}
        for stage in before["stages"]:
            assert not stage["done"] or now[stage["name"]]["total"] <= stage["total"], stage
            assert now[stage["name"]]["done"] >= stage["done"]
    assert summary["seconds_left"] is None
    assert all(stage["done"] == stage["total"] and not stage["pending"] for stage in summary["stages"])


def test_measured_rates_take_over_from_the_estimates_and_correct_the_later_ones():
    encode, later = Stage("encode", 1, Step.ENCODE, "images"), Stage("later", 1, Step.INDEX)
    progress = Progress()
    progress.forecast({encode: 1000, later: 0}, workers=10)
    progress.show_estimates({encode: 900, later: 450})
    assert progress.snapshot()["seconds_left"] == pytest.approx(1350 / 9, abs=1)
    with progress.timing(encode):
        progress.expect(encode, 1000)
        progress.count_reused(encode, 0)
        progress.count_computed(encode, 500, [Output("", "", "", "", "", {}, {}, [], {"seconds": 675})])
        assert progress.snapshot()["seconds_left"] == pytest.approx((675 + 1.5 * 450) / 9, abs=1)


@pytest.mark.parametrize(("elapsed", "left"), [(10, 60), (14, 52), (500, 40)])
def test_tasks_that_are_under_way_count_as_partly_done(elapsed, left):
    two_of_eight = {"expected": 800, "computed": 200, "computed_tasks": 2, "spent_work": 20}
    tally = Tally(Stage("encode", 1, Step.ENCODE, "images"), began=1, seconds=elapsed, **two_of_eight)
    assert tally.work_left(pace=1, workers=2) == left


def test_stages_count_the_images_that_there_are_and_not_their_slots(run, tmp_path):
    images = collection(tmp_path / "images")
    run(images)
    for path in sorted(images.glob("*/*"))[::2]:
        path.unlink()
    assert {stage["total"] for stage in run(images).summary["stages"] if stage["name"] in ("encode", "index")} == {18}
