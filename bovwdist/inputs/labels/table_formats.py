"""From a label table's bytes to lines of cells, all of them text."""

import csv
import io
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bovwdist.errors import InputError
from bovwdist.text import unguard_cell

SEVERAL_VALUES = "\0"  # stands for a JSON list or object, and can be no text of a table
_DELIMITERS = ",;\t|"
# A path ends at its suffix, or else at the first space.
_PATH_THEN_LABEL = re.compile(r"(.+?\.[A-Za-z][A-Za-z0-9]{1,3}|\S+)\s+(.+)")
_SEVERAL_NUMBERS = re.compile(r"[-+.\d]+(\s+[-+.\d]+)+")


class Line(NamedTuple):
    """A line of text, or a row of a sheet. Its number is the one that an editor shows."""

    number: int
    cells: list[str]  # trimmed, and without the empty ones at the end


class Reading(NamedTuple):
    """One way to read the file: a sheet of a workbook, or text under one delimiter."""

    sheet: str
    lines: Iterator[Line]  # those that are not empty


def readings(location: str, data: bytes) -> list[Reading]:
    """Return every way to read a table in the format that its suffix names."""
    suffix = location.rpartition(".")[2].lower()
    if suffix in ("xlsx", "xlsm"):
        return _sheets(location, data)
    text = _text(location, data)
    if suffix in ("jsonl", "ndjson"):
        return [Reading("", _json_lines(location, text))]
    delimited = [Reading("", _delimited(location, text, delimiter)) for delimiter in _DELIMITERS]
    return [*delimited, Reading("", _space_separated(text))]


def _text(location: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text; save it again as 'CSV UTF-8', or as .xlsx") from error
    if "\0" in text:
        raise InputError(f"{location} holds NUL characters, so it is not plain text; save it as 'CSV UTF-8'")
    return text


def _lines(rows: Iterable[tuple[int, Iterable[Any]]]) -> Iterator[Line]:
    for number, values in rows:
        cells = [_as_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Line(number, cells)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # a spreadsheet has no other kind of number
        return str(int(value))
    return "" if value is None else unguard_cell(str(value).strip())


def _delimited(location: str, text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from _lines((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise InputError(f"{location}, line {reader.line_num}: {error}") from error


def _space_separated(text: str) -> Iterator[Line]:
    """Read lines that each have a path, spaces and a label."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        match = _PATH_THEN_LABEL.fullmatch(line.strip())
        cells = [match[1], match[2]] if match else [line]
        if match and _SEVERAL_NUMBERS.fullmatch(match[2]):  # so that they are refused, as too many columns
            cells = [match[1], *match[2].split()]
        yield from _lines([(number, cells)])


def _json_lines(location: str, text: str) -> Iterator[Line]:
    """Read a JSON object from each line. The objects' keys serve as a header."""
    records = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except ValueError as error:
            raise InputError(f"{location}, line {number} is not JSON: {error}") from error
        if not isinstance(record, dict):
            raise InputError(f"{location}, line {number} is not a JSON object")
        records[number] = {key.strip(): _json_cell(value) for key, value in record.items()}
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    yield from _lines([(0, keys)])
    yield from _lines((number, map(record.get, keys)) for number, record in records.items())


def _json_cell(value: Any) -> Any:
    if isinstance(value, list) and len(value) < 2:
        return _json_cell(value[0]) if value else None
    if isinstance(value, list | dict):
        return SEVERAL_VALUES
    return None if isinstance(value, float) and math.isnan(value) else value


def _sheets(location: str, data: bytes) -> list[Reading]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it cannot keep
            book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    except Exception as error:  # it passes on whatever its zip and XML parsers raise
        raise InputError(f"cannot read {location} as an Excel workbook: {error}") from error
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        for merged in list(sheet.merged_cells.ranges):  # only the first cell of each holds its value
            sheet.unmerge_cells(merged.coord)
            for row in range(merged.min_row + 1, merged.max_row + 1):
                sheet.cell(row, merged.min_col).value = sheet.cell(merged.min_row, merged.min_col).value
    return [Reading(sheet.title, _lines(enumerate(sheet.values, 1))) for sheet in sheets]
