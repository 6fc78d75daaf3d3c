"""The store deletes and overwrites only what it wrote, and no result takes the place of an input."""

import json
import shutil

import pytest
from pictures import collection, save, texture
from support import SMALL_FLAGS, contents_of

import bovwdist
from bovwdist import InputError
from bovwdist.store import layout


def test_clean_and_verify_leave_all_that_others_put_in_the_store(run, cli, images, tmp_path):
    store = tmp_path / "store"
    dropped = run(images, {"vocabulary.words": 4})
    inside = collection(store / "data/photos", 4)
    strays = [
        "archives/originals.zip",
        "archives/2019-20190101.tar",
        "data/encode/notes.txt",
        "receipts/scan/mine.json",
        "receipts/notes.txt",
        "current/notes.json",
        f"runs/{dropped.run}/report.html",
        f"runs/{dropped.run}/uses/mine.json",
        f"{dropped.fitted.classifier.fit.parameters.folder}/weights/notes.txt",
    ]
    own = {save(store / name, b"mine"): b"mine" for name in strays} | contents_of(inside)
    (store / "data/linked").symlink_to(images)
    run(inside)
    assert cli("verify", store).status == 0
    assert cli("clean", store, "--keep", 1, "--json").json["runs"] == [dropped.run]
    assert {path: path.read_bytes() for path in own} == own
    assert len(contents_of(images)) == 36
    assert cli("clean", store, "--json").json == {"runs": [], "outputs": 0, "bytes": 0}
    assert cli("verify", store).status == 0


def test_the_store_knows_every_file_that_it_writes(run, images, tmp_path, client):
    model = run(shutil.make_archive(tmp_path / "packed", "gztar", images), {"search.scan_limit": 10})
    list(model.neighbors(2, client=client))
    model.export_pairs(tmp_path / "pairs.txt", client=client)
    model.duplicates(client=client)
    names = [str(path.relative_to(tmp_path / "store")) for path in contents_of(tmp_path / "store")]
    assert [name for name in names if not layout.is_own(name)] == []
    assert max(name.count("/") + 1 for name in names) == layout.DEEPEST


@pytest.fixture(scope="module")
def project(tmp_path_factory, client):
    """A run from a label table and a config, and an export of its model."""
    root = tmp_path_factory.mktemp("project")
    images = collection(root / "images", 4)
    save(images / "rings/no suffix", texture("rings", 9))
    rows = "".join(f"{path.relative_to(images)},{path.parent.name}\n" for path in images.glob("*/*"))
    (root / "labels.csv").write_text(f"path,label\n{rows}")
    (root / "recipe.cfg").write_text('extends = "fisher-2017"')
    options = {"labels": root / "labels.csv", "overrides": SMALL_FLAGS[3::2], "client": client}
    bovwdist.run(images, root / "store", root / "recipe.cfg", **options).export(model=root / "model")
    (root / "link.csv").symlink_to(root / "labels.csv")
    (root / "link.html").symlink_to(root / "store/manifest.json")
    save(root / "query.dat", b"not even an image")
    return root


@pytest.mark.parametrize(
    "target",
    [
        *(
            "labels.csv",
            "link.csv",
            "images/../labels.csv",
            "recipe.cfg",
            "images/rings/0.png",
            "images/rings/no suffix",
        ),
        *("store/bovwdist.json", "store/archives", "link.html", "store/current/0000000009.json", "model/bovwdist.json"),
    ],
)
def test_no_output_option_replaces_an_input_or_a_file_of_a_store(cli, project, target):
    before, store, query = contents_of(project), project / "store", project / "images/tiles/0.png"
    for command in (
        ["predict", store, query, "--csv"],
        ["search", store, query, "--html"],
        ["neighbors", store, "--csv"],
        ["duplicates", store, "--csv"],
        ["report", store, "--html"],
        *(["export", store, option] for option in ("--vectors", "--table", "--pairs")),
    ):
        outcome = cli(*command, project / target)
        assert (outcome.status, "is never replaced" in outcome.err) == (2, True), command
    with pytest.raises(InputError, match="never replaced"):
        bovwdist.load(store).export(table=project / target)
    assert contents_of(project) == before


def test_a_label_table_is_known_wherever_it_or_the_model_has_gone(cli, project, tmp_path):
    moved = shutil.copy(project / "labels.csv", tmp_path / "results.csv")
    for command in (
        ["predict", project / "model", project / "images", "--csv", moved],
        ["report", project / "store", "--csv", tmp_path, "--html", tmp_path / "report.html"],
    ):
        assert "an input of run" in cli(*command).err
    assert moved.read_bytes() == (project / "labels.csv").read_bytes()


def test_two_results_cannot_share_a_file(cli, project, tmp_path):
    assert "two results" in cli("export", project / "store", "--table", tmp_path / "a", "--pairs", tmp_path / "a").err
    assert not contents_of(tmp_path)


def test_a_command_spares_its_own_input(cli, project):
    assert (
        "an input of this command"
        in cli("predict", project / "store", *[project / "query.dat", "--csv"], project / "query.dat").err
    )


def test_an_earlier_result_is_replaced_even_inside_the_store(cli, project, tmp_path):
    store = shutil.copytree(project / "store", tmp_path / "store")
    for name in ("rings", "tiles"):
        assert cli("predict", store, project / "images" / name, "--csv", store / "out.csv").status == 0
    assert "rings/" not in (store / "out.csv").read_text()


def test_a_model_is_never_exported_over_runs(cli, run, project, tmp_path):
    shutil.copytree(project / "model", tmp_path / "store")
    own = run(project / "images")
    assert "runs of its own" in cli("export", project / "store", "--model", tmp_path / "store").err
    assert bovwdist.load(tmp_path / "store").run == own.run


def test_the_demo_leaves_a_folder_of_other_pictures_alone(cli, tmp_path):
    query = save(tmp_path / "query.jpg", b"mine")
    assert cli("demo", "--out", tmp_path).status == 2
    assert contents_of(tmp_path) == {query: b"mine"}


@pytest.mark.parametrize("name", ["bovwdist.json", "manifest.json"])
def test_a_strangers_file_is_not_taken_for_a_stores(cli, images, tmp_path, name):
    marker = save(tmp_path / name, json.dumps({"my": "settings"}).encode())
    assert [cli(*command).status for command in (["run", images, "--out", tmp_path], ["verify", tmp_path])] == [2, 2]
    assert list(contents_of(tmp_path)) == [marker]


def test_plan_writes_nothing_whatever_it_meets(cli, run, tmp_path):
    first, second = collection(tmp_path / "first", 4), collection(tmp_path / "second", 5)
    for images in (
        first,
        second,
        first,
        second,
    ):  # after which the manifest of `first` is stored, but is not the newest
        run(images, SMALL_FLAGS[3::2], "fisher-2017")
    for harm in (lambda: None, lambda: [path.unlink() for path in tmp_path.glob("store/data/manifest/*/ids/c.*")]):
        harm()
        before = contents_of(tmp_path)
        assert cli("plan", first, "--out", tmp_path / "store", *SMALL_FLAGS).status == 0
        assert contents_of(tmp_path) == before
