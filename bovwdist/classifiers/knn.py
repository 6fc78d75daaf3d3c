"""The vote of the k nearest neighbours. In a sweep, one graph for each metric serves every k."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from bovwdist.artifacts.classifier import Assessment, Classifier, Cost, Fit, FoldScores, LoadedFit, Trial
from bovwdist.artifacts.split import Representation, Split
from bovwdist.artifacts.vectors import Block
from bovwdist.classify import voting
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Task
from bovwdist.retrieval.metrics import Metric, prepare
from bovwdist.retrieval.neighbours import Neighbours, TileEdge, nearest_in_tile
from bovwdist.stages.assess import ASSESS, assessment_task
from bovwdist.stages.neighbours import MERGE, NEIGHBOURS, Graph, GraphRequest, Measure, attribute_weights, build_graphs
from bovwdist.stages.references import REFERENCE, keep_references
from bovwdist.stages.voting import VOTE, poll_task, tested_rows, vote_shares
from bovwdist.store.outputs import Output, Result
from bovwdist.store.summary import ResultRow

_SPARE_NEIGHBOURS = 8


class Knn(Classifier):
    kind: str = "knn"
    k: Annotated[int, Field(ge=1, le=1000)] = 1
    metric: Metric = "cosine"
    normalize: bool = False
    ties: Literal["nearest", "highest-class"] = "nearest"

    can_leave_one_out: ClassVar[bool] = True

    @classmethod
    def assess(cls, engine: Engine, trials: Sequence[Trial["Knn"]], validate: bool) -> list[Assessment]:
        by_data, by_poll = defaultdict(list), defaultdict(list)
        for trial in trials:
            knn = trial.classifier
            by_data[trial.data].append(knn)
            by_poll[trial.data, knn.measure, knn.highest_wins, trial.per_class].append(trial)
        requests = [_graph_request(data, classifiers) for data, classifiers in by_data.items()]
        graphs = dict(zip(by_data, build_graphs(engine, requests), strict=True))

        ks, tasks = {}, {}
        for poll, group in by_poll.items():
            data, measure, highest_wins, per_class = poll
            ks[poll] = sorted({trial.classifier.k for trial in group})
            tasks[poll] = poll_task(graphs[data][measure], data.split, ks[poll], highest_wins, per_class)

        assessments = {}
        for poll, output in engine.run_keyed(VOTE, tasks).items():
            for trial in by_poll[poll]:
                details = partial(_details, engine, trial, graphs[trial.data][trial.classifier.measure])
                assessments[trial] = _assessment(trial.data.split, output, ks[poll].index(trial.classifier.k), details)
        return [assessments[trial] for trial in trials]

    def fit(self, engine: Engine, trial: Trial["Knn"]) -> Fit:
        data, rows = trial.data, np.flatnonzero(trial.data.usable)
        references = keep_references(engine, data, _scaled, self.measure)
        arrays = {"labels": np.unique(data.split.labels[rows], return_inverse=True)[1]}
        weights = attribute_weights(engine, GraphRequest(data.vectors, rows, [], 0), self.measure)
        if weights is not None:
            arrays["attribute_weights"] = weights
        return Fit(engine.save(REFERENCE, Result(arrays)), references)

    def fold_scores(self, engine: Engine, trial: Trial["Knn"], folds: np.ndarray) -> list[Output]:
        data = trial.data
        request = GraphRequest(data.vectors, np.flatnonzero(data.usable), [self.measure], self.k, folds)
        [graphs] = build_graphs(engine, [request])
        return _vote_shares(engine, trial, graphs[self.measure])

    def scores(self, vectors: np.ndarray, fit: LoadedFit, class_count: int) -> np.ndarray:
        """Return each class's share of the votes."""
        count, weights = len(vectors), fit.arrays.get("attribute_weights")
        prepared = prepare(self.measure.scaled(vectors), self.metric, weights)
        queries = TileEdge(prepared, np.arange(count), np.full(count, -1), np.zeros(count, bool))
        nearest, start = Neighbours.empty(count, self.k), 0
        for block in fit.references():
            references = TileEdge.of(prepare(block, self.metric, weights), start + np.arange(len(block)))
            nearest.absorb(nearest_in_tile(queries, references, self.k)[0])
            start += len(block)
        voters = np.where(nearest.ids >= 0, fit.arrays["labels"][nearest.ids], -1).astype(np.int32)
        return voting.vote_shares(voters, class_count, self.highest_wins)

    def columns(self) -> ResultRow:
        return {"metric": self.metric, "normalize": self.normalize, "k": self.k}

    def cost(self, images: int, width: int, classes: int) -> Cost:
        work = {NEIGHBOURS: images**2 * width, MERGE: 0, VOTE: 0, ASSESS: 0, REFERENCE: 0}
        return Cost(work, stored_bytes=24 * images * self.k, held_bytes=0)

    def sharing_key(self) -> Self:
        return self.model_copy(update={"k": 1, "ties": "nearest"})

    @property
    def distance_metric(self) -> str:
        return self.metric

    @property
    def measure(self) -> Measure:
        return Measure.of(self.metric, self.normalize)

    @property
    def highest_wins(self) -> bool:
        return self.ties == "highest-class"


def _graph_request(data: Representation, classifiers: Sequence[Knn]) -> GraphRequest:
    """Ask for the neighbours that vote.

    No image finds one of its own group, nor under k-fold one of its own fold. Only a leaked test image does.
    """
    split, k = data.split, max(knn.k for knn in classifiers)
    groups = split.partition.folds if split.settings.kind == "k-fold" else split.groups.copy()
    groups[list(split.partition.leaked)] = -1
    set_aside_by_nesting = {"holdout": 0, "leave-one-out": 1, "k-fold": k + _SPARE_NEIGHBOURS}[split.settings.kind]
    measures = sorted({knn.measure for knn in classifiers})
    rows = np.flatnonzero(data.usable)
    return GraphRequest(data.vectors, rows, measures, k + set_aside_by_nesting, groups, split.partition.trainable)


def _assessment(split: Split, poll: Output, column: int, details: Callable[[], Output | None]) -> Assessment:
    scores = poll.info["scores"][column]
    if split.settings.kind == "k-fold":
        validation = {fold: accuracies[column] for fold, accuracies in poll.info["by_fold"]}
        return Assessment(scores, details, FoldScores(validation, lambda: poll.read("predicted")[:, column]))
    return Assessment(scores, details, without_each=poll if split.settings.kind == "leave-one-out" else None)


def _details(engine: Engine, trial: Trial[Knn], graph: Graph) -> Output | None:
    if not len(tested := tested_rows(trial.data.split)):
        return None
    [details] = engine.run(ASSESS, [assessment_task(trial, _vote_shares(engine, trial, graph), tested)])
    return details


def _vote_shares(engine: Engine, trial: Trial[Knn], graph: Graph) -> list[Output]:
    knn, class_count = trial.classifier, len(trial.data.vectors.manifest.classes)
    return engine.run(VOTE, [Task(vote_shares, graph, trial.data.split.labels, class_count, knn.k, knn.highest_wins)])


def _scaled(block: Block, measure: Measure) -> Result:
    return Result({"vectors": measure.scaled(block.read())})
