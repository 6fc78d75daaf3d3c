"""`clean` spares work that can be resumed, and drivers that may wake."""

import time

import pytest
from pictures import collection, save, texture
from support import computed, contents_of

import bovwdist
from bovwdist.pipeline import training
from bovwdist.store import Store, current, runs
from bovwdist.upkeep import cleaning


class Stopped(Exception):
    pass


@pytest.fixture
def stopped(run, monkeypatch):
    """Runs as far as the index."""

    def stop(*arguments):
        raise Stopped

    def stopped(*arguments):
        with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
            patch.setattr(training, "build_index", stop)
            run(*arguments)

    return stopped


def test_a_stopped_run_keeps_what_it_made_and_reused_until_it_has_been_resumed(cli, run, stopped, tmp_path, client):
    images = collection(tmp_path / "images", 6)
    lender = run(images)
    stopped(images, {"svm.c": 3})  # it reuses the lender's vectors
    run(images, {"vocabulary.words": 4}).update(client=client)
    outcome = cli("clean", lender.store.root, "--keep", 1, "--json")
    assert lender.run in outcome.json["runs"]
    assert "may yet be resumed" in outcome.err
    assert computed(run(images, {"svm.c": 3}).summary) == {}
    cli("clean", lender.store.root, "--keep", 1)
    assert len(lender.store.run_ids()) == 1


def test_a_run_can_be_removed_by_name_unless_it_is_current(cli, run, stopped, images):
    model = run(images)
    stopped(images, {"vocabulary.words": 4})
    abandoned = model.store.run_ids()[0]
    assert cli("clean", model.store.root, "--run", model.run).status == 2
    removed = cli("clean", model.store.root, "--run", abandoned, "--json").json
    assert (removed["runs"], removed["outputs"] > 0) == ([abandoned], True)
    assert computed(run(images).summary) == {}


def test_a_driver_that_wakes_finds_its_work_or_does_it_again(cli, run, images, tmp_path, monkeypatch):
    lender, store = run(images), tmp_path / "store"
    run(images, {"vocabulary.words": 4})
    unreceipted = save(store / f"data/encode/{'0' * 32}-{'0' * 8}/vectors/c.0.0", b"being written")

    def stall(*arguments, build=training.build_index):
        index = build(*arguments)
        if lender.run in lender.store.run_ids():
            with monkeypatch.context() as patch:
                patch.setattr(runs, "STALLED_AFTER_SECONDS", -1)
                cleaning.clean(lender.store, 1, (), dry_run=False)
            assert unreceipted.exists()
        return index

    monkeypatch.setattr(training, "build_index", stall)
    woken = run(images)  # it has reused all, and so has had no cause to record that
    assert computed(woken.summary)["encode"]
    assert woken.search(texture("tiles", 99))[0]["label"] == "tiles"
    assert cli("verify", store).status == 0
    cli("clean", store)
    assert not unreceipted.exists()


def test_a_driver_that_stalls_just_before_it_becomes_current_keeps_its_run(run, images, monkeypatch):
    store = run(images).store

    def stall(*arguments, make_current=current.make_current):
        with monkeypatch.context() as patch:
            patch.setattr(runs, "STALLED_AFTER_SECONDS", -1)
            assert cleaning.clean(store, 1, (), dry_run=False).runs == []
        return make_current(*arguments)

    monkeypatch.setattr(current, "make_current", stall)
    assert run(images, {"svm.c": 3}).run == current.current_run(store)


def test_a_stalled_run_is_kept_for_a_week_even_if_another_has_done_its_work(cli, run, images):
    model = run(images)
    for silence, is_kept in ((3600, True), (8 * 86_400, False)):
        then = time.time() - silence
        elsewhere = {"state": "running", "driver": {"host": "elsewhere", "boot": 0}, "heartbeat": then, "started": then}
        runs.write_heartbeat(model.store, model.summary | elsewhere | {"run": (name := runs.new_run_id())})
        cli("clean", model.store.root, "--keep", 1)
        assert (name in model.store.run_ids()) == is_kept


def test_a_clean_that_is_stopped_anywhere_leaves_no_damage(cli, run, images, monkeypatch):
    run(images, {"vocabulary.words": 4})
    model, remove = run(images), Store.remove
    for allowed in (1, 1, 1, 2, 20, 40):
        left = iter(range(allowed))

        def remove_some(store, name, left=left):
            if next(left, None) is None:
                raise Stopped
            remove(store, name)

        with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
            patch.setattr(Store, "remove", remove_some)
            cleaning.clean(model.store, 1, (), dry_run=False)
        assert cli("verify", model.store.root).status == 0
    assert cli("clean", model.store.root, "--json").json["outputs"]
    assert model.store.run_ids() == [model.run]


def test_a_compact_store_gives_every_answer_and_keeps_what_can_be_resumed(cli, run, stopped, tmp_path, client):
    images, query = collection(tmp_path / "images", 6), texture("tiles", 99)
    stored = {"features.store": True}
    older, model = run(images, stored | {"svm.kernel": "rbf"}), run(images, stored)
    before = [(fitted.predict(query), fitted.search(query, mode="blend")) for fitted in (older, model)]

    rehearsed = cli("clean", model.store.root, "--compact", "--dry-run", "--json").json
    assert rehearsed == cli("clean", model.store.root, "--compact", "--json").json
    stages = {output.stage for _, output in model.store.all_receipts()}
    assert stages.isdisjoint({"sample", "gram", "extract", "svm"})
    reloaded = [bovwdist.load(model.store.root, fitted.run) for fitted in (older, model)]
    assert [(fitted.predict(query), fitted.search(query, mode="blend")) for fitted in reloaded] == before
    assert cli("verify", model.store.root).status == 0
    assert cli("report", model.store.root, "--html", tmp_path / "report.html").status == 0

    save(images / "tiles/new.png", query)
    assert model.update(client=client).summary["changes"]["extracted"] == 1
    (images / "tiles/new.png").unlink()
    again = run(images, stored)
    assert again.summary["results"] == model.summary["results"]
    assert "encode" not in computed(again.summary)

    stopped(images, {"vocabulary.words": 4})
    cli("clean", model.store.root, "--compact")
    assert computed(run(images, {"vocabulary.words": 4}).summary) == {}


def test_runs_lists_states_settings_scores_and_sizes(cli, run, stopped, images, tmp_path):
    first, second = run(images, {"svm.c": 3}), run(images, {"vocabulary.words": 4})
    stopped(images, {"vocabulary.words": 5})
    rows = cli("runs", first.store.root, "--json").json
    assert [(row["state"], row["current"]) for row in rows] == [
        ("failed", False),
        ("finished", True),
        ("finished", False),
    ]
    assert [row["run"] for row in rows[1:]] == [second.run, first.run]
    assert (rows[2]["settings"]["svm.c"], rows[2]["headline"]) == (3, first.summary["headline"])
    assert all(row["bytes"] for row in rows)
    assert "vocabulary.words=8 svm.c=3" in cli("runs", first.store.root).out

    cli("clean", first.store.root, "--keep", 1, "--run", rows[0]["run"])
    [row] = cli("runs", first.store.root, "--json").json
    assert row["bytes"] == sum(map(len, contents_of(tmp_path / "store/data").values()))
