"""Labels from a CSV file, as people and spreadsheets save one."""

import csv
import io
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.images.layout import side_named
from bovwdist.text import counted, encodable, examples, unguard_cell

_PATH_HEADERS = (
    "path",
    "filepath",
    "imagepath",
    "file",
    "filename",
    "image",
    "imagename",
    "imagefile",
    "imageid",
    "img",
)
_WEAK_PATH_HEADERS = ("photo", "name", "id")
_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
_SIDE_HEADERS = ("split", "subset")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows; a title and notes may come first


@dataclass(frozen=True)
class LabelTable:
    location: str
    data: bytes


class _Row(NamedTuple):
    line: int
    path: str
    label: str
    side: str


def match_table(
    table: LabelTable, paths: Sequence[str], roots: Sequence[str]
) -> tuple[list[str], list[str], list[str]]:
    """Each image's label and side, and notes on rows and images that were left over."""
    finder = _Finder(paths, [*roots, posixpath.dirname(table.location)])
    rows = _read_rows(table, finder)
    found = [finder.find(row.path) for row in rows]
    if not any(found):  # perhaps written on another machine, under other folders
        found = [finder.find_moved(row.path) for row in rows]
    if not any(found):
        raise InputError(f"no row of {table.location} names one of the images; its first is {rows[0].path!r}")

    chosen: dict[int, _Row] = {}
    for row, images in zip(rows, found, strict=True):
        where = f"{table.location}, line {row.line}"
        if len(images) > 1:
            raise InputError(f"{where}: {row.path!r} could be {examples([paths[i] for i in images])}; add its folder")
        if images and row.label and (earlier := chosen.setdefault(images[0], row)).label != row.label:
            raise InputError(
                f"{where}: {row.path!r} is {row.label!r} here and {earlier.label!r} on line {earlier.line}"
            )

    notes = []
    if unmatched := [row.path for row, images in zip(rows, found, strict=True) if not images]:
        notes.append(f"No image matches {counted(len(unmatched), 'row')} of the label table: {examples(unmatched)}.")
    if unlisted := [path for index, path in enumerate(paths) if index not in chosen]:
        notes.append(f"The label table has no label for {counted(len(unlisted), 'image')}: {examples(unlisted)}.")
    own = [chosen.get(index, _Row(0, "", "", "")) for index in range(len(paths))]
    return [row.label for row in own], [row.side for row in own], notes


def _read_rows(table: LabelTable, finder: "_Finder") -> list[_Row]:
    try:
        text = table.data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{table.location} is not UTF-8 text; save it again as 'CSV UTF-8'") from error
    if "\0" in text:
        raise InputError(f"{table.location} holds NUL characters, so it is not plain text; save it as 'CSV UTF-8'")
    lines, path_column, label_column, side_column = _find_columns(table.location, text, finder)
    width, rows = len(lines[0][1]), []
    for line, cells in lines[1:]:
        if len(cells) > width:
            raise InputError(
                f"{table.location}, line {line}: {len(cells)} values under {width} columns; "
                "put quotes around a value that holds the separator"
            )
        cells = cells + [""] * (width - len(cells))
        if cells[path_column] and cells != lines[0][1]:
            side = "" if side_column is None else cells[side_column]
            if side and not side_named(side):
                raise InputError(f"{table.location}, line {line}: the split must be train, val or test, not {side!r}")
            rows.append(_Row(line, cells[path_column], cells[label_column], side_named(side)))
    if not rows:
        raise InputError(f"{table.location} has a header but no rows")
    if not any(row.label for row in rows):
        raise InputError(f"the label column of {table.location} is empty")
    return rows


