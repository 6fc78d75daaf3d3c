"""What a finished run leaves for later commands: a small model, and the catalogue of its images."""

import posixpath
import shlex
from dataclasses import dataclass, field

import numpy as np

from bovwdist.artifacts.classifier import TrainedClassifier
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.extractor_files import ExtractorFiles, offer
from bovwdist.artifacts.index import Index, load_projection, load_smoothing
from bovwdist.artifacts.variant import Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.artifacts.vocabulary import load_encoders
from bovwdist.encoding.encoder import Encoder
from bovwdist.features.base import Extractor
from bovwdist.inputs.labels.labelling import Rule
from bovwdist.inputs.survey import LabelRequest
from bovwdist.store.outputs import Output
from bovwdist.text import examples


@dataclass(frozen=True)
class FittedModel:
    """All that was learned. It does not grow with the collection, unless the classifier keeps references."""

    variant: Variant
    vocabularies: dict[str, Output]  # by channel
    classifier: TrainedClassifier | None
    projection: Output | None  # for search, which an exported model cannot do
    word_tree: Output | None = None  # for object search
    seen: Output | None = None  # the `contents` that the vocabularies learned from; format 1 does not say
    files: dict[str, Output] = field(default_factory=dict)  # by channel, those that its extractor needs
    smoothing: Output | None = None  # of projected vectors, with the `contents` of its anchors

    @property
    def outputs(self) -> list[Output]:
        outputs = [*self.vocabularies.values(), *self.files.values()]
        if self.classifier:
            outputs += self.classifier.outputs
        return [*outputs, *filter(None, [self.projection, self.smoothing, self.word_tree, self.seen])]

    @property
    def files_by_extractor(self) -> ExtractorFiles:
        return {self.variant.channels[name].features.as_stored(): output for name, output in self.files.items()}

    def for_search(self, vectors: np.ndarray) -> np.ndarray:
        """Queries' vectors, as the index holds those of its images. `vectors` is overwritten."""
        assert self.projection
        projected = load_projection(self.projection).apply(vectors)
        return load_smoothing(self.smoothing).apply(projected) if self.smoothing else projected

    def extractors(self) -> list[Extractor]:
        """Return each channel's extractor, ready to work in this process."""
        for extractor, output in self.files_by_extractor.items():
            offer(extractor, output)
        return [channel.features for channel in self.variant.channels.values()]

    def encoders(self) -> list[Encoder]:
        """Return each channel's encoder, in the order in which their vectors are joined."""
        channels = self.variant.channels.items()
        return load_encoders([(self.vocabularies[name], channel.encoding) for name, channel in channels])


@dataclass(frozen=True)
class Catalogue:
    """All that is known of the images, and how they were found."""

    collection: Collection
    vectors: Encoded
    index: Index
    assessment: Output | None  # the saved variant on the held-out images
    holdout: Output | None  # a `Holdout`, which an update hands on; format 1 has none
    sources: list[str]
    labels: LabelRequest
    rules: dict[str, Rule]  # how each source's paths became labels; format 1 does not say

    @property
    def if_moved(self) -> str:
        """Advice for when the images are out of reach."""
        command = f"bovwdist update {shlex.quote(self.collection.manifest.output.root)} NEW_PLACE"
        advice = "If the images have moved, say where to:"
        if len(self.sources) == 1:
            return f"{advice} `{command}`"
        return f"{advice} `{command}...`, with the present place of every source ({examples(self.sources)})"

    @property
    def roots(self) -> list[str]:
        """The folder or archive of each source. A file that was named by itself has the folder that it lies in."""
        manifest = self.collection.manifest
        images = {*manifest.paths, *manifest.others("failed")}
        return [posixpath.dirname(source) if source in images else source for source in self.sources]
