import random

import pytest

from bovwdist import InputError
from bovwdist.inputs.labels.labelling import Source, label_images

NAMES = ["cat", "café", "靴", "007", "NA", "[2024] trip", "a#1?", "=1+1", "<b>x", "two words", "v1.2", "None"]


def label(paths, scheme="auto"):
    return label_images([Source("/data", [f"/data/{path}" for path in paths])], scheme)


@pytest.mark.parametrize("seed", range(60))
def test_classes_are_found_under_any_wrappers_splits_and_subfolders(seed):
    draw = random.Random(seed)
    wrappers = draw.sample(["archive", "set", "images"], draw.randrange(3))
    subsets = draw.choice([[""], ["train", "test"], ["Train", "val"], ["seg_train", "seg_test"]])
    paths, labels, held_out = [], [], []
    for name in draw.sample(NAMES, draw.randrange(2, 6)):
        for number, subset in enumerate(subsets * 2):
            inside = draw.choice([[], [f"{name} day {number}"]])
            paths.append("/".join(filter(None, [*wrappers, subset, name, *inside, f"{number}.jpg"])))
            labels.append(name)
            held_out.append(subset != subsets[0])
    found = label(paths)
    assert found.labels == labels
    assert [subset == "test" for subset in found.subsets] == held_out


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


def sources(**folders):
    return [Source(f"/{root}", [f"/{root}/{name}" for name in names]) for root, names in folders.items()]


@pytest.mark.parametrize(
    "form",
    [
        "2024051{a}_0900{b}7.jpg",
        "10{a}_004{b}.JPG",
        "171533{a}_{b}.jpg",
        "{a}{b}_1.jpg",
        "2024-05-1{a}/{b}.jpg",
        "DCIM/10{a}CANON/{b}.jpg",
    ],
)
def test_what_a_camera_names_is_no_class_unless_the_user_says_so(form):
    paths = [form.format(a=a, b=b) for a in range(3) for b in range(4)]
    found, scheme = label(paths), "folder" if "/" in form else "prefix"
    assert (found.scheme, any(found.labels)) == ("none", False)
    assert f"--labels {scheme}" in found.notes[0]
    assert all(label(paths, scheme).labels)


def test_a_name_without_its_trailing_number():
    names = {
        "english_setter_12": "english_setter",
        "cat.1": "cat",
        "Bengal-7": "Bengal",
        "pug (2)": "pug",
        "b52_3": "b52",
        "dog9": "dog",
        "cat_1 (2)": "cat",
        "cat_2 - Copy": "cat",
        "cat_5.jpg": "cat",
        "41": "",
    }
    assert label([f"{name}.jpg" for name in names], "name").labels == list(names.values())


@pytest.mark.parametrize("dummy", ["unknown", "images", "test/all"])
def test_a_test_side_of_one_unknown_folder_is_unlabelled_and_validation_is_scored(dummy):
    paths = [f"{subset}/{name}/1.jpg" for subset in ("train", "val") for name in ("cat", "dog")] + [
        f"test/{dummy}/1.jpg"
    ]
    found = label(paths)
    assert found.labels == ["cat", "dog", "cat", "dog", ""]
    assert found.subsets[:4] == ["train", "train", "test", "test"]


def test_sides_that_share_no_class_get_a_question():
    paths = ["train/cat/1.jpg", "train/dog/1.jpg", "test/cats/1.jpg", "test/dogs/1.jpg"]
    with pytest.raises(InputError, match="no class of the test subset"):
        label(paths)
    assert "count as errors: cats, dogs" in label(paths, "folder").notes[-1]


def test_class_folders_given_as_sources():
    loose = ["a.jpg", "b.jpg", "old/c.jpg"]
    assert label_images(sources(cats=loose, dogs=loose), "auto").labels == ["cats"] * 3 + ["dogs"] * 3
    numbered = ["0_1.jpg", "0_2.jpg", "1_1.jpg", "1_2.jpg"]
    assert label_images(sources(corel=numbered, ghim=numbered), "auto").labels[::2] == [
        "corel/0",
        "corel/1",
        "ghim/0",
        "ghim/1",
    ]
    for names in (("train", "test"), ("part1.zip", "part2.zip"), ("a-000.tar", "b-001.tar"), ("2023", "2024")):
        assert not any(label_images(sources(**dict.fromkeys(names, loose[:2])), "auto").labels), names


def test_class_folders_of_several_parents_given_as_sources():
    roots = [f"{subset}/{name}" for subset in ("train", "test") for name in ("cat", "dog")]
    found = label_images(sources(**{root: ["20240510_090017.jpg"] for root in roots}), "auto")
    assert (found.labels, found.subsets) == (["cat", "dog"] * 2, ["train", "train", "test", "test"])
    merged = sources(**{root: ["20240510_090017.jpg", "20240511_090017.jpg"] for root in ("a/cat", "a/dog", "b/cat")})
    assert label_images([*merged, *sources(fox=["red/1.jpg", "grey/1.jpg"])], "auto").labels[::2] == [
        "cat",
        "dog",
        "cat",
        "fox",
    ]


@pytest.mark.parametrize("names", [("dataset000", "dataset001"), ("shard-aa", "shard-ab"), ("n01440764", "n01443537")])
def test_numbered_tars_are_classes_only_if_the_user_says_so(names):
    paths = [f"{name}.tar/1.jpg" for name in names]
    assert (any(label(paths).labels), "--labels folder" in label(paths).notes[0]) == (False, True)
    assert label(paths, "folder").labels == [f"{name}.tar" for name in names]


def test_a_training_folder_beside_no_test_folder_gets_a_question():
    with pytest.raises(InputError, match="no test folder"):
        label(["train/cat/1.jpg", "train/dog/1.jpg", "unlabeled/1.jpg"])


def test_labels_that_look_alike():
    found = label(["tabby cat/1.jpg", "tabby\xa0cat/1.jpg", "tabby\u202f cat\u200b/1.jpg", "Dog/1.jpg", "dog/1.jpg"])
    assert found.labels == ["tabby cat"] * 3 + ["Dog", "dog"]
    assert "'Dog' and 'dog'" in found.notes[0]
    assert "'3' and '3.0'" in label(["3/1.jpg", "3.0/1.jpg"]).notes[0]
