"""Similarity, mixed with the probability that the query is of each hit's class."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode


class Blend(SearchMode):
    kind: str = "blend"
    blend: Annotated[float, Field(ge=0, le=1)] = 0.5  # the probability's weight

    meaning: ClassVar[str] = "similarity mixed with class probability"
    needs_classifier: ClassVar[bool] = True

    def score(self, query: Query, gallery: Gallery) -> Scored:
        rows, similarities = query.similarities()
        probabilities = np.append(query.probabilities(), 0)  # the last is for class -1
        bonuses = (self.blend * probabilities).astype(np.float32)
        return Scored(rows, np.float32(1 - self.blend) * similarities + bonuses[gallery.classes[rows]])
