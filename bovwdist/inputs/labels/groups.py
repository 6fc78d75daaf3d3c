"""Groups that the user knows of, such as patients or videos, from a column of the label table or from the paths."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from bovwdist.errors import InputError
from bovwdist.text import counted, examples

NamedGroups = dict[str, list[str]]  # by the kind of group, each image's group, or "" for none
BY_PATTERN = "pattern"  # is the kind of the groups that --group-pattern finds


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Check a value of `--group-pattern`."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--group-pattern {pattern!r} is no regular expression: {error}") from None
    if not compiled.groups:
        raise InputError(f"--group-pattern {pattern!r} captures nothing; put the group's part in parentheses")
    return compiled


def groups_by_pattern(pattern: str, paths_by_source: Mapping[str, Sequence[str]]) -> tuple[list[str], str]:
    """Return the first capture in each path, and a note for the user.

    The pattern is searched for below each source, so that the folders above cannot match by chance. Only if it matches
    nothing there is it searched for in the whole paths.
    """
    compiled = compile_pattern(pattern)
    whole = [path for paths in paths_by_source.values() for path in paths]
    below = [path[len(root) + 1 :] for root, paths in paths_by_source.items() for path in paths]
    for texts in (below, whole):
        groups = [found.groups("")[0] if found else "" for found in map(compiled.search, texts)]
        if any(groups):
            break
    else:
        raise InputError(f"--group-pattern {pattern!r} matches none of the paths, such as {below[0]}")
    note = f"--group-pattern puts the images in {counted(len(set(groups) - {''}), 'group')}."
    if unmatched := [path for path, group in zip(whole, groups, strict=True) if not group]:
        note += f" It does not match {counted(len(unmatched), 'path')}: {examples(unmatched)}."
    return groups, note


def group_keys(named: NamedGroups, count: int) -> np.ndarray:
    """Hash the groups' names into an array of (images, kinds), with 0 for no group. A store keeps only the hashes."""
    keys = np.zeros((count, len(named)), np.uint64)
    for column, (kind, groups) in enumerate(named.items()):
        hashes = {name: _hash(f"{kind}={name}") for name in set(groups) if name}
        keys[:, column] = np.array([hashes.get(name, 0) for name in groups], np.uint64)
    return keys


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogateescape"))
