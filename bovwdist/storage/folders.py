"""What a folder holds, where storage has ideas of its own about that."""

import posixpath
import re
from typing import Any
from urllib.parse import quote, unquote

from bovwdist.storage import files
from bovwdist.storage.filesystems import ask, is_bucket, is_web, overlapped

Entry = dict[str, Any]  # as fsspec describes a file or a folder


def entries_in(folder: str) -> list[tuple[str, Entry]]:
    """By name. In a bucket, a file and a folder may have the same one."""
    found = _linked_from(folder) if is_web(folder) else ask(folder, lambda fs, path: _listed(folder, fs, path))
    return sorted(found, key=lambda named: named[0])


def _listed(folder: str, filesystem: Any, path: str) -> list[tuple[str, Entry]]:
    entries = filesystem.ls(path, detail=True)
    # A bucket lists the folder's own marker, and lists the keys `FOLDER//...` as a folder without a name.
    named = [(posixpath.basename(e["name"].rstrip("/")), e) for e in entries if e["name"].rstrip("/") != path]
    if is_bucket(folder) and any(e["name"].rstrip("/") == path and e["type"] == "directory" for e in entries):
        beyond = filesystem.find(path, prefix="/", detail=True)
        named += [(key[len(path) + 1 :], entry) for key, entry in beyond.items() if not key.endswith("/")]
    return named


def _linked_from(folder: str) -> list[tuple[str, Entry]]:
    """A web server's index page. Links that sort the page, or that lead out of the folder, are no entries."""
    links = ask(folder, lambda filesystem, path: filesystem.ls(f"{path}/", detail=False))
    relative = (_name_of(link, folder) for link in links if not re.search("[?#]", link))
    names = sorted({name for name in relative if re.fullmatch(r"[^/]+/?", name) and name.strip("./")})

    def described(name: str) -> tuple[str, Entry]:
        if name.endswith("/"):
            return name[:-1], {"type": "directory"}
        try:
            return name, files.info(f"{folder}/{name}") | {"type": "file"}
        except OSError:  # reading it will tell whose fault this is
            return name, {"type": "file", "size": 0}

    return overlapped(folder, described, names)


def _name_of(link: str, folder: str) -> str:
    """The link within the folder, as people would write it, but for the signs that a URL cannot hold."""
    within = unquote(link.removeprefix(f"{folder}/").removeprefix("./"))
    return re.sub("[%?#]", lambda sign: quote(sign[0]), within)
