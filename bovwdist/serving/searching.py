"""Answering a query from a run's index. What a mode needs is loaded on its first use, and kept."""

from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np

from bovwdist.artifacts.index import Index, load_projection
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.vectors import Vectors
from bovwdist.errors import InputError
from bovwdist.evaluation.ranking import best_first
from bovwdist.features.paper_colour import PAPER_BINS, paper_histogram
from bovwdist.inputs.decoding.pixels import Content, pixels_of
from bovwdist.retrieval.approximate import CompressedIndex
from bovwdist.retrieval.geometry import FEWEST_INLIERS
from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode
from bovwdist.serving.originals import matched_points, read_originals
from bovwdist.serving.queries import vector_of
from bovwdist.store.manifest import Manifest

_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT = 64, 4  # from the compressed index, for exact re-ranking
_FEWEST_VERIFIED = 24


class Hit(TypedDict):
    path: str
    label: str | None
    score: float
    row: int  # of the manifest
    inliers: NotRequired[int]  # after geometric verification


class Similarity:
    """Dot products of projected vectors: with all rows, or with those that the compressed index proposes."""

    def __init__(self, manifest: Manifest, index: Index, described: np.ndarray) -> None:
        self._manifest, self._index, self._rows = manifest, index, np.flatnonzero(described)

    def near(self, query: np.ndarray, count: int) -> Scored:
        """Rows that include the `count` nearest, and their exact similarities."""
        if self._index.quantizer is None:
            return Scored(self._rows, self._projected @ query)
        rows = self._compressed.candidates(query, max(_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT * count))
        return Scored(rows, Vectors(self._manifest, [self._index.shards]).block(rows).read() @ query)

    @cached_property
    def _projected(self) -> np.ndarray:
        return self._index.read(self._manifest, "vectors", self._index.shards, self._rows)

    @cached_property
    def _compressed(self) -> CompressedIndex:
        assert self._index.quantizer
        codes = self._index.read(self._manifest, "codes", self._index.codes, self._rows)
        return CompressedIndex(self._index.quantizer.read_all(), codes, self._rows)


class Searcher:
    def __init__(self, model: FittedModel, catalogue: Catalogue) -> None:
        self._model, self._catalogue, self._manifest = model, catalogue, catalogue.collection.manifest
        self._similarity = Similarity(self._manifest, catalogue.index, catalogue.vectors.described)
        self._gallery = Gallery(self._load_classes, self._load_colours)

    @property
    def modes(self) -> dict[str, SearchMode]:
        """Those that this run supports, its default first."""
        variant = self._model.variant
        usable = [mode for mode in variant.search_modes.values() if self._model.classifier or not mode.needs_classifier]
        return {mode.kind: mode for mode in sorted(usable, key=lambda mode: mode.kind != variant.search.mode)}

    def search(self, content: Content, top: int, mode_name: str | None, verify: bool) -> list[Hit]:
        if top < 1:
            raise InputError(f"the number of hits must be at least 1, not {top}")
        mode = self._mode(mode_name)
        if (vector := vector_of(content, self._model)) is None:
            return []
        count = max(top, _FEWEST_VERIFIED) if verify else top
        rows, scores = mode.score(self._query(content, vector, count), self._gallery)
        best = best_first(scores, count)
        hits: list[Hit] = [
            {
                "path": self._manifest.paths[row],
                "label": self._manifest.label(row),
                "score": round(score, 6),
                "row": row,
            }
            for row, score in zip(rows[best].tolist(), scores[best].tolist(), strict=True)
        ]
        return self._verified(content, hits)[:top] if verify else hits

    def _mode(self, name: str | None) -> SearchMode:
        name = name or next(iter(self.modes))
        if name not in self.modes:
            exists = name in self._model.variant.search_modes
            cause = "needs a classifier, and this run has none" if exists else "does not exist"
            raise InputError(f"the search mode {name!r} {cause}; use {' or '.join(self.modes)}")
        return self.modes[name]

    def _query(self, content: Content, vector: np.ndarray, count: int) -> Query:
        """Classifying and projecting both overwrite their input, so each gets a copy."""
        model = self._model

        def similarities() -> Scored:
            assert model.projection
            [projected] = load_projection(model.projection).apply(vector[None].copy())
            return self._similarity.near(projected, count)

        def probabilities() -> np.ndarray:
            assert model.classifier
            return model.classifier.probabilities(vector[None].copy())[0]

        def colours() -> np.ndarray:
            return paper_histogram(pixels_of(content, self._catalogue.collection.preview_side, model.variant.limits))

        return Query(similarities, probabilities, colours)

    def _load_classes(self) -> np.ndarray:
        """Each row's class in the classifier's numbering: its label, or failing that the predicted one."""
        manifest, index, described = self._manifest, self._catalogue.index, self._catalogue.vectors.described
        if self._model.classifier is None:
            return np.full(len(manifest), -1)
        numbers = {name: number for number, name in enumerate(self._model.classifier.classes)}
        renumbered = np.array([*(numbers.get(name, -1) for name in manifest.classes), -1])  # the last is for no label
        classes = renumbered[manifest.labels]
        if len(unlabelled := np.flatnonzero(described & (manifest.labels < 0))):
            classes[unlabelled] = index.read(manifest, "classes", index.predicted, unlabelled)
        return np.where(described, classes, -1)

    def _load_colours(self) -> np.ndarray:
        rows, previews = np.flatnonzero(self._catalogue.vectors.described), self._catalogue.collection.previews
        colours = np.zeros((len(self._manifest), PAPER_BINS), np.float32)
        colours[rows] = self._catalogue.index.read(self._manifest, "colours", previews, rows)
        return colours

    def _verified(self, content: Content, hits: list[Hit]) -> list[Hit]:
        """Confirmed hits gain their number of inliers, and so come first. The others keep their order."""
        originals = read_originals(self._catalogue, [hit["row"] for hit in hits])
        originals.warn()
        matches = matched_points(content, originals.contents.values(), self._model.variant.limits)
        for hit, points in zip(hits, matches, strict=True):
            hit["inliers"] = len(points) if len(points) >= FEWEST_INLIERS else 0
            hit["score"] = round(hit["score"] + hit["inliers"], 6)
        return sorted(hits, key=lambda hit: -hit["score"])
