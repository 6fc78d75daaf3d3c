"""Files that the user names for results. None may take the place of an input, or of a file of a store."""

import contextlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from bovwdist.errors import InputError
from bovwdist.inputs import archives
from bovwdist.inputs.listing import has_image_header
from bovwdist.inputs.names import is_image, is_raw
from bovwdist.inputs.survey import identity_of
from bovwdist.storage import faults, files
from bovwdist.store import Store, layout, runs


@dataclass(frozen=True)
class Destination:
    url: str

    @classmethod
    def checked(cls, location: str | os.PathLike[str], store: Store, inputs: Iterable[str] = ()) -> "Destination":
        """Check that a result may be written there.

        `inputs` are the command's own, beside those of the store's runs.
        """
        url = files.absolute(location)
        with faults.as_mistake(f"cannot write {url}"):
            if what := _precious(url, store, inputs):
                raise InputError(f"{url} is {what}, and is never replaced; choose another name")
        return cls(url)

    @classmethod
    def each_checked(
        cls, locations: Iterable[str | os.PathLike[str] | None], store: Store, inputs: Sequence[str] = ()
    ) -> list["Destination | None"]:
        """Check several destinations. A result that is not asked for gets `None`."""
        found = [cls.checked(location, store, inputs) if location else None for location in locations]
        for destination in filter(None, found):
            if found.count(destination) > 1:
                raise InputError(f"{destination.url} is named for two results; each needs a file of its own")
        return found

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        url = self.url
        # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        is_special = files.is_local(url) and os.path.exists(url) and (os.path.islink(url) or not os.path.isfile(url))
        with (
            faults.as_mistake(f"cannot write {url}"),
            faults.explained(url),
            open(url, "wb") if is_special else files.writing(url) as file,
        ):
            yield file

    def write(self, data: bytes) -> None:
        with self.open() as file:
            file.write(data)


def _precious(url: str, store: Store, inputs: Iterable[str]) -> str | None:
    """Say what would be lost by writing to this URL, if anything."""
    names = {url, files.resolved(url)}
    if any(map(_belongs_to_a_store, names)):
        return "a file of a store"
    if not (os.path.isfile(url) if files.is_local(url) else files.exists(url)):
        return None
    if any(_is_same_file(url, files.absolute(given)) for given in inputs):
        return "an input of this command"
    if user := _run_that_read(url, store):
        return f"an input of run {user}"
    # No result is an image, an archive or a config, so whoever's they are, the name is a slip.
    if any(archives.is_archive(name) or name.endswith(".toml") for name in names):
        return "an archive or a config"
    verdicts = [is_image(name) for name in names]
    is_image_by_name = any(verdicts) or any(map(is_raw, names))
    return "an image" if is_image_by_name or (None in verdicts and has_image_header(url)) else None


def _belongs_to_a_store(url: str) -> bool:
    root = url
    for _ in range(layout.DEEPEST):
        root = posixpath.dirname(root)
        if layout.is_reserved(url[len(root) :].lstrip("/")) and files.exists(f"{root}/{layout.MARKER}"):
            return True
    return False


def _run_that_read(url: str, store: Store) -> str | None:
    size = files.info(url)["size"]
    for summary in runs.summaries(store):
        named = [*summary.get("sources", ()), summary.get("labels", ""), summary["config"]["name"]]
        if any(_is_same_file(url, name) for name in named):
            return summary["run"]
        # Its content finds a label table that has been moved, or whose place an exported model does not know.
        table = summary.get("label_table")
        if table and table["bytes"] == size and table == identity_of(files.read(url)):
            return summary["run"]
    return None


def _is_same_file(url: str, other: str) -> bool:
    if files.is_local(url) and files.is_local(other):
        return os.path.exists(other) and os.path.samefile(url, other)
    return url == other
