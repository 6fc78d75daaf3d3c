"""What users stored with a release opens, whole, in every later one."""

import contextlib
import json
import shutil

import pytest
from pictures import save, texture
from released import (
    ARCHIVES,
    EXPORTED,
    HOME,
    RELEASES,
    RUNS,
    STORES,
    TWINS,
    answers_of_model,
    answers_of_store,
    answers_with_images,
    run_arguments,
)
from support import computed, contents_of, require_networks

import bovwdist
from bovwdist.storage import files
from bovwdist.store import FORMAT, Store, migration


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def home(release, request, tmp_path):
    if "neural" in request.node.name:
        require_networks()
    shutil.unpack_archive(ARCHIVES / f"{release}.tar.xz", tmp_path / "home")
    return tmp_path / "home"


@pytest.fixture
def command(cli, home):
    """What a command prints, with paths as they were when the stores were made."""

    def command(*arguments):
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out.replace(str(home), str(HOME))

    return command


def recorded(home, name):
    return json.loads((home / "answers.json").read_text())[name]


def assert_holds(found, expected, where="answers"):
    """Keys may be added. Numbers may differ in their last bits, as they do between kinds of CPU."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert found == (pytest.approx(expected, abs=5e-3) if isinstance(expected, float) else expected), where


def at_new_place(home, name):
    source, _, _, options = RUNS[name]
    return [home / source, *(["--labels", home / "labels.csv"] if options else [])]


@pytest.mark.parametrize(("release", "name"), STORES)
def test_every_command_answers_as_the_release_did(command, home, name, on_cluster, tmp_path):
    store, queries, expected = home / "stores" / name, home / "queries", recorded(home, name)
    with_images = {key: expected.pop(key) for key in ("duplicates", "search --verify")}
    assert_holds(answers_of_store(command, store, queries, tmp_path, on_cluster), expected)

    command("clean", store)
    assert_holds(answers_of_store(command, store, queries, tmp_path, on_cluster), expected)

    moved = json.loads(command("update", store, *at_new_place(home, name), "--json", *on_cluster))
    assert [moved["changes"][kind] for kind in ("added", "changed", "removed", "extracted")] == [0, 0, 0, 0]
    found = answers_with_images(command, store, queries, on_cluster)
    assert found["search --verify"] == with_images["search --verify"]
    # Those releases also took look-alikes for copies.
    for group in found["duplicates"]:
        assert any(set(group) <= set(earlier) for earlier in with_images["duplicates"])
    assert_holds(json.loads(command("predict", store, queries, "--json")), expected["predict"])


@pytest.mark.parametrize(("release", "name"), [store for store in STORES if "." not in RUNS[store[1]][0]])
def test_update_encodes_only_new_images(command, home, name, on_cluster):
    store, new = home / "stores" / name, save(home / RUNS[name][0] / "rings/new.png", texture("rings", 70))
    summary = json.loads(command("update", store, *at_new_place(home, name), "--json", *on_cluster))
    assert (summary["changes"]["added"], summary["changes"]["extracted"], computed(summary)["encode"]) == (1, 1, 1)
    assert summary["results"] == recorded(home, name)["status"]["results"]
    hits = json.loads(command("search", store, new, "--mode", "similar", "--json"))
    assert str(HOME / new.relative_to(home)) in [hit["path"] for hit in hits[:3]]
    command("clean", store, "--keep", 1)
    command("verify", store)


@pytest.mark.parametrize(("release", "name"), STORES)
def test_a_released_store_is_audited_refitted_and_exported(command, home, name, on_cluster, tmp_path):
    store = home / "stores" / name
    command("update", store, *at_new_place(home, name), *on_cluster)
    before = bovwdist.load(store).table
    if before.label.nunique() > 1:
        command("audit", store, *on_cluster)
    command("export", store, "--zarr", tmp_path / "out.zarr", *on_cluster)
    summary = json.loads(command("update", store, "--refit", "--json", *on_cluster))
    after = bovwdist.load(store).table
    assert summary["changes"]["extracted"] == 0
    assert {*after.path[after.split == "test"]} <= {*before.path[before.split != "train"]}
    assert (after.split == "test").any() == (before.split == "test").any()
    command("verify", store)


def test_a_released_model_lends_its_vocabularies(command, home, on_cluster, tmp_path):
    images = home / RUNS["photos"][0]
    command("run", images, "--out", tmp_path / "new", "--vocabulary", home / "stores/photos", *on_cluster)
    new, old = bovwdist.load(tmp_path / "new"), bovwdist.load(home / "stores/photos")
    assert (new.encode(home / "queries") == old.encode(home / "queries")).all()


def test_a_run_joins_a_released_store_and_leaves_its_run_whole(command, home, on_cluster):
    store, expected = home / "stores/photos", recorded(home, "photos")
    assert command("plan", *run_arguments("photos", home))
    command("run", *run_arguments("photos", home), "--set", "svm.c=3", *on_cluster)
    earlier = command("predict", store, home / "queries", "--run", expected["status"]["run"], "--json")
    assert_holds(json.loads(earlier), expected["predict"])
    command("verify", store)


def test_an_exported_model_answers_as_the_release_did(command, home):
    assert_holds(answers_of_model(command, home / "stores" / EXPORTED, home / "queries"), recorded(home, EXPORTED))


def test_copies_that_the_release_found_are_still_known(command, home):
    store = home / "stores" / TWINS
    assert bovwdist.load(store).known_duplicates().copies.groups == [[0, 1]]
    command("clean", store)
    assert bovwdist.load(store).known_duplicates().copies.groups == [[0, 1]]


def test_commands_that_only_read_migrate_nothing(command, home):
    store = home / "stores/updated"
    before = contents_of(store)
    answers_of_model(command, store, home / "queries")
    command("plan", *run_arguments("updated", home))
    assert contents_of(store) == before


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_migration_may_be_stopped_at_any_write(command, home, monkeypatch):
    store, expected = Store(str(home / "stores/updated")), recorded(home, "updated")
    arrays, write, allowed = contents_of(home / "stores/updated/data"), files.write, 0
    while store.format() != FORMAT:
        left = iter(range(allowed := allowed + 1))

        def write_some(*arguments, left=left, **options):
            next(left)
            write(*arguments, **options)

        with monkeypatch.context() as patch, contextlib.suppress(StopIteration):
            patch.setattr(files, "write", write_some)
            migration.make_writable(store)
        answers = answers_of_model(command, store.root, home / "queries")
        assert_holds(answers, {key: expected[key] for key in answers})
    assert contents_of(home / "stores/updated/data") == arrays


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_damaged_result_does_not_let_the_run_before_it_answer(cli, home):
    store, run = home / "stores/updated", recorded(home, "updated")["status"]["run"]
    (store / f"runs/{run}/progress.json").write_bytes(b"")
    for _ in range(2):
        assert "the store is damaged" in cli("predict", store, home / "queries").err
        assert cli("verify", store).status == 1
        assert cli("clean", store, "--keep", 1, "--json").json["runs"] == []
        migration.make_writable(Store(str(store)))
