"""Which run answers, and what happens when the records of that are damaged."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from pictures import CLASSES, collection, save, texture
from support import SMALL, contents_of

import bovwdist
from bovwdist import BovwWarning
from bovwdist.engine.progress import Progress
from bovwdist.errors import Damage
from bovwdist.pipeline import update as updating
from bovwdist.storage import files
from bovwdist.store import Store, current, records


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory, client):
    """An older model that knows two classes, and the current one, which knows three."""
    root = tmp_path_factory.mktemp("two-runs")
    images = collection(root / "images")
    older = bovwdist.run([images / kind for kind in CLASSES[:2]], root / "store", SMALL, labels="folder", client=client)
    newer = bovwdist.run(images, root / "store", SMALL, client=client)
    newer.duplicates(client=client)
    return older, newer


@pytest.fixture
def store(two_runs, tmp_path):
    return shutil.copytree(two_runs[0].store.root, tmp_path / "store")


def flip_a_letter(path):
    """So that it is still JSON."""
    data = path.read_bytes()
    path.write_bytes(data.replace(b"tiles", b"tilfs", 1) if b"tiles" in data else data.replace(b"2", b"0", 1))


HARMS = {"emptied": lambda path: path.write_bytes(b""), "flipped": flip_a_letter, "removed": os.remove}
RECORDS = [
    "bovwdist.json",
    "current/*",
    *(f"runs/{{}}/{name}.json" for name in ("result", "progress", "model", "catalogue")),
]


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", RECORDS)
def test_a_damaged_record_never_lets_an_older_model_answer(cli, run, two_runs, store, tmp_path, name, harm):
    newer, query = two_runs[1], save(tmp_path / "query.png", texture("tiles", 99))
    [record] = store.glob(name.format(newer.run))
    HARMS[harm](record)
    for command in ("predict", "search"):
        outcome = cli(command, store, query, "--json")
        if outcome.status:
            assert (outcome.status, "the store is damaged" in outcome.err) == (1, True), outcome.err
        else:
            assert outcome.json[0]["label"] == "tiles"
    assert cli("status", store, "--run", newer.run).status in (0, 1)

    needed = {path: data for path, data in contents_of(store).items() if newer.run in str(path)}
    assert cli("clean", store, "--keep", 1).status in (0, 1)
    assert needed.items() <= contents_of(store).items()
    assert all((store / output.folder).exists() for output in newer.fitted.outputs)
    verified = cli("verify", store)
    assert (verified.status, str(record.parent if "*" in name else record) in verified.out) == (1, True)

    if "model" in name or "catalogue" in name or "current" in name:
        run(newer.catalogue.sources)
        assert cli("clean", store, "--run", newer.run).status == 0
    assert cli("verify", store).status == 0
    assert cli("predict", store, query, "--json").json[0]["label"] == "tiles"


@pytest.mark.parametrize("name", ["manifest.json", "runs/*/uses/run.json", "runs/*/duplicates.json"])
def test_a_record_that_only_saves_work_is_reported_once(cli, store, name):
    next(store.glob(name)).write_bytes(b"{")
    assert cli("clean", store).status == 0
    assert [cli("verify", store).status for _ in range(2)] == [1, 0]


def test_a_damaged_run_is_shown_as_such(cli, two_runs, store):
    for name in ("result", "progress"):
        (store / f"runs/{two_runs[1].run}/{name}.json").write_bytes(b"")
    assert "the store is damaged" in cli("status", store).err
    assert "is damaged, and is kept" in cli("clean", store, "--keep", 1).err
    assert bovwdist.load(store, two_runs[0].run).classes == list(CLASSES[:2])


def test_naming_a_run_mends_the_record_of_the_current_one(cli, two_runs, store, on_cluster):
    next(store.glob("current/*")).write_bytes(b"")
    assert "--run ID" in cli("update", store).err
    assert cli("update", store, "--run", two_runs[0].run, *on_cluster).status == 0
    assert bovwdist.load(store).classes == list(CLASSES[:2])


def test_verify_covers_older_runs_until_they_are_mended(cli, run, two_runs, store):
    older = two_runs[0]
    next((store / older.fitted.classifier.fit.parameters.folder).glob("weights/c.*")).unlink()
    assert cli("verify", store).status == 1
    assert older.run in cli("verify", store).out  # though the receipt has gone
    run(older.catalogue.sources, labels="folder")
    assert cli("verify", store).status == 0
    assert bovwdist.load(store, older.run).predict(texture("rings", 99))[0]["label"] == "rings"


@pytest.mark.parametrize("finder", ["verify", "run"])
def test_the_stores_copy_of_an_archive_is_checked_and_made_again(cli, run, images, tmp_path, finder):
    archive = shutil.make_archive(tmp_path / "packed", "gztar", images)
    store = run(archive).store.root
    [copy] = tmp_path.glob("store/archives/*")
    os.truncate(copy, 20_000)
    if finder == "verify":
        assert copy.name in cli("verify", store).out
    assert run(archive, {"vocabulary.words": 4}).summary["images"]["ok"] == 36
    assert cli("verify", store).status == 0


def test_any_change_to_a_record_is_found():
    data = records.encode({"classes": ["a", "b"], "sharpness": 1.5})
    assert records.decode("", "", data) == {"classes": ["a", "b"], "sharpness": 1.5}
    for place in range(len(data)):
        for harmed in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            with pytest.raises(Damage):
                records.decode("", "", harmed)


def test_a_record_is_on_the_disk_before_it_has_its_name(tmp_path, monkeypatch):
    events = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.readlink(f"/proc/self/fd/{descriptor}")))
    Store(str(tmp_path)).write_record("runs/result.json", {"run": "a"})
    assert [event.rpartition(".")[2] for event in events] == ["part", f"{tmp_path}/runs", str(tmp_path)]


@pytest.mark.parametrize("is_remote", [False, True])
def test_of_racing_successors_exactly_one_wins(request, tmp_path, is_remote):
    store = Store(request.getfixturevalue("minio") and "s3://bucket/race" if is_remote else str(tmp_path))
    current.make_current(store, "0")
    for turn in range(10):
        before, names = current.current_run(store), [f"{turn}-{number}" for number in range(6)]
        with ThreadPoolExecutor(6) as pool:
            won = list(pool.map(lambda name, before=before: current.succeed(store, before, name), names))
        assert [name for name, has_won in zip(names, won, strict=True) if has_won] == [current.current_run(store)]
    assert len(files.names_in(f"{store.root}/current")) <= 2


def test_the_run_that_finishes_last_is_current_whenever_it_started(cli, run, images, client):
    started_first = Progress()
    run(images, {"svm.c": 2})
    slow = run(images, {"svm.c": 3}, progress=started_first)
    assert bovwdist.load(slow.store.root).run == slow.run
    assert cli("status", slow.store.root, "--json").json["run"] == slow.run
    cli("clean", slow.store.root, "--keep", 1)
    assert slow.store.run_ids() == [slow.run]


def test_an_update_that_a_refit_overtakes_builds_on_the_refit(run, tmp_path, client, monkeypatch):
    images, refits = collection(tmp_path / "images", 4), []
    model = run(images)

    def overtaken(*arguments, take_in=updating._take_in, **options):
        outcome = take_in(*arguments, **options)
        if not refits:
            refits.append(run(images, {"svm.c": 5}))
        return outcome

    monkeypatch.setattr(updating, "_take_in", overtaken)
    more = save(tmp_path / "more/rings/new.png", texture("rings", 50))
    updated = model.update(add=tmp_path / "more", client=client)
    assert (updated.summary["model_run"], bovwdist.load(model.store.root).run) == (refits[0].run, updated.run)
    assert updated.search(more)[0]["path"] == str(more)


def test_an_old_handle_does_not_hide_a_refit_unless_its_run_was_named(run, images, client):
    old, refit = run(images), run(images, {"svm.c": 5})
    with pytest.warns(BovwWarning, match="has not become current"):
        assert old.update(client=client).fitted == old.fitted
    assert bovwdist.load(old.store.root).run == refit.run
    bovwdist.load(old.store.root, old.run).update(client=client)
    assert bovwdist.load(old.store.root).fitted == old.fitted


def test_the_last_export_answers(cli, two_runs, tmp_path):
    older, newer = two_runs
    for model in (newer, older, newer):
        model.export(model=tmp_path / "model")
        assert bovwdist.load(tmp_path / "model").classes == model.classes
        assert json.loads(cli("status", tmp_path / "model", "--json").out)["run"] == model.run
    assert cli("verify", tmp_path / "model").status == 0
