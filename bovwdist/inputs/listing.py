"""Finding the images under folders, buckets and archives. Nothing here writes."""

import io
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from bovwdist.errors import InputError, OutOfReach, UnreadableFile
from bovwdist.inputs import archives, names
from bovwdist.inputs.contents import read_file, reason_for
from bovwdist.inputs.decoding import decode
from bovwdist.inputs.decoding.tiff import RAW
from bovwdist.inputs.labels.labelling import Source
from bovwdist.inputs.masks import find_masks
from bovwdist.settings import Limits
from bovwdist.storage import faults, files
from bovwdist.storage.files import Entry
from bovwdist.storage.filesystems import is_session_based, overlapped
from bovwdist.storage.folders import entries_in
from bovwdist.store.columns import File
from bovwdist.store.layout import MARKER
from bovwdist.text import counted, examples

# Why a file is ignored.
HIDDEN = "hidden or system file"
NOT_AN_IMAGE = "not an image"
SEEN_ALREADY = "a link to something already listed"
MASK = "a segmentation mask"
LOOSE_ARCHIVE = "an archive beside loose images; name it as a source to read it"


class NoImages(InputError):
    """A source does not exist, or none holds an image."""


@dataclass
class Listing:
    """What was found under the sources. Every file is an image, is ignored, or has failed."""

    images: dict[str, list[File]] = field(default_factory=dict)  # by source
    ignored: dict[str, str] = field(default_factory=dict)  # path to reason
    failed: dict[str, str] = field(default_factory=dict)  # path to reason
    folders: list[str] = field(default_factory=list)
    cls_labels: dict[str, dict[str, str]] = field(default_factory=dict)  # a WebDataset's, by source and path
    notes: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[File]:
        """Every image, in the order of the sources."""
        return [file for found in self.images.values() for file in found]

    def barren_folders(self) -> set[str]:
        """Return the folders with no image anywhere below them, such as a mount point while nothing is mounted."""
        barren = set(self.folders)
        for folder in {posixpath.dirname(file.path) for file in self.files}:
            barren.difference_update(upwards(folder))
        return barren

    @property
    def sources(self) -> list[Source]:
        """The sources that hold images, in the form that labelling takes."""
        return [
            Source(root, [file.path for file in found], self.cls_labels.get(root, {}))
            for root, found in self.images.items()
            if found
        ]


