"""Finding the images under folders, buckets and archives, and reading them. Nothing here writes."""

import hashlib
import io
import mimetypes
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from bovwdist.errors import InputError
from bovwdist.images import decode
from bovwdist.images.labels import Source
from bovwdist.settings import Limits
from bovwdist.store import MARKER, archives, files

ID_BYTES = 16
_READ_AHEAD, _READ_AHEAD_BYTES = 16, 16 << 20
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information"}
_VERSION_FIELDS = ("size", "mtime", "created", "ino", "ETag", "etag", "generation", "LastModified", "last_modified")
_OTHER_SUFFIXES = {*mimetypes.MimeTypes().types_map[True], ".md", ".toml", ".yaml", ".yml", ".npy", ".xmp", ".xlsx"}
HIDDEN, NOT_AN_IMAGE, SEEN_ALREADY = "hidden or system file", "not an image", "a link to something already listed"
LOOSE_ARCHIVE = "an archive beside loose images; name it as a source to read it"


class File(NamedTuple):
    path: str  # for a member of an archive, the archive's path followed by the member's
    size: int
    stamp: int  # changes whenever the content may have; 0 if the storage does not tell
    archive: str = ""
    offset: int = 0


@dataclass
class Listing:
    images: dict[str, list[File]] = field(default_factory=dict)  # by source
    ignored: dict[str, str] = field(default_factory=dict)  # path to reason
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[File]:
        return [file for found in self.images.values() for file in found]

    @property
    def sources(self) -> list[Source]:
        return [Source(root, [file.path for file in found]) for root, found in self.images.items() if found]


def content_id(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:ID_BYTES]


def read_file(file: File, limits: Limits) -> bytes:
    if file.size > limits.file_megabytes * 1e6:
        raise InputError(f"larger than {limits.file_megabytes:g} MB (limits.file_megabytes)")
    if file.archive:
        return archives.read_member(file.archive, file.stamp, file.offset, file.size)
    return files.read(file.path)


def read_one(url: str, limits: Limits) -> bytes:
    """A file that the user has named."""
    entry = _entry(url)
    if entry["type"] == "directory":
        raise InputError(f"{url} is a folder, and one image is wanted")
    try:
        return read_file(File(url, entry["size"], 0), limits)
    except (OSError, InputError) as error:
        raise InputError(f"{url}: {reason_for(error)}") from error


def read_all(wanted: Sequence[File], limits: Limits) -> Iterator[bytes | Exception]:
    """Each file's bytes, or why it cannot be read. Small remote files are fetched several at a time."""

    def attempt(file: File) -> bytes | Exception:
        try:
            return read_file(file, limits)
        except (OSError, InputError) as error:
            return error

    for start in range(0, len(wanted), _READ_AHEAD):
        group = wanted[start : start + _READ_AHEAD]
        if files.is_local(group[0].path) or any(file.archive or file.size > _READ_AHEAD_BYTES for file in group):
            yield from map(attempt, group)
        else:
            with ThreadPoolExecutor(len(group)) as pool:
                yield from pool.map(attempt, group)


def reason_for(error: Exception) -> str:
    """A cause without the file's name, so that equal causes can be counted together."""
    if isinstance(error, FileNotFoundError):
        return "cannot read: no such file"
    return f"cannot read: {(error.strerror or str(error)).lower()}" if isinstance(error, OSError) else str(error)


def list_images(
    locations: Iterable[str | os.PathLike[str]], limits: Limits, on_found: Callable[[int], None] = lambda count: None
) -> Listing:
    roots = list(dict.fromkeys(files.absolute(location) for location in locations))
    if not roots:
        raise InputError("no images were given")
    lister = _Lister(limits, on_found)
    for root, entry in [(root, _entry(root)) for root in roots]:
        lister.add_source(root, entry)
    if not any(lister.listing.images.values()):
        reasons = [*lister.listing.failed.values()][:1] or [f"{len(lister.listing.ignored):,} other files were ignored"]
        raise InputError(f"no images were found in {', '.join(roots)} ({reasons[0]})")
    return lister.listing


def _entry(url: str) -> dict[str, Any]:
    filesystem, path = files.locate(url)
    try:
        return files.patiently(url, lambda: filesystem.info(os.path.realpath(path) if files.is_local(url) else path))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{url} does not exist") from None
    except OSError as error:
        raise InputError(f"{url}: {reason_for(error)}") from error


def _stamp(entry: dict[str, Any], *more: Any) -> int:
    known = [str(entry[name]) for name in _VERSION_FIELDS if name in entry]
    return xxhash.xxh3_64_intdigest(repr((known, more)).encode()) if len(known) > 1 else 0


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


