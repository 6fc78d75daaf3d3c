"""Object search: the extractor, the inverted file, and the commands that use it."""

import csv
import math
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from pictures import encoded, save, scene
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import SMALL, computed

import bovwdist
from bovwdist.features import scale_space
from bovwdist.features.fast_sift import FastSift
from bovwdist.features.sift import Sift, sift_rows
from bovwdist.retrieval.objects import keypoints
from bovwdist.retrieval.objects.postings import MOST_BITS_APART, Postings, Probes
from bovwdist.retrieval.objects.tree import Signed, WordTree
from bovwdist.serving import searching

OBJECTS = SMALL | {"search": {"mode": "object", "dimensions": 24, "max_points": 600}}
THING = scene(1000, (240, 180))
PLACE = [[200, 60], [320, 60], [320, 150], [200, 150]]  # its corners in the picture that holds it


def with_thing(seed, thing=THING):
    picture = scene(seed, (400, 300))
    picture[60:150, 200:320] = cv2.resize(thing, (120, 90), interpolation=cv2.INTER_AREA)
    return picture


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for seed in range(20):
        save(folder / f"images/{'ab'[seed % 2]}/{seed}.png", scene(seed, (400, 300)))
    save(folder / "images/a/holder.png", with_thing(50))
    save(folder / "images/b/large.jpg", encoded(cv2.resize(with_thing(51), (1600, 1200)), "JPEG", quality=95))
    save(folder / "queries/thing.png", THING)
    save(folder / "queries/three.png", scene(3, (400, 300))[40:220, 100:340])
    return folder


@pytest.fixture(scope="module")
def finder(folder, client):
    return bovwdist.run(folder / "images", folder / "store", OBJECTS, client=client)


def names(hits):
    return [hit["path"].rpartition("/")[2] for hit in hits]


@pytest.mark.parametrize("size", [(200, 150), (97, 64), (33, 130)])
def test_the_scale_space_equals_plain_gaussian_filters(size):
    gray = scene(0, size)[..., 0]
    layers, width, _ = next(scale_space.octaves(gray, 0.04))
    doubled = cv2.resize(gray.astype(float), None, fx=2, fy=2)
    for index, layer in enumerate(layers):
        expected = gaussian_filter(doubled, math.sqrt((1.6 * 2 ** (index / 3)) ** 2 - 1), mode="mirror")
        np.testing.assert_allclose(layer[:, :width], expected, atol=0.7)


def test_fast_sift_finds_opencvs_keypoints_and_describes_them_alike():
    ours, theirs = (kind(contrast=0.02).extract(scene(0, (320, 240))) for kind in (FastSift, Sift))
    assert 0.85 < len(ours.rows) / len(theirs.rows) < 1.15
    cosines = sift_rows(theirs.rows, root=True) @ sift_rows(ours.rows, root=True).T
    x, y, sigma, angle = (theirs.points - ours.points[cosines.argmax(axis=1)]).T
    assert np.mean((np.hypot(320 * x, 240 * y) < 1) & (abs(320 * sigma) < 0.2) & (np.cos(angle) > 0.98)) > 0.8
    assert np.median(cosines.max(axis=1)) > 0.97


@pytest.mark.parametrize(("degrees", "zoom", "shear"), [(35, 1, 0), (10, 0.6, 0), (0, 1, 0.3)])
def test_fast_sift_is_as_repeatable_as_opencvs(degrees, zoom, shear):
    image, size = scene(1, (320, 240)), (320, 240)
    warp = cv2.getRotationMatrix2D((160, 120), degrees, zoom) + np.array([[0, shear, -120 * shear], [0, 0, 0]])
    rates = []
    for kind in (FastSift, Sift):
        a, b = (kind(root=True, max_points=400).describe(view) for view in (image, cv2.warpAffine(image, warp, size)))
        misses = (
            (a.points * size - 0.5) @ warp[:, :2].T + warp[:, 2] - b.points[(a.rows @ b.rows.T).argmax(axis=1)] * size
        )
        rates.append(np.mean(np.hypot(*misses.T) < 3))
    assert rates[0] > 0.92 * rates[1] > 0.2


def test_the_negatives_keypoints_are_those_of_the_negative():
    expected, found = keypoints.of_query(255 - THING, 300), keypoints.of_query(THING, 300).negative()
    cosines = found.rows @ expected.rows.T
    differences = found.frames - expected.frames[cosines.argmax(axis=1)]
    assert np.median(cosines.max(axis=1)) > 0.995
    assert np.median(np.cos(differences[:, 3])) > 0.999


