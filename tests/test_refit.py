"""Training again under vocabularies that are kept: by `update --refit`, and by `run --vocabulary`."""

import contextlib
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import CLASSES, collection, encoded, save, texture
from PIL import Image
from support import SMALL, computed

import bovwdist
from bovwdist import InputError
from bovwdist.evaluation.splits import Subset, content_keys, partition, partition_around
from bovwdist.settings import SplitSettings


@pytest.fixture
def photos(tmp_path):
    return collection(tmp_path / "photos")


def sides_by_bytes(model):
    return {Path(row.path).read_bytes(): row.split for row in model.table.itertuples()}


def contents_on(model, side):
    return {content for content, its_side in sides_by_bytes(model).items() if its_side == side}


def contents_seen(model):
    manifest = model.catalogue.collection.manifest
    rows = np.flatnonzero(np.isin(content_keys(manifest.ids), model.fitted.seen.read("contents")))
    return {Path(manifest.paths[row]).read_bytes() for row in rows}


def move(path, label):
    (path.parents[1] / label).mkdir(exist_ok=True)
    return path.rename(path.parents[1] / label / f"moved-{path.name}")


@pytest.mark.parametrize("seed", range(40))
def test_a_picture_keeps_its_side_and_none_that_was_seen_is_tested(seed):
    random = np.random.default_rng(seed)
    sizes = [{}, {"train_per_class": 5}, {"test_per_class": 3}, {"train_per_class": 4, "test_per_class": 2}][seed % 4]
    settings, nothing = SplitSettings(**sizes), np.zeros(60, np.int8)
    hashes = random.integers(2**63, size=50, dtype=np.uint64)[random.integers(50, size=60)]  # with copies
    labels = random.integers(-1, 3, 60)
    first = partition(labels, hashes, nothing, settings)
    earlier = np.select([first.trainable, first.tested], [Subset.TRAIN, Subset.TEST], Subset.NONE)
    is_seen = (random.random(60) < 0.3) & ~np.isin(hashes, hashes[first.tested])

    unchanged = partition_around(labels, hashes, nothing, settings, first.trainable, earlier)
    assert (unchanged.trainable == first.trainable).all()
    assert (unchanged.tested == first.tested).all()
    labels = np.where(random.random(60) < 0.4, random.integers(4, size=60), labels)
    second = partition_around(labels, hashes, nothing, settings, is_seen, earlier)
    assert second.trainable[first.trainable].all()
    assert second.tested[first.tested].all()
    assert not np.isin(hashes[second.tested], hashes[is_seen | second.trainable]).any()


def test_relabelling_encodes_nothing_and_moves_no_image_across_the_split(run, cli, photos, on_cluster):
    first = run(photos)
    sides = sides_by_bytes(first)
    for number in range(6):
        move(photos / f"rings/{number}.png", "circles")
    summary = cli("update", first.store.root, "--refit", *on_cluster, "--json").json
    second = bovwdist.load(first.store.root)
    assert not computed(summary).keys() & {"inspect", "sample", "vocabulary", "encode", "gram", "projection", "index"}
    assert (summary["changes"]["extracted"], "model_run" in summary, second.run) == (0, False, summary["run"])
    assert second.classes == ["circles", *CLASSES]
    assert sides_by_bytes(second) == sides
    assert summary["headline"]["tested"] == first.summary["headline"]["tested"]
    assert "Accuracy:" in cli("status", first.store.root).out


def test_a_refit_of_unchanged_images_scores_as_the_run_did(run, photos, client):
    first = run(photos, {"svm.c": [1, 10], "split.repeats": 1})
    second = first.update(refit=True, client=client)
    [saved] = [row for row in first.summary["results"] if row["saved"]]
    assert [(row["accuracy"], row["map"], row["settings"]) for row in second.summary["results"]] == [
        (saved["accuracy"], saved["map"], saved["settings"])
    ]
    assert second.summary["retrieval"] == first.summary["retrieval"]


