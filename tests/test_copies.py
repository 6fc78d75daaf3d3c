"""`duplicates`: people delete files on its answer."""

import csv
import io
import os

import numpy as np
import pictures
import pytest
from edits import LOOK_ALIKES, as_jpeg, captioned, derived, framed, noisy, opened, written_on
from pictures import encoded, save, scene
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from support import computed, page_of

from bovwdist import BovwWarning
from bovwdist.engine.progress import Progress
from bovwdist.inputs.decoding.decode import decode_with_size
from bovwdist.matching import compression
from bovwdist.matching.affine import SAME_FRAME
from bovwdist.matching.comparison import Spare, compare
from bovwdist.matching.picture import Picture

COLOUR = {"features": {"kind": "hsv"}, "encoding": {"kind": "mean"}}
DRAWS = int(os.environ.get("BOVWDIST_COPY_DRAWS", "20"))


def photo(seed, size=(480, 360)):
    return Image.fromarray(pictures.photo(seed, size))


def invoice(seed, total="1,234.56"):
    page = Image.new("RGB", (1240, 1754), "white")
    pen = ImageDraw.Draw(page)
    pen.rectangle((80, 80, 1160, 220), "navy")
    for line, amount in enumerate(np.random.default_rng(seed).integers(10**6, size=10)):
        pen.line((80, 480 + 60 * line, 1160, 480 + 60 * line), "black", 2)
        pen.text((100, 498 + 60 * line), f"Bracket {line}        {amount:,}", "black", font_size=22)
    pen.text((820, 1260), f"Total {total}", "black", font_size=26)
    return page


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


def picture_of(data):
    decoded = decode_with_size(data, 8192, 250)
    return Picture(decoded.pixels, decoded.provenance)


def verdicts(a, b):
    """Compare two files that have one frame."""
    return compare(picture_of(a), picture_of(b), SAME_FRAME)


def coarse_as_png(picture):
    return encoded(opened(as_jpeg(picture, 15)))


