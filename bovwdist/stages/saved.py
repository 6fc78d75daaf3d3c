"""What a finished run leaves for later commands: a small model, and the catalogue of its images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.settings import Knn, Variant
from bovwdist.stages.classifier import Classifier
from bovwdist.stages.collection import Collection, PerShard
from bovwdist.stages.index import Index
from bovwdist.stages.trials import scales_of
from bovwdist.stages.vectors import Vectors
from bovwdist.store import Store, runs
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output

OK, NO_FEATURES, FAILED = "ok", "no_features", "failed"


@dataclass(frozen=True)
class Fitted:
    """All that was learned. It does not grow with the collection, unless the classifier keeps references."""

    variant: Variant
    vocabularies: dict[str, Output]
    classifier: Classifier | None
    projection: Output | None  # for search, which an exported model cannot do

    @property
    def outputs(self) -> list[Output]:
        classifying = [self.classifier.fit, *self.classifier.references] if self.classifier else []
        return [*self.vocabularies.values(), *classifying, *filter(None, [self.projection])]

    def write(self, store: Store, run: str) -> None:
        classifier = self.classifier and vars(self.classifier) | {
            "knn": self.classifier.knn and dict(self.classifier.knn)
        }
        saved = vars(self) | {"variant": self.variant.model_dump(), "classifier": classifier}
        runs.write_outputs(store, f"runs/{run}/{runs.MODEL}", saved)

    @classmethod
    def read(cls, store: Store, run: str) -> "Fitted":
        saved = runs.read_outputs(store, f"runs/{run}/{runs.MODEL}")
        own = saved["classifier"]
        classifier = own and Classifier(**own | {"knn": own["knn"] and Knn(**own["knn"])})
        return cls(Variant.model_validate(saved["variant"]), saved["vocabularies"], classifier, saved["projection"])


@dataclass(frozen=True)
class Catalogue:
    collection: Collection
    vectors: Vectors
    index: Index
    assessment: Output | None  # the saved variant on the held-out images
    sources: list[str]
    labels: str

    @cached_property
    def statuses(self) -> np.ndarray:
        """Per row; a row whose file is gone has none."""
        statuses = np.where(self.collection.manifest.present, NO_FEATURES, "")
        statuses[list(self.collection.failed_rows(*self.vectors.channels))] = FAILED
        statuses[self.vectors.described] = OK
        return statuses

    def write(self, store: Store, run: str) -> None:
        saved = {"manifest": self.collection.manifest.output, "previews": self.collection.previews}
        saved |= {"vectors": self.vectors.channels, "index": vars(self.index), "assessment": self.assessment}
        runs.write_outputs(
            store, f"runs/{run}/{runs.CATALOGUE}", saved | {"sources": self.sources, "labels": self.labels}
        )

    @classmethod
    def read(cls, store: Store, run: str, variant: Variant) -> "Catalogue":
        saved = runs.read_outputs(store, f"runs/{run}/{runs.CATALOGUE}")
        manifest, index = Manifest(saved["manifest"]), saved["index"]
        return cls(
            Collection(manifest, _by_shard(saved["previews"]), variant.limits),
            Vectors(manifest, [_by_shard(channel) for channel in saved["vectors"]], scales_of(variant)),
            Index(
                _by_shard(index["shards"]), _by_shard(index["predicted"]), index["quantizer"], _by_shard(index["codes"])
            ),
            saved["assessment"],
            saved["sources"],
            saved["labels"],
        )


def _by_shard(saved: dict[str, Output]) -> PerShard:
    return {int(index): output for index, output in saved.items()}


def save_run(engine: Engine, fitted: Fitted, catalogue: Catalogue) -> None:
    store, run = engine.store, engine.progress.run
    fitted.write(store, run)
    catalogue.write(store, run)
    pinned = [*fitted.outputs, *filter(None, [catalogue.assessment, catalogue.index.quantizer])]
    runs.record_use(store, run, "run", [*engine.used, *pinned])
