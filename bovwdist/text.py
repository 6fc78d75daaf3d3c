"""Text for people: sorting names, making them safe for terminals and spreadsheets, and writing quantities."""

import codecs
import csv
import itertools
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO, Any

_FORMULA_START = re.compile(r"'*\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))  # padding, and spaces of no width
_DIGITS = re.compile(r"([0-9]+)")
_BYTE_UNITS = ("bytes", "kB", "MB", "GB", "TB")


def natural_key(text: str) -> tuple[list[Any], str]:
    """Return a sort key that ignores case and puts `img2` before `img10`."""
    parts: list[Any] = _DIGITS.split(text.casefold())
    parts[1::2] = map(int, parts[1::2])  # text and digits alternate
    return parts, text


def encodable(text: str) -> str:
    r"""Spell out the bytes of a file name that are not UTF-8, as `\xe9` and the like."""
    if text.isascii():
        return text
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def printable(text: str) -> str:
    """Make a text encodable and spell out its control characters, so that a name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0]).strip("'"), encodable(text))


def plain_label(text: str) -> str:
    """Give one spelling to labels that look alike: macOS writes an accent as two characters, and spaces vary."""
    visible = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return " ".join(visible.split())


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, as "1 image" or "2,000 images"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def examples(names: Sequence[str], most: int = 3) -> str:
    """List the first few names, as "a, b, c and 7 more"."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def guard_cell(text: str) -> str:
    """Put an apostrophe before a CSV cell that a spreadsheet would run as a formula."""
    is_formula = _FORMULA_START.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def unguard_cell(text: str) -> str:
    """Undo `guard_cell`."""
    return text[1:] if guard_cell(text[1:]) == text else text


def write_csv(file: IO[bytes], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table as CSV in UTF-8, with formulas guarded. `None` is an empty cell."""
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    for row in itertools.chain([header], rows):
        writer.writerow([guard_cell(encodable(cell)) if isinstance(cell, str) else cell for cell in row])


def byte_size(size: float) -> str:
    """Write a number of bytes in decimal units, as "12 kB" or "3.4 GB"."""
    power = int(math.log10(max(size, 1))) // 3  # of 1,000
    power = min(power, len(_BYTE_UNITS) - 1)
    decimals = 1 if power > 1 else 0
    return f"{size / 1000**power:,.{decimals}f} {_BYTE_UNITS[power]}"


def duration(seconds: float) -> str:
    """Write a time as "4.2 s", "3 min 05 s" or "2 h 10 min"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds:02} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min"


def about(seconds: float | None) -> str:
    """Write an estimate of a time, as "about 40 s" or "about 12 min"."""
    seconds = max(seconds or 0, 1)
    if seconds < 100:
        return f"about {seconds:.0f} s"
    return f"about {seconds / 60:.0f} min" if seconds < 3600 else f"about {duration(seconds)}"


def distinctly_short(names: Sequence[str], length: int) -> list[str]:
    """Shorten the long names, each by its start and the first part that no other of that start has."""
    ordered = sorted(set(names))
    shared = dict.fromkeys(ordered, 0)  # the longest start that it has in common with another
    for pair in itertools.pairwise(ordered):
        for name in pair:
            shared[name] = max(shared[name], len(os.path.commonprefix(pair)))  # noqa: RUF071 (no paths)

    def short(name: str) -> str:
        if len(name) <= length:
            return name
        if shared[name] < length - 1:
            return f"{name[: length - 1]}…"
        kept = length - length // 3
        start = min(shared[name] - kept // 3, len(name) - kept)
        return f"{name[: length // 3]}…{name[start : start + kept]}"

    shortened = list(map(short, names))
    counts = Counter(shortened)
    return [text if counts[text] == 1 else name for text, name in zip(shortened, names, strict=True)]


def per_second(rate: float) -> str:
    """Write a rate as "2.5/s" or "1,200/s"."""
    decimals = 0 if rate >= 10 else 1
    return f"{rate:,.{decimals}f}/s"


def percent(fraction: float | None) -> str:
    """Write 0.125 as "12.5%", and `None` as nothing."""
    return "" if fraction is None else f"{fraction:.1%}"
