"""Building the index: a projection to short vectors, their compressed codes, and a class for each unlabelled image."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from bovwdist.artifacts.classifier import TrainedClassifier
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.index import Index, load_projection, load_smoothing
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import PerShard, joined_shards
from bovwdist.artifacts.vectors import Block, Encoded, Vectors
from bovwdist.classify.svm import floating_point
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.splits import content_keys
from bovwdist.retrieval import approximate
from bovwdist.retrieval.projection import SearchProjection
from bovwdist.retrieval.smoothing import Smoothing
from bovwdist.settings import SearchSettings
from bovwdist.stages.gram import Gram, GramRequest, compute_grams, tile_blocks
from bovwdist.stages.packs import pack
from bovwdist.stages.sampling import draw_distinct_rows
from bovwdist.store.outputs import Output, Result

PROJECTION = Stage("projection", 2, Step.INDEX)
INDEX = Stage("index", 3, Step.INDEX, "images")
PROJECT = Stage("project", 1, Step.INDEX, "images")  # where INDEX has the smoothed vectors
SMOOTHING = Stage("smoothing", 2, Step.INDEX)
COMPRESS = Stage("compress", 1, Step.INDEX, "images")
LABEL = Stage("label", 2, Step.INDEX, "images")
_SAMPLE_BYTES = 512 << 20
_SAMPLE_PER_DIMENSION, _MOST_SAMPLED = 10, 10_000
_QUANTIZER_ROWS = 100_000
_FEWEST_SMOOTHED, MOST_ANCHORS = 500, 20_000  # pictures
_UNSEEN_FRACTION, _FEWEST_UNSEEN = 0.1, 200  # are no anchors, so that search can be scored on them


def fit_projection(engine: Engine, vectors: Encoded, settings: SearchSettings, seed: int) -> Output:
    most = min(_SAMPLE_PER_DIMENSION * settings.dimensions, _SAMPLE_BYTES // (4 * vectors.width), _MOST_SAMPLED)
    rows = draw_distinct_rows(vectors.manifest, vectors.described, most, seed)
    gram = None
    if SearchProjection.needs_gram(len(rows), min(settings.dimensions, vectors.width)):
        [gram] = compute_grams(engine, [GramRequest(tile_blocks(vectors, [rows]), "linear", rows)], PROJECTION)
    task = Task(_fit, vectors.block(rows), gram, settings.dimensions, settings.whitening, seed)
    return engine.run(PROJECTION, [task])[0]


def is_smoothed(settings: SearchSettings, pictures: int) -> bool:
    """Whether search vectors are smoothed. Among few pictures, ten neighbours would reach into other categories."""
    return bool(settings.smoothing) and pictures >= _FEWEST_SMOOTHED


def fit_smoothing(
    engine: Engine, vectors: Encoded, projection: Output, settings: SearchSettings, seed: int
) -> Output | None:
    manifest, alpha = vectors.manifest, settings.smoothing
    count = len(np.unique(manifest.first_copy[vectors.described]))
    if not is_smoothed(settings, count):
        return None
    unseen = max(round(_UNSEEN_FRACTION * count), _FEWEST_UNSEEN)
    rows = draw_distinct_rows(manifest, vectors.described, min(count - unseen, MOST_ANCHORS), seed)
    projected = Vectors(manifest, [_project_shards(engine, PROJECT, vectors, vectors.channels[0], projection)])
    return engine.run(
        SMOOTHING, [Task(_fit_smoothing, projected.block(rows), content_keys(manifest.ids[rows]), alpha)]
    )[0]


def project(
    engine: Engine, vectors: Vectors, projection: Output, smoothing: Output | None, earlier: PerShard | None = None
) -> PerShard:
    """Project each shard's vectors for search.

    `earlier` has another run's outputs for shards whose vectors are the same as then.
    """
    is_filled = {index: vectors.manifest.filled_in(index) for index in vectors.channels[0]}
    [adopted] = engine.adopt(INDEX, [earlier], is_filled) if earlier else [{}]
    missing = [index for index in is_filled if index not in adopted]
    made = _project_shards(engine, PROJECT if smoothing else INDEX, vectors, missing, projection)
    if smoothing:
        tasks = {index: Task(_smooth, output, smoothing, wanted=is_filled[index]) for index, output in made.items()}
        made = engine.run_keyed(INDEX, tasks)
    return joined_shards(adopted, made)


def _project_shards(
    engine: Engine, stage: Stage, vectors: Vectors, shards: Iterable[int], projection: Output
) -> PerShard:
    tasks = {
        index: Task(_project, vectors.shard_block(index), projection, wanted=vectors.manifest.filled_in(index))
        for index in shards
    }
    return engine.run_keyed(stage, tasks)


def build_index(
    engine: Engine,
    collection: Collection,
    vectors: Encoded,
    projected: PerShard,
    postings: PerShard,
    model: FittedModel,
    quantizer: Output | None = None,
) -> Index:
    """Build the search index. An update gives the `quantizer` of the run that it builds on."""
    manifest, variant = collection.manifest, model.variant
    predicted = _predict_unlabelled(engine, vectors, model.classifier) if model.classifier else {}

    codes: PerShard = {}
    if vectors.described.sum() <= variant.search.scan_limit:
        quantizer = None
    else:
        quantizer, codes = compress(engine, Vectors(manifest, [projected]), vectors.described, variant.seed, quantizer)

    read_whole = {"codes": codes} if quantizer else {"vectors": projected}
    if model.classifier:
        read_whole |= {"classes": predicted, "colours": collection.previews}
    return Index(projected, predicted, quantizer, codes, pack(engine, manifest, read_whole), postings)


def compress(
    engine: Engine, projected: Vectors, described: np.ndarray, seed: int, quantizer: Output | None
) -> tuple[Output, PerShard]:
    """Return the quantizer, which is trained unless it is given, and each shard's `codes`."""
    if quantizer is None:
        sample = projected.block(draw_distinct_rows(projected.manifest, described, _QUANTIZER_ROWS, seed))
        [quantizer] = engine.run(COMPRESS, [Task(_train_quantizer, sample, int(described.sum()), seed, size=0)])
    tasks = {
        index: Task(_encode, output, quantizer, wanted=projected.manifest.filled_in(index))
        for index, output in projected.channels[0].items()
    }
    return quantizer, engine.run_keyed(COMPRESS, tasks)


