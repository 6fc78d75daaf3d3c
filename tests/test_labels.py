import random

import pytest

from bovwdist import InputError
from bovwdist.images.label_table import LabelTable
from bovwdist.images.labels import Source, label_images

NAMES = ["cat", "café", "靴", "007", "NA", "[2024] trip", "a#1?", "=1+1", "<b>x", "two words", "v1.2", "None"]


def label(paths, scheme="auto"):
    return label_images([Source("/data", [f"/data/{path}" for path in paths])], scheme)


@pytest.mark.parametrize("seed", range(60))
def test_classes_are_found_under_any_wrappers_splits_and_subfolders(seed):
    draw = random.Random(seed)
    wrappers = draw.sample(["archive", "set", "images"], draw.randrange(3))
    sides = draw.choice([[""], ["train", "test"], ["Train", "val"], ["seg_train", "seg_test"]])
    paths, labels, held_out = [], [], []
    for name in draw.sample(NAMES, draw.randrange(2, 6)):
        for number, side in enumerate(sides * 2):
            inside = draw.choice([[], [f"{name} day {number}"]])
            paths.append("/".join(filter(None, [*wrappers, side, name, *inside, f"{number}.jpg"])))
            labels.append(name)
            held_out.append(side != sides[0])
    found = label(paths)
    assert found.labels == labels
    assert [side == "test" for side in found.sides] == held_out


@pytest.mark.parametrize("seed", range(20))
def test_prefixes_and_blocks(seed):
    draw = random.Random(seed)
    numbers, size = draw.sample(range(500), 30), draw.randrange(1, 7)
    assert label([f"{n % 7}_{n}.jpg" for n in numbers]).labels == [str(n % 7) for n in numbers]
    expected = [str(sorted(numbers).index(n) // size) for n in numbers]
    assert label([f"img{n}.jpg" for n in numbers], f"blocks:{size}").labels == expected


def test_camera_names_are_not_prefixes():
    assert label(["IMG_1.jpg", "DSC_2.jpg"]).scheme == "none"


def test_numbers_of_two_sources_stay_apart_and_names_merge():
    sources = [Source(f"/{root}", [f"/{root}/0/a.jpg", f"/{root}/cat/a.jpg"]) for root in ("corel", "ghim")]
    assert label_images(sources, "auto").labels == ["corel/0", "cat", "ghim/0", "cat"]


def test_two_possible_levels_get_a_question():
    paths = [f"{camera}/{animal}/1.jpg" for camera in ("north", "south") for animal in ("cat", "dog")]
    with pytest.raises(InputError, match="which folders"):
        label(paths)
    assert label(paths, "folder:2").labels == ["cat", "dog"] * 2


FILES = ["a/1.jpg", "a/é 2.jpg", "b/1.jpg", "b/3.jpg"]
CLEAN = "path,label\na/1.jpg,007\na/é 2.jpg,NA\nb/1.jpg,None\nb/3.jpg,7\n"


def from_table(content):
    return label(FILES, LabelTable("/labels.csv", content if isinstance(content, bytes) else content.encode()))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label", "File Name,CLASS"),
        CLEAN.replace(",", " ,  "),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("a/", "C:\\photos\\a\\").replace("b/", "C:\\photos\\b\\"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.partition("\n")[2],
        "".join('"' + '","'.join(reversed(line.split(","))) + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_a_table_as_people_save_it(text):
    assert from_table(text).labels == ["007", "NA", "None", "7"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "a/1.jpg,other\n", "'other' here and '007' on line 2"),
        ("path,label\n1.jpg,x\n", "could be"),
        (CLEAN.replace("NA", "red, dark"), "3 values under 2 columns"),
        (CLEAN.replace("NA", '"NA'), "quote"),
        ("path,label\nelse.jpg,x\n", "no row"),
        ("path,label,label\na/1.jpg,x,y\n", "just one"),
        ("", "header"),
        ("path,split\na/1.jpg,train\n", "header"),
        ("path,label\na/1.jpg,\n", "label column .* is empty"),
        (CLEAN.replace("NA", "NA\0"), "NUL"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        from_table(content)


def test_leftovers_are_counted_and_shown():
    unmatched, unlisted = from_table(CLEAN.replace("b/3.jpg", "gone.jpg")).notes
    assert "1 row" in unmatched
    assert "gone.jpg" in unmatched
    assert "/data/b/3.jpg" in unlisted
