"""Each image is read and decoded as seldom as can be, and a large collection's sample is drawn before inspection."""

import shutil

import numpy as np
import pytest
from pictures import collection, encoded, save, scene
from PIL import Image
from support import SMALL, assert_same_run, computed, vectors_of

import bovwdist
from bovwdist.config.loading import load_config
from bovwdist.launch.local import in_process_client
from bovwdist.pipeline import description, training
from bovwdist.stages import reading, sampling, scan


@pytest.fixture
def as_large(monkeypatch):
    monkeypatch.setattr(description, "INSPECT_FIRST_MAX_IMAGES", 0)


@pytest.fixture
def counted(monkeypatch, tmp_path):
    """Runs in this process, and gives the reads and the decodes that took."""
    counts = {"reads": 0, "decodes": 0}

    def count(name, module, function):
        real = getattr(module, function)

        def counting(files, *arguments):
            counts[name] += len(files)
            return real(files, *arguments)

        monkeypatch.setattr(module, function, counting)

    count("reads", scan, "read_all")
    count("reads", reading, "read_all")
    count("decodes", reading, "decode_all_isolated")

    def counted(work):
        counts.update(reads=0, decodes=0)
        return work(client), (counts["reads"], counts["decodes"])

    with in_process_client() as client:
        yield counted


def scenes(folder, count, classes=2):
    for seed in range(count):
        save(folder / f"{seed % classes}/{seed}.png", scene(seed, (96, 72)))
    return folder


def test_a_large_collection_is_decoded_once_beside_its_sample_and_so_is_an_update(counted, as_large, tmp_path):
    images, settings = scenes(tmp_path / "images", 40), {"vocabulary.max_images": 6, "images.max_side": 256}
    model, counts = counted(
        lambda client: bovwdist.run(images, tmp_path / "s", SMALL, overrides=settings, client=client)
    )
    assert counts == (2 * 40 + 6, 40 + 6)
    scenes(images, 50)
    _, (_, decodes) = counted(lambda client: model.update(client=client))
    assert decodes == 10


def test_keypoints_colours_and_previews_share_one_pass(counted, tmp_path):
    images, settings = scenes(tmp_path / "images", 20), {"channels.keypoints.vocabulary.words": 4}
    model, counts = counted(lambda c: bovwdist.run(images, tmp_path / "s", "objects", overrides=settings, client=c))
    queries = 20  # that score object search
    assert counts == (2 * 20 + queries, 20 + queries)
    extracted = [output for _, output in model.store.all_receipts() if output.stage == "extract"]
    assert {output.specs["rows"].dtype for output in extracted if output.specs["rows"].shape[1] == 128} == {"uint8"}


