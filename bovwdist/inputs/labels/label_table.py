"""Labels from a table, as people save one and as tools export one."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.inputs.labels import table_columns
from bovwdist.inputs.labels.finder import Finder
from bovwdist.inputs.labels.table_columns import HEADER_WITHIN, ColumnNames, Grid
from bovwdist.inputs.labels.table_formats import SEVERAL_VALUES, readings
from bovwdist.text import counted, examples, plain_label


@dataclass(frozen=True)
class LabelTable:
    location: str
    data: bytes
    columns: ColumnNames = ColumnNames()  # noqa: RUF009 (a tuple)
    had_query: bool = False  # its web address did, and `location` is without it


class _Row(NamedTuple):
    line: int
    path: str
    label: str
    side: str


def match_table(
    table: LabelTable, paths: Sequence[str], roots: Sequence[str]
) -> tuple[list[str], list[str], list[str]]:
    """Each image's label and side, and notes on rows and images that were left over."""
    finder = Finder(paths, [*roots, posixpath.dirname(table.location)])
    rows, notes = _read_rows(table, finder)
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

    if unmatched := [row.path for row, images in zip(rows, found, strict=True) if not images]:
        notes.append(f"No image matches {counted(len(unmatched), 'row')} of the label table: {examples(unmatched)}.")
    if unlisted := [path for index, path in enumerate(paths) if index not in chosen]:
        notes.append(f"The label table has no label for {counted(len(unlisted), 'image')}: {examples(unlisted)}.")
    own = [chosen.get(index, _Row(0, "", "", "")) for index in range(len(paths))]
    return [row.label for row in own], [row.side for row in own], notes


def _read_rows(table: LabelTable, finder: Finder) -> tuple[list[_Row], list[str]]:
    grid = _grid(table, finder)
    columns, rows = table_columns.choose_columns(grid, table.columns, finder), []
    for line in grid.rows:
        path, label = line.cells[columns.path], columns.label(line)
        if SEVERAL_VALUES in (path, label):
            raise InputError(f"{table.location}, line {line.number}: an image can have one label, and here are several")
        if any(mark in path + label for mark in "\n\r"):  # a quote that is never closed swallows the rows after it
            raise InputError(
                f"{table.location}: the value that ends on line {line.number} holds a line break; is a quote left open?"
            )
        if path:
            rows.append(_Row(line.number, path, plain_label(label), columns.side(line)))
    if not any(row.label for row in rows):
        raise InputError(f"the label column of {table.location} is empty")
    return rows, list(columns.notes)


def _grid(table: LabelTable, finder: Finder) -> Grid:
    """The reading that shows a header; or failing that, images and something beside them."""
    options = readings(table.location, table.data)
    heads = [list(islice(reading.lines, HEADER_WITHIN)) for reading in options]
    with_header = [i for i, head in enumerate(heads) if table_columns.header_index(head, table.columns) is not None]
    with_images = [i for i, head in enumerate(heads) if table_columns.first_image_index(head, finder) is not None]
    if len(sheets := [options[index].sheet for index in with_images if options[index].sheet]) > 1:
        raise InputError(f"{table.location} has images on the sheets {examples(sheets)}; put them all on one")
    with_both = [index for index in with_header if index in with_images]
    if not (usable := with_images if sheets else with_both or with_header or with_images):
        first = max((head[0].cells for head in heads if head), key=len, default=[])
        raise Grid(table.location, first, []).question("no column names the images, beside one of labels")
    lines = [*heads[usable[0]], *options[usable[0]].lines]
    return table_columns.grid_of(table.location, lines, table.columns, finder)
