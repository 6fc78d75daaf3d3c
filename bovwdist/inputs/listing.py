"""Finding the images under folders, buckets and archives. Nothing here writes."""

import io
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from bovwdist.errors import InputError, OutOfReach, UnreadableFile
from bovwdist.inputs import archives, names
from bovwdist.inputs.contents import read_file, reason_for
from bovwdist.inputs.decoding import decode
from bovwdist.inputs.decoding.tiff import RAW
from bovwdist.inputs.labels.labelling import Source
from bovwdist.settings import Limits
from bovwdist.storage import faults, files
from bovwdist.storage.files import Entry
from bovwdist.storage.filesystems import is_session_based, overlapped
from bovwdist.storage.folders import entries_in
from bovwdist.store.columns import File
from bovwdist.store.layout import MARKER

HIDDEN, NOT_AN_IMAGE, SEEN_ALREADY = "hidden or system file", "not an image", "a link to something already listed"
LOOSE_ARCHIVE = "an archive beside loose images; name it as a source to read it"


class NoImages(InputError):
    """A source does not exist, or none holds an image."""


@dataclass
class Listing:
    images: dict[str, list[File]] = field(default_factory=dict)  # by source
    ignored: dict[str, str] = field(default_factory=dict)  # path to reason
    failed: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    stated: dict[str, dict[str, str]] = field(default_factory=dict)  # by source and path, the labels of `.cls` members
    notes: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[File]:
        return [file for found in self.images.values() for file in found]

    def barren_folders(self) -> set[str]:
        """Those with no image anywhere below them, as a mount point is while nothing is mounted."""
        barren = set(self.folders)
        for folder in {posixpath.dirname(file.path) for file in self.files}:
            barren.difference_update(upwards(folder))
        return barren

    @property
    def sources(self) -> list[Source]:
        return [
            Source(root, [file.path for file in found], self.stated.get(root, {}))
            for root, found in self.images.items()
            if found
        ]


