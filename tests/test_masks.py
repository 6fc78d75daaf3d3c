"""Segmentation masks are ignored, and real images that are named or drawn like them are not."""

import cv2
import numpy as np
import pytest
from pictures import encoded, photo, product, save

from bovwdist.inputs.listing import MASK, list_images
from bovwdist.settings import Limits


def mask(seed, ink=255):
    """Every third is empty, as that of a part without a defect is."""
    return cv2.ellipse(
        np.zeros((150, 200), np.uint8), (60 + seed, 70), (40, 25), 9 * seed, 0, 360, ink * bool(seed % 3), -1
    )


def drawing(seed):
    corners = np.random.default_rng(seed).integers(150, size=(6, 2), dtype=np.int32)
    return cv2.polylines(np.full((150, 200), 255, np.uint8), [corners], True, 0, 2)


def fill(folder, makers, count=25):
    for pattern, make in makers.items():
        for number in range(count):
            content = make(number)
            save(folder / pattern.format(number), encoded(content, "JPEG") if pattern.endswith("jpg") else content)


def masks_in(*sources):
    listing = list_images(sources, Limits())
    return sum(reason == MASK for reason in listing.ignored.values()), len(listing.files)


@pytest.mark.parametrize(
    ("photos", "masks", "make"),
    [
        ("a/{}.jpg", "a/{}.png", mask),
        ("a/{}.png", "a/{}_mask.png", lambda seed: mask(seed, 1)),
        ("a/{}.png", "a/{}-Mask.jpg", mask),
        ("a/im{}.jpg", "a/mask_im{}.png", lambda seed: cv2.applyColorMap(mask(seed, 90), cv2.COLORMAP_JET)),
        ("images/a/{}.jpg", "masks/a/{}.png", mask),
        ("a/{}.jpg", "a/masks/{}.png", lambda seed: mask(seed).astype(np.uint16) * 3),
        ("test/a/{}.png", "ground_truth/a/{}_mask.png", mask),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", mask),
    ],
)
def test_masks_are_ignored_wherever_people_put_them(tmp_path, photos, masks, make):
    fill(tmp_path, {photos: photo, masks: make})
    assert masks_in(tmp_path) == (25, 25)
    assert masks_in(*tmp_path.iterdir()) == (25, 25)


@pytest.mark.parametrize(
    "makers",
    [
        {"photos/{}.jpg": photo, "drawings/{}.png": drawing},
        {"mask/{}.jpg": photo, "no_mask/{}.jpg": lambda seed: photo(seed + 50)},
        {"masks/{}.png": drawing, "hats/{}.png": lambda seed: drawing(seed + 50)},
        {"a/{}.jpg": photo, "a/{}.png": product},
        {"a/{}.jpg": drawing, "a/{}.png": drawing},
    ],
)
def test_real_images_are_kept(tmp_path, makers):
    fill(tmp_path, makers)
    assert masks_in(tmp_path) == (0, 50)


def test_a_photo_among_masks_is_kept_and_a_damaged_file_is_left_to_fail(tmp_path):
    fill(tmp_path, {"a/{}.jpg": photo, "a/{}.png": mask}, count=40)
    save(tmp_path / "a/7.png", photo(70))
    save(tmp_path / "a/8.png", b"<html>")
    assert masks_in(tmp_path) == (38, 42)


def test_a_run_names_its_masks_and_takes_no_class_from_their_folder(run, tmp_path):
    for number, name in enumerate("ab"):
        fill(tmp_path / "set", {f"images/{name}/{{}}.jpg": lambda seed, n=number: photo(seed + 50 * n)}, count=8)
        fill(tmp_path / "set", {f"masks/{name}/{{}}.png": mask}, count=8)
    model = run(tmp_path / "set")
    assert (model.classes, model.summary["images"]["ignored"]) == (["a", "b"], 16)
    assert model.summary["ignored"][0]["reason"] == "a segmentation mask"
