"""Listing a folder alike on disks, in buckets and on web servers."""

import posixpath
import re
from typing import Any
from urllib.parse import quote, unquote

from bovwdist.storage import files
from bovwdist.storage.files import Entry
from bovwdist.storage.filesystems import ask, is_bucket, is_web, overlapped


def entries_in(folder: str) -> list[tuple[str, Entry]]:
    """Return each name in a folder with its entry, sorted by name.

    In a bucket, a file and a folder may share a name.
    """
    if is_web(folder):
        entries = _linked_from(folder)
    else:
        entries = ask(folder, lambda filesystem, path: _listed(folder, filesystem, path))
    return sorted(entries, key=lambda named: named[0])


def _listed(folder: str, filesystem: Any, path: str) -> list[tuple[str, Entry]]:
    named = []
    lists_itself = False
    for entry in filesystem.ls(path, detail=True):
        entry_path = entry["name"].rstrip("/")
        if entry_path != path:
            named.append((posixpath.basename(entry_path), entry))
        elif entry["type"] == "directory":
            lists_itself = True
    # A bucket lists the keys `FOLDER//...` as a folder without a name, which looks like the folder itself.
    if lists_itself and is_bucket(folder):
        for key, entry in filesystem.find(path, prefix="/", detail=True).items():
            if not key.endswith("/"):
                named.append((key[len(path) + 1 :], entry))
    return named


def _linked_from(folder: str) -> list[tuple[str, Entry]]:
    """Read the entries of a web server's index page.

    Links that sort the page, or that lead out of the folder, are no entries.
    """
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
    """Return the link within the folder, as people would write it, but for the signs that a URL cannot hold."""
    within = unquote(link.removeprefix(f"{folder}/").removeprefix("./"))
    return re.sub("[%?#]", lambda sign: quote(sign[0]), within)
