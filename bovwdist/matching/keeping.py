"""Choose which images to keep, and which pairs to compare for that, among images that may be copies.

Being a copy is not transitive, so each spare image must have been compared with the very one that is kept for it. The
linked pairs are compared first. Their verdicts show which images may be originals, and the others then meet those.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.matching.affine import square
from bovwdist.matching.comparison import Spare
from bovwdist.matching.groups import Links
from bovwdist.matching.relation import Relation

Pair = tuple[int, int]
Comparer = Callable[[np.ndarray, np.ndarray], np.ndarray]  # gives `Spare` both ways, for pairs and their mappings
_FRUITLESS_LEADERS = 2  # in a row, after which a family is left as it is
_GENERATIONS = 32  # of copies of copies, that are put in order


class Kept(NamedTuple):
    """The image that is kept in the place of a spare one, and how the spare one relates to it."""

    image: int
    kind: Spare


def find_spares(links: Links, ranks: Mapping[int, int], compare: Comparer) -> dict[int, Kept]:
    """Return what is kept for each spare image.

    Only the images in `ranks` take part, though others may link them. Where nothing else decides, the lower rank stays.
    """
    search = _Search(links, ranks)
    pairs = {(a, b): mapping for (a, b), mapping in zip(links.pairs.tolist(), links.mappings, strict=True)}
    while True:
        if pairs := {pair: mapping for pair, mapping in pairs.items() if set(pair) <= ranks.keys()}:
            search.take_in(list(pairs), compare(np.array(list(pairs)), np.array(list(pairs.values()))))
        if not (pairs := search.next_pairs()):
            return search.spares


class _Families:
    """The images that chains of links join, each with its mapping from the first of its family."""

    def __init__(self, links: Links) -> None:
        neighbours = defaultdict(list)
        for (a, b), mapping in zip(links.pairs.tolist(), map(square, links.mappings), strict=True):
            neighbours[a].append((b, mapping))
            neighbours[b].append((a, np.linalg.inv(mapping)))
        self.members: list[list[int]] = []
        self._from_first: dict[int, np.ndarray] = {}
        for first in (image for image in neighbours if image not in self._from_first):
            self._from_first[first], family = np.eye(3), [first]
            for image in family:  # which grows as it is searched, breadth first
                for other, mapping in neighbours[image]:
                    if other not in self._from_first:
                        self._from_first[other] = mapping @ self._from_first[image]
                        family.append(other)
            self.members.append(family)

    def mapping(self, a: int, b: int) -> np.ndarray:
        return (self._from_first[b] @ np.linalg.inv(self._from_first[a]))[:2]


class _Search:
    """The verdicts so far, and what follows from them."""

    def __init__(self, links: Links, ranks: Mapping[int, int]) -> None:
        self._links, self._ranks = links, ranks
        self._verdicts: dict[Pair, Spare] = {}  # whether the first of each pair is spare beside the second
        self._parents: dict[int, list[int]] = defaultdict(list)  # the images beside which each is spare
        self._leaders: set[int] = set()
        self._fruitless: set[int] = set()  # the leaders that have come since their family last gained a spare image
        self._gained: set[int] = set()
        self.spares: dict[int, Kept] = {}

    def take_in(self, pairs: Sequence[Pair], verdicts: np.ndarray) -> None:
        for pair, both in zip(pairs, verdicts.tolist(), strict=True):
            self._verdicts |= {pair: Spare(both[0]), pair[::-1]: Spare(both[1])}
            if spare := [image for image, verdict in zip(pair, both, strict=True) if verdict]:
                child = max(spare, key=self._ranks.__getitem__)
                self._parents[child].append(sum(pair) - child)
        before, self.spares = self.spares, self._assigned()
        self._gained = self.spares.keys() - before.keys()

    def next_pairs(self) -> dict[Pair, np.ndarray]:
        """Return the pairs that are worth comparing now, with their mappings."""
        links = self._links
        is_copy = [bool(self._verdicts.get((a, b)) or self._verdicts.get((b, a))) for a, b in links.pairs.tolist()]
        families = _Families(links.take((links.relations >= Relation.RELATED) | np.array(is_copy, bool)))
        counts = Counter(kept.image for kept in self.spares.values())
        pairs = [*self._with_grandparents(), *(pair for each in families.members for pair in self._led(each, counts))]
        distinct = {frozenset(pair): pair for pair in pairs if pair not in self._verdicts}
        return {pair: families.mapping(*pair) for pair in distinct.values()}

    def _assigned(self) -> dict[int, Kept]:
        """Go from parents to children. An image is spare if one of its own parents has been kept."""
        generations = dict.fromkeys([*self._parents, *(each for some in self._parents.values() for each in some)], 0)
        for _ in range(_GENERATIONS):
            later = {child: 1 + max(map(generations.__getitem__, some)) for child, some in self._parents.items()}
            if later.items() <= generations.items():
                break
            generations |= later
        spares, kept = {}, set()
        for image in sorted(generations, key=lambda image: (generations[image], self._ranks[image])):
            choices = [Kept(each, self._verdicts[image, each]) for each in self._parents.get(image, ()) if each in kept]
            if choices:
                spares[image] = min(choices, key=lambda choice: (-choice.kind, self._ranks[choice.image]))
            else:
                kept.add(image)
        return spares

    def _with_grandparents(self) -> Iterator[Pair]:
        """Pair each image whose parents are all spare themselves with what is kept for those."""
        for child, parents in self._parents.items():
            if child not in self.spares:
                keepers = {self.spares[parent].image for parent in parents if parent in self.spares}
                yield from ((keeper, child) for keeper in sorted(keepers - {child}))

    def _led(self, family: Sequence[int], counts: Mapping[int, int]) -> list[Pair]:
        """Pair a family's likeliest untried original with all of the family that is still kept.

        A family whose links have shown no copy is left alone, unless some of its links could not be compared.
        """
        kept = [image for image in family if image in self._ranks and image not in self.spares]
        if not self._gained.isdisjoint(family):
            self._fruitless.difference_update(family)
        if len(kept) == len(family) or len(self._fruitless.intersection(family)) >= _FRUITLESS_LEADERS:
            return []
        for leader in sorted(set(kept) - self._leaders, key=lambda image: (-counts[image], self._ranks[image])):
            self._leaders.add(leader)
            if pairs := [
                (leader, image) for image in kept if image != leader and (leader, image) not in self._verdicts
            ]:
                self._fruitless.add(leader)
                return pairs
        return []