def test_sides_outlive_updates_cleaning_and_an_images_absence(run, cli, photos, client, tmp_path):
    model = run(photos)
    sides = sides_by_bytes(model)
    away = shutil.move(photos / "tiles", tmp_path / "away")
    for seed in range(20, 30):
        save(photos / f"rings/{seed}.png", texture("rings", seed))
    model = model.update(client=client).update(refit=True, client=client).update(client=client)
    assert cli("clean", model.store.root, "--keep", 1, "--compact").status == 0
    shutil.move(away, photos / "tiles")
    model = model.update(refit=True, client=client)
    assert sides.items() <= sides_by_bytes(model).items()
    assert len(contents_on(model, "test")) == 4 + 4 + 7  # the new rings are split as the others were
    assert cli("verify", model.store.root).status == 0


def test_images_that_were_sampled_before_they_had_labels_are_not_tested(run, photos, client):
    unlabelled = run(photos, {"vocabulary.max_images": 28}, labels="none")
    seen = contents_seen(unlabelled)
    resized = Image.open(io.BytesIO(min(seen))).resize((120, 96))
    for name in CLASSES:
        save(photos / name / "resized.png", encoded(resized))
    model = unlabelled.update(refit=True, labels="folder", client=client)
    tested = contents_on(model, "test")
    assert (len(seen), len(tested) > 0) == (28, True)
    assert not tested & {*seen, encoded(resized)}


@pytest.mark.parametrize("is_exported", [False, True])
def test_another_collection_gets_the_same_vectors_and_tests_no_image_that_was_seen(
    cli, model, images, tmp_path, on_cluster, is_exported
):
    source = model.store.root
    if is_exported:
        model.export(model=(source := tmp_path / "exported"))
    others = shutil.copytree(images, tmp_path / "others")
    flags = ["--vocabulary", source, "--set", "seed=5", *on_cluster, "--json"]
    summary = cli("run", others, "--out", tmp_path / "store", *flags).json
    if is_exported:
        shutil.rmtree(source)
    borrower = bovwdist.load(tmp_path / "store")
    assert ("sample" in computed(summary), summary["vocabulary_run"]) == (False, model.run)
    assert summary["config"]["tables"] == SMALL | {"seed": 5}
    np.testing.assert_array_equal(borrower.vectors, model.vectors)
    assert contents_on(borrower, "test") == contents_on(model, "test")
    assert borrower.predict(texture("tiles", 99))[0]["label"] == "tiles"


def test_a_config_that_needs_other_words_is_refused(model, images, run):
    with pytest.raises(InputError, match=r"vocabulary\.words is 8 there and 9 here"):
        run(images, {"vocabulary.words": 9}, vocabulary=model.store.root)
    with pytest.raises(InputError, match="no channel 'texture'"):
        run(images, config="photos", vocabulary=model.store.root)
    pyramids = run(images, {"encoding.pyramid": ["1x1", "2x2"]}, config=SMALL, vocabulary=model.store.root)
    assert [row["accuracy"] for row in pyramids.summary["results"]] == [1, 1]


def test_a_run_that_encodes_everything_again_names_the_cheaper_way(run, photos):
    assert "advice" not in run(photos).summary
    assert "advice" not in run(photos, {"vocabulary.words": 6}).summary
    for seed in range(20, 24):
        save(photos / f"rings/{seed}.png", texture("rings", seed))
    assert re.search("36 images are encoded again.*--refit", run(photos, {"vocabulary.words": 6}).summary["advice"])


def test_the_page_on_the_loop_runs(tmp_path, capsys):
    for name in CLASSES:
        for seed in range(16):
            save(tmp_path / ("photos" if seed < 12 else "new-photos") / name / f"{name}{seed}.png", texture(name, seed))
    (tmp_path / "photos/rings/rings3.png").rename(tmp_path / "photos/tiles/rings3.png")
    page = (Path(__file__).parents[1] / "docs/loop.md").read_text()
    names = {}
    with contextlib.chdir(tmp_path):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert (tmp_path / "photos/rings/rings3.png").exists()
    assert (names["scores"]["results"][0]["accuracy"], len(names["rows"]), names["unsure"]) == (1, 12, [])
