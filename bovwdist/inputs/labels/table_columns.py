"""Which columns of a label table hold the path, the label, the split and groups. Where that is unclear, it asks."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.inputs.labels.finder import Finder
from bovwdist.inputs.labels.layout import TEST, TRAIN, VALIDATION, is_split, subset_named
from bovwdist.inputs.labels.table_formats import Line
from bovwdist.text import counted, examples, plain_label

HEADER_WITHIN = 50  # lines; a title and notes may come first
_SAMPLE_ROWS = 200  # that are looked at to find the column of paths
_VAGUE_PATH_HEADERS = ("photo", "name", "id")
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imagefile", "imageid", "img"),
    *_VAGUE_PATH_HEADERS,
)
_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|webp|bmp|gif|heic|avif)$", re.IGNORECASE)
_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
_NO_SUBSET = ("unassigned", "unlabeled", "unlabelled", "none")
_SUBSET_HEADERS = ("split", "subset")
_POSSIBLE_SUBSET_HEADER = re.compile(r".*(split|fold|partition|subset|holdout).*|(data)?set|usage|phase|stage|mode")
_GROUP_HEADER = re.compile(
    r"(?P<kind>group|patient|subject|participant|person|individual|user|case|study|lesion|specimen|slide"
    r"|video|clip|sequence|seq|burst|session)(id|uid|no|nr|num|number|name|code|key)?"
)
NO_GROUP_COLUMN = "none"  # as the value of --group-column
_NO_GROUP = ("", "na", "nan", "null", "none", "unknown")  # as `_key` spells them
_WHOLE_FLOAT = re.compile(r"^([0-9]+)\.0+$")
_FLAG_HEADER = re.compile(r"(?:is|in)?(train|training|val|valid|validation|test|testing)(?:image|img|set)?")
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False}
_FLAG_AS_FLOAT = re.compile(r"^([01])(\.0*)?(e[+-]?0+)?$")
_ANSWERS = _FLAGS | dict.fromkeys(("yes", "y", "t"), True) | dict.fromkeys(("no", "n", "f"), False)


class ColumnNames(NamedTuple):
    """The headers of the columns of paths, of labels and of groups, if the user gives them."""

    path: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Grid:
    """A table in which every row is as wide as the header. The header is blank if the table has none."""

    location: str
    header: list[str]
    rows: list[Line]

    def values(self, column: int) -> set[str]:
        """Return the distinct values of a column, but for the empty one."""
        return {row.cells[column] for row in self.rows} - {""}

    def question(self, doubt: str) -> InputError:
        """Return the error that asks the user to choose columns, and says which there are."""
        columns = f"Its columns are {examples(list(map(repr, self.header)), 20)}" if any(self.header) else ""
        return InputError(
            f"{self.location}: {doubt}. {columns or 'It has no header row'}; "
            "name them in the header, and choose with --label-column and --path-column"
        )


@dataclass(frozen=True)
class Columns:
    """The index of the column of paths, and how to read a row's label, subset and groups."""

    path: int
    label: Callable[[Line], str]
    subset: Callable[[Line], str]  # TRAIN, VALIDATION, TEST or ""
    groups: dict[str, Callable[[Line], str]]  # by the kind of group
    notes: list[str]


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def header_index(head: Sequence[Line], named: ColumnNames) -> int | None:
    """Return the index of the first line with the headers that were asked for, or with the usual ones."""
    paths = [_key(named.path)] if named.path else _PATH_HEADERS
    labels = [_key(named.label)] if named.label else _LABEL_HEADERS
    for index, line in enumerate(head):
        keys = set(map(_key, line.cells))
        if len(line.cells) > 1 and keys.intersection(paths) and keys.intersection(labels):
            return index
    return None


def first_image_index(head: Sequence[Line], finder: Finder) -> int | None:
    """Return the index of the first line that has an image in one cell and something in another."""
    for index, line in enumerate(head):
        if len(line.cells) > 1 and any(map(finder.find_moved, line.cells)):
            return index
    return None


