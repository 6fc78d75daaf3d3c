"""From a sample to a vocabulary: a projection, starting words, then rounds summed over the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bovwdist.cluster.blocks import Blocks, ResidentBlocks, minibatch_centres
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.encoding import Encoder
from bovwdist.errors import TooFewDescriptors
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Encoding, Vocabulary
from bovwdist.stages.sample import Sample
from bovwdist.store.filesystems import overlapped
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


class _Fit(NamedTuple):
    request: VocabularyRequest
    blocks: Sequence[SampleBlock]
    start: Output


def fit_vocabularies(engine: Engine, requests: Sequence[VocabularyRequest]) -> list[Output | TooFewDescriptors]:
    sampled = {index: request for index, request in enumerate(requests) if request.sample.size}
    projections = _project(engine, sampled)
    blocks = {i: [replace(block, projection=own) for block in _blocks(requests[i])] for i, own in projections.items()}
    seeding = {
        index: Task(_seed_words, blocks[index], request.settings.words, request.encoding != "fisher", request.seed)
        for index, request in sampled.items()
        if request.encoding != "mean"
    }
    starts = engine.run_keyed(VOCABULARY, seeding)
    feasible = [index for index, start in starts.items() if "too_few" not in start.info]
    words = _train(engine, {index: _Fit(requests[index], blocks[index], starts[index]) for index in feasible})

    fitted: list[Output | TooFewDescriptors] = []
    for index, request in enumerate(requests):
        if index in words:
            fitted.append(engine.drive(VOCABULARY, Task(_join, projections[index], words[index])))
        elif index in starts:
            fitted.append(TooFewDescriptors(starts[index].info["too_few"]))
        else:
            fitted.append(projections.get(index) or TooFewDescriptors(too_few_message(0, request.settings.words)))
    return fitted


def load_encoders(recipes: Sequence[tuple[Output, Encoding]]) -> list[Encoder]:
    return overlapped(recipes[0][0].root, lambda recipe: load_encoder(*recipe), recipes)


@lru_cache(maxsize=32)
def load_encoder(vocabulary: Output, settings: Encoding) -> Encoder:
    arrays = vocabulary.read_all()
    return Encoder(settings, _projection_of(arrays, vocabulary.info), _words_of(arrays) if "mass" in arrays else None)


def words_used(vocabulary: Output) -> int | None:
    return vocabulary.specs["mass"].shape[0] if "mass" in vocabulary.specs else None


@lru_cache(maxsize=8)
def _projection_in(output: Output) -> Projection:
    return _projection_of(output.read_all(), output.info)


def _projection_of(arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> Projection:
    return Projection(arrays["mean"], arrays["axes"], info["unit_length"], info["xy_scale"])


def _words_of(arrays: Mapping[str, np.ndarray]) -> Words:
    if "centres" in arrays:
        return Codebook(arrays["centres"])
    return Mixture(arrays["means"], arrays["variances"], arrays["weights"])


def _arrays_of(words: Words) -> dict[str, np.ndarray]:
    return {name: getattr(words, name) for name in words.__dataclass_fields__}


def _blocks(request: VocabularyRequest) -> list[SampleBlock]:
    return [SampleBlock(part, request.seed) for part in request.sample.blocks()]


def _is_small(request: VocabularyRequest) -> bool:
    return request.sample.size * max(request.settings.words, _FEWEST_WORDS) <= _UNSPREAD_PRODUCTS


def _held(engine: Engine, request: VocabularyRequest, blocks: Sequence[SampleBlock]) -> Blocks:
    if _is_small(request):
        return Blocks(blocks, engine.store.root, engine.placement.local_cores)
    return ResidentBlocks(engine, blocks)


def _project(engine: Engine, requests: Mapping[int, VocabularyRequest]) -> dict[int, Output]:
    """Small ones side by side, and each large one on all the workers."""
    small = {index: _projection_task(engine, request) for index, request in requests.items() if _is_small(request)}
    projections = engine.run_keyed(VOCABULARY, small)
    for index in sorted(requests.keys() - small.keys()):
        projections[index] = engine.drive(VOCABULARY, _projection_task(engine, requests[index]))
    return projections


def _projection_task(engine: Engine, request: VocabularyRequest) -> Task:
    settings, blocks = request.settings, _held(engine, request, _blocks(request))
    return Task(_fit_projection, blocks, settings.pca, settings.whiten, settings.xy)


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


def _train(engine: Engine, fits: Mapping[int, _Fit]) -> dict[int, Output]:
    """A small fit is one task, and all of those run side by side."""
    small = {
        index: _rounds_task(request, _held(engine, request, blocks), start, request.settings.rounds)
        for index, (request, blocks, start) in fits.items()
        if _is_small(request)
    }
    trained = engine.run_keyed(VOCABULARY, small)
    for index, fit in fits.items():
        if index in small:
            engine.progress.trace(fit.request.name, trained[index].info["trace"])
        else:
            trained[index] = _train_on_all_workers(engine, fit)
    return trained


def _train_on_all_workers(engine: Engine, fit: _Fit) -> Output:
    """Its state is saved every few rounds."""
    request, blocks, state = fit.request, ResidentBlocks(engine, fit.blocks), fit.start
    while True:
        left = request.settings.rounds - len(state.info["trace"])
        state = engine.drive(VOCABULARY, _rounds_task(request, blocks, state, min(left, _CHECKPOINT_ROUNDS)))
        engine.progress.trace(request.name, state.info["trace"])
        if state.info["converged"] or left <= _CHECKPOINT_ROUNDS:
            return state


def _rounds_task(request: VocabularyRequest, blocks: Blocks, state: Output, rounds: int) -> Task:
    return Task(_refine, blocks, state, request.encoding == "fisher", rounds)


def _refine(blocks: Blocks, state: Output, is_mixture: bool, rounds: int) -> Result:
    arrays, trace, converged = state.read_all(), state.info["trace"], False
    words, masses = _words_of(arrays), [arrays["mass"]]

    def total(words: Words) -> Sums:
        sums = blocks.total(sum_block, words)
        masses.append(sums.mass[0])
        return sums

    if is_mixture and isinstance(words, Codebook):
        words = start_mixture(words, total)
        masses.append(words.weights)
    while rounds > 0 and not converged:  # in the steps of a large fit, so that both give the same words
        words, trace, converged = refine(words, total, min(rounds, _CHECKPOINT_ROUNDS), trace)
        rounds -= _CHECKPOINT_ROUNDS
    return Result(_arrays_of(words) | {"mass": masses[-1]}, {"trace": trace, "converged": converged})


def _join(projection: Output, words: Output) -> Result:
    """One output that holds all that an encoder needs. k-means words that attracted nothing are dropped."""
    axes, arrays = overlapped(words.root, Output.read_all, [projection, words])
    if "centres" in arrays:
        arrays = {name: array[arrays["mass"] > 0] for name, array in arrays.items()}
    return Result(axes | arrays, projection.info)