def blown_up(picture):
    small = picture.resize((picture.width // 2, picture.height // 2), Image.LANCZOS)
    return as_jpeg(small.resize((768, 576), Image.BICUBIC), 70)


MADE_FROM = {
    "coarser": lambda picture: as_jpeg(picture, 25),
    "finer": lambda picture: as_jpeg(picture, 98),
    "webp": lambda picture: encoded(picture, "WEBP"),
    "coarse as png": coarse_as_png,
    "blown up": blown_up,
    "doubled": lambda picture: encoded(picture.resize((960, 720), Image.BICUBIC)),
    "halved": lambda picture: encoded(picture.resize((240, 180), Image.BILINEAR)),
    "grey": lambda picture: as_jpeg(picture.convert("L"), 80),
    "darker": lambda picture: as_jpeg(ImageEnhance.Brightness(picture).enhance(0.9), 60),
    "watermark": lambda picture: encoded(written_on(picture, "PREVIEW", 70, (240, 180), 120)),
    "credit": lambda picture: as_jpeg(written_on(picture, "(c) Example", 20, (400, 340)), 95),
    "caption": lambda picture: encoded(captioned(picture, "A CAPTION")),
}


@pytest.mark.parametrize("original", [encoded, as_jpeg], ids=["png", "jpeg"])
@pytest.mark.parametrize("name", MADE_FROM)
def test_a_copy_is_spare_and_its_original_is_not(original, name):
    data = original(photo(0))
    assert verdicts(data, MADE_FROM[name](opened(data))) == (Spare.NO, Spare.SAME_PICTURE)


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_a_lossy_file_comes_before_its_pixels_as_png(format):
    data = encoded(photo(0), format)
    assert verdicts(data, encoded(opened(data))) == (Spare.NO, Spare.SAME_PICTURE)


@pytest.mark.parametrize("size", [(827, 1169), (620, 877)])
def test_a_smaller_copy_of_a_document_is_spare(size):
    assert verdicts(as_jpeg(invoice(0)), as_jpeg(invoice(0).resize(size), 85)) == (Spare.NO, Spare.SAME_PICTURE)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_file_that_exif_turns_comes_before_its_upright_resave(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = encoded(photo(0, (243, 181)), "JPEG", quality=70, exif=exif)
    assert verdicts(data, as_jpeg(opened(data), 97)) == (Spare.NO, Spare.SAME_PICTURE)


def test_what_a_file_holds_beside_its_pixels_is_never_lost():
    dated, later = (as_jpeg(photo(0), captured=f"2026:05:10 {hour}:00:00") for hour in (14, 15))
    assert verdicts(dated, later) == (Spare.NO, Spare.NO)
    assert verdicts(dated, as_jpeg(photo(0))) == (Spare.NO, Spare.SAME_PICTURE)
    gray = np.asarray(photo(0).convert("L"))
    assert verdicts(encoded(Image.fromarray(gray.astype(np.uint16) * 257)), encoded(gray))[0] == Spare.NO
    (cut_out := photo(0).convert("RGBA")).paste((0, 0, 0, 0), (0, 0, 100, 100))
    assert verdicts(encoded(cut_out), encoded(picture_of(encoded(cut_out)).pixels))[0] == Spare.NO


def test_rounding_tells_a_jpegs_source_from_its_descendant():
    random, steps = np.random.default_rng(0), compression.steps_at(75)
    source = random.normal(0, 200, (500, 64))
    rounded, noise = np.rint(source / steps) * steps, random.normal(0, 0.25 * steps, source.shape)
    exact, sibling, descendant = (
        compression.rounding_of(rounded, other, steps, steps) for other in (source, source + noise, rounded + noise)
    )
    assert (exact.beyond, exact.is_even, sibling.is_even, sibling.is_inherited) == (0, True, True, False)
    assert descendant.trace == pytest.approx(np.exp(-2 * (np.pi * 0.25) ** 2), abs=0.02)


@pytest.mark.parametrize("quality", [12, 37, 75])
def test_the_steps_are_those_of_libjpeg_and_can_be_read_from_the_pixels(quality):
    saved = picture_of(as_jpeg(photo(0), quality))
    np.testing.assert_array_equal(saved.steps, compression.steps_at(quality))
    np.testing.assert_allclose(picture_of(encoded(saved.pixels)).earlier_steps[:3], saved.steps[:3], atol=1)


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
        lambda: tuple(noisy(photo(0), np.random.default_rng(seed), 2) for seed in range(2)),
        lambda: (Image.blend(photo(0), photo(1), 0.5), Image.blend(photo(0), photo(1), 0.52)),
        lambda: (photo(0).crop((0, 0, 478, 360)), photo(0).crop((2, 0, 480, 360))),
    ],
)
def test_look_alikes_are_no_copies(pair):
    assert verdicts(*map(as_jpeg, pair())) == (Spare.NO, Spare.NO)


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
        ("small.jpg", "same picture", "240"),
        ("bars.jpg", "same picture", "300"),
        ("marked.png", "same picture", "480"),
        ("crop.png", "part of it", "300"),
    ]
    assert (rows[1]["label"], rows[1]["bytes"]) == ("1", str((folder / "1/twin.png").stat().st_size))
    assert rows[0]["split"] == rows[1]["split"] in ("train", "test")
    assert {row["labels_conflict"] for row in rows} == {"True"}
    page = (tmp_path / "c.html").read_text()
    assert (page.count("<img"), "The labels of these images conflict" in page) == (6, True)


def test_related_images_are_listed_apart_and_never_as_copies(run, cli, folder, tmp_path, on_cluster):
    for name, text in (("one", "ONE JOKE"), ("another", "ANOTHER")):
        save(folder / f"0/{name}.png", encoded(captioned(photo(0), text)))
    save(folder / "0/copy.jpg", as_jpeg(captioned(photo(0), "ONE JOKE"), 60))
    model, table = run(folder, config=COLOUR), tmp_path / "c.csv"

    def listed(*flags):
        groups = named(cli("duplicates", model.store.root, *on_cluster, "--csv", table, *flags, "--json").json)
        return groups, [
            (row["group"], row["kind"]) for row in csv.DictReader(io.StringIO(table.read_text("utf-8-sig")))
        ]

    copies = [("1", "same picture")] * 2
    assert listed() == ([["one.png", "copy.jpg"]], copies)
    assert listed("--related", "--html", tmp_path / "c.html") == (
        [["another.png", "one.png"]],
        copies + [("2", "related")] * 2,
    )
    assert "1 group of related images" in (tmp_path / "c.html").read_text()
    assert "another.png" not in page_of(model, f"/runs/{model.run}/duplicates")
    for address in ("related", "related/0"):
        page = page_of(model, f"/runs/{model.run}/{address}")
        assert ("another.png" in page, 'class="best"' in page) == (True, False)