def test_a_tree_gives_nearly_the_nearest_word_and_the_signs_of_the_offset():
    rows = np.concatenate([FastSift(root=True).describe(scene(seed, (400, 300))).rows for seed in range(12)])
    tree = WordTree.fit(rows, 100, seed=0)
    signed, leaves = tree.sign(rows[:500], probes=3), tree.leaves.reshape(-1, 128)
    offsets = (rows[:500] @ tree.rotation)[:, None] - leaves
    assert np.mean(signed.words[:, 0] == np.vecdot(offsets, offsets).argmin(axis=1)) > 0.95
    expected = np.take_along_axis(offsets, signed.words[..., None], axis=1) > 0
    assert np.mean(np.unpackbits(signed.signatures.view(np.uint8), axis=2) != expected) < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_matches_equal_their_formula(seed):
    random = np.random.default_rng(seed)

    def signed(count, probes):
        bits = random.random((count, probes, 128)) < 0.2  # so that about half of all pairs match
        return Signed(random.integers(5, size=(count, probes)), np.packbits(bits, axis=2).view(np.uint64))

    images = {position: (signed(150, 1), random.uniform(0.01, 1, (150, 4))) for position in (0, 2, 3)}
    nothing = signed(0, 1), np.zeros((0, 4))
    shards = [
        Postings.of(entries, points, np.array([len(points)]), np.full((1, 2), 100), word_count=6)
        for entries, points in (images.get(position, nothing) for position in range(5))
    ]
    postings, query = Postings.joined(shards), signed(40, 2)
    matches = postings.match(Probes.of(query, np.zeros((40, 4), np.float32)), np.arange(5) != 3)
    for position in range(5):
        expected = np.zeros(40)
        if position in (0, 2):
            theirs = images[position][0]
            apart = np.bitwise_count(query.signatures[:, :, None] ^ theirs.signatures[:, 0]).sum(axis=3)
            is_match = (query.words[..., None] == theirs.words[:, 0]) & (apart <= MOST_BITS_APART)
            weights = np.exp(-((apart / 24) ** 2)) * is_match
            expected = (weights**1.5).sum(axis=(1, 2)) / np.sqrt(weights.sum(axis=(1, 2)))
        span = slice(*matches.edges[position : position + 2])
        np.testing.assert_allclose(np.bincount(matches.keypoints[span], matches.weights[span], 40), expected, rtol=1e-4)


@pytest.mark.parametrize("change", ["none", "turned", "negative"])
def test_an_object_is_found_and_outlined_in_each_hits_own_pixels(finder, change):
    query = {"none": THING, "turned": np.rot90(THING), "negative": 255 - THING}[change]
    hits = {name: hit for hit in finder.search(query, top=4) for name in names([hit])}
    assert set(list(hits)[:2]) == {"holder.png", "large.jpg"}
    place = np.roll(PLACE, -1 if change == "turned" else 0, axis=0)
    np.testing.assert_allclose(hits["holder.png"]["outline"], place, atol=5)
    np.testing.assert_allclose(hits["large.jpg"]["outline"], 4 * place, atol=20)
    assert min(hit["inliers"] for hit in list(hits.values())[:2]) > 15


def test_it_needs_only_the_store_even_a_compact_one(cli, folder, run, tmp_path):
    model = run(images := shutil.copytree(folder / "images", tmp_path / "images"), config=OBJECTS)
    before = model.search(THING)
    shutil.rmtree(images)
    cli("clean", model.store.root, "--compact")
    assert bovwdist.load(model.store.root).search(THING) == before
    outcome = cli("search", model.store.root, folder / "queries/thing.png", "--html", tmp_path / "hits.html")
    assert "Warning" not in outcome.err
    assert (tmp_path / "hits.html").read_text().count("<polygon") >= 2


def test_a_box_is_in_pixels_of_the_upright_query(cli, finder, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    sideways = np.rot90(cv2.resize(with_thing(3), (1600, 1200)))
    query = save(tmp_path / "query.jpg", encoded(sideways, "JPEG", exif=exif, quality=95))
    assert names(cli("search", finder.store.root, query, "--json").json)[0] == "3.png"
    hits = cli("search", finder.store.root, query, "--box", "800,240,480,360", "--label", "a", "--json").json
    assert (names(hits)[0], {hit["label"] for hit in hits}) == ("holder.png", {"a"})
    np.testing.assert_allclose(hits[0]["outline"], PLACE, atol=4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--box", "200,100,100,50"], "does not lie within the query's 240x180"),
        (["--box", "0,0,0,10"], "does not lie within"),
        (["--box", "1,2,3"], "four numbers"),
        (["--label", "c"], "no image of the run has the label 'c'"),
    ],
)
def test_a_bad_option_names_its_cause(cli, finder, folder, flags, cause):
    outcome = cli("search", finder.store.root, folder / "queries/thing.png", *flags)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


def test_a_query_without_keypoints_and_a_store_without_the_index_say_so(cli, finder, model, folder):
    with pytest.warns(bovwdist.BovwWarning, match="no keypoints"):
        finder.search(np.tile(np.arange(200, dtype=np.uint8), (100, 1)))
    outcome = cli("search", model.store.root, folder / "queries/thing.png", "--mode", "object")
    assert (outcome.status, "--config objects" in outcome.err) == (2, True)


