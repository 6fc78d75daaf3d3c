"""Regions, their matches, alignment and the verdicts that follow, on arrays alone."""

import cv2
import numpy as np
import pytest
from pictures import VERSIONS, digit, encoded, form, photo, product, texture, viewpoint
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bovwdist.inputs.decoding.decode import decode, gray_from_jpeg
from bovwdist.matching import alignment, proposals
from bovwdist.matching.affine import SAME_FRAME, corner_distance, mapping_of, square
from bovwdist.matching.groups import Links, background_share, first_of_group
from bovwdist.matching.picture import Picture
from bovwdist.matching.proposals import Bucket, Matches, match_regions, vote
from bovwdist.matching.regions import HASH_PARTS, REGIONS, find_regions
from bovwdist.matching.relation import COMPARED_SIDE, Relation, judge_files, judge_thumbnails
from bovwdist.matching.verification import FrameMatches, verify
from bovwdist.provenance import Provenance
from bovwdist.stages.inspection import thumbnail_of


def relations_among(images):
    """Return each linked pair's relation, as a run would find it."""
    gray = [gray_from_jpeg(thumbnail_of(image)) for image in images]
    hashes, frames = map(np.stack, zip(*map(find_regions, gray), strict=True))
    numbers = np.arange(len(images))
    parts = [match_regions(*Bucket(order, 0, 1).select(hashes, numbers), numbers) for order in range(HASH_PARTS)]
    proposed = vote(Matches(*map(np.concatenate, zip(*parts, strict=True))), frames.reshape(-1, 2, 3).__getitem__)
    found = {}
    for (a, b), mapping in zip(proposed.pairs.tolist(), proposed.mappings, strict=True):
        verdict = judge_thumbnails(gray[a], gray[b], mapping)
        files = (Picture(decode(encoded(images[index]), COMPARED_SIDE, 250), Provenance()) for index in (a, b))
        found[a, b] = judge_files(*files, verdict) if verdict.doubt else verdict.relation
    return {pair: relation for pair, relation in found.items() if relation >= Relation.RELATED}


@pytest.mark.parametrize("name", VERSIONS)
def test_a_version_is_related_to_its_photo_and_to_no_other(name):
    photos = [photo(seed) for seed in range(8)]
    found = relations_among([*photos, *(VERSIONS[name](each, np.random.default_rng(0)) for each in photos)])
    assert found.keys() == {(index, index + 8) for index in range(8)}


@pytest.mark.parametrize("make", [digit, form, product, lambda seed: texture("tiles", seed)])
def test_images_that_only_look_alike_are_not_related(make):
    assert relations_among([make(seed) for seed in range(200 if make is digit else 12)]) == {}


def test_other_viewpoints_are_not_related():
    assert relations_among([viewpoint(photo(0), np.random.default_rng(seed)) for seed in range(10)]) == {}


@pytest.mark.parametrize("make", [digit, form, product, photo])
def test_a_resave_is_a_copy_and_a_mirror_image_is_only_related(make):
    images = [make(seed) for seed in range(6)]
    resaved = decode(encoded(images[2], "JPEG", quality=80), 4096, 250)
    found = relations_among([*images, resaved, images[4][:, ::-1].copy()])
    assert found == {(2, 6): Relation.COPY, (4, 7): Relation.RELATED}


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 2), (16, 16), (128, 128)])
@pytest.mark.parametrize("is_blank", [True, False])
def test_any_shape_can_be_matched(shape, is_blank):
    image = np.random.default_rng(0).integers(1 if is_blank else 256, size=(*shape, 3), dtype=np.uint8)
    assert relations_among([image, photo(0), image]).keys() <= (set() if is_blank else {(0, 2)})


def test_alignment_recovers_a_known_map_from_a_rough_one():
    a = cv2.cvtColor(photo(0, (128, 96)), cv2.COLOR_RGB2GRAY)
    warp = cv2.getRotationMatrix2D((60, 50), 25, 1.1)
    b = cv2.warpAffine(a, warp, (128, 96), flags=cv2.INTER_CUBIC)
    truth = mapping_of(square(warp), a.shape, b.shape)
    found = alignment.align(a, b, truth + np.array([[0.01, 0, 0.01], [0, -0.01, 0.015]]), 6400)
    assert corner_distance(found.mapping, truth) < 0.004
    assert found.confirming > 0.8 * found.cells
    assert alignment.align(a, a[::-1].copy(), SAME_FRAME, 6400).confirming < 5