def test_among_identical_files_the_plain_name_is_kept(run, folder, client):
    for name in ("a backup/img.png", "b/Copy of img.png", "b/img (1).png", "b/img-2.png", "c/img.png"):
        save(folder / name, scene(0))
    [group] = run(folder, config=COLOUR).duplicates(client=client)
    assert (group[0], len(group)) == (str(folder / "c/img.png"), 5)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_the_file_itself(run, folder, tmp_path, client, link):
    for seed in range(3):
        link(save(tmp_path / f"library/{seed}.png", scene(seed)), folder / f"0/{seed}.png")
    link(folder / "0/100.png", folder / "0/again.png")
    save(tmp_path / "library/copy.jpg", as_jpeg(scene(0)))
    model = run(folder, config=COLOUR)
    assert model.duplicates(client=client) == []
    [[kept, spare]] = model.duplicates(tmp_path / "library", client=client)
    assert (os.path.islink(kept), *named([[kept, spare]])[0]) == (False, "0.png", "copy.jpg")


def test_slow_changes_do_not_chain(run, folder, client):
    for step in range(21):
        save(folder / f"0/fade{step}.jpg", as_jpeg(Image.blend(photo(0, (240, 180)), photo(1, (240, 180)), step / 20)))
        save(folder / f"0/pan{step}.png", encoded(photo(2).crop((step, 0, 300 + step, 240))))
    assert run(folder, config=COLOUR).duplicates(client=client) == []


def test_a_closer_shot_is_no_part_of_the_wide_one(run, folder, client):
    world = photo(0, (1280, 960))
    save(folder / "0/wide.jpg", as_jpeg(framed(world)))
    save(folder / "0/close.jpg", as_jpeg(framed(world, 0.2, 0.2, 0.5)))
    assert run(folder, config=COLOUR).duplicates(client=client) == []


def worlds(count, request):
    """Yield scenes to photograph. The long form of the test takes real ones."""
    if count <= 100:
        return (photo(seed, (640, 480)) for seed in range(count))
    data = request.getfixturevalue("data")
    paths = sorted([*(data / "ukbench500").iterdir(), *(data / "buildings/images").iterdir()])
    return (opened(paths[index].read_bytes()) for index in np.random.default_rng(0).permutation(len(paths))[:count])


@pytest.mark.timeout(3600)
def test_keeping_the_first_of_each_group_loses_no_original_and_no_look_alike(run, tmp_path, client, request):
    precious, spare = {}, {}
    for draw, world in enumerate(worlds(DRAWS, request)):
        random = np.random.default_rng([int(os.environ.get("BOVWDIST_COPY_SEED", "0")), draw])

        def write(data, random=random, draw=draw):
            return str(save(tmp_path / f"images/{draw}-{random.integers(10**9)}.jpg", data))

        def shot(picture, random=random):
            captured = f"2026:05:10 14:{random.integers(60):02}:00" if random.random() < 0.3 else None
            return encoded(picture) if random.random() < 0.2 else as_jpeg(picture, random.integers(75, 98), captured)

        files = [shot(framed(world))]
        precious[write(files[0])] = "original"
        for name in random.choice(list(LOOK_ALIKES), 2, replace=False):
            precious[write(shot(LOOK_ALIKES[name](world, random)))] = name
        for _ in range(3):
            data, names = derived(files[random.integers(len(files)) * (random.random() < 0.3)], random)
            if data not in files:
                files.append(data)
                spare[write(data)] = ", ".join(names)
    groups = run(tmp_path / "images", config=COLOUR, labels="none").duplicates(client=client)
    deleted = {path: group[0] for group in groups for path in group[1:]}
    print(f"{len(deleted)} of {len(spare)} derived files are found")
    made = precious | spare
    lost = [f"{path} ({made[path]}) for {deleted[path]} ({made[deleted[path]]})" for path in deleted.keys() & precious]
    assert not lost, "\n".join(lost)
    assert len(deleted) > len(spare) / 2


