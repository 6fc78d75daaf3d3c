import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from pictures import CLASSES, collection, encoded, save, scene, texture

from released import (
    ARCHIVES,
    EXPORTED,
    HOME,
    RUNS,
    TWINS,
    answers_of_model,
    answers_of_store,
    answers_with_images,
    run_arguments,
)

PLACEMENT = ("--workers", 1)


def command(*arguments):
    return subprocess.run(["bovwdist", *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def make_images():
    images = collection(HOME / "images", 4)
    for seed in range(4):
        save(images / f"scenes/{seed}.png", scene(seed, (128, 96)))
    save(images / "scenes/copy.jpg", encoded(scene(1, (128, 96)), "JPEG", quality=85))
    save(images / "tiles/blank.png", np.zeros((8, 8), np.uint8))
    save(images / "tiles/page.jpg", b"<html>")
    for kind in CLASSES:
        save(HOME / f"queries/{kind}.png", texture(kind, 99))
    save(HOME / "queries/scene.png", scene(1, (128, 96))[6:, 10:])
    rows = [f"{path.relative_to(images)},{path.parent.name.upper()}\n" for path in sorted(images.glob("*/*"))]
    (HOME / "labels.csv").write_text("path,label\n" + "".join(rows))
    shutil.make_archive(HOME / "images", "gztar", images)
    shutil.copytree(images, HOME / "growing")
    for kind in CLASSES:  # enough for the search vectors to be smoothed
        for number in range(168):
            save(HOME / f"many/{kind}/{number}.jpg", encoded(texture(kind, number, (32, 24)), "JPEG", quality=40))


def make_network():
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
    transformers.AutoModel.from_config(transformers.Dinov2Config(**sizes)).save_pretrained(HOME / "network")
    (HOME / "network/preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')


def make_stores():
    for name in RUNS:
        command("run", *run_arguments(name, HOME), *PLACEMENT)
    for number in (50, 51):
        save(HOME / f"growing/rings/{number}.png", texture("rings", number))
    (HOME / "growing/stripes/0.png").unlink()
    (HOME / "growing/tiles/1.png").rename(HOME / "growing/tiles/renamed.png")
    command("update", HOME / "stores/updated", *PLACEMENT)
    command("neighbors", HOME / "stores/updated", "--k", 2, *PLACEMENT)
    command("update", HOME / "stores/refitted", "--refit", *PLACEMENT)
    command("audit", HOME / "stores/refitted", *PLACEMENT)
    command("export", HOME / "stores/photos", "--model", HOME / "stores" / EXPORTED)
    twins = [save(HOME / f"twins/{name}.png", texture("tiles", 0)) for name in "ab"]
    command("run", *twins, *run_arguments("fisher-2017-tables", HOME)[3:], "--out", HOME / "stores" / TWINS, *PLACEMENT)
    command("duplicates", HOME / "stores" / TWINS, *PLACEMENT)


def record_answers():
    queries = HOME / "queries"
    answers = {EXPORTED: answers_of_model(command, HOME / "stores" / EXPORTED, queries)}
    for name in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            store = shutil.copytree(HOME / "stores" / name, Path(scratch, "store"))  # some answers are kept in it
            answers[name] = answers_of_store(command, store, queries, Path(scratch), PLACEMENT)
            answers[name] |= answers_with_images(command, store, queries, PLACEMENT)
    (HOME / "answers.json").write_text(json.dumps(answers))


HOME.mkdir()
make_images()
make_network()
make_stores()
record_answers()
with tarfile.open(ARCHIVES / f"{sys.argv[1]}.tar.xz", "x:xz") as archive:
    archive.add(HOME, ".")
shutil.rmtree(HOME)