def test_camera_photos_in_a_small_collection_are_decoded_once(counted, tmp_path):
    for seed in range(12):
        picture = Image.fromarray(scene(seed)).resize((1200, 900) if seed % 3 else (200, 150))
        grain = np.random.default_rng(seed).integers(30, size=(*picture.size[::-1], 3), dtype=np.uint8)
        save(tmp_path / f"images/{seed % 2}/{seed}.jpg", encoded(np.asarray(picture) // 2 + grain, "JPEG", quality=98))
    config = SMALL | {"features": SMALL["features"] | {"side": 96}, "vocabulary": {"words": 4, "fit_on": "all"}}
    model, counts = counted(lambda client: bovwdist.run(tmp_path / "images", tmp_path / "s", config, client=client))
    assert not list(tmp_path.glob("s/*/pixels/*"))
    assert counted(lambda client: bovwdist.run(tmp_path / "images", tmp_path / "s", config, client=client))[1] == (0, 0)
    small_files = 4
    assert counts == (2 * 12 + 2 * small_files, 12 + 2 * small_files)
    queried = [model.encode(path)[0] for path in model.catalogue.collection.manifest.paths]
    np.testing.assert_allclose(queried, vectors_of(model), atol=1e-6)


@pytest.mark.parametrize(
    ("preset", "overrides", "side"),
    [
        ("photos", {}, 192),
        ("photos", {"channels.shape.features.side": 400}, 400),
        ("photos", {"channels.shape.features.side": 0}, 640),
        ("photos", {"features.side": 900}, 640),
        ("photos", {"images.max_side": 640}, 640),
        ("fisher-2017", {}, 640),
    ],
)
def test_images_are_decoded_at_the_size_that_the_channels_need(preset, overrides, side):
    assert load_config(preset, overrides).variants[0].images.max_side == side


def test_both_orders_give_the_same_run_on_clean_files(run, images, monkeypatch):
    inspected_first = run(images, out="first")
    monkeypatch.setattr(description, "INSPECT_FIRST_MAX_IMAGES", 0)
    assert_same_run(inspected_first, run(images))
    assert computed(run(images).summary) == {}


@pytest.mark.parametrize("given_split", [False, True])
@pytest.mark.parametrize("max_images", [8, 1000])
def test_no_tested_picture_is_in_a_sample_that_was_drawn_first(
    run, as_large, tmp_path, monkeypatch, max_images, given_split
):
    for seed in range(60):
        first, second = ("train/", "test/" if seed % 4 == 0 else "train/") if given_split else ("", "")
        save(tmp_path / f"images/{second if seed % 3 == 0 else first}{seed % 2}/{seed}.png", scene(seed, (96, 72)))
        if seed % 3:
            save(tmp_path / f"images/{second}{seed % 2}/{seed}.jpg", encoded(scene(seed, (96, 72)), "JPEG", quality=90))
    for number in range(6):
        save(tmp_path / f"images/{first}0/broken{number}.jpg", b"\xff\xd8 %d" % number)

    samples, splits = [], []
    real_rows, real_select = sampling.sampled_rows, training.select
    monkeypatch.setattr(sampling, "sampled_rows", lambda *given: samples.append(real_rows(*given)) or samples[-1])
    monkeypatch.setattr(training, "select", lambda *given: splits.append(given[2][0].data.split) or real_select(*given))
    summary = run(tmp_path / "images", {"vocabulary.max_images": max_images}).summary
    [split] = splits
    tested = split.groups[split.partition.tested]
    assert not np.isin(tested, split.groups[samples[-1]]).any()
    assert not np.isin(tested, split.groups[split.partition.trainable]).any()
    assert len(np.unique(tested)) == (5 if given_split else 18)
    assert summary["images"]["failed"] == 6
    was_redone = any("drawn again" in note for note in summary["notes"])
    assert was_redone == (max_images > 60 and not given_split)


def test_a_large_collection_of_broken_files_says_so(run, as_large, tmp_path):
    for number in range(20):
        save(tmp_path / f"images/{number % 2}/{number}.jpg", b"text %d" % number)
    with pytest.raises(bovwdist.InputError, match="20 of 20 images failed"):
        run(tmp_path / "images")


def test_a_class_that_turns_out_to_be_broken_leaves_search(run, as_large, tmp_path):
    images = collection(tmp_path / "images", 8)
    shutil.rmtree(images / "rings")
    for path in (images / "tiles").iterdir():
        path.write_bytes(path.name.encode())
    model = run(images)
    assert (model.classes, len(model.search(images / "stripes/0.png"))) == ([], 8)


@pytest.mark.parametrize("overrides", [{}, {"features.store": True}])
def test_limits_decide_anew_and_a_broken_file_repeats_no_work(run, as_large, tmp_path, overrides):
    images, tight = collection(tmp_path / "images", 4), overrides | {"limits.megapixels": 0.1}
    save(images / "rings/large.png", scene(0, (400, 400)))
    save(images / "rings/broken.png", b"no picture")
    first = run(images, tight)
    assert computed(run(images, tight).summary) == {}
    assert run(images, overrides).summary["images"]["ok"] == first.summary["images"]["ok"] + 1 == 13
    assert_same_run(run(images, tight), first)
    run(images, overrides, out="loose first")
    assert_same_run(run(images, tight, out="loose first"), first)
