"""The same object, at any size and anywhere in a picture."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from bovwdist.features.fast_sift import FastSift
from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode
from bovwdist.retrieval.objects.keypoints import CONTRAST

_CHANCE_RANK = 50  # the score at this place is taken as one that chance gives
_SIMILARITY_GAIN = 3


class ObjectSearch(SearchMode):
    """It needs an inverted file, so a run offers it only as its `search.mode`."""

    kind: str = "object"
    max_points: Annotated[int, Field(ge=10, le=20_000)] = 1800  # of an image
    words: Annotated[int, Field(ge=0, le=1024**2)] = 0  # 0 follows the collection's size
    expansions: Annotated[int, Field(ge=0, le=100)] = 5

    meaning: ClassVar[str] = "the same object, by keypoints and geometry"

    @property
    def extractor(self) -> FastSift:
        return FastSift(max_points=self.max_points, contrast=CONTRAST)

    def score(self, query: Query, gallery: Gallery) -> Scored:
        """Score images by the log of the keypoints' evidence over what chance gives.

        Similarity orders what that leaves open.
        """
        evidence = query.objects()
        rows, similarities = query.similarities()
        matched = np.sort(evidence[evidence > 0])[::-1]
        chance = matched[min(_CHANCE_RANK, len(matched) // 2)] if len(matched) else 1
        scores = np.log1p(evidence / chance)
        scores[rows] += _SIMILARITY_GAIN * similarities
        is_hit = evidence > 0
        is_hit[rows] = True
        return Scored(np.flatnonzero(is_hit), scores[is_hit])