def test_a_folder_of_queries_gives_the_same_hits_here_and_on_workers(cli, finder, folder, on_cluster, tmp_path):
    queries = shutil.copytree(folder / "queries", tmp_path / "queries")
    save(queries / "broken.png", b"no picture")
    here = cli("search", finder.store.root, queries, "--top", 3, "--json", "--csv", tmp_path / "hits.csv")
    assert "broken.png (not an image" in here.err
    assert [hit["query"] for hit in here.json] == [str(queries / "thing.png")] * 3 + [str(queries / "three.png")] * 3
    there = cli("search", finder.store.root, queries, "--top", 3, "--json", *on_cluster).json
    assert [hit["score"] for hit in there] == pytest.approx([hit["score"] for hit in here.json], rel=1e-3)
    with open(tmp_path / "hits.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["rank"], row["path"]) for row in rows[3:4]] == [("1", str(folder / "images/b/3.png"))]
    assert (float(rows[3]["x1"]), float(rows[3]["y3"])) == pytest.approx((100, 220), abs=3)


@pytest.mark.parametrize("mode", ["object", "similar"])
def test_a_query_can_be_left_out_of_its_own_hits(finder, folder, mode):
    query = folder / "images/a/holder.png"
    assert names(finder.search(query, mode=mode))[0] == "holder.png"
    assert "holder.png" not in names(finder.search(query, 99, mode, exclude_self=True))


def test_evaluate_scores_search_against_a_table(cli, finder, folder, tmp_path):
    lines = ["Match;Query", "holder.png;thing.png", "b\\large.jpg;thing.png", "3.png;three.png", "7.png;three.png", ""]
    truth = save(tmp_path / "truth.csv", "\r\n".join(lines).encode("utf-8-sig"))
    [row] = cli("evaluate", finder.store.root, folder / "queries", "--truth", truth, "--json").json["retrieval"]
    rank = names(finder.search(folder / "queries/three.png", 99)).index("7.png") + 1
    assert (row["mode"], row["queries"], row["precision_at"]["1"]) == ("object", 2, 1)
    assert row["map"] == pytest.approx((1 + (1 + 2 / rank) / 2) / 2)
    truth.write_text("query,match\nthing.png,absent.png\n")
    outcome = cli("evaluate", finder.store.root, folder / "queries", "--truth", truth)
    assert (outcome.status, "line 2: the run has no image 'absent.png'" in outcome.err) == (2, True)


def test_a_run_scores_the_mode_and_pairs_come_from_it(finder, client, tmp_path):
    assert [row["queries"] for row in finder.summary["retrieval"] if row["mode"] == "object"] == [22]
    finder.export_pairs(tmp_path / "pairs.txt", k=1, client=client)
    assert "a/holder.png b/large.jpg" in (tmp_path / "pairs.txt").read_text().splitlines()


def test_an_update_indexes_only_new_images_and_forgets_removed_ones(folder, run, tmp_path, client):
    run(images := shutil.copytree(folder / "images", tmp_path / "images"), config=OBJECTS)
    model = run(images, config=OBJECTS)
    assert computed(model.summary) == {}
    (images / "a/holder.png").unlink()
    save(images / "b/new.png", with_thing(52))
    updated = model.update(client=client)
    assert computed(updated.summary)["postings"] == 1
    hits = names(updated.search(THING, 99))
    assert (set(hits[:2]), "holder.png" in hits) == ({"new.png", "large.jpg"}, False)


def test_images_without_keypoints_can_be_indexed(run, tmp_path):
    for number in range(6):
        ramp = np.add.outer(np.arange(100) * number / 9, np.arange(120)).astype(np.uint8)
        save(tmp_path / f"images/{number}.png", ramp)
    settings = {"features": {"kind": "hsv"}, "encoding": {"kind": "mean"}, "search": {"mode": "object"}}
    hits = run(tmp_path / "images", config=settings).search(THING)
    assert [(hit["inliers"], hit["outline"]) for hit in hits] == [(0, None)] * 6


def test_an_object_that_the_compressed_index_would_not_propose_is_found(folder, run, monkeypatch):
    monkeypatch.setattr(searching, "_FEWEST_CANDIDATES", 2)
    monkeypatch.setattr(searching, "_CANDIDATES_PER_HIT", 1)
    model = run(folder / "images", {"search.scan_limit": 0}, config=OBJECTS)
    assert model.catalogue.index.quantizer
    assert set(names(model.search(THING, top=2))) == {"holder.png", "large.jpg"}


def test_a_querys_signature_stays_out_of_hits_and_errors(cli, finder, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/queries"
        assert {hit["query"] for hit in finder.search(f"{address}/thing.png?sig=secret")} == {f"{address}/thing.png"}
        for queries, cause in (
            ([f"{address}/gone.png?sig=secret"], "cannot read"),
            ([f"{address}/thing.png?sig=secret", f"{address}/thing.png?sig=secret2"], "differ only after"),
        ):
            with pytest.raises(bovwdist.InputError, match=cause) as caught:
                finder.search(queries)
            assert "secret" not in str(caught.value)
        server.shutdown()