def grid_of(location: str, lines: Sequence[Line], named: ColumnNames, finder: Finder) -> Grid:
    """Find the header, drop what comes before it, and pad every row to its width."""
    start = header_index(lines[:HEADER_WITHIN], named)
    if start is None:
        start = _unusual_header(lines[:HEADER_WITHIN], finder)
    if start is None:
        body = [line for line in lines if len(line.cells) > 1 or finder.find_moved(line.cells[0])]
        widths = Counter(len(line.cells) for line in body if len(line.cells) > 1)
        usual_width, _ = widths.most_common(1)[0]
        header = [""] * usual_width
    else:
        header = lines[start].cells
        body = [line for line in lines[start + 1 :] if line.cells != header]
    for number, cells in body:
        if len(cells) > len(header):
            raise InputError(
                f"{location}, line {number}: {len(cells)} values under {len(header)} columns; "
                "put quotes around a value that holds the separator"
            )
    if not body:
        raise InputError(f"{location} has a header but no rows")
    padded = [Line(number, cells + [""] * (len(header) - len(cells))) for number, cells in body]
    return Grid(location, header, padded)


def _unusual_header(head: Sequence[Line], finder: Finder) -> int | None:
    """Find a header among the lines before the first image: it is the first of the widest.

    The lines after it are rows whose image is missing.
    """
    before = head[: first_image_index(head, finder)]
    widest = max(range(len(before)), key=lambda index: len(before[index].cells), default=None)
    if widest is None or len(before[widest].cells) < 2:
        return None
    return None if any(map(_SUFFIX.search, before[widest].cells)) else widest


def choose_columns(grid: Grid, named: ColumnNames, finder: Finder) -> Columns:
    """Decide which columns hold the paths, labels, split and groups. Raises `InputError` if that is unclear."""
    label = _named(grid, named.label) if named.label else _usual_label(grid)
    path = _named(grid, named.path) if named.path else _path_column(grid, finder, label)
    others = [column for column in range(len(grid.header)) if column not in (path, label)]
    if any(grid.header):  # a column with no name among named ones is pandas's index
        others = [column for column in others if not re.fullmatch(r"|unnamed\d+", _key(grid.header[column]))]

    named_group = _named_group_column(grid, named.group)
    others = [column for column in others if column != named_group]
    usual_groups = [column for column in others if _GROUP_HEADER.fullmatch(_key(grid.header[column]))]
    one_hot = [] if label is not None else _one_hot(grid, others, usual_groups)  # a class may be called "train"
    subset_column, subset = _subset_column(grid, [column for column in others if column not in one_hot])
    others = [column for column in others if column != subset_column and column not in one_hot]
    unused = [grid.header[column] for column in others if _may_be_split(grid.header[column])]
    notes = [
        f"The column {name!r} may be a split, but does not hold train and test, so it is not used." for name in unused
    ]
    if label is None and not one_hot:
        candidates = [column for column in others if grid.header[column] not in unused]
        candidates = [column for column in candidates if column not in usual_groups] or candidates
        if len(candidates) != 1:
            raise grid.question(f"it is not clear which column holds the labels{_why_not_one_hot(grid, candidates)}")
        [label] = candidates

    def label_of(row: Line) -> str:
        return _hot_class(grid, row, one_hot) if label is None else row.cells[label]

    if named.group:
        group_columns = [] if named_group is None else [named_group]
    else:
        spare = [column for column in usual_groups if column in others and column != label]
        group_columns = [column for column in spare if _holds_groups(grid, column, label_of)]
    groups = {_kind_of_group(grid.header[column]): partial(_group_of, column) for column in group_columns}
    for column in group_columns:
        count = counted(len({_group_of(column, row) for row in grid.rows} - {""}), "group")
        choice = "" if named.group else " `--group-column` names another column, or none."
        notes.append(f"The column {grid.header[column]!r} puts the images in {count}.{choice}")
    return Columns(path, label_of, subset, dict(groups), notes)


