"""One pass over a shard's images, which reads and decodes each once for all that is asked of it."""

import abc
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from bovwdist.engine.tasks import Stage, Task
from bovwdist.stages.reading import ImageFacts, ShardReader, Source, failed_under_same_limits
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Result

Item = TypeVar("Item")


class Request(abc.ABC, Generic[Item]):
    """One output that is made of a shard's images. A subclass is a dataclass, whose fields are its address."""

    stage: ClassVar[Stage]
    source: Source

    @classmethod
    def load_all(cls, requests: Sequence[Any]) -> None:
        """Fetch at once what these requests of this class need from the store."""

    @abc.abstractmethod
    def of_image(self, found: Any, image: ImageFacts) -> Item:
        """Compute an image's item from what the source gives for it: pixels or descriptors."""

    @abc.abstractmethod
    def of_shard(self, items: Mapping[int, Item], shard: Shard) -> Result:
        """Join the items, which come by ascending position.

        An image that has failed, or was not wanted, has no item.
        """


def visit_task(shard: Shard, requests: Sequence[Request]) -> Task:
    """Make the task that visits a shard, with a part for each request."""
    stages = [request.stage for request in requests]
    accepts = partial(failed_under_same_limits, shard)
    return Task(visit, shard, parts=requests, part_stages=stages, wanted=shard.wanted, accepts=accepts)


def visit(shard: Shard, requests: Sequence[Request]) -> list[Result]:
    for kind in {type(request) for request in requests}:
        kind.load_all([request for request in requests if type(request) is kind])

    reader = ShardReader(shard)
    items: list[dict[int, Any]] = [{} for _ in requests]
    for position, index, found in reader.read([request.source for request in requests]):
        items[index][position] = requests[index].of_image(found, reader.facts_of(position))
    return [
        reader.accounted(request.of_shard(dict(sorted(by_position.items())), shard))
        for request, by_position in zip(requests, items, strict=True)
    ]
