"""Which image a label table means by what it writes."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence

from bovwdist.text import encodable

_NUMBER = re.compile(r"0*([0-9]+)([.,]0+)?")
_LOOKALIKES = str.maketrans("\\\u00a0\u202f", "/  ")  # Windows' separator, and the spaces that do not break


def _normal(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", encodable(path)).translate(_LOOKALIKES))


class Finder:
    """Finds images by the end of their path; failing that, with case or the suffix ignored, or by number.

    `bases` are the folders that a relative path in the table may start from.
    """

    def __init__(self, paths: Sequence[str], bases: Sequence[str]) -> None:
        self._bases = [_normal(base) for base in bases]
        self._paths = [_normal(path) for path in paths]
        self._by_ending: dict[str, list[int]] = {}
        self._by_number: dict[str, list[int]] = {}
        for index, path in enumerate(self._paths):
            parts = path.casefold().split("/")
            stem = posixpath.splitext(parts[-1])[0]
            if number := _NUMBER.fullmatch(stem):
                self._by_number.setdefault(number[1], []).append(index)
            for name in {parts[-1], stem}:
                # Two parts narrow the search enough, even where every folder numbers its files alike.
                for ending in (name, "/".join([*parts[-2:-1], name])):
                    self._by_ending.setdefault(ending, []).append(index)

    def find(self, written: str) -> list[int]:
        """Return the indices of the images that `written` may mean, by the strictest test that any of them passes."""
        name = _normal(written)
        candidates = self._by_ending.get("/".join(name.casefold().split("/")[-2:]), [])
        full_paths = {posixpath.normpath(posixpath.join(base, name)) for base in self._bases}
        ending = "/" + name.lstrip("/")
        tests = (
            lambda path: path in full_paths or path == name,
            lambda path: path.endswith(ending),
            lambda path: path.casefold().endswith(ending.casefold()),
            lambda path: posixpath.splitext(path.casefold())[0].endswith(ending.casefold()),
        )
        for test in tests:
            found = [index for index in candidates if test(self._paths[index])]
            if found:
                return found
        if number := _NUMBER.fullmatch(name):  # a spreadsheet turns the id 00101 into 101 or 101.0
            return self._by_number.get(number[1], [])
        return []

    def find_moved(self, written: str) -> list[int]:
        """Find the images that a path names, dropping its leading folders until something matches."""
        parts = _normal(written).split("/")
        for start in range(len(parts)):
            if found := self.find("/".join(parts[start:])):
                return found
        return []
