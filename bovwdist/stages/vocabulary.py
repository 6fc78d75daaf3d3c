"""From a sample to a vocabulary: a projection, starting words, then rounds summed over the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bovwdist.cluster.blocks import Blocks, ResidentBlocks, minibatch_centres
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.encoding import Encoder
from bovwdist.errors import TooFewDescriptors
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Encoding, Vocabulary
from bovwdist.stages.sample import Sample
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary import Words, refine, start_mixture, sum_block
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook, seed_centres, too_few_message
from bovwdist.vocabulary.projection import Moments, Projection
from bovwdist.vocabulary.sums import Sums

VOCABULARY = Stage("vocabulary", 3)
_CHECKPOINT_ROUNDS = 10
_UNSPREAD_PRODUCTS = 10**9  # in a round: about 40 ms on one core
_FEWEST_WORDS = 32  # with fewer, a round costs no less


@dataclass(frozen=True)
class VocabularyRequest:
    name: str  # under which its convergence is shown
    sample: Sample
    settings: Vocabulary
    encoding: str
    seed: int


@dataclass(frozen=True)
class SampleBlock:
    """Loads a part of the sample: as it is, or projected and shuffled."""

    sample: Sample
    seed: int
    projection: Output | None = None

    def __call__(self) -> np.ndarray:
        rows, points = self.sample.read()
        if self.projection is None:
            return rows
        order = np.random.default_rng(self.seed).permutation(len(rows))
        return _projection_in(self.projection).apply(Descriptors(rows[order], points[order]))


def fit_vocabularies(engine: Engine, requests: Sequence[VocabularyRequest]) -> list[Output | TooFewDescriptors]:
    projections = {index: _project(engine, request) for index, request in enumerate(requests) if request.sample.size}
    blocks = {i: [replace(block, projection=own) for block in _blocks(requests[i])] for i, own in projections.items()}
    seeding = {
        index: Task(_seed_words, own, request.settings.words, request.encoding != "fisher", request.seed)
        for index, own in blocks.items()
        if (request := requests[index]).encoding != "mean"
    }
    starts = engine.run_keyed(VOCABULARY, seeding)

    fitted: list[Output | TooFewDescriptors] = []
    for index, request in enumerate(requests):
        if index not in starts:
            fitted.append(projections.get(index) or TooFewDescriptors(too_few_message(0, request.settings.words)))
        elif "too_few" in starts[index].info:
            fitted.append(TooFewDescriptors(starts[index].info["too_few"]))
        else:
            words = _train(engine, request, _held(engine, request, blocks[index]), starts[index])
            fitted.append(engine.drive(VOCABULARY, Task(_join, projections[index], words)))
    return fitted


@lru_cache(maxsize=32)
def load_encoder(vocabulary: Output, settings: Encoding) -> Encoder:
    return Encoder(settings, _projection_in(vocabulary), _words_in(vocabulary) if "mass" in vocabulary.specs else None)


def words_used(vocabulary: Output) -> int | None:
    return vocabulary.specs["mass"].shape[0] if "mass" in vocabulary.specs else None


def _projection_in(output: Output) -> Projection:
    return Projection(output.read("mean"), output.read("axes"), output.info["unit_length"], output.info["xy_scale"])


def _words_in(output: Output) -> Words:
    if "centres" in output.specs:
        return Codebook(output.read("centres"))
    return Mixture(*map(output.read, ("means", "variances", "weights")))


def _arrays_of(words: Words) -> dict[str, np.ndarray]:
    return {name: getattr(words, name) for name in words.__dataclass_fields__}


def _blocks(request: VocabularyRequest) -> list[SampleBlock]:
    return [SampleBlock(part, request.seed) for part in request.sample.blocks()]


def _held(engine: Engine, request: VocabularyRequest, blocks: Sequence[SampleBlock]) -> Blocks:
    is_small = request.sample.size * max(request.settings.words, _FEWEST_WORDS) <= _UNSPREAD_PRODUCTS
    return Blocks(blocks, engine.placement.local_cores) if is_small else ResidentBlocks(engine, blocks)


def _run(engine: Engine, function: Callable[..., Result], blocks: Blocks, *arguments: object) -> Output:
    task = Task(function, blocks, *arguments)
    return engine.drive(VOCABULARY, task) if isinstance(blocks, ResidentBlocks) else engine.run(VOCABULARY, [task])[0]


def _project(engine: Engine, request: VocabularyRequest) -> Output:
    settings, blocks = request.settings, _held(engine, request, _blocks(request))
    return _run(engine, _fit_projection, blocks, settings.pca, settings.whiten, settings.xy)


def _fit_projection(blocks: Blocks, dimensions: int, whiten: bool, xy: float) -> Result:
    fitted = Projection.fit(blocks.total(Moments.of), dimensions, whiten, xy)
    info = {"unit_length": fitted.unit_length, "xy_scale": fitted.xy_scale, "width": fitted.width}
    return Result({"mean": fitted.mean, "axes": fitted.axes}, info)


def _seed_words(blocks: Sequence[SampleBlock], words: int, minibatch: bool, seed: int) -> Result:
    """A mixture's k-means is only its start, and is not worth the seconds that dask-ml takes to import."""
    assert blocks[0].projection
    try:
        centres = seed_centres((block() for block in blocks), words, blocks[0].projection.info["width"], seed)
    except TooFewDescriptors as error:
        return Result(info={"too_few": str(error)})
    centres = minibatch_centres(blocks, centres, seed) if minibatch else centres
    return Result({"centres": centres, "mass": np.ones(words)}, {"trace": [], "converged": False})


def _train(engine: Engine, request: VocabularyRequest, blocks: Blocks, state: Output) -> Output:
    if request.encoding == "fisher":
        state = _run(engine, _start_mixture, blocks, state)
    while (left := request.settings.rounds - len(state.info["trace"])) and not state.info["converged"]:
        state = _run(engine, _more_rounds, blocks, state, min(left, _CHECKPOINT_ROUNDS))
        engine.progress.trace(request.name, state.info["trace"])
    return state


def _start_mixture(blocks: Blocks, start: Output) -> Result:
    mixture = start_mixture(Codebook(start.read("centres")), lambda words: blocks.total(sum_block, words))
    return Result(_arrays_of(mixture) | {"mass": mixture.weights}, start.info)


def _more_rounds(blocks: Blocks, state: Output, rounds: int) -> Result:
    masses = []

    def total(words: Words) -> Sums:
        sums = blocks.total(sum_block, words)
        masses.append(sums.mass[0])
        return sums

    words, trace, converged = refine(_words_in(state), total, rounds, state.info["trace"])
    return Result(_arrays_of(words) | {"mass": masses[-1]}, {"trace": trace, "converged": converged})


def _join(projection: Output, words: Output) -> Result:
    """One output that holds all that an encoder needs. k-means words that attracted nothing are dropped."""
    arrays = words.read_all()
    if "centres" in arrays:
        arrays = {name: array[arrays["mass"] > 0] for name, array in arrays.items()}
    return Result(projection.read_all() | arrays, projection.info)