def _cells(location: str, text: str, delimiter: str, most: int | None = None) -> list[tuple[int, list[str]]]:
    """Line numbers and trimmed cells of the rows that are not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = []
    try:
        for raw in reader:
            cells = [unguard_cell(cell.strip()) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                lines.append((reader.line_num, cells))
            if len(lines) == most:
                break
    except csv.Error as error:
        raise InputError(f"{location}, line {reader.line_num}: {error}") from error
    return lines


def _find_columns(
    location: str, text: str, finder: "_Finder"
) -> tuple[list[tuple[int, list[str]]], int, int, int | None]:
    """The header and the rows after it, then the columns of the path, the label and the side."""
    heads = {delimiter: _cells(location, text, delimiter, _HEADER_WITHIN) for delimiter in _DELIMITERS}
    for delimiter, head in heads.items():
        for index, (_, cells) in enumerate(head):
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            path, label = _column(names, _PATH_HEADERS + _WEAK_PATH_HEADERS), _column(names, _LABEL_HEADERS)
            if path is not None and label is not None:
                rivals = [cell for cell, name in zip(cells, names, strict=True) if name in _LABEL_HEADERS]
                if names.count(names[label]) > 1 or (len(rivals) > 1 and names[label] != "label"):
                    raise InputError(f"{location} has the columns {examples(rivals)}; name just one of them 'label'")
                lines = _cells(location, text, delimiter)[index:]
                return _checked(location, lines, (path, label)), path, label, _column(names, _SIDE_HEADERS)

    for delimiter, head in heads.items():  # two columns need no names, if just one of them holds the images
        pairs = [cells for _, cells in head if len(cells) == 2]
        naming = [column for column in (0, 1) if any(finder.find_moved(cells[column]) for cells in pairs)]
        only_sides = any(cell.lower() in _SIDE_HEADERS for _, cells in head[:1] for cell in cells)
        if len(naming) == 1 and not only_sides and all(len(cells) <= 2 for _, cells in head):
            lines = [(0, ["", ""]), *_cells(location, text, delimiter)]
            return _checked(location, lines, (0, 1)), naming[0], 1 - naming[0], None
    raise InputError(f"{location} needs a header row with the columns 'path' and 'label'")


def _checked(
    location: str, lines: list[tuple[int, list[str]]], columns: tuple[int, int]
) -> list[tuple[int, list[str]]]:
    """A quote that is never closed swallows the rows after it."""
    for line, cells in lines[1:]:
        if any("\n" in cells[column] or "\r" in cells[column] for column in columns if column < len(cells)):
            raise InputError(
                f"{location}: the value that ends on line {line} holds a line break; is a quote left open?"
            )
    return lines


def _column(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _normal(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", encodable(path)).replace("\\", "/"))


class _Finder:
    """Finds images by the end of their path; failing that, with case or the suffix ignored."""

    def __init__(self, paths: Sequence[str], bases: Sequence[str]) -> None:
        self._bases = [_normal(base) for base in bases]
        self._paths = [_normal(path) for path in paths]
        self._by_ending: dict[str, list[int]] = {}
        for index, path in enumerate(self._paths):
            parts = path.casefold().split("/")
            for name in {parts[-1], posixpath.splitext(parts[-1])[0]}:
                # Two parts narrow the search enough, even where every folder numbers its files alike.
                for ending in (name, "/".join([*parts[-2:-1], name])):
                    self._by_ending.setdefault(ending, []).append(index)

    def find(self, written: str) -> list[int]:
        name = _normal(written)
        candidates = self._by_ending.get("/".join(name.casefold().split("/")[-2:]), [])
        whole = {posixpath.normpath(posixpath.join(base, name)) for base in self._bases}
        ending = "/" + name.lstrip("/")
        tests = (
            lambda path: path in whole or path == name,
            lambda path: path.endswith(ending),
            lambda path: path.casefold().endswith(ending.casefold()),
            lambda path: posixpath.splitext(path.casefold())[0].endswith(ending.casefold()),
        )
        return next(filter(None, ([i for i in candidates if test(self._paths[i])] for test in tests)), [])

    def find_moved(self, written: str) -> list[int]:
        parts = _normal(written).split("/")
        return next(filter(None, (self.find("/".join(parts[start:])) for start in range(len(parts)))), [])
