"""The 2017 paper's search: the images of the predicted class, ranked by colour."""

from typing import ClassVar

import numpy as np

from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode


class ClassColour(SearchMode):
    kind: str = "class-colour"

    meaning: ClassVar[str] = "the predicted class, ranked by colour"
    needs_classifier: ClassVar[bool] = True

    def score(self, query: Query, gallery: Gallery) -> Scored:
        """Score the predicted class's images by colour.

        The score falls with the Euclidean distance, from 1 for the same histogram to 0 for the farthest possible.
        """
        members = gallery.members_of(int(query.probabilities().argmax()))
        differences = gallery.colours[members] - query.colours()
        return Scored(members, 1 - np.sqrt(np.vecdot(differences, differences) / 2))