def upwards(path: str) -> Iterator[str]:
    """Yield the path itself, and each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def list_images(
    locations: Iterable[str | os.PathLike[str]],
    limits: Limits,
    on_found: Callable[[int], None] = lambda count: None,
    of_archives: Collection[str] = (),
) -> Listing:
    """List each image under the sources once, without their segmentation masks.

    Parameters
    ----------
    locations
        The sources: folders, archives and files, as paths or URLs.
    limits
        On the size of a file, and on how far an archive may expand.
    on_found
        Called with the number of files in each folder or archive, to show progress.
    of_archives
        Folders whose archives are read even if there are loose images too.
    """
    entries = _entries(locations)
    lister = _Lister(limits, on_found, of_archives)
    for root, entry in entries.items():
        if len(entries) > 1 and names.is_system(posixpath.basename(root)):  # a shell's wildcard has caught it
            lister.listing.ignored[root] = HIDDEN
        else:
            lister.add_source(root, entry)
    listing = lister.listing
    _require_images(entries, [listing])
    if masks := find_masks(listing.images, limits):
        listing.ignored |= dict.fromkeys(sorted(masks), MASK)
        photos = {root: [file for file in found if file.path not in masks] for root, found in listing.images.items()}
        listing.images = {root: found for root, found in photos.items() if found or not listing.images[root]}
        listing.notes.append(
            f"Ignored as segmentation masks: {counted(len(masks), 'file')}, {examples(sorted(masks))}."
        )
    return listing


def list_each(locations: Iterable[str], limits: Limits, on_found: Callable[[int], None]) -> dict[str, Listing]:
    """List every source by itself, so that an image appears under each source that leads to it."""
    listings = {}
    for root, entry in _entries(locations).items():
        lister = _Lister(limits, on_found, ())
        lister.add_source(root, entry)
        listings[root] = lister.listing
    _require_images(listings, listings.values())
    return listings


def _entries(locations: Iterable[str | os.PathLike[str]]) -> dict[str, Entry]:
    roots = list(dict.fromkeys(files.absolute(location) for location in locations))
    if not roots:
        raise InputError("no images were given")
    return dict(zip(roots, overlapped(roots[0], _entry, roots), strict=True))


def _require_images(roots: Iterable[str], listings: Collection[Listing]) -> None:
    if any(any(listing.images.values()) for listing in listings):
        return
    failures = [reason for listing in listings for reason in listing.failed.values()]
    ignored_count = sum(len(listing.ignored) for listing in listings)
    reason = failures[0] if failures else f"{ignored_count:,} other files were ignored"
    raise NoImages(f"no images were found in {', '.join(roots)} ({reason})")


def _entry(url: str) -> Entry:
    with faults.as_mistake(f"cannot read {url}"):
        try:
            return files.info(url)
        except (FileNotFoundError, NotADirectoryError):
            raise NoImages(f"{url} does not exist") from None


def has_image_header(url: str) -> bool:
    """Whether a file starts as an image does, whatever its name."""
    with files.reading(url, ahead=False) as stream:
        return decode.starts_as_image(stream)


def _is_same_folder(path: str, earlier: Entry) -> bool:
    """When a disk is unmounted, its mount point stays but has another inode."""
    return files.exists(path) and files.info(path)["ino"] == earlier["ino"]


def _threads_for(url: str) -> ThreadPoolExecutor:
    """Threads help on a network file system too. A server that needs a session for each allows only a few."""
    return ThreadPoolExecutor(2 if is_session_based(url) else 16)


class _Folder(NamedTuple):
    url: str
    real_path: str  # with every link followed


class _Lister:
    """Fills one `Listing`, a source at a time."""

    def __init__(self, limits: Limits, on_found: Callable[[int], None], of_archives: Collection[str]) -> None:
        self.listing = Listing()
        self._limits = limits
        self._on_found = on_found
        self._of_archives = of_archives
        self._seen: set[str] = set()  # real paths; those of folders end with a slash

    def add_source(self, root: str, entry: Entry) -> None:
        if entry["type"] == "directory":
            self._add_images(root, self._images_in_folder(root, entry))
            return
        file = File(root, entry["size"], files.stamp_of(entry))
        if archives.is_archive(root):
            self._add_images(root, self._images_in_archive(root, file))
        elif names.is_raw(root):
            self.listing.ignored[root] = RAW
        else:  # files named one by one, as a shell's wildcard gives them, share their folder as a source
            is_new = self._is_new(root, files.resolved(root))
            self._add_images(posixpath.dirname(root), [file] if is_new else [])

    def _add_images(self, root: str, images: Iterable[File]) -> None:
        self.listing.images.setdefault(root, []).extend(sorted(images))

    def _images_in_folder(self, root: str, entry: Entry) -> list[File]:
        found = self._walk(root)
        if files.is_local(root) and not _is_same_folder(root, entry):
            raise OutOfReach(f"{root} went out of reach while it was being listed")
        images = self._images([file for file in found if not archives.is_archive(file.path)])
        found_archives = [file for file in found if archives.is_archive(file.path)]
        if images and root not in self._of_archives:  # they are most often the download that the images came from
            self.listing.ignored |= dict.fromkeys((archive.path for archive in found_archives), LOOSE_ARCHIVE)
            return images
        for archive in found_archives:
            images += self._images_in_archive(root, archive)
        return images

    def _is_new(self, url: str, real: str) -> bool:
        """Whether this is the first path that leads to `real`. Later ones are recorded as ignored."""
        if real in self._seen:
            if url != real.rstrip("/"):
                self.listing.ignored[url] = SEEN_ALREADY
            return False
        self._seen.add(real)
        return True

    def _walk(self, root: str) -> list[File]:
        """Return every visible file under a folder. Links are followed last, so a file is known by its real name."""
        found: list[File] = []
        links: list[str] = []
        level = [_Folder(root, files.resolved(root))]
        with _threads_for(root) as pool:
            while level or links:
                if not level:
                    level = self._follow(sorted(links), found)
                    links = []
                folders = [folder for folder in level if self._is_new(folder.url, f"{folder.real_path}/")]
                listings = pool.map(self._list, [folder.url for folder in folders])
                level = []
                for folder, entries in zip(folders, listings, strict=True):
                    if folder.url != root and folder.url in self.listing.failed:
                        entries = self._list_again(folder.url, root)
                    level += self._take_entries(folder, entries, found, links)
        self._ignore_hidden_failures(root)
        return self._visible(root, found)

    def _take_entries(
        self, folder: _Folder, entries: Iterable[tuple[str, Entry]], found: list[File], links: list[str]
    ) -> list[_Folder]:
        """Add a folder's files to `found` and its links to `links`, and return its subfolders."""
        subfolders = []
        count_before = len(found)
        for name, entry in entries:
            url = f"{folder.url.rstrip('/')}/{name}"
            real_path = f"{folder.real_path}/{name}"
            if entry.get("islink"):
                links.append(url)
            elif entry["type"] == "directory":
                subfolders.append(_Folder(url, real_path))
            else:
                self._add_file(url, real_path, entry, found)
        self._on_found(len(found) - count_before)
        return subfolders

    def _ignore_hidden_failures(self, root: str) -> None:
        """Systems keep others out of their folders, so it is no failure that one cannot be listed."""
        for path in list(self.listing.failed):
            if path.startswith(f"{root}/") and names.is_hidden_within(root, path):
                del self.listing.failed[path]
                self.listing.ignored[path] = HIDDEN

    def _list(self, url: str) -> list[tuple[str, Entry]]:
        try:
            entries = entries_in(url)
        except OSError as error:
            self.listing.failed[url] = reason_for(error)
            return []
        self.listing.folders.append(url)
        is_store = any(name == MARKER for name, _ in entries)
        return [] if is_store else entries

    def _list_again(self, folder: str, root: str) -> list[tuple[str, Entry]]:
        """List a folder a second time. It is to blame only if it still cannot be listed while its source can."""
        reason = self.listing.failed.pop(folder)
        if not self._list(root):
            raise OutOfReach(f"{root} went out of reach while it was being listed ({reason})")
        return self._list(folder)

    def _follow(self, links: Sequence[str], found: list[File]) -> list[_Folder]:
        """Add the files that the links lead to to `found`, and return the folders."""
        folders = []
        for url in links:
            try:
                entry = _entry(url)
            except InputError:
                self.listing.failed[url] = "a broken link"
                continue
            if entry["type"] == "directory":
                folders.append(_Folder(url, files.resolved(url)))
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

    def _images_in_archive(self, root: str, archive: File) -> list[File]:
        members = archives.members(archive.path, archive.size, self._limits.archive_expansion)
        by_path = {f"{archive.path}/{member.name}": member for member in members}
        inside = [
            File(path, member.size, archive.stamp, archive.path, member.offset) for path, member in by_path.items()
        ]
        self._on_found(len(inside))
        images = self._images(self._visible(archive.path, inside))
        labels = {names.sample_of(path): member.label for path, member in by_path.items() if member.label}
        if labels:
            cls_labels = {file.path: labels.get(names.sample_of(file.path), "") for file in images}
            self.listing.cls_labels.setdefault(root, {}).update(cls_labels)
        guessed = next((member.name for member in by_path.values() if member.is_name_guessed), None)
        if guessed:
            self.listing.notes.append(
                f"{archive.path} does not say how its names are encoded, so some may be garbled, such as {guessed}. "
                "To mend them, unpack it on the system that made it."
            )
        return images

    def _images(self, found: Sequence[File]) -> list[File]:
        """Keep the images, by suffix or else by header. The other files are recorded as ignored."""
        is_image = {file.path: names.is_image(file.path) for file in found}
        unknown = [file for file in found if is_image[file.path] is None]
        if unknown:
            must_read_in_order = archives.is_compressed_tar(unknown[0].archive)
            pool = ThreadPoolExecutor(1) if must_read_in_order else _threads_for(unknown[0].path)
            with pool:
                for file, verdict in zip(unknown, pool.map(self._looks_like_image, unknown), strict=True):
                    is_image[file.path] = verdict
        for file in found:
            if not is_image[file.path]:
                self.listing.ignored[file.path] = RAW if names.is_raw(file.path) else NOT_AN_IMAGE
        return [file for file in found if is_image[file.path]]

    def _looks_like_image(self, file: File) -> bool:
        try:
            if file.archive:
                return decode.starts_as_image(io.BytesIO(read_file(file, self._limits)))
            return has_image_header(file.path)
        except UnreadableFile:
            return False
        except OSError:  # it may be one, and reading it will tell whose fault this is
            return True
