"""Group a collection's copies, related images and named groups, before any split can part them."""

import numpy as np

from bovwdist.artifacts.album import Album
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.grouping import Grouping
from bovwdist.engine.executor import Engine
from bovwdist.matching.groups import Links, background_share, first_of_group, first_with_shared_key, joined
from bovwdist.matching.relation import Relation
from bovwdist.settings import SplitSettings
from bovwdist.stages.linking import link_images
from bovwdist.store.manifest import Manifest


def level_of(split: SplitSettings) -> Relation:
    """Return the relation from which two images stay together under these settings."""
    return Relation.RELATED if split.related else Relation.COPY


def group_images(engine: Engine, collection: Collection, level: Relation, needs_files: bool = True) -> Grouping:
    """Group an inspected collection by its pixels too. `needs_files` is as for `link_images`."""
    manifest = collection.manifest
    is_distinct = collection.readable & (manifest.first_copy == np.arange(len(manifest)))
    links = link_images(engine, Album.of(collection, is_distinct), level, needs_files=needs_files)
    return _grouping(manifest, links, level, background_share(links, collection.labels))


def group_unseen(manifest: Manifest) -> Grouping:
    """Group images by what is known without their pixels: their bytes, and the groups that the user has named."""
    return _grouping(manifest, Links.none(), Relation.COPY, 0)


def _grouping(manifest: Manifest, links: Links, level: Relation, background: float) -> Grouping:
    copies, related = (
        joined(manifest.first_copy, first_of_group(links.pairs_at(each, background), len(manifest)))
        for each in (Relation.COPY, level)
    )
    named = first_with_shared_key([(np.arange(len(manifest)), manifest.named_groups)], len(manifest))
    return Grouping(copies, joined(related, named), background if level == Relation.RELATED else 0)
