"""Users' text, kept as text: names in natural order, and safe for terminals and spreadsheets."""

import codecs
import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import IO, Any

_FORMULA_START = re.compile(r"'*\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))  # padding, and spaces of no width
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


def plain_label(text: str) -> str:
    """One spelling for labels that look alike: macOS writes an accent as two characters, and spaces come in kinds."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def examples(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def guard_cell(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text) else text


def unguard_cell(text: str) -> str:
    return text[1:] if guard_cell(text[1:]) == text else text


def write_csv(file: IO[bytes], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """UTF-8 CSV. `None` is an empty cell."""
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    for row in itertools.chain([header], rows):
        writer.writerow([guard_cell(encodable(cell)) if isinstance(cell, str) else cell for cell in row])


def byte_size(size: float) -> str:
    unit = min(int(math.log10(max(size, 1))) // 3, 4)
    return f"{size / 1000**unit:,.{1 if unit > 1 else 0}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[unit]}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