class _Lister:
    def __init__(self, limits: Limits, on_found: Callable[[int], None]) -> None:
        self.listing = Listing()
        self._limits, self._on_found = limits, on_found
        self._suffixes = decode.image_suffixes()
        self._seen: set[str] = set()  # real paths

    def add_source(self, root: str, entry: dict[str, Any]) -> None:
        if entry["type"] == "directory":
            found = self._walk(root)
            loose = self._images([file for file in found if not archives.is_archive(file.path)])
            packed = [file for file in found if archives.is_archive(file.path)]
            if loose:  # an archive beside them is most often the download that they came from
                self.listing.ignored |= dict.fromkeys((file.path for file in packed), LOOSE_ARCHIVE)
            images = loose or [image for archive in packed for image in self._unpack(archive)]
        else:
            file = File(root, entry["size"], _stamp(entry))
            if archives.is_archive(root):
                images = self._unpack(file)
            else:  # files named one by one, as a shell's wildcard gives them, share their folder as a source
                root, images = posixpath.dirname(root), [file] if self._is_new(root, self._real(root)) else []
        self.listing.images.setdefault(root, []).extend(sorted(images))

    def _real(self, url: str) -> str:
        return os.path.realpath(url) if files.is_local(url) else url

    def _is_new(self, url: str, real: str) -> bool:
        if real in self._seen:
            if url != real:
                self.listing.ignored[url] = SEEN_ALREADY
            return False
        self._seen.add(real)
        return True

    def _walk(self, root: str) -> list[File]:
        """Level by level, each level in parallel. Links come last, so a file is known by its own name."""
        found: list[File] = []
        links: list[str] = []
        level = [(root, self._real(root))]
        with ThreadPoolExecutor(16) as pool:
            while level or links:
                if not level:
                    level, links = self._follow(sorted(links), found), []
                folders, level = [folder for folder in level if self._is_new(*folder)], []
                for (folder, real), entries in zip(folders, pool.map(self._list, folders), strict=True):
                    before = len(found)
                    for name, entry in sorted(entries.items()):
                        url = f"{folder.rstrip('/')}/{name}"
                        if entry.get("islink"):
                            links.append(url)
                        elif entry["type"] == "directory":
                            level.append((url, f"{real}/{name}"))
                        else:
                            self._add_file(url, f"{real}/{name}", entry, found)
                    self._on_found(len(found) - before)
        return self._visible(root, found)

    def _list(self, folder: tuple[str, str]) -> dict[str, dict[str, Any]]:
        url = folder[0]
        filesystem, path = files.locate(url)
        try:
            entries = files.patiently(url, lambda: filesystem.ls(path, detail=True))
        except OSError as error:
            self.listing.failed[url] = reason_for(error)
            return {}
        # Object stores list the marker of a folder inside that folder.
        named = {posixpath.basename(e["name"].rstrip("/")): e for e in entries if e["name"].rstrip("/") != path}
        return {} if MARKER in named else named

    def _follow(self, links: Sequence[str], found: list[File]) -> list[tuple[str, str]]:
        folders = []
        for url in links:
            try:
                entry = _entry(url)
            except InputError:
                self.listing.failed[url] = "a broken link"
                continue
            if entry["type"] == "directory":
                folders.append((url, self._real(url)))
            else:
                self._add_file(url, self._real(url), entry, found)
        return folders

    def _add_file(self, url: str, real: str, entry: dict[str, Any], found: list[File]) -> None:
        if entry["type"] != "file":  # a pipe or a device would block its reader
            self.listing.ignored[url] = NOT_AN_IMAGE
        elif self._is_new(url, real):
            found.append(File(url, entry["size"], _stamp(entry)))

    def _visible(self, root: str, found: Iterable[File]) -> list[File]:
        visible = []
        for file in found:
            if any(map(_is_hidden, file.path[len(root) + 1 :].split("/"))):
                self.listing.ignored[file.path] = HIDDEN
            else:
                visible.append(file)
        return visible

    def _unpack(self, archive: File) -> list[File]:
        inside = {
            member.name: File(f"{archive.path}/{member.name}", member.size, archive.stamp, archive.path, member.offset)
            for member in archives.members(archive.path, archive.size, self._limits.archive_expansion)
        }
        self._on_found(len(inside))
        return self._images(self._visible(archive.path, inside.values()))

    def _images(self, found: Sequence[File]) -> list[File]:
        """A suffix that says what a file is settles it; otherwise its header does."""
        suffixes = [posixpath.splitext(file.path)[1].lower() for file in found]
        unknown = [
            f for f, s in zip(found, suffixes, strict=True) if s not in self._suffixes and s not in _OTHER_SUFFIXES
        ]
        with ThreadPoolExecutor(1 if any(file.archive for file in unknown) else 16) as pool:
            recognised = {file.path for file, yes in zip(unknown, pool.map(self._sniff, unknown), strict=True) if yes}
        images = []
        for file, suffix in zip(found, suffixes, strict=True):
            if suffix in self._suffixes or file.path in recognised:
                images.append(file)
            else:
                self.listing.ignored[file.path] = NOT_AN_IMAGE
        return images

    def _sniff(self, file: File) -> bool:
        filesystem, path = files.locate(file.path)
        try:
            with io.BytesIO(read_file(file, self._limits)) if file.archive else filesystem.open(path, "rb") as stream:
                return decode.is_image(stream)
        except (OSError, InputError):
            return False
