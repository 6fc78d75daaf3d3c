"""Visual words, a network, and both together."""

import shutil
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import (
    Finished,
    Unavailable,
    compile_kernels,
    dataset,
    measure,
    module_command,
    run,
    search_map,
)

_ALONE = [f"channels.{name}.weight=0" for name in ("texture", "colour", "shape", "palette")]
_PATCHES = ["features.output=patches", "encoding.kind=vlad", "vocabulary.words=32", "vocabulary.pca=128"]
# Classes of Corel-10K, model-labelled as such.
# Pebbles, marbling, beads, skins, bark, cells, marble, foil, grains and fabric:
_TEXTURES = (35, 57, 60, 62, 76, 77, 80, 85, 87, 96)
# Glaciers, castles, bridges, waterfalls, fields, rooms, beaches, villages, deserts and lighthouses:
_PLACES = (6, 14, 28, 29, 30, 31, 34, 45, 65, 82)


def _scores(done: Finished) -> str:
    precision = done.output["retrieval"][0]["precision_at"]["12"]
    return f"accuracy {done.accuracy:.2%}, similar precision@12 {precision:.3f}; {done}"


def _prepare(scratch: Path) -> None:
    if not find_spec("torch"):
        raise Unavailable("the extra [neural]")
    compile_kernels(scratch)


def neural(scratch: Path) -> Iterator[str]:
    """The preset neural on Corel-10K, against the network alone and against a bare transformers loop."""
    _prepare(scratch)
    images, store, split = dataset("corel10k"), scratch / "corel", "split.train_per_class=50"
    joined = run([images], store, "neural", split)
    yield f"neural: {_scores(joined)}; {joined.stages}"
    yield f"the network alone, from the stored embeddings: {_scores(run([images], store, 'neural', split, *_ALONE))}"
    loop = measure(module_command("benchmarks.peers.transformers_loop", images))
    yield f"a bare loop: {loop}; neural takes {joined.seconds / loop.seconds:.2f} times as long"


def patches(scratch: Path) -> Iterator[str]:
    """On flowers, textures and places: photos, neural, the embedding alone, and patches as VLAD and as Fisher."""
    _prepare(scratch)
    few_examples = ["split.train_per_class=10"]  # with more, every method is nearly always right
    collections = {
        "flowers": (dataset("flowers17"), []),
        "textures": (_corel_classes(_TEXTURES, scratch / "textures"), few_examples),
        "places": (_corel_classes(_PLACES, scratch / "places"), few_examples),
    }
    as_vlad = [*_ALONE, *(f"channels.network.{setting}" for setting in _PATCHES)]
    as_fisher = [*as_vlad, "channels.network.encoding.kind=fisher"]
    methods = {"neural": [], "embedding": _ALONE, "VLAD": as_vlad, "Fisher": as_fisher}
    for name, (images, split) in collections.items():
        store = scratch / f"{name}-store"
        yield f"{name}, photos: {_scores(run([images], store, 'photos', *split))}"
        for method, settings in methods.items():
            yield f"{name}, {method}: {_scores(run([images], store, 'neural', *split, *settings))}"


def _corel_classes(numbers: Sequence[int], folder: Path) -> Path:
    folder.mkdir()
    for number in numbers:
        for image in dataset("corel10k").glob(f"{number}_*"):
            shutil.copy(image, folder)
    return folder


def neural_objects(scratch: Path) -> Iterator[str]:
    """The preset objects-neural on buildings and logos."""
    _prepare(scratch)
    for folder in map(dataset, ("buildings", "logos")):
        indexed = run([folder / "images"], scratch / folder.name, "objects-neural", flags=("--labels", "none"))
        yield f"{folder.name}: mAP {search_map(scratch / folder.name, folder):.3f}; {indexed}"
