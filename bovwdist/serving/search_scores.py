"""Scoring a search mode against a table that says which of the run's images each query should find."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from bovwdist.errors import InputError
from bovwdist.evaluation.ranking import precisions
from bovwdist.inputs.labels.finder import Finder
from bovwdist.inputs.labels.table_formats import Line, readings
from bovwdist.serving.searching import Searcher, SearchOptions
from bovwdist.stages.retrieval import CUTOFFS
from bovwdist.storage import faults, files
from bovwdist.text import examples

_COLUMNS = ("query", "match")
_RANKED = 1000  # at least, where a compressed index proposes the hits


def read_truth(url: str, queries: Sequence[str], images: Sequence[str]) -> dict[str, np.ndarray]:
    """Read the rows of the right hits for each query that has any. Names are matched as in a label table."""
    name = files.without_query(url)
    with faults.as_mistake(f"cannot read {name}"):
        data = files.read(url)
    bases = [posixpath.dirname(name)]
    query_finder, image_finder = Finder(queries, bases), Finder(images, bases)

    matches = defaultdict(set)
    for number, query, match in _pairs(name, data):
        # The table may cover more queries than are given. A match that the run lacks would flatter the score.
        if not match or not (asked := _only(query_finder.find(query), queries, name, number, query)):
            continue
        if not (found := _only(image_finder.find(match), images, name, number, match)):
            raise InputError(f"{name}, line {number}: the run has no image {match!r}")
        matches[queries[asked[0]]].add(found[0])
    if not matches:
        raise InputError(f"{name} has a match for none of the queries, such as {queries[0]}")
    return {query: np.array(sorted(rows)) for query, rows in matches.items()}


def query_precisions(
    searcher: Searcher, content: bytes, path: str, options: SearchOptions, truth: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return a query's precision at each cutoff, and then its average precision.

    A query without features finds nothing.
    """
    ranking = searcher.rank(content, path, options, _RANKED)
    if ranking is None:
        return np.zeros(len(CUTOFFS) + 1)
    rows, row_scores = ranking.scored
    scores = np.full(max(rows.max(initial=0), truth[path].max()) + 1, -np.inf, np.float32)
    scores[rows] = row_scores
    return precisions(scores, truth[path], CUTOFFS)


def _pairs(name: str, data: bytes) -> list[tuple[int, str, str]]:
    """Return each line's number, query and match."""
    for reading in readings(name, data):
        header = [cell.casefold() for cell in next(reading.lines, Line(0, [])).cells]
        if set(_COLUMNS) <= set(header):
            rows = ((line.number, dict(zip(header, line.cells, strict=False))) for line in reading.lines)
            return [(number, cells.get("query", ""), cells.get("match", "")) for number, cells in rows]
    raise InputError(f"{name} needs a header with the columns query and match")


def _only(found: list[int], paths: Sequence[str], name: str, number: int, written: str) -> list[int]:
    if len(found) > 1:
        raise InputError(f"{name}, line {number}: {written!r} could be {examples([paths[index] for index in found])}")
    return found
