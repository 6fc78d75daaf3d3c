import colorsys
from fractions import Fraction

import cv2
import numpy as np
import pytest
from pictures import scene, texture
from scipy.ndimage import convolve1d

from bovwdist.features import EXTRACTORS, function
from bovwdist.features.base import to_gray
from bovwdist.features.dense_colour import DenseColour
from bovwdist.features.dense_sift import DenseSift
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.function import FunctionExtractor
from bovwdist.features.orb import Orb
from bovwdist.features.paper_colour import paper_histogram
from bovwdist.features.resizing import resized, shrunk
from bovwdist.features.sift import Sift, mirrored, sift_rows
from bovwdist.retrieval.objects.two_images import matches


def dense_sift(gray, step, bin_size, scales, root):
    return DenseSift(step=step, bin_size=bin_size, scales=scales, root=root).compute(np.dstack([gray] * 3))


def naive_dense_sift(gray, step, size, root):
    dy, dx = np.gradient(gray / 255)
    octant, magnitude = np.arctan2(dy, dx) % (2 * np.pi) * 4 / np.pi, np.hypot(dx, dy)
    gaps = np.abs((octant[..., None] - np.arange(8) + 4) % 8 - 4)
    planes, offsets = magnitude[..., None] * np.maximum(1 - gaps, 0), np.arange(1 - size, size)
    for axis in (0, 1):
        planes = convolve1d(planes, 1 - np.abs(offsets) / size, axis, mode="nearest")
    window = [np.exp(-0.5 * ((offsets + size * (part - 1.5)) / (2 * size)) ** 2).mean() for part in range(4)]
    rows = []
    for y in range(0, gray.shape[0] - 3 * size, step):
        for x in range(0, gray.shape[1] - 3 * size, step):
            row = np.ravel([planes[y + i * size, x + j * size] * window[i] * window[j] for i, j in np.ndindex(4, 4)])
            row = np.minimum(row / np.linalg.norm(row), 0.2)
            rows.append(np.sqrt(row / row.sum()) if root else row / np.linalg.norm(row))
    return np.array(rows)


@pytest.mark.parametrize("seed", range(12))
def test_dense_sift_equals_its_formula(seed):
    random = np.random.default_rng(seed)
    step, size, root = int(random.integers(1, 7)), int(random.integers(1, 10)), bool(seed % 2)
    gray = random.integers(256, size=random.integers(3 * size + 2, 3 * size + 40, 2), dtype=np.uint8)
    found, expected = dense_sift(gray, step, size, 1, root).rows, naive_dense_sift(gray, step, size, root)
    assert found.shape == expected.shape
    assert np.vecdot(found, expected).min() > 0.998


@pytest.mark.parametrize("size", [1, 8, 33, 64])
def test_the_strongest_edges_overflow_no_bin_size(size):
    gray = np.tile(np.array([[0, 0, 255, 255]], np.uint8), (3 * size + 9, size + 3))
    gray = np.pad(gray, 1, constant_values=255)
    assert np.vecdot(dense_sift(gray, 4, size, 1, False).rows, naive_dense_sift(gray, 4, size, False)).min() > 0.998


def test_a_flat_region_past_a_busy_one_is_exactly_zero():
    gray = np.full((400, 400), 77, np.uint8)
    gray[:100], gray[:, :100] = (np.random.default_rng(0).integers(256, size=s) for s in ((100, 400), (400, 100)))
    found = dense_sift(gray, 3, 8, 3, False)
    np.testing.assert_array_equal(found.rows.any(axis=1)[(found.points > 0.4).all(axis=1)], False)


@pytest.mark.parametrize("seed", range(24))
def test_a_sample_from_patches_has_the_bits_of_the_whole(seed):
    random = np.random.default_rng(seed)
    step, size, scales = random.integers(1, 10, 3).tolist()
    kind, root = ("dense-sift", "dense-colour")[seed % 3 == 0], seed % 2 == 0
    features = EXTRACTORS.build(kind, {"step": step, "bin_size": size, "scales": scales, "root": root})
    image = random.integers(256, size=(*random.integers(150, 200, 2), 3), dtype=np.uint8)
    whole = features.describe(image)
    last = len(whole.rows) - 1
    for indices in ([0, 1, 2, last - 1, last], *random.integers(last, size=(8, 5))):
        lazy = features.describe_lazily(image)
        for found, expected in zip(lazy.take(np.array(indices)), whole.take(indices), strict=True):
            np.testing.assert_array_equal(found, expected)
        assert lazy._rows is None


