"""What a finished run leaves for later commands: a small model, and the catalogue of its images."""

import dataclasses
import posixpath
import shlex
from dataclasses import dataclass

from bovwdist.images.labels import Rule
from bovwdist.images.table_columns import ColumnNames
from bovwdist.settings import Knn, Variant
from bovwdist.stages.classifier import Classifier
from bovwdist.stages.collection import Collection
from bovwdist.stages.index import Index
from bovwdist.stages.scan import LabelRequest
from bovwdist.stages.status import PerShard
from bovwdist.stages.trials import scales_of
from bovwdist.stages.vectors import Encoded
from bovwdist.store import Store
from bovwdist.store.layout import CATALOGUE, MODEL
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output
from bovwdist.text import examples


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
        store.write_record(f"runs/{run}/{MODEL}", saved)

    @classmethod
    def read(cls, store: Store, run: str) -> "Fitted":
        saved = store.require_record(f"runs/{run}/{MODEL}")
        own = saved["classifier"]
        classifier = own and Classifier(**own | {"knn": own["knn"] and Knn(**own["knn"])})
        return cls(Variant.model_validate(saved["variant"]), saved["vocabularies"], classifier, saved["projection"])


@dataclass(frozen=True)
class Catalogue:
    collection: Collection
    vectors: Encoded
    index: Index
    assessment: Output | None  # the saved variant on the held-out images
    sources: list[str]
    labels: LabelRequest
    rules: dict[str, Rule]  # how each source's paths became labels; format 1 does not say

    @property
    def if_moved(self) -> str:
        """Advice for when the images are out of reach."""
        command = f"bovwdist update {shlex.quote(self.collection.manifest.output.root)} NEW_PLACE"
        others = f"...`, with the present place of every source ({examples(self.sources)})"
        return f"If the images have moved, say where to: `{command}{others if len(self.sources) > 1 else '`'}"

    @property
    def roots(self) -> list[str]:
        """The folder or archive of each source. A file that was named by itself has the folder that it lies in."""
        manifest = self.collection.manifest
        images = {*manifest.paths, *manifest.others("failed")}
        return [posixpath.dirname(source) if source in images else source for source in self.sources]

    def write(self, store: Store, run: str) -> None:
        saved = {"manifest": self.collection.manifest.output, "previews": self.collection.previews}
        saved |= {"vectors": self.vectors.channels, "index": vars(self.index), "assessment": self.assessment}
        saved |= {"sources": self.sources, "labels": self.labels.where, "columns": self.labels.columns}
        saved["rules"] = [[root, dataclasses.asdict(rule)] for root, rule in self.rules.items()]
        store.write_record(f"runs/{run}/{CATALOGUE}", saved)

    @classmethod
    def read(cls, store: Store, run: str, variant: Variant) -> "Catalogue":
        saved = store.require_record(f"runs/{run}/{CATALOGUE}")
        manifest = Manifest(saved["manifest"])
        manifest.preload("bounds", "slots", "paths", "labels", "classes")
        collection = Collection(manifest, _by_shard(saved["previews"]), variant.limits)
        index = saved["index"]
        return cls(
            collection,
            Encoded.of(collection, [_by_shard(channel) for channel in saved["vectors"]], scales_of(variant)),
            Index(
                _by_shard(index["shards"]),
                _by_shard(index["predicted"]),
                index["quantizer"],
                _by_shard(index["codes"]),
                {name: _by_shard(packs) for name, packs in index.get("packs", {}).items()},
            ),
            saved["assessment"],
            saved["sources"],
            LabelRequest(saved["labels"], ColumnNames(*saved.get("columns", ()))),
            {root: Rule.from_json(rule) for root, rule in saved.get("rules", ())},
        )


def _by_shard(saved: dict[str, Output]) -> PerShard:
    return {int(index): output for index, output in saved.items()}
