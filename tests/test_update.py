"""An update loses no image by accident, keeps its run's choices, and says whose scores it shows."""

import os
import shutil
import subprocess
import tarfile

import pytest
from pictures import CLASSES, collection, encoded, save, scene, texture
from support import COMMAND, page_of, tool

import bovwdist
from bovwdist import BovwError, BovwWarning


def labels_of(model):
    manifest = model.catalogue.collection.manifest
    return {path: manifest.label(row) for row, path in enumerate(manifest.paths)}


def unmount(folder):
    folder.rename(folder.parents[1] / "away")
    (folder / "lost+found").mkdir(parents=True)


@pytest.mark.parametrize("place", ["disks/nas", "images/tiles", "images/linked"])
def test_an_empty_mount_point_or_a_broken_link_stops_it(run, cli, tmp_path, on_cluster, place):
    images, nas = collection(tmp_path / "images", 6), tmp_path / "disks/nas"
    save(nas / "rings/0.png", texture("rings", 50))
    (images / "linked").symlink_to(save(tmp_path / "far/0.png", texture("tiles", 50)).parent)
    model = run([images, nas])
    shutil.rmtree(tmp_path / "far") if "linked" in place else unmount(tmp_path / place)
    outcome = cli("update", model.store.root, *on_cluster)
    assert (outcome.status, str(tmp_path / place) in outcome.err, "--force" in outcome.err) == (1, True, True)
    assert bovwdist.load(model.store.root).run == model.run
    if "nas" in place:
        with pytest.raises(BovwError, match="not mounted"):
            run([images, nas])
    assert cli("update", model.store.root, "--force", *on_cluster, "--json").json["changes"]["removed"]


