"""Visual words, a network, and both together."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Finished, Unavailable, bovwdist, compile_kernels, dataset, measure, module_command, run

_ALONE = [f"channels.{name}.weight=0" for name in ("texture", "colour", "shape", "palette")]
_PATCHES = ["features.output=patches", "encoding.kind=vlad", "vocabulary.words=32", "vocabulary.pca=128"]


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
    """On flowers: neural, the network's embedding alone, and its patches as VLAD and as Fisher vectors."""
    _prepare(scratch)
    as_vlad = [*_ALONE, *(f"channels.network.{setting}" for setting in _PATCHES)]
    as_fisher = [*as_vlad, "channels.network.encoding.kind=fisher"]
    for name, settings in {"neural": [], "embedding": _ALONE, "VLAD": as_vlad, "Fisher": as_fisher}.items():
        yield f"{name}: {_scores(run([dataset('flowers17')], scratch / 'flowers', 'neural', *settings))}"


def neural_objects(scratch: Path) -> Iterator[str]:
    """The preset objects-neural on buildings and logos."""
    _prepare(scratch)
    for folder in map(dataset, ("buildings", "logos")):
        indexed = run([folder / "images"], scratch / folder.name, "objects-neural", flags=("--labels", "none"))
        asked = bovwdist("evaluate", scratch / folder.name, folder / "queries", "--truth", folder / "truth.csv")
        yield f"{folder.name}: mAP {asked.output['retrieval'][0]['map']:.3f}; {indexed}"
