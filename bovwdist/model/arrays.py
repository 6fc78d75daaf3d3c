"""A model's table and arrays, in Python and in files."""

import copy
import os
import warnings
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from bovwdist.arguments import Image
from bovwdist.artifacts.status import by_reason, require_most_readable
from bovwdist.engine.progress import Progress
from bovwdist.errors import BovwWarning, UnreadableFile
from bovwdist.features.frames import Features, in_pixels
from bovwdist.inputs.decoding.pixels import decoded
from bovwdist.inputs.survey import Location
from bovwdist.launch.connect import Placement, PlacementOptions
from bovwdist.model.base import FinishedRun
from bovwdist.serving import export
from bovwdist.serving.arrays import lazy_array, search_vectors_of
from bovwdist.serving.destinations import Destination
from bovwdist.serving.queries import vectors_of
from bovwdist.serving.table import ImageRow, data_frame, image_rows
from bovwdist.serving.zarr_export import export_zarr
from bovwdist.serving.zarr_group import ExportedGroup
from bovwdist.text import counted, examples
from bovwdist.vocabulary.words import Words

if TYPE_CHECKING:
    import dask.array
    import pandas


class Arrays(FinishedRun):
    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each image: `path`, `label`, `status`, `split`, `predicted`, `score`, `nearest` and `group`.

        A prediction comes from a classifier that had not trained on the image.
        """
        with self._revoking_damage():
            return data_frame(self.catalogue, self.holdout, self.classes)

    @cached_property
    def vectors(self) -> "dask.array.Array":
        """What the classifier is given: float32, in the table's order, with zeros for an image that is not "ok".

        It is lazy, and each chunk is checked as it is read.
        """
        return lazy_array(self.catalogue.vectors, self.catalogue.vectors.described)

    @cached_property
    def search_vectors(self) -> "dask.array.Array":
        """The short vectors that search runs on, as a Dask array.

        Their dot product is the score of the mode "similar".
        """
        return lazy_array(search_vectors_of(self.catalogue), self.catalogue.vectors.described)

    @property
    def vocabulary(self) -> dict[str, Words]:
        """A `Codebook` or a `Mixture` for each channel that has words.

        The words lie among the projected descriptors.
        """
        self.fitted.variant.require_usable()
        with self._revoking_damage():
            encoders = zip(self.fitted.variant.channels, self.fitted.encoders(), strict=True)
        return {name: copy.deepcopy(encoder.words) for name, encoder in encoders if encoder.words}

    def encode(
        self,
        images: Image | Iterable[Image],
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> np.ndarray:
        """Make new images' vectors, as those of `vectors` were made.

        Parameters
        ----------
        images : one or several
            As for `predict`.

        Returns
        -------
        ndarray of float32, shape (images, length)
            In the order of `predict`'s rows. An image that has no features, or cannot be read, has zeros.

        Warns
        -----
        BovwWarning
            If some images cannot be read. If most cannot, that is an `InputError`.
        """
        answers = self._answers(images, vectors_of, Placement(**placement), progress)
        if failures := {name: str(answer) for name, answer in answers if isinstance(answer, UnreadableFile)}:
            require_most_readable(len(answers) - len(failures), by_reason(failures))
            shown = examples([f"{name} ({reason})" for name, reason in failures.items()])
            warnings.warn(f"Zeros stand for {counted(len(failures), 'image')}: {shown}.", BovwWarning, stacklevel=2)
        vectors = np.zeros((len(answers), sum(encoder.length for encoder in self.fitted.encoders())), np.float32)
        for row, (_, answer) in zip(vectors, answers, strict=True):
            if isinstance(answer, np.ndarray):
                row[:] = answer
        return vectors

    def features(self, image: Image) -> dict[str, Features]:
        """Describe one image, as a run does before it encodes.

        Parameters
        ----------
        image : path, URL, bytes, PIL image or uint8 array

        Returns
        -------
        dict
            For each channel, its `descriptors` with their `x`, `y`, `scale` and `angle`.

        Examples
        --------
        >>> descriptors, x, y, scale, angle = model.features("new.jpg")["texture"]
        """
        variant = self.fitted.variant
        variant.require_usable()
        pixels, size, _ = decoded(self.content_of(image), variant.images.max_side, variant.limits)
        by_channel = {}
        for name, extractor in zip(variant.channels, self.fitted.extractors(), strict=True):
            rows, frames = extractor.describe_with_frames(pixels)
            by_channel[name] = Features(rows, *in_pixels(frames, np.array(size)).T)
        return by_channel

    def export(
        self,
        vectors: Location | None = None,
        table: Location | None = None,
        model: Location | None = None,
        zarr: Location | None = None,
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> None:
        """Write results for other tools.

        Parameters
        ----------
        vectors : path or URL, optional
            A .npy file of `vectors`.
        table : path or URL, optional
            A CSV file of `table`.
        model : path or URL, optional
            A folder for the vocabularies and the classifier, which `load` opens.
        zarr : path or URL, optional
            A Zarr group of the table, the vectors and the stored descriptors. Workers write it.
        """
        vectors_file, table_file, group_place = Destination.each_checked([vectors, table, zarr], self.store)
        group = ExportedGroup.checked(group_place.url) if group_place else None
        folder = export.model_folder(os.fspath(model)) if model else None
        with self._revoking_damage():
            if vectors_file:
                export.write_vectors(vectors_file, self.catalogue)
            if table_file:
                export.write_table(table_file, ImageRow._fields, image_rows(self.catalogue, self.holdout, self.classes))
            if folder:
                export.export_model(folder, self.fitted, self.summary)
        if group:
            work = partial(
                export_zarr,
                group=group,
                model=self.fitted,
                catalogue=self.catalogue,
                holdout=self.holdout,
                run=self.run,
            )
            self._compute("export", work, Placement(**placement), progress)
