"""`duplicates`: people delete files on its answer."""

import csv
import io

import cv2
import numpy as np
import pytest
from pictures import encoded, save, scene
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from support import computed

from bovwdist.engine.progress import Progress
from bovwdist.inputs.decoding.decode import decode
from bovwdist.matching.comparison import SAME_FRAME, compare
from bovwdist.retrieval.copies import resaved
from bovwdist.retrieval.copies.groups import Confirmed, grouped
from bovwdist.retrieval.copies.sketch import draft
from bovwdist.stages import confirmation

COLOUR = {"features": {"kind": "hsv"}, "encoding": {"kind": "mean"}}


def photo(seed, size=(480, 360)):
    return Image.fromarray(scene(seed, size))


def invoice(seed, total="1,234.56"):
    page = Image.new("RGB", (1240, 1754), "white")
    pen = ImageDraw.Draw(page)
    pen.rectangle((80, 80, 1160, 220), "navy")
    for line, amount in enumerate(np.random.default_rng(seed).integers(10**6, size=10)):
        pen.line((80, 480 + 60 * line, 1160, 480 + 60 * line), "black", 2)
        pen.text((100, 498 + 60 * line), f"Bracket {line}        {amount:,}", "black", font_size=22)
    pen.text((820, 1260), f"Total {total}", "black", font_size=26)
    return page


def written_on(picture, text, size, place, alpha=255, outline=0):
    layer = Image.new("RGBA", picture.size)
    ImageDraw.Draw(layer).text(
        place, text, (255, 255, 255, alpha), font_size=size, anchor="mm", stroke_width=outline, stroke_fill="black"
    )
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def with_ball(picture, x):
    picture = picture.copy()
    ImageDraw.Draw(picture).ellipse((x, 150, x + 30, 180), "white")
    return picture


def product(colour):
    picture = Image.new("RGB", (480, 360), "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((120, 80, 360, 280), colour)
    for left in range(140, 350, 30):
        pen.rectangle((left, 100, left + 4, 260), "white")
    return picture


def with_patch(picture, colour):
    picture = picture.copy()
    picture.paste(colour, (200, 140, 280, 220))
    return picture


def likeness(a, b):
    return compare(
        *(decode(encoded(own, "JPEG", quality=85), confirmation.COMPARED_SIDE, 250) for own in (a, b)), SAME_FRAME
    )


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (invoice(0), invoice(0).resize((827, 1169), Image.LANCZOS)),
        lambda: (invoice(1), invoice(1).resize((620, 877), Image.BILINEAR)),
        lambda: (photo(0), photo(0).convert("L")),
        lambda: (photo(0), ImageEnhance.Brightness(photo(0)).enhance(0.9)),
        lambda: (photo(0), Image.open(io.BytesIO(encoded(photo(0), "JPEG", quality=25)))),
    ],
)
def test_these_are_copies(pair):
    found = likeness(*pair())
    assert min(found.inside) > 0.9
    assert found.is_marked == (False, False)


@pytest.mark.parametrize(
    "mark",
    [
        {"text": "PREVIEW", "size": 70, "place": (240, 180), "alpha": 120},
        {"text": "(c) Example", "size": 20, "place": (400, 340)},
        {"text": "A CAPTION", "size": 40, "place": (240, 320), "outline": 2},
    ],
)
def test_a_watermark_or_a_caption_is_blamed_on_the_marked_copy(mark):
    assert likeness(photo(0), written_on(photo(0), **mark)).is_marked == (False, True)


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (invoice(0), invoice(1)),
        lambda: (invoice(0), invoice(0, total="1,284.56")),
        lambda: (invoice(0), invoice(0, total="")),
        lambda: (with_ball(photo(0), 200), with_ball(photo(0), 240)),
        lambda: (photo(0), with_ball(photo(0), 200)),
        lambda: (product((20, 20, 20)), product((200, 30, 30))),
        lambda: (product((20, 20, 20)), product((150, 150, 150))),
        lambda: (with_patch(photo(0), (200, 30, 30)), with_patch(photo(0), (30, 117, 30))),
        lambda: tuple(written_on(photo(0), text, 40, (240, 320), outline=2) for text in ("ONE JOKE", "ANOTHER")),
    ],
)
def test_these_are_not(pair):
    assert likeness(*pair()) is None