def _predict_unlabelled(engine: Engine, vectors: Encoded, classifier: TrainedClassifier) -> PerShard:
    unlabelled = np.flatnonzero(vectors.described & (vectors.manifest.labels < 0))
    blocks = {index: vectors.shard_block(index) for index in vectors.manifest.spans(unlabelled)}
    tasks = {
        index: Task(_label, block, classifier, wanted=vectors.manifest.filled_in(index))
        for index, block in blocks.items()
    }
    return engine.run_keyed(LABEL, tasks) if tasks else {}


def _fit(sample: Block, gram: Gram | None, dimensions: int, whitening: float, seed: int) -> Result:
    cosines = floating_point(gram.take(sample.rows, sample.rows)) if gram else None
    projection = SearchProjection.fit(sample.read(), cosines, dimensions, whitening, seed)
    return Result({"mean": projection.mean, "axes": projection.axes})


def _project(block: Block, projection: Output) -> Result:
    return Result({"vectors": load_projection(projection).apply_repeatably(block.read())})


def _fit_smoothing(anchors: Block, contents: np.ndarray, alpha: float) -> Result:
    fitted = Smoothing.fit(anchors.read(), alpha)
    halves = {"anchors": fitted.anchors.astype(np.float16), "pulls": fitted.pulls.astype(np.float16)}
    return Result(halves | {"contents": contents})


def _smooth(projected: Output, smoothing: Output) -> Result:
    return Result({"vectors": load_smoothing(smoothing).apply(projected.read("vectors"))})


def _label(block: Block, classifier: TrainedClassifier) -> Result:
    _, shares, familiarity = classifier.answer(block.read())
    return Result({"classes": shares.argmax(axis=1), "scores": shares.max(axis=1), "familiarity": familiarity})


def _train_quantizer(sample: Block, collection_size: int, seed: int) -> Result:
    return Result(approximate.train(sample.read(), collection_size, seed))


@lru_cache(maxsize=1)
def _empty_index(quantizer: Output) -> object:
    return approximate.trained_index(quantizer.read_all())


def _encode(projected: Output, quantizer: Output) -> Result:
    return Result({"codes": approximate.encode(_empty_index(quantizer), projected.read("vectors"))})
