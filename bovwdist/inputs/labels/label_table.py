"""Labels from a table, as people save one and as tools export one."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.inputs.labels import table_columns
from bovwdist.inputs.labels.finder import Finder
from bovwdist.inputs.labels.groups import NamedGroups
from bovwdist.inputs.labels.table_columns import HEADER_WITHIN, ColumnNames, Columns, Grid
from bovwdist.inputs.labels.table_formats import SEVERAL_VALUES, readings
from bovwdist.text import counted, examples, plain_label


@dataclass(frozen=True)
class LabelTable:
    """A label table's bytes, where they came from, and the columns that the user has chosen."""

    location: str
    data: bytes
    columns: ColumnNames = ColumnNames()  # noqa: RUF009 (a tuple)
    had_query: bool = False  # its web address did, and `location` is without it


class _Row(NamedTuple):
    line: int
    path: str
    label: str
    subset: str
    groups: tuple[str, ...]  # one of each kind


class TableLabels(NamedTuple):
    """What a table says of each image, with "" where it says nothing."""

    labels: list[str]
    subsets: list[str]
    groups: NamedGroups
    notes: list[str]  # on the rows and the images that were left over


def match_table(table: LabelTable, paths: Sequence[str], roots: Sequence[str]) -> TableLabels:
    """Look up each image of `paths` in the table. `roots` are the images' sources."""
    finder = Finder(paths, [*roots, posixpath.dirname(table.location)])
    rows, columns = _read_rows(table, finder)
    notes = list(columns.notes)
    found = [finder.find(row.path) for row in rows]
    if not any(found):  # perhaps written on another machine, under other folders
        found = [finder.find_moved(row.path) for row in rows]
    if not any(found):
        raise InputError(f"no row of {table.location} names one of the images; its first is {rows[0].path!r}")

    chosen: dict[int, _Row] = {}
    groups = {kind: [""] * len(paths) for kind in columns.groups}
    for row, images in zip(rows, found, strict=True):
        where = f"{table.location}, line {row.line}"
        if len(images) > 1:
            raise InputError(f"{where}: {row.path!r} could be {examples([paths[i] for i in images])}; add its folder")
        for image, (of_kind, group) in product(images, zip(groups.values(), row.groups, strict=True)):
            of_kind[image] = of_kind[image] or group
        if not images or not row.label:
            continue
        earlier = chosen.setdefault(images[0], row)
        if earlier.label != row.label:
            raise InputError(
                f"{where}: {row.path!r} is {row.label!r} here and {earlier.label!r} on line {earlier.line}"
            )

    if unmatched := [row.path for row, images in zip(rows, found, strict=True) if not images]:
        notes.append(f"No image matches {counted(len(unmatched), 'row')} of the label table: {examples(unmatched)}.")
    if unlisted := [path for index, path in enumerate(paths) if index not in chosen]:
        notes.append(f"The label table has no label for {counted(len(unlisted), 'image')}: {examples(unlisted)}.")
    image_rows = [chosen.get(index, _Row(0, "", "", "", ())) for index in range(len(paths))]
    return TableLabels([row.label for row in image_rows], [row.subset for row in image_rows], groups, notes)


def _read_rows(table: LabelTable, finder: Finder) -> tuple[list[_Row], Columns]:
    grid = _grid(table, finder)
    columns = table_columns.choose_columns(grid, table.columns, finder)
    rows = []
    for line in grid.rows:
        path = line.cells[columns.path]
        label = columns.label(line)
        if SEVERAL_VALUES in (path, label):
            raise InputError(f"{table.location}, line {line.number}: an image can have one label, and here are several")
        if any(mark in path + label for mark in "\n\r"):  # a quote that is never closed swallows the rows after it
            raise InputError(
                f"{table.location}: the value that ends on line {line.number} holds a line break; is a quote left open?"
            )
        if path:
            groups = tuple(group_of(line) for group_of in columns.groups.values())
            rows.append(_Row(line.number, path, plain_label(label), columns.subset(line), groups))
    if not any(row.label for row in rows):
        raise InputError(f"the label column of {table.location} is empty")
    return rows, columns


def _grid(table: LabelTable, finder: Finder) -> Grid:
    """Choose the reading of a table that shows a header; or failing that, images and something beside them."""
    options = readings(table.location, table.data)
    heads = [list(islice(reading.lines, HEADER_WITHIN)) for reading in options]
    with_header = [i for i, head in enumerate(heads) if table_columns.header_index(head, table.columns) is not None]
    with_images = [i for i, head in enumerate(heads) if table_columns.first_image_index(head, finder) is not None]
    sheets = [options[index].sheet for index in with_images if options[index].sheet]
    if len(sheets) > 1:
        raise InputError(f"{table.location} has images on the sheets {examples(sheets)}; put them all on one")
    with_both = [index for index in with_header if index in with_images]
    usable = with_images if sheets else (with_both or with_header or with_images)
    if not usable:
        first = max((head[0].cells for head in heads if head), key=len, default=[])
        raise Grid(table.location, first, []).question("no column names the images, beside one of labels")
    best = usable[0]
    lines = [*heads[best], *options[best].lines]  # the head has been taken from the iterator
    return table_columns.grid_of(table.location, lines, table.columns, finder)
