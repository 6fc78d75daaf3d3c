"""A search's answer."""

from collections.abc import Iterable
from itertools import groupby
from typing import NotRequired, TypedDict


class Hit(TypedDict):
    query: str | None  # its path, or `None` for an image in memory
    path: str
    label: str | None
    score: float
    row: int  # of the manifest
    inliers: NotRequired[int]  # in object search, and after verification
    outline: NotRequired[list[list[float]] | None]  # in object search: the query's corners, in the hit's pixels


def by_query(hits: Iterable[Hit]) -> dict[str | None, list[Hit]]:
    return {query: list(group) for query, group in groupby(hits, key=lambda hit: hit["query"])}


def ranked(hits: Iterable[Hit]) -> list[tuple[int, Hit]]:
    """Return each hit with its rank among its query's hits, from 1."""
    return [pair for group in by_query(hits).values() for pair in enumerate(group, 1)]