def upwards(path: str) -> Iterator[str]:
    """The path itself, and each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def list_images(
    locations: Iterable[str | os.PathLike[str]],
    limits: Limits,
    on_found: Callable[[int], None] = lambda count: None,
    of_archives: Collection[str] = (),
) -> Listing:
    """Each image once. In the folders `of_archives`, archives are read even if there are loose images too."""
    entries = _entries(locations)
    lister = _Lister(limits, on_found, of_archives)
    for root, entry in entries.items():
        if len(entries) > 1 and names.is_system(posixpath.basename(root)):  # a shell's wildcard has caught it
            lister.listing.ignored[root] = HIDDEN
        else:
            lister.add_source(root, entry)
    _require_images(entries, [lister.listing])
    return lister.listing


def list_each(locations: Iterable[str], limits: Limits, on_found: Callable[[int], None]) -> dict[str, Listing]:
    """Every source by itself, so that an image is listed under each one that leads to it."""
    listings = {}
    for root, entry in _entries(locations).items():
        lister = _Lister(limits, on_found, ())
        lister.add_source(root, entry)
        listings[root] = lister.listing
    _require_images(listings, listings.values())
    return listings


def _entries(locations: Iterable[str | os.PathLike[str]]) -> dict[str, Entry]:
    if not (roots := dict.fromkeys(files.absolute(location) for location in locations)):
        raise InputError("no images were given")
    return dict(zip(roots, overlapped(next(iter(roots)), _entry, roots), strict=True))


def _require_images(roots: Iterable[str], listings: Collection[Listing]) -> None:
    if not any(found for listing in listings for found in listing.images.values()):
        ignored = f"{sum(len(listing.ignored) for listing in listings):,} other files were ignored"
        reason = next((reason for listing in listings for reason in listing.failed.values()), ignored)
        raise NoImages(f"no images were found in {', '.join(roots)} ({reason})")


def _entry(url: str) -> Entry:
    with faults.as_mistake(f"cannot read {url}"):
        try:
            return files.info(url)
        except (FileNotFoundError, NotADirectoryError):
            raise NoImages(f"{url} does not exist") from None


def has_image_header(url: str) -> bool:
    with files.reading(url, ahead=False) as stream:
        return decode.is_image(stream)


def _threads_for(url: str) -> ThreadPoolExecutor:
    """A network file system gains by them too. A server that needs a session for each allows only a few."""
    return ThreadPoolExecutor(2 if is_session_based(url) else 16)


class _Lister:
    def __init__(self, limits: Limits, on_found: Callable[[int], None], of_archives: Collection[str]) -> None:
        self.listing = Listing()
        self._limits, self._on_found, self._of_archives = limits, on_found, of_archives
        self._seen: set[str] = set()  # real paths

    def add_source(self, root: str, entry: Entry) -> None:
        if entry["type"] == "directory":
            found = self._walk(root)
            if files.is_local(root) and not (files.exists(root) and files.info(root)["ino"] == entry["ino"]):
                raise OutOfReach(f"{root} went out of reach while it was being listed")
            loose = self._images([file for file in found if not archives.is_archive(file.path)])
            packed = [file for file in found if archives.is_archive(file.path)]
            if loose and root not in self._of_archives:  # they are most often the download that the images came from
                self.listing.ignored |= dict.fromkeys((file.path for file in packed), LOOSE_ARCHIVE)
                packed = []
            images = loose + [image for archive in packed for image in self._unpack(root, archive)]
        else:
            file = File(root, entry["size"], files.stamp_of(entry))
            if archives.is_archive(root):
                images = self._unpack(root, file)
            elif names.is_raw(root):
                self.listing.ignored[root] = RAW
                return
            else:  # files named one by one, as a shell's wildcard gives them, share their folder as a source
                root, images = posixpath.dirname(root), [file] if self._is_new(root, files.resolved(root)) else []
        self.listing.images.setdefault(root, []).extend(sorted(images))

    def _is_new(self, url: str, real: str) -> bool:
        if real in self._seen:
            if url != real.rstrip("/"):
                self.listing.ignored[url] = SEEN_ALREADY
            return False
        self._seen.add(real)
        return True

    def _walk(self, root: str) -> list[File]:
        """Level by level, each level in parallel. Links come last, so a file is known by its own name."""
        found: list[File] = []
        links: list[str] = []
        level = [(root, files.resolved(root))]
        with _threads_for(root) as pool:
            while level or links:
                if not level:
                    level, links = self._follow(sorted(links), found), []
                folders, level = [folder for folder in level if self._is_new(folder[0], f"{folder[1]}/")], []
                for (folder, real), entries in zip(folders, pool.map(self._list, folders), strict=True):
                    if folder != root and folder in self.listing.failed:
                        entries = self._list_again(folder, root)
                    before = len(found)
                    for name, entry in entries:
                        url = f"{folder.rstrip('/')}/{name}"
                        if entry.get("islink"):
                            links.append(url)
                        elif entry["type"] == "directory":
                            level.append((url, f"{real}/{name}"))
                        else:
                            self._add_file(url, f"{real}/{name}", entry, found)
                    self._on_found(len(found) - before)
        unlisted = [path for path in self.listing.failed if path.startswith(f"{root}/")]
        for path in filter(partial(names.is_hidden_within, root), unlisted):
            del self.listing.failed[path]  # systems keep others out of their folders
            self.listing.ignored[path] = HIDDEN
        return self._visible(root, found)

    def _list(self, folder: tuple[str, str]) -> list[tuple[str, Entry]]:
        url = folder[0]
        try:
            entries = entries_in(url)
        except OSError as error:
            self.listing.failed[url] = reason_for(error)
            return []
        self.listing.folders.append(url)
        return [] if any(name == MARKER for name, _ in entries) else entries

    def _list_again(self, folder: str, root: str) -> list[tuple[str, Entry]]:
        """A folder is to blame only if it still cannot be listed while its source can."""
        reason = self.listing.failed.pop(folder)
        if not self._list((root, root)):
            raise OutOfReach(f"{root} went out of reach while it was being listed ({reason})")
        return self._list((folder, folder))

    def _follow(self, links: Sequence[str], found: list[File]) -> list[tuple[str, str]]:
        folders = []
        for url in links:
            try:
                entry = _entry(url)
            except InputError:
                self.listing.failed[url] = "a broken link"
                continue
            if entry["type"] == "directory":
                folders.append((url, files.resolved(url)))
            else:
                self._add_file(url, files.resolved(url), entry, found)
        return folders

    def _add_file(self, url: str, real: str, entry: Entry, found: list[File]) -> None:
        if entry["type"] != "file":  # a pipe or a device would block its reader
            self.listing.ignored[url] = NOT_AN_IMAGE
        elif self._is_new(url, real):
            found.append(File(url, entry["size"], files.stamp_of(entry)))

    def _visible(self, root: str, found: Iterable[File]) -> list[File]:
        visible = []
        for file in found:
            if names.is_hidden_within(root, file.path):
                self.listing.ignored[file.path] = HIDDEN
            else:
                visible.append(file)
        return visible

    def _unpack(self, root: str, archive: File) -> list[File]:
        members = archives.members(archive.path, archive.size, self._limits.archive_expansion)
        by_path = {f"{archive.path}/{member.name}": member for member in members}
        inside = [File(path, own.size, archive.stamp, archive.path, own.offset) for path, own in by_path.items()]
        self._on_found(len(inside))
        images = self._images(self._visible(archive.path, inside))
        if labels := {names.sample_of(path): member.label for path, member in by_path.items() if member.label}:
            stated = {file.path: labels.get(names.sample_of(file.path), "") for file in images}
            self.listing.stated.setdefault(root, {}).update(stated)
        if guessed := next((member.name for member in by_path.values() if member.is_name_guessed), None):
            self.listing.notes.append(
                f"{archive.path} does not say how its names are encoded, so some may be garbled, such as {guessed}. "
                "To mend them, unpack it on the system that made it."
            )
        return images

    def _images(self, found: Sequence[File]) -> list[File]:
        verdicts = {file.path: names.is_image(file.path) for file in found}
        unknown = [file for file in found if verdicts[file.path] is None]
        in_order = not unknown or archives.is_compressed_tar(unknown[0].archive)
        with ThreadPoolExecutor(1) if in_order else _threads_for(unknown[0].path) as pool:
            verdicts |= zip((file.path for file in unknown), pool.map(self._sniff, unknown), strict=True)
        self.listing.ignored |= {
            path: RAW if names.is_raw(path) else NOT_AN_IMAGE for path, is_image in verdicts.items() if not is_image
        }
        return [file for file in found if verdicts[file.path]]

    def _sniff(self, file: File) -> bool:
        try:
            if file.archive:
                return decode.is_image(io.BytesIO(read_file(file, self._limits)))
            return has_image_header(file.path)
        except UnreadableFile:
            return False
        except OSError:  # it may be one, and reading it will tell whose fault this is
            return True
