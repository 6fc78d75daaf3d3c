"""Search by the image's vector alone."""

from typing import ClassVar

from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode


class Similar(SearchMode):
    kind: str = "similar"

    meaning: ClassVar[str] = "by the image's vector alone"

    def score(self, query: Query, gallery: Gallery) -> Scored:
        return query.similarities()