@pytest.mark.parametrize("seed", range(12))
def test_shrinking_equals_opencvs(seed):
    random = np.random.default_rng(seed)
    image = random.integers(256, size=(*random.integers(40, 200, 2), 3)[: 2 + seed % 2], dtype=np.uint8)
    factor = 2 ** (-random.integers(1, 8) / 2)
    expected = cv2.resize(image.astype("f4"), None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(shrunk(image, factor), expected, atol=0.3)  # OpenCV leaves out slivers of a pixel
    small = resized(image, int(random.integers(1, 40)))
    assert np.abs(small - cv2.resize(image, small.shape[1::-1], interpolation=cv2.INTER_AREA).astype(int)).max() <= 1


def test_the_papers_image_size_gives_its_descriptor_count():
    assert DenseSift().describe(scene(0, (400, 300))).rows.shape == (21_085, 128)


def naive_bin(red, green, blue):
    value, chroma = max(red, green, blue), max(red, green, blue) - min(red, green, blue)
    hue = int(colorsys.rgb_to_hsv(red, green, blue)[0] * 360 + 0.5 + 1e-9)
    h = next((number for number, end in enumerate((0, 25, 40, 120, 190, 270, 295, 315)) if hue <= end), 0)
    s, v = (
        (share > Fraction(1, 5)) + (share > Fraction(7, 10))
        for share in (Fraction(chroma, value or 1), Fraction(value, 255))
    )
    return 9 * h + 3 * s + v


def test_paper_histogram_equals_its_formula():
    pixels = np.random.default_rng(0).integers(256, size=(100, 100, 3), dtype=np.uint8)
    pixels[0, :4] = [(0, 0, 0), (255, 255, 255), (51, 51, 51), (250, 200, 200)]  # on the thresholds
    expected = np.bincount([naive_bin(*pixel) for pixel in pixels.reshape(-1, 3).tolist()], minlength=72) / 10_000
    np.testing.assert_allclose(paper_histogram(pixels), expected, atol=1e-7)


@pytest.mark.parametrize(("step", "cell"), [(4, 4), (2, 2), (3, 2), (2, 4), (5, 3)])
def test_dense_colour_equals_its_formula(step, cell):
    image = scene(1, (45, 38))
    lab, expected = cv2.cvtColor(image, cv2.COLOR_RGB2Lab) / 255, []
    for y in range(0, 38 - 4 * cell + 1, step):
        for x in range(0, 45 - 4 * cell + 1, step):
            cells = [lab[y + i * cell :, x + j * cell :][:cell, :cell].reshape(-1, 3) for i, j in np.ndindex(4, 4)]
            expected.append(np.ravel([[own.mean(axis=0), own.std(axis=0)] for own in cells]))
    np.testing.assert_allclose(DenseColour(step=step, bin_size=cell, scales=1).compute(image).rows, expected, atol=1e-5)


@pytest.mark.parametrize("kind", EXTRACTORS.built_in)
@pytest.mark.parametrize("image", [np.full((64, 64, 3), 200, np.uint8), scene(0, (1, 1)), scene(0, (300, 5))])
def test_blank_and_tiny_images_have_no_features(kind, image):
    assert len(EXTRACTORS.build(kind, {"side": 128}).describe(image).rows) == 0


def test_keypoints_are_opencvs_own():
    gray = to_gray(scene(2))
    np.testing.assert_array_equal(Sift().extract(gray).rows, cv2.SIFT.create().detectAndCompute(gray, None)[1])
    assert len(Sift(max_points=17).extract(gray).rows) == 17


def test_mirrored_keypoints_are_those_of_the_mirrored_image():
    original, flipped = (Sift().unpack(Sift().extract(image)) for image in (scene(3), scene(3)[:, ::-1].copy()))
    pairs = matches(*(sift_rows(each.rows, root=True) for each in (mirrored(original), flipped)))
    ours, theirs = mirrored(original).points[pairs[:, 0]], flipped.points[pairs[:, 1]]
    assert len(ours) > 0.6 * len(np.unique(original.points, axis=0))
    assert np.median(np.abs(ours - theirs)) < 0.005


@pytest.mark.parametrize("kind", [DenseSift, DenseColour])
def test_dense_descriptors_in_mirror_order_are_those_of_the_mirrored_image(kind):
    extractor, image = kind(step=1, bin_size=3, scales=1), texture("rings", 0)
    original, flipped = extractor.describe(image), extractor.describe(image[:, ::-1].copy())
    by_place = flipped.rows.reshape(-1, len(np.unique(flipped.points[:, 0])), kind.width)
    np.testing.assert_allclose(
        original.rows[:, kind.mirror_order], by_place[:, ::-1].reshape(-1, kind.width), atol=2e-3
    )


def test_distance_between_orb_rows_is_hamming_distance():
    packed = np.random.default_rng(0).integers(256, size=(2, 32), dtype=np.uint8)
    first, second = Orb().unpack(Descriptors(packed, np.zeros((2, 2)))).rows
    assert 64 * np.sum((first - second) ** 2) == np.bitwise_count(packed[0] ^ packed[1]).sum()


def test_a_plug_in_may_reuse_its_arrays(monkeypatch):
    rows, points = np.zeros((1, 3), np.float32), np.zeros((1, 2), np.float32)

    def first_pixel(image):
        rows[0], points[0] = image[0, 0], image[0, 0, 0] / 255
        return rows, points

    monkeypatch.setattr(function, "_build", lambda name, options: first_pixel)
    images = [np.random.default_rng(seed).integers(256, size=(20, 20, 3), dtype=np.uint8) for seed in range(3)]
    found = [FunctionExtractor(kind="own:extractor").extract(image) for image in images]
    np.testing.assert_array_equal([own.rows[0] for own in found], [image[0, 0] for image in images])
    np.testing.assert_allclose([own.points[0, 0] for own in found], [image[0, 0, 0] / 255 for image in images])
