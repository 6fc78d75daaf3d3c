"""The files that an extractor needs, kept in the store so that neither workers nor an exported model fetch them."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from bovwdist.features.base import Extractor
from bovwdist.store.outputs import Output, Result

ExtractorFiles = Mapping[Extractor, Output]  # by the extractor `as_stored`
_CHUNK_BYTES = 16 << 20


def fetched(extractor: Extractor) -> Result:
    return as_result(extractor.fetch_files())


def as_result(files: Mapping[str, bytes]) -> Result:
    arrays = {f"file{number}": np.frombuffer(data, np.uint8) for number, data in enumerate(files.values())}
    return Result(arrays, {"names": list(files)}, chunk_bytes=_CHUNK_BYTES, compress=False)


def read_files(output: Output) -> dict[str, bytes]:
    return {name: output.read(f"file{number}").tobytes() for number, name in enumerate(output.info["names"])}


def offer(extractor: Extractor, output: Output) -> None:
    """Offer an extractor its stored files. They are read only if this process has not loaded them yet."""
    extractor.offer_files(partial(read_files, output))