@pytest.mark.parametrize("turn", range(8))
def test_a_turned_signature_is_the_signature_of_the_turned_picture(turn):
    picture = scene(0)
    turned = picture[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    turned = np.ascontiguousarray(turned.swapaxes(0, 1) if turn & 4 else turned)
    [expected] = resaved.turned_signatures(resaved.signature(picture)[None], turn)
    np.testing.assert_allclose(resaved.signature(turned), expected, atol=1e-4)
    assert compare(picture, turned, resaved.turn_mapping(turn)[:2], is_exact=True)


@pytest.mark.parametrize("degrees", [3, 10, 45])
def test_a_turned_or_grey_copy_has_less_detail_than_its_source(degrees):
    versions = photo(0), photo(0).rotate(degrees, expand=True), photo(0).convert("L").convert("RGB")
    source, *copies = (draft(np.asarray(version), version.size, False).detail for version in versions)
    assert source > max(copies)


def test_overlapping_tiles_do_not_chain_into_one_group():
    tiles = np.arange(5)
    neighbours = Confirmed(np.column_stack([tiles[1:], tiles[:-1]]), np.full((4, 2), 0.7), np.zeros((4, 2), bool))
    assert [len(group) for group in grouped(neighbours, tiles, tiles)] == [2]


@pytest.fixture
def folder(tmp_path):
    for seed in range(100, 112):
        save(tmp_path / f"images/{seed % 2}/{seed}.png", scene(seed))
    return tmp_path / "images"


def named(groups):
    return [[path.rpartition("/")[2] for path in group] for group in groups]


def test_each_member_has_its_kind_and_the_best_comes_first(run, cli, folder, tmp_path, on_cluster):
    save(folder / "0/original.png", encoded(photo(0)))
    save(folder / "1/twin.png", encoded(photo(0)))
    save(folder / "0/small.jpg", encoded(photo(0).resize((240, 180)), "JPEG"))
    save(folder / "0/bars.jpg", encoded(ImageOps.pad(photo(0), (300, 640)), "JPEG"))
    save(folder / "0/marked.png", encoded(written_on(photo(0), "PREVIEW", 70, (240, 180), 120), compress_level=0))
    save(folder / "0/crop.png", encoded(photo(0).crop((100, 60, 400, 300))))
    store, files = run(folder, config=COLOUR).store.root, ["--csv", tmp_path / "c.csv", "--html", tmp_path / "c.html"]
    [paths] = cli("duplicates", store, *on_cluster, *files, "--json").json
    with open(tmp_path / "c.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == paths
    assert [(*named([[row["path"]]])[0], row["kind"], row["width"]) for row in rows] == [
        ("original.png", "same bytes", "480"),
        ("twin.png", "same bytes", "480"),
        ("bars.jpg", "same picture", "300"),
        ("small.jpg", "same picture", "240"),
        ("marked.png", "same picture", "480"),
        ("crop.png", "part of it", "300"),
    ]
    assert (rows[1]["label"], rows[1]["bytes"]) == ("1", str((folder / "1/twin.png").stat().st_size))
    assert rows[0]["split"] == rows[1]["split"] in ("train", "test")
    assert (tmp_path / "c.html").read_text().count("<img") == 6


def test_a_shared_part_joins_no_strangers_and_nor_does_a_shared_first_page(run, folder, client):
    for seed in (1, 2):
        (holder := photo(seed)).paste(photo(9, (280, 210)), (40 * seed, 60))
        save(folder / f"0/holder{seed}.png", encoded(holder))
        save(folder / f"0/pages{seed}.tif", encoded(photo(5), "TIFF", save_all=True, append_images=[photo(seed)]))
    save(folder / "0/inset.png", encoded(photo(9, (280, 210))))
    for name in ("blank", "blank too"):
        save(folder / f"1/{name}.png", np.zeros((50, 50, 3), np.uint8))
    [inset_group, blanks] = named(run(folder, config=COLOUR).duplicates(client=client))
    assert (inset_group[0][:6], inset_group[1:], sorted(blanks)) == (
        "holder",
        ["inset.png"],
        ["blank too.png", "blank.png"],
    )


def test_many_versions_make_one_group_across_segments(run, folder, client, monkeypatch):
    monkeypatch.setattr(confirmation, "_SEGMENT_SLOTS", 30)
    for number in range(60):
        version = cv2.resize(scene(0, (320, 240)), None, fx=1 - number % 3 / 4, fy=1 - number % 3 / 4)
        save(folder / f"0/version{number}.jpg", encoded(version, "JPEG", quality=80, comment=str(number)))
    assert list(map(len, run(folder, config=COLOUR).duplicates(client=client))) == [60]


def test_after_an_update_only_new_images_are_checked(run, folder, client):
    save(folder / "0/copy.jpg", encoded(scene(100), "JPEG"))
    model = run(folder, config=COLOUR)
    assert len(model.duplicates(client=client)) == 1
    save(folder / "0/later.jpg", encoded(scene(101)[:, ::-1], "JPEG"))
    groups = model.update(client=client).duplicates(client=client, progress=(progress := Progress()))
    assert named(groups) == [["100.png", "copy.jpg"], ["101.png", "later.jpg"]]
    assert computed(progress.snapshot()) == {"sketch": 1, "propose": 1, "confirm": 1}


def test_deleted_copies_do_not_hide_the_original_from_a_new_one(run, folder, client):
    def save_copy(number):
        save(folder / f"0/copy{number}.jpg", encoded(scene(100), "JPEG", quality=30, comment=str(number)))

    for number in range(8):
        save_copy(number)
    model = run(folder, config=COLOUR)
    model.duplicates(client=client)
    for copy in folder.glob("0/copy*"):
        copy.unlink()
    save_copy(8)
    assert named(model.update(force=True, client=client).duplicates(client=client)) == [["100.png", "copy8.jpg"]]


def test_against_lists_only_copies_between_the_two(run, cli, folder, tmp_path, on_cluster):
    save(folder / "0/copy.jpg", encoded(scene(100), "JPEG"))
    for name, seed in (("known", 103), ("new", 7), ("new again", 7)):
        save(tmp_path / f"inbox/{name}.jpg", encoded(scene(seed), "JPEG", comment=name))
    model = run(folder, config=COLOUR)
    flags = ["--against", tmp_path / "inbox", "--against", folder / "1", "--html", tmp_path / "c.html", "--json"]
    assert named(cli("duplicates", model.store.root, *flags, *on_cluster).json) == [["103.png", "known.jpg"]]
    assert "not in the run" in (tmp_path / "c.html").read_text()
    assert model.known_duplicates() is None
    assert computed(run(folder, config=COLOUR).summary) == {}