def _named_group_column(grid: Grid, name: str | None) -> int | None:
    if not name or (name == NO_GROUP_COLUMN and name not in grid.header):
        return None
    if not any(_key(header) == _key(name) for header in grid.header):
        raise InputError(
            f"{grid.location} has no column {name!r} for --group-column; "
            f"its columns are {examples(list(map(repr, grid.header)), 20)}"
        )
    return _named(grid, name)


def _holds_groups(grid: Grid, column: int, label_of: Callable[[Line], str]) -> bool:
    """Whether a column with a usual header has values that repeat. A `group` of whole classes is a coarser label."""
    rows = [row for row in grid.rows if _group_of(column, row)]
    names = {_group_of(column, row) for row in rows}
    if not 1 < len(names) < len(rows):
        return False
    pairs = {(label_of(row), _group_of(column, row)) for row in rows if label_of(row)}
    return _key(grid.header[column]) != "group" or len(pairs) > len({label for label, _ in pairs})


def _kind_of_group(header: str) -> str:
    """Name a column's groups so that `Patient` in one table and `patient_id` in another are of one kind."""
    usual = _GROUP_HEADER.fullmatch(_key(header))
    return usual["kind"] if usual else _key(header)


def _group_of(column: int, row: Line) -> str:
    """Read a row's group. A spreadsheet may have written 101 as 101.0, and a missing value as NA."""
    cell = row.cells[column]
    return "" if _key(cell) in _NO_GROUP else _WHOLE_FLOAT.sub(r"\1", plain_label(cell))


def _named(grid: Grid, name: str) -> int:
    exact = [column for column, header in enumerate(grid.header) if header == name]
    alike = [column for column, header in enumerate(grid.header) if _key(header) and _key(header) == _key(name)]
    found = exact or alike
    if len(found) != 1:
        raise grid.question(f"it has {'several columns' if found else 'no column'} {name!r}")
    return found[0]


def _usual_label(grid: Grid) -> int | None:
    keys = list(map(_key, grid.header))
    rivals = [column for column, key in enumerate(keys) if key in _LABEL_HEADERS]
    if len(rivals) > 1:
        if keys.count("label") != 1:
            raise grid.question("just one of its columns can hold the labels")
        return keys.index("label")
    return rivals[0] if rivals else None


def _path_column(grid: Grid, finder: Finder, label: int | None) -> int:
    """Row numbers and class numbers can be images' names too, so the evidence is weighed step by step."""
    keys = list(map(_key, grid.header))
    sample = grid.rows[:: math.ceil(len(grid.rows) / _SAMPLE_ROWS)]
    has_header = any(keys)
    columns = [column for column, key in enumerate(keys) if column != label and (key or not has_header)]

    # A candidate names more than half as many distinct images as the best column does.
    found = {column: [tuple(finder.find_moved(row.cells[column])) for row in sample] for column in columns}
    counts = {column: len(set(found[column]) - {()}) for column in columns}
    candidates = [column for column in columns if counts[column] > max(counts.values()) / 2]
    with_suffixes = [column for column in candidates if any(_SUFFIX.search(row.cells[column]) for row in sample)]
    candidates = with_suffixes or candidates

    usual = [keys.index(name) for name in _PATH_HEADERS if name in keys and keys.index(name) != label]
    preferred = [column for column in usual if column in candidates and keys[column] not in _VAGUE_PATH_HEADERS]
    if preferred:
        return preferred[0]
    if candidates and all(found[column] == found[candidates[0]] for column in candidates):
        return candidates[0]
    if usual and not candidates:
        return usual[0]  # for the message that no row names an image
    raise grid.question("it is not clear which column names the images")