def test_a_pasted_part_is_no_copy_and_nor_is_a_shared_first_page(run, folder, client):
    for seed in (1, 2):
        (holder := photo(seed)).paste(photo(9, (280, 210)), (40 * seed, 60))
        save(folder / f"0/holder{seed}.png", encoded(holder))
        save(folder / f"0/pages{seed}.tif", encoded(photo(5), "TIFF", save_all=True, append_images=[photo(seed)]))
    save(folder / "0/inset.png", encoded(photo(9, (280, 210))))
    for name in ("blank", "blank too"):
        save(folder / f"1/{name}.png", np.zeros((50, 50, 3), np.uint8))
    assert named(run(folder, config=COLOUR).duplicates(client=client)) == [["blank.png", "blank too.png"]]


def test_many_versions_are_one_group_even_after_some_are_deleted(run, folder, client):
    random, original = np.random.default_rng(0), as_jpeg(photo(0, (320, 240)), 92)
    save(folder / "0/original.jpg", original)
    for number in range(100):
        version = opened(original).resize(random.choice([(320, 240), (240, 180), (160, 120)]).tolist(), Image.LANCZOS)
        save(folder / f"0/a{number}.jpg", as_jpeg(version, random.integers(40, 90), comment=str(number)))
    model = run(folder, config=COLOUR)
    [group] = model.duplicates(client=client)
    assert (named([group])[0][0], len(group)) == ("original.jpg", 101)
    for path in group[:100:2]:  # the original is among them
        os.remove(path)
    with pytest.warns(BovwWarning, match="50 images"):
        assert list(map(len, model.duplicates(client=client))) == [51]
    assert list(map(len, model.update(force=True, client=client).duplicates(client=client))) == [51]


def test_after_an_update_only_new_pairs_are_compared(run, folder, client):
    save(folder / "0/copy.jpg", encoded(scene(100), "JPEG"))
    model = run(folder, config=COLOUR)
    assert len(model.duplicates(client=client)) == 1
    save(folder / "0/later.jpg", encoded(scene(101)[:, ::-1], "JPEG"))
    groups = model.update(client=client).duplicates(client=client, progress=(progress := Progress()))
    assert named(groups) == [["100.png", "copy.jpg"], ["101.png", "later.jpg"]]
    assert computed(progress.snapshot())["confirm"] == 1
    model.duplicates(client=client, progress=(progress := Progress()))
    assert "confirm" not in computed(progress.snapshot())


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


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 2), (9, 9), (70, 70)])
@pytest.mark.parametrize("levels", [1, 256])
def test_any_shape_can_be_compared_under_any_mapping(shape, levels):
    random = np.random.default_rng(0)
    image = random.integers(levels, size=(*shape, 3), dtype=np.uint8)
    a, b, other = (picture_of(data) for data in (encoded(image), as_jpeg(image), as_jpeg(photo(0, (90, 60)))))
    assert compare(a, b, SAME_FRAME)[0] == Spare.NO or levels == 1
    for mapping in (SAME_FRAME, *(SAME_FRAME + random.normal(0, 0.4, (8, 2, 3))), SAME_FRAME * 1e-4, SAME_FRAME * 900):
        assert compare(a, other, mapping) == (Spare.NO, Spare.NO)


def test_a_large_photo_is_compared_down_to_its_pixels():
    original = as_jpeg(noisy(photo(0, (2400, 1600)), np.random.default_rng(0), 3), 92)
    picture = opened(original)
    for copy in (as_jpeg(picture, 80), as_jpeg(picture.resize((1500, 1000))), encoded(captioned(picture, "A CAPTION"))):
        assert verdicts(original, copy) == (Spare.NO, Spare.SAME_PICTURE)
    speck = np.array(picture)
    speck[700:703, 900:903] ^= 64
    assert verdicts(original, as_jpeg(speck, 90)) == (Spare.NO, Spare.NO)
