"""Telling the user, before the time is spent, that a run is about to encode what its store has encoded already."""

import contextlib
import shlex

import numpy as np

from bovwdist.config.variants import tables_of
from bovwdist.engine.executor import Engine
from bovwdist.errors import BovwError
from bovwdist.evaluation.splits import content_keys
from bovwdist.pipeline.saved import read_catalogue, read_model
from bovwdist.stages.vocabulary import VOCABULARY, Vocabularies
from bovwdist.store import current
from bovwdist.store.manifest import Manifest


def name_cheaper_way(engine: Engine, manifest: Manifest, vocabularies: Vocabularies) -> None:
    """Advise a cheaper command where there is one.

    There is, if the current run has most of these images under the same channels and yet other words.
    """
    store = engine.store
    if not engine.progress.computed(VOCABULARY) or not engine.store_had(VOCABULARY):
        return
    with contextlib.suppress(BovwError):  # there may be no current run, and this one does not rely on it
        summary = current.answering(store, None)
        model = read_model(store, summary["run"], allowed=())
        setup, words = next(iter(vocabularies.fitted.items()))
        before, now = tables_of(model.variant), tables_of(setup.variant)
        is_same_recipe = all(before[name] == now[name] for name in ("channels", "images", "seed"))
        if not is_same_recipe or all(words[name].digest == model.vocabularies[name].digest for name in words):
            return
        encoded = read_catalogue(store, summary, model.variant).collection.manifest
        count = int(np.isin(content_keys(manifest.ids), content_keys(encoded.ids)).sum())
        if 2 * count > len(manifest):
            place = shlex.quote(store.root)
            cheaper = f"`bovwdist update {place} --refit`" if before == now else f"`--vocabulary {place}`"
            engine.progress.advise(
                f"Other training images have given other vocabularies, so {count:,} images are encoded again. "
                f"{cheaper} keeps the vocabularies, and encodes only new images."
            )
