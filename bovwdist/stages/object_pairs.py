"""For each image, those that share the most of its objects or its scene, from the inverted file alone."""

import numpy as np

from bovwdist.artifacts.inverted_file import InvertedFile, held_finder
from bovwdist.batches import evenly_batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.ranking import best_first
from bovwdist.retrieval.neighbours import Neighbours
from bovwdist.stages.neighbours import Graph
from bovwdist.store.outputs import Result

PAIRS = Stage("pairs", 1, Step.INDEX, "images")
_IMAGES_PER_TASK = 128


def object_graph(engine: Engine, inverted_file: InvertedFile, described: np.ndarray, k: int) -> Graph:
    """Find each image's best matches by object search.

    An image that matches fewer than `k` others has fewer neighbours. Its distances are minus the scores.
    """
    batches = evenly_batched(np.flatnonzero(described), _IMAGES_PER_TASK)
    tasks = [Task(_best_matches, inverted_file, described, batch, k, size=len(batch)) for batch in batches]
    return engine.run(PAIRS, tasks)


def _best_matches(inverted_file: InvertedFile, allowed: np.ndarray, rows: np.ndarray, k: int) -> Result:
    finder, nearest = held_finder(inverted_file), Neighbours.empty(len(rows), k)
    for index, row in enumerate(rows.tolist()):
        scores = finder.find_like(row, allowed).scores
        best = best_first(np.where(scores > 0, scores, -np.inf), k)
        nearest.ids[index, : len(best)] = best
        nearest.distances[index, : len(best)] = -scores[best]
    return Result({"rows": rows, "distances": nearest.distances, "neighbors": nearest.ids})
