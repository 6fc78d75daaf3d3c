"""From a sample to a vocabulary: a projection, starting centres, then rounds of training.

A small fit is one task for each of those steps, and all small fits run side by side. A large one keeps its sample
spread over the workers, and is steered from the driver.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from bovwdist.artifacts.variant import SINGLE_CHANNEL, Channel
from bovwdist.engine.blocks import Blocks, SpreadBlocks
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import TooFewDescriptors
from bovwdist.settings import VocabularySettings
from bovwdist.stages.sampling import Sample
from bovwdist.stages.splitting import Setup
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary.kmeans import too_few_message
from bovwdist.vocabulary.projection import Moments, Projection
from bovwdist.vocabulary.training import CHECKPOINT_ROUNDS, begin, initial_centres, partial_fits, train
from bovwdist.vocabulary.words import Training, Words, block_statistics

VOCABULARY = Stage("vocabulary", 3, Step.VOCABULARY)
_MOST_PRODUCTS_IN_A_TASK = 10**9  # in a round: about 40 ms on one core
_FEWEST_WORDS = 32  # with fewer, a round costs no less
_scheduler_setting = threading.Lock()


class Vocabularies(NamedTuple):
    fitted: dict[Setup, dict[str, Output]]  # by channel
    too_large: dict[Setup, TooFewDescriptors]  # for the images


@dataclass(frozen=True)
class _SampleBlock:
    """Loads a part of the sample: as it is, or projected and shuffled."""

    sample: Sample
    seed: int
    projection: Output | None

    def __call__(self) -> np.ndarray:
        descriptors = self.sample.read()
        if self.projection is None:
            return descriptors.rows
        order = np.random.default_rng(self.seed).permutation(len(descriptors.rows))
        return _load_projection(self.projection).apply(descriptors.take(order))


@dataclass(frozen=True, eq=False)
class _Request:
    """One channel's vocabulary."""

    channel_name: str
    channel: Channel
    sample: Sample
    seed: int

    @property
    def settings(self) -> VocabularySettings:
        return self.channel.vocabulary

    @property
    def words_class(self) -> type[Words] | None:
        return self.channel.encoding.words_class

    @property
    def is_small(self) -> bool:
        return self.sample.size * max(self.settings.words, _FEWEST_WORDS) <= _MOST_PRODUCTS_IN_A_TASK

    @property
    def most_tasks(self) -> int:
        """A projection; and for words their start, their training and the joining of both."""
        trainings = 1 if self.is_small else -(-self.settings.rounds // CHECKPOINT_ROUNDS)
        return 3 + trainings if self.words_class else 1

    @property
    def title(self) -> str:
        """The title under which the fit's convergence is shown."""
        assert self.words_class
        title = f"{self.words_class.title}, {self.settings.words:,} words"
        return title if self.channel_name == SINGLE_CHANNEL else f"{title} ({self.channel_name})"

    def loaders(self, projection: Output | None = None) -> list[_SampleBlock]:
        return [_SampleBlock(block, self.seed, projection) for block in self.sample.blocks()]

    def failure(self, message: str) -> TooFewDescriptors:
        if self.channel_name == SINGLE_CHANNEL:
            return TooFewDescriptors(message)
        message = message.replace("vocabulary.words", f"channels.{self.channel_name}.vocabulary.words")
        return TooFewDescriptors(f"in the channel {self.channel_name}, {message}")


def fit_vocabularies(engine: Engine, samples: Mapping[Setup, Mapping[str, Sample]]) -> Vocabularies:
    requests = {
        setup: [
            _Request(name, channel, by_channel[name], setup.variant.seed)
            for name, channel in setup.variant.channels.items()
        ]
        for setup, by_channel in samples.items()
    }
    all_requests = [request for group in requests.values() for request in group]
    engine.progress.foresee(VOCABULARY, sum(request.most_tasks for request in all_requests))
    with engine.progress.timing(VOCABULARY):
        outputs, failures = _fit_all(engine, all_requests)

    vocabularies = Vocabularies({}, {})
    for setup, group in requests.items():
        if failed := [failures[request] for request in group if request in failures]:
            vocabularies.too_large[setup] = failed[-1]
        else:
            vocabularies.fitted[setup] = {request.channel_name: outputs[request] for request in group}
    return vocabularies


def _fit_all(
    engine: Engine, requests: Sequence[_Request]
) -> tuple[dict[_Request, Output], dict[_Request, TooFewDescriptors]]:
    empty = [request for request in requests if not request.sample.size]
    failures = {request: request.failure(too_few_message(0, request.settings.words)) for request in empty}

    projections = _fit_projections(engine, [request for request in requests if request not in failures])
    starts = _find_centres(engine, projections)
    for request, start in starts.items():
        if "too_few" in start.info:
            failures[request] = request.failure(start.info["too_few"])
    words = _train(engine, projections, {request: starts[request] for request in starts if request not in failures})

    joined = {
        request: engine.run_on_driver(VOCABULARY, Task(_join, projections[request], trained, request.words_class))
        for request, trained in words.items()
    }
    return projections | joined, failures  # an encoding without words needs only its projection


def _fit_projections(engine: Engine, requests: Sequence[_Request]) -> dict[_Request, Output]:
    def task(request: _Request, blocks: type[Blocks]) -> Task:
        sample, settings = blocks(engine, request.loaders()), request.settings
        return Task(_fit_projection, sample, settings.pca, settings.whiten, settings.xy, request.channel.mirror_order)

    small = engine.run_keyed(VOCABULARY, {request: task(request, Blocks) for request in requests if request.is_small})
    return {
        request: small[request] if request.is_small else engine.run_on_driver(VOCABULARY, task(request, SpreadBlocks))
        for request in requests
    }


def _find_centres(engine: Engine, projections: Mapping[_Request, Output]) -> dict[_Request, Output]:
    tasks = {}
    for request, projection in projections.items():
        if request.words_class:
            shape = request.settings.words, projection.info["width"]
            tasks[request] = Task(_centres, request.words_class, request.loaders(projection), shape, request.seed)
    return engine.run_keyed(VOCABULARY, tasks)


def _train(
    engine: Engine, projections: Mapping[_Request, Output], starts: Mapping[_Request, Output]
) -> dict[_Request, Output]:
    tasks = {}
    for request, start in starts.items():
        if request.is_small:
            blocks = Blocks(engine, request.loaders(projections[request]))
            tasks[request] = Task(_first_rounds, blocks, request.words_class, start, request.settings.rounds)
    trained = engine.run_keyed(VOCABULARY, tasks)
    for request, start in starts.items():
        if request.is_small:
            engine.progress.show_convergence(request.title, trained[request].info["trace"])
        else:
            trained[request] = _train_on_all_workers(engine, request, projections[request], start)
    return trained


def _train_on_all_workers(engine: Engine, request: _Request, projection: Output, start: Output) -> Output:
    """Train a vocabulary on all the workers, and save its state at every checkpoint."""
    blocks = SpreadBlocks(engine, request.loaders(projection))
    state, function, rounds_left = start, _first_rounds, request.settings.rounds
    while True:
        task = Task(function, blocks, request.words_class, state, min(rounds_left, CHECKPOINT_ROUNDS))
        state = engine.run_on_driver(VOCABULARY, task)
        engine.progress.show_convergence(request.title, state.info["trace"])
        function, rounds_left = _more_rounds, rounds_left - CHECKPOINT_ROUNDS
        if state.info["converged"] or rounds_left <= 0:
            return state


@lru_cache(maxsize=8)
def _load_projection(output: Output) -> Projection:
    return Projection.from_saved(output.read_all(), output.info)


def _fit_projection(
    blocks: Blocks, dimensions: int, whiten: bool, xy: float, mirror_order: np.ndarray | None
) -> Result:
    projection = Projection.fit(blocks.total(Moments.of), dimensions, whiten, xy, mirror_order)
    return Result(projection.arrays(), projection.info())


def _centres(words_class: type[Words], blocks: Sequence[_SampleBlock], shape: tuple[int, int], seed: int) -> Result:
    try:
        return Result({"centres": initial_centres(words_class, blocks, shape, seed, incremental_pass)})
    except TooFewDescriptors as error:
        return Result(info={"too_few": str(error)})


def incremental_pass(kmeans: Any, batches: Iterator[np.ndarray]) -> np.ndarray:
    """dask-ml's mini-batch pass. Each batch needs the one before, so it runs within the calling task."""
    import dask.array
    from dask_ml.wrappers import Incremental

    model = Incremental(kmeans, shuffle_blocks=False, random_state=kmeans.random_state)
    with _scheduler_setting, dask.config.set(scheduler="synchronous"):
        return partial_fits(model, (dask.array.from_array(batch, chunks=-1, name=False) for batch in batches))


def _first_rounds(blocks: Blocks, words_class: type[Words], start: Output, rounds: int) -> Result:
    e_step = partial(blocks.total, block_statistics)
    return _saved(train(begin(words_class, start.read("centres"), e_step), e_step, rounds))


def _more_rounds(blocks: Blocks, words_class: type[Words], start: Output, rounds: int) -> Result:
    arrays = start.read_all()
    state = Training(words_class.from_arrays(arrays), arrays["mass"], start.info["trace"])
    return _saved(train(state, partial(blocks.total, block_statistics), rounds))


def _saved(state: Training) -> Result:
    return Result(state.words.arrays() | {"mass": state.mass}, {"trace": state.trace, "converged": state.converged})


def _join(projection: Output, words: Output, words_class: type[Words]) -> Result:
    """Return one output that holds all that an encoder needs."""
    projection_arrays, word_arrays = overlapped(words.root, Output.read_all, [projection, words])
    if words_class.drops_empty_words:
        is_used = word_arrays["mass"] > 0
        word_arrays = {name: array[is_used] for name, array in word_arrays.items()}
    return Result(projection_arrays | word_arrays, projection.info)
