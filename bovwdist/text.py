"""Users' text, kept as text: names in natural order, and safe for terminals and spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA_START = re.compile(r"'*\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGITS = re.compile(r"([0-9]+)")


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts `img2` before `img10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(text.casefold()))], text


def encodable(text: str) -> str:
    r"""Bytes of a file name that are not UTF-8 become `\xe9` and the like."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], encodable(text))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def examples(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def guard_cell(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text) else text


def unguard_cell(text: str) -> str:
    return text[1:] if guard_cell(text[1:]) == text else text


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """UTF-8 CSV. `None` is an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for part in ([header], rows):
        writer.writerows(
            [guard_cell(encodable(cell)) if isinstance(cell, str) else cell for cell in row] for row in part
        )
    return buffer.getvalue().encode()