def test_a_cells_correlations_equal_their_formula():
    from bovwdist.simd import kernel

    correlate = kernel(lambda *arguments: alignment._correlate(*arguments))
    random = np.random.default_rng(0)
    patch, target = (random.normal(0, 5, shape).astype(np.float32) for shape in ((8, 8), (20, 40)))
    energies = cv2.boxFilter(target * target, -1, (8, 8), anchor=(0, 0), normalize=False)
    correlate(patch, target, energies, 2, 3, scores := np.empty((7, 16), np.float32))
    windows = np.lib.stride_tricks.sliding_window_view(target, (8, 8))[2:9, 3:10]
    expected = (windows * patch).sum(axis=(2, 3)) / np.sqrt((windows**2).sum(axis=(2, 3)))
    np.testing.assert_allclose(scores[:, :7], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_matches_equal_their_formula_in_any_order(seed):
    random = np.random.default_rng(seed)
    flips = np.packbits(random.random((400, 64)) < 0.08, axis=1).view(np.uint64).ravel()
    hashes = random.choice(random.integers(2**63, size=20, dtype=np.uint64), 400) ^ flips
    regions, groups = np.sort(random.choice(30 * REGIONS, 400, replace=False)), random.integers(10, size=30)
    order, expected = np.argsort(hashes >> np.uint64(9), kind="stable"), set()
    for place, index in enumerate(order):
        window = order[place + 1 : place + 1 + proposals._WINDOW]
        window = window[groups[regions[window] // REGIONS] != groups[regions[index] // REGIONS]]
        apart = np.bitwise_count(hashes[window] ^ hashes[index])
        closest = [rank for rank in np.argsort(apart, kind="stable")[:2] if apart[rank] <= proposals._MOST_BITS_APART]
        expected |= {(*sorted(regions[[index, window[rank]]]), apart[rank]) for rank in closest}
    shuffled = random.permutation(400)
    found = match_regions(regions[shuffled], hashes[shuffled], groups)
    assert set(zip(*found.regions.T, found.bits_apart, strict=True)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_the_connected_components(seed):
    pairs = np.random.default_rng(seed).integers(200, size=(150, 2))
    components = connected_components(coo_array((np.ones(150), pairs.T), (200, 200)), directed=False)[1]
    assert first_of_group(pairs, 200).tolist() == [components.tolist().index(own) for own in components]


def test_a_background_is_what_joins_whole_classes():
    labels, chain = np.repeat([0, 1], 20), np.column_stack([np.arange(39), np.arange(1, 40)])
    shares = np.where(np.arange(39) % 4 == 3, 0.5, 0.9)
    links = Links(chain, np.full(39, Relation.RELATED), shares, np.zeros((39, 2, 3)))
    assert background_share(links, labels) == 0.5
    assert background_share(links.take(np.arange(15, 24)), labels) == 0


@pytest.mark.parametrize("seed", range(5))
def test_verification_equals_its_formula(seed):
    random, count = np.random.default_rng(seed), 60
    frames = random.normal(0, 0.1, (count, 2, 2, 3)).astype(np.float32)
    mapping = random.normal(size=(2, 2))
    frames[::2, 1] = mapping @ frames[::2, 0] + random.normal(0, 0.01, (count // 2, 2, 3))
    weights, slack = random.random(count, np.float32), np.full(count, 0.02, np.float32)
    matches = FrameMatches(np.array([0, 0, count]), frames, np.arange(2 * count).reshape(-1, 2), weights, slack)

    def inliers_of(proposer):
        source, target = frames[proposer].astype(float)
        moved = target[:, :2] @ np.linalg.inv(source[:, :2]) @ (frames[:, 0] - source * [0, 0, 1])
        actual = frames[:, 1] - target * [0, 0, 1]
        lengths = [np.linalg.norm(each[..., :2], axis=(1, 2)) for each in (moved, actual)]
        turns_alike = np.sum(moved[..., :2] * actual[..., :2], axis=(1, 2)) > 0.85 * lengths[0] * lengths[1]
        is_near = np.linalg.norm((moved - actual)[..., 2], axis=1) < 0.02 + 0.2 * np.linalg.norm(moved[..., 2], axis=1)
        return turns_alike & is_near & (np.abs(np.log(lengths[0] / lengths[1])) < np.log(1.73))

    expected = inliers_of(max(range(10), key=lambda each: weights @ inliers_of(each) - weights[each]))
    found = verify(matches, 10, 0.2)
    np.testing.assert_array_equal(found.is_inlier, expected)
    np.testing.assert_allclose(found.totals, [0, weights @ expected], rtol=1e-5)