def _subset_column(grid: Grid, columns: Sequence[int]) -> tuple[int | None, Callable[[Line], str]]:
    """Return the column that holds the split, if any does, and how to read a row's subset."""
    keys = {column: _key(grid.header[column]) for column in columns}
    usual = [column for column in columns if keys[column] in _SUBSET_HEADERS]
    by_values = [column for column in columns if _holds_subsets(grid.values(column))]
    found = usual or by_values
    if len(found) > 1:
        raise grid.question(
            f"both {grid.header[found[0]]!r} and {grid.header[found[1]]!r} look like the split; keep one"
        )
    if usual:
        return usual[0], lambda row: _checked_subset(grid, row, usual[0])
    if by_values:
        return by_values[0], lambda row: _subset_of(row.cells[by_values[0]])
    flags = [
        column for column in columns if _FLAG_HEADER.fullmatch(keys[column]) and _holds_only(grid, column, _ANSWERS)
    ]
    if not flags:
        return None, lambda row: ""
    # Columns such as `is_train` hold yes or no. A row with only noes is in the subset that has no column.
    marked = {column: subset_named(_FLAG_HEADER.sub(r"\1", keys[column])) for column in flags}
    unmarked = TEST if TRAIN in marked.values() else TRAIN

    def subset(row: Line) -> str:
        if not any(row.cells[column] for column in flags):
            return ""
        return next((marked[column] for column in flags if _ANSWERS[_flag_text(row.cells[column])]), unmarked)

    return flags[0], subset


def _subset_of(value: str) -> str:
    return subset_named(value) or {"publictest": VALIDATION, "privatetest": TEST}.get(_key(value), "")


def _holds_subsets(values: set[str]) -> bool:
    return len(values) < 10 and is_split(list(map(_subset_of, values)))


def _checked_subset(grid: Grid, row: Line, column: int) -> str:
    if (value := row.cells[column]) and not _subset_of(value) and _key(value) not in _NO_SUBSET:
        raise InputError(f"{grid.location}, line {row.number}: the split must be train, val or test, not {value!r}")
    return _subset_of(value)


def _flag_text(cell: str) -> str:
    return _FLAG_AS_FLOAT.sub(r"\1", cell.lower())


def _holds_only(grid: Grid, column: int, allowed: dict[str, bool]) -> bool:
    return set(map(_flag_text, grid.values(column))) <= allowed.keys()


def _why_not_one_hot(grid: Grid, columns: Sequence[int]) -> str:
    """Return the first cell that is not 0 or 1, in a table where most are."""
    cells = [(row.number, column, row.cells[column]) for row in grid.rows for column in columns]
    strays = [cell for cell in cells if _flag_text(cell[2]) not in _FLAGS]
    if not 0 < 2 * len(strays) < len(cells):
        return ""
    number, column, value = strays[0]
    return f" (columns of 0 and 1 would be a class each, but line {number} has {value!r} under {grid.header[column]!r})"


def _one_hot(grid: Grid, columns: Sequence[int], usual_groups: Sequence[int]) -> list[int]:
    """Return the classes' columns, if all but the split and the groups hold only 0 and 1."""
    flags = [column for column in columns if grid.header[column] and _holds_only(grid, column, _FLAGS)]
    if any(sum(_FLAGS[_flag_text(row.cells[column])] for column in flags) > 1 for row in grid.rows):
        flags = [column for column in flags if not _may_be_split(grid.header[column])]
    rest = [column for column in columns if column not in flags and not _may_be_split(grid.header[column])]
    rest = [column for column in rest if column not in usual_groups]
    return flags if len(flags) > 1 and all(_holds_subsets(grid.values(column)) for column in rest) else []


def _may_be_split(header: str) -> bool:
    return bool(_POSSIBLE_SUBSET_HEADER.fullmatch(_key(header)) or _FLAG_HEADER.fullmatch(_key(header)))


def _hot_class(grid: Grid, row: Line, columns: Sequence[int]) -> str:
    marked = [grid.header[column] for column in columns if _FLAGS[_flag_text(row.cells[column])]]
    if len(marked) > 1:
        raise InputError(f"{grid.location}, line {row.number} marks {examples(marked)}; an image can have one label")
    return marked[0] if marked else ""
