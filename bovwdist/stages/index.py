"""From vectors to what search runs on: short projected vectors, their compressed codes, and a class per image."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.retrieval import approximate
from bovwdist.retrieval.search import SearchProjection
from bovwdist.settings import Search, Variant
from bovwdist.stages.classifier import Classifier
from bovwdist.stages.collection import Collection
from bovwdist.stages.packs import pack
from bovwdist.stages.sample import some_rows
from bovwdist.stages.status import PerShard
from bovwdist.stages.vectors import Block, Encoded, Vectors
from bovwdist.store.outputs import Output, Result

PROJECTION, INDEX = Stage("projection", 1), Stage("index", 2, "images", kept_by_update=(1,))
COMPRESS, LABEL = Stage("compress", 1, "images"), Stage("label", 1, "images")
_SAMPLE_BYTES = 512 << 20
_SAMPLE_PER_DIMENSION = 10
_QUANTIZER_ROWS = 100_000


@dataclass(frozen=True)
class Index:
    shards: PerShard  # projected `vectors`
    predicted: PerShard  # `classes` by the saved classifier, for shards that hold unlabelled images
    quantizer: Output | None
    codes: PerShard
    packs: dict[str, PerShard] = field(default_factory=dict)  # by the name of an array that a search reads whole


def fit_projection(engine: Engine, vectors: Encoded, settings: Search, seed: int) -> Output:
    most = min(_SAMPLE_PER_DIMENSION * settings.dimensions, _SAMPLE_BYTES // (4 * vectors.width))
    sample = vectors.block(some_rows(vectors.manifest, vectors.described, most, seed))
    return engine.run(PROJECTION, [Task(_fit, sample, settings.dimensions, settings.whitening, seed)])[0]


@lru_cache(maxsize=2)
def load_projection(output: Output) -> SearchProjection:
    return SearchProjection(**output.read_all())


def project(engine: Engine, vectors: Vectors, projection: Output) -> PerShard:
    blocks = {index: vectors.shard_block(index) for index in vectors.channels[0]}
    return engine.run_keyed(INDEX, {i: Task(_project, own, projection, size=len(own)) for i, own in blocks.items()})


def build_index(
    engine: Engine,
    collection: Collection,
    vectors: Encoded,
    projection: Output,
    classifier: Classifier | None,
    variant: Variant,
    quantizer: Output | None = None,
) -> Index:
    manifest, shards = vectors.manifest, project(engine, vectors, projection)
    predicted: PerShard = {}
    codes: PerShard = {}
    if classifier and (unlabelled := manifest.spans(np.flatnonzero(vectors.described & (manifest.labels < 0)))):
        blocks = {index: vectors.shard_block(index) for index in unlabelled}
        predicted = engine.run_keyed(LABEL, {i: Task(_label, b, classifier, size=len(b)) for i, b in blocks.items()})
    if vectors.described.sum() <= variant.search.scan_limit:
        quantizer, scanned = None, {"vectors": shards}
    else:
        quantizer, codes = compress(engine, Vectors(manifest, [shards]), vectors.described, variant.seed, quantizer)
        scanned = {"codes": codes}
    if classifier:
        scanned |= {"classes": predicted, "colours": collection.previews}
    return Index(shards, predicted, quantizer, codes, pack(engine, manifest, scanned))


def compress(
    engine: Engine, projected: Vectors, described: np.ndarray, seed: int, quantizer: Output | None
) -> tuple[Output, PerShard]:
    if quantizer is None:
        sample = projected.block(some_rows(projected.manifest, described, _QUANTIZER_ROWS, seed))
        [quantizer] = engine.run(COMPRESS, [Task(_train_quantizer, sample, int(described.sum()), seed, size=0)])
    shards = projected.channels[0]
    tasks = {i: Task(_encode, own, quantizer, size=own.specs["vectors"].shape[0]) for i, own in shards.items()}
    return quantizer, engine.run_keyed(COMPRESS, tasks)


def _fit(sample: Block, dimensions: int, whitening: float, seed: int) -> Result:
    return Result(vars(SearchProjection.fit(sample.read(), dimensions, whitening, seed)))


def _project(block: Block, projection: Output) -> Result:
    return Result({"vectors": load_projection(projection).apply_repeatably(block.read())})


def _label(block: Block, classifier: Classifier) -> Result:
    return Result({"classes": classifier.probabilities(block.read()).argmax(axis=1)})


def _train_quantizer(sample: Block, collection_size: int, seed: int) -> Result:
    return Result(approximate.train(sample.read(), collection_size, seed))


@lru_cache(maxsize=1)
def _empty_index(quantizer: Output) -> object:
    return approximate.trained_index(quantizer.read_all())


def _encode(projected: Output, quantizer: Output) -> Result:
    return Result({"codes": approximate.encode(_empty_index(quantizer), projected.read("vectors"))})