@pytest.mark.parametrize("place", ["tiles", "tiles/0.png"])
def test_what_has_become_unreadable_stops_it(run, tmp_path, place):
    model = run(images := collection(tmp_path / "images", 4))
    (images / place).chmod(0)
    # Root without these rights is like any other owner.
    plainly = [tool("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*plainly, *COMMAND, "update", model.store.root, "--workers", "1"], capture_output=True, text=True
    )
    assert (done.returncode, f"{images / place}: cannot read: permission denied" in done.stderr) == (1, True), (
        done.stderr
    )
    if place == "tiles":
        again = subprocess.run([*plainly, *COMMAND, "run", images, "--out", model.store.root], capture_output=True)
        assert (again.returncode, b"had 4 images that it now cannot see" in again.stderr) == (1, True)
    assert bovwdist.load(model.store.root).run == model.run


def test_a_source_that_has_moved_is_guarded_too(run, cli, tmp_path, on_cluster):
    store = run(collection(tmp_path / "images", 4)).store.root
    unmount((tmp_path / "images").rename(tmp_path / "moved") / "tiles")
    assert "remove 4 images that it cannot see" in cli("update", store, tmp_path / "moved", *on_cluster).err


def test_a_tar_that_is_cut_short_is_no_removal(run, cli, images, tmp_path):
    store = run(path := shutil.make_archive(tmp_path / "packed", "tar", images)).store.root
    with tarfile.open(path) as archive:
        os.truncate(path, archive.getmembers()[30].offset + 100)
    assert "cannot read the archive" in cli("update", store).err


def test_removing_most_images_needs_force_and_add_keeps_the_sources(run, cli, tmp_path, on_cluster):
    store = run(collection(tmp_path / "images", 4)).store.root
    inbox = save(tmp_path / "inbox/IMG_1.png", texture("rings", 50)).parent
    outcome = cli("update", store, inbox, *on_cluster)
    assert (outcome.status, "remove 12 of 12" in outcome.err, "--add" in outcome.err) == (2, True, True)
    added = cli("update", store, "--add", inbox, *on_cluster, "--json").json
    assert added["changes"] == {"added": 1, "changed": 0, "renamed": 0, "removed": 0, "extracted": 1}
    assert cli("update", store, *on_cluster, "--json").json["images"]["ok"] == 13
    assert labels_of(bovwdist.load(store))[str(inbox / "IMG_1.png")] is None
    assert cli("update", store, inbox, "--force", *on_cluster, "--json").json["images"]["ok"] == 1


@pytest.mark.parametrize(
    ("form", "stray", "label"),
    [
        ("{number}_{index}.png", "cover.png", None),  # a name of another form would have ended the scheme
        ("{number}_{index}.png", "1_extra.png", "1"),
        ("{kind}{index}.png", "new/a.png", None),  # a folder would have begun one
        ("wrapper/{kind}/{index}.png", "other/a.png", None),  # the wrapper would have become a class
        ("wrapper/{kind}/{index}.png", "wrapper/new/a.png", "new"),
        ("{side}/{kind}/{index}.png", "train/new/a.png", "new"),
        ("{kind}/{side}/{index}.png", "rings/other/a.png", "rings"),  # it would have asked which level is meant
    ],
)
@pytest.mark.parametrize("has_moved", [False, True])
def test_one_new_file_changes_no_other_label(run, tmp_path, client, form, stray, label, has_moved):
    for number, kind in enumerate(CLASSES):
        for index, side in enumerate(["train", "train", "train", "test"]):
            save(
                tmp_path / "images" / form.format(number=number, kind=kind, index=index, side=side),
                texture(kind, index),
            )
    model = run(images := tmp_path / "images")
    if has_moved:
        images = images.rename(tmp_path / "moved")
    expected = {path.replace(str(tmp_path / "images"), str(images)): own for path, own in labels_of(model).items()}
    expected[str(save(images / stray, texture("rings", 50)))] = label
    for _ in range(2):
        updated = model.update(images, client=client)
        assert (labels_of(updated), updated.summary["labels"]) == (expected, model.summary["labels"])


def test_an_added_source_renames_no_numbered_class(run, tmp_path, client):
    for folder, first in (("corel", 0), ("ghim", 10)):
        for number in range(8):
            save(tmp_path / f"{folder}/{number % 2}_{number}.png", texture(CLASSES[number % 2], first + number))
    model = run(tmp_path / "corel")
    labels = labels_of(model.update(add=tmp_path / "ghim", client=client))
    assert labels_of(model).items() < labels.items()
    assert set(labels.values()) == {"0", "1", "ghim/0", "ghim/1"}


def test_blocks_do_not_shift(run, tmp_path, client):
    paths = [save(tmp_path / f"images/{number}.png", texture(CLASSES[number // 4], number)) for number in range(12)]
    model = run(tmp_path / "images", labels="blocks:4")
    paths[0].unlink()
    assert labels_of(model.update(client=client)).items() < labels_of(model).items()
    assert labels_of(model.update(labels="blocks:4", client=client))[str(paths[4])] == "0"


def test_a_loose_image_does_not_displace_a_folder_of_archives(run, images, tmp_path, client):
    shutil.make_archive(tmp_path / "packed/all", "zip", images)
    model = run(tmp_path / "packed")
    save(tmp_path / "packed/cover.png", texture("rings", 50))
    assert model.update(client=client).summary["images"]["ok"] == 37


def test_inherited_scores_are_marked_wherever_they_are_shown(run, cli, images, tmp_path, client):
    model = run(images)
    updated = model.update(client=client).update(client=client)
    assert updated.summary["model_run"] == model.run
    assert f"scores are those of run {model.run}" in cli("status", model.store.root).out
    updated.export(model=tmp_path / "model")
    for store in (model.store.root, tmp_path / "model"):
        cli("report", store, "--html", tmp_path / "report.html", "--csv", tmp_path)
        assert f"every score here is of run {model.run}" in (tmp_path / "report.html").read_text()
        assert all(model.run in (tmp_path / name).read_text() for name in ("results.csv", "search.csv"))
    for address in (
        "/",
        f"/runs/{updated.run}",
        f"/runs/{updated.run}/results",
        f"/compare?a={updated.run}&b={model.run}",
    ):
        assert f"of run {model.run}" in page_of(updated, address), address


@pytest.fixture
def scenes(run, tmp_path):
    for seed in range(6):
        save(tmp_path / f"images/{seed}.png", scene(seed))
    save(tmp_path / "images/copy.jpg", encoded(scene(0), "JPEG"))
    return run(tmp_path / "images")


def test_images_out_of_reach_are_named_with_the_way_to_find_them(scenes, cli, tmp_path, on_cluster):
    store, query = scenes.store.root, save(tmp_path / "query.png", scene(2))
    (tmp_path / "images").rename(tmp_path / "moved")
    advice = f"bovwdist update {store} NEW_PLACE"
    for command, status in (
        (["duplicates", store, *on_cluster], 1),
        (["update", store], 1),
        (["search", store, query, "--verify"], 0),
        (["search", store, query, "--html", tmp_path / "hits.html"], 0),
        (["report", store, "--html", tmp_path / "report.html"], 0),
    ):
        outcome = cli(*command)
        assert (outcome.status, advice in outcome.err) == (status, True), command
    assert all(advice in (tmp_path / name).read_text() for name in ("hits.html", "report.html"))
    for address in ("search?row=0", "vocabulary?channel=main&word=0"):
        assert advice in page_of(scenes, f"/runs/{scenes.run}/{address}")

    assert cli("update", store, tmp_path / "moved", *on_cluster, "--json").json["changes"]["extracted"] == 0
    assert len(cli("duplicates", store, *on_cluster, "--json").json) == 1
    assert "Warning" not in cli("search", store, query, "--verify").err


@pytest.mark.parametrize("was_known", [False, True])
@pytest.mark.parametrize("event", [os.remove, lambda path: save(path, scene(99))], ids=["gone", "replaced"])
def test_duplicates_names_no_file_that_has_changed_since_the_run(scenes, tmp_path, client, was_known, event):
    shutil.copy(tmp_path / "images/3.png", tmp_path / "images/twin.png")
    model = scenes.update(client=client)
    if was_known:
        assert len(model.duplicates(client=client)) == 2
    for name in ("copy.jpg", "twin.png"):
        event(tmp_path / "images" / name)
    with pytest.warns(BovwWarning, match=r"cannot read them .* 2 images"):
        assert model.duplicates(client=client) == []
