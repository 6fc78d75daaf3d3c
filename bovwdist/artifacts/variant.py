"""A variant: one complete recipe from images to answers, with no sweep left in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from bovwdist.artifacts.classifier import Classifier
from bovwdist.encoding.base import Encoding
from bovwdist.errors import InputError
from bovwdist.features.base import Extractor
from bovwdist.kinds import Kind
from bovwdist.retrieval.metrics import HISTOGRAM_METRICS
from bovwdist.retrieval.modes.base import SearchMode
from bovwdist.retrieval.modes.objects import ObjectSearch
from bovwdist.settings import ImageSettings, Limits, SearchSettings, SplitSettings, Table, VocabularySettings

SINGLE_CHANNEL = "main"  # the name of the one channel of a config that names none


@dataclass(frozen=True)
class Channel:
    """One kind of evidence about an image, from its features to its part of the vector."""

    features: Extractor
    vocabulary: VocabularySettings
    encoding: Encoding
    weight: float

    @property
    def mirror_order(self) -> np.ndarray | None:
        """The order of columns that mirrors a descriptor, or `None` if the vocabulary is not symmetric."""
        return self.features.mirror_order if self.vocabulary.symmetric else None


class RunSettings(Table):
    """The settings of a run that are plain values, and belong to no channel or classifier."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    paper: Literal["fisher-2017", "knn-2012"] | None = None
    limits: Limits = Limits()
    images: ImageSettings = ImageSettings()
    split: SplitSettings = SplitSettings()
    accuracy: Literal["per-class", "per-image"] = "per-class"
    search: SearchSettings = SearchSettings()


class Variant(RunSettings, arbitrary_types_allowed=True):
    channels: Mapping[str, Channel]
    classifier: Classifier
    search_modes: Mapping[str, SearchMode]  # all that the run offers

    @property
    def is_per_class(self) -> bool:
        """Whether its accuracy is the mean of the classes' recalls."""
        return self.accuracy == "per-class"

    @property
    def channel_scales(self) -> list[float]:
        """Scales under which the dot product of two joined vectors is the weighted mean over the channels."""
        weights = [channel.weight for channel in self.channels.values()]
        return [math.sqrt(weight / sum(weights)) for weight in weights]

    @property
    def object_search(self) -> ObjectSearch | None:
        """The mode for which the run builds an inverted file, if it has one."""
        return next((mode for mode in self.search_modes.values() if isinstance(mode, ObjectSearch)), None)

    @property
    def extractors(self) -> list[Extractor]:
        """The channels', and that of the inverted file."""
        extractors = [channel.features for channel in self.channels.values()]
        return [*extractors, self.object_search.extractor] if self.object_search else extractors

    @property
    def kinds(self) -> list[Kind]:
        in_channels = [kind for channel in self.channels.values() for kind in (channel.features, channel.encoding)]
        return [*in_channels, self.classifier, *self.search_modes.values()]

    def require_usable(self) -> None:
        """Raise `InputError` if it names a plug-in that is not allowed, or that does not load."""
        for kind in self.kinds:
            kind.require_usable()

    def require_suited_metric(self, metric: str | None) -> None:
        channels = self.channels.values()
        signed = [channel.encoding.kind for channel in channels if channel.encoding.is_signed]
        signed += [each.features.kind for each in channels if each.features.is_signed and not each.encoding.words_class]
        if metric in HISTOGRAM_METRICS and signed:
            raise InputError(
                f"the metric {metric} is for histograms, and {signed[0]} vectors are signed; "
                "use the vq encoding, or a metric such as cosine"
            )


@dataclass(frozen=True)
class Config:
    """A config, with its sweep spelt out."""

    name: str
    tables: dict[str, Any]  # as written, with overrides applied
    variants: list[Variant]
    choices: list[dict[str, Any]]  # per variant, the value that it takes from each swept key

    def pinned(self) -> "Config":
        """Return the config with the digests of the files that its extractors need.

        It raises `InputError` if those files cannot be had.
        """
        extractors = {each for variant in self.variants for each in variant.extractors if each.needs_files}
        pins = {extractor: extractor.pinned() for extractor in extractors}

        def with_pins(variant: Variant) -> Variant:
            channels = {
                name: replace(channel, features=pins.get(channel.features, channel.features))
                for name, channel in variant.channels.items()
            }
            return variant.model_copy(update={"channels": channels})

        return replace(self, variants=list(map(with_pins, self.variants))) if pins else self

    @property
    def kind_names(self) -> list[str]:
        """The names of all the kinds that the config uses, plug-ins among them."""
        return sorted({kind.kind for variant in self.variants for kind in variant.kinds})

    @property
    def limits(self) -> Limits:
        """They cannot be swept."""
        return self.variants[0].limits
